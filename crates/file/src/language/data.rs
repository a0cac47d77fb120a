//! Arrays that a graph file gives in its text or by a path.

use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::DType;

use super::list::{List, check_size};
use super::{Number, Quantity, Scope};
use crate::TensorFile;
use crate::disk::has_extension;
use crate::errors::Read;
use crate::tree::{Data, Node};

/// Past this, f64 does not hold every whole number.
const EXACT_UP_TO: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The file that a parameter or a mapping names, if it does: `{ file }`, or text that ends as a
/// tensor file's name does. One from the command line is not in the graph's `folder`.
pub(crate) fn list_file(node: &Node, folder: &Path) -> Option<Read<PathBuf>> {
    let path = match &node.data {
        Data::Table(_) => node.table("a file", &["file"], |x| x.need("file")?.text("a path")),
        Data::Text(text) => {
            let is_format = |format| has_extension(Path::new(&**text), format);
            Ok(["npy", "npz", "safetensors"].into_iter().any(is_format).then_some(&**text)?)
        }
        _ => return None,
    };
    Some(path.map(|path| if node.span.is_some() { folder.join(path) } else { path.into() }))
}

/// The array of this name in a tensor file, else its only one.
pub(crate) fn read_list_file(mut file: TensorFile, name: &str) -> Result<Quantity> {
    let array = file.array(file.pick(name)?)?;
    let (shape, label) = (array.shape().to_vec(), array.to_string());
    check_size(&shape).map_err(|error| error.with_note(format!("in {label}")))?;
    let (is_bool, is_float) = (array.dtype() == Some(DType::Bool), array.is_float());
    let items = array.read_f64()?.into_iter().map(|value| match value {
        _ if is_bool => Ok(Number::Bool(value != 0.0)),
        _ if is_float => Ok(Number::Float(value)),
        _ if value.abs() < EXACT_UP_TO => Ok(Number::Int(value as i64)),
        _ => Err(diagnostic!(Limit, "{label} holds an integer of 2^53 or more")),
    });
    Ok(List::quantity(&shape, items.collect::<Result<_>>()?))
}

impl Scope<'_> {
    /// The shape and the numbers of lists inside each other.
    pub fn read_nested(
        &self,
        node: &Node,
        convert: &dyn Fn(Number) -> Result<f64>,
    ) -> Read<(Vec<u64>, Vec<f64>)> {
        let rows = node.items();
        if !rows.iter().any(|row| !std::ptr::eq(row, node) && matches!(row.data, Data::List(_))) {
            if let Data::List(items) = &node.data {
                return Ok((vec![items.len() as u64], self.read_list(node, convert)?));
            }
            let list = self.evaluate(&self.formula(node)?)?;
            let shape = if list.shape().is_empty() { &[1] } else { list.shape() };
            let values = list.items().iter().map(|&number| convert(number)).collect::<Result<_>>();
            return Ok((shape.to_vec(), node.check(values)?));
        }
        let (first, mut values) = self.read_nested(&rows[0], convert)?;
        for row in &rows[1..] {
            let (shape, more) = self.read_nested(row, convert)?;
            if shape != first {
                let error =
                    diagnostic!(BadShape, "this row has the shape {shape:?}, the first {first:?}");
                return Err(row.blame(error));
            }
            values.extend(more);
        }
        Ok(([&[rows.len() as u64], &first[..]].concat(), values))
    }

    /// Where either would do, the path if `node` is meant as a file rather than as numbers: it is
    /// `{ file }`, or text that is no expression and has an extension or names a file.
    pub fn file_named_by(&self, node: &Node, folder: &Path) -> Option<Read<PathBuf>> {
        if let Some(file) = node.get("file") {
            let path = node.table("a file", &["file"], |_| file.text("a path"));
            return Some(path.map(|path| folder.join(path)));
        }
        let path = folder.join(node.as_text().filter(|_| self.formula(node).is_err())?);
        let is_word = |text: &str| text.chars().all(char::is_alphabetic);
        let has_extension = path.extension().and_then(|x| x.to_str()).is_some_and(is_word);
        (has_extension || path.is_file()).then_some(Ok(path))
    }
}

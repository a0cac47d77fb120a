//! What the indexing vertices share: their arguments, and how they find the rows that are meant.

use std::ops::Range;

use ipusim_vertex::{DType, Fault, Len, Vector};

use super::Load;
use crate::block::Wide;
use crate::check;

pub(super) const PARAMETERS: [(&str, &str); 2] = [("type", "f16"), ("index type", "i32")];
pub(super) const CODE_BYTES: u32 = 300;

/// How rows are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Picks {
    /// By an index each. A negative one counts from the end, as in NumPy.
    Listed,
    /// As a slice from one offset, which must lie wholly inside the table.
    Slice,
}

/// The arguments of an indexing vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    /// The type of the table.
    pub dtype: DType,
    /// The type of the indices: any integer.
    pub index: DType,
    /// How rows are named.
    pub picks: Picks,
}

pub(super) fn check_index_type(index: DType) -> Result<(), String> {
    match index.is_float() || index == DType::Bool {
        true => Err(format!("{index} is not an integer type")),
        false => Ok(()),
    }
}

/// Demands whole rows in the table and in what is picked, each given with its field's name, and
/// if there is a list of `indices`, one for each row that is picked.
pub(super) fn check_rows(
    table: (&str, Len),
    (name, picked): (&str, Len),
    width: u32,
    indices: Option<Len>,
) -> Result<(), String> {
    check::whole_rows(table.0, table.1.len(), width.into())?;
    let rows = check::whole_rows(name, picked.len(), width.into())?;
    match indices.map(|indices| indices.len()) {
        Some(indices) if width > 0 && rows != indices => {
            Err(format!("`{name}` has {rows} rows but there are {indices} indices"))
        }
        _ => Ok(()),
    }
}

/// What a vertex with these sizes is asked to do, for a table of `rows` in all.
pub(super) fn load(table: Len, picked: Len, width: u32, rows: u32, worst_case: bool) -> Load {
    let (width, rows) = (width.into(), rows.into());
    let [held, count] = [table, picked].map(|field| check::rows(field.len(), width));
    Load { count, width, held, rows, worst_case }
}

/// The rows that a vertex is to pick.
pub(super) struct Rows<'a> {
    indices: Vector<'a>,
    /// The elements in a row.
    pub width: usize,
    rows: i64,
    /// For a slice, how many of its rows come before the vertex's and after them.
    around: Option<[i64; 2]>,
}

impl<'a> Rows<'a> {
    pub fn listed(indices: Vector<'a>, width: u32, rows: u32) -> Self {
        Self { indices, width: width as usize, rows: rows.into(), around: None }
    }

    pub fn slice(offset: Vector<'a>, width: u32, rows: u32, around: [u32; 2]) -> Self {
        Self { around: Some(around.map(i64::from)), ..Self::listed(offset, width, rows) }
    }

    /// The rows of the table in a part of `len` elements.
    pub fn held(&self, first_row: u32, len: usize) -> Range<usize> {
        first_row as usize..first_row as usize + self.count(len)
    }

    fn count(&self, len: usize) -> usize {
        len.checked_div(self.width).unwrap_or(0)
    }

    /// Visits each pick among `len` elements with the row of the table that it names.
    pub fn for_each(&self, len: usize, mut visit: impl FnMut(usize, usize)) -> Result<(), Fault> {
        let count = self.count(len);
        let outside = |index| Err(Fault::IndexOutOfRange { index, len: self.rows as u64 });
        let mut buffer = [0; 64];
        if let Some([skipped, following]) = self.around {
            let offset = i64::load(self.indices, &mut buffer)[0];
            let last = offset + skipped + count as i64 + following - 1;
            if offset < 0 || last >= self.rows {
                return outside(if (0..self.rows).contains(&offset) { last } else { offset });
            }
            (0..count).for_each(|pick| visit(pick, (offset + skipped) as usize + pick));
            return Ok(());
        }
        for picks in crate::block::blocks(count, buffer.len()) {
            for (pick, &index) in
                picks.clone().zip(i64::load(self.indices.part(picks), &mut buffer))
            {
                if !(-self.rows..self.rows).contains(&index) {
                    return outside(index);
                }
                visit(pick, (if index < 0 { index + self.rows } else { index }) as usize);
            }
        }
        Ok(())
    }
}

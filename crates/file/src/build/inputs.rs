//! Values from tensor files: `--input`, and `init = { file }`.

use ipusim_diagnostic::{Result, Severity, diagnostic};
use ipusim_graph::{Array, Graph, Init};
use ipusim_vertex::DType;
use rustc_hash::FxHashSet;

use super::Builder;
use crate::errors::{Read, all, excerpt, follow_on, unknown_among};
use crate::{Input, LoadOptions, StoredArray, TensorFile};

impl Builder<'_> {
    /// A later input for one name replaces an earlier one.
    pub(super) fn load_values(&mut self, options: &LoadOptions) {
        let mut loader = Loader {
            is_whole: !self.errors.has_errors(),
            skip_values: options.skip_values,
            given: FxHashSet::default(),
        };
        self.each(&options.inputs, |this, input| loader.load_input(this, input));
        let init_files = std::mem::take(&mut self.init_files);
        self.each(init_files, |this, (name, node)| {
            if loader.given.contains(name) {
                return Ok(());
            }
            let mut file = node.check(TensorFile::open(&this.folder.join(node.text("a path")?)))?;
            node.check(file.pick(name).and_then(|array| loader.init(this, name, &mut file, array)))
        });
    }
}

struct Loader {
    /// Whether the graph was built without errors, so that every name in it is known.
    is_whole: bool,
    skip_values: bool,
    /// The tensors whose `init` an input replaces.
    given: FxHashSet<String>,
}

impl Loader {
    fn load_input(&mut self, builder: &mut Builder, input: &Input) -> Read<()> {
        if let Some(name) = &input.name {
            if !takes_input(builder, name) {
                return self.unknown(builder, name, "--input");
            }
            let mut file = TensorFile::open(&input.path)?;
            let array = file.pick(name)?;
            return Ok(self.give(builder, name, &mut file, array)?);
        }
        let (mut file, path) = (TensorFile::open(&input.path)?, input.path.display());
        let Some(names) = file.names() else {
            let error = diagnostic!(BadValue, "`{path}` holds one array with no name");
            return Err(error.with_help(format!("name its tensor: `--input NAME={path}`")).into());
        };
        let (used, unused): (Vec<_>, Vec<_>) =
            names.iter().cloned().enumerate().partition(|(_, name)| takes_input(builder, name));
        match &unused[..] {
            [] => {}
            [(_, name), ..] if used.is_empty() => {
                return self.unknown(builder, name, &path.to_string());
            }
            // A checkpoint often holds more than one graph needs.
            _ if self.is_whole => {
                let names: Vec<&str> = unused.iter().map(|(_, name)| &**name).collect();
                let names = excerpt(&names.join("`, `"));
                let mut warning = diagnostic!(
                    UnknownName,
                    "`{path}` holds arrays that name no tensor: `{names}`"
                );
                warning.severity = Severity::Warning;
                builder.graph.warn(warning);
            }
            _ => {}
        }
        all(used.iter().map(|(array, name)| Ok(self.give(builder, name, &mut file, *array)?)))
            .map(drop)
    }

    fn unknown(&self, builder: &Builder, name: &str, place: &str) -> Read<()> {
        if !self.is_whole {
            return follow_on();
        }
        let streams = builder.graph.streams().iter().filter(|stream| stream.incoming);
        let known: FxHashSet<&String> =
            builder.names.tensors.keys().chain(streams.map(|stream| &stream.name)).collect();
        let mut error = unknown_among("tensor", name, known);
        error.message = format!("`{place}`: {}", error.message);
        Err(error.into())
    }

    fn give(
        &mut self,
        builder: &mut Builder,
        name: &str,
        file: &mut TensorFile,
        array: usize,
    ) -> Result<()> {
        let Some(stream) = incoming(builder, name) else {
            self.given.insert(name.to_owned());
            return self.init(builder, name, file, array);
        };
        let data = read(file.array(array)?, stream.dtype, &mut builder.graph)?;
        builder.graph.feed(name, data)
    }

    fn init(
        &self,
        builder: &mut Builder,
        name: &str,
        file: &mut TensorFile,
        array: usize,
    ) -> Result<()> {
        let Some(Some(tensor)) = builder.names.tensors.get(name) else { return Ok(()) };
        let array = file.array(array)?;
        let per_replica =
            builder.graph.replica_dim().map(|x| [&[x.into()], tensor.shape()].concat());
        if array.shape() != tensor.shape() && Some(array.shape()) != per_replica.as_deref() {
            let (given, wanted) = (array.shape(), tensor.shape());
            let mut error = diagnostic!(
                BadShape,
                "{array} has the shape {given:?}, but the tensor `{name}` has {wanted:?}"
            );
            error.help = per_replica
                .map(|shape| format!("for values of each replica's own, give {shape:?}"));
            return Err(error);
        }
        // All that an estimate asks of initial values is that there are some.
        let init = match self.skip_values {
            true => Init::Iota,
            false => Init::Values(read(array, tensor.dtype(), &mut builder.graph)?),
        };
        builder.graph.init(tensor, init)
    }
}

fn read(stored: StoredArray, dtype: DType, graph: &mut Graph) -> Result<Array> {
    let label = stored.to_string();
    let (array, overflow) = stored.read(dtype)?;
    if let Some(overflow) = overflow {
        graph.warn(overflow.warning(label));
    }
    Ok(array)
}

fn incoming<'a>(builder: &'a Builder, name: &str) -> Option<&'a ipusim_graph::Stream> {
    builder.graph.streams().iter().find(|stream| stream.incoming && stream.name == name)
}

fn takes_input(builder: &Builder, name: &str) -> bool {
    builder.names.tensors.contains_key(name) || incoming(builder, name).is_some()
}

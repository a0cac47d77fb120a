//! Values from tensor files: `--input`, a test's `inputs`, and `init = { file }`.

use ipusim_diagnostic::{Diagnostics, Knob, Result, Severity, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Array, Graph, Init};
use ipusim_vertex::DType;
use rustc_hash::FxHashSet;

use super::Builder;
use super::tensors::read_values;
use crate::errors::{Read, all, excerpt, follow_on, unknown_among};
use crate::tree::{Data, Entry, Node};
use crate::{Attached, Input, LoadOptions, RawArray, StoredArray, TensorFile};

impl Builder<'_> {
    /// A later input for one name replaces an earlier one.
    pub(super) fn load_values(&mut self, options: &LoadOptions, of_test: Option<&Node>) {
        let mut loader = Loader {
            is_whole: !self.errors.has_errors(),
            skip_values: options.skip_values,
            given: FxHashSet::default(),
        };
        match of_test.map(|node| &node.data) {
            Some(Data::Table(entries)) => {
                self.each(entries.iter(), |this, x| loader.load_entry(this, x))
            }
            _ => self.each(of_test, |this, node| {
                let path = node.text("tensors and their values as a table, or a path")?;
                let input = Input { name: None, path: this.folder.join(path) };
                loader.load_for_test(this, &input, node)
            }),
        }
        self.each(&options.inputs, |this, input| loader.load_input(this, input, false));
        self.each(&options.arrays, |this, (name, values)| loader.load_array(this, name, values));
        let init_files = std::mem::take(&mut self.init_files);
        self.each(init_files, |this, (name, node)| {
            if loader.given.contains(name) {
                return Ok(());
            }
            this.graph.set_origin(node.span.clone());
            let mut file =
                node.check(this.attached.open(&this.folder.join(node.text("a path")?)))?;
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
    /// One of a test's `inputs`: a file, a list, or any form of `init`.
    fn load_entry(&mut self, builder: &mut Builder, entry: &Entry) -> Read<()> {
        let (name, node) = (&*entry.key, &entry.value);
        if !takes_input(builder, name) {
            let mut unknown = self.unknown(builder, name, Some("inputs".as_ref()));
            let errors = unknown.as_mut().err().into_iter().flat_map(|errors| errors.iter_mut());
            errors.for_each(|error| error.span = Some(entry.key_span.clone()));
            return unknown;
        }
        if let Some(path) = builder.names.scope().file_named_by(node, builder.folder) {
            let input = Input { name: Some(name.to_owned()), path: path? };
            return self.load_for_test(builder, &input, node);
        }
        if incoming(builder, name).is_some() {
            return Err(node.expected("the path of a file with the stream's data"));
        }
        let Some(tensor) = builder.holder(name) else { return follow_on() };
        let init = match node.data {
            Data::List(_) => {
                read_values(node, &tensor, builder.graph, &builder.names.scope()).map(Init::Values)
            }
            _ => builder.read_init(&tensor, node),
        };
        self.given.insert(name.to_owned());
        node.check(builder.set_init(name, &tensor, init?))
    }

    fn load_for_test(&mut self, builder: &mut Builder, input: &Input, node: &Node) -> Read<()> {
        self.load_input(builder, input, true).map_err(|mut errors| {
            errors.iter_mut().for_each(|error| node.place(error));
            errors
        })
    }

    fn load_input(&mut self, builder: &mut Builder, input: &Input, is_of_test: bool) -> Read<()> {
        if let Some(name) = &input.name {
            if !takes_input(builder, name) {
                return self.unknown(builder, name, None);
            }
            let mut file = builder.attached.open(&input.path)?;
            let array = file.pick(name)?;
            return Ok(self.give(builder, name, &mut file, array)?);
        }
        let (mut file, path) = (builder.attached.open(&input.path)?, input.path.display());
        let Some(names) = file.names() else {
            let error = diagnostic!(BadValue, "`{path}` holds one array with no name");
            let knob = Knob::Input("NAME".into(), Some(path.to_string()));
            return Err(Diagnostics::from(match is_of_test {
                true => error.with_help("name its tensor: `inputs = { NAME = PATH }`"),
                false => error.advising([knob], |[input]| format!("name its tensor: {input}")),
            }));
        };
        let (used, unused): (Vec<_>, Vec<_>) =
            names.iter().cloned().enumerate().partition(|(_, name)| takes_input(builder, name));
        match &unused[..] {
            [] => {}
            [(_, name), ..] if used.is_empty() => {
                return self.unknown(builder, name, Some(&input.path));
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

    fn load_array(&mut self, builder: &mut Builder, name: &str, values: &Array) -> Read<()> {
        if !takes_input(builder, name) {
            return self.unknown(builder, name, None);
        }
        let (shape, bytes) = (values.shape().to_vec(), values.values().as_bytes().to_vec());
        let raw =
            RawArray::new(format!("the input `{name}`"), values.dtype().name(), shape, bytes)?;
        let mut file = Attached([(name.into(), raw)].into()).open(name.as_ref())?;
        Ok(self.give(builder, name, &mut file, 0)?)
    }

    fn unknown(&self, builder: &Builder, name: &str, file: Option<&std::path::Path>) -> Read<()> {
        if !self.is_whole {
            return follow_on();
        }
        let streams = builder.graph.streams().iter().filter(|stream| stream.incoming);
        let buffers = builder.graph.remote_buffers().iter().map(|buffer| &buffer.name);
        let others = streams.map(|stream| &stream.name).chain(buffers);
        let known: FxHashSet<&String> = builder.names.tensors.keys().chain(others).collect();
        let mut error = unknown_among("tensor", name, known);
        match file {
            Some(file) => error.message = format!("`{}`: {}", file.display(), error.message),
            None => error = error.about(Knob::Inputs),
        }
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
        let data = read(file.array(array)?, stream.dtype, builder.graph)?;
        builder.graph.feed(name, data)
    }

    fn init(
        &self,
        builder: &mut Builder,
        name: &str,
        file: &mut TensorFile,
        array: usize,
    ) -> Result<()> {
        let Some(tensor) = builder.holder(name) else { return Ok(()) };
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
            false => Init::Values(read(array, tensor.dtype(), builder.graph)?),
        };
        builder.set_init(name, &tensor, init)
    }
}

fn read(stored: StoredArray, dtype: DType, graph: &mut Graph) -> Result<Array> {
    let label = stored.to_string();
    let (array, overflow) = stored.read(dtype.on_host())?;
    if let Some(overflow) = overflow {
        graph.warn(overflow.warning(label));
    }
    Ok(array)
}

fn incoming<'a>(builder: &'a Builder, name: &str) -> Option<&'a ipusim_graph::Stream> {
    builder.graph.streams().iter().find(|stream| stream.incoming && stream.name == name)
}

fn takes_input(builder: &Builder, name: &str) -> bool {
    builder.names.tensors.contains_key(name)
        || builder.graph.remote_place(name).is_some()
        || incoming(builder, name).is_some()
}

//! From the tree of a graph file to a graph.

mod codelets;
mod compute_sets;
mod control;
mod fields;
mod host;
mod inputs;
mod keys;
mod remote;
mod scratch;
mod step_types;
mod steps;
mod tensors;

use std::path::Path;
use std::time::Instant;

use ipusim_diagnostic::{Diagnostics, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSetId, FunctionId, Graph, Tiles};
use ipusim_machine::Machine;
use rustc_hash::FxHashMap;

use codelets::Codelets;
pub use codelets::{find_codelet, find_family};
pub(crate) use scratch::{Callees, Scratch};
pub use step_types::{Form, StepKey, StepType, step_types};

use crate::errors::{MAX_ERRORS, Read, follow_on, join, unknown_among};
use crate::language::{Names, Number, Params};
use crate::tree::{Data, Entry, Node, Table};
use crate::{Attached, Expected, GraphFile, LoadOptions, Loaded, TestCase};

/// The tables of names. If one of them is misspelt, nothing that uses its names can be checked.
const SECTIONS: [&str; 5] = ["params", "tensors", "remote_buffers", "compute_sets", "programs"];
const OTHER_KEYS: [&str; 6] = ["version", "outputs", "machine", "replicas", "program", "tests"];

/// A compute set or a program. It is built when it is first used, so that it may name the tensors
/// that earlier steps create.
#[derive(Clone, Copy)]
enum Lazy<'a, Id> {
    Unused(&'a Node),
    Building,
    Built(Id),
    Failed,
}

struct Builder<'a> {
    graph: &'a mut Graph,
    names: &'a mut Names,
    errors: Diagnostics,
    folder: &'a Path,
    attached: &'a Attached,
    step_types: &'a [StepType],
    codelets: &'a mut Codelets,
    compute_sets: FxHashMap<&'a str, Lazy<'a, ComputeSetId>>,
    programs: FxHashMap<&'a str, Lazy<'a, &'a Node>>,
    /// Each program, in each scope that it has been called in.
    functions: FxHashMap<(&'a str, Option<Tiles>), FunctionId>,
    /// The tensors with `init = { file }`, which is read last, and only if no input replaces it.
    init_files: Vec<(&'a str, &'a Node)>,
    /// The bodies and calls round the step being read.
    depth: u32,
    /// Whether something was cut off at a limit, which leaves the graph unfit to add to.
    is_cut_off: bool,
}

pub(crate) fn build(
    file: &GraphFile,
    options: &LoadOptions,
    test: Option<TestCase>,
) -> Read<Loaded> {
    let root = &file.root;
    root.get("version").map_or(Ok(()), Node::check_version)?;
    let built = root.table("a graph", &[&OTHER_KEYS[..], &SECTIONS].concat(), |table| {
        let version = table.need("version").map_err(|mut errors| {
            let help = "start the file with `version = 1`";
            errors.iter_mut().for_each(|error| error.help = Some(help.to_owned()));
            errors
        });
        let tests = file.tests();
        let loaded = build_graph(file, table, options, test);
        join!(version, tests, loaded).map(|(.., loaded)| loaded)
    });
    built.map_err(in_order)
}

/// Sorted by their places, each once, and no more than the limit.
fn in_order(errors: Diagnostics) -> Diagnostics {
    let mut errors = Vec::from_iter(errors);
    errors.sort_by_key(|error| error.span.as_ref().map(|span| span.range.start));
    errors.dedup();
    if errors.iter().filter(|error| error.is_error()).count() >= MAX_ERRORS {
        errors.retain(|error| error.is_error());
        errors.truncate(MAX_ERRORS);
        errors[MAX_ERRORS - 1].notes.push(format!("reading stopped after {MAX_ERRORS} errors"));
    }
    errors.into_iter().collect()
}

fn build_graph(
    file: &GraphFile,
    root: Table,
    options: &LoadOptions,
    test: Option<TestCase>,
) -> Read<Loaded> {
    let [params, tensors, remote_buffers, compute_sets, programs] =
        SECTIONS.map(|key| match root.get(key) {
            Some(node) => node.entries(&format!("`{key}`")),
            None if root.is_misspelt(key) => follow_on(),
            None => Ok(&[][..]),
        });
    let machine = file.machine(options, test);
    let (machine, params, tensors, remote_buffers, compute_sets, programs) =
        join!(machine, params, tensors, remote_buffers, compute_sets, programs)?;

    let (mut names, mut errors) = (Names::default(), Diagnostics::default());
    let mut params = Params::declare(params, file.folder(), &machine, &mut names, &mut errors);
    let as_node = |text: &str| Node { data: Data::Text(text.into()), span: None };
    let given: Vec<_> =
        options.params.iter().map(|(name, text)| (&**name, as_node(text))).collect();
    let of_test = test.iter().flat_map(|test| test.params).map(|entry| (&*entry.key, &entry.value));
    for (name, value) in of_test.chain(given.iter().map(|(name, value)| (*name, value))) {
        errors.extend(params.replace(name, value).err().unwrap_or_default());
    }
    let graph = match root.get("replicas") {
        Some(node) => {
            params.define_for(node, &mut names, &mut errors);
            replicated(machine, node, &names)
        }
        None => Ok(Graph::new(machine)),
    };
    let mut graph =
        graph.map_err(|found| errors.iter().cloned().chain(found).collect::<Diagnostics>())?;
    graph.set_fit(options.fit.clone());
    let params = params.define_all(graph.num_tiles(), &mut names, &mut errors);

    let mut builder = Builder {
        graph: &mut graph,
        names: &mut names,
        errors,
        folder: file.folder(),
        attached: &options.attached,
        step_types: &step_types(),
        codelets: &mut Codelets::new(&options.codelets),
        compute_sets: unused(compute_sets),
        programs: unused(programs),
        functions: FxHashMap::default(),
        init_files: Vec::new(),
        depth: 0,
        is_cut_off: false,
    };
    builder.each(remote_buffers, Builder::declare_remote);
    builder.declare_tensors(tensors);
    let lists = programs.iter().map(|entry| &entry.value).chain(root.get("program"));
    lists.for_each(|steps| builder.foretell(steps));
    match root.get("program") {
        Some(program) => builder.add_steps(program),
        None if root.is_misspelt("program") => return Err(builder.errors),
        None => {}
    }
    builder.each(root.get("outputs").map_or(&[][..], Node::items), Builder::add_output);
    builder.open_to_host(options);
    builder.check_unused(programs, compute_sets);
    builder.graph.set_origin(None);

    let reading = Instant::now();
    builder.load_values(options, test.and_then(|test| test.inputs));
    let mut errors = builder.errors;
    if errors.has_errors() {
        errors.extend(graph.warnings().clone());
        return Err(errors);
    }
    let expected = test.map(|test| Expected::read(test, &graph, &names.scope(), file.folder()));
    let expected = expected.transpose()?.unwrap_or_default();
    Ok(Loaded { graph, params, read_seconds: reading.elapsed().as_secs_f64(), expected })
}

fn replicated(machine: Machine, node: &Node, names: &Names) -> Read<Graph> {
    let replicas = names.scope().read(node, Number::count)?;
    let too_many = |_| diagnostic!(Limit, "{replicas} replicas are more than any machine has IPUs");
    node.check(replicas.try_into().map_err(too_many).and_then(|x| Graph::replicated(machine, x)))
}

fn unused<Id>(entries: &[Entry]) -> FxHashMap<&str, Lazy<'_, Id>> {
    entries.iter().map(|entry| (&*entry.key, Lazy::Unused(&entry.value))).collect()
}

impl<'a> Builder<'a> {
    /// Reads each item, and keeps its mistakes.
    fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut read: impl FnMut(&mut Self, T) -> Read<()>,
    ) {
        for item in items {
            if self.errors.len() >= MAX_ERRORS || self.is_cut_off {
                return;
            }
            let result = read(self, item);
            self.errors.extend(result.err().unwrap_or_default());
        }
    }

    /// Reads `node`, unless that takes too many pieces.
    fn bounded(&mut self, node: &Node, read: impl FnOnce(&mut Self) -> Read<()>) -> Read<()> {
        let outcome = ipusim_region::bounded(|| read(self));
        self.is_cut_off |= outcome.is_err();
        node.check(outcome)?
    }

    fn add_output(&mut self, node: &Node) -> Read<()> {
        let (name, view) = match node.data {
            Data::Table(_) => node.table("an output", &["name", "view"], |table| {
                let (name, view) = (table.need("name"), table.need("view"));
                join!(name, view)
            })?,
            _ => (node, node),
        };
        let tensor = self.names.scope().read_view(view)?;
        let name = name.text("a name")?.trim();
        if name.is_empty() {
            return Err(node.blame(diagnostic!(BadValue, "an output's name cannot be empty")));
        }
        let stream = name.strip_prefix("stream_");
        if self.graph.streams().iter().any(|own| !own.incoming && Some(&*own.name) == stream) {
            let error = diagnostic!(BadValue, "an outgoing stream is saved as `{name}` too");
            return Err(node.blame(error.with_help("rename the tensor or the stream")));
        }
        self.graph.set_origin(node.span.clone());
        node.check(self.graph.output(name, &tensor))
    }

    fn check_unused(&mut self, programs: &'a [Entry], compute_sets: &'a [Entry]) {
        if !self.is_cut_off
            && self.programs.values().any(|program| matches!(program, Lazy::Unused(_)))
        {
            // A program that never runs must not choose a layout.
            if let Err(error) = self.graph.settle_all() {
                return self.errors.push(error);
            }
        }
        self.each(programs, |this, entry| match this.programs[&*entry.key] {
            Lazy::Unused(_) => this.program(&entry.key, &entry.value).map(drop),
            _ => Ok(()),
        });
        self.each(compute_sets, |this, entry| {
            this.bounded(&entry.value, |this| this.compute_set(&entry.key, &entry.value).map(drop))
        });
    }
}

/// The state of the compute set or program that `user` names.
fn look_up<'a, Id: Copy>(
    known: &FxHashMap<&str, Lazy<'a, Id>>,
    what: &str,
    name: &str,
    user: &Node,
) -> Read<Lazy<'a, Id>> {
    known.get(name).copied().ok_or_else(|| user.blame(unknown_among(what, name, known.keys())))
}

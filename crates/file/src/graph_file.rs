//! A parsed graph file, and what a caller can change about it.

use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Diagnostics, Source, diagnostic};
use ipusim_graph::Graph;
use ipusim_machine::Machine;
use ipusim_vertex::Family;
use rustc_hash::FxHashSet;

use crate::Expected;
use crate::disk::{has_extension, read_text};
use crate::errors::{Read, all, join};
use crate::language::list_file;
use crate::machine_file::{StatedMachine, find_machine, machine_at, with_keys};
use crate::parse::parse;
use crate::tree::{Data, Entry, Node};

/// The keys that only a graph has, among the TOML and JSON files of a project.
const TELLING_KEYS: [&str; 4] = ["program", "tensors", "compute_sets", "programs"];
const TEST_KEYS: [&str; 8] =
    ["name", "machine", "set", "params", "inputs", "expect", "rtol", "atol"];

/// A file of initial values.
#[derive(Clone, Debug)]
pub struct Input {
    /// The tensor or stream that it is for. Without one, the file's arrays go by their own names.
    pub name: Option<String>,
    /// A `.npy`, `.npz` or `.safetensors` file.
    pub path: PathBuf,
}

/// What the command line adds to a graph file. Each part wins over the file and its `[[tests]]`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The name or the path of a machine.
    pub machine: Option<String>,
    /// Machine keys and their values.
    pub set: Vec<(String, String)>,
    /// Parameters, and an expression for each.
    pub params: Vec<(String, String)>,
    /// Initial values and the data of streams.
    pub inputs: Vec<Input>,
    /// Arrays that are read in place of tensor files.
    pub attached: crate::Attached,
    /// The same in memory, by name. They win over `inputs`.
    pub arrays: Vec<(String, ipusim_graph::Array)>,
    /// The views that the host may read and write between runs.
    pub exposed: Vec<String>,
    /// Those of the file's `programs` that an engine may run.
    pub entry_points: Vec<String>,
    /// The codelets that compute sets may name.
    pub codelets: Vec<Family>,
    /// Checks the shapes in tensors' files but reads no values: for a graph that will not be run.
    pub skip_values: bool,
    /// How this attempt to make it fit differs from the first.
    #[doc(hidden)]
    pub fit: ipusim_graph::Fit,
}

impl LoadOptions {
    /// The machine for a graph that names none of its own.
    pub fn machine_or_default(&self) -> Result<Machine, Diagnostics> {
        let named = self.machine.as_ref().map(|name| find_machine(name, Path::new("")));
        self.with_settings(named.transpose()?.unwrap_or_default())
    }

    /// What is stated of the machine, which is by default a graph file's `own`, from its folder.
    pub fn stated_machine(&self, own: Option<(&str, &Path)>) -> Result<StatedMachine, Diagnostics> {
        let (here, default) = (Path::new(""), Machine::default());
        let named = self.machine.as_deref().map(|name| (name, here));
        let (name, folder) = named.or(own).unwrap_or((default.name(), here));
        Ok(self.with_stated_settings(StatedMachine::find(name, folder)?))
    }

    fn with_stated_settings(&self, mut stated: StatedMachine) -> StatedMachine {
        stated.keys.extend(self.set.iter().map(|(key, _)| key.clone()));
        stated
    }

    /// `machine` with the keys of `set` changed.
    pub fn with_settings(&self, mut machine: Machine) -> Result<Machine, Diagnostics> {
        all(self.set.iter().map(|(key, value)| Ok(machine.set(key, value.as_str())?)))?;
        Ok(machine)
    }
}

/// A graph that was built from a file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// The graph.
    pub graph: Graph,
    /// Each parameter and its value, in the order of the file.
    pub params: Vec<(String, String)>,
    /// The host time that went to reading tensor files.
    pub read_seconds: f64,
    /// What the test, if any, expects of a run.
    pub expected: Expected,
}

/// One entry of `[[tests]]`.
#[derive(Clone, Copy, Debug)]
pub struct TestCase<'a> {
    /// Its name, which is fit to be part of a file's name.
    pub name: &'a str,
    machine: Option<&'a Node>,
    set: &'a [Entry],
    pub(crate) params: &'a [Entry],
    pub(crate) inputs: Option<&'a Node>,
    pub(crate) expect: Option<&'a Node>,
    pub(crate) rtol: Option<&'a Node>,
    pub(crate) atol: Option<&'a Node>,
}

impl TestCase<'_> {
    /// Whether it has values, so that an estimate will not do.
    pub fn needs_run(&self) -> bool {
        self.inputs.is_some() || self.expect.is_some()
    }
}

/// A TOML or JSON graph file that has been parsed, and can be built any number of times.
#[derive(Debug)]
pub struct GraphFile {
    path: PathBuf,
    pub(crate) root: Node,
}

impl GraphFile {
    /// Reads and parses a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let path = path.as_ref();
        Ok(Self { path: path.to_owned(), root: parse(&read_text(path)?)? })
    }

    /// Parses `text` as if it were the file at `path`.
    pub fn from_text(path: impl Into<PathBuf>, text: &str) -> Result<Self, Diagnostics> {
        let path = path.into();
        Ok(Self { root: parse(&Source::new(path.display().to_string(), text))?, path })
    }

    pub(crate) fn from_tree(path: PathBuf, root: Node) -> Self {
        Self { path, root }
    }

    /// Opens a file that was found in a search, unless it is not meant as a graph. One that cannot
    /// be parsed is taken for a graph if it has a graph's keys in it, so that it is not passed over.
    pub fn open_if_graph(path: &Path) -> Option<Result<Self, Diagnostics>> {
        if !has_extension(path, "toml") && !has_extension(path, "json") {
            return None;
        }
        let opened = Self::open(path);
        let is_graph = match &opened {
            Ok(file) => {
                let is_structured = |node: &Node| node.as_text().is_none();
                TELLING_KEYS.iter().any(|key| file.root.get(key).is_some_and(is_structured))
            }
            Err(errors) => errors[0].span.as_ref().is_none_or(|span| {
                let mentions = |key| {
                    [format!("[{key}"), format!("\"{key}\""), format!("\n{key}")]
                        .iter()
                        .any(|mention| span.source.text.contains(mention))
                };
                TELLING_KEYS.iter().any(mentions)
            }),
        };
        is_graph.then_some(opened)
    }

    /// The names of its parameters.
    pub fn parameters(&self) -> Vec<&str> {
        let entries = self.root.get("params").and_then(|node| node.entries("parameters").ok());
        entries.unwrap_or_default().iter().map(|entry| &*entry.key).collect()
    }

    /// The files that its parameters and mappings are read from, and those that any of `values`,
    /// which the command line gives to parameters, name.
    pub fn data_files<'a>(&self, values: impl IntoIterator<Item = &'a str>) -> Vec<PathBuf> {
        let section = |key| self.root.get(key).and_then(|node| node.entries(key).ok());
        let [params, tensors] = ["params", "tensors"].map(|key| section(key).unwrap_or_default());
        let maps = tensors.iter().filter_map(|tensor| tensor.value.get("map"));
        let as_node = |text: &str| Node { data: Data::Text(text.into()), span: None };
        let given = Vec::from_iter(values.into_iter().map(as_node));
        let nodes = params.iter().map(|param| &param.value).chain(maps).chain(&given);
        nodes.filter_map(|node| list_file(node, self.folder())?.ok()).collect()
    }

    /// The names under `programs`.
    pub fn programs(&self) -> Vec<&str> {
        let entries = self.root.get("programs").and_then(|node| node.entries("programs").ok());
        entries.unwrap_or_default().iter().map(|entry| &*entry.key).collect()
    }

    /// The entries of `[[tests]]`.
    pub fn tests(&self) -> Result<Vec<TestCase<'_>>, Diagnostics> {
        let mut seen = FxHashSet::default();
        all(self.root.get("tests").map_or(&[][..], Node::items).iter().map(|node| {
            node.table("a test", &TEST_KEYS, |table| {
                let name = table.need("name").and_then(|node| test_name(node, &mut seen));
                let set = table.maybe("set", |node| node.entries("machine keys"));
                let params = table.maybe("params", |node| node.entries("parameters"));
                let (name, set, params) = join!(name, set, params)?;
                let (set, params) = (set.unwrap_or_default(), params.unwrap_or_default());
                let [machine, inputs, expect, rtol, atol] =
                    ["machine", "inputs", "expect", "rtol", "atol"].map(|key| table.get(key));
                if let Some(tolerance) = rtol.or(atol)
                    && expect.is_none()
                    && !table.has_strangers()
                {
                    let error = diagnostic!(BadValue, "a test with a tolerance needs `expect`");
                    return Err(tolerance.blame(error));
                }
                Ok(TestCase { name, machine, set, params, inputs, expect, rtol, atol })
            })
        }))
    }

    /// The machine that the graph would be built for.
    pub fn machine(
        &self,
        options: &LoadOptions,
        test: Option<TestCase>,
    ) -> Result<Machine, Diagnostics> {
        let own = test.and_then(|test| test.machine).or(self.root.get("machine"));
        let machine = match (&options.machine, own) {
            (Some(name), _) => find_machine(name, Path::new(""))?,
            (None, Some(node)) => machine_at(node, self.folder())?,
            (None, None) => Machine::default(),
        };
        options.with_settings(with_keys(machine, test.map_or(&[][..], |test| test.set))?)
    }

    /// What the file and `options` state of the machine.
    pub fn stated_machine(&self, options: &LoadOptions) -> Result<StatedMachine, Diagnostics> {
        let own = self.root.get("machine");
        if let Some(table) = own.filter(|own| own.as_text().is_none() && options.machine.is_none())
        {
            return Ok(options.with_stated_settings(StatedMachine::of_table(table)?));
        }
        options.stated_machine(own.and_then(Node::as_text).map(|name| (name, self.folder())))
    }

    /// Builds the graph, or one of its `[[tests]]`. On failure the warnings are among the errors.
    pub fn build(
        &self,
        options: &LoadOptions,
        test: Option<TestCase>,
    ) -> Result<Loaded, Diagnostics> {
        crate::build::build(self, options, test)
    }

    /// What paths in the file are relative to.
    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

fn test_name<'a>(node: &'a Node, seen: &mut FxHashSet<String>) -> Read<&'a str> {
    let name = node.text("a name")?;
    if name.is_empty() || name.contains(|c: char| c.is_control() || "/\\".contains(c)) {
        return Err(node.expected("a name that can be part of a file's name"));
    }
    // Some file systems ignore case.
    if !seen.insert(name.to_lowercase()) {
        return Err(node.blame(diagnostic!(BadValue, "there are two tests called `{name}`")));
    }
    Ok(name)
}

//! A graph file that a program writes piece by piece.
//!
//! Each piece is tried on a scratch graph, by the code that reads files, and is kept only if it
//! passes. The graph that runs is built from the whole file, as from one on disk. So a refused piece
//! leaves nothing behind, a mapping or a vertex may come after the step that uses it, and the saved
//! file has the same cycles.

mod assemble;
mod piece;
mod save;
mod steps;
mod tensors;

use std::path::PathBuf;
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostics, Span, diagnostic};
use ipusim_graph::{CodeletRef, Graph};
use ipusim_vertex::Family;
use rustc_hash::FxHashMap;

pub use piece::Piece;
use piece::{Placed, only_entry};
pub use steps::{Operand, Results};
use steps::{Step, is_block};
use tensors::Declared;

use crate::build::Scratch;
use crate::errors::Read;
use crate::machine_file::machine_node;
use crate::tree::{Data, Entry, Node};
use crate::{Attached, LoadOptions, RawArray};

/// The block that is the file's `program`.
const MAIN_BLOCK: u64 = 0;

/// The pieces of a graph file so far. Every method refuses a piece whole, or keeps it whole.
pub struct Draft {
    scratch: Scratch,
    /// Where the graph was begun.
    place: Span,
    machine: Node,
    tensors: Named<Declared>,
    remote_buffers: Vec<Entry>,
    compute_sets: Named<Vec<Node>>,
    programs: Named<Node>,
    /// Lists of steps, which other steps and programs refer to as `{ "block": N }`.
    blocks: FxHashMap<u64, Vec<Step>>,
    outputs: Vec<Node>,
    arrays: Attached,
    /// How many tensors have been named after each op or label.
    serials: FxHashMap<String, u64>,
}

impl Draft {
    /// An empty file, for the machine and the codelets of `options`.
    pub fn new(
        options: &LoadOptions,
        replicas: Option<u32>,
        place: &Span,
    ) -> Result<Self, Diagnostics> {
        let machine = options.machine_or_default()?;
        let stated = machine_node(&machine, &options.stated_machine(None)?, place)?;
        let graph = match replicas {
            Some(replicas) => Graph::replicated(machine, replicas)?,
            None => Graph::new(machine),
        };
        Ok(Self {
            scratch: Scratch::new(graph, &options.codelets),
            place: place.clone(),
            machine: stated,
            tensors: Named::default(),
            remote_buffers: Vec::new(),
            compute_sets: Named::default(),
            programs: Named::default(),
            blocks: FxHashMap::default(),
            outputs: Vec::new(),
            arrays: Attached::default(),
            serials: FxHashMap::default(),
        })
    }

    /// A graph with the draft's machine and replicas.
    pub fn graph(&self) -> &Graph {
        self.scratch.graph()
    }

    /// Changes the codelets that later vertices may name.
    pub fn set_codelets(&mut self, families: &[Family]) {
        self.scratch.set_codelets(families);
    }

    /// The codelet that a piece of text names.
    pub fn codelet(&mut self, piece: &Piece) -> Result<CodeletRef, Diagnostics> {
        self.scratch.codelet(&piece.node)
    }

    /// Takes `{ NAME: REMOTE_BUFFER }`.
    pub fn add_remote_buffer(&mut self, piece: Piece) -> Result<(), Diagnostics> {
        let mut entry = only_entry(piece.node)?;
        let arrays = self.name_arrays(&entry.key, &mut entry.value, &piece.arrays)?;
        self.scratch.remote_buffer(&entry, arrays.clone())?;
        self.arrays.0.extend(arrays.0);
        self.remote_buffers.push(entry);
        Ok(())
    }

    /// Takes `{ NAME: [] }`, or in place of the empty list its first vertices.
    pub fn add_compute_set(&mut self, piece: Piece) -> Result<(), Diagnostics> {
        let entry = only_entry(piece.node)?;
        self.compute_sets.check_new("compute set", &entry)?;
        self.scratch.vertices(&entry.value)?;
        self.compute_sets.push(&entry.key, into_items(entry.value));
        Ok(())
    }

    /// Takes `{ COMPUTE_SET: VERTEX }`, or a list of vertices.
    pub fn add_vertices(&mut self, piece: Piece) -> Result<(), Diagnostics> {
        let entry = only_entry(piece.node)?;
        let place = self.compute_sets.place("compute set", &entry)?;
        self.scratch.vertices(&entry.value)?;
        self.compute_sets.items[place].1.extend(into_items(entry.value));
        Ok(())
    }

    /// Takes `{ NAME: { "block": N } }`. With `[]` in place of the block, it only tries the name.
    pub fn add_program(&mut self, piece: Piece) -> Result<(), Diagnostics> {
        let entry = only_entry(piece.node)?;
        self.programs.check_new("program", &entry)?;
        if &*entry.key == "main" {
            let error = diagnostic!(BadValue, "`main` is the graph's own program");
            return Err(entry.blame_key(error));
        }
        if !matches!(&entry.value.data, Data::List(steps) if steps.is_empty()) {
            is_block(&entry.value).ok_or_else(|| entry.value.expected("a block"))?;
            self.programs.push(&entry.key, entry.value);
        }
        Ok(())
    }

    /// Takes an item of `outputs`.
    pub fn add_output(&mut self, piece: Piece) -> Result<(), Diagnostics> {
        self.scratch.output(&piece.node)?;
        self.outputs.push(piece.node);
        Ok(())
    }

    /// Gives each `{ "file": N }` under `node` a path of its own, and the arrays by those paths.
    fn name_arrays(&self, owner: &str, node: &mut Node, arrays: &[RawArray]) -> Read<Attached> {
        let mut named = Attached::default();
        let is_plain = |symbol: &char| symbol.is_ascii_alphanumeric() || "_-".contains(*symbol);
        let stem = String::from_iter(owner.chars().filter(is_plain).take(40));
        let mut name = |file: &mut Node| {
            let array = match file.data {
                Data::Int(place) => usize::try_from(place).ok().and_then(|x| arrays.get(x)),
                _ => return Ok(()),
            };
            let array = array.ok_or_else(|| file.expected("the number of an array"))?;
            let path = format!("{}-{stem}.npy", self.arrays.0.len() + named.0.len());
            named.0.insert(PathBuf::from(&path), array.clone());
            *file = Placed::of(file).text(&path);
            Ok(())
        };
        each_file(node, &mut name).map(|()| named)
    }
}

/// Visits the value of each key `file` under `node`.
fn each_file(node: &mut Node, visit: &mut dyn FnMut(&mut Node) -> Read<()>) -> Read<()> {
    match &mut node.data {
        Data::List(items) => items.iter_mut().try_for_each(|item| each_file(item, visit)),
        Data::Table(entries) => {
            Arc::make_mut(entries).iter_mut().try_for_each(|entry| match &*entry.key {
                "file" => visit(&mut entry.value),
                _ => each_file(&mut entry.value, visit),
            })
        }
        _ => Ok(()),
    }
}

fn into_items(node: Node) -> Vec<Node> {
    match node.data {
        Data::List(items) => items.into(),
        _ => vec![node],
    }
}

/// Definitions by name, in the order in which they came.
struct Named<T> {
    items: Vec<(String, T)>,
    places: FxHashMap<String, usize>,
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self { items: Vec::new(), places: FxHashMap::default() }
    }
}

impl<T> Named<T> {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.items.iter().map(|(name, _)| &**name)
    }

    fn get(&self, name: &str) -> Option<&T> {
        Some(&self.items[*self.places.get(name)?].1)
    }

    fn place(&self, what: &str, entry: &Entry) -> Read<usize> {
        let unknown = || ipusim_diagnostic::unknown_name(what, &entry.key, self.names());
        self.places.get(&*entry.key).copied().ok_or_else(|| entry.blame_key(unknown()))
    }

    fn check_new(&self, what: &str, entry: &Entry) -> Read<()> {
        if self.places.contains_key(&*entry.key) {
            let error = diagnostic!(BadValue, "there is a {what} called `{}` already", entry.key);
            return Err(entry.blame_key(error));
        }
        Ok(())
    }

    fn push(&mut self, name: &str, item: T) {
        self.places.insert(name.to_owned(), self.items.len());
        self.items.push((name.to_owned(), item));
    }
}

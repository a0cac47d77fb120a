//! A draft's tensors, whose mappings and initial values may change until the graph is built.

use std::ops::Range;

use ipusim_diagnostic::{Diagnostics, diagnostic};
use ipusim_graph::Tensor;
use ipusim_region::TileId;

use super::piece::{Placed, only_entry, set_key};
use super::{Draft, Operand, Piece, into_items};
use crate::Attached;
use crate::errors::Read;
use crate::tree::{Data, Entry, Node};

pub(super) struct Declared {
    /// Its table, with no `map` if there are `entries`.
    table: Node,
    /// The entries of an explicit mapping, which may come one by one.
    entries: Vec<Node>,
    /// Whether a step creates it, so that the file need not declare it.
    pub is_result: bool,
}

impl Declared {
    pub fn result(tensor: &Tensor, at: Placed) -> Self {
        let shape = at.list(tensor.shape().iter().map(|&size| at.int(size)));
        let mut table = at.table([("type", at.text(tensor.dtype().name())), ("shape", shape)]);
        set_key(
            &mut table,
            "scale",
            (tensor.scale() != 0).then(|| at.text(&tensor.scale().to_string())),
        );
        Self { table, entries: Vec::new(), is_result: true }
    }

    /// Its value in `tensors`.
    pub fn node(&self) -> Node {
        let mut table = self.table.clone();
        if let Some(last) = self.entries.last() {
            set_key(&mut table, "map", Some(Placed::of(last).list(self.entries.iter().cloned())));
        }
        table
    }
}

/// Whether a mapping is one entry of an explicit one, or a list of them.
fn is_explicit(map: &Node) -> bool {
    matches!(map.data, Data::List(_)) || map.get("view").is_some()
}

impl Draft {
    /// Takes `{ NAME: TENSOR }`, and gives the tensor.
    pub fn add_tensor(&mut self, piece: Piece) -> Result<Operand, Diagnostics> {
        let mut entry = only_entry(piece.node)?;
        self.tensors.check_new("tensor", &entry)?;
        if entry.key.contains(['[', ']', '(', ')', '\'']) {
            let error = diagnostic!(BadValue, "a tensor's name cannot have brackets or `'` in it");
            return Err(entry.blame_key(error));
        }
        let arrays = self.name_arrays(&entry.key, &mut entry.value, &piece.arrays)?;
        self.scratch.tensor(&entry, arrays.clone())?;
        self.arrays.0.extend(arrays.0);
        let declared = Declared { table: entry.value, entries: Vec::new(), is_result: false };
        self.tensors.push(&entry.key, declared);
        self.operand(&Placed(&entry.key_span).text(&entry.key))
    }

    /// Takes `{ NAME: TENSOR }`, in place of all that was said of a tensor of that type and shape.
    pub fn redefine(&mut self, piece: Piece) -> Result<(), Diagnostics> {
        let mut entry = only_entry(piece.node)?;
        let place = self.tensors.place("tensor", &entry)?;
        let arrays = self.name_arrays(&entry.key, &mut entry.value, &piece.arrays)?;
        self.scratch.tensor(&entry, arrays.clone())?;
        self.arrays.0.extend(arrays.0);
        self.tensors.items[place].1 =
            Declared { table: entry.value, entries: Vec::new(), is_result: false };
        Ok(())
    }

    /// Where the pieces so far have put a view: each run of its positions that shares a tile.
    pub fn layout(&mut self, piece: &Piece) -> Result<Vec<(TileId, Range<i64>)>, Diagnostics> {
        let view = self.operand(&piece.node)?.tensor;
        self.scratch.settled_runs(&view)
    }

    /// Takes `{ NAME: INIT }`, in place of the tensor's own `init`.
    pub fn set_init(&mut self, piece: Piece) -> Result<(), Diagnostics> {
        let mut entry = only_entry(piece.node)?;
        let place = self.tensors.place("tensor", &entry)?;
        let arrays = self.name_arrays(&entry.key, &mut entry.value, &piece.arrays)?;
        self.redeclare(place, "init", entry, arrays)
    }

    /// Takes `{ NAME: MAP }`. Entries with a `view` are laid over the tensor's mapping, and any
    /// other form replaces it.
    pub fn set_map(&mut self, piece: Piece) -> Result<(), Diagnostics> {
        let mut entry = only_entry(piece.node)?;
        let place = self.tensors.place("tensor", &entry)?;
        let arrays = self.name_arrays(&entry.key, &mut entry.value, &piece.arrays)?;
        if !is_explicit(&entry.value) {
            self.redeclare(place, "map", entry, arrays)?;
            self.tensors.items[place].1.entries.clear();
            return Ok(());
        }
        self.scratch.map_entries(&self.whole(&entry.key), &entry.value)?;
        let under = self.mapping_as_entries(place, &entry)?;
        let declared = &mut self.tensors.items[place].1;
        if declared.table.get("map").is_some() {
            set_key(&mut declared.table, "map", None);
        }
        declared.entries.extend(under.into_iter().chain(into_items(entry.value)));
        declared.is_result = false;
        Ok(())
    }

    pub(super) fn whole(&self, name: &str) -> Tensor {
        self.scratch.names().tensors[name].clone().expect("a refused tensor is forgotten")
    }

    /// Tries the tensor with `key` alone, since the rest has passed already.
    fn redeclare(&mut self, place: usize, key: &str, new: Entry, arrays: Attached) -> Read<()> {
        let (mut table, value) = (self.tensors.items[place].1.table.clone(), new.value.clone());
        ["map", "init"].into_iter().for_each(|key| set_key(&mut table, key, None));
        set_key(&mut table, key, Some(value.clone()));
        self.scratch.tensor(&Entry { value: table, ..new }, arrays.clone())?;
        self.arrays.0.extend(arrays.0);
        let declared = &mut self.tensors.items[place].1;
        set_key(&mut declared.table, key, Some(value));
        declared.is_result = false;
        Ok(())
    }

    /// The `map` in a tensor's table, in a form that the entries of `over` can follow.
    fn mapping_as_entries(&mut self, place: usize, over: &Entry) -> Read<Vec<Node>> {
        let (name, table) = (&over.key, &self.tensors.items[place].1.table);
        let Some(map) = table.get("map").cloned() else { return Ok(Vec::new()) };
        if is_explicit(&map) {
            return Ok(into_items(map));
        }
        if map.get("like").or(map.get("broadcast_of")).is_some() {
            let error = diagnostic!(
                BadValue,
                "`{name}` follows the mapping of another tensor, so a part of it cannot be placed"
            );
            return Err(over.blame_key(error.with_help("place all of it first")));
        }
        let mut table = table.clone();
        set_key(&mut table, "init", None);
        self.scratch.tensor(&Entry { value: table, ..over.clone() }, self.arrays.clone())?;
        let at = Placed::of(&map);
        let runs = self.scratch.runs(&self.whole(name)).into_iter().map(|(tile, run)| {
            let view = format!("'{name}'.flatten()[{}:{}]", run.start, run.end);
            at.table([("view", at.text(&view)), ("tile", at.int(tile.0.into()))])
        });
        Ok(runs.collect())
    }
}

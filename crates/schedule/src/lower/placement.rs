//! What a compute set's codelets demand of where their fields lie in memory.
//!
//! As in Poplar, the demands are met by the choice of addresses, so they cost memory but no cycles.
//! Only two fields of one block cannot be placed apart, and then one of them is moved.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, EdgeSource, Graph, VertexId};
use ipusim_machine::Bytes;
use ipusim_region::{TensorId, TileId};
use ipusim_vertex::{Field, FieldId, Role};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Lowering;
use super::copy::source_piece;
use super::execute::{contiguous_home, vertices};
use crate::access::locate_edge;
use crate::work::Rule;
use crate::{BufferId, EdgePlace, SCRATCH_BUFFERS, TaskBuffers};

/// For each field of a codelet, the scratch buffer that it goes to if it is moved.
pub(super) fn scratch_of_fields(codelet: &CodeletRef) -> Vec<usize> {
    let (signature, mut own) = (codelet.signature(), (1..SCRATCH_BUFFERS).cycle());
    let fields = (0..).map(FieldId).zip(&signature.fields).map(|(id, field)| {
        let has_rule = field.is_interleaved || signature.apart.as_flattened().contains(&id);
        has_rule.then(|| own.next()).flatten().unwrap_or(0)
    });
    fields.collect()
}

/// Each edge of a vertex, after the number of its field and that field.
pub(super) fn edges_by_field(
    set: &ComputeSet,
    vertex: VertexId,
) -> impl Iterator<Item = (usize, &Field, usize)> {
    let first = set.edges_of(vertex).start;
    let fields = set.codelet_of(vertex).signature().fields.iter().zip(set.fields_of(vertex));
    let connected = fields.enumerate().filter(|(_, (field, _))| field.role != Role::State);
    connected.flat_map(move |(id, (field, own))| own.indices().map(move |x| (id, field, first + x)))
}

/// The edges that must be moved, as they lie in one block with a field that they must be apart from.
pub(super) fn crowded(graph: &Graph, set: &ComputeSet) -> FxHashSet<usize> {
    let tensor_of = |edge: usize| match set.edges()[edge].source() {
        _ if set.edges()[edge].extent().len == 0 => None,
        EdgeSource::Slots { tensor, .. } => Some(tensor),
        EdgeSource::Region(region) => set.pieces_of(region).first().map(|part| part.tensor),
        EdgeSource::Constant(_) => None,
    };
    let is_in_place = |edge: usize, tile: TileId| {
        let (edge, mut source_pieces) = (&set.edges()[edge], Vec::new());
        locate_edge(graph, set, edge, &mut |id, tile, piece| {
            source_pieces.push(source_piece(id, tile, piece))
        });
        contiguous_home(&source_pieces, edge.extent().dtype.size())
            .is_some_and(|(at, _)| at.tile == tile)
    };
    let mut crowded = FxHashSet::default();
    for vertex in vertices(set) {
        let (signature, tile) =
            (set.codelet_of(vertex).signature(), set.vertices()[vertex.0 as usize].tile);
        for mut pair in signature.apart.iter().copied() {
            // An input needs only one move.
            pair.sort_by_key(|id| signature.fields[usize::from(id.0)].role != Role::Input);
            let [moved, kept] = pair.map(|id| set.edges_of_field(vertex, id));
            let tensors = distinct(moved.clone().filter_map(tensor_of));
            let shared = kept.filter_map(|edge| {
                tensor_of(edge).filter(|id| tensors.contains(id) && is_in_place(edge, tile))
            });
            let shared: SmallVec<[TensorId; 2]> = distinct(shared);
            crowded.extend(moved.filter(|&x| tensor_of(x).is_some_and(|id| shared.contains(&id))));
        }
    }
    crowded
}

impl Lowering<'_> {
    /// Makes room for what vertices need only while they run.
    pub(super) fn take_workspaces(&mut self, set: &ComputeSet) {
        if set.codelets().iter().all(|codelet| codelet.signature().workspace.is_none()) {
            return;
        }
        let mut extents = Vec::new();
        for vertex in vertices(set) {
            let (codelet, tile) = (set.codelet_of(vertex), set.vertices()[vertex.0 as usize].tile);
            if let Some(scratch) = scratch_of_workspace(codelet) {
                let bytes = codelet.codelet().workspace_bytes(&set.shape(vertex, &mut extents));
                self.scratch[scratch].take(tile, Bytes(bytes));
            }
        }
    }
}

fn scratch_of_workspace(codelet: &CodeletRef) -> Option<usize> {
    codelet.signature().workspace.map(|like| scratch_of_fields(codelet)[usize::from(like.0)])
}

/// The rules for the buffers that the edges ended up in, each with its tiles in order.
pub(super) fn rules(
    set: &ComputeSet,
    operands: &[EdgePlace],
    own: TaskBuffers,
) -> Vec<(Rule, Arc<[TileId]>)> {
    let mut rules = BTreeMap::<Rule, Vec<TileId>>::new();
    for vertex in vertices(set) {
        let (signature, tile) =
            (set.codelet_of(vertex).signature(), set.vertices()[vertex.0 as usize].tile);
        let buffers = |field: FieldId| -> SmallVec<[BufferId; 2]> {
            let used =
                set.edges_of_field(vertex, field).filter(|&x| set.edges()[x].extent().len > 0);
            let workspace = (signature.workspace == Some(field))
                .then(|| Some(own.scratch(scratch_of_workspace(set.codelet_of(vertex))?)));
            distinct(used.map(|edge| operands[edge].buffer).chain(workspace.flatten()))
        };
        let mut add = |rule| rules.entry(rule).or_default().push(tile);
        for (id, _) in (0..).zip(&signature.fields).filter(|(_, field)| field.is_interleaved) {
            buffers(FieldId(id)).into_iter().for_each(|buffer| add(Rule::Interleaved(buffer)));
        }
        for [ones, others] in signature.apart.iter().map(|pair| pair.map(buffers)) {
            for &one in &ones {
                let others = others.iter().filter(|&&other| other != one);
                others.for_each(|&other| add(Rule::Apart([one, other])));
            }
        }
    }
    rules.into_iter().map(|(rule, tiles)| (rule, distinct(tiles.into_iter())[..].into())).collect()
}

/// In order, and each once.
fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> SmallVec<[T; 2]> {
    let mut items = SmallVec::from_iter(items);
    items.sort_unstable();
    items.dedup();
    items
}

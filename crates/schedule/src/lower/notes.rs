//! What a compute set's explanation says: who runs which vertices, and why fields move.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, VertexId};
use ipusim_machine::{Bytes, Cycles};
use ipusim_region::{TensorId, TileId};
use ipusim_vertex::{Kind, Role};
use rustc_hash::FxHashMap;

use super::copy::source_piece;
use super::execute::{contiguous_home, turn_takers, vertices};
use super::hazards::{Alias, Interference};
use super::{Lowering, counted, workers};
use crate::access::locate_edge;
use crate::{
    BufferId, Cost, EdgePlace, Explanation, Measure, Move, StepKind, VertexGroup, WorkerLoad,
};

const REMOTE: &str = "it is on other tiles";
const SCATTERED: &str = "it is on the tile, but not contiguous";
const MISALIGNED: &str = "it is contiguous, but not aligned as the field asks";
const CROWDED: &str = "it must be in another memory element than a field of the same tensor";
const OVERLAPS: &str = "it partly overlaps its own vertex's output";

/// Where an edge's elements are.
struct Whereabouts {
    buffer: BufferId,
    only_tile: Option<TileId>,
    is_contiguous: bool,
}

impl Lowering<'_> {
    /// The explanation of the phase that comes `ahead` phases after the next, if it is about `tile`.
    pub(super) fn note_ahead(&mut self, ahead: usize, tile: TileId) -> Option<&mut Explanation> {
        self.notes.get_mut(self.work.phases.len() + ahead).filter(|note| note.tile == Some(tile.0))
    }

    /// When explaining, gives the next phase, which is the same for every tile, its costs.
    pub(super) fn note_for_all(&mut self, costs: impl FnOnce() -> Vec<Cost>) {
        if let Some(note) = self.notes.get_mut(self.work.phases.len()) {
            note.costs = costs();
        }
    }

    /// The name of a tensor; none for the step's own buffers.
    pub(super) fn tensor_name(&self, buffer: BufferId) -> Option<&str> {
        (buffer.index() < self.graph.tensors().len())
            .then(|| &*self.graph.def(TensorId(buffer.0)).name)
    }

    /// Notes on a compute set whose phases have all been added.
    pub(super) fn note_vertices(
        &mut self,
        set: &ComputeSet,
        interference: &Interference,
        operands: &[EdgePlace],
    ) {
        let runs_vertices = self.work.phases.iter().position(|phase| phase.runs_vertices);
        let Some(phase) = runs_vertices.filter(|_| !self.notes.is_empty()) else { return };
        if let Some(tile) = self.notes[phase].tile {
            let turns = turn_takers(interference, operands, self.buffers);
            let (count, measures) = (self.graph.machine().workers(), self.measures);
            let measure = |vertex: VertexId| measures?.get(&vertex);
            let shares = shares(set, TileId(tile), &turns, count);
            let slowest = shares
                .iter()
                .filter(|share| share.worker.is_some())
                .max_by_key(|share| share.cycles);
            let critical = shares
                .iter()
                .filter(|share| share.worker.is_none())
                .chain(slowest)
                .flat_map(|share| &share.vertices);
            let critical = critical.filter_map(|&vertex| {
                Some((set.codelet_of(vertex).signature().kind, measure(vertex)?))
            });
            let note = &mut self.notes[phase];
            counted::describe(critical, count, note);
            note.workers.extend(shares.iter().map(|&Share { worker, cycles, ref vertices }| {
                WorkerLoad { worker, cycles, vertices: grouped(set, vertices, &turns, measure) }
            }));
            note.costs = costs(&note.workers, count);
        }
        for (role, found) in self.moves(set, interference, operands) {
            // Each goes with the exchange if it needs one, and else with the copies if there are any.
            let sides = [(role.reads(), 0..phase), (role.writes(), phase + 1..self.notes.len())];
            for (_, side) in sides.into_iter().filter(|(applies, _)| *applies) {
                let mut moving = side.filter(|&own| self.work.phases[own].kind != StepKind::Sync);
                let own = if found.reason == REMOTE { moving.next() } else { moving.next_back() };
                self.notes[own.unwrap_or(phase)].moves.push(found.clone());
            }
        }
    }

    fn moves(
        &self,
        set: &ComputeSet,
        interference: &Interference,
        operands: &[EdgePlace],
    ) -> Vec<(Role, Move)> {
        let (mut known, mut moves) = (FxHashMap::default(), BTreeMap::new());
        for vertex in vertices(set) {
            let row = set.vertices()[vertex.0 as usize];
            for (field, index) in set.connections(vertex) {
                let (edge, extent) = (set.edges()[index], set.edges()[index].extent());
                if extent.len == 0 || self.buffers.scratch_number(operands[index].buffer).is_none()
                {
                    continue;
                }
                let place = known.entry(edge).or_insert_with(|| {
                    let mut source_pieces = Vec::new();
                    locate_edge(self.graph, set, &edge, &mut |tensor, tile, piece| {
                        source_pieces.push(source_piece(tensor, tile, piece))
                    });
                    let first = source_pieces[0].from;
                    Whereabouts {
                        buffer: first.buffer,
                        only_tile: source_pieces
                            .iter()
                            .all(|x| x.from.tile == first.tile)
                            .then_some(first.tile),
                        is_contiguous: contiguous_home(&source_pieces, extent.dtype.size())
                            .is_some(),
                    }
                });
                let reason = match interference.aliases.get(&index) {
                    _ if place.only_tile != Some(row.tile) => REMOTE,
                    _ if !place.is_contiguous => SCATTERED,
                    Some(Alias::Partial) => OVERLAPS,
                    _ if interference.crowded.contains(&index) => CROWDED,
                    _ => MISALIGNED,
                };
                let (_, found) = moves
                    .entry((row.codelet, &*field.name, place.buffer, reason))
                    .or_insert_with(|| {
                        let tensor = self.tensor_name(place.buffer).unwrap_or_default().to_owned();
                        let (codelet, name) = (
                            set.codelet_of(vertex).signature().name.clone(),
                            field.name.to_string(),
                        );
                        (
                            field.role,
                            Move {
                                codelet,
                                field: name,
                                tensor,
                                reason,
                                vectors: 0,
                                bytes: Bytes::ZERO,
                            },
                        )
                    });
                found.vectors += 1;
                found.bytes += Bytes(extent.len * extent.dtype.size());
            }
        }
        let mut moves = Vec::from_iter(moves.into_values());
        moves.sort_by_key(|(_, found)| Reverse(found.bytes));
        moves
    }
}

/// The vertices of one worker, or of all together.
struct Share {
    worker: Option<u32>,
    cycles: Cycles,
    vertices: Vec<VertexId>,
}

/// What all the workers of a tile run together, and then what each runs alone.
fn shares(
    set: &ComputeSet,
    tile: TileId,
    turns: &FxHashMap<VertexId, VertexId>,
    count: u32,
) -> Vec<Share> {
    let row = |vertex: &VertexId| set.vertices()[vertex.0 as usize];
    let cycles =
        |vertices: &[VertexId]| vertices.iter().map(|x| Cycles(row(x).cycles)).sum::<Cycles>();
    let (mut together, mut chains) = (Vec::new(), BTreeMap::<VertexId, Vec<VertexId>>::new());
    for vertex in vertices(set).filter(|vertex| row(vertex).tile == tile) {
        match set.codelet_of(vertex).signature().kind {
            Kind::Worker => {
                chains.entry(*turns.get(&vertex).unwrap_or(&vertex)).or_default().push(vertex)
            }
            _ => together.push(vertex),
        }
    }
    let mut chains = Vec::from_iter(chains.into_values());
    chains.sort_by_cached_key(|chain| Reverse(cycles(chain)));
    let mut alone = vec![Vec::new(); chains.len().min(count as usize)];
    let in_order = chains.iter().map(|chain| cycles(chain).0);
    workers::deal(in_order, count, |chain, worker| alone[worker].extend(&chains[chain]));

    let all = (!together.is_empty()).then(|| (None, cycles(&together), &together));
    let each = (0..)
        .zip(&alone)
        .map(|(worker, own)| (Some(worker), workers::finish(worker, cycles(own).0, count), own));
    all.into_iter()
        .chain(each)
        .map(|(worker, cycles, own)| Share { worker, cycles, vertices: own.clone() })
        .collect()
}

fn grouped<'a>(
    set: &ComputeSet,
    vertices: &[VertexId],
    turns: &FxHashMap<VertexId, VertexId>,
    measure: impl Fn(VertexId) -> Option<&'a Measure>,
) -> Vec<VertexGroup> {
    let (mut counts, mut extents) = (BTreeMap::<VertexGroup, u64>::new(), Vec::new());
    for &vertex in vertices {
        let (codelet, cycles) = (set.codelet_of(vertex), set.vertices()[vertex.0 as usize].cycles);
        let mut fields: Vec<(String, u64)> = Vec::new();
        for (field, edge) in set.connections(vertex) {
            let len = set.edges()[edge].extent().len;
            match fields.last_mut().filter(|(name, _)| *name == *field.name) {
                Some((_, total)) => *total += len,
                None => fields.push((field.name.to_string(), len)),
            }
        }
        let (costings, measure) = (set.costings(), measure(vertex));
        let mut own = || codelet.codelet().cycles(&set.shape(vertex, &mut extents));
        let given = !costings.takes_charges(vertex) && own() != Some(cycles);
        let beside = measure.filter(|_| !costings.is_counted(vertex));
        let counted =
            beside.and_then(|measure| Some(measure.mean(measure.counted.as_ref()?.cycles)));
        let (codelet, takes_turns) =
            (codelet.signature().name.clone(), turns.contains_key(&vertex));
        *counts
            .entry(VertexGroup { codelet, cycles, counted, given, takes_turns, fields, count: 0 })
            .or_default() += 1;
    }
    let mut groups =
        Vec::from_iter(counts.into_iter().map(|(group, count)| VertexGroup { count, ..group }));
    groups.sort_by_key(|group| Reverse(group.cycles.saturating_mul(group.count)));
    groups
}

fn costs(loads: &[WorkerLoad], workers: u32) -> Vec<Cost> {
    let together = loads.iter().find(|load| load.worker.is_none());
    let together = together
        .map(|load| Cost::new(load.cycles, "vertices that use all the workers, one after another"));
    let busiest = loads.iter().filter_map(|load| Some((load.cycles, load.worker?))).max();
    let busiest = busiest.map(|(cycles, worker)| {
        Cost::new(
            cycles,
            format!(
                "worker {worker}, the last to end, which issues once in {workers} cycles (workers)"
            ),
        )
    });
    together.into_iter().chain(busiest).collect()
}

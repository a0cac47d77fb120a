//! Hazards within one step, found on regions.
//!
//! Replay's threads take no locks, and this is why they need none. Every access is a pattern of
//! serials, which name the bytes of a tensor once each. If no written pattern meets another, nor
//! one that a different vertex reads, then no order of the vertices can change a value. A vertex
//! that reads what it writes itself is allowed, but is noted, so that it is given a copy.
//!
//! A lenient schedule also lets users' vertices share elements of their own tile, as Poplar's do when
//! each works on a part of one buffer. One thread runs them all in turn, so that is safe if they
//! write in place.
//!
//! Writers that keep apart may still share a store unit. That is the same question asked again of
//! the units that they touch, and only of those patterns that start or end inside one.

use ipusim_diagnostic::{Diagnostic, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, EdgeSource, RegionId, Tensor, VertexId};
use ipusim_region::{KEY, Pattern, TensorId, TileId, first_overlap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowering;
use crate::access::{describe_element, describe_vertex, of_vertices};
use crate::counting_sort::sort_by_number;
use crate::{Access, EdgePlace, Use};

/// How an input overlaps what its own vertex writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alias {
    /// Element for element: work in place.
    Exact,
    /// In any other way, so that the input must be set aside first.
    Partial,
}

/// What the vertices of a compute set do to each other's memory, short of a conflict.
#[derive(Default)]
pub(super) struct Interference {
    /// By input edge.
    pub aliases: FxHashMap<usize, Alias>,
    /// The edges that are in one block with a field from which they must be apart.
    pub crowded: FxHashSet<usize>,
    /// The written edges whose elements another vertex of the tile uses too.
    pub shared: Vec<(VertexId, usize)>,
    /// Pairs of (vertex, output edge) that write parts of one atomic store unit.
    pub shared_units: Vec<[(VertexId, usize); 2]>,
}

/// An edge that is consecutive slots.
#[derive(Clone, Copy)]
struct Run {
    block: (TileId, TensorId),
    first: u64,
    len: u64,
    writes: bool,
    vertex: VertexId,
    index: usize,
}

impl Lowering<'_> {
    pub(super) fn check_written_once(&mut self, view: &Tensor) {
        if let Some((tensor, index)) = view.repeated_element() {
            let (element, step) = (self.graph.def(tensor).element_name(index), &self.site.label);
            let error = diagnostic!(WriteConflict, "`{step}` writes `{element}` more than once")
                .with_help("a view that is written must name each element once; broadcasts and joins can repeat one");
            self.diagnostics.push(error.at(self.site.origin.clone()));
        }
    }

    /// Reports conflicts and sub-word writes. The footprints must be known.
    pub(super) fn check_vertices(&mut self, set: &ComputeSet) -> Interference {
        if let Some(aliases) = self.plain_aliases(set) {
            return Interference { aliases, ..Interference::default() };
        }
        let mut accesses =
            of_vertices(self.graph, set, &|tensor, _| self.work.footprints[&tensor].written > 0);
        accesses.sort_by_key(|access| (access.tensor, access.how == Use::Read));
        let mut interference = Interference::default();
        for accesses in accesses.chunk_by(|a, b| a.tensor == b.tensor) {
            let writes = &accesses[..accesses.partition_point(|access| access.how == Use::Write)];
            let known = interference.shared.len();
            match self.conflict(set, accesses, writes.len(), &mut interference) {
                Some(error) => self.diagnostics.push(error),
                // Counting its writes no longer tells whether all of it is replaced.
                None if interference.shared.len() > known => {
                    self.work.footprints.entry(accesses[0].tensor).or_default().reads = true;
                }
                None => self.check_store_units(set, writes, &mut interference),
            }
        }
        interference
    }

    /// The aliases, if there is plainly nothing else to find: whatever is written is a run of whole
    /// store units that no other edge touches, but for an equal one of the same vertex. That is so
    /// of nearly all that ops make, and needs no patterns.
    fn plain_aliases(&self, set: &ComputeSet) -> Option<FxHashMap<usize, Alias>> {
        let written = self.work.footprints.iter().filter(|(_, footprint)| footprint.written > 0);
        let written = Vec::from_iter(written.map(|(&tensor, _)| tensor));
        let is_written = |tensor| written.binary_search(&tensor).is_ok();
        let mut regions = (0..set.region_count() as u32).map(|x| set.pieces_of(RegionId(x)));
        if regions.any(|pieces| pieces.iter().any(|part| is_written(part.tensor))) {
            return None;
        }
        let mut runs = Vec::with_capacity(set.vertices().len());
        for vertex in super::execute::vertices(set) {
            for (field, index) in set.connections(vertex) {
                let (edge, writes) = (set.edges()[index], field.role.writes());
                if let EdgeSource::Slots { tensor, tile, first } = edge.source()
                    && is_written(tensor)
                    && let len @ 1.. = edge.extent().len
                {
                    let unit = self.graph.machine().store_unit_len(edge.extent().dtype);
                    if writes && !(first | len).is_multiple_of(unit) {
                        return None;
                    }
                    runs.push(Run { block: (tile, tensor), first, len, writes, vertex, index });
                }
            }
        }
        sort_by_number(&mut runs, |run| run.block.0.0);
        let mut aliases = FxHashMap::default();
        for on_tile in runs.chunk_by_mut(|a, b| a.block.0 == b.block.0) {
            on_tile.sort_unstable_by_key(|run| (run.block, run.first, !run.writes));
            let mut end = None;
            for alike in on_tile.chunk_by(|a, b| (a.block, a.first) == (b.block, b.first)) {
                let [head, rest @ ..] = alike else { continue };
                let is_own_read = |run: &Run| {
                    (head.writes && !run.writes && run.vertex == head.vertex)
                        && set.edges()[run.index] == set.edges()[head.index]
                };
                if end > Some((head.block, head.first)) || !rest.iter().all(is_own_read) {
                    return None;
                }
                end = Some((head.block, head.first + head.len));
                aliases.extend(rest.iter().map(|run| (run.index, Alias::Exact)));
            }
        }
        Some(aliases)
    }

    /// Refuses a shared edge that is moved, since its copy would undo the others' writes.
    pub(super) fn check_shared(
        &mut self,
        set: &ComputeSet,
        interference: &Interference,
        operands: &[EdgePlace],
    ) {
        let is_moved = |by: &&(VertexId, usize)| !self.buffers.is_tensor(operands[by.1].buffer);
        if let Some(&by) = interference.shared.iter().find(is_moved) {
            let (step, writer) = (&self.site.label, describe_vertex(set, by));
            let error = diagnostic!(WriteConflict, "in `{step}`, {writer} writes elements that another vertex uses, and cannot do so in place")
                .with_help("give each element one writer, or make the field contiguous and aligned");
            self.diagnostics
                .push(error.at(set.origin(by.0).or(self.site.origin.as_ref()).cloned()));
        }
    }

    /// `accesses` are of one tensor, and the first `writes` of them write.
    fn conflict(
        &self,
        set: &ComputeSet,
        accesses: &[Access],
        writes: usize,
        interference: &mut Interference,
    ) -> Option<Diagnostic> {
        let serials: Vec<Pattern> = accesses.iter().map(|access| access.serials.clone()).collect();
        let (one, other, serial) = first_overlap(&serials, writes, |one, other, _| {
            let [(writer, output), (user, input)] = [one, other].map(|index| by(&accesses[index]));
            let is_own_read = other >= writes && user == writer;
            if is_own_read && input != output {
                let edges = set.edges();
                let is_exact =
                    edges[input] == edges[output] || self.same_elements(set, input, output);
                let alias = if is_exact { Alias::Exact } else { Alias::Partial };
                let known = interference.aliases.entry(input).or_insert(alias);
                *known = alias.max(*known);
            }
            let is_at_home = |vertex: VertexId| {
                set.vertices()[vertex.0 as usize].tile == accesses[one].tile
                    && set.codelet_of(vertex).signature().is_checked
            };
            if self.options.is_lenient && user != writer && is_at_home(writer) && is_at_home(user) {
                interference.shared.push((writer, output));
                interference.shared.extend((other < writes).then_some((user, input)));
                return false;
            }
            !is_own_read
        })?;

        let element = describe_element(self.graph, accesses[one].tensor, serial as u64);
        let [first, second] = [one, other].map(|index| describe_vertex(set, by(&accesses[index])));
        let (step, is_read) = (&self.site.label, other >= writes);
        let error = if is_read {
            diagnostic!(WriteConflict, "in `{step}`, {element} is written by {first} while {second} reads it")
                .with_help("the vertices of a compute set run in no set order: write to another tensor, or use two compute sets")
        } else {
            diagnostic!(
                WriteConflict,
                "in `{step}`, {element} is written by both {first} and {second}"
            )
            .with_help("give each element one writer, or use two compute sets")
        };
        Some(error.at(set.origin(by(&accesses[other]).0).or(self.site.origin.as_ref()).cloned()))
    }

    fn same_elements(&self, set: &ComputeSet, one: usize, other: usize) -> bool {
        let [one, other] = [one, other].map(|edge| {
            let mut pieces = Vec::new();
            crate::access::locate_edge(
                self.graph,
                set,
                &set.edges()[edge],
                &mut |tensor, tile, piece| {
                    pieces.push((tensor, tile, piece.sorted_by(KEY)));
                },
            );
            pieces.sort_unstable();
            pieces
        });
        one == other
    }

    /// `writes` are of one tensor, and no two share an element.
    fn check_store_units(
        &mut self,
        set: &ComputeSet,
        writes: &[Access],
        interference: &mut Interference,
    ) {
        let Some(tensor) = writes.first().map(|write| write.tensor) else { return };
        let (def, unit_bytes) = (self.graph.def(tensor), self.graph.machine().atomic_store_bytes());
        let unit = (unit_bytes.0 / def.dtype.size()) as i64;
        if unit < 2 {
            return;
        }
        let (mut units, mut writers) = (Vec::new(), Vec::new());
        for write in writes {
            let before = self.graph.layout(tensor).slots_before(write.tile) as i64;
            let slots = write.serials.clone().shifted(KEY, -before);
            let starts = slots.run_starts();
            let edges = starts
                .dims
                .iter()
                .map(|dim| dim.step[KEY])
                .chain([starts.base[KEY], slots.run_len()]);
            if edges.into_iter().any(|edge| edge % unit != 0) {
                slots.blocks(unit, &mut |touched| {
                    units.push(touched.shifted(KEY, before));
                    writers.push((write, before));
                });
            }
        }

        let (known, mut example) = (interference.shared_units.len(), None);
        first_overlap(&units, units.len(), |one, other, index| {
            let [(one, before), (other, _)] = [writers[one], writers[other]];
            if by(one).0 != by(other).0 {
                interference.shared_units.push([by(one), by(other)]);
                example.get_or_insert(before + (index - before) * unit);
            }
            false
        });

        let pair = interference.shared_units.get(known).copied();
        if let Some((serial, pair)) =
            example.zip(pair).filter(|_| !set.expects_shared_units(tensor))
        {
            let (element, step) =
                (describe_element(self.graph, tensor, serial as u64), &self.site.label);
            let [first, second] = pair.map(|by| describe_vertex(set, by));
            let warning = diagnostic!(
                SubwordWrite,
                "in `{step}`, {first} and {second} write parts of the {unit_bytes}-byte store unit that holds {element}"
            )
            .with_note("the values are right: the writers take turns or the writes are staged, and that is charged")
            .with_help(format!("give each vertex whole units of {unit} elements"));
            self.diagnostics
                .push(warning.at(set.origin(pair[1].0).or(self.site.origin.as_ref()).cloned()));
        }
    }
}

fn by(access: &Access) -> (VertexId, usize) {
    access.by.expect("a compute set's accesses are by its vertices")
}

//! Hazards within one step, found on regions.

use ipusim_diagnostic::{Diagnostic, diagnostic};
use ipusim_graph::{ComputeSet, Tensor, VertexId};
use ipusim_region::{Pattern, first_overlap};
use rustc_hash::FxHashMap;

use super::Lowering;
use crate::access::{describe_element, describe_vertex, of_vertices};
use crate::{Access, Use};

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
    /// Pairs of (vertex, output edge) that write parts of one atomic store unit.
    pub shared_units: Vec<[(VertexId, usize); 2]>,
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
        let mut accesses =
            of_vertices(self.graph, set, &|tensor, _| self.work.footprints[&tensor].written > 0);
        accesses.sort_by_key(|access| (access.tensor, access.how == Use::Read));
        let mut interference = Interference::default();
        for accesses in accesses.chunk_by(|a, b| a.tensor == b.tensor) {
            let writes = &accesses[..accesses.partition_point(|access| access.how == Use::Write)];
            match self.conflict(set, accesses, writes.len(), &mut interference) {
                Some(error) => self.diagnostics.push(error),
                None => self.check_store_units(set, writes, &mut interference),
            }
        }
        interference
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
                    pieces.push((tensor, tile, piece.sorted_by(0)));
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
            let slots = write.serials.clone().shifted(0, -before);
            let starts = slots.run_starts();
            let edges =
                starts.dims.iter().map(|dim| dim.step[0]).chain([starts.base[0], slots.run_len()]);
            if edges.into_iter().any(|edge| edge % unit != 0) {
                slots.blocks(unit, &mut |touched| {
                    units.push(touched.shifted(0, before));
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

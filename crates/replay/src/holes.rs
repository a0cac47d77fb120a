//! The elements that users' vertices should have written, and did not.
//!
//! One that was used in place and had a value keeps it, and reading it is only worth a warning.

use std::ops::Range;
use std::sync::OnceLock;

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSetId, VertexId};
use ipusim_region::TensorId;
use ipusim_schedule::{Access, Schedule, SiteId, Use, describe_vertex};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::watch::Watch;

/// An edge of a vertex, and the step that ran it.
type Culprit = (SiteId, ComputeSetId, VertexId, usize);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Hole {
    culprit: Culprit,
    has_old_value: bool,
}

/// One replica's holes. There are none in most runs, which then pay nothing.
#[derive(Default)]
pub(crate) struct Holes {
    /// By their serials.
    of: FxHashMap<TensorId, RangeMap<usize, Hole>>,
    /// Those of the step that is running, by their places in an edge, in order.
    reported: Vec<(Culprit, Vec<Range<usize>>)>,
    /// For the first read of an old value. After that, such holes are not kept.
    warning: OnceLock<Diagnostic>,
}

impl Holes {
    pub fn report(&mut self, culprit: Culprit, places: Vec<Range<usize>>) {
        self.reported.push((culprit, places));
    }

    pub fn warning(&self) -> Option<&Diagnostic> {
        self.warning.get()
    }

    /// Whether a tensor has any.
    pub fn are_in(&self, tensor: TensorId) -> bool {
        self.of.contains_key(&tensor)
    }

    /// Checks what a site or else the host reads.
    pub fn check(&self, schedule: &Schedule, by: Option<SiteId>, read: &Access) -> Result<()> {
        let Some(holes) = self.of.get(&read.tensor) else { return Ok(()) };
        // The first that has no value, and the first that has.
        let (len, mut found) = (read.serials.run_len() as usize, [None; 2]);
        read.serials.run_starts().for_each(&mut |[start]| {
            let run = start as usize..start as usize + len;
            for (range, hole) in holes.overlapping(&run) {
                found[usize::from(hole.has_old_value)]
                    .get_or_insert((range.start.max(run.start), hole.culprit));
            }
        });
        if let Some((_, culprit)) = found[1] {
            self.warning.get_or_init(|| warning(schedule, culprit));
        }
        let Some((serial, culprit)) = found[0] else { return Ok(()) };
        Err(explain(schedule.uninitialised_read(by, read, serial as u64), schedule, culprit))
    }

    /// Fills the holes that are written or undefined.
    pub fn note(&mut self, access: &Access) {
        let Some(holes) = self.of.get_mut(&access.tensor) else { return };
        let len = access.serials.run_len() as usize;
        let starts = access.serials.run_starts();
        starts.for_each(&mut |[start]| holes.remove(start as usize..start as usize + len));
        if holes.is_empty() {
            self.of.remove(&access.tensor);
        }
    }

    fn accesses(&self, schedule: &Schedule, site: SiteId) -> Vec<Access> {
        if self.of.is_empty() {
            Vec::new()
        } else {
            schedule.accesses(site, &|tensor| self.are_in(tensor))
        }
    }

    pub fn check_reads(&mut self, schedule: &Schedule, site: SiteId) -> Result<()> {
        self.reported.clear();
        let mut reads =
            self.accesses(schedule, site).into_iter().filter(|access| access.how == Use::Read);
        reads.try_for_each(|read| self.check(schedule, Some(site), &read))
    }

    /// Fills the holes that a site has written, and adds those that it has left. `watch` must not
    /// know of its writes yet.
    pub fn note_writes(&mut self, schedule: &Schedule, site: SiteId, watch: &Watch) {
        let mut left = Vec::new();
        for (culprit, places) in std::mem::take(&mut self.reported) {
            self.find(schedule, watch, (culprit, &places), &mut left);
        }
        self.accesses(schedule, site)
            .iter()
            .filter(|access| access.how != Use::Read)
            .for_each(|write| self.note(write));
        left.into_iter()
            .for_each(|(tensor, run, hole)| self.of.entry(tensor).or_default().insert(run, hole));
    }

    /// Adds to `holes` the elements at some places of the culprit's edge.
    fn find(
        &self,
        schedule: &Schedule,
        watch: &Watch,
        (culprit, places): (Culprit, &[Range<usize>]),
        holes: &mut Vec<(TensorId, Range<usize>, Hole)>,
    ) {
        let (site, set, _, edge) = culprit;
        let buffer = schedule.work(site).operands[edge].buffer;
        let kept = schedule.kept().iter().copied().find(|&tensor| buffer == tensor.into());
        let is_warned = self.warning.get().is_some();
        if is_warned && kept.is_some_and(|tensor| !watch.doubts(tensor) && !self.are_in(tensor)) {
            return;
        }
        schedule.elements_of(
            schedule.graph().compute_set(set),
            edge,
            &mut |place, tensor, serial| {
                let next = places.get(places.partition_point(|range| range.end <= place));
                if next.is_none_or(|range| range.start > place) {
                    return;
                }
                let earlier = self.of.get(&tensor).and_then(|holes| holes.get(&serial));
                let has_old_value = kept.is_some()
                    && watch.has(tensor, serial)
                    && earlier.is_none_or(|x| x.has_old_value);
                let hole = Hole { culprit, has_old_value };
                match holes.last_mut() {
                    _ if has_old_value && is_warned => {}
                    Some((last, run, same))
                        if (*last, run.end, *same) == (tensor, serial, hole) =>
                    {
                        run.end += 1
                    }
                    _ => holes.push((tensor, serial..serial + 1, hole)),
                }
            },
        );
    }
}

fn warning(schedule: &Schedule, (site, set, vertex, edge): Culprit) -> Diagnostic {
    let (label, set) = (&schedule.tree().site(site).label, schedule.graph().compute_set(set));
    let writer = describe_vertex(set, (vertex, edge));
    diagnostic!(PartialOutput, "in `{label}`, {writer} leaves some of its output as it was, or uses its old value, and that is read")
        .with_note("the old values are there only because the field is used in place; one that is moved, or whose memory is used for something else, would lose them")
        .with_help("make the field an `InOut`")
        .at(set.origin(vertex).cloned())
}

fn explain(
    mut error: Diagnostic,
    schedule: &Schedule,
    (site, set, vertex, edge): Culprit,
) -> Diagnostic {
    let (label, set) = (&schedule.tree().site(site).label, schedule.graph().compute_set(set));
    let writer = describe_vertex(set, (vertex, edge));
    error.message += &format!(": in `{label}`, {writer} did not write it, or used its old value");
    error
        .with_help(
            "write every element of an `Output`, and read none first; else make it an `InOut`",
        )
        .at(set.origin(vertex).cloned())
}

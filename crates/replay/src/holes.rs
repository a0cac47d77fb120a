//! The elements that users' vertices should have written, and did not.

use std::ops::Range;

use ipusim_diagnostic::{Diagnostic, Result};
use ipusim_graph::{ComputeSetId, VertexId};
use ipusim_region::TensorId;
use ipusim_schedule::{Schedule, SiteId, Use, describe_vertex};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

/// An edge of a vertex, and the step that ran it.
type Culprit = (SiteId, ComputeSetId, VertexId, usize);

/// One replica's holes, by their serials. There are none in most runs, which then pay nothing.
#[derive(Default)]
pub(crate) struct Holes(FxHashMap<TensorId, RangeMap<usize, Culprit>>);

impl Holes {
    /// Adds the elements at these places, which are in order, of the culprit's edge.
    pub fn add(&mut self, schedule: &Schedule, culprit: Culprit, places: &[Range<usize>]) {
        let (_, set, _, edge) = culprit;
        let mut runs = Vec::<(TensorId, Range<usize>)>::new();
        schedule.elements_of(
            schedule.graph().compute_set(set),
            edge,
            &mut |place, tensor, serial| {
                let next = places.get(places.partition_point(|range| range.end <= place));
                match runs.last_mut() {
                    _ if next.is_none_or(|range| range.start > place) => {}
                    Some((last, run)) if (*last, run.end) == (tensor, serial) => run.end += 1,
                    _ => runs.push((tensor, serial..serial + 1)),
                }
            },
        );
        runs.into_iter()
            .for_each(|(tensor, run)| self.0.entry(tensor).or_default().insert(run, culprit));
    }

    /// Checks what a site reads, and fills the holes that it writes.
    pub fn pass(&mut self, schedule: &Schedule, site: SiteId) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        for access in schedule.accesses(site, &|tensor| self.0.contains_key(&tensor)) {
            let holes = self.0.get_mut(&access.tensor).expect("only those were asked for");
            let (len, mut found) = (access.serials.run_len() as usize, None);
            access.serials.run_starts().for_each(&mut |[start]| {
                let run = start as usize..start as usize + len;
                if access.how != Use::Read {
                    holes.remove(run);
                } else if let (None, Some((hole, &culprit))) =
                    (found, holes.overlapping(&run).next())
                {
                    found = Some((hole.start.max(run.start), culprit));
                }
            });
            if let Some((serial, culprit)) = found {
                let error = schedule.uninitialised_read(site, &access, serial as u64);
                return Err(explain(error, schedule, culprit));
            }
        }
        self.0.retain(|_, holes| !holes.is_empty());
        Ok(())
    }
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

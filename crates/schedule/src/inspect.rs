//! Looks into a finished schedule, for `explain` and the profile page.
//!
//! A schedule keeps only totals. To explain a step it lowers that step again, and takes notes.

use ipusim_machine::Cycles;
use rayon::prelude::*;

use crate::lower::Context;
use crate::memory::Occupancy;
use crate::{
    Cost, Explanation, History, Inventory, Options, PlanEntry, Purpose, Schedule, SiteId,
    StepTiming, Timing, liveness,
};

/// The multiplications of the convolutions and matrix products in a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct MatrixWork {
    /// Two for each.
    pub flops: f64,
    /// How long they would take with every tile's matrix units at their peak.
    pub peak_cycles: f64,
}

impl Schedule {
    /// An explanation for each step that is `wanted`. `timing` must have per-tile figures.
    pub fn explain(
        &self,
        history: &History,
        timing: &Timing,
        wanted: &(dyn Fn(&StepTiming) -> bool + Sync),
    ) -> Vec<Option<Explanation>> {
        let (copy, progress) = (self.copy, &|_, _| Ok(()));
        let options = Options {
            purpose: Purpose::Estimate,
            is_lenient: self.is_lenient,
            host_memory: ipusim_machine::Bytes::MAX,
            copy,
            progress,
        };
        let (mut context, tiles) =
            (Context::new(&self.graph, &self.tree, options), timing.slowest_tiles());
        context.history = Some(history);
        let rows = Vec::from_iter((1..).zip(timing.timeline.phases.iter().copied()));
        let of_sites =
            rows.par_chunk_by(|(_, one), (_, other)| one.0 == other.0).flat_map_iter(|rows| {
                let (_, (site, _)) = rows[0];
                let is_wanted = |row: usize| wanted(&timing.steps[row]);
                let mut found = Vec::new();
                if rows.iter().any(|&(row, _)| is_wanted(row)) {
                    let of_rows = rows.iter().map(|&(row, _)| tiles[row]).collect();
                    found = context.explain(self.tree.site(site).task_index(), of_rows);
                }
                let mut found = found.into_iter();
                rows.iter().map(move |&(row, _)| {
                    let explanation = found.next().filter(|_| is_wanted(row))?;
                    Some(self.complete(explanation, site, &timing.steps[row]))
                })
            });
        let tile_cycles = self.graph.machine().run_start_cycles();
        let costs = vec![Cost::new(tile_cycles, "starting the run (run_start_cycles)")];
        let start = Explanation { tile_cycles, costs, ..Explanation::default() };
        let mut all = vec![wanted(&timing.steps[0]).then_some(start)];
        all.par_extend(of_sites);
        all
    }

    fn complete(
        &self,
        mut explanation: Explanation,
        site: SiteId,
        step: &StepTiming,
    ) -> Explanation {
        let loads = step.cycles_by_tile.as_deref();
        let tile = explanation.tile.unwrap_or(0) as usize;
        explanation.tile_cycles = loads.map_or(Cycles::ZERO, |loads| loads[tile]);
        let plans = self.tree.site(site).plan.iter().filter(|_| step.plan.is_some());
        explanation.plans.extend(plans.flat_map(|plan| plan.ranking()).map(|one| PlanEntry {
            plan: one.summary.clone(),
            chosen: one.is_chosen,
            cycles: one.cycles,
            bytes: one.bytes,
        }));
        explanation
    }

    /// The planned work of a replica. `timing` must have per-tile figures.
    pub fn matrix_work(&self, timing: &Timing) -> MatrixWork {
        let mut work = MatrixWork::default();
        for (step, (site, _)) in timing.steps[1..].iter().zip(&timing.timeline.phases) {
            if let Some(plan) = self.tree.site(*site).plan.as_ref().filter(|_| step.plan.is_some())
            {
                work.flops += step.runs as f64 * plan.flops as f64;
                work.peak_cycles +=
                    step.runs as f64 * plan.peak_tile_cycles / f64::from(self.graph.num_tiles());
            }
        }
        work
    }

    /// What is in memory during each step. `timing` must have per-tile figures.
    pub fn inventory(&self, timing: &Timing) -> Inventory {
        let lives = liveness::analyse(&self.graph, &self.tree, &self.works, &self.carried);
        let occupancy = Occupancy::new(&self.graph, &self.tree, &self.works, &lives, self.copy);
        occupancy
            .inventory(self.memory.max_tile, timing.timeline.phases.iter().map(|&(site, _)| site))
    }
}

//! The cycles of vertices that are timed by counting their operations as they run.
//!
//! A replay adds each run of such a compute set to its decisions, and timing reads them back.

use ipusim_diagnostic::{Diagnostic, diagnostic};
use ipusim_graph::{ComputeSet, ComputeSetId, Costing, VertexId};
use ipusim_machine::Cycles;
use ipusim_region::TileId;
use ipusim_vertex::{Counts, Kind};
use rustc_hash::FxHashMap;

use crate::lower::workers::{TileWork, finish};
use crate::work::{Load, Phase};
use crate::{CycleSource, Estimator, Schedule, SiteId, Task};

/// Most runs of a site cost what the last did, and take only this mark in the record.
const AS_BEFORE: u64 = 0;
/// The time of each of the site's tiles follows.
const CHANGED: u64 = 1;

/// Writes the record of one replica.
#[derive(Debug, Default)]
pub struct CountedLog {
    last: FxHashMap<SiteId, Vec<u64>>,
}

impl CountedLog {
    /// Records a run of a site, with the cycles of each vertex that was counted.
    pub fn record(
        &mut self,
        schedule: &Schedule,
        site: SiteId,
        counted: &[(VertexId, u64)],
        log: &mut Vec<u64>,
    ) {
        let work = schedule.work(site);
        let (Some(set), Some(turns)) = (schedule.set_of(site), &work.counted) else { return };
        let mut cycles: Vec<u64> = set.vertices().iter().map(|row| row.cycles).collect();
        counted.iter().for_each(|&(vertex, own)| cycles[vertex.0 as usize] = own);
        let mut busy = TileWork::default();
        let times = work.tiles.iter().map(|(_, own)| {
            for vertex in &work.vertices[own.start as usize..own.end as usize] {
                let kind = set.codelet_of(*vertex).signature().kind;
                busy.add(kind, turns.get(vertex), cycles[vertex.0 as usize]);
            }
            busy.take_time(schedule.graph.machine().workers()).0
        });
        let times: Vec<u64> = times.collect();
        if self.last.get(&site) == Some(&times) {
            return log.push(AS_BEFORE);
        }
        log.push(CHANGED);
        log.extend(&times);
        self.last.insert(site, times);
    }
}

/// Reads a record. For each site and tile it has the last run's time and the sum of all.
#[derive(Default)]
pub(crate) struct CountedReader(FxHashMap<SiteId, Vec<(TileId, Cycles, Cycles)>>);

impl CountedReader {
    /// The time of each of `tiles` in the site's next run.
    pub fn next(
        &mut self,
        site: SiteId,
        tiles: &[(TileId, Cycles)],
        log: &mut &[u64],
    ) -> impl Iterator<Item = (TileId, Cycles)> {
        let mut take = || *log.split_off_first().expect("the replay recorded every run");
        let idle = |&(tile, _)| (tile, Cycles::ZERO, Cycles::ZERO);
        let times = self.0.entry(site).or_insert_with(|| tiles.iter().map(idle).collect());
        let has_changed = take() == CHANGED;
        for (_, last, sum) in times.iter_mut() {
            *last = if has_changed { Cycles(take()) } else { *last };
            *sum += *last;
        }
        times.iter().map(|&(tile, last, _)| (tile, last))
    }

    /// If the phase was counted, the same with each tile's mean time over its `runs`.
    pub fn mean(&self, site: SiteId, phase: &Phase, runs: u64) -> Option<Phase> {
        let times = self.0.get(&site).filter(|_| phase.runs_vertices())?;
        let means = times.iter().map(|&(tile, _, sum)| (tile, Cycles(sum.0 / runs)));
        Some(Phase {
            load: Load::Some(means.collect()),
            codelets: phase.codelets.clone(),
            ..*phase
        })
    }
}

impl Schedule {
    /// A vertex's cycles, in the unit of its kind, from the operations of each of its workers.
    pub fn counted_cycles(&self, kind: Kind, counts: &[Counts]) -> u64 {
        let machine = self.graph.machine();
        let loads = (0..).zip(counts.iter().map(|counts| machine.weigh(counts)));
        let ends = loads.map(|(worker, load)| match kind {
            Kind::Worker => load,
            // A supervisor that waits for each result is no quicker than a lone worker.
            Kind::MultiWorker | Kind::Supervisor => finish(worker, load, machine.workers()).0,
        });
        ends.max().unwrap_or(0)
    }

    /// Keeps the mean cycles of each counted vertex, for explaining the run.
    pub fn settle_counted(&mut self, means: &[(ComputeSetId, VertexId, u64)]) {
        means
            .iter()
            .for_each(|&(set, vertex, cycles)| self.graph.set_counted_cycles(set, vertex, cycles));
    }

    pub(crate) fn cycle_sources(&self, site: SiteId) -> Vec<CycleSource> {
        let Some(set) = self.set_of(site) else { return Vec::new() };
        let sources = set.costings().sources.iter().map(|(codelet, costing)| {
            let (source, compiler) = match costing {
                Costing::Given => (Estimator::Graph, None),
                Costing::Own => (Estimator::Codelet, None),
                Costing::Counted(compiler) => (Estimator::Counted, Some(compiler.clone())),
            };
            let codelet = set.codelets()[*codelet as usize].signature().name.clone();
            CycleSource { codelet, source, compiler }
        });
        sources.collect()
    }

    /// The error for an estimate that reaches a counted site.
    pub(crate) fn needs_a_run(&self, site: SiteId) -> Diagnostic {
        let set = self.set_of(site).expect("only compute sets are counted");
        let (vertex, site) = (set.costings().counted[0], self.tree.site(site));
        diagnostic!(
            NeedsValues,
            "in `{}`, `{:?}` is timed by running it: use `run`, or give its vertices `cycles`",
            site.label,
            set.codelet_of(vertex)
        )
        .at(set.origin(vertex).or(site.origin.as_ref()).cloned())
    }

    fn set_of(&self, site: SiteId) -> Option<&ComputeSet> {
        match self.tree.task(site) {
            Task::Execute(set) => self.graph.given_compute_set(*set),
            _ => None,
        }
    }
}

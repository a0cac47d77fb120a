//! The cycles of vertices that are timed by counting their operations as they run.
//!
//! A replay adds each run of such a compute set to its decisions, and timing reads them back.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Costing, VertexId};
use ipusim_machine::Cycles;
use ipusim_region::TileId;
use rustc_hash::FxHashMap;

use crate::lower::workers::TileWork;
use crate::work::{Load, Phase};
use crate::{CycleSource, Estimator, Schedule, SiteId, Task};

/// Most runs of a site cost what the last did, and take only this mark in the record.
const AS_BEFORE: u64 = 0;
/// The time of each of the site's tiles follows.
const CHANGED: u64 = 1;

/// Writes the record of one replica.
#[derive(Debug, Default)]
pub struct CountedLog {
    last: FxHashMap<SiteId, LastRun>,
}

/// The cycles of a site's vertices, and then the times of its tiles.
type LastRun = (Vec<(VertexId, u64)>, Vec<u64>);

impl CountedLog {
    /// Records a run of a site, with the cycles of each vertex that was measured.
    pub fn record(
        &mut self,
        schedule: &Schedule,
        site: SiteId,
        counted: Vec<(VertexId, u64)>,
        log: &mut Vec<u64>,
    ) {
        let work = schedule.work(site);
        let (Some(set), Some(turns)) = (schedule.set_of(site), &work.counted) else { return };
        let last = self.last.get(&site);
        if last.is_some_and(|(vertices, _)| *vertices == counted) {
            return log.push(AS_BEFORE);
        }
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
        if last.is_some_and(|(_, before)| *before == times) {
            return log.push(AS_BEFORE);
        }
        log.push(CHANGED);
        log.extend(&times);
        self.last.insert(site, (counted, times));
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
        let times = self.0.get(&site).filter(|_| phase.runs_vertices)?;
        let means = times.iter().map(|&(tile, _, sum)| (tile, Cycles(sum.0 / runs)));
        Some(Phase { load: Load::Some(means.collect()), ..phase.clone() })
    }
}

impl Schedule {
    pub(crate) fn cycle_sources(&self, site: SiteId) -> Vec<CycleSource> {
        let Some(set) = self.set_of(site) else { return Vec::new() };
        let sources = set.costings().sources.iter().map(|(codelet, costing)| {
            let (source, compiler) = match costing {
                Costing::Given => (Estimator::Graph, None),
                Costing::Own => (Estimator::Codelet, None),
                Costing::Counted(compiler) => (Estimator::Counted, Some(compiler.clone())),
            };
            let signature = set.codelets()[*codelet as usize].signature();
            CycleSource {
                codelet: signature.name.clone(),
                source,
                compiler,
                caveat: signature.caveat.clone(),
            }
        });
        sources.collect()
    }

    /// Refuses an estimate that reaches a site whose cycles depend on values.
    pub(crate) fn check_estimable(&self, site: SiteId) -> Result<()> {
        let set = self.set_of(site).expect("only compute sets are counted");
        let (Some(vertex), site) = (set.costings().needs_a_run, self.tree.site(site)) else {
            return Ok(());
        };
        Err(diagnostic!(
            NeedsValues,
            "in `{}`, `{:?}` is timed by running it: use `run`, or give its vertices `cycles`",
            site.label,
            set.codelet_of(vertex)
        )
        .at(set.origin(vertex).or(site.origin.as_ref()).cloned()))
    }

    fn set_of(&self, site: SiteId) -> Option<&ComputeSet> {
        match self.tree.task(site) {
            Task::Execute(set) => self.graph.given_compute_set(*set),
            _ => None,
        }
    }
}

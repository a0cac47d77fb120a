//! The figures of some runs, from a walk over their phases.

mod rounds;
mod walk;

use std::collections::BTreeMap;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::Layer;
use ipusim_graph::internal::*;
use ipusim_machine::Cycles;
use ipusim_vertex::Basis;

use crate::timeline::Recorder;
use crate::work::{Load, Phase};
use crate::{ByKind, ChipTiming, History, Schedule, Site, StepKind, StepTiming, Task, Timing};
use walk::Walk;

/// With per-tile figures, each row has one for every tile.
const MAX_TILE_FIGURES: u64 = 1 << 28;

impl Schedule {
    /// The cycles of some runs, and with `per_tile` those of each tile and their timeline.
    pub fn timing(&self, history: &History, per_tile: bool) -> Result<Timing> {
        // A pipeline's stages are weighed before anyone asks for its figures.
        match self.graph.pipeline().is_some() && history.is_one_expected_run() && !per_tile {
            true => self.expected.get_or_init(|| self.walked(history, false)).clone(),
            false => self.walked(history, per_tile),
        }
    }

    fn walked(&self, history: &History, per_tile: bool) -> Result<Timing> {
        let mut walk = Walk::new(self);
        if per_tile {
            self.check_tiles_listed()?;
            walk.recorder = Recorder::for_tiles(self.graph.num_tiles());
        }
        history.runs.iter().try_for_each(|runs| walk.runs(runs))?;

        let tiles = self.graph.num_tiles();
        if per_tile && walk.ledger.len() as u64 * u64::from(tiles) > MAX_TILE_FIGURES {
            return Err(crate::too_many_figures(format_args!("{MAX_TILE_FIGURES} tiles × steps")));
        }
        let start = self.graph.machine().run_start_cycles();
        let (everywhere, each) = (walk.clocks.everywhere(), self.graph.machine().tiles_per_ipu());
        let start_phase = Phase::new(StepKind::Sync, "", Load::All(everywhere.clone(), start));
        let start_phase = start_phase.resting_on(Basis::Model);
        let mut steps =
            vec![self.row(None, &start_phase, (walk.starts, start * walk.starts), per_tile)];
        steps[0].live_bytes = self.memory.start_bytes;
        let mut tile_mean = ByKind::<f64>::default();
        let ledger = BTreeMap::from_iter(walk.ledger);
        let listed = ledger.keys().filter(|_| per_tile).map(|&(site, phase)| {
            match &self.work(site).phases[phase].load {
                Load::All(barrier, _) => ((site, phase), Some(barrier.clone())),
                Load::Some(_) => ((site, phase), None),
            }
        });
        let timeline = walk.recorder.finish((everywhere, each), listed);
        let busy = walk.clocks.chips().iter().map(|chip| chip.busy);
        let mut chips = Vec::from_iter(busy.map(|busy| ChipTiming { busy, ..Default::default() }));
        for ((site, phase), (runs, cycles)) in ledger {
            let phase = &self.work(site).phases[phase];
            let mean = walk.counted.mean(site, phase, runs);
            let phase = mean.as_ref().unwrap_or(phase);
            let mut row = self.row(Some(self.tree.site(site)), phase, (runs, cycles), per_tile);
            if phase.runs_vertices {
                row.cycle_sources = self.cycle_sources(site);
                if let &Task::Execute(set) = self.tree.task(site) {
                    row.avoidable = history.measures.avoidable(set, cycles);
                }
            }
            let plan = self.tree.site(site).plan.as_ref().filter(|_| phase.runs_vertices);
            let plan = plan.map(|plan| plan.summary.clone());
            steps.push(StepTiming { live_bytes: self.live_bytes[site.index()], plan, ..row });
            for &(ipu, used) in &phase.links {
                let links = &mut chips[ipu as usize].links;
                links.cycles += used.cycles * runs;
                links.sent += used.sent * runs;
                links.received += used.received * runs;
            }
            tile_mean[phase.kind] += runs as f64
                * match &phase.load {
                    Load::All(barrier, cycles) => {
                        cycles.0 as f64 * barrier.ipus.len() as f64 / chips.len() as f64
                    }
                    Load::Some(loads) => {
                        loads.iter().map(|(_, cycles)| cycles.0 as f64).sum::<f64>()
                            / f64::from(tiles)
                    }
                };
        }

        let mut cycles = ByKind::<Cycles>::default();
        steps.iter().for_each(|step| cycles[step.kind] += step.cycles);
        let total: Cycles = StepKind::ALL.into_iter().map(|kind| cycles[kind]).sum();
        if total == Cycles::MAX || steps.iter().any(|step| step.runs == u64::MAX) {
            return Err(diagnostic!(Limit, "the run would take 2^64 cycles or rounds, or more"));
        }
        tile_mean.sync =
            (total.0 as f64 - tile_mean.compute - tile_mean.exchange - tile_mean.host).max(0.0);
        let mut loops = self.tree.loops.clone();
        for (id, (one, (_, round))) in loops.iter_mut().zip(walk.shown).enumerate() {
            (one.tally, one.round) = (walk.tallies.remove(&id).unwrap_or_default(), round);
        }
        Ok(Timing { total, cycles, tile_mean, steps, timeline, loops, chips })
    }

    /// The start of the run has no site.
    fn row(
        &self,
        site: Option<&Site>,
        phase: &Phase,
        (runs, cycles): (u64, Cycles),
        per_tile: bool,
    ) -> StepTiming {
        let label = site.map_or("start", |site| &site.label);
        let layer = site.and_then(|site| site.layer.clone());
        let each = self.graph.machine().tiles_per_ipu();
        let cycles_by_tile = per_tile.then(|| {
            let mut by_tile = vec![Cycles::ZERO; self.graph.num_tiles() as usize];
            match &phase.load {
                Load::All(barrier, cycles) => barrier.ipus.iter().for_each(|ipu| {
                    by_tile[(ipu * each) as usize..][..each as usize].fill(*cycles)
                }),
                Load::Some(loads) => {
                    loads.iter().for_each(|&(tile, own)| by_tile[tile.index()] = own)
                }
            }
            by_tile
        });
        StepTiming {
            kind: phase.kind,
            basis: phase.basis,
            name: format!("{label}{}", phase.suffix),
            runs,
            cycles,
            tiles: match &phase.load {
                Load::All(barrier, _) => barrier.ipus.len() as u32 * each,
                Load::Some(loads) => loads.len() as u32,
            },
            codelets: phase.codelets.clone(),
            bytes: phase.bytes,
            only_moves: phase.only_moves,
            cycles_by_tile,
            live_bytes: Default::default(),
            plan: None,
            cycle_sources: Vec::new(),
            avoidable: Vec::new(),
            layer: layer.unwrap_or_else(|| Layer::new(label, "start")),
            within: site.and_then(|site| site.within),
        }
    }
}

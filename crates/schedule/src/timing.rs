//! Cycles: the phases in program order, with a clock for each tile.

use std::collections::BTreeMap;

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_machine::Cycles;
use ipusim_region::TileId;
use rustc_hash::FxHashMap;

use crate::counted::CountedReader;
use crate::course::Recorder;
use crate::work::{Load, Phase};
use crate::{Block, ByKind, Node, Schedule, SiteId, StepKind, StepTiming, Timing};

/// A loop is walked twice whatever its rounds, so nesting doubles the walk; this bounds it.
const MAX_SITES_WALKED: u64 = 64_000_000;
/// With per-tile figures, each row has one for every tile.
const MAX_TILE_FIGURES: u64 = 1 << 28;
/// A loop with no sync and no loop inside is simply walked if it has no more rounds than this.
const ROUNDS_WALKED: u64 = 64;

/// How data-dependent control goes.
#[derive(Clone, Copy, Debug)]
pub enum Decisions<'a> {
    /// As each step's `expect` says.
    Expected,
    /// As in a replay: the rounds of each `while` and the body of each branch, as they began,
    /// and among them what a [`CountedLog`](crate::CountedLog) recorded.
    Recorded(&'a [u64]),
}

/// How far each tile is past the last sync.
#[derive(Default)]
struct Clocks {
    ahead: Vec<Cycles>,
    moved: Vec<TileId>,
    latest: Cycles,
}

impl Clocks {
    /// Gives the rise in the latest clock.
    fn advance(&mut self, loads: impl Iterator<Item = (TileId, Cycles)>) -> Cycles {
        let before = self.latest;
        for (tile, cycles) in loads.filter(|&(_, cycles)| cycles > Cycles::ZERO) {
            self.ahead.resize(self.ahead.len().max(tile.index() + 1), Cycles::ZERO);
            let ahead = &mut self.ahead[tile.index()];
            if *ahead == Cycles::ZERO {
                self.moved.push(tile);
            }
            *ahead += cycles;
            self.latest = self.latest.max(*ahead);
        }
        if self.latest == Cycles::MAX { Cycles::MAX } else { self.latest - before }
    }

    fn sync(&mut self) {
        self.moved.drain(..).for_each(|tile| self.ahead[tile.index()] = Cycles::ZERO);
        self.latest = Cycles::ZERO;
    }
}

/// The runs and cycles of each phase of each site.
type Ledger = FxHashMap<(SiteId, usize), (u64, Cycles)>;

struct Walk<'a> {
    schedule: &'a Schedule,
    decisions: Decisions<'a>,
    clocks: Clocks,
    ledger: Ledger,
    recorder: Recorder,
    counted: CountedReader,
    syncs: u64,
    sites_walked: u64,
}

impl Schedule {
    /// The cycles of a run.
    pub fn timing(&self, decisions: Decisions) -> Result<Timing> {
        let mut walk = Walk {
            schedule: self,
            decisions,
            clocks: Clocks::default(),
            ledger: Ledger::default(),
            recorder: if self.per_tile {
                Recorder::for_tiles(self.graph.num_tiles())
            } else {
                Recorder::default()
            },
            counted: CountedReader::default(),
            syncs: 0,
            sites_walked: 0,
        };
        walk.block(self.tree.main())?;

        let tiles = self.graph.num_tiles();
        if self.per_tile && walk.ledger.len() as u64 * u64::from(tiles) > MAX_TILE_FIGURES {
            return Err(crate::too_many_figures(format_args!("{MAX_TILE_FIGURES} tiles × steps")));
        }
        let start = self.graph.machine().run_start_cycles();
        let start_phase = Phase::new(StepKind::Sync, "", Load::All(start));
        let mut steps = vec![self.row("start", &start_phase, 1, start)];
        steps[0].live_bytes = self.live_bytes.first().copied().unwrap_or(self.memory.total_bytes);
        let mut tile_mean = ByKind::<f64>::default();
        let ledger = BTreeMap::from_iter(walk.ledger);
        let course =
            walk.recorder.finish(ledger.keys().filter(|_| self.per_tile).map(|&(site, phase)| {
                ((site, phase), matches!(self.work(site).phases[phase].load, Load::All(_)))
            }));
        for ((site, phase), (runs, cycles)) in ledger {
            let phase = &self.work(site).phases[phase];
            let mean = walk.counted.mean(site, phase, runs);
            let phase = mean.as_ref().unwrap_or(phase);
            let mut row = self.row(&self.tree.site(site).label, phase, runs, cycles);
            if phase.runs_vertices() {
                row.cycle_sources = self.cycle_sources(site);
            }
            let plan = self.tree.site(site).plan.as_ref().filter(|_| phase.runs_vertices());
            let plan = plan.map(|plan| plan.summary.clone());
            steps.push(StepTiming { live_bytes: self.live_bytes[site.index()], plan, ..row });
            tile_mean[phase.kind] += runs as f64
                * match &phase.load {
                    Load::All(cycles) => cycles.0 as f64,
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
        Ok(Timing { total, cycles, tile_mean, steps, course })
    }

    fn row(&self, label: &str, phase: &Phase, runs: u64, cycles: Cycles) -> StepTiming {
        let all = self.graph.num_tiles();
        let cycles_by_tile = self.per_tile.then(|| match &phase.load {
            Load::All(cycles) => vec![*cycles; all as usize],
            Load::Some(loads) => {
                let mut by_tile = vec![Cycles::ZERO; all as usize];
                loads.iter().for_each(|&(tile, cycles)| by_tile[tile.index()] = cycles);
                by_tile
            }
        });
        StepTiming {
            kind: phase.kind,
            name: format!("{label}{}", phase.suffix),
            runs,
            cycles,
            tiles: if let Load::Some(loads) = &phase.load { loads.len() as u32 } else { all },
            codelets: phase.codelets.clone(),
            bytes: phase.bytes,
            cycles_by_tile,
            live_bytes: Default::default(),
            plan: None,
            cycle_sources: Vec::new(),
        }
    }
}

impl Walk<'_> {
    fn block(&mut self, block: &Block) -> Result<()> {
        block.nodes.iter().try_for_each(|node| match node {
            Node::Site(site) => self.site(*site),
            Node::Repeat { times, body } => self.rounds(*times, body, None),
            Node::While { test, body, expect, .. } => {
                let rounds = self.decide(*test, *expect, "the rounds that it runs")?;
                self.site(*test)?;
                self.rounds(rounds, body, Some(*test))
            }
            Node::Branch { test, bodies, expect, .. } => {
                let taken =
                    self.decide(*test, expect.map(|body| body as u64), "the value that it finds")?;
                self.site(*test)?;
                self.block(&bodies[taken as usize])
            }
        })
    }

    fn decide(&mut self, test: SiteId, expect: Option<u64>, what: &str) -> Result<u64> {
        match &mut self.decisions {
            Decisions::Recorded(log) => {
                Ok(*log.split_off_first().expect("the replay recorded every decision"))
            }
            Decisions::Expected => expect.ok_or_else(|| needs_values(self.schedule, test, what)),
        }
    }

    fn site(&mut self, site: SiteId) -> Result<()> {
        self.sites_walked += 1;
        if self.sites_walked > MAX_SITES_WALKED && matches!(self.decisions, Decisions::Expected) {
            let error = diagnostic!(
                Limit,
                "loops are nested too deeply to time: each doubles the work, up to {MAX_SITES_WALKED} steps"
            );
            return Err(error.at(self.schedule.tree.site(site).origin.clone()));
        }
        let work = self.schedule.work(site);
        for (index, phase) in work.phases.iter().enumerate() {
            let rise = match &phase.load {
                Load::Some(tiles) if work.counted.is_some() && phase.runs_vertices() => {
                    let Decisions::Recorded(log) = &mut self.decisions else {
                        return Err(self.schedule.needs_a_run(site));
                    };
                    self.clocks.advance(self.counted.next(site, tiles, log))
                }
                Load::Some(loads) => self.clocks.advance(loads.iter().copied()),
                Load::All(cycles) => {
                    self.clocks.sync();
                    self.syncs += 1;
                    *cycles
                }
            };
            self.charge((site, index), 1, rise);
            self.recorder.ran(site, index);
        }
        Ok(())
    }

    /// Rounds of a body, each followed by `test` if there is one, in a time that does not grow with
    /// their number unless they differ.
    fn rounds(&mut self, rounds: u64, body: &Block, test: Option<SiteId>) -> Result<()> {
        let round = |walk: &mut Self| {
            walk.block(body).and_then(|()| test.map_or(Ok(()), |test| walk.site(test)))
        };
        let differ = body.decides && matches!(self.decisions, Decisions::Recorded(_));
        if rounds <= 2 || differ {
            return (0..rounds).try_for_each(|_| round(self));
        }
        let syncs = self.syncs;
        round(self)?;
        let second_round = self.recorder.mark();
        if self.syncs > syncs {
            // A sync forgets what came before it, so every later round is the same.
            let steady = self.apart(round)?;
            let each: Cycles = steady.values().map(|&(_, cycles)| cycles).sum();
            self.recorder.again(second_round, rounds - 2, each * (rounds - 2));
            steady.into_iter().for_each(|(row, (runs, cycles))| {
                self.charge(row, runs.saturating_mul(rounds - 1), cycles * (rounds - 1))
            });
            return Ok(());
        }
        if rounds <= ROUNDS_WALKED && body.nodes.iter().all(|node| matches!(node, Node::Site(_))) {
            return (1..rounds).try_for_each(|_| round(self));
        }

        // With no sync each tile adds up its own work. The rounds that are skipped are shared among
        // the steps as the last round is, which is exact when one tile leads throughout.
        let mut loads = Vec::new();
        self.collect_loads(body, rounds - 2, &mut loads);
        let mut skipped = self.clocks.advance(loads.into_iter());
        let last = BTreeMap::from_iter(self.apart(round)?);
        self.recorder.again(second_round, rounds - 2, skipped);
        let mut weight: Cycles = last.values().map(|&(_, cycles)| cycles).sum();
        for (row, (runs, cycles)) in last {
            let share = Cycles(
                (u128::from(skipped.0) * u128::from(cycles.0) / u128::from(weight.0.max(1))) as u64,
            );
            self.charge(row, runs.saturating_mul(rounds - 1), cycles + share);
            (skipped, weight) = (skipped - share, weight - cycles);
        }
        Ok(())
    }

    /// The work of each tile in `rounds` of a block with no sync.
    fn collect_loads(&self, block: &Block, rounds: u64, loads: &mut Vec<(TileId, Cycles)>) {
        for node in &block.nodes {
            match node {
                Node::Repeat { times, body } => {
                    self.collect_loads(body, rounds.saturating_mul(*times), loads)
                }
                Node::Site(site) => {
                    for phase in &self.schedule.work(*site).phases {
                        if let Load::Some(own) = &phase.load {
                            loads.extend(own.iter().map(|&(tile, cycles)| (tile, cycles * rounds)));
                        }
                    }
                }
                Node::While { .. } | Node::Branch { .. } => unreachable!("a test syncs"),
            }
        }
    }

    /// What `walk` charges, kept out of the ledger.
    fn apart(&mut self, walk: impl FnOnce(&mut Self) -> Result<()>) -> Result<Ledger> {
        let ledger = std::mem::take(&mut self.ledger);
        walk(self)?;
        Ok(std::mem::replace(&mut self.ledger, ledger))
    }

    fn charge(&mut self, row: (SiteId, usize), runs: u64, cycles: Cycles) {
        let entry = self.ledger.entry(row).or_default();
        *entry = (entry.0.saturating_add(runs), entry.1 + cycles);
    }
}

fn needs_values(schedule: &Schedule, test: SiteId, what: &str) -> Diagnostic {
    let site = schedule.tree.site(test);
    diagnostic!(
        NeedsValues,
        "the cycles of `{}` depend on values: use `run`, or give it an `expect`",
        site.label
    )
    .with_help(format!("`expect` tells an estimate {what}"))
    .at(site.origin.clone())
}

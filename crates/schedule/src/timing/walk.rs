//! The phases in program order, with a clock for each tile.
//!
//! A phase is charged the rise that it causes in the latest clock, so the charges add up to the
//! total although tiles, and whole chips, overlap their phases.

use std::mem::{replace, take};
use std::ops::Range;

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_machine::Cycles;
use rustc_hash::FxHashMap;

use super::rounds::Round;
use crate::clocks::Clocks;
use crate::counted::CountedReader;
use crate::history::Runs;
use crate::timeline::Recorder;
use crate::work::Load;
use crate::{Body, LoopId, Node, Schedule, SiteId, Tally};

/// A loop is walked twice whatever its rounds, so nesting doubles the walk; this bounds it.
const MAX_SITES_WALKED: u64 = 64_000_000;

/// How data-dependent control goes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Decisions<'a> {
    /// As each step's `expect` says.
    Expected,
    /// As in a replay: see [`History::push`](crate::History::push).
    Recorded(&'a [u64]),
}

/// The runs and cycles of each phase of each site.
type Ledger = FxHashMap<(SiteId, usize), (u64, Cycles)>;

/// What a part of a walk has come to.
pub(super) struct Bill {
    pub ledger: Ledger,
    pub tallies: FxHashMap<LoopId, Tally>,
    pub cycles: Cycles,
}

pub(super) struct Walk<'a> {
    pub schedule: &'a Schedule,
    pub decisions: Decisions<'a>,
    pub clocks: Clocks,
    pub ledger: Ledger,
    /// The sum of the ledger's cycles.
    elapsed: Cycles,
    pub tallies: FxHashMap<LoopId, Tally>,
    /// For each loop, the rounds that have been walked, and the moments of the first or the second.
    pub shown: Vec<(u64, Range<usize>)>,
    pub recorder: Recorder,
    pub counted: CountedReader,
    /// The runs of programs so far.
    pub starts: u64,
    sites_walked: u64,
}

impl<'a> Walk<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        Self {
            schedule,
            decisions: Decisions::Expected,
            clocks: Clocks::new(schedule.graph.machine(), schedule.graph.ipus()),
            ledger: Ledger::default(),
            elapsed: Cycles::ZERO,
            tallies: FxHashMap::default(),
            shown: vec![(0, 0..0); schedule.tree.loops.len()],
            recorder: Recorder::default(),
            counted: CountedReader::default(),
            starts: 0,
            sites_walked: 0,
        }
    }

    pub fn runs(&mut self, runs: &'a Runs) -> Result<()> {
        let program = self.schedule.tree.program(runs.program);
        let decisions = match &runs.decisions[..] {
            [] => Decisions::Expected,
            [only] => Decisions::Recorded(only),
            several => Decisions::Recorded(self.slowest(program, several)?),
        };
        if program.decides || runs.times <= 2 {
            return (0..runs.times).try_for_each(|_| self.run(program, decisions));
        }
        // A run starts with a sync of every chip, so all cost the same.
        self.run(program, decisions)?;
        self.clocks.sync(&self.clocks.everywhere(), Cycles::ZERO);
        let (second, later) = (self.recorder.mark(), runs.times - 1);
        let earlier = self.clocks.chips().to_vec();
        let bill = self.apart(|walk| walk.run(program, decisions))?;
        self.clocks.sync(&self.clocks.everywhere(), Cycles::ZERO);
        let skipped = self.clocks.repeat_since(&earlier, later - 1);
        self.recorder.again((None, second), later - 1, (skipped, Vec::new()));
        self.settle(bill, later);
        self.starts += later - 1;
        Ok(())
    }

    fn run(&mut self, program: &Body, decisions: Decisions<'a>) -> Result<()> {
        if self.starts > 0 {
            self.recorder.started_again();
        }
        (self.decisions, self.starts) = (decisions, self.starts + 1);
        self.clocks
            .sync(&self.clocks.everywhere(), self.schedule.graph.machine().run_start_cycles());
        self.block(program)
    }

    /// The decisions of the replica that the host waits for.
    fn slowest(&self, program: &Body, decisions: &'a [Vec<u64>]) -> Result<&'a [u64]> {
        let mut slowest = (Cycles::ZERO, &[][..]);
        for decisions in decisions {
            let mut walk = Self::new(self.schedule);
            walk.run(program, Decisions::Recorded(decisions))?;
            if walk.elapsed >= slowest.0 {
                slowest = (walk.elapsed, decisions);
            }
        }
        Ok(slowest.1)
    }

    pub fn block(&mut self, block: &Body) -> Result<()> {
        block.nodes.iter().try_for_each(|node| match node {
            Node::Site(site) => self.site(*site),
            Node::Repeat { times, body } => self
                .tallied(body.of_loop, *times, |walk| walk.rounds(*times, &Round::of(body, None))),
            &Node::Staggered { rounds, ref parts, of_loop } => {
                self.tallied(Some(of_loop), rounds, |walk| walk.staggered(rounds, parts, of_loop))
            }
            Node::While { test, body, expect, .. } => {
                let rounds = self.decide(*test, *expect, "the rounds that it runs")?;
                self.tallied(body.of_loop, rounds, |walk| {
                    walk.site(*test)?;
                    walk.rounds(rounds, &Round::of(body, Some(*test)))
                })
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

    pub fn site(&mut self, site: SiteId) -> Result<()> {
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
                Load::Some(tiles) if work.counted.is_some() && phase.runs_vertices => {
                    match &mut self.decisions {
                        Decisions::Recorded(log) => self
                            .clocks
                            .advance(&Vec::from_iter(self.counted.next(site, tiles, log))),
                        Decisions::Expected => {
                            self.schedule.check_estimable(site)?;
                            self.clocks.advance(tiles)
                        }
                    }
                }
                Load::Some(loads) => self.clocks.advance(loads),
                Load::All(barrier, cycles) => self.clocks.sync(barrier, *cycles),
            };
            self.charge((site, index), 1, rise);
            self.recorder.ran(site, index);
        }
        Ok(())
    }

    /// Walks a whole loop.
    fn tallied(
        &mut self,
        id: Option<LoopId>,
        rounds: u64,
        walk: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let before = self.elapsed;
        walk(self)?;
        if let Some(id) = id {
            let own = Tally { entries: 1, rounds, cycles: self.elapsed - before };
            self.tallies.entry(id).or_default().add(own, 1);
        }
        Ok(())
    }

    /// What `walk` comes to, which is kept out of the ledger.
    pub fn apart(&mut self, walk: impl FnOnce(&mut Self) -> Result<()>) -> Result<Bill> {
        let (ledger, tallies, elapsed) =
            (take(&mut self.ledger), take(&mut self.tallies), take(&mut self.elapsed));
        walk(self)?;
        Ok(Bill {
            ledger: replace(&mut self.ledger, ledger),
            tallies: replace(&mut self.tallies, tallies),
            cycles: replace(&mut self.elapsed, elapsed),
        })
    }

    /// Charges a bill so many times.
    pub fn settle(&mut self, bill: Bill, times: u64) {
        for (row, (runs, cycles)) in bill.ledger {
            self.charge(row, runs.saturating_mul(times), cycles * times);
        }
        for (id, inner) in bill.tallies {
            self.tallies.entry(id).or_default().add(inner, times);
        }
    }

    pub fn charge(&mut self, row: (SiteId, usize), runs: u64, cycles: Cycles) {
        let entry = self.ledger.entry(row).or_default();
        *entry = (entry.0.saturating_add(runs), entry.1 + cycles);
        self.elapsed += cycles;
    }
}

fn needs_values(schedule: &Schedule, test: SiteId, what: &str) -> Diagnostic {
    let site = schedule.tree.site(test);
    diagnostic!(NeedsValues, "the cycles of `{}` depend on values: use `run`", site.label)
        .with_help(format!("in a graph file, the step's `expect` tells an estimate {what}"))
        .at(site.origin.clone())
}

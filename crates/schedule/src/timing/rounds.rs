//! The rounds of a loop, in a time that does not grow with their number unless they differ.
//!
//! A sync forgets what came before it on its chips. So after one round, a chip that syncs in the
//! loop is described by one clock. Chips that wait for each other, directly or not, form a team.
//! Once a round moves all the clocks of each team equally far, every later round does just the same,
//! and those can be skipped. A chip that never syncs in the loop has its tiles add up their own work.

use std::collections::BTreeMap;
use std::ops::Range;

use ipusim_diagnostic::Result;
use ipusim_machine::Cycles;

use super::walk::{Decisions, Walk};
use crate::clocks::Reading;
use crate::work::{Load, Phase};
use crate::{Body, LoopId, Node, SiteId};

/// A loop with no loop inside is simply walked if it has no more rounds than this and they are not
/// all charged alike. Any loop is taken to have settled after so many.
const ROUNDS_WALKED: u64 = 64;

/// What each round does.
pub(super) struct Round<'b> {
    bodies: Vec<&'b Body>,
    test: Option<SiteId>,
    of_loop: Option<LoopId>,
}

impl<'b> Round<'b> {
    /// A body, and then its test if it has one.
    pub fn of(body: &'b Body, test: Option<SiteId>) -> Self {
        Self { bodies: vec![body], test, of_loop: body.of_loop }
    }
}

impl Walk<'_> {
    /// The stretches in which the same parts run are each a plain loop.
    pub fn staggered(
        &mut self,
        rounds: u64,
        parts: &[(Range<u64>, Body)],
        id: LoopId,
    ) -> Result<()> {
        let edges = parts.iter().flat_map(|(own, _)| [own.start, own.end]);
        let mut edges = Vec::from_iter(edges.map(|edge| edge.min(rounds)));
        edges.sort_unstable();
        edges.dedup();
        edges.array_windows().try_for_each(|&[start, end]| {
            let running = parts.iter().filter(|(own, _)| own.contains(&start));
            let bodies = running.map(|(_, part)| part).collect();
            self.rounds(end - start, &Round { bodies, test: None, of_loop: Some(id) })
        })
    }

    pub fn rounds(&mut self, rounds: u64, round: &Round) -> Result<()> {
        let decides = round.bodies.iter().any(|body| body.decides);
        if rounds <= 2 || decides && matches!(self.decisions, Decisions::Recorded(_)) {
            return (0..rounds).try_for_each(|_| self.round(round));
        }
        let mut nodes = round.bodies.iter().flat_map(|body| &body.nodes);
        let is_short = rounds <= ROUNDS_WALKED && nodes.all(|node| matches!(node, Node::Site(_)));
        let mut earlier = self.clocks.chips().to_vec();
        self.round(round)?;
        let syncs = self.clocks.chips().iter().zip(&earlier).any(|(a, b)| a.syncs > b.syncs);
        let (mut left, mut teams) = (rounds - 1, None);
        while left > 0 && (syncs || is_short) {
            earlier = self.clocks.chips().to_vec();
            let mark = self.recorder.mark();
            let bill = self.apart(|walk| walk.round(round))?;
            left -= 1;
            let mut chips = self.clocks.chips().iter().zip(&earlier);
            let leads = |(now, then): (&Reading, &Reading)| {
                now.syncs > then.syncs && now.synced - then.synced == bill.cycles
            };
            if syncs && chips.all(|(now, then)| now == then || leads((now, then))) {
                let before = self.nows();
                let skipped = self.clocks.repeat_since(&earlier, left);
                self.recorder.again((round.of_loop, mark), left, (skipped, self.since(&before)));
                self.settle(bill, left + 1);
                return Ok(());
            }
            self.settle(bill, 1);
            let teams = teams.get_or_insert_with(|| self.teams(round));
            let moved = |ipu: usize| self.clocks.chips()[ipu].synced - earlier[ipu].synced;
            let is_steady =
                teams.iter().enumerate().all(|(ipu, &first)| moved(ipu) == moved(first));
            if !is_short && (is_steady || rounds - left >= ROUNDS_WALKED) {
                break;
            }
        }
        if left > 0 { self.skip(left, round, &earlier) } else { Ok(()) }
    }

    /// Walks only the last of some `rounds`, which are like the one since `earlier`. The others are
    /// shared among the steps as the last is, which is exact when one tile leads throughout.
    fn skip(&mut self, rounds: u64, round: &Round, earlier: &[Reading]) -> Result<()> {
        let (mut loads, clocks, before) = (Vec::new(), &self.clocks, self.nows());
        let never_syncs = |ipu: usize| clocks.chips()[ipu].syncs == earlier[ipu].syncs;
        self.each_phase(round, &mut |phase, runs| {
            if let Load::Some(own) = &phase.load {
                let own = own.iter().filter(|&&(tile, _)| never_syncs(clocks.ipu_of(tile)));
                loads.extend(own.map(|&(tile, cycles)| (tile, cycles * runs * (rounds - 1))));
            }
        });
        let mut skipped = self.clocks.repeat_since(earlier, rounds - 1);
        loads.sort_by_key(|&(tile, _)| tile);
        skipped += self.clocks.advance(&loads);
        let (mark, by_ipu) = (self.recorder.mark(), self.since(&before));
        let mut bill = self.apart(|walk| walk.round(round))?;
        self.recorder.again((round.of_loop, mark), rounds - 1, (skipped, by_ipu));
        let mut weight = bill.cycles;
        for (row, (runs, cycles)) in BTreeMap::from_iter(std::mem::take(&mut bill.ledger)) {
            let share = u128::from(skipped.0) * u128::from(cycles.0) / u128::from(weight.0.max(1));
            let share = Cycles(share as u64);
            self.charge(row, runs.saturating_mul(rounds), cycles + share);
            (skipped, weight) = (skipped - share, weight - cycles);
        }
        self.settle(bill, rounds);
        Ok(())
    }

    fn round(&mut self, round: &Round) -> Result<()> {
        let mark = self.recorder.mark();
        round.bodies.iter().try_for_each(|body| self.block(body))?;
        round.test.map_or(Ok(()), |test| self.site(test))?;
        if let Some((walked @ ..2, moments)) = round.of_loop.map(|id| &mut self.shown[id]) {
            (*walked, *moments) = (*walked + 1, self.recorder.moments_since(mark));
        }
        Ok(())
    }

    fn nows(&self) -> Vec<Cycles> {
        self.clocks.chips().iter().map(Reading::now).collect()
    }

    /// How far each chip has come, if there are several.
    fn since(&self, before: &[Cycles]) -> Vec<Cycles> {
        let each = self.clocks.chips().iter().zip(before).filter(|_| before.len() > 1);
        each.map(|(chip, &before)| chip.now() - before).collect()
    }

    /// For each chip, the first of its team.
    fn teams(&self, round: &Round) -> Vec<usize> {
        let mut teams = Vec::from_iter(0..self.clocks.chips().len());
        self.each_phase(round, &mut |phase, _| match &phase.load {
            Load::All(barrier, _) if barrier.is_joint => {
                let joined = Vec::from_iter(barrier.ipus.iter().map(|&ipu| teams[ipu as usize]));
                let first = joined.iter().copied().min().unwrap_or(0);
                teams
                    .iter_mut()
                    .filter(|team| joined.contains(team))
                    .for_each(|team| *team = first);
            }
            _ => {}
        });
        teams
    }

    /// Visits each phase of a round, with how often it runs there. Those that depend on a test come
    /// as if they ran once: only chips that sync have any.
    fn each_phase(&self, round: &Round, visit: &mut dyn FnMut(&Phase, u64)) {
        let mut bodies = Vec::from_iter(round.bodies.iter().map(|&body| (body, 1u64)));
        let mut site =
            |site, runs| self.schedule.work(site).phases.iter().for_each(|x| visit(x, runs));
        round.test.into_iter().for_each(|test| site(test, 1));
        while let Some((body, runs)) = bodies.pop() {
            for node in &body.nodes {
                node.site().into_iter().for_each(|own| site(own, runs));
                match node {
                    Node::Repeat { times, body } => {
                        bodies.push((body, runs.saturating_mul(*times)))
                    }
                    Node::Staggered { parts, .. } => bodies.extend(
                        parts
                            .iter()
                            .map(|(own, part)| (part, runs.saturating_mul(own.end - own.start))),
                    ),
                    _ => bodies.extend(node.bodies().into_iter().map(|inner| (inner, runs))),
                }
            }
        }
    }
}

//! Walks the program. Replicas go in step, and part only where their values lead them apart.

use std::collections::BTreeMap;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSetId, Directive};
use ipusim_schedule::{Body, Node, ProgramId, Schedule, SiteId, Stopwatch, Task};
use ipusim_vertex::F16Overflow;

use crate::vertices::{Launch, Overflow};
use crate::{Observer, Replay, Replica};

/// The sites that a block runs, taking each `while` and branch at its word or else once.
fn expected_steps(block: &Body) -> u64 {
    let steps = block.nodes.iter().map(|node| match node {
        Node::Site(_) => 1,
        Node::Repeat { times, body } => times.saturating_mul(expected_steps(body)),
        Node::Staggered { parts, .. } => {
            let each = parts
                .iter()
                .map(|(own, part)| (own.end - own.start).saturating_mul(expected_steps(part)));
            each.fold(0, u64::saturating_add)
        }
        Node::While { body, expect, .. } => {
            expect.unwrap_or(1).saturating_mul(expected_steps(body).saturating_add(1))
        }
        Node::Branch { bodies, expect, .. } => {
            expected_steps(&bodies[expect.unwrap_or(0)]).saturating_add(1)
        }
    });
    steps.fold(0, u64::saturating_add)
}

/// One run of a program.
pub(crate) struct Runner<'a> {
    replay: &'a mut Replay,
    schedule: &'a Schedule,
    observer: Observer<'a>,
    steps_done: u64,
    steps_expected: u64,
}

impl<'a> Runner<'a> {
    pub fn run(
        replay: &'a mut Replay,
        schedule: &'a Schedule,
        program: ProgramId,
        observer: Observer<'a>,
    ) -> Result<()> {
        let (program, all) = (schedule.tree().program(program), 0..schedule.graph().replicas());
        let steps_expected = expected_steps(program);
        Self { replay, schedule, observer, steps_done: 0, steps_expected }
            .block(program, &Vec::from_iter(all))
    }

    fn block(&mut self, block: &Body, replicas: &[u32]) -> Result<()> {
        block.nodes.iter().try_for_each(|node| match node {
            Node::Site(site) => self.site(*site, replicas),
            Node::Repeat { times, body } => {
                (0..*times).try_for_each(|_| self.block(body, replicas))
            }
            Node::Staggered { rounds, parts, .. } => (0..*rounds).try_for_each(|round| {
                let mut running = parts.iter().filter(|(own, _)| own.contains(&round));
                running.try_for_each(|(_, part)| self.block(part, replicas))
            }),
            Node::While { test, body, max_rounds, .. } => {
                self.repeat_while(*test, body, *max_rounds, replicas)
            }
            Node::Branch { test, values, bodies, .. } => {
                let mut takers = BTreeMap::<usize, Vec<u32>>::new();
                for (replica, found) in self.test(*test, replicas)? {
                    let body = values
                        .iter()
                        .position(|&value| value as f64 == found)
                        .unwrap_or(values.len());
                    self.replay.replicas[replica as usize].decisions.push(body as u64);
                    takers.entry(body).or_default().push(replica);
                }
                takers
                    .into_iter()
                    .try_for_each(|(body, replicas)| self.block(&bodies[body], &replicas))
            }
        })
    }

    fn repeat_while(
        &mut self,
        test: SiteId,
        body: &Body,
        max_rounds: u64,
        replicas: &[u32],
    ) -> Result<()> {
        // The rounds come before the decisions of the body in the record, so they keep a place.
        let places: Vec<usize> =
            self.replay.replicas.iter().map(|replica| replica.decisions.len()).collect();
        replicas
            .iter()
            .for_each(|&replica| self.replay.replicas[replica as usize].decisions.push(0));
        let mut going = replicas.to_vec();
        for round in 1.. {
            let passed = self.test(test, &going)?.into_iter().filter(|&(_, found)| found != 0.0);
            going = passed.map(|(replica, _)| replica).collect();
            if going.is_empty() {
                break;
            }
            if round > max_rounds {
                let site = self.schedule.tree().site(test);
                return Err(diagnostic!(
                    Limit,
                    "`{}` is still running after {max_rounds} rounds",
                    site.label
                )
                .with_help("make the body clear the condition; in a graph file, `max_rounds` sets the limit")
                .at(site.origin.clone()));
            }
            going.iter().for_each(|&replica| {
                self.replay.replicas[replica as usize].decisions[places[replica as usize]] = round
            });
            self.block(body, &going)?;
        }
        Ok(())
    }

    /// The scalar that each replica finds.
    fn test(&mut self, site: SiteId, replicas: &[u32]) -> Result<Vec<(u32, f64)>> {
        self.site(site, replicas)?;
        let Task::Test(scalar) = self.schedule.tree().task(site) else {
            unreachable!("control starts with a test")
        };
        replicas
            .iter()
            .map(|&replica| Ok((replica, self.replay.fetch(replica, scalar)?.values().to_f64()[0])))
            .collect()
    }

    fn site(&mut self, site: SiteId, replicas: &[u32]) -> Result<()> {
        (self.observer.progress)(self.steps_done, self.steps_expected.max(self.steps_done))?;
        let schedule = self.schedule;
        // A lenient replay has only one warning to give.
        let watched = if self.replay.unwritten.get().is_none() { replicas } else { &[] };
        for &replica in watched {
            let replica = &mut self.replay.replicas[replica as usize];
            let read = replica.watch.check_reads(schedule, site);
            replica.checked.holes.check_reads(schedule, site)?;
            self.replay.forgive(read)?;
        }
        let timed = self.replay.replicas.iter().filter(|replica| replica.stopwatch.is_some());
        let logged = Vec::from_iter(timed.map(|replica| replica.decisions.len()));
        self.perform(site, replicas)
            .map_err(|error| error.at(schedule.tree().site(site).origin.clone()))?;
        for &replica in watched {
            let replica = &mut self.replay.replicas[replica as usize];
            replica.checked.holes.note_writes(schedule, site, &replica.watch);
            replica.watch.note_writes(schedule, site);
        }
        for &number in replicas {
            let Replica { stopwatch, decisions, .. } = &mut self.replay.replicas[number as usize];
            if let Some(stopwatch) = stopwatch {
                stopwatch.pass(schedule, site, &decisions[logged[number as usize]..]);
            }
        }
        self.steps_done += 1;
        self.replay.steps_done += 1;
        Ok(())
    }

    fn perform(&mut self, site: SiteId, replicas: &[u32]) -> Result<()> {
        let (graph, work) = (self.schedule.graph(), self.schedule.work(site));
        let label = &self.schedule.tree().site(site).label;
        let mut each = replicas.iter().copied();
        match self.schedule.tree().task(site) {
            Task::Execute(set) => each.try_for_each(|replica| {
                self.launch(site, *set, replica)?;
                self.replay.arena.perform(&work.after, &[(replica, replica)]);
                Ok(())
            }),
            Task::Copy(.., Some(_)) if replicas.len() < self.replay.replicas.len() => Err(diagnostic!(
                BadValue,
                "only some replicas reach `{label}`, which needs them all"
            )
            .with_help(
                "give every replica the same condition, or move the step out of the branch or loop",
            )),
            Task::Copy(.., sources) => {
                let source =
                    |own: u32| sources.as_ref().map_or(Some(own), |sources| sources[own as usize]);
                let mut pairs: Vec<(u32, u32)> =
                    each.filter_map(|own| Some((own, source(own)?))).collect();
                self.replay.arena.perform(&work.before, &pairs);
                pairs.iter_mut().for_each(|(own, source)| *source = *own);
                self.replay.arena.perform(&work.after, &pairs);
                Ok(())
            }
            Task::Handover(_) => {
                self.replay.arena.perform(&work.before, &Vec::from_iter(each.map(|own| (own, own))));
                Ok(())
            }
            Task::StreamIn(stream, to) => {
                each.try_for_each(|replica| self.replay.stream_in(replica, *stream, to))
            }
            Task::StreamOut(from, stream) => {
                each.try_for_each(|replica| self.replay.stream_out(replica, from, *stream))
            }
            Task::Remote(copy) => each.try_for_each(|replica| self.replay.copy_remote(replica, copy)),
            Task::Print(tensor) => each.try_for_each(|replica| {
                let values = self.replay.fetch(replica, tensor)?;
                (self.observer.print)(label, graph.replica_dim().map(|_| replica), values);
                Ok(())
            }),
            Task::Directive(directive) => {
                each.for_each(|replica| self.direct(directive, label, replica));
                Ok(())
            }
            Task::WriteUndef(_) | Task::Reserve(_) | Task::Test(_) | Task::Output(_) => Ok(()),
        }
    }

    fn direct(&mut self, directive: &Directive, label: &str, replica: u32) {
        let own = &mut self.replay.replicas[replica as usize];
        let now = own.stopwatch.as_ref().map(Stopwatch::elapsed).unwrap_or_default();
        match directive {
            Directive::Sync(_) => {}
            Directive::Stamp(Some(out)) => {
                let words = [now.0 as u32, (now.0 >> 32) as u32].map(u32::to_ne_bytes);
                self.replay.arena.write(replica, out, words.as_flattened());
            }
            Directive::Stamp(None) => {
                let replica = self.schedule.graph().replica_dim().map(|_| replica);
                own.stopwatch
                    .iter()
                    .for_each(|clocks| (self.observer.stamp)(label, replica, clocks))
            }
            Directive::Round { stochastic, overflow } => {
                own.rounds_stochastically = stochastic.unwrap_or(own.rounds_stochastically);
                own.f16_overflow = overflow.unwrap_or(own.f16_overflow);
            }
        }
    }

    fn launch(&mut self, id: SiteId, set: ComputeSetId, replica: u32) -> Result<()> {
        let (graph, own) = (self.schedule.graph(), &mut self.replay.replicas[replica as usize]);
        let launch = Launch {
            schedule: self.schedule,
            site: id,
            machine: graph.machine(),
            set: graph.vertices_of(set),
            states: own.checked.states(set),
            tiles: (&own.checked.tiles, self.replay.seed.rotate_left(16) ^ u64::from(replica)),
            is_trusted: own.checked.trusts(set),
            counts_all: self.replay.counts_all,
            work: self.schedule.work(id),
            replica,
            seed: self.replay.seed.rotate_left(32) ^ self.replay.steps_done,
            rounds_stochastically: own.rounds_stochastically,
            f16_overflow: own.f16_overflow,
            seeks_overflow: self.replay.overflow.is_none(),
        };
        let findings = launch.run(&mut self.replay.arena);
        if let Some((vertex, overflow)) =
            findings.overflow.filter(|_| self.replay.overflow.is_none())
        {
            let (vertex, origin) = launch.describe(vertex);
            let what = match (overflow, launch.f16_overflow) {
                (Overflow::NonFinite, _) => "made an infinity or a NaN from finite inputs",
                (Overflow::PastF8, F16Overflow::Saturate) => {
                    "had a result past the range of its 8-bit floats, which saturated"
                }
                (Overflow::PastF8, _) => {
                    "had a result past the range of its 8-bit floats, which became NaN"
                }
                (Overflow::PastF16, F16Overflow::Saturate) => {
                    "had a result past f16's range, which saturated at 65504"
                }
                (Overflow::PastF16, _) => "had a result past f16's range, which became NaN",
            };
            let mut warning = diagnostic!(Overflow, "{vertex} {what}")
                .with_note("only the first such step is reported");
            warning.step = Some(self.schedule.tree().site(id).label.clone());
            self.replay.overflow =
                Some(warning.with_help("scale the values, or work in a wider type").at(origin));
        }
        if let Some(vertex) = findings.spread_nan.filter(|_| self.replay.spread_nan.is_none()) {
            let (vertex, origin) = launch.describe(vertex);
            let warning = diagnostic!(
                NanSpread,
                "{vertex} multiplied an infinity or a NaN by zeros that are only padding, which made NaNs of other results"
            )
            .with_note("the device multiplies by them too; only the first such step is reported")
            .with_help("keep the operands finite, as with `clip`");
            self.replay.spread_nan = Some(warning.at(origin));
        }
        if let Some((vertex, fault)) = findings.fault {
            return Err(launch.blame(vertex, &fault));
        }
        self.replay.lapses.settle(&launch, &mut self.replay.arena, &findings.remarks);
        own.checked.note(self.schedule, (id, set), findings.remarks, &mut own.decisions);
        Ok(())
    }
}

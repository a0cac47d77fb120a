//! Walks the program. Replicas go in step, and part only where their values lead them apart.

use std::collections::BTreeMap;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::ComputeSetId;
use ipusim_schedule::{Block, Node, SiteId, Task};
use ipusim_vertex::F16Overflow;

use crate::Replay;
use crate::vertices::{Launch, Overflow};

/// The sites that a block runs, taking each `while` and branch at its word or else once.
pub(crate) fn expected_steps(block: &Block) -> u64 {
    let steps = block.nodes.iter().map(|node| match node {
        Node::Site(_) => 1,
        Node::Repeat { times, body } => times.saturating_mul(expected_steps(body)),
        Node::While { body, expect, .. } => {
            expect.unwrap_or(1).saturating_mul(expected_steps(body).saturating_add(1))
        }
        Node::Branch { bodies, expect, .. } => {
            expected_steps(&bodies[expect.unwrap_or(0)]).saturating_add(1)
        }
    });
    steps.fold(0, u64::saturating_add)
}

impl Replay<'_> {
    pub(crate) fn block(&mut self, block: &Block, replicas: &[u32]) -> Result<()> {
        block.nodes.iter().try_for_each(|node| match node {
            Node::Site(site) => self.site(*site, replicas),
            Node::Repeat { times, body } => {
                (0..*times).try_for_each(|_| self.block(body, replicas))
            }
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
                    self.replicas[replica as usize].decisions.push(body as u64);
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
        body: &Block,
        max_rounds: u64,
        replicas: &[u32],
    ) -> Result<()> {
        // The rounds come before the decisions of the body in the record, so they keep a place.
        let places: Vec<usize> =
            self.replicas.iter().map(|replica| replica.decisions.len()).collect();
        replicas.iter().for_each(|&replica| self.replicas[replica as usize].decisions.push(0));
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
                .with_help("make the body clear the condition, or raise `max_rounds`")
                .at(site.origin.clone()));
            }
            going.iter().for_each(|&replica| {
                self.replicas[replica as usize].decisions[places[replica as usize]] = round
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
            .map(|&replica| Ok((replica, self.fetch(replica, scalar)?.values().to_f64()[0])))
            .collect()
    }

    fn site(&mut self, site: SiteId, replicas: &[u32]) -> Result<()> {
        let schedule = self.schedule;
        for &replica in replicas {
            let replica = &mut self.replicas[replica as usize];
            replica.watch.pass(schedule, site)?;
            replica.checked.holes.pass(schedule, site)?;
        }
        self.perform(site, replicas)
            .map_err(|error| error.at(schedule.tree().site(site).origin.clone()))?;
        self.steps_done += 1;
        (self.options.progress)(self.steps_done, self.steps_expected.max(self.steps_done));
        Ok(())
    }

    fn perform(&mut self, site: SiteId, replicas: &[u32]) -> Result<()> {
        let (graph, work) = (self.schedule.graph(), self.schedule.work(site));
        let label = &self.schedule.tree().site(site).label;
        let mut each = replicas.iter().copied();
        match self.schedule.tree().task(site) {
            Task::Execute(set) => each.try_for_each(|replica| {
                self.launch(site, *set, replica)?;
                self.arena.perform(&work.after, &[(replica, replica)]);
                Ok(())
            }),
            Task::Copy(.., Some(_)) if replicas.len() < self.replicas.len() => Err(diagnostic!(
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
                self.arena.perform(&work.before, &pairs);
                pairs.iter_mut().for_each(|(own, source)| *source = *own);
                self.arena.perform(&work.after, &pairs);
                Ok(())
            }
            Task::StreamIn(stream, to) => {
                each.try_for_each(|replica| self.stream_in(replica, *stream, to))
            }
            Task::StreamOut(from, stream) => {
                each.try_for_each(|replica| self.stream_out(replica, from, *stream))
            }
            Task::Print(tensor) => each.try_for_each(|replica| {
                let values = self.fetch(replica, tensor)?;
                (self.options.print)(label, graph.replica_dim().map(|_| replica), values);
                Ok(())
            }),
            Task::WriteUndef(_) | Task::Test(_) | Task::Output(_) => Ok(()),
        }
    }

    fn launch(&mut self, id: SiteId, set: ComputeSetId, replica: u32) -> Result<()> {
        let (graph, own) = (self.schedule.graph(), &mut self.replicas[replica as usize]);
        let launch = Launch {
            schedule: self.schedule,
            site: id,
            machine: graph.machine(),
            set: graph.vertices_of(set),
            states: own.checked.states(set),
            work: self.schedule.work(id),
            scratch: self.schedule.scratch(id),
            replica,
            seed: self.options.seed.rotate_left(32) ^ self.steps_done,
            seeks_overflow: self.overflow.is_none(),
        };
        let findings = launch.run(&mut self.arena);
        if let Some((vertex, overflow)) = findings.overflow.filter(|_| self.overflow.is_none()) {
            let (vertex, origin) = launch.describe(vertex);
            let what = match (overflow, graph.machine().f16_overflow()) {
                (Overflow::NonFinite, _) => "made an infinity or a NaN from finite inputs",
                (Overflow::PastF16, F16Overflow::Saturate) => {
                    "had a result past f16's range, which saturated at 65504"
                }
                (Overflow::PastF16, _) => "had a result past f16's range, which became NaN",
            };
            let warning = diagnostic!(Overflow, "{vertex} {what}")
                .with_note("only the first such step is reported");
            self.overflow =
                Some(warning.with_help("scale the values, or work in a wider type").at(origin));
        }
        if let Some((vertex, fault)) = findings.fault {
            return Err(launch.blame(vertex, &fault));
        }
        own.checked.note(self.schedule, (id, set), findings.remarks, &mut own.decisions);
        Ok(())
    }
}

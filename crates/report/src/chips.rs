//! What each chip does: its load and memory, its waiting, and its links' traffic.

use ipusim_graph::Pipeline;
use ipusim_machine::{Bytes, Cycles};
use ipusim_schedule::ChipTiming;
use serde::Serialize;

use crate::Outcome;
use crate::avoidable::Remedy;
use crate::text::{counted, grouped, percent, size};

/// Per cent of the total cycles, from which a loss is worth advice.
const NOTABLE: u64 = 15;
/// Per cent of the mean, from which the slowest chip is.
const UNEVEN: u64 = 125;

/// One stage of a pipeline.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// Its chip, within each replica.
    pub ipu: u32,
    /// The names of the model's nodes that it has, in order.
    pub nodes: Vec<String>,
    /// The cycles in which it is busy, and not waiting for another.
    pub cycles: Cycles,
    /// What its fullest tile needs.
    pub max_tile_bytes: Bytes,
}

/// One chip of a replica.
#[derive(Serialize)]
pub(crate) struct Chip {
    ipu: u32,
    cycles: Cycles,
    link_cycles: Cycles,
    link_bytes_sent: Bytes,
    link_bytes_received: Bytes,
    max_tile_bytes: Bytes,
}

/// The chips as a table for people.
#[derive(Serialize)]
pub(crate) struct Table {
    pub headline: String,
    pub header: [&'static str; 8],
    pub rows: Vec<[String; 8]>,
}

impl Outcome<'_> {
    /// Those of a model that is a pipeline.
    pub fn stages(&self) -> Option<Vec<Stage>> {
        let each = self.all_chips()?.into_iter().zip(&self.pipeline?.stages);
        let stage = |(Chip { ipu, cycles, max_tile_bytes, .. }, nodes): (Chip, &Vec<String>)| {
            Stage { ipu, nodes: nodes.clone(), cycles, max_tile_bytes }
        };
        Some(each.map(stage).collect())
    }

    /// Those that hold anything, if the machine has several.
    pub(crate) fn chips(&self) -> Option<Vec<Chip>> {
        let mut chips = self.all_chips().filter(|_| self.machine.is_some_and(|x| x.ipus() > 1))?;
        let idle = chips.iter().map(|chip| chip.cycles).min()?;
        let is_unused = |chip: &Chip| chip.max_tile_bytes == Bytes::ZERO && chip.cycles == idle;
        chips.retain(|chip| chip.ipu == 0 || !is_unused(chip));
        Some(chips)
    }

    fn all_chips(&self) -> Option<Vec<Chip>> {
        let each = (0..).zip(&self.timing?.chips).zip(&self.memory?.by_ipu);
        let chip = |((ipu, &ChipTiming { busy, links }), &max_tile_bytes)| Chip {
            ipu,
            cycles: busy,
            link_cycles: links.cycles,
            link_bytes_sent: links.sent,
            link_bytes_received: links.received,
            max_tile_bytes,
        };
        Some(each.map(chip).collect())
    }

    pub(crate) fn chips_table(&self) -> Option<Table> {
        let chips = self.chips().or_else(|| self.pipeline.and(self.all_chips()))?;
        let (total, machine) = (self.timing?.total.0, self.machine?);
        let rows = chips.iter().map(|chip| {
            let nodes = self.pipeline.map_or(&[][..], |x| &x.stages[chip.ipu as usize]);
            [
                chip.ipu.to_string(),
                grouped(chip.cycles.0),
                percent(total.saturating_sub(chip.cycles.0), total),
                percent(chip.link_cycles.0, total),
                size(chip.link_bytes_sent.0),
                size(chip.link_bytes_received.0),
                percent(chip.max_tile_bytes.0, machine.bytes_per_tile().0),
                nodes
                    .first()
                    .map(|first| format!("{} from {first}", grouped(nodes.len() as u64)))
                    .unwrap_or_default(),
            ]
        });
        let replicas = self.replicas.unwrap_or(1);
        let mut facts =
            vec![format!("{} of {} in use", chips.len() as u32 * replicas, machine.ipus())];
        facts.extend((replicas > 1).then(|| format!("shown for one of {replicas} replicas")));
        facts.extend(self.pipeline.into_iter().flat_map(describe));
        let nodes = if self.pipeline.is_some() { "nodes" } else { "" };
        let header = ["ipu", "busy", "waiting", "on links", "sent", "received", "memory", nodes];
        Some(Table { headline: facts.join(", "), header, rows: rows.collect() })
    }

    /// What the way that the work is spread costs, and what to try.
    pub(crate) fn chips_advice(&self) -> Vec<Remedy> {
        let Some(timing) = self.timing else { return Vec::new() };
        let (total, chips) = (timing.total, self.chips().unwrap_or_default());
        let all = [
            bubble(self.pipeline, total),
            self.imbalance(&chips),
            self.links(&chips, total),
            self.remote_state(),
        ];
        let notable = all.into_iter().flatten().filter(|x| x.cycles * 100 >= total * NOTABLE);
        notable.chain(self.unused(&chips)).collect()
    }

    fn imbalance(&self, chips: &[Chip]) -> Option<Remedy> {
        let work = |chip: &Chip| chip.cycles - chip.link_cycles;
        let slowest = chips.iter().max_by_key(|chip| work(chip))?;
        let mean = Cycles(chips.iter().map(work).sum::<Cycles>().0 / chips.len() as u64);
        (work(slowest) * 100 > mean * UNEVEN).then(|| Remedy {
            kind: "uneven chips",
            step: None,
            title: format!("IPU {} has {:.2} times the mean chip's work", slowest.ipu, work(slowest).0 as f64 / mean.0.max(1) as f64),
            detail: format!("It takes {}, and the mean is {}.", counted(work(slowest).0, "cycle"), grouped(mean.0)),
            advice: match self.pipeline {
                Some(_) => "The cut also weighs memory and the bytes that cross it. Move it with --cut, or use fewer stages and more replicas.",
                None if self.samples.is_some() => "Cut the model with --stages.",
                None => "Give some of its ops the scope of another chip.",
            },
            cycles: work(slowest) - mean,
        })
    }

    fn links(&self, chips: &[Chip], total: Cycles) -> Option<Remedy> {
        let busiest = chips.iter().max_by_key(|chip| chip.link_cycles)?;
        let steps = self.timing?.steps.iter();
        let joining = steps.filter(|step| step.layer.op == "all_reduce").map(|step| step.cycles);
        Some(Remedy {
            kind: "links",
            step: None,
            title: format!(
                "The links take {} of the cycles",
                percent(busiest.link_cycles.0, total.0)
            ),
            detail: format!(
                "IPU {} sends {} and receives {}.",
                busiest.ipu,
                size(busiest.link_bytes_sent.0),
                size(busiest.link_bytes_received.0)
            ),
            advice: match self.pipeline {
                Some(_) if joining.sum::<Cycles>() * 2 > busiest.link_cycles => {
                    "Replicas join their gradients once a step, so give each a larger batch, in more --micro-batches."
                }
                Some(_) => {
                    "Cut where the activations are smaller, with --cut, or use --precision f16, or replicas in place of stages."
                }
                None if self.samples.is_some() => {
                    "Its layers are spread over the chips, as it does not fit one. Cut it with --stages instead."
                }
                None => "Keep an op's operands on its own chip, with a scope, or send them in f16.",
            },
            cycles: busiest.link_cycles,
        })
    }

    fn remote_state(&self) -> Option<Remedy> {
        let timing = self.timing.filter(|_| self.pipeline.is_some_and(|x| x.has_remote_state))?;
        let steps = timing.steps.iter().filter(|step| step.layer.op.starts_with("remote_"));
        let cycles: Cycles = steps.map(|step| step.cycles).sum();
        Some(Remedy {
            kind: "remote memory",
            step: None,
            title: format!(
                "The optimiser's state takes {} of the cycles",
                percent(cycles.0, timing.total.0)
            ),
            detail: "Each step loads it from remote memory, and stores it again.".to_owned(),
            advice: "Use a larger batch in more --micro-batches, or keep it on the tiles, with more --stages if need be.",
            cycles,
        })
    }

    fn unused(&self, chips: &[Chip]) -> Option<Remedy> {
        let (used, all) = (chips.len() as u32 * self.replicas.unwrap_or(1), self.machine?.ipus());
        (0 < used && 2 * used <= all).then(|| Remedy {
            kind: "idle chips",
            step: None,
            title: format!("{} of {all} chips have no work", all - used),
            detail: "Ops keep to one chip, since the links are far slower than its exchange."
                .to_owned(),
            advice: match self.samples {
                Some(_) => "Use more with --replicas or --stages.",
                None => "Give independent ops a scope each, or the graph replicas.",
            },
            cycles: Cycles::ZERO,
        })
    }
}

fn describe(pipeline: &Pipeline) -> impl Iterator<Item = String> {
    let Pipeline { micro_batches, idle_rounds, steps, has_remote_state, .. } = *pipeline;
    let rounds = counted(micro_batches + idle_rounds, "round");
    let facts = [
        (steps > 1).then(|| counted(steps, "step")),
        (micro_batches > 1).then(|| format!("{} micro-batches", grouped(micro_batches))),
        (idle_rounds > 0).then(|| format!("a bubble of {} in {rounds}", grouped(idle_rounds))),
        has_remote_state.then(|| "the optimiser's state in remote memory".to_owned()),
    ];
    facts.into_iter().flatten()
}

fn bubble(pipeline: Option<&Pipeline>, total: Cycles) -> Option<Remedy> {
    let &Pipeline { micro_batches, idle_rounds, .. } = pipeline?;
    let rounds = micro_batches + idle_rounds;
    Some(Remedy {
        kind: "bubble",
        step: None,
        title: format!("Filling and draining take {} of the rounds", percent(idle_rounds, rounds)),
        detail: format!(
            "A stage has a micro-batch to start in {} of {}.",
            grouped(micro_batches),
            counted(rounds, "round")
        ),
        advice: "Use more --micro-batches, with a larger batch if they would be very small.",
        cycles: Cycles((total.0 as f64 * idle_rounds as f64 / rounds as f64) as u64),
    })
}

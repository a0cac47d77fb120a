//! What most deserves a user's attention in a profile, and what to try.

use std::cmp::Reverse;

use ipusim_diagnostic::{Code, Diagnostic};
use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_schedule::{Explanation, Inventory, Memory, StepKind, StepTiming, Timing};
use serde::Serialize;

use crate::avoidable::{Remedy, remedies};
use crate::text::{counted, grouped, percent, size};

const MOST_FINDINGS: usize = 7;
const MOST_OF_A_KIND: usize = 2;
/// Per cent of the total cycles: what one step must waste, and what a kind of step must take.
const NOTABLE_STEP: u64 = 2;
const NOTABLE_KIND: u64 = 25;
const NOTABLE_REARRANGEMENT: u64 = 5;
/// Per cent of a tile's memory.
const NEARLY_FULL: u64 = 90;
const LARGEST_NAMED: usize = 3;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    kind: &'static str,
    title: String,
    detail: String,
    advice: &'static str,
    /// The step to look at.
    step: Option<usize>,
    /// The tensor that it is about.
    tensor: Option<String>,
    /// About how many cycles are at stake.
    #[serde(skip)]
    weight: Cycles,
}

impl From<Remedy> for Finding {
    fn from(Remedy { kind, title, detail, advice, step, cycles }: Remedy) -> Self {
        Self { kind, title, detail, advice, step, tensor: None, weight: cycles }
    }
}

pub(crate) struct Evidence<'a> {
    pub machine: &'a Machine,
    pub timing: &'a Timing,
    pub memory: &'a Memory,
    pub inventory: &'a Inventory,
    pub explanations: &'a [Option<Explanation>],
    pub diagnostics: &'a [Diagnostic],
}

/// The tensor that a step's slowest tile moves most of; else the one that the step reads or makes.
fn tensor_of(step: &StepTiming, explanation: &Explanation) -> Option<String> {
    let Explanation { copies, receives, moves, .. } = explanation;
    let moved = (copies.iter().map(|x| (x.bytes, &x.tensor)))
        .chain(receives.iter().map(|x| (x.bytes, &x.tensor)))
        .max()
        .or_else(|| moves.iter().map(|x| (x.bytes, &x.tensor)).max());
    let mut operands = step.layer.inputs().iter().chain(step.layer.results());
    match moved {
        _ if step.kind == StepKind::Sync => None,
        Some((_, tensor)) => Some(tensor.clone()),
        None => operands.find_map(|operand| operand.tensor.clone()),
    }
}

impl Evidence<'_> {
    /// The gravest first.
    pub fn findings(&self, of_chips: Vec<Remedy>) -> Vec<Finding> {
        let mut found = Vec::from_iter(self.fullest_tile());
        found.extend(of_chips.into_iter().map(Finding::from));
        found.extend(self.subword_writes());
        found.extend(self.rearrangements());
        found.extend(remedies(self.timing).into_iter().map(Finding::from));
        found.extend(self.worst_steps(Self::imbalance));
        found.extend(self.worst_steps(Self::idle_workers));
        found.extend(StepKind::ALL.into_iter().filter_map(|kind| self.dominant(kind)));
        found.sort_by_key(|finding| Reverse(finding.weight));
        found.truncate(MOST_FINDINGS);
        found
    }

    fn exceeds(&self, cycles: Cycles, percent: u64) -> bool {
        cycles * 100 > self.timing.total * percent
    }

    fn share(&self, cycles: Cycles) -> String {
        percent(cycles.0, self.timing.total.0)
    }

    fn steps(&self) -> impl Iterator<Item = (usize, &StepTiming, &Explanation)> {
        let all = self.timing.steps.iter().zip(self.explanations).enumerate();
        all.filter_map(|(index, (step, explanation))| Some((index, step, explanation.as_ref()?)))
    }

    fn worst_steps(
        &self,
        judge: fn(&Self, &StepTiming, &Explanation) -> Option<Finding>,
    ) -> Vec<Finding> {
        let judged = self.steps().filter_map(|(index, step, explanation)| {
            Some(Finding { step: Some(index), ..judge(self, step, explanation)? })
        });
        let mut found = Vec::from_iter(judged.filter(|x| self.exceeds(x.weight, NOTABLE_STEP)));
        found.sort_by_key(|finding| Reverse(finding.weight));
        found.truncate(MOST_OF_A_KIND);
        found
    }

    fn fullest_tile(&self) -> Option<Finding> {
        let (needed, capacity) = (self.memory.max_tile_bytes, self.machine.bytes_per_tile());
        if needed * 100 < capacity * NEARLY_FULL {
            return None;
        }
        let live = self.inventory.live_on_fullest.iter().enumerate().rev();
        let (step, _) = live.max_by_key(|&(step, bytes)| (bytes, step > 0))?;
        let time = self.inventory.times[step];
        let alive =
            self.inventory.buffers.iter().filter(|x| x.on_fullest.0 > 0 && x.is_alive_at(time));
        let tensor = alive.clone().filter(|x| x.tensor.is_some()).max_by_key(|x| x.on_fullest);
        let mut alive = Vec::from_iter(alive.map(|held| (held.on_fullest, &*held.name)));
        let fixed = self.inventory.fixed.iter().flat_map(|(_, blocks)| blocks);
        let fixed: Bytes = fixed.filter(|x| x.0 == self.memory.max_tile).map(|x| x.1).sum();
        let advice = if fixed * 3 > needed {
            "Code and vertex state grow with the number of different steps. Share steps with repeat or call."
        } else {
            "Spread the largest over more tiles, or use a smaller batch or f16: --precision f16 for a model."
        };
        alive.push((fixed, "stacks, code and vertex state"));
        alive.sort_by_key(|&(bytes, _)| Reverse(bytes));
        let largest = alive
            .iter()
            .take(LARGEST_NAMED)
            .map(|(bytes, name)| format!("{name} ({})", size(bytes.0)));
        let verdict = match self.memory.by_tile.iter().flatten().filter(|&&x| x > capacity).count()
        {
            0 => "is near its limit".to_owned(),
            1 => "is over its memory, and no other is".to_owned(),
            over => format!("is over its memory, as are {} more", grouped(over as u64 - 1)),
        };
        Some(Finding {
            kind: "memory",
            title: format!("Tile {} {verdict}", self.memory.max_tile),
            detail: format!(
                "It needs {} of {} bytes. At its peak, in {}, it holds {}.",
                grouped(needed.0),
                grouped(capacity.0),
                self.timing.steps[step].name,
                Vec::from_iter(largest).join(", ")
            ),
            advice,
            step: Some(step),
            tensor: tensor.map(|held| held.name.clone()),
            weight: Cycles::MAX,
        })
    }

    fn subword_writes(&self) -> Option<Finding> {
        let mut warnings = self.diagnostics.iter().filter(|x| x.code == Code::SubwordWrite);
        let first = warnings.next()?;
        let takes_turns = |explanation: &Explanation| {
            explanation
                .workers
                .iter()
                .flat_map(|load| &load.vertices)
                .any(|group| group.takes_turns)
        };
        let worst =
            self.steps().filter(|(.., x)| takes_turns(x)).max_by_key(|(_, step, _)| step.cycles);
        Some(Finding {
            kind: "sub-word writes",
            title: format!("Sub-word writes in {}", counted(1 + warnings.count() as u64, "place")),
            detail: format!(
                "The writers of one store unit must take turns, or be staged. The first: {}.",
                first.message
            ),
            advice: "Give each vertex and each tile whole store units: an even number of f16, for one.",
            step: worst.map(|(index, ..)| index),
            tensor: worst.and_then(|(_, step, explanation)| tensor_of(step, explanation)),
            weight: worst.map_or(Cycles::ZERO, |(_, step, _)| step.cycles),
        })
    }

    fn rearrangements(&self) -> Option<Finding> {
        let steps = Vec::from_iter(self.steps().filter(|(_, step, _)| step.only_moves));
        let weight: Cycles = steps.iter().map(|(_, step, _)| step.cycles).sum();
        let (index, worst, explanation) = steps.iter().max_by_key(|(_, step, _)| step.cycles)?;
        let runs = explanation.copies.first().map(|copy| {
            let each = counted(copy.bytes.0 / copy.runs.max(1), "byte");
            format!(" It copies {} in runs of {each}.", copy.tensor)
        });
        self.exceeds(weight, NOTABLE_REARRANGEMENT).then(|| Finding {
            kind: "rearrangement",
            title: format!("Rearranging data takes {} of the cycles", self.share(weight)),
            detail: format!(
                "Copies and transposes within tiles take {} in {}. The costliest is {}, at {}.{}",
                counted(weight.0, "cycle"),
                counted(steps.len() as u64, "step"),
                worst.name,
                self.share(worst.cycles),
                runs.unwrap_or_default()
            ),
            advice: "Lay each tensor out as its user wants it: leave out its map, or map it like the operand that it meets. If the tensor is an op's own, try other sizes, or f32.",
            step: Some(*index),
            tensor: tensor_of(worst, explanation),
            weight,
        })
    }

    fn imbalance(&self, step: &StepTiming, explanation: &Explanation) -> Option<Finding> {
        let (tile, loads) = (explanation.tile?, step.cycles_by_tile.as_deref()?);
        // Other chips have their own work.
        let chips = loads.chunks(self.machine.tiles_per_ipu() as usize);
        let chips = chips.filter(|chip| chip.iter().any(|&load| load > Cycles::ZERO));
        let (own, tiles) = (explanation.tile_cycles, chips.flatten().count().max(1) as u64);
        let mean = Cycles(loads.iter().copied().sum::<Cycles>().0 / tiles);
        (own > mean * 2).then(|| Finding {
            kind: "imbalance",
            title: format!("The {} of {} is uneven", step.kind.name(), step.name),
            detail: format!(
                "It takes {} of the cycles, on {} of {}. Tile {tile} needs {}; the mean over all is {}.",
                self.share(step.cycles),
                grouped(step.tiles),
                counted(tiles, "tile"),
                counted(own.0, "cycle"),
                grouped(mean.0)
            ),
            advice: match step.kind {
                StepKind::Exchange => "One tile sends or receives far more than the rest. Spread the tensor over more tiles, or work where it lies.",
                _ => "Work runs where its data lies. Map the tensor evenly over more tiles, or give the step more to do.",
            },
            step: None,
            tensor: tensor_of(step, explanation),
            weight: Cycles((step.cycles.0 as f64 * (1.0 - mean.0 as f64 / own.0 as f64)) as u64),
        })
    }

    fn idle_workers(&self, step: &StepTiming, explanation: &Explanation) -> Option<Finding> {
        let (all, busy) = (u64::from(self.machine.workers()), explanation.workers.len() as u64);
        let each_alone = explanation.workers.iter().all(|load| load.worker.is_some());
        (each_alone && (1..=all / 2).contains(&busy)).then(|| Finding {
            kind: "idle workers",
            title: format!("{} uses {busy} of {all} workers", step.name),
            detail: format!(
                "It takes {} of the cycles. A worker issues once in {all} cycles, however many others are idle.",
                self.share(step.cycles)
            ),
            advice: "Cut each tile's work into one vertex for each worker, or use a multi-worker codelet.",
            step: None,
            tensor: tensor_of(step, explanation),
            weight: Cycles(step.cycles.0 / all) * (all - busy),
        })
    }

    fn dominant(&self, kind: StepKind) -> Option<Finding> {
        let (subject, advice) = match kind {
            StepKind::Compute => return None,
            StepKind::Exchange => {
                ("Exchange takes", "Keep data on the tiles that use it, or move it in f16.")
            }
            StepKind::Sync => (
                "Syncs and start-up take",
                "The supersteps are short. Give each more work, or share them with reduce_many or multi_conv.",
            ),
            StepKind::Host => (
                "Host streams take",
                "Stream less, or in f16, and keep what is used again on the chip.",
            ),
        };
        let cycles = self.timing.cycles[kind];
        let of_kind = self.steps().filter(|(_, step, _)| step.kind == kind);
        let (index, worst, explanation) = of_kind.max_by_key(|(_, step, _)| step.cycles)?;
        self.exceeds(cycles, NOTABLE_KIND).then(|| Finding {
            kind: kind.name(),
            title: format!("{subject} {} of the cycles", self.share(cycles)),
            detail: format!("The costliest is {}, at {}.", worst.name, self.share(worst.cycles)),
            advice,
            step: Some(index),
            tensor: tensor_of(worst, explanation),
            // Some of it is always needed, so a finding about one step comes first.
            weight: Cycles(cycles.0 / 2),
        })
    }
}

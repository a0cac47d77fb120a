//! How a model is spread over chips and micro-batches.

use ipusim_diagnostic::{Knob, Result, diagnostic};
use ipusim_machine::Machine;

use super::Options;

/// The most micro-batches of a replica, and the most steps of training.
pub(crate) const MOST_ROUNDS: u64 = 1 << 24;

#[derive(Clone, Debug, Default)]
pub(crate) struct Spread {
    pub stages: Option<u32>,
    pub cuts: Vec<String>,
    micro_batches: Option<u64>,
    replicas: Option<u32>,
}

impl Options {
    /// Cuts the model into a pipeline of so many stages, one a chip. Unless [`Options::cut`] says
    /// where, they are balanced in cycles under the memory limit.
    #[must_use]
    pub fn stages(mut self, stages: impl Into<Option<u32>>) -> Self {
        self.spread.stages = stages.into();
        self
    }

    /// Starts a stage at the node of this name, or at the one that makes the value of this name.
    #[must_use]
    pub fn cut(mut self, node: impl Into<String>) -> Self {
        self.spread.cuts.push(node.into());
        self
    }

    /// Has each replica work through its share of the batch in so many equal parts.
    #[must_use]
    pub fn micro_batches(mut self, micro_batches: impl Into<Option<u64>>) -> Self {
        self.spread.micro_batches = micro_batches.into();
        self
    }

    /// Splits the batch evenly among so many copies of the model, each on chips of its own. The
    /// outputs are joined again, so they are those of one chip.
    #[must_use]
    pub fn replicas(mut self, replicas: impl Into<Option<u32>>) -> Self {
        self.spread.replicas = replicas.into();
        self
    }
}

impl Spread {
    pub fn stages(&self) -> u32 {
        self.stages.unwrap_or(self.cuts.len() as u32 + 1)
    }

    pub fn micro_batches(&self) -> u64 {
        self.micro_batches.unwrap_or(1)
    }

    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }

    /// The parts that the batch is split into.
    pub fn ways(&self) -> u64 {
        self.micro_batches() * u64::from(self.replicas())
    }

    pub fn is_asked(&self) -> bool {
        self.stages.is_some() || !self.cuts.is_empty() || self.ways() > 1
    }

    pub fn choices(&self) -> [(&'static str, Option<String>); 4] {
        let if_several = |count: u64| (count != 1).then(|| count.to_string());
        [
            ("--stages", self.stages.map(|stages| stages.to_string())),
            ("--cut", (!self.cuts.is_empty()).then(|| self.cuts.join(" "))),
            ("--micro-batches", if_several(self.micro_batches())),
            ("--replicas", if_several(self.replicas().into())),
        ]
    }

    pub fn check(&self, machine: &Machine) -> Result<()> {
        let (stages, replicas) = (u64::from(self.stages()), u64::from(self.replicas()));
        let counts =
            [("stages", stages), ("replicas", replicas), ("micro_batches", self.micro_batches())];
        counts.into_iter().try_for_each(|(name, count)| check_count(name, count))?;
        let cuts = self.cuts.len() as u64;
        if cuts > 0 && stages != cuts + 1 {
            let error =
                diagnostic!(BadValue, "{cuts} cut(s) make {} stages, not {stages}", cuts + 1);
            return Err(error.advising([Knob::Model("stages", None)], |[stages]| {
                format!("name the first node of each stage but the first, or leave out {stages}")
            }));
        }
        let (needed, ipus, name) = (stages * replicas, u64::from(machine.ipus()), machine.name());
        if needed <= ipus {
            return Ok(());
        }
        let (asked, fewer) = match (stages, replicas) {
            (_, 1) => (format!("{stages} stages"), Knob::model("stages", ipus)),
            (1, _) => (format!("{replicas} replicas"), Knob::model("replicas", ipus)),
            _ => (
                format!("{replicas} replicas of {stages} stages"),
                match ipus / stages {
                    0 => Knob::model("stages", (ipus / replicas).max(1)),
                    most => Knob::model("replicas", most),
                },
            ),
        };
        Err(diagnostic!(
            BadValue,
            "{asked} need {needed} chips, but the machine `{name}` has {ipus}"
        )
        .advising([machine_with(needed), fewer], |[larger, fewer]| {
            format!("use {larger}, or at most {fewer}")
        }))
    }

    /// Whether a batch of so many `samples` can be split.
    pub fn check_batch(&self, samples: u64) -> Result<()> {
        let (ways, replicas, micro_batches) = (self.ways(), self.replicas(), self.micro_batches());
        if samples.is_multiple_of(ways) && samples > 0 || ways == 1 {
            return Ok(());
        }
        let parts = match (replicas, micro_batches) {
            (1, _) => format!("{micro_batches} micro-batches"),
            (_, 1) => format!("{replicas} replicas"),
            _ => format!("{replicas} replicas of {micro_batches} micro-batches"),
        };
        let (name, asked, left) = match samples.is_multiple_of(replicas.into()) {
            true => ("micro_batches", micro_batches, samples / u64::from(replicas)),
            false => ("replicas", replicas.into(), samples),
        };
        let fewer = (1..=asked.min(left)).rev().find(|&count| left.is_multiple_of(count));
        let batch = samples.max(1).next_multiple_of(ways);
        Err(diagnostic!(BadValue, "a batch of {samples} does not divide among {parts}")
            .advising([Knob::model(name, fewer.unwrap_or(1))], |[fewer]| {
                format!("use a batch of {batch} or any multiple of {ways}, or {fewer}")
            }))
    }
}

/// How to get a machine of at least so many chips.
pub(super) fn machine_with(ipus: u64) -> Knob {
    let pod = [(4, "pod4"), (16, "pod16"), (64, "pod64")].into_iter().find(|&(own, _)| ipus <= own);
    pod.map_or_else(
        || Knob::Setting("ipus".into(), ipus.to_string()),
        |(_, pod)| Knob::Machine(pod),
    )
}

pub(super) fn check_count(name: &'static str, count: u64) -> Result<()> {
    if (1..=MOST_ROUNDS).contains(&count) {
        return Ok(());
    }
    Err(diagnostic!(BadValue, "it must be from 1 to {MOST_ROUNDS}").about(Knob::model(name, count)))
}

//! What results say of the plans in a step.

use std::sync::Arc;

use ipusim_graph::{PlanNote, RankedPlan};
use ipusim_machine::{Bytes, Cycles};
use ipusim_vertex::DType;

use super::{Options, Plan, Target, search};
use crate::conv::geometry::Geometry;
use crate::conv::transform::defer_dilation;

const RUNNERS_UP: usize = 3;

/// A plan, and what it was chosen for.
pub(crate) struct Choice {
    pub geometry: Geometry,
    pub options: Options,
    pub target: Target,
    pub plan: Arc<Plan>,
}

pub(crate) fn note(choices: Vec<Choice>) -> PlanNote {
    let summaries = Vec::from_iter(choices.iter().map(Choice::summary));
    let flops = choices.iter().map(|choice| choice.flops()).sum();
    let at_peak = choices.iter().map(Choice::peak_tile_cycles).sum();
    let rank = move || choices.iter().flat_map(Choice::ranking).collect();
    PlanNote::new(summaries.join(" | "), (flops, at_peak), rank)
}

impl Choice {
    fn summary(&self) -> String {
        let share = self.options.memory as f64 / self.target.bytes_per_tile as f64;
        let lowered =
            self.options.is_lowered.then(|| format!("; available_memory lowered to {share:.2}"));
        self.describe(&self.plan) + &lowered.unwrap_or_default()
    }

    fn describe(&self, plan: &Plan) -> String {
        let is_narrowed = plan.method.partials().size() < self.options.partials.size();
        let why = if is_narrowed { "; f16 partials, since one pass sums everything" } else { "" };
        format!("{}: {}{why}", self.geometry, plan.describe(self.geometry.axes.len()))
    }

    /// Those of one run of its step.
    fn flops(&self) -> u64 {
        self.geometry.flops() / self.plan.serial.rounds()
    }

    /// A unit takes in eight f8, four f16 or one f32 in a cycle.
    fn peak_tile_cycles(&self) -> f64 {
        let dtype = self.geometry.dtype;
        let units = self.target.units(dtype, self.plan.method.partials());
        let inputs = if dtype == DType::F32 { 1 } else { dtype.vector_width() };
        self.flops() as f64 / (2 * units * inputs) as f64
    }

    /// Each runner-up is the best plan whose vertex or transform differs from all those before it.
    fn ranking(&self) -> Vec<RankedPlan> {
        let geometry = defer_dilation(&self.geometry).0.canonical();
        let mut plans = vec![Plan::clone(&self.plan)];
        while plans.len() <= RUNNERS_UP
            && let Some(next) = search::best_besides(&plans, &geometry, self.options, self.target)
        {
            plans.push(next);
        }
        let ranked = plans.iter().enumerate().map(|(place, plan)| RankedPlan {
            summary: self.describe(plan),
            is_chosen: place == 0,
            cycles: Cycles(plan.estimate),
            bytes: Bytes(plan.bytes),
        });
        ranked.collect()
    }
}

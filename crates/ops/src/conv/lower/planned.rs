//! A job with its tiles and its plan, and what is tried when memory limits the planner.

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Init, Tensor};

use super::Job;
use crate::conv::geometry::{Geometry, PerAxis};
use crate::conv::indexing::{INNER, OUTER};
use crate::conv::plan::{Options, Plan, Target, plan};
use crate::conv::transform::{Deferred, defer_dilation};

/// Serial rounds must divide their channels. A count with few factors is padded to a multiple of this.
const ROUND_CHANNELS: u64 = 16;
/// A count that this divides has factors enough.
const MANY_FACTORS: u64 = 8;

#[derive(Clone)]
pub(crate) struct Planned {
    /// Its geometry has no deferred dilation, and may have more channels than its operands.
    pub(super) job: Job,
    pub(super) deferred: PerAxis<Deferred>,
    /// The convolution that was asked for.
    pub(super) asked: Geometry,
    pub tiles: Range<u32>,
    pub(super) target: Target,
    pub plan: Arc<Plan>,
}

impl Planned {
    pub fn new(graph: &Graph, job: &Job, tiles: Range<u32>) -> Result<Self> {
        let (dense, deferred) = defer_dilation(&job.geometry);
        let target = Target::new(graph.machine(), tiles.end - tiles.start);
        let mut options = job.options;
        let (geometry, plan) = loop {
            let (geometry, plan) = best(&dense, options, target).ok_or_else(|| {
                let error = diagnostic!(
                    Unsupported,
                    "that method cannot do this convolution on this machine"
                );
                error.with_help("leave `method` out, and the planner picks one").in_key("method")
            })?;
            // The planner doubles a bound that it cannot keep to. One that was lowered to save
            // memory rises by a quarter at a time instead.
            if !options.is_lowered || plan.bytes <= options.memory {
                break (geometry, plan);
            }
            options.memory = (options.memory + options.memory.div_ceil(4)).max(plan.bytes / 2);
        };
        let (asked, job) = (job.geometry.clone(), Job { geometry, options, ..job.clone() });
        Ok(Self { job, deferred, asked, tiles, target, plan })
    }

    /// The same job, with the plan for other tiles.
    pub fn on_tiles(&self, graph: &Graph, tiles: Range<u32>) -> Result<Self> {
        Self::new(graph, &Job { geometry: self.asked.clone(), ..self.job.clone() }, tiles)
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The same, with zeros for the channels that its operands lack.
    pub(super) fn with_padded_operands(&self, graph: &mut Graph) -> Result<Self> {
        let mut padded = self.clone();
        for (operand, shape) in padded.job.operands.iter_mut().zip(self.job.geometry.shapes()) {
            let Some(axis) = [OUTER, INNER].into_iter().find(|&x| operand.shape()[x] < shape[x])
            else {
                continue;
            };
            let mut lacking = operand.shape().to_vec();
            lacking[axis] = shape[axis] - lacking[axis];
            let zeros = graph.tensor(graph.label("zeros"), operand.dtype(), &lacking)?;
            graph.init(&zeros, Init::Fill(0.0))?;
            graph.make_constant(&zeros)?;
            *operand = Tensor::concat(&[operand.clone(), zeros], axis)?;
        }
        Ok(padded)
    }

    /// The part of the result that was asked for.
    pub(super) fn without_padding(&self, result: Tensor) -> Result<Tensor> {
        result.slice(OUTER, ..self.asked.batch)?.slice(INNER, ..self.asked.outputs)
    }
}

/// The plan, and the geometry that it is for: that may be padded along the axis of its rounds.
fn best(geometry: &Geometry, options: Options, target: Target) -> Option<(Geometry, Arc<Plan>)> {
    let exact = plan(geometry, options, target)?;
    let axes: [fn(&mut Geometry) -> &mut u64; 3] =
        [|own| &mut own.inputs, |own| &mut own.outputs, |own| &mut own.batch];
    let padded =
        axes.into_iter().enumerate().filter(|_| exact.is_bound).filter_map(|(axis, of)| {
            let mut padded = geometry.clone();
            let channels = Some(of(&mut padded))
                .filter(|count| **count > ROUND_CHANNELS && !count.is_multiple_of(MANY_FACTORS))?;
            *channels = channels.next_multiple_of(ROUND_CHANNELS);
            let plan = plan(&padded, options, target)?;
            let cut = if plan.serial.inputs > 1 { 0 } else { 1 + usize::from(plan.transform.swap) };
            (plan.serial.rounds() > 1 && cut == axis).then_some((padded, plan))
        });
    let all = std::iter::once((geometry.clone(), exact.clone())).chain(padded);
    all.min_by_key(|(_, plan)| (plan.doublings(options.memory), plan.estimate))
}

//! The gradients that sum over each channel: `norm_param_gradients` and `norm_statistics_gradients`.

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::{DType, f16};

use super::{Activations, SumReplicas, Work, in_out, sum_replicas, temporary};
use crate::elementwise::lay_out;
use crate::layouts::{Pass, settle_for};
use crate::operands::apart_from;
use crate::params::params;
use crate::reduce::reduce_together;
use crate::{Map, Op, Out, ScaledAdd, regroup};

params! {
    /// The sums over each channel of w × dy and of dy, as one reduction.
    pub struct NormParamGradients {
        /// The whitened activations w, and dy.
        inputs as "in": [Tensor; 2],
    }
    optional {
        /// dgamma and dbeta.
        out: [Out; 2] = [Out::NEW; 2],
    }
}

params! {
    /// The gradient of whitening: inv_std × (dw − w × mean(w × dw) − mean(dw)).
    pub struct NormStatisticsGradients {
        /// The whitened activations w, their gradient dw, and inv_std for each channel.
        inputs as "in": [Tensor; 3],
    }
    optional {
        /// dx. A new one is laid out as w is.
        out: Out = Out::NEW,
        /// The batch that shares statistics, if that spans several replicas.
        norm_size: Option<u64> = None,
    }
}

/// Maps the activations as their gradient is, or if that is unmapped too, for `passes`.
pub(super) fn settle_both(graph: &mut Graph, acts: &Tensor, gradient: &Tensor, passes: &[Pass]) {
    if !graph.is_mapped(acts) && graph.is_mapped(gradient) {
        graph.offer_layout(acts, &graph.layout_of(gradient));
    }
    settle_for(graph, acts, passes);
}

/// `gradient` in the layout of the activations, which are mapped, if it is unmapped or that pays.
pub(super) fn regrouped(graph: &mut Graph, acts: Activations, gradient: &Tensor) -> Result<Tensor> {
    regroup(graph, gradient, acts.0)
}

/// Writes the sums of w × `gradient` and of `gradient` to `outs`.
fn sum_both(
    graph: &mut Graph,
    acts: Activations,
    gradient: &Tensor,
    scale: Option<f32>,
    outs: &[Tensor; 2],
) -> Result<()> {
    let product = graph.named("product", |graph| {
        Map::new([acts.0.clone(), gradient.clone()], "_1 * _2").build(graph)
    })?;
    reduce_together(
        graph,
        &[acts.sum(&product, scale, &outs[0]), acts.sum(gradient, scale, &outs[1])],
    )
    .map(drop)
}

impl Op for NormParamGradients {
    const NAME: &str = "norm_param_gradients";
    type Output = [Tensor; 2];

    fn add_steps(&self, graph: &mut Graph) -> Result<[Tensor; 2]> {
        let acts = Activations::check(&self.inputs[0])?;
        let dy = acts.alike(&self.inputs[1], "dy", 1)?;
        settle_both(graph, acts.0, &dy, &acts.passes(Work { sums: 2, broadcasts: 0, plain: 1 }));
        let dy = regrouped(graph, acts, &dy)?;
        let mut place =
            |place: usize| in_out(place, acts.place_channels(graph, &self.out[place], dy.dtype()));
        let outs = [place(0)?, place(1)?];
        sum_both(graph, acts, &dy, None, &outs).map(|()| outs)
    }
}

impl Op for NormStatisticsGradients {
    const NAME: &str = "norm_statistics_gradients";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        self.add_steps_with(graph, &mut sum_replicas)
    }
}

impl NormStatisticsGradients {
    /// As [`Op::build`], with another way to sum across replicas than `all_reduce`.
    pub fn build_with(&self, graph: &mut Graph, sum_replicas: SumReplicas) -> Result<Tensor> {
        crate::op::guarded(self, graph, |graph| self.add_steps_with(graph, sum_replicas))
    }

    fn add_steps_with(&self, graph: &mut Graph, sum_replicas: SumReplicas) -> Result<Tensor> {
        let [w, dw, inv_std] = &self.inputs;
        let acts = Activations::check(w)?;
        let (dw, inv_std) = (acts.alike(dw, "dw", 1)?, acts.per_channel(inv_std, "inv_std", 2)?);
        let (group, count) = acts.group(graph, self.norm_size)?;
        settle_both(graph, w, &dw, &acts.passes(Work { sums: 2, broadcasts: 3, plain: 3 }));
        let dw = regrouped(graph, acts, &dw)?;
        let dx = lay_out(graph, std::slice::from_ref(w), &self.out, (w.dtype(), w.shape()), &[])?;
        let inv_std = apart_from(graph, &inv_std, &dx)?;

        let (inside, after) = factors(count, w.dtype());
        let mut place = |name| acts.place_channels(graph, &temporary(graph, name), w.dtype());
        let mut sums = [place("sum_of_products")?, place("sum")?];
        sum_both(graph, acts, &dw, Some(inside), &sums)?;
        if group > 1 {
            let both = sum_replicas(graph, &Tensor::concat(&sums, 0)?, group)?;
            sums = [both.slice(0, ..acts.channels())?, both.slice(0, acts.channels()..)?];
        }
        let [of_products, of_gradients] = sums.map(|sum| acts.per_channel(&sum, "a sum", 0));

        // This comes before the copy, which may overwrite w.
        let along_w = graph.named("along_w", |graph| {
            Map::new([w.clone(), of_products?], "_1 * _2").build(graph)
        })?;
        graph.named("start", |graph| graph.copy(&dw, &dx))?;
        for (step, term) in
            [("less_mean", of_gradients?.broadcast_to(w.shape())?), ("less_along_w", along_w)]
        {
            graph.named(step, |graph| {
                ScaledAdd::new([dx.clone(), term]).scale(-after).out(&dx).build(graph)
            })?;
        }
        graph.named("scale", |graph| {
            Map::new([dx.clone(), inv_std], "_1 * _2").out(&dx).build(graph)
        })
    }
}

/// 1 / `count` as a factor inside the sums and one after them. All of it inside could make an f16
/// sum vanish, and all of it after could make one overflow.
fn factors(count: u64, dtype: DType) -> (f32, f32) {
    let whole = 1.0 / count.max(1) as f64;
    let after = whole.sqrt().sqrt() as f32;
    let after = if dtype == DType::F16 { f16::from_f32(after).to_f32() } else { after };
    ((whole / f64::from(after)) as f32, after)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_factors_make_one_over_the_count() {
        assert_eq!(factors(65_536, DType::F32), (2f32.powi(-12), 2f32.powi(-4)));
        let (inside, after) = factors(12_544, DType::F16);
        assert_eq!(f16::from_f32(after).to_f32(), after);
        assert!((inside * after * 12_544.0 - 1.0).abs() < 1e-6);
    }
}

//! `norm_statistics`.

use ipusim_codelets::inverse_std_deviation::{self as codelet, InverseStdDeviation};
use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, Graph, Tensor};
use ipusim_vertex::DType;
use ipusim_vertex::Declared;

use super::{Activations, SumReplicas, Work, in_out, sum_replicas, temporary};
use crate::layouts::settle_for;
use crate::operands::{apart_from, check_apart};
use crate::params::params;
use crate::reduce::reduce_together;
use crate::spread::{Spread, among_workers};
use crate::{Cast, Map, Op, Out};

params! {
    /// The mean of each channel, and 1 / √((variance + eps) × scale_var), over the n elements of
    /// all the other dimensions.
    pub struct NormStatistics {
        /// The activations: [batch, channels, …], of f32 or f16.
        input as "in": Tensor,
    }
    optional {
        /// mean and inv_std, of the activations' type. New ones are laid out to be broadcast.
        out: [Out; 2] = [Out::NEW; 2],
        /// Is added to the variance; 1e-5 by default.
        eps: f64 = 1e-5,
        /// Whether scale_var is n / (n − 1), and not 1; false by default.
        unbiased: bool = false,
        /// Whether the variance is the mean of (x − mean)², which takes a second pass, and not
        /// the mean of x² less mean²; false by default.
        stable: bool = false,
        /// The type of the mean of the squares; f32 by default.
        partials: DType = DType::F32,
        /// The batch that shares statistics, if that spans several replicas.
        norm_size: Option<u64> = None,
    }
}

impl Op for NormStatistics {
    const NAME: &str = "norm_statistics";
    type Output = [Tensor; 2];

    fn add_steps(&self, graph: &mut Graph) -> Result<[Tensor; 2]> {
        self.add_steps_with(graph, &mut sum_replicas)
    }
}

impl NormStatistics {
    /// As [`Op::build`], with another way to sum across replicas than `all_reduce`.
    pub fn build_with(&self, graph: &mut Graph, sum_replicas: SumReplicas) -> Result<[Tensor; 2]> {
        crate::op::guarded(self, graph, |graph| self.add_steps_with(graph, sum_replicas))
    }

    fn add_steps_with(&self, graph: &mut Graph, sum_replicas: SumReplicas) -> Result<[Tensor; 2]> {
        let (acts, dtype) = (Activations::check(&self.input)?, self.input.dtype());
        if !codelet::TYPES.contains(&[dtype, self.partials, dtype]) {
            let error =
                diagnostic!(BadType, "{dtype} activations cannot have {} partials", self.partials);
            return Err(error
                .with_help("partials are floats, at least as wide as the activations")
                .in_key("partials"));
        }
        let (group, count) = acts.group(graph, self.norm_size)?;
        let work = Work { sums: 2, broadcasts: self.stable.into(), plain: 0 };
        settle_for(graph, &self.input, &acts.passes(work));
        let mean = in_out(0, acts.place_channels(graph, &self.out[0], dtype))?;
        let like_mean = |graph: &mut Graph, out: &Out, dtype| {
            out.place(graph, dtype, mean.shape(), |graph| graph.layout_of(&mean))
        };
        let inv_std = in_out(1, like_mean(graph, &self.out[1], dtype))?;
        check_apart(graph, &self.out).map_err(|error| error.in_key("out"))?;
        let power = like_mean(graph, &temporary(graph, "power"), self.partials)?;

        // Each replica scales by the whole group's count, so the group's result is a plain sum.
        let scale = Some(1.0 / count.max(1) as f32);
        let own_mean = if group > 1 {
            like_mean(graph, &temporary(graph, "own_mean"), self.partials)?
        } else {
            mean.clone()
        };
        let squares =
            |terms: &Tensor| acts.sum(terms, scale, &power).operation(Operation::SquareAdd);
        let mut whole_group = |graph: &mut Graph, own: &Tensor| {
            if group > 1 { sum_replicas(graph, own, group) } else { Ok(own.clone()) }
        };
        let finish_mean = |graph: &mut Graph, sum: &Tensor| {
            if group > 1 {
                graph.named("mean", |graph| Cast::new(sum).out(&mean).build(graph)).map(drop)
            } else {
                Ok(())
            }
        };

        let (sum, power) = if self.stable {
            let input = apart_from(graph, &self.input, &mean)?;
            let sum = graph.named("mean", |graph| {
                reduce_together(graph, &[acts.sum(&input, scale, &own_mean)])?;
                whole_group(graph, &own_mean)
            })?;
            finish_mean(graph, &sum)?;
            let centre = Map::new([input, acts.per_channel(&mean, "mean", 0)?], "_1 - _2");
            let centred = graph.named("centre", |graph| centre.build(graph))?;
            let power = graph.named("power", |graph| {
                reduce_together(graph, &[squares(&centred)])?;
                whole_group(graph, &power)
            })?;
            (mean.clone(), power)
        } else {
            reduce_together(
                graph,
                &[acts.sum(&self.input, scale, &own_mean), squares(&self.input)],
            )?;
            if group > 1 {
                let both = whole_group(graph, &Tensor::concat(&[own_mean, power.clone()], 0)?)?;
                let sum = both.slice(0, ..mean.len())?;
                finish_mean(graph, &sum)?;
                (sum, both.slice(0, mean.len()..)?)
            } else {
                (own_mean, power)
            }
        };
        let scale_var =
            if self.unbiased && count > 1 { count as f64 / (count - 1) as f64 } else { 1.0 };
        self.invert(graph, [&sum, &power, &inv_std], scale_var as f32)?;
        Ok([mean, inv_std])
    }

    fn invert(&self, graph: &mut Graph, tensors: [&Tensor; 3], scale_var: f32) -> Result<()> {
        let ([mean, power, out], inv_std) = (tensors.map(Tensor::dtype), tensors[2]);
        let arguments = [mean.name(), power.name(), out.name(), &self.stable.to_string()];
        let member = InverseStdDeviation::<f32, f32, f32>::family().member(&arguments);
        let vertex = CodeletRef::shared(member.expect("the types were checked"));
        tensors.into_iter().for_each(|tensor| graph.settle(tensor));
        let (mut set, spread) = (graph.new_compute_set("inv_std"), Spread::over(graph, inv_std));
        let operands = tensors.map(|tensor| spread.operand(graph, tensor));
        for stretches in spread.tiles() {
            for portions in among_workers(graph, inv_std, stretches, out.vector_width()) {
                let [means, powers, outs] =
                    operands.each_ref().map(|operand| operand.edges(&mut set, &portions));
                let vertex = set
                    .vertex(&vertex, stretches[0].tile)
                    .edges("mean", means)
                    .edges("power", powers);
                vertex
                    .edges("inv_std", outs)
                    .state("eps", self.eps as f32)
                    .state("scale_var", scale_var)
                    .add()?;
            }
        }
        graph.execute(set).map(drop)
    }
}

//! The ops that apply a value for each channel: `norm_whiten`, `normalise` and `norm_gradients`.

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};

use super::{Activations, Work};
use crate::elementwise::{lay_out, without_repeats};
use crate::operands::apart_from;
use crate::params::params;
use crate::{Map, Op, Out};

params! {
    /// (x − mean) × inv_std, in two compute sets, rounding after each.
    pub struct NormWhiten {
        /// x, and for each channel mean and inv_std.
        inputs as "in": [Tensor; 3],
    }
    optional {
        /// The whitened activations. New ones are laid out as x is.
        out: Out = Out::NEW,
    }
}

params! {
    /// w × gamma + beta, in two compute sets, rounding after each.
    pub struct Normalise {
        /// The whitened activations w, and for each channel gamma and beta.
        inputs as "in": [Tensor; 3],
    }
    optional {
        /// The result. A new one is laid out as w is.
        out: Out = Out::NEW,
    }
}

params! {
    /// dy × gamma: the gradient of `normalise` with respect to the whitened activations.
    pub struct NormGradients {
        /// dy, and for each channel gamma.
        inputs as "in": [Tensor; 2],
    }
    optional {
        /// dw. A new one is laid out as dy is.
        out: Out = Out::NEW,
    }
}

/// The name of an operand, the name of the step that applies it, and that step's operator.
type Application = (&'static str, &'static str, char);

/// Applies `inputs[1..]` in turn to `inputs[0]`.
fn apply(graph: &mut Graph, inputs: &[Tensor], steps: &[Application], out: &Out) -> Result<Tensor> {
    let acts = Activations::check(&inputs[0])?;
    let operands = steps
        .iter()
        .enumerate()
        .map(|(step, (name, ..))| acts.per_channel(&inputs[step + 1], name, step + 1));
    let mut operands = operands.collect::<Result<Vec<_>>>()?;
    let (dtype, shape) = (acts.0.dtype(), acts.0.shape());
    let passes = acts.passes(Work { broadcasts: steps.len(), ..Work::default() });
    let out = lay_out(graph, &[without_repeats(acts.0)?], out, (dtype, shape), &passes)?;
    for (step, operand) in operands.iter_mut().enumerate() {
        if !graph.is_mapped(operand) {
            graph.offer_layout(operand, &graph.broadcast_layout(&out, 1, dtype));
        }
        if step > 0 {
            *operand = apart_from(graph, operand, &out)?;
        }
    }
    let mut value = inputs[0].clone();
    for (operand, (_, step, operator)) in operands.into_iter().zip(steps) {
        let map = Map::new([value, operand], format!("_1 {operator} _2")).out(&out);
        value = graph.named(step, |graph| map.build(graph))?;
    }
    Ok(value)
}

impl Op for NormWhiten {
    const NAME: &str = "norm_whiten";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        apply(graph, &self.inputs, &[("mean", "centre", '-'), ("inv_std", "scale", '*')], &self.out)
    }
}

impl Op for Normalise {
    const NAME: &str = "normalise";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        apply(graph, &self.inputs, &[("gamma", "scale", '*'), ("beta", "shift", '+')], &self.out)
    }
}

impl Op for NormGradients {
    const NAME: &str = "norm_gradients";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        apply(graph, &self.inputs, &[("gamma", "", '*')], &self.out)
    }
}

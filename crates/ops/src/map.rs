//! `map`.

mod rows;
mod vertices;

use std::sync::Arc;

use ipusim_codelets::expression::Expression;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::elementwise::{lay_out, without_repeats};
use crate::layouts::{Pass, moving};
use crate::operands::unaliased;
use crate::params::params;
use crate::regroup::regrouped_for;
use crate::spread::execute_over;
use crate::{Op, Out};

params! {
    /// Evaluates an expression for each element, with NumPy's broadcasting, in one compute set.
    pub struct Map {
        /// The operands `_1`, `_2` and so on.
        inputs as "in": Vec<Tensor>,
        /// Made of operands, numbers, `+ - * / %`, comparisons, `&& || !`, `abs sign square sqrt
        /// rsqrt exp log tanh sigmoid erf gelu relu sin cos floor ceil round pow min max clamp`,
        /// `select(condition, then, else)`, and casts such as `f32(_1)`. An operator's arguments
        /// have one type, and a number takes its neighbour's.
        expr: String,
    }
    optional {
        /// The result. A new one is laid out as an operand of its size is.
        out: Out = Out::NEW,
    }
}

impl Op for Map {
    const NAME: &str = "map";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let types: Vec<DType> = self.inputs.iter().map(Tensor::dtype).collect();
        let expression = Expression::compile(&self.expr, &types, self.out.dtype(None))
            .map_err(|error| error.in_key("expr"))?;
        let shape = match self.out.existing() {
            Some(out) if self.inputs.is_empty() => out.shape().to_vec(),
            _ => broadcast_shape(&self.inputs).map_err(|error| error.in_key("in"))?,
        };
        let inputs = self.inputs.iter().map(without_repeats).collect::<Result<Vec<_>>>()?;
        let expression = Arc::new(expression);
        let dims = inputs.iter().map(|input| moving(input.shape(), &shape));
        let passes = [Pass::Map(expression.clone(), dims.collect())];
        let out = lay_out(graph, &inputs, &self.out, (expression.dtype(), &shape), &passes)?;
        if out.is_empty() {
            return Ok(out);
        }

        let (mut operands, mut in_place) = (Vec::new(), false);
        for (index, mut input) in inputs.into_iter().enumerate() {
            if expression.uses(index) {
                input = regrouped_for(graph, &input, &out)?;
                input = unaliased(graph, &input, &out)?;
                in_place |= input.overlaps(&out);
            }
            operands.push(input.broadcast_to(&shape)?);
        }
        execute_over(graph, &out, move |graph, set, out| {
            vertices::add(graph, set, expression.clone(), &operands, out, in_place)
        })?;
        Ok(out)
    }
}

impl Map {
    /// As [`Op::build`], for one whole tensor that is unmapped and a new `out`. Both are left for
    /// the op that reads the result to lay out.
    #[doc(hidden)]
    pub fn build_unmapped(&self, graph: &mut Graph) -> Result<Tensor> {
        let (input, inputs) = (&self.inputs[0], self.inputs.clone());
        let expression = Arc::new(Expression::compile(&self.expr, &[input.dtype()], None)?);
        let out = graph.tensor(self.out.name(graph), expression.dtype(), input.shape())?;
        graph.map(input, ipusim_graph::Map::Like(out.clone()))?;
        execute_over(graph, &out, move |graph, set, out| {
            vertices::add(graph, set, expression.clone(), &inputs, out, false)
        })?;
        Ok(out)
    }
}

/// The shape that NumPy would broadcast `tensors` to.
fn broadcast_shape(tensors: &[Tensor]) -> Result<Vec<u64>> {
    let mut shape = vec![1; tensors.iter().map(Tensor::rank).max().unwrap_or(0)];
    for (index, tensor) in tensors.iter().enumerate() {
        let mut pairs = shape.iter().rev().zip(tensor.shape().iter().rev());
        if pairs.any(|(&so_far, &own)| so_far != own && so_far != 1 && own != 1) {
            let rank = tensors[..index].iter().map(Tensor::rank).max().unwrap_or(0);
            let (own, others) = (tensor.shape(), &shape[shape.len() - rank..]);
            return Err(diagnostic!(BadShape, "cannot broadcast {others:?} and {own:?} together")
                .with_help("counted from the last, dimensions must be equal, or one of them 1")
                .in_key(index));
        }
        let pairs = shape.iter_mut().rev().zip(tensor.shape().iter().rev());
        pairs.filter(|&(_, &own)| own != 1).for_each(|(so_far, &own)| *so_far = own);
    }
    Ok(shape)
}

//! `map`.

mod rows;
mod vertices;

use std::sync::Arc;

use ipusim_codelets::expression::Expression;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::operands::unaliased;
use crate::params::params;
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

    fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        let types: Vec<DType> = self.inputs.iter().map(Tensor::dtype).collect();
        let expression = Expression::compile(&self.expr, &types, self.out.dtype(None))
            .map_err(|error| error.in_key("expr"))?;
        let shape = match self.out.existing() {
            Some(out) if self.inputs.is_empty() => out.shape().to_vec(),
            _ => broadcast_shape(&self.inputs).map_err(|error| error.in_key("in"))?,
        };
        let inputs = self.inputs.iter().map(without_repeats).collect::<Result<Vec<_>>>()?;
        let out = lay_out(graph, &inputs, &self.out, expression.dtype(), &shape)?;
        if out.is_empty() {
            return Ok(out);
        }

        let (mut operands, mut in_place) = (Vec::new(), false);
        for (index, mut input) in inputs.into_iter().enumerate() {
            if expression.uses(index) {
                input = unaliased(graph, &input, &out)?;
                in_place |= input.overlaps(&out);
            }
            operands.push(input.broadcast_to(&shape)?);
        }
        let expression = Arc::new(expression);
        execute_over(graph, &out, move |graph, set, out| {
            vertices::add(graph, set, expression.clone(), &operands, out, in_place)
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

/// `tensor` with one entry of each dimension along which it is broadcast.
pub(crate) fn without_repeats(tensor: &Tensor) -> Result<Tensor> {
    let mut dims = (0..tensor.rank()).filter(|&dim| tensor.view().repeats_along(dim));
    dims.try_fold(tensor.clone(), |tensor, dim| tensor.slice(dim, 0..1))
}

/// Demands that the two operands of a step have one shape.
pub(crate) fn check_same_shape([first, second]: &[Tensor; 2]) -> Result<()> {
    if first.shape() == second.shape() {
        return Ok(());
    }
    let (first, second) = (first.shape(), second.shape());
    Err(diagnostic!(BadShape, "the operands have the shapes {first:?} and {second:?}")
        .with_help("give them one shape; a view such as `x.broadcast_to(…)` can repeat the smaller")
        .in_key("in"))
}

/// Places the output of element-wise work, and maps `inputs`, which broadcast to `shape`. Whatever
/// is unmapped follows the output, and that follows the operand that is spread the widest.
pub(crate) fn lay_out(
    graph: &mut Graph,
    inputs: &[Tensor],
    out: &Out,
    dtype: DType,
    shape: &[u64],
) -> Result<Tensor> {
    let like_an_operand = |graph: &mut Graph| {
        let len = shape.iter().product();
        let leaders = inputs.iter().filter(|input| input.len() == len && graph.is_mapped(input));
        let widest =
            leaders.rev().map(|input| graph.layout_of(input)).max_by_key(|l| l.blocks().len());
        widest.unwrap_or_else(|| graph.linear_layout(dtype, len))
    };
    let out =
        out.place(graph, dtype, shape, like_an_operand).map_err(|error| error.in_key("out"))?;
    for input in inputs {
        if out.is_empty() || graph.is_mapped(input) {
            continue;
        }
        // A short vector is sent in fewer pieces, and no later, from a few tiles than from many.
        let is_long = input.len() > out.len() / u64::from(graph.num_tiles());
        let along = input.shape().iter().position(|&len| is_long && len > 1 && len == input.len());
        let layout = match along {
            _ if input.len() == out.len() => graph.layout_of(&out),
            Some(dim) => {
                graph.broadcast_layout(&out, out.rank() - input.rank() + dim, input.dtype())
            }
            None => graph.linear_layout(input.dtype(), input.len()),
        };
        graph.offer_layout(input, &layout);
    }
    Ok(out)
}

//! The operands and the output of any op that works element by element.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::Out;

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

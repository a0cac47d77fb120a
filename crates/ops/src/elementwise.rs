//! The operands and the output of any op that works element by element.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::Out;
use crate::layouts::{Pass, layout_for};

/// A broadcast operand is sent in fewer messages, and no later, if it is not cut finer than this
/// many bytes.
const LEAST_MESSAGE: u64 = 128;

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
/// is unmapped follows the output. That follows the operand that is spread the widest, or if none
/// is mapped, suits the `passes` that the op makes.
pub(crate) fn lay_out(
    graph: &mut Graph,
    inputs: &[Tensor],
    out: &Out,
    (dtype, shape): (DType, &[u64]),
    passes: &[Pass],
) -> Result<Tensor> {
    let like_an_operand = |graph: &mut Graph| {
        let len = shape.iter().product();
        // A join of mapped and unmapped tensors stays where its mapped parts are.
        let has_mapped_part = |input: &Tensor| {
            graph.is_mapped(input)
                || graph.stored_under(input).iter().any(|&id| graph.def(id).layout().is_some())
        };
        let leaders =
            Vec::from_iter(inputs.iter().filter(|x| x.len() == len && has_mapped_part(x)));
        leaders.iter().for_each(|leader| graph.settle(leader));
        let widest = leaders
            .into_iter()
            .rev()
            .map(|input| graph.layout_of(input))
            .max_by_key(|l| l.blocks().len());
        widest.unwrap_or_else(|| layout_for(graph, dtype, shape, passes))
    };
    let out =
        out.place(graph, dtype, shape, like_an_operand).map_err(|error| error.in_key("out"))?;
    for input in inputs {
        if out.is_empty() || graph.is_mapped(input) {
            continue;
        }
        let layout = match input.len() {
            len if len == out.len() => graph.layout_of(&out),
            1 => graph.linear_layout(input.dtype(), 1),
            _ => {
                let own = [&vec![1; shape.len() - input.rank()], input.shape()].concat();
                graph.layout_across(&out, &own, input.dtype(), LEAST_MESSAGE / input.dtype().size())
            }
        };
        graph.offer_layout(input, &layout);
    }
    Ok(out)
}

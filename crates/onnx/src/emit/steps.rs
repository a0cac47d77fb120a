//! The op that carries out each primitive.

use ipusim_diagnostic::Result;
use ipusim_graph::{Graph, Map, Tensor};
use ipusim_ops::{self as ops, ConvKind, Op as _, Out, Pass, Scale};
use ipusim_region::Slice;

use crate::net::{Op, Value};

/// `node` as a view of its arguments, if it needs no step.
pub fn view(node: Value, args: &[Tensor]) -> Option<Result<Tensor>> {
    Some(match node.op {
        Op::Reshape => args[0].reshape(&node.shape),
        Op::Transpose(ref order) => args[0].transpose(order),
        Op::Broadcast => args[0].broadcast_to(&node.shape),
        Op::Concat(dim) => Tensor::concat(args, dim),
        Op::Slice { dim, start, step } => {
            let stop = start as i64 + (node.shape[dim] as i64 - 1) * step + step.signum();
            args[0].slice(dim, Slice::new(Some(start as i64), (stop >= 0).then_some(stop), step))
        }
        _ => return None,
    })
}

/// Gives an op the keys of a window.
macro_rules! sliding {
    ($op:expr, $window:ident) => {
        ($op.stride(&*$window.stride).dilation(&*$window.dilation))
            .padding_lower(&*$window.lower)
            .padding_upper(&*$window.upper)
    };
}

/// Adds the steps of `node`, which is no view and is not element-wise.
pub fn build(
    graph: &mut Graph,
    node: Value,
    args: &[Tensor],
    out: Out,
    available_memory: Option<f64>,
) -> Result<Tensor> {
    let memory = available_memory.unwrap_or(ops::AVAILABLE_MEMORY);
    let pair = || [args[0].clone(), args[1].clone()];
    let triple = || [args[0].clone(), args[1].clone(), args[2].clone()];
    let result = match node.op {
        Op::Filled(word) => {
            let filled = graph.tensor(node.title(), node.dtype()?, &node.shape)?;
            if let Some(like) = args.first() {
                graph.settle(like);
                graph.map(&filled, Map::Like(like.clone()))?;
            }
            let number = super::constants::on_device(node, node, word)?;
            graph.named("fill", |graph| ops::Fill::new(number).out(filled).build_once(graph))
        }
        Op::Reduce { operation, ref dims, scale } => {
            let dims = Vec::from_iter(dims.iter().map(|&dim| dim as i64));
            let reduce = ops::Reduce::new(&args[0], dims).operation(operation).dtype(node.dtype()?);
            reduce
                .scale((scale != 1.0).then_some(Scale::Number(scale as f32)))
                .out(out)
                .build_once(graph)
        }
        Op::Gather(dim) => ops::Gather::new(pair()).dim(dim as i64).out(out).build_once(graph),
        Op::ScatterAdd(dim) => {
            ops::ScatterAdd::new(pair(), &args[2]).dim(dim as i64).build_once(graph)
        }
        Op::Softmax { dim, log: false } => {
            ops::Softmax::new(&args[0]).dim(dim as i64).out(out).build_once(graph)
        }
        Op::Softmax { dim, log: true } => {
            ops::LogSoftmax::new(&args[0]).dim(dim as i64).out(out).build_once(graph)
        }
        Op::ArgReduce { dim, least: false, last } => {
            ops::ArgMax::new(&args[0]).dim(dim as i64).last(last).out(out).build_once(graph)
        }
        Op::ArgReduce { dim, least: true, last } => {
            ops::ArgMin::new(&args[0]).dim(dim as i64).last(last).out(out).build_once(graph)
        }
        Op::Matmul(pass) => {
            ops::Matmul::new(pair()).pass(pass).available_memory(memory).out(out).build_once(graph)
        }
        Op::Conv(ConvKind::Forward, ref window) => {
            let conv = ops::Conv::new(pair()).pass(node.needs_grad.then_some(Pass::TrainingFwd));
            sliding!(conv, window)
                .groups(window.groups)
                .available_memory(memory)
                .out(out)
                .build_once(graph)
        }
        Op::Conv(ConvKind::InputGrad, ref window) => {
            let conv = ops::ConvInputGrad::new(pair(), &node.shape[2..]);
            sliding!(conv, window)
                .groups(window.groups)
                .available_memory(memory)
                .out(out)
                .build_once(graph)
        }
        Op::Conv(_, ref window) => {
            let conv = ops::ConvWeightGrad::new(pair(), &*window.kernel);
            sliding!(conv, window)
                .groups(window.groups)
                .available_memory(memory)
                .out(out)
                .build_once(graph)
        }
        Op::Pool(kind, ref window) => {
            let pool = ops::Pool::new(&args[0], kind, &*window.kernel);
            sliding!(pool, window).count_padding(window.count_padding).out(out).build_once(graph)
        }
        Op::PoolGrad(kind, ref window) => {
            let pool = ops::PoolGrad::new(triple(), kind, &*window.kernel);
            sliding!(pool, window).count_padding(window.count_padding).out(out).build_once(graph)
        }
        Op::Statistics { eps } => {
            let statistics = ops::NormStatistics::new(&args[0]).eps(eps).stable(true);
            Tensor::concat(&graph.named("statistics", |graph| statistics.build_once(graph))?, 0)
        }
        Op::WhitenGrad => ops::NormStatisticsGradients::new(triple()).out(out).build_once(graph),
        _ => unreachable!("it needs no step of its own"),
    };
    result?.reshape(&node.shape)
}

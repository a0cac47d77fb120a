//! The op that carries out each primitive.

use ipusim_diagnostic::{Code, Result};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Map, Tensor};
use ipusim_ops::{self as ops, ConvKind, Op as _, Out, Pass, Scale};
use ipusim_region::Slice;
use ipusim_vertex::DType;

use crate::Options;
use crate::net::{Distribution, Op, Value};

/// The keys that every convolution and matmul of a model gets.
#[derive(Clone, Copy)]
pub struct Planning {
    available_memory: f64,
    partials: DType,
}

impl Planning {
    pub fn new(options: &Options) -> Result<Self> {
        let available_memory = options.available_memory.unwrap_or(ops::AVAILABLE_MEMORY);
        Ok(Self { available_memory, partials: options.partials_type()? })
    }

    /// An op warns when it cannot use narrow partials. Once is enough for a model.
    fn partials_for(self, graph: &Graph, operands: DType) -> DType {
        let has_warned = || graph.warnings().iter().any(|x| x.code == Code::AccumulatorIgnored);
        if operands == DType::F32 && has_warned() { DType::F32 } else { self.partials }
    }
}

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

/// Adds the steps of `node`, which is no view and is not element-wise. Gives its result, and then
/// any further ones.
pub fn build(
    graph: &mut Graph,
    node: Value,
    args: &[Tensor],
    out: Out,
    planning: Planning,
) -> Result<Vec<Tensor>> {
    match node.op {
        Op::TopK { dim, least } => {
            let top = ops::TopK::new(&args[0], node.shape[dim]).dim(dim as i64).largest(!least);
            top.out([Out::NEW, out])
                .build_once(graph)
                .map(|[values, indices]| vec![indices, values])
        }
        Op::Recurrent(ref layer) => {
            let partials = planning.partials_for(graph, node.dtype()?);
            super::recurrent::build(graph, layer, args, (partials, planning.available_memory))
        }
        _ => build_single(graph, node, args, out, planning).map(|result| vec![result]),
    }
}

/// A tensor for `node`, laid out as `like` if there is one.
fn tensor_like(graph: &mut Graph, node: Value, like: Option<&Tensor>) -> Result<Tensor> {
    let tensor = graph.tensor(node.title(), node.dtype()?, &node.shape)?;
    if let Some(like) = like {
        graph.settle(like);
        graph.map(&tensor, Map::Like(like.clone()))?;
    }
    Ok(tensor)
}

fn build_single(
    graph: &mut Graph,
    node: Value,
    args: &[Tensor],
    out: Out,
    planning: Planning,
) -> Result<Tensor> {
    let (memory, partials) =
        (planning.available_memory, planning.partials_for(graph, node.dtype()?));
    let pair = || [args[0].clone(), args[1].clone()];
    let triple = || [args[0].clone(), args[1].clone(), args[2].clone()];
    let result = match node.op {
        Op::Filled(word) => {
            let filled = tensor_like(graph, node, args.first())?;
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
        Op::Gather(dim) => ops::Gather::new(pair())
            .dim(dim as i64)
            .available_memory(memory)
            .out(out)
            .build_once(graph),
        Op::Scatter { dim, combine } => {
            let table = match out.existing() {
                Some(table) => table.clone(),
                None => {
                    let copy = graph.tensor(node.title(), node.dtype()?, &node.shape)?;
                    graph.named("copy", |graph| graph.copy(&args[2], &copy)).map(|()| copy)?
                }
            };
            let (inputs, dim) = (pair(), dim as i64);
            match combine {
                None => ops::ScatterAdd::new(inputs, table)
                    .dim(dim)
                    .available_memory(memory)
                    .build_once(graph),
                Some(combine) => ops::Scatter::new(inputs, table)
                    .dim(dim)
                    .operation(combine)
                    .available_memory(memory)
                    .build_once(graph),
            }
        }
        Op::Cast => ops::Cast::new(&args[0]).dtype(node.dtype()?).out(out).build_once(graph),
        Op::CumSum { dim, exclusive, reverse } => {
            let sums = ops::Cumsum::new(&args[0]).dim(dim as i64).exclusive(exclusive);
            sums.reverse(reverse).out(out).build_once(graph)
        }
        Op::Random { distribution, has_seed } => {
            let drawn = tensor_like(graph, node, args.get(usize::from(has_seed)))?;
            let random = ops::Random::new().seed(has_seed.then(|| args[0].clone())).out(drawn);
            let random = match distribution {
                Distribution::Uniform(bounds) => random.uniform(bounds),
                Distribution::Normal(moments) => random.normal(moments),
                Distribution::Bernoulli(chance) => random.bernoulli(chance),
            };
            random.build_once(graph)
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
        Op::Matmul(pass) => ops::Matmul::new(pair())
            .pass(pass)
            .partials(partials)
            .available_memory(memory)
            .out(out)
            .build_once(graph),
        Op::Conv(ConvKind::Forward, ref window) => {
            let conv = ops::Conv::new(pair()).pass(node.needs_grad.then_some(Pass::TrainingFwd));
            sliding!(conv, window)
                .groups(window.groups)
                .partials(partials)
                .available_memory(memory)
                .out(out)
                .build_once(graph)
        }
        Op::Conv(ConvKind::InputGrad, ref window) => {
            let conv = ops::ConvInputGrad::new(pair(), &node.shape[2..]);
            sliding!(conv, window)
                .groups(window.groups)
                .partials(partials)
                .available_memory(memory)
                .out(out)
                .build_once(graph)
        }
        Op::Conv(_, ref window) => {
            let conv = ops::ConvWeightGrad::new(pair(), &*window.kernel);
            sliding!(conv, window)
                .groups(window.groups)
                .partials(partials)
                .available_memory(memory)
                .out(out)
                .build_once(graph)
        }
        Op::Pool(kind, ref window) => {
            let pool = ops::Pool::new(&args[0], kind, &*window.kernel);
            sliding!(pool, window).count_padding(window.count_padding).out(out).build_once(graph)
        }
        Op::PoolGrad(kind, ref window) => {
            let pool = ops::PoolGrad::new(triple(), kind, &*window.kernel).ties(ops::Ties::First);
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

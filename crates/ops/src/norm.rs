//! Normalisation. Activations are [batch, channels, …], and statistics are per channel.

mod apply;
mod gradients;
mod layers;
mod statistics;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::layouts::{Dims, Pass};
use crate::operands::reshaped;
use crate::{AllReduce, Op, Operation, Out, Reduce, Scale};
pub use apply::{NormGradients, NormWhiten, Normalise};
pub use gradients::{NormParamGradients, NormStatisticsGradients};
pub use layers::{BatchNorm, BatchNormGrad, GroupNorm, GroupNormGrad, LayerNorm, LayerNormGrad};
pub use statistics::NormStatistics;

/// Sums a tensor over each group of so many consecutive replicas, and gives the sums.
pub type SumReplicas<'a> = &'a mut dyn FnMut(&mut Graph, &Tensor, u64) -> Result<Tensor>;

fn sum_replicas(graph: &mut Graph, values: &Tensor, group_size: u64) -> Result<Tensor> {
    AllReduce::new(values).group_size(group_size).add_to(graph)
}

/// Activations that have passed their checks.
#[derive(Clone, Copy)]
struct Activations<'a>(&'a Tensor);

impl<'a> Activations<'a> {
    fn check(tensor: &'a Tensor) -> Result<Self> {
        let error = if tensor.rank() < 2 {
            diagnostic!(BadShape, "activations are [batch, channels, …], not {:?}", tensor.shape())
        } else if !tensor.dtype().is_float() {
            diagnostic!(BadType, "activations are f32 or f16, not {}", tensor.dtype())
        } else {
            return Ok(Self(tensor));
        };
        Err(error.in_key("in"))
    }

    fn channels(self) -> u64 {
        self.0.shape()[1]
    }

    /// The passes that do `work` with a value for each channel.
    fn passes(self, work: Work) -> Vec<Pass> {
        work.passes(self.0.dtype(), &(0..self.0.rank()).map(|dim| dim == 1).collect())
    }

    /// Input `place` of the step, which has a value for each channel, in a shape that broadcasts.
    fn per_channel(self, tensor: &Tensor, name: &str, place: usize) -> Result<Tensor> {
        let shape: Vec<u64> =
            (1..self.0.rank()).map(|dim| if dim == 1 { self.channels() } else { 1 }).collect();
        reshaped(tensor, name, self.0.dtype(), &shape)
            .map_err(|error| error.in_key(place).in_key("in"))
    }

    /// Input `place` of the step, which has a value for each activation.
    fn alike(self, tensor: &Tensor, name: &str, place: usize) -> Result<Tensor> {
        reshaped(tensor, name, self.0.dtype(), self.0.shape())
            .map_err(|error| error.in_key(place).in_key("in"))
    }

    /// The vector to write a value for each channel to. The activations must be mapped.
    fn place_channels(self, graph: &mut Graph, out: &Out, dtype: DType) -> Result<Tensor> {
        out.place(graph, dtype, &[self.channels()], |graph| {
            graph.broadcast_layout(self.0, 1, self.0.dtype())
        })
    }

    /// A reduction of `terms`, which are shaped like the activations, to each channel.
    fn sum(self, terms: &Tensor, scale: Option<f32>, out: &Tensor) -> Reduce {
        let dims: Vec<i64> = (0..self.0.rank() as i64).filter(|&dim| dim != 1).collect();
        Reduce::new(terms, dims).scale(scale.map(Scale::Number)).out(out)
    }

    /// The replicas that share statistics, and the elements of a channel on all of them.
    fn group(self, graph: &Graph, norm_size: Option<u64>) -> Result<(u64, u64)> {
        let (batch, replicas) = (self.0.shape()[0], u64::from(graph.replicas()));
        let size = norm_size.filter(|&size| size > batch && batch > 0).unwrap_or(batch);
        let group = size.checked_div(batch).unwrap_or(1);
        let error = if size != group * batch {
            diagnostic!(
                BadValue,
                "`norm_size` is {size}, which is no multiple of a replica's batch of {batch}"
            )
        } else if !replicas.is_multiple_of(group) {
            diagnostic!(
                BadValue,
                "a `norm_size` of {size} takes groups of {group} replicas, but there are {replicas}"
            )
        } else {
            return Ok((group, size * self.0.shape()[2..].iter().product::<u64>()));
        };
        Err(error.in_key("norm_size"))
    }
}

/// How many passes of each kind an op makes over the activations.
#[derive(Clone, Copy, Default)]
struct Work {
    /// Reductions to a vector.
    sums: usize,
    /// Element-wise steps with such a vector.
    broadcasts: usize,
    /// Element-wise steps with whole tensors only.
    plain: usize,
}

impl Work {
    /// The passes, for vectors that move along `dims`.
    fn passes(self, dtype: DType, dims: &Dims) -> Vec<Pass> {
        let all = dims.iter().map(|_| true).collect();
        let product = |other| Pass::map("_1 * _2", [(dtype, &all), (dtype, other)]);
        let sums = vec![Pass::Reduce(Operation::Add, dtype, dims.clone()); self.sums];
        [sums, vec![product(dims); self.broadcasts], vec![product(&all); self.plain]].concat()
    }
}

/// A result that an op needs only for a while.
fn temporary(graph: &Graph, name: &str) -> Out {
    Out::New(Some(graph.label(name)))
}

/// Blames output `place` of the step.
fn in_out<T>(place: usize, result: Result<T>) -> Result<T> {
    result.map_err(|error| error.in_key(place).in_key("out"))
}

//! Whole layers: batch, group and layer normalisation, and their gradients.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use super::{
    Activations, NormGradients, NormParamGradients, NormStatistics, NormStatisticsGradients,
    NormWhiten, Normalise, Work, in_out,
};
use crate::layouts::{Dims, Pass, settle_for};
use crate::operands::{apart_from, check_apart, reshaped};
use crate::params::params;
use crate::{Op, Out};

/// Which elements share statistics.
#[derive(Clone, Copy)]
enum Sharing {
    /// A channel, over the whole batch.
    Batch,
    /// One of so many groups of adjacent channels, in one sample.
    Groups(u64),
}

impl Sharing {
    /// `tensor`, which is shaped like the activations, with a channel for each statistic.
    fn view(self, tensor: &Tensor) -> Result<Tensor> {
        let Self::Groups(groups) = self else { return Ok(tensor.clone()) };
        let (batch, channels) = (tensor.shape()[0], tensor.shape()[1]);
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(diagnostic!(BadValue, "{channels} channels do not make {groups} groups")
                .in_key("groups"));
        }
        let field: u64 = tensor.shape()[2..].iter().product();
        tensor.reshape(&[1, batch.saturating_mul(groups), channels / groups * field])
    }

    /// `acts` as [batch, groups, channels of a group, field], and a layer's passes over that. The
    /// first `work` has a value for each statistic, and the second one for each channel.
    fn passes(self, acts: &Tensor, work: [Work; 2]) -> Result<(Tensor, Vec<Pass>)> {
        let (groups, statistics) = match self {
            Self::Batch => (1, [false, true, true, false]),
            Self::Groups(groups) => (groups, [true, true, false, false]),
        };
        let (shape, channels) = (acts.shape(), [false, true, true, false]);
        let view =
            acts.reshape(&[shape[0], groups, shape[1] / groups, shape[2..].iter().product()])?;
        let each = [statistics, channels].into_iter().zip(work);
        let each =
            each.flat_map(|(dims, work)| work.passes(acts.dtype(), &Dims::from_slice(&dims)));
        Ok((view, each.collect()))
    }

    /// A sample's own statistics are the same whatever the batch.
    fn norm_size(self, given: Option<u64>) -> Option<u64> {
        given.filter(|_| matches!(self, Self::Batch))
    }

    /// Where to write a result that is shaped like `acts`, as [`Sharing::view`] has it.
    fn out(self, out: &Out, acts: &Tensor) -> Result<Out> {
        let existing = in_out(0, out.checked(acts.dtype(), acts.shape()))?;
        existing.map_or(Ok(out.clone()), |out| self.view(&out).map(Out::Existing))
    }
}

/// `statistics` has the keys for them, and the outputs mean and inv_std.
fn forward(
    graph: &mut Graph,
    [x, gamma, beta]: &[Tensor; 3],
    y: &Out,
    sharing: Sharing,
    statistics: NormStatistics,
) -> Result<[Tensor; 3]> {
    let acts = Activations::check(x)?;
    let mut parameters = [acts.per_channel(gamma, "gamma", 1)?, acts.per_channel(beta, "beta", 2)?];
    let (mut input, whitened) = (sharing.view(x)?, sharing.out(y, x)?);
    for (place, out) in statistics.out.iter().enumerate() {
        if let Some(out) = in_out(place + 1, out.checked(x.dtype(), &input.shape()[1..2]))? {
            // It is read again once the statistics are written.
            input = apart_from(graph, &input, &out)?;
        }
    }
    check_apart(graph, statistics.out.iter().chain([y])).map_err(|error| error.in_key("out"))?;
    let whitening = Work { sums: 2, broadcasts: 2 + usize::from(statistics.stable), plain: 0 };
    let (split, passes) =
        sharing.passes(x, [whitening, Work { broadcasts: 2, ..Work::default() }])?;
    settle_for(graph, &split, &passes);
    for (parameter, out) in [0, 1]
        .into_iter()
        .flat_map(|parameter| statistics.out.iter().chain([y]).map(move |out| (parameter, out)))
    {
        if let Some(out) = out.existing() {
            parameters[parameter] = apart_from(graph, &parameters[parameter], out)?;
        }
    }

    let statistics = NormStatistics {
        input: input.clone(),
        norm_size: sharing.norm_size(statistics.norm_size),
        ..statistics
    };
    let [mean, inv_std] = graph.named("statistics", |graph| statistics.build(graph))?;
    let whiten = NormWhiten::new([input, mean.clone(), inv_std.clone()]).out(whitened);
    let y = graph.named("whiten", |graph| whiten.build(graph))?.reshape(x.shape())?;
    let [gamma, beta] = parameters;
    Normalise::new([y.clone(), gamma, beta]).out(&y).add_to(graph)?;
    Ok([y, mean, inv_std])
}

fn backward(
    graph: &mut Graph,
    inputs: &[Tensor; 5],
    outs @ [dx, dgamma, dbeta]: &[Out; 3],
    sharing: Sharing,
    norm_size: Option<u64>,
) -> Result<[Tensor; 3]> {
    let [x, dy, gamma, mean, inv_std] = inputs;
    let acts = Activations::check(x)?;
    let (dy, gamma) = (acts.alike(dy, "dy", 1)?, acts.per_channel(gamma, "gamma", 2)?);
    let (input, dx) = (sharing.view(x)?, sharing.out(dx, x)?);
    let statistic = |tensor, name, place: usize| {
        reshaped(tensor, name, x.dtype(), &input.shape()[1..2])
            .map_err(|error| error.in_key(place).in_key("in"))
    };
    let (mean, mut inv_std) = (statistic(mean, "mean", 3)?, statistic(inv_std, "inv_std", 4)?);
    for (place, out) in [(1, dgamma), (2, dbeta)] {
        if let Some(out) = in_out(place, out.checked(x.dtype(), &[acts.channels()]))? {
            inv_std = apart_from(graph, &inv_std, &out)?;
        }
    }

    check_apart(graph, outs).map_err(|error| error.in_key("out"))?;
    let work = [(5, 3), (1, 1)].map(|(broadcasts, plain)| Work { sums: 2, broadcasts, plain });
    let (split, passes) = sharing.passes(x, work)?;
    super::gradients::settle_both(graph, &split, &dy, &passes);

    // Everything that an output may overwrite is read before that output is written.
    let w = graph
        .named("whiten", |graph| NormWhiten::new([input, mean, inv_std.clone()]).build(graph))?;
    let dy = super::gradients::regrouped(graph, Activations(&w.reshape(x.shape())?), &dy)?;
    let dw = graph.named("dw", |graph| NormGradients::new([dy.clone(), gamma]).build(graph))?;
    let parameters =
        NormParamGradients::new([w.reshape(x.shape())?, dy]).out([dgamma.clone(), dbeta.clone()]);
    let [dgamma, dbeta] = graph.named("parameters", |graph| parameters.build(graph))?;
    let through = NormStatisticsGradients::new([w, sharing.view(&dw)?, inv_std])
        .out(dx)
        .norm_size(sharing.norm_size(norm_size));
    Ok([graph.named("dx", |graph| through.build(graph))?.reshape(x.shape())?, dgamma, dbeta])
}

/// Declares a layer and its gradient, which differ from the others only in `$sharing` and its keys.
macro_rules! layer {
    (
        #[doc = $doc:literal] $forward:ident $name:literal,
        #[doc = $grad_doc:literal] $backward:ident $grad_name:literal,
        |$(#[doc = $key_doc:literal] $key:ident)?| $sharing:expr
    ) => {
        params! {
            #[doc = $doc]
            pub struct $forward {
                /// x, which is [batch, channels, …], and for each channel gamma and beta.
                inputs as "in": [Tensor; 3],
                $(#[doc = $key_doc] $key: u64,)?
            }
            optional {
                /// y, mean and inv_std.
                out: [Out; 3] = [Out::NEW; 3],
                /// Is added to the variance; 1e-5 by default.
                eps: f64 = 1e-5,
                /// Whether the variance is scaled by n / (n − 1); false by default.
                unbiased: bool = false,
                /// Whether the mean is subtracted before squaring; false by default.
                stable: bool = false,
                /// The type of the mean of the squares; f32 by default.
                partials: DType = DType::F32,
                /// The batch that shares statistics across replicas. Only a batch norm has any to share.
                norm_size: Option<u64> = None,
            }
        }

        params! {
            #[doc = $grad_doc]
            pub struct $backward {
                /// x, dy, gamma, and the mean and inv_std of the forward pass.
                inputs as "in": [Tensor; 5],
                $(#[doc = $key_doc] $key: u64,)?
            }
            optional {
                /// dx, dgamma and dbeta. The last two are sums over the replica's own batch.
                out: [Out; 3] = [Out::NEW; 3],
                /// As in the forward pass.
                norm_size: Option<u64> = None,
            }
        }

        impl Op for $forward {
            const NAME: &str = $name;
            type Output = [Tensor; 3];

            fn add_steps(&self, graph: &mut Graph) -> Result<[Tensor; 3]> {
                let Self { ref inputs, out: [ref y, ref mean, ref inv_std], eps, unbiased, stable, partials, norm_size, $($key)? } = *self;
                let (input, out) = (inputs[0].clone(), [mean.clone(), inv_std.clone()]);
                forward(graph, inputs, y, $sharing, NormStatistics { input, out, eps, unbiased, stable, partials, norm_size })
            }
        }

        impl Op for $backward {
            const NAME: &str = $grad_name;
            type Output = [Tensor; 3];

            fn add_steps(&self, graph: &mut Graph) -> Result<[Tensor; 3]> {
                let Self { ref inputs, ref out, norm_size, $($key)? } = *self;
                backward(graph, inputs, out, $sharing, norm_size)
            }
        }
    };
}

layer! {
    /// Normalises each channel over the batch: `norm_statistics`, `norm_whiten` and `normalise`.
    BatchNorm "batch_norm",
    /// The gradients of `batch_norm`.
    BatchNormGrad "batch_norm_grad",
    | | Sharing::Batch
}

layer! {
    /// Normalises each group of adjacent channels of each sample. Statistics are [batch × groups].
    GroupNorm "group_norm",
    /// The gradients of `group_norm`.
    GroupNormGrad "group_norm_grad",
    |
    /// The number of groups, which divides the channels.
    groups
    | Sharing::Groups(groups)
}

layer! {
    /// Normalises each sample: a `group_norm` of one group.
    LayerNorm "layer_norm",
    /// The gradients of `layer_norm`.
    LayerNormGrad "layer_norm_grad",
    | | Sharing::Groups(1)
}

//! Operations. Each is one parameter struct, which the Rust API, graph files and `ipusim ops` share.
//!
//! `new` takes the keys that have no default, and each other key has a method of its name.
//! [`Op::add_to`] adds the steps to a graph, and gives the results.
//!
//! Invariant: an op only adds tensors, vertices and copies to a graph. It computes no value and
//! no cycle count of its own, and knows nothing of files.

mod arg_reduce;
mod cast;
mod chunks;
mod clip;
mod collectives;
mod conv;
mod cumsum;
mod elementwise;
mod fill;
mod index;
mod layouts;
mod map;
mod norm;
mod op;
mod operands;
mod params;
mod random;
mod recurrent;
mod reduce;
mod regroup;
mod remote;
mod rows;
mod scaled_add;
mod scope;
mod sequences;
mod softmax;
mod sort;
mod spread;

pub use arg_reduce::{ArgMax, ArgMin};
pub use cast::Cast;
pub use clip::{Clip, ClipGrad};
pub use collectives::{AllGather, AllReduce, ReduceScatter};
pub use conv::{
    Conv, ConvInputGrad, ConvKind, ConvMethod, ConvStep, ConvWeightGrad, Matmul, MultiConv, Pass,
    Pool, PoolGrad, PoolKind, Ties,
};
pub use cumsum::Cumsum;
pub use fill::Fill;
pub use index::{DynamicSlice, DynamicUpdate, Gather, Minimise, Scatter, ScatterAdd};
pub use ipusim_codelets::index::scatter::Combine;
pub use ipusim_codelets::reduce::Operation;
pub use ipusim_graph::Index;
pub use map::Map;
pub use norm::{
    BatchNorm, BatchNormGrad, GroupNorm, GroupNormGrad, LayerNorm, LayerNormGrad, NormGradients,
    NormParamGradients, NormStatistics, NormStatisticsGradients, NormWhiten, Normalise,
    SumReplicas,
};
pub use op::Op;
pub use operands::{Out, Scale};
pub use random::Random;
pub use recurrent::{Direction, Gru, Lstm, Rnn};
pub use reduce::{Accumulate, Reduce, ReduceL1, ReduceL1Grad, ReduceMany};
pub use regroup::{regroup, regroup_into};
pub use remote::{RemoteLoad, RemoteStore};
pub use scaled_add::ScaledAdd;
pub use softmax::{LogSoftmax, Softmax};
pub use sort::{Sort, TopK};

#[doc(hidden)]
pub use {
    chunks::Stash,
    conv::AVAILABLE_MEMORY,
    op::{OpEntry, Results},
    params::{Key, Kind, Param, Value},
};

/// Every op, in order of name.
#[doc(hidden)]
pub fn registry() -> Vec<OpEntry> {
    let mut ops = vec![
        OpEntry::of::<AllGather>(),
        OpEntry::of::<AllReduce>(),
        OpEntry::of::<ArgMax>(),
        OpEntry::of::<ArgMin>(),
        OpEntry::of::<BatchNorm>(),
        OpEntry::of::<BatchNormGrad>(),
        OpEntry::of::<Cast>(),
        OpEntry::of::<Clip>(),
        OpEntry::of::<ClipGrad>(),
        OpEntry::of::<Cumsum>(),
        OpEntry::of::<DynamicSlice>(),
        OpEntry::of::<DynamicUpdate>(),
        OpEntry::of::<Conv>(),
        OpEntry::of::<ConvInputGrad>(),
        OpEntry::of::<ConvWeightGrad>(),
        OpEntry::of::<Fill>(),
        OpEntry::of::<Matmul>(),
        OpEntry::of::<MultiConv>(),
        OpEntry::of::<Pool>(),
        OpEntry::of::<PoolGrad>(),
        OpEntry::of::<Gather>(),
        OpEntry::of::<GroupNorm>(),
        OpEntry::of::<GroupNormGrad>(),
        OpEntry::of::<Gru>(),
        OpEntry::of::<LayerNorm>(),
        OpEntry::of::<LayerNormGrad>(),
        OpEntry::of::<LogSoftmax>(),
        OpEntry::of::<Lstm>(),
        OpEntry::of::<Map>(),
        OpEntry::of::<NormGradients>(),
        OpEntry::of::<NormParamGradients>(),
        OpEntry::of::<NormStatistics>(),
        OpEntry::of::<NormStatisticsGradients>(),
        OpEntry::of::<NormWhiten>(),
        OpEntry::of::<Normalise>(),
        OpEntry::of::<Random>(),
        OpEntry::of::<Reduce>(),
        OpEntry::of::<ReduceL1>(),
        OpEntry::of::<ReduceL1Grad>(),
        OpEntry::of::<ReduceMany>(),
        OpEntry::of::<ReduceScatter>(),
        OpEntry::of::<RemoteLoad>(),
        OpEntry::of::<RemoteStore>(),
        OpEntry::of::<Rnn>(),
        OpEntry::of::<ScaledAdd>(),
        OpEntry::of::<Scatter>(),
        OpEntry::of::<ScatterAdd>(),
        OpEntry::of::<Softmax>(),
        OpEntry::of::<Sort>(),
        OpEntry::of::<TopK>(),
    ];
    ops.sort_by_key(|op| op.name);
    ops
}

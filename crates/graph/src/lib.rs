//! The builder: tensors, their tile mappings, compute sets and the program that runs them.
//!
//! A [`Graph`] is built in program order. Each method checks what it is given, so a graph that
//! was built without errors is well formed; whether it is free of hazards is the schedule's question.
//!
//! Invariant: knows no op, no codelet and no file format, and never visits elements.

mod codelet_ref;
mod compute_set;
mod control;
mod costing;
mod data;
mod edge;
mod fit;
mod graph;
mod host;
mod layer;
mod mapping;
mod outline;
mod owner;
mod plan_note;
mod program;
mod recipe;
mod remote;
mod reuse;
mod scaled;
mod scope;
mod streams;
mod tensor;
mod vertex_builder;

pub use codelet_ref::CodeletRef;
pub use compute_set::{ComputeSet, ComputeSetId, MAX_VERTICES, VertexId, VertexRow};
pub use control::MAX_NESTING;
pub use costing::{Costing, Costings};
pub use data::{Array, Init, Reader};
pub use edge::{ConstantId, Edge, EdgeSource, RegionId, RegionPiece};
pub use fit::{Fit, Pipeline, StageLoad};
pub use graph::{Graph, Output, OutputSource, TensorDef};
pub use host::MAIN;
pub use layer::{Layer, LayerView};
pub use mapping::Map;
pub use outline::{Occurrence, Outline};
pub use plan_note::{PlanNote, RankedPlan};
pub use program::{
    Action, Branches, Directive, FunctionId, Program, Step, StepId, Stream, StreamId, Twin,
};
pub use recipe::Recipe;
pub use remote::{Index, JoinedRows, Keeper, RemoteBuffer, RemoteCopy};
pub use reuse::Request;
pub use scope::{Scope, Tiles};
pub use tensor::Tensor;
pub use vertex_builder::{FieldName, VertexBuilder};

/// The methods that are for ipusim's own crates. `ipusim` does not export their traits, so no
/// user's program can call them, and they may change in any release.
pub mod internal {
    pub use crate::compute_set::ComputeSetExt as _;
    pub use crate::compute_set::GraphComputeSetExt as _;
    pub use crate::control::GraphControlExt as _;
    pub use crate::data::ArrayDataExt as _;
    pub use crate::edge::EdgeExt as _;
    pub use crate::fit::GraphFitExt as _;
    pub use crate::graph::GraphExt as _;
    pub use crate::host::GraphHostExt as _;
    pub use crate::layer::GraphLayerExt as _;
    pub use crate::mapping::GraphMappingExt as _;
    pub use crate::mapping::broadcast::GraphBroadcastExt as _;
    pub use crate::outline::GraphOutlineExt as _;
    pub use crate::owner::GraphOwnerExt as _;
    pub use crate::program::ProgramExt as _;
    pub use crate::recipe::GraphRecipeExt as _;
    pub use crate::remote::GraphRemoteExt as _;
    pub use crate::reuse::GraphReuseExt as _;
    pub use crate::scaled::ArrayScaledExt as _;
    pub use crate::scope::GraphScopeExt as _;
    pub use crate::streams::GraphStreamsExt as _;
    pub use crate::tensor::TensorExt as _;
    pub use crate::vertex_builder::VertexBuilderExt as _;
}

//! The builder: tensors, their tile mappings, compute sets and the program that runs them.
//!
//! A [`Graph`] is built in program order. Each method checks what it is given, so a graph that
//! was built without errors is well formed; whether it is free of hazards is the schedule's question.
//!
//! Invariant: knows no op, no codelet and no file format, and never visits elements.

mod compute_set;
mod control;
mod costing;
mod data;
mod edge;
mod graph;
mod mapping;
mod plan_note;
mod program;
mod recipe;
mod reuse;
mod streams;
mod tensor;
mod vertex_builder;

pub use compute_set::{CodeletRef, ComputeSet, ComputeSetId, MAX_VERTICES, VertexId, VertexRow};
pub use control::MAX_NESTING;
pub use costing::{Costing, Costings};
pub use data::{Array, Init};
pub use edge::{ConstantId, Edge, EdgeSource, RegionId, RegionPiece};
pub use graph::{Graph, Output, TensorDef};
pub use mapping::Map;
pub use plan_note::{PlanNote, RankedPlan};
pub use program::{Action, Branches, FunctionId, Program, Step, StepId, Stream, StreamId, Twin};
pub use recipe::Recipe;
pub use reuse::Request;
pub use tensor::Tensor;
pub use vertex_builder::{FieldName, VertexBuilder};

//! Programs, as plain data.

use std::sync::Arc;

use ipusim_diagnostic::Span;
use ipusim_region::Renaming;
use ipusim_vertex::{DType, F16Overflow};

use crate::owner::Owner;
use crate::{Array, ComputeSetId, Init, Layer, PlanNote, Tensor};

/// A program that is built once and can be called from many places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId {
    pub(crate) graph: Owner,
    pub(crate) index: u32,
}

/// A stream's place in its graph's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u32);

/// Tells a step from every other in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StepId(pub(crate) u32);

/// Says that a step does just what an earlier one does, to other tensors.
#[derive(Clone, Debug)]
pub struct Twin {
    /// The earlier step.
    pub of: StepId,
    /// From its tensors to those of this one.
    pub renaming: Arc<Renaming>,
}

/// A queue between the host and the device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stream {
    /// The name that its data is given or saved under.
    pub name: String,
    /// Whether it runs from the host to the device.
    pub incoming: bool,
    /// The type of its elements.
    pub dtype: DType,
    /// As [`Tensor::scale`].
    pub scale: i8,
    /// The shape of what one copy moves.
    pub shape: Vec<u64>,
    /// What an incoming stream delivers.
    pub data: Option<Array>,
    /// What it delivers if it has no data. Random values are drawn afresh for each copy.
    pub init: Option<Init>,
    /// Whether the data has a leading dimension of replicas.
    pub per_replica: bool,
    /// The number of copies that the data lasts for, unless every copy gets the same.
    pub entries: Option<u64>,
    /// Whether what goes out is an output of the graph already, and so is not kept twice.
    pub is_output: bool,
}

/// Steps in order.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub(crate) steps: Vec<Step>,
    /// How deep the control steps in it are nested, through calls too.
    pub(crate) depth: u32,
    /// The graph that its steps are of.
    pub(crate) graph: Owner,
}

impl Directive {
    /// Its `op` in graph files.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Sync(_) => "sync",
            Self::Stamp(_) => "cycle_stamp",
            Self::Round { .. } => "set_rounding",
        }
    }
}

#[doc(hidden)]
#[easy_ext::ext(ProgramExt)]
pub impl Program {
    /// The steps.
    fn steps(&self) -> &[Step] {
        &self.steps
    }
}

/// One step of a program.
#[derive(Clone, Debug)]
pub struct Step {
    /// Which it is.
    pub id: StepId,
    /// What results call it.
    pub label: String,
    /// What it is a part of.
    pub layer: Arc<Layer>,
    /// The text behind it.
    pub origin: Option<Span>,
    /// The plan that an op chose, if this is the step that carries it out.
    pub plan: Option<Arc<PlanNote>>,
    /// What it does.
    pub action: Action,
    /// Present if it repeats another.
    pub twin: Option<Twin>,
}

/// What a step does.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are the arguments of the method that adds the step")]
pub enum Action {
    /// Runs a compute set, with the moves that its fields need.
    Execute(ComputeSetId),
    /// Copies elements in row-major order.
    Copy { from: Tensor, to: Tensor },
    /// Each replica `r` gets the `from` of replica `sources[r]`, if it has a source.
    ReplicaCopy { from: Tensor, to: Tensor, sources: Vec<Option<u32>> },
    /// Runs a body a fixed number of times.
    Repeat { times: u64, body: Program },
    /// Runs each part of a loop in its own rounds.
    Staggered { rounds: u64, parts: Vec<(std::ops::Range<u64>, Program)> },
    /// Runs a body while a scalar is not zero.
    While { cond: Tensor, body: Program, max_rounds: u64, expect: Option<u64> },
    /// Runs one of several bodies.
    Branch(Branches),
    /// Runs a function.
    Call(FunctionId),
    /// Copies from the host.
    StreamIn { stream: StreamId, to: Tensor },
    /// Copies to the host.
    StreamOut { from: Tensor, stream: StreamId },
    /// Copies to or from a remote buffer.
    Remote(crate::RemoteCopy),
    /// Says that these values are dead.
    WriteUndef(Tensor),
    /// Says that these elements are alive from here on, with any values.
    Reserve(Tensor),
    /// Shows values on the host.
    Print(Tensor),
    /// Does something to all the tiles that moves no data.
    Directive(Directive),
}

/// A step that acts on the tiles' clocks or registers.
#[derive(Clone, Debug)]
pub enum Directive {
    /// Makes every tile of the chips that have these wait for the slowest.
    Sync(crate::Tiles),
    /// Reads the latest clock: into two u32, the low word first, or else for the host.
    Stamp(Option<Tensor>),
    /// Changes how later steps round to f16.
    Round {
        /// Whether they round stochastically.
        stochastic: Option<bool>,
        /// What becomes of a result that is too large.
        overflow: Option<F16Overflow>,
    },
}

/// A choice of body by the value of a scalar. An `if` is a choice between zero and the rest.
#[derive(Clone, Debug)]
pub struct Branches {
    /// The scalar.
    pub on: Tensor,
    /// The value that picks each body but the last, which takes every other value.
    pub values: Vec<i64>,
    /// The bodies.
    pub bodies: Vec<Program>,
    /// The body that an estimate follows.
    pub expect: Option<usize>,
}

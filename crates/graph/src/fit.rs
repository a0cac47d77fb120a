//! The choices that change when a graph that does not fit, or is not balanced, is built again.

use std::sync::atomic::{AtomicBool, Ordering};

use ipusim_diagnostic::Knob;
use ipusim_machine::{Bytes, Cycles};

use crate::Graph;

/// How an attempt differs from the first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fit {
    /// The most of a tile that any plan's temporaries may take, whatever its step asks for.
    pub temporaries: Option<Bytes>,
    /// The chips of each op that has no scope, whatever its size.
    pub ipus: Option<u32>,
    /// Whether equal ops share their code wherever that saves memory, whatever it costs.
    pub outlines_all: bool,
    /// Whether an optimiser's state goes to remote memory.
    pub remote_state: bool,
    /// What the stages of an earlier cut came to.
    pub stages: Vec<StageLoad>,
}

/// What a stage of a pipeline came to.
#[derive(Clone, Debug, PartialEq)]
pub struct StageLoad {
    /// The number of its nodes.
    pub nodes: usize,
    /// Its cycles, without waiting.
    pub cycles: Cycles,
    /// Its fullest tile.
    pub max_tile_bytes: Bytes,
}

/// How a model is spread over chips and micro-batches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pipeline {
    /// The nodes of each stage. The first is on IPU 0 of each replica, the next on IPU 1, and so on.
    pub stages: Vec<Vec<String>>,
    /// The most that it could be cut into.
    pub most_stages: usize,
    /// Those of each replica, in one step.
    pub micro_batches: u64,
    /// The rounds that filling and draining add to those.
    pub idle_rounds: u64,
    /// The optimiser's steps, or 1 if there is none.
    pub steps: u64,
    /// Whether the cut was left to the importer.
    pub may_be_cut_again: bool,
    /// Whether the optimiser's state is on the tiles, and need not be.
    pub may_move_state: bool,
    /// Whether it is in remote memory.
    pub has_remote_state: bool,
}

/// What an attempt has shown.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    largest_temporaries: Bytes,
    /// Planners see the graph but cannot change it.
    pub has_spread: AtomicBool,
    pipeline: Option<Pipeline>,
    remedies: Vec<Knob>,
}

#[doc(hidden)]
#[easy_ext::ext(GraphFitExt)]
pub impl Graph {
    /// Sets the choices for all that is built from here on.
    fn set_fit(&mut self, fit: Fit) {
        self.fit = fit;
    }

    /// The choices that it is built with.
    fn fit(&self) -> &Fit {
        &self.fit
    }

    /// What a planner's temporaries should fit in, if its step asks for this share of a tile.
    fn available_memory(&self, share: f64) -> Bytes {
        let asked = Bytes((share * self.machine().bytes_per_tile().0 as f64) as u64);
        self.fit.temporaries.map_or(asked, |limit| asked.min(limit))
    }

    /// Says what a plan that is built expects its temporaries to take of a tile.
    fn note_temporaries(&mut self, bytes: Bytes) {
        self.notes.largest_temporaries = self.notes.largest_temporaries.max(bytes);
    }

    /// The most that any plan expects.
    fn largest_temporaries(&self) -> Bytes {
        self.notes.largest_temporaries
    }

    /// Whether an op with no scope took several chips, though its operands would fit one.
    fn has_spread(&self) -> bool {
        self.notes.has_spread.load(Ordering::Relaxed)
    }

    /// Says that the graph is a model that is spread so.
    fn note_pipeline(&mut self, pipeline: Pipeline) {
        self.notes.pipeline = Some(pipeline);
    }

    /// How it is spread, if it is a model that is.
    fn pipeline(&self) -> Option<&Pipeline> {
        self.notes.pipeline.as_ref()
    }

    /// Says which of a model's options would save memory.
    fn note_remedies(&mut self, remedies: Vec<Knob>) {
        self.notes.remedies = remedies;
    }

    /// Those options.
    fn remedies(&self) -> &[Knob] {
        &self.notes.remedies
    }
}

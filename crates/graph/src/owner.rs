//! Handles know what made them, and a graph takes only its own.
//!
//! A handle is an index. In another graph it would name other elements, perhaps of another type,
//! and the schedule's proof that writers keep apart would be about the wrong bytes.

use std::sync::atomic::{AtomicU32, Ordering};

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_region::{bounded, is_bounded};

use crate::{Graph, Program, Tensor};

/// Tells a graph or a compute set from the others in the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Owner(u32);

impl Owner {
    /// Of a handle that was made by none.
    pub const NONE: Self = Self(0);

    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self(MADE.fetch_add(1, Ordering::Relaxed) % u32::MAX + 1)
    }

    /// Refuses a handle of `other`, which the message calls `what`.
    pub fn check(self, other: Self, what: impl std::fmt::Display) -> Result<()> {
        if self == other { Ok(()) } else { Err(foreign(what)) }
    }
}

pub(crate) fn foreign(what: impl std::fmt::Display) -> Diagnostic {
    diagnostic!(BadValue, "{what} belongs to another graph")
        .with_help("use it only with the graph that made it")
}

impl Graph {
    pub(crate) fn check_own_block(&self, block: &Program) -> Result<()> {
        if block.steps.is_empty() { Ok(()) } else { self.id.check(block.graph, "the block") }
    }

    /// Keeps the error of a method that cannot return one, for the next that can. Gives whether
    /// there was none.
    pub(crate) fn defer(&mut self, checked: Result<()>) -> bool {
        checked.map_err(|error| self.mistake.get_or_insert(error.at(self.origin.clone()))).is_ok()
    }

    pub(crate) fn check_sound(&self) -> Result<()> {
        self.mistake.clone().map_or(Ok(()), Err)
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphOwnerExt)]
pub impl Graph {
    /// Refuses a tensor of another graph.
    fn check_own(&self, tensor: &Tensor) -> Result<()> {
        self.id.check(tensor.graph, format_args!("the tensor {tensor}"))
    }

    /// The way in for whatever cuts tensors into pieces. It refuses `tensors` of another graph,
    /// and holds `build` to the limit on pieces, unless it is part of something that is held to it.
    fn guarded<'t, T>(
        &mut self,
        tensors: impl IntoIterator<Item = &'t Tensor>,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        tensors.into_iter().try_for_each(|tensor| self.check_own(tensor))?;
        if is_bounded() {
            return build(self);
        }
        self.check_sound()?;
        let blocks = self.open_blocks.len();
        bounded(|| build(self)).unwrap_or_else(|error| {
            // The step is half built, so nothing more may be built on it.
            self.open_blocks.truncate(blocks);
            self.defer(Err(error.clone()));
            Err(error)
        })
    }
}

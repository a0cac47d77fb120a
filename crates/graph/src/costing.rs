//! Where the cycles of vertices come from.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::{Basis, Fallback, Shape};

use crate::{CodeletRef, VertexId};

/// Days on any IPU. An unsigned subtraction that wraps round gives more, even after a division.
const ABSURD_CYCLES: u64 = 1 << 48;

/// Where one vertex's cycles come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Costing {
    /// The graph gave them.
    Given,
    /// The codelet's own estimate.
    Own,
    /// They are counted as it runs, in code from this compiler.
    Counted(String),
}

/// The costings of a compute set.
#[derive(Clone, Debug, Default)]
pub struct Costings {
    /// The weakest of its vertices', if it has any.
    pub basis: Option<Basis>,
    /// Those of checked codelets, each pair once. The number is the codelet's place in its compute set.
    pub sources: Vec<(u32, Costing)>,
    /// In order. Their rows have no cycles until a run has ended.
    counted: Vec<VertexId>,
    /// In order: those that have their codelet's estimate, and may add to it as they run.
    charging: Vec<VertexId>,
    /// The first whose cycles are known to depend on values.
    pub needs_a_run: Option<VertexId>,
}

impl Costings {
    /// Whether a vertex is timed by running it.
    pub fn is_counted(&self, vertex: VertexId) -> bool {
        self.counted.binary_search(&vertex).is_ok()
    }

    /// Whether what a vertex charges as it runs adds to its cycles.
    pub fn takes_charges(&self, vertex: VertexId) -> bool {
        self.is_counted(vertex) || self.charging.binary_search(&vertex).is_ok()
    }

    /// Whether a run may find other cycles for any vertex than its row has.
    pub fn are_open(&self) -> bool {
        !(self.counted.is_empty() && self.charging.is_empty())
    }

    /// `place` is that of `codelet` in the compute set.
    pub(crate) fn note(
        &mut self,
        vertex: VertexId,
        codelet: &CodeletRef,
        place: u32,
        costing: Costing,
    ) {
        self.basis = self.basis.max(Some(match costing {
            Costing::Given => Basis::User,
            Costing::Own => codelet.basis(),
            Costing::Counted(_) => Basis::Counted,
        }));
        if !codelet.signature().is_checked {
            return;
        }
        let depends_on_values = match costing {
            Costing::Given => false,
            Costing::Own => {
                let charges = codelet.codelet().charges();
                self.charging.extend((charges != Some(false)).then_some(vertex));
                charges == Some(true)
            }
            Costing::Counted(_) => {
                self.counted.push(vertex);
                true
            }
        };
        self.needs_a_run = self.needs_a_run.or(depends_on_values.then_some(vertex));
        let source = (place, costing);
        if !self.sources.iter().rev().any(|known| *known == source) {
            self.sources.push(source);
        }
    }
}

/// The cycles of a vertex: those that are `given`, else its codelet's, else none until it runs.
pub(crate) fn cost(
    given: Option<u64>,
    codelet: &CodeletRef,
    shape: &Shape,
) -> Result<(u64, Costing)> {
    let own = || Some((codelet.codelet().cycles(shape)?, Costing::Own));
    match given.map(|cycles| (cycles, Costing::Given)).or_else(own) {
        Some((cycles @ ABSURD_CYCLES.., Costing::Own)) if codelet.signature().is_checked => {
            let error = diagnostic!(
                CodeletFailed,
                "`{codelet:?}` says that a vertex takes {cycles} cycles"
            );
            return Err(error.with_help(
                "a subtraction in its `cycles` may have gone below 0: use `saturating_sub`",
            ));
        }
        Some(known) => return Ok(known),
        None => {}
    }
    let help = "add `cycles = ...`: worker cycles for a single worker, else tile cycles";
    let help = match codelet.codelet().fallback(shape) {
        Fallback::Counted(compiler) => return Ok((0, Costing::Counted(compiler))),
        Fallback::Failed(reason) => {
            let error = diagnostic!(CodeletFailed, "`{codelet:?}` gave no cycles: {reason}");
            return Err(error);
        }
        Fallback::Advice(advice) => format!("{advice}; or {help}"),
        Fallback::None => help.to_owned(),
    };
    let error = diagnostic!(
        BadValue,
        "`{codelet:?}` has no estimate of its own, so its vertices need `cycles`"
    );
    Err(error.with_help(help))
}

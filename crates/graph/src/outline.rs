//! The ops that occur more than once, and so could share their code.
//!
//! Code names addresses. So ops can share it only if they work on the same buffers, to which each
//! hands its operands, and from which it takes its results. The schedule decides where that pays.

use std::sync::Arc;

use ipusim_region::{Renaming, TensorId};

use crate::internal::*;
use crate::{Action, Graph, Step, StepId, Tensor, TensorDef};

/// One time that an op was asked for.
#[derive(Clone, Debug)]
pub struct Occurrence {
    /// From the tensors of the first occurrence to its own.
    pub renaming: Arc<Renaming>,
    /// Its first step and its last, which lie in one block.
    pub ends: [StepId; 2],
    /// Its steps that are no loops, at any depth, in order.
    pub steps: Vec<StepId>,
}

impl Occurrence {
    fn new(renaming: Arc<Renaming>, steps: &[Step]) -> Self {
        fn collect(steps: &[Step], all: &mut Vec<StepId>) {
            for step in steps {
                match &step.action {
                    Action::Repeat { body, .. } => collect(&body.steps, all),
                    _ => all.push(step.id),
                }
            }
        }
        let mut all = Vec::new();
        collect(steps, &mut all);
        Self { renaming, ends: [steps[0].id, steps[steps.len() - 1].id], steps: all }
    }
}

/// Those of one op. The tensors are the first's.
#[derive(Debug)]
pub(crate) struct Occurrences {
    operands: Vec<TensorId>,
    results: Vec<TensorId>,
    temporaries: Vec<TensorId>,
    all: Vec<Occurrence>,
}

impl Occurrences {
    /// The first, which has steps.
    pub fn new(
        graph: &Graph,
        (operands, created): (&[TensorId], &[TensorId]),
        results: &[Tensor],
        steps: &[Step],
    ) -> Self {
        let under = |x: &Tensor| x.view().sources().unwrap_or_else(|| graph.stored_under(x));
        let leaving = Vec::from_iter(results.iter().flat_map(under));
        let (results, temporaries) = created.iter().partition(|id| leaving.contains(id));
        let all = vec![Occurrence::new(Arc::new(Renaming::from_iter([])), steps)];
        Self { operands: operands.to_vec(), results, temporaries, all }
    }

    pub fn add(&mut self, renaming: Arc<Renaming>, steps: &[Step]) {
        self.all.push(Occurrence::new(renaming, steps));
    }
}

/// An op that could be shared. The tensors are those of its first occurrence.
#[derive(Debug)]
pub struct Outline {
    /// Two or more.
    pub occurrences: Vec<Occurrence>,
    /// From each operand and each result to the buffer that would stand for it. An operand that
    /// is the same every time needs none.
    pub buffers: Arc<Renaming>,
    /// Those that it creates and gives out.
    pub results: Vec<TensorId>,
    /// Those that it creates and keeps to itself.
    pub temporaries: Vec<TensorId>,
}

#[doc(hidden)]
#[easy_ext::ext(GraphOutlineExt)]
pub impl Graph {
    /// The ops that could be shared, once every tensor is mapped. Their buffers are added, and take
    /// no memory unless a step uses them.
    fn outlines(&mut self) -> Vec<Outline> {
        let groups = std::mem::take(&mut self.records.groups).into_iter();
        let outlines =
            groups.filter_map(|Occurrences { operands, results, temporaries, mut all }| {
                all.retain(|one| {
                    one.renaming.pairs().iter().all(|&(a, b)| self.layout(a) == self.layout(b))
                });
                // What starts with values must be the same each time that it is used.
                let is_fresh = |&id: &TensorId| self.def(id).init.is_none();
                let is_fixed = |id: &TensorId| is_fresh(id) || self.def(*id).constant;
                if all.len() < 2
                    || !results.iter().all(is_fresh)
                    || !temporaries.iter().all(is_fixed)
                {
                    return None;
                }
                let differs = |&id: &TensorId| all.iter().any(|one| one.renaming.of(id) != id);
                let buffers = operands.iter().chain(&results).copied().filter(differs).map(|id| {
                    let def = self.def(id).clone();
                    self.tensors.push(TensorDef {
                        init: None,
                        constant: false,
                        is_exposed: false,
                        ..def
                    });
                    (id, TensorId(self.tensors.len() as u32 - 1))
                });
                let buffers = Arc::new(Renaming::from_iter(buffers));
                Some(Outline { occurrences: all, buffers, results, temporaries })
            });
        outlines.collect()
    }

    /// Frees the memory of a tensor that no step uses any more.
    fn discard(&mut self, tensor: TensorId) {
        let def = &mut self.tensors[tensor.index()];
        (def.init, def.constant) = (None, false);
    }
}

//! The steps of loops and branches.

use ipusim_diagnostic::Result;
use ipusim_graph::Tensor;
use ipusim_graph::internal::*;
use ipusim_ops::{self as ops, Op as _};

use super::{Emitter, copy_all};
use crate::net::{Control, Value};

/// A `Loop` that goes on for longer than this is taken to be endless.
const MOST_ROUNDS: u64 = 1_000_000;

impl<'n> Emitter<'_, 'n> {
    /// Gives the node's tensor, if it has a value.
    pub(super) fn control(&mut self, node: Value<'n>, control: Control) -> Result<Option<Tensor>> {
        let (graph, tensors, label) = (&mut *self.graph, &self.tensors, &*node.label);
        let arg = |index: usize| &tensors[&node.args[index].id].0;
        let mut block = |index: usize| self.blocks.remove(&node.args[index].id).expect("it ended");
        match control {
            Control::Variable => {
                let variable = graph.tensor(node.title(), node.dtype()?, &node.shape)?;
                if !node.args.is_empty() {
                    graph
                        .named(&format!("{label}/start"), |graph| graph.copy(arg(0), &variable))?;
                }
                return Ok(Some(variable));
            }
            Control::Entry => {
                let slice = ops::DynamicSlice::new([arg(0).clone(), arg(1).clone()], 1u64);
                let entry =
                    graph.named(&format!("{label}/slice"), |graph| slice.build_once(graph))?;
                return entry.reshape(&node.shape).map(Some);
            }
            Control::Stack => {
                let stack = graph.tensor(node.title(), node.dtype()?, &node.shape)?;
                let entry = arg(0).reshape(&node.shape_with(0, 1))?;
                let update = ops::DynamicUpdate::new([entry, arg(1).clone()], stack);
                return graph
                    .named(&format!("{label}/stack"), |graph| update.build_once(graph))
                    .map(Some);
            }
            Control::Written => return Ok(Some(arg(0).clone())),
            Control::Begin => graph.begin_block(),
            Control::Assign => {
                let half = node.args.len() / 2;
                let pairs = (0..half).map(|index| [half + index, index].map(|x| arg(x).clone()));
                let pairs = Vec::from_iter(pairs.filter(|[from, to]| from != to));
                graph.named(&format!("{label}/results"), |graph| copy_all(graph, &pairs))?;
            }
            Control::End => {
                self.blocks.insert(node.id, graph.end_block());
                (2..node.args.len()).for_each(|stack| graph.reserve(arg(stack)));
            }
            Control::Repeat(times) => graph.named(label, |graph| graph.repeat(times, block(0)))?,
            Control::While => graph
                .named(label, |graph| graph.repeat_while(arg(1), block(0), MOST_ROUNDS, None))?,
            Control::If => {
                graph.named(label, |graph| graph.if_else(arg(2), block(0), block(1), None))?
            }
        }
        Ok(None)
    }
}

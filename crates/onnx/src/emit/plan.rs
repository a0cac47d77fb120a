//! Decides which nodes get a tensor, which are fused into others, and when each is last read.

use ipusim_diagnostic::Result;

use crate::net::{Op, Value};

/// The most operators in one fused step, which keeps its expression within `map`'s nesting.
const MOST_FUSED: usize = 48;

/// What becomes of a node.
#[derive(Clone, Default)]
pub struct Fate<'n> {
    wanted: Wanted,
    /// The nodes that are fused into it, from the last to the first.
    pub fused: Vec<Value<'n>>,
    pub reads: usize,
    /// The id of the last step that reads it, and the first node that does.
    pub last_read: usize,
    pub first_reader: Option<Value<'n>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Wanted {
    #[default]
    No,
    /// Only by the element-wise step that ends in the node with this id.
    By(usize),
    AsTensor,
}

impl Fate<'_> {
    pub fn has_tensor(&self) -> bool {
        self.wanted == Wanted::AsTensor
    }
}

pub fn is_element_wise(node: Value) -> bool {
    matches!(node.op, Op::Map(_) | Op::Cast)
}

/// Whether it becomes a constant of its own. A constant that is only rearranged stays a view, which
/// copies nothing, and through which its reader can still lay it out.
pub fn is_folded(node: Value) -> bool {
    node.is_known && !matches!(node.op, Op::Reshape | Op::Transpose(_) | Op::Broadcast)
}

/// A fate for each of `nodes`.
pub fn plan<'n>(
    nodes: &[Value<'n>],
    outputs: &[(String, Value<'n>)],
    fuses: bool,
) -> Result<Vec<Fate<'n>>> {
    let mut fates = vec![Fate::default(); nodes.len()];
    for (_, output) in outputs {
        fates[output.id] =
            Fate { wanted: Wanted::AsTensor, last_read: usize::MAX, ..Fate::default() };
    }
    for &node in nodes.iter().rev() {
        let joins = |step: usize| {
            // A smaller node would be worked out again for each element that it is broadcast to.
            let suits = is_element_wise(node) && !node.is_known && node.len() == nodes[step].len();
            suits
                && fates[step].fused.len() + 1 < MOST_FUSED
                && (fuses || node.label == nodes[step].label)
        };
        let step = match fates[node.id].wanted {
            Wanted::No => continue,
            Wanted::By(step) if joins(step) => step,
            _ => node.id,
        };
        match step == node.id {
            true => fates[step].wanted = Wanted::AsTensor,
            false => fates[step].fused.push(node),
        }
        for &arg in node.args.iter().filter(|_| !is_folded(node)) {
            if is_element_wise(node) && arg.literal()?.is_some() {
                continue;
            }
            let fate = &mut fates[arg.id];
            let is_sole = [Wanted::No, Wanted::By(step)].contains(&fate.wanted);
            fate.wanted =
                if is_sole && is_element_wise(node) { Wanted::By(step) } else { Wanted::AsTensor };
            (fate.reads, fate.last_read) = (fate.reads + 1, fate.last_read.max(step));
            fate.first_reader = Some(node);
        }
    }
    Ok(fates)
}

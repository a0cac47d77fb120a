//! Decides which nodes get a tensor, which are fused into others, and when each is last read.
//!
//! Nodes are visited from the last to the first, so all of a node's readers are settled before it
//! is. One that only a single element-wise step reads can join that step; any other needs a tensor.
//! What a block reads from outside itself has a tensor, and is in use until the block ends.

use ipusim_diagnostic::Result;

use crate::net::{Control, Op, Value};

/// The most operators in one fused step, which keeps its expression within `map`'s nesting.
const MOST_FUSED: usize = 48;

/// What becomes of a node.
#[derive(Clone, Default)]
pub struct Usage<'n> {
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

impl Usage<'_> {
    pub fn has_tensor(&self) -> bool {
        self.wanted == Wanted::AsTensor
    }
}

pub fn is_element_wise(node: Value) -> bool {
    // `map` takes no 8-bit floats.
    matches!(node.op, Op::Map(_) | Op::Cast) && !node.ty.is_f8() && !node.args[0].ty.is_f8()
}

/// Whether it becomes a constant of its own. A constant that is only rearranged stays a view, which
/// copies nothing, and through which its reader can still lay it out.
pub fn is_folded(node: Value) -> bool {
    node.is_known && !node.op.is_view()
}

/// A usage for each of `nodes`, and those that have a tensor in the order in which they get it.
/// What `is_given` has one already.
pub fn plan<'n>(
    nodes: &[Value<'n>],
    outputs: &[Value<'n>],
    fuses: bool,
    is_given: impl Fn(Value) -> bool,
) -> Result<(Vec<Usage<'n>>, Vec<Value<'n>>)> {
    let mut usages = vec![Usage::default(); nodes.len()];
    for output in outputs {
        usages[output.id] =
            Usage { wanted: Wanted::AsTensor, last_read: usize::MAX, ..Usage::default() };
    }
    // The first and the last id of each block round the node, from the outermost.
    let mut blocks = Vec::<(usize, usize)>::new();
    for &node in nodes.iter().rev() {
        blocks.pop_if(|&mut (begin, _)| begin == node.id);
        let joins = |step: usize| {
            // A smaller node would be worked out again for each element that it is broadcast to.
            let suits = is_element_wise(node) && !node.is_known && node.len() == nodes[step].len();
            suits
                && !is_given(node)
                && usages[step].fused.len() + 1 < MOST_FUSED
                && (fuses || node.label == nodes[step].label)
        };
        let step = match usages[node.id].wanted {
            Wanted::No => continue,
            Wanted::By(step) if joins(step) => step,
            _ => node.id,
        };
        match step == node.id {
            true => usages[step].wanted = Wanted::AsTensor,
            false => usages[step].fused.push(node),
        }
        if is_given(node) {
            continue;
        }
        if matches!(node.op, Op::Control(Control::End)) {
            blocks.push((node.args[0].id, node.id));
        }
        for &arg in node.args.iter().filter(|_| !is_folded(node)) {
            if is_element_wise(node) && arg.literal()?.is_some() {
                continue;
            }
            let usage = &mut usages[arg.id];
            let entered = blocks.iter().find(|&&(begin, _)| arg.id < begin);
            let is_sole =
                entered.is_none() && [Wanted::No, Wanted::By(step)].contains(&usage.wanted);
            let until = entered.map_or(step, |&(_, end)| end);
            usage.wanted =
                if is_sole && is_element_wise(node) { Wanted::By(step) } else { Wanted::AsTensor };
            (usage.reads, usage.last_read) = (usage.reads + 1, usage.last_read.max(until));
            usage.first_reader = Some(node);
        }
    }
    let mut live =
        Vec::from_iter(nodes.iter().copied().filter(|node| usages[node.id].has_tensor()));
    // A total takes its term at once, so that the term need not be kept.
    let is_total = |node: Value| matches!(node.op, Op::Total(_)) && !is_given(node);
    live.sort_by_key(|&node| if is_total(node) { node.args[0].id } else { node.id });
    Ok((usages, live))
}

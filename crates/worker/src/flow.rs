//! A function's control flow as a tile would have it.
//!
//! Code that can only end in a panic or a failed assertion is left out, and with it the checks that
//! lead there. The blocks that those checks parted are joined again.

use crate::ir::Function;
use crate::known::{self, Call};

/// Instructions that run one after another.
#[derive(Debug, Default)]
pub(crate) struct Stretch {
    pub instructions: Vec<usize>,
    /// The basic block that it starts in.
    pub block: usize,
    /// The instruction that it starts with.
    pub first: usize,
    pub successors: Vec<usize>,
    /// The innermost loop round it.
    pub within: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub head: usize,
    /// The stretch that leads into it.
    pub entry: usize,
    /// Its stretches in order, with those of the loops in it.
    pub members: Vec<usize>,
}

/// The stretches are in an order in which each comes before those that it leads to, but for the
/// edges that go round a loop. An outer loop comes before those in it.
#[derive(Debug, Default)]
pub(crate) struct Flow {
    pub stretches: Vec<Stretch>,
    pub loops: Vec<Loop>,
    /// The last stretch of each basic block that is not left out.
    pub ends: Vec<Option<usize>>,
}

/// For each block, the distinct blocks that it may go on to and from which the function may return.
pub(crate) fn successors(function: &Function) -> Vec<Vec<usize>> {
    let blocks = 0..function.blocks.len();
    let mut all = Vec::from_iter(blocks.clone().map(|block| {
        let last = function.terminator(block);
        let mut targets = last.targets.clone();
        // The second target of an `invoke` unwinds.
        targets.truncate(if last.is_call() { 1 } else { usize::MAX });
        targets.sort_unstable();
        targets.dedup();
        targets
    }));
    let predecessors = reversed(&all);
    let mut returns = vec![false; all.len()];
    let mut pending = Vec::from_iter(blocks.filter(|&x| function.terminator(x).opcode == "ret"));
    while let Some(block) = pending.pop() {
        if !std::mem::replace(&mut returns[block], true) {
            pending.extend(&predecessors[block]);
        }
    }
    all.iter_mut().for_each(|targets| targets.retain(|&target| returns[target]));
    let mut reached = vec![Vec::new(); all.len()];
    in_order(&all).into_iter().for_each(|block| reached[block] = all[block].clone());
    reached
}

pub(crate) fn reversed(successors: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut predecessors = vec![Vec::new(); successors.len()];
    for (from, targets) in successors.iter().enumerate() {
        targets.iter().for_each(|&to| predecessors[to].push(from));
    }
    predecessors
}

/// The blocks that the entry reaches, in reverse postorder.
fn in_order(successors: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), vec![false; successors.len()]);
    let mut path = vec![(0, successors[0].iter().rev())];
    while let Some((block, rest)) = path.last_mut() {
        match rest.find(|&&next| !std::mem::replace(&mut seen[next], true)) {
            Some(&next) => path.push((next, successors[next].iter().rev())),
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

impl Flow {
    pub fn new(function: &Function) -> Self {
        let successors = successors(function);
        let predecessors = reversed(&successors);
        let mut flow = Self { ends: vec![None; successors.len()], ..Self::default() };
        let mut starts = vec![None; successors.len()];
        for block in in_order(&successors) {
            let joined = match predecessors[block][..] {
                [only] if successors[only].len() == 1 => flow.ends[only],
                _ => None,
            };
            let mut own = joined.unwrap_or_else(|| {
                *starts[block].insert(flow.begin(block, function.blocks[block].start))
            });
            for index in function.blocks[block].clone() {
                flow.stretches[own].instructions.push(index);
                // A reading of the clock takes in what came before it, and nothing after.
                if known::call(&function.instructions[index]) == Some(Call::Clock) {
                    let next = flow.begin(block, index + 1);
                    flow.stretches[std::mem::replace(&mut own, next)].successors.push(next);
                }
            }
            flow.ends[block] = Some(own);
        }
        for (end, targets) in flow.ends.iter().zip(&successors) {
            if let Some(end) = *end {
                flow.stretches[end].successors.extend(targets.iter().filter_map(|&x| starts[x]));
            }
        }
        flow.find_loops();
        flow
    }

    fn begin(&mut self, block: usize, first: usize) -> usize {
        self.stretches.push(Stretch { block, first, ..Stretch::default() });
        self.stretches.len() - 1
    }

    /// An edge that goes back in the order closes a loop, which is all that reaches that edge
    /// without passing the head.
    fn find_loops(&mut self) {
        let successors = Vec::from_iter(self.stretches.iter().map(|x| x.successors.clone()));
        let predecessors = reversed(&successors);
        for (head, sources) in predecessors.iter().enumerate() {
            let mut pending = Vec::from_iter(sources.iter().copied().filter(|&from| from >= head));
            let entry = sources.iter().copied().find(|&from| from < head);
            let Some(entry) = entry.filter(|_| !pending.is_empty()) else { continue };
            let mut members = std::collections::BTreeSet::from([head]);
            while let Some(member) = pending.pop() {
                if member > head && members.insert(member) {
                    pending.extend(&predecessors[member]);
                }
            }
            let own = Some(self.loops.len());
            members.iter().for_each(|&member| self.stretches[member].within = own);
            self.loops.push(Loop { head, entry, members: members.into_iter().collect() });
        }
    }
}

impl Loop {
    pub fn has(&self, stretch: usize) -> bool {
        self.members.binary_search(&stretch).is_ok()
    }
}

//! A codelet's code as a worker would issue it, and how often each part of it ran.

use std::sync::Arc;

/// What an instruction is counted as. The machine gives each a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the machine's `weight_` keys describe them")]
pub enum Operation {
    Memory,
    NarrowStore,
    Integer,
    Branch,
    Float,
    Divide,
    Convert,
    Elementary,
    IntegerDivide,
    Double,
    Library,
    Trigonometric,
}

impl Operation {
    /// All of them, in order.
    pub const ALL: [Self; 12] = [
        Self::Memory,
        Self::NarrowStore,
        Self::Integer,
        Self::Branch,
        Self::Float,
        Self::Divide,
        Self::Convert,
        Self::Elementary,
        Self::IntegerDivide,
        Self::Double,
        Self::Library,
        Self::Trigonometric,
    ];
}

/// The slots of each [`Operation`]. A slot is one worker cycle.
pub type Weights = [u32; Operation::ALL.len()];

/// A line of a user's source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    /// The file, as a message would name it.
    pub file: Arc<str>,
    /// From 1.
    pub line: u32,
}

/// The code of a library of codelets, priced for one machine.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Each has a counter.
    pub blocks: Vec<Block>,
    /// The loops that those are in.
    pub loops: Vec<Loop>,
}

/// Instructions that run one after another, with no branch but the last.
#[derive(Clone, Debug, Default)]
pub struct Block {
    /// The slots for one run of it.
    pub slots: u64,
    /// Those in which the main pipeline is busy: with memory, integers and branches.
    pub main: u64,
    /// Those in which the floating-point pipeline is.
    pub float: u64,
    /// What its slots are spent on. A bundle of two instructions counts for the more urgent.
    pub shares: Vec<(SourceLine, Operation, u64)>,
    /// The place in [`Listing::loops`] of the innermost loop round it.
    pub within: Option<usize>,
}

/// A loop in a [`Listing`].
#[derive(Clone, Debug)]
pub struct Loop {
    /// Where it starts.
    pub at: SourceLine,
    /// The block that each round starts with.
    pub head: usize,
    /// How it goes round.
    pub form: LoopForm,
    /// The values that it loads again in each round, for want of registers.
    pub reloads: u32,
}

/// How a loop goes round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopForm {
    /// By `rpt`, which takes no slot.
    Rpt,
    /// By `brnzdec`, which takes one, because this stands in the way of `rpt`.
    Brnzdec(Obstacle),
    /// By a comparison and a branch, since its rounds are not known when it starts.
    Compare,
}

/// Why a loop of known rounds is no `rpt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Nothing shows that its rounds fit 16 bits.
    WideCount,
    /// It has a branch or a loop inside.
    Branches,
    /// It calls a function.
    Calls,
    /// Too few of its instructions pair up, or there are too many.
    Unpaired,
}

/// What one worker ran: places in [`Listing::blocks`], and how often.
pub type Counts = Vec<(u32, u64)>;

impl Listing {
    /// The slots for all that a worker ran.
    pub fn slots(&self, counts: &[(u32, u64)]) -> u64 {
        let each = counts
            .iter()
            .map(|&(block, runs)| self.blocks[block as usize].slots.saturating_mul(runs));
        each.fold(0, u64::saturating_add)
    }
}

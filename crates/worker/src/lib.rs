//! A model of a tile's worker, which prices optimised LLVM IR from clang and from rustc alike.
//!
//! It does in outline what the Colossus back end of Graphcore's LLVM fork does:
//!
//! | Module | Step |
//! | --- | --- |
//! | `flow` | Drops the checks that a tile would not make, and finds the loops. |
//! | `body` | Moves out of each loop what no round changes. |
//! | `induction` | Finds the addresses that step, and the loops whose rounds are known. |
//! | `select`, `known` | Pick the tile's instructions. |
//! | `registers` | Finds what a loop must load again. |
//! | `lower` | Puts those together, and gives each loop its `rpt`, `brnzdec` or test. |
//! | `bundle` | Pairs the instructions for the two pipelines. |
//!
//! The result is a price for each straight stretch of code. A run counts how often each is reached.
//!
//! Invariant: runs no compiler and no code, and knows nothing of graphs.

mod body;
mod bundle;
mod code;
mod flow;
mod guards;
mod induction;
pub mod ir;
mod known;
mod lines;
mod lower;
mod op;
mod registers;
mod select;

pub use code::{Code, Counter, Reach, Routine, Segment};

/// The model's own source. A [`Code`] that was saved is stale if this has changed.
pub const SOURCES: &[&str] = &[
    include_str!("body.rs"),
    include_str!("bundle.rs"),
    include_str!("code.rs"),
    include_str!("flow.rs"),
    include_str!("guards.rs"),
    include_str!("induction.rs"),
    include_str!("ir.rs"),
    include_str!("ir/debug.rs"),
    include_str!("ir/instruction.rs"),
    include_str!("ir/text.rs"),
    include_str!("ir/types.rs"),
    include_str!("known.rs"),
    include_str!("lines.rs"),
    include_str!("lower.rs"),
    include_str!("op.rs"),
    include_str!("registers.rs"),
    include_str!("select.rs"),
];

//! What passes between replay and a user's codelet, besides the fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Counts, Listing, Weights};

/// One checked run of a vertex.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// The vertex has run already, and this run only shows what it writes: it should not print.
    pub is_repeat: bool,
    /// Whether the codelet should leave its `counts`.
    pub wants_counts: bool,
    /// The machine's.
    pub weights: Weights,
    /// The codelet's code, and what each worker ran of it.
    pub counts: Option<(&'static Listing, Vec<Counts>)>,
    /// State that the codelet has changed, in a form of its own. It is kept for the next run.
    pub changed_state: Vec<u8>,
    /// The first index that was a little past the end of its field. That is a fault only if the
    /// element was used, since C++ takes addresses this way too.
    pub stray_index: Option<String>,
    /// What the codelet finds on the tile, and leaves there.
    pub tile: TileState,
    /// The tile's worker that runs a vertex of one worker.
    pub lone_worker: u32,
    /// Whether a C++ `compute` may return `false` and make misaligned accesses.
    pub is_lenient: bool,
    /// Whether it did return `false`.
    pub returned_false: bool,
    /// The first such access.
    pub misaligned: Option<String>,
}

impl Inspection {
    /// The bytes after each run of a fenced codelet that replay watches.
    pub const MARGIN: usize = 256;
}

/// What a tile keeps for users' codelets from one vertex to the next.
#[derive(Clone, Debug, Default)]
pub struct TileState {
    /// The tile's number on its chip.
    pub number: u32,
    /// It differs for every tile, replica and seed of a run.
    pub seed: u64,
    /// The variables that no longer have their first values, by a name of the codelet's choosing.
    pub globals: BTreeMap<Arc<str>, Arc<[u8]>>,
    /// Those of each worker, once any have been used.
    pub registers: Vec<Registers>,
    /// The cycle counter, as a vertex starts.
    pub clock: u64,
}

/// What a worker keeps from one vertex to the next. The same as `Registers` in `ipusim/runtime.h`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs, reason = "they are the tile's")]
pub struct Registers {
    pub generator: [u64; 2],
    pub accumulators: [f32; 32],
    pub scale: f32,
    pub worker: u32,
    pub tile: u32,
}

/// A stretch in which one worker of a vertex ran and no other did.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// That worker.
    pub worker: u64,
    /// How many of the vertex's turns had ended when it last looked for a signal.
    pub waited_for: u32,
    /// Whether it starts with a signal. What its worker wrote before then cannot race with a
    /// worker that has waited for this turn.
    pub signals: bool,
}

/// Whether two turns, by their places among a vertex's, could have come in the other order.
pub fn are_rivals(turns: &[Turn], earlier: usize, later: usize) -> bool {
    let (worker, seen) = (turns[earlier].worker, turns[later].waited_for as usize);
    let between = turns.get(earlier + 1..seen).unwrap_or_default();
    worker != turns[later].worker && !between.iter().any(|x| x.worker == worker && x.signals)
}

/// What a codelet has to offer for a vertex that has no estimate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// Nothing.
    None,
    /// It counts its operations as it runs, in code from this compiler.
    Counted(String),
    /// It could count them if this advice were followed.
    Advice(String),
    /// It should have had an estimate, and this went wrong.
    Failed(String),
}

impl Fallback {
    /// That of a codelet which no compiler of ours has seen.
    pub fn linked() -> Self {
        let advice = "a codelet that is linked into your program cannot be counted, so load its \
                      source with `load_codelets`";
        Self::Advice(advice.to_owned())
    }
}

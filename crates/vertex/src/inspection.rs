//! What passes between replay and a user's codelet, besides the fields.

/// What an operation in a codelet's code is counted as. The machine gives each a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// How many there are.
    pub const COUNT: usize = Self::Trigonometric as usize + 1;
}

/// How often one worker did each [`Operation`].
pub type Counts = [u64; Operation::COUNT];

/// One checked run of a vertex.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// The vertex has run already, and this run only shows what it writes: it should not print.
    pub is_repeat: bool,
    /// If the vertex is timed by counting: where the codelet adds the counts of each worker.
    pub counts: Option<Vec<Counts>>,
    /// State that the codelet has changed, in a form of its own. It is kept for the next run.
    pub changed_state: Vec<u8>,
    /// The first index that was a little past the end of its field. That is a fault only if the
    /// element was used, since C++ takes addresses this way too.
    pub stray_index: Option<String>,
}

impl Inspection {
    /// The bytes after each run of a fenced codelet that replay watches.
    pub const MARGIN: usize = 256;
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

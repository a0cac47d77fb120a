//! The ways in which one kernel is wrapped as a vertex.

/// How many regions a vertex takes, and which threads work on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    /// One region on one worker.
    Worker,
    /// One region that the supervisor shares among all the workers.
    OneD,
    /// A list of regions on one worker.
    TwoD,
}

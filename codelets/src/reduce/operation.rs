//! The ways to combine values, and what each allows.

use std::fmt;

use ipusim_vertex::DType;

/// How a reduction combines values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Operation {
    /// The sum.
    Add,
    /// The sum of the squares.
    SquareAdd,
    /// The logarithm of the sum of the exponentials.
    LogAdd,
    /// The product.
    Mul,
    /// The least; NaN if any is.
    Min,
    /// The greatest; NaN if any is.
    Max,
    /// Whether all are true.
    LogicalAnd,
    /// Whether any is true.
    LogicalOr,
}

/// The worker vertices that reduce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VertexKind {
    /// [`ReduceContinuous`](super::ReduceContinuous).
    Continuous,
    /// [`ReduceScalarSingle`](super::ReduceScalarSingle).
    ScalarSingle,
    /// [`ReduceStrided`](super::ReduceStrided).
    Strided,
    /// [`ReduceScalarRegions`](super::ReduceScalarRegions).
    ScalarRegions,
    /// [`Reduce`](super::Reduce).
    General,
}

impl VertexKind {
    /// The name of the codelet, without arguments.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Continuous => "ReduceContinuous",
            Self::ScalarSingle => "ReduceScalarSingle",
            Self::Strided => "ReduceStrided",
            Self::ScalarRegions => "ReduceScalarRegions",
            Self::General => "Reduce",
        }
    }
}

/// How many elements of a type one instruction adds into a worker's accumulators.
pub const fn accumulator_width(dtype: DType) -> u64 {
    if dtype.is_float() { 2 * dtype.vector_width() } else { 1 }
}

impl Operation {
    /// Every operation.
    #[doc(hidden)]
    pub const ALL: [Self; 8] = [
        Self::Add,
        Self::SquareAdd,
        Self::LogAdd,
        Self::Mul,
        Self::Min,
        Self::Max,
        Self::LogicalAnd,
        Self::LogicalOr,
    ];

    /// The name that files use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::SquareAdd => "square_add",
            Self::LogAdd => "log_add",
            Self::Mul => "mul",
            Self::Min => "min",
            Self::Max => "max",
            Self::LogicalAnd => "logical_and",
            Self::LogicalOr => "logical_or",
        }
    }

    /// The result for no values of a type.
    #[doc(hidden)]
    pub fn identity(self, dtype: DType) -> f64 {
        let (least, greatest) =
            if dtype.is_float() { (f64::NEG_INFINITY, f64::INFINITY) } else { dtype.limits() };
        match self {
            Self::Add | Self::SquareAdd | Self::LogicalOr => 0.0,
            Self::Mul | Self::LogicalAnd => 1.0,
            Self::Min => greatest,
            Self::Max | Self::LogAdd => least,
        }
    }

    /// The operation that combines partial results of this one: only the first stage squares.
    #[doc(hidden)]
    pub fn on_partials(self) -> Self {
        if self == Self::SquareAdd { Self::Add } else { self }
    }

    /// Whether it is `add` or `square_add`, which use the accumulators.
    #[doc(hidden)]
    pub fn is_sum(self) -> bool {
        matches!(self, Self::Add | Self::SquareAdd)
    }

    /// Whether it takes a scale, and whether it can update its output.
    #[doc(hidden)]
    pub fn scales_and_updates(self) -> bool {
        self.is_sum() || self == Self::LogAdd
    }

    /// The types that it combines.
    #[doc(hidden)]
    pub fn types(self) -> &'static [DType] {
        match self {
            Self::LogAdd => &[DType::F32, DType::F16],
            Self::LogicalAnd | Self::LogicalOr => &[DType::Bool],
            _ => &[DType::F32, DType::F16, DType::I32],
        }
    }

    /// Whether a vertex can take `input` to `output`: the same type, or any pair of floats.
    #[doc(hidden)]
    pub fn allows_types(self, input: DType, output: DType) -> bool {
        self.types().contains(&input) && (input == output || input.is_float() && output.is_float())
    }

    /// Whether the device has this kind of vertex for it.
    #[doc(hidden)]
    pub fn has_vertex(self, kind: VertexKind, output: DType) -> bool {
        let is_extreme = matches!(self, Self::Min | Self::Max);
        match kind {
            VertexKind::Continuous => self.scales_and_updates() || is_extreme,
            VertexKind::ScalarSingle => self.scales_and_updates(),
            VertexKind::Strided => self.scales_and_updates() || is_extreme && output.is_float(),
            VertexKind::ScalarRegions | VertexKind::General => true,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

//! The tile's instructions, as far as their timing tells them apart.

use ipusim_vertex::{Operation, Weights};
use serde::{Deserialize, Serialize};

/// The latency of the slowest elementary function, `ln`, for which `weight_elementary` stands.
pub(crate) const LONGEST_LATENCY: u8 = 6;

/// One instruction, or one call of the tile's runtime library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Op {
    #[serde(with = "by_number")]
    pub kind: Operation,
    /// Its slots by the ISA, if it is an elementary function.
    pub latency: u8,
    /// Whether it is a part of a division by a constant.
    pub divides: bool,
}

/// Which half of a bundle an [`Op`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pipeline {
    Main,
    Float,
    /// It is a sequence of its own, with which nothing pairs.
    Both,
}

impl From<Operation> for Op {
    fn from(kind: Operation) -> Self {
        Self { kind, latency: LONGEST_LATENCY, divides: false }
    }
}

impl Op {
    pub fn elementary(latency: u8) -> Self {
        Self { latency, ..Operation::Elementary.into() }
    }

    pub fn times(op: impl Into<Self>, count: u32) -> Vec<Self> {
        vec![op.into(); count as usize]
    }

    /// What an explanation puts it down to.
    pub fn purpose(self) -> Operation {
        if self.divides { Operation::IntegerDivide } else { self.kind }
    }

    pub fn pipeline(self) -> Pipeline {
        match self.kind {
            Operation::Memory | Operation::Integer | Operation::Branch => Pipeline::Main,
            Operation::Float | Operation::Divide | Operation::Elementary => Pipeline::Float,
            _ => Pipeline::Both,
        }
    }

    /// Whether it is a call, which nothing is moved across.
    pub fn is_call(self) -> bool {
        self.pipeline() == Pipeline::Both && self.kind != Operation::Convert
    }

    /// A worker waits for each instruction to end before it issues the next.
    pub fn slots(self, weights: &Weights) -> u64 {
        let weight = |kind: Operation| u64::from(weights[kind as usize]);
        match self.kind {
            Operation::Elementary => {
                (weight(self.kind) * u64::from(self.latency)).div_ceil(LONGEST_LATENCY.into())
            }
            // The compiler works out the address, and calls a routine that merges the word.
            Operation::NarrowStore => {
                weight(self.kind) + weight(Operation::Integer) + 2 * weight(Operation::Branch)
            }
            kind => weight(kind),
        }
    }
}

mod by_number {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::Operation;

    pub fn serialize<S: Serializer>(kind: &Operation, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u8(*kind as u8)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Operation, D::Error> {
        let kind = Operation::ALL.get(usize::deserialize(from)?);
        kind.copied().ok_or_else(|| de::Error::custom("no such operation"))
    }
}

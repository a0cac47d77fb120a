//! The inner loop of each operator, in worker cycles with its loads and stores.
//!
//! The figures are PopLibs'; those of the slow library functions are averages. Integers of every
//! size cost what i32 does.

use ipusim_vertex::DType;

use crate::expression::Operator::{self, *};

/// So many cycles for so many elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rate {
    cycles: u64,
    elements: u64,
    /// PopLibs prices some loops by the element, as if each had a last round with only one.
    pro_rata: bool,
}

/// `cycles` for each round of `elements`.
pub(super) const fn per(cycles: u64, elements: u64) -> Rate {
    Rate { cycles, elements, pro_rata: false }
}

pub(super) const fn pro_rata(cycles: u64, elements: u64) -> Rate {
    Rate { cycles, elements, pro_rata: true }
}

impl Rate {
    /// The cycles of `len` elements.
    pub fn of(self, len: u64) -> u64 {
        if self.pro_rata {
            self.cycles * (len + self.elements - 1) / self.elements
        } else {
            self.cycles * len.div_ceil(self.elements)
        }
    }
}

fn by_type(dtype: DType, single: Rate, half: Rate, other: Rate) -> Rate {
    match dtype {
        DType::F32 => single,
        DType::F16 => half,
        _ => other,
    }
}

/// The loop of an operator whose arguments are all as long as its result.
pub(super) fn full(operator: Operator, dtype: DType, in_place: bool) -> Rate {
    let any = |single, half, other| by_type(dtype, single, half, other);
    let float = |single, half| any(single, half, single);
    let vector = dtype.vector_width();
    match operator {
        Abs if in_place && dtype.is_float() => pro_rata(5, vector),
        Relu if in_place && dtype.is_float() => per(2, vector),
        Sigmoid if in_place => float(per(10, 2), per(4, 4)),
        Tanh if in_place => float(per(10, 2), per(2, 4)),

        Not => per(21, 1),
        Abs => any(per(5, 1), per(5, 1), per(6, 1)),
        Neg | Relu => any(per(3, 2), per(3, 4), per(6, 1)),
        Square => any(per(3, 2), per(3, 4), pro_rata(5, 2)),
        Sigmoid => float(per(12, 2), per(6, 4)),
        Tanh => float(per(12, 2), per(4, 4)),
        Exp => float(per(8, 2), per(6, 4)),
        Log => float(per(14, 2), per(6, 4)),
        Sqrt => any(per(12, 2), per(27, 4), per(114, 1)),
        Rsqrt => float(per(10, 2), per(23, 4)),
        Inverse => float(per(8, 2), per(19, 4)),
        Floor | Ceil | Round | RoundEven => pro_rata(6, vector),
        Sign | IsFinite => any(pro_rata(9, 2), pro_rata(9, 4), per(9, 1)),
        Expm1 => float(per(8, 1), pro_rata(9, 4)),
        Log1p => pro_rata(184, vector),
        Sin | Cos => per(2304, 1),
        Gelu => float(per(20, 2), per(10, 4)),
        // Release 3.4. Both are compiled, and take an element at a time.
        Erf => float(per(41, 1), per(13, 1)),
        GeluErf => float(per(22, 1), per(16, 1)),
        // Derived: `exp` and `log`, with a magnitude, a maximum and two sums.
        Softplus => float(per(8 + 12 + 4, 2), per(6 + 4 + 4, 4)),
        // Derived: a product that overflows just there, and one that undoes it.
        InfPastF16 => per(4, vector),
        ReluGrad | SigmoidGrad | TanhGrad => per(3, vector),
        // The simulator's own check, which the device does not make.
        Checked => per(0, 1),

        And | Or => per(5, 4),
        Eq | Ne | Lt | Le | Gt | Ge if dtype == DType::Bool => per(5, 4),
        Add | Sub | Mul => any(per(3, 2), per(3, 4), per(7, 1)),
        BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeft | ShiftRight => per(7, 1),
        // Derived: an exclusive or with a scalar.
        BitwiseNot => per(6, 1),
        Min | Max => any(per(4, 2), per(4, 4), per(7, 1)),
        Div => any(per(10, 2), per(21, 4), per(277, 1)),
        Rem => any(per(133, 2), per(300, 4), per(292, 1)),
        Pow => float(per(312, 1), per(325, 1)),
        // Derived: as `pow`, though the device would need doubles, which it has only in software.
        PowerOf => per(312, 1),
        Atan2 => float(per(272, 2), per(578, 4)),
        Eq | Lt | Gt => any(per(14, 4), per(9, 4), per(22, 4)),
        Le | Ge => any(per(14, 4), per(9, 4), per(26, 4)),
        Ne => any(per(20, 4), per(11, 4), per(22, 4)),
        // Derived: the loops with a scalar, and one more load.
        VarianceToInvStdDev => float(per(13, 2), per(25, 4)),
        InvStdDevToVariance => float(per(12, 2), per(11, 2)),

        Clamp => any(pro_rata(2, 2), pro_rata(2, 4), per(7, 1)),
        Select => per(5, 1),
        // Derived: one instruction converts a pair of floats, or else one element.
        Cast(to) => per(3, if dtype.is_float() && to.is_float() { 2 } else { 1 }),
    }
}

/// Whether PopLibs has no figure for the operator's [`full`] loop.
pub(super) fn is_derived(operator: Operator) -> bool {
    let is_of_variance = matches!(operator, VarianceToInvStdDev | InvStdDevToVariance);
    is_of_variance || matches!(operator, Softplus | InfPastF16 | BitwiseNot | Cast(_))
}

/// The loop of a binary operator with one argument held in a register.
pub(super) fn with_scalar(operator: Operator, dtype: DType) -> Rate {
    let any = |single, half, other| by_type(dtype, single, half, other);
    match operator {
        _ if dtype == DType::Bool => per(4, 4),
        Add | Sub | Mul => any(per(2, 2), per(2, 4), per(6, 1)),
        BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeft | ShiftRight => per(6, 1),
        Min | Max => any(per(3, 2), per(3, 4), per(6, 1)),
        Div => any(per(6, 2), per(8, 2), per(277, 1)),
        Rem => any(per(93, 2), per(225, 4), per(280, 1)),
        Eq | Lt | Gt => any(per(12, 4), per(8, 4), per(16, 4)),
        Le | Ge => any(per(12, 4), per(8, 4), per(20, 4)),
        Ne => any(per(18, 4), per(10, 4), per(16, 4)),
        VarianceToInvStdDev => any(per(12, 2), per(24, 4), per(12, 2)),
        InvStdDevToVariance => any(per(11, 2), per(10, 2), per(11, 2)),
        _ => full(operator, dtype, false),
    }
}

/// What an operator adds to a fused loop: its own loop without the loads and the store (derived).
pub(super) fn in_registers(operator: Operator, dtype: DType) -> Rate {
    let Rate { mut cycles, mut elements, .. } = full(operator, dtype, false);
    if matches!(operator, Erf | GeluErf) {
        // Their loops load and store whole vectors all the same.
        (cycles, elements) = (cycles * dtype.vector_width(), dtype.vector_width());
    }
    per(cycles.saturating_sub(operator.arity() as u64 + 1).max(1), elements)
}

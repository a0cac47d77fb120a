//! The operators and functions of expressions, and the types that each takes.

use std::fmt;

use ipusim_vertex::DType;

/// The types that an operator's arguments may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Domain {
    Floats,
    Integers,
    Numbers,
    Booleans,
    Any,
}

impl Domain {
    pub fn contains(self, dtype: DType) -> bool {
        match self {
            Self::Floats => dtype.is_float(),
            Self::Integers => !dtype.is_float() && dtype != DType::Bool,
            Self::Numbers => dtype != DType::Bool,
            Self::Booleans => dtype == DType::Bool,
            Self::Any => true,
        }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Floats => "f32 or f16",
            Self::Integers => "integers",
            Self::Numbers => "numbers",
            Self::Booleans => "bool",
            Self::Any => "any type",
        })
    }
}

macro_rules! operators {
    ($($variant:ident $name:literal $arity:literal $domain:ident $doc:literal;)+) => {
        /// An operator or a function. Integers wrap round.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operator {
            $(#[doc = concat!("`", $name, "`: ", $doc)] $variant,)+
            /// A type's name: converts as the `Cast` codelet does.
            Cast(DType),
        }

        impl Operator {
            /// Every one but the casts.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// Its symbol or name.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                    Self::Cast(dtype) => dtype.name(),
                }
            }

            /// The number of its arguments.
            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => $arity,)+
                    Self::Cast(_) => 1,
                }
            }

            pub(super) fn domain(self) -> Domain {
                match self {
                    $(Self::$variant => Domain::$domain,)+
                    Self::Cast(_) => Domain::Any,
                }
            }
        }
    };
}

operators! {
    Neg "-" 1 Numbers "the negative.";
    Not "!" 1 Booleans "the opposite.";
    Abs "abs" 1 Numbers "the magnitude.";
    Sign "sign" 1 Numbers "−1, 0 or 1; 0 for NaN.";
    Square "square" 1 Numbers "x × x.";
    Sqrt "sqrt" 1 Numbers "the square root, rounded down for integers.";
    Rsqrt "rsqrt" 1 Floats "1 / √x.";
    Inverse "inverse" 1 Floats "1 / x.";
    Exp "exp" 1 Floats "eˣ.";
    Expm1 "expm1" 1 Floats "eˣ − 1.";
    Log "log" 1 Floats "the natural logarithm.";
    Log1p "log1p" 1 Floats "log(1 + x).";
    Tanh "tanh" 1 Floats "the hyperbolic tangent.";
    Sigmoid "sigmoid" 1 Floats "1 / (1 + e⁻ˣ).";
    Erf "erf" 1 Floats "the error function.";
    Gelu "gelu" 1 Floats "x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2, as in PopLibs.";
    GeluErf "gelu_erf" 1 Floats "x (1 + erf(x / √2)) / 2.";
    Softplus "softplus" 1 Floats "log(1 + eˣ), without overflow.";
    Relu "relu" 1 Numbers "max(x, 0).";
    Sin "sin" 1 Floats "the sine.";
    Cos "cos" 1 Floats "the cosine.";
    Floor "floor" 1 Floats "rounds down.";
    Ceil "ceil" 1 Floats "rounds up.";
    Round "round" 1 Floats "to the nearest whole number, halves away from zero, as in PopLibs.";
    RoundEven "round_even" 1 Floats "to the nearest whole number, halves to even, as in NumPy.";
    IsFinite "is_finite" 1 Floats "whether it is neither infinite nor NaN.";
    InfPastF16 "inf_past_f16" 1 Floats "x, or an infinity if x would round past f16's range.";
    Checked "checked" 1 Numbers "x, but if its last operator's integer result does not fit, the run stops.";
    BitwiseNot "bitwise_not" 1 Integers "each bit's opposite.";
    Add "+" 2 Numbers "the sum.";
    Sub "-" 2 Numbers "the difference.";
    Mul "*" 2 Numbers "the product.";
    Div "/" 2 Numbers "the quotient. For integers it is cut towards zero, and x / 0 is 0.";
    Rem "%" 2 Numbers "the remainder, with the sign of x as in C. For integers x % 0 is 0.";
    Pow "pow" 2 Numbers "x to the power y.";
    PowerOf "power_of" 2 Integers "the second argument to the power of the first, which is f32. It is worked out in f64, and cast.";
    Min "min" 2 Numbers "the lesser; NaN if either is.";
    Max "max" 2 Numbers "the greater; NaN if either is.";
    Atan2 "atan2" 2 Floats "the angle of the point (y, x), given y first.";
    VarianceToInvStdDev "variance_to_inv_std_dev" 2 Floats "1 / √(x + y), rounded once.";
    InvStdDevToVariance "inv_std_dev_to_variance" 2 Floats "1 / x² − y, rounded once.";
    ReluGrad "relu_grad" 2 Floats "the gradient of `relu`, from that of its result and the result.";
    SigmoidGrad "sigmoid_grad" 2 Floats "likewise for `sigmoid`, rounded once.";
    TanhGrad "tanh_grad" 2 Floats "likewise for `tanh`, rounded once.";
    Eq "==" 2 Any "equal.";
    Ne "!=" 2 Any "not equal.";
    Lt "<" 2 Any "less.";
    Le "<=" 2 Any "less or equal.";
    Gt ">" 2 Any "greater.";
    Ge ">=" 2 Any "greater or equal.";
    And "&&" 2 Booleans "both.";
    Or "||" 2 Booleans "either.";
    BitwiseAnd "bitwise_and" 2 Integers "the bits that both have.";
    BitwiseOr "bitwise_or" 2 Integers "the bits that either has.";
    BitwiseXor "bitwise_xor" 2 Integers "the bits that only one has.";
    ShiftLeft "shift_left" 2 Integers "x × 2ʸ. A negative y shifts every bit out.";
    ShiftRight "shift_right" 2 Integers "x / 2ʸ, rounded down. A negative y shifts every bit out.";
    Clamp "clamp" 3 Numbers "min(max(x, low), high).";
    Select "select" 3 Any "the second argument where the first is true, else the third.";
}

impl Operator {
    /// The type of its first argument, if that need not be the type of the others.
    pub fn own_first(self) -> Option<DType> {
        match self {
            Self::Select => Some(DType::Bool),
            Self::PowerOf => Some(DType::F32),
            _ => None,
        }
    }

    /// The type of its result, unless that is the type of its arguments.
    pub(super) fn own_result(self) -> Option<DType> {
        match self {
            Self::Cast(dtype) => Some(dtype),
            Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge => Some(DType::Bool),
            Self::Not | Self::And | Self::Or | Self::IsFinite => Some(DType::Bool),
            _ => None,
        }
    }

    /// Whether its result always fits the type of its arguments, and so needs no rounding.
    pub(super) fn is_exact(self) -> bool {
        use Operator::*;
        matches!(self, Neg | Abs | Sign | Relu | Floor | Ceil | Round | RoundEven | Rem)
            || matches!(self, Min | Max | Clamp | Select)
    }
}

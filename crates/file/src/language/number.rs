//! The values of expressions, and their arithmetic.

use std::fmt;
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};

use super::list::List;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Bool(bool),
    Int(i64),
    Float(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Quantity {
    Number(Number),
    List(Arc<List>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    AtMost,
    AtLeast,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Quantity {
    pub fn number(&self) -> Result<Number> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::List(_) => Err(diagnostic!(BadValue, "expected a number, not a list")),
        }
    }

    /// A lone number stands for a list of one.
    pub fn items(&self) -> &[Number] {
        match self {
            Self::Number(number) => std::slice::from_ref(number),
            Self::List(list) => list.items(),
        }
    }

    /// A number has no dimensions.
    pub fn shape(&self) -> &[u64] {
        match self {
            Self::Number(_) => &[],
            Self::List(list) => list.shape(),
        }
    }
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn int(self) -> Result<i64> {
        match self {
            Self::Int(value) => Ok(value),
            Self::Float(value) if value.fract() == 0.0 && value.abs() < i64::MAX as f64 => {
                Ok(value as i64)
            }
            _ => Err(diagnostic!(BadValue, "expected a whole number of 64 bits, not {self}")),
        }
    }

    pub fn count(self) -> Result<u64> {
        u64::try_from(self.int()?)
            .map_err(|_| diagnostic!(BadValue, "expected a number of 0 or more, not {self}"))
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }

    /// A key that is a switch takes no other numbers than 0 and 1.
    pub fn switch(self) -> Result<bool> {
        if ![0.0, 1.0].contains(&self.float()) {
            return Err(diagnostic!(BadValue, "expected `true` or `false`, not {self}"));
        }
        Ok(self.is_true())
    }

    /// In arithmetic a boolean is 0 or 1.
    pub fn counted(self) -> Self {
        if let Self::Bool(value) = self { Self::Int(value.into()) } else { self }
    }

    pub(super) fn negated(self) -> Result<Self> {
        Self::Int(-1).apply(Operator::Multiply, self)
    }

    pub(super) fn apply(self, operator: Operator, other: Self) -> Result<Self> {
        use Operator::*;
        let whole = match (self.counted(), other.counted()) {
            (Self::Int(a), Self::Int(b)) => Some((i128::from(a), i128::from(b))),
            _ => None,
        };
        let (x, y) = (self.float(), other.float());
        let order = whole.map_or(x.partial_cmp(&y), |(a, b)| Some(a.cmp(&b)));
        let holds = |test: fn(_) -> bool| Ok(Self::Bool(order.is_some_and(test)));
        let result = |of_ints: fn(i128, i128) -> i128, of_floats: f64| match whole {
            Some((a, b)) => of_ints(a, b).try_into().map(Self::Int).map_err(|_| overflow()),
            None => Ok(Self::Float(of_floats)),
        };
        match operator {
            Or => Ok(Self::Bool(self.is_true() || other.is_true())),
            And => Ok(Self::Bool(self.is_true() && other.is_true())),
            Equal => holds(std::cmp::Ordering::is_eq),
            Unequal => Ok(Self::Bool(order.is_none_or(|order| order.is_ne()))),
            AtMost => holds(std::cmp::Ordering::is_le),
            AtLeast => holds(std::cmp::Ordering::is_ge),
            Less => holds(std::cmp::Ordering::is_lt),
            Greater => holds(std::cmp::Ordering::is_gt),
            Add => result(|a, b| a + b, x + y),
            Subtract => result(|a, b| a - b, x - y),
            Multiply => result(|a, b| a * b, x * y),
            Divide | Remainder if y == 0.0 => Err(diagnostic!(BadValue, "division by zero")),
            Divide => result(round_down, x / y),
            Remainder => result(|a, b| a - b * round_down(a, b), x - y * (x / y).floor()),
        }
    }
}

fn round_down(dividend: i128, divisor: i128) -> i128 {
    (dividend * divisor.signum()).div_euclid(divisor.abs())
}

pub(super) fn overflow() -> Diagnostic {
    diagnostic!(BadValue, "an integer does not fit in 64 bits")
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::List(list) => list.fmt(f),
        }
    }
}

//! The element-wise expression language.
//!
//! An expression is made of the operands `_1`, `_2`, …, numbers, `true`, `false`, `inf`, `nan`,
//! the operators `+ - * / % == != < <= > >= && || !`, the functions of [`Operator`], and casts such
//! as `f32(_1)`. An operator's arguments have one type, and a number takes its neighbour's. Each
//! result is rounded to its type, as on the device. Parts with no operand are worked out once, when
//! the expression is compiled. It may start with names for parts that it uses more than once, as in
//! `t = _1 + _2; t * sigmoid(t)`.
//!
//! ```
//! use ipusim_codelets::expression::Expression;
//! use ipusim_vertex::DType;
//!
//! let expression = Expression::compile("f32(_1) * 2 > _2", &[DType::F16, DType::F32], None)?;
//! assert_eq!(expression.dtype(), DType::Bool);
//! # Ok::<(), ipusim_diagnostic::Diagnostic>(())
//! ```

mod evaluate;
mod math;
mod operator;
mod parse;
#[cfg(test)]
mod tests;
mod typing;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::DType;

pub(crate) use evaluate::{Operand, Repeat};
pub use operator::Operator;

/// The most bytes in an expression.
pub const MAX_LEN: usize = 1 << 16;
/// The most brackets, calls and prefix operators inside each other.
pub const MAX_NESTING: usize = 200;
/// The most operands.
pub const MAX_OPERANDS: usize = 1024;

/// An expression whose types are checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    text: String,
    operands: Vec<DType>,
    used: Vec<bool>,
    /// In postfix order.
    steps: Vec<Step>,
    /// The most values that wait at once.
    depth: usize,
}

/// One step of a stack machine, which leaves a value of type `dtype`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Step {
    pub action: Action,
    pub dtype: DType,
    /// Whether an integer result that does not fit `dtype` is a fault.
    pub checked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    /// Counted from 0.
    Operand(usize),
    Constant(f64),
    /// A named part. Those stay at the bottom of the stack, and this is its place there.
    Recall(usize),
    /// With the type of its arguments, a condition aside.
    Apply(Operator, DType),
}

impl Expression {
    /// Compiles `text` for operands of these types. If nothing in it decides the result's type, as
    /// in `select(_1, 2, 3)`, that is `fallback`, else the first operand's that is not bool, else
    /// f32.
    pub fn compile(text: &str, operands: &[DType], fallback: Option<DType>) -> Result<Self> {
        if text.len() > MAX_LEN {
            return Err(diagnostic!(Limit, "the expression is longer than {MAX_LEN} bytes"));
        }
        if operands.len() > MAX_OPERANDS {
            return Err(diagnostic!(Limit, "an expression takes at most {MAX_OPERANDS} operands"));
        }
        let first_number = operands.iter().copied().find(|&dtype| dtype != DType::Bool);
        let fallback = fallback.or(first_number).unwrap_or(DType::F32);
        let steps = typing::steps(&parse::parse(text)?, operands, fallback)?;
        let (mut used, mut waiting, mut depth) = (vec![false; operands.len()], 0, 0);
        for step in &steps {
            match step.action {
                Action::Operand(index) => used[index] = true,
                Action::Constant(_) | Action::Recall(_) => {}
                Action::Apply(operator, _) => waiting -= operator.arity(),
            }
            waiting += 1;
            depth = waiting.max(depth);
        }
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self { text, operands: operands.to_vec(), used, steps, depth })
    }

    /// Its text, on one line.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The type of the result.
    pub fn dtype(&self) -> DType {
        self.steps[self.steps.len() - 1].dtype
    }

    /// The types of the operands.
    pub fn operands(&self) -> &[DType] {
        &self.operands
    }

    /// Whether it reads an operand, counted from 0.
    pub fn uses(&self, operand: usize) -> bool {
        self.used[operand]
    }

    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Whether it names an infinity or a NaN.
    pub(crate) fn has_non_finite_constant(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Constant(x) if !x.is_finite()))
    }
}

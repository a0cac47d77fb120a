//! Element-wise work and reductions.

use ipusim_codelets::expression::Operator::{self, *};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::Operation;
use ipusim_vertex::DType;

use super::{Node, Op, Value, scalar};
use crate::types::Type;

/// A value, or a number that takes its neighbour's type.
pub trait IntoValue<'n>: Copy {
    fn beside(self, neighbour: Value<'n>) -> Result<Value<'n>>;
}

impl<'n> IntoValue<'n> for Value<'n> {
    fn beside(self, _: Value<'n>) -> Result<Value<'n>> {
        Ok(self)
    }
}

impl<'n> IntoValue<'n> for f64 {
    fn beside(self, neighbour: Value<'n>) -> Result<Value<'n>> {
        let ty = neighbour.ty;
        if !ty.is_float() && ty.number(ty.word(self)) != self {
            return Err(diagnostic!(
                Unsupported,
                "arithmetic on {ty} cannot use the number {self}"
            ));
        }
        neighbour.net.number(ty, self)
    }
}

/// The shape that NumPy would broadcast two shapes to.
pub fn broadcast_shape(a: &[u64], b: &[u64]) -> Option<Vec<u64>> {
    let rank = a.len().max(b.len());
    let size =
        |shape: &[u64], dim: usize| (dim + shape.len()).checked_sub(rank).map_or(1, |x| shape[x]);
    let sizes = (0..rank).map(|dim| match (size(a, dim), size(b, dim)) {
        (1, size) | (size, 1) => Some(size),
        (a, b) => (a == b).then_some(a),
    });
    sizes.collect()
}

pub(super) fn same_type(a: Value, b: Value) -> Result<()> {
    if a.ty != b.ty {
        return Err(diagnostic!(BadType, "{a} and {b} must have one type"));
    }
    Ok(())
}

/// `args` include any condition or exponent of another type, which comes first.
fn map<'n>(operator: Operator, args: &[Value<'n>]) -> Result<Value<'n>> {
    let (conditions, operands) = args.split_at(usize::from(operator.own_first().is_some()));
    let ty = operands[0].ty;
    operands.iter().try_for_each(|operand| same_type(operands[0], operand))?;
    let is_logical = matches!(operator, And | Or | Not);
    let truths = match operator {
        Select => conditions,
        _ if is_logical => operands,
        _ => &[],
    };
    if let Some(wrong) = truths.iter().find(|value| value.ty != Type::BOOL) {
        return Err(diagnostic!(BadType, "{wrong} must be of booleans"));
    }
    let is_test = matches!(operator, Eq | Ne | Lt | Le | Gt | Ge);
    let is_defined = match ty {
        Type::BOOL => is_logical || is_test || operator == Select,
        _ if ty.is_f8() => false,
        _ if ty.is_float() => scalar::on_floats(operator, [0.0; 3]).is_some(),
        _ => scalar::on_integers(operator, [0; 3]).is_some(),
    };
    if !is_defined {
        return Err(diagnostic!(Unsupported, "`{}` of {ty} is not supported", operator.name()));
    }
    let mut shape = Vec::new();
    for arg in args {
        shape = broadcast_shape(&shape, &arg.shape).ok_or_else(|| {
            diagnostic!(BadShape, "cannot broadcast {shape:?} and {arg} together")
        })?;
    }
    args[0].net.add(Op::Map(operator), args, if is_test { Type::BOOL } else { ty }, &shape)
}

impl<'n> Node<'n> {
    pub fn unary(&'n self, operator: Operator) -> Result<Value<'n>> {
        // The device's loop for the tanh form is six times quicker, and within f16's rounding of 1.
        let is_halved = self.ty == Type::F32 && self.net.half;
        map(if operator == GeluErf && is_halved { Gelu } else { operator }, &[self])
    }

    pub fn binary(&'n self, operator: Operator, other: impl IntoValue<'n>) -> Result<Value<'n>> {
        map(operator, &[self, other.beside(self)?])
    }

    pub fn plus(&'n self, other: impl IntoValue<'n>) -> Result<Value<'n>> {
        self.binary(Add, other)
    }

    pub fn minus(&'n self, other: impl IntoValue<'n>) -> Result<Value<'n>> {
        self.binary(Sub, other)
    }

    pub fn times(&'n self, other: impl IntoValue<'n>) -> Result<Value<'n>> {
        self.binary(Mul, other)
    }

    pub fn over(&'n self, other: impl IntoValue<'n>) -> Result<Value<'n>> {
        self.binary(Div, other)
    }

    /// As [`Node::times`], but 1 takes no work.
    pub fn scaled(&'n self, factor: f64) -> Result<Value<'n>> {
        if factor == 1.0 { Ok(self) } else { self.times(factor) }
    }

    pub fn clamp(&'n self, low: impl IntoValue<'n>, high: impl IntoValue<'n>) -> Result<Value<'n>> {
        map(Clamp, &[self, low.beside(self)?, high.beside(self)?])
    }

    /// Itself where `condition` holds, and elsewhere `otherwise`.
    pub fn when(
        &'n self,
        condition: Value<'n>,
        otherwise: impl IntoValue<'n>,
    ) -> Result<Value<'n>> {
        map(Select, &[condition, self, otherwise.beside(self)?])
    }

    pub fn cast(&'n self, ty: Type) -> Result<Value<'n>> {
        let is_wide = |ty| matches!(ty, Type::F32 | Type::F16 | Type::Single);
        if ty != self.ty && (ty.is_f8() && !is_wide(self.ty) || self.ty.is_f8() && !is_wide(ty)) {
            return self.cast(Type::Single)?.cast(ty);
        }
        if ty == self.ty { Ok(self) } else { self.net.add(Op::Cast, &[self], ty, &self.shape) }
    }

    /// As 8-bit floats of type `ty`, whatever the machine does on overflow. What is past their range
    /// becomes a NaN, unless it `saturates`.
    pub fn narrowed(&'n self, ty: Type, saturates: bool) -> Result<Value<'n>> {
        let (x, greatest) = (self.cast(Type::Single)?, ty.on_device(false)?.limits().1);
        let within = x.clamp(-greatest, greatest)?;
        // The next value would be a power of two, and a tie rounds to that.
        let edge = greatest.midpoint((greatest as u64).next_power_of_two() as f64);
        if saturates { within } else { within.when(x.unary(Abs)?.binary(Lt, edge)?, f64::NAN)? }
            .cast(ty)
    }

    /// The number of elements that a reduction over `dims` combines into each result.
    pub fn count(&self, dims: &[usize]) -> u64 {
        dims.iter().map(|&dim| self.shape[dim]).product()
    }

    pub fn sum(&'n self, dims: &[usize]) -> Result<Value<'n>> {
        self.reduce(Operation::Add, dims)
    }

    pub fn mean(&'n self, dims: &[usize]) -> Result<Value<'n>> {
        let count = self.count(dims) as f64;
        if !self.ty.is_float() {
            // The mean fits the type even where the sum does not.
            return self.cast(Type::I64)?.sum(dims)?.over(count)?.cast(self.ty);
        }
        self.reduce_floats(Operation::Add, dims, 1.0 / count, self.ty)
    }

    /// The sum of the squares of floats times `scale`, in f32 whatever the precision.
    pub fn wide_square_sum(&'n self, dims: &[usize], scale: f64) -> Result<Value<'n>> {
        let wide = if self.ty == Type::F64 { self.ty } else { Type::Single };
        self.reduce_floats(Operation::SquareAdd, dims, scale, wide)
    }

    /// `dims` are in order, and stay with a size of 1.
    pub fn reduce(&'n self, operation: Operation, dims: &[usize]) -> Result<Value<'n>> {
        let plain = |value: Value<'n>, operation| value.reduction(operation, dims, 1.0, value.ty);
        let is_extreme = matches!(operation, Operation::Min | Operation::Max);
        match self.ty {
            ty if ty.is_float() => self.reduce_floats(operation, dims, 1.0, ty),
            Type::BOOL if operation == Operation::Min => plain(self, Operation::LogicalAnd),
            Type::BOOL if operation == Operation::Max => plain(self, Operation::LogicalOr),
            Type::BOOL => Err(diagnostic!(BadType, "{self} must be of numbers")),
            _ if self.is_known => plain(self, operation),
            Type::I64 if !is_extreme => {
                plain(self, operation)?.checked_by(|| plain(self.cast(Type::Single)?, operation))
            }
            Type::U32 if is_extreme => {
                plain(self.ordered()?, operation)?.cast(self.ty)?.plus(HALF_OF_U32)
            }
            Type::I64 => plain(self, operation),
            ty => plain(self.cast(Type::I32)?, operation)?.cast(ty),
        }
    }

    /// Itself, combined over all the micro-batches by `Add`, `Max` or `Min`.
    pub fn total(&'n self, operation: Operation) -> Result<Value<'n>> {
        match self.op {
            _ if !self.varies && operation == Operation::Add => {
                self.scaled(self.net.ways.unwrap_or(1) as f64)
            }
            _ if !self.varies => Ok(self),
            // A total is taken as soon as its terms exist, and a view may be made much later.
            Op::Reshape => self.args[0].total(operation)?.reshape(&self.shape),
            Op::Transpose(ref order) => self.args[0].total(operation)?.transpose(order),
            _ if self.ty.is_float() || matches!(self.ty, Type::I32 | Type::I64) => {
                self.derive(Op::Total(operation), &[], &self.shape)
            }
            _ => self.cast(Type::I32)?.total(operation)?.cast(self.ty),
        }
    }

    /// This result of int64, which stops the run if the device has wrapped it round. The same in
    /// f32, which `rough` gives, is then off by about 2³² or more.
    pub fn checked_by(&'n self, rough: impl FnOnce() -> Result<Value<'n>>) -> Result<Value<'n>> {
        if self.is_known {
            return Ok(self);
        }
        let rough = rough()?;
        let gap = rough.minus(self.cast(Type::Single)?)?;
        // The error shows the value that fails the cast, so that is the result itself if it can be.
        let least = rough.unary(Abs)?.binary(Min, gap.unary(Abs)?)?;
        let tried = rough.when(least.binary(Gt, 2f64.powi(31))?, gap)?;
        self.plus(tried.cast(Type::I64)?.times(0.0)?)
    }

    /// These floats in f32 whatever the precision, or in f64 if they are.
    pub fn widened(&'n self) -> Result<Value<'n>> {
        self.must_be_float()?;
        self.cast(if self.ty == Type::F64 { self.ty } else { Type::Single })
    }

    /// `number`, where `condition` holds, and elsewhere itself.
    pub fn unless(&'n self, condition: Value<'n>, number: f64) -> Result<Value<'n>> {
        number.beside(self)?.when(condition, self)
    }

    /// Values in the same order as its own, of a type whose extremes the device can find.
    pub fn ordered(&'n self) -> Result<Value<'n>> {
        match self.ty {
            Type::U32 => self.plus(HALF_OF_U32)?.cast(Type::I32),
            Type::Own(DType::F32 | DType::F16) | Type::Single | Type::I64 | Type::F64 => Ok(self),
            Type::Own(_) => self.cast(Type::I32),
        }
    }

    /// A reduction squares its terms for free.
    fn reduce_floats(
        &'n self,
        operation: Operation,
        dims: &[usize],
        scale: f64,
        ty: Type,
    ) -> Result<Value<'n>> {
        match (operation, &self.op, &self.args[..]) {
            (Operation::Add, Op::Map(Square), &[x]) => {
                x.reduction(Operation::SquareAdd, dims, scale, ty)
            }
            (Operation::Add, Op::Map(Mul), &[x, y]) if x == y => {
                x.reduction(Operation::SquareAdd, dims, scale, ty)
            }
            _ => self.reduction(operation, dims, scale, ty),
        }
    }

    fn reduction(
        &'n self,
        operation: Operation,
        dims: &[usize],
        scale: f64,
        ty: Type,
    ) -> Result<Value<'n>> {
        if self.count(dims) == 1 {
            let term = self.cast(ty)?;
            return if operation == Operation::SquareAdd { term.unary(Square)? } else { term }
                .scaled(scale);
        }
        let mut shape = self.shape.clone();
        dims.iter().for_each(|&dim| shape[dim] = 1);
        self.net.add(Op::Reduce { operation, dims: dims.to_vec(), scale }, &[self], ty, &shape)
    }
}

/// Adding this, with wrapping, takes the order of u32 to that of i32 and back.
const HALF_OF_U32: f64 = (1u32 << 31) as f64;

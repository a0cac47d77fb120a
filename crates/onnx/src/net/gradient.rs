//! Reverse-mode differentiation: each primitive's gradient is spelt in more primitives.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use ipusim_codelets::expression::Operator::{self, *};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::{ConvKind, Operation, Pass};

use super::layers::Whitening;
use super::{Net, Node, Op, Value};
use crate::model::about;

/// Past this a bell curve is 0 even in f32, and the cube of its argument still fits f16.
const BELL_EDGE: f64 = 15.0;

type Named<'n> = (String, Value<'n>);

impl<'n> Net<'n> {
    /// The gradient of the sum of `losses` for each of `variables`, as `grad_NAME`.
    pub fn gradients(
        &'n self,
        losses: &[Named<'n>],
        variables: &[Named<'n>],
    ) -> Result<Vec<Named<'n>>> {
        let forward = self.nodes().clone();
        let mut sums = Sums(vec![None; forward.len()]);
        for (name, loss) in losses.iter().filter(|(_, loss)| loss.needs_grad) {
            self.set_label(format!("seed({name})"));
            sums.add(loss, loss.filled_like(1.0)?)?;
        }
        for node in forward.into_iter().rev().filter(|node| !node.args.is_empty()) {
            let Some(dy) = sums.0[node.id] else { continue };
            self.set_label(format!("{}/grad", node.label));
            let blame = |error| about(format_args!("the gradient of `{}`", node.label), error);
            node.backward(dy, &mut sums).map_err(blame)?;
        }
        let gradient = |(name, variable): &Named<'n>| {
            self.set_label(format!("zero(grad_{name})"));
            let zeros =
                || self.add(Op::Filled(variable.ty.word(0.0)), &[], variable.ty, &variable.shape);
            Ok((format!("grad_{name}"), sums.0[variable.id].map_or_else(zeros, Ok)?))
        };
        variables.iter().map(gradient).collect()
    }
}

/// Each forward node's gradient so far.
struct Sums<'n>(Vec<Option<Value<'n>>>);

impl<'n> Sums<'n> {
    /// `gradient` has the shape that `value` was broadcast to.
    fn add(&mut self, value: Value<'n>, gradient: Value<'n>) -> Result<()> {
        let added = gradient.rank() - value.rank();
        let was_stretched = |&dim: &usize| dim < added || value.shape[dim - added] == 1;
        let dims = Vec::from_iter((0..gradient.rank()).filter(was_stretched));
        let gradient = gradient.sum(&dims)?.reshape(&value.shape)?;
        let sum = &mut self.0[value.id];
        *sum = Some(sum.map_or(Ok(gradient), |earlier| earlier.plus(gradient))?);
        Ok(())
    }
}

impl<'n> Node<'n> {
    fn backward(&'n self, dy: Value<'n>, sums: &mut Sums<'n>) -> Result<()> {
        if let Some(whitening) = self.whitening.get() {
            return sums.add(whitening.x, self.through_whitening(whitening, dy)?);
        }
        let mut start = 0;
        for (index, &arg) in self.args.iter().enumerate() {
            let gradient = match self.op {
                Op::Concat(dim) => {
                    start += arg.shape[dim];
                    Some(dy.slice(dim, start - arg.shape[dim], arg.shape[dim])?)
                }
                _ if !arg.needs_grad => None,
                Op::Map(Sign | Floor | Ceil | RoundEven) => None,
                Op::Map(operator) => Some(self.through_operator(operator, index, dy)?),
                _ => Some(self.through(index, dy)?),
            };
            if let Some(gradient) = gradient.filter(|_| arg.needs_grad) {
                sums.add(arg, gradient)?;
            }
        }
        Ok(())
    }

    /// The gradient of argument `index`.
    fn through(&'n self, index: usize, dy: Value<'n>) -> Result<Value<'n>> {
        let (x, other) = (self.args[0], self.args[self.args.len() - 1]);
        match self.op {
            Op::Reshape => dy.reshape(&x.shape),
            Op::Transpose(ref order) => dy.transpose_back(order),
            Op::Slice { dim, start, step } => dy.unsliced(dim, start, step, x.shape[dim]),
            Op::Broadcast => Ok(dy),
            Op::Cast => dy.cast(x.ty),
            Op::Reduce { operation, ref dims, scale } => {
                self.through_reduction(operation, dims, dy.scaled(scale)?)
            }
            Op::Gather(dim) => {
                dy.derive(Op::ScatterAdd(dim), &[other, x.filled_like(0.0)?], &x.shape)
            }
            Op::Softmax { dim, log: false } => dy.minus(dy.times(self)?.sum(&[dim])?)?.times(self),
            Op::Softmax { dim, log: true } => dy.minus(self.unary(Exp)?.times(dy.sum(&[dim])?)?),
            Op::Matmul(pass) if index == 0 => {
                dy.product(other.transpose_matrices()?, pass.and(Some(Pass::TrainingBwd)))
            }
            Op::Matmul(pass) => {
                x.transpose_matrices()?.product(dy, pass.and(Some(Pass::TrainingWu)))
            }
            Op::Conv(kind, ref window) => {
                let shape = &self.args[index].shape;
                match (kind, index) {
                    (ConvKind::Forward, 0) => dy.conv(other, (ConvKind::InputGrad, window), shape),
                    (ConvKind::Forward, _) => dy.conv(x, (ConvKind::WeightGrad, window), shape),
                    (_, 0) => dy.conv(other, (ConvKind::Forward, window), shape),
                    (_, _) => x.conv(dy, (ConvKind::WeightGrad, window), shape),
                }
            }
            Op::Pool(kind, ref window) => {
                dy.derive(Op::PoolGrad(kind, window.clone()), &[x, self], &x.shape)
            }
            Op::Statistics { .. } => {
                let shape =
                    Vec::from_iter((0..x.rank()).map(|dim| if dim == 1 { x.shape[1] } else { 1 }));
                let row = |both: Value<'n>, row| both.slice(0, row, 1)?.reshape(&shape);
                let (mean, inv_std) = (row(self, 0)?, row(self, 1)?);
                let spread = x.minus(mean)?.times(inv_std)?.times(inv_std)?.times(inv_std)?;
                let share = x.shape[1] as f64 / x.len() as f64;
                row(dy, 0)?.minus(spread.times(row(dy, 1)?)?)?.scaled(share)
            }
            _ => unreachable!("only the backward pass has the other primitives"),
        }
    }

    /// This gradient of a slice, among zeros in a dimension of `len`.
    fn unsliced(&'n self, dim: usize, start: u64, step: i64, len: u64) -> Result<Value<'n>> {
        let (count, stride) = (self.shape[dim], step.unsigned_abs());
        let span = (count - 1) * stride + 1;
        let (rising, start) =
            if step < 0 { (self.reverse(dim)?, start + 1 - span) } else { (self, start) };
        let spaced = rising.unsqueeze(dim + 1)?.pad_with_zeros(dim + 1, [0, stride - 1])?;
        let spaced = spaced.reshape(&self.shape_with(dim, count * stride))?.slice(dim, 0, span)?;
        spaced.pad_with_zeros(dim, [start, len - start - span])
    }

    fn through_reduction(
        &'n self,
        operation: Operation,
        dims: &[usize],
        dy: Value<'n>,
    ) -> Result<Value<'n>> {
        let x = self.args[0];
        match operation {
            Operation::Add => dy.broadcast(&x.shape),
            Operation::SquareAdd => x.cast(self.ty)?.times(dy.times(2.0)?)?.cast(x.ty),
            Operation::LogAdd => x.minus(self)?.unary(Exp)?.times(dy),
            Operation::Mul => {
                // The product of the others, without dividing by zero.
                let is_other = x.binary(Ne, 0.0)?;
                let (safe, zero) = (x.when(is_other, 1.0)?, is_other.unary(Not)?.cast(x.ty)?);
                let others = safe.reduce(Operation::Mul, dims)?.times(dy)?.over(safe)?;
                others.when(zero.sum(dims)?.binary(Eq, zero)?, 0.0)
            }
            _ => {
                // Ties share it.
                let wins = x.binary(Eq, self)?.cast(x.ty)?;
                wins.times(dy.over(wins.sum(dims)?)?)
            }
        }
    }

    fn through_whitening(&'n self, whitening: &Whitening<'n>, dw: Value<'n>) -> Result<Value<'n>> {
        let Whitening { x, inv_std, dims } = whitening;
        let (w, order) = (self.as_channels(dims)?, x.order_ending_in(dims));
        let others = [dw.as_channels(dims)?, inv_std.reshape(&[inv_std.len()])?];
        let dx = w.derive(Op::WhitenGrad, &others, &w.shape)?;
        dx.reshape(&Vec::from_iter(order.iter().map(|&dim| x.shape[dim])))?.transpose_back(&order)
    }

    /// A rule that can use the result does, so that the argument need not be stored.
    fn through_operator(
        &'n self,
        operator: Operator,
        index: usize,
        dy: Value<'n>,
    ) -> Result<Value<'n>> {
        let (y, [a, b, c]) =
            (self, [0, 1, 2].map(|arg: usize| self.args[arg.min(self.args.len() - 1)]));
        let bell = |x: Value<'n>, width: f64| {
            x.clamp(-BELL_EDGE, BELL_EDGE)?.unary(Square)?.times(-width)?.unary(Exp)
        };
        let truth = |holds: Result<Value<'n>>| holds?.cast(self.ty);
        match (operator, index) {
            (Add | InfPastF16, _) | (Sub | Rem, 0) => Ok(dy),
            (Neg | Sub, _) => dy.unary(Neg),
            (Abs, _) => dy.times(a.unary(Sign)?),
            (Square, _) => dy.times(a)?.times(2.0),
            (Sqrt, _) => dy.times(0.5)?.over(y),
            (Rsqrt, _) => dy.times(y)?.times(y)?.times(y)?.times(-0.5),
            (Inverse, _) => dy.times(y)?.times(y)?.unary(Neg),
            (Exp, _) => dy.times(y),
            (Expm1, _) => dy.times(a.unary(Exp)?),
            (Log, _) => dy.over(a),
            (Tanh, _) => dy.binary(TanhGrad, y),
            (Sigmoid, _) => dy.binary(SigmoidGrad, y),
            (Relu, _) => dy.binary(ReluGrad, y),
            (Softplus, _) => dy.times(a.unary(Sigmoid)?),
            (Sin, _) => dy.times(a.unary(Cos)?),
            (Cos, _) => dy.times(a.unary(Sin)?)?.unary(Neg),
            (Erf, _) => dy.times(bell(a, 1.0)?.times(FRAC_2_SQRT_PI)?),
            (GeluErf, _) => {
                let gate = a.times(FRAC_1_SQRT_2)?.unary(Erf)?.plus(1.0)?;
                let slope = bell(a, 0.5)?.times(a)?.times(FRAC_2_PI.sqrt())?;
                dy.times(gate.plus(slope)?.times(0.5)?)
            }
            (Gelu, _) => {
                let x = a.clamp(-BELL_EDGE, BELL_EDGE)?;
                let (root, square) = (FRAC_2_PI.sqrt(), x.unary(Square)?);
                let tanh = square.times(0.044715 * root)?.plus(root)?.times(x)?.unary(Tanh)?;
                let inner = square.times(3.0 * 0.044715 * root)?.plus(root)?.times(x)?;
                dy.times(inner.binary(TanhGrad, tanh)?.plus(tanh)?.plus(1.0)?.times(0.5)?)
            }
            (Mul, _) => dy.times(self.args[1 - index]),
            (Div, 0) => dy.over(b),
            (Div, _) => dy.times(y)?.over(b)?.unary(Neg),
            (Rem, _) => dy.times(y.minus(a)?.over(b)?.unary(RoundEven)?),
            (Pow, 0) => {
                dy.times(a.binary(Pow, b.minus(1.0)?.when(b.binary(Ne, 0.0)?, 0.0)?)?.times(b)?)
            }
            (Pow, _) => dy.times(y)?.times(a.when(a.binary(Gt, 0.0)?, 1.0)?.unary(Log)?),
            (Min | Max, _) => {
                // A tie shares it.
                let lost = truth(self.args[1 - index].binary(Eq, y))?;
                dy.times(truth(self.args[index].binary(Eq, y))?.minus(lost)?.plus(1.0)?.times(0.5)?)
            }
            // As the op `clip_grad`: a result that is on a bound passes nothing to the input.
            (Clamp, 0) => dy.times(truth(y.binary(Ne, b)?.binary(And, y.binary(Ne, c)?))?),
            (Clamp, 1) => dy.times(truth(y.binary(Eq, b)?.binary(And, y.binary(Ne, c)?))?),
            (Clamp, _) => dy.times(truth(y.binary(Eq, c))?),
            (Select, 1) => dy.when(a, 0.0),
            (Select, _) => self.net.number(dy.ty, 0.0)?.when(a, dy),
            _ => Err(diagnostic!(Unsupported, "`{}` has no gradient", operator.name())),
        }
    }
}

//! Reverse-mode differentiation: each primitive's gradient is spelt in more primitives.

use std::collections::BTreeMap;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use ipusim_codelets::expression::Operator::{self, *};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::{Combine, ConvKind, Operation, Pass};

use super::layers::Whitening;
use super::{Net, Node, Op, Value};
use crate::model::about;

/// Past this a bell curve is 0 even in f32, and the cube of its argument still fits f16.
const BELL_EDGE: f64 = 15.0;

/// Where the backward pass starts: each element of `loss` has this gradient.
pub struct Seed<'a, 'n> {
    pub name: &'a str,
    pub loss: Value<'n>,
    pub gradient: f64,
}

pub struct Backward<'n> {
    /// The gradient of each input and weight that has any, by its id and by the stage that it is
    /// read in. Where there are micro-batches, it is one's share.
    pub gradients: BTreeMap<(usize, usize), Value<'n>>,
    /// For each node of the backward pass, the forward node that it is made for.
    pub origins: Vec<usize>,
}

impl<'n> Net<'n> {
    /// Appends the backward pass. `stage_of` is asked about forward nodes.
    pub fn backward(
        &'n self,
        seeds: &[Seed<'_, 'n>],
        stage_of: impl Fn(Value) -> usize,
    ) -> Result<Backward<'n>> {
        let forward = self.nodes().clone();
        let mut sums =
            Sums { nodes: vec![None; forward.len()], variables: BTreeMap::new(), stage: 0 };
        let (first, mut origins) = (forward.len(), Vec::new());
        for &Seed { name, loss, gradient } in seeds.iter().filter(|seed| seed.loss.needs_grad) {
            self.set_label(format!("seed({name})"));
            sums.stage = stage_of(loss);
            // To take the layout of a total, the backward pass would have to wait for it.
            let seed = match loss.varies || self.ways.is_none() {
                true => loss.filled_like(gradient)?,
                false => self.number(loss.ty, gradient)?.broadcast(&loss.shape)?,
            };
            sums.add(loss, seed)?;
            origins.resize(self.nodes().len() - first, loss.id);
        }
        for node in forward.into_iter().rev() {
            let Some(dy) = sums.nodes[node.id] else { continue };
            self.set_label(format!("{}/grad", node.label));
            sums.stage = stage_of(node);
            let blame = |error| about(format_args!("the gradient of `{}`", node.label), error);
            node.backward(dy, &mut sums).map_err(blame)?;
            origins.resize(self.nodes().len() - first, node.id);
        }
        Ok(Backward { gradients: sums.variables, origins })
    }
}

/// Each forward node's gradient so far.
struct Sums<'n> {
    nodes: Vec<Option<Value<'n>>>,
    /// A weight that two stages read has a sum in each, so that no micro-batch sends one over the links.
    variables: BTreeMap<(usize, usize), Value<'n>>,
    stage: usize,
}

impl<'n> Sums<'n> {
    /// `gradient` has the shape that `value` was broadcast to.
    fn add(&mut self, value: Value<'n>, gradient: Value<'n>) -> Result<()> {
        let added = gradient.rank() - value.rank();
        let was_stretched = |&dim: &usize| dim < added || value.shape[dim - added] == 1;
        let dims = Vec::from_iter((0..gradient.rank()).filter(was_stretched));
        let gradient = gradient.sum(&dims)?.reshape(&value.shape)?;
        let added = |earlier: Option<Value<'n>>| earlier.map_or(Ok(gradient), |x| x.plus(gradient));
        if value.args.is_empty() {
            let key = (value.id, self.stage);
            self.variables.insert(key, added(self.variables.get(&key).copied())?);
        } else {
            self.nodes[value.id] = Some(added(self.nodes[value.id])?);
        }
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
            // Each micro-batch has a share of `dy`. The result is to lie with the terms.
            Op::Total(Operation::Add) => x.filled_like(1.0)?.times(dy.total(Operation::Add)?),
            Op::Total(_) => {
                let wins = x.binary(Eq, self)?.cast(x.ty)?;
                wins.times(dy.total(Operation::Add)?.over(wins.total(Operation::Add)?)?)
            }
            Op::Gather(dim) => {
                let op = Op::Scatter { dim, combine: None };
                dy.derive(op, &[other, x.filled_like(0.0)?], &x.shape)
            }
            Op::Scatter { combine, .. } => self.through_scatter(combine, index == 0, dy),
            Op::CumSum { dim, exclusive, reverse } => dy.cumsum(dim, exclusive, !reverse),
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

    /// The gradient of the updates, or else of the table, as in PyTorch.
    fn through_scatter(
        &'n self,
        combine: Option<Combine>,
        of_updates: bool,
        dy: Value<'n>,
    ) -> Result<Value<'n>> {
        let [updates, indices, table] = [0, 1, 2].map(|arg| self.args[arg]);
        let own = if of_updates { updates } else { table };
        let beside_own = |x: Value<'n>| if of_updates { x.gather(indices, 0) } else { Ok(x) };
        let count = |in_table: Value<'n>, in_updates: Value<'n>| {
            in_table.cast(self.ty)?.scatter(indices, in_updates.cast(self.ty)?, None)
        };
        match combine {
            Some(Combine::Replace) if !of_updates => {
                dy.scatter(indices, updates.filled_like(0.0)?, combine)
            }
            None | Some(Combine::Replace) => beside_own(dy),
            Some(Combine::Mul) => {
                // The product of the others, without dividing by zero.
                let is_zero = |x: Value<'n>| x.binary(Eq, 0.0);
                let safe = |x: Value<'n>| x.unless(is_zero(x)?, 1.0);
                let product = safe(table)?.scatter(indices, safe(updates)?, combine)?;
                let zeros = beside_own(count(is_zero(table)?, is_zero(updates)?)?)?;
                let others = beside_own(product.times(dy)?)?.over(safe(own)?)?;
                others.when(zeros.binary(Eq, is_zero(own)?.cast(self.ty)?)?, 0.0)
            }
            Some(_) => {
                // Ties share it.
                let wins = [table.binary(Eq, self)?, updates.binary(Eq, self.gather(indices, 0)?)?];
                beside_own(dy.over(count(wins[0], wins[1])?)?)?
                    .when(wins[usize::from(of_updates)], 0.0)
            }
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
            (Log1p, _) => dy.over(a.plus(1.0)?),
            (Atan2, _) => {
                let along = if index == 0 { b } else { a.unary(Neg)? };
                dy.times(along.over(a.unary(Square)?.plus(b.unary(Square)?)?)?)
            }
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
            (Pow, _) => {
                let is_pole = a.binary(Eq, 0.0)?.binary(And, b.binary(Lt, 0.0)?)?;
                let has_slope = a.binary(Gt, 0.0)?.binary(Or, is_pole)?;
                dy.times(y)?.times(a.when(has_slope, 1.0)?.unary(Log)?)
            }
            (Min | Max, _) => {
                // A tie shares it, and if there is a NaN both get it all.
                let (own, other) = (self.args[index], self.args[1 - index]);
                let has_lost = own.binary(if operator == Max { Lt } else { Gt }, other)?;
                let share = dy.times(0.5)?.when(own.binary(Eq, other)?, dy)?;
                self.net.number(dy.ty, 0.0)?.when(has_lost, share)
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

//! Plain loops for the layers, for when all their operands are constant.

use std::rc::Rc;

use ipusim_codelets::expression::Operator::{Add, Max, Min, Mul};
use ipusim_diagnostic::Result;
use ipusim_ops::{Combine, ConvKind, PoolKind};

use super::evaluate::transposed;
use super::indexing::place;
use super::{Node, Op, Window, scalar};
use crate::types::{Type, Word};

/// The most terms in all of a layer that the host folds. A larger one is left to the device.
const MOST_TERMS: u64 = 1 << 28;

/// Whether [`Node::fold`] can do it, for a result of `len`.
pub(super) fn can_fold(op: &Op, args: &[&Node], len: u64) -> bool {
    let taps = |window: &Window| window.kernel.iter().fold(1, |x: u64, &y| x.saturating_mul(y));
    let terms = match op {
        Op::Softmax { .. } | Op::ArgReduce { .. } | Op::Statistics { .. } | Op::TopK { .. } => 0,
        Op::Matmul(_) => len.saturating_mul(args[0].shape[args[0].rank() - 1]),
        Op::Conv(ConvKind::Forward, window) => {
            (len * args[1].shape[1].max(1)).saturating_mul(taps(window))
        }
        Op::Conv(ConvKind::InputGrad, _) => {
            args[0].len().saturating_mul(args[1].len() / args[1].shape[0].max(1))
        }
        Op::Pool(_, window) => len.saturating_mul(taps(window)),
        _ => return false,
    };
    terms <= MOST_TERMS && args.iter().all(|arg| arg.len() > 0)
}

impl Node<'_> {
    pub(super) fn fold(&self, args: &[Rc<[Word]>]) -> Result<Rc<[Word]>> {
        let (x, len) = (self.args[0], self.len() as usize);
        let floats = |arg: usize| Vec::from_iter(args[arg].iter().map(|word| word.float()));
        let numbers = match self.op {
            Op::Scatter { dim, combine } => return self.scattered(args, dim, combine),
            Op::CumSum { dim, exclusive, reverse } => {
                let wide = if x.ty.is_float() { Type::F64 } else { x.ty };
                return Ok(self.by_rows(&args[0], dim, |row| {
                    let (mut sums, mut sum) = (row.to_vec(), wide.word(0.0));
                    for at in (0..row.len()).map(|at| if reverse { row.len() - 1 - at } else { at })
                    {
                        let next = scalar::apply(Add, wide, wide, [sum, row[at], row[at]]);
                        sums[at] = scalar::cast(if exclusive { sum } else { next }, wide, x.ty);
                        sum = next;
                    }
                    sums
                }));
            }
            Op::TopK { dim, least } => {
                return Ok(self.by_rows(&args[0], dim, |row| {
                    let mut places = Vec::from_iter(0..row.len());
                    // Unlike in an arg-reduction, a NaN is only ever the greatest.
                    let order = |a: usize, b: usize| scalar::order(row[a], row[b], x.ty, false);
                    places.sort_by(|&a, &b| if least { order(a, b) } else { order(b, a) });
                    places[..self.shape[dim] as usize].iter().map(|&at| Word(at as i64)).collect()
                }));
            }
            Op::ArgReduce { dim, least, last } => {
                let rows = transposed(&args[0], &x.shape, &x.order_ending_in(&[dim]));
                let best = |row: &[Word]| {
                    let beats = |a: usize, b: usize| {
                        let order = scalar::order(row[a], row[b], x.ty, least);
                        order.is_gt() || order.is_eq() && last
                    };
                    Word((1..row.len()).fold(0, |best, at| if beats(at, best) { at } else { best })
                        as i64)
                };
                return Ok(rows.chunks(x.shape[dim] as usize).map(best).collect());
            }
            Op::Softmax { dim, log } => {
                let (mut y, inner) =
                    (floats(0), x.count(&Vec::from_iter(dim + 1..x.rank())) as usize);
                for block in y.chunks_mut(inner * x.shape[dim] as usize) {
                    (0..inner).for_each(|first| softmax(&mut block[first..], inner, log));
                }
                y
            }
            Op::Statistics { eps } => {
                let (x, count) = (floats(0), args[0].len() / (len / 2));
                let means =
                    Vec::from_iter(x.chunks(count).map(|x| x.iter().sum::<f64>() / count as f64));
                let inverse = |(row, mean): (&[f64], &f64)| {
                    let squares = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>();
                    1.0 / (squares / count as f64 + eps).sqrt()
                };
                means.iter().copied().chain(x.chunks(count).zip(&means).map(inverse)).collect()
            }
            Op::Matmul(_) => {
                let [m, k] = [2, 1].map(|back| x.shape[x.rank() - back] as usize);
                let (b, n, mut y) = (floats(1), self.shape[x.rank() - 1] as usize, vec![0.0; len]);
                for (row, (y, a)) in y.chunks_mut(n).zip(floats(0).chunks(k)).enumerate() {
                    for (a, b) in a.iter().zip(b[row / m * k * n..].chunks(n)) {
                        y.iter_mut().zip(b).for_each(|(y, b)| *y += a * b);
                    }
                }
                y
            }
            Op::Conv(kind, ref window) => self.convolved(&floats(0), &floats(1), kind, window),
            Op::Pool(kind, ref window) => self.pooled(&floats(0), kind, window),
            _ => unreachable!("it was checked to fold"),
        };
        Ok(numbers.into_iter().map(|number| self.ty.word(number)).collect())
    }

    /// Its elements, given what it makes of each row of its argument along `dim`.
    fn by_rows(
        &self,
        words: &[Word],
        dim: usize,
        make: impl Fn(&[Word]) -> Vec<Word>,
    ) -> Rc<[Word]> {
        let (shape, order) = (&self.args[0].shape, self.order_ending_in(&[dim]));
        let made = Vec::from_iter(
            transposed(words, shape, &order).chunks(shape[dim] as usize).flat_map(make),
        );
        let mut back = Vec::from_iter(0..order.len());
        back.sort_by_key(|&place| order[place]);
        transposed(&made, &Vec::from_iter(order.iter().map(|&dim| self.shape[dim])), &back)
    }

    fn scattered(
        &self,
        args: &[Rc<[Word]>],
        dim: usize,
        combine: Option<Combine>,
    ) -> Result<Rc<[Word]>> {
        let (mut table, rows) = (args[2].to_vec(), self.shape[dim]);
        let width = self.shape[dim + 1..].iter().product::<u64>() as usize;
        for (pick, updates) in args[0].chunks(width).enumerate() {
            let (outer, index) = (pick / args[1].len(), args[1][pick % args[1].len()]);
            let row = outer * rows as usize + place(index, rows)? as usize;
            for (old, &new) in table[row * width..].iter_mut().zip(updates) {
                let by = |operator| scalar::apply(operator, self.ty, self.ty, [*old, new, new]);
                *old = match combine {
                    None => by(Add),
                    Some(Combine::Mul) => by(Mul),
                    Some(Combine::Min) => by(Min),
                    Some(Combine::Max) => by(Max),
                    Some(_) => new,
                };
            }
        }
        Ok(table.into())
    }

    fn convolved(
        &self,
        given: &[f64],
        weights: &[f64],
        kind: ConvKind,
        window: &Window,
    ) -> Vec<f64> {
        let (is_forward, own) = (kind == ConvKind::Forward, &self.args[0].shape);
        let (x, y) = if is_forward { (own, &self.shape) } else { (&self.shape, own) };
        let [x_len, y_len, taps] =
            [&x[2..], &y[2..], &window.kernel].map(|sizes| sizes.iter().product::<u64>() as usize);
        let (inputs, outputs, groups) = (x[1] as usize, y[1] as usize, window.groups as usize);
        let mut result = vec![0.0; self.len() as usize];
        window.for_each_term(&x[2..], &y[2..], |to, tap, from| {
            for plane in 0..y[0] as usize * outputs {
                let (sample, output) = (plane / outputs, plane % outputs);
                let first = sample * inputs + output / (outputs / groups) * (inputs / groups);
                for input in 0..inputs / groups {
                    let weight = weights[(output * (inputs / groups) + input) * taps + tap];
                    let (x_at, y_at) = ((first + input) * x_len + from, plane * y_len + to);
                    let (read, written) = if is_forward { (x_at, y_at) } else { (y_at, x_at) };
                    result[written] += weight * given[read];
                }
            }
        });
        result
    }

    fn pooled(&self, x: &[f64], kind: PoolKind, window: &Window) -> Vec<f64> {
        let (field, own) = (&self.args[0].shape[2..], &self.shape[2..]);
        let [x_len, y_len] = [field, own].map(|sizes| sizes.iter().product::<u64>() as usize);
        let (operator, start) =
            if kind == PoolKind::Max { (Max, f64::NEG_INFINITY) } else { (Add, 0.0) };
        let (mut y, mut counts) = (vec![start; self.len() as usize], vec![0.0; y_len]);
        window.for_each_term(field, own, |to, _, from| {
            counts[to] += 1.0;
            for (y, x) in y.chunks_mut(y_len).zip(x.chunks(x_len)) {
                y[to] = scalar::on_floats(operator, [y[to], x[from], 0.0]).expect("floats have it");
            }
        });
        if window.count_padding {
            counts.fill(window.kernel.iter().product::<u64>() as f64);
        }
        for (y, &count) in y.iter_mut().zip(counts.iter().cycle()) {
            *y = match kind {
                _ if count == 0.0 => 0.0,
                PoolKind::Average => *y / count,
                _ => *y,
            };
        }
        y
    }
}

impl Window {
    /// Visits each place in the result's field, each tap, and the place in `field` that it reads.
    fn for_each_term(
        &self,
        field: &[u64],
        result: &[u64],
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let source = |mut to: u64, mut tap: u64| {
            let (mut from, mut stride) = (0, 1);
            for axis in (0..field.len()).rev() {
                let start = to % result[axis] * self.stride[axis];
                let padded = start + tap % self.kernel[axis] * self.dilation[axis];
                from +=
                    stride * padded.checked_sub(self.lower[axis]).filter(|&x| x < field[axis])?;
                (to, tap, stride) =
                    (to / result[axis], tap / self.kernel[axis], stride * field[axis]);
            }
            Some(from)
        };
        for to in 0..result.iter().product() {
            for tap in 0..self.kernel.iter().product() {
                source(to, tap)
                    .into_iter()
                    .for_each(|from| visit(to as usize, tap as usize, from as usize));
            }
        }
    }
}

/// Of every `step`th of `x`, in place.
fn softmax(x: &mut [f64], step: usize, log: bool) {
    let most = x.iter().step_by(step).copied().fold(f64::NEG_INFINITY, f64::max);
    let total = libm::log(x.iter().step_by(step).map(|x| libm::exp(x - most)).sum());
    for x in x.iter_mut().step_by(step) {
        *x = if log { *x - most - total } else { libm::exp(*x - most - total) };
    }
}

//! Evaluates an expression a block at a time, one operator after another.

use std::cell::RefCell;
use std::ops::Range;

use ipusim_vertex::{DType, Fault, Rounding, Vector, VectorMut, f16};

use super::{Action, Expression, Operator, Step, math};
use crate::block::{BLOCK, Wide, blocks};

/// How an operand that is shorter than the result is stretched over it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeat {
    /// All of it, again and again.
    Whole,
    /// Each element, before the next.
    EachElement,
}

/// The elements of an operand, whose number divides the result's.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub elements: Vector<'a>,
    pub repeat: Repeat,
}

/// A block of values. Floats and booleans are kept as floats.
#[derive(Clone)]
struct Register {
    floats: [f32; BLOCK],
    integers: [i64; BLOCK],
}

thread_local! {
    /// Kept from one vertex to the next, so that none allocates or clears its own.
    static REGISTERS: RefCell<Vec<Register>> = const { RefCell::new(Vec::new()) };
}

fn is_integer(dtype: DType) -> bool {
    !dtype.is_float() && dtype != DType::Bool
}

/// Lends registers for `depth` waiting values, and two more for an operator's missing arguments.
fn with_registers<R>(depth: usize, work: impl FnOnce(&mut [Register]) -> R) -> R {
    REGISTERS.with_borrow_mut(|registers| {
        if registers.len() < depth + 2 {
            registers.resize(depth + 2, Register { floats: [0.0; BLOCK], integers: [0; BLOCK] });
        }
        work(registers)
    })
}

impl Expression {
    /// Fills `out`. `operand` gives each operand that is used, counted from 0.
    pub(crate) fn evaluate<'a>(
        &self,
        operand: &dyn Fn(usize) -> Operand<'a>,
        mut out: VectorMut,
        rounding: &mut Rounding,
    ) -> Result<(), Fault> {
        let total = out.len();
        with_registers(self.depth, |registers| {
            for range in blocks(total, BLOCK) {
                let (len, mut waiting) = (range.len(), 0);
                for (index, &step) in self.steps.iter().enumerate() {
                    if let Action::Apply(operator, _) = step.action {
                        waiting -= operator.arity();
                    }
                    let (below, registers) = registers.split_at_mut(waiting);
                    waiting += 1;
                    match step.action {
                        Action::Operand(index) => {
                            load(operand(index), total, range.clone(), registers)
                        }
                        Action::Recall(place) if is_integer(step.dtype) => registers[0].integers
                            [..len]
                            .copy_from_slice(&below[place].integers[..len]),
                        Action::Recall(place) => {
                            registers[0].floats[..len].copy_from_slice(&below[place].floats[..len])
                        }
                        _ => {
                            check(step, registers, len)?;
                            execute(step, registers, len)
                        }
                    }
                    // Storing rounds the last.
                    if needs_rounding(step) && index + 1 < self.steps.len() {
                        rounding.round_in_place(&mut registers[0].floats[..len]);
                    }
                }
                let result = &registers[waiting - 1];
                if is_integer(self.dtype()) {
                    Wide::store(&result.integers[..len], out.part(range), rounding);
                } else {
                    Wide::store(&result.floats[..len], out.part(range), rounding);
                }
            }
            Ok(())
        })
    }
}

/// Refuses a checked step whose arguments, in the first registers, give a result that does not fit.
fn check(step: Step, registers: &[Register], len: usize) -> Result<(), Fault> {
    let (Action::Apply(operator, from), true) =
        (step.action, step.checked && is_integer(step.dtype))
    else {
        return Ok(());
    };
    // f64 is exact well past the range of every integer type.
    let exact = |index: usize| {
        let [x, y] = [0, 1].map(|register| registers[register].integers[index] as f64);
        match operator {
            Operator::Cast(_) if !is_integer(from) => f64::from(registers[0].floats[index]).trunc(),
            Operator::Cast(_) => x,
            Operator::Neg => -x,
            Operator::Abs => x.abs(),
            Operator::Square => x * x,
            Operator::Add => x + y,
            Operator::Sub => x - y,
            Operator::Mul => x * y,
            Operator::Div if y != 0.0 => (x / y).trunc(),
            Operator::Pow if y > 0.0 => libm::pow(x, y).round(),
            Operator::PowerOf => libm::pow(y, registers[0].floats[index].into()).trunc(),
            _ => 0.0,
        }
    };
    match (0..len).map(exact).find(|&value| !step.dtype.accepts(value)) {
        Some(value) => Err(Fault::Unsupported(format!(
            "the result, or a step on the way, does not fit {}: one is {value}",
            step.dtype
        ))),
        None => Ok(()),
    }
}

/// The value of an operator that follows its constant arguments. Only a cast rounds to f16, so that
/// `1 / 100000` has a value in f16 although 100000 has none.
pub(super) fn constant(steps: &[Step]) -> f64 {
    let (&last, arguments) = steps.split_last().expect("there is an operator");
    with_registers(steps.len(), |registers| {
        for (index, &argument) in arguments.iter().enumerate() {
            execute(argument, &mut registers[index..], 1);
        }
        execute(last, registers, 1);
        let float = registers[0].floats[0];
        match last.action {
            _ if is_integer(last.dtype) => registers[0].integers[0] as f64,
            Action::Apply(Operator::Cast(DType::F16), _) if f16::from_f32(float).is_finite() => {
                f16::from_f32(float).into()
            }
            _ => float.into(),
        }
    })
}

fn needs_rounding(step: Step) -> bool {
    step.dtype == DType::F16
        && match step.action {
            Action::Operand(_) | Action::Recall(_) => false,
            Action::Constant(value) => value.abs() > f16::MAX.into(),
            Action::Apply(operator, _) => !operator.is_exact(),
        }
}

/// Does a step that reads no operand. Its arguments are in the first registers, as is its result.
fn execute(step: Step, registers: &mut [Register], len: usize) {
    let [x, y, z, ..] = registers else { unreachable!("two registers are spare") };
    let (floats, integers) = (&mut x.floats[..len], &mut x.integers[..len]);
    match step.action {
        Action::Operand(_) | Action::Recall(_) => unreachable!("these are loaded"),
        Action::Constant(value) if is_integer(step.dtype) => integers.fill(value as i64),
        Action::Constant(value) => floats.fill(value as f32),
        Action::Apply(Operator::PowerOf, _) => {
            let (least, greatest) = step.dtype.limits();
            for ((to, &exponent), &base) in integers.iter_mut().zip(&*floats).zip(&y.integers) {
                *to = libm::pow(base as f64, exponent.into()).clamp(least, greatest) as i64;
            }
        }
        Action::Apply(operator, from) if is_integer(from) => {
            if operator == Operator::Select {
                integers.iter_mut().zip(&*floats).for_each(|(to, &truth)| *to = truth as i64);
            }
            math::on_integers(operator, integers, &y.integers, &z.integers);
            if is_integer(step.dtype) {
                wrap(integers, step.dtype);
            } else {
                floats.iter_mut().zip(integers).for_each(|(to, from)| *to = *from as f32);
            }
        }
        Action::Apply(Operator::Cast(to), _) if is_integer(to) => {
            let (least, greatest) = to.limits();
            let cut = |x: f32| f64::from(x).clamp(least, greatest) as i64;
            integers.iter_mut().zip(floats).for_each(|(to, from)| *to = cut(*from));
        }
        Action::Apply(operator, _) => math::on_floats(operator, floats, &y.floats, &z.floats),
    }
}

/// Drops the bits that `dtype` does not have.
fn wrap(values: &mut [i64], dtype: DType) {
    let (least, mask) = (dtype.limits().0 as i64, (1 << (8 * dtype.size())) - 1);
    values.iter_mut().for_each(|value| *value = (value.wrapping_sub(least) & mask) + least);
}

/// Loads into the first register what an operand gives to `range` of `total` results.
fn load(operand: Operand, total: usize, range: Range<usize>, registers: &mut [Register]) {
    let [to, spare, ..] = registers else { unreachable!("two registers are spare") };
    if is_integer(operand.elements.dtype()) {
        stretch(operand, total, range.start, &mut to.integers[..range.len()], &mut spare.integers);
    } else {
        stretch(operand, total, range.start, &mut to.floats[..range.len()], &mut spare.floats);
    }
}

fn stretch<T: Wide>(operand: Operand, total: usize, start: usize, to: &mut [T], spare: &mut [T]) {
    let (from, len) = (operand.elements, to.len());
    if from.len() == total {
        return T::read(from.part(start..start + len), to);
    }
    if operand.repeat == Repeat::EachElement {
        let times = total / from.len();
        let values = T::load(from.part(start / times..(start + len).div_ceil(times)), spare);
        let (first, others) = to.split_at_mut(len.min(times - start % times));
        first.fill(values[0]);
        others.chunks_mut(times).zip(&values[1..]).for_each(|(run, &value)| run.fill(value));
        return;
    }
    // One period is converted, from wherever the block starts in it, and then doubled.
    let phase = start % from.len();
    let mut filled = len.min(from.len());
    let (head, tail) = to[..filled].split_at_mut(filled.min(from.len() - phase));
    T::read(from.part(phase..phase + head.len()), head);
    T::read(from.part(0..tail.len()), tail);
    while filled < len {
        to.copy_within(..filled.min(len - filled), filled);
        filled *= 2;
    }
}

//! Windows and Fourier transforms. A transform is a product with a constant matrix, in f32.

use std::f64::consts::TAU;

use ipusim_codelets::expression::Operator::Cos;
use ipusim_diagnostic::{Result, diagnostic};

use super::call::{Call, axis, missing};
use super::products::product;
use crate::net::Value;
use crate::types::Type;

/// The longest transform, whose matrix takes a quarter of a chip's memory.
const LONGEST: u64 = 4096;

/// The sum of these multiples of cos 0x, cos x, cos 2x and so on, over one turn.
pub fn window<'n>(c: &Call<'_, 'n>, factors: &[f64]) -> Result<Value<'n>> {
    let len = length(c, 0)?.ok_or_else(|| missing("size"))?;
    let period = len as f64 - if c.flag("periodic", true)? { 0.0 } else { 1.0 };
    let angles = c.net.iota(Type::F64, len, 1)?.times(TAU / period)?;
    let mut terms = (0..)
        .zip(factors)
        .map(|(turns, &by)| angles.times(f64::from(turns))?.unary(Cos)?.times(by));
    let sum = terms.try_fold(c.net.number(Type::F64, 0.0)?, |sum, term| sum.plus(term?))?;
    sum.cast(c.element_type("output_datatype")?.unwrap_or(Type::F32))
}

fn length(c: &Call, index: usize) -> Result<Option<u64>> {
    match c.number(index)? {
        Some(len) if len < 1.0 => Err(diagnostic!(BadValue, "a length is {len}")),
        len => Ok(len.map(|len| len as u64)),
    }
}

#[derive(Clone, Copy)]
struct Transform {
    len: u64,
    is_inverse: bool,
    /// Whether the spectrum is only the half that a real signal needs.
    is_one_sided: bool,
}

impl Transform {
    /// Along the last dimension but one of `x`. The last has the real parts, and any imaginary ones.
    fn of(self, x: Value) -> Result<Value> {
        let (Self { len, is_inverse, is_one_sided }, dim) = (self, x.rank() - 2);
        let (parts, half) = (x.shape[dim + 1], len / 2 + 1);
        if !(1..=2).contains(&parts) || len == 0 {
            return Err(diagnostic!(BadShape, "{x} is not a signal of real or complex numbers"));
        }
        if len > LONGEST {
            return Err(diagnostic!(Limit, "a transform of {len} is past the limit of {LONGEST}"));
        }
        let gives_real = is_inverse && is_one_sided;
        let read = x.shape[dim].min(if gives_real { half } else { len });
        let made = if gives_real { [len, 1] } else { [if is_one_sided { half } else { len }, 2] };
        let (rows, columns) = (read * parts, made[0] * made[1]);
        let entries = (0..rows * columns).map(|at| {
            let (row, column) = (at / columns, at % columns);
            let (from, turns) = (row / parts, row / parts * (column / made[1]) % len);
            // Taking the imaginary part of either side is a quarter of a turn.
            let quarters = (row % parts) as f64 - (column % made[1]) as f64;
            let share =
                turns as f64 / len as f64 * if is_inverse { 1.0 } else { -1.0 } + quarters / 4.0;
            let mirrored = if gives_real && from != 0 && 2 * from != len { 2.0 } else { 1.0 };
            let cos = if (2.0 * share).fract().abs() == 0.5 { 0.0 } else { libm::cos(TAU * share) };
            cos * mirrored / if is_inverse { len as f64 } else { 1.0 }
        });
        let signals =
            x.widened()?.slice(dim, 0, read)?.reshape(&[&x.shape[..dim], &[rows]].concat())?;
        let matrix = x.net.floats(signals.ty, &[rows, columns], entries)?;
        product(signals, matrix)?.cast(x.ty)?.reshape(&[&x.shape[..dim], &made].concat())
    }
}

pub fn fourier<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, is_inverse, is_one_sided) =
        (c.input(0)?, c.flag("inverse", false)?, c.flag("onesided", false)?);
    let given = if c.opset < 20 {
        c.int("axis")?.unwrap_or(1)
    } else {
        c.number(2)?.unwrap_or(-2.0) as i64
    };
    let dim = axis(given, x.rank())?;
    if dim + 1 == x.rank() {
        return Err(diagnostic!(BadValue, "the last axis of {x} holds the parts of its numbers"));
    }
    let whole =
        if is_inverse && is_one_sided { 2 * x.shape[dim].saturating_sub(1) } else { x.shape[dim] };
    let transform = Transform { len: length(c, 1)?.unwrap_or(whole), is_inverse, is_one_sided };
    transform.of(x.moved(dim, x.rank() - 2)?)?.moved(x.rank() - 2, dim)
}

pub fn short_time_fourier<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (given, window) = (c.input(0)?, c.optional(2));
    // PyTorch leaves the last dimension out for a real signal.
    let x = if given.rank() == 2 { given.unsqueeze(2)? } else { given };
    let ([batch, all, parts], step) =
        (x.dims()?, length(c, 1)?.ok_or_else(|| missing("frame_step"))?);
    let len = length(c, 3)?.or(window.map(|window| window.len())).unwrap_or(all);
    let room = all
        .checked_sub(len)
        .ok_or_else(|| diagnostic!(BadShape, "{x} is shorter than a frame of {len}"))?;
    let starts = c.net.iota(Type::I64, room / step + 1, 2)?.times(step.min(all) as f64)?;
    let frames = x.gather(starts.plus(c.net.iota(Type::I64, len, 1)?)?, 1)?.shaped(&[
        batch,
        room / step + 1,
        len,
        parts,
    ])?;
    let frames =
        window.map_or(Ok(frames), |window| frames.times(window.shaped(&[len])?.unsqueeze(1)?))?;
    Transform { len, is_inverse: false, is_one_sided: c.flag("onesided", true)? }.of(frames)
}

//! The arithmetic of every reduction, in the device's order.
//!
//! Each column takes its rows from first to last, so the host is free to use any vector width
//! across columns. A single long run is read as rows as wide as the device's accumulators, whose
//! lanes are then combined from first to last. No multiply-add is fused.

use std::ops::Range;

use ipusim_vertex::{DType, Rounding, Vector, Vertex};

use super::strips::{self, AsTheyAre};
use super::{F16_ACCUMULATOR, OUT, Operation, PARTIALS, SCALE, Spec, accumulator_width};
use crate::block::{BLOCK, Wide, blocks};

/// The outputs that are worked on together.
const COLUMNS: usize = 256;

/// Converting a gap between rows of up to this many elements beats a call for each row.
const SHORT_GAP: usize = 96;

/// A running value.
pub(super) trait Accumulator: Wide {
    fn from_f64(value: f64) -> Self;

    /// Takes one more value in. It is inlined so that a constant `operation` picks one arm.
    fn step(self, operation: Operation, value: Self) -> Self;

    fn scaled(self, operation: Operation, scale: f32) -> Self;

    fn rounded_to_f16(self, rounding: &mut Rounding) -> Self;

    /// Takes `rows` in where they are stored, if the host can, and tells whether it did.
    fn take_in_place(_: Operation, _running: &mut [Self], _: Rows) -> bool {
        false
    }
}

impl Accumulator for f32 {
    fn from_f64(value: f64) -> Self {
        value as Self
    }

    #[inline(always)]
    fn step(self, operation: Operation, value: Self) -> Self {
        let take_if = |better: bool| if better | value.is_nan() { value } else { self };
        match operation {
            Operation::Add => self + value,
            Operation::SquareAdd => self + value * value,
            Operation::LogAdd => log_add(self, value),
            Operation::Mul => self * value,
            Operation::Min | Operation::LogicalAnd => take_if(value < self),
            Operation::Max | Operation::LogicalOr => take_if(value > self),
        }
    }

    fn scaled(self, operation: Operation, scale: f32) -> Self {
        if operation == Operation::LogAdd { self + scale } else { self * scale }
    }

    fn rounded_to_f16(self, rounding: &mut Rounding) -> Self {
        rounding.to_f16(self).to_f32()
    }

    fn take_in_place(operation: Operation, running: &mut [Self], rows: Rows) -> bool {
        let Rows { elements, count, stride } = rows;
        if elements.dtype() == DType::F32 {
            strips::take(AsTheyAre, operation, running, (elements.as_slice(), count, stride));
            return true;
        }
        #[cfg(target_arch = "x86_64")]
        if let Some(f16c) = strips::f16c::F16c::detect() {
            strips::take(f16c, operation, running, (elements.as_slice(), count, stride));
            return true;
        }
        false
    }
}

/// Only the low 32 bits of a sum or product matter.
impl Accumulator for i64 {
    fn from_f64(value: f64) -> Self {
        value as Self
    }

    #[inline(always)]
    fn step(self, operation: Operation, value: Self) -> Self {
        match operation {
            Operation::Add => self.wrapping_add(value),
            Operation::SquareAdd => self.wrapping_add(value.wrapping_mul(value)),
            Operation::LogAdd => unreachable!("`log_add` takes floats only"),
            Operation::Mul => self.wrapping_mul(value),
            Operation::Min | Operation::LogicalAnd => self.min(value),
            Operation::Max | Operation::LogicalOr => self.max(value),
        }
    }

    fn scaled(self, _: Operation, scale: f32) -> Self {
        ((f64::from(self as i32) * f64::from(scale)) as i32).into()
    }

    fn rounded_to_f16(self, _: &mut Rounding) -> Self {
        self
    }
}

fn log_add(a: f32, b: f32) -> f32 {
    // Equal infinities have no difference.
    let distance = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + libm::log1pf(libm::expf(-distance))
}

/// Rows whose starts are `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub elements: Vector<'a>,
    pub count: usize,
    pub stride: usize,
}

impl<'a> Rows<'a> {
    /// Rows of `columns` elements, end to end.
    pub fn dense(elements: Vector<'a>, columns: usize) -> Self {
        Self { elements, count: elements.len().checked_div(columns).unwrap_or(0), stride: columns }
    }
}

/// One vertex's settings, and room to convert its inputs.
pub(super) struct Reducer<T> {
    spec: Spec,
    scale: Option<f32>,
    f16_accumulator: bool,
    identity: T,
    buffer: [T; BLOCK],
}

impl<T: Accumulator> Reducer<T> {
    /// For a vertex with neither a scale nor a choice of accumulator.
    pub fn plain(spec: Spec) -> Self {
        let identity = T::from_f64(spec.operation.identity(spec.input));
        Self { spec, scale: None, f16_accumulator: false, identity, buffer: [T::default(); BLOCK] }
    }

    /// For a vertex that has no field for a scale.
    pub fn unscaled(spec: Spec, vertex: &Vertex) -> Self {
        Self { f16_accumulator: vertex.state(F16_ACCUMULATOR), ..Self::plain(spec) }
    }

    pub fn new(spec: Spec, vertex: &Vertex) -> Self {
        let scale = vertex.inputs(SCALE).next().map(|scale| scale.as_slice()[0]);
        Self { scale, ..Self::unscaled(spec, vertex) }
    }

    /// Reduces the rows that `rows_of` gives for each of `pieces` into run `job` of the output.
    pub fn columns<'a>(
        &mut self,
        vertex: &mut Vertex<'a>,
        job: usize,
        pieces: Range<usize>,
        rows_of: impl Fn(&Vertex<'a>, usize) -> Rows<'a>,
    ) {
        let mut results = [self.identity; COLUMNS];
        for columns in blocks(vertex.extents(OUT)[job].len as usize, COLUMNS) {
            let results = &mut results[..columns.len()];
            results.fill(self.identity);
            let mut any_rows = false;
            for piece in pieces.clone() {
                let rows = rows_of(vertex, piece);
                any_rows |= rows.count > 0;
                self.take_rows(results, rows, columns.start, vertex.rounding());
            }
            if !any_rows {
                vertex.expect_non_finite();
            }
            self.finish(results, vertex, job, columns);
        }
    }

    /// Reduces each of as many equal runs of the partials as there are outputs.
    pub fn runs(&mut self, vertex: &mut Vertex) {
        let (partials, outputs) = (vertex.input(PARTIALS, 0), vertex.total(OUT) as usize);
        if partials.is_empty() {
            vertex.expect_non_finite();
        }
        let mut results = [self.identity; COLUMNS];
        for range in blocks(outputs, COLUMNS) {
            let (results, len) = (&mut results[..range.len()], partials.len() / outputs);
            for (result, run) in results.iter_mut().zip(range.clone()) {
                *result = self.run(partials.part(run * len..(run + 1) * len), vertex.rounding());
            }
            self.finish(results, vertex, 0, range);
        }
    }

    fn run(&mut self, run: Vector, rounding: &mut Rounding) -> T {
        let Spec { operation, input, .. } = self.spec;
        let width =
            if operation == Operation::LogAdd { 1 } else { accumulator_width(input) as usize };
        let mut lanes = [self.identity; accumulator_width(DType::F16) as usize];
        let lanes = &mut lanes[..width];
        let rows = Rows::dense(run, width);
        self.take_rows(lanes, rows, 0, rounding);
        let tail = run.part(rows.count * width..run.len());
        self.take_rows(&mut lanes[..tail.len()], Rows::dense(tail, tail.len()), 0, rounding);
        let merge =
            Fold { operation: operation.on_partials(), f16_accumulator: self.f16_accumulator };
        lanes[1..].iter().fold(lanes[0], |result, &lane| merge.step(result, lane, rounding))
    }

    /// Takes into `results` as many columns of `rows`, from column `first`.
    fn take_rows(&mut self, results: &mut [T], rows: Rows, first: usize, rounding: &mut Rounding) {
        let Rows { elements, count, stride } = rows;
        if count == 0 {
            return;
        }
        let fold = Fold { operation: self.spec.operation, f16_accumulator: self.f16_accumulator };
        let from_first = Rows { elements: elements.part(first..elements.len()), ..rows };
        if fold.is_fast() && T::take_in_place(fold.operation, results, from_first) {
            return;
        }
        let width = results.len();
        let is_close = (width..=width + SHORT_GAP).contains(&stride);
        let together = if is_close { (BLOCK - width) / stride + 1 } else { 1 };
        for rows in blocks(count, together) {
            let span = first + rows.start * stride..first + (rows.end - 1) * stride + width;
            let block = T::load(elements.part(span), &mut self.buffer);
            fold.rows(results, block, rows.len(), stride, rounding);
        }
    }

    /// Scales, updates and stores the outputs in `range` of run `job`.
    fn finish(&mut self, results: &mut [T], vertex: &mut Vertex, job: usize, range: Range<usize>) {
        let operation = self.spec.operation.on_partials();
        if let Some(scale) = self.scale {
            results.iter_mut().for_each(|result| *result = result.scaled(operation, scale));
        }
        let ([mut out], rounding) = vertex.outputs([(OUT, job)]);
        let out = out.part(range);
        if self.spec.update {
            let old = T::load(out.as_vector(), &mut self.buffer);
            Fold { operation, f16_accumulator: false }.rows(results, old, 1, 0, rounding);
        }
        T::store(results, out, rounding);
    }
}

/// How running values take in more.
#[derive(Clone, Copy)]
struct Fold {
    operation: Operation,
    f16_accumulator: bool,
}

impl Fold {
    #[inline]
    fn step<T: Accumulator>(self, running: T, value: T, rounding: &mut Rounding) -> T {
        let running = running.step(self.operation, value);
        if self.f16_accumulator { running.rounded_to_f16(rounding) } else { running }
    }

    /// Takes `rows` rows of `block` into `running`, which has a value for each column.
    fn rows<T: Accumulator>(
        self,
        running: &mut [T],
        block: &[T],
        rows: usize,
        stride: usize,
        rounding: &mut Rounding,
    ) {
        if self.is_fast() {
            strips::take(AsTheyAre, self.operation, running, (block, rows, stride));
        } else {
            self.plainly(running, block, rows, stride, rounding);
        }
    }

    fn is_fast(self) -> bool {
        !self.f16_accumulator && self.operation != Operation::LogAdd
    }

    fn plainly<T: Accumulator>(
        self,
        running: &mut [T],
        block: &[T],
        rows: usize,
        stride: usize,
        rounding: &mut Rounding,
    ) {
        for row in 0..rows {
            for (running, &value) in running.iter_mut().zip(&block[row * stride..]) {
                *running = self.step(*running, value, rounding);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn strips_have_the_bits_of_the_plain_loop() {
        let mut random = Random::new(3);
        for _ in 0..200 {
            let (operation, input) =
                (random.pick(&Operation::ALL[..6]), random.pick(&[DType::F16, DType::F32]));
            let (columns, count) = (1 + random.below(100), random.below(20));
            let stride = columns + random.below(3);
            let block = random.elements(input, count * stride, -2.0, 2.0);
            let (elements, rounding) = (block.as_vector(), &mut Rounding::default());
            let (mut fast, mut plain) = (vec![0.5f32; columns], vec![0.5; columns]);
            let mut reducer =
                Reducer::plain(Spec { operation, input, output: input, update: false });
            reducer.take_rows(&mut fast, Rows { elements, count, stride }, 0, rounding);
            let floats: Vec<f32> = elements.to_f64().iter().map(|&x| x as f32).collect();
            let fold = Fold { operation, f16_accumulator: false };
            fold.plainly(&mut plain, &floats, count, stride, rounding);
            assert_eq!(Vector::new(&fast).as_bytes(), Vector::new(&plain).as_bytes());
        }
    }

    #[test]
    fn log_add_neither_overflows_nor_trips_on_infinities() {
        const INFINITY: f32 = f32::INFINITY;
        assert_eq!(log_add(1000.0, 1000.0), 1000.0 + std::f32::consts::LN_2);
        assert_eq!(log_add(-INFINITY, -INFINITY), -INFINITY);
        assert_eq!(log_add(-INFINITY, 3.0), 3.0);
        assert_eq!(log_add(INFINITY, INFINITY), INFINITY);
        assert!(log_add(f32::NAN, 1.0).is_nan() && log_add(1.0, f32::NAN).is_nan());
    }
}

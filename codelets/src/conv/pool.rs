//! `Pool<operation, type>`: combines a window of inputs into each output, channel by channel.
//!
//! `in` and `out` are `[plane][x][y][z][channel]`. A window is a box, so it is described along
//! each axis apart. Values are combined in f32, in row-major order, and rounded once.
//!
//! The cycles are those of PopLibs' pooling vertices: see [`Work`].

mod cost;

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use ipusim_vertex::DType::{self, U32};
use ipusim_vertex::{
    Basis, Codelet, Family, Fault, Field, FieldId, Kind, Shape, Signature, Vertex, field_ids,
};

use crate::arguments;
use crate::simd::vectorised;

pub use cost::{Passes, Work};

field_ids!(pub IN, OUT, CHANNELS, IN_FIELD, OUT_FIELD, STEPS, WINDOWS, DIVISORS, GROUPS, OUT_STEP, POOLED, SOURCE);

/// The axes of a field. One that is not needed has size 1.
pub const AXES: usize = 3;

/// The most elements that one vertex reads, so that its cycles cannot overflow.
const MOST_READS: f64 = (1u64 << 48) as f64;

/// What is made of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolOperation {
    /// The greatest; −∞ of nothing.
    Max,
    /// The sum.
    Sum,
    /// The sum over the output's divisor.
    Average,
    /// The sum of the inputs, each over its own divisor.
    AverageGrad,
    /// The sum of the inputs where `pooled` equals the output's `source`.
    MaxGrad,
    /// The mark of the first of the greatest, or of the last NaN. A position's mark is the sum of
    /// its marks along the axes.
    ArgMax,
    /// The sum of the inputs where `pooled` is the output's mark.
    ArgMaxGrad,
}

impl PoolOperation {
    /// Whether it has `marks` in place of `divisors`.
    fn has_marks(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMaxGrad)
    }

    fn reads(self, field: FieldId) -> bool {
        field == IN || self == Self::MaxGrad || (self, field) == (Self::ArgMaxGrad, POOLED)
    }
}

const OPERATIONS: [(&str, PoolOperation); 7] = [
    ("max", PoolOperation::Max),
    ("sum", PoolOperation::Sum),
    ("average", PoolOperation::Average),
    ("average_grad", PoolOperation::AverageGrad),
    ("max_grad", PoolOperation::MaxGrad),
    ("arg_max", PoolOperation::ArgMax),
    ("arg_max_grad", PoolOperation::ArgMaxGrad),
];

/// The codelet `Pool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// What it makes of a window.
    pub operation: PoolOperation,
    /// f32 or f16.
    pub dtype: DType,
}

/// One axis of a vertex.
#[derive(Clone, Copy, Default)]
struct Axis<'a> {
    inputs: usize,
    step: usize,
    /// The first input and the number of inputs of each output.
    windows: &'a [[u32; 2]],
    /// Or its marks.
    divisors: &'a [u32],
}

impl Axis<'_> {
    fn window(&self, output: usize) -> impl Iterator<Item = usize> + use<> {
        let ([first, count], step) = (self.windows[output], self.step);
        (0..count as usize).map(move |index| first as usize + index * step)
    }

    fn reads(&self) -> u64 {
        self.reads_before(self.windows.len() as u64)
    }

    /// The inputs in the windows of the first `outputs`.
    fn reads_before(&self, outputs: u64) -> u64 {
        self.windows[..outputs as usize].iter().map(|&[_, count]| u64::from(count)).sum()
    }

    /// The passes over some outputs. A kernel position reaches every `step`th of them, so each of
    /// those classes takes a pass for each input of its fullest window.
    fn passes(&self, outputs: Range<u64>, step: usize) -> Passes {
        let windows = &self.windows[outputs.start as usize..outputs.end as usize];
        let counts = |first: usize| windows[first..].iter().map(|&[_, count]| u64::from(count));
        let fullest = |first: usize| counts(first).step_by(step).max().unwrap_or(0);
        Passes { count: (0..step.min(windows.len())).map(fullest).sum(), reads: counts(0).sum() }
    }
}

fn per_axis(shape: &Shape, field: FieldId, name: &str) -> Result<[usize; AXES], String> {
    match shape.table(field) {
        &[x, y, z] if x > 0 && y > 0 && z > 0 => Ok([x, y, z].map(|n| n as usize)),
        _ => Err(format!("`{name}` takes three numbers, none of them 0")),
    }
}

impl Pool {
    /// The axes, the channels and the planes.
    fn read<'a>(self, shape: &Shape<'a>) -> Result<([Axis<'a>; AXES], usize, usize), String> {
        let (inputs, outputs) =
            (per_axis(shape, IN_FIELD, "in_field")?, per_axis(shape, OUT_FIELD, "out_field")?);
        let (steps, channels) =
            (per_axis(shape, STEPS, "steps")?, shape.state::<u32>(CHANNELS) as usize);
        let divided = match self.operation {
            PoolOperation::Average | PoolOperation::ArgMaxGrad => outputs,
            PoolOperation::AverageGrad | PoolOperation::ArgMax => inputs,
            _ => [0; AXES],
        };
        let (mut windows, mut divisors) = (shape.table(WINDOWS), shape.table(DIVISORS));
        let wanted = [2 * outputs.iter().sum::<usize>(), divided.iter().sum()];
        if [windows.len(), divisors.len()] != wanted {
            return Err(format!(
                "`windows` and `divisors` must have {} and {} numbers",
                wanted[0], wanted[1]
            ));
        }
        let mut axes = [Axis::default(); AXES];
        for (index, axis) in axes.iter_mut().enumerate() {
            let (own_windows, own_divisors);
            (own_windows, windows) = windows.split_at(2 * outputs[index]);
            (own_divisors, divisors) = divisors.split_at(divided[index]);
            *axis = Axis {
                inputs: inputs[index],
                step: steps[index],
                windows: own_windows.as_chunks().0,
                divisors: own_divisors,
            };
        }
        let plane = |field: [usize; AXES]| {
            field.iter().fold(channels as u64, |len, &n| len.saturating_mul(n as u64))
        };
        let planes = shape.total(OUT).checked_div(plane(outputs)).unwrap_or(0);
        if planes == 0
            || [inputs, outputs].map(|field| plane(field).saturating_mul(planes))
                != [IN, OUT].map(|field| shape.total(field))
        {
            return Err("`in` and `out` must be as many whole planes as each other".into());
        }
        Ok((axes, channels, planes as usize))
    }
}

/// One plane's operands, in f32.
struct Plane<'a> {
    axes: &'a [Axis<'a>; AXES],
    input: &'a [f32],
    pooled: &'a [f32],
    source: &'a [f32],
}

impl Plane<'_> {
    fn divisor(&self, at: [usize; AXES]) -> f32 {
        (0..AXES).map(|axis| self.axes[axis].divisors[at[axis]].max(1) as f32).product()
    }

    fn mark(&self, at: [usize; AXES]) -> f32 {
        (0..AXES).map(|axis| self.axes[axis].divisors[at[axis]] as f32).sum()
    }

    /// `greatest` has room for each channel.
    #[inline(always)]
    fn pool(&self, operation: PoolOperation, output: usize, out: &mut [f32], greatest: &mut [f32]) {
        let ([xs, ys, zs], channels) = (self.axes, out.len());
        let (rows, columns) = (ys.windows.len(), zs.windows.len());
        let at = [output / columns / rows, output / columns % rows, output % columns];
        out.fill(if operation == PoolOperation::Max { f32::NEG_INFINITY } else { 0.0 });
        let mut is_first = true;
        for x in xs.window(at[0]) {
            for y in ys.window(at[1]) {
                for z in zs.window(at[2]) {
                    let first = ((x * ys.inputs + y) * zs.inputs + z) * channels;
                    let lanes = out.iter_mut().zip(&self.input[first..]);
                    match operation {
                        PoolOperation::Max => lanes.for_each(|(max, &x)| {
                            *max = if x > *max || x.is_nan() { x } else { *max }
                        }),
                        PoolOperation::Sum | PoolOperation::Average => {
                            lanes.for_each(|(sum, x)| *sum += x)
                        }
                        PoolOperation::AverageGrad => {
                            let divisor = self.divisor([x, y, z]);
                            lanes.for_each(|(sum, x)| *sum += x / divisor);
                        }
                        PoolOperation::ArgMax => {
                            let (own, is_first) = (self.mark([x, y, z]), take(&mut is_first));
                            lanes.zip(&mut *greatest).for_each(|((mark, &x), max)| {
                                if is_first || x > *max || x.is_nan() {
                                    (*mark, *max) = (own, x);
                                }
                            });
                        }
                        PoolOperation::ArgMaxGrad => {
                            let own = self.mark(at);
                            lanes.zip(&self.pooled[first..]).for_each(|((sum, &x), &mark)| {
                                *sum += if mark == own { x } else { 0.0 }
                            });
                        }
                        PoolOperation::MaxGrad => {
                            let pairs =
                                self.pooled[first..].iter().zip(&self.source[output * channels..]);
                            lanes.zip(pairs).for_each(|((sum, &x), (max, own))| {
                                *sum += if max == own { x } else { 0.0 }
                            });
                        }
                    }
                }
            }
        }
        if operation == PoolOperation::Average {
            let divisor = self.divisor(at);
            out.iter_mut().for_each(|sum| *sum /= divisor);
        }
    }
}

impl Codelet for Pool {
    fn signature(&self) -> Signature {
        let Self { operation, dtype } = *self;
        let table = |name| Field::state(name, U32).list();
        let mut fields = vec![
            Field::input("in", dtype).aligned(8).doc("Inputs, as [plane][x][y][z][channel]."),
            Field::output("out", dtype).aligned(8).doc("Outputs, likewise."),
            Field::state("channels", U32).doc("The channels at each position."),
            table("in_field").doc("The three sizes of a plane of `in`."),
            table("out_field").doc("The three sizes of a plane of `out`."),
            table("steps").doc("For each axis, the distance between a window's inputs."),
            table("windows").doc("For each output of each axis in turn, its first input and its number of inputs."),
            table("divisors").doc("For each axis in turn, a factor of the divisor of each output (average) or input (average_grad)."),
            Field::state("groups", U32).or(1.0).doc("The equal sets of planes that one work list serves in turn."),
            Field::state("out_step", U32).or(1.0).doc("The distance between the outputs of a row that one kernel position reaches."),
        ];
        if operation.has_marks() {
            fields[DIVISORS.0 as usize] = table("marks").doc("For each axis in turn, a term of the mark of each input (arg_max) or output (arg_max_grad).");
        }
        if operation.reads(POOLED) {
            fields.push(
                Field::input("pooled", dtype)
                    .aligned(8)
                    .doc("The maxima or their marks, laid out as `in`."),
            );
        }
        if operation.reads(SOURCE) {
            fields.push(
                Field::input("source", dtype).aligned(8).doc("What was pooled, laid out as `out`."),
            );
        }
        let name = format!("Pool<{}, {dtype}>", OPERATIONS[operation as usize].0);
        Signature::new(name, Kind::Supervisor, fields).code_bytes(520)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let (axes, channels, planes) = self.read(shape)?;
        for axis in &axes {
            let last = |&[first, count]: &[u32; 2]| {
                Some(u64::from(first) + u64::from(count.checked_sub(1)?) * axis.step as u64)
            };
            if let Some(last) =
                axis.windows.iter().filter_map(last).find(|&last| last >= axis.inputs as u64)
            {
                return Err(format!(
                    "a window reaches input {last} of an axis that has {}",
                    axis.inputs
                ));
            }
        }
        let reads = axes.iter().map(|axis| (axis.reads() + axis.windows.len() as u64) as f64);
        if reads.product::<f64>() * (channels * planes) as f64 > MOST_READS {
            return Err("it reads more than 2^48 elements".into());
        }
        let [groups, out_step] = [GROUPS, OUT_STEP].map(|field| shape.state::<u32>(field) as usize);
        if out_step == 0 || !planes.is_multiple_of(groups) {
            return Err(format!(
                "`groups` must divide the {planes} planes, and `out_step` not be 0"
            ));
        }
        if self.operation.reads(POOLED) {
            crate::check::same_lens(shape, (POOLED, "pooled"), (IN, "in"))?;
        }
        if self.operation.reads(SOURCE) {
            crate::check::same_lens(shape, (SOURCE, "source"), (OUT, "out"))?;
        }
        Ok(())
    }

    fn basis(&self) -> Basis {
        if self.operation.has_marks() { Basis::Derived } else { Basis::Model }
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let ([x, y, z], channels, planes) = self.read(shape).ok()?;
        let [groups, out_step] = [GROUPS, OUT_STEP].map(|field| shape.state::<u32>(field));
        let [height, width, columns] = [x, y, z].map(|axis| axis.windows.len() as u64);
        let differs = |axis: &Axis| axis.divisors.windows(2).any(|pair| pair[0] != pair[1]);
        let scaled = match self.operation {
            _ if self.operation.has_marks() || ![x, y, z].iter().any(differs) => 0,
            PoolOperation::AverageGrad => shape.total(IN),
            _ => shape.total(OUT),
        };
        let rows = (planes as u64).checked_div(groups.into())? * height * width;
        let work = Work {
            groups: groups.into(),
            channels: channels as u64,
            rows,
            columns,
            cleared: rows * columns * self.steps(channels as u64).0,
            scaled: scaled / channels as u64,
        };
        // The rows of input that the first so many rows of output read.
        let rows_read = |rows: u64| {
            let (plane, line) = (rows / width / height, rows / width % height);
            let in_line = u64::from(x.windows[line as usize][1]) * y.reads_before(rows % width);
            (plane * x.reads() + x.reads_before(line)) * y.reads() + in_line
        };
        Some(self.cost(work, shape.workers(), |rows, columns| {
            z.passes(columns, out_step as usize) * (rows_read(rows.end) - rows_read(rows.start))
        }))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let (axes, channels, planes) = self.read(vertex).map_err(Fault::Failed)?;
        let [input, pooled, source] = [IN, POOLED, SOURCE].map(|field| {
            let mut values = Vec::new();
            if self.operation.reads(field) {
                values.resize(vertex.total(field) as usize, 0.0);
                vertex.input(field, 0).read_f32(&mut values);
            }
            values
        });
        let mut results = vec![0.0; vertex.total(OUT) as usize];
        let mut greatest = vec![0.0; channels];
        for (index, out) in
            results.chunks_exact_mut(vertex.total(OUT) as usize / planes).enumerate()
        {
            let [input, pooled, source] =
                [&input, &pooled, &source].map(|all| &all[index * (all.len() / planes)..]);
            let plane = Plane { axes: &axes, input, pooled, source };
            vectorised(
                #[inline(always)]
                || {
                    for (output, out) in out.chunks_exact_mut(channels).enumerate() {
                        plane.pool(self.operation, output, out, &mut greatest);
                    }
                },
            );
        }
        if axes.iter().flat_map(|axis| axis.windows).any(|&[_, count]| count == 0)
            && self.operation == PoolOperation::Max
        {
            vertex.expect_non_finite();
        }
        let ([out], rounding) = vertex.outputs([(OUT, 0)]);
        out.write_f32(&results, rounding);
        Ok(())
    }
}

pub(super) fn family() -> Family {
    let summary = "Makes each output the maximum, sum or average of a window of inputs, or the \
                   gradient of one: max, sum, average, max_grad or average_grad. arg_max marks \
                   where each maximum is, for arg_max_grad.";
    Family::new("Pool", summary, |given| {
        let operation = arguments::choice("a pooling operation", given[0], &OPERATIONS)?;
        Ok(Arc::new(Pool { operation, dtype: arguments::float(given[1])? }))
    })
    .parameter("operation", "max")
    .parameter("type", "f16")
    .cost(
        "13 + 6w tile cycles, from PopLibs. The workers share the outputs by rows. w is 45, a cycle \
         for each vector that it clears, 15 for each row, and for each row and kernel position 25 \
         and 3n + 4 for each vector of channels, over n outputs (3n + 5 for sums, 5n + 5 for \
         max_grad). Derived: arg_max and its gradient cost as max_grad, channels that are not whole vectors go in smaller steps, and unequal \
         divisors take 2 more for each vector.",
    )
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::refusal;

    #[test]
    fn windows_are_averaged_or_refused() {
        let codelet = Pool { operation: PoolOperation::Average, dtype: DType::F32 };
        let harness = |last: u32| {
            (Harness::new(&codelet).vector("in", &[1f32, 2.0, 4.0, 9.0]).zeros("out", 2))
                .state("channels", &[1u32])
                .state("in_field", &[1u32, 1, 4])
                .state("out_field", &[1u32, 1, 2])
                .state("steps", &[1u32, 1, 2])
                .state("windows", &[0, 1, 0, 1, 0, 2, last, 1])
                .state("divisors", &[1u32, 1, 2, 3])
        };
        let mut pool = harness(3);
        pool.run().unwrap();
        assert_eq!(pool.read::<f32>("out", 0), [2.5, 3.0]);
        // The busiest worker has the first output, which takes two passes.
        assert_eq!(pool.cycles(), Some(13 + 6 * (42 + (4 + 1) + 2 + 15 + 2 * (25 + 8))));
        assert_eq!(refusal(harness(4)), "a window reaches input 4 of an axis that has 4");
    }
}

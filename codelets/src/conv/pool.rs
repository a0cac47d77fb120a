//! `Pool<operation, type>`: combines a window of inputs into each output, channel by channel.
//!
//! `in` and `out` are `[plane][x][y][z][channel]`. A window is a box, so it is described along
//! each axis apart. Values are combined in f32, in row-major order, and rounded once.
//!
//! The cost is derived, not published: each output is one job of `ReduceStrided`, whose rows are
//! the window's positions, and the workers share the outputs evenly.

use std::sync::Arc;

use ipusim_vertex::DType::{self, U32};
use ipusim_vertex::{
    Codelet, Family, Fault, Field, FieldId, Kind, Shape, Signature, Vertex, field_ids,
};

use crate::arguments;
use crate::block::vectorised;

field_ids!(pub IN, OUT, CHANNELS, IN_FIELD, OUT_FIELD, STEPS, WINDOWS, DIVISORS, POOLED, SOURCE);

/// The axes of a field. One that is not needed has size 1.
pub const AXES: usize = 3;

// Worker cycles, those of PopLibs' strided reduction.
const WORKER_ENTRY: u64 = 24;
const PER_OUTPUT_VECTOR: u64 = 6;
/// Worker cycles to step to the next row of a window (derived).
const PER_WINDOW_ROW: u64 = 2;
/// The most elements that one vertex reads, so that its cycles cannot overflow.
const MOST_READS: f64 = (1u64 << 48) as f64;

/// What is made of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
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
}

const OPERATIONS: [(&str, Operation); 5] = [
    ("max", Operation::Max),
    ("sum", Operation::Sum),
    ("average", Operation::Average),
    ("average_grad", Operation::AverageGrad),
    ("max_grad", Operation::MaxGrad),
];

/// The codelet `Pool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// What it makes of a window.
    pub operation: Operation,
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
    divisors: &'a [u32],
}

impl Axis<'_> {
    fn window(&self, output: usize) -> impl Iterator<Item = usize> + use<> {
        let ([first, count], step) = (self.windows[output], self.step);
        (0..count as usize).map(move |index| first as usize + index * step)
    }

    fn reads(&self) -> u64 {
        self.windows.iter().map(|&[_, count]| u64::from(count)).sum()
    }
}

fn per_axis(shape: &Shape, field: FieldId, name: &str) -> Result<[usize; AXES], String> {
    match shape.table(field) {
        &[x, y, z] if x > 0 && y > 0 && z > 0 => Ok([x, y, z].map(|n| n as usize)),
        _ => Err(format!("`{name}` takes three numbers, none of them 0")),
    }
}

impl Pool {
    /// The tile cycles for `outputs` positions of `channels`, whose windows have `rows` rows and
    /// `reads` positions in all.
    pub fn cost(self, channels: u64, outputs: u64, rows: u64, reads: u64, workers: u64) -> u64 {
        // A gradient also scales each vector, or loads another, compares and masks.
        let per_vector = match self.operation {
            Operation::AverageGrad => 2,
            Operation::MaxGrad => 4,
            _ => 1,
        };
        let vectors = channels.div_ceil(self.dtype.vector_width());
        let all =
            vectors * (outputs * PER_OUTPUT_VECTOR + rows * PER_WINDOW_ROW + reads * per_vector);
        workers * (WORKER_ENTRY + outputs.div_ceil(workers) * all.div_ceil(outputs.max(1)))
    }

    /// The axes, the channels and the planes.
    fn read<'a>(self, shape: &Shape<'a>) -> Result<([Axis<'a>; AXES], usize, usize), String> {
        let (inputs, outputs) =
            (per_axis(shape, IN_FIELD, "in_field")?, per_axis(shape, OUT_FIELD, "out_field")?);
        let (steps, channels) =
            (per_axis(shape, STEPS, "steps")?, shape.state::<u32>(CHANNELS) as usize);
        let divided = match self.operation {
            Operation::Average => outputs,
            Operation::AverageGrad => inputs,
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

    #[inline(always)]
    fn pool(&self, operation: Operation, output: usize, out: &mut [f32]) {
        let ([xs, ys, zs], channels) = (self.axes, out.len());
        let (rows, columns) = (ys.windows.len(), zs.windows.len());
        let at = [output / columns / rows, output / columns % rows, output % columns];
        out.fill(if operation == Operation::Max { f32::NEG_INFINITY } else { 0.0 });
        for x in xs.window(at[0]) {
            for y in ys.window(at[1]) {
                for z in zs.window(at[2]) {
                    let first = ((x * ys.inputs + y) * zs.inputs + z) * channels;
                    let lanes = out.iter_mut().zip(&self.input[first..]);
                    match operation {
                        Operation::Max => lanes.for_each(|(max, &x)| {
                            *max = if x > *max || x.is_nan() { x } else { *max }
                        }),
                        Operation::Sum | Operation::Average => lanes.for_each(|(sum, x)| *sum += x),
                        Operation::AverageGrad => {
                            let divisor = self.divisor([x, y, z]);
                            lanes.for_each(|(sum, x)| *sum += x / divisor);
                        }
                        Operation::MaxGrad => {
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
        if operation == Operation::Average {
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
        ];
        if operation == Operation::MaxGrad {
            fields.push(
                Field::input("pooled", dtype).aligned(8).doc("The maxima, laid out as `in`."),
            );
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
        if self.operation == Operation::MaxGrad {
            crate::check::same_lens(shape, (POOLED, "pooled"), (IN, "in"))?;
            crate::check::same_lens(shape, (SOURCE, "source"), (OUT, "out"))?;
        }
        Ok(())
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let ([x, y, z], channels, planes) = self.read(shape).ok()?;
        let (channels, outer) = (channels as u64, planes as u64 * x.reads() * y.reads());
        let (rows, reads) = (outer * z.windows.len() as u64, outer * z.reads());
        Some(self.cost(channels, shape.total(OUT) / channels, rows, reads, shape.workers()))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let (axes, channels, planes) = self.read(vertex).map_err(Fault::Failed)?;
        let [input, pooled, source] = [IN, POOLED, SOURCE].map(|field| {
            let mut values = Vec::new();
            if field == IN || self.operation == Operation::MaxGrad {
                values.resize(vertex.total(field) as usize, 0.0);
                vertex.input(field, 0).read_f32(&mut values);
            }
            values
        });
        let mut results = vec![0.0; vertex.total(OUT) as usize];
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
                        plane.pool(self.operation, output, out);
                    }
                },
            );
        }
        if axes.iter().flat_map(|axis| axis.windows).any(|&[_, count]| count == 0)
            && self.operation == Operation::Max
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
                   gradient of one: max, sum, average, max_grad or average_grad.";
    Family::new("Pool", summary, |given| {
        let operation = arguments::choice("a pooling operation", given[0], &OPERATIONS)?;
        Ok(Arc::new(Pool { operation, dtype: arguments::float(given[1])? }))
    })
    .parameter("operation", "max")
    .parameter("type", "f16")
    .cost(
        "Derived from PopLibs' strided reduction, not published. A worker takes 24 cycles, and for \
         each vector of each output 6, 2 for each row of the window and 1 for each of its positions \
         (2 for average_grad, 4 for max_grad).",
    )
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::refusal;

    #[test]
    fn windows_are_averaged_or_refused() {
        let codelet = Pool { operation: Operation::Average, dtype: DType::F32 };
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
        assert_eq!(pool.cycles(), Some(6 * (24 + 10)));
        assert_eq!(refusal(harness(4)), "a window reaches input 4 of an axis that has 4");
    }
}

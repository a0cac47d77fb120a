//! One field axis of a convolution, as one equation.

use std::ops::Range;

use num_integer::Integer;

/// Output `o` is the sum of kernel position `k` times input `x` wherever
///
/// ```text
/// stride × o + kernel_step × k = input_step × x + offset
/// ```
///
/// Padding, truncation, dilation and flips are all in that equation, so gradients, swapped operands
/// and one tile's share are rearrangements of its terms. A flip is a negative step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub input: u64,
    pub kernel: u64,
    pub output: u64,
    /// Positive.
    pub stride: i64,
    pub kernel_step: i64,
    pub input_step: i64,
    pub offset: i64,
}

/// Some of the inputs, kernel positions and outputs of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spans {
    pub input: Range<u64>,
    pub kernel: Range<u64>,
    pub output: Range<u64>,
}

/// The products that one kernel position, or one output, takes part in: `count` of them, evenly
/// spaced in the input and in the other operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reach {
    pub count: u64,
    pub first: u64,
    pub step: u64,
    pub first_input: u64,
    pub input_step: i64,
}

pub(crate) fn len(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// The least and greatest of `step` times a member of `range`.
fn extremes(step: i64, range: &Range<u64>) -> [i64; 2] {
    let (first, last) = (step * range.start as i64, step * (range.end as i64 - 1));
    [first.min(last), first.max(last)]
}

/// The members of `range` whose multiple of `step` lies from `low` to `high`, if there are any.
fn within(range: &Range<u64>, step: i64, low: i64, high: i64) -> Option<Range<u64>> {
    let (low, high) = if step < 0 { (-high, -low) } else { (low, high) };
    let start = Integer::div_ceil(&low, &step.abs()).max(range.start as i64);
    let end = (high.div_euclid(step.abs()) + 1).min(range.end as i64);
    (start < end).then_some(start as u64..end as u64)
}

impl Axis {
    /// An axis that passes each of `len` inputs to its own output.
    pub const fn plain(len: u64) -> Self {
        Self {
            input: len,
            kernel: 1,
            output: len,
            stride: 1,
            kernel_step: 1,
            input_step: 1,
            offset: 0,
        }
    }

    pub fn is_plain(&self) -> bool {
        *self == Self::plain(self.input)
    }

    /// The same products, with no step on a lone element and no common factor in the steps.
    pub fn canonical(mut self) -> Self {
        let mut steps = [
            (self.output, &mut self.stride),
            (self.kernel, &mut self.kernel_step),
            (self.input, &mut self.input_step),
        ];
        let in_use = steps.iter().filter(|(len, _)| *len > 1);
        let common = in_use.fold(self.offset, |common, (_, step)| common.gcd(step)).max(1);
        for (len, step) in &mut steps {
            **step = if *len > 1 { **step / common } else { 1 };
        }
        self.offset /= common;
        self
    }

    /// The input and the kernel in each other's roles.
    pub fn swapped(self) -> Self {
        let (kernel_step, input_step) = (-self.input_step, -self.kernel_step);
        Self { input: self.kernel, kernel: self.input, kernel_step, input_step, ..self }.canonical()
    }

    /// From the output's gradient and the *reversed* kernel to the input's gradient.
    pub fn input_gradient(self) -> Self {
        let offset = self.kernel_step * (self.kernel as i64 - 1) - self.offset;
        let (stride, input_step) = (self.input_step, self.stride);
        Self { input: self.output, output: self.input, stride, input_step, offset, ..self }
    }

    /// From the input, with the output's gradient as the kernel, to the kernel's gradient.
    pub fn kernel_gradient(self) -> Self {
        let (stride, kernel_step) = (self.kernel_step, self.stride);
        Self { kernel: self.output, output: self.kernel, stride, kernel_step, ..self }
    }

    pub fn whole(&self) -> Spans {
        Spans { input: 0..self.input, kernel: 0..self.kernel, output: 0..self.output }
    }

    /// `spans` without the ends that take part in no product; `None` if that is all of one.
    pub fn narrowed(&self, spans: Spans) -> Option<Spans> {
        let Spans { mut input, mut kernel, mut output } = spans;
        if input.is_empty() || kernel.is_empty() || output.is_empty() {
            return None;
        }
        for _ in 0..2 {
            let [low, high] = self.dilated_inputs(&kernel, &output);
            input = within(&input, self.input_step, low, high)?;
            let [low, high] = extremes(self.input_step, &input).map(|at| at + self.offset);
            let [least, most] = extremes(self.stride, &output);
            kernel = within(&kernel, self.kernel_step, low - most, high - least)?;
            let [least, most] = extremes(self.kernel_step, &kernel);
            output = within(&output, self.stride, low - most, high - least)?;
        }
        Some(Spans { input, kernel, output })
    }

    /// What takes part in some product.
    pub fn live(&self) -> Option<Spans> {
        let common = self.stride.gcd(&self.kernel_step).gcd(&self.input_step);
        self.narrowed(self.whole()).filter(|_| self.offset % common == 0)
    }

    /// The least and greatest `input_step × x` that these kernel positions and outputs ask for.
    pub fn dilated_inputs(&self, kernel: &Range<u64>, output: &Range<u64>) -> [i64; 2] {
        let (kernel, output) = (extremes(self.kernel_step, kernel), extremes(self.stride, output));
        [0, 1].map(|end| kernel[end] + output[end] - self.offset)
    }

    /// The axis of `spans` alone, each counted from 0.
    pub fn part(&self, spans: &Spans) -> Self {
        let Spans { input, kernel, output } = spans;
        let offset = self.offset + self.input_step * input.start as i64
            - self.kernel_step * kernel.start as i64
            - self.stride * output.start as i64;
        Self { input: len(input), kernel: len(kernel), output: len(output), offset, ..*self }
    }

    /// The distance between the outputs that one kernel position reaches.
    pub fn output_step(&self) -> u64 {
        (self.input_step / self.input_step.gcd(&self.stride)).unsigned_abs()
    }

    /// The outputs that kernel position `k` reaches.
    pub fn outputs_of(&self, k: u64) -> Reach {
        self.reach(self.stride, self.output, self.kernel_step * k as i64)
    }

    /// The kernel positions that reach output `o`.
    pub fn taps_of(&self, o: u64) -> Reach {
        self.reach(self.kernel_step, self.kernel, self.stride * o as i64)
    }

    /// Solves `step × j + fixed = input_step × x + offset` for `j` below `limit`.
    fn reach(&self, step: i64, limit: u64, fixed: i64) -> Reach {
        let rest = self.offset - fixed;
        let common = step.gcd(&self.input_step);
        let period = self.input_step.abs() / common;
        let input_step = step * period / self.input_step;
        let none = Reach { count: 0, first: 0, step: period as u64, first_input: 0, input_step };
        let [low, high] = extremes(self.input_step, &(0..self.input)).map(|at| at + rest);
        let Some(span) = within(&(0..limit), step, low, high).filter(|_| rest % common == 0) else {
            return none;
        };
        let inverse = (step / common).rem_euclid(period).extended_gcd(&period).x;
        let residue = (rest / common).rem_euclid(period) * inverse;
        let first = span.start + (residue - span.start as i64).rem_euclid(period) as u64;
        if first >= span.end {
            return none;
        }
        let first_input = ((step * first as i64 - rest) / self.input_step) as u64;
        Reach { count: (span.end - first).div_ceil(period as u64), first, first_input, ..none }
    }

    /// The products that involve no padding or dilation zero.
    pub fn products(&self) -> u64 {
        match self.kernel < self.output {
            true => (0..self.kernel).map(|k| self.outputs_of(k).count).sum(),
            false => (0..self.output).map(|o| self.taps_of(o).count).sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Every (input, kernel position, output), by trying them all.
    fn triples(axis: &Axis) -> BTreeSet<[u64; 3]> {
        let all = (0..axis.input * axis.kernel * axis.output)
            .map(|n| [n % axis.input, n / axis.input % axis.kernel, n / axis.input / axis.kernel]);
        all.filter(|&[x, k, o]| {
            axis.stride * o as i64 + axis.kernel_step * k as i64
                == axis.input_step * x as i64 + axis.offset
        })
        .collect()
    }

    fn small_axes() -> impl Iterator<Item = Axis> {
        (0..3 * 3 * 3 * 3 * 4 * 4 * 5).map(|mut n: usize| {
            let mut pick = |choices: &[i64]| {
                let choice = choices[n % choices.len()];
                n /= choices.len();
                choice
            };
            let [input, kernel, output] =
                [[1, 2, 5], [1, 2, 3], [1, 3, 6]].map(|n| pick(&n) as u64);
            let (stride, offset) = (pick(&[1, 2, 3]), pick(&[-3, 0, 1, 2, 6]));
            let [kernel_step, input_step] = [[1, 2, -1, -3], [1, 2, 4, -3]].map(|n| pick(&n));
            Axis { input, kernel, output, stride, kernel_step, input_step, offset }
        })
    }

    #[test]
    fn rearrangements_keep_the_products() {
        for axis in small_axes() {
            let wanted = triples(&axis);
            let back = |axis: Axis, undo: &dyn Fn([u64; 3]) -> [u64; 3]| {
                assert_eq!(BTreeSet::from_iter(triples(&axis).into_iter().map(undo)), wanted);
            };
            back(axis.canonical(), &|same| same);
            back(axis.swapped(), &|[k, x, o]| [x, k, o]);
            back(axis.input_gradient(), &|[o, k, x]| [x, axis.kernel - 1 - k, o]);
            back(axis.kernel_gradient(), &|[x, o, k]| [x, k, o]);
            match axis.live() {
                Some(live) => back(axis.part(&live), &|[x, k, o]| {
                    [x + live.input.start, k + live.kernel.start, o + live.output.start]
                }),
                None => assert!(wanted.is_empty(), "{axis:?}"),
            }
        }
    }

    #[test]
    fn reaches_list_the_products() {
        let listed = |reach: Reach| {
            (0..reach.count).map(move |n| {
                let input = reach.first_input as i64 + n as i64 * reach.input_step;
                (input as u64, reach.first + n * reach.step)
            })
        };
        for axis in small_axes() {
            let by_tap = (0..axis.kernel)
                .flat_map(|k| listed(axis.outputs_of(k)).map(move |(x, o)| [x, k, o]));
            let by_output =
                (0..axis.output).flat_map(|o| listed(axis.taps_of(o)).map(move |(x, k)| [x, k, o]));
            let wanted = triples(&axis);
            assert_eq!(BTreeSet::from_iter(by_tap), wanted, "{axis:?}");
            assert_eq!(BTreeSet::from_iter(by_output), wanted, "{axis:?}");
            assert_eq!(axis.products(), wanted.len() as u64);
        }
    }
}

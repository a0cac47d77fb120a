//! Ways to restate a convolution so that it suits the vertices.

use std::fmt;

use super::axis::Axis;
use super::geometry::{Geometry, PerAxis};
use super::indexing::{FIELD, INNER, Indexing, OUTER};

/// The vertices want a row and an axis above it.
const LEAST_AXES: usize = 2;

/// The choices among the transforms. They apply in this order, and the batch and the plain axes
/// are always flattened into one axis before groups are combined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Transform {
    /// The input and the weights change roles.
    pub swap: bool,
    /// Axes whose kernel positions become input channels.
    pub expand: PerAxis<usize>,
    /// Axes whose outputs become output channels.
    pub fold: PerAxis<usize>,
    /// This many groups become one, with block-diagonal weights.
    pub combine: u64,
}

/// A convolution, and how its operands are found in those of the convolution that was asked for.
#[derive(Clone, Debug)]
pub(crate) struct Transformed {
    pub geometry: Geometry,
    pub input: Indexing,
    pub weights: Indexing,
    pub output: Indexing,
}

impl Transform {
    pub fn none() -> Self {
        Self { swap: false, expand: PerAxis::new(), fold: PerAxis::new(), combine: 1 }
    }

    /// Every transform that is worth trying, with those that swap first if `swap_first`.
    pub fn candidates(geometry: &Geometry, swap_first: bool) -> Vec<(Self, Geometry)> {
        let mut found = Vec::new();
        for swap in [swap_first, !swap_first] {
            let start = Transformed::start(geometry, swap);
            for expand in subsets(&start, |axis| !axis.is_plain() && axis.input >= axis.kernel) {
                let expanded = start.clone().expanded(&expand);
                for fold in subsets(&expanded, |axis| axis.output > 1 && axis.input <= axis.kernel)
                {
                    let flat = expanded.clone().folded(&fold).flattened();
                    for combine in combining_factors(&flat.geometry) {
                        let (expand, fold) = (expand.clone(), fold.clone());
                        let geometry = flat.clone().combined(combine).geometry;
                        found.push((Self { swap, expand, fold, combine }, geometry));
                    }
                }
            }
        }
        found
    }

    pub fn apply(&self, geometry: &Geometry) -> Transformed {
        let expanded = Transformed::start(geometry, self.swap).expanded(&self.expand);
        expanded.folded(&self.fold).flattened().combined(self.combine)
    }
}

fn subsets(of: &Transformed, eligible: impl Fn(&Axis) -> bool) -> Vec<PerAxis<usize>> {
    let axes = &of.geometry.axes;
    let members = |mask: usize| (0..axes.len()).filter(move |axis| mask >> axis & 1 == 1);
    let masks =
        (0..1 << axes.len()).filter(|&mask| members(mask).all(|axis| eligible(&axes[axis])));
    masks.map(|mask| members(mask).collect()).collect()
}

/// 1, and the factors that bring very narrow groups up to one, two or four vectors of channels.
fn combining_factors(geometry: &Geometry) -> impl Iterator<Item = u64> + use<> {
    let (vector, channels) = (geometry.dtype.vector_width(), geometry.inputs);
    let is_narrow = geometry.groups > 1 && channels < vector && vector % channels == 0;
    let factors = [1, 2, 4].map(|vectors| vectors * vector / channels);
    std::iter::once(1).chain(factors.into_iter().filter(move |_| is_narrow))
}

impl Transformed {
    fn start(geometry: &Geometry, swap: bool) -> Self {
        let [input, weights, output] = geometry.shapes().map(|shape| Indexing::of(&shape));
        let mut start = Self { geometry: geometry.canonical(), input, weights, output };
        while start.geometry.axes.len() < LEAST_AXES {
            start.geometry.axes.insert(0, Axis::plain(1));
            let operands = [&mut start.input, &mut start.weights, &mut start.output];
            operands.into_iter().for_each(Indexing::add_axis);
        }
        if swap { start.swapped() } else { start }
    }

    fn swapped(mut self) -> Self {
        self.output.swap(OUTER, INNER);
        let Self { geometry, input, weights, output } = self;
        Self { geometry: geometry.swapped(), input: weights, weights: input, output }
    }

    /// The last axis goes first, so that the channels keep the order of the kernel.
    fn expanded(mut self, axes: &[usize]) -> Self {
        for &axis in axes.iter().rev() {
            let equation = self.geometry.axes[axis];
            self.input.expand_input(FIELD + axis, &equation);
            self.weights.expand_kernel(FIELD + axis);
            self.geometry.inputs *= equation.kernel;
            self.geometry.axes[axis] = Axis::plain(equation.output);
        }
        self
    }

    fn folded(self, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        let mut swapped = self.swapped().expanded(axes);
        for &axis in axes.iter().rev() {
            swapped.merge(FIELD + axis, OUTER);
            swapped.geometry.batch *= swapped.geometry.axes[axis].output;
            swapped.geometry.axes[axis] = Axis::plain(1);
        }
        swapped.swapped()
    }

    fn flattened(mut self) -> Self {
        let axes = self.geometry.axes.clone();
        let mut plain = (0..axes.len()).rev().filter(|&axis| axes[axis].is_plain());
        let Some(last) = plain.next() else { return self };
        for axis in plain {
            self.merge(FIELD + axis, FIELD + last);
            self.geometry.axes[axis] = Axis::plain(1);
        }
        self.merge(OUTER, FIELD + last);
        self.geometry.batch = 1;
        self.geometry.axes[last] = Axis::plain(self.output.size(FIELD + last));
        self
    }

    fn combined(mut self, factor: u64) -> Self {
        if factor > 1 {
            self.input.combine_groups(factor, INNER);
            self.weights.combine_weight_groups(factor);
            self.output.combine_groups(factor, INNER);
            self.geometry.groups = self.geometry.groups.div_ceil(factor);
            self.geometry.inputs *= factor;
            self.geometry.outputs *= factor;
        }
        self
    }

    fn merge(&mut self, from: usize, into: usize) {
        self.input.merge(from, into);
        self.output.merge(from, into);
    }
}

/// An axis whose dilation is left until after the convolution: result `j` is output
/// `lead + spacing × j`, and the other outputs are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deferred {
    pub spacing: u64,
    pub lead: u64,
}

/// `geometry` without the dilation of the axes that only spread their input among zeros.
pub(crate) fn defer_dilation(geometry: &Geometry) -> (Geometry, PerAxis<Deferred>) {
    let mut dense = geometry.canonical();
    let defer = |axis: &mut Axis| {
        let (spacing, lead) = (axis.input_step as u64, axis.offset as u64);
        let only_spreads = (axis.kernel, axis.stride) == (1, 1)
            && (0..axis.input_step).contains(&axis.offset)
            && ((axis.input - 1) * spacing + lead + 1..=axis.input * spacing)
                .contains(&axis.output);
        if !only_spreads {
            return Deferred { spacing: 1, lead: 0 };
        }
        *axis = Axis::plain(axis.input);
        Deferred { spacing, lead }
    };
    let deferred = dense.axes.iter_mut().map(defer).collect();
    (dense, deferred)
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::from_iter(self.swap.then(|| "swap".to_owned()));
        for (name, axes) in [("expand", &self.expand), ("fold", &self.fold)] {
            let numbers = Vec::from_iter(axes.iter().map(usize::to_string));
            parts.extend((!axes.is_empty()).then(|| format!("{name} {}", numbers.join(" and "))));
        }
        parts.extend((self.combine > 1).then(|| format!("combine {}", self.combine)));
        f.write_str(&if parts.is_empty() { "no transform".to_owned() } else { parts.join(", ") })
    }
}

//! The sizes of a convolution, without its tensors.

use std::fmt;

use ipusim_vertex::DType;
use smallvec::SmallVec;

use super::axis::Axis;

/// The most field axes.
pub(crate) const MAX_AXES: usize = 3;

/// A value for each field axis.
pub(crate) type PerAxis<T> = SmallVec<[T; MAX_AXES]>;

/// A grouped convolution. Its operands have the *internal* shapes
/// `[groups, batch, inputs, field…]`, `[groups, outputs, inputs, kernel…]` and
/// `[groups, batch, outputs, field…]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Geometry {
    pub dtype: DType,
    pub groups: u64,
    pub batch: u64,
    /// The input channels of a group.
    pub inputs: u64,
    /// The output channels of a group.
    pub outputs: u64,
    pub axes: PerAxis<Axis>,
}

impl Geometry {
    /// `[groups, m, k] × [groups, k, n]`, which has no field.
    pub fn matmul(dtype: DType, groups: u64, [m, k, n]: [u64; 3]) -> Self {
        Self { dtype, groups, batch: m, inputs: k, outputs: n, axes: PerAxis::new() }
    }

    /// The type of the output. Products of 8-bit floats are f16.
    pub fn result_type(&self) -> DType {
        if self.dtype.is_f8() { DType::F16 } else { self.dtype }
    }

    /// The internal shapes of the input, the weights and the output.
    pub fn shapes(&self) -> [Vec<u64>; 3] {
        let shape = |outer, inner, size: fn(&Axis) -> u64| {
            [self.groups, outer, inner].into_iter().chain(self.axes.iter().map(size)).collect()
        };
        [
            shape(self.batch, self.inputs, |axis| axis.input),
            shape(self.outputs, self.inputs, |axis| axis.kernel),
            shape(self.batch, self.outputs, |axis| axis.output),
        ]
    }

    /// Its axes, and after them axes of size 1.
    pub fn all_axes(&self) -> [Axis; MAX_AXES] {
        std::array::from_fn(|axis| self.axes.get(axis).copied().unwrap_or(Axis::plain(1)))
    }

    pub fn canonical(&self) -> Self {
        self.with_axes(Axis::canonical)
    }

    pub fn swapped(&self) -> Self {
        Self { batch: self.outputs, outputs: self.batch, ..self.with_axes(Axis::swapped) }
    }

    /// Convolves the output's gradient with the weights, transposed and reversed.
    pub fn input_gradient(&self) -> Self {
        Self { inputs: self.outputs, outputs: self.inputs, ..self.with_axes(Axis::input_gradient) }
    }

    /// Convolves the input with the output's gradient, summing over the batch.
    pub fn weight_gradient(&self) -> Self {
        Self { batch: self.inputs, inputs: self.batch, ..self.with_axes(Axis::kernel_gradient) }
    }

    /// Whether the output is known to be empty or all zeros.
    pub fn is_zero(&self) -> bool {
        [self.groups, self.batch, self.inputs, self.outputs].contains(&0)
            || self.axes.iter().any(|axis| axis.live().is_none())
    }

    /// The multiplications, as if every kernel position reached every output.
    pub fn dense_products(&self) -> f64 {
        let field = self.axes.iter().flat_map(|axis| [axis.kernel, axis.output]);
        let sizes = [self.groups, self.batch, self.inputs, self.outputs].into_iter().chain(field);
        sizes.map(|size| size as f64).product()
    }

    /// Two for each multiplication that involves no padding or dilation zero.
    pub fn flops(&self) -> u64 {
        let field: u64 = self.axes.iter().map(Axis::products).product();
        2 * self.groups * self.batch * self.inputs * self.outputs * field
    }

    fn with_axes(&self, change: fn(Axis) -> Axis) -> Self {
        Self { axes: self.axes.iter().copied().map(change).collect(), ..self.clone() }
    }
}

/// Sizes as in `3x3`.
pub(crate) fn crossed<T: ToString>(sizes: impl IntoIterator<Item = T>) -> String {
    sizes.into_iter().map(|size| size.to_string()).collect::<Vec<_>>().join("x")
}

impl fmt::Display for Geometry {
    /// As in `7x7_stride2x2`, or for a matrix product `128x1024x4096`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.axes.is_empty() {
            return f.write_str(&crossed([self.batch, self.inputs, self.outputs]));
        }
        f.write_str(&crossed(self.axes.iter().map(|axis| axis.kernel)))?;
        let strides = PerAxis::from_iter(self.axes.iter().map(|axis| axis.stride));
        let dilations = PerAxis::from_iter(self.axes.iter().map(|axis| axis.input_step.abs()));
        for (name, steps) in [("stride", strides), ("inDilation", dilations)] {
            if steps.iter().any(|&step| step != 1) {
                write!(f, "_{name}{}", crossed(steps))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
impl Geometry {
    /// An f16 layer of batch 4 on a square field, with `padding` below and above.
    pub fn square(
        channels: [u64; 2],
        field: u64,
        kernel: u64,
        stride: i64,
        padding: [i64; 2],
    ) -> Self {
        let output = ((field - kernel) as i64 + padding[0] + padding[1]) / stride + 1;
        let axis = Axis {
            kernel,
            output: output as u64,
            stride,
            offset: padding[0],
            ..Axis::plain(field)
        };
        Self {
            axes: [axis; 2].into_iter().collect(),
            ..Self::matmul(DType::F16, 1, [4, channels[0], channels[1]])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradients_of_a_strided_layer() {
        let forward = Geometry::square([64, 128], 56, 3, 2, [1, 1]);
        let (backward, update) = (forward.input_gradient(), forward.weight_gradient());
        assert_eq!(backward.shapes()[..2], [[1, 4, 128, 28, 28], [1, 64, 128, 3, 3]]);
        assert_eq!(update.shapes()[..2], [[1, 64, 4, 56, 56], [1, 128, 4, 28, 28]]);
        assert_eq!((backward.axes[0].offset, update.axes[0].offset), (1, 1));
        assert_eq!((backward.axes[0].input_step, update.axes[0].kernel_step), (2, 2));
        assert_eq!([backward.flops(), update.flops()], [2 * 4 * 64 * 128 * 83 * 83; 2]);
        assert_eq!(forward.to_string(), "3x3_stride2x2");
        assert_eq!(backward.to_string(), "3x3_inDilation2x2");
        assert_eq!(Geometry::square([1, 1], 5, 3, 1, [0, 0]).to_string(), "3x3");
    }

    #[test]
    fn zero_convolutions_are_found() {
        let layer = Geometry::square([3, 5], 4, 1, 1, [0, 0]);
        assert!(!layer.is_zero());
        assert!(Geometry { inputs: 0, ..layer.clone() }.is_zero());
        assert!(Geometry { batch: 0, ..layer }.is_zero());
        // A stride that steps from the padding below to the padding above.
        assert!(Geometry::square([3, 5], 1, 1, 2, [1, 1]).is_zero());
    }
}

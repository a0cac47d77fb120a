//! Tensors of 8-bit floats, whose elements stand for their own values times 2 to a scale.
//!
//! The host never sees those elements: it gives and gets what they stand for, as f32.

use std::ops::RangeInclusive;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::{DType, Elements};

use crate::internal::*;
use crate::{Array, Graph, Init, Tensor};

/// A tile keeps a scale in six bits.
const SCALES: RangeInclusive<i64> = -32..=31;

impl Graph {
    /// As [`Graph::tensor`], for 8-bit floats that stand for 2 to the `scale` times their own values.
    /// The scale is from −32 to 31, and for any other type it must be 0.
    pub fn scaled_tensor(
        &mut self,
        name: impl Into<String>,
        dtype: DType,
        scale: i64,
        shape: &[u64],
    ) -> Result<Tensor> {
        if scale != 0 && !dtype.is_f8() {
            return Err(
                diagnostic!(BadType, "only 8-bit floats have a scale, not {dtype}").in_key("scale")
            );
        }
        if !SCALES.contains(&scale) {
            let error =
                diagnostic!(BadValue, "a scale is a power of two from -32 to 31, not {scale}");
            return Err(error.in_key("scale"));
        }
        let id = ipusim_region::TensorId(self.tensors.len() as u32);
        self.tensor(name, dtype, shape)?;
        self.tensors[id.index()].scale = scale as i8;
        Ok(self.whole(id))
    }

    /// `init` as a tensor keeps it, with a warning if a value is past its range.
    pub(crate) fn stored_init(&mut self, tensor: &Tensor, init: Init) -> Init {
        let (dtype, scale) = (tensor.dtype(), tensor.scale());
        let given = match &init {
            _ if !dtype.is_f8() => return init,
            Init::Fill(value) => vec![*value],
            Init::Values(array) => array.values().to_f64(),
            _ => return init,
        };
        let unit = 2f64.powi(scale.into());
        if let Some(value) = given.iter().find(|&value| dtype.is_overflowed_by(value / unit)) {
            let warning =
                diagnostic!(Overflow, "{value:?} is past the range of {tensor}, and becomes NaN");
            self.warn(warning.with_help("give the tensor a greater `scale`"));
        }
        match init {
            Init::Values(array) => Init::Values(array.stored_as(dtype, scale)),
            other => other,
        }
    }
}

#[doc(hidden)]
#[easy_ext::ext(ArrayScaledExt)]
pub impl Array {
    /// The elements that a tensor of this type and scale keeps for these values.
    fn stored_as(self, dtype: DType, scale: i8) -> Self {
        if !dtype.is_f8() {
            return self;
        }
        let (values, unit) = (self.values().to_f64(), 2f64.powi(scale.into()));
        let elements = Elements::from_f64(dtype, values.into_iter().map(|value| value / unit));
        Self::from_elements(self.shape(), elements).expect("they are as many")
    }

    /// The values that a tensor of this scale keeps these elements for.
    fn on_host(self, scale: i8) -> Self {
        if !self.dtype().is_f8() {
            return self;
        }
        let mut values = Elements::zeros(DType::F32, self.values().len());
        self.values().with_scale(scale).read_f32(values.as_vector_mut().into_slice());
        Self::from_elements(self.shape(), values).expect("they are as many")
    }
}

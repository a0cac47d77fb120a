//! `clip` and `clip_grad`, as PopART has them.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::elementwise::check_same_shape;
use crate::params::params;
use crate::{Map, Op, Out};

params! {
    /// Limits each element to a range: min(max(x, `min`), `max`). For f16 the bounds are first
    /// limited to ±65504, so an infinity comes out finite.
    pub struct Clip {
        /// The elements to limit.
        input as "in": Tensor,
    }
    optional {
        /// The result, which may be `in`. A new one is laid out as `in` is.
        out: Out = Out::NEW,
        /// The lower bound; −∞ by default.
        min: f64 = f64::NEG_INFINITY,
        /// The upper bound; +∞ by default.
        max: f64 = f64::INFINITY,
    }
}

params! {
    /// The gradient of `clip`: dy × (y ≠ `min`) × (y ≠ `max`). An input that lay exactly on a bound
    /// gets none, and a NaN in dy survives.
    pub struct ClipGrad {
        /// dy, and the clip's output y.
        inputs as "in": [Tensor; 2],
    }
    optional {
        /// dx. A new one is laid out as an operand is.
        out: Out = Out::NEW,
        /// The clip's lower bound; −∞ by default.
        min: f64 = f64::NEG_INFINITY,
        /// The clip's upper bound; +∞ by default.
        max: f64 = f64::INFINITY,
    }
}

impl Op for Clip {
    const NAME: &str = "clip";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let [min, max] = bounds(self.input.dtype(), self.min, self.max)?;
        let expr = format!("clamp(_1, {min:?}, {max:?})");
        Map::new([self.input.clone()], expr).out(self.out.clone()).build(graph)
    }
}

impl Op for ClipGrad {
    const NAME: &str = "clip_grad";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let [dtype, of_y] = self.inputs.each_ref().map(Tensor::dtype);
        if dtype != of_y {
            return Err(diagnostic!(BadType, "dy is {dtype}, but y is {of_y}").in_key("in"));
        }
        check_same_shape(&self.inputs)?;
        let [min, max] = bounds(dtype, self.min, self.max)?;
        let expr = format!("_1 * {dtype}(_2 != {min:?} && _2 != {max:?})");
        Map::new(self.inputs.clone(), expr).out(self.out.clone()).build(graph)
    }
}

/// The bounds as numbers that `dtype` has.
fn bounds(dtype: DType, min: f64, max: f64) -> Result<[f64; 2]> {
    if dtype == DType::Bool {
        return Err(diagnostic!(BadType, "cannot clip bool").in_key("in"));
    }
    let (least, greatest) = dtype.limits();
    let limited = |key: &str, bound: f64| {
        let limited = match bound.clamp(least, greatest) {
            clamped if dtype == DType::F32 && clamped != bound => f64::from(bound as f32),
            clamped => clamped,
        };
        if bound.is_nan() || !dtype.accepts(limited) {
            return Err(diagnostic!(BadValue, "{bound} cannot be a bound of {dtype}").in_key(key));
        }
        Ok(limited)
    };
    Ok([limited("min", min)?, limited("max", max)?])
}

//! `softmax` and `log_softmax`, in PopLibs' stable form: two reductions, and `map`s between them.

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::elementwise::{lay_out, without_repeats};
use crate::layouts::Pass;
use crate::params::params;
use crate::rows::{Rows, step};
use crate::{Cast, Op, Out};

params! {
    /// exp(x − m) / Σ exp(x − m) along one dimension, where m is the maximum. The sum is in f32.
    pub struct Softmax {
        /// x, of f32 or f16.
        input as "in": Tensor,
    }
    optional {
        /// The result, which may be `in`. A new one is laid out as `in` is.
        out: Out = Out::NEW,
        /// The dimension that sums to 1; the last by default.
        dim: i64 = -1,
    }
}

params! {
    /// The logarithm of `softmax`, as x − m − log Σ exp(x − m).
    pub struct LogSoftmax {
        /// x, of f32 or f16.
        input as "in": Tensor,
    }
    optional {
        /// The result, which may be `in`. A new one is laid out as `in` is.
        out: Out = Out::NEW,
        /// The dimension that is normalised; the last by default.
        dim: i64 = -1,
    }
}

impl Op for Softmax {
    const NAME: &str = "softmax";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let (rows, y) = centred(graph, &self.input, self.dim, &self.out)?;
        if y.is_empty() {
            return Ok(y);
        }
        step(graph, "exp", [&y], "exp(_1)", Out::from(&y))?;
        let sums = rows.reduce(graph, "sum", &y, (Operation::Add, DType::F32))?;
        let mut factors = step(graph, "inverse", [&sums], "inverse(_1)", Out::from(&sums))?;
        if y.dtype() != DType::F32 {
            factors = Cast::new(factors).dtype(y.dtype()).add_to(graph)?;
        }
        step(graph, "scale", [&y, &factors], "_1 * _2", Out::from(&y))
    }
}

impl Op for LogSoftmax {
    const NAME: &str = "log_softmax";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let (rows, y) = centred(graph, &self.input, self.dim, &self.out)?;
        if y.is_empty() {
            return Ok(y);
        }
        let powers = step(graph, "exp", [&y], "exp(_1)", Out::NEW)?;
        let sums = rows.reduce(graph, "sum", &powers, (Operation::Add, DType::F32))?;
        let offsets = step(graph, "log", [&sums], &format!("{}(log(_1))", y.dtype()), Out::NEW)?;
        step(graph, "shift", [&y, &offsets], "_1 - _2", Out::from(&y))
    }
}

/// Writes `input` less the maximum of each row to `out`.
fn centred(graph: &mut Graph, input: &Tensor, dim: i64, out: &Out) -> Result<(Rows, Tensor)> {
    let dtype = input.dtype();
    if !dtype.is_float() {
        return Err(diagnostic!(BadType, "a softmax is of f32 or f16, not of {dtype}").in_key("in"));
    }
    let rows = Rows::new(input, dim)?;
    let [all, each] = rows.dims();
    let applying = Pass::map("_1 - _2", [(dtype, &all), (dtype, &each)]);
    let reducing = |operation| Pass::Reduce(operation, dtype, each.clone());
    let (max, sum) = (reducing(Operation::Max), reducing(Operation::Add));
    let passes = [max, applying.clone(), Pass::map("exp(_1)", [(dtype, &all)]), sum, applying];
    let y = lay_out(graph, &[without_repeats(input)?], out, (dtype, input.shape()), &passes)?;
    if y.is_empty() {
        return Ok((rows, y));
    }
    let largest = rows.reduce(graph, "max", input, (Operation::Max, dtype))?;
    step(graph, "centre", [input, &largest], "_1 - _2", Out::from(y)).map(|y| (rows, y))
}

//! `softmax` and `log_softmax`, in PopLibs' stable form: two reductions, and `map`s between them.

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::params::params;
use crate::rows::{Rows, step};
use crate::{Op, Out};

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

    fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        let (rows, largest) = Rows::with_maxima(graph, &self.input, self.dim)?;
        let y = step(graph, "exp", [&self.input, &largest], "exp(_1 - _2)", self.out.clone())?;
        let factor = rows.of_sums(graph, &y, "inverse")?;
        step(graph, "scale", [&y, &factor], "_1 * _2", Out::from(&y))
    }
}

impl Op for LogSoftmax {
    const NAME: &str = "log_softmax";
    type Output = Tensor;

    fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        let (rows, largest) = Rows::with_maxima(graph, &self.input, self.dim)?;
        let y = step(graph, "centre", [&self.input, &largest], "_1 - _2", self.out.clone())?;
        let powers = step(graph, "exp", [&y], "exp(_1)", Out::NEW)?;
        let offset = rows.of_sums(graph, &powers, "log")?;
        step(graph, "shift", [&y, &offset], "_1 - _2", Out::from(&y))
    }
}

impl Rows {
    fn with_maxima(graph: &mut Graph, input: &Tensor, dim: i64) -> Result<(Self, Tensor)> {
        if !input.dtype().is_float() {
            let dtype = input.dtype();
            return Err(
                diagnostic!(BadType, "a softmax is of f32 or f16, not of {dtype}").in_key("in")
            );
        }
        let rows = Self::new(input, dim)?;
        rows.extremes(graph, input, Operation::Max).map(|largest| (rows, largest))
    }

    /// A function of each row's sum, in the type of `terms` and in a shape that broadcasts.
    fn of_sums(&self, graph: &mut Graph, terms: &Tensor, function: &str) -> Result<Tensor> {
        let reduce = self.reduction(terms, Operation::Add).dtype(DType::F32);
        if terms.is_empty() {
            return Ok(terms.clone());
        }
        let sums = graph.named("sum", |graph| reduce.build(graph))?;
        let expr = format!("{}({function}(_1))", terms.dtype());
        step(graph, function, [&sums], &expr, Out::NEW)?.reshape(&self.kept)
    }
}

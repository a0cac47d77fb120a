//! `fill`.

use ipusim_codelets::fill;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Tensor};
use ipusim_vertex::{DType, Element, with_any_element};

use crate::params::params;
use crate::spread::{Spread, among_workers, execute_over};
use crate::{Op, Out};

params! {
    /// Sets every element to one value.
    pub struct Fill {
        /// The value.
        value: f64,
    }
    optional {
        /// The elements to set. A new tensor needs `shape`, and is mapped linearly.
        out: Out = Out::NEW,
        /// The type of a new `out`; f32 by default.
        dtype as "type": Option<DType> = None,
        /// The shape of a new `out`.
        shape: Option<Vec<u64>> = None,
    }
}

impl Op for Fill {
    const NAME: &str = "fill";
    const TAKES_F8: bool = true;
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let dtype = self.out.dtype(self.dtype).unwrap_or(DType::F32);
        if !dtype.accepts(self.value) {
            return Err(
                diagnostic!(BadValue, "{} is not a value of {dtype}", self.value).in_key("value")
            );
        }
        let scale = self.out.existing().map_or(0, Tensor::scale);
        if dtype.is_overflowed_by(self.value / 2f64.powi(scale.into())) {
            let value = self.value;
            let result = if dtype.is_f8() { "NaN" } else { "infinite" };
            let warning =
                diagnostic!(Overflow, "{value:?} is past {dtype}'s range and becomes {result}");
            graph.warn(warning.in_key("value"));
        }
        let out = self.out.place_linearly(graph, dtype, self.shape.as_deref())?;
        let value = self.value;
        execute_over(graph, &out, move |graph, set, out| {
            add_fill_vertices(graph, set, out, value)
        })?;
        Ok(out)
    }
}

/// Adds the vertices that set `out`, which is mapped, to `value`.
pub(crate) fn add_fill_vertices(
    graph: &Graph,
    set: &mut ComputeSet,
    out: &Tensor,
    value: f64,
) -> Result<()> {
    let own = value / 2f64.powi(out.scale().into());
    let word = with_any_element!(out.dtype(), T => T::from_f64(own).to_word());
    let out = &out.unformatted();
    let dtype = out.dtype();
    let codelets = [false, true].map(|list| CodeletRef::shared(fill::codelet(dtype, list)));
    let spread = Spread::over(graph, out);
    let operand = spread.operand(graph, out);
    for stretches in spread.tiles() {
        for portions in among_workers(graph, out, stretches, dtype.vector_width()) {
            let edges = operand.edges(set, &portions);
            let vertex = set.vertex(&codelets[usize::from(edges.len() > 1)], stretches[0].tile);
            vertex.edges(fill::OUT, edges).words(fill::VALUE, dtype, &[word]).add()?;
        }
    }
    Ok(())
}

//! `fill`.

use ipusim_codelets::fill;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Tensor};
use ipusim_vertex::{DType, Element, with_element};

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
    type Output = Tensor;

    fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        let dtype = self.out.dtype(self.dtype).unwrap_or(DType::F32);
        let Some(shape) = self.shape.as_deref().or(self.out.existing().map(Tensor::shape)) else {
            return Err(diagnostic!(
                UnknownName,
                "there is no tensor `{}` to fill",
                self.out.name(graph)
            )
            .with_help("declare it under `[tensors]`, or give this step a `shape`")
            .in_key("out"));
        };
        if !dtype.accepts(self.value) {
            return Err(
                diagnostic!(BadValue, "{} is not a value of {dtype}", self.value).in_key("value")
            );
        }
        if dtype.is_overflowed_by(self.value) {
            let value = self.value;
            let warning =
                diagnostic!(Overflow, "{value:?} is past {dtype}'s range and becomes infinite");
            graph.warn(warning.in_key("value"));
        }
        let linear = |graph: &mut Graph| graph.linear_layout(dtype, shape.iter().product());
        let out =
            self.out.place(graph, dtype, shape, linear).map_err(|error| error.in_key("out"))?;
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
    let dtype = out.dtype();
    let word = with_element!(dtype, T => T::from_f64(value).to_word());
    let codelets = [false, true].map(|list| CodeletRef::new(fill::Fill { dtype, list }));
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

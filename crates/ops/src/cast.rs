//! `cast`.

use ipusim_codelets::{Variant, cast};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Tensor};
use ipusim_vertex::DType;

use crate::operands::unaliased;
use crate::params::params;
use crate::regroup::regrouped_for;
use crate::spread::{Spread, among_workers, execute_over};
use crate::{Op, Out};

params! {
    /// Converts elements to another type, rounding to nearest even. A finite value past the range
    /// of f16 or of an 8-bit float follows the machine's `f16_overflow`. To the same type it is a copy.
    pub struct Cast {
        /// The elements to convert.
        input as "in": Tensor,
    }
    optional {
        /// The result. A new one is laid out as `in` is.
        out: Out = Out::NEW,
        /// The type of the result; by default that of an existing `out`.
        dtype as "type": Option<DType> = None,
        /// The scale of a result in 8-bit floats; by default that of an existing `out`, or else 0.
        scale: Option<i64> = None,
    }
}

impl Op for Cast {
    const NAME: &str = "cast";
    const TAKES_F8: bool = true;
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let input = &self.input;
        let dtype = (self.out.dtype(self.dtype)).ok_or_else(|| {
            diagnostic!(BadValue, "a cast into a new tensor needs a `type`").in_key("out")
        })?;
        let like_input = |graph: &mut Graph| {
            graph.settle(input);
            graph.layout_of(input)
        };
        let out = match (&self.out, self.scale) {
            (Out::New(_), Some(scale)) => {
                graph.scaled_tensor(self.out.name(graph), dtype, scale, input.shape())?.into()
            }
            (Out::Existing(out), Some(scale)) if scale != i64::from(out.scale()) => {
                let error =
                    diagnostic!(BadType, "`out` has the scale {}, not {scale}", out.scale());
                return Err(error.in_key("scale"));
            }
            (out, _) => out.clone(),
        };
        let out = out
            .place(graph, dtype, input.shape(), like_input)
            .map_err(|error| error.in_key("out"))?;
        if !graph.is_mapped(input) {
            graph.offer_layout(input, &graph.layout_of(&out));
        }
        if (dtype, out.scale()) == (input.dtype(), input.scale()) {
            graph.copy(input, &out)?;
        } else {
            let format = (input.dtype(), input.scale());
            let input = regrouped_for(graph, &input.unformatted(), &out)?;
            let input = unaliased(graph, &input, &out)?;
            execute_over(graph, &out, move |graph, set, out| {
                add_vertices(graph, set, (&input, format), out)
            })?;
        }
        Ok(out)
    }
}

/// Adds the vertices that cast `input` to `out`. Both are mapped.
pub(crate) fn add_cast_vertices(
    graph: &Graph,
    set: &mut ComputeSet,
    input: &Tensor,
    out: &Tensor,
) -> Result<()> {
    add_vertices(graph, set, (input, (input.dtype(), input.scale())), out)
}

/// The same, where `input` comes with the type and the scale that its bytes have.
fn add_vertices(
    graph: &Graph,
    set: &mut ComputeSet,
    (input, (from, scale)): (&Tensor, (DType, i8)),
    out: &Tensor,
) -> Result<()> {
    let to = out.dtype();
    let [one_d, worker, two_d] = [Variant::OneD, Variant::Worker, Variant::TwoD]
        .map(|variant| CodeletRef::shared(cast::Spec { from, to, variant }.codelet()));
    let spread = Spread::over(graph, out);
    let operands = [input, out].map(|tensor| spread.operand(graph, tensor));
    for stretches in spread.tiles() {
        let shares = match stretches {
            [only] => vec![vec![only.whole()]],
            _ => among_workers(graph, out, stretches, to.vector_width()),
        };
        for portions in shares {
            let codelet = match (stretches.len(), portions.len()) {
                (1, _) => &one_d,
                (_, 1) => &worker,
                _ => &two_d,
            };
            let [inputs, outputs] =
                operands.each_ref().map(|operand| operand.edges(set, &portions));
            set.vertex(codelet, stretches[0].tile)
                .edges(cast::IN, inputs.into_iter().map(|edge| edge.formatted(from, scale)))
                .edges(cast::OUT, outputs.into_iter().map(|edge| edge.formatted(to, out.scale())))
                .add()?;
        }
    }
    Ok(())
}

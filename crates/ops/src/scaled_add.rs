//! `scaled_add`.

use ipusim_codelets::scaled_add::{self, ScaledOperation};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Tensor};
use ipusim_vertex::DType;

use crate::elementwise::{check_same_shape, lay_out, without_repeats};
use crate::operands::{copy_aside, unaliased};
use crate::params::params;
use crate::regroup::regrouped_for;
use crate::spread::{Spread, among_workers, execute_over};
use crate::{Map, Op, Out, Scale};

params! {
    /// a + `scale` × b, worked out in f32 and rounded once. It is quickest when `out` is a.
    pub struct ScaledAdd {
        /// a and b, of one shape. Both are f32, f16 or i32, or else a is f32 and b is f16.
        inputs as "in": [Tensor; 2],
    }
    optional {
        /// The result, of a's type. A new one is laid out as an operand is.
        out: Out = Out::NEW,
        /// Multiplies b; 1 by default. For i32 the product is cut towards zero.
        scale: Scale = Scale::Number(1.0),
    }
}

impl Op for ScaledAdd {
    const NAME: &str = "scaled_add";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let [a, b] = &self.inputs;
        self.scale.check()?;
        if !self.sum(false).exists() {
            let (a, b) = (a.dtype(), b.dtype());
            return Err(diagnostic!(BadType, "cannot add scaled {b} to {a}")
                .with_help("both must be f32, f16 or i32, or else the first f32 and the second f16")
                .in_key("in"));
        }
        check_same_shape(&self.inputs)?;
        let distinct = [without_repeats(a)?, without_repeats(b)?];
        if a.dtype().is_float() && distinct.iter().any(|operand| operand.len() < a.len()) {
            return self.as_map()?.build(graph);
        }
        let out = lay_out(graph, &distinct, &self.out, (a.dtype(), a.shape()), &[])?;
        if out.is_empty() {
            return Ok(out);
        }

        // The vertices work in place, so `out` first becomes a. Nothing else may be lost by that.
        let (a, b) = (&regrouped_for(graph, a, &out)?, &regrouped_for(graph, b, &out)?);
        let a = unaliased(graph, a, &out)?;
        let in_place = a.overlaps(&out);
        let b = if !in_place && b.overlaps(&out) {
            copy_aside(graph, b, &out)?
        } else {
            unaliased(graph, b, &out)?
        };
        let scale = self.scale.apart_from(graph, &out)?;
        if !in_place {
            graph.copy(&a, &out)?;
        }
        if let Scale::Tensor(scale) = &scale {
            graph.settle(scale);
        }
        let codelets = [false, true].map(|list| CodeletRef::shared(self.sum(list).codelet()));
        execute_over(graph, &out, move |graph, set, a| {
            add_vertices(graph, set, &codelets, [a, &b], &scale)
        })?;
        Ok(out)
    }
}

impl ScaledAdd {
    fn sum(&self, list: bool) -> scaled_add::ScaledAdd {
        let [a, b] = self.inputs.each_ref().map(Tensor::dtype);
        let tensor_scale = matches!(self.scale, Scale::Tensor(_));
        scaled_add::ScaledAdd {
            operation: ScaledOperation::Add,
            a,
            b,
            tensor_scale,
            apart: false,
            list,
        }
    }

    /// The same arithmetic by vertices that need not copy a broadcast operand out to full size.
    fn as_map(&self) -> Result<Map> {
        let mut inputs = self.inputs.to_vec();
        let scale = match &self.scale {
            Scale::Number(scale) => format!("{scale:?}"),
            Scale::Tensor(scale) => {
                inputs.push(scale.reshape(&[])?);
                "_3".to_owned()
            }
        };
        let sum = format!("f32(_1) + {scale} * f32(_2)");
        let expr = if inputs[0].dtype() == DType::F32 { sum } else { format!("f16({sum})") };
        Ok(Map::new(inputs, expr).out(self.out.clone()))
    }
}

/// The vertices that work on a in place. `codelets` are those for one region and for a list.
fn add_vertices(
    graph: &Graph,
    set: &mut ComputeSet,
    codelets: &[CodeletRef; 2],
    [a, b]: [&Tensor; 2],
    scale: &Scale,
) -> Result<()> {
    let spread = Spread::over(graph, a);
    let operands = [a, b].map(|tensor| spread.operand(graph, tensor));
    for stretches in spread.tiles() {
        let (codelet, shares) = match stretches {
            [only] => (&codelets[0], vec![vec![only.whole()]]),
            _ => (&codelets[1], among_workers(graph, a, stretches, a.dtype().vector_width())),
        };
        for portions in shares {
            let [a, b] = operands.each_ref().map(|operand| operand.edges(set, &portions));
            let vertex = set.vertex(codelet, stretches[0].tile);
            let vertex = vertex.edges(scaled_add::A, a).edges(scaled_add::B, b);
            match scale {
                Scale::Number(scale) => vertex.state(scaled_add::SCALE, *scale).add()?,
                Scale::Tensor(scale) => vertex.connect(scaled_add::SCALE, scale).add()?,
            };
        }
    }
    Ok(())
}

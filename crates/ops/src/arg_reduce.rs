//! `arg_max` and `arg_min`: one reduction finds each row's extreme, and another its place.

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Init, Tensor};
use ipusim_vertex::DType;

use crate::layouts::{Pass, settle_for};
use crate::params::params;
use crate::rows::{Rows, step};
use crate::{Op, Out};

macro_rules! arg_op {
    (#[doc = $doc:literal] $name:ident, $word:literal, $operation:ident) => {
        params! {
            #[doc = $doc]
            pub struct $name {
                /// The elements: f32, f16 or i32. A NaN counts as the extreme.
                input as "in": Tensor,
            }
            optional {
                /// The indices, as i32, in the shape of `in` without `dim`.
                out: Out = Out::NEW,
                /// The dimension that is searched; the last by default.
                dim: i64 = -1,
                /// Whether a tie goes to the last index, and not the first; false by default.
                last: bool = false,
            }
        }

        impl Op for $name {
            const NAME: &str = $word;
            type Output = Tensor;

            fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
                find(graph, &self.input, self.dim, Operation::$operation, self.last, &self.out)
            }
        }
    };
}

arg_op! {
    /// The index of the greatest element along one dimension.
    ArgMax, "arg_max", Max
}

arg_op! {
    /// The index of the least element along one dimension.
    ArgMin, "arg_min", Min
}

fn find(
    graph: &mut Graph,
    input: &Tensor,
    dim: i64,
    extreme: Operation,
    last: bool,
    out: &Out,
) -> Result<Tensor> {
    let rows = Rows::new(input, dim)?;
    let len = input.shape()[rows.dim];
    if len == 0 {
        return Err(diagnostic!(BadValue, "{input} has nothing along dimension {dim}").in_key("in"));
    }
    if len > i32::MAX as u64 {
        return Err(diagnostic!(Limit, "an index along {len} entries may not fit i32").in_key("in"));
    }
    let (dtype, [all, each]) = (input.dtype(), rows.dims());
    let (pick, loser) = if last { (Operation::Max, -1) } else { (Operation::Min, len as i64) };
    let or_nan = if dtype.is_float() { " || _1 != _1" } else { "" };
    let expr = format!("select(_1 == _2{or_nan}, _3, {loser})");
    if extreme.types().contains(&dtype) {
        let along = each.iter().map(|moves| !moves).collect();
        let matching = Pass::map(&expr, [(dtype, &all), (dtype, &each), (DType::I32, &along)]);
        let searching = Pass::Reduce(extreme, dtype, each.clone());
        settle_for(graph, input, &[searching, matching, Pass::Reduce(pick, DType::I32, each)]);
    }
    graph.settle(input);
    let extremes = rows.reduce(graph, extreme.name(), input, (extreme, dtype))?;

    let mut shape = vec![1; input.rank() - rows.dim];
    shape[0] = len;
    let indices = graph.tensor(graph.label("indices"), DType::I32, &shape)?;
    graph.init(&indices, Init::Iota)?;
    graph.make_constant(&indices)?;

    let candidates = step(graph, "match", [input, &extremes, &indices], &expr, Out::NEW)?;
    let reduce = rows.reduction(&candidates, pick).dtype(DType::I32).out(out.clone());
    graph.named("index", |graph| reduce.build(graph))
}

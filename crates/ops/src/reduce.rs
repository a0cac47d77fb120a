//! `reduce`: its keys, their checks, and the cases that need no reduction.
//!
//! The input is seen as a matrix whose columns are the outputs. `layout` finds what each tile
//! holds of it, `stages` decides which tile combines what, `workers` shares a tile's jobs among
//! its workers, and `vertices` picks a codelet for each. The rules are those of PopLibs 2.0.

mod l1;
mod layout;
mod many;
mod matrix;
mod partials;
mod sets;
mod stages;
mod vertices;
mod wide;
mod workers;

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Graph, Tensor};
use ipusim_vertex::DType;

use crate::fill::add_fill_vertices;
use crate::layouts::{Pass, settle_for};
use crate::params::params;
use crate::{Cast, Map, Op, Out, Scale};
pub use l1::{ReduceL1, ReduceL1Grad};
pub use many::ReduceMany;
pub(crate) use many::reduce_together;
use sets::{Role, Sets};
pub(crate) use stages::{LEAST_JOB, is_shallow};
pub(crate) use workers::{LEAST_LONE_RUN, column_grain, rows_in_step, sharing_runs};

params! {
    /// Combines the elements along some dimensions. It works on each tile as far as it can, then
    /// across tiles in as many stages as pay, and scales, updates and rounds in the last.
    pub struct Reduce {
        /// The elements to combine.
        input as "in": Tensor,
        /// The dimensions that go. A negative one counts from the end.
        dims: Vec<i64>,
    }
    optional {
        /// The result, with the shape of `in` without `dims`.
        out: Out = Out::NEW,
        /// How elements are combined; `add` by default.
        operation: Operation = Operation::Add,
        /// Multiplies a sum, or is added to a `log_add`.
        scale: Option<Scale> = None,
        /// Whether a sum or a `log_add` takes in what `out` holds; false by default.
        update: bool = false,
        /// The type of the result; by default that of an existing `out`, else of `in`.
        dtype as "type": Option<DType> = None,
        /// The types of running results. Each is that of the result by default, but f32 where f16
        /// is summed or multiplied.
        accumulate: Accumulate = Accumulate::new(),
    }
}

params! {
    /// The types of a reduction's running results.
    pub struct Accumulate {}
    optional {
        /// Within a vertex.
        in_vertex: Option<DType> = None,
        /// Of the partial results that tiles exchange.
        between_tiles: Option<DType> = None,
    }
}

/// What reductions must share to be done as one.
#[derive(Clone, Debug, PartialEq)]
struct Method {
    operation: Operation,
    scale: Option<Scale>,
    update: bool,
    output: DType,
    in_vertex: DType,
    partials: DType,
}

/// A reduction that has passed its checks.
struct Checked {
    method: Method,
    /// The input with the reduced dimensions first.
    input: Tensor,
    rows: u64,
    shape: Vec<u64>,
    existing: Option<Tensor>,
}

impl Op for Reduce {
    const NAME: &str = "reduce";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let checked = self.check(graph)?;
        // A `map` would scale an i32 by way of f32, which holds only 24 bits of it.
        let scales_integers = self.scale.is_some() && !self.input.dtype().is_float();
        if checked.rows == 1 && !checked.input.is_empty() && !scales_integers {
            return self.element_wise(graph, &checked);
        }
        settle_for(graph, &self.input, &[self.pass()?]);
        let out = self.result(graph, &checked)?;
        let checked = checked.apart_from(graph, &out)?;
        let mut sets = Sets::by_role();
        checked.add_vertices(graph, &mut sets, &out, 0, true)?;
        sets.execute(graph).map(|()| out)
    }
}

impl Reduce {
    /// Adds its vertices to the first few of `sets`, which it extends as needed, for the caller to
    /// execute in order. Reductions that are added to one list share their supersteps. This form
    /// takes no short cut when the reduced dimensions are 1, so `log_add` works there too.
    pub fn add_to_sets(&self, graph: &mut Graph, sets: &mut Vec<ComputeSet>) -> Result<Tensor> {
        sets.iter().try_for_each(|set| graph.check_own_set(set))?;
        crate::op::guarded(self, graph, |graph| {
            let checked = self.check(graph)?;
            settle_for(graph, &self.input, &[self.pass()?]);
            let out = self.result(graph, &checked)?;
            checked.add_vertices(graph, &mut Sets::in_order(sets), &out, 0, true).map(|()| out)
        })
    }

    /// What it does to its input.
    fn pass(&self) -> Result<Pass> {
        let kept = reduced_dims(&self.input, &self.dims)?.into_iter().map(|is_reduced| !is_reduced);
        Ok(Pass::Reduce(self.operation, self.input.dtype(), kept.collect()))
    }

    fn check(&self, graph: &mut Graph) -> Result<Checked> {
        let reduced = reduced_dims(&self.input, &self.dims)?;
        let method = self.method(graph)?;
        let (gone, kept): (Vec<usize>, Vec<usize>) =
            (0..self.input.rank()).partition(|&dim| reduced[dim]);
        let sizes =
            |dims: &[usize]| dims.iter().map(|&dim| self.input.shape()[dim]).collect::<Vec<_>>();
        let (rows, shape) = (sizes(&gone).iter().product(), sizes(&kept));
        let existing =
            self.out.checked(method.output, &shape).map_err(|error| error.in_key("out"))?;
        if rows == 0 && !shape.contains(&0) && self.operation == Operation::LogAdd {
            return Err(diagnostic!(
                BadValue,
                "`log_add` of nothing has no value, and `in` is {}",
                self.input
            )
            .in_key("in"));
        }
        Ok(Checked {
            method,
            input: self.input.transpose(&[gone, kept].concat())?,
            rows,
            shape,
            existing,
        })
    }

    fn method(&self, graph: &mut Graph) -> Result<Method> {
        let (operation, input) = (self.operation, self.input.dtype());
        let output = self.out.dtype(self.dtype).unwrap_or(input);
        let keeps_type = matches!(operation, Operation::Min | Operation::Max);
        if !operation.types().contains(&input) {
            let types: Vec<&str> = operation.types().iter().map(|dtype| dtype.name()).collect();
            return Err(diagnostic!(
                BadType,
                "`{operation}` works on {}, not on {input}",
                types.join(", ")
            )
            .in_key("in"));
        }
        if !operation.allows_types(input, output) || keeps_type && input != output {
            let error = diagnostic!(BadType, "`{operation}` of {input} cannot give {output}")
                .with_help("`cast` the result");
            return Err(error.in_key(if self.dtype.is_some() { "type" } else { "out" }));
        }
        for (key, given) in [("scale", self.scale.is_some()), ("update", self.update)] {
            if given && !operation.scales_and_updates() {
                let error = diagnostic!(BadValue, "`{operation}` takes no `{key}`");
                return Err(error
                    .with_help("only `add`, `square_add` and `log_add` do")
                    .in_key(key));
            }
        }
        self.scale.as_ref().map_or(Ok(()), Scale::check)?;
        if self.update && self.out.existing().is_none() {
            let error = diagnostic!(
                BadValue,
                "`update` needs an `out` that exists, but `{}` is new",
                self.out.name(graph)
            );
            return Err(error.in_key("update"));
        }

        let default = if output == DType::F16 && !keeps_type { DType::F32 } else { output };
        let mut accumulator = |key: &str, asked: Option<DType>| match asked {
            None => Ok(default),
            Some(asked) if asked.size() < output.size() => {
                let warning = diagnostic!(
                    AccumulatorIgnored,
                    "`{key}` is {asked}, narrower than the result, so {output} is used"
                );
                graph.warn(warning.in_key(key).in_key("accumulate"));
                Ok(output)
            }
            Some(asked) if operation.allows_types(output, asked) => Ok(asked),
            Some(asked) => Err(diagnostic!(BadType, "{output} cannot be accumulated in {asked}")
                .in_key(key)
                .in_key("accumulate")),
        };
        let in_vertex = accumulator("in_vertex", self.accumulate.in_vertex)?;
        let partials = accumulator("between_tiles", self.accumulate.between_tiles)?;
        Ok(Method {
            operation,
            scale: self.scale.clone(),
            update: self.update,
            output,
            in_vertex,
            partials,
        })
    }

    /// The tensor to write, which may not be mapped yet.
    fn result(&self, graph: &mut Graph, checked: &Checked) -> Result<Tensor> {
        match &checked.existing {
            Some(out) => Ok(out.clone()),
            None => graph.tensor(self.out.name(graph), checked.method.output, &checked.shape),
        }
    }

    /// With one element for each result, all that is left is to square, scale, update and cast.
    fn element_wise(&self, graph: &mut Graph, checked: &Checked) -> Result<Tensor> {
        let Method { operation, ref scale, update, output, .. } = checked.method;
        if operation == Operation::LogAdd {
            return Err(diagnostic!(
                BadValue,
                "`log_add` needs more than one element for each result"
            )
            .in_key("dims"));
        }
        let mut inputs = vec![checked.input.reshape(&checked.shape)?];
        let out = checked.existing.clone().map_or(self.out.clone(), Out::Existing);
        if operation != Operation::SquareAdd && scale.is_none() && !update {
            return Cast::new(&inputs[0]).dtype(output).out(out).build(graph);
        }
        let wide = if output.is_float() { DType::F32 } else { output };
        let mut operand = |tensor: Tensor| {
            inputs.push(tensor);
            format!("_{}", inputs.len())
        };
        let mut expr = if operation == Operation::SquareAdd {
            format!("square({wide}(_1))")
        } else {
            format!("{wide}(_1)")
        };
        if let Some(scale) = scale {
            let factor = match scale {
                Scale::Number(number) => format!("{number:?}"),
                Scale::Tensor(tensor) => operand(tensor.reshape(&[])?),
            };
            expr = format!("{expr} * {factor}");
        }
        if let Some(old) = checked.existing.clone().filter(|_| update) {
            expr = format!("{wide}({}) + {expr}", operand(old));
        }
        Map::new(inputs, format!("{output}({expr})")).out(out).build(graph)
    }
}

/// Adds a reduction of mapped terms to a tensor that an op has just made and laid out itself.
pub(crate) fn reduce_to_own(graph: &mut Graph, reduction: Reduce) -> Result<()> {
    let (checked, mut sets) = (reduction.check(graph)?, Sets::by_role());
    let out = reduction.result(graph, &checked)?;
    checked.add_vertices(graph, &mut sets, &out, 0, false)?;
    sets.execute(graph)
}

impl Checked {
    /// The same, reading copies of whatever writing `out` would change.
    fn apart_from(mut self, graph: &mut Graph, out: &Tensor) -> Result<Self> {
        self.input = crate::operands::apart_from(graph, &self.input, out)?;
        self.method.scale =
            self.method.scale.map(|scale| scale.apart_from(graph, out)).transpose()?;
        Ok(self)
    }

    /// `place` is the reduction's place among those that share the sets. `blames_layout` is
    /// whether a poor layout of `out` is the user's to mend.
    fn add_vertices(
        &self,
        graph: &mut Graph,
        sets: &mut Sets,
        out: &Tensor,
        place: usize,
        blames_layout: bool,
    ) -> Result<()> {
        if out.is_empty() || (self.rows == 0 && self.method.update) {
            return Ok(());
        }
        if self.rows == 0 {
            graph.settle(out);
            let identity = self.method.operation.identity(out.dtype());
            return add_fill_vertices(graph, sets.get(graph, Role::ON_TILE), out, identity);
        }
        graph.settle(&self.input);
        stages::Planner { method: &self.method, place, blames_layout, sets }.reduce(
            graph,
            &self.input,
            out,
        )
    }
}

/// For each dimension of `input`, whether `dims` names it.
fn reduced_dims(input: &Tensor, dims: &[i64]) -> Result<Vec<bool>> {
    let mut reduced = vec![false; input.rank()];
    for (index, &dim) in dims.iter().enumerate() {
        let dim = input.dimension(dim).map_err(|error| error.in_key(index).in_key("dims"))?;
        reduced[dim] = true;
    }
    Ok(reduced)
}

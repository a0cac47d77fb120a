//! `gather`, `scatter`, `scatter_add`, `dynamic_slice` and `dynamic_update`.
//!
//! Each sees its tensors as matrices, with the indexed dimension as the rows. A [`plan`] cuts the
//! picks, the rows and the columns into a [`grid`] of tiles. Every tile is sent every index that
//! could concern it, so the cycles never depend on the indices.

mod estimate;
mod grid;
mod plan;
mod read;
mod write;

use std::ops::Range;

use ipusim_codelets::index::scatter::{self, Combine};
use ipusim_codelets::index::{Picks, Spec};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Edge, Graph, Tensor, VertexBuilder};
use ipusim_vertex::DType;

use crate::op::build_once;
use crate::operands::{dimension, memory_share};
use crate::params::{choice_param, params};
use crate::{AVAILABLE_MEMORY, Op, Out, Scale};

/// What the plan of a `gather` or a `scatter_add` is chosen for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Minimise {
    /// The cycles of this one step, as in PopLibs 3.1.
    Cycles,
    /// The memory of looking up and of updating, which then share one plan, as in PopLibs 2.0.
    Memory,
}

choice_param!(Minimise { "cycles" => Cycles, "memory" => Memory });

choice_param!(Combine { "replace" => Replace, "mul" => Mul, "min" => Min, "max" => Max });

macro_rules! planned_params {
    ($(#[doc = $doc:literal])+ pub struct $name:ident { $($needed:tt)* } optional { $($own:tt)* }) => {
        params! {
            $(#[doc = $doc])+
            pub struct $name { $($needed)* }
            optional {
                $($own)*
                /// The share of a tile's memory that the plan's temporaries should fit in; 0.6 by
                /// default. It is doubled until some plan fits.
                available_memory: f64 = AVAILABLE_MEMORY,
                /// What the plan is chosen for. By default it is `memory` for a table that a graph
                /// file both gathers from and adds to, and else `cycles`.
                minimise: Option<Minimise> = None,
                /// Whether it is charged as if all the indices named one row, and not as if they
                /// were spread evenly. By default it is so where `memory` is minimised.
                worst_case: Option<bool> = None,
            }
        }

        impl $name {
            fn steering(&self, graph: &Graph) -> Result<Steering> {
                Steering::new(graph, self.available_memory, self.minimise, self.worst_case)
            }
        }
    };
}

planned_params! {
    /// NumPy's `take`: the entries of a table, along one dimension, that the indices name.
    pub struct Gather {
        /// The table, and integer indices of any shape. A negative one counts from the end.
        inputs as "in": [Tensor; 2],
    }
    optional {
        /// The result: the table's shape, with that of the indices in place of `dim`.
        out: Out = Out::NEW,
        /// The dimension that is indexed; 0 by default.
        dim: i64 = 0,
    }
}

planned_params! {
    /// The reverse of `gather`: adds scaled updates to a table. Repeated indices all count.
    pub struct ScatterAdd {
        /// The updates, shaped as `gather` would give them, and the integer indices.
        inputs as "in": [Tensor; 2],
        /// The table, which must exist: f32, f16 or i32.
        out: Out,
    }
    optional {
        /// The dimension that is indexed; 0 by default.
        dim: i64 = 0,
        /// Multiplies the updates; 1 by default.
        scale: Option<Scale> = None,
    }
}

planned_params! {
    /// The reverse of `gather`: writes updates into a table, in the order of their indices.
    pub struct Scatter {
        /// The updates, shaped as `gather` would give them, and the integer indices.
        inputs as "in": [Tensor; 2],
        /// The table, which must exist.
        out: Out,
    }
    optional {
        /// The dimension that is indexed; 0 by default.
        dim: i64 = 0,
        /// What becomes of an element and its update; `replace` by default.
        operation: Combine = Combine::Replace,
    }
}

params! {
    /// Consecutive entries along one dimension, from an offset that is known at run time.
    pub struct DynamicSlice {
        /// The tensor, and the offset: one integer. The slice must lie wholly inside.
        inputs as "in": [Tensor; 2],
        /// The number of entries.
        size: u64,
    }
    optional {
        /// The slice.
        out: Out = Out::NEW,
        /// The dimension that is sliced; 0 by default.
        dim: i64 = 0,
    }
}

params! {
    /// The reverse of `dynamic_slice`: overwrites consecutive entries along one dimension.
    pub struct DynamicUpdate {
        /// The slice, and its offset: one integer. The slice must lie wholly inside.
        inputs as "in": [Tensor; 2],
        /// The tensor to update, which must exist.
        out: Out,
    }
    optional {
        /// The dimension that is sliced; 0 by default.
        dim: i64 = 0,
    }
}

impl Op for Gather {
    const NAME: &str = "gather";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let [table, indices] = &self.inputs;
        let lookup = Lookup::new(table, self.dim, indices, None, self.steering(graph)?)?;
        read::build(graph, lookup, &self.out)
    }

    fn build_once(&self, graph: &mut Graph) -> Result<Tensor> {
        let minimise = self.minimise.or(if_trained(graph, &self.inputs[0]));
        build_once(&self.clone().minimise(minimise), graph)
    }
}

impl Op for DynamicSlice {
    const NAME: &str = "dynamic_slice";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let [table, offset] = &self.inputs;
        let lookup =
            Lookup::new(table, self.dim, offset, Some(self.size), Steering::usual(graph)?)?;
        if self.size > lookup.rows {
            let (size, rows) = (self.size, lookup.rows);
            return Err(diagnostic!(
                BadValue,
                "a slice of {size} does not fit a dimension of {rows}"
            )
            .in_key("size"));
        }
        read::build(graph, lookup, &self.out)
    }
}

impl Op for ScatterAdd {
    const NAME: &str = "scatter_add";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let ([updates, indices], table) = (&self.inputs, existing(graph, &self.out)?);
        self.scale.iter().try_for_each(Scale::check)?;
        if !scatter::SUMMED.contains(&table.dtype()) {
            let dtype = table.dtype();
            return Err(diagnostic!(BadType, "`scatter_add` adds f32, f16 or i32, not {dtype}")
                .in_key("out"));
        }
        let lookup = Lookup::new(table, self.dim, indices, None, self.steering(graph)?)?;
        write::build(graph, lookup, updates, self.scale.as_ref())?;
        Ok(table.clone())
    }

    fn build_once(&self, graph: &mut Graph) -> Result<Tensor> {
        let minimise = self.minimise.or_else(|| if_trained(graph, self.out.existing()?));
        build_once(&self.clone().minimise(minimise), graph)
    }
}

impl Op for Scatter {
    const NAME: &str = "scatter";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let ([updates, indices], table) = (&self.inputs, existing(graph, &self.out)?);
        let lookup = Lookup::new(table, self.dim, indices, None, self.steering(graph)?)?;
        write::build(graph, Lookup { combine: Some(self.operation), ..lookup }, updates, None)?;
        Ok(table.clone())
    }
}

impl Op for DynamicUpdate {
    const NAME: &str = "dynamic_update";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let ([slice, offset], table) = (&self.inputs, existing(graph, &self.out)?);
        let dim = dimension(table, self.dim)?;
        let Some(&size) = slice.shape().get(dim).filter(|&&size| size <= table.shape()[dim]) else {
            return Err(diagnostic!(BadShape, "{slice} is not a slice of {table}")
                .in_key(0)
                .in_key("in"));
        };
        let lookup = Lookup::new(table, self.dim, offset, Some(size), Steering::usual(graph)?)?;
        write::build(graph, lookup, slice, None)?;
        Ok(table.clone())
    }
}

fn existing<'a>(graph: &Graph, out: &'a Out) -> Result<&'a Tensor> {
    out.existing().ok_or_else(|| {
        diagnostic!(BadValue, "there is no tensor `{}` to update", out.name(graph))
            .with_help("declare it under `[tensors]`, with the values that it starts from")
            .in_key("out")
    })
}

/// A table that is both looked up and added to is an embedding in training. It stays on the tiles
/// throughout, so one plan must suit both steps.
fn if_trained(graph: &Graph, table: &Tensor) -> Option<Minimise> {
    let table = table.view().whole_tensor()?;
    let uses = [(Gather::NAME, "in"), (ScatterAdd::NAME, "out")];
    uses.iter().all(|&(op, key)| graph.is_foretold(table, op, key)).then_some(Minimise::Memory)
}

/// The values of the keys that steer the planner.
#[derive(Clone, Copy)]
struct Steering {
    /// The bytes of a tile that temporaries should fit in.
    memory: u64,
    minimise: Minimise,
    worst_case: bool,
}

impl Steering {
    fn new(
        graph: &Graph,
        available_memory: f64,
        minimise: Option<Minimise>,
        worst_case: Option<bool>,
    ) -> Result<Self> {
        let minimise = minimise.unwrap_or(Minimise::Cycles);
        let worst_case = worst_case.unwrap_or(minimise == Minimise::Memory);
        Ok(Self { memory: memory_share(graph, available_memory)?, minimise, worst_case })
    }

    fn usual(graph: &Graph) -> Result<Self> {
        Self::new(graph, AVAILABLE_MEMORY, None, None)
    }
}

/// Which rows of which table a step reads or writes.
struct Lookup {
    spec: Spec,
    steering: Steering,
    /// How listed rows are written, unless they are added.
    combine: Option<Combine>,
    /// As a matrix.
    table: Tensor,
    /// Flattened.
    indices: Tensor,
    rows: u64,
    width: u64,
    /// The number of rows that are picked.
    count: u64,
    /// The shape of what is picked, and the elements in its dimensions before the indexed ones.
    picked_shape: Vec<u64>,
    before: u64,
}

impl Lookup {
    /// With the `size` of a slice, `indices` is its offset.
    fn new(
        table: &Tensor,
        dim: i64,
        indices: &Tensor,
        size: Option<u64>,
        steering: Steering,
    ) -> Result<Self> {
        let (dim, index) = (dimension(table, dim)?, indices.dtype());
        if index.is_float() || index == DType::Bool {
            return Err(diagnostic!(BadType, "indices are integers, not {index}")
                .in_key(1)
                .in_key("in"));
        }
        if size.is_some() && indices.len() != 1 {
            let shape = indices.shape();
            return Err(diagnostic!(BadShape, "an offset is one element, not {shape:?}")
                .in_key(1)
                .in_key("in"));
        }
        let (before, rows, after) =
            (&table.shape()[..dim], table.shape()[dim], &table.shape()[dim + 1..]);
        let picked_shape =
            [before, size.as_ref().map_or(indices.shape(), std::slice::from_ref), after].concat();
        let (width, count) =
            (before.iter().chain(after).product::<u64>(), size.unwrap_or(indices.len()));
        if rows.max(width) > u32::MAX.into() {
            return Err(diagnostic!(
                Limit,
                "{table} is past the limit of 2^32 entries, or elements in one"
            )
            .in_key("in"));
        }
        let (picks, before) =
            (size.map_or(Picks::Listed, |_| Picks::Slice), before.iter().product());
        let spec = Spec { dtype: table.dtype(), index, picks };
        let table = as_matrix(table, before, rows, width)?;
        Ok(Self {
            spec,
            steering,
            combine: None,
            table,
            indices: indices.flatten()?,
            rows,
            width,
            count,
            picked_shape,
            before,
        })
    }

    /// What is picked, as a matrix.
    fn picked(&self, picked: &Tensor) -> Result<Tensor> {
        as_matrix(picked, self.before, self.count, self.width)
    }

    /// Whether there is anything to do. No index at all fits a table with no rows.
    fn has_work(&self) -> Result<bool> {
        let has_work = self.count > 0 && self.width > 0;
        if has_work && self.rows == 0 {
            return Err(diagnostic!(IndexOutOfRange, "every index is outside a dimension of 0")
                .in_key("in"));
        }
        Ok(has_work)
    }

    /// What the vertices for some of the picks read their rows from.
    fn index_edge(&self, set: &mut ComputeSet, picks: &Range<u64>) -> Result<Edge> {
        Ok(match self.spec.picks {
            Picks::Listed => set.edge(&self.indices.slice(0, picks.clone())?),
            Picks::Slice => set.edge(&self.indices),
        })
    }

    /// Sets the state that every indexing vertex has; `part` is its first row, or its rows in a part.
    fn with_state<'a>(
        &self,
        vertex: VertexBuilder<'a>,
        block: &grid::Rectangle,
        part: u64,
    ) -> VertexBuilder<'a> {
        use ipusim_codelets::index::{FOLLOWING, PART, ROWS, SKIPPED, WIDTH};
        let vertex = vertex.state(WIDTH, block.strip.len as u32);
        let vertex = vertex.state(ROWS, self.rows as u32).state(PART, part as u32);
        match self.spec.picks {
            Picks::Listed => vertex,
            Picks::Slice => vertex
                .state(SKIPPED, block.rows.start as u32)
                .state(FOLLOWING, (self.count - block.rows.end) as u32),
        }
    }
}

fn as_matrix(tensor: &Tensor, before: u64, rows: u64, width: u64) -> Result<Tensor> {
    if tensor.is_empty() {
        return tensor.reshape(&[rows, width]);
    }
    tensor.reshape(&[before, rows, width / before])?.transpose(&[1, 0, 2])?.reshape(&[rows, width])
}

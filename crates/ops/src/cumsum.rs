//! `cumsum`. Each worker takes a box of the operand. Where a sequence spans boxes, their totals are
//! summed in the same way first, and tell each box where to start.

use ipusim_codelets::prefix_sum;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, Graph, Tensor};
use ipusim_vertex::DType;

use crate::params::params;
use crate::sequences::{Boxed, around, deliver, load, word_for};
use crate::{Op, Out};

/// With fewer elements than this, a worker would save less time than the further steps take.
const LEAST_ELEMENTS: u64 = 128;
/// Boxes are wide, as rows are in memory, but have this many rows so that their totals are few.
const LEAST_ROWS: u64 = 16;

params! {
    /// The running sum along one dimension. Floats are summed in f32, and integers wrap round.
    pub struct Cumsum {
        /// The terms: floats or integers.
        input as "in": Tensor,
    }
    optional {
        /// The sums, which may be `in`. New ones are laid out as `in` is.
        out: Out = Out::NEW,
        /// The dimension that is summed along; the last by default.
        dim: i64 = -1,
        /// Whether each term is left out of its own sum; false by default.
        exclusive: bool = false,
        /// Whether the sums run from the end; false by default.
        reverse: bool = false,
    }
}

impl Op for Cumsum {
    const NAME: &str = "cumsum";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let (input, terms) = (&self.input, around(&self.input, self.dim)?);
        if input.dtype() == DType::Bool {
            let error = diagnostic!(BadType, "`cumsum` adds numbers, not bool");
            return Err(error.with_help("use `cast`").in_key("in"));
        }
        graph.settle(input);
        let out = self.out.place(graph, input.dtype(), input.shape(), |x| x.layout_of(input));
        let out = out.map_err(|error| error.in_key("out"))?;
        if !out.is_empty() {
            let sums = running_sums(graph, &terms, self.exclusive, self.reverse)?;
            deliver(graph, &sums, &out)?;
        }
        Ok(out)
    }
}

/// Along the middle one of three dimensions, in words.
fn running_sums(
    graph: &mut Graph,
    terms: &Tensor,
    exclusive: bool,
    reverse: bool,
) -> Result<Tensor> {
    let (dtype, shape) = (word_for(terms.dtype()), [0, 1, 2].map(|dim| terms.shape()[dim]));
    let tiles = graph.tiles_holding(2 * dtype.size() * terms.len());
    let sides = box_sides(shape, u64::from(tiles.count) * u64::from(graph.machine().workers()));
    let sums = Boxed::new(graph, ("sums", dtype), [shape, sides], tiles)?;
    load(graph, terms, &sums.tensor)?;
    let [scanning, totalling] = prefix_sum::codelets(dtype).map(CodeletRef::shared);

    let parts = shape[1].div_ceil(sides[1]);
    let mut starts = None;
    if parts > 1 {
        let grid = [[shape[0], parts, shape[2]], [sides[0], 1, sides[2]]];
        let totals = Boxed::new(graph, ("totals", dtype), grid, tiles)?;
        let mut set = graph.new_compute_set("total");
        for (cell, total) in sums.cells.iter().zip(&totals.cells) {
            let [_, rows, columns] = cell.sides().map(|side| side as u32);
            let vertex = set.vertex(&totalling, cell.tile).edge("values", sums.edge(cell));
            let vertex = vertex.edge("sums", totals.edge(total));
            vertex.state("rows", rows).state("columns", columns).add()?;
        }
        graph.execute(set)?;
        let earlier = graph.named("parts", |x| running_sums(x, &totals.tensor, true, reverse))?;
        graph.named("starts", |graph| graph.copy(&earlier, &totals.tensor))?;
        starts = Some(totals);
    }

    let mut set = graph.new_compute_set("scan");
    for (number, cell) in sums.cells.iter().enumerate() {
        let [_, rows, columns] = cell.sides().map(|side| side as u32);
        let mut vertex = set.vertex(&scanning, cell.tile).edge("values", sums.edge(cell));
        if let Some(starts) = &starts {
            vertex = vertex.edge("starts", starts.edge(&starts.cells[number]));
        }
        let vertex = vertex.state("rows", rows).state("columns", columns);
        vertex.state("exclusive", exclusive).state("reverse", reverse).add()?;
    }
    graph.execute(set).map(|_| sums.tensor)
}

/// The smallest boxes of which there is no more than one for each worker.
fn box_sides(shape @ [outer, len, inner]: [u64; 3], workers: u64) -> [u64; 3] {
    let mut elements = (outer * len * inner).div_ceil(workers).max(LEAST_ELEMENTS);
    loop {
        let rows = len.min((elements / inner).max(LEAST_ROWS));
        let columns = inner.min(elements.div_ceil(rows));
        let sides = [(elements / (len * inner)).clamp(1, outer), rows, columns];
        let counts = [0, 1, 2].map(|dim| shape[dim].div_ceil(sides[dim]));
        if counts.iter().product::<u64>() <= workers {
            return [0, 1, 2].map(|dim| shape[dim].div_ceil(counts[dim]));
        }
        elements += elements / 32;
    }
}

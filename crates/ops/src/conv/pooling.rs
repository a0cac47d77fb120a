//! The steps of a pooling, in either direction.
//!
//! Each tile makes one [`Cell`] of the result, from the inputs that its windows cover. A gradient
//! is a pooling too, over the windows that each element of x was in.

mod cell;
mod plan;

use ipusim_codelets::conv::pool::{self, AXES, PoolOperation};
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Recipe, Tensor};
use ipusim_region::TileId;
use ipusim_vertex::DType::U32;

use super::axis::{Axis, Spans, len};
use super::geometry::Geometry;
use super::homes::indices;
use super::lower::tile_list;
use super::request::tiles_for;
use super::rows::part;
use super::shapes::External;
use crate::layouts::first_run;
use crate::regroup::{TileChoice, regrouped};
use crate::{Fill, Op, Out, regroup_into};
use cell::{Cell, layout, nearest_tiles};
use plan::{Band, Plan, Problem};

/// The dimension of activations that has the channels.
const CHANNELS: usize = 1;

/// A pooling in either direction.
#[derive(Clone)]
pub(super) struct Pooling {
    geometry: Geometry,
    /// The axes of the forward pass, and of this one. Those that the field lacks come first.
    forward: [Axis; AXES],
    axes: [Axis; AXES],
    codelet: pool::Pool,
    is_gradient: bool,
    count_padding: bool,
}

impl Pooling {
    pub fn new(
        forward: &Geometry,
        operation: PoolOperation,
        is_gradient: bool,
        count_padding: bool,
    ) -> Self {
        let geometry = if is_gradient { forward.input_gradient() } else { forward.clone() };
        let [forward, axes] = [forward, &geometry].map(|geometry| {
            let mut axes = geometry.all_axes();
            axes.rotate_left(geometry.axes.len());
            axes
        });
        let codelet = pool::Pool { operation, dtype: geometry.dtype };
        Self { geometry, forward, axes, codelet, is_gradient, count_padding }
    }

    /// `operands` are the vertices' `in`, `pooled` and `source`, as far as they have them.
    pub fn build(&self, graph: &mut Graph, operands: &[&Tensor], out: &Out) -> Result<Tensor> {
        let (dtype, inside) = (self.geometry.dtype, &self.geometry.shapes()[2]);
        ipusim_region::checked_len(inside).map_err(|error| error.in_key("out"))?;
        let shape = External::Activations.shape(inside);
        let existing = out.checked(dtype, &shape).map_err(|error| error.in_key("out"))?;
        if operands[0].is_empty() || shape.contains(&0) {
            let nothing =
                if self.codelet.operation == PoolOperation::Max { f64::NEG_INFINITY } else { 0.0 };
            return Fill::new(nothing).out(out.clone()).dtype(dtype).shape(shape).build(graph);
        }
        // The gradient of a maximum works where the maxima are.
        let leader = usize::from(operands.len() > 1);
        let problem = self.problem(graph, operands[leader])?;
        let (plans, tiles) = (problem.plans(), tile_list(tiles_for(graph, [&self.geometry])));
        let (plan, cells) = (plans[0], self.cells(&problem, plans[0]));
        let [in_shape, out_shape] = [|axis: Axis| axis.input, |axis: Axis| axis.output]
            .map(|side| [&[problem.batch, problem.channels][..], &self.axes.map(side)].concat());
        let operands = operands.iter().zip([&in_shape, &in_shape, &out_shape]);
        let operands = operands.map(|(operand, shape)| operand.reshape(shape));
        let mut operands = operands.collect::<Result<Vec<_>>>()?;

        let is_mapped = problem.grouping.is_some();
        let (mut transposes, bands) = (Recipe::new("regroup"), problem.bands(plan.width, 1));
        for operand in &mut operands {
            *operand = with_channels_innermost(graph, &mut transposes, operand, &bands, &tiles)?;
        }
        graph.execute_recipe(transposes)?;
        let places = if is_mapped {
            let windows = cells.iter().map(|cell| self.window(cell));
            nearest_tiles(graph, &operands[leader], windows, &tiles)
        } else {
            let places = Vec::from_iter(tiles.iter().copied().cycle().take(cells.len()));
            let beneath = cells.iter().map(|cell| self.beneath(cell));
            graph.offer_layout(&operands[leader], &layout(beneath, &places, &in_shape));
            places
        };
        let made = layout(cells.iter().cloned(), &places, &out_shape);
        if let [gradient, pooled, source @ ..] = &mut operands[..] {
            source.iter().for_each(|source| graph.offer_layout(source, &made));
            *gradient = laid_out_as(graph, gradient, pooled)?;
        }

        let name = if existing.is_some() { graph.label("result") } else { out.name(graph) };
        let result = graph.tensor_with_layout(name, dtype, &shape, made)?;
        let (mut recipe, pooling, made) =
            (Recipe::new(""), self.clone(), result.reshape(&out_shape)?);
        recipe.add(cells.len(), move |_, set| {
            let codelet = CodeletRef::new(pooling.codelet);
            cells.iter().zip(&places).try_for_each(|(cell, &tile)| {
                pooling.add_vertex(set, (&codelet, tile), &problem, (&operands, &made), cell)
            })
        });
        graph.execute_recipe(recipe)?;
        graph.note_plan(problem.note(&plans, self.geometry.axes.len()));
        let Some(out) = existing else { return Ok(result) };
        graph.offer_layout(&out, &graph.layout_of(&result));
        graph.named("deliver", |graph| regroup_into(graph, &result, &out)).map(|()| out)
    }

    /// Channels that are no whole vectors run on into those of the next sample, if `input` lets them.
    fn problem(&self, graph: &Graph, input: &Tensor) -> Result<Problem> {
        let Geometry { dtype, batch, outputs: channels, .. } = self.geometry;
        let (machine, is_mapped) = (graph.machine(), graph.is_mapped(input));
        let first_position = input.reshape(&[batch * channels, input.len() / batch / channels])?;
        let first_position = first_position.index(1, 0)?;
        let run =
            |from: u64, to: u64| first_position.slice(0, from..to).map(|x| first_run(graph, &x));
        let runs_on = batch > 1
            && !channels.is_multiple_of(dtype.vector_width())
            && (!is_mapped || run(channels - 1, channels + 1)? > 1);
        let (batch, channels) = if runs_on { (1, batch * channels) } else { (batch, channels) };
        Ok(Problem {
            codelet: self.codelet,
            batch,
            channels,
            axes: self.axes,
            is_gradient: self.is_gradient,
            grouping: is_mapped.then(|| run(0, channels)).transpose()?,
            tiles: tiles_for(graph, [&self.geometry]).len() as u64,
            workers: machine.workers().into(),
            exchange_bytes_per_cycle: machine.exchange_bytes_per_cycle().0,
        })
    }

    /// The cells of the result.
    fn cells(&self, problem: &Problem, plan: Plan) -> Vec<Cell> {
        let [channels, batch, field @ ..] = plan.parts;
        let bands = problem.bands(plan.width, channels);
        let counts = [batch, bands.len() as u64, field[0], field[1], field[2]];
        let cell = |[samples, band, at @ ..]: [u64; plan::RANK]| Cell {
            band: bands[band as usize].clone(),
            samples: part(problem.batch, batch, samples),
            field: std::array::from_fn(|axis| part(self.axes[axis].output, field[axis], at[axis])),
        };
        let cells = indices(counts.map(|count| 0..count)).map(cell);
        let finer = |cell: Cell| {
            let parts = if problem.is_picked(&cell.band) { plan.picked_parts } else { 1 };
            cell.cut(parts)
        };
        cells.flat_map(finer).collect()
    }

    /// The inputs that the windows of `cell` cover. It is never empty.
    fn window(&self, cell: &Cell) -> Cell {
        let field = std::array::from_fn(|index| {
            let (axis, output) = (self.axes[index], cell.field[index].clone());
            axis.narrowed(Spans { output, ..axis.whole() }).map_or(0..1, |live| live.input)
        });
        Cell { field, ..cell.clone() }
    }

    /// The same share of the input as `cell` is of the result.
    fn beneath(&self, cell: &Cell) -> Cell {
        let field = std::array::from_fn(|index| {
            let (Axis { input, output, .. }, side) = (self.axes[index], &cell.field[index]);
            side.start * input / output..side.end * input / output
        });
        Cell { field, ..cell.clone() }
    }

    fn add_vertex(
        &self,
        set: &mut ComputeSet,
        (codelet, tile): (&CodeletRef, TileId),
        problem: &Problem,
        (operands, result): (&[Tensor], &Tensor),
        cell: &Cell,
    ) -> Result<()> {
        let (read, mut windows, mut divisors) = (self.window(cell), Vec::new(), Vec::new());
        for (index, (axis, forward)) in self.axes.iter().zip(&self.forward).enumerate() {
            let (input, output) = (read.field[index].clone(), cell.field[index].clone());
            for taps in output.clone().map(|o| axis.taps_of(o)) {
                windows.extend(
                    [taps.first_input.saturating_sub(input.start), taps.count].map(|n| n as u32),
                );
            }
            let divisor =
                |o: u64| if self.count_padding { forward.kernel } else { forward.taps_of(o).count };
            // No two elements of x in one window get the same mark.
            let worth: u64 = self.forward[index + 1..].iter().map(|axis| axis.kernel).product();
            let mark = |at: u64| at / forward.kernel_step as u64 % forward.kernel * worth;
            let (positions, entry): (_, &dyn Fn(u64) -> u64) = match self.codelet.operation {
                PoolOperation::Average => (output, &divisor),
                PoolOperation::AverageGrad => (input, &divisor),
                PoolOperation::ArgMax => (input, &mark),
                PoolOperation::ArgMaxGrad => (output, &mark),
                _ => continue,
            };
            divisors.extend(positions.map(|at| entry(at) as u32));
        }
        let fields = [(pool::IN, &read), (pool::POOLED, &read), (pool::SOURCE, cell)];
        let fields = operands.iter().zip(fields).chain([(result, (pool::OUT, cell))]);
        let edges = Vec::from_iter(fields.map(|(tensor, (id, cell))| (id, cell.edge(set, tensor))));
        let field = |cell: &Cell| cell.field.each_ref().map(|side| len(side) as u32);
        (edges
            .into_iter()
            .fold(set.vertex(codelet, tile), |vertex, (id, edge)| vertex.edge(id, edge)))
        .state(pool::CHANNELS, cell.band.width as u32)
        .state(pool::GROUPS, problem.groups(cell.groups(), len(&cell.samples)) as u32)
        .state(pool::OUT_STEP, self.axes[AXES - 1].output_step() as u32)
        .words(pool::IN_FIELD, U32, &field(&read))
        .words(pool::OUT_FIELD, U32, &field(cell))
        .words(pool::STEPS, U32, &self.axes.map(|axis| axis.taps_of(0).input_step as u32))
        .words(pool::WINDOWS, U32, &windows)
        .words(pool::DIVISORS, U32, &divisors)
        .add()
        .map(drop)
    }
}

/// `operand`, with the groups of each band transposed in `set` if their channels lie apart.
fn with_channels_innermost(
    graph: &mut Graph,
    set: &mut Recipe,
    operand: &Tensor,
    bands: &[Band],
    tiles: &[TileId],
) -> Result<Tensor> {
    if !graph.is_mapped(operand) {
        return Ok(operand.clone());
    }
    let (mut parts, mut is_turned) = (Vec::new(), false);
    for Band { channels, width } in bands {
        let part = operand.slice(CHANNELS, channels.clone())?;
        let turned = regrouped(graph, set, &part, (CHANNELS, *width), TileChoice::Spread(tiles))?;
        is_turned |= turned != part;
        parts.push(turned);
    }
    if is_turned { Tensor::concat(&parts, CHANNELS) } else { Ok(operand.clone()) }
}

/// `gradient` in the layout of `pooled`, so that one exchange program serves both (PopLibs).
fn laid_out_as(graph: &mut Graph, gradient: &Tensor, pooled: &Tensor) -> Result<Tensor> {
    let layout = graph.layout_of(pooled);
    graph.offer_layout(gradient, &layout);
    if graph.layout_of(gradient) == layout {
        return Ok(gradient.clone());
    }
    graph.named("rearrange", |graph| {
        let copy =
            graph.tensor_with_layout(graph.label(""), pooled.dtype(), pooled.shape(), layout)?;
        regroup_into(graph, gradient, &copy).map(|()| copy)
    })
}

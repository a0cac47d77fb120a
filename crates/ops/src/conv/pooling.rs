//! The steps of a pooling, in either direction.
//!
//! Each tile makes one box of the result, from the inputs that its windows cover. A gradient is a
//! pooling too, over the windows that each element of x was in.

use std::sync::Arc;

use ipusim_codelets::conv::Amp;
use ipusim_codelets::conv::pool::{self, AXES, Operation};
use ipusim_diagnostic::Result;
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Recipe, Tensor};
use ipusim_machine::Bytes;
use ipusim_vertex::DType::U32;
use num_integer::Integer;

use super::axis::{Axis, Spans, len};
use super::geometry::Geometry;
use super::grouping::{Venue, regrouped};
use super::homes::{Block, Dealt, Homes, Order, signed, unsigned};
use super::indexing::{FIELD, INNER, Indexing, OUTER, RANK};
use super::lower::{Edges, Operand, Window, Zeros, create_output, output_layout, tile_list};
use super::plan::useful_splits;
use super::request::tiles_for;
use super::rows::part;
use super::shapes::External;
use crate::{Fill, Op, Out, regroup_into};

/// A pooling in either direction.
#[derive(Clone)]
pub(super) struct Pooling {
    geometry: Geometry,
    /// The axes of the forward pass, and of this one.
    forward: [Axis; AXES],
    axes: [Axis; AXES],
    codelet: pool::Pool,
    count_padding: bool,
    /// The channels that lie innermost.
    channels: u64,
}

impl Pooling {
    pub fn new(
        forward: &Geometry,
        operation: Operation,
        is_gradient: bool,
        count_padding: bool,
    ) -> Self {
        let geometry = if is_gradient { forward.input_gradient() } else { forward.clone() };
        let [forward, axes] = [forward, &geometry].map(Geometry::all_axes);
        let dtype = geometry.dtype;
        let channels = geometry.outputs.gcd(&Amp::depth(dtype));
        Self {
            geometry,
            forward,
            axes,
            codelet: pool::Pool { operation, dtype },
            count_padding,
            channels,
        }
    }

    /// `operands` are the vertices' `in`, `pooled` and `source`, as far as they have them.
    pub fn build(&self, graph: &mut Graph, operands: &[&Tensor], out: &Out) -> Result<Tensor> {
        let (dtype, inside) = (self.geometry.dtype, &self.geometry.shapes()[2]);
        ipusim_region::checked_len(inside).map_err(|error| error.in_key("out"))?;
        let shape = External::Activations.shape(inside);
        let existing = out.checked(dtype, &shape).map_err(|error| error.in_key("out"))?;
        if operands[0].is_empty() || shape.contains(&0) {
            let nothing =
                if self.codelet.operation == Operation::Max { f64::NEG_INFINITY } else { 0.0 };
            return Fill::new(nothing).out(out.clone()).dtype(dtype).shape(shape).build(graph);
        }
        let (tiles, order) =
            (tile_list(tiles_for(graph, [&self.geometry])), Order::activations(1, self.channels));
        let mut transposes = graph.new_compute_set("regroup");
        let operands = operands.iter().map(|tensor| {
            let tensor = External::Activations.internal(tensor, 1)?;
            let indexing = Indexing::of(tensor.shape());
            if !graph.is_mapped(&tensor) {
                let homes = Homes::spread(order, tensor.shape(), order.area(), &tiles);
                graph.offer_layout(&tensor, &Arc::new(homes.layout(&indexing, tensor.shape())));
            }
            let tensor = regrouped(
                graph,
                &mut transposes,
                &tensor,
                (INNER, self.channels),
                Venue::Spread(&tiles),
            )?;
            Ok(Operand::in_place(tensor, indexing, order))
        });
        let operands = operands.collect::<Result<Vec<_>>>()?;
        graph.execute(transposes)?;

        let mut free = tiles.chunks(1);
        let mut homes = Homes::new(order, self.cuts(graph, tiles.len() as u64), |_, len| {
            Dealt::new(len, len, len, free.next().expect("there is a tile for each cell"))
        });
        let name = if existing.is_some() { graph.label("result") } else { out.name(graph) };
        let (external, indexing) = (External::Activations, Indexing::of(inside));
        let layout = output_layout(external, dtype, inside, &homes, &indexing)?;
        let [result, _] = create_output(
            graph,
            (&name, external),
            dtype,
            inside,
            (&mut homes, layout),
            &indexing,
        )?;
        let (mut recipe, pooling) = (Recipe::new(""), self.clone());
        recipe.add(homes.cells.len(), move |_, set| {
            let codelet = CodeletRef::new(pooling.codelet);
            homes.indices().zip(&homes.cells).try_for_each(|(cell, dealt)| {
                pooling.add_vertex(set, &codelet, &operands, (homes.block(cell), dealt))
            })
        });
        graph.execute_recipe(recipe)?;
        let Some(out) = existing else { return Ok(result) };
        graph.offer_layout(&out, &graph.layout_of(&result));
        graph.named("deliver", |graph| regroup_into(graph, &result, &out)).map(|()| out)
    }

    /// The cut of the result that leaves the fullest tile least to receive and to do.
    fn cuts(&self, graph: &Graph, tiles: u64) -> [Vec<u64>; RANK] {
        let [x, y, z] = self.axes.map(|axis| axis.output);
        let grains = [1, self.geometry.batch, self.geometry.outputs / self.channels, x, y, z];
        let estimate = |sizes: [u64; RANK]| {
            let (outputs, mut inputs) =
                (sizes.iter().product::<u64>(), sizes[OUTER] * sizes[INNER]);
            let mut taps = [0; AXES];
            for (index, axis) in self.axes.iter().enumerate() {
                let [low, high] =
                    axis.dilated_inputs(&(0..axis.kernel), &(0..sizes[FIELD + index]));
                inputs *= axis.input.min(((high - low) / axis.input_step + 1) as u64);
                taps[index] = axis.kernel.div_ceil(axis.input_step as u64);
            }
            let (machine, rows) = (graph.machine(), outputs * taps[0] * taps[1]);
            machine.exchange_time(Bytes(inputs * self.channels * self.geometry.dtype.size())).0
                + self.codelet.cost(
                    self.channels,
                    outputs,
                    rows,
                    rows * taps[2],
                    machine.workers().into(),
                )
        };
        let mut choices = vec![([1; RANK], grains)];
        for axis in 0..RANK {
            let finer = |(parts, sizes): ([u64; RANK], [u64; RANK])| {
                useful_splits(grains[axis], tiles / parts.iter().product::<u64>()).into_iter().map(
                    move |split| {
                        let (mut parts, mut sizes) = (parts, sizes);
                        (parts[axis], sizes[axis]) = split;
                        (parts, sizes)
                    },
                )
            };
            choices = choices.into_iter().flat_map(finer).collect();
        }
        let (parts, _) = choices
            .into_iter()
            .min_by_key(|&(_, sizes)| estimate(sizes))
            .expect("one tile is a choice");
        std::array::from_fn(|axis| {
            let grain = if axis == INNER { self.channels } else { 1 };
            (0..=parts[axis])
                .map(|index| grain * part(grains[axis], parts[axis], index).start)
                .collect()
        })
    }

    fn add_vertex(
        &self,
        set: &mut ComputeSet,
        codelet: &CodeletRef,
        operands: &[Operand],
        (block, home): (Block, &Dealt),
    ) -> Result<()> {
        let (mut read, mut windows, mut divisors) = (block.clone(), Vec::new(), Vec::new());
        for (index, (axis, forward)) in self.axes.iter().zip(&self.forward).enumerate() {
            let output = unsigned(&block[FIELD + index]);
            let live = axis.narrowed(Spans { output: output.clone(), ..axis.whole() });
            let input = live.map_or(0..1, |live| live.input);
            read[FIELD + index] = signed(&input);
            for taps in output.clone().map(|o| axis.taps_of(o)) {
                windows.extend(
                    [taps.first_input.saturating_sub(input.start), taps.count].map(|n| n as u32),
                );
            }
            let divided = match self.codelet.operation {
                Operation::Average => output,
                Operation::AverageGrad => input,
                _ => 0..0,
            };
            divisors.extend(divided.map(|o| if self.count_padding { forward.kernel } else { forward.taps_of(o).count } as u32));
        }
        let (share, dtype) = (&home.0[0], self.geometry.dtype);
        let mut edges = Vec::new();
        for (operand, (field, block)) in
            operands.iter().zip([(pool::IN, &read), (pool::POOLED, &read), (pool::SOURCE, &block)])
        {
            let zeros = (&Zeros::new(dtype, &[share.tile]), share.tile);
            edges.push((
                field,
                operand.edge((set, &mut Edges::default()), zeros, &Window::of(block.clone())),
            ));
        }
        let field =
            |block: &Block| [0, 1, 2].map(|axis| len(&unsigned(&block[FIELD + axis])) as u32);
        let vertex =
            edges.into_iter().fold(set.vertex(codelet, share.tile), |vertex, (field, edge)| {
                vertex.edge(field, edge)
            });
        (vertex.edge(pool::OUT, share.edge(dtype)).state(pool::CHANNELS, self.channels as u32))
            .words(pool::IN_FIELD, U32, &field(&read))
            .words(pool::OUT_FIELD, U32, &field(&block))
            .words(pool::STEPS, U32, &self.axes.map(|axis| axis.taps_of(0).input_step as u32))
            .words(pool::WINDOWS, U32, &windows)
            .words(pool::DIVISORS, U32, &divisors)
            .add()
            .map(drop)
    }
}

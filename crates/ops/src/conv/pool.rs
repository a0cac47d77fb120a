//! `pool` and `pool_grad`.
//!
//! Each tile makes one box of the result, from the inputs that its windows cover. A gradient is a
//! pooling too, over the windows that each element of x was in.

use std::sync::Arc;

use ipusim_codelets::conv::Amp;
use ipusim_codelets::conv::pool::{self, AXES, Operation};
use ipusim_diagnostic::{Code, Diagnostic, Result};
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
use super::request::{described, tiles_for};
use super::rows::part;
use super::shapes::External;
use super::window::{Fault, Sliding, check_len, field_rank};
use crate::params::{choice_param, params};
use crate::{Fill, Op, Out, regroup_into};

/// The longest field dimension: a vertex has a table entry for each position along it.
const LONGEST_AXIS: u64 = 1 << 24;
/// The most elements that all the windows hold.
const MOST_READS: f64 = (1u64 << 46) as f64;

/// What is made of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolKind {
    /// Its greatest element.
    Max,
    /// The mean of its elements.
    Average,
    /// The sum of its elements.
    Sum,
}

choice_param!(PoolKind { "max" => Max, "average" => Average, "sum" => Sum });

macro_rules! pool_params {
    ($(#[doc = $doc:literal])+ pub struct $name:ident { $($needed:tt)* }) => {
        params! {
            $(#[doc = $doc])+
            pub struct $name {
                $($needed)*
                /// What is made of each window. Padding is never an element of one.
                kind: PoolKind,
                /// The size of a window.
                kernel: Vec<u64>,
            }
            optional {
                /// The result. A new one stays where it is computed.
                out: Out = Out::NEW,
                /// The step of the window along each field dimension; 1 by default.
                stride: Vec<u64> = Vec::new(),
                /// The distance between a window's elements; 1 by default.
                dilation: Vec<u64> = Vec::new(),
                /// How far windows reach past both ends of each field dimension; 0 by default.
                padding: Vec<u64> = Vec::new(),
                /// How far they reach before each field dimension, in place of `padding`.
                padding_lower: Vec<u64> = Vec::new(),
                /// How far they reach after each field dimension, in place of `padding`.
                padding_upper: Vec<u64> = Vec::new(),
                /// Whether an average divides by the whole window, padding too; false by default.
                count_padding: bool = false,
            }
        }
    };
}

pool_params! {
    /// The maximum, average or sum of each window of each channel. Its cycles are derived from the
    /// reduce vertices: Graphcore has published none.
    pub struct Pool {
        /// x, as [batch, channels, field…].
        input as "in": Tensor,
    }
}

pool_params! {
    /// The gradient of `pool`, whose keys it has. Every element that equals its window's maximum
    /// gets that window's gradient. Its cycles are derived as those of `pool` are.
    pub struct PoolGrad {
        /// dy, and the x and y of the forward pass.
        inputs as "in": [Tensor; 3],
    }
}

impl Op for Pool {
    const NAME: &str = "pool";
    type Output = Tensor;

    fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        let forward = self.geometry().map_err(|fault| self.error(graph, fault))?;
        let operation = match self.kind {
            PoolKind::Max => Operation::Max,
            PoolKind::Average => Operation::Average,
            PoolKind::Sum => Operation::Sum,
        };
        Pooling::new(self, &forward, operation, false).build(graph, &[&self.input], &self.out)
    }
}

impl Op for PoolGrad {
    const NAME: &str = "pool_grad";
    type Output = Tensor;

    fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        let Self {
            inputs: [dy, input, y],
            kind,
            kernel,
            out,
            stride,
            dilation,
            padding,
            padding_lower,
            padding_upper,
            count_padding,
        } = self.clone();
        let pool = Pool {
            input,
            kind,
            kernel,
            out,
            stride,
            dilation,
            padding,
            padding_lower,
            padding_upper,
            count_padding,
        };
        let forward = pool.geometry().map_err(|fault| pool.error(graph, fault))?;
        let shape = External::Activations.shape(&forward.shapes()[2]);
        if let Some(wrong) =
            [&dy, &y].into_iter().find(|t| (t.dtype(), t.shape()) != (forward.dtype, &shape))
        {
            let code = if wrong.shape() == shape { Code::BadType } else { Code::BadShape };
            let message = format!(
                "it pools to {} {shape:?}, not to {}",
                forward.dtype,
                described(graph, wrong)
            );
            return Err(pool.error(graph, Fault::new(code, "in", message)));
        }
        let (operation, operands) = match kind {
            PoolKind::Max => (Operation::MaxGrad, &[&dy, &y, &pool.input][..]),
            PoolKind::Average => (Operation::AverageGrad, &[&dy][..]),
            PoolKind::Sum => (Operation::Sum, &[&dy][..]),
        };
        Pooling::new(&pool, &forward, operation, true).build(graph, operands, &self.out)
    }
}

impl Pool {
    fn error(&self, graph: &Graph, fault: Fault) -> Diagnostic {
        Diagnostic::new(fault.code, format!("{}: {}", described(graph, &self.input), fault.message))
            .in_key(fault.key)
    }

    fn geometry(&self) -> Result<Geometry, Fault> {
        let (dtype, shape) = (self.input.dtype(), self.input.shape());
        if !dtype.is_float() {
            return Err(Fault::new(Code::BadType, "in", "pooling takes f32 or f16"));
        }
        check_len("kernel", &self.kernel, field_rank(shape.len())?)?;
        let Self { stride, dilation, padding, padding_lower, padding_upper, .. } = self;
        let sliding = Sliding {
            stride,
            dilation,
            input_dilation: &[],
            padding,
            padding_lower,
            padding_upper,
        };
        let axes = sliding.axes(&shape[2..], &self.kernel)?;
        let geometry =
            Geometry { dtype, groups: 1, batch: shape[0], inputs: 1, outputs: shape[1], axes };
        let is_long = |axis: &Axis| axis.input.max(axis.kernel).max(axis.output) > LONGEST_AXIS;
        if geometry.axes.iter().any(is_long) || geometry.dense_products() > MOST_READS {
            return Err(Fault::new(
                Code::Limit,
                "in",
                "a field dimension is past 2^24, or the windows hold more than 2^46 elements",
            ));
        }
        Ok(Geometry { inputs: shape[1], ..geometry })
    }
}

/// A pooling in either direction.
#[derive(Clone)]
struct Pooling {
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
    fn new(pool: &Pool, forward: &Geometry, operation: Operation, is_gradient: bool) -> Self {
        let geometry = if is_gradient { forward.input_gradient() } else { forward.clone() };
        let [forward, axes] = [forward, &geometry].map(Geometry::all_axes);
        let (dtype, count_padding) = (geometry.dtype, pool.count_padding);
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
    fn build(&self, graph: &mut Graph, operands: &[&Tensor], out: &Out) -> Result<Tensor> {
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

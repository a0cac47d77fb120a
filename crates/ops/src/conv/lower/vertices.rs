//! The convolution vertices of one tile.

use std::ops::Range;
use std::rc::Rc;

use ipusim_codelets::conv::{self, Amp1x1, Blocks, OuterProduct, VerticalMac};
use ipusim_codelets::fill;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Edge, Graph};
use ipusim_region::{KEY, Piece, Split, TileId};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use super::operand::{ConvOperand, Edges, PaddedCuboid, Zeros};
use super::partition::{FIELD_PART, IN_PART, KERNEL_PART, PartIndex, Partition};
use crate::conv::axis::{Axis, Spans, len};
use crate::conv::geometry::PerAxis;
use crate::conv::homes::{Cuboid, Order, Shares, signed, unsigned, volume};
use crate::conv::indexing::{Bound, FIELD, GROUPS, INNER, OUTER};
use crate::conv::lists::{Lists, Patch};
use crate::conv::plan::Method;
use crate::conv::rows::{in_row_stride, load_strides, part, split_for_strides};

/// What the vertices of all the tiles with one patch share.
struct Routine {
    codelet: CodeletRef,
    lists: Lists,
    /// `kernel_inner` and `in_row_stride`, if the codelet has them.
    kernel_rows: Option<(u32, i32)>,
}

/// What the vertices of one convolution read, and how.
pub(super) struct Sources {
    pub input: ConvOperand,
    pub weights: ConvOperand,
    /// The type and the scale of each.
    pub formats: [(DType, i8); 2],
    pub zeros: Zeros,
    pub partition: Partition,
    pub method: Method,
    pub axes: usize,
}

/// Adds the vertices of one convolution to a compute set.
pub(super) struct Convolver<'a> {
    sources: &'a Sources,
    method: Method,
    axes: usize,
    routines: FxHashMap<Patch, Rc<Routine>>,
    edges: [Edges; 2],
}

/// One tile's partials.
#[derive(Clone, Copy)]
pub(super) struct Partials<'a> {
    pub block: &'a Cuboid,
    pub order: Order,
    pub home: &'a Shares,
    pub dtype: DType,
}

/// What one vertex reads, and the equations of that alone.
struct Reading {
    input: PaddedCuboid,
    weights: PaddedCuboid,
    patch: Patch,
}

impl Partials<'_> {
    fn tile(&self) -> TileId {
        self.home.0[0].tile
    }

    fn edge(&self, set: &mut ComputeSet, piece: Piece) -> Edge {
        let mut found = Vec::new();
        self.home.locate(piece, &mut found);
        set.region(self.dtype, found)
    }

    /// Some of its block, as (place in that part, place in the block).
    fn places(&self, part: &Cuboid) -> Piece {
        self.order.within(self.block, &self.order.nest(part))
    }
}

impl PaddedCuboid {
    /// All of a block that has no padding.
    pub fn of(block: Cuboid) -> Self {
        Self { bounds: block.each_ref().map(|side| unsigned(side).into()), block }
    }

    fn set(&mut self, axis: usize, side: Range<i64>, bound: Bound) {
        (self.block[axis], self.bounds[axis]) = (side, bound);
    }
}

impl Sources {
    /// Whether a pass over several kernel positions needs zeros around what its tile is sent.
    pub fn are_padded_on_tiles(&self) -> bool {
        matches!(self.method, Method::Slic(_)) || self.method.window(0, self.axes) > 1
    }
}

impl<'a> Convolver<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        let Sources { method, axes, .. } = *sources;
        Self { sources, method, axes, routines: FxHashMap::default(), edges: Default::default() }
    }

    /// Adds the vertices for the part `index`.
    pub fn add(
        &mut self,
        graph: &Graph,
        set: &mut ComputeSet,
        index: &PartIndex,
        partials: Partials,
    ) -> Result<()> {
        let partition = &self.sources.partition;
        let Some(whole) = self.reading(partition, index, partials.block) else {
            return clear(graph, set, partials, partials.block);
        };
        if let Method::OuterProduct(product) = self.method {
            return self.add_outer_products(graph, set, product, &whole, partials);
        }
        let Some((axis, parts)) = self.stride_split(graph, &whole.patch) else {
            return self.add_vertex(
                graph,
                set,
                &whole,
                partials.tile(),
                partials.home.0[0].edge(partials.dtype),
            );
        };
        let outputs = partition.range(index, FIELD_PART + axis);
        for number in 0..parts {
            let mut block = partials.block.clone();
            let own = part(len(&outputs), parts, number);
            block[FIELD + axis] = signed(&(outputs.start + own.start..outputs.start + own.end));
            match self.reading(partition, index, &block) {
                Some(reading) => {
                    let out = partials.edge(set, partials.places(&block));
                    self.add_vertex(graph, set, &reading, partials.tile(), out)?;
                }
                None => clear(graph, set, partials, &block)?,
            }
        }
        Ok(())
    }

    /// What the outputs `out` need; `None` if they get no product from this part.
    fn reading(&self, partition: &Partition, index: &PartIndex, out: &Cuboid) -> Option<Reading> {
        let channels =
            Some(signed(&partition.range(index, IN_PART))).filter(|range| !range.is_empty())?;
        let [mut input, mut weights] = [OUTER, INNER].map(|outer| {
            PaddedCuboid::of([
                out[GROUPS].clone(),
                out[outer].clone(),
                channels.clone(),
                0..1,
                0..1,
                0..1,
            ])
        });
        let mut axes = PerAxis::new();
        for (number, axis) in partition.axes[..self.axes].iter().enumerate() {
            let (kernel, output) =
                (partition.range(index, KERNEL_PART + number), unsigned(&out[FIELD + number]));
            let live =
                axis.narrowed(Spans { input: 0..axis.input, kernel, output: output.clone() })?;
            let window = self.method.window(number, self.axes);
            let kernel =
                live.kernel.start..live.kernel.start + len(&live.kernel).next_multiple_of(window);
            weights.set(FIELD + number, signed(&kernel), live.kernel.into());
            let spans = Spans { input: live.input.clone(), kernel, output };
            if window == 1 && !matches!(self.method, Method::Slic(_)) {
                input.set(FIELD + number, signed(&live.input), live.input.into());
                axes.push(axis.part(&spans));
                continue;
            }
            // A pass over several kernel positions cannot skip zeros, so they must be in memory.
            let [low, high] = axis.dilated_inputs(&spans.kernel, &spans.output);
            let direction = axis.input_step.signum();
            let side = if direction > 0 { low..high + 1 } else { -high..1 - low };
            let dense = Axis {
                input_step: direction,
                offset: axis.offset + direction * side.start,
                ..*axis
            };
            axes.push(dense.part(&Spans { input: 0..(side.end - side.start) as u64, ..spans }));
            input.set(
                FIELD + number,
                side,
                Bound { divisor: axis.input_step.abs(), range: live.input },
            );
        }
        Some(Reading { input, weights, patch: Patch { batch: len(&unsigned(&out[OUTER])), axes } })
    }

    fn stride_split(&self, graph: &Graph, patch: &Patch) -> Option<(usize, u64)> {
        let Method::Amp(nx1) = self.method else { return None };
        let (height, loads) = (nx1.height(), nx1.in_channels / nx1.amp.input.vector_width());
        let along = patch.axes[self.axes - 1].outputs_of(0).input_step;
        let strides = load_strides(along, in_row_stride(&patch.axes, height), height, loads);
        split_for_strides(&patch.axes, graph.machine().stride_bits(), strides)
    }

    fn routine(&mut self, patch: &Patch, workers: u64) -> Result<Rc<Routine>> {
        if let Some(known) = self.routines.get(patch) {
            return Ok(known.clone());
        }
        patch.check(workers)?;
        let lists = match self.method {
            Method::VerticalMac => patch.by_tap(workers),
            method => patch.by_output(|axis| method.window(axis, self.axes), workers),
        };
        let mut kernel_rows = None;
        let codelet = match self.method {
            Method::Amp(nx1) => {
                let is_point =
                    |axis: &Axis| axis.kernel == 1 && axis.outputs_of(0).count == axis.output;
                if patch.axes.iter().all(is_point) && lists.work.lists.iter().all(|&rows| rows <= 1)
                {
                    CodeletRef::new(Amp1x1(nx1.amp))
                } else {
                    let inner: u64 = patch.axes[1..].iter().map(|axis| axis.kernel).product();
                    kernel_rows =
                        Some((inner as u32, in_row_stride(&patch.axes, nx1.height()) as i32));
                    CodeletRef::new(nx1)
                }
            }
            Method::Slic(slic) => CodeletRef::new(slic),
            Method::HorizontalMac(mac) => CodeletRef::new(mac),
            Method::VerticalMac => CodeletRef::new(VerticalMac),
            Method::OuterProduct(product) => CodeletRef::new(product),
        };
        let routine = Rc::new(Routine { codelet, lists, kernel_rows });
        self.routines.insert(patch.clone(), routine.clone());
        Ok(routine)
    }

    fn operand_edges(
        &mut self,
        set: &mut ComputeSet,
        tile: TileId,
        windows: [&PaddedCuboid; 2],
    ) -> [Edge; 2] {
        let Sources { input, weights, formats, zeros, .. } = self.sources;
        let operands = [input, weights];
        [0, 1].map(|which| {
            let (dtype, scale) = formats[which];
            let edge =
                operands[which].edge((set, &mut self.edges[which]), (zeros, tile), windows[which]);
            edge.formatted(dtype, scale)
        })
    }

    fn add_vertex(
        &mut self,
        graph: &Graph,
        set: &mut ComputeSet,
        reading: &Reading,
        tile: TileId,
        out: Edge,
    ) -> Result<()> {
        let routine = self.routine(&reading.patch, graph.machine().workers().into())?;
        let [input, weights] = self.operand_edges(set, tile, [&reading.input, &reading.weights]);
        let (grouping, size) =
            (self.method.grouping(), |axis| len(&unsigned(&reading.weights.block[axis])));
        let blocks = Blocks::new(
            size(GROUPS) / grouping.groups,
            size(INNER) / grouping.inputs,
            size(OUTER) / grouping.outputs,
        );
        let Lists { work, strides } = &routine.lists;
        let mut vertex = (set.vertex(&routine.codelet, tile))
            .edge(conv::IN, input)
            .edge(conv::WEIGHTS, weights)
            .edge(conv::OUT, out)
            .words(conv::BLOCKS, DType::U32, &blocks.words())
            .words(conv::LISTS, DType::U32, &work.lists)
            .words(conv::ROWS, DType::U32, &work.rows)
            .state(conv::IN_STRIDE, strides[0])
            .state(conv::OUT_STRIDE, strides[1]);
        if let Some((inner, row_stride)) = routine.kernel_rows {
            vertex = vertex.state(conv::KERNEL_INNER, inner).state(conv::IN_ROW_STRIDE, row_stride);
        }
        vertex.add().map(drop)
    }

    /// The workers share each group's one row.
    fn add_outer_products(
        &mut self,
        graph: &Graph,
        set: &mut ComputeSet,
        product: OuterProduct,
        reading: &Reading,
        partials: Partials,
    ) -> Result<()> {
        let (codelet, tile, row) =
            (CodeletRef::new(product), partials.tile(), FIELD + self.axes - 1);
        let (positions, workers) =
            (unsigned(&partials.block[row]), graph.machine().workers().into());
        let step = product.out_channels as i64;
        for group in partials.block[GROUPS].clone() {
            for share in Split::new(len(&positions), 1, workers, 1).parts() {
                let share = signed(&(positions.start + share.start..positions.start + share.end));
                let [mut input, mut weights, mut out] =
                    [&reading.input.block, &reading.weights.block, partials.block]
                        .map(Clone::clone);
                [&mut input, &mut weights, &mut out]
                    .into_iter()
                    .for_each(|block| block[GROUPS] = group..group + 1);
                (input[row], out[row]) = (share.clone(), share);
                let [input, weights] = self.operand_edges(
                    set,
                    tile,
                    [&PaddedCuboid::of(input), &PaddedCuboid::of(weights)],
                );
                let outs = Vec::from_iter(
                    partials.block[INNER].clone().step_by(step as usize).map(|first| {
                        out[INNER] = first..first + step;
                        partials.edge(set, partials.places(&out))
                    }),
                );
                let vertex =
                    set.vertex(&codelet, tile).edge(conv::IN, input).edge(conv::WEIGHTS, weights);
                vertex.edges(conv::OUT, outs).add()?;
            }
        }
        Ok(())
    }
}

/// Zeroes a part of a tile's partials that no product reaches.
fn clear(graph: &Graph, set: &mut ComputeSet, partials: Partials, block: &Cuboid) -> Result<()> {
    let (dtype, places) = (partials.dtype, partials.places(block));
    let codelet = CodeletRef::shared(fill::codelet(dtype, false));
    let workers = if block == partials.block { graph.machine().workers().into() } else { 1 };
    for share in Split::new(volume(block), dtype.vector_width(), workers, 1).parts() {
        let mut found = Vec::new();
        places.clip(KEY, signed(&share), &mut |piece| {
            partials.home.locate(piece.shifted(KEY, -(share.start as i64)), &mut found);
        });
        let out = set.region(dtype, found);
        set.vertex(&codelet, partials.tile())
            .edge(fill::OUT, out)
            .words(fill::VALUE, dtype, &[0])
            .add()?;
    }
    Ok(())
}

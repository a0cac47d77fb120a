//! How element-wise work is spread: it runs where its output lies, in that memory's order.

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Edge, Graph, Recipe, RegionPiece, Tensor};
use ipusim_region::{KEY, Piece, Split, TensorId, TileId, VALUE};
use smallvec::{SmallVec, smallvec};

use crate::layouts::sort_by_address;

/// A gappy piece with more runs than this is written contiguously and then scattered by one
/// strided copy: a vertex that listed every run would be larger than its data.
const MOST_RUNS_LISTED: i64 = 256;

/// Elements of the output that one tile treats as one region.
#[derive(Clone, Debug)]
pub(crate) struct Stretch {
    pub tile: TileId,
    pub len: u64,
    /// Pieces of (place in the stretch, position in the output).
    pub pieces: SmallVec<[Piece; 1]>,
    /// The tensor and the first slot, if the stretch is contiguous in memory.
    home: Option<(TensorId, u64)>,
}

/// Some of a stretch.
pub(crate) type Portion<'a> = (&'a Stretch, Range<u64>);

/// The stretches of an output, by tile.
pub(crate) struct Spread {
    out: Tensor,
    stretches: Vec<Stretch>,
}

/// A tensor with as many elements as the output, ready to be cut as the output is.
pub(crate) struct SpreadOperand {
    tensor: Tensor,
    is_out: bool,
    /// The stored tensor, if it has the output's very layout and so needs no search.
    twin: Option<TensorId>,
}

/// Adds a compute set that writes `out` where it lies, or will lie once it is mapped.
pub(crate) fn execute_over(
    graph: &mut Graph,
    out: &Tensor,
    add_vertices: impl Fn(&Graph, &mut ComputeSet, &Tensor) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    graph.check_all_writable(out)?;
    let (mut recipe, out) = (Recipe::new(""), out.clone());
    if !out.is_empty() {
        let layout = out.view().whole_tensor().and_then(|id| graph.def(id).layout());
        let tiles = layout.map_or(1, |layout| layout.blocks().len());
        recipe.add(tiles, move |graph, set| add_vertices(graph, set, &out));
    }
    graph.execute_recipe(recipe)
}

impl Spread {
    /// `out` must be mapped.
    pub fn over(graph: &Graph, out: &Tensor) -> Self {
        let mut placed = graph.placement(out);
        sort_by_address(&mut placed);
        let mut stretches = Vec::new();
        for block in placed.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let mut rest = block;
            while let Some((tile, tensor, first)) = rest.first() {
                let mut slots = first.bounds(VALUE);
                let interleaved = |(.., piece): &&(TileId, TensorId, Piece)| {
                    let bounds = piece.bounds(VALUE);
                    let touches = bounds.start < slots.end;
                    slots.end = if touches { slots.end.max(bounds.end) } else { slots.end };
                    touches
                };
                let cluster;
                (cluster, rest) = rest.split_at(rest.iter().take_while(interleaved).count());
                let pieces = cluster.iter().map(|(.., piece)| piece.swapped());
                if cluster.iter().map(|(.., piece)| piece.count()).sum::<i64>()
                    == slots.end - slots.start
                {
                    push_contiguous(&mut stretches, *tile, *tensor, slots, pieces);
                } else {
                    pieces.for_each(|piece| push_gappy(&mut stretches, *tile, *tensor, piece));
                }
            }
        }
        Self { out: out.clone(), stretches }
    }

    /// The stretches of each tile that has any.
    pub fn tiles(&self) -> impl Iterator<Item = &[Stretch]> {
        self.stretches.chunk_by(|a, b| a.tile == b.tile)
    }

    /// Prepares `tensor`, which is mapped and has as many elements as the output.
    pub fn operand(&self, graph: &Graph, tensor: &Tensor) -> SpreadOperand {
        let wholes = tensor.view().whole_tensor().zip(self.out.view().whole_tensor());
        let twins = wholes.filter(|&(own, out)| {
            let (own, out) = (graph.layout(own), graph.layout(out));
            Arc::ptr_eq(own, out) || own == out
        });
        SpreadOperand {
            tensor: tensor.clone(),
            is_out: *tensor == self.out,
            twin: twins.map(|(own, _)| own),
        }
    }
}

impl Stretch {
    /// All of it.
    pub fn whole(&self) -> Portion<'_> {
        (self, 0..self.len)
    }

    /// Whether `place` is known to be the start of a store unit of `unit` elements.
    pub fn starts_unit(&self, place: u64, unit: u64) -> bool {
        self.home.is_some_and(|(_, first)| (first + place).is_multiple_of(unit))
    }
}

impl SpreadOperand {
    /// The edge for the elements that pair with `portion`.
    pub fn edge(&self, set: &mut ComputeSet, (stretch, range): &Portion) -> Edge {
        let dtype = self.tensor.dtype();
        if let Some((out, first)) = stretch.home
            && let Some(tensor) = if self.is_out { Some(out) } else { self.twin }
        {
            return Edge::slots(
                tensor,
                dtype,
                stretch.tile,
                first + range.start,
                range.end - range.start,
            );
        }
        let mut pieces = SmallVec::<[RegionPiece; 4]>::new();
        for piece in &stretch.pieces {
            piece.clip(KEY, range.start as i64..range.end as i64, &mut |piece| {
                self.tensor.view().map(
                    piece.shifted(KEY, -(range.start as i64)),
                    &mut |tensor, piece| {
                        pieces.push(RegionPiece { tensor, tile: None, piece });
                    },
                );
            });
        }
        set.region(dtype, pieces)
    }

    /// The edge for each of `portions`.
    pub fn edges(&self, set: &mut ComputeSet, portions: &[Portion]) -> Vec<Edge> {
        portions.iter().map(|portion| self.edge(set, portion)).collect()
    }
}

/// Shares one tile's stretches among its workers as one sequence, in grains of `grain` elements
/// of `out`, two or more each. Cuts fall on whole store units, so no two workers share one.
pub(crate) fn among_workers<'a>(
    graph: &Graph,
    out: &Tensor,
    stretches: &'a [Stretch],
    grain: u64,
) -> Vec<Vec<Portion<'a>>> {
    let grain = grain.max(graph.machine().store_unit_len(out.dtype()));
    let lead = |stretch: &Stretch| stretch.home.map_or(0, |(_, first)| first % grain);
    let grains = |stretch: &Stretch| (lead(stretch) + stretch.len).div_ceil(grain);
    let split =
        Split::new(stretches.iter().map(grains).sum(), 1, graph.machine().workers().into(), 2);

    let (mut next, mut grains_before) = (0, 0);
    let share = |part: Range<u64>| {
        let mut portions = Vec::new();
        while let Some(stretch) = stretches.get(next).filter(|_| grains_before < part.end) {
            let place = |at: u64| {
                (at.saturating_sub(grains_before) * grain)
                    .saturating_sub(lead(stretch))
                    .min(stretch.len)
            };
            portions.push((stretch, place(part.start)..place(part.end)));
            if grains_before + grains(stretch) > part.end {
                break;
            }
            (next, grains_before) = (next + 1, grains_before + grains(stretch));
        }
        portions
    };
    split.parts().map(share).collect()
}

/// Adds pieces of (slot, position) that fill `slots`, to the last stretch if they carry it on.
fn push_contiguous(
    stretches: &mut Vec<Stretch>,
    tile: TileId,
    tensor: TensorId,
    slots: Range<i64>,
    pieces: impl Iterator<Item = Piece>,
) {
    let start = slots.start as u64;
    let carries_on = |last: &Stretch| {
        last.tile == tile && last.home == Some((tensor, start.wrapping_sub(last.len)))
    };
    if !stretches.last().is_some_and(carries_on) {
        stretches.push(Stretch {
            tile,
            len: 0,
            pieces: SmallVec::new(),
            home: Some((tensor, start)),
        });
    }
    let stretch = stretches.last_mut().expect("one was there, or was just added");
    let shift = stretch.len as i64 - slots.start;
    stretch.pieces.extend(pieces.map(|piece| piece.shifted(KEY, shift).sorted_by(KEY)));
    stretch.len += (slots.end - slots.start) as u64;
}

/// Adds a piece of (slot, position) whose slots have gaps.
fn push_gappy(stretches: &mut Vec<Stretch>, tile: TileId, tensor: TensorId, piece: Piece) {
    let piece = piece.sorted_by(KEY);
    let mut run = Piece::point([0, 0]);
    let mut starts = piece.clone();
    while let Some(dim) = starts.dims.last().copied().filter(|dim| dim.step[KEY] == run.count()) {
        starts.dims.pop();
        run = run.with_dim(dim.len, dim.step);
    }
    if run.count() == 1 || starts.count() > MOST_RUNS_LISTED {
        let len = piece.count() as u64;
        return stretches.push(Stretch {
            tile,
            len,
            pieces: smallvec![piece.packed_from(KEY, 0)],
            home: None,
        });
    }
    starts.for_each(&mut |base| {
        let run = Piece { base, ..run.clone() };
        push_contiguous(stretches, tile, tensor, run.bounds(KEY), std::iter::once(run));
    });
}

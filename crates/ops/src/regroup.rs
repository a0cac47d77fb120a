//! Moves elements between layouts whose innermost dimensions differ.
//!
//! A plain copy between such layouts goes an element at a time. Regrouping cuts the tensor into
//! small matrices whose rows are contiguous in the source and whose columns are contiguous in the
//! destination, and transposes them, so that every copy moves whole runs.

use std::collections::BTreeMap;

use ipusim_codelets::transpose::{self, Transpose};
use ipusim_codelets::{Variant, copy};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{CodeletRef, ComputeSet, Edge, Graph, RegionPiece, Tensor};
use ipusim_machine::Bytes;
use ipusim_region::{Piece, Split, TileId};
use ipusim_vertex::DType;

use crate::layouts::in_memory_order;

/// A matrix's side is a whole run of a layout up to the first length, and else at most the second.
const LONGEST_WHOLE_RUN: u64 = 32;
const LONGEST_SIDE: u64 = 16;
/// Sides that are multiples of this suit the quickest vertices.
const FAST_SIDE: u64 = 4;
/// The elements that are looked at to tell whether a copy crosses tiles.
const SAMPLES: u64 = 32;
/// A prime above the length of any tensor.
const SCATTER: u64 = 1_779_033_704_051;

/// `input` laid out as `like`, which has as many elements, if transposing it is cheaper than
/// working across the mismatch; otherwise `input` itself.
pub fn regroup(graph: &mut Graph, input: &Tensor, like: &Tensor) -> Result<Tensor> {
    if input.len() != like.len() {
        return Err(diagnostic!(BadShape, "cannot lay {input} out as {like}"));
    }
    graph.settle(like);
    if !graph.is_mapped(input) {
        graph.offer_layout(input, &graph.layout_of(like));
    }
    let Some(plan) = Plan::new(graph, input, like)? else { return Ok(input.clone()) };
    let (name, layout) = (graph.label("regrouped"), graph.layout_of(like));
    let out = graph.tensor_with_layout(name, input.dtype(), input.shape(), layout)?;
    plan.build(graph, input, &out)?;
    Ok(out)
}

/// Does what [`Graph::copy`] does, with transposition vertices where those are cheaper.
pub fn regroup_into(graph: &mut Graph, from: &Tensor, to: &Tensor) -> Result<()> {
    let agree = (from.dtype(), from.len()) == (to.dtype(), to.len());
    if agree
        && graph.is_mapped(from)
        && graph.is_mapped(to)
        && !from.overlaps(to)
        && let Some(plan) = Plan::new(graph, from, to)?
    {
        return plan.build(graph, from, to);
    }
    graph.copy(from, to)
}

/// The positions along which a layout is contiguous: `len` of them, `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    step: u64,
    len: u64,
}

impl Run {
    /// The kind of run that holds most of a tensor.
    fn of(graph: &Graph, tensor: &Tensor) -> Option<Self> {
        let mut elements = BTreeMap::<Self, i64>::new();
        for (.., piece) in graph.placement(tensor) {
            let piece = piece.sorted_by(1);
            if let Some(dim) = piece.dims.last().filter(|dim| dim.step[1] == 1 && dim.step[0] > 0) {
                let run = Self { step: dim.step[0] as u64, len: dim.len as u64 };
                *elements.entry(run).or_default() += piece.count();
            }
        }
        elements.into_iter().max_by_key(|&(_, count)| count).map(|(run, _)| run)
    }

    /// The side of a matrix along it, which divides the `extent` of its axis.
    fn side(self, extent: u64) -> Self {
        let sides = (1..=self.len.min(LONGEST_SIDE)).filter(|&side| extent.is_multiple_of(side));
        let best = sides.max_by_key(|side| (side.is_multiple_of(FAST_SIDE), *side)).unwrap_or(1);
        let is_whole = self.len <= LONGEST_WHOLE_RUN && extent.is_multiple_of(self.len);
        Self { len: if is_whole { self.len } else { best }, ..self }
    }
}

/// Positions are read as [outer groups, outer side, inner groups, inner side, the rest].
struct Plan {
    shape: [u64; 5],
    /// Whether the source runs along the inner side, and so the destination along the outer.
    source_is_inner: bool,
    /// Whether a plain copy would need an exchange.
    crosses_tiles: bool,
    /// Each tile's matrices, as pieces of (order, number) whose orders count up from 0.
    shares: Vec<(TileId, Vec<Piece>)>,
}

impl Plan {
    /// `None` if a plain copy is as quick.
    fn new(graph: &Graph, from: &Tensor, to: &Tensor) -> Result<Option<Self>> {
        let Some((source, destination)) = Run::of(graph, from).zip(Run::of(graph, to)) else {
            return Ok(None);
        };
        let (inner, outer, len) = (source.min(destination), source.max(destination), from.len());
        if inner.step == outer.step
            || !outer.step.is_multiple_of(inner.step)
            || !len.is_multiple_of(outer.step)
        {
            return Ok(None);
        }
        let (outer_extent, inner_extent) = (len / outer.step, outer.step / inner.step);
        let (outer, inner) = (outer.side(outer_extent), inner.side(inner_extent));
        let shape =
            [outer_extent / outer.len, outer.len, inner_extent / inner.len, inner.len, inner.step];
        let (source_is_inner, crosses_tiles) =
            (source < destination, crosses_tiles(graph, from, to)?);
        let mut plan = Self { shape, source_is_inner, crosses_tiles, shares: Vec::new() };

        let sides = [from, to].map(|tensor| graph.layout_of(tensor));
        let fullest =
            sides.iter().flat_map(|side| side.blocks()).map(|block| block.1).max().unwrap_or(0);
        let tiles = sides.iter().map(|side| side.blocks().len()).max().unwrap_or(1);
        // Working where the data is saves an exchange, unless that heaps the work on a few tiles.
        let choices = [
            (plan.beside(graph, from)?, 0),
            (plan.beside(graph, to)?, 0),
            (plan.evenly(tiles as u64), 1),
        ];
        let priced = choices.map(|(shares, exchanges)| {
            (plan.estimate(graph, from, &shares, exchanges, fullest), shares)
        });
        let (cycles, shares) =
            priced.into_iter().min_by_key(|choice| choice.0).expect("there are three");
        plan.shares = shares;
        Ok((cycles < copy_estimate(graph, from, fullest, 1, crosses_tiles)).then_some(plan))
    }

    /// The rows and columns of a matrix in the source.
    fn size(&self) -> (u64, u64) {
        let [_, outer, _, inner, _] = self.shape;
        if self.source_is_inner { (outer, inner) } else { (inner, outer) }
    }

    fn area(&self) -> u64 {
        self.shape[1] * self.shape[3]
    }

    /// `tensor` as [outer groups, inner groups, the rest, rows, columns].
    fn matrices(&self, tensor: &Tensor, along_inner: bool) -> Result<Tensor> {
        tensor.reshape(&self.shape)?.transpose(if along_inner {
            &[0, 2, 4, 1, 3]
        } else {
            &[0, 2, 4, 3, 1]
        })
    }

    /// Each matrix on the tile where `tensor` has its first element, in that memory's order.
    fn beside(&self, graph: &Graph, tensor: &Tensor) -> Result<Vec<(TileId, Vec<Piece>)>> {
        Ok(in_memory_order(graph, &self.matrices(tensor, true)?.index(4, 0)?.index(3, 0)?))
    }

    fn evenly(&self, tiles: u64) -> Vec<(TileId, Vec<Piece>)> {
        let parts =
            Split::new(self.shape.iter().product::<u64>() / self.area(), 1, tiles, 1).parts();
        let run = |part: std::ops::Range<u64>| {
            vec![Piece::run([0, part.start as i64], (part.end - part.start) as i64)]
        };
        (0..).map(TileId).zip(parts.map(run)).collect()
    }

    /// Roughly the cycles of regrouping, with `exchanges` more than a plain copy has.
    fn estimate(
        &self,
        graph: &Graph,
        from: &Tensor,
        shares: &[(TileId, Vec<Piece>)],
        exchanges: u64,
        fullest: u64,
    ) -> u64 {
        let (machine, (rows, columns)) = (graph.machine(), self.size());
        let workers = u64::from(machine.workers());
        let matrices = shares.iter().map(|(_, pieces)| count(pieces)).max().unwrap_or(0);
        let codelet = Transpose { dtype: from.dtype(), variant: Variant::TwoD };
        let transposing =
            workers * codelet.cost(matrices.div_ceil(workers), rows, columns, workers);
        let held = fullest.max(matrices * self.area());
        let waiting = exchanges * machine.superstep_overhead().0;
        transposing
            + waiting
            + copy_estimate(graph, from, held, rows, self.crosses_tiles)
            + copy_estimate(graph, from, held, columns, self.crosses_tiles)
    }

    fn build(&self, graph: &mut Graph, from: &Tensor, to: &Tensor) -> Result<()> {
        let dtype = from.dtype();
        let (from, to) =
            (self.matrices(from, self.source_is_inner)?, self.matrices(to, !self.source_is_inner)?);
        let mut set = graph.new_compute_set("regroup");
        for (tile, pieces) in &self.shares {
            add_transposes(
                graph,
                &mut set,
                (*tile, count(pieces)),
                dtype,
                self.size(),
                |set, part| [&from, &to].map(|side| self.edge(set, side, pieces, part)),
            )?;
        }
        graph.execute(set).map(drop)
    }

    /// The matrices of `side` whose orders in `pieces` lie in `part`.
    fn edge(
        &self,
        set: &mut ComputeSet,
        side: &Tensor,
        pieces: &[Piece],
        part: &std::ops::Range<u64>,
    ) -> Edge {
        let (area, first, mut found) = (self.area() as i64, part.start as i64, Vec::new());
        for piece in pieces {
            piece.clip(0, first..part.end as i64, &mut |piece| {
                let elements =
                    piece.shifted(0, -first).map(|at| at.map(|x| x * area)).with_dim(area, [1, 1]);
                side.view().map(elements, &mut |tensor, piece| {
                    found.push(RegionPiece { tensor, tile: None, piece })
                });
            });
        }
        set.region(side.dtype(), found)
    }
}

/// Adds the vertices that transpose a tile's matrices. `edges` gives the input and the output for
/// some of them.
pub(crate) fn add_transposes(
    graph: &Graph,
    set: &mut ComputeSet,
    (tile, matrices): (TileId, u64),
    dtype: DType,
    (rows, columns): (u64, u64),
    mut edges: impl FnMut(&mut ComputeSet, &std::ops::Range<u64>) -> [Edge; 2],
) -> Result<()> {
    let (variant, vertices) = match transpose::is_fast(dtype, rows, columns) {
        true if matrices == 1 => (Variant::Worker, 1),
        true => (Variant::OneD, 1),
        false => (Variant::TwoD, graph.machine().workers().into()),
    };
    let codelet = CodeletRef::new(Transpose { dtype, variant });
    for part in Split::new(matrices, 1, vertices, 1).parts() {
        let [input, out] = edges(set, &part);
        let vertex =
            set.vertex(&codelet, tile).edge(transpose::IN, input).edge(transpose::OUT, out);
        vertex
            .state(transpose::ROWS, rows as u32)
            .state(transpose::COLUMNS, columns as u32)
            .add()?;
    }
    Ok(())
}

fn count(pieces: &[Piece]) -> u64 {
    pieces.iter().map(|piece| piece.count() as u64).sum()
}

fn crosses_tiles(graph: &Graph, from: &Tensor, to: &Tensor) -> Result<bool> {
    let (from, to) = (from.flatten()?, to.flatten()?);
    // Evenly spaced samples can all lie on a diagonal, which stays on its tiles.
    let scattered = |sample: u64| (sample.pow(3) * SCATTER % from.len()) as i64;
    for position in (0..SAMPLES).map(scattered) {
        let tile =
            |tensor: &Tensor| tensor.index(0, position).map(|one| graph.placement(&one)[0].0);
        if tile(&from)? != tile(&to)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Roughly the cycles for a tile to move `elements` of `tensor` in runs of `run`. If there is an
/// exchange it puts whole words in place, and anything else is picked apart by the workers as well.
fn copy_estimate(
    graph: &Graph,
    tensor: &Tensor,
    elements: u64,
    run: u64,
    has_exchange: bool,
) -> u64 {
    let (machine, size) = (graph.machine(), tensor.dtype().size());
    let (workers, bytes) = (u64::from(machine.workers()), run * size);
    let exchange = machine.exchange_time(Bytes(elements * size)).0;
    let align = 1 << (bytes | 8).trailing_zeros();
    let on_tile = workers * copy::worker_cycles(elements.div_ceil(run * workers), bytes, align);
    match has_exchange {
        true if bytes.is_multiple_of(machine.exchange_word_bytes().0) => exchange,
        true => exchange + on_tile,
        false => on_tile,
    }
}

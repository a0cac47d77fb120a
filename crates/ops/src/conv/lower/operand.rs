//! Brings an input or the weights into a layout that the vertices can be fed from.

use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::{ComputeSet, Edge, Graph, Init, RegionPiece, Tensor};
use ipusim_region::{Layout, Pattern, Piece, TensorId, TileId, View};
use ipusim_vertex::DType;
use num_integer::Integer;
use rustc_hash::FxHashMap;

use crate::conv::grouping::{Run, Venue, groupings, regrouped};
use crate::conv::homes::{Block, Homes, Order, id_of, settle, store};
use crate::conv::indexing::{Bound, FIELD, Indexing, RANK, confine};

/// An operand that goes to more tiles than this is put in order once, before it is sent, and not
/// by each of them (PopLibs).
const MOST_RECEIVERS_OF_A_VIEW: u64 = 7;
/// The zeros that a tile keeps to pad with.
const ZEROS_ON_A_TILE: i64 = 32;

/// A few zeros on each of some tiles, made when they are first needed.
pub(crate) struct Zeros {
    dtype: DType,
    tiles: Vec<TileId>,
    tensor: Option<TensorId>,
}

impl Zeros {
    /// `tiles` are consecutive.
    pub fn new(dtype: DType, tiles: &[TileId]) -> Self {
        Self { dtype, tiles: tiles.to_vec(), tensor: None }
    }

    /// Pieces of (place, index) that fill `places` from the zeros of `tile`.
    fn fill(
        &mut self,
        graph: &mut Graph,
        tile: TileId,
        places: Pattern,
    ) -> Result<(TensorId, Piece)> {
        if self.tensor.is_none() {
            let layout =
                Layout::from_runs(self.tiles.iter().map(|&tile| (tile, ZEROS_ON_A_TILE as u64)));
            let zeros = graph.tensor_with_layout(
                graph.label("zeros"),
                self.dtype,
                &[layout.len()],
                Arc::new(layout),
            )?;
            graph.init(&zeros, Init::Fill(0.0))?;
            graph.make_constant(&zeros)?;
            self.tensor = Some(id_of(&zeros));
        }
        let run = places.run_len();
        let chunk = if run <= ZEROS_ON_A_TILE { run } else { run.gcd(&ZEROS_ON_A_TILE) };
        let piece = places.run_starts().map(|[place]| [place, 0]).with_dim(run / chunk, [chunk, 0]);
        let first = i64::from(tile.0 - self.tiles[0].0) * ZEROS_ON_A_TILE;
        Ok((
            self.tensor.expect("it was just made"),
            piece.with_dim(chunk, [1, 1]).shifted(1, first),
        ))
    }
}

/// What a vertex reads: a block, in which whatever is out of bounds is zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub block: Block,
    pub bounds: [Bound; RANK],
}

/// What a plan wants of an operand.
pub(super) struct Wishes<'a> {
    pub homes: Homes,
    /// The fewest elements that earn a tile.
    pub least: u64,
    pub tiles: &'a [TileId],
    /// The tiles that each element goes to.
    pub receivers: u64,
    /// Whether it is copied into the plan's layout even if it could be sent as it is.
    pub always_staged: bool,
    /// Where it is transposed, if it has to be.
    pub venue: Venue<'a>,
}

/// An operand that vertices can read.
pub(crate) struct Operand {
    tensor: Tensor,
    indexing: Indexing,
    order: Order,
    /// Present if it is in the plan's own layout, or is about to be copied there.
    homes: Option<Homes>,
    needs_copy: bool,
    /// The edges of the compute set being built.
    edges: FxHashMap<Window, Edge>,
}

impl Operand {
    /// An operand that is read from wherever it is.
    pub fn in_place(tensor: Tensor, indexing: Indexing, order: Order) -> Self {
        Self {
            tensor,
            indexing,
            order,
            homes: None,
            needs_copy: false,
            edges: FxHashMap::default(),
        }
    }

    /// Lays `tensor` out if it is unmapped, and adds to `transposes` any that it needs.
    pub(super) fn prepare(
        graph: &mut Graph,
        transposes: &mut ComputeSet,
        tensor: &Tensor,
        indexing: Indexing,
        wishes: Wishes,
    ) -> Result<Self> {
        let Wishes { mut homes, least, tiles, .. } = wishes;
        let mut operand = Self::in_place(tensor.clone(), indexing, homes.order);
        let indexing = &operand.indexing;
        // An operand is stored at its real size, so one that grows is never in the plan's layout.
        let may_fit =
            !indexing.is_expanded() && homes.shape().iter().product::<u64>() == tensor.len();
        let mut is_ours = None;
        if !graph.is_mapped(tensor) {
            let same = |piece, emit: &mut dyn FnMut(Piece)| emit(piece);
            let layout = Arc::new(match indexing.is_expanded() {
                true => Homes::spread(homes.order, tensor.shape(), least, tiles)
                    .layout(&Indexing::of(tensor.shape()), same),
                false => homes.layout(indexing, same),
            });
            graph.offer_layout(tensor, &layout);
            is_ours =
                tensor.view().whole_tensor().filter(|&id| Arc::ptr_eq(graph.layout(id), &layout));
        }
        if let Some(id) = is_ours {
            settle(&mut homes.cells, id);
        }
        if may_fit && (is_ours.is_some() || homes.find_in(graph, tensor, indexing)) {
            return Ok(Self { homes: Some(homes), ..operand });
        }

        let wanted = operand.wanted_run();
        let is_scattered = wanted.is_some_and(|(axis, _)| groupings(graph, tensor, [axis]) == [1]);
        if wishes.always_staged || wishes.receivers > MOST_RECEIVERS_OF_A_VIEW || is_scattered {
            if let Some(wanted) = wanted {
                operand.tensor = regrouped(graph, transposes, tensor, wanted, wishes.venue)?;
            }
            (operand.homes, operand.needs_copy) = (Some(homes), true);
        }
        Ok(operand)
    }

    /// The axis of the tensor that the vertices want innermost.
    fn wanted_run(&self) -> Option<Run> {
        let axis =
            (0..FIELD).rfind(|&axis| self.order.grain[axis] > 1 && self.indexing.size(axis) > 1)?;
        let (source, len) = self.indexing.innermost(axis)?;
        Some((source, len.gcd(&self.order.grain[axis]).gcd(&self.indexing.source_size(source))))
            .filter(|run| run.1 > 1)
    }

    /// The source and the destination of the copy into the plan's layout, if there is one.
    pub(super) fn staging(
        &mut self,
        graph: &mut Graph,
        zeros: &mut Zeros,
        name: &str,
    ) -> Result<Option<[Tensor; 2]>> {
        let Some(homes) = self.homes.as_mut().filter(|_| self.needs_copy) else { return Ok(None) };
        let dtype = self.tensor.dtype();
        let staged = store(graph, name, dtype, &mut homes.cells)?;
        let (map, mut runs, mut padding) = (self.tensor.view().mapper(), Vec::new(), Vec::new());
        homes.each_share(&self.indexing, |share, pieces, places| {
            let mut run = Vec::with_capacity(pieces.len());
            pieces.drain(..).for_each(|piece| map(piece, &mut |id, piece| run.push((id, piece))));
            padding.extend(places.drain(..).map(|places| (runs.len(), share.tile, places)));
            runs.push(run);
            Some(())
        });
        for (run, tile, places) in padding {
            runs[run].push(zeros.fill(graph, tile, places)?);
        }
        Ok(Some([Tensor::from_view(View::listed(runs), dtype), staged]))
    }

    /// Forgets the edges of the last compute set.
    pub(super) fn start_set(&mut self) {
        self.edges.clear();
    }

    /// An edge for `window`, in the operand's order. Its zeros are those of the first tile to ask.
    pub fn edge(
        &mut self,
        graph: &mut Graph,
        set: &mut ComputeSet,
        (zeros, tile): (&mut Zeros, TileId),
        window: &Window,
    ) -> Result<Edge> {
        if let Some(&edge) = self.edges.get(window) {
            return Ok(edge);
        }
        let (mut found, mut padding) = (Vec::new(), Vec::new());
        confine(
            self.order.nest(&window.block),
            &window.bounds,
            0,
            &mut padding,
            &mut |nest, padding| match &self.homes {
                Some(homes) => homes.locate(nest, &mut found),
                None => self.indexing.map(nest, padding, &mut |piece| {
                    self.tensor.view().map(piece, &mut |tensor, piece| {
                        found.push(RegionPiece { tensor, tile: None, piece })
                    });
                }),
            },
        );
        for places in padding {
            let (tensor, piece) = zeros.fill(graph, tile, places)?;
            found.push(RegionPiece { tensor, tile: None, piece });
        }
        let edge = set.region(self.tensor.dtype(), found);
        self.edges.insert(window.clone(), edge);
        Ok(edge)
    }
}

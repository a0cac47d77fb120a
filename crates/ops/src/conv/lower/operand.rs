//! Brings an input or the weights into a layout that the vertices can be fed from.

use std::sync::Arc;

use ipusim_codelets::conv::PADDING;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Array, ComputeSet, Edge, Graph, Init, Recipe, RegionPiece, Tensor};
use ipusim_region::{Layout, Listed, Piece, TensorId, TileId, VALUE, View};
use ipusim_vertex::{DType, Elements};
use num_integer::Integer;
use rustc_hash::FxHashMap;

use super::ragged;
use crate::conv::homes::{Contents, Cuboid, Homes, Order, id_of, settle, store};
use crate::conv::indexing::{Bound, FIELD, Indexing, Padding, RANK, confine};
use crate::regroup::{Grouping, TileChoice, regrouped_as};

/// An operand that goes to more tiles than this is put in order once, before it is sent, and not
/// by each of them (PopLibs).
const MOST_RECEIVERS_OF_A_VIEW: u64 = 7;
/// The zeros of each sign that a tile keeps to pad with. See [`PADDING`] for why there are two.
const ZEROS_ON_A_TILE: i64 = 32;
/// Most windows of an operand have fewer pieces.
const USUAL_PIECES: usize = 32;

/// A few zeros on each of some tiles.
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

    /// Puts them on the tiles, unless they are there already.
    pub fn make(&mut self, graph: &mut Graph) -> Result<()> {
        if self.tensor.is_none() {
            let zeros = self.room(graph, "zeros")?;
            let one_tile = [PADDING.into(), 0.0].map(|zero| [zero; ZEROS_ON_A_TILE as usize]);
            let one_tile = Elements::from_f64(self.dtype, one_tile.concat().into_iter());
            let mut values = Elements::zeros(self.dtype, zeros.len() as usize);
            let bytes = one_tile.as_vector().as_bytes().repeat(self.tiles.len());
            values.as_vector_mut().into_bytes().copy_from_slice(&bytes);
            graph.init(&zeros, Init::Values(Array::from_elements(zeros.shape(), values)?))?;
            graph.make_constant(&zeros)?;
            self.tensor = Some(id_of(&zeros));
        }
        Ok(())
    }

    /// Gives them room on the tiles, and the two sides of the copy that fills it from the first.
    /// PopLibs pads on a tile with a variable, which it clears in this way before each use.
    pub fn make_variable(&mut self, graph: &mut Graph) -> Result<[Tensor; 2]> {
        let mut source = Self::new(self.dtype, &self.tiles[..1]);
        source.make(graph)?;
        let zeros = self.room(graph, "padding")?;
        self.tensor = Some(id_of(&zeros));
        let first = graph.whole(source.tensor.expect("it was just made"));
        Ok([first.broadcast_to(&[self.tiles.len() as u64, first.len()])?.flatten()?, zeros])
    }

    pub fn is_made(&self) -> bool {
        self.tensor.is_some()
    }

    /// Others for the same tiles.
    pub fn another(&self) -> Self {
        Self::new(self.dtype, &self.tiles)
    }

    fn room(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let layout =
            Layout::from_runs(self.tiles.iter().map(|&tile| (tile, 2 * ZEROS_ON_A_TILE as u64)));
        graph.tensor_with_layout(graph.label(name), self.dtype, &[layout.len()], Arc::new(layout))
    }

    /// A piece of (place, index) that fills `places` from the zeros of `tile`.
    fn fill(&self, tile: TileId, Padding { places, is_spare }: Padding) -> (TensorId, Piece) {
        let run = places.run_len();
        let chunk = if run <= ZEROS_ON_A_TILE { run } else { run.gcd(&ZEROS_ON_A_TILE) };
        let piece = places.run_starts().map(|[place]| [place, 0]).with_dim(run / chunk, [chunk, 0]);
        let first =
            (2 * i64::from(tile.0 - self.tiles[0].0) + i64::from(is_spare)) * ZEROS_ON_A_TILE;
        let tensor = self.tensor.expect("zeros are made wherever there may be padding");
        (tensor, piece.with_dim(chunk, [1, 1]).shifted(VALUE, first))
    }
}

/// What a vertex reads: a block, in which whatever is out of bounds is zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PaddedCuboid {
    pub block: Cuboid,
    pub bounds: [Bound; RANK],
}

/// What a plan wants of an operand.
pub(super) struct Requirements<'a> {
    pub homes: Homes,
    /// The fewest elements that earn a tile.
    pub least: u64,
    pub tiles: &'a [TileId],
    /// The tiles that each element goes to.
    pub receivers: u64,
    /// Whether it is copied into the plan's layout even if it could be sent as it is.
    pub always_staged: bool,
    /// Where it is transposed, if it has to be.
    pub tile_choice: TileChoice<'a>,
    /// Its [`Requirements::fresh_layout`], if that is known already.
    pub layout: Option<Layout>,
}

impl Requirements<'_> {
    /// The layout for `tensor` if it has none.
    pub fn fresh_layout(&self, tensor: &Tensor, indexing: &Indexing) -> Layout {
        let vector = tensor.dtype().vector_width();
        match indexing.is_expanded() {
            true => {
                Homes::spread(self.homes.order, tensor.shape(), (vector, self.least), self.tiles)
                    .layout(&Indexing::of(tensor.shape()), tensor.shape())
            }
            false => self.homes.layout(indexing, tensor.shape()),
        }
    }
}

/// An operand that vertices can read.
pub(crate) struct ConvOperand {
    tensor: Tensor,
    indexing: Indexing,
    order: Order,
    /// Present if it is in the plan's own layout, or is about to be copied there.
    homes: Option<Homes>,
    needs_copy: bool,
    /// Whether its indexing may ask for zeros.
    grows: bool,
}

/// The edges that one compute set has for an operand.
pub(crate) type Edges = FxHashMap<PaddedCuboid, Edge>;

impl ConvOperand {
    /// An operand that is read from wherever it is.
    pub fn in_place(tensor: Tensor, indexing: Indexing, order: Order) -> Self {
        Self { tensor, indexing, order, homes: None, needs_copy: false, grows: false }
    }

    /// Lays `tensor` out if it is unmapped, and adds to `transposes` any that it needs.
    pub(super) fn prepare(
        graph: &mut Graph,
        transposes: &mut Recipe,
        tensor: &Tensor,
        indexing: Indexing,
        mut requirements: Requirements,
    ) -> Result<Self> {
        let fresh = (!graph.is_mapped(tensor)).then(|| {
            requirements
                .layout
                .take()
                .unwrap_or_else(|| requirements.fresh_layout(tensor, &indexing.fused()))
        });
        let mut homes = requirements.homes;
        let wanted = wanted_run(&indexing, homes.order);
        let is_ragged = ragged::is_ragged(&indexing, homes.order, tensor.dtype());
        let mut operand = Self::in_place(tensor.clone(), indexing.fused(), homes.order);
        let indexing = &operand.indexing;
        // An operand is stored at its real size, so one that grows is never in the plan's layout.
        let may_fit =
            !indexing.is_expanded() && homes.shape().iter().product::<u64>() == tensor.len();
        operand.grows = !may_fit;
        let mut is_ours = None;
        if let Some(layout) = fresh.map(Arc::new) {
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

        let wanted = wanted.map(|(axis, len)| Grouping::along(tensor, axis, len));
        let own = wanted.and_then(|_| Grouping::of(graph, tensor));
        let is_scattered = wanted.is_some_and(|wanted| {
            own.is_none_or(|own| own.step != wanted.step || own.len.gcd(&wanted.extent) == 1)
        });
        let is_widely_sent = requirements.receivers > MOST_RECEIVERS_OF_A_VIEW;
        if requirements.always_staged || is_widely_sent || is_scattered || is_ragged {
            if is_ragged {
                ragged::spread(&mut homes, (indexing, tensor), requirements.tiles);
            }
            if let Some(runs) = wanted.zip(own) {
                operand.tensor =
                    regrouped_as(graph, transposes, tensor, runs.into(), requirements.tile_choice)?;
            }
            (operand.homes, operand.needs_copy) = (Some(homes), true);
        }
        Ok(operand)
    }

    /// Whether a window that lies within its bounds may still hold zeros.
    pub(super) fn is_read_with_padding(&self) -> bool {
        self.grows && self.homes.is_none()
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
        if self.grows {
            zeros.make(graph)?;
        }
        let (homes, zeros, view) = (&*homes, &*zeros, self.tensor.view());
        let parts = homes.in_parts(|cells| {
            let (mut listed, mut own) = (Listed::default(), Contents::default());
            homes.each_cell(cells, &self.indexing, view, &mut |shares, cell| {
                // The copy cuts a cell into its shares, but each share has zeros from its own tile.
                if cell.zeros.is_empty() {
                    listed.push(cell.pieces.drain(..));
                    return Some(());
                }
                for share in &shares.0 {
                    own.set_to_share(cell, share);
                    let padding = own.zeros.drain(..).map(|places| zeros.fill(share.tile, places));
                    listed.push(own.pieces.drain(..).chain(padding));
                }
                Some(())
            });
            listed
        });
        Ok(Some([staged.with_view(View::listed(Listed::joined(parts))), staged]))
    }

    /// An edge for `window`, in the operand's order. Its zeros are those of the first tile to ask.
    pub fn edge(
        &self,
        (set, edges): (&mut ComputeSet, &mut Edges),
        (zeros, tile): (&Zeros, TileId),
        window: &PaddedCuboid,
    ) -> Edge {
        if let Some(&edge) = edges.get(window) {
            return edge;
        }
        let (mut found, mut padding) = (Vec::with_capacity(USUAL_PIECES), Vec::new());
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
            let (tensor, piece) = zeros.fill(tile, places);
            found.push(RegionPiece { tensor, tile: None, piece });
        }
        let edge = set.take_region(self.tensor.dtype(), &mut found);
        edges.insert(window.clone(), edge);
        edge
    }
}

/// The axis of an operand that vertices which read it in `order` want innermost, and how many of its
/// entries together.
fn wanted_run(indexing: &Indexing, order: Order) -> Option<(usize, u64)> {
    let axis = (0..FIELD).rfind(|&axis| order.grain[axis] > 1 && indexing.size(axis) > 1)?;
    let (source, len) = indexing.innermost(axis)?;
    let (grain, size) = (order.grain[axis], indexing.source_size(source));
    // If grains follow one axis from its start, only the last of them can be ragged.
    let is_one_axis = indexing.digits_of(axis) == 1 && size > grain;
    Some((source, if is_one_axis { grain } else { len.gcd(&grain).gcd(&size) }))
        .filter(|run| run.1 > 1)
}

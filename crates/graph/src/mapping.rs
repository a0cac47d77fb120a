//! Tile mappings: the forms that a user can ask for, and the choice that is left to ops.

pub(crate) mod broadcast;
mod compact;

use std::collections::BTreeMap;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::{
    Layout, LayoutError, Pattern, Piece, Split, TensorId, TileId, VALUE, bounded, first_overlap,
};
use ipusim_vertex::DType;

use crate::internal::*;
use crate::{Graph, Tensor, Tiles};

/// PopLibs' linear mapping puts no less than this on a tile.
const LINEAR_MIN_BYTES: u64 = 128;

/// Which tile holds each element of a tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Map {
    /// Row-major runs, spread evenly from the first tile of the scope, or with none from tile 0.
    Linear {
        /// Runs are multiples of this. By default it is one 64-bit vector.
        grain: Option<u64>,
        /// The fewest elements that earn a tile. By default they are 128 bytes' worth.
        min_per_tile: Option<u64>,
    },
    /// All on one tile.
    Tile(TileId),
    /// As another tensor of the same shape.
    Like(Tensor),
    /// A vector, laid out to be broadcast along all but this dimension of another tensor.
    BroadcastOf(Tensor, usize),
    /// Each view of the tensor on its tile. The last view to name an element wins.
    Explicit(Vec<(Tensor, TileId)>),
    /// Cut in row-major order into as many equal parts as there are tiles here, and each part on
    /// its tile: a tile for each element, or for each row.
    Tiles(Vec<TileId>),
}

impl Map {
    /// The linear mapping with its defaults.
    pub const LINEAR: Self = Self::Linear { grain: None, min_per_tile: None };
}

#[derive(Clone, Debug)]
pub(crate) enum Mapping {
    /// Left to the first op that cares.
    Open,
    /// Like this tensor, or broadcast along a dimension of it, once it has a layout.
    Following(Tensor, Option<usize>),
    Settled(Arc<Layout>),
}

impl Graph {
    /// Says where a tensor's elements are. Without this, the first op to use it decides.
    pub fn map(&mut self, tensor: &Tensor, map: Map) -> Result<()> {
        match &map {
            Map::Like(other) | Map::BroadcastOf(other, _) => self.check_own(other)?,
            Map::Explicit(entries) => entries.iter().try_for_each(|(x, _)| self.check_own(x))?,
            Map::Linear { .. } | Map::Tile(_) | Map::Tiles(_) => {}
        }
        self.guarded([tensor], |graph| graph.apply_map(tensor, map))
    }

    fn apply_map(&mut self, tensor: &Tensor, map: Map) -> Result<()> {
        let id = self.id_of(tensor, "a mapping")?;
        if !matches!(self.def(id).mapping, Mapping::Open) {
            return Err(diagnostic!(BadValue, "`{}` is mapped already", self.def(id).name));
        }
        let layout = match map {
            Map::Linear { grain: Some(0), .. } => {
                return Err(diagnostic!(BadValue, "a linear mapping has a grain of 0"));
            }
            Map::Linear { grain, min_per_tile } => {
                linear(self.tiles(), tensor.dtype(), tensor.len(), grain, min_per_tile)
            }
            Map::Tile(tile) => {
                Arc::new(Layout::from_runs([(self.tile(tile.0.into())?, tensor.len())]))
            }
            Map::Like(leader) => return self.follow(id, leader, None),
            Map::BroadcastOf(leader, dim) => return self.follow(id, leader, Some(dim)),
            Map::Tiles(tiles) => Arc::new(self.on_tiles(tensor, &tiles)?),
            Map::Explicit(entries) => Arc::new(self.explicit(id, &entries)?),
        };
        self.set_layout(id, layout);
        Ok(())
    }

    /// Whether every element of `tensor` has its tile.
    pub fn is_mapped(&self, tensor: &Tensor) -> bool {
        let all_mapped = |ids: Vec<TensorId>| ids.iter().all(|&id| self.def(id).layout().is_some());
        tensor.graph == self.id
            && (tensor.view().sources().is_some_and(all_mapped)
                || all_mapped(self.stored_under(tensor)))
    }

    pub(crate) fn settle_stored(&mut self, id: TensorId) {
        if self.def(id).layout().is_some() {
            return;
        }
        for open in self.leaders_of(id) {
            if matches!(self.def(open).mapping, Mapping::Open) {
                self.set_layout(open, self.default_layout(open, self.whole(open).len()));
            }
        }
    }

    /// The linear layout of `len` elements of a tensor that nothing else has a use for.
    fn default_layout(&self, id: TensorId, len: u64) -> Arc<Layout> {
        let (dtype, scope) = (self.def(id).dtype, self.def(id).scope);
        let tiles = self.in_force.op.or(scope).or(self.in_force.asked);
        let tiles = tiles.unwrap_or_else(|| self.ipus_holding(0, len.saturating_mul(dtype.size())));
        linear(tiles, dtype, len, None, None)
    }

    /// Makes a copy local, or from tile to like tile of another chip if a scope says so, unless that
    /// would heap a tensor on a few tiles.
    fn settle_copy(&mut self, [from, to]: &[Tensor; 2]) {
        let (leader, follower) = if self.is_mapped(to) { (to, from) } else { (from, to) };
        let mut stored = self.stored_under(follower).into_iter();
        let Some(open) = stored.find(|&id| self.def(id).layout().is_none()) else { return };
        self.settle(leader);
        let fullest =
            |layout: &Layout| layout.blocks().iter().map(|block| block.1).max().unwrap_or(0);
        let (mut layout, linear) = (self.layout_of(leader), self.default_layout(open, to.len()));
        if let Some((scope, span)) = self.def(open).scope.zip(Tiles::of(&layout))
            && !scope.hold(span)
        {
            let chip = |tiles: Tiles| tiles.first - tiles.first % self.machine().tiles_per_ipu();
            if !scope.hold(Tiles { first: span.first - chip(span) + chip(scope), ..span }) {
                return;
            }
            layout = Arc::new(layout.shifted(i64::from(chip(scope)) - i64::from(chip(span))));
        }
        if fullest(&layout) <= 2 * fullest(&linear) {
            self.offer_layout(follower, &layout);
        }
    }

    /// `id`, and every tensor that its mapping waits for.
    fn leaders_of(&self, id: TensorId) -> Vec<TensorId> {
        let (mut found, mut next) = (vec![id], 0);
        let mut seen = rustc_hash::FxHashSet::from_iter([id]);
        while let Some(&id) = found.get(next) {
            if let Mapping::Following(leader, _) = &self.def(id).mapping {
                found.extend(self.stored_under(leader).into_iter().filter(|&id| seen.insert(id)));
            }
            next += 1;
        }
        found
    }

    /// A tensor that is like an unmapped one passes the offer on, so that the two still agree.
    fn offer_to_stored(&mut self, mut id: TensorId, layout: &Arc<Layout>) {
        loop {
            match &self.def(id).mapping {
                Mapping::Open => return self.set_layout(id, layout.clone()),
                Mapping::Following(leader, None) => match leader.view().whole_tensor() {
                    Some(leader) => id = leader,
                    None => return,
                },
                _ => return,
            }
        }
    }

    fn follow(&mut self, id: TensorId, leader: Tensor, dim: Option<usize>) -> Result<()> {
        let (name, shape) = (&self.def(id).name, &self.def(id).shape);
        match dim {
            None if leader.shape() != shape => {
                return Err(diagnostic!(
                    BadShape,
                    "`{name}` has the shape {shape:?}, so it cannot be like {leader}"
                ));
            }
            Some(dim) if dim >= leader.rank() => {
                return Err(diagnostic!(BadValue, "{leader} has no dimension {dim}"));
            }
            Some(dim) if leader.shape()[dim] != self.whole(id).len() => {
                return Err(diagnostic!(
                    BadShape,
                    "`{name}` has the shape {shape:?}, so it cannot lie along dimension {dim} of {leader}"
                ));
            }
            _ => {}
        }
        let leaders = self.stored_under(&leader);
        let may_loop = leaders.contains(&id) || !self.def(id).followers.is_empty();
        if may_loop && leaders.iter().any(|&leader| self.leaders_of(leader).contains(&id)) {
            return Err(diagnostic!(
                BadValue,
                "the mapping of `{name}` is circular: it depends on itself"
            )
            .with_help("give one of the tensors a mapping of its own"));
        }
        self.tensors[id.index()].mapping = Mapping::Following(leader, dim);
        match self.followed_layout(id) {
            Some(layout) => self.set_layout(id, layout),
            None => leaders
                .into_iter()
                .for_each(|leader| self.tensors[leader.index()].followers.push(id)),
        }
        Ok(())
    }

    fn followed_layout(&self, id: TensorId) -> Option<Arc<Layout>> {
        match &self.def(id).mapping {
            Mapping::Following(leader, dim) if self.is_mapped(leader) => Some(match *dim {
                None => self.layout_of(leader),
                Some(dim) => self.broadcast_layout(leader, dim, self.def(id).dtype),
            }),
            _ => None,
        }
    }

    fn set_layout(&mut self, id: TensorId, layout: Arc<Layout>) {
        let mut ready = vec![(id, layout)];
        while let Some((id, layout)) = ready.pop() {
            self.tensors[id.index()].mapping = Mapping::Settled(layout);
            for follower in std::mem::take(&mut self.tensors[id.index()].followers) {
                ready.extend(self.followed_layout(follower).map(|layout| (follower, layout)));
            }
        }
    }

    fn on_tiles(&self, tensor: &Tensor, tiles: &[TileId]) -> Result<Layout> {
        let count = tiles.len() as u64;
        if !tensor.len().is_multiple_of(count) {
            return Err(diagnostic!(BadShape, "{tensor} cannot be cut evenly for {count} tiles"));
        }
        tiles.iter().try_for_each(|tile| self.tile(tile.0.into()).map(drop))?;
        let runs = tiles.chunk_by(|a, b| a == b);
        Ok(Layout::from_runs(runs.map(|run| (run[0], run.len() as u64 * (tensor.len() / count)))))
    }

    fn explicit(&self, id: TensorId, entries: &[(Tensor, TileId)]) -> Result<Layout> {
        let def = self.def(id);
        let mut claims = Vec::with_capacity(entries.len());
        for (view, tile) in entries {
            self.tile(tile.0.into())?;
            for (owner, piece) in view.view().pieces() {
                if owner != id {
                    let (own, other) = (&def.name, &self.def(owner).name);
                    return Err(diagnostic!(
                        BadValue,
                        "the mapping of `{own}` names elements of `{other}`"
                    ));
                }
                claims.push((*tile, piece.track(VALUE)));
            }
        }
        Layout::painted(self.whole(id).len(), &claims).map_err(|LayoutError::Unclaimed(index)| {
            diagnostic!(BadValue, "the mapping leaves `{}` without a tile", def.element_name(index))
                .with_help(format!(
                    "every element needs one; a first entry for all of `{}` catches the rest",
                    def.name
                ))
        })
    }
}

fn linear(
    tiles: Tiles,
    dtype: DType,
    len: u64,
    grain: Option<u64>,
    least: Option<u64>,
) -> Arc<Layout> {
    let grain = grain.unwrap_or(dtype.vector_width());
    let least = least.unwrap_or(LINEAR_MIN_BYTES / dtype.size());
    let parts = Split::new(len, grain, tiles.count.into(), least).parts();
    Arc::new(Layout::from_runs(tiles.iter().zip(parts.map(|part| part.end - part.start))))
}

#[doc(hidden)]
#[easy_ext::ext(GraphMappingExt)]
pub impl Graph {
    /// Adds a tensor with this layout.
    fn tensor_with_layout(
        &mut self,
        name: impl Into<String>,
        dtype: DType,
        shape: &[u64],
        layout: Arc<Layout>,
    ) -> Result<Tensor> {
        let tensor = self.tensor(name, dtype, shape)?;
        assert_eq!(tensor.len(), layout.len(), "a layout for another tensor");
        self.set_layout(TensorId(self.tensors.len() as u32 - 1), layout);
        Ok(tensor)
    }

    /// Adds a tensor with the type, the scale and the shape of a view, and this layout.
    fn tensor_like(
        &mut self,
        name: impl Into<String>,
        view: &Tensor,
        layout: Arc<Layout>,
    ) -> Result<Tensor> {
        let tensor = self.scaled_tensor(name, view.dtype(), view.scale().into(), view.shape())?;
        self.offer_layout(&tensor, &layout);
        Ok(tensor)
    }

    /// The default linear layout of `len` elements.
    fn linear_layout(&self, dtype: DType, len: u64) -> Arc<Layout> {
        linear(self.tiles(), dtype, len, None, None)
    }

    /// Lays out what is unmapped under `tensor` so that `tensor` has `layout`. A stored tensor
    /// of which the view does not name each element once is mapped linearly instead.
    fn offer_layout(&mut self, tensor: &Tensor, layout: &Arc<Layout>) {
        assert_eq!(tensor.len(), layout.len(), "a layout for another tensor");
        if let Some(id) = tensor.view().whole_tensor() {
            self.offer_to_stored(id, layout);
        } else if !self.is_mapped(tensor) {
            let mut shares = BTreeMap::<TensorId, Vec<_>>::new();
            let map = tensor.view().mapper();
            for (tile, piece) in layout.pieces() {
                map(piece.swapped(), &mut |id, piece| {
                    shares.entry(id).or_default().push((tile, id, piece))
                });
            }
            for (id, pieces) in shares {
                let indices: Vec<Pattern> =
                    pieces.iter().map(|(.., piece)| piece.track(VALUE)).collect();
                let named: i64 = pieces.iter().map(|(.., piece)| piece.count()).sum();
                let distinct: i64 = indices.iter().map(Pattern::count).sum();
                if self.def(id).layout().is_none()
                    && [named, distinct] == [self.whole(id).len() as i64; 2]
                    && first_overlap(&indices, indices.len(), |_, _, _| true).is_none()
                {
                    self.offer_to_stored(id, &Arc::new(compact::compact(pieces)));
                }
            }
        }
        self.settle(tensor);
    }

    /// Maps linearly whatever is unmapped under `tensor`.
    fn settle(&mut self, tensor: &Tensor) {
        self.stored_under(tensor).into_iter().for_each(|id| self.settle_stored(id));
    }

    /// Maps whatever is unmapped, unless a tensor takes too many pieces: one end of a copy as the
    /// other is, and anything else linearly.
    fn settle_all(&mut self) -> Result<()> {
        self.check_sound()?;
        for (ends, origin) in std::mem::take(&mut self.open_copies) {
            bounded(|| self.settle_copy(&ends)).map_err(|error| error.at(origin))?;
        }
        (0..self.tensors.len() as u32).map(TensorId).try_for_each(|id| {
            bounded(|| self.settle_stored(id))
                .map_err(|error| error.at(self.def(id).origin.clone()))
        })
    }

    /// A layout that keeps each element on the tile where `tensor`, which is mapped, has it, and
    /// in the same order. It is shared if `tensor` is a whole tensor.
    fn layout_of(&self, tensor: &Tensor) -> Arc<Layout> {
        if let Some(id) = tensor.view().whole_tensor() {
            return self.layout(id).clone();
        }
        let pieces = self.placement(tensor).into_iter();
        Arc::new(compact::compact(
            pieces.map(|(tile, id, piece)| (tile, id, piece.swapped())).collect(),
        ))
    }

    /// The layout of a stored tensor, which is mapped.
    fn layout(&self, tensor: TensorId) -> &Arc<Layout> {
        self.def(tensor).layout().expect("the tensor was settled first")
    }

    /// Where `tensor`, which is mapped, is kept: pieces of (position, slot).
    fn placement(&self, tensor: &Tensor) -> Vec<(TileId, TensorId, Piece)> {
        if let Some(id) = tensor.view().whole_tensor() {
            return self.layout(id).pieces().map(|(tile, piece)| (tile, id, piece)).collect();
        }
        let mut pieces = Vec::new();
        tensor.view().pieces_in(0..tensor.len(), &mut |id, piece| {
            self.layout(id).locate(piece, &mut |tile, piece| pieces.push((tile, id, piece)));
        });
        pieces
    }

    /// The stored tensors that hold the elements of `tensor`.
    fn stored_under(&self, tensor: &Tensor) -> Vec<TensorId> {
        let mut ids = Vec::from_iter(tensor.view().whole_tensor());
        if ids.is_empty() {
            tensor.view().pieces_in(0..tensor.len(), &mut |id, _| {
                if ids.last() != Some(&id) {
                    ids.push(id);
                }
            });
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

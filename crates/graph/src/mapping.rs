//! Tile mappings: the forms that a user can ask for, and the choice that is left to ops.

mod broadcast;
mod compact;

use std::collections::BTreeMap;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::{
    Layout, LayoutError, Pattern, Piece, Split, TensorId, TileId, bounded, first_overlap,
};
use ipusim_vertex::DType;

use crate::{Graph, Tensor};

/// PopLibs' linear mapping puts no less than this on a tile.
const LINEAR_MIN_BYTES: u64 = 128;

/// Which tile holds each element of a tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Map {
    /// Row-major runs, spread evenly from tile 0.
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
        let id = self.id_of(tensor, "a mapping")?;
        if !matches!(self.def(id).mapping, Mapping::Open) {
            return Err(diagnostic!(BadValue, "`{}` is mapped already", self.def(id).name));
        }
        let layout = match map {
            Map::Linear { grain: Some(0), .. } => {
                return Err(diagnostic!(BadValue, "a linear mapping has a grain of 0"));
            }
            Map::Linear { grain, min_per_tile } => {
                self.linear(tensor.dtype(), tensor.len(), grain, min_per_tile)
            }
            Map::Tile(tile) => {
                Arc::new(Layout::from_runs([(self.tile(tile.0.into())?, tensor.len())]))
            }
            Map::Like(leader) => return self.follow(id, leader, None),
            Map::BroadcastOf(leader, dim) => return self.follow(id, leader, Some(dim)),
            Map::Explicit(entries) => Arc::new(self.explicit(id, &entries)?),
        };
        self.set_layout(id, layout);
        Ok(())
    }

    /// Adds a tensor with this layout.
    #[doc(hidden)]
    pub fn tensor_with_layout(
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

    /// The default linear layout of `len` elements.
    #[doc(hidden)]
    pub fn linear_layout(&self, dtype: DType, len: u64) -> Arc<Layout> {
        self.linear(dtype, len, None, None)
    }

    /// Whether every element of `tensor` has its tile.
    pub fn is_mapped(&self, tensor: &Tensor) -> bool {
        let all_mapped = |ids: Vec<TensorId>| ids.iter().all(|&id| self.def(id).layout().is_some());
        tensor.view().sources().is_some_and(all_mapped) || all_mapped(self.stored_under(tensor))
    }

    /// Lays out what is unmapped under `tensor` so that `tensor` has `layout`. A stored tensor
    /// of which the view does not name each element once is mapped linearly instead.
    #[doc(hidden)]
    pub fn offer_layout(&mut self, tensor: &Tensor, layout: &Arc<Layout>) {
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
                    pieces.iter().map(|(.., piece)| piece.track(1)).collect();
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
    #[doc(hidden)]
    pub fn settle(&mut self, tensor: &Tensor) {
        self.stored_under(tensor).into_iter().for_each(|id| self.settle_stored(id));
    }

    /// Maps linearly whatever is unmapped, unless a tensor takes too many pieces.
    #[doc(hidden)]
    pub fn settle_all(&mut self) -> Result<()> {
        (0..self.tensors.len() as u32).map(TensorId).try_for_each(|id| {
            bounded(|| self.settle_stored(id))
                .map_err(|error| error.at(self.def(id).origin.clone()))
        })
    }

    /// A layout that keeps each element on the tile where `tensor`, which is mapped, has it, and
    /// in the same order. It is shared if `tensor` is a whole tensor.
    #[doc(hidden)]
    pub fn layout_of(&self, tensor: &Tensor) -> Arc<Layout> {
        if let Some(id) = tensor.view().whole_tensor() {
            return self.layout(id).clone();
        }
        let pieces = self.placement(tensor).into_iter();
        Arc::new(compact::compact(
            pieces.map(|(tile, id, piece)| (tile, id, piece.swapped())).collect(),
        ))
    }

    /// The layout of a stored tensor, which is mapped.
    #[doc(hidden)]
    pub fn layout(&self, tensor: TensorId) -> &Arc<Layout> {
        self.def(tensor).layout().expect("the tensor was settled first")
    }

    /// Where `tensor`, which is mapped, is kept: pieces of (position, slot).
    #[doc(hidden)]
    pub fn placement(&self, tensor: &Tensor) -> Vec<(TileId, TensorId, Piece)> {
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
    #[doc(hidden)]
    pub fn stored_under(&self, tensor: &Tensor) -> Vec<TensorId> {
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

    pub(crate) fn settle_stored(&mut self, id: TensorId) {
        if self.def(id).layout().is_some() {
            return;
        }
        for open in self.leaders_of(id) {
            if matches!(self.def(open).mapping, Mapping::Open) {
                self.set_layout(
                    open,
                    self.linear_layout(self.def(open).dtype, self.whole(open).len()),
                );
            }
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

    fn linear(
        &self,
        dtype: DType,
        len: u64,
        grain: Option<u64>,
        least: Option<u64>,
    ) -> Arc<Layout> {
        let grain = grain.unwrap_or(dtype.vector_width());
        let least = least.unwrap_or(LINEAR_MIN_BYTES / dtype.size());
        let parts = Split::new(len, grain, self.num_tiles().into(), least).parts();
        Arc::new(Layout::from_runs((0..).map(TileId).zip(parts.map(|part| part.end - part.start))))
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
                claims.push((*tile, piece.track(1)));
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

//! The tiles that ops keep to.
//!
//! The links between chips are far slower than the exchange. So an op that is given no scope works
//! on one chip: that of its operands, if they are placed. It takes more only if they lie on more, or
//! are too large for one.

use std::ops::Range;
use std::sync::atomic::Ordering;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::{Layout, TensorId, TileId};

use crate::internal::*;
use crate::{Graph, Tensor};

/// Where the ops of [`Graph::scoped`] work. The numbers are those within a replica.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// One chip.
    Ipu(u32),
    /// Consecutive chips.
    Ipus(Range<u32>),
    /// Consecutive tiles.
    Tiles(Range<u32>),
}

/// One or more consecutive tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiles {
    /// The first.
    pub first: u32,
    /// How many there are.
    pub count: u32,
}

impl Tiles {
    /// Their numbers.
    pub fn range(self) -> Range<u32> {
        self.first..self.first + self.count
    }

    /// Each in turn.
    pub fn iter(self) -> impl Iterator<Item = TileId> + Clone {
        self.range().map(TileId)
    }

    /// The one that is `place` after the first.
    pub fn at(self, place: u64) -> TileId {
        TileId(self.first + place as u32)
    }

    /// Whether all of `other` are among them.
    pub fn hold(self, other: Self) -> bool {
        self.first <= other.first && other.range().end <= self.range().end
    }

    pub(crate) fn shifted(self, tiles: i64) -> Self {
        Self { first: (i64::from(self.first) + tiles) as u32, ..self }
    }

    fn between(first: TileId, last: TileId) -> Self {
        Self { first: first.0, count: last.0 + 1 - first.0 }
    }

    /// From the first tile of a layout to its last, if it has any.
    pub fn of(layout: &Layout) -> Option<Self> {
        Some(Self::between(layout.blocks().first()?.0, layout.blocks().last()?.0))
    }

    fn joined(self, other: Self) -> Self {
        let first = self.first.min(other.first);
        Self { first, count: self.range().end.max(other.range().end) - first }
    }
}

/// The scopes that are in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct InForce {
    /// The user's.
    pub asked: Option<Tiles>,
    /// That of the op which is being built.
    pub op: Option<Tiles>,
}

impl Graph {
    /// Builds ops that keep to `scope`, which replaces any that is in force. An operand that lies
    /// outside is copied in, and a result that does is copied out. A linear mapping in a scope
    /// spreads over its tiles. Vertices that are placed by hand stay where they are put.
    pub fn scoped<T>(
        &mut self,
        scope: Scope,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.ask_for(Some(self.tiles_of(scope)?));
        let built = build(self);
        self.ask_for(outer);
        built
    }

    fn whole_ipus(&self, ipus: Range<u32>) -> Tiles {
        let each = self.machine().tiles_per_ipu();
        Tiles { first: ipus.start * each, count: ipus.len() as u32 * each }
    }

    /// One chip, or as many from `first` on as it takes for `bytes` to fill at most half their memory.
    pub(crate) fn ipus_holding(&self, first: u32, bytes: u64) -> Tiles {
        let machine = self.machine();
        let chip = u64::from(machine.tiles_per_ipu()) * machine.bytes_per_tile().0;
        let needed = bytes.div_ceil(chip.div_ceil(2));
        let ipus = self.fit.ipus.map_or(needed, u64::from).clamp(1, self.ipus().into()) as u32;
        if ipus > 1 && bytes < chip && self.fit.ipus.is_none() {
            self.notes.has_spread.store(true, Ordering::Relaxed);
        }
        let first = first.min(self.ipus() - ipus);
        self.whole_ipus(first..first + ipus)
    }

    /// Has what is unmapped under `tensor` settle in the user's scope, if there is one.
    pub(crate) fn bind_to_scope(&mut self, tensor: &Tensor) {
        if let Some(asked) = self.in_force.asked.filter(|_| !self.is_mapped(tensor)) {
            for id in self.stored_under(tensor) {
                self.tensors[id.index()].scope.get_or_insert(asked);
            }
        }
    }

    fn default_tiles(&self, operands: &[Tensor]) -> Tiles {
        let each = self.machine().tiles_per_ipu();
        let mut sized = Vec::from_iter(operands.iter().map(|x| (self.bytes_of(x), self.span(x))));
        sized.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let first = sized.iter().find_map(|&(_, span)| span).map_or(0, |span| span.first / each);
        let bytes = sized.iter().fold(0, |sum: u64, &(bytes, _)| sum.saturating_add(bytes));
        let holding = self.ipus_holding(first, bytes);
        match sized.first() {
            Some(&(_, Some(span))) => {
                holding.joined(self.whole_ipus(first..span.range().end.div_ceil(each)))
            }
            _ => holding,
        }
    }

    /// A broadcast takes no more than what it repeats.
    fn bytes_of(&self, tensor: &Tensor) -> u64 {
        let stored = |ids: Vec<TensorId>| ids.into_iter().map(|id| self.whole(id).len()).sum();
        let stored = tensor.view().sources().map_or(u64::MAX, stored);
        tensor.len().min(stored).saturating_mul(tensor.dtype().size())
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphScopeExt)]
pub impl Graph {
    /// The tiles of a scope, if the graph has them.
    fn tiles_of(&self, scope: Scope) -> Result<Tiles> {
        let (range, noun, all) = match &scope {
            &Scope::Ipu(ipu) => (ipu..ipu.saturating_add(1), "IPU", self.ipus()),
            Scope::Ipus(ipus) => (ipus.clone(), "IPU", self.ipus()),
            Scope::Tiles(tiles) => (tiles.clone(), "tile", self.num_tiles()),
        };
        let (Range { start, end }, last) = (range, all - 1);
        if start >= all || end > all {
            let owner = if self.replicas() > 1 { "a replica" } else { "the machine" };
            let lacking = start.max(end.saturating_sub(1));
            let error =
                diagnostic!(BadValue, "there is no {noun} {lacking}: {owner} has 0 to {last}");
            return Err(error.in_key("scope"));
        }
        if start >= end {
            let error = diagnostic!(BadValue, "there is no {noun} from {start} up to {end}");
            return Err(error.with_help("a scope leaves its second number out").in_key("scope"));
        }
        Ok(match scope {
            Scope::Tiles(_) => Tiles { first: start, count: end - start },
            _ => self.whole_ipus(start..end),
        })
    }

    /// Sets the user's scope, and gives the one that was in force.
    fn ask_for(&mut self, tiles: Option<Tiles>) -> Option<Tiles> {
        std::mem::replace(&mut self.in_force.asked, tiles)
    }

    /// The user's scope.
    fn asked_tiles(&self) -> Option<Tiles> {
        self.in_force.asked
    }

    /// The tiles of the op that is being built, else of the user's scope, else all.
    fn tiles(&self) -> Tiles {
        let all = Tiles { first: 0, count: self.num_tiles() };
        self.in_force.op.or(self.in_force.asked).unwrap_or(all)
    }

    /// The tiles for an op that moves its operands to where it wants them, and needs `bytes`.
    fn tiles_holding(&self, bytes: u64) -> Tiles {
        let first = self.tiles().first / self.machine().tiles_per_ipu();
        self.in_force.asked.unwrap_or_else(|| self.ipus_holding(first, bytes))
    }

    /// Whether an op is being built.
    fn is_in_op(&self) -> bool {
        self.in_force.op.is_some()
    }

    /// Builds an op of these operands on its tiles, unless it is part of another.
    fn as_op<T>(&mut self, operands: &[Tensor], build: impl FnOnce(&mut Self) -> T) -> T {
        if self.is_in_op() {
            return build(self);
        }
        operands.iter().for_each(|operand| self.bind_to_scope(operand));
        let is_given = self.in_force.asked.is_some() || self.ipus() == 1;
        self.in_force.op = Some(if is_given { self.tiles() } else { self.default_tiles(operands) });
        let built = build(self);
        self.in_force.op = None;
        built
    }

    /// From the first to the last tile that has, or is to have, any of `tensor`.
    fn span(&self, tensor: &Tensor) -> Option<Tiles> {
        let stored = tensor.view().sources().unwrap_or_else(|| self.stored_under(tensor));
        let own =
            |&id: &TensorId| self.def(id).layout().map_or(self.def(id).scope, |x| Tiles::of(x));
        let outer = stored.iter().filter_map(own).reduce(Tiles::joined)?;
        // A closer look costs as much as the view has pieces, and tells nothing new within these.
        let chip = outer.first / self.machine().tiles_per_ipu();
        let enough = self.in_force.asked.unwrap_or(self.whole_ipus(chip..chip + 1));
        if enough.hold(outer) || tensor.view().whole_tensor().is_some() || !self.is_mapped(tensor) {
            return Some(outer);
        }
        let tiles = self.placement(tensor).into_iter().map(|(tile, ..)| Tiles::between(tile, tile));
        tiles.reduce(Tiles::joined)
    }
}

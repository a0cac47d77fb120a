//! Tensors of which each tile cuts its own part into equal chunks, one of which a run picks.
//!
//! No element changes tiles, so this suits any layout.

use std::sync::Arc;

use ipusim_codelets::chunk::{CHUNK, CHUNKS, INDEX, PutChunk, TakeChunk, WHOLE};
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, Edge, Graph, Recipe, Tensor};
use ipusim_region::Layout;

use crate::spread::Spread;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Take,
    Put,
}

/// A view and a whole tensor, both mapped, of which the second is one of `chunks` chunks of the
/// first on each tile.
#[derive(Clone)]
pub(crate) struct Chunked {
    pub whole: Tensor,
    pub chunk: Tensor,
    pub chunks: u64,
}

/// Copies the chunks that the scalar `index` picks, in one step.
pub(crate) fn copy_chunks(
    graph: &mut Graph,
    way: Way,
    all: impl IntoIterator<Item = Chunked>,
    index: &Tensor,
) -> Result<()> {
    let mut recipe = Recipe::new(if way == Way::Take { "take" } else { "put" });
    for Chunked { whole, chunk, chunks } in all.into_iter().filter(|x| !x.chunk.is_empty()) {
        let (whole, dtype, index) =
            (whole.unformatted(), chunk.unformatted().dtype(), index.clone());
        let id = chunk.view().whole_tensor().expect("a chunk is a whole tensor");
        recipe.add(graph.layout(id).blocks().len(), move |graph, set| {
            let codelet = match way {
                Way::Take => CodeletRef::new(TakeChunk::new(dtype)),
                Way::Put => CodeletRef::new(PutChunk::new(dtype)),
            };
            let (spread, index) = (Spread::over(graph, &whole), set.edge(&index));
            let own = spread.operand(graph, &whole);
            for stretches in spread.tiles() {
                let tile = stretches[0].tile;
                let runs = Vec::from_iter(stretches.iter().map(|x| own.edge(set, &x.whole())));
                let chunk = Edge::slots(id, dtype, tile, 0, graph.layout(id).slots_on(tile));
                let vertex = set.vertex(&codelet, tile).edge(CHUNK, chunk).edge(INDEX, index);
                let vertex = runs.into_iter().fold(vertex, |vertex, run| vertex.edge(WHOLE, run));
                vertex.state(CHUNKS, chunks as u32).add()?;
            }
            Ok(())
        });
    }
    graph.execute_recipe(recipe)
}

/// Room for the values that a tensor had in its last few rounds, on its own tiles.
#[derive(Clone, Debug)]
pub struct Stash {
    rounds: Tensor,
    depth: u64,
    /// A whole tensor, which is mapped.
    value: Tensor,
}

impl Stash {
    /// For `depth` values of a whole tensor. It must be reserved before its first use.
    pub fn new(graph: &mut Graph, value: &Tensor, depth: u64) -> Result<Self> {
        graph.settle(value);
        let id = value.view().whole_tensor().expect("only whole tensors are stashed");
        let blocks = graph.layout(id).blocks().iter();
        let layout =
            Arc::new(Layout::from_runs(blocks.map(|&(tile, slots)| (tile, depth * slots))));
        let (name, dtype) =
            (format!("stash of {}", graph.def(id).name), value.unformatted().dtype());
        let rounds = graph.tensor_with_layout(name, dtype, &[layout.len()], layout)?;
        Ok(Self { rounds, depth, value: value.clone() })
    }

    /// All its memory.
    pub fn room(&self) -> &Tensor {
        &self.rounds
    }

    /// Keeps the value of each for the round that the u32 `round` gives.
    pub fn put(graph: &mut Graph, all: &[Self], round: &Tensor) -> Result<()> {
        copy_chunks(graph, Way::Put, all.iter().map(|one| one.beside(&one.value)), round)
    }

    /// The values that they kept for a round, in new tensors.
    pub fn take(graph: &mut Graph, all: &[Self], round: &Tensor) -> Result<Vec<Tensor>> {
        let fresh = |Self { value, .. }: &Self| {
            let name = graph.def(graph.stored_under(value)[0]).name.clone();
            graph.tensor_like(name, value, graph.layout_of(value))
        };
        let values = all.iter().map(fresh).collect::<Result<Vec<_>>>()?;
        let each = all.iter().zip(&values).map(|(one, value)| one.beside(value));
        copy_chunks(graph, Way::Take, each, round).map(|()| values)
    }

    fn beside(&self, chunk: &Tensor) -> Chunked {
        Chunked { whole: self.rounds.clone(), chunk: chunk.clone(), chunks: self.depth }
    }
}

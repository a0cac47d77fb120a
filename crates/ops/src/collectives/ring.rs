//! Collectives round a ring, which send no more than any algorithm must.
//!
//! Every tile cuts its part of the tensor into a chunk for each replica. To reduce, each chunk goes
//! once round the ring and gathers every replica's terms, to end at its owner. To gather, each goes
//! round once more from there. So a replica sends (R − 1)/R of the tensor each time, and since each
//! chunk is summed only once, all end with the same bits.
//!
//! Replicas share one program, so each works out its chunks as it runs, from its place in the ring.

use std::sync::Arc;

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Array, Graph, Init, Map as Mapping, Tensor};
use ipusim_region::Layout;
use ipusim_vertex::DType;

use crate::chunks::{Chunked, Way, copy_chunks};
use crate::reduce::reduce_together;
use crate::{Fill, Map, Op, Reduce};

/// An all-reduce whose chunks would be larger on a tile goes round for one part after another.
const MOST_CHUNK_BYTES: u64 = 8 << 10;

/// The replica at a place in the ring: up one side of the ladder of links, and down the other.
fn member(place: u32, group: u32) -> u32 {
    if 2 * place < group { 2 * place } else { 2 * (group - 1 - place) + 1 }
}

fn place_of(member: u32, group: u32) -> u32 {
    if member.is_multiple_of(2) { member / 2 } else { group - 1 - member / 2 }
}

/// The layout of a chunk of `tensor`, which is mapped, and the parts that it goes round in.
pub(super) fn cut(graph: &Graph, tensor: &Tensor, group: u32) -> (Arc<Layout>, u64) {
    let mut held = std::collections::BTreeMap::<_, u64>::new();
    for (tile, _, piece) in graph.placement(tensor) {
        *held.entry(tile).or_default() += piece.count() as u64;
    }
    let (dtype, fullest) = (tensor.dtype(), held.values().copied().max().unwrap_or(0));
    let parts = (fullest * dtype.size()).div_ceil(u64::from(group) * MOST_CHUNK_BYTES).max(1);
    let each =
        |len: u64| len.div_ceil(parts * u64::from(group)).next_multiple_of(dtype.vector_width());
    (Arc::new(Layout::from_runs(held.into_iter().map(|(tile, len)| (tile, each(len))))), parts)
}

pub(super) struct Ring {
    whole: Tensor,
    group: u32,
    parts: u64,
    /// The chunk that a replica is about to send, and the one that it has received.
    sent: Tensor,
    received: Tensor,
    /// Scalars: the replica's place, that of the owner of the chunk at hand, the first chunk of the
    /// part at hand, and the chunk at hand.
    own_place: Tensor,
    place: Tensor,
    first: Tensor,
    index: Tensor,
}

impl Ring {
    /// `whole` is mapped, and has `group` × `parts` chunks on each tile, each laid out as `chunk`.
    pub fn new(
        graph: &mut Graph,
        whole: &Tensor,
        (chunk, parts): (Arc<Layout>, u64),
        group: u32,
    ) -> Result<Self> {
        let [sent, received] = ["sent", "received"].map(|name| {
            graph.tensor_with_layout(
                graph.label(name),
                whole.dtype(),
                &[chunk.len()],
                chunk.clone(),
            )
        });
        let [own_place, place, first, index] =
            ["own_place", "place", "first", "index"].map(|name| {
                let scalar = graph.tensor(graph.label(name), DType::U32, &[])?;
                graph.map(&scalar, Mapping::Tile(chunk.blocks()[0].0)).map(|()| scalar)
            });
        let (own_place, first) = (own_place?, first?);
        let places = Vec::from_iter((0..graph.replicas()).map(|x| place_of(x % group, group)));
        graph.init(&own_place, Init::Values(Array::new(&graph.host_shape(&[]), &places)?))?;
        graph.make_constant(&own_place)?;
        graph.named("count", |graph| Fill::new(0.0).out(&first).build(graph))?;
        let (whole, sent, received) = (whole.clone(), sent?, received?);
        Ok(Self {
            whole,
            group,
            parts,
            sent,
            received,
            own_place,
            place: place?,
            first,
            index: index?,
        })
    }

    /// The chunk that a replica owns: what a reduction leaves, and a gathering starts from.
    pub fn own_chunk(&self) -> &Tensor {
        &self.sent
    }

    /// Combines the replicas' `whole`s, in place.
    pub fn all_reduce(&self, graph: &mut Graph, operation: Operation) -> Result<()> {
        let part = graph.block(|graph| {
            self.reduce(graph, operation)?;
            self.gather(graph)?;
            count(graph, [&self.first], format!("_1 + {}", self.group), &self.first)
        })?;
        graph.repeat(self.parts, part)
    }

    pub fn reduce(&self, graph: &mut Graph, operation: Operation) -> Result<()> {
        graph.named("reduce", |graph| {
            let chunk = graph.layout_of(&self.sent);
            let own = graph.tensor_like(graph.label("own"), &self.sent, chunk)?;
            self.turn(graph, &self.own_place, 1)?;
            self.copy(graph, Way::Take, &self.sent)?;
            self.go_round(graph, |graph| {
                self.copy(graph, Way::Take, &own)?;
                graph.named("combine", |graph| {
                    combine(graph, operation, [&self.received, &own], &self.sent)
                })
            })
        })
    }

    pub fn gather(&self, graph: &mut Graph) -> Result<()> {
        graph.named("gather", |graph| {
            self.turn(graph, &self.own_place, 0)?;
            self.copy(graph, Way::Put, &self.sent)?;
            self.go_round(graph, |graph| {
                self.copy(graph, Way::Put, &self.received)?;
                graph.named("keep", |graph| graph.copy(&self.received, &self.sent))
            })
        })
    }

    /// Passes each chunk on to all the other replicas in turn, which `handle` it.
    fn go_round(&self, graph: &mut Graph, handle: impl Fn(&mut Graph) -> Result<()>) -> Result<()> {
        if self.group == 1 {
            return Ok(());
        }
        let round = graph.block(|graph| {
            self.pass_on(graph)?;
            self.turn(graph, &self.place, 1)?;
            handle(graph)
        })?;
        graph.repeat((self.group - 1).into(), round)
    }

    fn pass_on(&self, graph: &mut Graph) -> Result<()> {
        let group = self.group;
        let before = |own: u32| member((place_of(own, group) + group - 1) % group, group);
        let sources = (0..graph.replicas()).map(|x| Some(x - x % group + before(x % group)));
        let sources = Vec::from_iter(sources);
        graph.named("send", |graph| {
            graph.copy_between_replicas(&self.sent, &self.received, &sources)
        })
    }

    /// Goes to the chunk of the replica that is so many places before `from`.
    fn turn(&self, graph: &mut Graph, from: &Tensor, places: u32) -> Result<()> {
        let (group, last) = (self.group, 2 * self.group - 1);
        count(graph, [from], format!("(_1 + {}) % {group}", group - places), &self.place)?;
        let member = format!("_2 + select(2 * _1 < {group}, 2 * _1, {last} - 2 * _1)");
        count(graph, [&self.place, &self.first], member, &self.index)
    }

    fn copy(&self, graph: &mut Graph, way: Way, chunk: &Tensor) -> Result<()> {
        let (whole, chunks) = (self.whole.clone(), self.parts * u64::from(self.group));
        copy_chunks(graph, way, [Chunked { whole, chunk: chunk.clone(), chunks }], &self.index)
    }
}

fn count<const N: usize>(
    graph: &mut Graph,
    of: [&Tensor; N],
    expr: String,
    out: &Tensor,
) -> Result<()> {
    graph.named("count", |graph| {
        Map::new(of.map(Tensor::clone), expr).out(out).build(graph).map(drop)
    })
}

/// The terms are partial results.
fn combine(
    graph: &mut Graph,
    operation: Operation,
    terms: [&Tensor; 2],
    out: &Tensor,
) -> Result<()> {
    let expr = match operation {
        Operation::Add | Operation::SquareAdd => "_1 + _2",
        Operation::Mul => "_1 * _2",
        Operation::LogicalAnd => "_1 && _2",
        Operation::LogicalOr => "_1 || _2",
        // These have the reduction's own rules for what is not finite.
        _ => {
            let [one, other] = terms.map(|term| term.reshape(&[1, term.len()]));
            let both = Tensor::concat(&[one?, other?], 0)?;
            return reduce_together(graph, &[Reduce::new(both, [0]).operation(operation).out(out)])
                .map(drop);
        }
    };
    Map::new(terms.map(Tensor::clone), expr).out(out).build(graph).map(drop)
}

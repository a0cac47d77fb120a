//! A plan's serial rounds, as a loop.
//!
//! As in PopLibs, the body is the convolution of one round's channels. It slices the operands that
//! have those channels, by a counter, and then puts its result in its place or adds it to the sums
//! so far. Each tile keeps its part of every round's slice, so slices and updates stay on the tile.

use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Map as Mapping, Recipe, Tensor};
use ipusim_region::{KEY, Layout, TileId, VALUE};
use ipusim_vertex::DType;

use super::{Job, Lowering, Planned, convolve, stage, tile_list};
use crate::conv::indexing::{GROUPS, INNER, OUTER};
use crate::layouts::stacked;
use crate::regroup::{Grouping, TileChoice, regrouped_as};
use crate::{Cast, DynamicSlice, DynamicUpdate, Fill, Map, Op};

/// Gives the result in its internal shape.
pub(super) fn lower(graph: &mut Graph, whole: &Planned) -> Result<Tensor> {
    let (plan, dtype) = (&whole.plan, whole.job.geometry.result_type());
    let (rounds, mut round) = (plan.serial.rounds(), whole.clone());
    let Job { geometry, operands, name, .. } = &mut round.job;
    // The axis that the rounds cut of each operand, and of the result.
    let (channels, [cuts @ .., result_cut]) = match (plan.serial.inputs > 1, plan.transform.swap) {
        (true, _) => (&mut geometry.inputs, [Some(INNER), Some(INNER), None]),
        (false, false) => (&mut geometry.outputs, [None, Some(OUTER), Some(INNER)]),
        (false, true) => (&mut geometry.batch, [Some(OUTER), None, Some(OUTER)]),
    };
    *channels /= rounds;
    *name = graph.label("round");
    let mut tables = [None, None];
    for (which, label) in ["input_slice", "weights_slice"].into_iter().enumerate() {
        let Some(axis) = cuts[which] else { continue };
        let table = by_round(&operands[which], axis, rounds)?;
        operands[which] = graph.tensor(graph.label(label), table.dtype(), &table.shape()[1..])?;
        tables[which] = Some(table);
    }

    let mut transposes = ["regroup"; 2].map(Recipe::new);
    let round_type = if result_cut.is_some() { dtype } else { plan.method.partials() };
    let mut lowering = [Lowering::new(graph, &mut transposes, &round, round_type)?];
    let (mut slices, mut in_each_round) = (Vec::new(), Vec::new());
    for ((table, slice), set) in tables.into_iter().zip(&round.job.operands).zip(transposes) {
        let Some(table) = table else {
            graph.execute_recipe(set)?;
            continue;
        };
        slices.push([sliceable(graph, &table, slice, whole)?, with_one_round(slice)?]);
        in_each_round.push(set);
    }
    stage(graph, &mut lowering, cuts.map(|cut| cut.is_none()))?;

    let result = Gathering::new(graph, whole, &lowering[0].result, result_cut)?;
    let counter = graph.tensor(graph.label("counter"), DType::U32, &[])?;
    graph.map(&counter, Mapping::Tile(TileId(whole.tiles.start)))?;
    graph.named("count", |graph| Fill::new(0.0).out(counter.clone()).build(graph))?;
    let body = graph.block(|graph| {
        for [table, slice] in slices {
            let op = DynamicSlice::new([table, counter.clone()], 1u64).out(slice);
            graph.without_plans(|graph| graph.named("slice", |graph| op.build(graph)))?;
        }
        in_each_round.into_iter().try_for_each(|set| graph.execute_recipe(set))?;
        stage(graph, &mut lowering, cuts.map(|cut| cut.is_some()))?;
        let own = convolve(graph, lowering.into())?.remove(0);
        graph.without_plans(|graph| result.take(graph, &own, &counter))?;
        let next = Map::new(vec![counter.clone()], "_1 + 1").out(counter.clone());
        graph.named("count", |graph| next.build(graph).map(drop))
    })?;
    graph.named("rounds", |graph| graph.repeat(rounds, body))?;
    result.finish(graph)
}

/// `tensor` with a leading dimension of rounds, which share out `axis`.
fn by_round(tensor: &Tensor, axis: usize, rounds: u64) -> Result<Tensor> {
    let mut shape = tensor.shape().to_vec();
    shape[axis] /= rounds;
    shape.insert(axis, rounds);
    let others = (0..shape.len()).filter(|&other| other != axis);
    tensor.reshape(&shape)?.transpose(&Vec::from_iter([axis].into_iter().chain(others)))
}

fn with_one_round(slice: &Tensor) -> Result<Tensor> {
    slice.reshape(&[&[1], slice.shape()].concat())
}

/// `table`, or a copy of it, with each round where `slice` is.
fn sliceable(graph: &mut Graph, table: &Tensor, slice: &Tensor, job: &Planned) -> Result<Tensor> {
    let layout = stacked(&graph.layout_of(slice), table.shape()[0]);
    graph.offer_layout(table, &layout);
    if lies_as(graph, table, &layout) {
        return Ok(table.clone());
    }
    let (mut set, mut source) = (Recipe::new("regroup"), table.clone());
    if let Some(runs) = Grouping::of(graph, slice).zip(Grouping::of(graph, table)) {
        let tiles = tile_list(job.tiles.clone());
        source = regrouped_as(graph, &mut set, table, runs.into(), TileChoice::Spread(&tiles))?;
    }
    graph.execute_recipe(set)?;
    let name = graph.label("sliceable");
    let copy = graph.tensor_with_layout(name, table.dtype(), table.shape(), layout)?;
    graph.named("rearrange", |graph| graph.copy(&source, &copy)).map(|()| copy)
}

/// Whether `tensor`, which is mapped, has each element in the slot that `layout` gives it.
fn lies_as(graph: &Graph, tensor: &Tensor, layout: &Arc<Layout>) -> bool {
    let (map, mut only) = (tensor.view().mapper(), None);
    layout.pieces().all(|(tile, piece)| {
        let mut agrees = true;
        map(piece.swapped(), &mut |id, piece| {
            graph.layout(id).locate(piece, &mut |own, piece| {
                agrees &= own == tile
                    && *only.get_or_insert(id) == id
                    && piece.base[KEY] == piece.base[VALUE]
                    && piece.dims.iter().all(|dim| dim.step[KEY] == dim.step[VALUE]);
            });
        });
        agrees
    })
}

/// The result, as the rounds build it up.
struct Gathering<'a> {
    job: &'a Job,
    /// In its external shape.
    result: Tensor,
    target: Target,
}

enum Target {
    /// The result by round.
    Slices(Tensor),
    /// The sums so far, in the type of the partials and the result's shape.
    Sums(Tensor),
}

impl<'a> Gathering<'a> {
    /// `own` is the result of a round: a part of the whole along `cut`, or else a term of it.
    fn new(
        graph: &mut Graph,
        whole: &'a Planned,
        own: &Tensor,
        cut: Option<usize>,
    ) -> Result<Self> {
        let (job, rounds) = (&whole.job, whole.plan.serial.rounds());
        let (dtype, shape) =
            (job.geometry.result_type(), job.external.shape(&job.geometry.shapes()[2]));
        let result = graph.tensor(&*job.name, dtype, &shape)?;
        let target = if let Some(axis) = cut {
            let internal = job.external.internal(&result, own.shape()[GROUPS])?;
            let slices = by_round(&internal, axis, rounds)?;
            graph.offer_layout(&slices, &stacked(&graph.layout_of(own), rounds));
            graph.reserve(&result);
            Target::Slices(slices)
        } else {
            let layout = graph.layout_of(&job.external.external(own)?);
            graph.offer_layout(&result, &layout);
            let sums = match own.dtype() == dtype {
                true => result.clone(),
                false => {
                    graph.tensor_with_layout(graph.label("sums"), own.dtype(), &shape, layout)?
                }
            };
            Target::Sums(graph.named("clear", |graph| Fill::new(0.0).out(sums).build(graph))?)
        };
        Ok(Self { job, result, target })
    }

    fn take(&self, graph: &mut Graph, own: &Tensor, counter: &Tensor) -> Result<Tensor> {
        match &self.target {
            Target::Slices(slices) => {
                let op =
                    DynamicUpdate::new([with_one_round(own)?, counter.clone()], slices.clone());
                graph.named("place", |graph| op.build(graph))
            }
            Target::Sums(sums) => {
                let terms = vec![sums.clone(), self.job.external.external(own)?];
                graph
                    .named("add", |graph| Map::new(terms, "_1 + _2").out(sums.clone()).build(graph))
            }
        }
    }

    fn finish(self, graph: &mut Graph) -> Result<Tensor> {
        if let Target::Sums(sums) = self.target
            && sums.dtype() != self.result.dtype()
        {
            graph.named("cast", |graph| Cast::new(sums).out(self.result.clone()).build(graph))?;
        }
        self.job.external.internal(&self.result, self.job.geometry.groups)
    }
}

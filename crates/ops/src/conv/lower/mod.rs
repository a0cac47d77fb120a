//! From plans to steps: regroup and stage the operands, convolve, and sum the partials.
//!
//! Convolutions that are lowered together share each of those steps.

mod beside;
mod operand;
mod output;
mod partition;
mod planned;
mod ragged;
mod serial;
mod sum;
mod vertices;

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Recipe, Tensor};
use ipusim_machine::Bytes;
use ipusim_region::TileId;
use ipusim_vertex::DType;

use operand::{ConvOperand, Zeros};

pub(crate) use planned::Planned;

use super::geometry::Geometry;
use super::homes::{Cuboid, Homes, Order, Shares, store, volume};
use super::indexing::RANK;
use super::plan::{Choice, Options, Pass, next_depth, note};
use super::rows::part;
use super::shapes::External;
use super::transform::Transformed;
use crate::regroup::TileChoice;
use beside::beside;
use operand::Requirements;
use partition::Partition;
use sum::Summer;
use vertices::{Convolver, Partials, Sources};

/// A convolution that is not zero, with operands of its internal shapes.
#[derive(Clone)]
pub(crate) struct Job {
    pub geometry: Geometry,
    pub options: Options,
    /// Those of 8-bit floats are plain bytes until they reach a vertex.
    pub operands: [Tensor; 2],
    /// The type and the scale of each.
    pub formats: [(DType, i8); 2],
    /// The name and the form of the result.
    pub name: String,
    pub external: External,
}

/// The consecutive tiles of a range.
pub(crate) fn tile_list(tiles: Range<u32>) -> Vec<TileId> {
    tiles.map(TileId).collect()
}

/// Adds the steps of each job on its tiles, and gives their results in internal shapes. A plan
/// with serial rounds shares its steps with no other.
pub(crate) fn lower(graph: &mut Graph, jobs: &[Planned]) -> Result<Vec<Tensor>> {
    jobs.iter().for_each(|one| graph.note_temporaries(Bytes(one.plan.bytes)));
    let results = match jobs {
        [alone] if alone.plan.serial.rounds() > 1 => {
            let padded = alone.with_padded_operands(graph)?;
            vec![alone.without_padding(serial::lower(graph, &padded)?)?]
        }
        _ => {
            assert!(jobs.iter().all(|one| one.plan.serial.rounds() == 1));
            let mut transposes = [Recipe::new("regroup")];
            let new =
                |one| Lowering::new(graph, &mut transposes, one, one.job.geometry.result_type());
            let mut lowerings: Vec<_> = jobs.iter().map(new).collect::<Result<_>>()?;
            let [transposes] = transposes;
            graph.execute_recipe(transposes)?;
            stage(graph, &mut lowerings, [true; 2])?;
            convolve(graph, lowerings)?
        }
    };
    let dilated = jobs.iter().zip(results).map(|(one, result)| {
        output::dilate(graph, &one.job.name, &result, &one.deferred, &one.asked.shapes()[2])
    });
    dilated.collect()
}

/// Adds the vertices that multiply, and the stages that sum their partials. Gives the results.
fn convolve(graph: &mut Graph, lowerings: Vec<Lowering>) -> Result<Vec<Tensor>> {
    let choices = lowerings.iter().map(|Lowering { planned, .. }| Choice {
        geometry: planned.asked.clone(),
        options: planned.job.options,
        target: planned.target,
        plan: planned.plan.clone(),
    });
    let (mut plans, mut sets) = (Some(note(choices.collect())), vec![Recipe::new("convolve")]);
    let results = lowerings.into_iter().map(|one| one.add_vertices(graph, &mut sets));
    let results = results.collect::<Result<_>>()?;
    for set in sets {
        graph.execute_recipe(set)?;
        plans.take().into_iter().for_each(|plans| graph.note_plan(plans));
    }
    Ok(results)
}

/// Copies into the plans' own layouts the operands that need it, in one step for each type.
/// `wanted` says which of a job's two operands are meant.
fn stage(graph: &mut Graph, lowerings: &mut [Lowering], wanted: [bool; 2]) -> Result<()> {
    let mut copies = Vec::new();
    for Lowering { sources, planned, .. } in lowerings {
        let on_tiles = sources.are_padded_on_tiles();
        let Sources { input, weights, zeros, .. } = sources;
        if on_tiles && !zeros.is_made() {
            copies.push(zeros.make_variable(graph)?);
        } else if input.is_read_with_padding() || weights.is_read_with_padding() {
            zeros.make(graph)?;
        }
        let zeros = if on_tiles { &mut zeros.another() } else { zeros };
        let swap = usize::from(planned.plan.transform.swap);
        if wanted[swap] {
            copies.extend(input.staging(graph, zeros, "staged_input")?);
        }
        if wanted[1 - swap] {
            copies.extend(weights.staging(graph, zeros, "staged_weights")?);
        }
    }
    copies.sort_by_key(|[from, _]| from.dtype());
    copies.chunk_by(|a, b| a[0].dtype() == b[0].dtype()).try_for_each(|copies| {
        let side = |side: usize| {
            Tensor::concat(&Vec::from_iter(copies.iter().map(|copy| copy[side].clone())), 0)
        };
        let (from, to) = (side(0)?, side(1)?);
        graph.named("rearrange", |graph| graph.copy(&from, &to))
    })
}

/// One job, or one serial round of it, whose operands and result have their layouts.
struct Lowering<'a> {
    planned: &'a Planned,
    sources: Sources,
    /// Where the results go, and their view.
    homes: Homes,
    result: Tensor,
}

/// A cell of the output.
struct Cell {
    index: [u64; RANK],
    home: Shares,
    /// The tiles that have partials of it.
    tiles: Vec<TileId>,
    block: Cuboid,
}

impl<'a> Lowering<'a> {
    /// The result is of `dtype`. `transposes` has one set for both operands, or one for each.
    fn new(
        graph: &mut Graph,
        transposes: &mut [Recipe],
        planned: &'a Planned,
        dtype: DType,
    ) -> Result<Self> {
        let (Planned { job, plan, .. }, tiles) = (planned, planned.tiles.clone());
        let (dense, last_set) = (&job.geometry, transposes.len() - 1);
        let Transformed { geometry, input, weights, output } = plan.transform.apply(dense);
        let partition = Partition::new(&geometry, plan, (tiles.start, planned.target.spans_ipus()));
        let used = tile_list(tiles.start..tiles.start + plan.splits.tiles() as u32);
        let all = tile_list(tiles);

        let (splits, pass, swap) =
            (&plan.splits, job.options.pass, usize::from(plan.transform.swap));
        let is_reshaped = !plan.transform.expand.is_empty() || !plan.transform.fold.is_empty();
        let requirements = |which: usize, homes, least, receivers| {
            // A backward pass turns the forward weights over where they are.
            let is_turned = pass == Some(Pass::TrainingBwd) && which == 1;
            let always_staged = is_reshaped || is_turned || pass == Some(Pass::TrainingWu);
            let tile_choice = if is_turned { TileChoice::Home } else { TileChoice::Spread(&all) };
            Requirements {
                homes,
                least,
                tiles: &used,
                receivers,
                always_staged,
                tile_choice,
                layout: None,
            }
        };
        let [of_input, of_weights] = [swap, 1 - swap].map(|which| &job.operands[which]);
        let (shape, weights_are_mapped) = (&dense.shapes()[2], graph.is_mapped(of_weights));
        let weight_wishes = || {
            let least = partition.weight_order().1;
            let requirements =
                requirements(1 - swap, partition.weight_homes(), least, splits.positions());
            let layout = (!weights_are_mapped)
                .then(|| requirements.fresh_layout(of_weights, &weights.fused()));
            Requirements { layout, ..requirements }
        };
        let prepare_input = || {
            let receivers = splits.outputs * splits.depth() / splits.inputs;
            let requirements =
                requirements(swap, partition.input_homes(), partition.input_order().1, receivers);
            ConvOperand::prepare(
                graph,
                &mut transposes[swap.min(last_set)],
                of_input,
                input,
                requirements,
            )
        };
        let lay_out_result = || {
            let homes = partition.output_homes(plan.method.partials().vector_width());
            let layout = output::layout(job.external, dense.result_type(), shape, &homes, &output);
            layout.map(|layout| (homes, layout.indexed()))
        };
        let operands = || beside(used.len(), prepare_input, weight_wishes);
        let (operands, result) = beside(used.len(), operands, lay_out_result)?;
        let ((input, weight_wishes), (mut homes, layout)) = (operands?, result?);
        let (input, weights) = (
            input?,
            ConvOperand::prepare(
                graph,
                &mut transposes[(1 - swap).min(last_set)],
                of_weights,
                weights,
                weight_wishes,
            )?,
        );
        let named = (&*job.name, job.external);
        let [_, result] =
            output::create(graph, named, dtype, shape, (&mut homes, layout), &output)?;
        let (zeros, method, axes) =
            (Zeros::new(of_input.dtype(), &used), plan.method, geometry.axes.len());
        let formats = [swap, 1 - swap].map(|which| job.formats[which]);
        let sources = Sources { input, weights, formats, zeros, partition, method, axes };
        Ok(Self { planned, sources, homes, result })
    }

    /// Adds its vertices to the first of `sets`, and each stage of its sum to the next.
    fn add_vertices(self, graph: &mut Graph, sets: &mut Vec<Recipe>) -> Result<Tensor> {
        let (cells, order) = (self.cells(), self.homes.order);
        let Self { planned: Planned { plan, target, .. }, sources, result, .. } = self;
        let (partials, dtype) = (plan.method.partials(), result.dtype());
        let outs = Arc::<[Shares]>::from_iter(cells.iter().map(|cell| cell.home.clone()));
        let mut depth = plan.splits.depth();
        if depth == 1 && dtype == partials {
            add_products(&mut sets[0], sources, (cells, order), outs);
            return Ok(result);
        }
        let mut sections = |name, depth| sections(graph, (name, partials), (&cells, order), depth);
        let mut arrays = sections("partials", depth)?;
        add_products(&mut sets[0], sources, (cells.clone(), order), arrays.clone());

        for stage in 1.. {
            if sets.len() == stage {
                sets.push(Recipe::new(if depth == 1 { "cast" } else { "reduce" }));
            }
            let next = next_depth(depth);
            let (sums, output) = match next {
                1 => (outs.clone(), dtype),
                _ => (sections("stage_sums", next)?, partials),
            };
            let summer = Summer::new(partials, output, *target);
            let summed = std::mem::replace(&mut arrays, sums.clone());
            sets[stage].add(sums.iter().map(|sum| sum.0.len()).sum(), move |_, set| {
                let shares: usize = sums.iter().map(|sum| sum.0.len()).sum();
                set.reserve_pieces(shares * depth.div_ceil(next) as usize);
                (0..).zip(&*sums).try_for_each(|(number, sum)| {
                    let (cell, own) = (number / next, part(depth, next, number % next));
                    let summed = own.map(|array| &summed[(cell * depth + array) as usize]);
                    summer.add(set, &Vec::from_iter(summed), sum)
                })
            });
            if next == 1 {
                break;
            }
            depth = next;
        }
        Ok(result)
    }

    fn cells(&self) -> Arc<[Cell]> {
        let partition = &self.sources.partition;
        let cells = self.homes.indices().zip(&self.homes.cells).map(|(index, home)| {
            let tiles = partition.contributors(index).map(|part| partition.tile(&part));
            Cell {
                index,
                home: home.clone(),
                tiles: tiles.collect(),
                block: self.homes.block(index),
            }
        });
        cells.filter(|cell| volume(&cell.block) > 0).collect()
    }
}

/// `depth` new arrays of partials for each cell, each over its own run of the cell's tiles.
fn sections(
    graph: &mut Graph,
    (name, dtype): (&str, DType),
    (cells, order): (&[Cell], Order),
    depth: u64,
) -> Result<Arc<[Shares]>> {
    let grain = num_integer::lcm(order.area(), dtype.vector_width());
    let mut arrays = Vec::from_iter(cells.iter().flat_map(|cell| {
        (0..depth).map(move |section| {
            let tiles = part(cell.tiles.len() as u64, depth, section);
            let tiles = &cell.tiles[tiles.start as usize..tiles.end as usize];
            Shares::new(volume(&cell.block), grain, 1, tiles)
        })
    }));
    store(graph, name, dtype, &mut arrays).map(|_| arrays.into())
}

/// `arrays` has the partials of each tile of each cell.
fn add_products(
    set: &mut Recipe,
    sources: Sources,
    (cells, order): (Arc<[Cell]>, Order),
    arrays: Arc<[Shares]>,
) {
    let dtype = sources.method.partials();
    set.add(arrays.len(), move |graph, set| {
        let (mut convolver, mut arrays) = (Convolver::new(&sources), arrays.iter());
        for Cell { index, block, .. } in &*cells {
            for (index, home) in sources.partition.contributors(*index).zip(&mut arrays) {
                convolver.add(graph, set, &index, Partials { block, order, home, dtype })?;
            }
        }
        Ok(())
    });
}

//! From plans to steps: regroup and stage the operands, convolve, and sum the partials.
//!
//! Convolutions that are lowered together share each of those steps.

mod beside;
mod operand;
mod output;
mod partition;
mod sum;
mod vertices;

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{ComputeSet, Graph, Recipe, Tensor};
use ipusim_region::TileId;
use ipusim_vertex::DType;

pub(crate) use operand::{Edges, Operand, Window, Zeros};
pub(crate) use output::{create as create_output, layout as output_layout};

use super::geometry::{Geometry, PerAxis};
use super::grouping::Venue;
use super::homes::{Block, Dealt, Homes, store, volume};
use super::indexing::{INNER, RANK};
use super::plan::{Choice, Options, Pass, Plan, Target, next_depth, note, plan};
use super::rows::part;
use super::shapes::External;
use super::transform::{Deferred, Transformed, defer_dilation};
use beside::beside;
use operand::Wishes;
use partition::Partition;
use sum::Summer;
use vertices::{Convolver, Partials, Sources};

/// A convolution that is not zero, with operands of its internal shapes.
#[derive(Clone)]
pub(crate) struct Job {
    pub geometry: Geometry,
    pub options: Options,
    pub operands: [Tensor; 2],
    /// The name and the form of the result.
    pub name: String,
    pub external: External,
}

/// The consecutive tiles of a range.
pub(crate) fn tile_list(tiles: Range<u32>) -> Vec<TileId> {
    tiles.map(TileId).collect()
}

/// Adds the steps of each job on its own tiles, and gives their results in internal shapes.
pub(crate) fn lower(graph: &mut Graph, jobs: &[(Job, Range<u32>)]) -> Result<Vec<Tensor>> {
    let mut transposes = graph.new_compute_set("regroup");
    let lowerings =
        jobs.iter().map(|(job, tiles)| Lowering::new(graph, &mut transposes, job, tiles.clone()));
    let (mut lowerings, mut sources): (Vec<_>, Vec<_>) = lowerings.collect::<Result<_>>()?;
    graph.execute(transposes)?;
    stage(graph, &mut sources)?;
    let sources = Vec::from_iter(sources.into_iter().map(Arc::new));

    for round in 0..lowerings.iter().map(|one| one.plan.serial.rounds()).max().unwrap_or(0) {
        let mut sets = vec![Recipe::new("convolve")];
        let all = lowerings.iter_mut().zip(&sources);
        for (lowering, sources) in all.filter(|(one, _)| round < one.plan.serial.rounds()) {
            lowering.round(graph, sources, &mut sets, round)?;
        }
        for (index, set) in sets.into_iter().enumerate() {
            graph.execute_recipe(set)?;
            if (round, index) == (0, 0) {
                let choices = lowerings.iter().map(|one| Choice {
                    geometry: one.job.geometry.clone(),
                    options: one.job.options,
                    target: one.target,
                    plan: one.plan.clone(),
                });
                graph.note_plan(note(choices.collect()));
            }
        }
    }
    let dilated = lowerings.iter().map(|Lowering { job, result, deferred, .. }| {
        output::dilate(graph, &job.name, result, deferred, &job.geometry.shapes()[2])
    });
    dilated.collect()
}

/// Copies into the plans' own layouts the operands that need it, in one step for each type.
fn stage(graph: &mut Graph, sources: &mut [Sources]) -> Result<()> {
    let mut copies = Vec::new();
    for sources in sources {
        if sources.are_padded() {
            sources.zeros.make(graph)?;
        }
        let Sources { input, weights, zeros, .. } = sources;
        copies.extend(input.staging(graph, zeros, "staged_input")?);
        copies.extend(weights.staging(graph, zeros, "staged_weights")?);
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

struct Lowering<'a> {
    job: &'a Job,
    plan: Arc<Plan>,
    target: Target,
    deferred: PerAxis<Deferred>,
    /// Where the results go, and their view without any deferred dilation.
    homes: Homes,
    result: Tensor,
    /// The sums so far, between rounds over the input channels.
    so_far: Option<Arc<[Dealt]>>,
}

/// A cell of the output in one round.
struct Cell {
    index: [u64; RANK],
    number: usize,
    /// The tiles that have partials of it.
    tiles: Vec<TileId>,
    block: Block,
}

impl<'a> Lowering<'a> {
    fn new(
        graph: &mut Graph,
        transposes: &mut ComputeSet,
        job: &'a Job,
        tiles: Range<u32>,
    ) -> Result<(Self, Sources)> {
        let (dense, deferred) = defer_dilation(&job.geometry);
        let target = Target::new(graph.machine(), tiles.end - tiles.start);
        let plan = plan(&dense, job.options, target).ok_or_else(|| {
            let error =
                diagnostic!(Unsupported, "that method cannot do this convolution on this machine");
            error.with_help("leave `method` out, and the planner picks one").in_key("method")
        })?;
        let Transformed { geometry, input, weights, output } = plan.transform.apply(&dense);
        let partition = Partition::new(&geometry, &plan, tiles.start);
        let used = tile_list(tiles.start..tiles.start + plan.splits.tiles() as u32);
        let all = tile_list(tiles);

        let (splits, pass, swap) =
            (&plan.splits, job.options.pass, usize::from(plan.transform.swap));
        let is_reshaped = !plan.transform.expand.is_empty() || !plan.transform.fold.is_empty();
        let wishes = |which: usize, homes, least, receivers| {
            // A backward pass turns the forward weights over where they are.
            let is_turned = pass == Some(Pass::TrainingBwd) && which == 1;
            let always_staged = is_reshaped || is_turned || pass == Some(Pass::TrainingWu);
            let venue = if is_turned { Venue::Home } else { Venue::Spread(&all) };
            Wishes { homes, least, tiles: &used, receivers, always_staged, venue, layout: None }
        };
        let [of_input, of_weights] = [swap, 1 - swap].map(|which| &job.operands[which]);
        let (shape, weights_are_mapped) = (&dense.shapes()[2], graph.is_mapped(of_weights));
        let weight_wishes = || {
            let least = partition.weight_order().1;
            let wishes = wishes(1 - swap, partition.weight_homes(), least, splits.positions());
            let layout =
                (!weights_are_mapped).then(|| wishes.fresh_layout(of_weights, &weights.fused()));
            Wishes { layout, ..wishes }
        };
        let prepare_input = || {
            let receivers = splits.outputs * splits.depth() / splits.inputs;
            let wishes =
                wishes(swap, partition.input_homes(), partition.input_order().1, receivers);
            Operand::prepare(graph, transposes, of_input, input, wishes)
        };
        let lay_out_result = || {
            let homes = partition.output_homes(plan.method.partials().vector_width());
            let layout = output::layout(job.external, dense.dtype, shape, &homes, &output);
            layout.map(|layout| (homes, layout.indexed()))
        };
        let operands = || beside(used.len(), prepare_input, weight_wishes);
        let (operands, result) = beside(used.len(), operands, lay_out_result)?;
        let ((input, weight_wishes), (mut homes, layout)) = (operands?, result?);
        let (input, weights) =
            (input?, Operand::prepare(graph, transposes, of_weights, weights, weight_wishes)?);
        let named = (&*job.name, job.external);
        let [stored, result] =
            output::create(graph, named, dense.dtype, shape, (&mut homes, layout), &output)?;
        if plan.serial.outputs > 1 {
            graph.write_undef(&stored)?;
        }
        let (zeros, method, axes) =
            (Zeros::new(dense.dtype, &used), plan.method, geometry.axes.len());
        let sources = Sources { input, weights, zeros, partition, method, axes };
        Ok((Self { job, plan, target, deferred, homes, result, so_far: None }, sources))
    }

    /// Adds one round's vertices to the first of `sets`, and each stage of its sum to the next.
    fn round(
        &mut self,
        graph: &mut Graph,
        sources: &Arc<Sources>,
        sets: &mut Vec<Recipe>,
        round: u64,
    ) -> Result<()> {
        let (serial, partials) = (self.plan.serial, self.plan.method.partials());
        let (in_round, out_round) = (round % serial.inputs, round / serial.inputs);
        let cells = self.cells(&sources.partition, out_round);
        let mut outs =
            Vec::from_iter(cells.iter().map(|cell| self.homes.cells[cell.number].clone()));
        let mut dtype = self.job.geometry.dtype;
        if in_round + 1 < serial.inputs {
            dtype = partials;
            store(graph, "sums", dtype, &mut outs)?;
        }
        let outs = Arc::<[Dealt]>::from(outs);
        let so_far = self.so_far.replace(outs.clone()).filter(|_| in_round > 0);
        let mut depth = self.plan.splits.depth();
        if depth == 1 && so_far.is_none() && dtype == partials {
            self.convolve(&mut sets[0], sources, &cells, in_round, outs);
            return Ok(());
        }
        let mut arrays = self.sections(graph, "partials", &cells, depth)?;
        self.convolve(&mut sets[0], sources, &cells, in_round, arrays.clone());

        for stage in 1.. {
            if sets.len() == stage {
                let only_casts = depth == 1 && so_far.is_none();
                sets.push(Recipe::new(if only_casts { "cast" } else { "reduce" }));
            }
            let next = next_depth(depth);
            let (sums, earlier, output) = match next {
                1 => (outs.clone(), so_far.clone(), dtype),
                _ => (self.sections(graph, "stage_sums", &cells, next)?, None, partials),
            };
            let summer = Summer::new(partials, output, self.target);
            let summed = std::mem::replace(&mut arrays, sums.clone());
            sets[stage].add(sums.iter().map(|sum| sum.0.len()).sum(), move |_, set| {
                (0..).zip(&*sums).try_for_each(|(number, sum)| {
                    let (cell, own) = (number / next, part(depth, next, number % next));
                    let summed = own.map(|array| &summed[(cell * depth + array) as usize]);
                    let earlier = earlier.iter().map(|sums| &sums[cell as usize]);
                    summer.add(set, &Vec::from_iter(earlier.chain(summed)), sum)
                })
            });
            if next == 1 {
                break;
            }
            depth = next;
        }
        Ok(())
    }

    fn cells(&self, partition: &Partition, out_round: u64) -> Arc<[Cell]> {
        let all = self.homes.indices().enumerate();
        let own = all.filter(|(_, index)| index[INNER] / self.plan.splits.outputs == out_round);
        let cells = own.map(|(number, index)| {
            let tiles = partition.contributors(index, 0).map(|part| partition.tile(&part));
            Cell { index, number, tiles: tiles.collect(), block: self.homes.block(index) }
        });
        cells.filter(|cell| volume(&cell.block) > 0).collect()
    }

    /// `depth` new arrays of partials for each cell, each over its own run of the cell's tiles.
    fn sections(
        &self,
        graph: &mut Graph,
        name: &str,
        cells: &[Cell],
        depth: u64,
    ) -> Result<Arc<[Dealt]>> {
        let dtype: DType = self.plan.method.partials();
        let grain = num_integer::lcm(self.homes.order.area(), dtype.vector_width());
        let mut arrays = Vec::from_iter(cells.iter().flat_map(|cell| {
            (0..depth).map(move |section| {
                let tiles = part(cell.tiles.len() as u64, depth, section);
                Dealt::new(
                    volume(&cell.block),
                    grain,
                    1,
                    &cell.tiles[tiles.start as usize..tiles.end as usize],
                )
            })
        }));
        store(graph, name, dtype, &mut arrays).map(|_| arrays.into())
    }

    /// `arrays` has the partials of each tile of each cell.
    fn convolve(
        &self,
        set: &mut Recipe,
        sources: &Arc<Sources>,
        cells: &Arc<[Cell]>,
        in_round: u64,
        arrays: Arc<[Dealt]>,
    ) {
        let (order, dtype) = (self.homes.order, self.plan.method.partials());
        let (sources, cells) = (sources.clone(), cells.clone());
        set.add(arrays.len(), move |graph, set| {
            let (mut convolver, mut arrays) = (Convolver::new(&sources), arrays.iter());
            for Cell { index, block, .. } in &*cells {
                for (index, home) in
                    sources.partition.contributors(*index, in_round).zip(&mut arrays)
                {
                    convolver.add(graph, set, &index, Partials { block, order, home, dtype })?;
                }
            }
            Ok(())
        });
    }
}

//! From plans to steps: regroup and stage the operands, convolve, and sum the partials.
//!
//! Convolutions that are lowered together share each of those steps.

mod operand;
mod output;
mod partition;
mod sum;
mod vertices;

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{ComputeSet, Graph, Tensor};
use ipusim_region::TileId;
use ipusim_vertex::DType;

pub(crate) use operand::{Operand, Window, Zeros};
pub(crate) use output::create as create_output;

use super::geometry::{Geometry, PerAxis};
use super::grouping::Venue;
use super::homes::{Dealt, Homes, store, volume};
use super::indexing::{INNER, RANK};
use super::plan::{Options, Pass, Plan, Target, next_depth, plan};
use super::rows::part;
use super::shapes::External;
use super::transform::{Deferred, Transformed, defer_dilation};
use operand::Wishes;
use partition::Partition;
use sum::Summer;
use vertices::{Convolver, Partials};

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
    let mut lowerings = lowerings.collect::<Result<Vec<_>>>()?;
    graph.execute(transposes)?;
    stage(graph, &mut lowerings)?;

    for round in 0..lowerings.iter().map(|one| one.plan.serial.rounds()).max().unwrap_or(0) {
        let mut sets = vec![graph.new_compute_set("convolve")];
        let mut plans = Vec::new();
        for lowering in lowerings.iter_mut().filter(|one| round < one.plan.serial.rounds()) {
            lowering.round(graph, &mut sets, round)?;
            let geometry = &lowering.job.geometry;
            plans.push(format!("{geometry}: {}", lowering.plan.describe(geometry.axes.len())));
        }
        for (index, set) in sets.into_iter().enumerate() {
            graph.execute(set)?;
            if (round, index) == (0, 0) {
                graph.note_plan(plans.join(" | "));
            }
        }
    }
    let dilated = lowerings.iter().map(|Lowering { job, result, deferred, .. }| {
        output::dilate(graph, &job.name, result, deferred, &job.geometry.shapes()[2])
    });
    dilated.collect()
}

/// Copies into the plans' own layouts the operands that need it, in one step for each type.
fn stage(graph: &mut Graph, lowerings: &mut [Lowering]) -> Result<()> {
    let mut copies = Vec::new();
    for Convolver { input, weights, zeros, .. } in
        lowerings.iter_mut().map(|one| &mut one.convolver)
    {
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
    partition: Partition,
    convolver: Convolver,
    deferred: PerAxis<Deferred>,
    /// Where the results go, and their view without any deferred dilation.
    homes: Homes,
    result: Tensor,
    /// The sums so far, between rounds over the input channels.
    so_far: Option<Vec<Dealt>>,
}

/// A cell of the output in one round.
struct Cell {
    index: [u64; RANK],
    number: usize,
    /// The tiles that have partials of it.
    tiles: Vec<TileId>,
    len: u64,
}

impl<'a> Lowering<'a> {
    fn new(
        graph: &mut Graph,
        transposes: &mut ComputeSet,
        job: &'a Job,
        tiles: Range<u32>,
    ) -> Result<Self> {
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
        let mut prepare = |which: usize, indexing, homes, least, receivers| {
            // A backward pass turns the forward weights over where they are.
            let is_turned = pass == Some(Pass::TrainingBwd) && which == 1;
            let always_staged = is_reshaped || is_turned || pass == Some(Pass::TrainingWu);
            let venue = if is_turned { Venue::Home } else { Venue::Spread(&all) };
            let wishes = Wishes { homes, least, tiles: &used, receivers, always_staged, venue };
            Operand::prepare(graph, transposes, &job.operands[which], indexing, wishes)
        };
        let input_receivers = splits.outputs * splits.depth() / splits.inputs;
        let operands = [
            prepare(
                swap,
                input,
                partition.input_homes(),
                partition.input_order().1,
                input_receivers,
            )?,
            prepare(
                1 - swap,
                weights,
                partition.weight_homes(),
                partition.weight_order().1,
                splits.positions(),
            )?,
        ];
        let convolver = Convolver::new(
            operands,
            Zeros::new(dense.dtype, &used),
            plan.method,
            geometry.axes.len(),
        );

        let mut homes = partition.output_homes(plan.method.partials().vector_width());
        let [stored, result] = output::create(
            graph,
            (&job.name, job.external),
            dense.dtype,
            &dense.shapes()[2],
            &mut homes,
            &output,
        )?;
        if plan.serial.outputs > 1 {
            graph.write_undef(&stored)?;
        }
        Ok(Self { job, plan, target, partition, convolver, deferred, homes, result, so_far: None })
    }

    /// Adds one round's vertices to the first of `sets`, and each stage of its sum to the next.
    fn round(&mut self, graph: &mut Graph, sets: &mut Vec<ComputeSet>, round: u64) -> Result<()> {
        let (serial, partials) = (self.plan.serial, self.plan.method.partials());
        let (in_round, out_round) = (round % serial.inputs, round / serial.inputs);
        let cells = self.cells(out_round);
        let mut outs =
            Vec::from_iter(cells.iter().map(|cell| self.homes.cells[cell.number].clone()));
        let mut dtype = self.job.geometry.dtype;
        if in_round + 1 < serial.inputs {
            dtype = partials;
            store(graph, "sums", dtype, &mut outs)?;
        }
        let so_far = self.so_far.replace(outs.clone()).filter(|_| in_round > 0);
        let mut depth = self.plan.splits.depth();
        if depth == 1 && so_far.is_none() && dtype == partials {
            return self.convolve(graph, &mut sets[0], &cells, in_round, &outs);
        }
        let mut arrays = self.sections(graph, "partials", &cells, depth)?;
        self.convolve(graph, &mut sets[0], &cells, in_round, &arrays)?;

        for stage in 1.. {
            if sets.len() == stage {
                sets.push(graph.new_compute_set(if depth == 1 && so_far.is_none() {
                    "cast"
                } else {
                    "reduce"
                }));
            }
            let next = next_depth(depth);
            let sums = match next {
                1 => std::mem::take(&mut outs),
                _ => self.sections(graph, "stage_sums", &cells, next)?,
            };
            let summer =
                Summer::new(partials, if next == 1 { dtype } else { partials }, &self.target);
            for (number, sum) in (0..).zip(&sums) {
                let (cell, own) = (number / next, part(depth, next, number % next));
                let summed = own.map(|array| &arrays[(cell * depth + array) as usize]);
                let earlier = so_far.iter().filter(|_| next == 1).map(|sums| &sums[cell as usize]);
                summer.add(&mut sets[stage], &Vec::from_iter(earlier.chain(summed)), sum)?;
            }
            if next == 1 {
                break;
            }
            (arrays, depth) = (sums, next);
        }
        Ok(())
    }

    fn cells(&self, out_round: u64) -> Vec<Cell> {
        let all = self.homes.indices().enumerate();
        let own = all.filter(|(_, index)| index[INNER] / self.plan.splits.outputs == out_round);
        let cells = own.map(|(number, index)| {
            let tiles =
                self.partition.contributors(index, 0).map(|part| self.partition.tile(&part));
            Cell { index, number, tiles: tiles.collect(), len: volume(&self.homes.block(index)) }
        });
        cells.filter(|cell| cell.len > 0).collect()
    }

    /// `depth` new arrays of partials for each cell, each over its own run of the cell's tiles.
    fn sections(
        &self,
        graph: &mut Graph,
        name: &str,
        cells: &[Cell],
        depth: u64,
    ) -> Result<Vec<Dealt>> {
        let dtype: DType = self.plan.method.partials();
        let grain = num_integer::lcm(self.homes.order.area(), dtype.vector_width());
        let mut arrays = Vec::from_iter(cells.iter().flat_map(|cell| {
            (0..depth).map(move |section| {
                let tiles = part(cell.tiles.len() as u64, depth, section);
                Dealt::new(
                    cell.len,
                    grain,
                    1,
                    &cell.tiles[tiles.start as usize..tiles.end as usize],
                )
            })
        }));
        store(graph, name, dtype, &mut arrays).map(|_| arrays)
    }

    /// `arrays` has the partials of each tile of each cell.
    fn convolve(
        &mut self,
        graph: &mut Graph,
        set: &mut ComputeSet,
        cells: &[Cell],
        in_round: u64,
        arrays: &[Dealt],
    ) -> Result<()> {
        self.convolver.input.start_set();
        self.convolver.weights.start_set();
        let (order, dtype, mut arrays) =
            (self.homes.order, self.plan.method.partials(), arrays.iter());
        for cell in cells {
            let block = &self.homes.block(cell.index);
            for (index, home) in self.partition.contributors(cell.index, in_round).zip(&mut arrays)
            {
                self.convolver.add(
                    graph,
                    set,
                    (&self.partition, &index),
                    Partials { block, order, home, dtype },
                )?;
            }
        }
        Ok(())
    }
}

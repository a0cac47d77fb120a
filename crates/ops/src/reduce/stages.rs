//! Which tile combines what, stage by stage.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_region::{KEY, Layout, Split, TileId};
use ipusim_vertex::DType;

use super::Method;
use super::layout::{better_column_order, local_jobs};
use super::matrix::{Job, Slab};
use super::partials::{Partials, len};
use super::sets::{Pass, Role, Sets, Stage};
use super::vertices::StageBuilder;
use super::wide;
use super::workers::{column_grain, cut_columns, without_ragged};
use crate::cast::add_cast_vertices;

/// A job of fewer elements is not worth a tile, nor a stage with fewer partials for each column.
pub(crate) const LEAST_JOB: u64 = 64;
/// A new result has this many vectors on a tile, until the tiles run out.
const VECTORS_PER_TILE: u64 = 4;

pub(super) struct Planner<'a, 'b> {
    pub method: &'a Method,
    pub place: usize,
    pub blames_layout: bool,
    pub sets: &'a mut Sets<'b>,
}

impl<'a> Planner<'a, '_> {
    /// The last dimensions of `input`, which is mapped and not empty, are those of `out`.
    pub fn reduce(&mut self, graph: &mut Graph, input: &Tensor, out: &Tensor) -> Result<()> {
        let (columns, operation) = (out.len(), self.method.operation);
        let seed = [input.shape(), out.shape(), &[operation as u64, self.place as u64]].concat();
        let (input, out) = match better_column_order(graph, input, columns) {
            Some(order) => {
                (order.apply(input, input.len() / columns)?, order.apply(out, 1)?.flatten()?)
            }
            None => (input.clone(), out.flatten()?),
        };
        let jobs = local_jobs(graph, &input, columns)?;
        if jobs.iter().map(|job| job.matrix.columns).sum::<u64>() == columns {
            return self.tile_local(graph, input.dtype(), jobs, &out);
        }

        let mut unreduced = None;
        let mut partials = if jobs.iter().all(|job| job.matrix.rows == 1) {
            unreduced = Some(&input);
            Partials::of_jobs(input.dtype(), operation, jobs)
        } else {
            let jobs = cut_columns(graph, jobs, column_grain(operation, input.dtype()), true);
            self.partial_stage(graph, Stage::OnTile, input.dtype(), operation, jobs)?
        };
        for number in 1.. {
            let is_ready = is_ready(graph, &partials, columns);
            let parts = match is_ready {
                true => final_parts(graph, &partials, &out),
                false => intermediate_parts(graph, &partials, columns),
            };
            let is_wide = wide::is_needed(graph, &partials, parts);
            let stage = if is_ready && !is_wide { Stage::Final } else { Stage::Between(number) };
            if partials.should_widen() {
                partials = self.widen(graph, stage, partials, unreduced, columns)?;
            }
            if stage == Stage::Final {
                break;
            }
            let start = stable_hash(seed.iter().copied().chain([number.into()]));
            let (dtype, operation) = (partials.dtype, partials.operation);
            let jobs = match is_wide {
                true => wide::jobs(graph, partials, columns),
                false => intermediate_jobs(graph, &partials, columns, start),
            };
            partials = self.partial_stage(graph, stage, dtype, operation, jobs)?;
            unreduced = None;
        }
        let jobs = final_jobs(graph, &partials, &out);
        self.builder(Stage::Final, partials.dtype, partials.operation)
            .build(graph, self.sets, jobs, Some(&out))
            .map(drop)
    }

    /// No column spans tiles, so each is combined where it is.
    fn tile_local(
        &mut self,
        graph: &mut Graph,
        dtype: DType,
        jobs: Vec<Job>,
        out: &Tensor,
    ) -> Result<()> {
        let unit = graph.machine().store_unit_len(out.dtype());
        let one_each =
            jobs.len() as u64 == out.len() && jobs.array_windows().all(|[a, b]| a.tile != b.tile);
        let is_subword = unit > 1 && out.len() > 1 && one_each;
        if !graph.is_mapped(out) {
            let mut runs: Vec<&Job> = jobs.iter().collect();
            runs.sort_unstable_by_key(|job| job.first_column);
            // Whole store units go to the tile that computes the first of their elements.
            let group = if is_subword { unit as usize } else { 1 };
            let runs = runs
                .chunks(group)
                .map(|jobs| (jobs[0].tile, jobs.iter().map(|job| job.matrix.columns).sum()));
            graph.offer_layout(out, &Arc::new(Layout::from_runs(runs)));
        } else if is_subword && self.blames_layout {
            let name = &graph.def(graph.stored_under(out)[0]).name;
            let (dtype, bytes) = (out.dtype(), graph.machine().atomic_store_bytes());
            let warning = diagnostic!(SubwordWrite, "each of {} tiles makes one {dtype} of `{name}`, less than a {bytes}-byte store unit", out.len())
                .with_note("the values are right, and any staging that they need is charged")
                .with_help("let the reduction create its output, which it lays out in whole store units");
            graph.warn(warning.in_key("out"));
        }
        let operation = self.method.operation;
        let jobs = cut_columns(graph, jobs, column_grain(operation, dtype), true);
        self.builder(Stage::OnTile, dtype, operation)
            .build(graph, self.sets, jobs, Some(out))
            .map(drop)
    }

    fn partial_stage(
        &mut self,
        graph: &mut Graph,
        stage: Stage,
        dtype: DType,
        operation: Operation,
        jobs: Vec<Job>,
    ) -> Result<Partials> {
        let slabs = self.builder(stage, dtype, operation).build(graph, self.sets, jobs, None)?;
        Ok(Partials::new(self.method.partials, operation.on_partials(), slabs))
    }

    /// Casts the partials to f32 where they are. They are the input, if that is `unreduced`.
    fn widen(
        &mut self,
        graph: &mut Graph,
        stage: Stage,
        partials: Partials,
        unreduced: Option<&Tensor>,
        columns: u64,
    ) -> Result<Partials> {
        let role = Role(stage, Pass::Widen);
        let set = self.sets.get(graph, role);
        let mut widened = |graph: &mut Graph, narrow: &Tensor| {
            let wide = graph.tensor_with_layout(
                graph.label(&role.name()),
                DType::F32,
                narrow.shape(),
                graph.layout_of(narrow),
            )?;
            add_cast_vertices(graph, set, narrow, &wide).map(|()| wide)
        };
        if let Some(input) = unreduced {
            let wide = widened(graph, input)?;
            return Ok(Partials::of_jobs(
                DType::F32,
                partials.operation,
                local_jobs(graph, &wide, columns)?,
            ));
        }
        let mut slabs: Vec<Slab> =
            partials.holdings.into_iter().flat_map(|holding| holding.slabs).collect();
        for narrow in BTreeSet::from_iter(slabs.iter().map(|slab| slab.tensor)) {
            let wide = widened(graph, &graph.whole(narrow))?;
            let wide = graph.stored_under(&wide)[0];
            slabs
                .iter_mut()
                .filter(|slab| slab.tensor == narrow)
                .for_each(|slab| slab.tensor = wide);
        }
        Ok(Partials::new(DType::F32, partials.operation, slabs))
    }

    fn builder(&self, stage: Stage, input: DType, operation: Operation) -> StageBuilder<'a> {
        StageBuilder { method: self.method, stage, input, operation }
    }
}

/// Whether one more stage would cost more than it saves.
fn is_ready(graph: &Graph, partials: &Partials, columns: u64) -> bool {
    let used = BTreeSet::from_iter(partials.holdings.iter().map(|holding| holding.tile)).len();
    partials.count() <= LEAST_JOB * columns
        || is_shallow(partials.depth(), used as u64, graph.tiles().count)
}

/// Whether so many partials of a column, on so many of the tiles, need only the final stage.
pub(crate) fn is_shallow(depth: u64, used: u64, tiles: u32) -> bool {
    depth * depth < 4 * u64::from(tiles) && 4 * used > 3 * u64::from(tiles)
}

/// How a stage between the first and the last cuts the columns.
fn intermediate_parts(graph: &Graph, partials: &Partials, columns: u64) -> Split {
    let grain = column_grain(partials.operation, partials.dtype);
    let narrowest = partials.ranges.iter().map(|(range, _)| len(range)).min().unwrap_or(1);
    let least = grain * (narrowest / grain / (partials.count() / columns).isqrt()).max(1);
    Split::new(columns, grain, graph.tiles().count.into(), least)
}

/// Jobs of about equal size, on consecutive tiles from `start` on.
fn intermediate_jobs(graph: &Graph, partials: &Partials, columns: u64, start: u64) -> Vec<Job> {
    let (tiles, count) = (u64::from(graph.tiles().count), partials.count());
    let first_holder = partials.holdings[0].tile.0.saturating_sub(graph.tiles().first);
    let mut next = if columns == 1 { first_holder.into() } else { start % tiles };

    let mut jobs = Vec::new();
    for (range, sources) in
        intermediate_parts(graph, partials, columns).parts().flat_map(|part| partials.cut(part))
    {
        let (rows, elements) = (sources.len() as u64, sources.len() as u64 * len(&range));
        let groups =
            (elements / (count / tiles).max(1)).min(elements / LEAST_JOB).min(rows / 2).max(1);
        for sources in sources.chunks(rows.div_ceil(groups).max(2) as usize) {
            jobs.push(partials.job(graph.tiles().at(next % tiles), &range, sources));
            next += 1;
        }
    }
    jobs.sort_by_key(|job| job.tile);
    without_ragged(jobs, partials.dtype)
}

/// About how the last stage cuts the columns: into a part for each worker that gets any.
fn final_parts(graph: &Graph, partials: &Partials, out: &Tensor) -> Split {
    let workers = u64::from(graph.tiles().count) * u64::from(graph.machine().workers());
    Split::new(out.len(), column_grain(partials.operation, partials.dtype), workers, 1)
}

/// Maps `out` if it is not mapped, and gives the jobs that make it.
fn final_jobs(graph: &mut Graph, partials: &Partials, out: &Tensor) -> Vec<Job> {
    let vector = partials.dtype.vector_width();
    let grain = vector.max(graph.machine().store_unit_len(out.dtype()));
    let spread =
        Split::new(out.len(), grain, graph.tiles().count.into(), VECTORS_PER_TILE * vector);
    let spread: Vec<(TileId, Range<u64>)> = graph.tiles().iter().zip(spread.parts()).collect();
    let homes = if graph.is_mapped(out) {
        homes_in_place(graph, partials, out).unwrap_or(spread)
    } else {
        graph.offer_layout(
            out,
            &Arc::new(Layout::from_runs(spread.iter().map(|(tile, part)| (*tile, len(part))))),
        );
        spread
    };
    let jobs = homes.into_iter().flat_map(|(tile, columns)| {
        partials.cut(columns).map(move |(range, sources)| partials.job(tile, &range, sources))
    });
    let grain = column_grain(partials.operation, partials.dtype);
    without_ragged(cut_columns(graph, jobs.collect(), grain, false), partials.dtype)
}

/// The columns of `out` on each tile, if making them there is likely to be quicker than making them
/// evenly over the tiles and sending them home.
fn homes_in_place(
    graph: &Graph,
    partials: &Partials,
    out: &Tensor,
) -> Option<Vec<(TileId, Range<u64>)>> {
    let machine = graph.machine();
    let mut placed = graph.placement(out);
    placed.sort_by_key(|&(tile, ..)| tile);
    let on_tiles = placed
        .chunk_by(|a, b| a.0 == b.0)
        .map(|pieces| pieces.iter().map(|(.., piece)| piece.count() as u64).sum::<u64>());
    let (fullest, depth) = (on_tiles.max()?, partials.depth());
    let even = 8 * out.len().div_ceil(8 * u64::from(graph.tiles().count));
    let sending = |elements: u64| {
        (elements * partials.dtype.size()) as f64 / machine.exchange_bytes_per_cycle().0 as f64
    };
    let combining =
        |elements: u64| (depth * elements.div_ceil(partials.dtype.vector_width())) as f64;
    let further_sync = machine.superstep_overhead().0 as f64;
    // Both ways pay for one sync, and for moving the fullest tile's results.
    if combining(fullest) >= sending(even * depth) + combining(even) + further_sync {
        return None;
    }
    let mut homes = Vec::new();
    for (tile, _, piece) in placed {
        let columns = piece.track(KEY);
        let run = columns.run_len() as u64;
        columns
            .run_starts()
            .for_each(&mut |[start]| homes.push((tile, start as u64..start as u64 + run)));
    }
    homes.sort_unstable_by_key(|(tile, columns)| (*tile, columns.start));
    Some(homes)
}

/// FNV-1a, folded so that its low bits depend on all the input.
fn stable_hash(words: impl Iterator<Item = u64>) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    words.for_each(|word| hasher.write(&word.to_le_bytes()));
    let hash = hasher.finish();
    hash ^ (hash >> 32)
}

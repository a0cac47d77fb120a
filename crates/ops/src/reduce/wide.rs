//! A stage for partials that the usual ones would gather in millions of tiny pieces.
//!
//! When each of many tiles holds less than a row, nearly every column has another set of holders.
//! The usual stages then make each column a job, with one element from each of thousands of tiles.
//! Here the parts of neighbouring tiles are joined into whole rows, and a job takes many columns of
//! a few of those. Its results are in step, so the stages after it have few pieces too.

use std::ops::Range;

use ipusim_graph::Graph;
use ipusim_graph::internal::*;
use ipusim_region::Split;
use ipusim_vertex::DType;

use super::matrix::Job;
use super::partials::{Partials, len};
use super::workers::{column_grain, ragged_columns, without_ragged};

/// A usual stage may have this many pieces, which take about a gigabyte of the host.
const MOST_PIECES: u64 = 3_000_000;
/// A wide stage has about this many, unless its jobs would have fewer rows than the second figure.
const PIECES: u64 = 1 << 18;
const LEAST_ROWS: u64 = 8;

fn most_rows(graph: &Graph) -> u64 {
    (PIECES / u64::from(graph.tiles().count)).max(LEAST_ROWS)
}

/// Whether to use it in place of a stage that would cut the columns into these `parts`.
pub(super) fn is_needed(graph: &Graph, partials: &Partials, parts: Split) -> bool {
    let dtype = if partials.should_widen() { DType::F32 } else { partials.dtype };
    let pieces = |(range, depth): (Range<u64>, u64)| {
        let ragged = ragged_columns(dtype, depth, len(&range));
        depth * (ragged + u64::from(ragged < len(&range)))
    };
    let pieces = parts.parts().flat_map(|part| partials.depths(part)).map(pieces);
    partials.depth() > most_rows(graph) && pieces.sum::<u64>() > MOST_PIECES
}

/// Jobs of about equal size, in order of tile, each near the tiles that it reads.
pub(super) fn jobs(graph: &Graph, partials: Partials, columns: u64) -> Vec<Job> {
    let (tiles, most_rows) = (graph.tiles(), most_rows(graph));
    let partials = partials.stitched();
    let groups = partials.depth().div_ceil(most_rows);
    let grain = column_grain(partials.operation, partials.dtype);
    let parts = Split::new(columns, grain, (u64::from(tiles.count) / groups).max(1), 1);

    let mut jobs = Vec::new();
    for (range, sources) in parts.parts().flat_map(|part| partials.cut(part)) {
        let groups = sources.len().div_ceil(most_rows as usize);
        for sources in sources.chunks(sources.len().div_ceil(groups)) {
            jobs.push(partials.job(partials.holdings[sources[0]].tile, &range, sources));
        }
    }
    jobs.sort_by_key(|job| job.tile);
    let count = jobs.len() as u64;
    for (number, job) in (0..).zip(&mut jobs) {
        job.tile = tiles.at(number * u64::from(tiles.count) / count);
    }
    without_ragged(jobs, partials.dtype)
}

//! The partial results that are left on the tiles between two stages.

use std::ops::Range;

use ipusim_codelets::reduce::Operation;
use ipusim_region::TileId;
use ipusim_vertex::DType;

use super::layout::overlay;
use super::matrix::{COLUMN, Job, Matrix, ROW, Slab};
use super::workers::MANY_ROWS;

/// One partial result for each of a range of columns, all on one tile.
pub(super) struct Holding {
    pub tile: TileId,
    columns: Range<u64>,
    /// One row, in order of column, which counts from the reduction's first.
    pub slabs: Vec<Slab>,
}

/// What is left to combine.
pub(super) struct Partials {
    pub dtype: DType,
    pub operation: Operation,
    pub holdings: Vec<Holding>,
    /// Each range of columns that the same holdings have, with those.
    pub ranges: Vec<(Range<u64>, Vec<usize>)>,
}

impl Partials {
    /// `slabs` each have one row. Those of a holding come one after another, in order of column.
    pub fn new(dtype: DType, operation: Operation, slabs: impl IntoIterator<Item = Slab>) -> Self {
        let mut holdings = Vec::<Holding>::new();
        for slab in slabs {
            match holdings
                .last_mut()
                .filter(|last| last.tile == slab.tile && last.columns.end == slab.columns().start)
            {
                Some(last) => {
                    last.columns.end = slab.columns().end;
                    last.slabs.push(slab);
                }
                None => holdings.push(Holding {
                    tile: slab.tile,
                    columns: slab.columns(),
                    slabs: vec![slab],
                }),
            }
        }
        let ranges = overlay(holdings.iter().map(|holding| holding.columns.clone()));
        Self { dtype, operation, holdings, ranges }
    }

    /// The input itself, when no tile has two elements of a column.
    pub fn of_jobs(dtype: DType, operation: Operation, jobs: Vec<Job>) -> Self {
        let slabs = jobs.into_iter().flat_map(|job| {
            let shift = job.first_column as i64;
            job.matrix
                .slabs
                .into_iter()
                .map(move |slab| slab.with(slab.nest.clone().shifted(COLUMN, shift)))
        });
        Self::new(dtype, operation, slabs)
    }

    pub fn count(&self) -> u64 {
        self.holdings.iter().map(|holding| len(&holding.columns)).sum()
    }

    /// The most that any column has.
    pub fn depth(&self) -> u64 {
        self.ranges.iter().map(|(_, sources)| sources.len() as u64).max().unwrap_or(0)
    }

    /// Half a word cannot be exchanged without a copy at the other end, and only the general vertex
    /// takes part of a vector. PopLibs widens lone partials of a sum; here any ragged ones are
    /// widened too, if a column has many.
    pub fn should_widen(&self) -> bool {
        let is_exact = matches!(self.operation, Operation::Min | Operation::Max);
        let (is_deep, vector) = (self.depth() >= MANY_ROWS, self.dtype.vector_width());
        // Partials that workers made singly lie apart, even if their columns follow each other.
        let is_ragged = |holding: &Holding| {
            !len(&holding.columns).is_multiple_of(vector)
                || holding.slabs.iter().any(|slab| len(&slab.columns()) % 2 == 1)
        };
        let needs_it =
            |holding: &Holding| len(&holding.columns) == 1 || is_deep && is_ragged(holding);
        self.dtype == DType::F16
            && (self.operation.is_sum() || is_exact && is_deep)
            && self.holdings.iter().any(needs_it)
    }

    /// The parts of `columns` that have one set of sources each.
    pub fn cut(&self, columns: Range<u64>) -> impl Iterator<Item = (Range<u64>, &[usize])> {
        let first = self.ranges.partition_point(|(range, _)| range.end <= columns.start);
        let touching =
            self.ranges[first..].iter().take_while(move |(range, _)| range.start < columns.end);
        touching.map(move |(range, sources)| {
            (range.start.max(columns.start)..range.end.min(columns.end), &sources[..])
        })
    }

    /// A job with a row from each of `sources`.
    pub fn job(&self, tile: TileId, columns: &Range<u64>, sources: &[usize]) -> Job {
        let mut slabs = Vec::with_capacity(sources.len());
        for (row, &source) in sources.iter().enumerate() {
            let all = &self.holdings[source].slabs;
            let first = all.partition_point(|slab| slab.columns().end <= columns.start);
            for slab in all[first..].iter().take_while(|slab| slab.columns().start < columns.end) {
                slab.clip(COLUMN, columns, &mut |slab| {
                    slabs.push(slab.with(slab.nest.clone().shifted(ROW, row as i64)))
                });
            }
        }
        let matrix = Matrix {
            rows: sources.len() as u64,
            columns: len(columns),
            inner: 1,
            is_solid: false,
            slabs,
        };
        Job { tile, first_column: columns.start, matrix }
    }
}

pub(super) fn len(range: &Range<u64>) -> u64 {
    range.end - range.start
}

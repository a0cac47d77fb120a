//! The partial results that are left on the tiles between two stages.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use ipusim_codelets::reduce::Operation;
use ipusim_region::TileId;
use ipusim_vertex::DType;

use super::layout::overlay;
use super::matrix::{COLUMN, Job, Matrix, ROW, Slab};
use super::workers::MANY_ROWS;

/// One partial result for each of a range of columns: on one tile, or once they are stitched from
/// that tile on.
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
    /// Each range of columns that the same holdings have, with their number.
    pub ranges: Vec<(Range<u64>, u64)>,
    /// Those holdings, which may be too many to list.
    sources: OnceCell<Vec<Vec<usize>>>,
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
        Self::of_holdings(dtype, operation, holdings)
    }

    fn of_holdings(dtype: DType, operation: Operation, holdings: Vec<Holding>) -> Self {
        let ends = holdings.iter().flat_map(|x| [(x.columns.start, 1), (x.columns.end, -1)]);
        let mut ends = Vec::from_iter(ends);
        ends.sort_unstable();
        let (mut ranges, mut start, mut depth) = (Vec::new(), 0, 0i64);
        for (column, change) in ends {
            if column > start && depth > 0 {
                ranges.push((start..column, depth as u64));
            }
            (start, depth) = (column, depth + change);
        }
        Self { dtype, operation, holdings, ranges, sources: OnceCell::new() }
    }

    /// The same, with each holding joined to one that starts where it ends, if there is one.
    pub fn stitched(mut self) -> Self {
        self.holdings.sort_by_key(|holding| (holding.columns.start, holding.tile));
        let mut rows = Vec::<Holding>::new();
        let mut by_end = BTreeMap::<u64, VecDeque<usize>>::new();
        for mut holding in self.holdings {
            let (start, end) = (holding.columns.start, holding.columns.end);
            let row = match by_end.get_mut(&start).and_then(VecDeque::pop_front) {
                Some(row) => {
                    rows[row].columns.end = end;
                    rows[row].slabs.append(&mut holding.slabs);
                    row
                }
                None => {
                    rows.push(holding);
                    rows.len() - 1
                }
            };
            by_end.entry(end).or_default().push_back(row);
        }
        rows.sort_by_key(|row| row.tile);
        Self::of_holdings(self.dtype, self.operation, rows)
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
        self.ranges.iter().map(|&(_, depth)| depth).max().unwrap_or(0)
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

    /// The parts of `columns` that have one set of sources each, with the number of those.
    pub fn depths(&self, columns: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> {
        self.ranges_in(columns).map(|(part, place)| (part, self.ranges[place].1))
    }

    /// The same, with the sources themselves.
    pub fn cut(&self, columns: Range<u64>) -> impl Iterator<Item = (Range<u64>, &[usize])> {
        let sources = self.sources.get_or_init(|| {
            let ranges = overlay(self.holdings.iter().map(|holding| holding.columns.clone()));
            ranges.into_iter().map(|(_, sources)| sources).collect()
        });
        self.ranges_in(columns).map(|(part, place)| (part, &sources[place][..]))
    }

    fn ranges_in(&self, columns: Range<u64>) -> impl Iterator<Item = (Range<u64>, usize)> {
        let first = self.ranges.partition_point(|(range, _)| range.end <= columns.start);
        let later = self.ranges[first..].iter().map(|(range, _)| range).zip(first..);
        later.take_while(move |(range, _)| range.start < columns.end).map(move |(range, place)| {
            (range.start.max(columns.start)..range.end.min(columns.end), place)
        })
    }

    /// A job with a row from each of `sources`.
    pub fn job(&self, tile: TileId, columns: &Range<u64>, sources: &[usize]) -> Job {
        let mut slabs = Vec::with_capacity(sources.len());
        for (row, &source) in sources.iter().enumerate() {
            let all = &self.holdings[source].slabs;
            let first = all.partition_point(|slab| slab.columns().end <= columns.start);
            for slab in all[first..].iter().take_while(|slab| slab.columns().start < columns.end) {
                slab.clip(COLUMN, columns, &mut |mut slab| {
                    slab.nest.base[ROW] += row as i64;
                    slabs.push(slab);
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

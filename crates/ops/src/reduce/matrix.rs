//! Rows and columns of stored elements, and the edges by which a vertex reads them.

use std::ops::Range;

use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Edge, RegionPiece};
use ipusim_region::{Nest, TensorId, TileId};
use ipusim_vertex::DType;

pub(super) const SLOT: usize = 0;
pub(super) const COLUMN: usize = 1;
pub(super) const ROW: usize = 2;

/// A strided part of a matrix, in one tensor on one tile.
#[derive(Clone, Debug)]
pub(super) struct Slab {
    pub tensor: TensorId,
    pub tile: TileId,
    /// Steps through [`SLOT`], [`COLUMN`] and [`ROW`].
    pub nest: Nest<3>,
}

impl Slab {
    /// Whole rows that start `stride` slots apart.
    pub fn rows(
        tensor: TensorId,
        tile: TileId,
        slot: u64,
        rows: u64,
        columns: u64,
        stride: u64,
    ) -> Self {
        let nest = Nest::point([slot as i64, 0, 0])
            .with_dim(rows as i64, [stride as i64, 0, 1])
            .with_dim(columns as i64, [1, 1, 0]);
        Self { tensor, tile, nest }
    }

    pub fn columns(&self) -> Range<u64> {
        let bounds = self.nest.bounds(COLUMN);
        bounds.start as u64..bounds.end as u64
    }

    /// Emits what lies in `range` of a track, which then counts from the start of the range.
    pub fn clip(&self, track: usize, range: &Range<u64>, emit: &mut dyn FnMut(Self)) {
        self.nest.clip(track, range.start as i64..range.end as i64, &mut |nest| {
            emit(self.with(nest.shifted(track, -(range.start as i64))));
        });
    }

    pub fn with(&self, nest: Nest<3>) -> Self {
        Self { tensor: self.tensor, tile: self.tile, nest }
    }
}

/// The input of a job: each column is combined into one result.
#[derive(Clone, Debug)]
pub(super) struct Matrix {
    pub rows: u64,
    pub columns: u64,
    /// So many consecutive rows of a column are adjacent in memory, with the next column after
    /// them, or are gathered so.
    pub inner: u64,
    /// Whether a vertex may read the slots between the elements: they are the input's too.
    pub is_solid: bool,
    pub slabs: Vec<Slab>,
}

impl Matrix {
    pub fn of_rows(slab: Slab, rows: u64, columns: u64) -> Self {
        Self { rows, columns, inner: 1, is_solid: false, slabs: vec![slab] }
    }

    pub fn some_columns(&self, range: Range<u64>) -> Self {
        Self { columns: range.end - range.start, ..self.clipped(COLUMN, range) }
    }

    pub fn some_rows(&self, range: Range<u64>) -> Self {
        Self { rows: range.end - range.start, ..self.clipped(ROW, range) }
    }

    /// Each run of `inner` rows becomes that many columns.
    pub fn with_runs_as_columns(&self) -> Self {
        let (inner, mut slabs) = (self.inner as i64, Vec::new());
        for slab in &self.slabs {
            slab.nest.clone().align(ROW, inner, &mut |nest| {
                slabs.push(slab.with(
                    nest.map(|[slot, column, row]| {
                        [slot, column * inner + row % inner, row / inner]
                    }),
                ));
            });
        }
        Self {
            rows: self.rows / self.inner,
            columns: self.columns * self.inner,
            inner: 1,
            is_solid: self.is_solid,
            slabs,
        }
    }

    /// Puts the columns of `other`, which has as many rows, after its own.
    pub fn append(&mut self, mut other: Self) {
        let shift = self.columns as i64;
        other.slabs.iter_mut().for_each(|slab| slab.nest.base[COLUMN] += shift);
        self.slabs.append(&mut other.slabs);
        self.columns += other.columns;
        self.is_solid = false;
    }

    /// One row after another.
    pub fn by_rows(&self, set: &mut ComputeSet, dtype: DType) -> Edge {
        self.edge(set, dtype, [1, self.columns as i64])
    }

    /// One column after another.
    pub fn by_columns(&self, set: &mut ComputeSet, dtype: DType) -> Edge {
        self.edge(set, dtype, [self.rows as i64, 1])
    }

    /// The tensor, the first slot and the stride, if it is whole rows a stride apart on `tile`.
    pub fn regular_rows(&self, tile: TileId) -> Option<(TensorId, u64, u64)> {
        let tensor = self.slabs[0].tensor;
        let row_start = |slab: &Slab| slab.nest.base[SLOT] - slab.nest.base[COLUMN];
        let first = &self.slabs[0];
        let stride =
            match self.slabs.iter().flat_map(|slab| &slab.nest.dims).find(|dim| dim.step[ROW] != 0)
            {
                Some(dim) => dim.step[SLOT] / dim.step[ROW],
                None => {
                    match self.slabs.iter().find(|slab| slab.nest.base[ROW] != first.nest.base[ROW])
                    {
                        Some(other) => {
                            (row_start(other) - row_start(first))
                                / (other.nest.base[ROW] - first.nest.base[ROW])
                        }
                        None => self.columns as i64,
                    }
                }
            };
        let origin = row_start(first) - first.nest.base[ROW] * stride;
        let offset = |[slot, column, row]: [i64; 3]| slot - column - row * stride;
        let fits = |slab: &Slab| {
            (slab.tensor, slab.tile, offset(slab.nest.base)) == (tensor, tile, origin)
                && slab.nest.dims.iter().all(|dim| offset(dim.step) == 0)
        };
        (stride >= self.columns as i64 && self.slabs.iter().all(fits)).then_some((
            tensor,
            origin as u64,
            stride as u64,
        ))
    }

    /// An edge for each run of whole rows, if there are at most `most` and each can be read
    /// where it is on `tile`.
    pub fn local_runs(&self, tile: TileId, dtype: DType, most: usize) -> Option<Vec<Edge>> {
        let mut runs = Vec::new();
        for slab in &self.slabs {
            let piece = slab
                .nest
                .map(|[slot, column, row]| [column + row * self.columns as i64, slot])
                .sorted_by(0);
            let (starts, len) = (piece.run_starts(), piece.run_len() as u64);
            if slab.tile != tile
                || !len.is_multiple_of(self.columns)
                || runs.len() + starts.count() as usize > most
            {
                return None;
            }
            starts.for_each(&mut |[_, slot]| runs.push((slab.tensor, slot as u64, len)));
        }
        let aligned = runs.iter().all(|&(_, slot, _)| slot.is_multiple_of(dtype.vector_width()));
        aligned.then(|| {
            runs.into_iter()
                .map(|(tensor, slot, len)| Edge::slots(tensor, dtype, tile, slot, len))
                .collect()
        })
    }

    fn clipped(&self, track: usize, range: Range<u64>) -> Self {
        let mut slabs = Vec::with_capacity(self.slabs.len());
        self.slabs.iter().for_each(|slab| slab.clip(track, &range, &mut |slab| slabs.push(slab)));
        slabs.shrink_to_fit();
        Self {
            rows: self.rows,
            columns: self.columns,
            inner: self.inner,
            is_solid: self.is_solid,
            slabs,
        }
    }

    fn edge(&self, set: &mut ComputeSet, dtype: DType, [per_column, per_row]: [i64; 2]) -> Edge {
        let pieces = self.slabs.iter().map(|slab| RegionPiece {
            tensor: slab.tensor,
            tile: Some(slab.tile),
            piece: slab.nest.map(|[slot, column, row]| [column * per_column + row * per_row, slot]),
        });
        set.region(dtype, pieces)
    }
}

/// Columns of the whole reduction, and the tile that is to combine some rows of them.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub tile: TileId,
    pub first_column: u64,
    pub matrix: Matrix,
}

impl Job {
    pub fn columns(&self) -> Range<u64> {
        self.first_column..self.first_column + self.matrix.columns
    }

    /// `range` counts from its own first column.
    pub fn some_columns(&self, range: Range<u64>) -> Self {
        Self {
            tile: self.tile,
            first_column: self.first_column + range.start,
            matrix: self.matrix.some_columns(range),
        }
    }
}

/// The jobs of each tile in turn, of some that are in order of tile.
pub(super) fn by_tile(jobs: Vec<Job>) -> impl Iterator<Item = Vec<Job>> {
    let mut jobs = jobs.into_iter().peekable();
    std::iter::from_fn(move || {
        let tile = jobs.peek()?.tile;
        Some(std::iter::from_fn(|| jobs.next_if(|job| job.tile == tile)).collect())
    })
}

//! Heat diffusion on one block of a grid. `stencil.cpp` is the same in C++.

use ipusim::vertex::prelude::*;

codelet! {
    /// One step of a five-point stencil on a square block.
    pub struct Stencil {
        /// The block, row by row.
        cells: Input<[f32]>,
        /// The row above it.
        north: Input<[f32]>,
        /// The row below it.
        south: Input<[f32]>,
        /// The column to its left.
        west: Input<[f32]>,
        /// The column to its right.
        east: Input<[f32]>,
        /// The block a step later.
        next: Output<[f32]>,
        /// The share of each difference that flows in a step.
        rate: f32,
    }
}

impl Compute for Stencil {
    const KIND: Kind = Kind::MultiWorker;

    /// The workers share the rows, and a cell is five loads, seven operations and a store.
    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let side = v.north.len();
        workers * (20 + side.div_ceil(workers) * (6 + 13 * side))
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        let side = v.north.len();
        for row in worker.share(side, 1) {
            for column in 0..side {
                let at = row * side + column;
                let up = if row > 0 { v.cells[at - side] } else { v.north[column] };
                let down = if row + 1 < side { v.cells[at + side] } else { v.south[column] };
                let left = if column > 0 { v.cells[at - 1] } else { v.west[row] };
                let right = if column + 1 < side { v.cells[at + 1] } else { v.east[row] };
                let here = v.cells[at];
                v.next[at] = here + v.rate * (up + down + left + right - 4.0 * here);
            }
        }
        Ok(())
    }
}

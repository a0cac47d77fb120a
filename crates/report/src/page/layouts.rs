//! Pictures of which tile holds each element of a tensor.

use std::collections::HashMap;

use ipusim_region::{Layout, Piece};
use ipusim_schedule::Held;
use rayon::prelude::*;
use serde::Serialize;

use super::run_lengths;

/// A larger tensor is sampled.
const MOST_CELLS: u64 = 4096;
const MOST_ROWS: u64 = 64;
const MOST_COLUMNS: u64 = 512;
/// Past so many different layouts, the rest get only their sizes on the tiles.
const MOST_PICTURES: usize = 2000;

/// A tensor as a matrix, whose rows are its dimensions before `split`.
#[derive(Debug, Serialize)]
pub(super) struct Picture {
    /// The run lengths of its elements on each tile.
    slots: Vec<u64>,
    split: usize,
    rows: u64,
    columns: u64,
    /// The run lengths of the tile of each cell.
    cells: Vec<u64>,
}

/// The different pictures, and which belongs to each buffer.
pub(super) fn pictures(buffers: &[Held]) -> (Vec<Picture>, Vec<Option<usize>>) {
    let (mut different, mut places) = (Vec::new(), HashMap::new());
    let chosen = Vec::from_iter(buffers.iter().map(|held| {
        let (_, shape, layout) = held.tensor.as_ref()?;
        let place = places.entry((shape, layout)).or_insert_with(|| {
            different.push((shape, layout));
            different.len() - 1
        });
        Some(*place)
    }));
    let all = different.into_par_iter().enumerate();
    (
        all.map(|(place, (shape, layout))| picture(shape, layout, place < MOST_PICTURES)).collect(),
        chosen,
    )
}

fn picture(shape: &[u64], layout: &Layout, has_cells: bool) -> Picture {
    let sides =
        |split: usize| [&shape[..split], &shape[split..]].map(|dims| dims.iter().product::<u64>());
    let squarest = (0..shape.len()).min_by_key(|&split| sides(split).into_iter().max());
    let split = squarest.unwrap_or(0);
    let [height, width] = sides(split);
    let rows = height.min(MOST_ROWS) * u64::from(has_cells);
    let columns = width.min(MOST_CELLS / rows.max(1)).min(MOST_COLUMNS);
    let cells = (0..rows * columns).map(|cell| {
        let index = cell / columns * height / rows * width + cell % columns * width / columns;
        let mut home = 0;
        layout.locate(Piece::point([0, index as i64]), &mut |tile, _| home = tile.0.into());
        home
    });
    let (mut slots, mut next) = (Vec::new(), 0);
    for &(tile, count) in layout.blocks() {
        slots.extend(std::iter::repeat_n(0, tile.index() - next).chain([count]));
        next = tile.index() + 1;
    }
    Picture { slots: run_lengths(slots), split, rows, columns, cells: run_lengths(cells) }
}

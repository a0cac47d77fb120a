//! Pictures of which tile holds each element of a tensor.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

use ipusim_region::{Layout, Piece};
use ipusim_schedule::Held;
use rayon::prelude::*;
use serde::Serialize;

use super::{by_tile, run_lengths};

/// A larger tensor is sampled.
const MOST_CELLS: u64 = 4096;
const MOST_ROWS: u64 = 64;
const MOST_COLUMNS: u64 = 512;
/// The rows and the columns of the corner that is also shown whole.
const CORNER: [u64; 2] = [8, 64];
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
    /// If those are a sample: the rows and the columns of the first elements, and their tiles likewise.
    corner: Option<(u64, u64, Vec<u64>)>,
}

/// For each cell of a sample, how far down and across its share of the tensor its element is, in
/// parts of 2¹⁶. Evenly spaced elements could all be on one tile, of the many that take turns.
pub(super) static JITTER: LazyLock<Vec<[u16; 2]>> = LazyLock::new(|| {
    // A regular sequence would draw patterns of its own.
    let random = BuildHasherDefault::<DefaultHasher>::default();
    (0..MOST_CELLS).map(|cell| [0, 1].map(|side| random.hash_one((cell, side)) as u16)).collect()
});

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
    let tile_of = |row: u64, column: u64| {
        let mut home = 0;
        let element = Piece::point([0, (row * width + column) as i64]);
        layout.locate(element, &mut |tile, _| home = tile.0.into());
        home
    };
    let pick = |cell: u64, cells: u64, len: u64, jitter: u16| {
        let [first, end] = [cell, cell + 1].map(|edge| edge * len / cells);
        first + (((end - first) * u64::from(jitter)) >> 16)
    };
    let cells = (0..rows * columns).zip(&*JITTER).map(|(cell, &[down, across])| {
        tile_of(
            pick(cell / columns, rows, height, down),
            pick(cell % columns, columns, width, across),
        )
    });
    let corner = (has_cells && rows * columns < height * width).then(|| {
        let (rows, columns) = (height.min(CORNER[0]), width.min(CORNER[1]));
        (rows, columns, run_lengths((0..rows * columns).map(|x| tile_of(x / columns, x % columns))))
    });
    let slots = by_tile(layout.blocks().iter().copied());
    Picture { slots, split, rows, columns, cells: run_lengths(cells), corner }
}

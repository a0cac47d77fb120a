//! Pages that are one file each and need no network.
//!
//! A page is a fixed shell, scripts and data. What users wrote is only ever in the data, and the
//! scripts put it on the page as text.

mod layouts;
mod profile;

use ipusim_region::TileId;
use serde::Serialize;

pub use profile::profile;

const SHELL: &str = include_str!("assets/shell.html");
const STYLE: &str = include_str!("assets/style.css");
const COMMON: [&str; 2] = [include_str!("assets/common.js"), include_str!("assets/chart.js")];

/// A plot of a sweep. `rows` have the cells of `columns`, of which the first `keys` were varied.
pub fn sweep(title: &str, columns: &[String], keys: usize, rows: &[Vec<String>]) -> String {
    let data = serde_json::json!({"title": title, "columns": columns, "keys": keys, "rows": rows});
    assemble(&data, &[include_str!("assets/sweep.js")])
}

fn assemble(data: &impl Serialize, scripts: &[&str]) -> String {
    // `<` occurs only within strings, and with none left nothing can end the script element.
    let data =
        serde_json::to_string(data).expect("it has only text for keys").replace('<', "\\u003c");
    let script = [&COMMON, scripts].concat().concat();
    SHELL
        .replacen("/*style*/", STYLE, 1)
        .replacen("/*script*/", &script, 1)
        .replacen("/*data*/", &data, 1)
}

/// Equal neighbours as one: a count and a value, then the next count and value.
fn run_lengths(values: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut runs = Vec::new();
    for value in values {
        match &mut runs[..] {
            [.., count, last] if *last == value => *count += 1,
            _ => runs.extend([1, value]),
        }
    }
    runs
}

/// The run lengths of a figure for each tile, from those of some tiles, in order.
fn by_tile(figures: impl IntoIterator<Item = (TileId, u64)>) -> Vec<u64> {
    let mut next = 0;
    run_lengths(figures.into_iter().flat_map(|(tile, figure)| {
        let skipped = tile.index() - std::mem::replace(&mut next, tile.index() + 1);
        std::iter::repeat_n(0, skipped).chain([figure])
    }))
}

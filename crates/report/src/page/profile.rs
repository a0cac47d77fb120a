//! The profile page.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use ipusim_machine::Bytes;
use ipusim_schedule::Moment;
use ipusim_vertex::Family;
use serde::Serialize;
use serde_json::json;

use super::layouts::{Picture, pictures};
use super::{assemble, run_lengths};
use crate::explain::{Explained, Section};
use crate::findings::Evidence;
use crate::{Outcome, Profile};

const SCRIPTS: [&str; 7] = [
    include_str!("assets/tile_map.js"),
    include_str!("assets/summary.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/memory.js"),
    include_str!("assets/layouts.js"),
    include_str!("assets/tree.js"),
    include_str!("assets/profile.js"),
];

/// What grows with the tiles, and so is compressed.
#[derive(Serialize)]
struct Bulk<'a> {
    moments: &'a [Moment],
    steps: Vec<Step>,
    by_tile: Vec<u64>,
    buffers: Vec<Buffer<'a>>,
    pictures: Vec<Picture>,
}

#[derive(Serialize)]
struct Step {
    loads: Vec<u64>,
    barrier: bool,
    tile: Option<u32>,
    time: u32,
    live: Bytes,
    live_on_fullest: Bytes,
    sections: Vec<Section>,
}

#[derive(Serialize)]
struct Buffer<'a> {
    name: &'a str,
    category: &'static str,
    bytes: Bytes,
    on_fullest: Bytes,
    alive: &'a [[u32; 2]],
    dtype: Option<&'static str>,
    shape: Option<&'a [u64]>,
    element_bytes: Option<u64>,
    picture: Option<usize>,
}

/// The page of the graph called `title`; `None` if its cycles are not known. `outcome` must have
/// per-tile figures, and `profile` an explanation of every step.
pub fn profile(
    title: &str,
    outcome: &Outcome,
    profile: &Profile,
    codelets: &[Family],
) -> Option<String> {
    let (machine, timing, memory) = (outcome.machine?, outcome.timing?, outcome.memory?);
    let (Profile { explanations, inventory, matrix_work }, diagnostics) =
        (profile, outcome.diagnostics);
    let explained = Explained { timing, profile, codelets, diagnostics };
    let steps = explained.steps().enumerate().map(|(index, (step, explanation))| Step {
        loads: run_lengths(step.cycles_by_tile.iter().flatten().map(|cycles| cycles.0)),
        barrier: timing.course.barriers[index],
        tile: explanation.tile,
        time: inventory.times[index],
        live: step.live_bytes,
        live_on_fullest: inventory.live_on_fullest[index],
        sections: explained.sections(step, explanation),
    });
    let (pictures, chosen) = pictures(&inventory.buffers);
    let buffers = inventory.buffers.iter().zip(chosen).map(|(held, picture)| Buffer {
        name: &held.name,
        category: held.category,
        bytes: held.bytes,
        on_fullest: held.on_fullest,
        alive: &held.alive,
        dtype: held.tensor.as_ref().map(|(dtype, ..)| dtype.name()),
        shape: held.tensor.as_ref().map(|(_, shape, _)| &shape[..]),
        element_bytes: held.tensor.as_ref().map(|(dtype, ..)| dtype.size()),
        picture,
    });
    let bulk = Bulk {
        moments: &timing.course.moments,
        steps: steps.collect(),
        by_tile: run_lengths(memory.by_tile.iter().flatten().map(|bytes| bytes.0)),
        buffers: buffers.collect(),
        pictures,
    };
    let data = json!({
        "title": title,
        "result": Outcome { per_tile: false, host_seconds: None, ..outcome.clone() },
        "by_category": memory.by_category,
        "fixed_on_fullest": inventory.fixed_on_fullest,
        "flops": matrix_work.flops,
        "peak_cycles": matrix_work.peak_cycles,
        "findings": Evidence { machine, timing, memory, inventory, explanations, diagnostics }.findings(),
        "bulk": compressed(&bulk),
    });
    Some(assemble(&data, &SCRIPTS))
}

fn compressed(bulk: &Bulk) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let json = serde_json::to_vec(bulk).expect("it has only text for keys");
    let bytes = encoder.write_all(&json).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(bytes.expect("a vector takes any bytes"))
}

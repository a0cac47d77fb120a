//! The profile page.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use ipusim_graph::{Layer, LayerView};
use ipusim_machine::{Bytes, Cycles};
use ipusim_region::TileId;
use ipusim_schedule::{Barrier, Loop, LoopId, Moment, StepTiming, Tally};
use ipusim_vertex::Family;
use serde::Serialize;
use serde_json::{Value, json};

use super::layouts::{JITTER, Picture, pictures};
use super::{assemble, by_tile, run_lengths};
use crate::explain::{Explained, Section};
use crate::findings::Evidence;
use crate::{Outcome, Profile, basis, totals};

const COSTLIEST_STEPS: usize = 12;

const SCRIPTS: [&str; 9] = [
    include_str!("assets/tile_map.js"),
    include_str!("assets/parts.js"),
    include_str!("assets/summary.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/memory.js"),
    include_str!("assets/layouts.js"),
    include_str!("assets/tree.js"),
    include_str!("assets/panel.js"),
    include_str!("assets/profile.js"),
];

/// What grows with the tiles, and so is compressed.
#[derive(Serialize)]
struct Bulk<'a> {
    moments: &'a [Moment],
    skips: &'a [Vec<Cycles>],
    steps: Vec<Step<'a>>,
    layers: Vec<Value>,
    loops: Vec<Value>,
    /// Each category that tiles hold throughout, and its bytes on each.
    fixed: Vec<(&'static str, Vec<u64>)>,
    by_tile: Vec<u64>,
    buffers: Vec<Buffer<'a>>,
    pictures: Vec<Picture>,
    jitter: &'a [[u16; 2]],
}

#[derive(Serialize)]
struct Step<'a> {
    loads: Vec<u64>,
    barrier: Option<&'a Barrier>,
    tile: Option<u32>,
    time: u32,
    live: Bytes,
    layer: usize,
    within: Option<LoopId>,
    sections: Vec<Section>,
}

#[derive(Serialize)]
struct Buffer<'a> {
    name: &'a str,
    category: &'static str,
    bytes: Bytes,
    /// The bytes on each tile, unless it has a picture.
    blocks: Vec<u64>,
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
    let (mut layers, mut places) = (Vec::new(), HashMap::new());
    for StepTiming { layer, .. } in &timing.steps {
        places.entry(Arc::as_ptr(layer)).or_insert_with(|| {
            layers.push(layer_json(layer));
            layers.len() - 1
        });
    }
    let loops = timing.loops.iter().map(|one| {
        let Loop { name, layer, within, tally: Tally { entries, rounds, cycles }, round } = one;
        json!({
            "name": name, "layer": places.get(&Arc::as_ptr(layer)), "is_users": one.is_users(),
            "within": within, "entries": entries, "rounds": rounds, "cycles": cycles,
            "each": one.cycles_a_round(), "round": [round.start, round.end],
        })
    });
    let steps = explained.steps().enumerate().map(|(index, (step, explanation))| Step {
        loads: run_lengths(step.cycles_by_tile.iter().flatten().map(|cycles| cycles.0)),
        barrier: timing.timeline.barriers[index].as_ref(),
        tile: explanation.tile,
        time: inventory.times[index],
        live: step.live_bytes,
        layer: places[&Arc::as_ptr(&step.layer)],
        within: step.within,
        sections: explained.sections(step, explanation),
    });
    let (pictures, chosen) = pictures(&inventory.buffers);
    let buffers = inventory.buffers.iter().zip(chosen).map(|(held, picture)| Buffer {
        name: &held.name,
        category: held.category,
        bytes: held.bytes,
        blocks: on_each_tile(&held.blocks),
        alive: &held.alive,
        dtype: held.tensor.as_ref().map(|(dtype, ..)| dtype.name()),
        shape: held.tensor.as_ref().map(|(_, shape, _)| &shape[..]),
        element_bytes: held.tensor.as_ref().map(|(dtype, ..)| dtype.size()),
        picture,
    });
    let bulk = Bulk {
        moments: &timing.timeline.moments,
        skips: &timing.timeline.skips,
        steps: steps.collect(),
        layers,
        loops: loops.collect(),
        fixed: inventory.fixed.iter().map(|(name, blocks)| (*name, on_each_tile(blocks))).collect(),
        by_tile: run_lengths(memory.by_tile.iter().flatten().map(|bytes| bytes.0)),
        buffers: buffers.collect(),
        pictures,
        jitter: &JITTER,
    };
    let data = json!({
        "title": title,
        "result": Outcome { per_tile: false, host_seconds: None, ..outcome.clone() },
        "basis": { "headline": basis::headline(timing), "rows": basis::rows(timing) },
        "ops": totals::by_op(timing),
        "costliest": Vec::from_iter(totals::alike(timing).into_iter().take(COSTLIEST_STEPS)),
        "flops": matrix_work.flops,
        "peak_cycles": matrix_work.peak_cycles,
        "findings": Evidence { machine, timing, memory, inventory, explanations, diagnostics }.findings(outcome.chips_advice()),
        "chips": outcome.chips_table(),
        "bulk": compressed(&bulk),
    });
    Some(assemble(&data, &SCRIPTS))
}

fn layer_json(layer: &Layer) -> Value {
    let [inputs, results] = [layer.inputs(), layer.results()].map(|operands| {
        let each =
            |x: &LayerView| json!({"name": x.tensor, "dtype": x.dtype.name(), "shape": x.shape});
        Vec::from_iter(operands.iter().map(each))
    });
    json!({"name": layer.name, "op": layer.op, "inputs": inputs, "results": results})
}

fn on_each_tile(blocks: &[(TileId, Bytes)]) -> Vec<u64> {
    by_tile(blocks.iter().map(|&(tile, bytes)| (tile, bytes.0)))
}

fn compressed(bulk: &Bulk) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let json = serde_json::to_vec(bulk).expect("it has only text for keys");
    let bytes = encoder.write_all(&json).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(bytes.expect("a vector takes any bytes"))
}

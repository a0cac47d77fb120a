//! A run in the Trace Event format, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use ipusim_machine::{Cycles, Machine};
use ipusim_region::TileId;
use ipusim_schedule::{Moment, Played, Timing};
use serde_json::{Value, json};

use crate::text::counted;

const DEFAULT_TILES: usize = 8;
/// Perfetto gives process and thread 0 a meaning of its own, so both count from 1.
const PROGRAM: u32 = 1;
const FIRST_CHIP: u32 = 2;

/// A track for the steps, and one for each of `tiles`: by default tile 0 and those that hold the
/// others up most. `timing` must have per-tile figures.
pub fn trace(
    out: &mut dyn Write,
    machine: &Machine,
    timing: &Timing,
    tiles: Option<&[TileId]>,
) -> io::Result<()> {
    let tiles = tiles.map_or_else(|| telling_tiles(timing), <[_]>::to_vec);
    let track = |tile: TileId| [FIRST_CHIP + tile.0 / machine.tiles_per_ipu(), FIRST_CHIP + tile.0];
    let mut writer = Writer { out, machine, result: Ok(()) };
    writer.out.write_all(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n")?;
    write!(writer.out, "{}", label("process_name", [PROGRAM; 2], "Program"))?;
    writer.event(label("thread_name", [PROGRAM; 2], "Steps"));
    for (place, &tile) in tiles.iter().enumerate() {
        let [chip, _] = track(tile);
        if place == 0 || track(tiles[place - 1])[0] != chip {
            writer.event(label("process_name", track(tile), &format!("IPU {}", chip - FIRST_CHIP)));
        }
        writer.event(label("thread_name", track(tile), &format!("Tile {tile}")));
    }

    let (mut live, mut end) = (None, Cycles::ZERO);
    timing.play(|Played { moment, before, start, after, latest }| {
        let (name, kind) = match moment {
            Moment::Step(step) => (timing.steps[step].name.clone(), timing.steps[step].kind.name()),
            Moment::Rounds { rounds, .. } => (counted(rounds, "more round"), "repeat"),
        };
        writer.slice([PROGRAM; 2], &name, kind, latest);
        if let Moment::Step(step) = moment {
            let bytes = timing.steps[step].live_bytes;
            if live.replace(bytes) != Some(bytes) {
                let ts = writer.microseconds(latest[0]);
                writer.event(json!({"ph": "C", "pid": PROGRAM, "name": "Live memory", "ts": ts, "args": {"bytes": bytes}}));
            }
        }
        for &tile in &tiles {
            let [free, begins, done] = [before, start, after].map(|clocks| clocks[tile.index()]);
            writer.slice(track(tile), "waiting", "sync", [free, begins]);
            writer.slice(track(tile), &name, kind, [begins, done]);
        }
        end = latest[1];
    });
    writer.slice(
        [PROGRAM; 2],
        "the rest, which is too long to list",
        "repeat",
        [end, timing.total],
    );
    writer.result?;
    let about =
        json!({"machine": machine.name(), "clock_hz": machine.clock_hz(), "cycles": timing.total});
    writeln!(out, "\n],\"otherData\":{about}}}")
}

fn telling_tiles(timing: &Timing) -> Vec<TileId> {
    let mut blame = BTreeMap::from([(TileId(0), Cycles::MAX)]);
    for (step, tile) in timing.steps.iter().zip(timing.slowest_tiles()) {
        *blame.entry(tile.unwrap_or_default()).or_default() += step.cycles;
    }
    let mut tiles = Vec::from_iter(blame.keys().copied());
    tiles.sort_by_key(|tile| Reverse(blame[tile]));
    tiles.truncate(DEFAULT_TILES);
    tiles.sort_unstable();
    tiles
}

fn label(what: &str, [pid, tid]: [u32; 2], name: &str) -> Value {
    json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}})
}

/// Keeps the first error, and writes nothing after it.
struct Writer<'a> {
    out: &'a mut dyn Write,
    machine: &'a Machine,
    result: io::Result<()>,
}

impl Writer<'_> {
    /// Viewers round to whole nanoseconds, which could make neighbours overlap unless it is done here.
    fn microseconds(&self, cycles: Cycles) -> f64 {
        let nanoseconds = (self.machine.seconds(cycles) * 1e9).round();
        let nearest = nanoseconds / 1e3;
        // A viewer that truncates on the way back would take 1.001 for 1,000 ns.
        if nearest * 1e3 < nanoseconds { nearest.next_up() } else { nearest }
    }

    fn slice(&mut self, [pid, tid]: [u32; 2], name: &str, kind: &str, [start, end]: [Cycles; 2]) {
        if end > start {
            let (ts, until) = (self.microseconds(start), self.microseconds(end));
            // A viewer adds these as floats, and drops a slice that then starts inside the last one.
            let mut dur = ((until - ts) * 1e3).round() / 1e3;
            if ts + dur > until {
                dur = (until - ts).next_down();
            }
            self.event(json!({
                "ph": "X", "pid": pid, "tid": tid, "name": name, "cat": kind,
                "ts": ts, "dur": dur,
                "args": {"start": start, "cycles": end - start},
            }));
        }
    }

    fn event(&mut self, event: Value) {
        if self.result.is_ok() {
            self.result = write!(self.out, ",\n{event}");
        }
    }
}

//! Builds a graph again, with other choices, until it fits and its stages are balanced.
//!
//! A planner sees one step, and only the schedule knows what else is alive then and where the gaps
//! fall. So the whole graph is built anew.

use ipusim_graph::internal::*;
use ipusim_graph::{Fit, StageLoad};
use ipusim_schedule::{History, Options, ProgramId, Schedule};

use crate::{Bytes, Code, Cycles, Diagnostics, Graph};

pub type Rebuild<'a> = &'a dyn Fn(Fit) -> Option<Graph>;

const MOST_RETRIES: usize = 6;
/// Each limit is at most this share of the largest temporaries of the last attempt.
const STEP_DOWN: f64 = 0.8;
/// A pipeline whose slowest stage has more than this times the mean's work is cut once more.
const MOST_UNEVEN: f64 = 1.2;

/// The first schedule that fits, or else that of the graph as it was asked for.
pub(crate) fn schedule(
    graph: Graph,
    rebuild: Rebuild,
    options: Options,
) -> Result<Schedule, Diagnostics> {
    // Only a pipeline's attempt may be shown although it does not fit.
    let is_pipeline = graph.pipeline().is_some();
    let schedule = if is_pipeline { Schedule::new } else { Schedule::on_trial };
    let attempt = |fit: Fit| match rebuild(fit).map(|graph| schedule(graph, options)) {
        Some(Err(errors)) if errors.iter().any(|x| x.code == Code::Cancelled) => Err(errors),
        scheduled => Ok(scheduled.and_then(Result::ok)),
    };
    let fits = |schedule: &Schedule| schedule.memory().fits;
    // An op spreads before it is known not to fit one chip, since a graph may be built only once.
    if graph.has_spread()
        && let Some(narrow) = attempt(Fit { ipus: Some(1), ..Fit::default() })?.filter(fits)
    {
        return Ok(narrow);
    }
    let asked = Schedule::new(graph, options)?;
    if fits(&asked) {
        let Some((fit, cycles)) = recut(&asked).filter(|(fit, _)| is_uneven(&fit.stages)) else {
            return Ok(asked);
        };
        let is_quicker =
            |other: &Schedule| fits(other) && recut(other).is_some_and(|x| x.1 < cycles);
        return Ok(attempt(fit)?.filter(is_quicker).unwrap_or(asked));
    }
    let mut last = None;
    for _ in 0..MOST_RETRIES {
        let Some(fit) = next_choices(last.as_ref().unwrap_or(&asked)) else { break };
        last = last.filter(|_| is_pipeline);
        match attempt(fit)? {
            Some(schedule) if fits(&schedule) => return Ok(schedule),
            Some(schedule) => last = Some(schedule),
            None => break,
        }
    }
    // Where the state or the cut has moved, the last attempt shows better what is still too large.
    let has_moved = |last: &Schedule| last.memory().max_tile_bytes < asked.memory().max_tile_bytes;
    Ok(last.filter(|last| is_pipeline && has_moved(last)).unwrap_or(asked))
}

/// What to try after a schedule that does not fit: what costs the fewest cycles and may be enough.
fn next_choices(schedule: &Schedule) -> Option<Fit> {
    let (graph, memory) = (schedule.graph(), schedule.memory());
    let (fit, pipeline, capacity) =
        (graph.fit().clone(), graph.pipeline(), graph.machine().bytes_per_tile());
    let has_room =
        memory.by_ipu.iter().copied().sum::<Bytes>() < capacity * memory.by_ipu.len() as u64;
    if fit.stages.is_empty()
        && has_room
        && let Some((fit, _)) = recut(schedule)
    {
        return Some(fit);
    }
    let excess = memory.max_tile_live_bytes - capacity;
    let unshared = schedule.unshared_code();
    let (largest, outlines_all) =
        (graph.largest_temporaries(), fit.outlines_all || unshared > Bytes::ZERO);
    if !fit.outlines_all && memory.max_tile_bytes - capacity < unshared {
        return Some(Fit { outlines_all, ..fit });
    }
    // A planner that cannot keep to a limit gains nothing from a lower one.
    let limit = Bytes((largest.0 as f64 * STEP_DOWN) as u64).min(largest - (excess - unshared));
    let is_kept_to = fit.temporaries.is_none_or(|limit| largest <= limit);
    let may_move_state = pipeline.is_some_and(|pipeline| pipeline.may_move_state);
    if limit > Bytes::ZERO && is_kept_to && !(may_move_state && fit.temporaries.is_some()) {
        return Some(Fit { temporaries: Some(limit), outlines_all, ..fit });
    }
    if may_move_state {
        return Some(Fit { remote_state: true, outlines_all, ..Fit::default() });
    }
    let (now, chip) = (fit.ipus.unwrap_or(1), capacity * graph.machine().tiles_per_ipu().into());
    let needed = memory.total_bytes.0.div_ceil(chip.0).min(u32::MAX.into()) as u32;
    let ipus = now.max(needed).saturating_mul(2).min(graph.ipus());
    let may_spread = pipeline.is_none() && ipus > now && needed <= ipus;
    may_spread.then(|| Fit { ipus: Some(ipus), ..Fit::default() })
}

/// The choices that tell the importer what its stages came to, and the cycles of them all.
fn recut(schedule: &Schedule) -> Option<(Fit, Cycles)> {
    let graph = schedule.graph();
    let pipeline = graph.pipeline().filter(|pipeline| pipeline.may_be_cut_again)?;
    let timing = schedule.timing(&History::expected(ProgramId::MAIN), false).ok()?;
    let each = pipeline.stages.iter().zip(&timing.chips).zip(&schedule.memory().by_ipu);
    let stages = each.map(|((nodes, chip), &max_tile_bytes)| StageLoad {
        nodes: nodes.len(),
        cycles: chip.busy - chip.links.cycles,
        max_tile_bytes,
    });
    Some((Fit { stages: stages.collect(), ..graph.fit().clone() }, timing.total))
}

fn is_uneven(stages: &[StageLoad]) -> bool {
    let cycles = stages.iter().map(|stage| stage.cycles.0 as f64);
    cycles.clone().fold(0.0, f64::max) * stages.len() as f64 > MOST_UNEVEN * cycles.sum::<f64>()
}

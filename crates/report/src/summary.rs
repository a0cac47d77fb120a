//! A result at a glance.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ipusim_machine::Machine;
use ipusim_schedule::{Memory, StepKind, Timing};

use crate::text::{bold, columns, counted, duration, frequency, grouped, percent, printable, size};
use crate::{HostSeconds, Outcome, Output, show_values};

const DEAREST_STEPS: usize = 8;
const OUTPUTS_SHOWN: usize = 20;
const VALUES_SHOWN: usize = 6;
const BAR_WIDTH: f64 = 30.0;

/// The cycles, the dearest steps, the memory and the outputs of the graph called `title`.
/// It is empty if no figure is known.
pub fn summary(title: &str, outcome: &Outcome) -> String {
    let (Some(machine), Some(memory)) = (outcome.machine, outcome.memory) else {
        return String::new();
    };
    let mut sections = vec![heading(title, machine, outcome.replicas)];
    if let Some(timing) = outcome.timing {
        sections.extend([cycles(timing, machine), dearest_steps(timing)]);
        sections.extend(plans(timing));
        sections.extend(cycle_sources(timing));
    }
    sections.push(memory_use(memory, machine));
    sections.extend(outcome.outputs.as_deref().filter(|list| !list.is_empty()).map(outputs));
    sections.extend(outcome.host_seconds.map(host_time));
    sections.join("\n")
}

fn heading(title: &str, machine: &Machine, replicas: Option<u32>) -> String {
    let (ipus, tiles) = (counted(machine.ipus(), "IPU"), counted(machine.tiles_per_ipu(), "tile"));
    let replicas = replicas.map(|count| format!(", {}", counted(count, "replica")));
    let (title, name) = (bold(printable(title)), printable(machine.name()));
    format!("{title} on {name}: {ipus} of {tiles}{}\n", replicas.unwrap_or_default())
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn cycles(timing: &Timing, machine: &Machine) -> String {
    let (time, clock) = (duration(machine.seconds(timing.total)), frequency(machine.clock_hz()));
    let rows = StepKind::ALL.map(|kind| {
        let cycles = timing.cycles[kind];
        let bar = "█".repeat((BAR_WIDTH * share(cycles.0, timing.total.0)).round() as usize);
        [kind.name().to_owned(), grouped(cycles.0), percent(cycles.0, timing.total.0), bar]
    });
    format!(
        "{}, {time} at {clock}\n{}",
        bold(counted(timing.total.0, "cycle")),
        columns(b"<>><", rows)
    )
}

fn dearest_steps(timing: &Timing) -> String {
    let mut steps: Vec<_> = timing.steps.iter().collect();
    steps.sort_by_key(|step| Reverse(step.cycles));
    let rows = steps.iter().take(DEAREST_STEPS).map(|step| {
        let runs =
            if step.runs == 1 { String::new() } else { format!(" (×{})", grouped(step.runs)) };
        let (cycles, kind) = (grouped(step.cycles.0), step.kind.name().to_owned());
        [
            cycles,
            percent(step.cycles.0, timing.total.0),
            kind,
            grouped(step.tiles),
            step.name.clone() + &runs,
        ]
    });
    let header = ["cycles", "share", "kind", "tiles", "step"].map(str::to_owned);
    let of = shown_of(steps.len());
    format!(
        "{}{of}\n{}",
        bold("Dearest steps"),
        columns(b">><><", [header].into_iter().chain(rows))
    )
}

/// The plans that ops chose, if there are any, the dearest first.
fn plans(timing: &Timing) -> Option<String> {
    let mut planned: Vec<_> =
        timing.steps.iter().filter_map(|step| Some((step, step.plan.as_ref()?))).collect();
    planned.sort_by_key(|(step, _)| Reverse(step.cycles));
    let rows = planned.iter().take(DEAREST_STEPS);
    let rows = rows.map(|(step, plan)| [step.name.clone(), plan.to_string()]);
    let (title, of) = (bold("Plans"), shown_of(planned.len()));
    (!planned.is_empty()).then(|| format!("{title}{of}\n{}", columns(b"<<", rows)))
}

/// Where the cycles of users' codelets come from, if there are any.
fn cycle_sources(timing: &Timing) -> Option<String> {
    let sources = BTreeSet::from_iter(timing.steps.iter().flat_map(|step| &step.cycle_sources));
    let rows = sources.iter().map(|source| [source.codelet.clone(), source.words()]);
    (!sources.is_empty()).then(|| format!("{}\n{}", bold("Source of cycles"), columns(b"<<", rows)))
}

fn shown_of(steps: usize) -> String {
    match steps {
        ..=DEAREST_STEPS => String::new(),
        all => format!(" ({DEAREST_STEPS} of {}; --json lists all)", grouped(all as u64)),
    }
}

fn memory_use(memory: &Memory, machine: &Machine) -> String {
    let (needed, capacity) = (memory.max_tile_bytes.0, machine.bytes_per_tile().0);
    let fullest = format!(
        "{} of {} bytes ({:.1}%), on tile {}",
        grouped(needed),
        grouped(capacity),
        100.0 * share(needed, capacity),
        memory.max_tile
    );
    let rows = [
        ["fullest tile".to_owned(), fullest],
        ["all tiles".to_owned(), format!("{} at the peak", size(memory.total_bytes.0))],
    ];
    let verdict = if memory.fits { "Memory fits" } else { "Memory does not fit" };
    format!("{}\n{}", bold(verdict), columns(b"<<", rows))
}

fn outputs(outputs: &[Output]) -> String {
    let rows = outputs.iter().take(OUTPUTS_SHOWN).map(|output| {
        let values = output.values.map(|values| show_values(values, VALUES_SHOWN));
        let form = format!("{} {:?}", output.dtype, output.shape);
        [output.name.to_owned(), form, values.unwrap_or_default()]
    });
    let rest = match outputs.len().saturating_sub(OUTPUTS_SHOWN) {
        0 => String::new(),
        rest => format!("  and {rest} more\n"),
    };
    format!("{}\n{}{rest}", bold("Outputs"), columns(b"<<<", rows))
}

fn host_time(seconds: HostSeconds) -> String {
    let [load, build, replay] = [seconds.load, seconds.build, seconds.replay].map(duration);
    format!("{}\n  load {load}, build {build}, replay {replay}\n", bold("Host time"))
}

//! A result at a glance.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ipusim_machine::{Cycles, Machine};
use ipusim_schedule::{Memory, StepKind, StepTiming, Tally, Timing};

use crate::avoidable::remedies;
use crate::chips::Table;
use crate::text::{
    bold, columns, counted, duration, frequency, grouped, paragraph, percent, printable, size,
};
use crate::totals::{self, Alike};
use crate::{HostSeconds, Outcome, Output, Throughput, basis, show_values};

const MOST_ROWS: usize = 8;
const OUTPUTS_SHOWN: usize = 20;
const VALUES_SHOWN: usize = 6;
const BAR_WIDTH: f64 = 30.0;

/// The cycles, the costliest steps, the memory and the outputs of the graph called `title`.
/// It is empty if no figure is known.
pub fn summary(title: &str, outcome: &Outcome) -> String {
    let (Some(machine), Some(memory)) = (outcome.machine, outcome.memory) else {
        return String::new();
    };
    let mut sections = vec![heading(title, machine, outcome.replicas)];
    sections.extend(outcome.largest.map(|(name, value)| {
        format!("The largest `{}` that fits is {}\n", printable(name), bold(grouped(value)))
    }));
    sections.extend(outcome.throughput().map(throughput));
    if let Some(timing) = outcome.timing {
        let alike = totals::alike(timing);
        sections.push(cycles(timing, machine));
        sections.extend(outcome.chips_table().map(chips));
        sections.extend(loops(timing));
        sections.extend([ops(timing), costliest_steps(timing, &alike), bases(timing)]);
        sections.extend(plans(timing, &alike));
        sections.extend(cycle_sources(timing));
        sections.extend(findings(timing, outcome));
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

fn throughput(Throughput { samples, samples_per_second: rate }: Throughput) -> String {
    let rate = if rate < 100.0 { format!("{rate:.2}") } else { grouped(rate.round() as u64) };
    format!("{}, over {}\n", bold(format!("{rate} samples a second")), counted(samples, "sample"))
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

fn chips(Table { headline, header, rows }: Table) -> String {
    let table = columns(b">>>>>>><", [header.map(str::to_owned)].into_iter().chain(rows));
    format!("{}: {headline}\n{table}", bold("Chips"))
}

/// The loops that the user wrote, if any ran.
fn loops(timing: &Timing) -> Option<String> {
    let mut loops =
        Vec::from_iter(timing.loops.iter().filter(|x| x.is_users() && x.tally.rounds > 0));
    loops.sort_by_key(|one| Reverse(one.tally.cycles));
    let rows = loops.iter().take(MOST_ROWS).map(|one| {
        let (Tally { rounds, cycles, .. }, each) = (one.tally, one.cycles_a_round());
        let share = percent(cycles.0, timing.total.0);
        [grouped(cycles.0), share, grouped(rounds), grouped(each), one.name.clone()]
    });
    let header = ["cycles", "share", "rounds", "a round", "loop"].map(str::to_owned);
    let (table, of) = (columns(b">>>><", [header].into_iter().chain(rows)), shown_of(loops.len()));
    (!loops.is_empty()).then(|| format!("{}{of}\n{table}", bold("Loops")))
}

fn ops(timing: &Timing) -> String {
    let (totals, share) =
        (totals::by_op(timing), |cycles: Cycles| percent(cycles.0, timing.total.0));
    let rows = totals.iter().take(MOST_ROWS).map(|total| {
        let [all, copies, exchange] =
            [total.cycles, total.copies, total.by_kind.exchange].map(share);
        [
            grouped(total.cycles.0),
            all,
            copies,
            exchange,
            grouped(total.layers as u64),
            total.op.to_owned(),
        ]
    });
    let header = ["cycles", "share", "in copies", "in exchange", "count", "op"].map(str::to_owned);
    let table = columns(b">>>>><", [header].into_iter().chain(rows));
    let copies = share(totals.iter().map(|total| total.copies).sum());
    format!(
        "{}{}: copies within tiles take {copies} in all\n{table}",
        bold("Ops"),
        shown_of(totals.len())
    )
}

/// A step's name, with how often it runs and how many others it stands for.
fn title(step: &StepTiming, group: &Alike) -> String {
    let runs = (step.runs != 1).then(|| format!(" (×{})", grouped(step.runs)));
    let others =
        (group.count > 1).then(|| format!(" and {} like it", grouped(group.count as u64 - 1)));
    format!("{}{}{}", step.name, runs.unwrap_or_default(), others.unwrap_or_default())
}

fn costliest_steps(timing: &Timing, alike: &[Alike]) -> String {
    let rows = alike.iter().take(MOST_ROWS).map(|group| {
        let (step, cycles) = (&timing.steps[group.step], group.cycles.0);
        let (share, kind) = (percent(cycles, timing.total.0), step.kind.name().to_owned());
        [grouped(cycles), share, kind, grouped(step.tiles), title(step, group)]
    });
    let header = ["cycles", "share", "kind", "tiles", "step"].map(str::to_owned);
    let table = columns(b">><><", [header].into_iter().chain(rows));
    format!("{}{}\n{table}", bold("Costliest steps"), steps_shown_of(alike.iter()))
}

fn bases(timing: &Timing) -> String {
    let (headline, rows) = (basis::headline(timing), basis::rows(timing));
    format!("{}: {headline}\n{}", bold("Basis"), columns(b"<>><", rows))
}

/// The plans that ops chose, if there are any, the costliest first.
fn plans(timing: &Timing, alike: &[Alike]) -> Option<String> {
    let planned = alike.iter().filter(|group| timing.steps[group.step].plan.is_some());
    let rows = planned.clone().take(MOST_ROWS).map(|group| {
        let step = &timing.steps[group.step];
        [step.name.clone(), step.plan.clone().unwrap_or_default()]
    });
    let (table, of) = (columns(b"<<", rows), steps_shown_of(planned.clone()));
    (planned.count() > 0).then(|| format!("{}{of}\n{table}", bold("Plans")))
}

/// Where the cycles of users' codelets come from, if there are any.
fn cycle_sources(timing: &Timing) -> Option<String> {
    let sources = BTreeSet::from_iter(timing.steps.iter().flat_map(|step| &step.cycle_sources));
    let rows = sources.iter().map(|source| [source.codelet.clone(), source.words()]);
    (!sources.is_empty()).then(|| format!("{}\n{}", bold("Source of cycles"), columns(b"<<", rows)))
}

/// What the spread over chips costs, and what users' codelets spend much on and could do without.
fn findings(timing: &Timing, outcome: &Outcome) -> Option<String> {
    let all = Vec::from_iter(outcome.chips_advice().into_iter().chain(remedies(timing)));
    let each = all
        .iter()
        .take(MOST_ROWS)
        .map(|one| paragraph(&format!("{}. {} {}", one.title, one.detail, one.advice), 2));
    (!all.is_empty()).then(|| {
        format!("{}{}\n{}", bold("Findings"), shown_of(all.len()), String::from_iter(each))
    })
}

fn shown_of(rows: usize) -> String {
    match rows {
        ..=MOST_ROWS => String::new(),
        all => format!(" ({MOST_ROWS} of {})", grouped(all as u64)),
    }
}

fn steps_shown_of<'a>(groups: impl Iterator<Item = &'a Alike> + Clone) -> String {
    let counts = groups.map(|group| group.count as u64);
    match (counts.clone().take(MOST_ROWS).sum::<u64>(), counts.sum::<u64>()) {
        (shown, all) if shown == all => String::new(),
        (shown, all) => format!(" ({} of {}; --json lists all)", grouped(shown), grouped(all)),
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
        [
            "without gaps".to_owned(),
            format!("at most {} bytes on any tile", grouped(memory.max_tile_live_bytes.0)),
        ],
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

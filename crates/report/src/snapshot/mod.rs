//! Snapshots: the cycles of each step and the memory, as text for a code review.
//!
//! The columns have fixed widths, so that a change to one step changes one line.

mod compare;
mod result;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use ipusim_diagnostic::{Result, Source, Span, diagnostic};
use ipusim_machine::Machine;
use ipusim_schedule::{Memory, StepKind, Timing};

pub use compare::{Change, Comparison};

use crate::text::printable;

const HEADER: &str = "ipusim snapshot";
const VERSION: u32 = 1;
/// The total cycles, then the figures of memory.
const TOTALS: [&str; 3] = ["cycles", "max_tile_bytes", "total_bytes"];

/// What `ipusim test` records of a graph. It shows as the text of its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The lines for the machine, its changed keys and the parameters.
    settings: Vec<String>,
    /// A JSON result does not record them.
    has_params: bool,
    totals: [u64; TOTALS.len()],
    steps: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    kind: StepKind,
    cycles: u64,
    runs: u64,
    name: String,
}

impl Snapshot {
    /// The snapshot of a graph that was built with `params`, each a name and a value.
    pub fn new(
        machine: &Machine,
        params: &[(String, String)],
        timing: &Timing,
        memory: &Memory,
    ) -> Self {
        let steps = timing
            .steps
            .iter()
            .map(|step| Row::new(step.kind, step.cycles.0, step.runs, &step.name));
        // Counts can change with the compiler.
        let sources = timing.steps.iter().flat_map(|step| &step.cycle_sources);
        let compilers = BTreeSet::from_iter(sources.filter_map(|source| source.compiler.as_ref()));
        let compilers = compilers.into_iter().map(|compiler| format!("counted with {compiler}"));
        Self {
            settings: settings(machine, params).into_iter().chain(compilers).collect(),
            has_params: true,
            totals: [timing.total.0, memory.max_tile_bytes.0, memory.total_bytes.0],
            steps: steps.collect(),
        }
    }

    /// Reads the text of a snapshot. Blank lines, and lines that start with `#`, are passed over.
    pub fn parse(source: &Arc<Source>) -> Result<Self> {
        let span_of = |line: &str| {
            let start = line.as_ptr().addr() - source.text.as_ptr().addr();
            Span::new(source, start..start + line.len())
        };
        let wrong = |line: &str, fault: &str| {
            diagnostic!(Syntax, "`{}` is not a whole snapshot: {fault}", source.name)
                .with_help("`ipusim test --update` writes it afresh")
                .at(span_of(line))
        };
        let lines = source.text.lines().map(str::trim);
        let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let header = lines.next().unwrap_or(&source.text[..0]);
        match header.strip_prefix(HEADER).and_then(|version| version.trim().parse().ok()) {
            Some(VERSION) => {}
            Some(version) if version > VERSION => {
                let error = diagnostic!(
                    Unsupported,
                    "the snapshot has version {version}, but this ipusim reads only version {VERSION}"
                );
                return Err(error.with_help("upgrade ipusim").at(span_of(header)));
            }
            _ => {
                return Err(wrong(header, &format!("it does not start with `{HEADER} {VERSION}`")));
            }
        }

        let (mut settings, mut totals, mut steps) = (Vec::new(), [None; TOTALS.len()], Vec::new());
        for line in lines {
            let (word, rest) = first_word(line);
            let unreadable = || wrong(line, "this line cannot be read");
            if ["machine", "set", "param", "counted"].contains(&word) {
                settings.push(line.to_owned());
            } else if let Some(place) = TOTALS.iter().position(|&total| total == word) {
                totals[place] = Some(rest.parse().map_err(|_| unreadable())?);
            } else {
                steps.push(Row::parse(word, rest).ok_or_else(unreadable)?);
            }
        }
        if let Some(missing) = totals.iter().position(Option::is_none) {
            return Err(wrong(header, &format!("it has no `{}`", TOTALS[missing])));
        }
        Ok(Self {
            settings,
            has_params: true,
            totals: totals.map(Option::unwrap_or_default),
            steps,
        })
    }
}

/// A line for the machine, for each key that is not as in the built-in one, and for each parameter.
fn settings(machine: &Machine, params: &[(String, String)]) -> Vec<String> {
    let plain = Machine::named(machine.name()).unwrap_or_default();
    let keys = Machine::KEYS.iter().filter_map(|key| {
        let value =
            machine.get(key.name).filter(|own| plain.get(key.name).as_ref() != Some(own))?;
        Some(format!("set {} = {value}", key.name))
    });
    let params = params.iter().map(|(name, value)| format!("param {name} = {value}"));
    let lines = [format!("machine {}", machine.name())].into_iter().chain(keys).chain(params);
    lines.map(|line| printable(&line).trim().to_owned()).collect()
}

impl Row {
    fn new(kind: StepKind, cycles: u64, runs: u64, name: &str) -> Self {
        Self { kind, cycles, runs, name: printable(name).trim().to_owned() }
    }

    fn parse(kind: &str, rest: &str) -> Option<Self> {
        let kind = StepKind::ALL.into_iter().find(|known| known.name() == kind)?;
        let (cycles, rest) = first_word(rest);
        let (runs, name) = first_word(rest);
        Some(Self {
            kind,
            cycles: cycles.parse().ok()?,
            runs: runs.parse().ok()?,
            name: name.into(),
        })
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER} {VERSION}\n{}\n", self.settings.join("\n"))?;
        for (name, total) in TOTALS.iter().zip(self.totals) {
            writeln!(f, "{name:<14} {total:>10}")?;
        }
        writeln!(f, "\n{:<8} {:>16} {:>6}  step", "# kind", "cycles", "runs")?;
        self.steps.iter().try_for_each(|Row { kind, cycles, runs, name }| {
            writeln!(f, "{:<8} {cycles:>16} {runs:>6}  {name}", kind.name())
        })
    }
}

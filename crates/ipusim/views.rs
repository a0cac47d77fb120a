//! A report as people and scripts read it: JSON, a summary, snapshots, explanations, a page, a trace.

use std::fmt::{self, Display};
use std::path::Path;

use ipusim_diagnostic::{diagnostic, nearest};
use ipusim_file::{Destination, Saved, read_text, write_whole_with};
use ipusim_report::explain::Explained;
use ipusim_report::{Outcome, Output, Profile, Snapshot};
use serde::Serialize;

use crate::outcome::{Context, Profiled};
use crate::{
    Diagnostic, Failure, HostSeconds, OutputValues, Report, TileId, Timing, with_builtin_codelets,
};

impl Report {
    /// The result that `--json` prints.
    pub fn json(&self) -> String {
        pretty(&self.outcome())
    }

    /// The summary that the command prints, under a title. With `{:#}` it has a terminal's styles.
    pub fn summary(&self, title: &str) -> impl Display + use<> {
        Styled(ipusim_report::summary(title, &self.outcome()))
    }

    /// The cycles of each step and the memory, in the text that `ipusim test` keeps: for a
    /// snapshot test of your own.
    pub fn snapshot(&self) -> String {
        self.figures().to_string()
    }

    /// Holds the figures to the snapshot in a file, as `ipusim test` does. The cycles may have
    /// moved by `tolerance` percent. The error's notes list what changed.
    pub fn check_snapshot(&self, path: impl AsRef<Path>, tolerance: f64) -> Result<(), Diagnostic> {
        let path = path.as_ref();
        let comparison = Snapshot::parse(&read_text(path)?)?.compare(&self.figures());
        if comparison.is_within(tolerance) {
            return Ok(());
        }
        let path = path.display();
        let mut error = diagnostic!(SnapshotDiffers, "the figures differ from those in `{path}`");
        let changes = Styled(comparison.to_string()).to_string();
        error.notes.extend(changes.lines().map(|line| line.trim().to_owned()));
        Err(error)
    }

    /// Why the steps whose names contain `step` cost what they do.
    /// It needs [`Simulator::profile`](crate::Simulator::profile).
    pub fn explain(&self, step: &str) -> Result<Explanation, Diagnostic> {
        let (Profiled { schedule, history, codelets }, timing) = self.profiled()?;
        let explanations = schedule.explain(history, &timing, &|row| row.name.contains(step));
        let explained = Explained {
            timing: &timing,
            profile: &Profile { explanations, ..Profile::default() },
            codelets: &with_builtin_codelets(codelets.clone()),
            diagnostics: &self.warnings,
        };
        if explained.steps().next().is_none() {
            let names = timing.steps.iter().map(|row| &*row.name);
            let guess = nearest(step, names.flat_map(|name| name.split('/').chain([name])));
            let guess = guess.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            return Err(diagnostic!(UnknownName, "no step's name contains `{step}`{guess}"));
        }
        Ok(Explanation { text: Styled(explained.text()), json: pretty(&explained) })
    }

    /// The profile page: one HTML file that needs no network.
    /// It needs [`Simulator::profile`](crate::Simulator::profile).
    pub fn page(&self, title: &str) -> Result<String, Diagnostic> {
        let (Profiled { schedule, history, codelets }, timing) = self.profiled()?;
        let profile = Profile {
            explanations: schedule.explain(history, &timing, &|_| true),
            inventory: schedule.inventory(&timing),
            matrix_work: schedule.matrix_work(&timing),
        };
        let outcome = Outcome {
            timing: Some(&timing),
            memory: Some(&schedule.memory_by_tile()?),
            host_seconds: None,
            per_tile: false,
            ..self.outcome()
        };
        let codelets = with_builtin_codelets(codelets.clone());
        let page = ipusim_report::page::profile(title, &outcome, &profile, &codelets);
        Ok(page.expect("a report has all the figures"))
    }

    /// Saves a trace that Perfetto opens: of these tiles, or else of a few that tell the most.
    /// It needs [`Simulator::profile`](crate::Simulator::profile).
    pub fn save_trace(
        &self,
        path: impl AsRef<Path>,
        tiles: Option<&[TileId]>,
    ) -> Result<(), Diagnostic> {
        let (Profiled { schedule, .. }, timing) = self.profiled()?;
        let mut tiles = tiles.map(<[_]>::to_vec);
        if let Some(tiles) = &mut tiles {
            tiles.iter().try_for_each(|tile| schedule.graph().tile(tile.0.into()).map(drop))?;
            tiles.sort_unstable();
            tiles.dedup();
        }
        write_whole_with(path.as_ref(), |file| {
            ipusim_report::trace(file, &self.machine, &timing, tiles.as_deref())
        })
    }

    /// Saves the outputs of a run, as [`save_arrays`](crate::save_arrays) does. Those that stand
    /// for a model's int64 are saved as that.
    pub fn save_outputs(&self, path: impl AsRef<Path>) -> Result<(), Diagnostic> {
        let arrays = self.outputs.iter().map(|OutputValues { name, values, is_int64, .. }| {
            let lacking =
                || diagnostic!(NeedsValues, "an estimate has no values of `{name}` to save");
            Ok(Saved { name, array: values.as_ref().ok_or_else(lacking)?, as_i64: *is_int64 })
        });
        let arrays = arrays.collect::<Result<Vec<_>, Diagnostic>>()?;
        Destination::new(path.as_ref())?.save(&arrays)
    }

    fn figures(&self) -> Snapshot {
        Snapshot::new(&self.machine, &self.context.params, &self.timing, &self.memory)
    }

    /// What lies behind the figures, and the timing of each tile.
    fn profiled(&self) -> Result<(&Profiled, Timing), Diagnostic> {
        let profiled: &Profiled = self.context.profiled.as_ref().ok_or_else(|| {
            diagnostic!(BadValue, "the report has only the figures, not what lies behind them")
                .with_help("make it with a simulator whose `profile` is on")
        })?;
        if self.timing.steps.iter().all(|step| step.runs == 0) {
            return Err(diagnostic!(BadValue, "the engine has run nothing yet"));
        }
        Ok((profiled, profiled.schedule.timing(&profiled.history, true)?))
    }

    pub(crate) fn outcome(&self) -> Outcome<'_> {
        let outputs = self.outputs.iter().map(|x| Output {
            name: &x.name,
            dtype: if x.is_int64 { "i64" } else { x.dtype.name() },
            shape: &x.shape,
            values: x.values.as_ref(),
        });
        Outcome {
            machine: Some(&self.machine),
            timing: Some(&self.timing),
            memory: Some(&self.memory),
            outputs: Some(outputs.collect()),
            diagnostics: &self.warnings,
            ..self.context.outcome(self.host_seconds)
        }
    }
}

impl Failure {
    /// The result that `--json` prints: the diagnostics, and whatever figures are known.
    pub fn json(&self) -> String {
        pretty(&Outcome {
            timing: self.timing.as_ref(),
            memory: self.memory.as_ref(),
            diagnostics: &self.diagnostics,
            ..self.context.outcome(self.seconds)
        })
    }

    /// The figures, if they are known all the same, as they are for a graph that does not fit.
    /// The report has no outputs, and the errors are among its warnings.
    pub fn report(&self) -> Option<Report> {
        Some(Report {
            machine: self.context.machine.clone()?,
            timing: self.timing.clone()?,
            memory: self.memory.clone()?,
            outputs: Vec::new(),
            warnings: self.diagnostics.clone(),
            host_seconds: self.seconds,
            context: self.context.clone(),
        })
    }
}

impl Context {
    fn outcome(&self, HostSeconds { load, build, replay }: HostSeconds) -> Outcome<'_> {
        Outcome {
            samples: self.samples,
            largest: self.largest.as_ref().map(|(name, value)| (&**name, *value)),
            machine: self.machine.as_ref(),
            replicas: self.replicas,
            pipeline: self.pipeline.as_deref(),
            host_seconds: self.timings.then_some(ipusim_report::HostSeconds {
                load,
                build,
                replay,
            }),
            per_tile: self.per_tile,
            ..Outcome::default()
        }
    }
}

/// Why some steps cost what they do. It displays as `ipusim explain` prints it, and with `{:#}`
/// has a terminal's styles.
#[derive(Clone, Debug)]
pub struct Explanation {
    text: Styled,
    json: String,
}

impl Explanation {
    /// The result that `ipusim explain --json` prints.
    pub fn json(&self) -> String {
        self.json.clone()
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// Text with ANSI styles, which only `{:#}` keeps.
#[derive(Clone, Debug)]
struct Styled(String);

impl Display for Styled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match f.alternate() {
            true => f.write_str(&self.0),
            false => anstream::adapter::strip_str(&self.0).try_for_each(|part| f.write_str(part)),
        }
    }
}

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("a result has only text for keys")
}

//! `run`, `estimate` and `check`.

use std::path::Path;
use std::time::Instant;

use ipusim_diagnostic::{Severity, diagnostic};
use ipusim_file::{Destination, Saved};
use ipusim_report::summary;
use ipusim_report::text::{counted, printable};

use super::args::{GraphArgs, ViewArgs};
use super::console::{Console, Finished};
use super::session::{Mode, Session};
use super::source::Source;
use super::views::check_apart;

pub fn main(
    mode: Mode,
    args: &GraphArgs,
    out: Option<&Path>,
    views: &ViewArgs,
    console: Console,
) -> Finished {
    let session = Session::start(&args.settings, args.per_tile)?.inspecting(views.inspection());
    let start = Instant::now();
    let file = Source::open(&args.graph)?;
    let parse_seconds = start.elapsed().as_secs_f64();
    check_apart(views.paths(), out, &args.graph, &args.settings)?;
    let destination = out.map(Destination::new).transpose()?;

    let mut findings = session.simulate(&file, None, mode);
    findings.seconds.load += parse_seconds;
    let title = args.graph.display().to_string();
    // A run that does not fit is never begun, so cycles that depend on values take another.
    let is_cut_short = mode == Mode::Run
        && findings.timing.is_none()
        && findings.memory.as_ref().is_some_and(|memory| !memory.fits);
    let again = (is_cut_short && views.paths().next().is_some())
        .then(|| session.clone().allowing_oom().simulate(&file, None, mode));
    if destination.is_some() && findings.outputs.as_ref().is_some_and(Vec::is_empty) {
        let mut warning =
            diagnostic!(BadValue, "the graph has no outputs, so `--out` saves nothing")
                .with_help("name the tensors to save, as in `outputs = [\"y\"]`");
        warning.severity = Severity::Warning;
        findings.diagnostics.push(warning);
        if args.settings.deny_warnings {
            findings.deny_warnings();
        }
    }
    let written = views.write(&title, again.as_ref().unwrap_or(&findings), &session);
    findings.diagnostics.keep(written);
    if let (Some(destination), Some(outputs), 0) =
        (destination, &findings.outputs, findings.exit_status())
    {
        let arrays = outputs.iter().filter_map(|x| {
            let as_i64 = findings.int64_outputs.contains(&x.name);
            Some(Saved { name: &x.name, array: x.values.as_ref()?, as_i64 })
        });
        findings.diagnostics.keep(destination.save(&arrays.collect::<Vec<_>>()));
    }

    let (outcome, status) = (findings.outcome(args.timings, args.per_tile), findings.exit_status());
    console.diagnostics(&findings.diagnostics);
    console.result(&outcome, || match (mode, status) {
        (_, 1..) => String::new(),
        (Mode::Check, _) => {
            let warnings = counted(findings.diagnostics.len() as u64, "warning");
            format!("{}: no errors, {warnings}\n", printable(&title))
        }
        _ => summary(&title, &outcome),
    })?;
    Ok(status)
}

//! `run`, `estimate` and `check`.

use std::path::Path;

use ipusim_diagnostic::{Severity, diagnostic};
use ipusim_file::Destination;
use ipusim_report::text::{counted, printable};

use super::args::{GraphArgs, ViewArgs};
use super::console::{Console, Finished, reword};
use super::session::{Mode, Session};
use super::views::check_apart;

pub fn main(
    mode: Mode,
    args: &GraphArgs,
    out: Option<&Path>,
    views: &ViewArgs,
    console: Console,
) -> Finished {
    let has_views = views.paths().next().is_some();
    let session = Session::start_here(&args.settings)?
        .with(|x| x.per_tile(args.per_tile).timings(args.timings).profile(has_views))
        .with(|x| x.count_declared(views.report.is_some()));
    let workload = session.open(&args.graph)?;
    check_apart(views.paths(), out, &args.graph, &args.settings)?;
    // A place that cannot be saved to is refused before a long run.
    out.map(Destination::new).transpose()?;

    let mut findings = session.simulate(&workload, mode);
    let title = args.graph.display().to_string();
    // A run that does not fit is never begun, so cycles that depend on values take another.
    let is_cut_short = findings.result.as_ref().is_err_and(|failure| {
        failure.timing.is_none() && failure.memory.as_ref().is_some_and(|memory| !memory.fits)
    });
    let again = (mode == Mode::Run && is_cut_short && has_views)
        .then(|| session.clone().with(|x| x.allow_oom(true)).simulate(&workload, mode));
    if out.is_some() && findings.result.as_ref().is_ok_and(|report| report.outputs.is_empty()) {
        let mut warning =
            diagnostic!(BadValue, "the graph has no outputs, so `--out` saves nothing")
                .with_help("name the tensors to save, as in `outputs = [\"y\"]`");
        warning.severity = Severity::Warning;
        findings.diagnostics_mut().push(warning);
        if args.settings.deny_warnings {
            findings.deny_warnings();
        }
    }
    // If the cycles are not known, an error has said so already.
    if let Some(report) = has_views.then(|| again.as_ref().unwrap_or(&findings).figures()).flatten()
    {
        let written = views.write(&title, &report);
        findings.diagnostics_mut().keep(written);
    }
    if let (Some(out), Ok(report), 0) = (out, &findings.result, findings.exit_status()) {
        let saved = report.save_outputs(out);
        findings.diagnostics_mut().keep(saved);
    }

    reword(findings.diagnostics_mut());
    let status = findings.exit_status();
    console.diagnostics(findings.diagnostics());
    let json = || findings.result.as_ref().map_or_else(|x| x.json(), |report| report.json());
    console.either(json, || match (&findings.result, status) {
        (_, 1..) => String::new(),
        (Ok(report), _) => format!("{:#}", report.summary(&title)),
        (Err(checked), _) => {
            let warnings = counted(checked.diagnostics.len() as u64, "warning");
            format!("{}: no errors, {warnings}\n", printable(&title))
        }
    })?;
    Ok(status)
}

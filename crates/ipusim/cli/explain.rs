//! `explain`.

use ipusim::Inspection;
use ipusim_diagnostic::{Diagnostic, diagnostic, nearest};
use ipusim_report::explain::Explained;

use super::args::ExplainArgs;
use super::console::{Console, Finished};
use super::session::Session;
use super::source::Source;

pub fn main(args: &ExplainArgs, console: Console) -> Finished {
    let session =
        Session::start(&args.settings, false)?.inspecting(Inspection::Steps(args.step.clone()));
    let found = session.figures(&Source::open(&args.graph)?, None);
    let Some((timing, profile)) = found.timing.as_ref().zip(found.profile.as_ref()) else {
        return Err(found.diagnostics);
    };
    let explained = Explained {
        timing,
        profile,
        codelets: session.codelets(),
        diagnostics: &found.diagnostics,
    };
    if explained.steps().next().is_none() {
        return Err(no_such_step(&args.step, timing.steps.iter().map(|step| &*step.name)).into());
    }
    console.diagnostics(&found.diagnostics);
    console.result(&explained, || explained.text())?;
    Ok(found.exit_status())
}

fn no_such_step<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Diagnostic {
    let parts = names.flat_map(|name| name.split('/').chain([name]));
    let guess = nearest(wanted, parts).map(|name| format!("; did you mean `{name}`?"));
    diagnostic!(UnknownName, "no step's name contains `{wanted}`{}", guess.unwrap_or_default())
        .with_help("`ipusim estimate GRAPH` shows the dearest steps, and with `--json` all")
}

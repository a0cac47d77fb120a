//! `explain`.

use ipusim::Code;

use super::args::ExplainArgs;
use super::console::{Console, Finished};
use super::session::{Mode, Session};

pub fn main(args: &ExplainArgs, console: Console) -> Finished {
    let session = Session::start(&args.settings)?
        .with(|simulator| simulator.profile(true).count_declared(true));
    let found = session.simulate(&session.open(&args.graph)?, Mode::Measure);
    let report = found.figures().ok_or_else(|| found.diagnostics().clone())?;
    let explanation = report.explain(&args.step).map_err(|error| match error.code {
        Code::UnknownName => error
            .with_help("`ipusim estimate GRAPH` shows the costliest steps, and with `--json` all"),
        _ => error,
    })?;
    console.diagnostics(found.diagnostics());
    console.either(|| explanation.json(), || format!("{explanation:#}"))?;
    Ok(found.exit_status())
}

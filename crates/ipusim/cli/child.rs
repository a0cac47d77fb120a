//! Runs a command that has `--codelets` in a second process.
//!
//! There a sentry reports what it can of a crash or an endless loop. The first process runs no
//! foreign code, so whatever becomes of the second, it is left to end with an error.

use std::process::{Command, ExitStatus};
use std::{env, io};

use ipusim_diagnostic::{Code, Diagnostic, diagnostic};

use super::args::OwnCodelets;
use super::cases;
use super::console::{Console, Finished};

const IS_CHILD: &str = "IPUSIM_IS_CHILD";
/// The child adds this to its status, to tell its own endings from any that a codelet brings about.
const ENDED_ITSELF: u8 = 80;

/// Does `command` in a child, which is this program with the same arguments.
pub fn isolate(
    own: &OwnCodelets,
    console: Console,
    command: impl FnOnce() -> Finished,
) -> Finished {
    if env::var_os(IS_CHILD).is_some() {
        let is_helper = cases::helper_threads().is_some();
        // A helper's standard output is only for its answers.
        let console = Console { json: console.json && !is_helper };
        super::allocator::end_when_exhausted(console, ENDED_ITSELF + Code::Limit.exit_status());
        let fail =
            move |errors| if is_helper { cases::give_up(&errors) } else { console.fail(&errors) };
        let report = move |error: Diagnostic| ENDED_ITSELF + fail(error.into());
        let ready = ipusim_sentry::divert_stdout()
            .map(Console::keep_results_for)
            .and_then(|()| ipusim_sentry::post(own.codelet_timeout, report));
        let finished = ready.map_err(|error| cannot_start(error).into()).and_then(|()| command());
        ipusim_sentry::flush_and_exit(ENDED_ITSELF + finished.unwrap_or_else(fail));
    }

    let ending = again()?.status().map_err(cannot_start)?;
    Ok(own_status(ending).ok_or_else(|| lost(ending))?)
}

/// This program as a child, with the same arguments.
pub fn again() -> Result<Command, Diagnostic> {
    let mut child = Command::new(env::current_exe().map_err(cannot_start)?);
    child.args(env::args_os().skip(1)).env(IS_CHILD, "1");
    Ok(child)
}

/// The status that a child meant to end with, if it ended itself.
pub fn own_status(ending: ExitStatus) -> Option<u8> {
    let status = u8::try_from(ending.code()?).ok()?.checked_sub(ENDED_ITSELF)?;
    (status <= 2).then_some(status)
}

pub fn cannot_start(error: io::Error) -> Diagnostic {
    diagnostic!(Io, "cannot start a process for the codelets: {error}")
}

pub fn lost(ending: ExitStatus) -> Diagnostic {
    diagnostic!(CodeletFailed, "the process that ran the codelets ended with {ending}")
        .with_note("a codelet may have ended it, damaged its memory or used up the host's")
}

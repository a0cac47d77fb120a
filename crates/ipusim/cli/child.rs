//! Runs a command that has `--codelets` in a second process.
//!
//! There a sentry reports what it can of a crash or an endless loop. The first process runs no
//! foreign code, so whatever becomes of the second, it is left to end with an error.

use std::env;
use std::process::Command;

use ipusim_diagnostic::{Code, Diagnostic, diagnostic};

use super::args::OwnCodelets;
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
    let refused = |error| diagnostic!(Io, "cannot start a process for the codelets: {error}");
    if env::var_os(IS_CHILD).is_some() {
        super::allocator::end_when_exhausted(console, ENDED_ITSELF + Code::Limit.exit_status());
        let report = move |error: Diagnostic| ENDED_ITSELF + console.fail(&error.into());
        let ready = ipusim_sentry::divert_stdout()
            .map(Console::keep_results_for)
            .and_then(|()| ipusim_sentry::post(own.codelet_timeout, report));
        let finished = ready.map_err(|error| refused(error).into()).and_then(|()| command());
        ipusim_sentry::flush_and_exit(ENDED_ITSELF + finished.unwrap_or_else(|x| console.fail(&x)));
    }

    let mut child = Command::new(env::current_exe().map_err(refused)?);
    let ending = child.args(env::args_os().skip(1)).env(IS_CHILD, "1").status().map_err(refused)?;
    match ending.code().map(|code| code - i32::from(ENDED_ITSELF)) {
        Some(status @ 0..=2) => Ok(status as u8),
        _ => {
            Err(diagnostic!(CodeletFailed, "the process that ran the codelets ended with {ending}")
                .with_note("a codelet may have ended it, damaged its memory or used up the host's")
                .into())
        }
    }
}

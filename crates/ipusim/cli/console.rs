//! Standard output and standard error. Styles reach only a terminal, and a closed pipe is no error.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use ipusim_diagnostic::{Diagnostic, Diagnostics, Knob, diagnostic};
use ipusim_report::{Outcome, json, render_diagnostics};
use serde::Serialize;

/// An exit status, or the errors that ended a command before it had a result.
pub type Finished = Result<u8, Diagnostics>;

/// The real standard output, once users' codelets have been given standard error in its place.
static RESULTS: OnceLock<File> = OnceLock::new();

#[derive(Clone, Copy, Debug)]
pub struct Console {
    pub json: bool,
}

impl Console {
    /// Prints to `stdout` from here on.
    pub fn keep_results_for(stdout: File) {
        RESULTS.get_or_init(|| stdout);
    }

    /// Prints `value` under `--json`, and else the text.
    pub fn result(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<(), Diagnostic> {
        let json = || serde_json::to_string_pretty(value).expect("a result has only text for keys");
        self.either(json, text)
    }

    /// The same, for JSON that is text already.
    pub fn either(
        self,
        json: impl FnOnce() -> String,
        text: impl FnOnce() -> String,
    ) -> Result<(), Diagnostic> {
        if !self.json {
            return self.text(&text());
        }
        let line = (json() + "\n").into_bytes();
        match RESULTS.get() {
            Some(file) => written(file, &line),
            None => written(io::stdout().lock(), &line),
        }
    }

    /// Prints `value` as one line, for another process.
    pub fn send(value: &impl Serialize) -> Result<(), Diagnostic> {
        let mut line = serde_json::to_vec(value).expect("a result has only text for keys");
        line.push(b'\n');
        RESULTS.get().map_or(Ok(()), |file| written(file, &line))
    }

    /// Prints a description, which under `--json` is the value of `key` in the result.
    pub fn describe(
        self,
        key: &str,
        value: impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Finished {
        self.result(&json::result(json::keyed(key, value), &[]), text)?;
        Ok(0)
    }

    /// Prints for people, and so nothing under `--json`.
    pub fn text(self, text: &str) -> Result<(), Diagnostic> {
        match RESULTS.get().and_then(|file| file.try_clone().ok()) {
            _ if self.json => Ok(()),
            Some(file) => written(anstream::AutoStream::auto(file), text.as_bytes()),
            None => written(anstream::stdout().lock(), text.as_bytes()),
        }
    }

    /// Shows diagnostics to people. Under `--json` they belong in the result.
    pub fn diagnostics(self, diagnostics: &[Diagnostic]) {
        if !self.json {
            to_stderr(&render_diagnostics(diagnostics));
        }
    }

    /// As [`Console::fail`], when the host has refused `bytes` and nothing more can be allocated.
    pub fn report_exhaustion(self, bytes: usize) {
        let message = format_args!("the host has no room for {bytes} more bytes");
        let help = "allow the process more memory; `estimate` needs far less than `run`";
        let version = json::VERSION;
        let result = |stream: &mut dyn Write| {
            let error = format_args!(
                r#""severity": "error", "code": "limit", "message": "{message}", "help": "{help}""#
            );
            writeln!(stream, r#"{{"version": {version}, "diagnostics": [{{{error}}}]}}"#)
        };
        // Nobody is left to tell if this fails.
        let _ = match (self.json, RESULTS.get()) {
            (false, _) => writeln!(io::stderr(), "error[limit]: {message}\n  = help: {help}"),
            (true, Some(mut file)) => result(&mut file),
            (true, None) => result(&mut io::stdout()),
        };
    }

    /// Reports errors in place of a result, and gives their exit status.
    pub fn fail(self, errors: &Diagnostics) -> u8 {
        let errors = &mut errors.clone();
        reword(errors);
        self.diagnostics(errors);
        if self.result(&Outcome { diagnostics: errors, ..Outcome::default() }, String::new).is_err()
        {
            to_stderr(&render_diagnostics(errors));
        }
        errors.exit_status()
    }
}

/// Names the library's settings by their flags.
pub fn reword(diagnostics: &mut [Diagnostic]) {
    let flag = |knob: &Knob| match knob {
        Knob::Inputs => "--input".to_owned(),
        Knob::Input(name, file) => {
            format!("--input {name}={}", file.as_deref().unwrap_or("FILE.npy"))
        }
        Knob::Param(name, None) => format!("--param {name}"),
        Knob::Param(name, Some(value)) => format!("--param {name}={value}"),
        Knob::Settings => "--set".to_owned(),
        Knob::Setting(key, value) => format!("--set {key}={value}"),
        Knob::Machine(name) => format!("--machine {name}"),
        Knob::Model(name, None) => format!("--{}", name.replace('_', "-")),
        Knob::Model(name, Some(value)) => format!("--{} {value}", name.replace('_', "-")),
        Knob::Codelets => "--codelets PATH".to_owned(),
        Knob::AllowOom => "--allow-oom".to_owned(),
        Knob::PerTile => "--per-tile".to_owned(),
        Knob::Page => "--report".to_owned(),
        Knob::Trace => "--trace".to_owned(),
    };
    diagnostics.iter_mut().for_each(|one| one.reword(|knob| format!("`{}`", flag(knob))));
}

pub fn to_stderr(text: &str) {
    // Nobody is left to tell if this fails.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

fn written(mut stream: impl Write, bytes: &[u8]) -> Result<(), Diagnostic> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(diagnostic!(Io, "cannot write to standard output: {error}"))
        }
        _ => Ok(()),
    }
}

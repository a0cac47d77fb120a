//! Works out the cases of a `test` or a `sweep` so that a crash in one fails only that one.
//!
//! With `--codelets`, a case goes to a helper: this program again, with the same arguments, which
//! reads a case from each line and answers with another. A helper that ends is replaced.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use ipusim_diagnostic::{Code, Diagnostic, Diagnostics, Severity, Source, Span, diagnostic};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::child;
use super::console::{Console, Finished};

/// In a helper, the threads that it may use.
const THREADS: &str = "IPUSIM_HELPER_THREADS";

/// A case's result, or why there is none.
type Answer<T> = Result<T, Vec<Told>>;

/// A diagnostic on its way between processes.
#[derive(Serialize, Deserialize)]
pub struct Told {
    is_error: bool,
    code: String,
    message: String,
    notes: Vec<String>,
    help: Option<String>,
    /// The name of a file, its text, and the bytes at fault.
    span: Option<(String, String, std::ops::Range<usize>)>,
}

pub fn told(diagnostics: &[Diagnostic]) -> Vec<Told> {
    let tell = |one: &Diagnostic| Told {
        is_error: one.is_error(),
        code: one.code.name().to_owned(),
        message: one.message.clone(),
        notes: one.notes.clone(),
        help: one.help.clone(),
        span: (one.span.as_ref())
            .map(|span| (span.source.name.clone(), span.source.text.clone(), span.range.clone())),
    };
    diagnostics.iter().map(tell).collect()
}

pub fn heard(told: Vec<Told>) -> Diagnostics {
    let hear = |Told { is_error, code, message, notes, help, span }| {
        let code = Code::ALL.iter().find(|own| own.name() == code).unwrap_or(&Code::CodeletFailed);
        let span = span.map(|(name, text, range)| Span::new(&Source::new(name, text), range));
        let mut one = Diagnostic::new(*code, message).at(span);
        (one.notes, one.help) = (notes, help);
        one.severity = if is_error { Severity::Error } else { Severity::Warning };
        one
    };
    told.into_iter().map(hear).collect()
}

/// The threads that this process may use, if it is a helper.
pub fn helper_threads() -> Option<usize> {
    env::var(THREADS).ok()?.parse().ok()
}

/// What a helper does in place of its command.
pub fn serve<C: DeserializeOwned, T: Serialize>(work: impl Fn(C) -> T) -> Finished {
    for case in serde_json::Deserializer::from_reader(io::stdin().lock()).into_iter() {
        let case = case.map_err(|error| diagnostic!(Io, "cannot read a case: {error}"))?;
        Console::send(&Answer::Ok(work(case)))?;
    }
    Ok(0)
}

/// A helper's last answer.
pub fn give_up(errors: &Diagnostics) -> u8 {
    // Nobody is left to tell if this fails.
    let _ = Console::send(&Answer::<()>::Err(told(errors)));
    errors.exit_status()
}

/// A helper, which is started when there is a case for it.
pub struct Helper {
    threads: usize,
    process: Option<Child>,
}

impl Helper {
    pub fn new(threads: usize) -> Self {
        Self { threads, process: None }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, case: &impl Serialize) -> Result<T, Diagnostics> {
        let mut process = self.process.take().map_or_else(|| self.start(), Ok)?;
        let answer = exchange(&mut process, case);
        if let Ok(Ok(result)) = answer {
            self.process = Some(process);
            return Ok(result);
        }
        let ending = process.wait().map_err(child::cannot_start)?;
        Err(match answer {
            Ok(Err(told)) => heard(told),
            _ if child::own_status(ending) == Some(Code::Limit.exit_status()) => {
                diagnostic!(Limit, "the host has no more memory for this graph").into()
            }
            _ => child::lost(ending).into(),
        })
    }

    fn start(&self) -> Result<Child, Diagnostic> {
        let mut command = child::again()?;
        command.env(THREADS, self.threads.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.spawn().map_err(child::cannot_start)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.as_mut().map(Child::wait);
    }
}

fn exchange<T: DeserializeOwned>(
    process: &mut Child,
    case: &impl Serialize,
) -> io::Result<Answer<T>> {
    let (input, output) =
        process.stdin.as_mut().zip(process.stdout.as_mut()).expect("it has pipes");
    writeln!(input, "{}", serde_json::to_string(case)?)?;
    // It writes nothing more until it is asked again, so the buffer takes only this line.
    let mut line = String::new();
    BufReader::new(output).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

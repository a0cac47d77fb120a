//! From the arguments to an exit status.

mod args;
mod codelets;
mod console;
mod machines;
mod ops;
mod session;
mod simulate;
mod snapshots;
mod source;

use clap::Parser;
use clap::error::ErrorKind;
use ipusim_diagnostic::{Code, Diagnostic};

use args::{Arguments, Command};
use console::Console;
use session::Mode;

pub fn main() -> u8 {
    let Arguments { command, json } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return refuse_usage(&error),
    };
    let console = Console { json };
    let finished = match command {
        Command::Run { graph, out } => simulate::main(Mode::Run, &graph, out.as_deref(), console),
        Command::Estimate(graph) => simulate::main(Mode::Estimate, &graph, None, console),
        Command::Check(graph) => simulate::main(Mode::Check, &graph, None, console),
        Command::Test(test) => snapshots::main(&test, console),
        Command::Machines { name } => machines::main(name.as_deref(), console),
        Command::Codelets { name } => codelets::main(name.as_deref(), console),
        Command::Ops { name } => ops::main(name.as_deref(), console),
    };
    finished.unwrap_or_else(|errors| console.fail(&errors))
}

/// Shows what clap has to say, which may be the help that was asked for.
fn refuse_usage(error: &clap::Error) -> u8 {
    if !error.use_stderr() || std::env::args_os().all(|argument| argument != "--json") {
        // Nobody is left to tell if this fails.
        let _ = error.print();
        return error.exit_code() as u8;
    }
    let code = match error.kind() {
        ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand => Code::UnknownName,
        _ => Code::BadValue,
    };
    let text = error.render().to_string();
    let first_paragraph = text.split("\n\n").next().unwrap_or_default();
    let words: Vec<&str> =
        first_paragraph.trim_start_matches("error:").split_whitespace().collect();
    let error = Diagnostic::new(code, words.join(" ")).with_help("see `ipusim --help`");
    Console { json: true }.fail(&error.into())
}

//! From the arguments to an exit status.

mod allocator;
mod args;
mod cases;
mod child;
mod codelets;
mod console;
mod diff;
mod explain;
#[cfg(unix)]
mod interrupts;
mod machines;
mod new;
mod ops;
mod pod_args;
mod progress;
mod sdk;
mod serve;
mod session;
mod simulate;
mod snapshots;
mod sweep;
mod views;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use ipusim_diagnostic::{Code, Diagnostic};

use args::{Arguments, Command, ViewArgs};
use console::{Console, Finished};
use session::Mode;

pub fn main() -> u8 {
    let Arguments { command, json } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return refuse_usage(&error),
    };
    let console = Console { json: json || matches!(command, Command::Serve) };
    let finished = match command.own_codelets() {
        Some(own) => child::isolate(own, console, || perform(&command, console)),
        None => perform(&command, console),
    };
    finished.unwrap_or_else(|errors| console.fail(&errors))
}

fn perform(command: &Command, console: Console) -> Finished {
    allocator::end_when_exhausted(console, Code::Limit.exit_status());
    #[cfg(unix)]
    interrupts::watch();
    ipusim_vertex::Kernels::chosen().map_err(|why| Diagnostic::new(Code::BadValue, why))?;
    match command {
        Command::Run { graph, out, views } => {
            simulate::main(Mode::Run, graph, out.as_deref(), views, console)
        }
        Command::Estimate { graph, largest, views } => {
            let mode = largest.as_deref().map_or(Mode::Estimate, Mode::Largest);
            simulate::main(mode, graph, None, views, console)
        }
        Command::Check(graph) => {
            simulate::main(Mode::Check, graph, None, &ViewArgs::default(), console)
        }
        Command::Explain(args) => explain::main(args, console),
        Command::Diff { a, b, tolerance } => diff::main([a, b], *tolerance, console),
        Command::Sweep(args) => sweep::main(args, console),
        Command::Sdk { dir } => sdk::main(dir, console),
        Command::Popc { words } => sdk::popc(words, console),
        Command::Serve => serve::main(),
        Command::Schema => schema(),
        Command::Completions { shell } => completions(*shell, console),
        Command::Test(test) => snapshots::main(test, console),
        Command::Machines { name } => machines::main(name.as_deref(), console),
        Command::Codelets { name, own } => codelets::main(name.as_deref(), own, console),
        Command::Ops { name } => ops::main(name.as_deref(), console),
        Command::New(new) => new::main(new, console),
    }
}

fn schema() -> Finished {
    Console { json: true }.result(&ipusim_file::schema(), String::new)?;
    Ok(0)
}

fn completions(shell: clap_complete::Shell, console: Console) -> Finished {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "ipusim", &mut script);
    let script = String::from_utf8_lossy(&script);
    console.describe("script", &script, || script.to_string())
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

//! Development chores, run as `cargo xtask CHORE`.

mod validate;

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [chore, dir] if chore == "vertices" => validate::vertices::check(Path::new(dir)),
        _ => Err("usage: cargo xtask vertices DIR".to_owned()),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

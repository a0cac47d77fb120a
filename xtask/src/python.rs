//! A Python environment of the chores' own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Result, project};

fn scripts() -> PathBuf {
    project::root().join("xtask/python")
}

/// The folder of the Python package and its tests.
fn package() -> PathBuf {
    project::root().join("crates/ipusim/python")
}

/// A folder under `target/`, and the file that lists what is installed there.
#[derive(Clone, Copy)]
pub struct Environment(&'static str, &'static str);

const USUAL: Environment = Environment("python", "requirements.txt");
/// Apart from the usual one, as it takes gigabytes.
pub const PYTORCH: Environment = Environment("pytorch", "requirements-pytorch.txt");

/// The environment's interpreter, with the requirements installed.
fn interpreter(Environment(folder, list): Environment) -> Result<Command> {
    let (home, requirements) = (project::target().join(folder), scripts().join(list));
    let (python, installed) = (home.join("bin/python"), home.join("requirements.txt"));
    if fs::read(&installed).ok()
        != Some(fs::read(&requirements).map_err(|error| error.to_string())?)
    {
        project::run(Command::new("python3").args(["-m", "venv"]).arg(&home)).map_err(|error| {
            format!("{error}; this chore needs Python 3.11 or later, with `venv`")
        })?;
        project::run(
            Command::new(&python)
                .args(["-m", "pip", "install", "--quiet", "-r"])
                .arg(&requirements),
        )?;
        fs::copy(&requirements, &installed).map_err(|error| error.to_string())?;
    }
    let mut command = Command::new(python);
    command
        .current_dir(project::root())
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("PYTHONPATH", package());
    Ok(command)
}

/// Runs a script, which finds the binary to use in `$IPUSIM`.
pub fn run_script(name: &str, arguments: &[String]) -> Result<()> {
    run_script_in(USUAL, name, arguments)
}

pub fn run_script_in(environment: Environment, name: &str, arguments: &[String]) -> Result<()> {
    let binary = std::path::absolute(project::ipusim()?).map_err(|error| error.to_string())?;
    project::run(
        interpreter(environment)?.env("IPUSIM", binary).arg(scripts().join(name)).args(arguments),
    )
}

/// Runs a script that builds its own binary.
pub fn run_tool(name: &str, argument: &str) -> Result<()> {
    let mut python = interpreter(USUAL)?;
    project::run(python.arg(scripts().join(name)).arg(argument).arg(project::target()))
}

pub fn lint() -> Result<()> {
    let cache = project::target().join("mypy");
    project::run(interpreter(USUAL)?.args(["-m", "ruff", "check", "--no-cache", "."]))?;
    project::run(
        interpreter(USUAL)?
            .args(["-m", "ruff", "format", "--no-cache", "--check"])
            .args([scripts(), package()]),
    )?;
    project::run(interpreter(USUAL)?.args(["-m", "mypy", "--strict", "--cache-dir"]).args([
        cache,
        scripts(),
        package().join("ipusim"),
    ]))
}

//! A Python environment of the chores' own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Result, project};

fn scripts() -> PathBuf {
    project::root().join("xtask/python")
}

/// The environment's interpreter, with the requirements installed.
fn interpreter() -> Result<Command> {
    let (home, requirements) =
        (project::target().join("python"), scripts().join("requirements.txt"));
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
    command.current_dir(project::root()).env("PYTHONDONTWRITEBYTECODE", "1");
    Ok(command)
}

/// Runs a script, which finds the binary to use in `$IPUSIM`.
pub fn run_script(name: &str, arguments: &[String]) -> Result<()> {
    let binary = std::path::absolute(project::ipusim()?).map_err(|error| error.to_string())?;
    project::run(interpreter()?.env("IPUSIM", binary).arg(scripts().join(name)).args(arguments))
}

pub fn lint() -> Result<()> {
    let cache = project::target().join("mypy");
    project::run(interpreter()?.args(["-m", "ruff", "check", "--no-cache", "."]))?;
    project::run(
        interpreter()?.args(["-m", "ruff", "format", "--no-cache", "--check"]).arg(scripts()),
    )?;
    project::run(
        interpreter()?.args(["-m", "mypy", "--strict", "--cache-dir"]).args([cache, scripts()]),
    )
}

//! The release archive, and a trial of it outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, project};

const SHIPPED: [&str; 5] = ["README.md", "LICENSE", "docs", "examples", "configs"];

pub fn run() -> Result<()> {
    let (system, processor) = (std::env::consts::OS, std::env::consts::ARCH);
    let name = format!("ipusim-{}-{processor}-{system}", env!("CARGO_PKG_VERSION"));
    let archive = pack(&name).map_err(|error| format!("cannot make the archive: {error}"))?;
    let elsewhere =
        tempfile::TempDir::with_prefix("ipusim trial ").map_err(|error| error.to_string())?;
    project::run(Command::new("tar").arg("-xzf").arg(&archive).arg("-C").arg(elsewhere.path()))?;
    try_out(&elsewhere.path().join(name))?;
    println!("{}", archive.display());
    Ok(())
}

fn pack(name: &str) -> std::result::Result<PathBuf, Box<dyn std::error::Error>> {
    let (binary, dist) = (project::ipusim()?, project::target().join("dist"));
    let (folder, archive) = (dist.join(name), dist.join(format!("{name}.tar.gz")));
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    fs::copy(&binary, folder.join(format!("ipusim{}", std::env::consts::EXE_SUFFIX)))?;
    project::run(
        Command::new("cp")
            .arg("-R")
            .args(SHIPPED.map(|path| project::root().join(path)))
            .arg(&folder),
    )?;
    project::run(Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(&dist).arg(name))?;
    Ok(archive)
}

/// Runs the examples, and a new codelet in each language, with a cache of its own.
fn try_out(folder: &Path) -> Result<()> {
    let ipusim = |arguments: &str| {
        let mut command = Command::new(folder.join("ipusim"));
        command
            .current_dir(folder)
            .env("IPUSIM_CACHE", folder.join("cache"))
            .args(arguments.split(' '));
        project::run(command.stdout(std::process::Stdio::null()))
            .map_err(|error| format!("`{arguments}`: {error}"))
    };
    let examples = fs::read_dir(folder.join("examples")).map_err(|error| error.to_string())?;
    for name in examples.flatten().flat_map(|entry| entry.file_name().into_string()) {
        if name.ends_with(".toml") {
            ipusim(&format!("run examples/{name}"))?;
            ipusim(&format!("test examples/{name}"))?;
        }
    }
    for language in ["rust", "cpp"] {
        ipusim(&format!("new codelet Trial --dir {language} --lang {language}"))?;
        ipusim(&format!("run {language}/graph.toml --codelets {language}"))?;
    }
    Ok(())
}

//! The checkout, and the programs that chores run.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn target() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from)
}

/// Cargo, at the top of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    cargo
}

/// The binary that `$IPUSIM` names, else a release build of this checkout.
pub fn ipusim() -> Result<PathBuf> {
    if let Some(binary) = std::env::var_os("IPUSIM") {
        return Ok(binary.into());
    }
    run(cargo().args(["build", "--release", "--bin", "ipusim"]))?;
    Ok(target().join(format!("release/ipusim{}", std::env::consts::EXE_SUFFIX)))
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().map_err(|error| format!("cannot run {program}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{program} ended with {status}")) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_tests_build_each_of_the_commands_crates_with_the_same_features() {
        let crates = |arguments: &str| {
            let mut tree = cargo();
            tree.args(["tree", "--offline", "--no-dedupe", "--prefix=none", "--format={p} {f}"]);
            let output = tree.args(arguments.split(' ')).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            BTreeSet::from_iter(
                String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned),
            )
        };
        let (command, tests) =
            (crates("--edges=no-dev"), crates("--workspace --edges=normal,build,dev"));
        assert!(command.len() > 100);
        assert_eq!(Vec::from_iter(command.difference(&tests)), Vec::<&String>::new());
    }
}

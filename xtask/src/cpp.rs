//! The tests of C++ codelets that `cargo test` leaves out. That takes clang where there is one.

use std::process::Command;

use crate::{Result, project};

pub fn check() -> Result<()> {
    // The tests of users' crates are slow, and the C++ compiler has no bearing on them.
    let with_gcc = ["--skip", "crates::"];
    // The ignored tests are those that need a particular compiler.
    for (compiler, test, chosen) in [
        ("g++", "codelets", &with_gcc[..]),
        ("g++", "cli", &["docs::"]),
        ("clang++", "codelets", &["--ignored"]),
    ] {
        project::run(Command::new(compiler).arg("--version"))
            .map_err(|error| format!("{error}; on Debian, `apt install clang g++`"))?;
        let mut cargo = project::cargo();
        cargo.env("CXX", compiler);
        // With `--workspace` the features are those of the other tests, so nothing is rebuilt.
        project::run(cargo.args(["test", "--workspace", "--test", test, "--"]).args(chosen))?;
    }
    Ok(())
}

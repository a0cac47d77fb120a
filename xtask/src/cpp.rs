//! The tests of C++ codelets, with each compiler. `cargo test` has only whichever is at hand.

use std::process::Command;

use crate::{Result, project};

pub fn check() -> Result<()> {
    // The ignored tests are those that need clang.
    for (compiler, more) in [("g++", &[][..]), ("clang++", &["--include-ignored"])] {
        project::run(Command::new(compiler).arg("--version"))
            .map_err(|error| format!("{error}; on Debian, `apt install clang g++`"))?;
        let mut cargo = project::cargo();
        cargo.env("CXX", compiler);
        // With `--workspace` the features are those of the other tests, so nothing is rebuilt.
        project::run(cargo.args(["test", "--workspace", "--test", "codelets", "--"]).args(more))?;
    }
    Ok(())
}

//! Users' own codelets, in Rust and in C++.
//!
//! The C++ is built with whichever compiler the system has. `cargo xtask cpp` tries both, and runs
//! the tests that need clang.

mod building;
mod builtins;
mod counting;
mod cpp;
mod crates;
mod examples;
mod f8;
mod faults;
mod library;
mod measured;
#[allow(dead_code, reason = "it is shared with the tests of the command line")]
#[path = "../cli/sandbox.rs"]
mod sandbox;
mod tile;
mod workers;

use sandbox::{Sandbox, project};
use serde_json::Value;

impl Sandbox {
    /// Links `name` to a file or folder of the repository, for arguments that have no spaces.
    fn link(&self, name: &str, to: &str) {
        std::os::unix::fs::symlink(project(to), self.path(name)).unwrap();
    }

    /// A sandbox with the graph `g.toml`, and the tests' codelets in `own/`.
    fn with_sources(graph: &str) -> Self {
        let sandbox = Self::with_graph(graph);
        sandbox.link("own", "tests/codelets/sources");
        sandbox
    }
}

/// The message of the first diagnostic in a result.
fn message(result: &Value) -> &str {
    result["diagnostics"][0]["message"].as_str().unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

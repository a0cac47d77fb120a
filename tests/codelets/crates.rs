//! A crate is built as cargo would build it in place, and the cache is never stale.

use std::fs;

use crate::sandbox::{BINARY, Ran, Sandbox, project};
use crate::{assert_has, message};

const GRAPH: &str = r#"
outputs = ["y"]
tensors.y = { type = "f32", shape = [] }
compute_sets.s = [{ codelet = "K", tile = 0, fields.y = "y" }]
program = [{ op = "execute", compute_set = "s" }]
"#;

/// A codelet that writes the value of `expression`.
fn codelet(expression: &str) -> String {
    format!(
        "use ipusim::vertex::prelude::*;
        codelet! {{ pub struct K {{ y: Output<f32> }} }}
        impl Compute for K {{
            fn cycles(_: &Sizes<Self>, _: u64) -> u64 {{ 1 }}
            fn compute(v: &mut Fields<Self>, _: &mut Worker) -> Result<(), Fault> {{
                *v.y = {expression};
                Ok(())
            }}
        }}"
    )
}

impl Sandbox {
    /// `rest` follows the name and the edition in its manifest.
    fn package(&self, name: &str, rest: &str, source: &str) {
        let head = format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'");
        self.write(&format!("{name}/Cargo.toml"), format!("{head}\n{rest}"));
        self.write(&format!("{name}/src/lib.rs"), source);
    }

    /// What the codelet at `path` writes, with these variables set.
    #[track_caller]
    fn value(&self, path: &str, variables: &[(&str, &str)]) -> f64 {
        let mut command = self.command(BINARY);
        command.args(["run", "g.toml", "--out", "y.npz", "--codelets", path]);
        let ran = Ran::from(command.envs(variables.iter().copied()).output().unwrap());
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        self.saved("y.npz").values("y")[0]
    }
}

#[test]
fn a_change_of_features_is_seen() {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.package("k", "[dependencies]\ndep.path = '../dep'", &codelet("dep::G"));
    for (default, wanted) in [("", 1.0), ("'fast'", 2.0), ("", 1.0)] {
        let source = r#"pub const G: f32 = if cfg!(feature = "fast") { 2.0 } else { 1.0 };"#;
        sandbox.package("dep", &format!("[features]\nfast = []\ndefault = [{default}]"), source);
        assert_eq!(sandbox.value("k", &[]), wanted);
    }
    assert_eq!(sandbox.list("k"), ["Cargo.toml", "src"]);
}

#[test]
fn a_change_of_the_environment_is_seen() {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.package(
        "k",
        "",
        &codelet(r#"option_env!("GAIN").map_or(0.0, |x| x.parse().unwrap())"#),
    );
    for path in ["k", "k/src/lib.rs"] {
        assert_eq!(sandbox.value(path, &[]), 0.0);
        assert_eq!(sandbox.value(path, &[("GAIN", "2")]), 2.0);
        assert_eq!(sandbox.value(path, &[("GAIN", "3")]), 3.0);
    }
}

#[test]
fn the_workspaces_patches_profile_and_configuration_count() {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.write(
        "Cargo.toml",
        "workspace.members = ['k']\npatch.crates-io.itoa.path = 'itoa'
        profile.release = { panic = 'abort', package.k.debug-assertions = true }",
    );
    sandbox.package("itoa", "", "pub const PATCHED: f32 = 100.0;");
    let sum = r#"itoa::PATCHED + f32::from(cfg!(debug_assertions)) + env!("TENS").parse::<f32>().unwrap()"#;
    sandbox.package("k", "[dependencies]\nitoa = '1'", &codelet(sum));
    for tens in [10, 20] {
        sandbox.write("k/.cargo/config.toml", format!("env.TENS = '{tens}'"));
        assert_eq!(sandbox.value("k", &[]), f64::from(101 + tens));
    }
    sandbox.write("k/src/lib.rs", codelet(r#"Some(1.0).filter(|_| false).expect("on purpose")"#));
    assert_has(
        message(&sandbox.fail("run g.toml --codelets k", 1, "codelet-failed")),
        "on purpose",
    );
}

#[test]
fn a_build_script_of_any_name_runs_in_the_crates_own_folder() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let sum = r#"include!(concat!(env!("OUT_DIR"), "/made.rs"))
        + include!(concat!(env!("CARGO_MANIFEST_DIR"), "/../beside"))"#;
    sandbox.package("k", "build = 'tools/make.rs'", &codelet(sum));
    sandbox.write(
        "k/tools/make.rs",
        r#"use std::{env, fs};
        fn main() {
            let here = env::current_dir().unwrap();
            assert_eq!(here, std::path::Path::new(&env::var("CARGO_MANIFEST_DIR").unwrap()));
            assert!(here.join("../beside").exists());
            fs::copy("data", env::var("OUT_DIR").unwrap() + "/made.rs").unwrap();
            println!("cargo::rerun-if-changed=data");
        }"#,
    );
    sandbox.write("beside", "10.0");
    for data in [1.5, 2.5] {
        sandbox.write("k/data", data.to_string());
        assert_eq!(sandbox.value("k", &[]), 10.0 + data);
    }
    sandbox.write("k/tools/make.rs", r#"fn main() { panic!("no luck") }"#);
    let result = sandbox.fail("run g.toml --codelets k", 2, "syntax");
    assert_has(&result["diagnostics"][0]["notes"].to_string(), "no luck");
}

#[test]
fn a_helper_crate_shares_the_interface() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let real = project("crates/vertex");
    sandbox.write(
        "Cargo.toml",
        "workspace.members = ['k', 'first', 'second']
        workspace.dependencies.ipusim.git = 'file:///nowhere'
        workspace.lints.rust.unsafe_code = 'forbid'",
    );
    let helper = "pub fn half(w: &mut vertex::Worker) -> vertex::f16 { w.round(0.5) }";
    let source = format!("use ipusim::vertex; {helper}");
    sandbox.package("first", "[dependencies]\nipusim.workspace = true", &source);
    let renamed =
        format!("[dependencies]\nvertex = {{ package = 'ipusim-vertex', path = {real:?} }}");
    sandbox.package("second", &renamed, helper);
    let sum = codelet("(first::half(w) + second::half(w)).to_f32()")
        .replace("_: &mut Worker", "w: &mut Worker");
    let manifest = "[dependencies]\nipusim.workspace = true\nfirst.path = '../first'
        second.path = '../second'\n[lints]\nworkspace = true
        [dev-dependencies]\nabsent.path = 'absent'\n[features]\nmore = ['absent/more']";
    sandbox.package("k", manifest, &sum);
    assert_eq!(sandbox.value("k", &[]), 1.0);
}

/// These two share a cache of their own, since each makes cargo start again.
#[test]
fn only_the_users_warnings_are_denied_and_damage_is_mended() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let cache = sandbox.path("cache");
    let strict = [("IPUSIM_CACHE", cache.to_str().unwrap()), ("RUSTFLAGS", "-D warnings")];
    sandbox.package("k", "", &codelet("4.0"));
    sandbox.write("Lone.rs", codelet("5.0"));
    let class =
        "struct K : poplar::Vertex { poplar::Output<float> y; void compute() { *y = 6; } };";
    sandbox.write("k.cpp", format!("#include <poplar/Vertex.hpp>\n{class}"));
    sandbox.write("g.toml", sandbox.read("g.toml").replace("tile = 0", "tile = 0, cycles = 1"));
    let all = || ["Lone.rs", "k.cpp", "k"].map(|path| sandbox.value(path, &strict));
    assert_eq!(all(), [5.0, 6.0, 4.0]);

    // First all that can be loaded, and then everything.
    for is_damaged in [|bytes: &[u8]| bytes.starts_with(b"\x7fELF"), |_: &[u8]| true] {
        let entries = walkdir::WalkDir::new(&cache).into_iter().map(Result::unwrap);
        for file in entries.filter(|entry| entry.file_type().is_file()) {
            let bytes = fs::read(file.path()).unwrap();
            if is_damaged(&bytes) {
                fs::write(file.path(), &bytes[..bytes.len() / 2]).unwrap();
            }
        }
        assert_eq!(all(), [5.0, 6.0, 4.0]);
    }

    sandbox.write("k/src/lib.rs", codelet("{ let spare = 1; 4.0 }"));
    let mut command = sandbox.command(BINARY);
    let ran =
        Ran::from(command.args(["codelets", "--codelets", "k"]).envs(strict).output().unwrap());
    assert_has(&ran.stderr, "unused variable: `spare`");
}

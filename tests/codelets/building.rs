//! From a user's files to loaded codelets.

use crate::sandbox::{BINARY, Ran, Sandbox, floats};
use crate::{assert_has, message};

const RUN: &str = "run k/graph.toml --codelets k";

impl Sandbox {
    fn edit(&self, name: &str, from: &str, to: &str) {
        assert_has(&self.read(name), from);
        self.write(name, self.read(name).replace(from, to));
    }

    fn first_results(&self) -> Vec<f64> {
        self.succeed(&format!("{RUN} --out o.npz"));
        self.saved("o.npz").values("y")[..3].to_vec()
    }
}

/// `tool` is the variable that names the compiler, `source` a file that `new codelet` writes, and
/// `product` its multiplication.
fn check_editing(language: &str, tool: &str, source: &str, product: &str) {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("new codelet my_axpy --dir k --lang {language}"));
    sandbox.fail("run k/graph.toml", 2, "unknown-name");
    sandbox.fail(&format!("new codelet my_axpy --dir k --lang {language}"), 2, "io");

    // A tool that leaves a line for each time that it is run.
    let real = std::env::var(tool).unwrap_or_else(|_| {
        let has_clang = sandbox.command("clang++").arg("--version").output().is_ok();
        if has_clang { "clang++" } else { "g++" }.to_owned()
    });
    sandbox.write("tool", format!("#!/bin/sh\necho >> \"$0.log\"\nexec \"{real}\" \"$@\"\n"));
    assert!(sandbox.command("chmod").args(["+x", "tool"]).status().unwrap().success());
    let run = |expected: [i32; 3]| {
        sandbox.write("tool.log", "");
        let mut command = sandbox.command(BINARY);
        command.env(tool, sandbox.path("tool")).args(RUN.split(' ')).args(["--out", "o.npz"]);
        let ran = Ran::from(command.output().unwrap());
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        assert_eq!(sandbox.saved("o.npz").values("y")[..3], floats(expected));
        !sandbox.read("tool.log").is_empty()
    };
    assert!(run([1, 3, 5]), "the first run compiles");
    assert!(!run([1, 3, 5]), "the second does not");
    let original = sandbox.read(source);
    sandbox.write(
        source,
        format!(
            "\u{feff}{}",
            original.replace(product, &format!("-{product}")).replace('\n', "\r\n")
        ),
    );
    assert!(run([1, -1, -3]), "an edit is compiled");
    sandbox.write(source, &original);
    assert!(!run([1, 3, 5]), "undoing it is not");

    sandbox.edit(source, product, &format!("{product} missing_name *"));
    let error = &sandbox.fail(RUN, 2, "syntax")["diagnostics"][0];
    let line = 1 + original
        .lines()
        .position(|line| {
            line.contains(&format!("{product} x[")) || line.contains(&format!("{product} v."))
        })
        .unwrap();
    assert_eq!((error["file"].as_str(), error["line"].as_u64()), (Some(source), Some(line as u64)));
    assert_has(error["message"].as_str().unwrap(), "missing");
}

#[test]
fn rust_is_compiled_when_it_changes() {
    check_editing("rust", "CARGO", "k/my_axpy.rs", "v.scale *");
}

#[test]
fn cpp_is_compiled_when_it_changes() {
    check_editing("cpp", "CXX", "k/my_axpy.cpp", "scale *");
}

#[test]
fn a_cpp_header_counts_as_source() {
    let sandbox = Sandbox::new();
    sandbox.succeed("new codelet Axpy --dir k --lang cpp");
    sandbox.edit("k/axpy.cpp", "using namespace", "#include \"extra.h\"\nusing namespace");
    sandbox.edit("k/axpy.cpp", "+ y[i]", "+ EXTRA");
    for extra in [10, 20] {
        sandbox.write("k/extra.h", format!("#define EXTRA {extra}\n"));
        assert_eq!(sandbox.first_results(), floats([extra, extra + 2, extra + 4]));
    }
}

#[test]
fn a_crate_brings_its_modules_and_dependencies() {
    let sandbox = Sandbox::new();
    sandbox.succeed("new codelet Axpy --dir k");
    sandbox.write("k/src/axpy.rs", sandbox.read("k/axpy.rs").replace("v.scale", "crate::FACTOR"));
    sandbox.write(
        "Cargo.toml",
        "[workspace]\nmembers = ['k']\npackage.edition = '2024'\ndependencies.extra.path = 'extra'",
    );
    // The repository is never fetched.
    sandbox.write(
        "k/Cargo.toml",
        "package = { name = 'k', edition.workspace = true }\n[dependencies]\nextra.workspace = true\nipusim.git = 'file:///nowhere'",
    );
    sandbox.write("extra/Cargo.toml", "package = { name = 'extra', edition = '2024' }");
    sandbox.write("extra/src/lib.rs", "pub const TEN: f32 = 10.0;");
    for factor in [1, 2] {
        sandbox.write(
            "k/src/lib.rs",
            format!("//! Mine.\nmod axpy;\nconst FACTOR: f32 = {factor}.0 * extra::TEN;"),
        );
        // Cargo alone would take it for unchanged.
        assert!(
            sandbox
                .command("touch")
                .args(["-t", "200001010000", "k/src/lib.rs"])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(sandbox.first_results(), floats([1, 1 + 10 * factor, 1 + 20 * factor]));
    }
}

#[test]
fn a_crate_need_not_list_ipusim() {
    let sandbox = Sandbox::new();
    sandbox.succeed("new codelet Axpy --dir k");
    sandbox
        .write("k/Cargo.toml", "package = { name = 'k', edition = '2024' }\nlib.path = 'axpy.rs'");
    assert_eq!(sandbox.first_results(), floats([1, 3, 5]));
}

#[test]
fn a_built_in_codelets_file_loads_as_it_is_and_takes_its_place() {
    let sandbox = Sandbox::with_graph(
        r#"tensors.x = { type = "f32", shape = [4] }
        compute_sets.s = [{ codelet = "Stub", tile = 0, fields.out = "x", cycles = 5 }]
        program = [{ op = "execute", compute_set = "s" }]"#,
    );
    sandbox.link("stub.rs", "codelets/src/stub.rs");
    assert_eq!(sandbox.json("codelets Stub --codelets stub.rs"), sandbox.json("codelets Stub"));
    let result = sandbox.json("run g.toml --codelets stub.rs");
    assert_eq!(result["steps"][1]["cycle_sources"][0]["source"], "graph");
    assert_eq!(result["cycles"], sandbox.json("run g.toml")["cycles"]);
}

#[test]
fn a_wrong_path_is_named() {
    let sandbox = Sandbox::with_sources("");
    sandbox.write("empty.cpp", "int nothing;");
    for (paths, code, words) in [
        ("missing.rs", "io", "cannot read `missing.rs`"),
        ("g.toml", "bad-value", "not the source of any codelet"),
        ("empty.cpp", "bad-value", "defines no codelet"),
        ("own/faulty.rs --codelets own/faulty.cpp", "bad-value", "both define `Faulty`"),
    ] {
        assert_has(message(&sandbox.fail(&format!("codelets --codelets {paths}"), 2, code)), words);
    }
    sandbox.succeed("codelets --codelets own/faulty.cpp --codelets ./own/faulty.cpp");
    sandbox.fail("run g.toml --codelets own --codelet-timeout 0", 2, "bad-value");
}

#[test]
fn the_manuals_example_is_a_built_in_codelet_that_users_can_load() {
    let [source, manual] = ["codelets/src/inverse_std_deviation.rs", "docs/codelets.md"]
        .map(|path| std::fs::read_to_string(crate::sandbox::project(path)).unwrap());
    let shown = &source[source.find("use ipusim").unwrap()..source.find("\n#[cfg(test)]").unwrap()];
    assert_has(&manual, &format!("\n{shown}```"));

    let sandbox = Sandbox::new();
    sandbox.write("shown.rs", shown);
    sandbox.link("g.toml", "examples/by_hand.toml");
    let (own, loaded) =
        (sandbox.json("run g.toml"), sandbox.json("run g.toml --codelets shown.rs"));
    assert_eq!(own["cycles"], loaded["cycles"]);
    assert_eq!(own["memory"], loaded["memory"]);
    assert!(own["basis"]["user"] == 0 && loaded["basis"]["user"] != 0);
    let values = |flags| sandbox.outputs(flags).values("inv_std");
    assert_eq!(values(""), values("--codelets shown.rs"));
}

//! Pins what a user sees for each graph in `tests/diagnostics`, whose first line is its command.

use std::collections::BTreeSet;
use std::fs;

use ipusim::Code;

use crate::sandbox::{Sandbox, files_in, project};

/// The codes that no graph file of the built-in ops and codelets can cause.
const UNREACHABLE: &[Code] = &[
    Code::SubwordRace,
    Code::PartialOutput,
    Code::CodeletFailed,
    Code::Cancelled,
    Code::KeptInF16,
    Code::SplitStatistics,
];

#[test]
fn every_diagnostic_reads_as_it_did() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(project("tests/diagnostics"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let _guard = settings.bind_to_scope();

    let sandbox = Sandbox::new();
    sandbox.copy_in("tests/diagnostics", ".");
    sandbox.copy_in("tests/cli/arrays", "arrays");
    let mut unseen: BTreeSet<_> =
        Code::ALL.iter().filter(|x| !UNREACHABLE.contains(x)).map(|x| x.name()).collect();
    for path in files_in("tests/diagnostics", "toml") {
        let text = fs::read_to_string(&path).unwrap();
        let arguments =
            text.lines().next().and_then(|line| line.strip_prefix("# ipusim ")).unwrap();
        let ran = sandbox.run(arguments);
        unseen.retain(|code| !ran.stderr.contains(&format!("[{code}]:")));
        let seen = format!("$ ipusim {arguments}\n{}exit status {}", ran.stderr, ran.status);
        insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), seen);
    }
    assert!(unseen.is_empty(), "no graph shows {unseen:?}");
}

#[test]
fn the_manual_lists_every_code() {
    let manual = fs::read_to_string(project("docs/diagnostics.md")).unwrap();
    for code in Code::ALL {
        assert!(manual.contains(&format!("| `{code}` |")), "{code}");
    }
}

#[test]
fn a_long_line_is_cropped_and_keeps_its_column() {
    let sandbox = Sandbox::new();
    let before = format!(r#"{{"version": 1,{}"#, " ".repeat(100_000));
    sandbox.write("g.json", format!(r#"{before}"colour": 1{}}}"#, " ".repeat(100_000)));
    let ran = sandbox.run("check g.json");
    assert!(ran.stderr.contains(&format!("g.json:1:{}", before.len() + 1)), "{}", ran.stderr);
    assert!(ran.stderr.contains(r#""colour": 1"#) && ran.stderr.len() < 1000, "{}", ran.stderr);
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let graph = r#"outputs = ["\u001b[2J"]
        tensors."\u001b[2J" = { type = "f32", shape = [], init = 1 }
        program = [{ op = "print", in = "\u001b[2J" }]"#;
    let sandbox = Sandbox::with_graph(graph);
    sandbox.write("raw.toml", "version = 1 \u{1b}[2J \u{9b}");
    for arguments in ["run g.toml", "run g.toml --param \u{1b}[2J=1", "run raw.toml"] {
        let output = sandbox
            .command(crate::sandbox::BINARY)
            .env("CLICOLOR_FORCE", "1")
            .args(arguments.split(' '))
            .output();
        let output = output.unwrap();
        let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            shown.contains("[2J") && !shown.contains("\u{1b}[2J") && !shown.contains('\u{9b}'),
            "{shown}"
        );
    }
}

#[test]
fn reading_stops_after_a_hundred_errors() {
    let sandbox = Sandbox::with_graph(&"[[program]]\nop = 'nothing'\n".repeat(5000));
    let result: serde_json::Value =
        serde_json::from_str(&sandbox.run("check g.toml --json").stdout).unwrap();
    let lines: Vec<_> = result["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|x| x["line"].as_u64().unwrap())
        .collect();
    assert_eq!(lines, Vec::from_iter((0..100).map(|step| 3 + 2 * step)));
}

#[test]
fn deep_nesting_is_a_limit_and_long_chains_are_not() {
    let sandbox = Sandbox::new();
    let nested = "[".repeat(100_000) + &"]".repeat(100_000);
    sandbox.write("g.json", format!(r#"{{"version": 1, "outputs": {nested}}}"#));
    sandbox.write("g.toml", format!("version = 1\noutputs = {nested}"));
    sandbox.fail("check g.json", 2, "limit");
    sandbox.fail("check g.toml", 2, "limit");

    let calls: String =
        (0..100).map(|n| format!("p{n} = [{{ op = 'call', program = 'p{}' }}]\n", n + 1)).collect();
    sandbox.write("g.toml", format!("version = 1\n[programs]\n{calls}p100 = []"));
    sandbox.fail("check g.toml", 2, "limit");

    let params: String = (0..50_000).map(|n| format!("p{n} = 'p{} + 1'\n", n + 1)).collect();
    let tensor = "outputs = ['x']\ntensors.x = { type = 'u8', shape = ['p0'] }";
    sandbox.write("g.toml", format!("version = 1\n{tensor}\n[params]\n{params}p50000 = 0"));
    assert_eq!(sandbox.json("estimate g.toml")["outputs"][0]["shape"][0], 50_000);
}

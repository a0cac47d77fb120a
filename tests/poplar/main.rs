//! Poplar C++ programs of our own, built with the SDK as a user builds them.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "the command's tests use the rest")]
#[path = "../cli/sandbox.rs"]
mod sandbox;

use std::path::Path;
use std::process::{Command, Output};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use sandbox::{BINARY, Ran, Sandbox};
use serde_json::Value;

/// All of them have a space in their paths.
fn shared(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("poplar programs").join(name)
}

fn sdk() -> &'static Path {
    static SDK: OnceLock<std::path::PathBuf> = OnceLock::new();
    SDK.get_or_init(|| {
        let folder = shared("the sdk");
        let output = Command::new(BINARY).arg("sdk").arg(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        folder
    })
}

/// A folder with the programs' sources.
fn workshop() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy_in("tests/poplar/programs", "");
    sandbox
}

fn shell(sandbox: &Sandbox, script: &str) -> Output {
    let mut command = sandbox.command("sh");
    command.env("SDK", sdk()).env("BUILT", shared("")).env("IPUSIM", BINARY);
    command.args(["-ec", &format!(". \"$SDK/enable.sh\"; {script}")]).output().unwrap()
}

fn succeed(sandbox: &Sandbox, script: &str) -> Ran {
    let output = shell(sandbox, script);
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    output.into()
}

/// Compiles a program once, and gives the command that runs it.
fn program(name: &str) -> String {
    static BUILT: [OnceLock<Ran>; 2] = [OnceLock::new(), OnceLock::new()];
    BUILT[usize::from(name == "core")].get_or_init(|| {
        let flags = "-std=c++11 -Wall -Werror -I \"$SDK/include\"";
        let libraries = "-lpoplar -lpopops -lpoplin -lpoputil -lpopnn -lpoprand";
        succeed(&workshop(), &format!("c++ {flags} {name}.cpp {libraries} -o \"$BUILT/{name}\""))
    });
    format!("\"$BUILT/{name}\"")
}

fn run_cases(name: &str) {
    let (sandbox, program) = (workshop(), program(name));
    let listed = succeed(&sandbox, &program).stdout;
    let cases = Vec::from_iter(listed.lines().filter(|case| !case.starts_with("outside_")));
    let failures = cases.iter().filter_map(|case| {
        let output = shell(&sandbox, &format!("{program} {case}"));
        let said = String::from_utf8_lossy(&output.stderr);
        (!output.status.success()).then(|| format!("{case}:\n{said}"))
    });
    let failures = Vec::from_iter(failures);
    assert!(cases.len() > 5 && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_core_behaves_as_poplar_does() {
    run_cases("core");
}

#[test]
fn poplibs_agrees_with_plain_loops() {
    run_cases("poplibs");
}

const REPORTS: &str =
    r#"POPLAR_ENGINE_OPTIONS='{"autoReport.all": true, "autoReport.directory": "a b/é"}'"#;

#[test]
fn a_program_leaves_its_reports_however_it_returns() {
    let (sandbox, core) = (workshop(), program("core"));
    let ran = succeed(&sandbox, &format!("{REPORTS} {core} outside_summary"));
    for part in ["1472 tiles", "Memory Usage:", "my scaling"] {
        assert!(ran.stdout.contains(part), "{part}: {}", ran.stdout);
    }
    assert!(ran.stderr.contains("x: [3.0000000 3.0000000]"), "{}", ran.stderr);
    for once in ["`target.saveArchive`", "warning[uninitialised-read]"] {
        assert_eq!(ran.stderr.matches(once).count(), 1, "{}", ran.stderr);
    }
    assert_eq!(sandbox.list("a b/é"), ["profile.html", "profile.json", "profile.snap"]);
    let result: Value = serde_json::from_str(&sandbox.read("a b/é/profile.json")).unwrap();
    let steps = result["steps"].as_array().unwrap();
    assert_eq!(steps.iter().find(|step| step["name"] == "start").unwrap()["runs"], 2);

    let again = format!("mv 'a b/é' before; IPUSIM_MACHINE=gc2 {REPORTS} {core} outside_exit");
    assert_eq!(succeed(&sandbox, &again).stdout, "1216 tiles\n");
    let diff = succeed(&sandbox, "\"$IPUSIM\" diff before/profile.snap 'a b/é/profile.json'");
    assert!(diff.stdout.contains("print(x)"), "{}", diff.stdout);
}

#[test]
fn nothing_is_left_behind() {
    let (sandbox, core) = (workshop(), program("core"));
    let (files, mark) = (sandbox.list(""), format!("MARK={}", std::process::id()));
    let output = shell(&sandbox, &format!("ulimit -c 0; TMPDIR=$PWD {mark} {core} outside_abort"));
    assert!(!output.status.success() && output.stdout == b"1472 tiles\n");
    let is_marked = |process: std::fs::DirEntry| {
        let variables = std::fs::read(process.path().join("environ")).unwrap_or_default();
        variables.split(|&byte| byte == 0).any(|variable| variable == mark.as_bytes())
    };
    let start = Instant::now();
    while std::fs::read_dir("/proc").unwrap().flatten().any(is_marked) {
        assert!(start.elapsed() < Duration::from_secs(60), "a server has outlived its program");
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(sandbox.list(""), files);
}

#[test]
fn without_clang_the_values_are_right_and_the_cycles_missing() {
    let ran = succeed(&workshop(), &format!("CXX=g++ {} outside_summary", program("core")));
    assert!(ran.stderr.contains("x: [3.0000000 3.0000000]"), "{}", ran.stderr);
    assert_eq!(ran.stderr.matches("are missing from the results").count(), 1, "{}", ran.stderr);
}

#[test]
fn a_package_outlives_its_sources() {
    let (sandbox, core) = (workshop(), program("core"));
    let pack = "popc -O3 -target ipu2 codelets.cpp -DGAIN=4 '-Imore headers' -o packed.gp";
    for change in [pack, "rm -r codelets.cpp 'more headers'"] {
        let ran = succeed(&sandbox, &format!("{change}; {core} outside_package"));
        assert!(ran.stderr.contains("x: [5.0000000 5.0000000]"), "{}", ran.stderr);
    }
    sandbox.write("bad.cpp", "int broken(");
    for (script, part) in [
        ("popc bad.cpp -o bad.gp", "bad.cpp:1"),
        ("popc bad.cpp -o bad.cpp", "is an input too"),
        ("popc -S bad.cpp", "error[unsupported]"),
        ("popc", "needs a source"),
        (&format!("echo junk > packed.gp; {core} outside_package"), "no package of ipusim's"),
    ] {
        let output = shell(&sandbox, &format!("ulimit -c 0; {script}"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(part), "{script}: {said}");
    }
    assert!(!sandbox.path("bad.gp").exists());
}

#[test]
fn every_header_can_be_included() {
    let all =
        "for h in $(cd \"$SDK/include\"; find . -name '*.hpp'); do echo \"#include <$h>\"; done";
    succeed(&Sandbox::new(), &format!("{all} | c++ -std=c++20 -fsyntax-only -x c++ -"));
}

#[test]
fn an_sdk_replaces_only_an_sdk() {
    let sandbox = Sandbox::new();
    sandbox.write("mine/enable.sh", "precious");
    sandbox.fail("sdk mine", 2, "io");
    sandbox.fail("sdk a:b", 2, "bad-value");
    assert_eq!(
        (sandbox.list(""), sandbox.read("mine/enable.sh")),
        (vec!["mine".into()], "precious".into())
    );
    sdk();
    for _ in 0..2 {
        sandbox.succeed("sdk new");
        assert_eq!(sandbox.list("new/libexec"), ["ipusim"]);
    }
}

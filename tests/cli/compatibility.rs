//! What users stored with the first release, in `tests/compatibility/v1`. Never change those files:
//! a new version of a format gets a folder of its own.

use ipusim_file::TensorFile;

use crate::sandbox::Sandbox;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy_in("tests/compatibility/v1", ".");
    sandbox
}

/// The values themselves are held to references elsewhere.
#[test]
fn graphs_and_machines_mean_what_they_did() {
    let sandbox = sandbox();
    sandbox.succeed("run every_op.toml --out now.npz");
    let (mut then, mut now) = (sandbox.saved("every_op.npz"), sandbox.saved("now.npz"));
    for name in TensorFile::open(&sandbox.path("every_op.npz")).unwrap().names().unwrap() {
        let ((shape, before), (same_shape, after)) = (then.get(name), now.get(name));
        let is_near =
            before.iter().zip(&after).all(|(a, b)| (a - b).abs() <= 1e-3 * (1.0 + a.abs()));
        assert!(shape == same_shape && is_near, "`{name}` was {before:?} but is {after:?}");
    }
    let machine = &sandbox.json("machines small.toml")["machine"];
    for (key, value) in sandbox.read("small.toml").parse::<toml::Table>().unwrap() {
        let value = serde_json::to_value(value).unwrap();
        assert!(["version", "base"].contains(&&*key) || machine[&key] == value, "{key}");
    }

    sandbox.succeed("run control.json --out now.npz");
    let mut saved = sandbox.saved("now.npz");
    assert_eq!(
        (saved.values("count"), saved.values("sums")),
        (vec![10.0], vec![3.0, 0.0, 3.0, 6.0])
    );
}

#[test]
fn codelets_still_build_and_compute() {
    let sandbox = sandbox();
    sandbox.succeed("run own_codelets.toml --codelets codelets --out now.npz");
    assert_eq!(sandbox.saved("now.npz").values("y"), [10.0, 10.5, 11.0, 11.5, 12.0, 12.5]);
}

/// Cycles may become more accurate, so a snapshot need not pass, but all of it must be read.
#[test]
fn snapshots_and_results_open_whole() {
    let sandbox = sandbox();
    let result: serde_json::Value =
        serde_json::from_str(&sandbox.run("test every_op.toml control.json --json").stdout)
            .unwrap();
    for test in result["tests"].as_array().unwrap() {
        assert!(test["status"] == "passed" || test["status"] == "differs", "{test}");
    }
    sandbox.write("empty.snap", "ipusim snapshot 1\ncycles 0\nmax_tile_bytes 0\ntotal_bytes 0");
    let stored: serde_json::Value = serde_json::from_str(&sandbox.read("control.result")).unwrap();
    for file in ["control.json.snap", "control.result"] {
        let changes = &sandbox.json(&format!("diff empty.snap {file}"))["changes"];
        assert_eq!(
            changes.as_array().unwrap().len(),
            3 + stored["steps"].as_array().unwrap().len()
        );
    }
    assert_has_keys(
        &sandbox.json("estimate control.json --per-tile --timings --set tiles_per_ipu=10"),
        &stored,
    );
}

#[test]
fn sweeps_resume_and_keep_their_rows() {
    let sandbox = Sandbox::new();
    sandbox.copy_in("tests/compatibility/v1_sweeps", ".");
    for command in sandbox.read("commands.txt").lines() {
        let table = command.rsplit(' ').next().unwrap();
        let stored = sandbox.read(table).replace("\r\n", "\n");
        sandbox.fail(&format!("{command} --set runtime_bytes=8"), 2, "bad-value");
        let longer = command.replace("=2,4", "=2,4,6");
        assert!(sandbox.succeed(&longer).contains("Another release made 2"), "{command}");
        assert!(sandbox.read(table).starts_with(&stored), "{command}");
        let again = sandbox.json(&longer);
        assert_eq!([&again["estimated"], &again["from_other_releases"]], [0, 2], "{command}");
    }
    // A key that the first release lacked makes another machine, and so does another value.
    let (machine, command) =
        (sandbox.read("own.toml"), "sweep g.toml --vary workers=2,4 --csv own.csv");
    for changed in [format!("{machine}memory_banks = 20"), machine.replace("126", "127")] {
        sandbox.write("own.toml", changed);
        sandbox.fail(command, 2, "bad-value");
    }
}

fn assert_has_keys(now: &serde_json::Value, then: &serde_json::Value) {
    for (key, value) in then.as_object().into_iter().flatten() {
        assert_has_keys(now.get(key).unwrap_or_else(|| panic!("`{key}` has gone")), value);
    }
    if let Some(first) = then.get(0) {
        assert_has_keys(&now[0], first);
    }
}

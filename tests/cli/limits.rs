//! Machines and graphs at their limits work, and those past them are refused.

use crate::every_op;
use crate::sandbox::Sandbox;

/// The ends of the range of every key that a plan or a value could depend on.
pub const EXTREMES: &[&str] = &[
    "workers=1",
    "workers=256",
    "atomic_store_bytes=1",
    "atomic_store_bytes=256",
    "exchange_word_bytes=1 stride_bits=4 tiles_per_bus=1",
    "exchange_word_bytes=8 stride_bits=32 tiles_per_bus=64",
    "tiles_per_ipu=1",
    "ipus=1024 tiles_per_ipu=65536",
    "bytes_per_tile=1 runtime_bytes=1073741824 tiles_per_ipu=16",
    "bytes_per_tile=1099511627776 runtime_bytes=0",
    "amp_units_f16_f16=8 amp_units_f16_f32=16 amp_units_f32_f32=8 f16_overflow=nan stochastic_rounding=true",
    "exchange_bytes_per_cycle=1048576 exchange_latency_cycles=0 sync_cycles=0 global_sync_cycles=0 \
     run_start_cycles=0 host_latency_cycles=0 clock_hz=1 link_bytes_per_second=1e18 \
     host_bytes_per_second=1e18 link_latency_seconds=0 link_hop_seconds=0",
    "exchange_bytes_per_cycle=1 exchange_latency_cycles=1e9 sync_cycles=1e9 global_sync_cycles=1e9 \
     run_start_cycles=1e9 host_latency_cycles=1e9 link_bytes_per_second=1 host_bytes_per_second=1 \
     link_latency_seconds=1 link_hop_seconds=1",
];

/// Each op's own tests hold the default machine's values to a reference.
#[test]
fn no_machine_key_changes_values_by_more_than_rounding() {
    // Random values follow the workers that draw them.
    for graph in every_op::graphs().into_iter().filter(|graph| !graph.contains("'random'")) {
        let values = |settings: &str| {
            let report = every_op::run(&graph, &format!("c=17 {settings}"));
            let report = report.unwrap_or_else(|error| panic!("{error}\n{settings}\n{graph}"));
            Vec::from_iter(
                report.outputs.iter().flat_map(|x| x.values.as_ref().unwrap().values().to_f64()),
            )
        };
        let usual = values("");
        assert!(!usual.is_empty(), "{graph}");
        for settings in EXTREMES {
            let found = values(settings);
            assert_eq!(found.len(), usual.len());
            for (found, usual) in found.iter().zip(&usual) {
                let is_near = (found - usual).abs() <= 0.02 + 0.005 * usual.abs();
                assert!(is_near, "{found} is not {usual} with {settings}, for\n{graph}");
            }
        }
    }
}

const LARGEST_MACHINE: &str = "--set ipus=1024 --set tiles_per_ipu=65536";

#[test]
fn too_many_pieces_are_refused_with_their_place() {
    let tensor = "tensors.x = { type = 'f32', shape = ['1024 * 1024', '1024 * 1024'] }";
    let step = "program = [{ op = 'repeat', times = 2, body = [\n{ op = 'fill', value = 1, out = 'x' }] }]";
    let mapped = tensor.replace(" }", ", map = 'linear' }");
    let (used, unused) = (format!("{tensor}\n{step}"), format!("{tensor}\nprograms.unused = []"));
    for (graph, line) in [(tensor.to_owned(), 2), (mapped, 2), (used, 4), (unused, 2)] {
        let result = Sandbox::with_graph(&graph).fail(
            &format!("check g.toml {LARGEST_MACHINE}"),
            2,
            "limit",
        );
        assert_eq!(result["diagnostics"][0]["line"], line, "{graph}");
    }
}

/// Cutting until the limit would take more memory than the cap allows.
#[cfg(target_os = "linux")]
#[test]
fn a_message_between_every_two_tiles_of_a_pod_is_refused_unmade() {
    let tensor = "{ type = 'f32', shape = [65536, 65536], map = 'linear' }";
    for step in [
        "op = 'copy', in = 'x.transpose(1, 0)'",
        "op = 'map', expr = '_1 + _2', in = ['y', 'x.transpose(1, 0)']",
    ] {
        let graph = format!(
            "tensors = {{ x = {tensor}, y = {tensor} }}\nprogram = [{{ {step}, out = 'y' }}]"
        );
        let script = "ulimit -v 3145728; exec \"$0\" check g.toml --machine pod16 --threads 1";
        let sandbox = Sandbox::with_graph(&graph);
        let ran = sandbox.command("sh").args(["-c", script, crate::sandbox::BINARY]).output();
        let message = String::from_utf8(ran.unwrap().stderr).unwrap();
        assert!(message.contains("error[limit]: the data would be cut"), "{message}");
    }
}

#[test]
fn vertices_are_counted_before_they_are_made() {
    let family = "{ codelet = 'Stub', cycles = 1, each = { a = 4000, b = 4000 }, tile = '1 / a' }";
    let sandbox = Sandbox::with_graph(&format!("compute_sets.many = [{family}, {family}]"));
    sandbox.fail("check g.toml", 2, "limit");
}

#[test]
fn figures_for_too_many_tiles_are_refused() {
    let steps = "{ op = 'fill', value = 1, out = 'x' },".repeat(200);
    let sandbox = Sandbox::with_graph(&format!(
        "tensors.x = {{ type = 'f32', shape = [2] }}\nprogram = [{steps}]"
    ));
    for machine in [LARGEST_MACHINE, "--set ipus=1024"] {
        sandbox.succeed(&format!("run g.toml {machine}"));
        for command in [
            "run g.toml --per-tile",
            "run g.toml --report r.html",
            "run g.toml --trace t.json",
            "explain g.toml fill",
        ] {
            sandbox.fail(&format!("{command} {machine}"), 2, "limit");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_host_memory_is_a_limit() {
    use crate::sandbox::{BINARY, Ran};

    // The tiles' memories fit under the cap, and the values on their way to them do not.
    let sandbox = Sandbox::with_graph(
        "tensors.x = { type = 'f32', shape = [900000000], map = { tile = 0 } }
         program = [{ op = 'stream_in', out = 'x', init = 1 }]",
    );
    let capped = |flag: &str| -> Ran {
        let script = format!(
            "ulimit -v 6291456; exec \"$0\" run g.toml --allow-oom --threads 1 --out o.npz {flag}"
        );
        sandbox.command("sh").args(["-c", &script, BINARY]).output().unwrap().into()
    };
    let (text, json) = (capped(""), capped("--json"));
    assert!(text.stderr.contains("error[limit]: the host has no room"), "{}", text.stderr);
    let result: serde_json::Value = serde_json::from_str(&json.stdout).unwrap();
    assert_eq!((text.status, json.status), (2, 2));
    assert_eq!(result["diagnostics"][0]["code"], "limit");
    assert_eq!(sandbox.list("."), ["g.toml"]);
}

#[test]
fn a_sum_too_long_to_plan_is_refused() {
    let sandbox = Sandbox::with_graph(
        "tensors.a = { type = 'f32', shape = [1, 1099511627776] }
         program = [{ op = 'matmul', in = ['a', 'a.transpose(1, 0)'], out = 'y' }]",
    );
    sandbox.fail("check g.toml", 2, "limit");
}

#[test]
fn many_buffers_alive_on_one_tile_leave_no_gaps() {
    let needs = |count: u64| {
        let steps = (0..count).map(|n| format!("{{ op = 'stream_in', out = 'x{n}' }},"));
        let tensors = (0..count).map(|n| format!("x{n} = {{ type = 'f32', shape = [2] }}\n"));
        let outputs = Vec::from_iter((0..count).map(|n| format!("x{n}")));
        let (steps, tensors) = (String::from_iter(steps), String::from_iter(tensors));
        let graph = format!("outputs = {outputs:?}\nprogram = [{steps}]\n[tensors]\n{tensors}");
        let result = Sandbox::with_graph(&graph).json("estimate g.toml");
        result["memory"]["max_tile_bytes"].as_u64().unwrap()
    };
    assert_eq!(needs(5001) - needs(1), 5000 * 8);
}

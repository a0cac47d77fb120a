//! A graph that does not fit is planned again with less memory.

use serde_json::Value;

use crate::sandbox::Sandbox;

/// A convolution on a small machine, beside a tensor that keeps so many bytes on each tile.
const GRAPH: &str = r#"
    params.kept = 0
    outputs = ["y", "other"]
    tensors.x = { type = "f16", shape = [2, 64, 16, 16], init = { uniform = [-1, 1] } }
    tensors.w = { type = "f16", shape = [128, 64, 3, 3], init = { uniform = [-1, 1] } }
    tensors.other = { type = "u8", shape = [8, "kept"], init = 0, map = "linear" }
    program = [{ op = "conv", in = ["x", "w"], out = "y", padding = [1, 1] }]"#;
const MACHINE: &str = "--set tiles_per_ipu=8 --set bytes_per_tile=262144";

fn plan(result: &Value) -> &str {
    result["steps"].as_array().unwrap().iter().find_map(|step| step["plan"].as_str()).unwrap()
}

#[test]
fn what_else_is_alive_takes_memory_from_a_plan() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let command = |name, kept: u64| format!("{name} g.toml {MACHINE} --param kept={kept}");
    let roomy = sandbox.json(&command("estimate", 0));
    let kept = 262_144 + 8192 - roomy["memory"]["max_tile_live_bytes"].as_u64().unwrap();
    let tight = sandbox.json(&command("estimate", kept));
    assert!(
        !plan(&roomy).contains("lowered")
            && plan(&tight).contains("available_memory lowered to 0."),
        "{tight}"
    );
    assert_eq!(tight["memory"]["fits"], true);
    assert_eq!(sandbox.json(&command("run", kept))["cycles"], tight["cycles"]);
    sandbox.succeed(&command("check", kept));

    let [first, second] = [0, kept]
        .map(|kept| sandbox.outputs(&format!("{MACHINE} --param kept={kept}")).values("y"));
    assert!(first.iter().zip(second).all(|(a, b)| (a - b).abs() <= 2e-3 * (1.0 + a.abs())));

    // Where nothing fits, the figures are those of the plan that was asked for.
    let hopeless = sandbox.json(&(command("estimate", 250_000) + " --allow-oom"));
    assert_eq!((plan(&hopeless), &hopeless["memory"]["fits"]), (plan(&roomy), &false.into()));
}

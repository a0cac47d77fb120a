//! The steps that act on clocks and registers, and views of another type.

use crate::sandbox::Sandbox;

#[test]
fn a_stamp_at_the_end_has_the_total() {
    let sandbox = Sandbox::with_graph(
        r#"outputs = ["t"]
        tensors.x = { type = "f32", shape = [5000], init = 1 }
        tensors.t = { type = "u32", shape = [2] }
        program = [
            { op = "repeat", times = 7, body = [
                { op = "copy", in = "x[::-1]", out = "x" },
                { op = "map", in = "x", expr = "exp(-_1)", out = "x" },
            ] },
            { op = "sync" },
            { op = "cycle_stamp", out = "t" },
            { op = "cycle_stamp", name = "end" },
        ]"#,
    );
    let total = sandbox.json("estimate g.toml")["cycles"]["total"].as_f64().unwrap();
    assert_eq!(sandbox.outputs("").get("t").1, [total, 0.0]);
    assert_eq!(sandbox.run("run g.toml").stderr, format!("end: cycle {total}\n"));
}

#[test]
fn rounding_changes_from_its_step_on() {
    let sandbox = Sandbox::with_graph(
        r#"outputs = ["before", "after"]
        tensors.x = { type = "f32", shape = [1], init = 1e6 }
        program = [
            { op = "cast", in = "x", out = "before", type = "f16" },
            { op = "set_rounding", nan_on_overflow = true },
            { op = "cast", in = "x", out = "after", type = "f16" },
        ]"#,
    );
    let mut outputs = sandbox.outputs("");
    assert!(outputs.get("before").1 == [65504.0] && outputs.get("after").1[0].is_nan());
}

#[test]
fn a_view_may_take_bits_for_another_type() {
    let graph = |view: &str| {
        Sandbox::with_graph(&format!(
            r#"outputs = ["x"]
            tensors.x = {{ type = "f32", shape = [2], init = 1 }}
            program = [{{ op = "map", in = "{view}", expr = "_1 + 8388608", out = "{view}" }}]"#
        ))
    };
    assert_eq!(graph("reinterpret(x, i32)[1]").outputs("").get("x").1, [1.0, 2.0]);
    for (view, code) in [("reinterpret(x, f16)", "bad-type"), ("reinterpret(x)", "bad-value")] {
        let errors = graph(view).run("run g.toml").stderr;
        assert!(errors.starts_with(&format!("error[{code}]")), "{errors}");
    }
}

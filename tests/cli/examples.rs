//! Pins the figures of every graph in `examples/`.

use ipusim_vertex::Kernels;
use serde_json::Value;

use crate::sandbox::{Sandbox, files_in, project};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy_in("examples", "examples");
    sandbox
}

#[test]
fn every_example_costs_what_it_did() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(project("tests/examples"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let (_guard, sandbox) = (settings.bind_to_scope(), sandbox());
    for path in files_in("examples", "toml") {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let ran = sandbox.run(&format!("estimate examples/{name}.toml --deny-warnings"));
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        insta::assert_snapshot!(name, ran.stdout);
    }
    sandbox.succeed("test examples --codelets examples/codelets");
}

#[test]
fn the_halo_exchange_costs_what_graphcores_model_says() {
    let result = sandbox().json("run examples/halo_exchange.toml");
    let figure = |value: &Value| value.as_f64().unwrap();
    assert_eq!(figure(&result["tile_mean"]["compute"]), 12_000.0);
    assert!(
        (figure(&result["cycles"]["total"]) / 21_010.0 - 1.0).abs() < 0.10,
        "{}",
        result["cycles"]
    );
}

#[test]
fn the_statistics_are_those_of_the_distribution_on_any_number_of_threads() {
    let sandbox = sandbox();
    for (name, mean, tolerance) in [("norm_statistics", 0.5, 0.08), ("by_hand", 1.0, 0.7)] {
        let [one, five] = [1, 5].map(|threads| {
            let result = sandbox
                .json(&format!("run examples/{name}.toml --threads {threads} --out out.npz"));
            (result, ["mean", "inv_std"].map(|output| sandbox.saved("out.npz").get(output).1))
        });
        assert_eq!(one, five);
        assert_eq!(one.0, sandbox.json(&format!("estimate examples/{name}.toml")));
        let [means, inv_stds] = one.1;
        assert!(means.iter().all(|ours| (ours - mean).abs() < tolerance), "{means:?}");
        assert!(inv_stds.iter().all(|ours| (ours - 0.5).abs() < tolerance / 5.0), "{inv_stds:?}");
    }
}

#[test]
fn the_network_learns() {
    let sandbox = sandbox();
    sandbox.succeed("run examples/train.toml --out out.npz --deny-warnings");
    let (shape, losses) = sandbox.saved("out.npz").get("stream_loss");
    let mean = |losses: &[f64]| losses.iter().sum::<f64>() / losses.len() as f64;
    assert_eq!(shape, [60]);
    assert!(mean(&losses[55..]) < 0.1 * losses[0], "{losses:?}");
    assert!(mean(&losses[45..]) < mean(&losses[5..20]), "{losses:?}");
}

#[test]
fn the_hosts_vector_instructions_change_no_bit() {
    let sandbox = sandbox();
    sandbox.write(
        "g.toml",
        r#"
        version = 1
        outputs = ["y", "pooled", "sums", "soft", "dots", "wide"]
        params.channels = 24
        tensors.x = { type = "f32", shape = [2, "channels", 9, 11], init = { normal = [0, 3] } }
        tensors.w = { type = "f32", shape = [17, "channels", 3, 3], init = { normal = [0, 1] } }
        program = [
            { op = "cast", in = "x", out = "a", type = "T" },
            { op = "cast", in = "w", out = "b", type = "T" },
            { op = "conv", in = ["a", "b"], out = "c", padding = [1, 1] },
            { op = "map", in = ["c"], out = "y", expr = "gelu(_1) * tanh(_1) + exp(-abs(_1))" },
            { op = "pool", in = "y", out = "pooled", kind = "average", kernel = [2, 2] },
            { op = "reduce", in = "y", out = "sums", dims = [0, 2, 3] },
            { op = "softmax", in = "y", out = "soft" },
            { op = "conv", in = ["a", "b"], out = "dots", method = "horizontal_mac" },
            { op = "conv", in = ["a", "b[0:16]"], out = "wide", stride = [1, 2] },
        ]"#,
    );
    for dtype in ["f32", "f16"] {
        sandbox.write("typed.toml", sandbox.read("g.toml").replace("\"T\"", &format!("{dtype:?}")));
        let run = |kernels: &str| {
            let mut command = sandbox.command(crate::sandbox::BINARY);
            command.env("IPUSIM_KERNELS", kernels);
            command.args("run typed.toml --set tiles_per_ipu=4 --out o.npz".split(' '));
            crate::sandbox::Ran::from(command.output().unwrap())
        };
        let mut plain = None;
        for kernels in Kernels::ALL {
            let ran = run(kernels.name());
            if kernels > Kernels::widest() {
                eprintln!("this processor cannot run the {} kernels", kernels.name());
                assert!(ran.status == 2 && ran.stderr.contains("does not have"), "{ran:?}");
                continue;
            }
            assert_eq!(ran.status, 0, "{ran:?}");
            let saved = std::fs::read(sandbox.path("o.npz")).unwrap();
            assert!(saved == *plain.get_or_insert(saved.clone()), "{dtype} with {kernels:?}");
        }
        assert!(run("sse").stderr.contains("not `plain`, `avx2` or `avx512`"));
    }
}

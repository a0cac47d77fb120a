//! `examples/codelets`.

use crate::sandbox::Sandbox;
use crate::{assert_has, message};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.link("own", "examples/codelets");
    sandbox
}

#[test]
fn both_stencils_agree_with_plain_loops() {
    let sandbox = sandbox();
    let grid = |graph: &str, arguments: &str| {
        let result = sandbox.json(&format!(
            "run own/{graph} --codelets own --out o.npz --deny-warnings {arguments}"
        ));
        (result, sandbox.saved("o.npz").get("grid"))
    };
    let (_, (shape, mut expected)) = grid("stencil_rust.toml", "--param steps=0");
    let [rows, columns, side] = [0, 1, 2].map(|dim| shape[dim] as i64);
    let place = |y: i64, x: i64| {
        let is_inside = (0..rows * side).contains(&y) && (0..columns * side).contains(&x);
        is_inside.then(|| {
            (((y / side * columns + x / side) * side + y % side) * side + x % side) as usize
        })
    };
    for _ in 0..10 {
        let before = expected.clone();
        let at = |y, x| place(y, x).map_or(0.0, |place| before[place]);
        for (y, x) in (0..rows * side).flat_map(|y| (0..columns * side).map(move |x| (y, x))) {
            let around = at(y - 1, x) + at(y + 1, x) + at(y, x - 1) + at(y, x + 1);
            expected[place(y, x).unwrap()] = 0.2 * at(y, x) + 0.2 * around;
        }
    }

    let (result, (_, in_rust)) = grid("stencil_rust.toml", "--threads 1");
    assert!(in_rust.iter().zip(&expected).all(|(ours, exact)| (ours - exact).abs() < 1e-4));
    assert!(grid("stencil_cpp.toml", "--threads 4").1.1 == in_rust);
    let steps = result["steps"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["kind"] == "exchange" && step["tiles"] == 1472));
    assert_eq!(result, sandbox.json("estimate own/stencil_rust.toml --codelets own"));
}

#[test]
fn the_race_is_found_and_its_fix_works() {
    let sandbox = sandbox();
    let result = sandbox.fail("run own/race.toml --codelets own/race.cpp", 1, "subword-race");
    assert_has(message(&result), "worker 0 writes `y[0]` and worker 1 writes `y[1]`");
    sandbox.succeed("run own/race.toml --codelets own/race.cpp --set atomic_store_bytes=2");
    sandbox.succeed("run own/race_fixed.toml --codelets own/race.cpp --out o.npz --deny-warnings");
    let squares: Vec<f64> = (0..25).map(|x| f64::from(x * x)).collect();
    assert_eq!(sandbox.saved("o.npz").values("y"), squares);
    sandbox.fail(
        "run own/race_fixed.toml --codelets own/race.cpp --set atomic_store_bytes=8",
        1,
        "subword-race",
    );
}

#[test]
fn they_cost_what_they_did() {
    sandbox().succeed("test own/ --codelets own");
}

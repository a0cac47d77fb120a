//! Counted cycles against kernels that were timed on hardware, and their values against plain loops.

use crate::sandbox::{Sandbox, Saved};

/// A step's cycles, with its exchange and copies; those of its vertices alone; and the outputs.
fn run(graph: &str) -> (f64, f64, Saved) {
    let sandbox = Sandbox::with_sources("");
    let result =
        sandbox.json(&format!("run own/measured/{graph}.toml --codelets own/measured --out o.npz"));
    let steps = result["steps"].as_array().unwrap().iter().filter(|step| step["name"] != "start");
    let cycles = |step: &serde_json::Value| step["cycles"].as_f64().unwrap();
    let vertices = steps.clone().filter(|step| step["basis"] == "counted").map(cycles).sum();
    (steps.map(cycles).sum(), vertices, sandbox.saved("o.npz"))
}

#[track_caller]
fn assert_near(ours: &[f64], exact: impl Fn(usize) -> f64) {
    for (place, ours) in ours.iter().enumerate() {
        assert!((ours - exact(place)).abs() < 1e-5 * ours.abs().max(1.0), "{ours} at {place}");
    }
}

/// For a cell of `y`: its value in `x`, which has a border, and the sum of its neighbours' excess.
fn stencil(saved: &mut Saved) -> impl Fn(usize) -> (f64, f64) + use<> {
    let (shape, x) = saved.get("x");
    move |mut inner| {
        let (mut place, mut strides) = (0, vec![1]);
        for side in shape.iter().rev().map(|&side| side as usize) {
            let stride = strides[strides.len() - 1];
            place += (inner % (side - 2) + 1) * stride;
            inner /= side - 2;
            strides.push(stride * side);
        }
        let excess = |&stride: &usize| x[place - stride] + x[place + stride] - 2.0 * x[place];
        (x[place], strides[..shape.len()].iter().map(excess).sum())
    }
}

fn heat(graph: &str) -> f64 {
    let (cycles, _, mut saved) = run(graph);
    let at = stencil(&mut saved);
    assert_near(&saved.values("y"), |cell| at(cell).0 + 0.1 * at(cell).1);
    cycles
}

fn tissue() -> f64 {
    let (cycles, _, mut saved) = run("tissue");
    let (at, v) = (stencil(&mut saved), 0.5);
    assert_near(&saved.values("y"), |cell| {
        let (u, laplacian) = at(cell);
        u + 0.01 * (2.0 * laplacian - 8.0 * u * (u - 0.1) * (u - 1.0) - u * v)
    });
    assert_near(&saved.values("v"), |cell| {
        let u = at(cell).0;
        v - 0.01 * (0.01 + 0.07 * v / (u + 0.3)) * (v + 8.0 * u * (u - 1.15))
    });
    cycles
}

fn dot() -> f64 {
    let (_, cycles, mut saved) = run("dot");
    let [a, b] = ["a", "b"].map(|name| saved.values(name));
    assert_near(&saved.values("y"), |row| {
        a[row * b.len()..].iter().zip(&b).map(|(a, b)| a * b).sum()
    });
    cycles
}

/// The program reads the tile's counter, as the one on hardware did.
fn pi() -> f64 {
    let (_, cycles, mut saved) = run("pi");
    assert_near(&[saved.values("parts").iter().sum()], |_| std::f64::consts::PI);
    let ticks = saved.values("ticks")[0];
    assert!(ticks < cycles && cycles < ticks + 200.0, "{ticks} of {cycles}");
    ticks
}

#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn kernels_take_about_what_they_do_on_hardware() {
    // simehaa/IPU gives the seconds for 1,000 steps at 1.33 GHz.
    let step = |seconds: f64| seconds * 1.33e6;
    let rows = [
        ("the midpoint rule", pi(), 90.0 * 1000.0 + 84.0),
        ("a dot product", dot(), 28_300.0),
        ("heat in 2-D", heat("heat2"), step(0.30)),
        ("heat in 3-D", heat("heat3"), step(0.26)),
        ("Aliev-Panfilov", tissue(), step(1.09)),
    ];
    let mut errors = rows.map(|(name, ours, measured)| {
        let error = 100.0 * (ours / measured - 1.0);
        println!("{name}: {ours} cycles against {measured:.0}, {error:+.1} %");
        error.abs()
    });
    errors.sort_by(f64::total_cmp);
    assert!(errors[2] <= 15.0 && errors[4] <= 30.0, "{errors:?}");
}

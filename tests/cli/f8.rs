//! 8-bit floats in graph files.

use rand::{RngExt, SeedableRng};

use crate::sandbox::Sandbox;

/// The nearest of a format's values, ties to even, by searching them all; NaN past its range.
fn nearest(dtype: &str, scale: i32, value: f64) -> f64 {
    let (steps, bias) = if dtype == "f8_143" { (8, 8) } else { (4, 16) };
    let size = |bits: i32| match (bits / steps, f64::from(bits % steps) / f64::from(steps)) {
        (0, fraction) => fraction * 2f64.powi(1 - bias + scale),
        (exponent, fraction) => (1.0 + fraction) * 2f64.powi(exponent - bias + scale),
    };
    let key = |&bits: &i32| ((size(bits) - value.abs()).abs(), bits % 2);
    let best = (0..=128).min_by(|a, b| key(a).partial_cmp(&key(b)).unwrap()).unwrap();
    if best == 128 { f64::NAN } else { size(best).copysign(value) }
}

#[test]
fn casts_round_to_the_nearest_value_at_any_scale() {
    for (dtype, other, scale) in [("f8_143", "f8_152", -3), ("f8_152", "f8_143", 4)] {
        let sandbox = Sandbox::with_graph(&format!(
            r#"outputs = ["x", "small", "half", "back", "other", "again", "given", "filled"]
            tensors.x = {{ type = "f32", shape = [7, 1001], init = {{ normal = [0, 5] }} }}
            tensors.given = {{ type = "{dtype}", scale = {scale}, shape = [3], init = {{ values = [0.3, -2.2, 11] }} }}
            tensors.filled = {{ type = "{dtype}", scale = {scale}, shape = [13] }}
            program = [
                {{ op = "cast", in = "x", out = "small", type = "{dtype}", scale = {scale} }},
                {{ op = "cast", in = "small", out = "half", type = "f16" }},
                {{ op = "cast", in = "half[::-1, 1:]", out = "back", type = "{dtype}", scale = {scale} }},
                {{ op = "cast", in = "small", out = "other", type = "{other}", scale = 1 }},
                {{ op = "copy", in = "small", out = "again" }},
                {{ op = "fill", out = "filled", value = 0.7 }},
            ]"#
        ));
        let mut saved = sandbox.outputs("--deny-warnings");
        let rounded = |values: &[f64], dtype, scale| {
            Vec::from_iter(values.iter().map(|&x| nearest(dtype, scale, x)))
        };
        let small = rounded(&saved.values("x"), dtype, scale);
        for name in ["small", "half", "again"] {
            assert!(saved.values(name) == small, "{name} in {dtype}");
        }
        assert!(saved.values("back").iter().eq(small.chunks(1001).rev().flat_map(|row| &row[1..])));
        assert!(saved.values("other") == rounded(&small, other, 1));
        assert_eq!(saved.values("given"), rounded(&[0.3, -2.2, 11.0], dtype, scale));
        assert_eq!(saved.values("filled"), rounded(&[0.7; 13], dtype, scale));
    }
}

#[test]
fn overflow_follows_the_machine_and_infinity_is_nan() {
    let sandbox = Sandbox::with_graph(
        r#"outputs = ["y"]
        tensors.x = { type = "f32", shape = [4], init = { values = [247, -248, inf, -1e-9] } }
        program = [{ op = "cast", in = "x", out = "y", type = "f8_143" }]"#,
    );
    let shown = |flags| format!("{:?}", sandbox.outputs(flags).values("y"));
    assert_eq!(shown(""), "[240.0, -240.0, NaN, 0.0]");
    assert_eq!(shown("--set f16_overflow=nan"), "[240.0, NaN, NaN, 0.0]");
    assert!(sandbox.run("run g.toml").stderr.contains("past the range of its 8-bit floats"));
}

#[test]
fn files_and_streams_carry_what_the_elements_stand_for() {
    let sandbox = Sandbox::with_graph(
        r#"outputs = ["x"]
        tensors.x = { type = "f8_152", scale = -1, shape = [3] }
        tensors.y = { type = "f8_143", scale = 3, shape = [3] }
        program = [{ op = "stream_in", stream = "in", out = "y" }, { op = "stream_out", in = "y", stream = "y" }]"#,
    );
    // In FLOAT8E4M3FNUZ these are 1, -1.5 and 240.
    let header = br#"{"v":{"dtype":"F8_E4M3FNUZ","shape":[3],"data_offsets":[0,3]}}"#;
    let file = [&(header.len() as u64).to_le_bytes()[..], header, &[0x40, 0xc4, 0x7f]].concat();
    sandbox.write("v.safetensors", file);
    let mut saved = sandbox.outputs("--input x=v.safetensors --input in=v.safetensors");
    assert_eq!(saved.values("x"), [1.0, -1.5, 256.0]);
    assert_eq!(saved.values("stream_y"), [1.0, -1.5, 240.0]);
}

#[test]
fn products_agree_with_plain_loops_at_awkward_sizes() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(8);
    for case in 0..24 {
        let mut draw = |most: usize| random.random_range(1..=most);
        let [batch, groups, inputs, outputs] = [3, 2, 70, 40].map(&mut draw);
        let (kernel, stride) = if case % 3 == 0 { (0, 1) } else { (draw(4), draw(2)) };
        let (side, pad, formats) = (kernel + draw(7), kernel / 2, [draw(2), draw(2)]);
        let [of_x, of_w] = formats.map(|format| ["f8_143", "f8_152"][format - 1]);
        let (x, w, step) = match kernel {
            0 => (
                vec![groups, batch * 17, inputs],
                vec![groups, inputs, outputs],
                "op = 'matmul'".to_owned(),
            ),
            _ => (
                vec![batch, groups * inputs, side, side],
                vec![groups * outputs, inputs, kernel, kernel],
                format!(
                    "op = 'conv', groups = {groups}, stride = [{stride}, {stride}], padding = [{pad}, {pad}]"
                ),
            ),
        };
        // Little memory makes serial rounds, and a mapping makes copies.
        let (memory, map) = ([0.6, 0.01][case % 2], ["", ", map = 'linear'"][case / 2 % 2]);
        let sandbox = Sandbox::with_graph(&format!(
            r#"machine = "c600"
            outputs = ["x", "w", "y"]
            tensors.x = {{ type = "{of_x}", scale = -2, shape = {x:?}, init = {{ uniform = [-1, 1] }}{map} }}
            tensors.w = {{ type = "{of_w}", scale = -7, shape = {w:?}, init = {{ uniform = [-1, 1] }}{map} }}
            program = [{{ {step}, in = ["x", "w"], out = "y", available_memory = {memory} }}]"#
        ));
        let mut saved = sandbox.outputs(&format!("--set tiles_per_ipu={}", [4, 32][case / 4 % 2]));
        let ((shape, y), [xs, ws]) = (saved.get("y"), ["x", "w"].map(|name| saved.values(name)));
        for (place, ours) in y.iter().enumerate() {
            let at = |dim: usize| {
                place / shape[dim + 1..].iter().product::<u64>() as usize % shape[dim] as usize
            };
            let term = |n: usize| {
                if kernel == 0 {
                    return xs[(at(0) * x[1] + at(1)) * inputs + n]
                        * ws[(at(0) * inputs + n) * outputs + at(2)];
                }
                let [row, column] = [(2, n / kernel), (3, n)]
                    .map(|(dim, tap)| (at(dim) * stride + tap % kernel).wrapping_sub(pad));
                let channel = at(0) * x[1] + at(1) / outputs * inputs + n / (kernel * kernel);
                let input = if row < side && column < side {
                    xs[(channel * side + row) * side + column]
                } else {
                    0.0
                };
                input * ws[at(1) * inputs * kernel * kernel + n]
            };
            let terms = (0..inputs * (kernel * kernel).max(1)).map(term);
            let (exact, size) = terms.fold((0.0, 0.0), |(sum, size), x| (sum + x, size + x.abs()));
            assert!(
                (ours - exact).abs() <= 2e-3 * size + 1e-6,
                "{x:?} by {w:?}, {step}: {ours} for {exact}"
            );
        }
    }
}

const PRODUCT: &str = r#"
tensors.a = { type = "TYPE", shape = [729, 1152] }
tensors.b = { type = "TYPE", shape = [1152, 3456] }
program = [{ op = "matmul", in = ["a", "b"], out = "c", partials = "f16" }]"#;

#[test]
fn only_a_machine_with_the_units_multiplies_them_and_sooner_than_halves() {
    let [f8, f16] =
        ["f8_143", "f16"].map(|dtype| Sandbox::with_graph(&PRODUCT.replace("TYPE", dtype)));
    let refusal = f8.fail("estimate g.toml", 2, "unsupported");
    assert!(refusal["diagnostics"][0].to_string().contains("`c600` can"));
    let [quick, slow] = [f8, f16].map(|sandbox| {
        let result = sandbox.json("estimate g.toml --machine c600");
        let steps = result["steps"].as_array().unwrap().iter();
        let mut products =
            steps.filter(|step| step["kind"] == "compute" && step["plan"].is_string());
        products.next().unwrap()["cycles"].as_f64().unwrap()
    });
    // ipu-stack measured 1.54 to 1.85 on six products, of which this is one.
    assert!((1.5..1.95).contains(&(slow / quick)), "{slow} against {quick}");
}

#[test]
fn what_cannot_take_them_says_so() {
    let tensors = r#"
        tensors.a = { type = "f8_143", scale = 1, shape = [8, 8], init = 1 }
        tensors.b = { type = "f8_143", shape = [8, 8], init = 1 }
        tensors.h = { type = "f16", shape = [8, 8], init = 1 }
        tensors.i = { type = "i32", shape = [2], init = 1 }"#;
    let by_hand = |vertex: &str| {
        format!("{{ op = 'execute', compute_set = 's' }}]\ncompute_sets.s = [{vertex}")
    };
    let steps = [
        "{ op = 'map', in = ['a'], out = 'y', expr = '_1 + _1' }",
        "{ op = 'reduce', in = 'a', out = 'y', dims = [0] }",
        "{ op = 'gather', in = ['a', 'i'], out = 'y' }",
        "{ op = 'copy', in = 'a', out = 'b' }",
        "{ op = 'cast', in = 'h', out = 'a', scale = 2 }",
        "{ op = 'cast', in = 'a', out = 'y', type = 'f32', scale = 2 }",
        "{ op = 'matmul', in = ['a', 'h'], out = 'y' }",
        &by_hand("{ codelet = 'Transpose2D<f8_143>', tile = 0 }"),
    ];
    for step in steps {
        let sandbox = Sandbox::with_graph(&format!("{tensors}\nprogram = [{step}]"));
        sandbox.fail("run g.toml --machine c600", 2, "bad-type");
    }
    Sandbox::with_graph(&tensors.replace("scale = 1", "scale = 32")).fail(
        "run g.toml",
        2,
        "bad-value",
    );
}

//! Each form in a graph file, against values worked out by hand or by plain loops.

use serde_json::json;

use crate::sandbox::{Sandbox, floats};

/// Graphs that between them use most of the format.
pub const SAMPLES: [&str; 4] = [INITS, VERTICES, CONTROL, STREAMS];

#[test]
fn views_follow_numpy() {
    /// The element at [i, j, k] of `x`.
    fn x(i: i32, j: i32, k: i32) -> i32 {
        12 * i + 4 * j + k
    }
    type Element = fn(i32, i32, i32) -> i32;
    // Each view, its shape, and its element at an index padded with zeros at the end.
    let cases: &[(&str, &[u64], Element)] =
        &[
            ("x[1]", &[3, 4], |j, k, _| x(1, j, k)),
            ("x[-1, :, 2*n:2*(n+1)]", &[3, 2], |j, k, _| x(1, j, k + 2)),
            ("x[:, ::2]", &[2, 2, 4], |i, j, k| x(i, 2 * j, k)),
            ("x[::-1, -2, 3:0:-2]", &[2, 2], |i, k, _| x(1 - i, 1, 3 - 2 * k)),
            ("x[..., dims[1] - 1]", &[2, 3], |i, j, _| x(i, j, 3)),
            ("x[0, None, 1]", &[1, 4], |_, k, _| x(0, 1, k)),
            ("x[1][2][3]", &[], |_, _, _| x(1, 2, 3)),
            ("x[:, 1:1]", &[2, 0, 4], |_, _, _| 0),
            ("x.reshape(4, -1)[1:3]", &[2, 6], |i, j, _| 6 * (i + 1) + j),
            ("x.reshape(dims)[5]", &[4], |k, _, _| 20 + k),
            ("x.reshape((8, 3))[1]", &[3], |k, _, _| 3 + k),
            ("x.transpose(0, 2, 1)", &[2, 4, 3], |i, k, j| x(i, j, k)),
            ("x.transpose().flatten()", &[24], |n, _, _| x(n % 2, n / 2 % 3, n / 6)),
            ("x[0, :, :1].broadcast_to(2, 3, 5)", &[2, 3, 5], |_, j, _| x(0, j, 0)),
            ("concat([x[1], x[0, :, 1:2]], -1)", &[3, 5], |j, k, _| {
                if k < 4 { x(1, j, k) } else { x(0, j, 1) }
            }),
            ("concat([x[1, 0], x[0, 0]], 0)[3:5]", &[2], |n, _, _| [x(1, 0, 3), 0][n as usize]),
        ];
    let names: Vec<String> = (0..cases.len()).map(|case| format!("y{case}")).collect();
    let mut graph = format!("outputs = {names:?}\nparams = {{ n = 1, dims = [6, '2 * 2'] }}\n");
    graph += "tensors.x = { type = 'i32', shape = [2, 3, 4], init = 'iota', map.linear = { grain = 5, min_per_tile = 1 } }\n";
    for (name, (view, ..)) in names.iter().zip(cases) {
        graph += &format!("[[program]]\nop = 'copy'\nin = '{view}'\nout = '{name}'\n");
    }
    let mut saved = Sandbox::with_graph(&graph).outputs("");
    for (name, &(view, shape, element)) in names.iter().zip(cases) {
        let [a, b, c] = [0, 1, 2].map(|dim| shape.get(dim).map_or(1, |&size| size as i32));
        let expected = floats((0..a * b * c).map(|n| element(n / (b * c), n / c % b, n % c)));
        assert_eq!(saved.get(name), (shape.to_vec(), expected), "{view}");
    }
}

#[test]
fn mappings_put_elements_on_their_tiles() {
    // Each mapping of `x`, and the rows of it that tiles 0 to 3 then hold.
    let cases: &[(&str, [u64; 4])] = &[
        ("'linear'", [1, 1, 1, 1]),
        ("{ linear = { min_per_tile = 2000 } }", [2, 2, 0, 0]),
        ("{ linear = { grain = 3000 } }", [3, 1, 0, 0]),
        ("{ tile = 'num_tiles - 1' }", [0, 0, 0, 4]),
        ("{ like = 'later' }", [0, 0, 4, 0]),
        ("[{ view = 'x[t]', tile = 't / 2 + 1', each = { t = 4 } }]", [0, 2, 2, 0]),
        (
            "[{ view = 'x', tile = 0 }, { view = 'x[t]', tile = 3, each = { t = 4 }, where = 't > 0' }]",
            [1, 0, 0, 3],
        ),
        ("{ view = 'x[2*i + j]', tile = 'j', each = { i = 2, j = 2 } }", [2, 2, 0, 0]),
        (
            "[{ tile = 3 }, { view = 'x[i + j]', tile = 'i', each = { i = 3, j = 'i' } }]",
            [0, 1, 2, 1],
        ),
    ];
    for (map, rows) in cases {
        let sandbox = Sandbox::with_graph(&format!(
            "outputs = ['x']
            tensors.x = {{ type = 'f32', shape = [4, 1000], map = {map} }}
            tensors.later = {{ type = 'u8', shape = [4, 1000], map = {{ tile = 2 }} }}"
        ));
        let result =
            sandbox.json("estimate g.toml --per-tile --set tiles_per_ipu=4 --set runtime_bytes=0");
        let bytes = result["memory"]["by_tile"].as_array().unwrap();
        assert_eq!(Vec::from_iter(bytes.iter().map(|x| x.as_u64().unwrap() / 4000)), rows, "{map}");
    }
}

#[test]
fn a_broadcast_vector_lies_where_it_is_used() {
    let sandbox = Sandbox::with_graph(
        "outputs = ['v']
        tensors.v = { type = 'f32', shape = [2000], map = { broadcast_of = 'x', dim = -1 } }
        tensors.x = { type = 'f32', shape = [3, 2000], map = [{ view = 'x[:, 1000*t:1000*(t+1)]', tile = '2*t + 1', each = { t = 2 } }] }",
    );
    let result =
        sandbox.json("estimate g.toml --per-tile --set tiles_per_ipu=4 --set runtime_bytes=0");
    let used =
        result["memory"]["by_tile"].as_array().unwrap().iter().map(|x| x.as_u64() >= Some(4000));
    assert_eq!(Vec::from_iter(used), [false, true, false, true]);
}

const INITS: &str = r#"
outputs = ["fill", "flag", "iota", "flat", "nested", "scalar", "uniform", "normal"]
params = { half = "quarter * 2", quarter = 0.25, rows = [1, 2] }
[tensors]
fill = { type = "Half", shape = [2], init = "half" }
flag = { type = "bool", shape = [2], init = true, constant = true }
iota = { type = "INT", shape = "rows", init = "iota" }
flat = { type = "float", shape = [2, 2], init = { values = [1, 2.5, "half", -inf] } }
nested = { type = "u8", shape = [2, 1, 2], init = { values = [[[1, 2]], [[3, 255]]] } }
scalar = { type = "i16", shape = [], init = { values = [-3] } }
uniform = { type = "f32", shape = [4000], init = { uniform = [2, 4] } }
normal = { type = "f32", shape = [4000], init = { normal = [5, "half"] } }
"#;

#[test]
fn every_init_gives_its_values() {
    let sandbox = Sandbox::with_graph(INITS);
    let mut saved = sandbox.outputs("");
    assert_eq!(saved.values("fill"), [0.5, 0.5]);
    assert_eq!(saved.values("flag"), [1.0, 1.0]);
    assert_eq!(saved.get("iota"), (vec![1, 2], floats([0, 1])));
    assert_eq!(saved.values("flat"), [1.0, 2.5, 0.5, f64::NEG_INFINITY]);
    assert_eq!(saved.get("nested"), (vec![2, 1, 2], floats([1, 2, 3, 255])));
    assert_eq!(saved.get("scalar"), (vec![], floats([-3])));
    for (name, mean, variance) in [("uniform", 3.0, 1.0 / 3.0), ("normal", 5.0, 0.25)] {
        let values = saved.values(name);
        let moment = |power| values.iter().map(|x| (x - mean).powi(power)).sum::<f64>() / 4000.0;
        assert!(moment(1).abs() < 0.04 && (moment(2) / variance - 1.0).abs() < 0.1, "{name}");
    }
    let first = saved.values("normal");
    assert_eq!(sandbox.outputs("--threads 3").values("normal"), first);
    assert_ne!(sandbox.outputs("--seed 1").values("normal"), first);
    let mut changed = sandbox.outputs("--param quarter=2 --param rows=3,1");
    assert_eq!((changed.values("fill"), changed.get("iota").0), (vec![4.0; 2], vec![3, 1]));
}

const VERTICES: &str = r#"
outputs = ["left", "rows", "fixed", "inv_std"]
[params]
n = 4
weights = [1, 10, 100]
[tensors]
x = { type = "f32", shape = ["n", 2], init = "iota", map = [{ view = "x[t]", tile = "t", each = { t = "n" } }] }
gain = { type = "f32", shape = [], init = 3 }
left = { type = "f32", shape = ["n", 2], map = { like = "x" } }
rows = { type = "f32", shape = ["n"], init = -1 }
fixed = { type = "f32", shape = [2] }
inv_std = { type = "f32", shape = [2] }

[[compute_sets.all]]
codelet = "Reduce<add, f32, f32, false>"
each = { t = "n" }
tile = "t"
fields.partials = { if = "t > 0", then = "made[t - 1]", else = { fill = 7, len = 2 } }
fields.out = "left[t]"
fields.scale = "t + 1"

[[compute_sets.all]]
codelet = "reduce<ADD,float,float,false>"
each = { t = 2 }
where = "t == 1"
tile = 5
fields = { partials = { view = "x[r]", each = { r = "n" }, where = "r >= t" }, out = { view = "rows[r + t]", each = { r = "n - t" } }, scale = "gain" }

[[compute_sets.all]]
codelet = "Reduce<add, f32, f32, false>"
tile = 6
fields = { partials = [{ values = "weights" }, { values = [1, "n"] }], out = ["fixed[0]", "fixed[1]"] }

[[compute_sets.all]]
codelet = "InverseStdDeviation<f32, f32, f32, false>"
tile = 7
fields = { mean = { fill = 1, len = 2 }, power = { values = [2, 14] }, inv_std = "inv_std", eps = "n - 1", scale_var = 1 }

[[program]]
op = "copy"
in = "x"
out = "made"

[[program]]
op = "execute"
compute_set = "all"
"#;

#[test]
fn fields_take_views_lists_constants_and_choices() {
    let mut saved = Sandbox::with_graph(VERTICES).outputs("");
    assert_eq!(saved.values("left"), floats([7, 7, 0, 2, 6, 9, 16, 20]));
    assert_eq!(saved.values("rows"), floats([-1, 15, 27, 39]));
    assert_eq!(saved.values("fixed"), floats([111, 5]));
    assert_eq!(saved.values("inv_std"), [0.5, 0.25]);
}

#[test]
fn cycles_count_the_elements_of_fields() {
    let sandbox = Sandbox::with_graph(
        "params.each_one = 0
        tensors.x = { type = 'f32', shape = [3, 10], map.tile = 0 }
        compute_sets.s = [{ codelet = 'Stub', tile = 0, fields.in = ['x[0]', 'x[1:]'], cycles = '5 + each_one * len(in) + len(out)' }]
        program = [{ op = 'execute', compute_set = 's' }]",
    );
    let compute = |flags| {
        sandbox.json(&format!("estimate g.toml {flags}"))["cycles"]["compute"].as_u64().unwrap()
    };
    let (elements, workers) = (30, 6);
    assert_eq!(compute("--param each_one=2") - compute(""), 2 * elements * workers);
}

const CONTROL: &str = r#"
outputs = ["shifted", "taken", "picked", "queue"]
params = { flag = 1, choice = 2, rounds = 3 }

[tensors]
shifted = { type = "i32", shape = [8], init = "iota" }
flag = { type = "bool", shape = [], init = "flag" }
choice = { type = "i32", shape = [1], init = "choice" }
taken = { type = "i32", shape = [], init = 0 }
picked = { type = "i32", shape = [], init = 0 }
queue = { type = "i32", shape = [5], init = { values = [4, 5, 0, 6, 7] } }

[[programs.rotate]]
op = "copy"
in = "concat([shifted[1:], shifted[:1]], 0)"
out = "shifted"

[[program]]
op = "repeat"
name = "loop"
times = "rounds % 100"
[[program.body]]
op = "call"
program = "rotate"

[[program]]
op = "IF"
cond = "flag"
expect = "flag == 1"
then = [{ op = "fill", out = "taken", value = 10 }]
else = { op = "fill", out = "taken", value = 20, name = "otherwise" }

[[program]]
op = "switch"
on = "choice"
expect = "choice"
cases = [{ value = -1, body = [{ op = "fill", out = "picked", value = 1 }] }, { value = 2, body = [] }]
default = [{ op = "fill", out = "picked", value = 9 }]

[[program]]
op = "while"
cond = "queue[0]"
expect = 2
max_rounds = 10
body = [{ op = "copy", in = "queue[1:]", out = "queue[:-1]" }]
"#;

#[test]
fn control_steps_follow_the_values_and_estimates_follow_expect() {
    let sandbox = Sandbox::with_graph(CONTROL);
    for (flags, rounds, taken, picked) in [
        ("", 3, 10, 0),
        ("--param rounds=0 --param flag=0 --param choice=-1", 0, 20, 1),
        ("--param rounds=9 --param choice=5", 9, 10, 9),
    ] {
        let mut saved = sandbox.outputs(flags);
        assert_eq!(saved.values("shifted"), floats((0..8).map(|n| (n + rounds) % 8)));
        assert_eq!(
            [saved.values("taken"), saved.values("picked")].concat(),
            floats([taken, picked])
        );
        assert_eq!(saved.values("queue"), floats([0, 6, 7, 7, 7]));
        let [run, estimate] =
            ["run", "estimate"].map(|x| sandbox.json(&format!("{x} g.toml {flags}")));
        assert_eq!(run, estimate);
    }
}

#[test]
fn steps_are_labelled_by_name_or_by_what_they_write() {
    let result = Sandbox::with_graph(CONTROL).json("run g.toml --param flag=0");
    let runs = |name: &str| {
        let mut steps = result["steps"].as_array().unwrap().iter();
        steps
            .find(|step| step["name"].as_str().unwrap().starts_with(name))
            .map(|step| step["runs"].clone())
    };
    assert_eq!(runs("copy(shifted)"), Some(json!(3)));
    assert_eq!(runs("otherwise"), Some(json!(1)));
    assert_eq!(runs("copy(queue[:-1])"), Some(json!(2)));
    assert_eq!(runs("loop/copy"), None);
}

const STREAMS: &str = r#"
params.times = 2
tensors.x = { type = "f32", shape = [2, 3], init = 9 }
[[program]]
op = "repeat"
times = "times % 10"
body = [
    { op = "stream_in", out = "x[0]" },
    { op = "stream_out", in = "x[:, -1]", stream = "last" },
    { op = "print", in = "x[0]" },
    { op = "write_undef", out = "x[0]" },
]
"#;

#[test]
fn streams_take_an_entry_each_time() {
    let sandbox = Sandbox::with_graph(STREAMS);
    sandbox.copy_in("tests/cli/arrays", ".");
    assert_eq!(
        sandbox.outputs("--input x=f32.npy").get("stream_last"),
        (vec![2, 2], floats([2, 9, 5, 9]))
    );
    let printed = sandbox.run("run g.toml --input x=f32.npy --json").stderr;
    assert_eq!(
        printed,
        "print(x[0]): f32 [3] = [0.0, 1.0, 2.0]\nprint(x[0]): f32 [3] = [3.0, 4.0, 5.0]\n"
    );
    sandbox.fail("run g.toml --input x=f32.npy --param times=3", 2, "bad-value");
}

#[test]
fn replicas_share_an_input_or_have_their_own() {
    let sandbox = Sandbox::with_graph(
        "replicas = 'copies'
        outputs = ['own', 'shared', 'tiles', 'random']
        params = { tiles = 'num_tiles', copies = 'ipus / 2' }
        tensors.own = { type = 'f32', shape = [3] }
        tensors.shared = { type = 'f32', shape = [2, 3] }
        tensors.tiles = { type = 'i32', shape = [], init = 'tiles' }
        tensors.random = { type = 'f32', shape = [], init.normal = [0, 1] }",
    );
    sandbox.copy_in("tests/cli/arrays", ".");
    let mut saved = sandbox.outputs("--machine POD4 --input own=f32.npy --input shared=f32.npy");
    assert_eq!(saved.get("own"), (vec![2, 3], floats(0..6)));
    assert_eq!(saved.get("shared"), (vec![2, 2, 3], floats((0..12).map(|n| n % 6))));
    assert_eq!(saved.values("tiles"), floats([2 * 1472; 2]));
    assert!(matches!(saved.values("random")[..], [a, b] if a == b && a != 0.0));
}

#[test]
fn any_text_can_name_a_tensor() {
    let sandbox = Sandbox::with_graph(
        r#"outputs = ["größe", "../up/a b", "c"]
        tensors."conv.0.weight" = { type = "i32", shape = [2], init = { values = [1, 2] } }
        program = [
            { op = "copy", in = "conv.0.weight[::-1]", out = "größe" },
            { op = "copy", in = "größe.flatten()", out = "../up/a b" },
            { op = "copy", in = "'../up/a b'[1:]", out = "c" },
        ]"#,
    );
    let mut saved = sandbox.outputs("");
    assert_eq!([saved.values("../up/a b"), saved.values("c")].concat(), floats([2, 1, 1]));
    sandbox.succeed("run g.toml --out deep/out");
    assert_eq!(sandbox.list("deep"), ["out"]);
    assert_eq!(sandbox.list("deep/out"), ["..%2Fup%2Fa b.npy", "c.npy", "größe.npy"]);
}

#[test]
fn every_way_of_saving_a_graph_gives_one_result() {
    let text = format!("version = 1 # größe\n{CONTROL}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    };
    let mut as_json = serde_json::to_value(toml::from_str::<toml::Value>(&text).unwrap()).unwrap();
    as_json["machine"] = json!(null);
    let sandbox = Sandbox::with_graph(CONTROL);
    let expected = sandbox.succeed("run g.toml --json");
    for (name, contents) in [
        ("bom.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes()),
        ("little.toml", utf16(u16::to_le_bytes)),
        ("big.toml", utf16(u16::to_be_bytes)),
        ("compact.json", as_json.to_string().into_bytes()),
        ("pretty.JSON", format!("\u{feff}{as_json:#}\r\n").into_bytes()),
    ] {
        sandbox.write(name, contents);
        assert_eq!(sandbox.succeed(&format!("run {name} --json")), expected, "{name}");
    }
    sandbox.write("latin.toml", b"version = 1\n# gr\xf6\xdfe");
    assert_eq!(sandbox.fail("run latin.toml", 2, "syntax")["diagnostics"][0]["line"], 2);
    for (text, code) in [
        ("\n\n,}", "syntax"),
        (",\n\n\"version\": 1}", "syntax"),
        (",\n\n\"tensor\": {}}", "unknown-name"),
    ] {
        sandbox.write("bad.json", format!("{{\"version\": 1{text}"));
        assert_eq!(sandbox.fail("run bad.json", 2, code)["diagnostics"][0]["line"], 3);
    }
}

#[test]
fn what_is_never_run_costs_nothing() {
    let used = "outputs = ['y']\ntensors.y = { type = 'f32', shape = [512], init = 1 }\n";
    let unused = "tensors.x = { type = 'f16', shape = [512], map.tile = 9 }
        programs.p = [{ op = 'cast', in = 'x', out = 'y' }]
        compute_sets.s = [{ codelet = 'Stub', tile = 0, cycles = 1, fields.out = 'y' }]";
    let declared = unused.lines().next().unwrap();
    let [with, without] = [unused, declared]
        .map(|x| Sandbox::with_graph(&format!("{used}{x}")).json("run g.toml --per-tile"));
    assert_eq!(with, without);
}

#[test]
fn a_scope_names_a_chip_chips_or_tiles_and_passes_to_a_body() {
    let graph = |scope: &str| {
        let step = "{ op = 'map', in = 'x', out = 'y', expr = '_1 + 1' }";
        Sandbox::with_graph(&format!(
            "outputs = ['y']\ntensors.x = {{ type = 'f32', shape = [4096], init = 2 }}
            program = [{{ op = 'repeat', times = 2, scope = {scope}, body = [{step}] }}]"
        ))
    };
    let flags = "g.toml --machine pod4 --set tiles_per_ipu=4";
    for (scope, tiles) in
        [("{ ipu = 2 }", 8..12), ("{ ipus = [1, 'ipus'] }", 4..16), ("{ tiles = [3, 5] }", 3..5)]
    {
        let result = graph(scope).json(&format!("run {flags} --per-tile"));
        let loads = result["steps"][1]["cycles_by_tile"].as_array().unwrap();
        assert!((0..16).filter(|&tile| loads[tile] != 0).eq(tiles), "{scope}");
    }
    for scope in ["{ ipu = 4 }", "{ ipus = [2, 2] }", "{ tiles = [0, 17] }"] {
        let result = graph(scope).fail(&format!("check {flags}"), 2, "bad-value");
        assert_eq!(result["diagnostics"][0]["line"], 4, "{scope}");
    }
}

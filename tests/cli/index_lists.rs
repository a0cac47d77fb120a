//! Lists of indices as views, and lists and layouts from data files.

use ipusim::{Array, Simulator, load_graph};
use ipusim_file::{Destination, Saved, TensorFile};
use ipusim_region::pieces_spent;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::sandbox::{Sandbox, floats, project};

fn save(sandbox: &Sandbox, file: &str, arrays: &[(&str, &[u64], &[i32])]) {
    let made = Vec::from_iter(arrays.iter().map(|x| Array::new(x.1, x.2).unwrap()));
    let saved = arrays.iter().zip(&made).map(|(x, array)| Saved { name: x.0, array, as_i64: true });
    Destination::new(&sandbox.path(file)).unwrap().save(&Vec::from_iter(saved)).unwrap();
}

/// Each case has a view of `x`, and the shape and the values that NumPy gave it.
#[test]
fn views_and_lists_are_cut_as_in_numpy() {
    let cases = std::fs::read_to_string(project("tests/cli/arrays/indexing.jsonl")).unwrap();
    let cases: Vec<(String, Vec<u64>, Vec<f64>)> =
        cases.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut graph = "params.list = { file = 'fortran_2x3x4.npy' }
        tensors.x = { type = 'i32', shape = [2, 3, 4], init = 'iota', map.tile = 'list % 5' }\n"
        .to_owned();
    for (case, (cut, shape, _)) in cases.iter().enumerate() {
        let init = format!("{{ values = 'list{cut}' }}");
        graph +=
            &format!("tensors.t{case} = {{ type = 'i32', shape = {shape:?}, init = {init} }}\n");
    }
    let names =
        |(case, (cut, ..)): (usize, &(String, _, _))| [format!("x{cut}"), format!("t{case}")];
    let outputs = Vec::from_iter(cases.iter().enumerate().map(names));
    let sandbox = Sandbox::with_graph(&format!("outputs = {:?}\n{graph}", outputs.concat()));
    sandbox.copy_in("tests/cli/arrays", ".");
    let report = Simulator::new().run(load_graph(sandbox.path("g.toml")).unwrap()).unwrap();
    for (names, (cut, shape, values)) in outputs.iter().zip(&cases) {
        for array in names.iter().map(|name| report.values(name).unwrap()) {
            assert_eq!((array.shape(), &array.values().to_f64()), (&shape[..], values), "{cut}");
        }
    }
}

#[test]
fn random_lists_on_random_layouts_are_read_and_written() {
    let mut random = ChaCha8Rng::seed_from_u64(15);
    for _ in 0..12 {
        let (rows, width) = (random.random_range(1..60), random.random_range(1..6));
        let mut draw = |len, limit| Vec::from_iter((0..len).map(|_| random.random_range(0..limit)));
        let (owner, each, picks) = (draw(rows, 7), draw(rows * width, 3), draw(rows, rows));
        let mut order = Vec::from_iter(0..rows);
        order.shuffle(&mut random);
        let dtype = ["f32", "f16", "i16"][random.random_range(0..3)];
        let sandbox = Sandbox::with_graph(&format!(
            "outputs = ['y', 'doubled', 'sums']
            params = {{ picks.file = 'd.npz', order.file = 'd.npz' }}
            tensors.x = {{ type = '{dtype}', shape = [{rows}, {width}], init = 'iota', map.file = 'd.npz' }}
            tensors.y = {{ type = '{dtype}', shape = [{rows}, {width}], map.file = 'd.npz' }}
            program = [
                {{ op = 'copy', in = 'x[picks]', out = 'y[order]' }},
                {{ op = 'map', in = 'x[picks - {rows}]', expr = 'f32(_1) * 2', out = 'doubled' }},
                {{ op = 'reduce', in = 'doubled[order].transpose()', dims = [0], out = 'sums' }},
            ]"
        ));
        let (flat, full) = ([rows as u64], [rows as u64, width as u64]);
        let lists = [
            ("x", &flat[..], &owner[..]),
            ("y", &full, &each),
            ("picks", &flat, &picks),
            ("order", &flat, &order),
        ];
        save(&sandbox, "d.npz", &lists);
        let row = |at: i32| picks[at as usize] * width..(picks[at as usize] + 1) * width;
        let source = |to| order.iter().position(|&own| own == to).unwrap() as i32;
        let mut saved = sandbox.outputs("");
        assert_eq!(saved.values("y"), floats((0..rows).map(source).flat_map(row)));
        assert_eq!(saved.values("doubled"), floats((0..rows).flat_map(row).map(|x| 2 * x)));
        assert_eq!(saved.values("sums"), floats(order.iter().map(|&at| 2 * row(at).sum::<i32>())));
    }
}

#[test]
fn a_list_costs_what_the_views_that_it_stands_for_do() {
    let estimate = |map: &str, view: &str| {
        let sandbox = Sandbox::with_graph(&format!(
            "params.owner = [3, 0, 3, 3, 9, 0]
            tensors.x = {{ type = 'f32', shape = [6, 8], map = {map} }}
            tensors.y = {{ type = 'f32', shape = [4, 8], map.tile = 1 }}
            program = [{{ op = 'copy', in = '{view}', out = 'y' }}]"
        ));
        sandbox.json("estimate g.toml --per-tile")
    };
    assert_eq!(
        estimate("{ tile = 'owner' }", "x[[4, 2, 3, 1]]"),
        estimate(
            "[{ view = 'x[i]', tile = 'owner[i]', each.i = 6 }]",
            "concat([x[4:5], x[2:4], x[1:2]])"
        )
    );
}

#[test]
fn mistakes_name_the_item_and_the_place() {
    for (keys, status, code, part) in [
        ("outputs = ['x[idx + 1]']", 2, "bad-value", "index 4 is outside dimension 0, of size 4"),
        ("outputs = ['x[idx - 5]']", 2, "bad-value", "item 1 of its list"),
        ("outputs = ['x[idx, idx]']", 2, "bad-value", "index 3 is outside dimension 1"),
        ("outputs = ['x[idx, [0, 1]]']", 2, "bad-shape", "cannot broadcast"),
        ("outputs = ['x[idx / 2.0]']", 2, "bad-value", "not 1.5"),
        ("outputs = ['x[idx > 0]']", 2, "bad-shape", "a mask of shape [3] does not fit [4]"),
        ("outputs = ['x[idx[:4]]']", 2, "bad-value", "of size 3"),
        ("outputs = ['x[x]']", 2, "bad-type", "`x` is a tensor"),
        ("params.more.file = 'absent.npy'", 2, "io", "absent.npy"),
        ("params.more.file = 'd.npz'", 2, "unknown-name", "unknown array `more`"),
        ("params.more.fiel = 'd.npz'", 2, "unknown-name", "did you mean `file`"),
        (
            "tensors.y = { type = 'u8', shape = [4], map.tile = 'idx' }",
            2,
            "bad-shape",
            "[3] do not fit u8 [4]",
        ),
        (
            "tensors.y = { type = 'u8', shape = [3], map.file = 'd.npz' }",
            2,
            "bad-value",
            "no tile 1472",
        ),
        (
            "tensors.y = { type = 'u8', shape = [3], map.tile = 'idx - 1' }",
            2,
            "bad-value",
            "item 1",
        ),
        (
            "program = [{ op = 'copy', in = 'x[:2]', out = 'x[[3, -1]]' }]",
            1,
            "write-conflict",
            "x[3, ",
        ),
    ] {
        let sandbox = Sandbox::with_graph(&format!(
            "params.idx.file = 'd.npz'\ntensors.x = {{ type = 'f32', shape = [4, 2], init = 0 }}\n{keys}"
        ));
        save(&sandbox, "d.npz", &[("idx", &[3], &[3, 0, 1]), ("y", &[3], &[0, 1472, 1])]);
        let error = &sandbox.fail("check g.toml", status, code)["diagnostics"][0];
        assert!(error.to_string().contains(part) && error["line"] == 4, "{keys}: {error}");
    }
}

const HALO: &str = "params = { idx.file = 'idx.npz', n = 1 }
    tensors.x = { type = 'f32', shape = [64, 'n'], map.file = 'owner.npz' }
    tensors.halo = { type = 'f32', shape = ['len(idx)', 'n'], map.tile = 0 }
    program = [{ op = 'copy', in = 'x[idx]', out = 'halo' }]";

#[test]
fn sweeps_and_snapshots_see_the_data() {
    let sandbox = Sandbox::new();
    sandbox.write("deep/g.toml", format!("version = 1\n{HALO}"));
    let write = |file, step: i32| {
        save(&sandbox, file, &[("only", &[64], &Vec::from_iter((0..64).map(|x| x * step % 64)))]);
    };
    let files = ["deep/idx.npz", "deep/owner.npz", "other.npz"];
    files.into_iter().for_each(|file| write(file, 1));
    for (file, flags) in files.into_iter().zip(["", "", "--param idx=other.npz"]) {
        let sweep = format!("sweep deep/g.toml --vary n=1,2 --csv {file}.csv {flags}");
        assert_eq!(sandbox.json(&sweep)["points"][1]["error"], Value::Null);
        write(file, 3);
        sandbox.fail(&sweep, 2, "bad-value");
        write(file, 1);
        assert_eq!(sandbox.json(&sweep)["estimated"], 0);
    }
    sandbox.succeed("test deep --update");
    assert!(sandbox.read("deep/g.toml.snap").contains("param idx = a list of shape [64] with"));
    write("deep/idx.npz", 2);
    let changed = sandbox.fail("test deep", 1, "snapshot-differs");
    assert!(changed["tests"][0]["settings"].to_string().contains("idx"), "{changed}");
}

#[test]
fn pieces_grow_no_faster_than_the_lists() {
    let pieces = |steps: &str, len: i32| {
        let sandbox = Sandbox::with_graph(&format!(
            "params = {{ idx.file = 'd.npz', tiles = 'len(idx) / 16' }}
            tensors.x = {{ type = 'f32', shape = ['len(idx)', 2], map.file = 'd.npz' }}
            tensors.y = {{ type = 'f32', shape = ['len(idx)', 2], map.like = 'x' }}
            program = [{steps}]
            [[compute_sets.work]]
            codelet = 'Stub'\neach.t = 'tiles'\ntile = 't'\ncycles = 1
            fields.in = ['x[idx[16 * t:16 * t + 16]]', 'x[idx][t::tiles]']"
        ));
        let (mut random, mut idx) = (ChaCha8Rng::seed_from_u64(1), Vec::from_iter(0..len));
        idx.shuffle(&mut random);
        let owner = Vec::from_iter((0..len).map(|_| random.random_range(0..len / 16)));
        save(&sandbox, "d.npz", &[("idx", &[len as u64], &idx), ("x", &[len as u64], &owner)]);
        // The count is of one thread.
        rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
            Simulator::new().estimate(load_graph(sandbox.path("g.toml")).unwrap()).unwrap();
            pieces_spent()
        })
    };
    for steps in [
        "{ op = 'execute', compute_set = 'work' }",
        "{ op = 'copy', in = 'x[idx]', out = 'y' }",
        "{ op = 'copy', in = 'x', out = 'y[idx]' }",
        "{ op = 'map', in = ['x', 'x[idx]'], expr = '_1 * _2', out = 'y' }",
        "{ op = 'reduce', in = 'x[idx]', dims = [0], out = 'z' }",
    ] {
        let [small, large] = [500, 8000].map(|len| pieces(steps, len));
        assert!(large < 20 * small, "{small} and {large} pieces: {steps}");
    }
}

/// The example's iterations in f64, for `layers` cells under each triangle.
fn conjugate_gradients(layers: usize, iterations: usize) -> Vec<f64> {
    let mut mesh = TensorFile::open(&project("examples/mesh.npz")).unwrap();
    let neighbours = mesh.array(mesh.pick("neighbours").unwrap()).unwrap().read_f64().unwrap();
    let len = neighbours.len() / 3 * layers;
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let (mut x, mut r) = (vec![0.0; len], vec![0.0; len]);
    [7, 1900, 4242].into_iter().for_each(|well| r[well * layers] = 1.0);
    let mut p = r.clone();
    for _ in 0..iterations {
        let q = Vec::from_iter((0..len).map(|at| {
            let (cell, layer) = (at / layers, at % layers);
            let beside = neighbours[3 * cell..][..3].iter().map(|&x| x as usize * layers + layer);
            let column = [layer.saturating_sub(1), (layer + 1).min(layers - 1)];
            let others = beside.chain(column.map(|layer| cell * layers + layer));
            0.1 * p[at] + others.map(|other| p[at] - p[other]).sum::<f64>()
        }));
        let rr = dot(&r, &r);
        let alpha = rr / dot(&p, &q);
        x.iter_mut().zip(&p).for_each(|(x, p)| *x += alpha * p);
        r.iter_mut().zip(&q).for_each(|(r, q)| *r -= alpha * q);
        let beta = dot(&r, &r) / rr;
        p.iter_mut().zip(&r).for_each(|(p, r)| *p = r + beta * *p);
    }
    x
}

#[test]
fn the_example_solves_its_system_at_any_size() {
    let sandbox = Sandbox::new();
    sandbox.copy_in("examples", ".");
    for (layers, iterations, flags) in
        [(1, 40, ""), (3, 7, "--param tiles=37"), (6, 25, "--machine gc2")]
    {
        let sizes = format!("--param layers={layers} --param iterations={iterations}");
        sandbox.succeed(&format!("run conjugate_gradients.toml --out x.npz {sizes} {flags}"));
        let (ours, wanted) =
            (sandbox.saved("x.npz").values("x"), conjugate_gradients(layers, iterations));
        let worst = ours.iter().zip(&wanted).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp);
        assert!(ours.len() == wanted.len() && worst.unwrap().abs() < 1e-6, "{layers}: {worst:?}");
    }
}

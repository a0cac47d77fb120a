//! Ops with several results, each written over each operand in turn.

use ipusim::Code;

use crate::every_op::run;

/// Each op's keys, in which `@1`, `@2` and `@3` are its results.
const OPS: [&str; 16] = [
    "op = 'batch_norm', in = ['x', 'gamma', 'beta'], out = ['@1', '@2', '@3']",
    "op = 'batch_norm', in = ['x', 'gamma', 'beta'], out = ['@1', '@2', '@3'], stable = true",
    "op = 'group_norm', in = ['x', 'gamma', 'beta'], out = ['@1', '@2', '@3'], groups = 1",
    "op = 'layer_norm', in = ['x', 'gamma', 'beta'], out = ['@1', '@2', '@3'], stable = true",
    "op = 'batch_norm_grad', in = ['x', 'dy', 'gamma', 'beta', 'inv'], out = ['@1', '@2', '@3']",
    "op = 'group_norm_grad', in = ['x', 'dy', 'gamma', 'beta', 'inv'], out = ['@1', '@2', '@3'], groups = 1",
    "op = 'layer_norm_grad', in = ['x', 'dy', 'gamma', 'beta', 'inv'], out = ['@1', '@2', '@3']",
    "op = 'norm_statistics', in = 'x', out = ['@1', '@2']",
    "op = 'norm_statistics', in = 'x', out = ['@1', '@2'], stable = true",
    "op = 'norm_statistics', in = 'x', out = ['@1', '@2'], norm_size = 6",
    "op = 'norm_param_gradients', in = ['x', 'dy'], out = ['@1', '@2']",
    "op = 'top_k', in = 'x', payload = 'dy', k = 3, out = ['@1', '@2']",
    "op = 'gru', in = ['x', 'into3', 'within3'], out = ['@1', '@2']",
    "op = 'lstm', in = ['x', 'into4', 'within4'], initial_c = 'within3', out = ['@1', '@2', '@3']",
    "op = 'reduce_many', reductions = [{ in = 'x', out = '@1', dims = [0, 2] }, \
     { in = 'dy', out = '@2', dims = [1, 2], operation = 'max' }, \
     { in = 'x', out = '@3', dims = [2], scale = 'factor' }]",
    "op = 'multi_conv', convs = [{ in = ['x', 'w'], out = '@1' }, { in = ['dy', 'w'], out = '@2' }, \
     { in = ['dy', 'w'], out = 'sum', update = true, scale = 'factor' }]",
];

/// The operands are parts of one tensor, with room round each for any result.
const OPERANDS: [(&str, &[u64]); 11] = [
    ("x", &[3, 3, 4]),
    ("dy", &[3, 3, 4]),
    ("gamma", &[3]),
    ("beta", &[3]),
    ("inv", &[3]),
    ("w", &[3, 3, 1]),
    ("factor", &[1]),
    ("into3", &[1, 3, 4]),
    ("within3", &[1, 3, 1]),
    ("into4", &[1, 4, 4]),
    ("within4", &[1, 4, 1]),
];
const ROOM: u64 = 100;

fn part(start: u64, shape: &[u64]) -> String {
    let sizes = Vec::from_iter(shape.iter().map(u64::to_string)).join(", ");
    format!("all[{start}:{}].reshape({sizes})", start + shape.iter().product::<u64>())
}

/// A shape and its values.
type Values = (Vec<u64>, Vec<f64>);

/// Each result, when those go to `outs`.
fn results(op: &str, outs: &[String]) -> Result<Vec<Values>, Code> {
    let (mut step, mut copies, mut names) = (op.to_owned(), String::new(), Vec::new());
    for (place, (name, shape)) in (1..).zip(OPERANDS) {
        step = step.replace(&format!("'{name}'"), &format!("'{}'", part(place * ROOM, shape)));
    }
    let outs = (1..).zip(outs).map(|(place, out)| (format!("@{place}"), &**out));
    for (mark, out) in outs.chain([("sum".to_owned(), "sum")]).filter(|x| op.contains(&x.0)) {
        step = step.replace(&mark, out);
        names.push(format!("result{}", names.len()));
        copies += &format!(
            ", {{ op = 'map', in = '{out}', expr = '_1', out = '{}' }}",
            names[names.len() - 1]
        );
    }
    let replicas = if op.contains("norm_size") { "replicas = 2" } else { "" };
    let text = format!(
        "version = 1\n{replicas}\noutputs = {names:?}\nprogram = [{{ {step} }}{copies}]
        tensors.all = {{ type = 'f32', shape = [1300], init = {{ uniform = [1, 2] }}, map = 'linear' }}
        tensors.sum = {{ type = 'f32', shape = [3, 3, 4], init = 1 }}"
    );
    let report = run(&text, "tiles_per_ipu=8").map_err(|errors| errors[0].code)?;
    let values = names.iter().map(|name| report.values(name).unwrap());
    let own = |shape: &[u64]| shape[usize::from(!replicas.is_empty())..].to_vec();
    Ok(values.map(|array| (own(array.shape()), array.values().to_f64())).collect())
}

fn apart() -> Vec<String> {
    ["r1", "r2", "r3"].map(str::to_owned).into()
}

#[test]
fn a_result_over_an_operand_changes_no_result() {
    for op in OPS {
        let wanted = results(op, &apart()).expect(op);
        let used = (1..).zip(OPERANDS).filter(|(_, (name, _))| op.contains(&format!("'{name}'")));
        let starts = Vec::from_iter(used.flat_map(|(place, _)| [place * ROOM, place * ROOM - 1]));
        for result in 0..op.matches('@').count() {
            for &start in &starts {
                let mut outs = apart();
                outs[result] = part(start, &wanted[result].0);
                let got = results(op, &outs).unwrap_or_else(|code| panic!("{code}: {op} {outs:?}"));
                let pairs = got.iter().zip(&wanted).flat_map(|(a, b)| a.1.iter().zip(&b.1));
                let worst = pairs.map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap();
                assert!(worst < 1e-3, "off by {worst}: {op} {outs:?}");
            }
        }
    }
}

#[test]
fn results_that_overlap_each_other_are_refused() {
    for op in OPS.into_iter().filter(|op| !op.contains("multi_conv")) {
        let (wanted, count) = (results(op, &apart()).unwrap(), op.matches('@').count());
        for first in 0..count {
            let mut outs = apart();
            for result in [first, (first + 1) % count] {
                outs[result] = part(0, &wanted[result].0);
            }
            assert_eq!(results(op, &outs), Err(Code::WriteConflict), "{op} {outs:?}");
        }
    }
}

#[test]
fn every_op_with_several_results_is_tried() {
    for graph in crate::every_op::graphs().iter().filter(|graph| graph.contains("'r2'")) {
        let name = graph.split("op = '").nth(1).unwrap().split('\'').next().unwrap();
        assert!(OPS.iter().any(|op| op.starts_with(&format!("op = '{name}'"))), "{name}");
    }
}

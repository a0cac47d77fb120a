//! Every operation, type and option over random shapes, layouts and machines.

use std::collections::BTreeSet;

use ipusim::ops::{Op, Operation, Reduce, ReduceL1, ReduceL1Grad, ReduceMany, Scale};
use ipusim::{Code, DType, Graph, Simulator, Tensor};

use crate::support::{Dice, assert_close, rounded};
use crate::{checker, columns, epsilon, run};

struct Case {
    reduce: Reduce,
    expected: Vec<f64>,
    tolerances: Vec<f64>,
}

fn combine(operation: Operation, values: &[f64]) -> f64 {
    let values = values.iter().copied();
    match operation {
        Operation::Add => values.sum(),
        Operation::SquareAdd => values.map(|x| x * x).sum(),
        Operation::LogAdd => values.map(f64::exp).sum::<f64>().ln(),
        Operation::Mul => values.product(),
        Operation::Min | Operation::LogicalAnd => values.fold(f64::INFINITY, f64::min),
        Operation::Max | Operation::LogicalOr => values.fold(f64::NEG_INFINITY, f64::max),
        _ => panic!("{operation:?} has no reference"),
    }
}

fn case(
    dice: &mut Dice,
    graph: &mut Graph,
    operation: Operation,
    shape: &[u64],
    dims: Vec<i64>,
) -> Case {
    let input = dice.pick(operation.types());
    let may_convert = input.is_float() && !matches!(operation, Operation::Min | Operation::Max);
    let output = if may_convert { dice.pick(&[DType::F16, DType::F32]) } else { input };
    let columns = columns(shape, &dims);
    let count = columns.iter().max().unwrap() + 1;
    let rows = (columns.len() / count) as u64;
    let values = rounded(
        input,
        columns.iter().map(|_| match operation {
            Operation::LogicalAnd => f64::from(!dice.one_in(2 * rows)),
            Operation::LogicalOr => f64::from(dice.one_in(2 * rows)),
            Operation::Mul if dice.below(rows) < 4 => dice.pick(&[2.0, -2.0]),
            Operation::Mul => dice.pick(&[1.0, -1.0]),
            _ => dice.between(-2.5, 2.5),
        }),
    );
    let x = dice.tensor(graph, "x", input, shape, &values);
    let mut reduce = Reduce::new(x, dims.clone()).operation(operation).dtype(output);

    let scale = (operation.scales_and_updates() && dice.one_in(2))
        .then(|| dice.pick(&[0.25, -0.5, if input.is_float() { 0.375 } else { 2.0 }]));
    reduce.scale = scale.map(|scale| match dice.one_in(2) {
        true => Scale::Number(scale as f32),
        false => Scale::Tensor(dice.tensor(graph, "scale", DType::F32, &[], &[scale])),
    });
    let old = rounded(output, (0..count).map(|_| dice.between(0.0, 2.0)));
    if dice.one_in(2) {
        let kept = (0..shape.len() as i64)
            .filter(|dim| dims.iter().all(|gone| gone.rem_euclid(shape.len() as i64) != *dim));
        let kept: Vec<u64> = kept.map(|dim| shape[dim as usize]).collect();
        reduce.out = dice.tensor(graph, "y", output, &kept, &old).into();
        reduce.update = operation.scales_and_updates() && dice.one_in(2);
    }

    let mut gathered = vec![Vec::new(); count];
    columns.iter().zip(&values).for_each(|(&column, &value)| gathered[column].push(value));
    let (mut expected, mut tolerances) = (Vec::new(), Vec::new());
    for (values, old) in gathered.iter().zip(old) {
        let scaled = match (scale, combine(operation, values)) {
            (Some(scale), result) if operation == Operation::LogAdd => result + scale,
            (Some(scale), result) if output == DType::I32 => (result * scale).trunc(),
            (scale, result) => result * scale.unwrap_or(1.0),
        };
        let result =
            if reduce.update { combine(operation.on_partials(), &[scaled, old]) } else { scaled };
        expected.push(result);
        tolerances.push(if may_convert {
            result.abs() * epsilon(output) + 1e-5 * (rows as f64 + 1.0)
        } else {
            0.0
        });
    }
    Case { reduce, expected, tolerances }
}

fn random_shape(dice: &mut Dice) -> (Vec<u64>, Vec<i64>) {
    let mut shape = dice.shape(1, 4);
    while shape.iter().product::<u64>() > 6000 {
        shape.remove(0);
    }
    if dice.one_in(6) {
        shape = vec![dice.pick(&[100, 601, 1200]), dice.pick(&[1, 2, 3, 4, 8])];
        return (shape, vec![0]);
    }
    let rank = shape.len() as u64;
    (shape, (0..1 + dice.below(rank)).map(|_| dice.below(2 * rank) as i64 - rank as i64).collect())
}

fn single(seed: u64) -> Option<(Graph, Tensor, Case)> {
    let mut dice = Dice::new(seed);
    let mut graph = Graph::new(if dice.one_in(6) {
        dice.machine().with("tiles_per_ipu", 301).unwrap()
    } else {
        dice.machine()
    });
    let (operation, (shape, dims)) =
        (dice.pick(&[&Operation::ALL[..], &[Operation::Add; 4]].concat()), random_shape(&mut dice));
    let case = case(&mut dice, &mut graph, operation, &shape, dims);
    let out = case.reduce.add_to(&mut graph);
    if operation == Operation::LogAdd && case.expected.len() as u64 == case.reduce.input.len() {
        assert_eq!(out.unwrap_err().code, Code::BadValue);
        return None;
    }
    Some((graph, out.unwrap_or_else(|error| panic!("seed {seed}: {error}")), case))
}

#[test]
fn reduce_agrees_with_plain_loops() {
    let mut seen = BTreeSet::new();
    for seed in 0..1200 {
        let Some((graph, out, case)) = single(seed) else { continue };
        let (values, report) = run(graph, &[out]);
        assert_close(&values[0], &case.expected, |index| case.tolerances[index], &seed);
        assert!(
            case.reduce.out.existing().is_some()
                || case.expected.len() as u64 == case.reduce.input.len()
                || report.warnings.is_empty(),
            "seed {seed}: {}",
            report.warnings
        );
        for step in &report.timing.steps {
            seen.extend(
                step.codelets
                    .keys()
                    .map(|name| name.split('<').next().unwrap().to_owned())
                    .chain([step.name.clone()]),
            );
        }
        if seed % 8 == 0 {
            let with_output = || {
                single(seed)
                    .map(|(mut graph, out, _)| graph.output("0", &out).map(|()| graph))
                    .unwrap()
                    .unwrap()
            };
            let estimate = Simulator::new().estimate(with_output()).unwrap();
            assert_eq!(
                (estimate.timing, estimate.memory),
                (report.timing, report.memory),
                "seed {seed}"
            );
            checker::verify(with_output()).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        }
    }
    let vertices = [
        "Reduce",
        "ReduceContinuous",
        "ReduceScalarRegions",
        "ReduceScalarSingle",
        "ReduceStrided",
    ];
    let stages =
        ["reduce/on_tile/combine", "reduce/stage1", "reduce/final/widen", "reduce/final/out"];
    assert!(vertices.iter().chain(&stages).all(|name| seen.contains(*name)), "{seen:?}");
}

#[test]
fn reductions_that_share_compute_sets_agree_with_plain_loops() {
    for seed in 0..200 {
        let mut dice = Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        // Equal shapes and operations are likely, so that some are joined.
        let shapes = [0; 2].map(|_| random_shape(&mut dice));
        let operations = [Operation::Add, dice.pick(&Operation::ALL)];
        let cases: Vec<Case> = (0..1 + dice.below(5))
            .map(|_| {
                let (operation, (shape, dims)) = (dice.pick(&operations), dice.pick(&shapes));
                case(&mut dice, &mut graph, operation, &shape, dims)
            })
            .collect();
        let reductions: Vec<Reduce> = cases.iter().map(|case| case.reduce.clone()).collect();
        let outs = if seed % 2 == 0 {
            ReduceMany::new(reductions).add_to(&mut graph).unwrap()
        } else {
            let mut sets = Vec::new();
            let outs = reductions
                .iter()
                .map(|reduce| reduce.add_to_sets(&mut graph, &mut sets).unwrap())
                .collect();
            sets.into_iter().for_each(|set| _ = graph.execute(set).unwrap());
            outs
        };
        for (values, case) in run(graph, &outs).0.iter().zip(&cases) {
            assert_close(values, &case.expected, |index| case.tolerances[index], &seed);
        }
    }
}

#[test]
fn reduce_l1_and_its_gradient_agree_with_finite_differences() {
    for seed in 0..60 {
        let mut dice = Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        let (dtype, (shape, dims)) =
            (dice.pick(&[DType::F32, DType::F16, DType::I32]), random_shape(&mut dice));
        let columns = columns(&shape, &dims);
        let values: Vec<f64> = columns.iter().map(|_| dice.below(3) as f64 - 1.0).collect();
        let x = dice.tensor(&mut graph, "x", dtype, &shape, &values);
        let keepdims = dice.one_in(2);
        let y = ReduceL1::new(&x).dims(dims.clone()).keepdims(keepdims).add_to(&mut graph).unwrap();
        assert_eq!(y.rank() == shape.len(), keepdims);
        let weights: Vec<f64> = (0..y.len()).map(|_| dice.below(7) as f64 - 3.0).collect();
        let dy = dice.tensor(&mut graph, "dy", dtype, y.shape(), &weights);
        let dx = ReduceL1Grad::new([dy, x]).dims(dims).add_to(&mut graph).unwrap();

        let mut sums = vec![0.0; weights.len()];
        columns.iter().zip(&values).for_each(|(&column, x)| sums[column] += x.abs());
        let slopes = columns
            .iter()
            .zip(&values)
            .map(|(&column, x)| weights[column] * ((x + 0.5).abs() - (x - 0.5).abs()));
        assert_eq!(run(graph, &[y, dx]).0, [rounded(dtype, sums), slopes.collect()], "seed {seed}");
    }
}

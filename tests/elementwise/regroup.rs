use ipusim::DType::{self, F16, F32, U8, U16};
use ipusim::ops::{self, Op, regroup, regroup_into};
use ipusim::{Graph, Map, Report, Tensor};

use crate::support::{Dice, iota, small_machine};
use crate::{codelets, exchanged_bytes, given, random, run};

#[test]
fn random_layouts_keep_their_values() {
    let mut transposed = 0;
    for seed in 0..200 {
        let dice = &mut Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        let dtype = dice.pick(&[F16, F16, F32, U8]);
        let shape = [&[1, 3, 4][..], &[8, 16, 21, 48], &[4, 49, 64]].map(|lens| dice.pick(lens));
        let ((from, values), (to, _)) =
            (random(dice, &mut graph, dtype, &shape), random(dice, &mut graph, dtype, &shape));
        let out = match dice.one_in(2) {
            true => regroup(&mut graph, &from, &to).unwrap(),
            false => regroup_into(&mut graph, &from, &to).map(|()| to).unwrap(),
        };
        let (got, report) = run(graph, &out);
        assert_eq!(got, values, "seed {seed}");
        transposed += codelets(&report).len();
    }
    assert!(transposed > 20, "{transposed}");
}

/// Moves [4, 32, 256] from row-major order to channels innermost, or back.
fn between_orders(
    dtype: DType,
    back: bool,
    step: impl FnOnce(&mut Graph, &Tensor, &Tensor),
) -> Report {
    let mut graph = Graph::new(small_machine(16));
    let plain = iota(&mut graph, "plain", dtype, &[4, 32, 256], Map::LINEAR);
    let grouped = iota(&mut graph, "grouped", dtype, &[4, 256, 32], Map::LINEAR)
        .transpose(&[0, 2, 1])
        .unwrap();
    let (from, to) = if back { (grouped, plain) } else { (plain, grouped) };
    step(&mut graph, &from, &to);
    run(graph, &to).1
}

#[test]
fn transposing_is_chosen_only_where_it_beats_a_copy() {
    for (dtype, back) in
        [U16, F32, U8].into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)])
    {
        let copied = between_orders(dtype, back, |graph, from, to| graph.copy(from, to).unwrap());
        let regrouped =
            between_orders(dtype, back, |graph, from, to| regroup_into(graph, from, to).unwrap());
        assert_eq!(regrouped.outputs, copied.outputs);
        assert!(regrouped.timing.total <= copied.timing.total, "{dtype}");
        if dtype == U16 {
            assert_eq!(codelets(&regrouped), [["Transpose1D<u16>"]]);
        }
    }
}

#[test]
fn a_map_transposes_an_operand_of_any_size_that_runs_the_other_way() {
    for [rows, columns] in [[208, 112], [197, 101], [67, 130]] {
        let operands = || {
            let mut graph = Graph::new(small_machine(16));
            let x = iota(&mut graph, "x", U16, &[rows, columns], Map::LINEAR);
            let turned = iota(&mut graph, "turned", U16, &[columns, rows], Map::LINEAR);
            (graph, x, turned.transpose(&[1, 0]).unwrap())
        };
        let (mut graph, x, turned) = operands();
        let y = ops::Map::new([x, turned], "_1 + _2").add_to(&mut graph).unwrap();
        let (values, summed) = run(graph, &y);
        let wanted = (0..rows * columns).map(|at| (at + at % columns * rows + at / columns) as f64);
        assert_eq!(values, Vec::from_iter(wanted));
        assert!(codelets(&summed)[0].iter().all(|name| name.starts_with("Transpose")));

        let (mut graph, x, turned) = operands();
        graph.copy(&turned, &x).unwrap();
        assert!(summed.timing.total < run(graph, &x).1.timing.total, "[{rows}, {columns}]");
    }
}

#[test]
fn a_copy_between_unmapped_tensors_stays_on_its_tiles() {
    let mut graph = Graph::new(small_machine(16));
    let values = Vec::from_iter((0..37 * 51).map(f64::from));
    let from = given(&mut graph, F16, &[37, 51], &values).transpose(&[1, 0]).unwrap();
    let to = graph.tensor("to", F16, &[51, 37]).unwrap();
    graph.copy(&from, &to).unwrap();
    let (got, report) = run(graph, &to.transpose(&[1, 0]).unwrap());
    assert_eq!((got, exchanged_bytes(&report)), (values, 0));
}

#[test]
fn a_tensor_in_the_right_order_is_left_alone() {
    let mut graph = Graph::new(small_machine(16));
    let x = iota(&mut graph, "x", F16, &[64, 64], Map::LINEAR);
    let like = iota(
        &mut graph,
        "like",
        F16,
        &[64, 64],
        Map::Linear { grain: Some(1000), min_per_tile: None },
    );
    assert_eq!(regroup(&mut graph, &x, &like).unwrap(), x);
}

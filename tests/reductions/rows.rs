//! The softmaxes and the arg-reductions, on any layout.

use ipusim::DType::{F16, F32, I32};
use ipusim::ops::{ArgMax, ArgMin, LogSoftmax, Op, Out, Softmax};
use ipusim::{Code, Graph};

use crate::support::{Dice, assert_close, rounded, small_machine};
use crate::{columns, epsilon, run};

/// The places of the elements of each row along `dim`.
fn rows(shape: &[u64], dim: i64) -> Vec<Vec<usize>> {
    let columns = columns(shape, &[dim]);
    let mut rows = vec![Vec::new(); columns.iter().max().unwrap() + 1];
    columns.into_iter().enumerate().for_each(|(place, column)| rows[column].push(place));
    rows
}

#[test]
fn random_softmaxes_agree_with_plain_loops() {
    for seed in 0..120 {
        let dice = &mut Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        let (dtype, shape, is_log) = (dice.pick(&[F32, F16]), dice.shape(1, 3), dice.one_in(2));
        let dim = dice.below(2 * shape.len() as u64) as i64 - shape.len() as i64;
        // Far past where a plain exponential overflows.
        let values = (0..shape.iter().product()).map(|_| dice.between(200.0, 208.0));
        let values = rounded(dtype, Vec::from_iter(values));
        let x = dice.tensor(&mut graph, "x", dtype, &shape, &values);
        let out = if dice.one_in(2) { Out::from(&x) } else { Out::NEW };
        let y = match is_log {
            true => LogSoftmax::new(&x).dim(dim).out(out).add_to(&mut graph),
            false => Softmax::new(&x).dim(dim).out(out).add_to(&mut graph),
        };
        let mut wanted = values.clone();
        for row in rows(&shape, dim) {
            let sum: f64 = row.iter().map(|&place| values[place].exp()).sum();
            for place in row {
                let share = values[place].exp() / sum;
                wanted[place] = if is_log { share.ln() } else { share };
            }
        }
        let floor = if is_log { 1.0 } else { 1e-4 };
        let tolerance = |place: usize| 12.0 * epsilon(dtype) * (wanted[place].abs() + floor);
        assert_close(&run(graph, &[y.unwrap()]).0[0], &wanted, tolerance, &seed);
    }
}

#[test]
fn random_arg_reductions_agree_with_plain_loops() {
    for seed in 0..120 {
        let dice = &mut Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        let (dtype, shape) = (dice.pick(&[F32, F16, I32]), dice.shape(1, 3));
        let (dim, last, least) =
            (dice.below(shape.len() as u64) as i64, dice.one_in(2), dice.one_in(2));
        let draw = |_| match dice.below(60) {
            0 if dtype.is_float() => f64::NAN,
            number => (number / 6) as f64,
        };
        let values = Vec::from_iter((0..shape.iter().product()).map(draw));
        let x = dice.tensor(&mut graph, "x", dtype, &shape, &values);
        let y = match least {
            true => ArgMin::new(&x).dim(dim).last(last).add_to(&mut graph),
            false => ArgMax::new(&x).dim(dim).last(last).add_to(&mut graph),
        };
        let score = |place: usize| match values[place] {
            value if value.is_nan() => 100,
            value => (if least { -value } else { value }) as i64,
        };
        let wanted = rows(&shape, dim).into_iter().map(|row| {
            let tie = |index: usize| if last { index as i64 } else { -(index as i64) };
            (0..row.len()).max_by_key(|&index| (score(row[index]), tie(index))).unwrap() as f64
        });
        assert_eq!(run(graph, &[y.unwrap()]).0[0], Vec::from_iter(wanted), "seed {seed}");
    }
}

#[test]
fn an_empty_row_has_a_softmax_but_no_greatest_element() {
    let mut graph = Graph::new(small_machine(4));
    let x = graph.tensor("x", F32, &[3, 0]).unwrap();
    assert_eq!(ArgMax::new(&x).add_to(&mut graph).unwrap_err().code, Code::BadValue);
    assert_eq!(Softmax::new(&x).dim(2).add_to(&mut graph).unwrap_err().code, Code::BadValue);
    let y = Softmax::new(&x).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &[y]).1.outputs[0].shape, [3, 0]);
}

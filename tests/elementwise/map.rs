use ipusim::DType::{Bool, F16, F32, I8, I32};
use ipusim::ops::{self, Op};
use ipusim::{Code, Graph, Machine, Map, Simulator, Slice, Tensor};

use crate::support::{Dice, iota, small_machine};
use crate::{assert_quiet, blamed, codelets, exchanged_bytes, given, graph, random, run, vector};

/// The element of an operand of shape `own` that NumPy pairs with `position` of `shape`.
fn broadcast_index(mut position: u64, shape: &[u64], own: &[u64]) -> usize {
    let (mut index, mut place) = (0, 1);
    for (&len, &own) in shape.iter().rev().zip(own.iter().rev()) {
        index += position % len % own * place;
        (position, place) = (position / len, place * own);
    }
    index as usize
}

#[test]
fn random_broadcasts_and_layouts_agree_with_a_plain_loop() {
    type Reference = fn([f64; 3]) -> f64;
    let expressions: [(&str, Reference); 7] = [
        ("_1 + _2", |[a, b, _]| a + b),
        ("_2 - _1", |[a, b, _]| b - a),
        ("_3 * 3", |[.., c]| c * 3.0),
        ("_1 * _2 - _3", |[a, b, c]| a * b - c),
        ("select(_1 < _2, abs(_3), -_1)", |[a, b, c]| if a < b { c.abs() } else { -a }),
        ("clamp(_1, _2, _3)", |[a, b, c]| a.max(b).min(c)),
        ("_1 >= _3", |[a, _, c]| (a >= c).into()),
    ];
    for seed in 0..600 {
        let dice = &mut Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        let (shape, dtype) = (dice.shape(0, 4), dice.pick(&[F32, F16, F16, I32]));
        let (text, reference) = dice.pick(&expressions);
        let whole = dice.below(4);
        let operands = [0, 1, 2].map(|operand| {
            let kept = &shape
                [if operand == whole { 0 } else { dice.below(shape.len() as u64 + 1) as usize }..];
            let own: Vec<u64> = kept
                .iter()
                .map(|&len| if operand == whole || dice.one_in(2) { len } else { 1 })
                .collect();
            let (tensor, values) = random(dice, &mut graph, dtype, &own);
            let by_hand = operand == 2 && whole == 3 || dice.one_in(6);
            (if by_hand { tensor.broadcast_to(&shape).unwrap() } else { tensor }, own, values)
        });
        let mut step = ops::Map::new(operands.each_ref().map(|operand| operand.0.clone()), text);
        let result_type = if text.contains(">=") { Bool } else { dtype };
        match (dice.below(3), operands.get(whole as usize)) {
            (0, Some((tensor, ..))) if result_type == dtype && !tensor.is_empty() => {
                step = step.out(tensor)
            }
            (1, _) => {
                let out = random(dice, &mut graph, result_type, &shape).0;
                let reverses = !shape.is_empty() && dice.one_in(3);
                step = step.out(if reverses {
                    out.slice(shape.len() - 1, Slice::new(None, None, -1)).unwrap()
                } else {
                    out
                });
            }
            _ => {}
        }
        let out = step.add_to(&mut graph).unwrap();
        assert_eq!(out.shape(), shape);
        let at = |position| {
            operands
                .each_ref()
                .map(|(_, own, values)| values[broadcast_index(position, &shape, own)])
        };
        let wanted: Vec<f64> = (0..out.len()).map(|position| reference(at(position))).collect();
        let (got, report) = run(graph, &out);
        assert_eq!(got, wanted, "seed {seed}");
        let sets = codelets(&report).into_iter().filter(|names| !names[0].starts_with("Transpose"));
        assert_eq!(sets.count(), 1, "seed {seed}: one compute set");
        assert_quiet(&report, &step.out);
    }
}

#[test]
fn every_function_of_the_manual_is_there() {
    let cases = [
        ("abs(-_1) + sign(-_1) + square(_1) + sqrt(_1) + rsqrt(_1)", 21.5),
        ("log(exp(_1)) + tanh(_1) + sigmoid(_1) + erf(_1 / 8)", 6.501_843),
        ("gelu(_1 / 4) + relu(-_1) + sin(_1) + cos(_1)", -0.569_254),
        ("floor(_1 / 3) + ceil(_1 / 3) + round(_1 / 8) + pow(_1, 1.5) + _1 % 3", 13.0),
        ("min(_1, 1) + max(_1, 9) + clamp(_1, 5, 6)", 15.0),
        ("select(_1 == 4 && !(_1 < 0 || _1 != 4), f32(i32(_1 + 0.5)), 0)", 4.0),
    ];
    for (text, wanted) in cases {
        let mut graph = graph();
        let x = vector(&mut graph, F32, &[4.0]);
        let y = ops::Map::new([x], text).add_to(&mut graph).unwrap();
        let got = run(graph, &y).0[0];
        assert!((got - wanted).abs() < 1e-5, "{text} is {got}");
    }
}

#[test]
fn a_number_takes_its_neighbours_type() {
    let mut graph = graph();
    let (half, whole) = (vector(&mut graph, F16, &[2048.0]), vector(&mut graph, I32, &[7.0]));
    let y = ops::Map::new([half, whole], "f32(_1 + 1) + f32(_2 / 2)").add_to(&mut graph).unwrap();
    assert_eq!((y.dtype(), run(graph, &y).0), (F32, vec![2051.0]));
}

/// Adds an operand of shape `own` to an f16 [4, 64, 32, 32] tensor that is stored in `order`.
fn add_broadcast(own: &[u64], order: [usize; 4]) -> ipusim::Report {
    let mut graph = graph();
    let stored = iota(&mut graph, "x", F16, &order.map(|dim| [4, 64, 32, 32][dim]), Map::LINEAR);
    let x = stored
        .transpose(&[0, 1, 2, 3].map(|dim| order.iter().position(|&d| d == dim).unwrap()))
        .unwrap();
    let operand = given(&mut graph, F16, own, &vec![1.0; own.iter().product::<u64>() as usize]);
    let y = ops::Map::new([x.clone(), operand], "_1 + _2").out(x).add_to(&mut graph).unwrap();
    run(graph, &y).1
}

#[test]
fn a_broadcast_operand_is_not_copied_out_to_full_size() {
    let cases: [(&[u64], _, _); 3] = [
        (&[], [0, 1, 2, 3], "Map1D<_1 + _2, [f16, scalar f16], f16, true>"),
        (&[64, 1, 1], [0, 1, 2, 3], "Map1D<_1 + _2, [f16, outer f16], f16, true>"),
        (&[64, 1, 1], [0, 2, 3, 1], "Map1D<_1 + _2, [f16, inner f16], f16, true>"),
    ];
    for (own, order, codelet) in cases {
        let report = add_broadcast(own, order);
        assert_eq!(codelets(&report), [[codelet]]);
        assert!(exchanged_bytes(&report) <= 16 * 64 * 2);
    }
}

#[test]
fn rows_that_straddle_tiles_stay_few_regions() {
    let mut graph = Graph::new(small_machine(7));
    let x = iota(&mut graph, "x", F32, &[10_000, 10], Map::LINEAR);
    let bias = iota(&mut graph, "bias", F32, &[10], Map::LINEAR);
    let y = ops::Map::new([x, bias], "_1 + _2").add_to(&mut graph).unwrap();
    let (values, report) = run(graph, &y);
    assert!(values.iter().enumerate().all(|(i, &value)| value == (i + i % 10) as f64));
    assert!(codelets(&report)[0].iter().all(|name| name.contains("inner f32")));
    assert!(exchanged_bytes(&report) <= 7 * 4 * 10 * 4);
}

#[test]
fn unmapped_operands_and_the_result_follow_a_mapped_operand() {
    let mut graph = graph();
    let unmapped = vector(&mut graph, F16, &[1.0; 999]);
    let mapped =
        iota(&mut graph, "x", F16, &[999], Map::Linear { grain: Some(2), min_per_tile: Some(300) });
    let y = ops::Map::new([unmapped, mapped], "_1 * _2").add_to(&mut graph).unwrap();
    let report = run(graph, &y).1;
    assert_eq!((exchanged_bytes(&report), report.timing.steps[1].tiles), (0, 3));
}

#[test]
fn an_output_may_overlap_its_operands_in_any_way() {
    let mut graph = graph();
    let x = iota(&mut graph, "x", I32, &[200], Map::LINEAR);
    let (reversed, first) =
        (x.slice(0, Slice::new(None, None, -1)).unwrap(), x.index(0, 1).unwrap());
    ops::Map::new([x.clone(), reversed, first], "_1 + _2 + _3").out(&x).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &x).0, [200.0; 200]);
}

#[test]
fn nothing_to_do_and_nothing_to_read_both_work() {
    let mut graph = graph();
    let (empty, row) = (given(&mut graph, F32, &[0, 1], &[]), vector(&mut graph, F32, &[1.0, 2.0]));
    let none = ops::Map::new([empty, row], "_1 + _2").add_to(&mut graph).unwrap();
    assert_eq!(none.shape(), [0, 2]);
    let bytes = vector(&mut graph, I8, &[0.0; 3]);
    ops::Map::new([], "7 / 2").out(&bytes).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &bytes).0, [3.0; 3]);
}

#[test]
fn overflow_is_a_warning() {
    let mut graph = graph();
    let x = vector(&mut graph, F16, &[300.0]);
    let y = ops::Map::new([x], "square(_1) - 32").add_to(&mut graph).unwrap();
    let (values, report) = run(graph, &y);
    assert_eq!((values, report.warnings[0].code), (vec![65472.0], Code::Overflow));
}

#[test]
fn building_takes_no_longer_for_more_elements() {
    let mut graph = Graph::new(Machine::default());
    let x = iota(&mut graph, "x", F16, &[1 << 12, 1000, 1 << 14], Map::LINEAR);
    let scale = iota(&mut graph, "scale", F16, &[1000, 1], Map::LINEAR);
    ops::Map::new([x, scale], "_1 * _2").add_to(&mut graph).unwrap();
    let report = Simulator::new().allow_oom(true).estimate(graph).unwrap();
    let codelets = report.timing.steps.iter().flat_map(|step| &step.codelets);
    let vertices: u64 = codelets.filter(|(name, _)| *name != "Copy").map(|(_, count)| count).sum();
    assert!(vertices <= 1472 * 6, "{vertices}");
}

#[test]
fn mistakes_blame_their_key() {
    let mut graph = graph();
    let [a, b, c] = [(F32, 3), (F32, 4), (F16, 3)]
        .map(|(dtype, len)| graph.tensor("t", dtype, &[len]).unwrap());
    let mut map = |inputs: [&Tensor; 2], text: &str, out: &Tensor| {
        blamed(ops::Map::new(inputs.map(Tensor::clone), text).out(out).add_to(&mut graph))
    };
    assert_eq!(map([&a, &b], "_1 + _2", &a), (Code::BadShape, "in.1".into()));
    assert_eq!(map([&a, &c], "_1 + _2", &a), (Code::BadType, "expr".into()));
    assert_eq!(map([&a, &a], "_1 + _3", &a), (Code::UnknownName, "expr".into()));
    assert_eq!(map([&a, &a], "_1 + _2", &b), (Code::BadShape, "out".into()));
    assert_eq!(map([&a, &a], "_1 + _2", &c), (Code::BadType, "out".into()));
}

use ipusim::DType::{F16, F32, I32, U8};
use ipusim::ops::{Op, Scale, ScaledAdd};
use ipusim::{Code, Graph, Map};

use crate::support::{Dice, iota, rounded};
use crate::{assert_quiet, blamed, codelets, given, graph, random, run, vector};

#[test]
fn random_sums_agree_with_a_plain_loop() {
    for seed in 0..300 {
        let dice = &mut Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        let (dtype, of_b) = dice.pick(&[(F32, F32), (F16, F16), (F32, F16), (I32, I32)]);
        let shape = dice.shape(0, 3);
        let b_shape = if dice.one_in(4) { &shape[shape.len() / 2..] } else { &shape };
        let ((a, xs), (b, ys)) =
            (random(dice, &mut graph, dtype, &shape), random(dice, &mut graph, of_b, b_shape));
        let factor = dice.pick(&[-3.0, 0.375, 1.0]);
        let scale = match dice.one_in(2) {
            true => Scale::Number(factor as f32),
            false => Scale::Tensor(given(&mut graph, F32, &[], &[factor])),
        };
        let step = ScaledAdd::new([a.clone(), b.broadcast_to(&shape).unwrap()]).scale(scale);
        let step = match dice.below(4) {
            0 => step.out(a),
            1 if (dtype, &*shape) == (of_b, b_shape) => step.out(b),
            2 => step.out(random(dice, &mut graph, dtype, &shape).0),
            _ => step,
        };
        let y = step.add_to(&mut graph).unwrap();
        let products = rounded(dtype, ys.iter().map(|y| factor * y));
        let wanted: Vec<f64> = xs.iter().zip(products.iter().cycle()).map(|(x, y)| x + y).collect();
        let (got, report) = run(graph, &y);
        assert_eq!(got, wanted, "seed {seed}");
        assert_quiet(&report, &step.out);
    }
}

#[test]
fn in_place_it_is_one_vertex_a_tile() {
    let mut graph = graph();
    let a = iota(&mut graph, "a", F16, &[48], Map::LINEAR);
    ScaledAdd::new([a.clone(), a.clone()]).scale(2.0).out(&a).add_to(&mut graph).unwrap();
    let (values, report) = run(graph, &a);
    assert_eq!(values[47], 141.0);
    assert_eq!(codelets(&report), [["ScaledAdd1D<add, f16, f16, const, false>"]]);
}

#[test]
fn the_scale_may_be_part_of_the_output() {
    let mut graph = graph();
    let [a, b, y] = [1.0, 2.0, 5.0].map(|value| vector(&mut graph, F32, &[value; 100]));
    ScaledAdd::new([a, b]).scale(&y.index(0, 0).unwrap()).out(&y).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &y).0, [11.0; 100]);
}

#[test]
fn mistakes_blame_their_key() {
    let mut graph = graph();
    let [a, longer, half, byte] = [(F32, 1), (F32, 4), (F16, 1), (U8, 1)]
        .map(|(dtype, len)| graph.tensor("t", dtype, &[len]).unwrap());
    let mut refusal = |step: ScaledAdd| blamed(step.add_to(&mut graph));
    assert_eq!(refusal(ScaledAdd::new([a.clone(), longer])), (Code::BadShape, "in".into()));
    assert_eq!(refusal(ScaledAdd::new([byte.clone(), byte])), (Code::BadType, "in".into()));
    assert_eq!(
        refusal(ScaledAdd::new([a.clone(), a]).scale(&half)),
        (Code::BadType, "scale".into())
    );
}

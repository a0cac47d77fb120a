use ipusim::DType::{self, Bool, F16, F32, I32};
use ipusim::ops::{Clip, ClipGrad, Op};
use ipusim::{Code, Graph};

use crate::support::Dice;
use crate::{assert_same, blamed, codelets, graph, random, run, vector};

const INF: f64 = f64::INFINITY;

#[test]
fn random_clips_agree_with_a_plain_loop_and_their_gradients_with_differences() {
    for seed in 0..150 {
        let dice = &mut Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        let (dtype, shape) = (dice.pick(&[F32, F16]), dice.shape(0, 3));
        let ((x, xs), (dy, dys)) =
            (random(dice, &mut graph, dtype, &shape), random(dice, &mut graph, dtype, &shape));
        let (min, max) = (dice.pick(&[-INF, -4.5]), dice.pick(&[INF, 0.5]));
        let step = Clip::new(&x).min(min).max(max);
        let y = if dice.one_in(2) { step.out(&x) } else { step }.add_to(&mut graph).unwrap();
        let dx = ClipGrad::new([dy, y.clone()]).min(min).max(max).add_to(&mut graph).unwrap();
        graph.output("y", &y).unwrap();
        let (got, report) = run(graph, &dx);
        let clip = |x: f64| x.max(min).min(max);
        assert_eq!(
            report.values("y").unwrap().values().to_f64(),
            Vec::from_iter(xs.iter().map(|&x| clip(x)))
        );
        let differences =
            xs.iter().zip(dys).map(|(x, dy)| dy * (clip(x + 0.25) - clip(x - 0.25)) / 0.5);
        assert_eq!(got, Vec::from_iter(differences), "seed {seed}");
    }
}

fn clip(dtype: DType, values: &[f64], bounds: impl FnOnce(Clip) -> Clip) -> Vec<f64> {
    let mut graph = graph();
    let x = vector(&mut graph, dtype, values);
    let y = bounds(Clip::new(x)).add_to(&mut graph).unwrap();
    let (values, report) = run(graph, &y);
    assert!(report.warnings.is_empty());
    values
}

#[test]
fn only_f16_limits_its_bounds() {
    let values = [-INF, 1.0, INF, f64::NAN];
    assert_same(&clip(F32, &values, |clip| clip), &values);
    assert_same(&clip(F32, &values, |clip| clip.max(1e300)), &values);
    assert_same(&clip(F16, &values, |clip| clip.max(1e9)), &[-65504.0, 1.0, 65504.0, f64::NAN]);
    assert_eq!(clip(I32, &[-16_777_217.0, 9.0], |clip| clip.max(4)), [-16_777_217.0, 4.0]);
}

#[test]
fn it_works_in_place_when_out_is_in() {
    let mut graph = graph();
    let x = vector(&mut graph, F32, &[-1.0, 7.0]);
    Clip::new(&x).min(0).max(6).out(&x).add_to(&mut graph).unwrap();
    let (values, report) = run(graph, &x);
    assert_eq!(values, [0.0, 6.0]);
    assert_eq!(codelets(&report), [["Map2D<clamp(_1, 0.0, 6.0), [f32], f32, true>"]]);
}

fn gradient(dtype: DType, xs: &[f64], dys: &[f64], min: f64, max: f64) -> Vec<f64> {
    let mut graph = graph();
    let (x, dy) = (vector(&mut graph, dtype, xs), vector(&mut graph, dtype, dys));
    let y = Clip::new(x).min(min).max(max).add_to(&mut graph).unwrap();
    let dx = ClipGrad::new([dy, y]).min(min).max(max).add_to(&mut graph).unwrap();
    run(graph, &dx).0
}

#[test]
fn an_input_on_a_bound_gets_no_gradient() {
    assert_eq!(gradient(F32, &[0.0, 1.0, 6.0], &[2.0; 3], 0.0, 6.0), [0.0, 2.0, 0.0]);
}

#[test]
fn the_gradients_bounds_are_limited_and_rounded_as_the_clips() {
    assert_eq!(gradient(F16, &[0.0, 1.0, INF], &[2.0; 3], 0.1, INF), [0.0, 2.0, 0.0]);
    assert_eq!(gradient(F32, &[0.0, 1.0], &[2.0; 2], 0.1, INF), [0.0, 2.0]);
}

#[test]
fn a_nan_in_dy_survives() {
    assert_same(&gradient(F16, &[-1.0, 1.0], &[f64::NAN; 2], 0.0, 6.0), &[f64::NAN; 2]);
}

#[test]
fn mistakes_blame_their_key() {
    let mut graph = graph();
    let [float, whole, truth] =
        [F32, I32, Bool].map(|dtype| graph.tensor("t", dtype, &[2]).unwrap());
    let graph = &mut graph;
    assert_eq!(
        blamed(Clip::new(&float).min(f64::NAN).add_to(graph)),
        (Code::BadValue, "min".into())
    );
    assert_eq!(blamed(Clip::new(&whole).max(0.5).add_to(graph)), (Code::BadValue, "max".into()));
    assert_eq!(blamed(Clip::new(truth).add_to(graph)), (Code::BadType, "in".into()));
    assert_eq!(blamed(ClipGrad::new([float, whole]).add_to(graph)), (Code::BadType, "in".into()));
}

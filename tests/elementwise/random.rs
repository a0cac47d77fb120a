use ipusim::DType::{Bool, F16, F32, I8, I32, U32};
use ipusim::ops::{Op, Random};
use ipusim::{Code, Graph, Machine, Simulator};

use crate::support::{Dice, array, small_machine};
use crate::{blamed, graph, run, vector};

const DRAWS: u64 = 60_001;

fn draws(step: Random) -> Vec<f64> {
    let mut graph = Graph::new(Machine::default());
    let y = step.shape(vec![DRAWS]).add_to(&mut graph).unwrap();
    let (values, report) = run(graph, &y);
    assert!(report.warnings.is_empty(), "{}", report.warnings);
    values
}

/// Demands that the share of `values` below each limit is its chance, within 4.5 standard errors.
#[track_caller]
fn assert_distributed(values: &[f64], chances: &[(f64, f64)]) {
    for &(limit, chance) in chances {
        let share = values.iter().filter(|&&value| value < limit).count() as f64 / DRAWS as f64;
        let error = (chance * (1.0 - chance) / DRAWS as f64).sqrt();
        assert!((share - chance).abs() <= 4.5 * error, "{share} are below {limit}, not {chance}");
    }
}

#[test]
fn each_distribution_has_its_shape() {
    for dtype in [F32, F16] {
        let uniform = draws(Random::new().dtype(dtype).uniform([-1.0, 3.0]));
        assert_distributed(&uniform, &[(-1.0, 0.0), (0.0, 0.25), (2.0, 0.75), (3.001, 1.0)]);
        // Half-way between two of the values, which are 1/32 of a deviation apart.
        let limits = [-2.0, -1.0, 0.0, 1.5].map(|z: f64| z + 1.0 / 64.0);
        let chances = limits.map(|z| (5.0 + 2.0 * z, 0.5 * (1.0 + libm::erf(z / 2f64.sqrt()))));
        assert_distributed(&draws(Random::new().dtype(dtype).normal([5.0, 2.0])), &chances);
    }
    let dice = draws(Random::new().dtype(I8).uniform([-2.0, 2.0]));
    assert_distributed(&dice, &[(-2.0, 0.0), (-1.0, 0.25), (1.0, 0.75), (2.0, 1.0)]);
    let words = draws(Random::new().dtype(U32).uniform([0.0, 2f64.powi(32)]));
    assert_distributed(&words, &[(2f64.powi(30), 0.25), (2f64.powi(31), 0.5)]);
    for (dtype, chance) in [(F16, 0.1), (Bool, 0.7), (I32, 0.0), (F32, 1.0)] {
        let coins = draws(Random::new().dtype(dtype).bernoulli(chance));
        assert_distributed(&coins, &[(0.0, 0.0), (1.0, 1.0 - chance), (1.5, 1.0)]);
    }
}

#[test]
fn no_worker_follows_another() {
    let values = draws(Random::new().uniform([-1.0, 1.0]));
    for lag in 1..100 {
        let sum: f64 = values.iter().zip(&values[lag..]).map(|(a, b)| 3.0 * a * b).sum();
        assert!(sum.abs() < 4.5 * (DRAWS as f64).sqrt(), "at a lag of {lag}");
    }
}

#[test]
fn values_are_new_for_each_step_round_replica_run_and_seed() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in [0, 1] {
        let mut graph = Graph::replicated(small_machine(4).with("ipus", 2).unwrap(), 2).unwrap();
        let step = Random::new().dtype(U32).uniform([0.0, 2f64.powi(32)]).shape(vec![100]);
        let draw = |graph: &mut Graph| step.add_to(graph).and_then(|y| graph.stream_out(&y, "y"));
        let body = graph.block(|graph| draw(graph).and(draw(graph))).unwrap();
        graph.repeat(3, body).unwrap();
        let executable = Simulator::new().seed(seed).compile(graph).unwrap();
        let [once, again] = [0; 2].map(|_| {
            let mut engine = executable.load().unwrap();
            (0..2).for_each(|_| engine.run("main").unwrap());
            engine.report().unwrap().values("stream_y").unwrap().values().to_f64()
        });
        assert_eq!(once, again);
        seen.extend(once.into_iter().map(|word| word as u32));
    }
    assert!(seen.len() >= 2 * 2 * 2 * 3 * 2 * 100 - 1, "{}", seen.len());
}

#[test]
fn a_seed_and_a_modifier_decide_the_values() {
    let values = |words: [f64; 2], modifier: u64, simulation| {
        let mut graph = graph();
        let seed = vector(&mut graph, U32, &words);
        let step = Random::new().uniform([0.0, 1.0]).shape(vec![500]).seed(seed).modifier(modifier);
        let y = step.add_to(&mut graph).unwrap();
        graph.output("y", &y).unwrap();
        Simulator::new().seed(simulation).run(graph).unwrap().values("y").unwrap().values().to_f64()
    };
    let usual = values([1.0, 2.0], 0, 0);
    assert_eq!(usual, values([1.0, 2.0], 0, 9));
    let others = [values([2.0, 1.0], 0, 0), values([1.0, 3.0], 0, 0), values([1.0, 2.0], 1, 0)];
    let mut all = [usual, others.concat()].concat();
    all.sort_by(f64::total_cmp);
    all.dedup();
    assert!(all.len() >= 1998, "{}", all.len());
}

#[test]
fn it_writes_all_of_any_view_and_no_more() {
    for seed in 0..60 {
        let dice = &mut Dice::new(seed);
        let (mut graph, shape, dtype) =
            (Graph::new(dice.machine()), dice.shape(0, 3), dice.pick(&[F16, I8, I32]));
        let whole = graph.tensor("x", dtype, &shape).unwrap();
        let zeros = array(dtype, &shape, &vec![0.0; whole.len() as usize]);
        graph.init(&whole, ipusim::Init::Values(zeros)).unwrap();
        dice.map(&mut graph, &whole);
        let part = dice.part(&whole);
        Random::new().uniform([1.0, 9.0]).out(&part).add_to(&mut graph).unwrap();
        let set = run(graph, &whole).0.into_iter().filter(|value| (1.0..=9.0).contains(value));
        assert_eq!(set.count() as u64, part.len(), "seed {seed}");
    }
}

#[test]
fn mistakes_blame_their_key() {
    let mut graph = graph();
    let floats = vector(&mut graph, F32, &[1.0, 2.0]);
    let coin = || Random::new().bernoulli(0.5);
    for (step, code, key) in [
        (Random::new(), Code::BadValue, ""),
        (coin().normal([0.0, 1.0]), Code::BadValue, ""),
        (Random::new().bernoulli(1.5), Code::BadValue, "bernoulli"),
        (Random::new().uniform([1.0, 0.0]), Code::BadValue, "uniform"),
        (Random::new().dtype(I32).uniform([1.0, 1.0]), Code::BadValue, "uniform"),
        (Random::new().dtype(F16).uniform([0.0, 1e6]), Code::BadValue, "uniform"),
        (Random::new().dtype(I32).normal([0.0, 1.0]), Code::BadType, "normal"),
        (Random::new().normal([0.0, f64::NAN]), Code::BadValue, "normal"),
        (coin().dtype(ipusim::DType::F8_143), Code::BadType, "type"),
        (coin().seed(floats), Code::BadType, "seed"),
        (coin().modifier(1u64), Code::BadValue, "modifier"),
    ] {
        assert_eq!(blamed(step.shape(vec![4]).add_to(&mut graph)), (code, key.into()));
    }
}

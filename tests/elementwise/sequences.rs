//! `sort`, `top_k` and `cumsum`.

use std::cmp::Ordering;

use ipusim::DType::{Bool, F16, F32, I8, I32, U16, U32};
use ipusim::ops::{Cumsum, Op, Out, Sort, TopK};
use ipusim::{Code, DType, Graph, Machine, Simulator, Tensor};

use crate::support::{Dice, assert_close, rounded};
use crate::{assert_quiet, assert_same, blamed, given, graph, random, run, vector};

/// A shape, one of its dimensions, and the positions of each sequence along that.
fn sequences(dice: &mut Dice) -> (Vec<u64>, usize, Vec<Vec<usize>>) {
    let mut shape = dice.shape(1, 3);
    let dim = dice.below(shape.len() as u64) as usize;
    if dice.one_in(3) && shape.iter().product::<u64>() < 60 {
        shape[dim] = 100 + dice.below(900);
    }
    let lines = lines(&shape, dim);
    (shape, dim, lines)
}

fn lines(shape: &[u64], dim: usize) -> Vec<Vec<usize>> {
    let (len, step) = (shape[dim] as usize, shape[dim + 1..].iter().product::<u64>() as usize);
    let starts = (0..shape.iter().product::<u64>() as usize).filter(|at| at / step % len == 0);
    starts.map(|start| (0..len).map(|entry| start + entry * step).collect()).collect()
}

/// With many ties, and the ends of the type's range.
fn keys(dice: &mut Dice, graph: &mut Graph, shape: &[u64]) -> (Tensor, Vec<f64>) {
    let (dtype, spread) =
        (dice.pick(&[F32, F32, F16, I32, U32, I8, U16, Bool]), dice.pick(&[3, 2000]));
    let draw = |_| match dice.one_in(20) {
        true => dice.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
        false => dice.below(2 * spread) as f64 - spread as f64,
    };
    let values = rounded(dtype, (0..shape.iter().product()).map(draw));
    (dice.tensor(graph, "keys", dtype, shape, &values), values)
}

fn compare(a: f64, b: f64, descending: bool) -> Ordering {
    let rising = a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    if descending { rising.reverse() } else { rising }
}

fn any_out(dice: &mut Dice, graph: &mut Graph, x: &Tensor) -> Out {
    match dice.below(4) {
        0 => x.into(),
        1 => random(dice, graph, x.dtype(), x.shape()).0.into(),
        _ => Out::NEW,
    }
}

#[test]
fn random_sorts_agree_with_the_hosts() {
    for seed in 0..200 {
        let dice = &mut Dice::new(seed);
        let (mut graph, (shape, dim, lines)) = (Graph::new(dice.machine()), sequences(dice));
        let ((x, mut wanted), descending) = (keys(dice, &mut graph, &shape), dice.one_in(2));
        let sort =
            Sort::new(&x).dim(dim as i64).descending(descending).out(any_out(dice, &mut graph, &x));
        let y = sort.add_to(&mut graph).unwrap();
        for line in lines {
            let mut sorted = Vec::from_iter(line.iter().map(|&at| wanted[at]));
            sorted.sort_by(|&a, &b| compare(a, b, descending));
            line.into_iter().zip(sorted).for_each(|(at, value)| wanted[at] = value);
        }
        println!("seed {seed}");
        assert_same(&run(graph, &y).0, &wanted);
    }
}

#[test]
fn random_top_ks_agree_with_a_stable_sort() {
    for seed in 0..200 {
        let dice = &mut Dice::new(seed);
        let (mut graph, (shape, dim, all)) = (Graph::new(dice.machine()), sequences(dice));
        let (x, values) = keys(dice, &mut graph, &shape);
        let most = dice.pick(&[1, 5, shape[dim]]).min(shape[dim]);
        let (k, largest, stable) = (most - dice.below(most), dice.one_in(2), !dice.one_in(4));
        let top = TopK::new(&x, k).dim(dim as i64).largest(largest).stable(stable);
        let [found, indices] = top.add_to(&mut graph).unwrap();
        graph.output("indices", &indices).unwrap();
        let (got, report) = run(graph, &found);
        let indices = report.values("indices").unwrap().values().to_f64();
        println!("seed {seed}");
        for (line, kept) in all.iter().zip(lines(found.shape(), dim)) {
            let mut order = Vec::from_iter(0..line.len());
            order.sort_by(|&a, &b| compare(values[line[a]], values[line[b]], largest));
            let picked = |order: &[usize]| Vec::from_iter(order.iter().map(|&x| values[line[x]]));
            let mut ours = Vec::from_iter(kept.iter().map(|&at| indices[at] as usize));
            assert_same(
                &Vec::from_iter(kept.iter().map(|&at| got[at])),
                &picked(&order[..kept.len()]),
            );
            assert_same(&picked(&ours), &picked(&order[..kept.len()]));
            assert!(!stable || ours == order[..kept.len()]);
            ours.sort_unstable();
            assert!(ours.windows(2).all(|pair| pair[0] != pair[1]));
        }
    }
}

#[test]
fn a_payload_goes_with_its_keys_and_zeros_tie() {
    let mut graph = graph();
    let x = vector(&mut graph, F32, &[0.0, 2.0, -0.0, -1.0, 0.0]);
    let payload = vector(&mut graph, F16, &[0.5, 9.0, 0.75, 7.0, 0.25]);
    let [_, carried] =
        TopK::new(x, 5u64).largest(false).payload(payload).add_to(&mut graph).unwrap();
    assert_eq!((carried.dtype(), run(graph, &carried).0), (F16, vec![7.0, 0.25, 0.5, 0.75, 9.0]));
}

#[test]
fn a_few_of_many_are_found_sooner_than_all_are_sorted() {
    let cycles = |k: u64| {
        let mut graph = Graph::new(Machine::default());
        let x = graph.tensor("x", F32, &[8, 30_000]).unwrap();
        TopK::new(x, k).add_to(&mut graph).unwrap();
        Simulator::new().estimate(graph).unwrap().timing.total.0
    };
    assert!(3 * cycles(4) < cycles(30_000));
}

#[test]
fn random_running_sums_agree_with_a_plain_loop() {
    for seed in 0..200 {
        let dice = &mut Dice::new(seed);
        let (mut graph, (shape, dim, lines)) = (Graph::new(dice.machine()), sequences(dice));
        let (dtype, exclusive, reverse) =
            (dice.pick(&[F32, F16, I32, U32, I8]), dice.one_in(2), dice.one_in(2));
        let (x, mut wanted) = random(dice, &mut graph, dtype, &shape);
        let sum = Cumsum::new(&x).dim(dim as i64).exclusive(exclusive).reverse(reverse);
        let sum = sum.out(any_out(dice, &mut graph, &x));
        let y = sum.add_to(&mut graph).unwrap();
        for mut line in lines {
            if reverse {
                line.reverse();
            }
            let mut total = 0.0;
            for at in line {
                let before = total;
                total += wanted[at];
                wanted[at] = if exclusive { before } else { total };
            }
        }
        let wrapped =
            wanted.iter().map(|&x| if dtype == I8 { f64::from(x as i64 as i8) } else { x });
        let (got, report) = run(graph, &y);
        assert_eq!(got, rounded(dtype, wrapped), "seed {seed}");
        assert!(
            report.warnings.iter().all(|x| x.code == Code::SubwordWrite),
            "{}",
            report.warnings
        );
    }
}

#[test]
fn a_long_running_sum_uses_the_whole_chip() {
    let (mut graph, dice) = (Graph::new(Machine::default()), &mut Dice::new(1));
    let terms = rounded(F32, (0..1_200_007).map(|_| dice.between(0.0, 1.0)));
    let x = vector(&mut graph, F32, &terms);
    let y = Cumsum::new(x).add_to(&mut graph).unwrap();
    let (got, report) = run(graph, &y);
    let wanted = Vec::from_iter(
        terms.iter().scan(0.0, |sum, term| Some(*sum + term).inspect(|x| *sum = *x)),
    );
    assert_close(&got, &wanted, |at| 2e-6 * wanted[at], &"sums");
    assert_quiet(&report, &Out::NEW);
    // One worker would take 12 cycles a term.
    assert!(report.timing.total.0 < terms.len() as u64 / 50, "{}", report.timing.total);
}

#[test]
fn integers_wrap_round_and_nothing_is_no_work() {
    let mut graph = graph();
    let x = vector(&mut graph, I32, &[i32::MAX.into(), 1.0, -1.0]);
    let none = given(&mut graph, F32, &[3, 0], &[]);
    for dim in [0, 1] {
        assert_eq!(Sort::new(&none).dim(dim).add_to(&mut graph).unwrap().shape(), [3, 0]);
        assert_eq!(Cumsum::new(&none).dim(dim).add_to(&mut graph).unwrap().shape(), [3, 0]);
    }
    assert_eq!(TopK::new(&x, 0u64).add_to(&mut graph).unwrap()[1].shape(), [0]);
    let y = Cumsum::new(x).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &y).0, [i32::MAX, i32::MIN, i32::MAX].map(f64::from));
}

#[test]
fn mistakes_blame_their_key() {
    let mut graph = graph();
    let mut new = |dtype: DType, shape: &[u64]| graph.tensor("t", dtype, shape).unwrap();
    let (x, flags, scalar, huge) =
        (new(F32, &[4]), new(Bool, &[3]), new(F32, &[]), new(F32, &[1 << 31]));
    let mut top = |top: TopK| blamed(top.add_to(&mut graph).map(|[values, _]| values));
    assert_eq!(top(TopK::new(&x, 5u64)), (Code::BadValue, "k".into()));
    assert_eq!(top(TopK::new(&x, 2u64).payload(flags.clone())), (Code::BadShape, "payload".into()));
    assert_eq!(
        top(TopK::new(&x, 4u64).out([Out::NEW, (&x).into()])),
        (Code::BadType, "out.1".into())
    );
    assert_eq!(blamed(Sort::new(scalar).add_to(&mut graph)).1, "dim");
    assert_eq!(blamed(Sort::new(huge).add_to(&mut graph)), (Code::Limit, "in".into()));
    assert_eq!(blamed(Cumsum::new(flags).add_to(&mut graph)), (Code::BadType, "in".into()));
}

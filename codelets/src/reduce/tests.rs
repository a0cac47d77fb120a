//! The values of every reducing worker vertex.

use ipusim_vertex::DType::{self, Bool, F16, F32, I32};
use ipusim_vertex::{Codelet, Harness};

use super::*;
use crate::testing::{Random, assert_near, elements};

const KINDS: [VertexKind; 5] = [
    VertexKind::Continuous,
    VertexKind::ScalarSingle,
    VertexKind::Strided,
    VertexKind::ScalarRegions,
    VertexKind::General,
];

fn codelet(kind: VertexKind, spec: Spec) -> Box<dyn Codelet> {
    match kind {
        VertexKind::Continuous => Box::new(ReduceContinuous(spec)),
        VertexKind::ScalarSingle => Box::new(ReduceScalarSingle(spec)),
        VertexKind::Strided => Box::new(ReduceStrided(spec)),
        VertexKind::ScalarRegions => Box::new(ReduceScalarRegions(spec)),
        VertexKind::General => Box::new(Reduce(spec)),
    }
}

/// Lays equal `columns` out as a kind of vertex wants them.
fn connect<'a>(
    harness: Harness<'a>,
    kind: VertexKind,
    input: DType,
    columns: &[Vec<f64>],
    gap: usize,
) -> Harness<'a> {
    let rows = columns.first().map_or(0, Vec::len);
    let row = |row: usize| columns.iter().map(|column| column[row]).collect::<Vec<_>>();
    let rows_in = |range: std::ops::Range<usize>| range.map(row).collect::<Vec<_>>();
    match kind {
        VertexKind::Continuous | VertexKind::ScalarSingle => {
            harness.elements("partials", elements(input, &columns.concat()))
        }
        VertexKind::Strided => harness
            .elements("partials", elements(input, &rows_in(0..rows).join(&vec![f64::NAN; gap][..])))
            .state("rows", &[rows as u32])
            .state("stride", &[(columns.len() + gap) as u32]),
        VertexKind::ScalarRegions | VertexKind::General => harness
            .elements("partials", elements(input, &rows_in(0..rows / 3).concat()))
            .elements("partials", elements(input, &rows_in(rows / 3..rows).concat()))
            .state("pieces", &[2u32]),
    }
}

fn in_f64(spec: Spec, values: &[f64], scale: Option<f32>, old: f64) -> f64 {
    let values = values.iter().copied();
    let identity = spec.operation.identity(spec.input);
    let result = match spec.operation {
        Operation::Add => values.sum(),
        Operation::SquareAdd => values.map(|x| x * x).sum(),
        Operation::LogAdd => {
            let sum = values.map(f64::exp).sum::<f64>() * scale.map_or(1.0, |s| f64::from(s).exp());
            return (sum + if spec.update { old.exp() } else { 0.0 }).ln();
        }
        Operation::Mul => values.product(),
        Operation::Min | Operation::LogicalAnd => values.fold(identity, f64::min),
        Operation::Max | Operation::LogicalOr => values.fold(identity, f64::max),
    };
    let scaled = result * scale.map_or(1.0, f64::from);
    (if spec.input.is_float() { scaled } else { scaled.trunc() })
        + if spec.update { old } else { 0.0 }
}

#[test]
fn every_vertex_agrees_with_f64() {
    let (mut random, mut cases) = (Random::new(5), 0);
    while cases < 600 {
        let (kind, operation) = (random.pick(&KINDS), random.pick(&Operation::ALL));
        let (input, output) = (random.pick(operation.types()), random.pick(operation.types()));
        let spec = Spec { operation, input, output, update: random.pick(&[false, true]) };
        if spec.supports(kind).is_err() {
            continue;
        }
        cases += 1;
        let outputs = match kind {
            VertexKind::ScalarSingle | VertexKind::ScalarRegions => 1,
            VertexKind::Strided => random.size() / 4 * 4,
            _ => random.size(),
        };
        let few = outputs > 20 || operation == Operation::Mul || input == Bool;
        let rows = if few { random.below(7) } else { random.size() };
        let columns: Vec<_> = (0..outputs)
            .map(|_| random.elements(input, rows, -3.0, 3.0).as_vector().to_f64())
            .collect();
        let old = random.elements(output, outputs, -3.0, 3.0);
        let scales = operation.scales_and_updates() && kind != VertexKind::ScalarSingle;
        let scale = random.pick(&[None, Some(0.75f32)]).filter(|_| scales);
        let olds = old.as_vector().to_f64();
        let wanted: Vec<_> =
            columns.iter().zip(olds).map(|(c, old)| in_f64(spec, c, scale, old)).collect();

        let codelet = codelet(kind, spec);
        let harness = Harness::new(&*codelet).elements("out", old);
        let harness = connect(harness, kind, input, &columns, random.pick(&[0, 4, 200]));
        let mut harness = scale.iter().fold(harness, |h, &scale| h.vector("scale", &[scale]));
        harness.run().unwrap();
        assert!(harness.cycles() > Some(0));
        let slack = if operation == Operation::Mul { 2e-4 } else { 1e-5 * (1 + rows) as f64 };
        assert_near(&harness.get("out", 0).to_f64(), &wanted, output, slack);
    }
}

fn reduce_one(
    kind: VertexKind,
    operation: Operation,
    input: DType,
    values: &[f64],
    narrow: bool,
) -> f64 {
    let output = if input.is_float() { F32 } else { input };
    let codelet = codelet(kind, Spec { operation, input, output, update: false });
    let harness = Harness::new(&*codelet).zeros("out", 1).state("f16_accumulator", &[narrow]);
    let mut harness = connect(harness, kind, input, &[values.to_vec()], 0);
    assert_eq!(harness.run().unwrap().expects_non_finite, values.is_empty());
    harness.get("out", 0).to_f64()[0]
}

#[test]
fn a_run_is_summed_in_the_lanes_of_the_accumulators() {
    let mut random = Random::new(6);
    for (input, width) in [(F16, 8), (F32, 4)] {
        for _ in 0..20 {
            let len = random.size();
            let values = random.elements(input, len, -9.0, 9.0).as_vector().to_f64();
            let mut lanes = vec![0f32; width];
            values.iter().enumerate().for_each(|(i, &x)| lanes[i % width] += x as f32 * x as f32);
            let got =
                reduce_one(VertexKind::Continuous, Operation::SquareAdd, input, &values, false);
            assert_eq!(got, f64::from(lanes.iter().sum::<f32>()));
        }
    }
}

#[test]
fn an_f16_accumulator_stops_counting_at_2048() {
    let sum = |narrow| reduce_one(VertexKind::General, Operation::Add, F16, &[1.0; 3000], narrow);
    assert_eq!([sum(false), sum(true)], [3000.0, 2048.0]);
}

#[test]
fn a_nan_anywhere_wins_min_and_max() {
    for kind in [VertexKind::Continuous, VertexKind::General] {
        for (place, operation) in (0..11).flat_map(|i| [(i, Operation::Min), (i, Operation::Max)]) {
            let mut values = [1.0; 11];
            values[place] = f64::NAN;
            assert!(reduce_one(kind, operation, F16, &values, false).is_nan());
        }
    }
}

#[test]
fn integers_are_exact_and_wrap_round() {
    let sum = |values| reduce_one(VertexKind::ScalarSingle, Operation::Add, I32, values, false);
    assert_eq!(sum(&[16_777_217.0, 2.0]), 16_777_219.0);
    assert_eq!(sum(&[2_147_483_647.0, 1.0]), -2_147_483_648.0);
}

#[test]
fn nothing_gives_the_identity() {
    let max = |dtype| reduce_one(VertexKind::General, Operation::Max, dtype, &[], false);
    assert_eq!([max(F16), max(I32)], [f64::NEG_INFINITY, i32::MIN.into()]);
}

#[test]
fn arguments_that_the_device_lacks_are_refused() {
    let refusal = |family: Family, given: [&str; 4]| family.member(&given).err().unwrap();
    let general = || general::families()[0].clone();
    assert!(general().member(&["Square_Add", "HALF", "float", "True"]).is_ok());
    assert_eq!(refusal(general(), ["max", "f32", "f32", "true"]), "`max` cannot update its output");
    assert!(refusal(general(), ["add", "i32", "f32", "false"]).contains("cannot take i32 to f32"));
    assert!(refusal(strided::family(), ["mul", "f32", "f32", "false"]).ends_with("use `Reduce`"));
}

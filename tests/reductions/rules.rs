//! The corner cases of `reduce`, and how it is laid over the machine.

use ipusim::ops::{Accumulate, Op, Operation, Reduce, ReduceMany, Scale};
use ipusim::{Code, DType, Graph, Init, Machine, Map, Report, Simulator, StepKind, Tensor, TileId};
use ipusim_graph::internal::*;

use crate::run;
use crate::support::{iota, small_machine};

fn linear(graph: &mut Graph, dtype: DType, shape: &[u64]) -> Tensor {
    iota(graph, "x", dtype, shape, Map::LINEAR)
}

fn filled(graph: &mut Graph, dtype: DType, shape: &[u64], value: f64) -> Tensor {
    let tensor = linear(graph, dtype, shape);
    graph.init(&tensor, Init::Fill(value)).unwrap();
    tensor
}

fn rows_on_tiles(graph: &mut Graph, dtype: DType, shape: [u64; 2]) -> Tensor {
    iota(graph, "x", dtype, &shape, Map::Linear { grain: Some(shape[1]), min_per_tile: Some(1) })
}

fn exchanges(report: &Report) -> Vec<u64> {
    report
        .timing
        .steps
        .iter()
        .filter(|step| step.kind == StepKind::Exchange)
        .map(|step| step.bytes.unwrap().0)
        .collect()
}

fn codes(report: &Report) -> Vec<Code> {
    report.warnings.iter().map(|warning| warning.code).collect()
}

#[test]
fn mistakes_blame_their_keys() {
    let mut graph = Graph::new(small_machine(4));
    let [x, half, int, byte] = [DType::F32, DType::F16, DType::I32, DType::U8]
        .map(|dtype| linear(&mut graph, dtype, &[4, 6]));
    let (y, empty) =
        (linear(&mut graph, DType::F32, &[6]), linear(&mut graph, DType::F32, &[0, 6]));
    let reduce = |x: &Tensor| Reduce::new(x, [0]);
    let cases = [
        (Reduce::new(&x, [0, 2]), Code::BadValue, "dims.1"),
        (Reduce::new(&x, [-3]), Code::BadValue, "dims.0"),
        (Reduce::new(&x, [1]).out(&y), Code::BadShape, "out"),
        (reduce(&x).out(&y).dtype(DType::F16), Code::BadType, "out"),
        (reduce(&byte), Code::BadType, "in"),
        (reduce(&int).operation(Operation::LogAdd), Code::BadType, "in"),
        (reduce(&x).operation(Operation::LogicalOr), Code::BadType, "in"),
        (reduce(&int).dtype(DType::F32), Code::BadType, "type"),
        (reduce(&x).operation(Operation::Max).scale(Scale::Number(2.0)), Code::BadValue, "scale"),
        (reduce(&x).operation(Operation::Mul).out(&y).update(true), Code::BadValue, "update"),
        (reduce(&x).update(true), Code::BadValue, "update"),
        (
            reduce(&x).scale(Scale::Tensor(half.index(0, 0).unwrap().index(0, 0).unwrap())),
            Code::BadType,
            "scale",
        ),
        (reduce(&empty).operation(Operation::LogAdd), Code::BadValue, "in"),
        (reduce(&x.slice(0, ..1).unwrap()).operation(Operation::LogAdd), Code::BadValue, "dims"),
        (
            reduce(&x).accumulate(Accumulate::new().in_vertex(DType::I32)),
            Code::BadType,
            "accumulate.in_vertex",
        ),
    ];
    for (reduce, code, key) in cases {
        let error = reduce.add_to(&mut graph).unwrap_err();
        assert_eq!((error.code, error.key.as_deref()), (code, Some(key)), "{error}");
    }
    let error = ReduceMany::new([reduce(&x), reduce(&byte)]).add_to(&mut graph).unwrap_err();
    assert_eq!(error.key.as_deref(), Some("reductions.1.in"));
}

#[test]
fn nothing_reduces_to_the_identity_and_updates_nothing() {
    use {DType::*, Operation::*};
    let mut graph = Graph::new(small_machine(4));
    let cases = [
        (Add, F16, 0.0),
        (SquareAdd, I32, 0.0),
        (Mul, F32, 1.0),
        (Min, F16, f64::INFINITY),
        (Max, F32, f64::NEG_INFINITY),
        (Min, I32, i32::MAX.into()),
        (Max, I32, i32::MIN.into()),
        (LogicalAnd, Bool, 1.0),
        (LogicalOr, Bool, 0.0),
    ];
    let mut outs = Vec::new();
    for (operation, dtype, _) in cases {
        outs.push(
            Reduce::new(linear(&mut graph, dtype, &[0, 3]), [0])
                .operation(operation)
                .add_to(&mut graph)
                .unwrap(),
        );
    }
    let (x, y) = (linear(&mut graph, F32, &[0, 3]), filled(&mut graph, F32, &[1, 3, 1], 7.0));
    outs.push(Reduce::new(&x, [0]).out(&y).update(true).add_to(&mut graph).unwrap());
    outs.push(Reduce::new(&x, [1]).add_to(&mut graph).unwrap());
    let (values, report) = run(graph, &outs);
    let expected =
        cases.iter().map(|&(.., identity)| vec![identity; 3]).chain([vec![7.0; 3], vec![]]);
    assert_eq!(values, expected.collect::<Vec<_>>());
    assert_eq!((report.timing.steps.len(), codes(&report)), (1 + cases.len(), vec![]));
}

#[test]
fn dimensions_of_one_need_no_reduction_and_square_in_f32() {
    let mut graph = Graph::new(small_machine(4));
    let x = filled(&mut graph, DType::F16, &[1, 5], 300.0);
    let squares = Reduce::new(&x, [0])
        .operation(Operation::SquareAdd)
        .scale(Scale::Number(0.125))
        .add_to(&mut graph)
        .unwrap();
    let cast = Reduce::new(&x, [0]).dtype(DType::F32).add_to(&mut graph).unwrap();
    let (values, report) = run(graph, &[squares, cast]);
    assert_eq!(values, [[11_248.0; 5], [300.0; 5]]);
    assert!(
        report
            .timing
            .steps
            .iter()
            .flat_map(|step| step.codelets.keys())
            .all(|name| !name.starts_with("Reduce"))
    );
}

#[test]
fn a_scaled_integer_keeps_all_its_bits() {
    let mut graph = Graph::new(small_machine(4));
    let x = filled(&mut graph, DType::I32, &[1, 2], 16_777_217.0);
    let y = Reduce::new(x, [0]).scale(Scale::Number(3.0)).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &[y]).0, [[50_331_651.0; 2]]);
}

#[test]
fn log_add_does_not_overflow() {
    let mut graph = Graph::new(small_machine(7));
    let y = Reduce::new(filled(&mut graph, DType::F32, &[1000], 5000.0), [0])
        .operation(Operation::LogAdd)
        .add_to(&mut graph)
        .unwrap();
    assert!((run(graph, &[y]).0[0][0] - 5000.0 - 1000f64.ln()).abs() < 0.05);
}

#[test]
fn accumulator_types_change_the_values_and_the_bytes() {
    let sum = |tiles, output, accumulate| {
        let mut graph = Graph::new(small_machine(tiles));
        let x = filled(&mut graph, DType::F16, &[30_000, 8], 1.0);
        let y =
            Reduce::new(x, [0]).dtype(output).accumulate(accumulate).add_to(&mut graph).unwrap();
        let (values, report) = run(graph, &[y]);
        (values[0][0], exchanges(&report).iter().sum::<u64>(), codes(&report))
    };
    let narrow = Accumulate::new().in_vertex(DType::F16);
    assert_eq!(sum(1, DType::F16, Accumulate::new()), (30_000.0, 0, vec![]));
    // Each of six workers stalls at 2048, where adding 1 no longer changes an f16.
    assert_eq!(sum(1, DType::F16, narrow.clone()), (6.0 * 2048.0, 0, vec![]));
    assert_eq!(sum(1, DType::F32, narrow), (30_000.0, 0, vec![Code::AccumulatorIgnored]));
    assert_eq!(sum(16, DType::F16, Accumulate::new()).1, 15 * 8 * 4);
    assert_eq!(sum(16, DType::F16, Accumulate::new().between_tiles(DType::F16)).1, 15 * 8 * 2);
}

#[test]
fn columns_that_span_no_tiles_need_no_exchange_unless_they_make_part_words() {
    let reduce = |dtype, out_exists: bool| {
        let mut graph = Graph::new(small_machine(8));
        let mut reduce = Reduce::new(rows_on_tiles(&mut graph, dtype, [8, 16]), [1]);
        if out_exists {
            reduce = reduce.out(rows_on_tiles(&mut graph, dtype, [8, 1]));
        }
        let y = reduce.add_to(&mut graph).unwrap();
        let tiles = graph.layout_of(&y).blocks().len();
        let (values, report) = run(graph, &[y]);
        assert_eq!(values[0], (0..8).map(|row| f64::from(256 * row + 120)).collect::<Vec<_>>());
        (tiles, exchanges(&report).len(), codes(&report))
    };
    assert_eq!(reduce(DType::F32, false), (8, 0, vec![]));
    assert_eq!(reduce(DType::F16, false), (4, 1, vec![]));
    assert_eq!(reduce(DType::F16, true), (8, 0, vec![Code::SubwordWrite]));
}

#[test]
fn the_order_in_which_tiles_hold_the_columns_costs_nothing() {
    let cycles = |order: [usize; 3], reversed: bool| {
        let mut graph = Graph::new(small_machine(16));
        let mut x = linear(&mut graph, DType::F32, &[64, 24, 16]).transpose(&order).unwrap();
        if reversed {
            x = x.slice(2, ipusim::Slice::new(None, None, -1)).unwrap();
        }
        let y = Reduce::new(x, [0]).add_to(&mut graph).unwrap();
        run(graph, &[y]).1.timing.total
    };
    assert_eq!([cycles([0, 2, 1], false), cycles([0, 1, 2], true)], [cycles([0, 1, 2], false); 2]);
}

/// PopLibs' rules give these tiles and bytes for the first reduction of ResNet-50.
#[test]
fn a_long_reduction_takes_stages_while_they_pay() {
    let mut graph = Graph::new(Machine::named("gc2").unwrap());
    Reduce::new(linear(&mut graph, DType::F16, &[25_088, 8]), [0]).add_to(&mut graph).unwrap();
    let steps = Simulator::new().estimate(graph).unwrap().timing.steps;
    let compute = steps
        .iter()
        .filter(|step| step.kind == StepKind::Compute && !step.name.ends_with("/copy_in"))
        .map(|step| (step.name.as_str(), step.tiles));
    let expected = [
        ("reduce/on_tile", 1195),
        ("reduce/stage1", 142),
        ("reduce/stage2", 8),
        ("reduce/final", 1),
    ];
    assert_eq!(compute.collect::<Vec<_>>(), expected);
}

#[test]
fn the_first_stage_is_skipped_when_no_tile_has_two_of_a_column() {
    let mut graph = Graph::new(small_machine(8));
    let y = Reduce::new(rows_on_tiles(&mut graph, DType::F32, [8, 4]), [0])
        .operation(Operation::SquareAdd)
        .add_to(&mut graph)
        .unwrap();
    let (values, report) = run(graph, &[y]);
    assert_eq!(values[0][0], (0..8).map(|row| f64::from(16 * row * row)).sum::<f64>());
    assert!(report.timing.steps[1..].iter().all(|step| step.name.starts_with("reduce/final")));
}

#[test]
fn many_reductions_share_supersteps_and_start_on_different_tiles() {
    let build = |together: bool| {
        let mut graph = Graph::new(small_machine(600));
        let reductions: Vec<Reduce> = (0..4)
            .map(|index| Reduce::new(linear(&mut graph, DType::F32, &[6000 + index, 4]), [0]))
            .collect();
        match together {
            true => drop(ReduceMany::new(reductions).add_to(&mut graph).unwrap()),
            false => reductions.iter().for_each(|reduce| drop(reduce.add_to(&mut graph).unwrap())),
        }
        Simulator::new().estimate(graph).unwrap()
    };
    let (together, apart) = (build(true), build(false));
    assert_eq!(4 * exchanges(&together).len(), exchanges(&apart).len());
    assert!(together.timing.total < apart.timing.total);
    let middle = |report: &Report| {
        report
            .timing
            .steps
            .iter()
            .find(|step| step.name.ends_with("stage1") && step.kind == StepKind::Compute)
            .unwrap()
            .tiles
    };
    assert!(middle(&together) > 2 * middle(&apart));
}

#[test]
fn like_reductions_are_joined_and_their_new_outputs_are_linear() {
    let vertices = |second: Operation| {
        let mut graph = Graph::new(small_machine(8));
        let [a, b] =
            [0; 2].map(|_| Reduce::new(rows_on_tiles(&mut graph, DType::F32, [8, 2]), [0]));
        let outs = ReduceMany::new([a, b.operation(second)]).add_to(&mut graph).unwrap();
        assert!(outs.iter().all(|out| graph.layout_of(out).blocks() == [(TileId(0), 2)]));
        let steps = run(graph, &outs).1.timing.steps;
        steps
            .iter()
            .flat_map(|step| &step.codelets)
            .filter(|(name, _)| name.starts_with("Reduce"))
            .count()
    };
    assert_eq!([vertices(Operation::Add), vertices(Operation::Max)], [1, 2]);
}

#[test]
fn an_output_may_be_part_of_the_input() {
    let mut graph = Graph::new(small_machine(3));
    let x = iota(&mut graph, "x", DType::I32, &[3, 2], Map::Tile(TileId(1)));
    Reduce::new(&x, [0]).out(x.index(0, 1).unwrap()).update(true).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &[x]).0[0], [0.0, 1.0, 8.0, 12.0, 4.0, 5.0]);
}

#[test]
fn intermediates_are_alive_only_during_their_reduction() {
    let peak = |reductions: u32| {
        let mut graph = Graph::new(small_machine(16));
        let (x, y) =
            (linear(&mut graph, DType::F32, &[4000, 33]), linear(&mut graph, DType::F32, &[33]));
        let body = graph
            .block(|graph| {
                (0..reductions)
                    .try_for_each(|_| Reduce::new(&x, [0]).out(&y).add_to(graph).map(drop))
            })
            .unwrap();
        graph.repeat(3, body).unwrap();
        run(graph, &[y]).1.memory.by_category["tensors"]
    };
    assert_eq!(peak(5), peak(1));
}

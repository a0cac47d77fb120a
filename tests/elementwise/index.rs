use ipusim::DType::{self, Bool, F16, F32, I8, I16, I32, U32};
use ipusim::ops::{
    Combine, DynamicSlice, DynamicUpdate, Gather, Minimise, Op, Out, Scale, Scatter, ScatterAdd,
};
use ipusim::{Code, Diagnostic, Graph, Init, Machine, Map, Report, Simulator, Tensor};

use crate::support::{Dice, iota, small_machine};
use crate::{assert_quiet, blamed, exchanged_bytes, given, graph, random, run, vector};

/// A random table, the dimension that is indexed, and the rows that are picked along it.
struct Case {
    graph: Graph,
    table: Tensor,
    values: Vec<f64>,
    dim: i64,
    /// The indices, or the offset.
    indices: Tensor,
    picked_shape: Vec<u64>,
    /// For each element that is picked, its place in the table.
    places: Vec<usize>,
    count: u64,
}

fn case(dice: &mut Dice, types: &[DType], is_slice: bool) -> Case {
    let mut graph = Graph::new(dice.machine());
    let (mut shape, dtype) = (dice.shape(1, 3), dice.pick(types));
    let dim = dice.below(shape.len() as u64) as usize;
    if shape.iter().product::<u64>() / shape[dim] <= 12 && dice.one_in(2) {
        shape[dim] = 900;
    }
    let (table, values) = random(dice, &mut graph, dtype, &shape);
    let (len, index_type) = (shape[dim], dice.pick(&[I32, U32, I16]));
    let (index_shape, rows): (Vec<u64>, Vec<u64>) = if is_slice {
        let size = dice.below(len + 1);
        (vec![size], (dice.below(len - size + 1)..).take(size as usize).collect())
    } else {
        let index_shape = match dice.below(3) {
            0 => dice.shape(0, 1),
            1 if table.len() / len <= 40 => vec![dice.below(300)],
            _ => vec![2, dice.below(4)],
        };
        let rows = (0..index_shape.iter().product()).map(|_| dice.below(len)).collect();
        (index_shape, rows)
    };
    let indices = if is_slice {
        dice.tensor(
            &mut graph,
            "offset",
            index_type,
            &[],
            &[rows.first().map_or(0.0, |&row| row as f64)],
        )
    } else {
        let from_end = |&row: &u64| {
            row as f64 - if index_type != U32 && dice.one_in(3) { len as f64 } else { 0.0 }
        };
        let numbers: Vec<f64> = rows.iter().map(from_end).collect();
        dice.tensor(&mut graph, "indices", index_type, &index_shape, &numbers)
    };
    let (before, after): (u64, u64) =
        (shape[..dim].iter().product(), shape[dim + 1..].iter().product());
    let starts =
        (0..before).flat_map(|outer| rows.iter().map(move |row| (outer * len + row) * after));
    Case {
        places: starts.flat_map(|start| start as usize..(start + after) as usize).collect(),
        picked_shape: [&shape[..dim], &index_shape, &shape[dim + 1..]].concat(),
        dim: dim as i64 - if dice.one_in(3) { shape.len() as i64 } else { 0 },
        count: rows.len() as u64,
        graph,
        table,
        values,
        indices,
    }
}

/// Values for `available_memory` and `minimise`, which between them bring out every kind of plan.
fn steering(dice: &mut Dice) -> (f64, Minimise) {
    (dice.pick(&[0.6, 0.001, 0.0001]), dice.pick(&[Minimise::Cycles, Minimise::Memory]))
}

/// How many plans cut the lookups, the rows and the columns, and take rounds.
#[derive(Debug, Default)]
struct Seen([u32; 4]);

impl Seen {
    fn note(&mut self, report: &Report) {
        for plan in report.timing.steps.iter().filter_map(|step| step.plan.as_ref()) {
            let is_cut = |axis| {
                !plan.replace(';', ",").split([':', ',']).any(|part| part == format!(" {axis} 1"))
            };
            let kinds =
                [is_cut("lookups"), is_cut("rows"), is_cut("columns"), plan.contains("serial")];
            self.0.iter_mut().zip(kinds).for_each(|(count, is_so)| *count += u32::from(is_so));
        }
    }

    fn assert_all(&self) {
        assert!(self.0.iter().all(|count| (5..390).contains(count)), "{self:?}");
    }
}

#[test]
fn random_gathers_and_slices_agree_with_a_plain_loop() {
    let mut seen = Seen::default();
    for seed in 0..400 {
        let (dice, is_slice) = (&mut Dice::new(seed), seed % 2 == 0);
        let Case { mut graph, table, values, dim, indices, picked_shape, places, count } =
            case(dice, &[F32, F16, I8, Bool], is_slice);
        let exists = dice.one_in(3) && count > 0;
        let out = if exists {
            random(dice, &mut graph, table.dtype(), &picked_shape).0.into()
        } else {
            Out::NEW
        };
        let (memory, minimise) = steering(dice);
        let y = match is_slice {
            true => DynamicSlice::new([table, indices], count)
                .dim(dim)
                .out(out.clone())
                .add_to(&mut graph),
            false => Gather::new([table, indices])
                .dim(dim)
                .available_memory(memory)
                .minimise(minimise)
                .out(out.clone())
                .add_to(&mut graph),
        };
        let y = y.unwrap();
        assert_eq!(y.shape(), picked_shape);
        let (got, report) = run(graph, &y);
        assert_eq!(got, Vec::from_iter(places.iter().map(|&place| values[place])), "seed {seed}");
        assert_quiet(&report, &out);
        seen.note(&report);
    }
    seen.assert_all();
}

#[test]
fn random_scatters_and_updates_agree_with_a_plain_loop() {
    let mut seen = Seen::default();
    for seed in 0..400 {
        let (dice, is_slice) = (&mut Dice::new(seed), seed % 2 == 0);
        let types: &[DType] = if is_slice { &[F32, F16, I8, Bool] } else { &[F32, F16, I32] };
        let Case { mut graph, table, mut values, dim, indices, picked_shape, places, .. } =
            case(dice, types, is_slice);
        let (updates, news) = random(dice, &mut graph, table.dtype(), &picked_shape);
        let two = Scale::Tensor(given(&mut graph, F32, &[], &[2.0]));
        let (scale, factor) =
            dice.pick(&[(None, 1.0), (Some(Scale::Number(-1.0)), -1.0), (Some(two), 2.0)]);
        let (memory, minimise) = steering(dice);
        let y = match is_slice {
            true => DynamicUpdate::new([updates, indices], table).dim(dim).add_to(&mut graph),
            false => ScatterAdd::new([updates, indices], table)
                .dim(dim)
                .available_memory(memory)
                .minimise(minimise)
                .scale(scale)
                .add_to(&mut graph),
        };
        for (place, new) in places.into_iter().zip(news) {
            values[place] = if is_slice { new } else { values[place] + factor * new };
        }
        let (got, report) = run(graph, &y.unwrap());
        assert_eq!(got, values, "seed {seed}");
        seen.note(&report);
    }
    seen.assert_all();
}

#[test]
fn random_scatters_take_their_updates_in_order() {
    type Rule = fn(f64, f64) -> f64;
    let rules: [(Combine, Rule, &[DType]); 4] = [
        (Combine::Replace, |_, new| new, &[F32, F16, I8, Bool]),
        (Combine::Mul, |old, new| (old as i32).wrapping_mul(new as i32).into(), &[I32, Bool]),
        (Combine::Min, f64::min, &[F32, F16, I8, Bool]),
        (Combine::Max, f64::max, &[F32, F16, I8, Bool]),
    ];
    for seed in 0..200 {
        let (dice, (operation, rule, types)) = (&mut Dice::new(seed), rules[seed as usize % 4]);
        let Case { mut graph, table, mut values, dim, indices, picked_shape, places, .. } =
            case(dice, types, false);
        let (updates, news) = random(dice, &mut graph, table.dtype(), &picked_shape);
        let (memory, minimise) = steering(dice);
        let scatter = Scatter::new([updates, indices], table).dim(dim).operation(operation);
        let y = scatter.available_memory(memory).minimise(minimise).add_to(&mut graph).unwrap();
        for (place, new) in places.into_iter().zip(news) {
            values[place] = rule(values[place], new);
        }
        assert_eq!(run(graph, &y).0, values, "seed {seed}");
    }
}

type Step = fn(&mut Graph, Tensor, Tensor) -> Result<Tensor, Diagnostic>;

/// Each op, on one row of a table of 64 columns.
const STEPS: [Step; 4] = [
    |graph, table, index| Gather::new([table, index]).add_to(graph),
    |graph, table, index| DynamicSlice::new([table, index], 1u64).add_to(graph),
    |graph, table, index| {
        ScatterAdd::new([given(graph, F32, &[1, 64], &[1.0; 64]), index], table).add_to(graph)
    },
    |graph, table, index| {
        DynamicUpdate::new([given(graph, F32, &[1, 64], &[1.0; 64]), index], table).add_to(graph)
    },
];

fn with_index(step: Step, index: f64) -> Graph {
    let mut graph = graph();
    let (table, index) = (
        iota(&mut graph, "table", F32, &[100, 64], Map::LINEAR),
        vector(&mut graph, I32, &[index]),
    );
    let y = step(&mut graph, table, index).unwrap();
    graph.output("y", &y).unwrap();
    graph
}

#[test]
fn cycles_never_depend_on_the_indices() {
    for step in STEPS {
        let estimate = Simulator::new().estimate(with_index(step, 0.0)).unwrap().timing;
        assert!(estimate.steps.iter().any(|step| !step.codelets.is_empty() && step.tiles > 1));
        assert_eq!(Simulator::new().run(with_index(step, 99.0)).unwrap().timing, estimate);
    }
}

#[test]
fn an_index_outside_the_table_fails_the_run() {
    for (step, index) in STEPS.into_iter().flat_map(|step| [(step, 100.0), (step, -101.0)]) {
        let failure = Simulator::new().run(with_index(step, index)).unwrap_err();
        assert_eq!(failure.diagnostics[0].code, Code::IndexOutOfRange);
    }
}

#[test]
fn repeated_indices_all_count_even_when_they_fill_a_tile_many_times() {
    let mut graph = Graph::new(small_machine(61).with("bytes_per_tile", 32_768).unwrap());
    let (ones, counts) =
        (vector(&mut graph, I32, &[1.0; 30_000]), vector(&mut graph, I32, &[0.0; 3]));
    let indices =
        vector(&mut graph, I32, &Vec::from_iter((0..30_000).map(|i| f64::from(i % 4 % 3))));
    ScatterAdd::new([ones, indices], &counts).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &counts).0, [15_000.0, 7500.0, 7500.0]);
}

#[test]
fn a_table_may_be_its_own_output_and_indices() {
    let mut graph = graph();
    let x = vector(&mut graph, I32, &Vec::from_iter((0..300).map(|i| f64::from((i + 1) % 300))));
    Gather::new([x.clone(), x.clone()]).out(&x).add_to(&mut graph).unwrap();
    ScatterAdd::new([x.clone(), x.clone()], &x).add_to(&mut graph).unwrap();
    assert_eq!(run(graph, &x).0, Vec::from_iter((0..300).map(|i| f64::from((i + 2) % 300 + i))));
}

#[test]
fn an_embedding_is_laid_out_once_and_never_moves() {
    let mut graph = Graph::new(Machine::default());
    let table = graph.tensor("table", F16, &[30_522, 768]).unwrap();
    let indices = graph.tensor("indices", I32, &[128]).unwrap();
    graph.init(&table, Init::Fill(1.0)).unwrap();
    let rows = Gather::new([table.clone(), indices.clone()]).add_to(&mut graph).unwrap();
    ScatterAdd::new([rows, indices.clone()], &table).add_to(&mut graph).unwrap();
    Gather::new([table.clone(), indices]).add_to(&mut graph).unwrap();
    let report = Simulator::new().estimate(graph).unwrap();
    assert!(exchanged_bytes(&report) < table.len() / 2);
    assert!(report.memory.max_tile_bytes.0 < 2 * 2 * table.len() / 1472);
}

#[test]
fn a_tensor_whose_rows_lie_alike_is_sliced_and_updated_where_it_is() {
    let mut graph = Graph::new(small_machine(16));
    let [whole, slice] = [5, 1].map(|rows| {
        let stored = iota(&mut graph, "t", F32, &[16, rows, 40], Map::LINEAR);
        stored.transpose(&[1, 0, 2]).unwrap()
    });
    let offset = vector(&mut graph, U32, &[3.0]);
    DynamicSlice::new([whole.clone(), offset.clone()], 1u64)
        .out(&slice)
        .add_to(&mut graph)
        .unwrap();
    DynamicUpdate::new([slice.clone(), offset], &whole).add_to(&mut graph).unwrap();
    let (got, report) = run(graph, &slice);
    assert_eq!(got, Vec::from_iter((0..640).map(|i| f64::from(i / 40 * 200 + 120 + i % 40))));
    assert_eq!(exchanged_bytes(&report), 2 * 15 * 4);
    assert!(report.timing.steps.iter().all(|step| !step.name.contains("copy")));
}

#[test]
fn many_lookups_are_shared_among_the_tiles() {
    let cycles = |tiles| {
        let mut graph = Graph::new(small_machine(tiles));
        let [updates, table] = [4096, 64].map(|rows| graph.tensor("t", F32, &[rows, 16]).unwrap());
        let indices = graph.tensor("indices", I32, &[4096]).unwrap();
        ScatterAdd::new([updates, indices], table).add_to(&mut graph).unwrap();
        Simulator::new().estimate(graph).unwrap().timing.total.0
    };
    // One tile takes 30 cycles to pass over an index.
    let (few, many) = (cycles(64), cycles(1472));
    assert!(few < 4096 * 30 / 4 && many < few * 2 / 3, "{few}, {many}");
}

#[test]
fn a_lookup_that_cannot_fit_takes_no_rounds() {
    let mut graph = Graph::new(small_machine(64));
    let table = graph.tensor("table", F16, &[1 << 30, 1]).unwrap();
    let indices = graph.tensor("indices", I32, &[1 << 28]).unwrap();
    Gather::new([table, indices]).add_to(&mut graph).unwrap();
    let report = Simulator::new().allow_oom(true).estimate(graph).unwrap();
    let plans = Vec::from_iter(report.timing.steps.into_iter().filter_map(|step| step.plan));
    assert!(matches!(&plans[..], [plan] if !plan.contains("serial")), "{plans:?}");
}

#[test]
fn mistakes_blame_their_key() {
    let mut graph = graph();
    let [table, ints, row] = [(F32, [4, 2]), (I32, [4, 2]), (F32, [1, 3])]
        .map(|(dtype, shape)| graph.tensor("t", dtype, &shape).unwrap());
    let (graph, one) = (&mut graph, ints.index(0, 0).unwrap().index(0, 0).unwrap());
    let pair = |first: &Tensor, second: &Tensor| [first.clone(), second.clone()];
    let refusals = [
        (Gather::new(pair(&table, &table)).add_to(graph), Code::BadType, "in.1"),
        (
            Gather::new(pair(&table, &ints)).available_memory(0.0).add_to(graph),
            Code::BadValue,
            "available_memory",
        ),
        (Gather::new(pair(&table, &ints)).dim(2).add_to(graph), Code::BadValue, "dim"),
        (Gather::new(pair(&table, &ints)).out(&row).add_to(graph), Code::BadShape, "out"),
        (
            Gather::new(pair(&table.slice(0, 0..0).unwrap(), &one)).add_to(graph),
            Code::IndexOutOfRange,
            "in",
        ),
        (DynamicSlice::new(pair(&table, &one), 5u64).add_to(graph), Code::BadValue, "size"),
        (DynamicSlice::new(pair(&table, &ints), 1u64).add_to(graph), Code::BadShape, "in.1"),
        (DynamicUpdate::new(pair(&row, &one), &table).add_to(graph), Code::BadShape, "in.0"),
        (DynamicUpdate::new(pair(&ints, &one), &table).add_to(graph), Code::BadType, "in.0"),
        (ScatterAdd::new(pair(&row, &one), "new").add_to(graph), Code::BadValue, "out"),
    ];
    for (result, code, key) in refusals {
        assert_eq!(blamed(result), (code, key.into()));
    }
}

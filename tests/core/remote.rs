//! Remote buffers.

use ipusim::DType::{F16, F32, I8, I32};
use ipusim::ops::{Index, Op, RemoteLoad, RemoteStore};
use ipusim::{Array, Code, Graph, Init, Map, Simulator, StepKind};

use crate::support::{Dice, array, iota, small_machine};

fn values(array: &Array) -> Vec<f64> {
    array.values().to_f64()
}

#[test]
fn random_copies_agree_with_a_list_of_rows() {
    for seed in 0..100 {
        let dice = &mut Dice::new(seed);
        let (mut graph, dtype) = (Graph::new(dice.machine()), dice.pick(&[F32, F16, I8]));
        let (shape, count) = (dice.shape(0, 2), 1 + dice.below(5) as i64);
        let len = shape.iter().product::<u64>() as usize;
        graph.remote_buffer("b", dtype, &shape, count as u64).unwrap();
        graph.init_remote("b", Init::Fill(-1.0)).unwrap();
        let (mut rows, mut wanted) = (vec![vec![-1.0; len]; count as usize], Vec::new());
        for step in 0..8 {
            let picks = Vec::from_iter(
                (0..1 + dice.below(3)).map(|_| dice.below(2 * count as u64) as i64 - count),
            );
            let numbers = Vec::from_iter(picks.iter().map(|&pick| pick as f64));
            let row = match picks[..] {
                [only] if dice.one_in(2) => Index::from(only),
                _ => Index::from(&dice.tensor(
                    &mut graph,
                    "rows",
                    I32,
                    &[picks.len() as u64],
                    &numbers,
                )),
            };
            let picks = picks.iter().map(|pick| pick.rem_euclid(count) as usize);
            let (data, whole) = (
                Vec::from_iter((0..picks.len() * len).map(|_| dice.below(100) as f64)),
                [row.shape(), &shape].concat(),
            );
            let tensor = dice.tensor(&mut graph, "t", dtype, &whole, &data);
            if dice.one_in(2) {
                RemoteStore::new(tensor, "b").row(row).add_to(&mut graph).unwrap();
                picks.zip(data.chunks(len)).for_each(|(pick, row)| rows[pick] = row.to_vec());
            } else {
                let load = RemoteLoad::new("b").row(row);
                let y = if dice.one_in(2) { load.out(tensor) } else { load }
                    .add_to(&mut graph)
                    .unwrap();
                graph.output(step.to_string(), &y).unwrap();
                wanted.push(array(
                    dtype,
                    &whole,
                    &Vec::from_iter(picks.flat_map(|x| rows[x].clone())),
                ));
            }
        }
        let report = Simulator::new().run(graph).unwrap();
        let got = Vec::from_iter(report.outputs.into_iter().filter_map(|output| output.values));
        assert_eq!(got, wanted, "seed {seed}");
    }
}

#[test]
fn a_copy_costs_what_a_stream_does_and_the_rows_no_tile_memory() {
    let report = |is_remote: bool| {
        let mut graph = Graph::new(small_machine(4));
        let x = iota(&mut graph, "x", F32, &[1000], Map::LINEAR);
        graph.remote_buffer("b", F32, &[1000], 1 << 30).unwrap();
        match is_remote {
            true => RemoteStore::new(&x, "b").row(-1).add_to(&mut graph).unwrap(),
            false => graph.stream_out(&x, "b").unwrap(),
        }
        Simulator::new().run(graph).unwrap()
    };
    let (remote, stream) = (report(true), report(false));
    assert_eq!(remote.timing.cycles, stream.timing.cycles);
    assert_eq!(remote.memory.max_tile_bytes, stream.memory.max_tile_bytes);
    assert_eq!(remote.timing.steps.last().unwrap().kind, StepKind::Host);
}

#[test]
fn the_host_shares_each_replicas_rows_with_the_programs() {
    let mut graph = Graph::replicated(small_machine(2).with("ipus", 2).unwrap(), 2).unwrap();
    graph.remote_buffer("b", I32, &[2], 4).unwrap();
    let at = graph.tensor("at", I32, &[]).unwrap();
    graph.expose("at", &at).unwrap();
    let row = RemoteLoad::new("b").row(&at).add_to(&mut graph).unwrap();
    RemoteStore::new(row, "b").row(3).add_to(&mut graph).unwrap();
    let mut engine = Simulator::new().compile(graph).unwrap().load().unwrap();
    engine.write_remote("b", 0, 0, &Array::new(&[2, 2], &[1, 2, 3, 4]).unwrap()).unwrap();
    let row = Array::new(&[2], &[5, 6]).unwrap();
    engine.write_remote("b", 1, 2, &row).unwrap();

    for (rows, code) in [([1, 1], Code::UninitialisedRead), ([4, 2], Code::IndexOutOfRange)] {
        engine.write(&at, &Array::new(&[2], &rows).unwrap()).unwrap();
        assert_eq!(engine.run("main").unwrap_err().code, code);
    }
    engine.write(&at, &Array::new(&[2], &[1, -2]).unwrap()).unwrap();
    engine.run("main").unwrap();
    assert_eq!(values(&engine.read_remote("b", 0, 3..4).unwrap()), [3.0, 4.0]);
    assert_eq!(values(&engine.read_remote("b", 1, 2..4).unwrap()), [5.0, 6.0, 5.0, 6.0]);

    let refusals = [
        (engine.write_remote("c", 0, 0, &row), Code::UnknownName),
        (engine.write_remote("b", 2, 0, &row), Code::BadValue),
        (engine.write_remote("b", 0, u64::MAX, &row), Code::IndexOutOfRange),
        (engine.write_remote("b", 0, 0, &Array::new(&[3], &[0; 3]).unwrap()), Code::BadShape),
        (engine.write_remote("b", 0, 0, &Array::new(&[2], &[0f32; 2]).unwrap()), Code::BadType),
        (engine.read_remote("b", 0, 2..5).map(drop), Code::IndexOutOfRange),
        (engine.read_remote("b", 0, 0..4).map(drop), Code::UninitialisedRead),
    ];
    refusals.into_iter().for_each(|(result, code)| assert_eq!(result.unwrap_err().code, code));
}

//! What supersteps cost, worked out by hand from the machine's keys.

use ipusim::{
    Code, CodeletRef, Cycles, DType, Graph, Machine, Map, Simulator, StepKind, Tensor, TileId,
    Timing,
};
use ipusim_codelets::stub::Stub;

use crate::support::iota;

fn timing(graph: Graph) -> Timing {
    let timing = Simulator::new().per_tile(true).estimate(graph).unwrap().timing;
    assert_eq!(timing.steps.iter().map(|step| step.cycles).sum::<Cycles>(), timing.total);
    timing
}

/// One vertex of so many worker cycles on each of some tiles.
fn busy(graph: &mut Graph, loads: &[(u32, u64)]) {
    let (mut set, stub) = (graph.new_compute_set("busy"), CodeletRef::new(Stub::new()));
    loads.iter().for_each(|&(tile, cycles)| {
        _ = set.vertex(&stub, TileId(tile)).cycles(cycles).add().unwrap()
    });
    graph.execute(set).unwrap();
}

fn on_tile(graph: &mut Graph, tile: u32, dtype: DType, len: u64) -> Tensor {
    iota(graph, "t", dtype, &[len], Map::Tile(TileId(tile)))
}

/// Vertices on `tiles` that each read `input`.
fn read_on(graph: &mut Graph, input: &Tensor, tiles: impl IntoIterator<Item = u32>) {
    let (mut set, stub) = (graph.new_compute_set("read"), CodeletRef::new(Stub::new()));
    tiles.into_iter().for_each(|tile| {
        _ = set.vertex(&stub, TileId(tile)).connect("in", input).cycles(1).add().unwrap()
    });
    graph.execute(set).unwrap();
}

/// A machine on which every tile is as near as any other.
fn small_machine(tiles: u32) -> Machine {
    let machine = crate::support::small_machine(tiles).with("exchange_island_cycles", 0).unwrap();
    machine.with("exchange_column_cycles", 0).unwrap()
}

fn flowing(timing: &Timing) -> u64 {
    timing.cycles.exchange.0 - Machine::default().exchange_latency_cycles().0
}

/// The sync and the exchange of one word from tile 0 of a GC2.
fn word_to(tiles: impl IntoIterator<Item = u32>) -> [u64; 2] {
    let mut graph = Graph::new(Machine::named("gc2").unwrap());
    let x = on_tile(&mut graph, 0, DType::F32, 1);
    read_on(&mut graph, &x, tiles);
    let steps = timing(graph).steps;
    [steps[1].cycles.0, steps[2].cycles.0]
}

#[test]
fn syncs_and_words_take_longer_the_farther_they_go() {
    // The next tile; two islands up; two columns across; and the far corner, 15 across and 18 up.
    let exchanges = [1, 8, 152, 1215].map(|tile| word_to([tile])[1]);
    assert_eq!(exchanges, [60, 60 + 2 * 2, 60 + 2 * 4, 60 + 15 * 4 + 18 * 2]);
    let syncs = [1, 608, 1215].map(|tile| word_to([tile])[0]);
    assert_eq!(syncs, [64, 64 + (166 - 64) / 3, 166]);

    // Jia et al. measured these broadcasts.
    for (tiles, measured) in [(1..17, 150.0), (1..1216, 310.0)] {
        let ours: u64 = word_to(tiles).iter().sum();
        assert!((ours as f64 / measured - 1.0).abs() < 0.1, "{ours} against {measured}");
    }
}

#[test]
fn a_tile_copies_its_own_data_by_the_run_and_the_vector() {
    let copying = |columns: u64| {
        let mut graph = Graph::new(small_machine(2));
        let x = iota(&mut graph, "x", DType::F32, &[282, 100], Map::Tile(TileId(0)));
        let far = on_tile(&mut graph, 1, DType::F32, 2);
        let both = [x.slice(1, ..columns).unwrap().flatten().unwrap(), far];
        read_on(&mut graph, &Tensor::concat(&both, 0).unwrap(), [0]);
        let steps = timing(graph).steps;
        assert_eq!(steps[2].bytes.unwrap().0, 8);
        steps.iter().find(|step| step.name == "read/copy_in").unwrap().cycles.0 as f64
    };
    // lbm-graphcore measured 6 × 47 runs, of about 80 and 160 bytes.
    for (ours, measured) in [(copying(20), 5741.0), (copying(40), 8279.0)] {
        assert!((ours / measured - 1.0).abs() < 0.05, "{ours} against {measured}");
    }
}

#[test]
fn compute_sets_with_no_exchange_between_them_share_no_barrier() {
    let mut graph = Graph::new(small_machine(4));
    busy(&mut graph, &[(0, 100), (1, 10)]);
    busy(&mut graph, &[(0, 10), (1, 120)]);
    let timing = timing(graph);
    assert_eq!(timing.cycles.compute, Cycles(6 * 130));
    assert_eq!(timing.cycles.sync, Machine::default().run_start_cycles());
    assert_eq!(timing.tile_mean.compute, 6.0 * 240.0 / 4.0);
}

#[test]
fn a_tile_computes_as_soon_as_its_own_transfers_end() {
    let mut graph = Graph::new(small_machine(8));
    let [from, to] = [0, 2].map(|tile| on_tile(&mut graph, tile, DType::F32, 10_000));
    graph.copy(&from, &to).unwrap();
    busy(&mut graph, &[(2, 1), (4, 1000)]);
    let timing = timing(graph);
    assert_eq!((flowing(&timing), timing.cycles.compute), (10_000, Cycles(6)));
}

#[test]
fn a_multicast_costs_its_sender_once() {
    let [one, many] = [1, 30].map(|receivers| {
        let mut graph = Graph::new(small_machine(64));
        let x = on_tile(&mut graph, 0, DType::F32, 1000);
        read_on(&mut graph, &x, (1..=receivers).map(|tile| 2 * tile));
        timing(graph)
    });
    assert_eq!([flowing(&one), flowing(&many)], [1000, 1000]);
    assert_eq!(many.steps[2].bytes.unwrap().0, 30 * 4000);

    let mut graph = Graph::new(small_machine(64));
    let x = on_tile(&mut graph, 63, DType::F32, 1000);
    let rows = iota(
        &mut graph,
        "rows",
        DType::F32,
        &[30, 1000],
        Map::Linear { grain: Some(1000), min_per_tile: None },
    );
    graph.copy(&x.broadcast_to(&[30, 1000]).unwrap(), &rows).unwrap();
    assert_eq!(flowing(&timing(graph)), 1000);
}

#[test]
fn a_receiver_waits_for_a_busy_sender() {
    let mut graph = Graph::new(small_machine(16));
    let x = on_tile(&mut graph, 15, DType::F32, 8000);
    let spread = iota(
        &mut graph,
        "spread",
        DType::F32,
        &[8000],
        Map::Linear { grain: Some(1000), min_per_tile: None },
    );
    graph.copy(&x, &spread).unwrap();
    busy(&mut graph, &[(7, 100)]);
    let timing = timing(graph);
    assert_eq!((flowing(&timing), timing.cycles.compute), (8000, Cycles(600)));
}

#[test]
fn a_pair_that_hears_the_same_data_gets_its_whole_bus() {
    let flow = |tiles: [u32; 2]| {
        let mut graph = Graph::new(small_machine(64));
        let x = iota(
            &mut graph,
            "x",
            DType::F32,
            &[32 * 100],
            Map::Linear { grain: Some(100), min_per_tile: None },
        );
        read_on(&mut graph, &x, tiles);
        flowing(&timing(graph))
    };
    assert_eq!([flow([40, 41]), flow([41, 42])], [1600, 3200]);
}

#[test]
fn the_exchange_moves_whole_words() {
    let steps = |range: std::ops::Range<u64>| {
        let mut graph = Graph::new(small_machine(4));
        let x = on_tile(&mut graph, 0, DType::F16, 100);
        read_on(&mut graph, &x.slice(0, range).unwrap(), [2]);
        let steps = timing(graph).steps;
        (steps[2].bytes.unwrap().0, steps.iter().any(|step| step.name == "read/copy_in"))
    };
    assert_eq!([steps(2..8), steps(1..7)], [(12, false), (16, true)]);
}

#[test]
fn writers_of_one_store_unit_take_turns() {
    let run = |cut: u64| {
        let mut graph = Graph::new(small_machine(1));
        let y = on_tile(&mut graph, 0, DType::F16, 8);
        let (mut set, stub) = (graph.new_compute_set("write"), CodeletRef::new(Stub::new()));
        for part in [0..cut, cut..8] {
            set.vertex(&stub, TileId(0))
                .connect("out", &y.slice(0, part).unwrap())
                .cycles(100)
                .add()
                .unwrap();
        }
        graph.execute(set).unwrap();
        let report = Simulator::new().estimate(graph).unwrap();
        (
            report.timing.cycles.compute.0,
            report.warnings.iter().map(|warning| warning.code).collect::<Vec<_>>(),
        )
    };
    assert_eq!([run(4), run(3)], [(601, vec![]), (1200, vec![Code::SubwordWrite])]);
}

#[test]
fn data_that_leaves_its_chip_pays_for_the_links() {
    let machine = small_machine(4).with("ipus", 2).unwrap();
    let mut graph = Graph::new(machine.clone());
    let [from, to] = [0, 5].map(|tile| on_tile(&mut graph, tile, DType::F32, 16));
    graph.copy(&from, &to).unwrap();
    let timing = timing(graph);
    assert_eq!(timing.cycles.sync, machine.run_start_cycles() + machine.global_sync_cycles());
    // The measured time of a word within a card includes its sync.
    let measured = (0.633e-6 + 64.0 / 26.5e9) * 1.33e9;
    let ours = timing.total - machine.run_start_cycles();
    assert!((ours.0 as f64 - measured).abs() < 4.0, "{ours}");
}

#[test]
fn a_loop_costs_what_its_rounds_would_one_by_one() {
    for exchanges in [false, true] {
        let build = |loops: &[u64], unrolled: u64| {
            let mut graph = Graph::new(small_machine(4));
            let [from, to] = [0, 2].map(|tile| on_tile(&mut graph, tile, DType::F32, 50));
            busy(&mut graph, &[(3, 5000)]);
            let round = |graph: &mut Graph| {
                busy(graph, &[(0, 100), (1, 30)]);
                if exchanges {
                    graph.copy(&from, &to)?;
                }
                busy(graph, &[(1, 90), (3, 7)]);
                Ok::<_, ipusim::Diagnostic>(())
            };
            let body = graph.block(|graph| (0..unrolled).try_for_each(|_| round(graph))).unwrap();
            let outermost = loops
                .iter()
                .fold(body, |body, &times| graph.block(|graph| graph.repeat(times, body)).unwrap());
            graph.repeat(1, outermost).unwrap();
            timing(graph)
        };
        let (looped, unrolled) = (build(&[70, 3], 1), build(&[], 210));
        assert_eq!((looped.total, looped.cycles), (unrolled.total, unrolled.cycles));
        assert!(looped.steps[2..].iter().all(|step| step.runs == 210));

        let each = build(&[1001], 1).total - build(&[1000], 1).total;
        assert_eq!(
            build(&[1_000_000, 1000], 1).total,
            build(&[1000], 1).total + each * (1_000_000_000 - 1000)
        );
    }
}

/// The "implicit" halo exchange of the lbm-graphcore project, on Graphcore's model of a GC2.
#[test]
fn the_published_halo_exchange_is_met() {
    let mut graph = Graph::new(Machine::named("gc2").unwrap());
    let grid = iota(
        &mut graph,
        "grid",
        DType::F32,
        &[608, 2, 100, 100],
        Map::Linear { grain: Some(10_000), min_per_tile: None },
    );
    let (mut set, stub) = (graph.new_compute_set("step"), CodeletRef::new(Stub::new()));
    for tile in 0..1216 {
        let (row, column) = (i64::from(tile / 2), i64::from(tile % 2));
        let block = |row, column| {
            (0..608).contains(&row).then(|| grid.index(0, row).unwrap().index(0, column).unwrap())
        };
        let facing = if column == 0 { 0 } else { 99 };
        let halos = [
            block(row - 1, column).map(|north| north.index(0, 99).unwrap().slice(0, 1..)),
            block(row + 1, column).map(|south| south.index(0, 0).unwrap().index(0, 99)),
            block(row, 1 - column).map(|side| side.index(1, facing).unwrap().slice(0, 1..)),
            block(row - 1, 1 - column).map(|corner| corner.index(0, 99).unwrap().index(0, facing)),
            block(row + 1, 1 - column).map(|corner| corner.index(0, 0).unwrap().index(0, facing)),
        ];
        let vertex = set.vertex(&stub, TileId(tile)).cycles(100);
        halos
            .into_iter()
            .flatten()
            .fold(vertex, |vertex, halo| vertex.connect("in", &halo.unwrap()))
            .add()
            .unwrap();
    }
    let body = graph.block(|graph| graph.execute(set).map(drop)).unwrap();
    graph.repeat(20, body).unwrap();
    let timing = timing(graph);
    assert_eq!(timing.tile_mean.compute, 12_000.0);
    assert!((timing.total.0 as f64 / 21_010.0 - 1.0).abs() < 0.10, "{}", timing.total);
}

/// The matrix-vector product of Graphcore's tutorial on optimising for the IPU, split five ways on a GC2.
#[test]
fn the_published_matrix_vector_product_is_met() {
    let (rows, columns, split, tiles) = (10_000, 1000, 5, 1216);
    // Graphcore's model has a far quicker host than any that was measured.
    let keys = [("host_bytes_per_second", "7.83e9"), ("host_latency_cycles", "1500")];
    let gc2 = Machine::named("gc2").unwrap();
    let model = keys.into_iter().try_fold(gc2, |machine, (key, value)| machine.with(key, value));
    let mut graph = Graph::new(model.unwrap());
    let mut tensor = |name, shape: &[u64]| graph.tensor(name, DType::F32, shape).unwrap();
    let (matrix, vector) =
        (tensor("matrix", &[rows, split, columns / split]), tensor("vector", &[columns]));
    let (partials, result) = (tensor("partials", &[rows, split]), tensor("result", &[rows]));
    let at = |tensor: &Tensor, indices: &[u64]| {
        indices.iter().fold(tensor.clone(), |view, &i| view.index(0, i as i64).unwrap())
    };
    let jobs: Vec<([u64; 2], TileId)> = (0..rows * split)
        .map(|job| ([job % rows, job / rows], TileId((job * tiles / (rows * split)) as u32)))
        .collect();
    for tensor in [&matrix, &partials] {
        graph
            .map(
                tensor,
                Map::Explicit(jobs.iter().map(|(job, tile)| (at(tensor, job), *tile)).collect()),
            )
            .unwrap();
    }
    for tensor in [&vector, &result] {
        let homes = (0..tensor.len())
            .map(|i| (at(tensor, &[i]), TileId((i * tiles / tensor.len()) as u32)));
        graph.map(tensor, Map::Explicit(homes.collect())).unwrap();
    }
    graph.stream_in("matrix", &matrix).unwrap();
    graph.stream_in("vector", &vector).unwrap();

    let stub = CodeletRef::new(Stub::new());
    let (mut dots, mut sums) = (graph.new_compute_set("dots"), graph.new_compute_set("sums"));
    let segments = vector.reshape(&[split, columns / split]).unwrap();
    for (job, tile) in &jobs {
        let vertex = dots
            .vertex(&stub, *tile)
            .connect("in", &at(&matrix, job))
            .connect("in", &at(&segments, &job[1..]));
        vertex
            .connect("out", &at(&partials, job))
            .cycles(5 + (columns / split).div_ceil(2))
            .add()
            .unwrap();
    }
    for row in 0..rows {
        let vertex = sums
            .vertex(&stub, TileId((row * tiles / rows) as u32))
            .connect("in", &at(&partials, &[row]));
        vertex.connect("out", &at(&result, &[row])).cycles(5 + split.div_ceil(2)).add().unwrap();
    }
    [dots, sums].into_iter().for_each(|set| _ = graph.execute(set).unwrap());
    graph.stream_out(&result, "result").unwrap();

    let timing = timing(graph);
    assert!((timing.tile_mean.compute / 4533.8 - 1.0).abs() < 0.05, "{:?}", timing.tile_mean);
    assert!((timing.total.0 as f64 / 8_190_756.0 - 1.0).abs() < 0.01, "{}", timing.total);
    assert_eq!(timing.steps.iter().filter(|step| step.kind == StepKind::Host).count(), 3);
}

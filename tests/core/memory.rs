//! Liveness and the memory figures.

use ipusim::{Code, DType, Graph, Map, Memory, Simulator, Tensor, TileId};

use crate::support::{iota, small_machine};

const BIG: u64 = 200_000;

fn big(graph: &mut Graph, name: &str) -> Tensor {
    let tensor = graph.tensor(name, DType::U8, &[BIG]).unwrap();
    graph.map(&tensor, Map::Tile(TileId(1))).unwrap();
    tensor
}

/// How many big tensors the fullest tile needs room for at once.
fn bigs_alive(graph: Graph) -> u64 {
    let Memory { max_tile, max_tile_bytes, max_tile_live_bytes, total_bytes, by_category, .. } =
        Simulator::new().allow_oom(true).estimate(graph).unwrap().memory;
    assert_eq!(max_tile, TileId(1));
    assert_eq!(total_bytes, by_category.into_values().sum());
    assert!(max_tile_live_bytes.0 % BIG < 6000 && max_tile_bytes.0 % BIG < 16_384 + 100);
    assert_eq!(max_tile_live_bytes.0 / BIG, max_tile_bytes.0 / BIG);
    max_tile_bytes.0 / BIG
}

#[test]
fn a_chain_reuses_its_memory() {
    let chain = |keep_first: bool| {
        let mut graph = Graph::new(small_machine(2));
        let links: Vec<Tensor> = (0..10).map(|link| big(&mut graph, &format!("t{link}"))).collect();
        links.array_windows().for_each(|[from, to]| graph.copy(from, to).unwrap());
        graph.output("last", &links[9]).unwrap();
        if keep_first {
            graph.make_constant(&links[0]).unwrap();
        }
        bigs_alive(graph)
    };
    assert_eq!([chain(false), chain(true)], [2, 3]);
}

#[test]
fn a_loop_keeps_what_its_next_round_reads() {
    let looped = |times| {
        let mut graph = Graph::new(small_machine(2));
        let [a, b, c] = ["a", "b", "c"].map(|name| big(&mut graph, name));
        let body =
            graph.block(|graph| graph.copy(&a, &b).and_then(|()| graph.copy(&b, &c))).unwrap();
        graph.repeat(times, body).unwrap();
        bigs_alive(graph)
    };
    assert_eq!([looped(1), looped(2)], [2, 3]);
}

#[test]
fn a_tensor_that_is_written_in_parts_is_dead_only_after_write_undef() {
    let build = |undefines: bool| {
        let mut graph = Graph::new(small_machine(2));
        let [a, b] = ["a", "b"].map(|name| big(&mut graph, name));
        let seed = iota(&mut graph, "seed", DType::U8, &[8], Map::Tile(TileId(1)));
        let fill = seed.broadcast_to(&[BIG / 8, 8]).unwrap();
        graph.copy(&fill, &a).unwrap();
        if undefines {
            graph.write_undef(&a).unwrap();
        }
        graph.copy(&fill, &b).unwrap();
        graph.copy(&seed, &a.slice(0, ..8).unwrap()).unwrap();
        graph.output("part", &a.slice(0, ..8).unwrap()).unwrap();
        bigs_alive(graph)
    };
    assert_eq!([build(false), build(true)], [2, 1]);
}

#[test]
fn a_full_tile_is_named_with_its_step_and_its_largest_tensors() {
    let mut graph = Graph::new(small_machine(2).with("bytes_per_tile", 300_000).unwrap());
    let [a, b] = ["a", "b"].map(|name| big(&mut graph, name));
    graph.named("move", |graph| graph.copy(&a, &b)).unwrap();
    let failure = Simulator::new().estimate(graph).unwrap_err();
    let error = &failure.diagnostics[0];
    assert_eq!(error.code, Code::OutOfMemory);
    assert!(
        ["tile 1 ", "`move`", "`a` (200000)", "`b` (200000)"]
            .iter()
            .all(|part| error.message.contains(part)),
        "{error}"
    );
    assert!(!failure.memory.unwrap().fits);
}

#[test]
fn a_run_too_large_for_the_host_is_refused_before_it_starts() {
    let mut graph = Graph::new(small_machine(2));
    let x = iota(&mut graph, "x", DType::F32, &[1 << 36], Map::LINEAR);
    graph.output("x", &x).unwrap();
    let failure = Simulator::new().allow_oom(true).run(graph).unwrap_err();
    assert_eq!(failure.diagnostics.last().unwrap().code, Code::Limit);
}

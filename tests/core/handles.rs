//! A graph takes only its own handles, a compute set only one codelet of a name, and the library
//! has the command's limit on pieces.

use std::sync::Arc;

use ipusim::DType::{F32, U8};
use ipusim::ops::{self, Op};
use ipusim::vertex::{Codelet, Fault, Field, Kind, Shape, Signature, Vertex, field_ids};
use ipusim::{Code, CodeletRef, Diagnostic, Graph, Init, Map, Program, Simulator, Tensor, TileId};

use crate::support::{iota, small_machine};

/// Fills `out` with a number that its name does not show.
struct Put(f32);
/// Another codelet that calls itself `Put`.
struct Impostor;
field_ids!(OUT);

impl Codelet for Put {
    fn signature(&self) -> Signature {
        Signature::new("Put", Kind::Worker, [Field::output("out", F32)])
    }

    fn cycles(&self, _: &Shape) -> Option<u64> {
        Some(self.0 as u64)
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        vertex.output(OUT, 0).into_slice::<f32>().fill(self.0);
        Ok(())
    }
}

impl Codelet for Impostor {
    fn signature(&self) -> Signature {
        Put(0.0).signature()
    }

    fn cycles(&self, _: &Shape) -> Option<u64> {
        Some(1)
    }

    fn compute(&self, _: &mut Vertex) -> Result<(), Fault> {
        Ok(())
    }
}

/// A graph, and its first tensor.
fn graph_of(dtype: ipusim::DType) -> (Graph, Tensor) {
    let mut graph = Graph::new(small_machine(2));
    let x = iota(&mut graph, "x", dtype, &[4], Map::Tile(TileId(0)));
    (graph, x)
}

#[track_caller]
fn assert_says<T>(result: Result<T, Diagnostic>, code: Code, words: &str) {
    let error = result.err().expect("it was accepted");
    assert!(error.code == code && error.message.contains(words), "{error}");
}

#[track_caller]
fn assert_foreign<T>(result: Result<T, Diagnostic>) {
    assert_says(result, Code::BadValue, "belongs to another");
}

/// Seen as f32, the neighbouring bytes `x[0]` and `x[1]` would be two `&mut` that overlap.
#[test]
fn a_vertex_takes_no_tensor_of_another_graph() {
    let ((graph, _), (_, wide)) = (graph_of(U8), graph_of(F32));
    let (mut set, put) = (graph.new_compute_set("put"), CodeletRef::new(Put(1.0)));
    assert_foreign(set.vertex(&put, TileId(0)).connect("out", &wide.index(0, 1).unwrap()).add());
    let edge = set.edge(&wide);
    assert_foreign(set.vertex(&put, TileId(0)).edge("out", edge).add());
    assert!(set.is_empty());
}

#[test]
fn a_vertex_takes_no_edge_of_another_compute_set() {
    let ((mut graph, x), put) = (graph_of(F32), CodeletRef::new(Put(1.0)));
    let [mut one, mut other] = ["one", "other"].map(|name| graph.new_compute_set(name));
    let (whole, mut clone) = (other.clone().edge(&x), other.clone());
    assert_foreign(one.vertex(&put, TileId(0)).edge("out", whole).add());

    // Clones take each other's edges, and here the same place has fewer elements.
    clone.edge(&x.index(0, 0).unwrap());
    for set in [&mut clone, &mut other] {
        set.vertex(&put, TileId(0)).edge("out", whole).add().unwrap();
        assert_foreign(graph.execute(set.clone()));
    }
}

#[test]
fn nothing_takes_a_tensor_of_another_graph_and_the_graph_is_none_the_worse() {
    let (mut graph, own) = graph_of(F32);
    let (mut other, _) = graph_of(F32);
    let open = graph.tensor("open", F32, &[4]).unwrap();
    // One has the number of a tensor of `graph`, and one is past them all.
    for alien in [0; 2].map(|_| other.tensor("alien", F32, &[4]).unwrap()) {
        let (g, flag, none) = (&mut graph, alien.index(0, 0).unwrap(), Program::default);
        assert_foreign(g.init(&alien, Init::Iota));
        assert_foreign(g.make_constant(&alien));
        assert_foreign(g.map(&alien, Map::LINEAR));
        assert_foreign(g.map(&open, Map::Like(alien.clone())));
        assert_foreign(g.map(&open, Map::BroadcastOf(alien.clone(), 0)));
        assert_foreign(g.map(&open, Map::Explicit(vec![(alien.clone(), TileId(0))])));
        assert_foreign(g.output("y", &alien));
        assert_foreign(g.expose("y", &alien));
        assert_foreign(g.write_undef(&alien));
        assert_foreign(g.stream_in("s", &alien));
        assert_foreign(g.stream_out(&alien, "s"));
        assert_foreign(g.repeat_while(&flag, none(), 1, None));
        assert_foreign(g.if_else(&flag, none(), none(), None));
        assert_foreign(g.switch(&flag, Vec::new(), none(), None));
        for [from, to] in [[&own, &alien], [&alien, &own]] {
            assert_foreign(g.copy(from, to));
            assert_foreign(g.copy_between_replicas(from, to, &[None]));
            assert_foreign(ops::regroup(g, from, to));
            assert_foreign(ops::regroup_into(g, from, to));
            assert_foreign(ops::Cast::new(from).out(to).add_to(g));
            assert_foreign(ops::Map::new([from.clone()], "_1").out(to).build(g));
        }
        assert_foreign(ops::Reduce::new(&alien, [0]).add_to_sets(g, &mut Vec::new()));
        assert_foreign(
            ops::Reduce::new(&own, [0]).scale(ops::Scale::Tensor(flag.clone())).add_to(g),
        );
        assert_foreign(
            ops::NormStatistics::new(&alien).build_with(g, &mut |_, _, _| unreachable!()),
        );
        assert_says(Tensor::concat(&[own.clone(), alien.clone()], 0), Code::BadValue, "graphs");
        assert!(!g.is_mapped(&alien) && !open.overlaps(&alien));
    }
    graph.output("y", &own).unwrap();
    let report = Simulator::new().run(graph).unwrap();
    assert_eq!(report.values("y").unwrap().values().to_f64(), [0.0, 1.0, 2.0, 3.0]);
}

#[test]
fn nothing_takes_a_block_a_function_or_a_compute_set_of_another_graph() {
    let (mut other, alien) = graph_of(F32);
    let block = other.block(|graph| graph.write_undef(&alien)).unwrap();
    let function = other.function(block.clone());
    let set = other.add_compute_set(other.new_compute_set("set")).unwrap();

    let (mut graph, own) = graph_of(F32);
    assert_foreign(graph.repeat(2, block.clone()));
    assert_foreign(graph.if_else(
        &own.index(0, 0).unwrap(),
        Program::default(),
        block.clone(),
        None,
    ));
    assert_foreign(graph.entry_point("p", block.clone()));
    assert_foreign(graph.call(function));
    assert_foreign(graph.execute(other.new_compute_set("set")));

    // These return no error, so it comes when the graph is compiled.
    let mistakes: [&dyn Fn(&mut Graph); 3] =
        [&|graph| graph.print(&alien), &|graph| graph.execute_again(set), &|graph| {
            _ = graph.function(block.clone())
        }];
    for mistake in mistakes {
        let (mut graph, _) = graph_of(F32);
        mistake(&mut graph);
        assert_foreign(Simulator::new().run(graph).map_err(|x| x.diagnostics[0].clone()));
    }
}

#[test]
fn two_codelets_of_one_name_are_an_error() {
    let (graph, x) = graph_of(F32);
    let mut set = graph.new_compute_set("put");
    let mut add = |codelet| set.vertex(&codelet, TileId(0)).connect("out", &x).add();
    add(CodeletRef::new(Put(1.0))).unwrap();
    assert_says(add(CodeletRef::new(Impostor)), Code::BadValue, "are called `Put`");
}

#[test]
fn each_value_of_a_codelet_computes_what_it_is_charged_for() {
    let (mut graph, x) = graph_of(F32);
    let mut set = graph.new_compute_set("put");
    let puts = [Put(10.0), Put(20.0), Put(30.0)].map(CodeletRef::new);
    let shared = CodeletRef::shared(Arc::new(Put(40.0)));
    for (index, put) in (0..).zip(puts.iter().chain([&shared])) {
        set.vertex(put, TileId(0)).connect("out", &x.index(0, index).unwrap()).add().unwrap();
    }
    graph.execute(set).unwrap();
    graph.output("x", &x).unwrap();
    let report = Simulator::new().run(graph).unwrap();
    assert_eq!(report.values("x").unwrap().values().to_f64(), [10.0, 20.0, 30.0, 40.0]);
    assert_eq!(report.timing.steps[1].codelets["Put"], 4);
}

#[test]
fn an_op_that_falls_into_too_many_pieces_is_an_error() {
    let mut graph = Graph::new(small_machine(16));
    let (rows, columns) = (1_000_003, 1_000_033);
    let x = iota(&mut graph, "x", F32, &[rows, columns], Map::LINEAR);
    let shuffle = |x: &Tensor| x.transpose(&[1, 0]).unwrap().reshape(&[rows, columns]).unwrap();
    let shuffled = shuffle(&shuffle(&x));
    assert_says(ops::Reduce::new(shuffled, [0]).add_to(&mut graph), Code::Limit, "pieces");
    // The op was cut off half built.
    assert_says(ops::Cast::new(&x).dtype(U8).add_to(&mut graph), Code::Limit, "pieces");
    assert_eq!(Simulator::new().check(graph)[0].code, Code::Limit);
}

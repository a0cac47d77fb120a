//! The regions and elements of a tile's memory, and the demands that codelets make of them.

use ipusim::vertex::{Codelet, Fault, Field, FieldId, Kind, Shape, Signature, Vertex};
use ipusim::{CodeletRef, DType, Graph, Machine, Map, Report, Simulator, Tensor, TileId};

use crate::support::{iota, small_machine};

const ELEMENT: u64 = 16_384;
const INTERLEAVED: u64 = 13 * ELEMENT;
const LEN: u64 = 100;
const BYTES: u64 = 4 * LEN;

/// Copies `in` to `out`.
#[derive(Clone, Copy)]
struct Demanding {
    apart: bool,
    interleaved: bool,
}

impl Codelet for Demanding {
    fn signature(&self) -> Signature {
        let fields = [Field::input("in", DType::F32), Field::output("out", DType::F32)];
        let mut signature = Signature::new("Demanding", Kind::Worker, fields);
        signature.apart.extend(self.apart.then_some([FieldId(0), FieldId(1)]));
        signature.fields[1].is_interleaved = self.interleaved;
        signature
    }

    fn cycles(&self, _: &Shape) -> Option<u64> {
        Some(10)
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let from = vertex.input(FieldId(0), 0).as_bytes();
        vertex.output(FieldId(1), 0).into_bytes().copy_from_slice(from);
        Ok(())
    }
}

/// Runs one vertex on tile 0, and checks its values and, apart from the scheduler, its addresses.
fn run(
    machine: &Machine,
    codelet: Demanding,
    operands: impl Fn(&mut Graph) -> [Tensor; 2],
) -> Report {
    let build = || {
        let mut graph = Graph::new(machine.clone());
        let ([x, y], mut set) = (operands(&mut graph), graph.new_compute_set("s"));
        let codelet = CodeletRef::new(codelet);
        set.vertex(&codelet, TileId(0)).connect("in", &x).connect("out", &y).add().unwrap();
        graph.execute(set).unwrap();
        graph.output("y", &y).unwrap();
        graph
    };
    crate::checker::verify(build()).unwrap();
    let report = Simulator::new().run(build()).unwrap();
    let expected = Vec::from_iter((0..LEN).map(|index| index as f64));
    assert_eq!(report.values("y").unwrap().values().to_f64(), expected);
    report
}

fn on(tile: u32) -> impl Fn(&mut Graph) -> [Tensor; 2] {
    move |graph| {
        ["x", "y"].map(|name| iota(graph, name, DType::F32, &[LEN], Map::Tile(TileId(tile))))
    }
}

#[test]
fn demands_cost_gaps_and_no_cycles_wherever_the_fields_live() {
    for tile in [0, 1] {
        let reports = [(false, false), (true, false), (false, true)].map(|(apart, interleaved)| {
            run(&small_machine(2), Demanding { apart, interleaved }, on(tile))
        });
        // The first element has the code.
        assert_eq!(
            reports.each_ref().map(|report| report.memory.max_tile_bytes.0),
            [ELEMENT + 2 * BYTES, 2 * ELEMENT + BYTES, INTERLEAVED + BYTES]
        );
        let rest = reports.map(|report| (report.timing.total, report.memory.max_tile_live_bytes));
        assert!(rest.iter().all(|figures| *figures == rest[0]) && rest[0].1.0 < 5000, "{rest:?}");
    }
}

#[test]
fn the_regions_scale_with_the_memory() {
    let machine = small_machine(1).with("bytes_per_tile", 39 * 1024).unwrap();
    let report = run(&machine, Demanding { apart: true, interleaved: true }, on(0));
    assert_eq!(report.memory.max_tile_bytes.0, 13 * 1024 + BYTES);
}

#[test]
fn a_plain_tensor_that_outgrows_its_region_lies_below_an_interleaved_one() {
    let (mut graph, len) = (Graph::new(small_machine(1)), 54_000);
    let [y, x] =
        ["y", "x"].map(|name| iota(&mut graph, name, DType::F32, &[len], Map::Tile(TileId(0))));
    let mut set = graph.new_compute_set("s");
    let codelet = CodeletRef::new(Demanding { apart: false, interleaved: true });
    set.vertex(&codelet, TileId(0)).connect("in", &x).connect("out", &y).add().unwrap();
    graph.execute(set).unwrap();
    let memory = Simulator::new().estimate(graph).unwrap().memory;
    assert_eq!(memory.max_tile_bytes.0, ELEMENT + 2 * 4 * len);
}

#[test]
fn two_fields_of_one_tensor_are_parted_by_a_copy() {
    let copies = [false, true].map(|apart| {
        let report = run(&small_machine(1), Demanding { apart, interleaved: false }, |graph| {
            let both = iota(graph, "both", DType::F32, &[2, LEN], Map::Tile(TileId(0)));
            [0, 1].map(|row| both.index(0, row).unwrap())
        });
        report.timing.steps.iter().any(|step| step.name == "s/copy_in")
    });
    assert_eq!(copies, [false, true]);
}

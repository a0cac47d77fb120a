//! A codelet in a program's own source, and random tests of the checks that replay makes.

#[path = "../../examples/codelets/stencil.rs"]
mod stencil;

use ipusim::vertex::prelude::*;
use ipusim::{
    Code, CodeletRef, DType, Failure, Graph, Init, Machine, Map, Report, Simulator, TileId,
};
use rand::{RngExt, SeedableRng};

use crate::assert_has;
use crate::sandbox::{Sandbox, project};

#[test]
fn it_gives_what_the_same_file_does_when_it_is_loaded() {
    let path = project("examples/codelets/stencil_rust.toml");
    let graph = ipusim::load_graph_with(path, [stencil::Stencil::family()]).unwrap();
    let report = Simulator::new().run(graph).unwrap();
    let sandbox = Sandbox::new();
    sandbox.link("own", "examples/codelets");
    let result = sandbox.json("run own/stencil_rust.toml --codelets own/stencil.rs --out o.npz");
    assert!(
        report.values("grid").unwrap().values().to_f64() == sandbox.saved("o.npz").values("grid")
    );
    assert_has(&report.snapshot(), &format!(" {}\n", result["cycles"]["total"]));
}

codelet! {
    /// Each element of the rows of `out` is written by the worker that `owners` names, if any.
    struct Scribble<T: Element> {
        values: Input<[T]>,
        out: Vec<Output<[T]>>,
        runs: InOut<u32>,
        owners: Vec<u32>,
    }
}

impl<T: Element> Compute for Scribble<T> {
    const KIND: Kind = Kind::MultiWorker;

    fn cycles(_: &Sizes<Self>, _: u64) -> u64 {
        1
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        *v.runs += u32::from(worker.id() == 0);
        for (place, element) in v.out.iter_mut().flatten().enumerate() {
            if v.owners[place] as usize == worker.id() {
                *element = v.values[place];
            }
        }
        Ok(())
    }
}

const NOBODY: u32 = 6;

/// Runs a vertex whose two rows lie side by side, and meet at `cut`.
fn scribble<T: Element>(values: &[T], owners: &[u32], cut: u64) -> Result<Report, Box<Failure>> {
    let mut graph = Graph::new(Machine::named("gc200").unwrap());
    let len = values.len() as u64;
    let [from, out, runs] =
        [("from", T::DTYPE, len), ("out", T::DTYPE, len), ("runs", DType::U32, 1)].map(
            |(name, dtype, len)| {
                let tensor = graph.tensor(name, dtype, &[len]).unwrap();
                graph.map(&tensor, Map::Tile(TileId(0))).unwrap();
                tensor
            },
        );
    graph.init(&from, Init::Values(ipusim::Array::new(&[len], values).unwrap())).unwrap();
    graph.init(&runs, Init::Fill(0.0)).unwrap();
    let (codelet, mut set) = (CodeletRef::new(Scribble::<T>::new()), graph.new_compute_set("s"));
    let vertex = set.vertex(&codelet, TileId(0)).connect("values", &from).connect("runs", &runs);
    let vertex = vertex
        .connect("out", &out.slice(0, 0..cut).unwrap())
        .connect("out", &out.slice(0, cut..len).unwrap());
    vertex.table("owners", owners).add().unwrap();
    graph.execute(set).unwrap();
    graph.output("out", &out).unwrap();
    graph.output("runs", &runs).unwrap();
    Simulator::new().run(graph).map_err(Box::new)
}

/// `value` is given random bits. Those of the poison are among the commonest.
fn check_random_writers<T: Element>(poison: u32, value: impl Fn(u32) -> T) {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(T::DTYPE as u64);
    let (per_unit, mut seen) = (4 / T::DTYPE.size() as usize, [0; 3]);
    for _ in 0..150 {
        let (len, grain) =
            (random.random_range(1..200), [1, 2, 4, 4, 36, 37][random.random_range(0..6)]);
        let workers: Vec<u32> = (0..len).map(|_| random.random_range(0..6)).collect();
        let mut owners: Vec<u32> = (0..len).map(|place| workers[place / grain]).collect();
        if random.random_bool(0.4) {
            owners[random.random_range(0..len)] = NOBODY;
        }
        let values: Vec<T> =
            (0..len).map(|_| value([poison, random.random()][random.random_range(0..2)])).collect();

        let is_shared = |unit: &[u32]| {
            let writers = || unit.iter().filter(|&&owner| owner != NOBODY);
            writers().min() != writers().max()
        };
        let unwritten = owners.iter().position(|&owner| owner == NOBODY);
        let result = scribble(&values, &owners, random.random_range(0..=len as u64));
        if owners.chunks(per_unit).any(is_shared) {
            assert_eq!(result.unwrap_err().diagnostics.last().unwrap().code, Code::SubwordRace);
            seen[0] += 1;
        } else if let Some(place) = unwritten {
            assert_has(&result.unwrap_err().to_string(), &format!("includes `out[{place}]`"));
            seen[1] += 1;
        } else {
            let report = result.unwrap();
            let out = report.values("out").unwrap().values().as_slice::<T>().iter();
            assert!(out.map(|x| x.to_word()).eq(values.iter().map(|x| x.to_word())));
            assert_eq!(report.values("runs").unwrap().values().to_f64(), [1.0]);
            seen[2] += 1;
        }
    }
    assert!(seen[usize::from(per_unit == 1)..].iter().all(|&count| count > 10), "{seen:?}");
}

#[test]
fn races_and_unwritten_elements_are_found_exactly() {
    check_random_writers(0xa5, |bits| bits as u8);
    check_random_writers(1, |bits| bits % 2 == 1);
    check_random_writers(0xa5a5, |bits| bits as i16);
    check_random_writers(0x7d7d, |bits| f16::from_bits(bits as u16));
    check_random_writers(0xa5a5_a5a5, |bits| bits);
    check_random_writers(u32::MAX, f32::from_bits);
}

codelet! {
    /// Its `cycles` wraps round for a short `x`, as a plain subtraction does in a release build.
    struct Wraps {
        x: Input<[f32]>,
    }
}

impl Compute for Wraps {
    fn cycles(v: &Sizes<Self>, _: u64) -> u64 {
        v.x.len().wrapping_sub(9) / 16
    }

    fn compute(_: &mut Fields<Self>, _: &mut Worker) -> Result<(), Fault> {
        Ok(())
    }
}

#[test]
fn cycles_that_have_wrapped_round_are_the_codelets_fault() {
    let mut graph = Graph::new(Machine::named("gc200").unwrap());
    let (mut set, codelet) = (graph.new_compute_set("set"), CodeletRef::new(Wraps::new()));
    let codes = [8, 9].map(|len| {
        let x = graph.tensor("x", DType::F32, &[len]).unwrap();
        set.vertex(&codelet, TileId(0)).connect("x", &x).add().err().map(|error| error.code)
    });
    assert_eq!(codes, [Some(Code::CodeletFailed), None]);
}

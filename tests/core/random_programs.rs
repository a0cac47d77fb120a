//! Random programs against a model that keeps one optional value for each element.

use std::collections::{HashMap, HashSet};

use ipusim::vertex::{
    Codelet, Element, Fault, Field, Kind, Shape, Signature, Vertex, field_ids, with_element,
};
use ipusim::{Code, CodeletRef, DType, Graph, Init, Map, Program, Simulator, Tensor, TileId};

use crate::checker;
use crate::support::{Dice, array, elements};

/// `out` = `in` + 1, and `both` += 2, modulo 100.
struct Bump(DType, u32);
field_ids!(IN, OUT, BOTH);

impl Codelet for Bump {
    fn signature(&self) -> Signature {
        let fields = [
            Field::input("in", self.0),
            Field::output("out", self.0),
            Field::in_out("both", self.0).list(),
        ];
        Signature::new(
            format!("Bump<{}>", self.1),
            Kind::Worker,
            fields.map(|field| field.aligned(self.1)),
        )
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        Some(3 + shape.total(OUT))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        with_element!(self.0, T => {
            let bump = |x: T, by: f64| T::from_f64((x.to_f64() + by) % 100.0);
            let input = vertex.input(IN, 0).as_slice::<T>();
            assert_eq!(input.as_ptr() as usize % self.1 as usize * input.len(), 0);
            vertex.output(OUT, 0).into_slice::<T>().iter_mut().zip(input).for_each(|(y, &x)| *y = bump(x, 1.0));
            for run in 0..vertex.count(BOTH) {
                vertex.output(BOTH, run).into_slice::<T>().iter_mut().for_each(|x| *x = bump(*x, 2.0));
            }
        });
        Ok(())
    }
}

#[derive(Clone)]
enum Step {
    Copy(Tensor, Tensor),
    /// The input, the output and any in-out view of each vertex.
    Bump(Vec<(Tensor, Tensor, Option<Tensor>)>),
    Undef(Tensor),
    Repeat(u64, Vec<Step>),
}

struct Builder {
    dice: Dice,
    tensors: Vec<Tensor>,
    /// A false and a true.
    truth: Tensor,
    has_conflict: bool,
}

impl Builder {
    fn view(&mut self, may_repeat: bool) -> Tensor {
        let [one, other] = [0; 2].map(|_| self.dice.pick(&self.tensors));
        let view = if self.dice.one_in(2) { one.clone() } else { self.dice.part(&one) };
        match self.dice.below(6) {
            0 if may_repeat => view.broadcast_to(&[&[3], view.shape()].concat()).unwrap(),
            1 if may_repeat || one != other => Tensor::concat(
                &[view.flatten().unwrap(), self.dice.part(&other).flatten().unwrap()],
                0,
            )
            .unwrap(),
            _ => view,
        }
    }

    /// A view to read and one to write, of one length.
    fn pair(&mut self) -> (Tensor, Tensor) {
        let (from, to) = (self.view(true), self.view(false));
        let len = from.len().min(to.len());
        let [from, to] = [from, to].map(|view| view.flatten().unwrap().slice(0, ..len).unwrap());
        (from, to)
    }

    fn block(&mut self, graph: &mut Graph, depth: u32) -> (Program, Vec<Step>) {
        let mut steps = Vec::new();
        let program = graph.block(|graph| {
            steps = self.steps(graph, depth);
            Ok::<_, ()>(())
        });
        (program.unwrap(), steps)
    }

    fn steps(&mut self, graph: &mut Graph, depth: u32) -> Vec<Step> {
        (0..1 + self.dice.below(4)).map(|_| self.step(graph, depth)).collect()
    }

    fn step(&mut self, graph: &mut Graph, depth: u32) -> Step {
        match self.dice.below(if depth < 3 { 14 } else { 10 }) {
            0..=4 => {
                let (from, to) = self.pair();
                graph.copy(&from, &to).unwrap();
                Step::Copy(from, to)
            }
            5..=8 => self.vertices(graph),
            9 => {
                let view = self.view(true);
                graph.write_undef(&view).unwrap();
                Step::Undef(view)
            }
            10 => {
                let had_conflict = self.has_conflict;
                let (times, (body, steps)) = (self.dice.below(5), self.block(graph, depth + 1));
                // A body that never runs is not scheduled.
                self.has_conflict &= had_conflict || times > 0;
                graph.repeat(times, body).unwrap();
                Step::Repeat(times, steps)
            }
            11 => {
                let (taken, [then, otherwise]) =
                    (self.dice.one_in(2), [0; 2].map(|_| self.block(graph, depth + 1)));
                graph
                    .if_else(
                        &self.truth.index(0, taken.into()).unwrap(),
                        then.0,
                        otherwise.0,
                        Some(taken),
                    )
                    .unwrap();
                Step::Repeat(1, if taken { then.1 } else { otherwise.1 })
            }
            12 => {
                let (body, steps) = self.block(graph, depth + 1);
                let function = graph.function(body);
                graph.call(function).unwrap();
                let between = self.step(graph, depth + 1);
                graph.call(function).unwrap();
                Step::Repeat(1, [steps.clone(), vec![between], steps].concat())
            }
            _ => {
                // A queue of flags that each round shifts along.
                let rounds = self.dice.below(5);
                let flags = (0..=rounds).map(|round| {
                    self.truth.slice(0, if round < rounds { 1..2 } else { 0..1 }).unwrap()
                });
                let queue = graph.tensor("queue", DType::Bool, &[rounds + 1]).unwrap();
                graph
                    .copy(&Tensor::concat(&flags.collect::<Vec<_>>(), 0).unwrap(), &queue)
                    .unwrap();
                let mut steps = Vec::new();
                let body = graph.block(|graph| {
                    steps = self.steps(graph, depth + 1);
                    graph.copy(&queue.slice(0, 1..)?, &queue.slice(0, ..rounds)?)
                });
                graph
                    .repeat_while(&queue.index(0, 0).unwrap(), body.unwrap(), 10, Some(rounds))
                    .unwrap();
                Step::Repeat(rounds, steps)
            }
        }
    }

    fn vertices(&mut self, graph: &mut Graph) -> Step {
        let mut set = graph.new_compute_set("bump");
        let vertices = loop {
            let (mut from, to) = self.pair();
            from = if self.dice.one_in(5) { to.clone() } else { from };
            let parts = 1 + self.dice.below(4);
            let vertices: Vec<_> = (0..parts)
                .map(|part| {
                    let range = part * to.len() / parts..(part + 1) * to.len() / parts;
                    let read = if self.dice.one_in(3) {
                        0..range.end - range.start
                    } else {
                        range.clone()
                    };
                    (
                        from.slice(0, read).unwrap(),
                        to.slice(0, range).unwrap(),
                        self.dice.one_in(5).then(|| self.view(false)),
                    )
                })
                .collect();
            if !conflicts(&vertices) || self.dice.one_in(30) {
                break vertices;
            }
        };
        self.has_conflict |= conflicts(&vertices);
        for (from, to, both) in &vertices {
            let (codelet, tile) = (
                CodeletRef::new(Bump(to.dtype(), self.dice.pick(&[1, 4, 8, 16]))),
                self.dice.tile(graph),
            );
            let vertex = set.vertex(&codelet, tile).connect("in", from).connect("out", to);
            both.iter().fold(vertex, |vertex, both| vertex.connect("both", both)).add().unwrap();
        }
        graph.execute(set).unwrap();
        Step::Bump(vertices)
    }
}

fn conflicts(vertices: &[(Tensor, Tensor, Option<Tensor>)]) -> bool {
    let mut writers = HashMap::new();
    let mut writes = vertices.iter().enumerate().flat_map(|(vertex, (_, to, both))| {
        both.iter().chain([to]).flat_map(elements).map(move |element| (element, vertex))
    });
    writes.any(|(element, vertex)| writers.insert(element, vertex).is_some())
        || vertices.iter().enumerate().any(|(vertex, (from, ..))| {
            elements(from)
                .iter()
                .any(|element| writers.get(element).is_some_and(|&writer| writer != vertex))
        })
}

type Model = HashMap<(usize, usize), f64>;

fn read(model: &Model, view: &Tensor) -> Option<Vec<f64>> {
    elements(view).iter().map(|element| model.get(element).copied()).collect()
}

/// `None` if an element is read before it is written.
fn interpret(model: &mut Model, steps: &[Step]) -> Option<()> {
    for step in steps {
        let mut writes = Vec::new();
        match step {
            Step::Copy(from, to) => writes.push((to, read(model, from)?, 0.0)),
            Step::Bump(vertices) => {
                for (from, to, both) in vertices {
                    writes.push((to, read(model, from)?, 1.0));
                    if let Some(both) = both {
                        writes.push((both, read(model, both)?, 2.0));
                    }
                }
            }
            Step::Undef(view) => {
                let dead: HashSet<_> = elements(view).into_iter().collect();
                model.retain(|element, _| !dead.contains(element));
            }
            Step::Repeat(times, body) => (0..*times).try_for_each(|_| interpret(model, body))?,
        }
        for (to, values, by) in writes {
            model.extend(
                elements(to).into_iter().zip(values.into_iter().map(|value| (value + by) % 100.0)),
            );
        }
    }
    Some(())
}

/// A graph with tensors and no steps.
fn random_tensors(seed: u64) -> (Graph, Builder, Model) {
    let mut dice = Dice::new(seed);
    let mut graph = Graph::new(dice.machine());
    let dtype = dice.pick(&[DType::U8, DType::F16, DType::F32]);
    let (mut model, mut tensors) = (Model::new(), Vec::new());
    for index in 0..2 + dice.below(4) {
        let shape = if index > 0 && dice.one_in(2) {
            dice.pick::<Tensor>(&tensors).shape().to_vec()
        } else {
            dice.shape(0, 3)
        };
        let tensor = graph.tensor(format!("t{index}"), dtype, &shape).unwrap();
        match tensors
            .iter()
            .find(|other: &&Tensor| other.shape() == shape)
            .filter(|_| dice.one_in(3))
        {
            Some(other) => graph.map(&tensor, Map::Like(other.clone())).unwrap(),
            None => dice.map(&mut graph, &tensor),
        }
        if !dice.one_in(8) {
            let values: Vec<f64> = (0..tensor.len()).map(|_| dice.below(100) as f64).collect();
            graph.init(&tensor, Init::Values(array(dtype, &shape, &values))).unwrap();
            model.extend(elements(&tensor).into_iter().zip(values));
        }
        tensors.push(tensor);
    }
    let truth = graph.tensor("truth", DType::Bool, &[2]).unwrap();
    graph.map(&truth, Map::Tile(TileId(0))).unwrap();
    graph.init(&truth, Init::Iota).unwrap();

    (graph, Builder { dice, tensors, truth, has_conflict: false }, model)
}

/// The graph, and its outputs' values or the error that it must give.
fn random_program(seed: u64) -> (Graph, Result<Vec<Vec<f64>>, Code>) {
    let (mut graph, mut builder, mut model) = random_tensors(seed);
    let steps = builder.steps(&mut graph, 0);
    let outputs = [0; 2].map(|_| builder.view(true));
    (0..)
        .zip(&outputs)
        .for_each(|(index, view): (u32, _)| graph.output(index.to_string(), view).unwrap());
    let values = interpret(&mut model, &steps)
        .and_then(|()| outputs.iter().map(|view| read(&model, view)).collect());
    (
        graph,
        if builder.has_conflict {
            Err(Code::WriteConflict)
        } else {
            values.ok_or(Code::UninitialisedRead)
        },
    )
}

#[test]
fn values_and_hazards_are_those_of_the_model() {
    let mut seen = HashMap::new();
    for seed in 0..1500 {
        let (graph, expected) = random_program(seed);
        *seen.entry(expected.as_ref().err().copied()).or_insert(0) += 1;
        match (Simulator::new().per_tile(true).run(graph), expected) {
            (Ok(report), Ok(expected)) => {
                let values = report
                    .outputs
                    .iter()
                    .map(|output| output.values.as_ref().unwrap().values().to_f64());
                assert_eq!(values.collect::<Vec<_>>(), expected, "seed {seed}");
                let estimate =
                    Simulator::new().per_tile(true).estimate(random_program(seed).0).unwrap();
                assert_eq!(
                    (estimate.timing, estimate.memory),
                    (report.timing, report.memory),
                    "seed {seed}"
                );
                checker::verify(random_program(seed).0)
                    .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
            }
            (Err(failure), Err(code)) => {
                assert!(
                    failure.diagnostics.iter().any(|error| error.code == code),
                    "seed {seed}: {failure}"
                );
            }
            (ours, expected) => panic!("seed {seed}: {:?}, not {expected:?}", ours.err()),
        }
    }
    let outcomes = [None, Some(Code::WriteConflict), Some(Code::UninitialisedRead)];
    assert!(outcomes.iter().all(|outcome| seen[outcome] > 30), "{seen:?}");
}

/// The model keeps everything between runs. The engine keeps only what it finds that it must.
#[test]
fn any_order_of_runs_and_of_the_hosts_accesses_gives_the_models_values() {
    const NAMES: [&str; 3] = ["main", "one", "two"];
    let (mut runs, mut refused, mut freed) = (0, 0, 0);
    for seed in 0..1500 {
        let (mut graph, mut builder, mut model) = random_tensors(seed);
        let mut programs = vec![builder.steps(&mut graph, 1)];
        for name in &NAMES[1..] {
            let (body, steps) = builder.block(&mut graph, 1);
            graph.entry_point(*name, body).unwrap();
            programs.push(steps);
        }
        let (output, exposed) = (builder.view(true), builder.dice.pick(&builder.tensors));
        graph.output("out", &output).unwrap();
        graph.expose("exposed", &exposed).unwrap();
        let executable = match Simulator::new().compile(graph) {
            Ok(executable) => executable,
            Err(_) if builder.has_conflict => continue,
            Err(failure) => {
                // Some program must fail whatever came before it, so also when all that could
                // have been written is.
                let mut written = model.clone();
                written.extend(elements(&exposed).into_iter().map(|element| (element, 0.0)));
                programs.iter().for_each(|steps| write_all(&mut written, steps));
                let fails = |(number, steps): (usize, &Vec<Step>)| {
                    let mut model = written.clone();
                    interpret(&mut model, steps).is_none()
                        || (number == 0 && read(&model, &output).is_none())
                };
                assert!(programs.iter().enumerate().any(fails), "seed {seed}: {failure}");
                continue;
            }
        };
        assert!(!builder.has_conflict, "seed {seed}");
        let each = NAMES.map(|name| executable.estimate(name).unwrap().timing);
        let live = || each.iter().flat_map(|timing| &timing.steps).map(|step| step.live_bytes);
        freed += usize::from(live().min() != live().max());

        let (mut engine, mut cycles, dice) = (executable.load().unwrap(), 0, &mut builder.dice);
        for _ in 0..8 {
            let part = dice.part(&exposed);
            if dice.one_in(2) {
                let values = Vec::from_iter((0..part.len()).map(|_| dice.below(100) as f64));
                engine.write(&part, &array(part.dtype(), part.shape(), &values)).unwrap();
                model.extend(elements(&part).into_iter().zip(values));
            }
            let number = dice.below(3) as usize;
            let expected = interpret(&mut model, &programs[number]).and_then(|()| {
                if number == 0 { read(&model, &output).map(Some) } else { Some(None) }
            });
            let ran = engine.run(NAMES[number]).map_err(|error| error.code);
            let Some(expected) = expected else {
                assert_eq!(ran, Err(Code::UninitialisedRead), "seed {seed}");
                refused += 1;
                break;
            };
            assert_eq!(ran, Ok(()), "seed {seed}");
            if let Some(expected) = expected {
                assert_eq!(
                    engine.output("out").unwrap().values().to_f64(),
                    expected,
                    "seed {seed}"
                );
            }
            let part = dice.part(&exposed);
            let found = engine.read(&part).map(|array| array.values().to_f64());
            assert_eq!(found.ok(), read(&model, &part), "seed {seed}");
            (runs, cycles) = (runs + 1, cycles + each[number].total.0);
        }
        assert_eq!(engine.report().unwrap().timing.total.0, cycles, "seed {seed}");
    }
    assert!(runs > 2000 && refused > 30 && freed > 30, "{runs} {refused} {freed}");
}

fn write_all(model: &mut Model, steps: &[Step]) {
    for step in steps {
        let written = match step {
            Step::Copy(_, to) => vec![to],
            Step::Bump(vertices) => vertices.iter().map(|(_, to, _)| to).collect(),
            Step::Undef(_) => Vec::new(),
            Step::Repeat(_, body) => {
                write_all(model, body);
                continue;
            }
        };
        model.extend(written.into_iter().flat_map(elements).map(|element| (element, 0.0)));
    }
}

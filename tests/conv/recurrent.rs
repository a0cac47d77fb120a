//! `lstm`, `gru` and `rnn`, against ONNX's equations in f64.

use ipusim::DType::{F16, F32, I32};
use ipusim::ops::{Direction, Gru, Lstm, Op, Out, Rnn};
use ipusim::{Code, DType, Graph, Machine, Simulator, Tensor};

use crate::support::{Dice, assert_close, rounded, small_machine};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Lstm { input_forget: bool },
    Gru { reset_after: bool },
    Rnn,
}

/// One direction's operands. Those that are absent are zeros.
struct Cell<'a> {
    kind: Kind,
    w: &'a [f64],
    r: &'a [f64],
    b: &'a [f64],
    peepholes: &'a [f64],
    clip: f64,
    last_activation: fn(f64) -> f64,
}

impl Cell<'_> {
    fn advance(&self, x: &[f64], h: &[f64], c: &mut [f64]) -> Vec<f64> {
        let (n, clip) = (h.len(), |x: f64| x.clamp(-self.clip, self.clip));
        let sigmoid = |x: f64| 1.0 / (1.0 + (-clip(x)).exp());
        let dot = |matrix: &[f64], row: usize, v: &[f64]| -> f64 {
            matrix[row * v.len()..].iter().zip(v).map(|(a, b)| a * b).sum()
        };
        let of_x =
            |gate: usize, unit: usize| dot(self.w, gate * n + unit, x) + self.b[gate * n + unit];
        let of_h = |gate: usize, unit: usize, h: &[f64]| {
            dot(self.r, gate * n + unit, h) + self.b[self.b.len() / 2 + gate * n + unit]
        };
        let sum = |gate, unit| of_x(gate, unit) + of_h(gate, unit, h);
        let unit = |u: usize| match self.kind {
            Kind::Rnn => (self.last_activation)(clip(sum(0, u))),
            Kind::Gru { reset_after } => {
                let reset = Vec::from_iter((0..n).map(|v| sigmoid(sum(1, v)) * h[v]));
                let recalled = if reset_after {
                    sigmoid(sum(1, u)) * of_h(2, u, h)
                } else {
                    of_h(2, u, &reset)
                };
                let update = sigmoid(sum(0, u));
                (1.0 - update) * (self.last_activation)(clip(of_x(2, u) + recalled)) + update * h[u]
            }
            Kind::Lstm { input_forget } => {
                let gate = |gate, c: f64| sigmoid(sum(gate, u) + self.peepholes[gate * n + u] * c);
                let forget = if input_forget { 1.0 - gate(0, c[u]) } else { gate(2, c[u]) };
                c[u] = forget * c[u] + gate(0, c[u]) * clip(sum(3, u)).tanh();
                gate(1, c[u]) * (self.last_activation)(c[u])
            }
        };
        (0..n).map(unit).collect()
    }
}

/// Random values, or else no tensor and zeros.
fn operand(
    dice: &mut Dice,
    graph: &mut Graph,
    dtype: DType,
    shape: &[u64],
    is_given: bool,
) -> (Option<Tensor>, Vec<f64>) {
    let draws =
        (0..shape.iter().product()).map(|_| if is_given { dice.between(-0.5, 0.5) } else { 0.0 });
    let values = rounded(dtype, draws);
    let tensor = is_given.then(|| match dice.one_in(2) {
        true => dice.tensor(graph, "t", dtype, shape, &values),
        false => {
            let tensor = graph.tensor("t", dtype, shape).unwrap();
            let array = crate::support::array(dtype, shape, &values);
            graph.init(&tensor, ipusim::Init::Values(array)).map(|()| tensor).unwrap()
        }
    });
    (tensor, values)
}

#[test]
fn random_layers_follow_the_equations() {
    for seed in 0..90 {
        let dice = &mut Dice::new(seed);
        let (mut graph, dtype, flag) =
            (Graph::new(dice.machine()), dice.pick(&[F32, F32, F16]), dice.one_in(2));
        let kinds = [
            (Kind::Lstm { input_forget: flag }, 4),
            (Kind::Gru { reset_after: flag }, 3),
            (Kind::Rnn, 1),
        ];
        let (kind, gates) = kinds[seed as usize % 3];
        let direction =
            dice.pick(&[Direction::Forward, Direction::Reverse, Direction::Bidirectional]);
        let ways = 1 + u64::from(direction == Direction::Bidirectional);
        let [steps, batch, width, hidden] =
            [&[0, 1, 3, 4, 5][..], &[1, 2, 5], &[1, 4, 7], &[1, 3, 16, 19]].map(|x| dice.pick(x));
        let (state, is_lstm) = ([ways, batch, hidden], gates == 4);
        let shapes: [(&[u64], bool); 7] = [
            (&[steps, batch, width], true),
            (&[ways, gates * hidden, width], true),
            (&[ways, gates * hidden, hidden], true),
            (&[ways, 2 * gates * hidden], !dice.one_in(4)),
            (&state, dice.one_in(2)),
            (&state, is_lstm && dice.one_in(2)),
            (&[ways, 3 * hidden], is_lstm && dice.one_in(3)),
        ];
        let [x, w, r, b, mut h, mut c, p] =
            shapes.map(|(shape, is_given)| operand(dice, &mut graph, dtype, shape, is_given));
        let is_ragged = dice.one_in(3);
        let lens = Vec::from_iter(
            (0..batch).map(|_| if is_ragged { dice.below(steps + 1) } else { steps } as f64),
        );
        let sequence_lens =
            is_ragged.then(|| dice.tensor(&mut graph, "lens", I32, &[batch], &lens));
        let (clip, is_soft) = (dice.one_in(4).then_some(0.25), dice.one_in(3));
        let last = if is_soft { "size = abs(_1); _1 / (1 + size)" } else { "Tanh" };
        let inputs = Vec::from_iter([&x, &w, &r, &b].into_iter().filter_map(|x| x.0.clone()));
        let last_h =
            if dice.one_in(3) { h.0.clone().map_or(Out::NEW, Out::from) } else { Out::NEW };
        macro_rules! add {
            ($op:expr, $($activation:expr),+) => {
                Vec::from($op.direction(direction).clip(clip).sequence_lens(sequence_lens).initial_h(h.0.clone())
                    .activations([$($activation.to_owned()),+]).add_to(&mut graph).unwrap())
            };
        }
        let results = match kind {
            Kind::Lstm { input_forget } => {
                let op = Lstm::new(inputs).initial_c(c.0.clone()).peepholes(p.0.clone());
                add!(
                    op.input_forget(input_forget).out([Out::NEW, last_h, Out::NEW]),
                    "sigmoid",
                    "tanh",
                    last
                )
            }
            Kind::Gru { reset_after } => {
                add!(Gru::new(inputs).linear_before_reset(reset_after), "sigmoid", last)
            }
            Kind::Rnn => add!(Rnn::new(inputs).out([Out::NEW, last_h]), last),
        };
        (0..).zip(&results).for_each(|(place, y)| graph.output(format!("{place}"), y).unwrap());

        let [steps, ways, batch, width, hidden] =
            [steps, ways, batch, width, hidden].map(|x| x as usize);
        let mut y = vec![0.0; steps * ways * batch * hidden];
        for (way, row) in (0..ways).flat_map(|way| (0..batch).map(move |row| (way, row))) {
            let [w, r, b, peepholes] =
                [&w, &r, &b, &p].map(|(_, all)| &all[way * all.len() / ways..][..all.len() / ways]);
            let last_activation = if is_soft { |x: f64| x / (1.0 + x.abs()) } else { f64::tanh };
            let cell = Cell {
                kind,
                w,
                r,
                b,
                peepholes,
                clip: clip.unwrap_or(f64::INFINITY),
                last_activation,
            };
            let [h, c] =
                [&mut h.1, &mut c.1].map(|all| &mut all[(way * batch + row) * hidden..][..hidden]);
            let len = lens[row] as usize;
            for step in 0..len {
                let time =
                    if way == 1 || direction == Direction::Reverse { len - 1 - step } else { step };
                let next = cell.advance(&x.1[(time * batch + row) * width..][..width], h, c);
                h.copy_from_slice(&next);
                y[((time * ways + way) * batch + row) * hidden..][..hidden].copy_from_slice(&next);
            }
        }
        let report =
            Simulator::new().run(graph).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        for (output, wanted) in report.outputs.iter().zip([y, h.1, c.1]) {
            let got = output.values.as_ref().unwrap().values().to_f64();
            assert_close(
                &got,
                &wanted,
                |_| if dtype == F16 { 5e-3 } else { 1e-5 },
                &(seed, kind, &output.name),
            );
        }
    }
}

fn lstm(machine: Machine, [steps, batch, hidden]: [u64; 3], ways: u64) -> ipusim::Report {
    let mut graph = Graph::new(machine);
    let shapes = [[steps, batch, hidden], [ways, 4 * hidden, hidden], [ways, 4 * hidden, hidden]];
    let inputs = shapes.map(|shape| graph.tensor("t", F16, &shape).unwrap());
    let [y, ..] = Lstm::new(inputs).add_to(&mut graph).unwrap();
    graph.output("y", &y).unwrap();
    Simulator::new().estimate(graph).unwrap()
}

#[test]
fn the_steps_are_a_loop_that_moves_neither_weights_nor_sequences() {
    for ways in [1, 2] {
        let [short, long] = [20, 200].map(|steps| lstm(Machine::default(), [steps, 16, 512], ways));
        assert!(long.timing.steps.len() < short.timing.steps.len() + 10);
        let growth = long.timing.total.0 as f64 / short.timing.total.0 as f64;
        assert!((8.0..10.5).contains(&growth), "{growth}");
        let rounds = long.timing.steps.iter().filter(|step| step.runs == 200);
        assert!(rounds.clone().any(|step| step.name.contains("convolve")));
        let staged =
            rounds.filter(|step| step.name.contains("rearrange")).filter_map(|step| step.bytes);
        let weights = 2 * 4 * 512 * 512 * 2;
        assert!(staged.map(|bytes| bytes.0).sum::<u64>() / 200 < weights / 4);
    }
}

#[test]
fn mistakes_blame_their_key() {
    let mut graph = Graph::new(small_machine(4));
    let [x, w, r] =
        [[5, 2, 3], [1, 12, 3], [1, 12, 4]].map(|shape| graph.tensor("t", F32, &shape).unwrap());
    let gru = || Gru::new([x.clone(), w.clone(), r.clone()]);
    for (op, code, key) in [
        (Gru::new([x.clone(), w.clone()]), Code::BadValue, "in"),
        (Gru::new([x.clone(), r.clone(), r.clone()]), Code::BadShape, "in.1"),
        (Gru::new([x.clone(), w.clone(), w.clone()]), Code::BadShape, "in.2"),
        (gru().direction(Direction::Bidirectional), Code::BadShape, "direction"),
        (gru().initial_h(x.clone()), Code::BadShape, "initial_h"),
        (gru().sequence_lens(x.clone()), Code::BadType, "sequence_lens"),
        (gru().activations(["tanh".to_owned()]), Code::BadValue, "activations"),
        (
            gru().activations(["tanh", "swoosh"].map(str::to_owned)),
            Code::UnknownName,
            "activations.1",
        ),
        (gru().clip(-1.0), Code::BadValue, "clip"),
        (gru().out([Out::NEW, (&x).into()]), Code::BadShape, "out.1"),
    ] {
        let error = op.add_to(&mut graph).unwrap_err();
        assert_eq!((error.code, error.key.as_deref()), (code, Some(key)));
    }
}

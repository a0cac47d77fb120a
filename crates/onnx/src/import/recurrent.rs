//! `RNN`, `GRU` and `LSTM`. Each is the op of its name, which has no gradient and does not fold.
//! Where either is needed, the layer is spelt out in primitives.

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::Direction;

use super::activations as act;
use super::call::Call;
use crate::listed;
use crate::net::{Cell, Op, Recurrent, Round, Value};
use crate::types::Type;

impl Cell {
    fn gates(self) -> u64 {
        [1, 3, 4][self as usize]
    }

    /// The usual ones, for one direction.
    fn activations(self) -> &'static [&'static str] {
        [&["Tanh"][..], &["Sigmoid", "Tanh"], &["Sigmoid", "Tanh", "Tanh"]][self as usize]
    }
}

type Function = for<'n> fn(Value<'n>, [f64; 2]) -> Result<Value<'n>>;

/// Each one's name, its defaults for whichever of alpha and beta it takes, and what it does: as an
/// expression, in which those are `A` and `B`, and in primitives.
const ACTIVATIONS: [(&str, &[f32], &str, Function); 11] = [
    ("Relu", &[], "relu(_1)", |x, _| x.unary(Relu)),
    ("Tanh", &[], "tanh(_1)", |x, _| x.unary(Tanh)),
    ("Sigmoid", &[], "sigmoid(_1)", |x, _| x.unary(Sigmoid)),
    ("Affine", &[1.0, 0.0], "_1 * A + B", |x, [a, b]| x.times(a)?.plus(b)),
    ("LeakyRelu", &[0.01], "select(_1 > 0, _1, _1 * A)", |x, [a, _]| act::leaky_relu(x, a)),
    ("ThresholdedRelu", &[1.0], "select(_1 > A, _1, 0)", |x, [a, _]| act::thresholded_relu(x, a)),
    ("ScaledTanh", &[1.0, 1.0], "tanh(_1 * B) * A", |x, [a, b]| x.times(b)?.unary(Tanh)?.times(a)),
    ("HardSigmoid", &[0.2, 0.5], "clamp(_1 * A + B, 0, 1)", |x, [a, b]| act::hard_sigmoid(x, a, b)),
    ("Elu", &[1.0], "select(_1 > 0, _1, expm1(min(_1, 0)) * A)", |x, [a, _]| act::elu(x, a, 1.0)),
    ("Softsign", &[], "_1 / (abs(_1) + 1)", |x, _| act::softsign(x)),
    ("Softplus", &[], "softplus(_1)", |x, _| x.unary(Softplus)),
];

#[derive(Clone, Copy)]
struct Activation {
    template: &'static str,
    function: Function,
    parameters: [f64; 2],
}

impl Activation {
    fn expression(&self) -> String {
        let [a, b] = self.parameters.map(|number| format!("{:?}", number as f32).to_lowercase());
        self.template.replace('A', &a).replace('B', &b)
    }
}

/// Those of each direction in turn. Each takes the next alpha and beta, if it has any.
fn activations(c: &Call, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let usual = cell.activations().repeat(directions);
    let names = c.texts("activations")?.map_or(usual.clone(), |x| x.iter().map(|x| &**x).collect());
    // The default for an RNN has two, even for one direction.
    if names.len() != usual.len() && (cell, names.len()) != (Cell::Rnn, 2) {
        return Err(diagnostic!(BadValue, "`activations` must have {} entries", usual.len()));
    }
    let given = [c.floats("activation_alpha")?, c.floats("activation_beta")?];
    let mut given = given.map(|list| list.unwrap_or_default().iter());
    let each = names[..usual.len()].iter().map(|name| {
        let Some(&(_, defaults, template, function)) =
            ACTIVATIONS.iter().find(|x| x.0.eq_ignore_ascii_case(name))
        else {
            return Err(diagnostic!(Unsupported, "the activation `{name}` is not supported")
                .with_help(format!("the choices are {}", listed(ACTIVATIONS.map(|x| x.0)))));
        };
        let parameters = [0, 1]
            .map(|at| defaults.get(at).map_or(0.0, |x| (*given[at].next().unwrap_or(x)).into()));
        Ok(Activation { template, function, parameters })
    });
    each.collect()
}

/// A layer whose operands agree, with the steps before the batch.
struct Layer<'n> {
    cell: Cell,
    x: Value<'n>,
    /// These have a leading dimension of directions.
    weights: [Value<'n>; 2],
    biases: Option<Value<'n>>,
    peepholes: Option<Value<'n>>,
    initial: Vec<Option<Value<'n>>>,
    lens: Option<Value<'n>>,
    /// Whether each direction goes backwards.
    directions: &'static [bool],
    activations: Vec<Activation>,
    clip: Option<f64>,
    /// `linear_before_reset` for a GRU, and `input_forget` for an LSTM.
    is_variant: bool,
}

pub fn layer<'n>(c: &Call<'_, 'n>, cell: Cell) -> Result<Vec<Value<'n>>> {
    let ways: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (directions, is_batch_first) = (c.choice("direction", &ways)?, c.flag("layout", false)?);
    let turned = |x: Value<'n>| {
        x.dims::<3>().and_then(|_| if is_batch_first { x.moved(0, 1) } else { Ok(x) })
    };
    let (x, [.., width]) = (turned(c.input(0)?)?, c.input(2)?.dims::<3>()?);
    let ([_, batch, inputs], ways, rows) =
        (x.dims()?, directions.len() as u64, cell.gates() * width);
    x.must_be_float()?;
    if c.int("hidden_size")?.is_some_and(|given| given as u64 != width) {
        return Err(diagnostic!(BadShape, "`hidden_size` is not that of {}", c.input(2)?));
    }
    let shaped = |index, shape: &[u64]| c.optional(index).map(|x| x.shaped(shape)).transpose();
    let initial =
        |index| c.optional(index).map(|x| turned(x)?.shaped(&[ways, batch, width])).transpose();
    let layer = Layer {
        cell,
        x,
        weights: [
            c.input(1)?.shaped(&[ways, rows, inputs])?,
            c.input(2)?.shaped(&[ways, rows, width])?,
        ],
        biases: shaped(3, &[ways, 2 * rows])?,
        lens: shaped(4, &[batch])?,
        initial: (5..6 + usize::from(cell == Cell::Lstm)).map(initial).collect::<Result<_>>()?,
        peepholes: shaped(7, &[ways, 3 * width])?,
        directions,
        activations: activations(c, cell, directions.len())?,
        clip: c.float("clip")?,
        is_variant: match cell {
            Cell::Rnn => false,
            Cell::Gru => c.flag("linear_before_reset", false)?,
            Cell::Lstm => c.flag("input_forget", false)?,
        },
    };
    let optional = (3..8).filter_map(|index| c.optional(index));
    let is_trained = layer.weights.into_iter().chain([x]).chain(optional).any(|x| x.needs_grad);
    let is_spelt = is_trained || c.is_constant() || x.len() == 0 || width == 0;
    let results = if is_spelt { layer.spelt_out()? } else { layer.as_op()? }.into_iter();
    results.map(|y| if is_batch_first { y.moved(y.rank() - 2, 0) } else { Ok(y) }).collect()
}

impl<'n> Layer<'n> {
    /// Every step's output and the last states.
    fn as_op(&self) -> Result<Vec<Value<'n>>> {
        let (&Self { cell, x, weights: [w, r], clip, is_variant, .. }, net) = (self, self.x.net);
        let lens = self.lens.map(|lens| lens.cast(Type::I32)).transpose()?;
        let optional = [
            self.biases,
            lens,
            self.initial[0],
            self.initial.get(1).copied().flatten(),
            self.peepholes,
        ];
        let direction = match self.directions {
            [false] => Direction::Forward,
            [true] => Direction::Reverse,
            _ => Direction::Bidirectional,
        };
        let (has, activations) = (
            optional.map(|x| x.is_some()),
            self.activations.iter().map(Activation::expression).collect(),
        );
        let op = Op::Recurrent(Recurrent { cell, has, direction, activations, clip, is_variant });
        let args = Vec::from_iter([x, w, r].into_iter().chain(optional.into_iter().flatten()));
        let y = net.add(op, &args, x.ty, &[x.shape[0], r.shape[0], x.shape[1], r.shape[2]])?;
        let states = (0..self.initial.len())
            .map(|index| net.add(Op::Further(index), &[y], x.ty, &y.shape[1..]));
        [Ok(y)].into_iter().chain(states).collect()
    }

    /// The same, from a loop of primitives.
    fn spelt_out(&self) -> Result<Vec<Value<'n>>> {
        let each = (0..self.directions.len())
            .map(|way| self.direction(way))
            .collect::<Result<Vec<_>>>()?;
        let joined = |index: usize| {
            let dim = usize::from(index == 0);
            let parts = each.iter().map(|own| own[index].unsqueeze(dim));
            self.x.net.concat(&parts.collect::<Result<Vec<_>>>()?, dim)
        };
        (0..=self.initial.len()).map(joined).collect()
    }

    fn direction(&self, way: usize) -> Result<Vec<Value<'n>>> {
        let (net, [steps, batch, _]) = (self.x.net, self.x.dims()?);
        let own = |x: Value<'n>| x.slice(0, way as u64, 1)?.reshape(&x.shape[1..]);
        let in_order = |x: Value<'n>| if self.directions[way] { x.reverse(0) } else { Ok(x) };
        let ([w, r], [_, rows, width]) =
            (self.weights.map(|x| own(x)?.transpose_matrices()), self.weights[1].dims()?);
        let bias =
            |side: u64| self.biases.map(|both| own(both)?.slice(0, side * rows, rows)).transpose();
        let (r, r_bias, peepholes) = (r?, bias(1)?, self.peepholes.map(own).transpose()?);

        let weighted = super::products::product(self.x, w?)?;
        let mut inputs =
            vec![in_order(bias(0)?.map_or(Ok(weighted), |bias| weighted.plus(bias))?)?];
        if let Some(lens) = self.lens {
            inputs.push(in_order(net.iota(lens.ty, steps, 3)?.binary(Lt, lens.unsqueeze(1)?)?)?);
        }
        let zeros = || net.number(self.x.ty, 0.0)?.broadcast(&[batch, width]);
        let initial =
            self.initial.iter().map(|x| x.map_or_else(zeros, own)).collect::<Result<Vec<_>>>()?;
        let is_constant = [Some(r), r_bias, peepholes].iter().flatten().all(|x| x.is_known);
        let done = net.scan((steps, is_constant), &initial, &inputs, &|_, old, step| {
            let recurrent = |h: Value<'n>, first: u64, gates: u64| {
                let part = |x: Value<'n>| x.slice(x.rank() - 1, first * width, gates * width);
                let sums = h.matmul(part(r)?)?;
                r_bias.map_or(Ok(sums), |bias| sums.plus(part(bias)?))
            };
            let new = self.step(way, step[0], old, &recurrent, peepholes)?;
            let Some(&is_inside) = step.get(1) else {
                return Ok(Round { results: vec![new[0]], states: new });
            };
            let states = new.iter().zip(old).map(|(new, &old)| new.when(is_inside, old));
            Ok(Round {
                states: states.collect::<Result<_>>()?,
                results: vec![new[0].when(is_inside, 0.0)?],
            })
        })?;
        Ok([vec![in_order(done.results[0])?], done.states].concat())
    }

    /// The next states. `recurrent` weighs a state for so many gates, from a first.
    fn step(
        &self,
        way: usize,
        weighted: Value<'n>,
        old: &[Value<'n>],
        recurrent: &dyn Fn(Value<'n>, u64, u64) -> Result<Value<'n>>,
        peepholes: Option<Value<'n>>,
    ) -> Result<Vec<Value<'n>>> {
        let (h, width) = (old[0], old[0].shape[1]);
        let part = |x: Value<'n>, gate: u64| x.slice(x.rank() - 1, gate * width, width);
        let apply = |index: usize, x| {
            let own = self.activations[way * self.cell.activations().len() + index];
            (own.function)(x, own.parameters)
        };
        let gate = |index, x: Value<'n>| {
            apply(index, self.clip.map_or(Ok(x), |most| x.clamp(-most, most))?)
        };
        match self.cell {
            Cell::Rnn => Ok(vec![gate(0, weighted.plus(recurrent(h, 0, 1)?)?)?]),
            Cell::Gru => {
                let sums = recurrent(h, 0, 2 + u64::from(self.is_variant))?;
                let [update, reset] =
                    [0, 1].map(|own| gate(0, part(weighted, own)?.plus(part(sums, own)?)?));
                let kept = if self.is_variant {
                    part(sums, 2)?.times(reset?)?
                } else {
                    recurrent(h.times(reset?)?, 2, 1)?
                };
                let new = gate(1, part(weighted, 2)?.plus(kept)?)?;
                Ok(vec![new.plus(update?.times(h.minus(new)?)?)?])
            }
            Cell::Lstm => {
                let sums = weighted.plus(recurrent(h, 0, 4)?)?;
                let peeping = |own, cell: Value<'n>| {
                    let sum = part(sums, own)?;
                    gate(
                        0,
                        peepholes.map_or(Ok(sum), |all| sum.plus(cell.times(part(all, own)?)?))?,
                    )
                };
                let input = peeping(0, old[1])?;
                let forget = if self.is_variant {
                    input.unary(Neg)?.plus(1.0)?
                } else {
                    peeping(2, old[1])?
                };
                let cell = forget.times(old[1])?.plus(input.times(gate(1, part(sums, 3)?)?)?)?;
                Ok(vec![peeping(1, cell)?.times(apply(2, cell)?)?, cell])
            }
        }
    }
}

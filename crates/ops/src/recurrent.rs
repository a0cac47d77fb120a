//! `lstm`, `gru` and `rnn`: their keys, which are ONNX's, and the checks of those.

mod cells;
mod steps;

use ipusim_codelets::expression::Expression;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::operands::check_apart;
use crate::params::{choice_param, params};
use crate::{AVAILABLE_MEMORY, Op, Out};

/// Which way a recurrent layer goes through its sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// From the first step to the last.
    Forward,
    /// From the last to the first.
    Reverse,
    /// Forward, and then in reverse with weights of its own.
    Bidirectional,
}

choice_param!(Direction {
    "forward" => Forward, "reverse" => Reverse, "bidirectional" => Bidirectional,
});

macro_rules! recurrent_params {
    ($(#[doc = $doc:literal])+ pub struct $name:ident optional { $($own:tt)* }) => {
        params! {
            $(#[doc = $doc])+
            pub struct $name {
                /// x [steps, batch, inputs], of f32 or f16; w [directions, gates × hidden, inputs];
                /// r [directions, gates × hidden, hidden]; and perhaps b [directions, 2 × gates ×
                /// hidden], which has the biases of w and then those of r.
                inputs as "in": Vec<Tensor>,
            }
            optional {
                $($own)*
                /// The first h [directions, batch, hidden]; zeros by default.
                initial_h: Option<Tensor> = None,
                /// The steps of each of the batch, as i32. Past them y is 0 and the state stays.
                sequence_lens: Option<Tensor> = None,
                /// By default `forward`, or `bidirectional` if w has two directions.
                direction: Option<Direction> = None,
                /// Holds what goes into each gate's activation within ± this.
                clip: Option<f64> = None,
                /// The type that products are summed in: f32 by default, or f16 for f16 operands.
                partials: DType = DType::F32,
                /// The share of a tile's memory for a product's temporaries; 0.6 by default.
                available_memory: f64 = AVAILABLE_MEMORY,
            }
        }

        impl $name {
            /// `usual` are the default activations.
            fn layer(&self, gates: u64, usual: &[&str]) -> Result<Layer> {
                let Self { direction, clip, partials, available_memory, .. } = *self;
                let (operands, sizes) = operands(&self.inputs, gates)?;
                let layer = Layer {
                    is_reversed: reversals(direction, sizes.directions)?,
                    activations: activations(&self.activations, usual, &sizes)?,
                    lens: self.sequence_lens.clone(),
                    operands, sizes, clip, partials, available_memory,
                };
                layer.check().map(|()| layer)
            }
        }
    };
}

recurrent_params! {
    /// A layer of long short-term memory, as a loop over the steps. Its gates are in the order
    /// input, output, forget, cell.
    pub struct Lstm optional {
        /// y [steps, directions, batch, hidden], and the last h and c [directions, batch, hidden].
        out: [Out; 3] = [Out::NEW; 3],
        /// For the gates, the candidate and the output: names such as `tanh`, or expressions in
        /// `_1`. By default sigmoid, tanh, tanh. The reverse direction may have three of its own.
        activations: Vec<String> = Vec::new(),
        /// The first c; zeros by default.
        initial_c: Option<Tensor> = None,
        /// [directions, 3 × hidden]: what c is multiplied by in the input, output and forget gates.
        peepholes: Option<Tensor> = None,
        /// Whether the forget gate is 1 less the input gate; false by default.
        input_forget: bool = false,
    }
}

recurrent_params! {
    /// A layer of gated recurrent units, as a loop over the steps. Its gates are in the order
    /// update, reset, candidate.
    pub struct Gru optional {
        /// y [steps, directions, batch, hidden], and the last h [directions, batch, hidden].
        out: [Out; 2] = [Out::NEW; 2],
        /// For the gates and the candidate: names such as `tanh`, or expressions in `_1`. By
        /// default sigmoid, tanh. The reverse direction may have two of its own.
        activations: Vec<String> = Vec::new(),
        /// Whether the reset gate comes after the product with r, as in PyTorch; false by default.
        linear_before_reset: bool = false,
    }
}

recurrent_params! {
    /// A plain recurrent layer with one gate, as a loop over the steps.
    pub struct Rnn optional {
        /// y [steps, directions, batch, hidden], and the last h [directions, batch, hidden].
        out: [Out; 2] = [Out::NEW; 2],
        /// A name such as `relu`, or an expression in `_1`; tanh by default. The reverse direction
        /// may have one of its own.
        activations: Vec<String> = Vec::new(),
    }
}

impl Op for Lstm {
    const NAME: &str = "lstm";
    type Output = [Tensor; 3];

    fn add_steps(&self, graph: &mut Graph) -> Result<[Tensor; 3]> {
        let layer = self.layer(4, &["sigmoid", "tanh", "tanh"])?;
        let Sizes { dtype, directions, hidden, .. } = layer.sizes;
        expect(self.peepholes.as_ref(), "peepholes", dtype, &[directions, 3 * hidden])?;
        let states = [("initial_h", &self.initial_h), ("initial_c", &self.initial_c)];
        layer.build(graph, &states, &self.out, &|round| cells::lstm(round, self))
    }
}

impl Op for Gru {
    const NAME: &str = "gru";
    type Output = [Tensor; 2];

    fn add_steps(&self, graph: &mut Graph) -> Result<[Tensor; 2]> {
        let cell = if self.linear_before_reset { cells::gru_reset_after } else { cells::gru };
        let layer = self.layer(3, &["sigmoid", "tanh"])?;
        layer.build(graph, &[("initial_h", &self.initial_h)], &self.out, &cell)
    }
}

impl Op for Rnn {
    const NAME: &str = "rnn";
    type Output = [Tensor; 2];

    fn add_steps(&self, graph: &mut Graph) -> Result<[Tensor; 2]> {
        let layer = self.layer(1, &["tanh"])?;
        layer.build(graph, &[("initial_h", &self.initial_h)], &self.out, &cells::rnn)
    }
}

#[derive(Clone, Copy)]
struct Sizes {
    dtype: DType,
    steps: u64,
    batch: u64,
    directions: u64,
    gates: u64,
    hidden: u64,
}

struct Operands {
    x: Tensor,
    /// w and r.
    weights: [Tensor; 2],
    biases: Option<Tensor>,
}

/// What the three ops have in common.
struct Layer {
    operands: Operands,
    sizes: Sizes,
    /// For each direction.
    is_reversed: Vec<bool>,
    /// For each direction, as expressions.
    activations: Vec<Vec<String>>,
    lens: Option<Tensor>,
    clip: Option<f64>,
    partials: DType,
    available_memory: f64,
}

impl Layer {
    fn check(&self) -> Result<()> {
        if let Some(clip) = self.clip.filter(|clip| !(clip.is_finite() && *clip >= 0.0)) {
            return Err(
                diagnostic!(BadValue, "`clip` is finite and 0 or more, not {clip}").in_key("clip")
            );
        }
        expect(self.lens.as_ref(), "sequence_lens", DType::I32, &[self.sizes.batch])
    }

    /// The results are y, and then the last value of each of `states`, which are given by key.
    fn build<const N: usize>(
        &self,
        graph: &mut Graph,
        states: &[(&str, &Option<Tensor>)],
        outs: &[Out; N],
        cell: steps::Cell,
    ) -> Result<[Tensor; N]> {
        let Sizes { dtype, steps, batch, directions, hidden, .. } = self.sizes;
        let whole = [steps, directions, batch, hidden];
        let shape = |place: usize| &whole[place.min(1)..];
        states.iter().try_for_each(|(key, state)| expect(state.as_ref(), key, dtype, shape(1)))?;
        check_apart(graph, outs).map_err(|error| error.in_key("out"))?;
        let checked = outs.iter().enumerate().map(|(place, out)| {
            out.checked(dtype, shape(place)).map_err(|error| error.in_key(place).in_key("out"))
        });
        let existing = checked.collect::<Result<Vec<_>>>()?;

        let initial = Vec::from_iter(states.iter().map(|(_, state)| state.as_ref()));
        let by_direction = steps::add_loops(graph, self, &initial, cell)?;
        let results = existing.into_iter().enumerate().map(|(place, out)| {
            let dim = usize::from(place == 0);
            let mut one = shape(place).to_vec();
            one[dim] = 1;
            let parts = by_direction.iter().map(|results| results[place].reshape(&one));
            let result = Tensor::concat(&parts.collect::<Result<Vec<_>>>()?, dim)?;
            let Some(out) = out else { return Ok(result) };
            graph.named("deliver", |graph| graph.copy(&result, &out)).map(|()| out)
        });
        Ok(crate::op::Results::from_tensors(results.collect::<Result<_>>()?))
    }
}

fn operands(inputs: &[Tensor], gates: u64) -> Result<(Operands, Sizes)> {
    let ([x, w, r] | [x, w, r, _]) = inputs else {
        let error =
            diagnostic!(BadValue, "it takes x, w, r and perhaps b, not {} operands", inputs.len());
        return Err(error.with_help("ONNX's later operands are keys of their own").in_key("in"));
    };
    let (&[steps, batch, width], &[directions, _, hidden]) = (x.shape(), r.shape()) else {
        return Err(diagnostic!(BadShape, "x and r have rank 3, unlike {x} and {r}").in_key("in"));
    };
    let (dtype, rows) = (x.dtype(), gates.saturating_mul(hidden));
    if !dtype.is_float() {
        return Err(diagnostic!(BadType, "x is f32 or f16, not {dtype}").in_key(0).in_key("in"));
    }
    if steps > i32::MAX as u64 {
        return Err(diagnostic!(Limit, "there are more than 2^31 − 1 steps").in_key("in"));
    }
    expect(Some(r), "in.2", dtype, &[directions, rows, hidden])?;
    expect(Some(w), "in.1", dtype, &[directions, rows, width])?;
    expect(inputs.get(3), "in.3", dtype, &[directions, 2 * rows])?;
    let operands =
        Operands { x: x.clone(), weights: [w.clone(), r.clone()], biases: inputs.get(3).cloned() };
    Ok((operands, Sizes { dtype, steps, batch, directions, gates, hidden }))
}

fn expect(tensor: Option<&Tensor>, key: &str, dtype: DType, shape: &[u64]) -> Result<()> {
    let error = match tensor {
        Some(x) if x.dtype() != dtype => diagnostic!(BadType, "{x} must be {dtype} {shape:?}"),
        Some(x) if x.shape() != shape => diagnostic!(BadShape, "{x} must be {dtype} {shape:?}"),
        _ => return Ok(()),
    };
    Err(error.in_key(key))
}

fn reversals(direction: Option<Direction>, directions: u64) -> Result<Vec<bool>> {
    match (direction, directions) {
        (None | Some(Direction::Forward), 1) => Ok(vec![false]),
        (Some(Direction::Reverse), 1) => Ok(vec![true]),
        (None | Some(Direction::Bidirectional), 2) => Ok(vec![false, true]),
        _ => Err(diagnostic!(BadShape, "the weights are for {directions} direction(s)")
            .with_help("`bidirectional` takes two, and the others one")
            .in_key(if direction.is_some() { "direction" } else { "in" })),
    }
}

fn activations(given: &[String], usual: &[&str], sizes: &Sizes) -> Result<Vec<Vec<String>>> {
    let (each, directions) = (usual.len(), sizes.directions as usize);
    let texts =
        if given.is_empty() { usual.to_vec() } else { given.iter().map(|x| x.trim()).collect() };
    if texts.len() != each && texts.len() != each * directions {
        let error =
            diagnostic!(BadValue, "a direction takes {each} activation(s), not {}", texts.len());
        return Err(error.in_key("activations"));
    }
    let expressions = texts.iter().enumerate().map(|(place, &text)| {
        let expr = if text.contains("_1") {
            text.to_owned()
        } else {
            format!("{}(_1)", text.to_lowercase())
        };
        let blame =
            |error: ipusim_diagnostic::Diagnostic| error.in_key(place).in_key("activations");
        match Expression::compile(&expr, &[sizes.dtype], Some(sizes.dtype)).map_err(blame)?.dtype()
        {
            dtype if dtype == sizes.dtype => Ok(expr),
            dtype => Err(blame(diagnostic!(BadType, "it gives {dtype}, not {}", sizes.dtype))),
        }
    });
    let expressions = expressions.collect::<Result<Vec<_>>>()?;
    Ok(expressions.chunks(each).cycle().take(directions).map(<[_]>::to_vec).collect())
}

//! The loop of a recurrent layer, as PopLibs has it: each round counts, slices its input out of the
//! sequence, updates the state in place, and adds h to the output.

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Map, Program, Tensor};
use ipusim_region::{Layout, Piece};
use ipusim_vertex::DType;

use super::{Layer, Sizes};
use crate::rows::step;
use crate::{DynamicSlice, DynamicUpdate, Fill, Matmul, Op, Out, Pass};

/// A tile has the state in runs of so many units, which is what a product takes in (PopLibs).
const GRAIN: u64 = 16;

/// Adds the steps that take the state from one round to the next.
pub(super) type Cell<'a> = &'a dyn Fn(&mut Round) -> Result<()>;

/// The body of a loop, as it is being built.
pub(super) struct Round<'a> {
    pub graph: &'a mut Graph,
    layer: &'a Layer,
    pub direction: usize,
    /// [batch, inputs].
    pub x: Tensor,
    /// h, and then any others. Each is [batch, hidden].
    pub states: Vec<Tensor>,
    setup: &'a mut Setup,
}

/// What the rounds need, and is made once before them.
#[derive(Default)]
struct Setup {
    /// A part of the weights, and where a product wants it.
    weights: Vec<[Tensor; 2]>,
    /// One or two biases, and where their sum goes.
    biases: Vec<(Vec<Tensor>, Tensor)>,
}

/// For each direction: its y, and the last value of each state.
pub(super) fn add_loops(
    graph: &mut Graph,
    layer: &Layer,
    initial: &[Option<&Tensor>],
    cell: Cell,
) -> Result<Vec<Vec<Tensor>>> {
    // The bodies are built first, since their steps lay out the sequence and the weights.
    let (x, mut setup) = (&layer.operands.x, Setup::default());
    let sequence = graph.tensor(graph.label("sequence"), x.dtype(), x.shape())?;
    let name = |direction: usize| if layer.is_reversed[direction] { "reverse" } else { "forward" };
    let loops = (0..layer.is_reversed.len()).map(|direction| {
        graph.named(name(direction), |graph| {
            Loop::new(graph, (layer, direction), &sequence, (initial.len(), cell), &mut setup)
        })
    });
    let loops = loops.collect::<Result<Vec<_>>>()?;
    setup.add_to(graph)?;
    graph.named("rearrange", |graph| graph.copy(x, &sequence))?;
    let run =
        |one: Loop| graph.named(name(one.direction), |graph| one.add_to(graph, layer, initial));
    loops.into_iter().map(run).collect()
}

/// The loop of one direction.
struct Loop {
    direction: usize,
    y: Tensor,
    states: Vec<Tensor>,
    time: Tensor,
    body: Program,
}

impl Loop {
    fn new(
        graph: &mut Graph,
        (layer, direction): (&Layer, usize),
        sequence: &Tensor,
        (states, cell): (usize, Cell),
        setup: &mut Setup,
    ) -> Result<Self> {
        let Sizes { dtype, steps, batch, hidden, .. } = layer.sizes;
        let y = graph.tensor(graph.label("y"), dtype, &[steps, batch, hidden])?;
        ipusim_region::checked_len(&[batch, hidden])?;
        let layout = state_layout(graph, &layer.sizes);
        let states = ["h", "c"][..states].iter().map(|name| {
            graph.tensor_with_layout(graph.label(name), dtype, &[batch, hidden], layout.clone())
        });
        let states = states.collect::<Result<Vec<_>>>()?;
        let time = graph.tensor(graph.label("time"), DType::I32, &[])?;
        graph.map(&time, Map::Tile(graph.tiles().at(0)))?;
        let body = graph.block(|graph| {
            if y.is_empty() {
                return Ok(());
            }
            let slice = DynamicSlice::new([sequence.clone(), time.clone()], 1u64);
            let x = graph.named("slice", |graph| slice.build(graph))?.index(0, 0)?;
            let round = Round { graph, layer, direction, x, states: states.clone(), setup };
            let h = round.advance(cell, &time)?.reshape(&[1, batch, hidden])?;
            graph
                .named("update", |graph| DynamicUpdate::new([h, time.clone()], &y).build(graph))?;
            let count = if layer.is_reversed[direction] { "_1 - 1" } else { "_1 + 1" };
            step(graph, "count", [&time], count, Out::from(&time)).map(drop)
        })?;
        Ok(Self { direction, y, states, time, body })
    }

    fn add_to(
        self,
        graph: &mut Graph,
        layer: &Layer,
        initial: &[Option<&Tensor>],
    ) -> Result<Vec<Tensor>> {
        let (Self { direction, y, states, time, body }, steps) = (self, layer.sizes.steps);
        graph.named("start", |graph| {
            states.iter().zip(initial).try_for_each(|(state, initial)| match initial {
                Some(initial) => graph.copy(&initial.index(0, direction as i64)?, state),
                None => Fill::new(0.0).out(state).build(graph).map(drop),
            })?;
            let first = if layer.is_reversed[direction] { steps as f64 - 1.0 } else { 0.0 };
            Fill::new(first).out(&time).build(graph)
        })?;
        graph.reserve(&y);
        graph.repeat(steps, body).map(|()| [vec![y], states].concat())
    }
}

impl Setup {
    fn add_to(self, graph: &mut Graph) -> Result<()> {
        if !self.weights.is_empty() {
            let side = |side: usize| {
                let parts = self.weights.iter().map(|pair| pair[side].flatten());
                Tensor::concat(&parts.collect::<Result<Vec<_>>>()?, 0)
            };
            let (given, arranged) = (side(0)?, side(1)?);
            graph.settle(&arranged);
            if !graph.is_mapped(&given) {
                graph.offer_layout(&given, &graph.layout_of(&arranged));
            }
            graph.named("weights", |graph| graph.copy(&given, &arranged))?;
        }
        self.biases.into_iter().try_for_each(|(terms, sum)| match &terms[..] {
            [of_w, of_r] => {
                step(graph, "biases", [of_w, of_r], "_1 + _2", Out::from(sum)).map(drop)
            }
            _ => graph.named("biases", |graph| graph.copy(&terms[0], &sum)),
        })
    }
}

impl Round<'_> {
    /// Runs the cell, and gives what goes to y.
    fn advance(mut self, cell: Cell, time: &Tensor) -> Result<Tensor> {
        let Some(lens) = &self.layer.lens else {
            return cell(&mut self).map(|()| self.states[0].clone());
        };
        let (lens, states) = (lens.reshape(&[self.layer.sizes.batch, 1])?, self.states.clone());
        let kept = states.iter().map(|_| self.like_state("kept")).collect::<Result<Vec<_>>>()?;
        let [from, to] = [&states, &kept].map(|parts| Tensor::concat(parts, 1));
        let (from, to) = (from?, to?);
        self.graph.named("keep", |graph| graph.copy(&from, &to))?;
        cell(&mut self)?;
        self.update("mask", [&from, time, &lens, &to], "select(_2 < _3, _1, _4)")?;
        step(self.graph, "mask", [&states[0], time, &lens], "select(_2 < _3, _1, 0)", Out::NEW)
    }

    /// A new tensor that is laid out as the state is.
    pub fn like_state(&mut self, name: &str) -> Result<Tensor> {
        let (h, graph) = (&self.states[0], &mut *self.graph);
        graph.tensor_with_layout(graph.label(name), h.dtype(), h.shape(), graph.layout_of(h))
    }

    /// The product of x, of some `h` or of both with the weights of some gates, in one matmul, with
    /// the biases that go with them. Each gate is laid out as the state is.
    pub fn weigh(
        &mut self,
        name: &str,
        inputs: [Option<&Tensor>; 2],
        gates: Range<u64>,
    ) -> Result<Vec<Tensor>> {
        let Layer { operands, sizes, partials, available_memory, .. } = self.layer;
        let rows = gates.start * sizes.hidden..gates.end * sizes.hidden;
        let sides = || (0..2).filter(|&side| inputs[side].is_some());
        let direction = self.direction as i64;
        let parts =
            sides().map(|side| operands.weights[side].index(0, direction)?.slice(0, rows.clone()));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let mut weights = Tensor::concat(&parts, 1)?;
        // The product can lay out only a tensor that it has all of. Any other is copied for it.
        let is_free =
            |part: &Tensor| part.view().whole_tensor().is_some() && !self.graph.is_mapped(part);
        if !parts.iter().all(is_free) {
            let name = self.graph.label(&format!("{name}/weights"));
            let arranged = self.graph.tensor(name, sizes.dtype, weights.shape())?;
            self.setup.weights.push([std::mem::replace(&mut weights, arranged.clone()), arranged]);
        }

        let gates = gates.map(|_| self.like_state("gate")).collect::<Result<Vec<_>>>()?;
        let all = Tensor::concat(&gates, 1)?;
        let input = Tensor::concat(&Vec::from_iter(inputs.into_iter().flatten().cloned()), 1)?;
        let product =
            Matmul::new([input, weights.transpose(&[1, 0])?]).out(&all).pass(Pass::InferenceFwd);
        let product = product.partials(*partials).available_memory(*available_memory);
        self.graph.named(name, |graph| product.build(graph))?;

        if let Some(biases) = &operands.biases {
            let biases = biases.index(0, direction)?.reshape(&[2, sizes.gates * sizes.hidden])?;
            let terms = sides().map(|side| biases.index(0, side as i64)?.slice(0, rows.clone()));
            let (first, graph) = (all.index(0, 0)?, &mut *self.graph);
            let layout = graph.layout_of(&first);
            let sum = graph.tensor_with_layout(
                graph.label("bias"),
                sizes.dtype,
                first.shape(),
                layout,
            )?;
            self.setup.biases.push((terms.collect::<Result<_>>()?, sum.clone()));
            self.update("add_bias", [&all, &sum], "_1 + _2")?;
        }
        Ok(gates)
    }

    /// One of the direction's activations, as an expression.
    pub fn activation(&self, which: usize) -> &str {
        &self.layer.activations[self.direction][which]
    }

    /// Applies an activation to some gates, in place.
    pub fn activate(&mut self, which: usize, gates: &[&Tensor]) -> Result<()> {
        let all = Tensor::concat(&Vec::from_iter(gates.iter().copied().cloned()), 0)?;
        if let Some(clip) = self.layer.clip {
            let clipping = crate::Clip::new(&all).out(&all).min(-clip).max(clip);
            self.graph.named("clip", |graph| clipping.build(graph))?;
        }
        let expr = self.activation(which).to_owned();
        self.update("activate", [&all], &expr)
    }

    /// A `map` into its first operand.
    pub fn update<const N: usize>(
        &mut self,
        name: &str,
        inputs: [&Tensor; N],
        expr: &str,
    ) -> Result<()> {
        step(self.graph, name, inputs, expr, Out::from(inputs[0])).map(drop)
    }
}

/// Runs of [`GRAIN`] units, for one of the batch after another, on tiles that are evenly apart.
fn state_layout(graph: &Graph, &Sizes { dtype, batch, hidden, .. }: &Sizes) -> Arc<Layout> {
    let grains = hidden.div_ceil(GRAIN).saturating_mul(batch);
    if grains == 0 {
        return graph.linear_layout(dtype, 0);
    }
    // The states and the gates.
    let own = graph.tiles_holding(grains.saturating_mul(6 * GRAIN * dtype.size()));
    let tiles = u64::from(own.count);
    let each = grains.div_ceil(tiles);
    let (apart, mut pieces, mut grain) = (tiles / grains.div_ceil(each), Vec::new(), 0);
    while grain < grains {
        let (unit, row) = (grain / batch * GRAIN, grain % batch);
        let (rows, width) =
            ((batch - row).min(each - grain % each), GRAIN.min(hidden - unit) as i64);
        let piece = Piece::point([0, (row * hidden + unit) as i64])
            .with_dim(rows as i64, [width, hidden as i64]);
        pieces.push((own.at((grain / each + 1) * apart - 1), piece.with_dim(width, [1, 1])));
        ipusim_region::spend(1);
        grain += rows;
    }
    Arc::new(Layout::packed(pieces))
}

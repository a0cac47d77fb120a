//! What one round of each kind of layer does to its state, in the steps that PopLibs takes.

use ipusim_diagnostic::Result;
use ipusim_graph::Tensor;

use super::Lstm;
use super::steps::Round;
use crate::Out;
use crate::rows::step;

pub(super) fn lstm(round: &mut Round, keys: &Lstm) -> Result<()> {
    let (x, [h, c]) = (round.x.clone(), [0, 1].map(|state| round.states[state].clone()));
    let gates = round.weigh("weigh", [Some(&x), Some(&h)], 0..4)?;
    let [input, output, forget, candidate] = [0, 1, 2, 3].map(|gate| &gates[gate]);
    let peek = |round: &mut Round, gate: usize| {
        let Some(all) = &keys.peepholes else { return Ok(()) };
        let own = all
            .index(0, round.direction as i64)?
            .reshape(&[3, c.shape()[1]])?
            .index(0, gate as i64)?;
        round.update("peephole", [&gates[gate], &own, &c], "_1 + _2 * _3")
    };
    peek(round, 0)?;
    peek(round, 2)?;
    // The output gate's peephole sees the new c.
    let early = if keys.peepholes.is_some() { 2 } else { 3 };
    round.activate(0, &[input, forget, output][..early])?;
    round.activate(1, &[candidate])?;
    if keys.input_forget {
        step(round.graph, "couple", [input], "1 - _1", Out::from(forget))?;
    }
    let kept = Tensor::concat(&[c.clone(), candidate.clone()], 0)?;
    round.update(
        "gate",
        [&kept, &Tensor::concat(&[forget.clone(), input.clone()], 0)?],
        "_1 * _2",
    )?;
    round.update("add_candidate", [&c, candidate], "_1 + _2")?;
    if keys.peepholes.is_some() {
        peek(round, 1)?;
        round.activate(0, &[output])?;
    }
    let activation = round.activation(2);
    let (names, value) = activation.split_at(activation.rfind(';').map_or(0, |end| end + 1));
    let expr = format!("{names}({value}) * _2");
    step(round.graph, "output", [&c, output], &expr, Out::from(h)).map(drop)
}

pub(super) fn gru(round: &mut Round) -> Result<()> {
    let (x, h) = (round.x.clone(), round.states[0].clone());
    let gates = round.weigh("weigh", [Some(&x), Some(&h)], 0..2)?;
    let (update, reset) = (&gates[0], &gates[1]);
    round.activate(0, &[update, reset])?;
    round.update("reset", [reset, &h], "_1 * _2")?;
    let candidate = round.weigh("weigh_candidate", [Some(&x), Some(reset)], 2..3)?;
    blend(round, update, &candidate[0])
}

/// The candidate's two products stay apart until the reset gate is known.
pub(super) fn gru_reset_after(round: &mut Round) -> Result<()> {
    let (x, h) = (round.x.clone(), round.states[0].clone());
    let gates = round.weigh("weigh_input", [Some(&x), None], 0..3)?;
    let of_h = round.weigh("weigh_state", [None, Some(&h)], 0..3)?;
    let [sums, terms] = [&gates, &of_h].map(|gates| Tensor::concat(&gates[..2], 0));
    round.update("add", [&sums?, &terms?], "_1 + _2")?;
    round.activate(0, &[&gates[0], &gates[1]])?;
    round.update("reset", [&gates[2], &gates[1], &of_h[2]], "_1 + _2 * _3")?;
    blend(round, &gates[0], &gates[2])
}

fn blend(round: &mut Round, update: &Tensor, candidate: &Tensor) -> Result<()> {
    round.activate(1, &[candidate])?;
    let h = round.states[0].clone();
    round.update("output", [&h, update, candidate], "_2 * _1 + (1 - _2) * _3")
}

pub(super) fn rnn(round: &mut Round) -> Result<()> {
    let (x, h) = (round.x.clone(), round.states[0].clone());
    let gates = round.weigh("weigh", [Some(&x), Some(&h)], 0..1)?;
    round.activate(0, &[&gates[0]])?;
    round.graph.named("output", |graph| graph.copy(&gates[0], &h))
}

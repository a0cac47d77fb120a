//! `If`, `Loop` and `Scan`.

use ipusim_codelets::expression::Operator::{And, Lt, Not};
use ipusim_diagnostic::{Code, Result, diagnostic};

use super::call::{Call, axis, missing};
use crate::model::Body;
use crate::net::{MOST_UNROLLED, Round, Value};
use crate::types::Type;

/// A condition as a scalar.
fn truth(value: Value) -> Result<Value> {
    if value.tensor()?.ty != Type::BOOL {
        return Err(diagnostic!(BadType, "the condition {value} must be a boolean"));
    }
    value.reshape(&[])
}

/// Whether a condition holds, which may take the values of the model's inputs to tell.
fn holds(condition: Value) -> Result<bool> {
    Ok(truth(condition)?.evaluate()?[0].0 != 0)
}

pub fn branch<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (condition, bodies) =
        (truth(c.input(0)?)?, [c.body("else_branch")?, c.body("then_branch")?]);
    let side = |is_true: bool| c.run(bodies[usize::from(is_true)], &[]);
    if bodies[0].outputs.len() != bodies[1].outputs.len() {
        return Err(diagnostic!(BadValue, "its branches differ in their number of outputs"));
    }
    if condition.is_known {
        return side(holds(condition)?);
    }
    let on_device = match c.captured.iter().any(|(_, value)| value.needs_grad) {
        true => both_sides(c, condition, bodies),
        false => c.net.branch(condition, &side),
    };
    // Then the condition decides a shape.
    on_device.or_else(|error| match holds(condition) {
        Ok(is_true) => side(is_true),
        Err(lack) if lack.code == Code::NeedsValues => Err(lack.with_note(&error.message)),
        Err(_) => Err(error),
    })
}

/// A gradient passes only where both branches are worked out, and a result is then chosen.
fn both_sides<'m, 'n>(
    c: &Call<'m, 'n>,
    condition: Value<'n>,
    bodies: [&'m Body; 2],
) -> Result<Vec<Value<'n>>> {
    let side = |body, is_taken: Value<'n>| {
        // The gradient of this choice stops any NaN from the side that is not taken.
        let gated = c
            .captured
            .iter()
            .map(|&(name, x)| Ok((name, if x.needs_grad { x.when(is_taken, 0.0)? } else { x })));
        c.context.call((&c.label, body), &[], &gated.collect::<Result<Vec<_>>>()?)
    };
    let pairs =
        side(bodies[1], condition)?.into_iter().zip(side(bodies[0], condition.unary(Not)?)?);
    pairs
        .map(|(then, other)| then.tensor()?.when(condition, other.tensor()?.shaped(&then.shape)?))
        .collect()
}

struct Loop<'a, 'm, 'n> {
    c: &'a Call<'m, 'n>,
    body: &'m Body,
    most: Option<Value<'n>>,
    /// Without one, the body's condition is ignored.
    condition: Option<Value<'n>>,
    states: Vec<Value<'n>>,
}

/// It is a `repeat` if its rounds can be counted beforehand, and else a `while`; but it is unrolled
/// if it is constant, if its shapes change, or for a gradient.
pub fn repeat<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (body, states) = (c.body("body")?, c.items_from(2)?);
    if body.outputs.len() <= states.len() {
        return Err(diagnostic!(BadValue, "its body must give a condition and each of the states"));
    }
    let (most, condition) = (c.scalar(0)?, c.optional(1).map(truth).transpose()?);
    most.map(|most| most.must_be_indices()).transpose()?;
    let (has_stacks, is_constant) = (body.outputs.len() > 1 + states.len(), c.is_constant());
    let own = Loop { c, body, most, condition, states };
    let counted = (!is_constant).then(|| own.counted(has_stacks).ok()).flatten();
    let done = counted.map_or_else(|| own.decided(false), Ok).or_else(|_| match has_stacks {
        true => own.decided(true),
        false => own
            .open_ended()
            .or_else(|error| own.decided(true).map_err(|x| x.with_note(&error.message))),
    })?;
    Ok([done.states, done.results].concat())
}

impl<'n> Loop<'_, '_, 'n> {
    /// One round, and whether to go on.
    fn round(&self, counter: Value<'n>, states: &[Value<'n>]) -> Result<(Round<'n>, Value<'n>)> {
        let always = self.c.net.number(Type::BOOL, 1.0)?;
        let outputs = self.c.run(self.body, &[&[counter, always], states].concat())?;
        let (states, results) = outputs[1..].split_at(states.len());
        let goes_on = if self.condition.is_some() { truth(outputs[0])? } else { always };
        Ok((Round { states: states.to_vec(), results: results.to_vec() }, goes_on))
    }

    fn repeated(&self, times: u64) -> Result<Round<'n>> {
        self.c.net.repeat(times, &self.states, &[], &|counter, states, _| {
            Ok(self.round(counter, states)?.0)
        })
    }

    /// A loop that nothing but its count stops.
    fn counted(&self, reads_inputs: bool) -> Result<Round<'n>> {
        let may_stop = || diagnostic!(Unsupported, "a condition may stop it");
        let is_sure = |x: Value| Ok::<_, ipusim_diagnostic::Diagnostic>(x.is_known && holds(x)?);
        let most = self.most.filter(|most| most.is_known || reads_inputs).ok_or_else(may_stop)?;
        if !self.condition.map_or(Ok(true), is_sure)? {
            return Err(may_stop());
        }
        let times = most.evaluate()?[0].0.max(0) as u64;
        self.c.net.repeat(times, &self.states, &[], &|counter, states, _| {
            let (round, goes_on) = self.round(counter, states)?;
            is_sure(goes_on)?.then_some(round).ok_or_else(may_stop)
        })
    }

    /// A loop whose conditions the host can tell, from constants or else if it `reads_inputs`.
    fn decided(&self, reads_inputs: bool) -> Result<Round<'n>> {
        let number = |value: Value| match value.is_known || reads_inputs {
            true => Ok(value.evaluate()?[0].0),
            false => Err(diagnostic!(Unsupported, "its rounds depend on data")),
        };
        let (net, most) = (self.c.net, self.most.map_or(Ok(i64::MAX), number)?);
        let (mut rounds, mut goes_on) = (Vec::<Round>::new(), self.condition);
        while (rounds.len() as i64) < most && goes_on.map_or(Ok(1), number)? != 0 {
            if rounds.len() as u64 == MOST_UNROLLED {
                return Err(diagnostic!(
                    Limit,
                    "it must be unrolled, but has more than {MOST_UNROLLED} rounds"
                ));
            }
            let states = rounds.last().map_or(&self.states, |last| &last.states);
            let (round, next) = self.round(net.ints(&[], [rounds.len() as i64])?, states)?;
            rounds.push(round);
            goes_on = Some(next);
        }
        if rounds.is_empty() {
            return self.repeated(0);
        }
        let unrolled = net.unrolled(&rounds)?;
        if rounds.len() == 1 || unrolled.states.iter().chain(&unrolled.results).all(|x| x.is_known)
        {
            return Ok(unrolled);
        }
        self.repeated(rounds.len() as u64).or(Ok(unrolled))
    }

    /// A loop that the device stops.
    fn open_ended(&self) -> Result<Round<'n>> {
        let net = self.c.net;
        // Exporters write the greatest int64 for no limit.
        let is_endless =
            |x: &Value| x.literal().is_ok_and(|x| x.is_some_and(|x| x.0 > i32::MAX.into()));
        let allows =
            |condition: Value<'n>, counter: Value<'n>| match self.most.filter(|x| !is_endless(x)) {
                Some(most) => condition.binary(And, counter.binary(Lt, most.cast(Type::I64)?)?),
                None => Ok(condition),
            };
        let zero = net.ints(&[], [0])?;
        let first = allows(self.condition.map_or_else(|| net.number(Type::BOOL, 1.0), Ok)?, zero)?;
        let states = net.repeat_while(&[&[first, zero], &self.states[..]].concat(), &|states| {
            let (round, goes_on) = self.round(states[1], &states[2..])?;
            let next = states[1].plus(1.0)?;
            Ok([vec![allows(goes_on, next)?, next], round.states].concat())
        })?;
        Ok(Round { states: states[2..].to_vec(), results: Vec::new() })
    }
}

pub fn scan<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (body, count) =
        (c.body("body")?, c.int("num_scan_inputs")?.ok_or_else(|| missing("num_scan_inputs"))?);
    let given = c.items_from(usize::from(c.opset < 9))?;
    let kept = usize::try_from(count).ok().and_then(|count| given.len().checked_sub(count));
    let Some(kept) = kept.filter(|&kept| kept < given.len() && kept <= body.outputs.len()) else {
        return Err(diagnostic!(
            BadValue,
            "`num_scan_inputs` does not suit its inputs and its body"
        ));
    };
    let each = |name: &str, len: usize| match c.ints(name)? {
        Some(list) if list.len() != len => {
            Err(diagnostic!(BadShape, "`{name}` must have {len} entries"))
        }
        list => Ok(list.unwrap_or(vec![0; len])),
    };
    let (inputs, stacks) = (given.len() - kept, body.outputs.len() - kept);
    let (ways_in, ways_out) = match c.opset {
        ..9 => ([vec![0; inputs], each("directions", inputs)?], [vec![0; stacks], vec![0; stacks]]),
        _ => (
            [each("scan_input_axes", inputs)?, each("scan_input_directions", inputs)?],
            [each("scan_output_axes", stacks)?, each("scan_output_directions", stacks)?],
        ),
    };
    let turned = |x: Value<'n>, direction: i64| if direction == 0 { Ok(x) } else { x.reverse(0) };
    let one = |given: &[Value<'n>]| {
        let inputs = given[kept..].iter().enumerate().map(|(index, x)| {
            turned(x.moved(axis(ways_in[0][index], x.rank())?, 0)?, ways_in[1][index])
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let times = inputs[0].shape[0];
        inputs.iter().try_for_each(|x| x.shaped(&x.shape_with(0, times)).map(drop))?;
        let done = c.net.scan(
            (times, c.is_constant()),
            &given[..kept],
            &inputs,
            &|_, states, entries| {
                let mut states = c.run(body, &[states, entries].concat())?;
                Ok(Round { results: states.split_off(kept), states })
            },
        )?;
        let stacks = done.results.iter().enumerate().map(|(index, x)| {
            turned(x, ways_out[1][index])?.moved(0, axis(ways_out[0][index], x.rank())?)
        });
        done.states.iter().copied().map(Ok).chain(stacks).collect::<Result<Vec<_>>>()
    };
    if c.opset >= 9 {
        return one(&given);
    }
    // In opset 8 everything has a batch in front.
    if c.optional(0).is_some() {
        return Err(diagnostic!(Unsupported, "the input `sequence_lens` is not supported"));
    }
    given.iter().try_for_each(|x| axis(0, x.rank()).map(drop))?;
    let done = c.net.scan((given[0].shape[0], c.is_constant()), &[], &given, &|_, _, sample| {
        Ok(Round { states: Vec::new(), results: one(sample)? })
    });
    Ok(done?.results)
}

//! The constants that follow from the batch's size, or from a sample's place in it.
//!
//! As a shape, or as an index into the batch, such a constant must be the micro-batch's own. In any
//! other use it must be the whole batch's, so where micro-batches differ the host feeds each its part.

use ipusim_diagnostic::Result;
use ipusim_graph::Array;
use ipusim_vertex::Elements;

use super::{Batch, Split, Whole, mixes, refusal};
use crate::import::Named;
use crate::import::call::Call;
use crate::net::{Op, Role, Value};
use crate::source::{HostValues, Values};

/// A larger constant is taken to be the same for every micro-batch.
const MOST_COMPARED: u64 = 1 << 20;

/// What exporters work out an index into the batch with.
fn may_make_index(call: &Call, value: Value) -> bool {
    !value.ty.is_float() && matches!(&*call.node.op, "Add" | "Sub" | "Mul" | "Concat" | "Where")
}

/// Whether the node's argument at `place` indexes the batch of its first.
fn indexes_batch(call: &Call, place: usize, batches: &[Option<Batch>]) -> Result<bool> {
    let Some(Batch { dim, .. }) = batches[0].filter(|_| place == 1) else { return Ok(false) };
    Ok(match &*call.node.op {
        "Gather" | "GatherElements" | "Scatter" | "ScatterElements" => {
            call.axis(call.input(0)?, 0)? == dim
        }
        "GatherND" | "ScatterND" => {
            let first = call.int("batch_dims")?.unwrap_or(0) as usize;
            (first..first + call.input(1)?.shape.last().map_or(0, |&len| len as usize))
                .contains(&dim)
        }
        _ => false,
    })
}

impl<'m, 'n> Split<'m, 'n> {
    /// Gives the node the constants that it would have for the whole batch, where it must.
    pub(super) fn take_from_whole(
        &mut self,
        call: &mut Call<'m, 'n>,
        whole: &Whole<'n>,
        batches: &[Option<Batch>],
    ) -> Result<()> {
        if call.args.iter().flatten().all(|arg| arg.is_known) {
            return Ok(());
        }
        let is_arithmetic = matches!(&*call.node.op, "Add" | "Sub" | "Mul" | "Div");
        let is_late = is_arithmetic && batches.iter().all(Option::is_none);
        let mut makes_index = false;
        for (place, name) in call.node.inputs.iter().enumerate() {
            let Some((own, all)) = call.args[place].zip(whole.args[place]) else { continue };
            let is_index = indexes_batch(call, place, batches)?;
            if self.counted_within.contains(&**name) && !is_index {
                makes_index = true;
            }
            match batches[place] {
                _ if !(own.is_known && all.is_known) => {}
                None if own.shape != all.shape => return Err(depends_on_place(name)),
                None if own.ty.is_float() || is_late => call.args[place] = Some(all),
                None => {}
                Some(batch) if is_index && call.node.op == "Gather" => {
                    let (x, dim) = (call.input(0)?, batches[0].map_or(0, |batch| batch.dim));
                    let is_in_one_run = batches[0].is_some_and(|batch| batch.outer == 1);
                    if is_in_one_run && !self.repeats(own, all, batch, x.shape[dim] as i64)? {
                        return Err(mixes());
                    }
                }
                Some(_) if is_index || self.repeating.contains(&**name) => {}
                Some(batch) if self.repeats(own, all, batch, 0)? => {
                    self.repeating.extend([&**name])
                }
                Some(_) if may_make_index(call, own) => makes_index = true,
                Some(batch) => call.args[place] = Some(self.feed(name, all, batch)?),
            }
        }
        if makes_index {
            if whole.results.iter().any(|result| result.ty.is_float()) {
                return Err(depends_on_place(&call.node.outputs[0]));
            }
            self.counted_within.extend(call.node.outputs.iter().map(|name| &**name));
        }
        Ok(())
    }

    /// Refuses an output that counts from the start of its micro-batch.
    pub fn check_output(&self, name: &str) -> Result<()> {
        if self.counted_within.contains(name) { Err(depends_on_place(name)) } else { Ok(()) }
    }

    /// Whether the constant `all` is `own` for every micro-batch, but for a `rise` from each to the next.
    fn repeats(&self, own: Value<'n>, all: Value<'n>, batch: Batch, rise: i64) -> Result<bool> {
        if !(1..=MOST_COMPARED).contains(&all.len()) {
            return Ok(true);
        }
        let run = (own.len() / batch.parts(&own.shape)) as usize;
        let (own, all) = (own.evaluate()?, all.evaluate()?);
        Ok(own.chunks(run).zip(all.chunks(run * self.ways as usize)).all(|(own, all)| {
            (0..)
                .zip(all.chunks(run))
                .all(|(way, one)| one.iter().zip(own).all(|(a, b)| a.0 == b.0 + way * rise))
        }))
    }

    /// An input that is the micro-batch's part of the constant `all`.
    fn feed(&mut self, name: &str, all: Value<'n>, batch: Batch) -> Result<Value<'n>> {
        let name = format!("{name} along {}", batch.dim);
        if let Some(known) = self.fed.iter().find(|input| input.name == name) {
            return Ok(known.value);
        }
        let (words, dtype) = (all.evaluate()?, all.ty.on_device(false)?.on_host());
        let elements = Elements::from_f64(dtype, words.iter().map(|&word| all.ty.number(word)));
        let values = HostValues::new(Values::Array(Array::from_elements(&all.shape, elements)?));
        let shape = all.shape_with(batch.dim, all.shape[batch.dim] / self.ways);
        let role = Role { needs_grad: false, varies: true };
        let value = all.net.variable((&name, Op::Input(Some(values))), all.ty, &shape, role)?;
        Ok(self.fed.push_mut(Named { name, value, batch: Some(batch) }).value)
    }

    /// A model with a fixed batch has constants of that size. Cuts them down, and says whether
    /// there were any.
    pub(super) fn narrow(
        &mut self,
        call: &mut Call<'m, 'n>,
        whole: &Whole<'n>,
        batches: &[Option<Batch>],
    ) -> Result<bool> {
        let mut split = whole.args.iter().zip(batches).filter_map(|(arg, batch)| arg.zip(*batch));
        let Some((leader, batch)) = split.next().or(self.expanded_to(call, whole)?) else {
            return Ok(false);
        };
        let (size, mut has_narrowed) = (leader.shape[batch.dim], false);
        let sizes =
            ["Expand", "Resize"].iter().position(|&op| op == call.node.op).map(|x| 2 * x + 1);
        for place in (0..call.args.len()).filter(|&place| batches[place].is_none()) {
            let Some(own) = call.args[place].filter(|own| !own.varies) else { continue };
            let rank = if sizes == Some(place) { own.len() as usize } else { own.rank() };
            // Labels line up with the first dimension, and what is broadcast with the last.
            let is_labels = call.node.op.ends_with("Loss") && place == 1;
            let dim =
                if is_labels { Some(0) } else { (batch.dim + rank).checked_sub(leader.rank()) };
            let Some(dim) = dim.filter(|&dim| sizes == Some(place) || own.shape[dim] == size)
            else {
                continue;
            };
            let (name, part) = (&call.node.inputs[place], size / self.ways);
            call.args[place] = Some(if sizes == Some(place) {
                let mut each = Vec::from_iter(own.evaluate()?.iter().map(|word| word.0));
                each[dim] = if each[dim] == size as i64 { part as i64 } else { each[dim] };
                call.net.ints(&own.shape, each)?
            } else if own.unstretched()?.shape[dim] == 1 {
                own.unstretched()?.broadcast(&own.shape_with(dim, part))?
            } else if own.needs_grad {
                let error = refusal(format!("`{name}` has weights of its own for each sample"));
                return Err(
                    error.with_note("if they are constants, such as a first state, freeze them")
                );
            } else if own.is_known
                && !may_make_index(call, own)
                && !indexes_batch(call, place, batches)?
            {
                self.feed(name, own, Batch { dim, ..batch })?
            } else {
                return Err(depends_on_place(name));
            });
            has_narrowed = true;
        }
        Ok(has_narrowed)
    }

    /// The whole result of an `Expand` whose shape follows the batch, and where that is in it.
    fn expanded_to(
        &self,
        call: &Call<'m, 'n>,
        whole: &Whole<'n>,
    ) -> Result<Option<(Value<'n>, Batch)>> {
        let Some(all) = whole.args.get(1).copied().flatten().filter(|_| call.node.op == "Expand")
        else {
            return Ok(None);
        };
        let (own, all, result) = (call.input(1)?.evaluate()?, all.evaluate()?, whole.results[0]);
        let from_end = own.iter().rev().zip(all.iter().rev()).position(|(own, all)| own != all);
        Ok(from_end.map(|place| (result, Batch::along(result.rank() - 1 - place))))
    }
}

fn depends_on_place(name: &str) -> ipusim_diagnostic::Diagnostic {
    refusal(format!("`{name}` depends on the place in the batch"))
}

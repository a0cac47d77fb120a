//! Sequences and optionals, which are lists that the importer keeps. The device never sees one.

use ipusim_diagnostic::{Result, diagnostic};

use super::call::{Call, axis, missing};
use super::selections::cut;
use super::shapes::without;
use crate::net::{Op, Value};
use crate::stored::sizes;
use crate::types::Type;

fn items<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    match c.item(0)? {
        list if matches!(list.op, Op::Sequence) => Ok(list.args.clone()),
        other => Err(diagnostic!(BadType, "{other} is not a sequence")),
    }
}

/// Input `index` as one of `places` in a sequence of `len`. By default it is the last.
fn position(c: &Call, index: usize, len: usize, places: usize) -> Result<usize> {
    let given = c.number(index)?.map_or(places as i64 - 1, |number| number as i64);
    let place = usize::try_from(if given < 0 { given + len as i64 } else { given }).ok();
    place.filter(|&place| place < places).ok_or_else(|| {
        diagnostic!(IndexOutOfRange, "position {given} is outside a sequence of {len}")
    })
}

pub fn at<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (items, position) = (items(c)?, c.scalar(1)?.ok_or_else(|| missing("position"))?);
    if position.is_known || items.is_empty() || items.iter().any(|x| x.shape != items[0].shape) {
        return Ok(items[self::position(c, 1, items.len(), items.len())?]);
    }
    let stacked = items.iter().map(|x| x.unsqueeze(0)).collect::<Result<Vec<_>>>()?;
    c.net.concat(&stacked, 0)?.gather(position, 0)
}

pub fn empty<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    c.element_type("dtype")?;
    c.net.sequence(&[])
}

pub fn erase<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let mut items = items(c)?;
    items.remove(position(c, 1, items.len(), items.len())?);
    c.net.sequence(&items)
}

pub fn insert<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let mut items = items(c)?;
    items.insert(position(c, 2, items.len(), items.len() + 1)?, c.input(1)?);
    c.net.sequence(&items)
}

pub fn length<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    c.net.ints(&[], [items(c)?.len() as i64])
}

pub fn concat<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (items, is_new) = (items(c)?, c.flag("new_axis", false)?);
    let first = items.first().ok_or_else(|| diagnostic!(BadValue, "the sequence is empty"))?;
    let dim =
        axis(c.int("axis")?.ok_or_else(|| missing("axis"))?, first.rank() + usize::from(is_new))?;
    let parts =
        items.iter().map(|&x| if is_new { x.shaped(&first.shape)?.unsqueeze(dim) } else { Ok(x) });
    c.net.concat(&parts.collect::<Result<Vec<_>>>()?, dim)
}

pub fn split<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, keeps) = (c.input(0)?, c.flag("keepdims", true)? || c.optional(1).is_some());
    let (dim, given) = (c.axis(x, 0)?, sizes(&c.list("split", 1)?.unwrap_or(vec![1]))?);
    let (len, mut parts) = (x.shape[dim], Vec::new());
    if c.optional(1).is_some_and(|split| split.rank() > 0) {
        parts = cut(x, dim, &given)?;
    } else if given[0] == 0 {
        return Err(diagnostic!(BadValue, "`split` is 0"));
    } else {
        for start in (0..len).step_by(given[0] as usize) {
            let part = x.slice(dim, start, given[0].min(len - start))?;
            parts.push(if keeps { part } else { without(part, &[dim])? });
        }
    }
    c.net.sequence(&parts)
}

pub fn map<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (body, given, len) = (c.body("body")?, c.items_from(0)?, items(c)?.len());
    let mut lists = vec![Vec::new(); body.outputs.len()];
    for index in 0..len {
        let inputs = given.iter().map(|&x| match x.op {
            Op::Sequence if x.args.len() == len => Ok(x.args[index]),
            Op::Sequence => Err(diagnostic!(BadShape, "its sequences differ in length")),
            _ => Ok(x),
        });
        for (list, output) in
            lists.iter_mut().zip(c.run(body, &inputs.collect::<Result<Vec<_>>>()?)?)
        {
            list.push(output.tensor()?);
        }
    }
    lists.iter().map(|list| c.net.sequence(list)).collect()
}

/// An optional that has a value is that value.
pub fn optional<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    // It only says what an empty one would hold.
    c.pass_over("type");
    c.optional(0).map_or_else(|| c.net.nothing(), Ok)
}

pub fn has_element<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    c.net.number(Type::BOOL, c.optional(0).is_some().into())
}

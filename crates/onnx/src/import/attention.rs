//! The layers of transformers that ONNX has ops for.

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::{ConvKind, Operation};

use super::activations::swish;
use super::call::{Call, missing};
use super::products::product;
use super::windows::per_channel;
use crate::net::{Round, Value, Window};
use crate::types::Type;

/// [batch, heads, tokens, width], from that or from [batch, tokens, heads × width].
fn in_heads<'n>(c: &Call<'_, 'n>, x: Value<'n>, attribute: &str) -> Result<Value<'n>> {
    let heads = c.int(attribute)?.filter(|&heads| heads != 0);
    if x.rank() == 4 {
        return x.shaped(&x.shape_with(1, heads.map_or(x.shape[1], |heads| heads as u64)));
    }
    let ([batch, tokens, all], heads) = (x.dims()?, heads.ok_or_else(|| missing(attribute))?);
    if heads < 0 || !all.is_multiple_of(heads as u64) {
        return Err(diagnostic!(BadShape, "{x} does not make {heads} heads"));
    }
    x.reshape(&[batch, tokens, heads as u64, all / heads as u64])?.moved(2, 1)
}

/// Undoes [`in_heads`], for what had this rank.
fn packed(x: Value, rank: usize) -> Result<Value> {
    let [batch, heads, tokens, width] = x.dims()?;
    if rank == 4 { Ok(x) } else { x.moved(1, 2)?.reshape(&[batch, tokens, heads * width]) }
}

/// How many heads of the query share each head of the key.
fn sharing(query: Value, key: Value) -> Result<u64> {
    match (query.shape[1], key.shape[1]) {
        (all, own @ 1..) if all.is_multiple_of(own) => Ok(all / own),
        (all, own) => Err(diagnostic!(BadShape, "{all} heads cannot share the keys of {own}")),
    }
}

/// Each head's matrix of `rows` times that of `shared`, whose heads may be fewer. The heads that
/// share one are more rows of one product with it.
fn by_heads<'n>(rows: Value<'n>, shared: Value<'n>) -> Result<Value<'n>> {
    let ([batch, heads, tokens, width], [_, groups, _, columns]) = (rows.dims()?, shared.dims()?);
    let grouped = rows.reshape(&[batch, groups, sharing(rows, shared)? * tokens, width])?;
    product(grouped, shared)?.reshape(&[batch, heads, tokens, columns])
}

fn scores<'n>(c: &Call<'_, 'n>, query: Value<'n>, key: Value<'n>) -> Result<Value<'n>> {
    let ([.., width], _) = (query.dims::<4>()?, key.dims::<4>()?);
    let scale = c.float("scale")?.unwrap_or(1.0 / (width as f64).sqrt());
    by_heads(query.scaled(scale)?, key.transpose_matrices()?)
}

/// The device has nothing wider than f32.
fn softmax_precision(c: &Call) -> Result<Option<Type>> {
    Ok(c.element_type("softmax_precision")?
        .map(|ty| if ty == Type::F16 { ty } else { Type::Single }))
}

pub fn attention<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let query = in_heads(c, c.input(0)?, "q_num_heads")?;
    let [key, value] = [1, 2].map(|index| {
        let new = in_heads(c, c.input(index)?, "kv_num_heads")?;
        c.optional(index + 3)
            .map_or(Ok(new), |past| past.dims::<4>().and_then(|_| c.net.concat(&[past, new], 2)))
    });
    let (key, value) = (key?, value?);
    let raw = scores(c, query, key)?;
    let capped = match c.float_or("softcap", 0.0)? {
        0.0 => raw,
        cap => raw.over(cap)?.unary(Tanh)?.times(cap)?,
    };
    let (masked, sees_any) = masked(c, capped)?;
    // As in PyTorch and onnxruntime, a token that may see nothing gets zeros, and not NaNs.
    let or_zeros = |x: Value<'n>| sees_any.map_or(Ok(x), |sees_any| x.when(sees_any, 0.0));
    let weights =
        or_zeros(masked)?.cast(softmax_precision(c)?.unwrap_or(query.ty))?.softmax(3, false)?;
    let y = or_zeros(by_heads(weights.cast(value.ty)?, value)?.cast(query.ty)?)?;
    let stage = c.int("qk_matmul_output_mode")?.unwrap_or(0);
    let shown =
        [raw, capped, masked, or_zeros(weights.cast(query.ty)?)?].get(stage as usize).copied();
    let shown = shown.ok_or_else(|| diagnostic!(BadValue, "`qk_matmul_output_mode` is {stage}"))?;
    Ok(vec![packed(y, c.input(0)?.rank())?, key, value, shown])
}

/// The scores with each kind of mask, and whether each row has any left, unless it surely has.
fn masked<'n>(c: &Call<'_, 'n>, mut scores: Value<'n>) -> Result<(Value<'n>, Option<Value<'n>>)> {
    let [batch, _, tokens, all] = scores.dims()?;
    let (columns, mut allowed) = (c.net.iota(Type::I64, all, 1)?, Vec::new());
    if let Some(mask) = c.optional(3).map(|mask| mask.with_rank(4)).transpose()? {
        let is_truths = mask.ty == Type::BOOL;
        let mask = if is_truths { mask } else { mask.cast(scores.ty)? };
        let never = c.net.number(mask.ty, if is_truths { 0.0 } else { f64::NEG_INFINITY })?;
        let mask = mask.pad(3, [0, all.saturating_sub(mask.dims::<4>()?[3])], never)?;
        mask.broadcast(&scores.shape)?;
        allowed.push(mask.binary(Ne, never)?);
        scores = if is_truths { scores } else { scores.plus(mask)? };
    }
    if let Some(lens) = c.optional(6) {
        allowed.push(columns.binary(Lt, lens.shaped(&[batch])?.along(0, 4)?)?);
    }
    let may_be_empty = !allowed.is_empty();
    if c.flag("is_causal", false)? {
        let past = c.optional(4).map_or(0, |past| past.shape[2]);
        allowed.push(columns.binary(Le, c.net.iota(Type::I64, tokens, 2)?.plus(past as f64)?)?);
    }
    let Some((first, others)) = allowed.split_first() else { return Ok((scores, None)) };
    let allowed = others.iter().try_fold(*first, |all, &next| all.binary(And, next))?;
    let sees_any = may_be_empty.then(|| allowed.reduce(Operation::Max, &[3])).transpose()?;
    Ok((scores.when(allowed, f64::NEG_INFINITY)?, sees_any))
}

pub fn flexible<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let modified = |name, x: Value<'n>| match c
        .optional_body(name)?
        .map(|body| c.run(body, &[x]))
        .transpose()?
        .as_deref()
    {
        None => Ok(x),
        Some([y]) => y.tensor()?.shaped(&x.shape),
        Some(_) => Err(diagnostic!(BadValue, "`{name}` must have one output")),
    };
    // The bodies' own constants are of plain floats.
    let precision = softmax_precision(c)?.filter(|&ty| ty == Type::F16).unwrap_or(Type::F32);
    let scores = modified("score_mod", scores(c, c.input(0)?, c.input(1)?)?.cast(precision)?)?;
    let value = c.input(2)?;
    by_heads(modified("prob_mod", scores.softmax(3, false)?)?.cast(value.ty)?, value)
}

pub fn rotary_embedding<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, is_interleaved) =
        (in_heads(c, c.input(0)?, "num_heads")?, c.flag("interleaved", false)?);
    let [batch, _, tokens, width] = x.dims()?;
    let turned =
        c.int("rotary_embedding_dim")?.filter(|&len| len != 0).map_or(width, |len| len as u64);
    if turned > width || turned % 2 == 1 {
        return Err(diagnostic!(
            BadShape,
            "{turned} of a head's {width} elements do not make pairs"
        ));
    }
    let half = turned / 2;
    let [cos, sin] = [1, 2].map(|index| {
        let table = c.input(index)?;
        let own = c.optional(3).map_or(Ok(table), |ids| {
            table.shaped(&[table.dims::<2>()?[0], half])?.gather(ids, 0)
        })?;
        own.with_rank(3)?.broadcast(&[batch, tokens, half])?.unsqueeze(1)
    });
    let (cos, sin) = (cos?, sin?);
    let part = |which: u64| {
        if is_interleaved { x.strided(3, which, half, 2) } else { x.slice(3, which * half, half) }
    };
    let (a, b, pairs) = (part(0)?, part(1)?, 3 + usize::from(is_interleaved));
    let real = a.times(cos)?.minus(b.times(sin)?)?.unsqueeze(pairs)?;
    let imaginary = a.times(sin)?.plus(b.times(cos)?)?.unsqueeze(pairs)?;
    let rotated = c.net.concat(&[real, imaginary], pairs)?.reshape(&x.shape_with(3, turned))?;
    packed(c.net.concat(&[rotated, x.slice(3, turned, width - turned)?], 3)?, c.input(0)?.rank())
}

/// A loop over the tokens, with its state in f32.
pub fn linear_attention<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    // A hint to another algorithm, with no bearing on the result.
    c.int("chunk_size")?;
    let rules = [
        ("gated_delta", [true; 2]),
        ("linear", [false; 2]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let [has_decay, has_rate] = c.choice("update_rule", &rules)?;
    if [has_decay, has_rate] != [4, 5].map(|index| c.optional(index).is_some()) {
        return Err(diagnostic!(
            BadValue,
            "`decay` and `beta` must be given just if `update_rule` uses them"
        ));
    }
    let (ty, [batch, tokens, _]) = (c.input(0)?.ty, c.input(0)?.dims()?);
    let of = |index, attribute| in_heads(c, c.input(index)?.widened()?, attribute);
    let (query, key, value) =
        (of(0, "q_num_heads")?, of(1, "kv_num_heads")?, of(2, "kv_num_heads")?);
    let (heads, rows, columns) = (key.shape[1], query.shape[3], value.shape[3]);
    // Each as [tokens, batch, heads, …], in the shape that meets the state.
    let by_token = |x: Value<'n>, sides: [u64; 2]| {
        x.moved(2, 0)?
            .shaped(&[tokens, batch, x.shape[1], x.shape[3]])?
            .reshape(&[tokens, batch, heads, sides[0], sides[1]])
    };
    let mut inputs = vec![
        by_token(query, [sharing(query, key)?, rows])?,
        by_token(key, [1, rows])?,
        by_token(value, [1, columns])?,
    ];
    if has_decay {
        let decay = of(4, "kv_num_heads")?.unary(Exp)?;
        inputs.push(by_token(decay, [if decay.shape[3] == 1 { 1 } else { rows }, 1])?);
    }
    if has_rate {
        let rate = c.input(5)?.widened()?.broadcast(&[batch, tokens, heads])?;
        inputs.push(by_token(rate.moved(2, 1)?.unsqueeze(3)?, [1, 1])?);
    }
    let (shape, past) = ([batch, heads, rows, columns], c.optional(3));
    let start = past.map_or_else(
        || c.net.number(query.ty, 0.0)?.broadcast(&shape),
        |past| past.shaped(&shape)?.widened(),
    )?;
    let done = c.net.scan((tokens, true), &[start], &inputs, &|_, states, token| {
        let (key, mut value) = (token[1], token[2]);
        let state = if has_decay { states[0].times(token[3])? } else { states[0] };
        if has_rate {
            value = value.minus(product(key, state)?)?.times(token[token.len() - 1])?;
        }
        let state = state.plus(key.transpose_matrices()?.times(value)?)?;
        Ok(Round { states: vec![state], results: vec![product(token[0], state)?] })
    })?;
    let scale =
        c.float("scale")?.filter(|&scale| scale != 0.0).unwrap_or(1.0 / (rows as f64).sqrt());
    let y = done.results[0].scaled(scale)?.cast(ty)?.moved(0, 1)?;
    let state = done.states[0].cast(past.map_or(ty, |past| past.ty))?;
    Ok(vec![y.reshape(&[batch, tokens, query.shape[1] * columns])?, state])
}

pub fn causal_conv<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (x, w) = (c.input(0)?, c.input(1)?);
    let ([batch, channels, len], [.., taps]) = (x.dims()?, w.dims::<3>()?);
    let kept = w.shaped(&[channels.max(1), 1, taps.max(1)])?.shape[2] - 1;
    let whole = match c.optional(3) {
        Some(past) => c.net.concat(&[past.shaped(&[batch, channels, kept])?, x], 2)?,
        None => x.pad_with_zeros(2, [kept, 0])?,
    };
    let window = Window { groups: channels, ..Window::plain(vec![taps]) };
    let y = whole.conv(w, (ConvKind::Forward, &window), &x.shape)?;
    let y = c.optional(2).map_or(Ok(y), |bias| y.plus(per_channel(bias, y)?))?;
    let is_gated = c.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    Ok(vec![if is_gated { swish(y, 1.0)? } else { y }, whole.slice(2, len, kept)?])
}

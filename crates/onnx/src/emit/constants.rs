//! The values that inputs, weights and folded constants start with.

use ipusim_codelets::expression::Operator::{Clamp, Max, Min};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Array, Init};
use ipusim_vertex::{DType, Elements, F16Overflow, Rounding, f16};

use super::weights::ScaledRows;
use crate::net::{Op, Value};
use crate::types::{Type, Word};

/// Exporters write the extremes of f32 for "as low as can be", as in an attention mask. In half
/// precision those are no overflow.
const STANDS_FOR_INFINITY: f32 = 3e38;

/// What an extreme of f32 becomes in f16. In f32 a score that is added to a mask is lost in
/// rounding. In f16 it needs room, so only a bound takes the whole range.
fn extreme_for(reader: Value) -> f32 {
    match reader.op {
        Op::Map(Min | Max | Clamp) | Op::Filled(_) => f16::MAX.into(),
        _ => 32_768.0,
    }
}

fn fits_i32(Word(value): Word) -> Result<i32> {
    value.try_into().map_err(|_| {
        diagnostic!(
            Unsupported,
            "the int64 value {value} does not fit i32, which is what the device has"
        )
    })
}

/// The values of `node` in its type on the device, and the first that was past f16's range.
pub fn initial(node: Value, reader: Value, overflow: F16Overflow) -> Result<(Init, Option<f32>)> {
    let full = node.ty.on_device(false)?.on_host();
    let is_uniform = matches!(node.op, Op::Uniform(_));
    let shape = match &node.op {
        Op::Uniform(_) => Vec::new(),
        // These are the values of the whole batch.
        Op::Input(Some(source)) => source.shape()?,
        _ => node.shape.clone(),
    };
    let shape = &shape[..];
    let mut array = match &node.op {
        Op::Input(Some(source)) | Op::Weight(source) if node.ty != Type::I64 => {
            source.array(full)?
        }
        Op::Input(Some(source)) | Op::Weight(source) => {
            from_words(&source.words(node.ty)?, node.ty, shape)?
        }
        Op::Uniform(word) => from_words(&[*word], node.ty, shape)?,
        _ if let Some(rows) = ScaledRows::of(node)? => {
            Array::from_elements(shape, rows.read(0..node.len())?)?
        }
        _ => from_words(&node.evaluate()?, node.ty, shape)?,
    };
    let mut too_large = None;
    if node.dtype()?.on_host() != full {
        let (floats, mut rounding) =
            (array.values().as_slice::<f32>(), Rounding::new(overflow, None));
        let mut elements = Elements::zeros(DType::F16, floats.len());
        let halves = elements.as_vector_mut().into_slice::<f16>();
        rounding.narrow(floats, halves);
        for (half, &float) in halves.iter_mut().zip(floats).filter(|_| rounding.overflowed()) {
            match float.abs() {
                STANDS_FOR_INFINITY..=f32::MAX => {
                    *half = f16::from_f32(extreme_for(reader).copysign(float))
                }
                65_520.0..=f32::MAX => too_large = too_large.or(Some(float)),
                _ => {}
            }
        }
        array = Array::from_elements(shape, elements)?;
    }
    Ok((
        if is_uniform { Init::Fill(array.values().to_f64()[0]) } else { Init::Values(array) },
        too_large,
    ))
}

fn from_words(words: &[Word], ty: Type, shape: &[u64]) -> Result<Array> {
    if ty == Type::I64 {
        words.iter().try_for_each(|&word| fits_i32(word).map(drop))?;
    }
    let numbers = words.iter().map(|&word| ty.number(word));
    Array::from_elements(shape, Elements::from_f64(ty.on_device(false)?.on_host(), numbers))
}

/// One element of `node`, as a number that its type on the device can take.
pub fn on_device(node: Value, reader: Value, word: Word) -> Result<f64> {
    Ok(match (node.dtype()?, node.ty.number(word)) {
        (DType::F16, number)
            if number.is_finite() && number.abs() >= STANDS_FOR_INFINITY.into() =>
        {
            f64::from(extreme_for(reader)).copysign(number)
        }
        _ if node.ty == Type::I64 => fits_i32(word)?.into(),
        (_, number) => number,
    })
}

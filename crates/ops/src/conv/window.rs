//! The keys that say how a kernel slides over a field, and their checks.

use ipusim_diagnostic::Code;

use super::axis::Axis;
use super::geometry::{MAX_AXES, PerAxis};

/// The greatest stride or dilation, and the greatest padding.
const MOST_STEP: u64 = 1 << 16;
const MOST_PADDING: u64 = 1 << 32;

/// What is wrong, and the key to blame.
pub(super) struct Fault {
    pub code: Code,
    pub key: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(code: Code, key: &'static str, message: impl Into<String>) -> Self {
        Self { code, key, message: message.into() }
    }

    /// Operands whose shapes do not agree.
    pub fn shapes(message: impl Into<String>) -> Self {
        Self::new(Code::BadShape, "in", message)
    }
}

/// Each list has an entry for each field dimension, or is empty for its default.
pub(super) struct Sliding<'a> {
    pub stride: &'a [u64],
    pub dilation: &'a [u64],
    pub input_dilation: &'a [u64],
    pub padding: &'a [u64],
    pub padding_lower: &'a [u64],
    pub padding_upper: &'a [u64],
}

/// The number of field dimensions of activations of this rank.
pub(super) fn field_rank(rank: usize) -> Result<usize, Fault> {
    let axes = rank.checked_sub(2).filter(|axes| (1..=MAX_AXES).contains(axes));
    axes.ok_or_else(|| {
        Fault::shapes("activations are [batch, channels] and then one to three field dimensions")
    })
}

/// Demands an entry of `list` for each of `axes` field dimensions.
pub(super) fn check_len(key: &'static str, list: &[u64], axes: usize) -> Result<(), Fault> {
    if list.len() == axes {
        return Ok(());
    }
    Err(Fault::new(
        Code::BadShape,
        key,
        format!(
            "`{key}` is {list:?}, but must have one number for each of {axes} field dimension(s)"
        ),
    ))
}

impl Sliding<'_> {
    /// The axes of the forward pass.
    pub fn axes(&self, field: &[u64], kernel: &[u64]) -> Result<PerAxis<Axis>, Fault> {
        let list = |key: &'static str, given: &[u64], least: u64, most: u64| {
            if given.is_empty() {
                return Ok(vec![least; field.len()]);
            }
            check_len(key, given, field.len())?;
            match given.iter().find(|entry| !(least..=most).contains(entry)) {
                None => Ok(given.to_vec()),
                Some(0) => Err(Fault::new(
                    Code::BadValue,
                    key,
                    format!("`{key}` is {given:?}, but none of it may be 0"),
                )),
                Some(_) => Err(Fault::new(
                    Code::Limit,
                    key,
                    format!("`{key}` is {given:?}, past the limit of {most}"),
                )),
            }
        };
        let stride = list("stride", self.stride, 1, MOST_STEP)?;
        let dilation = list("dilation", self.dilation, 1, MOST_STEP)?;
        let input_dilation = list("input_dilation", self.input_dilation, 1, MOST_STEP)?;
        let side = |key, own: &[u64]| match (self.padding, own) {
            ([], own) => list(key, own, 0, MOST_PADDING),
            (both, []) => list("padding", both, 0, MOST_PADDING),
            _ => {
                Err(Fault::new(Code::BadValue, key, format!("give `padding` or `{key}`, not both")))
            }
        };
        let (lower, upper) = (
            side("padding_lower", self.padding_lower)?,
            side("padding_upper", self.padding_upper)?,
        );
        if let Err(error) =
            ipusim_region::checked_len(field).and(ipusim_region::checked_len(kernel))
        {
            return Err(Fault::new(Code::Limit, "in", error.message.clone()));
        }

        let axis = |dim: usize| {
            let dilated =
                |len: u64, step: u64| len.checked_sub(1).map_or(0, |gaps| gaps * step + 1);
            let padded = lower[dim] + dilated(field[dim], input_dilation[dim]) + upper[dim];
            let span = dilated(kernel[dim], dilation[dim]);
            if span == 0 {
                return Err(Fault::shapes(format!("the kernel {kernel:?} is empty")));
            }
            let room = padded.checked_sub(span).ok_or_else(|| {
                Fault::shapes(format!(
                    "the kernel {kernel:?} is larger than the padded field: it spans {span} of field dimension {dim}, which has {padded}"
                ))
            })?;
            Ok(Axis {
                input: field[dim],
                kernel: kernel[dim],
                output: room / stride[dim] + 1,
                stride: stride[dim] as i64,
                kernel_step: dilation[dim] as i64,
                input_step: input_dilation[dim] as i64,
                offset: lower[dim] as i64,
            })
        };
        (0..field.len()).map(axis).collect()
    }
}

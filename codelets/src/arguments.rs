//! Reads the arguments between a codelet's angle brackets.

pub(crate) use ipusim_vertex::choice;
use ipusim_vertex::{Argument, DType};

/// An element type.
pub(crate) fn dtype(text: &str) -> Result<DType, String> {
    DType::parse(&[text])
}

/// `f32` or `f16`.
pub(crate) fn float(text: &str) -> Result<DType, String> {
    let dtype = dtype(text)?;
    dtype.is_float().then_some(dtype).ok_or_else(|| format!("it takes f32 or f16, not {dtype}"))
}

/// `true` or `false`.
pub(crate) fn flag(text: &str) -> Result<bool, String> {
    bool::parse(&[text])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter() {
        assert_eq!(dtype(" Half"), Ok(DType::F16));
        assert_eq!(flag("TRUE "), Ok(true));
        assert_eq!(flag("1"), Err("`1` is not a boolean: use one of true, false".into()));
    }
}

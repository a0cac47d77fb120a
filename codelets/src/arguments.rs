//! Reads the arguments between a codelet's angle brackets.

use ipusim_vertex::DType;

/// An element type.
pub(crate) fn dtype(text: &str) -> Result<DType, String> {
    DType::from_name(text)
        .ok_or_else(|| unknown("a type", text, DType::ALL.iter().map(|t| t.name())))
}

/// `f32` or `f16`.
pub(crate) fn float(text: &str) -> Result<DType, String> {
    let dtype = dtype(text)?;
    dtype.is_float().then_some(dtype).ok_or_else(|| format!("it takes f32 or f16, not {dtype}"))
}

/// A type of whole numbers.
pub(crate) fn integer(text: &str) -> Result<DType, String> {
    match dtype(text)? {
        dtype @ (DType::F32 | DType::F16 | DType::Bool) => {
            Err(format!("{dtype} is not an integer type"))
        }
        dtype => Ok(dtype),
    }
}

/// `true` or `false`.
pub(crate) fn flag(text: &str) -> Result<bool, String> {
    choice("a boolean", text, &[("true", true), ("false", false)])
}

/// The one of `choices` that `text` names, in any letter case.
pub(crate) fn choice<T: Copy>(what: &str, text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|&(_, value)| value).ok_or_else(|| unknown(what, text, choices.iter().map(|c| c.0)))
}

fn unknown<'a>(what: &str, text: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known = known.collect::<Vec<_>>().join(", ");
    format!("`{}` is not {what}: use one of {known}", text.trim().escape_debug())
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

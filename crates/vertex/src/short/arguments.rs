//! The arguments in a codelet's name that are values, rather than type parameters.

use std::fmt::{Debug, Display};

use crate::DType;

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a codelet",
    note = "an argument is a `bool`, a `u32` or a `DType`"
)]
pub trait Argument: Clone + Debug + Display + Send + Sync + 'static {
    /// What a running vertex sees, which must cost nothing to make.
    type Value<'a>: Copy;
    /// One for each text that it takes between the angle brackets.
    const EXAMPLES: &'static [&'static str];

    fn parse(texts: &[&str]) -> Result<Self, String>;
    fn value(&self) -> Self::Value<'_>;
}

/// The one of `choices` that `text` names, in any letter case.
#[doc(hidden)]
pub fn choice<T: Copy>(what: &str, text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|&(_, value)| value).ok_or_else(|| unknown(what, text, choices.iter().map(|c| c.0)))
}

fn unknown<'a>(what: &str, text: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known = known.collect::<Vec<_>>().join(", ");
    format!("`{}` is not {what}: use one of {known}", text.trim().escape_debug())
}

/// Makes a `Copy` type an [`Argument`] of one text.
#[doc(hidden)]
#[macro_export]
macro_rules! __argument {
    ($type:ty, $example:literal, |$text:ident| $parse:expr) => {
        impl $crate::Argument for $type {
            type Value<'a> = Self;
            const EXAMPLES: &'static [&'static str] = &[$example];

            fn parse(texts: &[&str]) -> Result<Self, String> {
                let $text = texts[0];
                $parse
            }

            #[inline]
            fn value(&self) -> Self {
                *self
            }
        }
    };
}

__argument!(bool, "false", |text| choice("a boolean", text, &[("true", true), ("false", false)]));
__argument!(u32, "1", |text| text.trim().parse().map_err(|_| {
    format!("`{}` is not a number from 0 to {}", text.trim().escape_debug(), u32::MAX)
}));
__argument!(DType, "f32", |text| DType::from_name(text)
    .ok_or_else(|| { unknown("a type", text, DType::ALL.iter().map(|dtype| dtype.name())) }));

//! Collecting mistakes instead of stopping at the first.

use ipusim_diagnostic::{Diagnostic, Diagnostics, unknown_name};

/// The result of reading part of a file. An error with no diagnostics follows from a mistake that
/// is reported elsewhere.
pub(crate) type Read<T> = Result<T, Diagnostics>;

/// Reading stops after this many mistakes: placing and suggesting each costs a pass over the file.
pub(crate) const MAX_ERRORS: usize = 100;

/// The failure that follows from a mistake that is reported elsewhere.
pub(crate) fn follow_on<T>() -> Read<T> {
    Err(Diagnostics::default())
}

/// Every value, or the mistakes of all that failed.
pub(crate) fn all<T>(results: impl IntoIterator<Item = Read<T>>) -> Read<Vec<T>> {
    let mut results = results.into_iter();
    let mut errors = match results.by_ref().collect() {
        Ok(values) => return Ok(values),
        Err(errors) => errors,
    };
    while errors.len() < MAX_ERRORS
        && let Some(result) = results.next()
    {
        errors.extend(result.err().unwrap_or_default());
    }
    Err(errors)
}

/// [`all`] for results of different types, which are named by variables.
macro_rules! join {
    ($($result:ident),+) => {
        match ($($result,)+) {
            ($(Ok($result),)+) => Ok(($($result,)+)),
            ($($result,)+) => {
                let errors = [$($result.err()),+].into_iter().flatten().flatten();
                Err(errors.collect::<ipusim_diagnostic::Diagnostics>())
            }
        }
    };
}
pub(crate) use join;

/// The start of a text that may be too long for a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// An `unknown-name` error that does not depend on the order of a hash table.
pub(crate) fn unknown_among<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a (impl AsRef<str> + 'a)>,
) -> Diagnostic {
    let mut known: Vec<&str> = known.into_iter().map(AsRef::as_ref).collect();
    known.sort_unstable();
    unknown_name(what, name, known)
}

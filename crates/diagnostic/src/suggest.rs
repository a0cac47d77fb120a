//! "Did you mean" for misspelt names.

use crate::{Diagnostic, diagnostic};

/// Edit distance is quadratic, and nothing longer is a typing mistake.
const LONGEST_COMPARED: usize = 200;
const MOST_NAMES_LISTED: usize = 24;

/// The known name that `name` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > LONGEST_COMPARED {
        return None;
    }
    let name = name.to_lowercase();
    let scored = known.into_iter().filter(|known| known.len() <= LONGEST_COMPARED).map(|known| {
        let lower = known.to_lowercase();
        let distance = strsim::damerau_levenshtein(&name, &lower);
        let shorter = name.len().min(lower.len());
        let abbreviated = shorter >= 3 && (lower.starts_with(&name) || name.starts_with(&lower));
        (abbreviated || distance <= name.len().max(lower.len()).div_ceil(3), distance, known)
    });
    scored.filter(|&(close, ..)| close).min().map(|(.., known)| known)
}

/// An `unknown-name` error for a `what` (such as "tensor"), with the nearest or all known names.
pub fn unknown_name<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Diagnostic {
    let known: Vec<&str> = known.into_iter().collect();
    let error = diagnostic!(UnknownName, "unknown {what} `{name}`");
    match nearest(name, known.iter().copied()) {
        Some(nearest) => {
            diagnostic!(UnknownName, "{}; did you mean `{nearest}`?", error.message)
        }
        None if known.is_empty() || known.len() > MOST_NAMES_LISTED => error,
        None => error.with_help(format!("expected one of: {}", known.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_what_is_close() {
        let keys = ["shape", "type", "operation"];
        assert_eq!(nearest("shpae", keys), Some("shape"));
        assert_eq!(nearest("TYPE", keys), Some("type"));
        assert_eq!(nearest("oper", keys), Some("operation"));
        assert_eq!(nearest("colour", keys), None);
    }
}

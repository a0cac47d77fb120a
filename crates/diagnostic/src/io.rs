//! Errors of the file system, in words.

use std::path::Path;

use crate::{Diagnostic, diagnostic};

/// The error for an `action` on a file that failed.
pub fn cannot(action: &str, path: &Path, error: impl std::fmt::Display) -> Diagnostic {
    let reason = error.to_string();
    // The number, and the name of a temporary file, mean nothing to a user.
    let reason = reason.split(" (os error").next().unwrap_or_default();
    diagnostic!(Io, "cannot {action} `{}`: {reason}", path.display())
}

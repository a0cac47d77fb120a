//! Errors and warnings as plain data: a code, a message, a place and a way out.
//!
//! Invariant: knows nothing of what it describes, nor of how it is shown.

mod code;
mod io;
mod knob;
mod source;
mod suggest;

use std::fmt;
use std::ops::{Deref, DerefMut};

pub use code::{Code, Severity};
pub use io::cannot;
pub use knob::Knob;
pub use source::{Source, Span};
pub use suggest::{nearest, unknown_name};

/// The result of a stage that stops at its first mistake.
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// One error or warning. Boxed, so that a `Result` stays small.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic(Box<Details>);

/// What a [`Diagnostic`] says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Details {
    /// Whether it stops the work.
    pub severity: Severity,
    /// The kind of mistake.
    pub code: Code,
    /// What is wrong, in one sentence that stands alone.
    pub message: String,
    /// Further facts.
    pub notes: Vec<String>,
    /// What to do about it.
    pub help: Option<String>,
    /// The text at fault, when the graph came from a file.
    pub span: Option<Span>,
    /// The key at fault, as a dotted path from its step, such as `reductions.1.dims`.
    /// Code that knows no file sets this, and the file's reader turns it into a span.
    #[doc(hidden)]
    pub key: Option<String>,
    /// The label of the step that overflowed, which the message names first.
    #[doc(hidden)]
    pub step: Option<String>,
    knobs: Vec<Knob>,
}

impl Diagnostic {
    /// A diagnostic with its code's usual severity.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            severity: code.severity(),
            code,
            message: message.into(),
            notes: Vec::new(),
            help: None,
            span: None,
            key: None,
            step: None,
            knobs: Vec::new(),
        }))
    }

    /// Adds a fact.
    #[must_use]
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Says what to do.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Points at `span`, unless a more exact place is known already.
    #[must_use]
    #[doc(hidden)]
    pub fn at(mut self, span: impl Into<Option<Span>>) -> Self {
        if self.span.is_none() {
            self.span = span.into();
        }
        self
    }

    /// Blames `key`. A key that is blamed already is taken to lie inside it.
    #[must_use]
    #[doc(hidden)]
    pub fn in_key(mut self, key: impl fmt::Display) -> Self {
        self.key = Some(match self.key.take() {
            Some(inner) => format!("{key}.{inner}"),
            None => key.to_string(),
        });
        self
    }

    /// Whether this stops the work.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Deref for Diagnostic {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl DerefMut for Diagnostic {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]: {}", self.severity, self.code, self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// Everything that a stage found wrong.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Records a diagnostic.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Records the error of `result`, if any, so that the caller can look for more.
    #[doc(hidden)]
    pub fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    /// Whether any of them stops the work.
    pub fn has_errors(&self) -> bool {
        self.iter().any(Diagnostic::is_error)
    }

    /// The exit status of the gravest error: 2 for wrong input, 1 for a failure, else 0.
    #[doc(hidden)]
    pub fn exit_status(&self) -> u8 {
        let errors = self.iter().filter(|diagnostic| diagnostic.is_error());
        errors.map(|error| error.code.exit_status()).max().unwrap_or(0)
    }
}

impl Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl DerefMut for Diagnostics {
    fn deref_mut(&mut self) -> &mut [Diagnostic] {
        &mut self.0
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: I) {
        self.0.extend(diagnostics);
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(diagnostics: I) -> Self {
        Self(diagnostics.into_iter().collect())
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|diagnostic| writeln!(f, "{diagnostic}"))
    }
}

impl std::error::Error for Diagnostics {}

/// Makes a [`Diagnostic`] from a [`Code`] variant and a format string.
#[macro_export]
macro_rules! diagnostic {
    ($code:ident, $($message:tt)+) => {
        $crate::Diagnostic::new($crate::Code::$code, format!($($message)+))
    };
}

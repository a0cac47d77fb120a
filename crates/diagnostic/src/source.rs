//! Places in the text that a user wrote.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A file's name and its decoded text.
#[derive(PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// The path as the user gave it.
    pub name: String,
    /// The whole text.
    pub text: String,
}

impl Source {
    /// A source that its spans can share.
    #[doc(hidden)]
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into() })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A stretch of a [`Source`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The file.
    pub source: Arc<Source>,
    /// Byte offsets into its text.
    pub range: Range<usize>,
}

impl Span {
    /// The bytes `range` of `source`, with each end moved back if need be to the start of a character.
    #[doc(hidden)]
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        let end = source.text.floor_char_boundary(range.end);
        let start = source.text.floor_char_boundary(range.start).min(end);
        Self { source: Arc::clone(source), range: start..end }
    }

    /// The line where it starts, counted from 1.
    pub fn line(&self) -> usize {
        1 + self.source.text.bytes().take(self.range.start).filter(|&byte| byte == b'\n').count()
    }
}

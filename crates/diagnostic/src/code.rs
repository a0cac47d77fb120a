//! The kinds of diagnostic.

use std::fmt;

/// Whether a diagnostic stops the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// The work stops.
    Error,
    /// The results stand.
    Warning,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}

macro_rules! codes {
    ($(#[doc = $doc:literal] $variant:ident = $name:literal, $severity:ident, $status:literal;)+) => {
        /// The kind of a diagnostic. Scripts match on these names, so none is ever renamed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $doc] $variant,)+
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name that results show.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// The severity that it has unless a flag changes it.
            pub fn severity(self) -> Severity {
                match self { $(Self::$variant => Severity::$severity,)+ }
            }

            /// The exit status when it is an error.
            #[doc(hidden)]
            pub fn exit_status(self) -> u8 {
                match self { $(Self::$variant => $status,)+ }
            }
        }
    };
}

codes! {
    /// A file cannot be parsed.
    Syntax = "syntax", Error, 2;
    /// A file cannot be read or written.
    Io = "io", Error, 2;
    /// No such key, tensor, op, codelet or machine.
    UnknownName = "unknown-name", Error, 2;
    /// Shapes do not agree.
    BadShape = "bad-shape", Error, 2;
    /// Types do not agree.
    BadType = "bad-type", Error, 2;
    /// A value makes no sense where it stands.
    BadValue = "bad-value", Error, 2;
    /// Valid, but not implemented.
    Unsupported = "unsupported", Error, 2;
    /// An estimate met cycles that depend on values.
    NeedsValues = "needs-values", Error, 2;
    /// Past a stated limit of size or nesting.
    Limit = "limit", Error, 2;
    /// A tile is over its memory.
    OutOfMemory = "out-of-memory", Error, 1;
    /// An element is read before it is written.
    UninitialisedRead = "uninitialised-read", Error, 1;
    /// Two writers of one element, or a writer and a reader, run together.
    WriteConflict = "write-conflict", Error, 1;
    /// A run-time index is outside its tensor.
    IndexOutOfRange = "index-out-of-range", Error, 1;
    /// Two workers of one vertex write different bytes of one atomic store unit.
    SubwordRace = "subword-race", Error, 1;
    /// A codelet panicked or reported failure.
    CodeletFailed = "codelet-failed", Error, 1;
    /// A snapshot is missing, or differs from today's figures.
    SnapshotDiffers = "snapshot-differs", Error, 1;
    /// Writers share an atomic store unit, and pay for taking turns.
    SubwordWrite = "subword-write", Warning, 1;
    /// An accumulator narrower than the output was asked for.
    AccumulatorIgnored = "accumulator-ignored", Warning, 1;
    /// Finite inputs gave infinities or NaNs, or saturated.
    Overflow = "overflow", Warning, 1;
    /// An infinity or a NaN met a zero that a plan added, and so reached results that it is no part of.
    NanSpread = "nan-spread", Warning, 1;
    /// An output is not what a test expects.
    ValuesDiffer = "values-differ", Error, 1;
    /// The caller of the library asked for the work to stop.
    Cancelled = "cancelled", Error, 1;
    /// What a vertex left out of an output is read, and has its old value only because it was not moved.
    PartialOutput = "partial-output", Warning, 1;
    /// Products stay in f16, although 8-bit floats were asked for.
    KeptInF16 = "kept-in-f16", Warning, 1;
    /// A batch norm in training takes its statistics from each micro-batch alone.
    SplitStatistics = "split-statistics", Warning, 1;
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

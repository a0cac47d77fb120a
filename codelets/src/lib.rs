//! The built-in codelets.

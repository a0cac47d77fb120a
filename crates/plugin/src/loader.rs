//! Opening a compiled library.
#![allow(unsafe_code)]

use std::path::Path;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_sentry::watch;

/// A library. It is never unloaded, since threads may keep destructors that point into it.
#[derive(Clone, Copy)]
pub(crate) struct Library(&'static libloading::Library);

impl Library {
    /// Loads the library at `path`, which was built from the `source` that messages name.
    pub fn open(path: &Path, source: &str) -> Result<Self> {
        let blame =
            |mishap| diagnostic!(CodeletFailed, "`{source}` failed as it was loaded: {mishap}");
        // SAFETY: none can be promised. This runs the user's code, as the user asked.
        match watch(0, &blame, || unsafe { libloading::Library::new(path) }) {
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => {
                let reason = std::error::Error::source(&error).unwrap_or(&error);
                Err(diagnostic!(Io, "cannot load what was compiled from `{source}`: {reason}")
                    .with_help(
                        "`IPUSIM_CACHE` says where it is kept, and that can be deleted at any time",
                    ))
            }
        }
    }

    /// # Safety
    /// `T` must be a pointer of the symbol's type.
    pub unsafe fn get<T: Copy>(self, name: &str) -> Result<T> {
        // SAFETY: the caller's promise.
        let symbol = unsafe { self.0.get::<T>(name) };
        symbol
            .map(|symbol| *symbol)
            .map_err(|_| diagnostic!(Io, "a compiled codelet lacks `{name}`"))
    }
}

//! Opening a compiled library.
#![allow(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::sync::{PoisonError, RwLock};

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_sentry::watch;
use ipusim_vertex::{Listing, Weights};
use ipusim_worker::Code;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::errors::shown;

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

    /// What was added to the addresses in its `file`, by one of the symbols that it exports.
    pub fn base(self, file: &[u8], name: &str) -> Result<usize> {
        // SAFETY: any symbol is an address.
        let loaded = unsafe { self.get::<*const u8>(name)? }.expose_provenance();
        let file = object::File::parse(file).ok();
        let own = file.and_then(|file| Some(file.symbol_by_name(name)?.address() as usize));
        Ok(loaded
            - own.ok_or_else(|| {
                diagnostic!(Unsupported, "a compiled codelet has been stripped of its symbols")
            })?)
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

/// The name and the place in its file of each variable of a library that can be written.
pub(crate) fn variables<'a>(
    file: &'a object::File,
) -> impl Iterator<Item = (&'a str, Range<usize>)> {
    file.symbols().filter_map(|symbol| {
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let (start, is_writable) =
            (symbol.address() as usize, matches!(section.name(), Ok(".data" | ".bss")));
        (symbol.kind() == SymbolKind::Data && symbol.size() > 0 && is_writable)
            .then_some((symbol.name().ok()?, start..start + symbol.size() as usize))
    })
}

/// A library's bytes with `notes` after them, where a loader does not look, so that the two are
/// one entry of the cache.
pub(crate) fn with_notes(mut library: Vec<u8>, notes: &impl Serialize) -> Vec<u8> {
    library.push(0);
    library.extend(serde_json::to_vec(notes).unwrap_or_default());
    library
}

/// Those notes, of a library that was built from the `source` that messages name.
pub(crate) fn notes<T: DeserializeOwned>(library: &[u8], source: &str) -> Result<T> {
    let text = library.rsplit(|&byte| byte == 0).next().unwrap_or_default();
    serde_json::from_slice(text)
        .map_err(|error| diagnostic!(Io, "cannot read what was compiled from `{source}`: {error}"))
}

/// A library's code, priced for each machine that has run it.
#[derive(Default)]
pub(crate) struct Listings(RwLock<Vec<(Weights, &'static Listing)>>);

impl Listings {
    pub fn of(&self, code: &Code, weights: &Weights) -> &'static Listing {
        let find =
            |all: &[(Weights, &'static Listing)]| all.iter().find(|x| x.0 == *weights).map(|x| x.1);
        let known = find(&self.0.read().unwrap_or_else(PoisonError::into_inner));
        known.unwrap_or_else(|| {
            let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
            let listing =
                find(&all).unwrap_or_else(|| Box::leak(Box::new(code.price(weights, shown))));
            all.push((*weights, listing));
            listing
        })
    }
}

//! Rust codelets: cargo builds them against the source of `ipusim-vertex` that the binary carries.

mod cargo;
mod library;
mod project;

use std::path::Path;

use ipusim_diagnostic::Diagnostics;
use ipusim_vertex::Family;

use crate::cache::{Cache, announce};
use crate::errors::shown;
use crate::loader::Library;
use project::Project;

/// What becomes one library.
pub(crate) enum Sources<'a> {
    /// Each is a module, named after its file.
    Files(&'a [&'a Path]),
    /// The manifest of a crate.
    Crate(&'a Path),
}

impl Sources<'_> {
    /// The file or the folder that messages name.
    fn path(&self) -> &Path {
        match *self {
            Self::Files(&[file]) => file,
            Self::Files(files) => files[0].parent().unwrap_or(files[0]),
            Self::Crate(manifest) => manifest.parent().unwrap_or(manifest),
        }
    }
}

pub(crate) fn load(cache: &Cache, sources: &Sources) -> Result<Vec<Family>, Diagnostics> {
    let (project, name) = (Project::new(cache, sources)?, shown(sources.path()));
    let built = cache.fetch((&project, std::env::var_os("RUSTFLAGS")), |scratch| {
        announce(sources.path());
        cargo::build(cache, &project, &name, scratch)
    })?;
    Ok(library::families(Library::open(&built, &name)?, &name)?)
}

//! Rust codelets: cargo builds them against the source of `ipusim-vertex` that the binary carries.

mod build;
mod cargo;
mod counting;
mod half;
mod library;
mod messages;
mod packages;
mod project;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ipusim_diagnostic::{Diagnostics, diagnostic};
use ipusim_vertex::{Family, Signature, abi};

use crate::cache::{Cache, Inputs, unwritable};
use crate::errors::{cannot, shown};
use crate::loader::Library;
use counting::Counting;
use project::Project;

/// What becomes one library.
pub(crate) enum Sources {
    /// Each is a module, named after its file.
    Files(Vec<PathBuf>),
    /// The manifest of a crate.
    Crate(PathBuf),
}

impl Sources {
    /// The file or the folder that messages name.
    fn path(&self) -> &Path {
        match self {
            Self::Files(files) if files.len() == 1 => &files[0],
            Self::Files(files) => files[0].parent().unwrap_or(&files[0]),
            Self::Crate(manifest) => manifest.parent().unwrap_or(manifest),
        }
    }
}

/// Some sources that have been loaded.
struct Unit {
    cache: Cache,
    sources: Sources,
    /// As messages name them.
    name: String,
    /// Whether any of their code calls `Worker::charge`.
    charges: bool,
    /// Whether they have a `static` that can change.
    has_statics: bool,
    /// The build that is counted, which is made only when it is needed; or why there is none.
    counting: OnceLock<Result<&'static Counting, String>>,
}

pub(crate) fn load(cache: &Cache, sources: Sources) -> Result<Vec<Family>, Diagnostics> {
    let project = Project::new(cache, &sources)?;
    let (path, bytes) = built(cache, &sources, &project)?;
    let has_statics = has_statics(&bytes, &project);
    let (name, charges) = (
        shown(sources.path()),
        memchr::memmem::find(&bytes, abi::CHARGE_MARK.as_bytes()).is_some(),
    );
    let table = library::table(Library::open(&path, &name)?, &name)?;
    let unit = Unit {
        cache: cache.clone(),
        sources,
        name,
        charges,
        has_statics,
        counting: OnceLock::new(),
    };
    Ok(library::families(table, &Arc::new(unit))?)
}

/// They cannot be given to each tile as C++'s variables are: one may own memory, and so not be copied.
fn has_statics(library: &[u8], project: &Project) -> bool {
    let crates = project.packages.iter().map(|package| &*package.name).chain([project.name()]);
    let mangled = Vec::from_iter(crates.map(|name| name.replace('-', "_")));
    // A crate's name follows its length, or the `<` of an `impl`.
    let is_users = |symbol: &str| {
        mangled.iter().any(|own| {
            [format!("{}{own}", own.len()), format!("${own}..")].iter().any(|x| symbol.contains(x))
        })
    };
    object::File::parse(library)
        .is_ok_and(|file| crate::loader::variables(&file).any(|(name, _)| is_users(name)))
}

impl Unit {
    /// The signature of one of its codelets, as a graph is to see it.
    fn described(&self, signature: Signature) -> Signature {
        let mut signature = signature.checked();
        let caveat = "all tiles share its statics, in an order that may change from run to run";
        signature.caveat = self.has_statics.then(|| caveat.to_owned());
        signature
    }

    fn counting(&self) -> Result<&'static Counting, String> {
        let make = || -> Result<_, Diagnostics> {
            if cfg!(not(target_os = "linux")) {
                return Err(diagnostic!(Unsupported, "Rust is counted only on Linux").into());
            }
            let project = Project::new(&self.cache, &self.sources)?;
            let half = half::copy(&self.cache, &build::folder_of_half(&self.cache, &project)?)?;
            let (path, bytes) = built(&self.cache, &self.sources, &project.for_counting(&half)?)?;
            let library = Library::open(&path, &self.name)?;
            let counting =
                Counting::new(library, library::table(library, &self.name)?, &bytes, &self.name)?;
            Ok(&*Box::leak(Box::new(counting)))
        };
        let reason = |errors: Diagnostics| {
            Vec::from_iter([&errors[0].message].into_iter().chain(&errors[0].notes).cloned())
                .join(": ")
        };
        self.counting.get_or_init(|| make().map_err(reason)).clone()
    }
}

/// The library's file in the cache, and its bytes.
fn built(
    cache: &Cache,
    sources: &Sources,
    project: &Project,
) -> Result<(PathBuf, Vec<u8>), Diagnostics> {
    let build = || build::library(cache, project, sources.path());
    let stage = |library: Vec<u8>, code: &[PathBuf], scratch: &Path| {
        let library = if project.is_counted {
            crate::loader::with_notes(library, &counting::Notes::new(cache, code)?)
        } else {
            library
        };
        let path = scratch.join("library");
        fs::write(&path, library).map(|()| path.clone()).map_err(|error| unwritable(&path, error))
    };
    let model = project.is_counted.then_some(ipusim_worker::SOURCES);
    let path = match sources {
        // Much can change what a crate becomes, and only cargo knows it all.
        Sources::Crate(_) => {
            let built = build()?;
            cache.fetch((&built.library, model), |scratch| {
                Ok((stage(built.library.clone(), &built.code, scratch)?, Inputs::default()))
            })?
        }
        Sources::Files(_) => {
            cache.fetch((project, cargo::settings(project), model), |scratch| {
                let built = build()?;
                Ok((stage(built.library, &built.code, scratch)?, built.inputs))
            })?
        }
    };
    let bytes = fs::read(&path).map_err(|error| cannot("read", &path, error))?;
    Ok((path, bytes))
}

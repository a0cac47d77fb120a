//! Builds users' codelets, in Rust or in Poplar's C++, and loads them as families like any other.
//!
//! Invariant: knows nothing of graphs or tiles, and compiles only the files that [`load`] is given.

mod cache;
mod cpp;
mod errors;
mod loader;
mod rust;
mod scaffold;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Diagnostics, Result, diagnostic};
use ipusim_vertex::Family;

pub use cache::{Cache, Inputs};
use errors::{cannot, shown};
pub use scaffold::{Language, Scaffold};

/// A family, and the file or folder that defines it.
type Found = (Family, PathBuf);

/// The codelets at these paths, each a `.rs` file, a `.cpp` file, a folder of them or a crate.
pub fn load(paths: &[impl AsRef<Path>]) -> Result<Vec<Family>, Diagnostics> {
    let mut all = BTreeMap::<String, Found>::new();
    for path in paths {
        for (family, origin) in load_one(path.as_ref())? {
            let (known, first) = all.entry(family.name.clone()).or_insert((family, origin.clone()));
            if first.canonicalize().ok() != origin.canonicalize().ok() {
                let (name, first, second) = (&known.name, shown(first), shown(&origin));
                let error = diagnostic!(BadValue, "`{first}` and `{second}` both define `{name}`");
                return Err(error.with_help("rename one, or give `--codelets` only one").into());
            }
        }
    }
    Ok(all.into_values().map(|(family, _)| family).collect())
}

/// The codelets of one C++ file, which is compiled with `flags`, and the user's files that it reads.
pub fn load_cpp(
    path: &Path,
    flags: Vec<String>,
) -> Result<(Vec<Family>, Vec<PathBuf>), Diagnostics> {
    let (found, files) = cpp::load(&Cache::open()?, path, flags)?;
    Ok((found.into_iter().map(|(family, _)| family).collect(), files))
}

fn load_one(given: &Path) -> Result<Vec<Found>, Diagnostics> {
    if cfg!(not(unix)) {
        return Err(diagnostic!(Unsupported, "codelets can be loaded only on Unix").into());
    }
    let path = &std::path::absolute(given).map_err(|error| cannot("read", given, error))?;
    let files = files_at(path).map_err(|error| cannot("read", path, error))?;
    let written_in = |language| -> Vec<&Path> {
        files
            .iter()
            .map(|file| &**file)
            .filter(|file| Language::of(file) == Some(language))
            .collect()
    };
    let (rust, cpp) = (written_in(Language::Rust), written_in(Language::Cpp));
    let manifest = files.iter().find(|file| file.ends_with("Cargo.toml"));
    if manifest.is_none() && rust.is_empty() && cpp.is_empty() {
        let error = diagnostic!(BadValue, "`{}` is not the source of any codelet", shown(path));
        return Err(error
            .with_help("give a .rs file, a .cpp file, a folder of them or a crate")
            .into());
    }

    let cache = Cache::open()?;
    let families = match manifest {
        Some(manifest) => rust::load(&cache, rust::Sources::Crate(manifest.clone()))?,
        None if rust.is_empty() => Vec::new(),
        None => rust::load(
            &cache,
            rust::Sources::Files(rust.into_iter().map(Path::to_owned).collect()),
        )?,
    };
    let mut found: Vec<Found> = families.into_iter().map(|family| (family, path.clone())).collect();
    for file in cpp {
        found.extend(cpp::load(&cache, file, Vec::new())?.0);
    }
    if found.is_empty() {
        let help = "a codelet is a `codelet!` in Rust, or in C++ a class with `compute` that derives \
                    from `Vertex`; `ipusim new codelet NAME` writes one";
        return Err(diagnostic!(BadValue, "`{}` defines no codelet", shown(path))
            .with_help(help)
            .into());
    }
    Ok(found)
}

/// The file at `path`, or those in the folder that are not hidden, in order.
fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = match path.metadata()?.is_dir() {
        false => vec![path.to_owned()],
        true => {
            let entries = path.read_dir()?.collect::<Result<Vec<_>, _>>()?.into_iter();
            let visible = entries.filter(|x| !x.file_name().as_encoded_bytes().starts_with(b"."));
            visible.map(|entry| entry.path()).collect()
        }
    };
    files.retain(|file| file.is_file());
    files.sort();
    Ok(files)
}

//! What has been built, found again by the contents of the files that went into it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, diagnostic};

use crate::errors::{cannot, shown};

/// The versions of one product that are kept, so that undoing an edit costs no compile.
const VERSIONS_KEPT: usize = 8;
/// The products that are kept. A library takes about half a megabyte.
const PRODUCTS_KEPT: usize = 500;
/// The list of a product's inputs, beside its versions.
const INPUTS: &str = "inputs";

#[derive(Clone, Debug)]
pub(crate) struct Cache(PathBuf);

pub(crate) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

pub(crate) fn unwritable(path: &Path, error: io::Error) -> Diagnostic {
    cannot("write", path, error).with_help("set `IPUSIM_CACHE` to a folder for compiled codelets")
}

/// Says on a terminal why there is a wait.
pub(crate) fn announce(path: &Path) {
    if io::stderr().is_terminal() {
        // Nobody is left to tell if this fails.
        let _ = writeln!(io::stderr(), "compiling {}", shown(path).escape_debug());
    }
}

impl Cache {
    pub fn open() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|x| !x.is_empty()).map(PathBuf::from);
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let root = variable("IPUSIM_CACHE").or_else(|| Some(caches?.join("ipusim")));
        let root = root.ok_or_else(|| {
            diagnostic!(Io, "there is no home folder to keep compiled codelets in")
                .with_help("set `IPUSIM_CACHE` to a folder")
        })?;
        let made = fs::create_dir_all(&root).and_then(|()| root.canonicalize());
        made.map(Self).map_err(|error| unwritable(&root, error))
    }

    /// Whether a file is ours, and not the user's.
    pub fn holds(&self, path: &Path) -> bool {
        path.is_relative() || path.starts_with(&self.0)
    }

    /// A folder that has these files. Its name follows from their contents.
    pub fn unpack(&self, name: &str, files: &[(impl AsRef<Path> + Hash, &str)]) -> Result<PathBuf> {
        let folder = self.0.join(format!("{name}-{}", digest(files)));
        let unpack = || {
            let staged = tempfile::tempdir_in(&self.0)?;
            files.iter().try_for_each(|(path, text)| write(&staged.path().join(path), text))?;
            fs::rename(staged.path(), &folder)
        };
        if !folder.exists() {
            // Another process may get there first.
            unpack().or_else(|error| {
                if folder.exists() { Ok(()) } else { Err(unwritable(&folder, error)) }
            })?;
        }
        Ok(folder)
    }

    /// The product that `key` stands for. If any of its inputs has changed, `build` is given an
    /// empty folder, and returns a file that it has made there and the files that it read.
    pub fn fetch(
        &self,
        key: impl Hash,
        build: impl FnOnce(&Path) -> Result<(PathBuf, Vec<PathBuf>), Diagnostics>,
    ) -> Result<PathBuf, Diagnostics> {
        let folder = self.0.join("built").join(digest(key));
        let version = |inputs: &[PathBuf]| {
            folder.join(digest(inputs.iter().map(|x| (x, fs::read(x).ok())).collect::<Vec<_>>()))
        };
        let listed = fs::read(folder.join(INPUTS)).ok();
        let inputs = listed.and_then(|list| serde_json::from_slice::<Vec<PathBuf>>(&list).ok());
        if let Some(product) = inputs.map(|inputs| version(&inputs)).filter(|x| x.is_file()) {
            return Ok(product);
        }

        let refused = |error| unwritable(&folder, error);
        let scratch = tempfile::tempdir_in(&self.0).map_err(refused)?;
        let start = SystemTime::now();
        let (built, mut inputs) = build(scratch.path())?;
        inputs.retain(|input| !self.holds(input));
        inputs.sort();
        inputs.dedup();
        let mut product = version(&inputs);
        let is_fresh = |time| (start..SystemTime::now()).contains(&time);
        if inputs.iter().any(|input| modified(input).is_some_and(is_fresh)) {
            // It was edited meanwhile, so nobody knows which contents were compiled.
            product = folder.join(digest(start));
        }
        let keep = || {
            let list = scratch.path().join(INPUTS);
            fs::write(&list, serde_json::to_vec(&inputs)?)?;
            prune(&self.0.join("built"), PRODUCTS_KEPT);
            fs::create_dir_all(&folder)?;
            prune(&folder, VERSIONS_KEPT);
            fs::rename(built, &product)?;
            fs::rename(list, folder.join(INPUTS))
        };
        keep().map_err(refused)?;
        Ok(product)
    }

    /// The same, for a product that is data.
    pub fn fetch_value<T: serde::Serialize + serde::de::DeserializeOwned>(
        &self,
        key: impl Hash,
        build: impl FnOnce(&Path) -> Result<(T, Vec<PathBuf>), Diagnostics>,
    ) -> Result<T, Diagnostics> {
        let path = self.fetch(key, |scratch| {
            let ((value, inputs), path) = (build(scratch)?, scratch.join("value"));
            let text = serde_json::to_string(&value).map_err(io::Error::from);
            text.and_then(|text| write(&path, &text)).map_err(|error| unwritable(&path, error))?;
            Ok((path, inputs))
        })?;
        let value = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        Ok(value.map_err(|error| cannot("read", &path, error).with_help("delete it"))?)
    }
}

/// Writes a file, and the folders that it needs.
pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}

pub(crate) fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Makes room for one more entry in a folder. One that cannot be removed only wastes space.
fn prune(folder: &Path, most: usize) {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut entries: Vec<PathBuf> = entries.filter(|path| !path.ends_with(INPUTS)).collect();
    entries.sort_by_cached_key(|path| modified(path));
    for oldest in entries.iter().rev().skip(most - 1) {
        let _ = fs::remove_file(oldest).or_else(|_| fs::remove_dir_all(oldest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_contents_are_built() {
        let [home, work] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (cache, input) = (Cache(home.path().to_owned()), work.path().join("input"));
        let mut builds = 0;
        for (text, expected_builds) in [("one", 1), ("one", 1), ("two", 2), ("one", 2)] {
            fs::write(&input, text).unwrap();
            // As after `cp -p`, the time says nothing.
            fs::File::options()
                .write(true)
                .open(&input)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH)
                .unwrap();
            let value = cache.fetch_value("key", |_| {
                builds += 1;
                Ok((fs::read_to_string(&input).unwrap(), vec![input.clone()]))
            });
            assert_eq!((&*value.unwrap(), builds), (text, expected_builds));
        }
    }
}

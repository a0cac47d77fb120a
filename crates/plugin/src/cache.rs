//! What has been built, found again by the contents of the files that went into it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{env, fs};

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, diagnostic};
use serde::{Deserialize, Serialize};

use crate::errors::{cannot, shown};

/// The versions of one product that are kept, so that undoing an edit costs no compile.
const VERSIONS_KEPT: usize = 8;
/// The products that are kept. A library takes about half a megabyte.
const PRODUCTS_KEPT: usize = 500;
/// The list of a product's inputs, beside its versions.
const INPUTS: &str = "inputs";

/// The folder of all products.
const BUILT: &str = "built";
/// A file that says that something was built since the cache was last pruned.
const HAS_GROWN: &str = "grown";

/// The folder that keeps what has been compiled.
///
/// Nothing is removed from it while any process has it open, so the path of a product stays good
/// for as long as this lives.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    _lock: Arc<fs::File>,
}

/// What a product was made from.
#[derive(Default, Serialize, Deserialize)]
pub struct Inputs {
    /// The user's.
    pub files: Vec<PathBuf>,
    /// Those of the environment.
    pub variables: Vec<String>,
}

impl Inputs {
    /// A digest of all that they now hold.
    fn version(&self) -> String {
        let files = Vec::from_iter(self.files.iter().map(|file| (file, fs::read(file).ok())));
        digest((files, Vec::from_iter(self.variables.iter().map(|x| (x, env::var_os(x))))))
    }
}

impl From<Vec<PathBuf>> for Inputs {
    fn from(files: Vec<PathBuf>) -> Self {
        Self { files, variables: Vec::new() }
    }
}

pub(crate) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

pub(crate) fn digest_of_file(path: &Path) -> String {
    digest(fs::read(path).ok())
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
    /// The user's own, which is made if need be.
    pub fn open() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|x| !x.is_empty()).map(PathBuf::from);
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let root = variable("IPUSIM_CACHE").or_else(|| Some(caches?.join("ipusim")));
        let root = root.ok_or_else(|| {
            diagnostic!(Io, "there is no home folder to keep compiled codelets in")
                .with_help("set `IPUSIM_CACHE` to a folder")
        })?;
        Self::at(&root).map_err(|error| unwritable(&root, error))
    }

    fn at(root: &Path) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        let (root, lock) = (root.canonicalize()?, fs::File::open(root)?);
        if lock.try_lock().is_ok() {
            if fs::remove_file(root.join(HAS_GROWN)).is_ok() {
                for product in prune(&root.join(BUILT), PRODUCTS_KEPT) {
                    prune(&product, VERSIONS_KEPT);
                }
            }
            lock.unlock()?;
            lock.lock_shared()?;
        } else {
            // Where there are no locks, nobody prunes either.
            let _ = lock.lock_shared();
        }
        Ok(Self { root, _lock: Arc::new(lock) })
    }

    /// Whether a file is ours, and not the user's.
    pub fn holds(&self, path: &Path) -> bool {
        path.is_relative() || path.starts_with(&self.root)
    }

    /// Whether a file that a compiler names is the user's, and not ours or a library's.
    pub fn is_users(&self, file: &Path) -> bool {
        const LIBRARIES: [&str; 4] = ["/c++/", "/lib/clang/", "/lib/rustlib/", "/registry/src/"];
        let (file, system) = (
            std::path::absolute(file).unwrap_or_default(),
            ["/usr/include", "/usr/lib", "/rustc", "/rust/deps"],
        );
        !self.holds(&file)
            && !system.iter().any(|folder| file.starts_with(folder))
            && !LIBRARIES.iter().any(|part| file.to_string_lossy().contains(part))
    }

    /// A folder that has these files. Its name follows from their contents.
    pub fn unpack(&self, name: &str, files: &[(impl AsRef<Path> + Hash, &str)]) -> Result<PathBuf> {
        let folder = self.root.join(format!("{name}-{}", digest(files)));
        let unpack = files.iter().try_for_each(|(path, text)| write(&folder.join(path), text));
        unpack.map(|()| folder.clone()).map_err(|error| unwritable(&folder, error))
    }

    /// The product that `key` stands for. If any of its inputs has changed, or it is damaged,
    /// `build` is given an empty folder, and returns a file that it has made there and what it read.
    pub fn fetch(
        &self,
        key: impl Hash,
        build: impl FnOnce(&Path) -> Result<(PathBuf, Inputs), Diagnostics>,
    ) -> Result<PathBuf, Diagnostics> {
        let folder = self.root.join(BUILT).join(digest(key));
        // A product is named after its inputs, and after its own contents.
        let name = |version: &str, product: &Path| format!("{version}-{}", digest_of_file(product));
        let listed = fs::read(folder.join(INPUTS)).unwrap_or_default();
        if let Ok(version) = serde_json::from_slice(&listed).as_ref().map(Inputs::version) {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let found = entries.filter(|x| x.file_name().to_string_lossy().starts_with(&version));
            if let Some(whole) = found.map(|x| x.path()).find(|x| x.ends_with(name(&version, x))) {
                // Pruning removes what was used longest ago.
                for used in [&whole, &folder] {
                    let _ = fs::File::open(used).and_then(|x| x.set_modified(SystemTime::now()));
                }
                return Ok(whole);
            }
        }

        let refused = |error| unwritable(&folder, error);
        let scratch = tempfile::tempdir_in(&self.root).map_err(refused)?;
        let start = SystemTime::now();
        let (built, mut inputs) = build(scratch.path())?;
        inputs.files.retain(|input| !self.holds(input));
        inputs.files.sort();
        inputs.files.dedup();
        let mut version = inputs.version();
        let is_fresh = |time| (start..SystemTime::now()).contains(&time);
        if inputs.files.iter().any(|input| modified(input).is_some_and(is_fresh)) {
            // It was edited meanwhile, so nobody knows which contents were compiled.
            version = digest(start);
        }
        let product = folder.join(name(&version, &built));
        let keep = || {
            let list = scratch.path().join(INPUTS);
            fs::write(&list, serde_json::to_vec(&inputs)?)?;
            fs::write(self.root.join(HAS_GROWN), "")?;
            fs::create_dir_all(&folder)?;
            fs::rename(built, &product)?;
            fs::rename(list, folder.join(INPUTS))
        };
        keep().map_err(refused)?;
        Ok(product)
    }

    /// The same, for a product that is data.
    pub fn fetch_value<T: Serialize + serde::de::DeserializeOwned>(
        &self,
        key: impl Hash,
        build: impl FnOnce(&Path) -> Result<(T, Vec<PathBuf>), Diagnostics>,
    ) -> Result<T, Diagnostics> {
        let path = self.fetch(key, |scratch| {
            let ((value, inputs), path) = (build(scratch)?, scratch.join("value"));
            let text = serde_json::to_string(&value).map_err(io::Error::from);
            text.and_then(|text| write(&path, &text)).map_err(|error| unwritable(&path, error))?;
            Ok((path, inputs.into()))
        })?;
        let value = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        Ok(value.map_err(|error| cannot("read", &path, error))?)
    }
}

/// Writes a file whole, with the folders that it needs. One that is right already keeps its time.
pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    if fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes()) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut options = fs::File::options();
    #[cfg(unix)]
    if text.starts_with("#!") {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o777);
    }
    let create = |path: &Path| options.write(true).create_new(true).open(path);
    let mut file = tempfile::Builder::new().make_in(folder, create)?;
    file.write_all(text.as_bytes())?;
    Ok(file.into_temp_path().persist(path)?)
}

pub(crate) fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Leaves the newest entries of a folder, and lists them. One that cannot be removed only wastes
/// space.
fn prune(folder: &Path, most: usize) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut entries: Vec<PathBuf> = entries.filter(|path| !path.ends_with(INPUTS)).collect();
    entries.sort_by_cached_key(|path| modified(path));
    for oldest in entries.drain(..entries.len().saturating_sub(most)) {
        let _ = fs::remove_file(&oldest).or_else(|_| fs::remove_dir_all(&oldest));
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_contents_are_built() {
        let [home, work] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (cache, input) = (Cache::at(home.path()).unwrap(), work.path().join("input"));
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

    fn fetch(cache: &Cache, key: usize) -> PathBuf {
        let build = |scratch: &Path| {
            fs::write(scratch.join("product"), key.to_string()).unwrap();
            Ok((scratch.join("product"), Inputs::default()))
        };
        cache.fetch(key, build).unwrap()
    }

    fn make_oldest(product: &Path) {
        let folder = fs::File::open(product.parent().unwrap()).unwrap();
        folder.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }

    #[test]
    fn a_full_cache_is_pruned_only_when_nobody_has_it_open() {
        let home = tempfile::tempdir().unwrap();
        let open = || Cache::at(home.path()).unwrap();
        let (user, other) = (open(), open());
        let [in_use, found_again] = [0, 1].map(|key| fetch(&user, key));
        make_oldest(&in_use);
        make_oldest(&found_again);
        (1..=PRODUCTS_KEPT).for_each(|key| drop(fetch(&other, key)));
        drop(other);
        fetch(&open(), 2);
        assert!(in_use.exists());

        // Unlocked by hand, since a child that another test is starting may have a copy of the file.
        user._lock.unlock().unwrap();
        open();
        assert!(!in_use.exists() && found_again.exists());
        assert_eq!(home.path().join(BUILT).read_dir().unwrap().count(), PRODUCTS_KEPT);
    }
}

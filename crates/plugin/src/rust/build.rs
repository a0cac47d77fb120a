//! A build in the folder that all projects share.
//!
//! Cargo decides what is fresh, but it goes by the times of files and trusts what it once wrote.
//! A ledger of contents catches the times that lie, and the products that were damaged since.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ipusim_diagnostic::Diagnostics;
use serde::{Deserialize, Serialize};

use super::cargo::{self, Build};
use super::project::Project;
use crate::cache::{Cache, Inputs, announce, digest_of_file, modified, unwritable, write};
use crate::errors::{cannot, shown};

/// Past so many of the user's crates, the folder starts afresh.
const CRATES_KEPT: usize = 100;

/// A digest of each file's contents.
type Contents = BTreeMap<PathBuf, String>;

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    artifacts: Contents,
    /// For each of the user's crates: when its last build began, and what that read.
    crates: BTreeMap<PathBuf, (SystemTime, Contents)>,
}

pub(super) struct Built {
    pub library: Vec<u8>,
    pub inputs: Inputs,
    /// The files that have the IR of a build that is counted.
    pub code: Vec<PathBuf>,
    /// No other build changes those while this is held.
    _lock: File,
}

/// Where cargo keeps the source of the `half` that `project` is built with.
pub(super) fn folder_of_half(cache: &Cache, project: &Project) -> Result<PathBuf, Diagnostics> {
    cache.fetch_value((project.dependencies(), "half"), |_| {
        let refused = |error| unwritable(&project.folder, error);
        let _lock = lock(&project.folder).map_err(refused)?;
        project.write().map_err(refused)?;
        let manifest = cargo::manifest_of(project, "half@2")?;
        Ok((manifest.with_file_name(""), vec![manifest]))
    })
}

/// The library that `project` makes of the user's `source`.
pub(super) fn library(
    cache: &Cache,
    project: &Project,
    source: &Path,
) -> Result<Built, Diagnostics> {
    let refused = |error| unwritable(&project.folder, error);
    let _lock = lock(&project.folder).map_err(refused)?;
    let mut ledger = Ledger::open(project).map_err(refused)?;
    project.write().map_err(refused)?;

    let (start, key) = (SystemTime::now(), project.working_folder().join(project.name()));
    let last = ledger.crates.get(&key);
    let edited = Vec::from_iter(last.iter().flat_map(|(_, read)| changed(read, read.keys())));
    if last.is_none() || !edited.is_empty() {
        announce(source);
    }
    if edited.iter().any(|file| modified(file) < last.map(|&(time, _)| time)) {
        cargo::clean(project)?;
    }

    let mut build = Build::run(project)?;
    if ledger.finds_damage_in(&build) {
        ledger =
            Ledger::afresh(project).and_then(|x| project.write().map(|()| x)).map_err(refused)?;
        build = Build::run(project)?;
    }
    ledger.artifacts.extend(contents(build.artifacts(false)));
    let Some(library) = build.library() else {
        ledger.save(project).map_err(refused)?;
        return Err(build.errors(cache, project, &shown(source)));
    };
    let inputs = cargo::inputs(library)?;
    if !project.packages.is_empty() {
        let own = inputs.files.iter().filter(|file| !cache.holds(file));
        ledger.crates.insert(key, (start, contents(own).collect()));
    }
    ledger.save(project).map_err(refused)?;
    let code = if project.is_counted { build.code() } else { Vec::new() };
    Ok(Built {
        library: fs::read(library).map_err(|error| cannot("read", library, error))?,
        inputs,
        code,
        _lock,
    })
}

fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join("lock"))?;
    file.lock().map(|()| file)
}

fn contents<'a>(
    files: impl Iterator<Item = &'a PathBuf>,
) -> impl Iterator<Item = (PathBuf, String)> {
    files.map(|file| (file.clone(), digest_of_file(file)))
}

/// Those of `files` that are `known` to have had other contents.
fn changed<'a>(
    known: &Contents,
    files: impl IntoIterator<Item = &'a PathBuf>,
) -> impl Iterator<Item = &'a PathBuf> {
    files.into_iter().filter(|&file| known.get(file).is_some_and(|x| *x != digest_of_file(file)))
}

impl Ledger {
    fn path(project: &Project) -> PathBuf {
        project.folder.join("ledger")
    }

    /// Nothing is kept that the ledger cannot vouch for.
    fn open(project: &Project) -> io::Result<Self> {
        let bytes = fs::read(Self::path(project)).unwrap_or_default();
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(ledger) if ledger.crates.len() <= CRATES_KEPT => Ok(ledger),
            _ => Self::afresh(project),
        }
    }

    fn afresh(project: &Project) -> io::Result<Self> {
        let ledger = Self::default();
        project.clear().and_then(|()| ledger.save(project)).map(|()| ledger)
    }

    fn save(&self, project: &Project) -> io::Result<()> {
        write(&Self::path(project), &serde_json::to_string(self)?)
    }

    fn finds_damage_in(&self, build: &Build) -> bool {
        match build.library().filter(|_| build.artifacts(false).next().is_none()) {
            // Nothing was compiled, so nothing else was read.
            Some(library) => changed(&self.artifacts, [library]).next().is_some(),
            None => changed(&self.artifacts, build.artifacts(true)).next().is_some(),
        }
    }
}

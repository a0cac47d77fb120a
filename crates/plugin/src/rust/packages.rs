//! Copies of the manifests of a user's crate and of the local packages that it needs.
//!
//! Cargo cannot be told to swap a dependency for another, and would write a lock file beside the
//! real manifest. So it gets copies, in which `ipusim` is the stand-in. They point to the real
//! sources, and `rustc.sh` tells the code where it really is.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ipusim_diagnostic::{Result, diagnostic};
use toml::{Table, Value, toml};

use super::project::{fill_in, text};
use crate::cache::{digest, write};
use crate::errors::{cannot, place, shown};

const OURS: [&str; 2] = ["ipusim", "ipusim-vertex"];
const DEPENDENCIES: [&str; 3] = ["dependencies", "build-dependencies", "build_dependencies"];
const DEV_DEPENDENCIES: [&str; 2] = ["dev-dependencies", "dev_dependencies"];
/// The parts of a manifest that count only in the root of a workspace.
const SETTINGS: [&str; 3] = ["patch", "replace", "profile"];

#[derive(Hash)]
pub(super) struct Package {
    pub name: String,
    /// The user's folder, and ours.
    pub origin: PathBuf,
    pub copy: PathBuf,
    manifest: String,
    has_script: bool,
}

pub(super) struct Packages {
    /// The user's crate comes first.
    pub packages: Vec<Package>,
    /// What the root of its workspace says of the whole build, and its lock file.
    pub settings: Table,
    pub lock: String,
}

/// A folder and its manifest.
#[derive(Clone)]
struct Manifest {
    folder: PathBuf,
    table: Table,
}

/// Copies packages, and notes the others that they name.
struct Copier<'a> {
    /// The folders of our own packages, and of the copies.
    home: &'a Path,
    project: &'a Path,
    /// Each folder that has been named, in order.
    named: Vec<PathBuf>,
    /// Packages that are not local may name ipusim by the same repository.
    patches: Table,
}

impl Packages {
    pub fn find(manifest: &Path, home: &Path, project: &Path) -> Result<Self> {
        let mut copier = Copier { home, project, named: Vec::new(), patches: Table::new() };
        copier.name(manifest.parent().unwrap_or(manifest))?;
        let root = Manifest::read(&copier.named[0])?.workspace()?;
        let mut settings = root.table.clone();
        settings.retain(|key, _| SETTINGS.contains(&key));
        for patches in tables_in(settings.get_mut("patch")) {
            copier.redirect(patches, &root.folder, &root)?;
        }
        if let Some(Value::Table(replacements)) = settings.get_mut("replace") {
            copier.redirect(replacements, &root.folder, &root)?;
        }
        settings.insert("workspace".into(), toml!(resolver = (root.resolver())).into());

        let mut packages = Vec::new();
        while let Some(folder) = copier.named.get(packages.len()) {
            packages.push(copier.copy(Manifest::read(folder)?, packages.is_empty())?);
        }
        fill_in(&mut settings, toml!(patch = (copier.patches)));
        let lock = fs::read_to_string(root.folder.join("Cargo.lock")).unwrap_or_default();
        Ok(Self { packages, settings, lock })
    }
}

impl Package {
    /// Where the copies are, within the project.
    pub const FOLDER: &str = "packages";

    pub fn write(&self) -> io::Result<()> {
        write(&self.copy.join("Cargo.toml"), &self.manifest)?;
        write(&self.copy.join(".origin"), &self.origin.to_string_lossy())?;
        if self.has_script { self.link_files() } else { Ok(()) }
    }

    /// Cargo looks beside the manifest for the files that make a build script run again.
    fn link_files(&self) -> io::Result<()> {
        for entry in self.copy.read_dir()? {
            let link = entry?.path();
            if link.is_symlink() && !link.exists() {
                fs::remove_file(link)?;
            }
        }
        for entry in self.origin.read_dir()? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let link = self.copy.join(&name);
            let is_cargos = name == "target" || name == "Cargo.lock";
            if !is_cargos && !self.copy.starts_with(&path) && link.symlink_metadata().is_err() {
                #[cfg(unix)]
                std::os::unix::fs::symlink(path, link)?;
            }
        }
        Ok(())
    }
}

impl Manifest {
    fn read(folder: &Path) -> Result<Self> {
        let path = &folder.join("Cargo.toml");
        let text = fs::read_to_string(path).map_err(|error| cannot("read", path, error))?;
        let table = text.parse::<Table>().map_err(|error| {
            let line = error
                .span()
                .map(|span| 1 + text.bytes().take(span.start).filter(|&x| x == b'\n').count());
            diagnostic!(Syntax, "{}", error.message())
                .at(line.and_then(|line| place(path, line, None)))
        })?;
        Ok(Self { folder: folder.to_owned(), table })
    }

    fn get(&self, keys: &[&str]) -> Option<&Value> {
        keys[1..].iter().try_fold(self.table.get(keys[0])?, |value, key| value.get(key))
    }

    fn text(&self, keys: &[&str]) -> Option<&str> {
        self.get(keys)?.as_str()
    }

    /// The root of its workspace, which is itself if it is in none.
    fn workspace(&self) -> Result<Self> {
        if let Some(root) = self.text(&["package", "workspace"]) {
            return Self::read(&self.folder.join(root));
        }
        let is_listed = |root: &Self, key| {
            let paths = root.get(&["workspace", key]).and_then(Value::as_array).into_iter();
            let mut paths = paths.flatten().filter_map(Value::as_str);
            paths.any(|path| self.folder.starts_with(root.folder.join(path)))
        };
        let mut above = self.folder.ancestors().filter_map(|folder| Self::read(folder).ok());
        let root = above.find(|root| {
            root.table.contains_key("workspace")
                && (!is_listed(root, "exclude") || is_listed(root, "members"))
        });
        Ok(root.unwrap_or_else(|| self.clone()))
    }

    /// The version of cargo's rules for features, if this is a root.
    fn resolver(&self) -> &str {
        let asked = self.text(&["workspace", "resolver"]).or(self.text(&["package", "resolver"]));
        let inherited = || self.text(&["workspace", "package", "edition"]);
        let edition = self.get(&["package", "edition"]).and_then(|x| x.as_str().or_else(inherited));
        asked.unwrap_or(match edition {
            None | Some("2015" | "2018") => "1",
            Some("2021") => "2",
            Some(_) => "3",
        })
    }
}

impl Copier<'_> {
    /// Notes that the package in `folder` is needed, and gives the folder of its copy.
    fn name(&mut self, folder: &Path) -> Result<PathBuf> {
        let folder = folder.canonicalize().map_err(|error| cannot("read", folder, error))?;
        let copy = self.project.join(Package::FOLDER).join(digest(&folder));
        if !self.named.contains(&folder) {
            self.named.push(folder);
        }
        Ok(copy)
    }

    /// The same library, in a manifest that needs no workspace and works from another folder.
    fn copy(&mut self, own: Manifest, has_codelets: bool) -> Result<Package> {
        let (root, folder, mut table) = (own.workspace()?, &own.folder, own.table.clone());
        let library = folder.join(own.text(&["lib", "path"]).unwrap_or("src/lib.rs"));
        let (Some(name), Some(Value::Table(mut package)), true) =
            (own.text(&["package", "name"]), table.remove("package"), library.is_file())
        else {
            let path = shown(&folder.join("Cargo.toml"));
            return Err(diagnostic!(BadValue, "the crate of `{path}` has no library")
                .with_help("put the codelets in src/lib.rs, or give `--codelets` their files"));
        };
        let script = match package.remove("build") {
            Some(Value::String(path)) => Some(folder.join(path)),
            Some(Value::Boolean(false)) => None,
            _ => Some(folder.join("build.rs")).filter(|path| path.is_file()),
        };
        package.retain(|key, _| !["workspace", "resolver", "default-run"].contains(&key));
        for (key, value) in &mut package {
            inherit(value, root.get(&["workspace", "package", key]));
        }
        let build = script.as_deref().map_or(Ok(false.into()), |x| text(x).map(Value::from))?;
        package.insert("build".into(), build);
        for kind in ["bins", "examples", "tests", "benches"] {
            package.insert(format!("auto{kind}"), false.into());
        }

        let is_kept = |key: &str| ["lib", "features", "lints", "target"].contains(&key);
        table.retain(|key, _| is_kept(key) || DEPENDENCIES.contains(&key));
        table.insert("package".into(), package.into());
        if let Some(lints) = table.get_mut("lints") {
            inherit(lints, root.get(&["workspace", "lints"]));
        }
        if let Value::Table(lib) = table.entry("lib").or_insert(Table::new().into()) {
            // Whatever else it is built as, we need it as a library for Rust.
            lib.retain(|key, kinds| {
                !key.starts_with("crate") || kinds.get(0) == Some(&"proc-macro".into())
            });
            lib.insert("path".into(), text(&library)?.into());
        }

        let mut all = self.redirect_all(&mut table, folder, &root)?;
        for section in tables_in(table.get_mut("target")) {
            all.extend(self.redirect_all(section, folder, &root)?);
        }
        // A feature may turn on one of a dependency that only the tests have.
        let is_known = |item: &Value| {
            let dependency = item.as_str().and_then(|item| item.split_once('/'));
            dependency.is_none_or(|(name, _)| all.contains_key(name.trim_end_matches('?')))
        };
        let features =
            table.get_mut("features").and_then(Value::as_table_mut).into_iter().flatten();
        features.filter_map(|(_, items)| items.as_array_mut()).for_each(|x| x.retain(is_known));
        // Cargo refuses one package under two names.
        if has_codelets && !all.iter().any(|(name, entry)| package_of(name, entry) == "ipusim") {
            fill_in(
                &mut table,
                toml!(dependencies.ipusim.path = (text(&self.home.join("ipusim"))?)),
            );
        }
        Ok(Package {
            name: name.to_owned(),
            copy: self.name(folder)?,
            origin: folder.clone(),
            manifest: table.to_string(),
            has_script: script.is_some(),
        })
    }

    /// Redirects the dependencies of a manifest, or of one of its targets, and gives them all.
    fn redirect_all(
        &mut self,
        section: &mut Table,
        folder: &Path,
        root: &Manifest,
    ) -> Result<Table> {
        section.retain(|key, _| !DEV_DEPENDENCIES.contains(&key));
        let mut all = Table::new();
        for key in DEPENDENCIES {
            if let Some(Value::Table(entries)) = section.get_mut(key) {
                self.redirect(entries, folder, root)?;
                all.extend(entries.clone());
            }
        }
        Ok(all)
    }

    /// Spells out each of `entries`, and points it to our own package or to a copy if it is local.
    fn redirect(&mut self, entries: &mut Table, folder: &Path, root: &Manifest) -> Result<()> {
        for (name, given) in entries {
            let (mut entry, mut base) = (spelt_out(given), folder);
            if let Some(shared) = root.get(&["workspace", "dependencies", name])
                && entry.remove("workspace").is_some()
            {
                (entry, base) = (inherited(entry, spelt_out(shared)), &root.folder);
            }
            *given = entry.clone().into();
            let package = package_of(name, given);
            if OURS.contains(&package) {
                let ours = toml!(path = (text(&self.home.join(package))?));
                if let Some(Value::String(url)) = entry.get("git") {
                    let patch = Table::from_iter([(package.to_owned(), ours.clone().into())]);
                    fill_in(&mut self.patches, Table::from_iter([(url.clone(), patch.into())]));
                }
                entry.retain(|key, _| ["package", "optional"].contains(&key));
                entry.extend(ours);
            } else if let Some(Value::String(path)) = entry.get_mut("path") {
                *path = text(&self.name(&base.join(&path))?)?;
            }
            *given = entry.into();
        }
        Ok(())
    }
}

fn tables_in(value: Option<&mut Value>) -> impl Iterator<Item = &mut Table> {
    value.and_then(Value::as_table_mut).into_iter().flatten().filter_map(|(_, x)| x.as_table_mut())
}

fn package_of<'a>(name: &'a str, dependency: &'a Value) -> &'a str {
    dependency.get("package").and_then(Value::as_str).unwrap_or(name)
}

/// A dependency as a table.
fn spelt_out(dependency: &Value) -> Table {
    dependency.as_table().cloned().unwrap_or_else(|| toml!(version = (dependency.clone())))
}

/// Puts the workspace's value in the place of `{ workspace = true }`.
fn inherit(value: &mut Value, shared: Option<&Value>) {
    if let Some(shared) = shared.filter(|_| value.get("workspace").is_some()) {
        value.clone_from(shared);
    }
}

/// A member may add to the features of the workspace's dependency, but takes none away.
fn inherited(own: Table, mut shared: Table) -> Table {
    for (key, value) in own {
        match (shared.get_mut(&key), value) {
            (Some(Value::Array(features)), Value::Array(more)) => features.extend(more),
            (_, Value::Boolean(false)) if key.starts_with("default") => {}
            (_, value) => drop(shared.insert(key, value)),
        }
    }
    shared
}

//! The cargo project that is written round a user's code.
//!
//! In it `ipusim` is a stand-in that has only `vertex`. So one file builds here in seconds, and in
//! the user's own tests against the real library.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Result, diagnostic};
use toml::{Table, Value, toml};

use super::Sources;
use crate::cache::Cache;
use crate::errors::{cannot, place, shown};

/// The package that stands for a user's crate.
pub(super) const USER_CRATE: &str = "ipusim-user-crate";

const VERTEX_MANIFEST: &str = r#"
package = { name = "ipusim-vertex", version = "0.0.0", edition = "2024" }
features = { default = ["export"], export = [] }
dependencies.half = "2.7"
"#;
const STAND_IN_MANIFEST: &str = r#"
package = { name = "ipusim", version = "0.0.0", edition = "2024" }
dependencies.ipusim-vertex.path = "../ipusim-vertex"
"#;
const STAND_IN: &str = "pub use ipusim_vertex::{self as vertex, DType, f16};";

#[derive(Hash)]
pub(super) struct Project {
    /// Every project of one version of ipusim is built here, so they share their dependencies.
    pub folder: PathBuf,
    pub files: Vec<(&'static str, String)>,
    pub has_user_crate: bool,
}

impl Project {
    pub fn new(cache: &Cache, sources: &Sources) -> Result<Self> {
        let vertex = ipusim_vertex::SOURCES.iter();
        let mut interface: Vec<_> =
            vertex.map(|&(path, text)| (format!("ipusim-vertex/src/{path}"), text)).collect();
        interface.extend([
            ("ipusim-vertex/Cargo.toml".to_owned(), VERTEX_MANIFEST),
            ("ipusim/Cargo.toml".to_owned(), STAND_IN_MANIFEST),
            ("ipusim/src/lib.rs".to_owned(), STAND_IN),
        ]);
        let home = cache.unpack("rust", &interface)?;
        let ours = |name: &str| text(&home.join(name)).map(|path| toml!(path = path));
        let (stand_in, vertex) = (ours("ipusim")?, ours("ipusim-vertex")?);
        let mut dependencies = toml! {
            half = "2.7"
            ipusim = (stand_in.clone())
            ipusim-vertex = (vertex.clone())
        };

        let mut files = Vec::new();
        let root = match *sources {
            Sources::Files(paths) => {
                let (mut root, mut modules) = (String::new(), Vec::new());
                for path in paths {
                    let module = module_name(path, &modules);
                    let _ = writeln!(root, "#[path = {:?}]\npub mod r#{module};", text(path)?);
                    modules.push(module);
                }
                root + &entry(modules.iter().map(|module| format!("crate::r#{module}")))
            }
            Sources::Crate(path) => {
                let (manifest, lock) = UserCrate { path, stand_in, vertex }.translate()?;
                files.push(("user/Cargo.toml", manifest.to_string()));
                files.extend(lock.map(|lock| ("Cargo.lock", lock)));
                dependencies.insert(USER_CRATE.to_owned(), toml!(path = "user").into());
                entry([USER_CRATE.replace('-', "_")].into_iter())
            }
        };
        let manifest = toml! {
            workspace = {}
            package = { name = "ipusim-user-codelets", version = "0.0.0", edition = "2024" }
            lib = { path = "lib.rs", crate-type = ["cdylib"] }
            profile.release = { panic = "unwind", codegen-units = 1 }
            dependencies = dependencies
        };
        files.extend([("Cargo.toml", manifest.to_string()), ("lib.rs", root)]);
        Ok(Self {
            folder: home.join("project"),
            files,
            has_user_crate: matches!(sources, Sources::Crate(_)),
        })
    }
}

fn text(path: &Path) -> Result<String> {
    let refused =
        || diagnostic!(Unsupported, "cargo needs paths in UTF-8, unlike `{}`", shown(path));
    path.to_str().map(str::to_owned).ok_or_else(refused)
}

/// The file's own name where that can be, so that its neighbours can `use` it.
fn module_name(path: &Path, taken: &[String]) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.replace(|symbol: char| !symbol.is_ascii_alphanumeric(), "_");
    let is_free = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && !["crate", "self", "Self", "super"].contains(&&*name)
        && !taken.contains(&name);
    if is_free { name } else { format!("_{}", taken.len()) }
}

/// The exported function. A `codelet!` registers itself. A codelet that is written the long way
/// has a `family` or `families`, as the built-in ones do, which here hides the empty default.
fn entry(modules: impl Iterator<Item = String>) -> String {
    let each = modules.map(|module| {
        format!("{{ use {module}::*; _all.extend(family().into_families()); _all.extend(families().into_families()); }}\n")
    });
    format!(
        "#[unsafe(no_mangle)]
        extern \"C\" fn {}() -> *const ::ipusim_vertex::abi::Table {{
            use ::ipusim_vertex::abi::Families as _;
            fn family() -> Vec<::ipusim_vertex::Family> {{ Vec::new() }}
            fn families() -> Vec<::ipusim_vertex::Family> {{ Vec::new() }}
            ::ipusim_vertex::abi::table(|| {{ let mut _all = Vec::new();\n{} _all }})
        }}",
        ipusim_vertex::abi::ENTRY,
        each.collect::<String>()
    )
}

struct UserCrate<'a> {
    path: &'a Path,
    stand_in: Table,
    vertex: Table,
}

/// The part of a manifest that its members may inherit, and its folder.
type Workspace = (Value, PathBuf);

impl UserCrate<'_> {
    /// A manifest for the same library, which works from another folder; and the crate's lock file.
    fn translate(&self) -> Result<(Table, Option<String>)> {
        let own = read_manifest(self.path)?;
        let folder = self.path.parent().unwrap_or(self.path);
        let folder = &folder.canonicalize().map_err(|error| cannot("read", folder, error))?;
        let workspace: Workspace = (folder.ancestors())
            .find_map(|folder| {
                let manifest = read_manifest(&folder.join("Cargo.toml")).ok()?;
                Some((manifest.get("workspace")?.clone(), folder.to_owned()))
            })
            .unwrap_or((Table::new().into(), folder.clone()));

        let library = folder
            .join(lookup(&own, &["lib", "path"]).and_then(Value::as_str).unwrap_or("src/lib.rs"));
        if !library.is_file() {
            let error = diagnostic!(BadValue, "the crate of `{}` has no library", shown(self.path));
            return Err(
                error.with_help("put the codelets in src/lib.rs, or give `--codelets` their files")
            );
        }
        if folder.join("build.rs").exists() {
            let error =
                diagnostic!(Unsupported, "the crate of `{}` has a build script", shown(self.path));
            return Err(error.with_help("move the script into a crate that this one depends on"));
        }
        let edition =
            [lookup(&own, &["package", "edition"]), lookup(&workspace.0, &["package", "edition"])];
        let edition = edition.into_iter().flatten().find_map(Value::as_str).unwrap_or("2015");
        let has_stand_in = |dependencies: &Table| {
            dependencies.values().any(|entry| entry.get("path") == self.stand_in.get("path"))
        };
        let mut dependencies = self.dependencies(&own, folder, &workspace)?;
        let mut names_ipusim = has_stand_in(&dependencies);
        let mut targets = Table::new();
        for (target, section) in own.get("target").and_then(Value::as_table).into_iter().flatten() {
            let dependencies = self.dependencies(section, folder, &workspace)?;
            names_ipusim |= has_stand_in(&dependencies);
            targets.insert(target.clone(), toml!(dependencies = dependencies).into());
        }
        // Cargo refuses one package under two names.
        if !names_ipusim {
            dependencies.entry("ipusim").or_insert(self.stand_in.clone().into());
        }
        let mut manifest = toml! {
            package = { name = USER_CRATE, version = "0.0.0", edition = edition }
            lib.path = (text(&library)?)
            dependencies = dependencies
            target = targets
        };
        manifest
            .extend(own.get("features").map(|features| ("features".to_owned(), features.clone())));
        Ok((manifest, std::fs::read_to_string(workspace.1.join("Cargo.lock")).ok()))
    }

    fn dependencies(
        &self,
        section: &Value,
        folder: &Path,
        (shared, root): &Workspace,
    ) -> Result<Table> {
        let mut translated = Table::new();
        for (name, given) in
            section.get("dependencies").and_then(Value::as_table).into_iter().flatten()
        {
            let mut entry = anchored(given, folder)?;
            if entry.remove("workspace").is_some()
                && let Some(inherited) = lookup(shared, &["dependencies", name])
            {
                for (key, value) in anchored(inherited, root)? {
                    match (entry.get_mut(&key), value) {
                        (Some(Value::Array(features)), Value::Array(more)) => features.extend(more),
                        (_, value) => drop(entry.insert(key, value)),
                    }
                }
            }
            let package = entry.get("package").and_then(Value::as_str).unwrap_or(name);
            let ours = [("ipusim", &self.stand_in), ("ipusim-vertex", &self.vertex)];
            if let Some((_, ours)) = ours.into_iter().find(|&(own, _)| own == package) {
                entry.retain(|key, _| ["package", "optional"].contains(&key));
                entry.extend(ours.clone());
            }
            translated.insert(name.clone(), entry.into());
        }
        Ok(translated)
    }
}

fn lookup<'a>(value: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().try_fold(value, |value, key| value.get(key))
}

/// A dependency as a table, in which a path no longer depends on its manifest's `folder`.
fn anchored(dependency: &Value, folder: &Path) -> Result<Table> {
    let mut entry =
        dependency.as_table().cloned().unwrap_or_else(|| toml!(version = (dependency.clone())));
    if let Some(Value::String(path)) = entry.get_mut("path") {
        *path = text(&folder.join(&path))?;
    }
    Ok(entry)
}

fn read_manifest(path: &Path) -> Result<Value> {
    let text = std::fs::read_to_string(path).map_err(|error| cannot("read", path, error))?;
    text.parse::<Table>().map(Value::from).map_err(|error| {
        let line = error
            .span()
            .map(|span| 1 + text.bytes().take(span.start).filter(|&x| x == b'\n').count());
        diagnostic!(Syntax, "{}", error.message()).at(line.and_then(|line| place(path, line, None)))
    })
}

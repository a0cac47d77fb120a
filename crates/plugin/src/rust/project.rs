//! The cargo project that is written round a user's code.
//!
//! In it `ipusim` is a stand-in that has only `vertex`. So one file builds here in seconds, and in
//! the user's own tests against the real library.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ipusim_diagnostic::{Result, diagnostic};
use toml::{Table, Value, toml};

use super::Sources;
use super::packages::{Package, Packages};
use crate::cache::{Cache, write};
use crate::errors::shown;

/// What the root calls a user's crate.
const USER_CRATE: &str = "ipusim_user_crate";

const VERTEX_MANIFEST: &str = concat!(
    "package.version = '",
    env!("CARGO_PKG_VERSION"),
    "'",
    r#"
package.name = "ipusim-vertex"
package.edition = "2024"
package.workspace = "../project"
features = { default = ["export"], export = [] }
dependencies.half = "2.7"
"#
);
const STAND_IN_MANIFEST: &str = concat!(
    "package.version = '",
    env!("CARGO_PKG_VERSION"),
    "'",
    r#"
package.name = "ipusim"
package.edition = "2024"
package.workspace = "../project"
dependencies.ipusim-vertex.path = "../ipusim-vertex"
"#
);
const STAND_IN: &str = "pub use ipusim_vertex::{self as vertex, DType, f16};";

#[derive(Hash)]
pub(super) struct Project {
    /// Every project of one version of ipusim is built here, so they share their dependencies.
    pub folder: PathBuf,
    /// The script that runs the compiler.
    pub wrapper: PathBuf,
    /// The user's crate and then its local dependencies. Lone files have none.
    pub packages: Vec<Package>,
    pub is_counted: bool,
    manifest: String,
    root: String,
    lock: String,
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
            ("counting.sh".to_owned(), include_str!("counting.sh")),
            ("rustc.sh".to_owned(), include_str!("rustc.sh")),
        ]);
        let home = cache.unpack("rust", &interface)?;
        let folder = home.join("project");
        let mut dependencies = toml! {
            half = "2.7"
            ipusim.path = "../ipusim"
            ipusim-vertex.path = "../ipusim-vertex"
        };
        let (mut manifest, mut packages, mut lock) = (Table::new(), Vec::new(), String::new());
        let root = match sources {
            Sources::Files(paths) => {
                let (mut root, mut modules) = (String::new(), Vec::new());
                for path in paths {
                    let (module, path) = (module_name(path, &modules), text(path)?);
                    let _ = writeln!(
                        root,
                        "#[path = {path:?}] #[allow(non_snake_case)] pub mod r#{module};"
                    );
                    modules.push(module);
                }
                root + &entry(modules.iter().map(|module| format!("crate::r#{module}")))
            }
            Sources::Crate(path) => {
                Packages { packages, settings: manifest, lock } =
                    Packages::find(path, &home, &folder)?;
                let (name, path) = (packages[0].name.clone(), text(&packages[0].copy)?);
                let entry_in_manifest = toml! { package = name path = path };
                dependencies.insert(USER_CRATE.to_owned(), entry_in_manifest.into());
                entry([USER_CRATE.to_owned()].into_iter())
            }
        };
        let copies = packages.iter().map(|package| text(&package.copy));
        let members = copies.chain(["../ipusim", "../ipusim-vertex"].map(|ours| Ok(ours.into())));
        let members = members.collect::<Result<Vec<_>>>()?;
        let defaults = toml! {
            workspace.members = members
            package = { name = "ipusim-user-codelets", version = "0.0.0", edition = "2024" }
            lib = { path = "lib.rs", crate-type = ["cdylib"] }
            profile.release.codegen-units = 1
            dependencies = dependencies
        };
        fill_in(&mut manifest, defaults);
        let (manifest, root) = (manifest.to_string(), format!("//! A user's codelets.\n{root}"));
        Ok(Self {
            folder,
            wrapper: home.join("rustc.sh"),
            packages,
            is_counted: false,
            manifest,
            root,
            lock,
        })
    }

    /// The same, built for counting and with the copy of `half` in this folder. With another
    /// wrapper and another name, cargo keeps the two builds apart.
    pub fn for_counting(self, half: &Path) -> Result<Self> {
        let (wrapper, half) = (self.wrapper.with_file_name("counting.sh"), text(half)?);
        let mut own = Self { is_counted: true, wrapper, ..self };
        let name = own.name();
        let mut manifest = toml! {
            package.name = name
            patch.crates-io.half.path = half
        };
        fill_in(&mut manifest, own.manifest.parse().unwrap_or_default());
        // A patch of the user's own may be of another kind.
        manifest["patch"]["crates-io"]["half"]
            .as_table_mut()
            .into_iter()
            .for_each(|x| x.retain(|key, _| key == "path"));
        own.manifest = manifest.to_string();
        Ok(own)
    }

    pub fn name(&self) -> &'static str {
        if self.is_counted { "ipusim-counted-codelets" } else { "ipusim-user-codelets" }
    }

    /// All that says which packages it is built with.
    pub fn dependencies(&self) -> impl std::hash::Hash {
        (&self.folder, &self.manifest, &self.lock, &self.packages)
    }

    pub fn target(&self) -> PathBuf {
        self.folder.join("target")
    }

    /// Where cargo runs, and so finds its configuration and its toolchain.
    pub fn working_folder(&self) -> &Path {
        self.packages.first().map_or(&self.folder, |package| &package.origin)
    }

    /// Takes the place of whichever project was in the folder.
    pub fn write(&self) -> io::Result<()> {
        let root = self.folder.join("lib.rs");
        match self.packages.is_empty() {
            // With a new time, cargo compiles the files whatever their own times say.
            true => fs::write(root, &self.root)?,
            false => write(&root, &self.root)?,
        }
        write(&self.folder.join("Cargo.toml"), &self.manifest)?;
        write(&self.folder.join("Cargo.lock"), &self.lock)?;
        self.packages.iter().try_for_each(Package::write)
    }

    /// Deletes all that earlier builds left.
    pub fn clear(&self) -> io::Result<()> {
        let folders = [self.target(), self.folder.join(Package::FOLDER)];
        folders.iter().filter(|folder| folder.exists()).try_for_each(fs::remove_dir_all)
    }

    /// What cargo printed, with the user's folders in place of our copies.
    pub fn in_users_terms(&self, printed: &str) -> String {
        self.packages.iter().fold(printed.to_owned(), |printed, Package { copy, origin, .. }| {
            printed.replace(&*copy.to_string_lossy(), &origin.to_string_lossy())
        })
    }
}

/// Adds to `table` whatever it lacks of `defaults`, at any depth.
pub(super) fn fill_in(table: &mut Table, defaults: Table) {
    for (key, default) in defaults {
        match (table.get_mut(&key), default) {
            (Some(Value::Table(own)), Value::Table(defaults)) => fill_in(own, defaults),
            (Some(_), _) => {}
            (None, default) => drop(table.insert(key, default)),
        }
    }
}

pub(super) fn text(path: &Path) -> Result<String> {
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
        "#[allow(unused, unsafe_code)]
        #[unsafe(no_mangle)]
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

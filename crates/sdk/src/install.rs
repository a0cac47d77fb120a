//! Writes the folder that stands in for Graphcore's SDK.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ipusim_diagnostic::{Diagnostics, Result, cannot, diagnostic};
use ipusim_plugin::Cache;

use crate::{headers, library};

/// All of them are one library, under so many names. Each is a target of every CMake package.
const LIBRARIES: [&str; 11] = [
    "poplar",
    "popops",
    "poplin",
    "poputil",
    "popnn",
    "poprand",
    "popfloat",
    "popsparse",
    "gcl",
    "pva",
    "pvti",
];
const PACKAGES: [&str; 5] = ["poplar", "poplibs", "gcl", "libpva", "libpvti"];
/// The SDK's own copy of the command, which also marks a folder as one that may be written again.
const COMMAND: &str = "libexec/ipusim";

const POPC: &str = include_str!("../templates/popc");
const ENABLE: &str = include_str!("../templates/enable.sh");
const CONFIG: &str = include_str!("../templates/config.cmake");
const CONFIG_VERSION: &str = "set(PACKAGE_VERSION 3.4.0)\nset(PACKAGE_VERSION_COMPATIBLE TRUE)\n";

/// An SDK on disk.
#[derive(Debug)]
pub struct Installed {
    /// The script that puts it on the search paths of a shell.
    pub enable: PathBuf,
}

/// Writes an SDK in `folder`, which is new, empty or an earlier SDK. `announce` is called if the
/// library has to be compiled first.
pub fn install(folder: &Path, announce: impl FnOnce()) -> Result<Installed, Diagnostics> {
    if cfg!(not(target_os = "linux")) {
        return Err(diagnostic!(Unsupported, "the SDK is only for Linux").into());
    }
    let root = std::path::absolute(folder).map_err(|error| cannot("make", folder, error))?;
    let quoted = root.to_str().filter(|text| !text.contains([':', ';', '\n']));
    let quoted = quoted.and_then(|text| shlex::try_quote(text).ok()).ok_or_else(|| {
        diagnostic!(BadValue, "`{}` cannot be on a search path", root.display())
            .with_help("choose a path that is UTF-8, with no colon, semicolon or line break")
    })?;
    let is_taken = root.read_dir().map_or(root.exists(), |mut entries| entries.next().is_some());
    if is_taken && !root.join(COMMAND).is_file() {
        let error = diagnostic!(Io, "`{}` exists, and is no SDK of ipusim's", folder.display());
        return Err(error.with_help("choose a new or an empty folder").into());
    }
    let cache = Cache::open()?;
    let library = library::build(&cache, announce)?;

    let command =
        std::env::current_exe().map_err(|error| cannot("find", "ipusim".as_ref(), error))?;
    put(&root.join(COMMAND), |to| fs::hard_link(&command, to).or_else(|_| copy(&command, to)))?;
    put(&root.join("lib/libpoplar.so"), |to| copy(&library, to))?;
    for name in &LIBRARIES[1..] {
        put(&root.join(format!("lib/lib{name}.so")), |to| link("libpoplar.so", to))?;
    }
    let config = CONFIG.replace("@LIBRARIES@", &LIBRARIES.join(" "));
    let packages = PACKAGES.iter().flat_map(|name| {
        let path = |suffix| PathBuf::from(format!("lib/cmake/{name}/{name}-{suffix}.cmake"));
        [(path("config"), config.clone()), (path("config-version"), CONFIG_VERSION.to_owned())]
    });
    let headers = headers::all().into_iter().map(|(path, x)| (Path::new("include").join(path), x));
    let scripts = [("bin/popc", POPC.to_owned()), ("enable.sh", ENABLE.replace("@ROOT@", &quoted))];
    for (path, text) in headers.chain(packages).chain(scripts.map(|(path, x)| (path.into(), x))) {
        put(&root.join(path), |to| write(to, &text))?;
    }
    Ok(Installed { enable: root.join("enable.sh") })
}

/// Has `make` create a file beside `path`, which then takes its place. A program that is running
/// keeps the old one.
fn put(path: &Path, make: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let replace = || {
        fs::create_dir_all(folder)?;
        // Renaming a link over another to the same file leaves both, so the folder goes afterwards.
        let scratch = tempfile::tempdir_in(folder)?;
        make(&scratch.path().join("new"))?;
        fs::rename(scratch.path().join("new"), path)
    };
    replace().map_err(|error| cannot("write", path, error))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to).map(drop)
}

#[cfg(unix)]
fn link(target: &str, path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, path)
}

#[cfg(not(unix))]
fn link(_: &str, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A script may be run.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    if text.starts_with("#!") {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o777);
    }
    io::Write::write_all(&mut options.write(true).create_new(true).open(path)?, text.as_bytes())
}

//! Running cargo, and reading what it says.

use std::ffi::OsString;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use ipusim_diagnostic::{Diagnostics, Result, diagnostic};
use serde::Deserialize;

use super::messages::{Message, translate};
use super::project::Project;
use crate::cache::{Cache, Inputs};
use crate::errors::{MOST_ERRORS, cannot, with_output};

/// The starts of the names of the variables that change how cargo compiles.
const SETTINGS: [&str; 7] = [
    "CARGO_BUILD_",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_PROFILE_",
    "CARGO_TARGET_",
    "RUSTC",
    "RUSTFLAGS",
    "RUSTUP_TOOLCHAIN",
];

/// A line of `--message-format json`.
#[derive(Deserialize)]
struct Event {
    message: Option<Message>,
    #[serde(default)]
    filenames: Vec<PathBuf>,
    #[serde(default)]
    fresh: bool,
    manifest_path: Option<PathBuf>,
}

/// One run of `cargo build`.
pub(super) struct Build {
    events: Vec<Event>,
    output: Output,
}

impl Build {
    pub fn run(project: &Project) -> Result<Self> {
        Self::with(project, &[])
    }

    fn with(project: &Project, more: &[&str]) -> Result<Self> {
        let build = |offline: &[&str]| {
            cargo(project, &[&["build", "--message-format=json"], offline, more].concat())
        };
        // Installing ipusim fetched all that a lone file needs, so the network is a last resort.
        let mut output = build(&["--offline"])?;
        if !output.status.success() && output.stdout.is_empty() {
            output = build(&[])?;
        }
        let lines = output.stdout.split(|&byte| byte == b'\n');
        let events = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        Ok(Self { events, output })
    }

    /// The files that were `reused` from an earlier build, or else those that were made now.
    pub fn artifacts(&self, reused: bool) -> impl Iterator<Item = &PathBuf> {
        let events = self.events.iter().filter(move |event| event.fresh == reused);
        events.flat_map(|event| &event.filenames)
    }

    /// The library, if it was built.
    pub fn library(&self) -> Option<&PathBuf> {
        let last = self.events.iter().rev().find_map(|event| event.filenames.first());
        last.filter(|_| self.output.status.success())
    }

    /// The IR of each crate that has written its own.
    pub fn code(&self) -> Vec<PathBuf> {
        let files = self.events.iter().filter_map(|event| event.filenames.first());
        files
            .filter_map(|file| beside_dependencies(file, "ll"))
            .filter(|file| file.exists())
            .collect()
    }

    /// Why there is no library. `name` is what it was to be built from.
    pub fn errors(&self, cache: &Cache, project: &Project, name: &str) -> Diagnostics {
        let messages = self.events.iter().filter_map(|event| event.message.as_ref());
        let errors = messages.filter(|message| message.level == "error");
        let mut errors: Vec<_> = errors.map(|error| translate(cache, error)).collect();
        errors.dedup();
        if errors.is_empty() {
            let printed = project.in_users_terms(&String::from_utf8_lossy(&self.output.stderr));
            errors.push(with_output(diagnostic!(Syntax, "cargo cannot build `{name}`"), &printed));
        }
        errors.into_iter().take(MOST_ERRORS).collect()
    }
}

/// The manifest of one of the project's dependencies.
pub(super) fn manifest_of(project: &Project, package: &str) -> Result<PathBuf> {
    let Build { events, output } = Build::with(project, &["--package", package])?;
    let manifest = events
        .into_iter()
        .rev()
        .find_map(|event| event.manifest_path)
        .filter(|_| output.status.success());
    manifest.ok_or_else(|| {
        with_output(
            diagnostic!(Io, "cargo cannot find `{package}`"),
            &String::from_utf8_lossy(&output.stderr),
        )
    })
}

/// Another file that rustc wrote when it made `library`.
fn beside_dependencies(library: &Path, extension: &str) -> Option<PathBuf> {
    let (folder, name) = (library.parent()?, library.file_name()?.to_str()?.strip_prefix("lib")?);
    let folder = if folder.ends_with("deps") { folder.to_owned() } else { folder.join("deps") };
    Some(folder.join(name).with_extension(extension))
}

/// Has the user's own packages built again.
pub(super) fn clean(project: &Project) -> Result<()> {
    let packages = project.packages.iter().flat_map(|package| ["--package", &package.name]);
    cargo(project, &Vec::from_iter(["clean", "--offline"].into_iter().chain(packages))).map(drop)
}

fn cargo(project: &Project, arguments: &[&str]) -> Result<Output> {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(arguments).args(["--release", "--quiet"]);
    command.arg("--manifest-path").arg(project.folder.join("Cargo.toml"));
    command
        .arg("--target-dir")
        .arg(project.target())
        .env("CARGO_BUILD_BUILD_DIR", project.target());
    // A panic must reach the code that reports it.
    command.env("CARGO_PROFILE_RELEASE_PANIC", "unwind");
    if project.is_counted {
        // What is counted must be what runs, and be the same whatever the crate's profile.
        command
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3")
            .env("CARGO_PROFILE_RELEASE_LTO", "false");
    }
    command.env("RUSTC_WORKSPACE_WRAPPER", &project.wrapper);
    // With a base, cargo would write its list of inputs relative to that.
    command.env_remove("CARGO_BUILD_DEP_INFO_BASEDIR").current_dir(project.working_folder());
    command.output().map_err(|error| {
        cannot("run", Path::new(command.get_program()), error)
            .with_help("a Rust codelet needs cargo: see https://rustup.rs")
    })
}

/// The variables and the configuration that cargo would build lone files with.
pub(super) fn settings(project: &Project) -> impl Hash {
    let is_setting = |(name, _): &(OsString, OsString)| {
        SETTINGS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let mut variables = Vec::from_iter(env::vars_os().filter(is_setting));
    variables.sort();
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let folders = project.folder.ancestors().map(|folder| folder.join(".cargo")).chain(home);
    let files = folders.flat_map(|folder| ["config", "config.toml"].map(|name| folder.join(name)));
    (variables, Vec::from_iter(files.map(|file| fs::read(file).ok())))
}

/// The files that went into `library`, and the variables that its own crate read.
pub(super) fn inputs(library: &Path) -> Result<Inputs> {
    let read = |path: &Path| fs::read_to_string(path).map_err(|error| cannot("read", path, error));
    let own = read(&beside_dependencies(library, "d").unwrap_or_default())?;
    let variables =
        own.lines().filter_map(|line| line.strip_prefix("# env-dep:")?.split('=').next());
    Ok(Inputs {
        files: prerequisites(&read(&library.with_extension("d"))?),
        variables: variables.map(str::to_owned).collect(),
    })
}

/// The files after the colon of a makefile's rule, in which a space may be escaped.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let rule = rule.lines().next().unwrap_or_default().replace("\\ ", "\0");
    rule.split(' ').skip(1).map(|path| path.replace('\0', " ").into()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_may_have_spaces() {
        let paths = super::prerequisites("/a\\ b/lib.so: /a\\ b/c.rs /d.rs\n");
        assert_eq!(paths, ["/a b/c.rs", "/d.rs"].map(std::path::PathBuf::from));
    }
}

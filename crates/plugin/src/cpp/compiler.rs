//! Finding the compiler, and running it.

use std::env;
use std::ffi::OsString;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::process::Command;

use ipusim_diagnostic::{Diagnostics, Result, diagnostic};

use super::assembly;
use super::messages::errors_in;
use super::survey::{Survey, Tokens};
use crate::cache::{Cache, announce, modified, unwritable, write};
use crate::errors::{cannot, shown, with_output};

macro_rules! headers {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../../include/", $path)))),+]
    };
}

const HEADERS: &[(&str, &str)] = headers![
    "StackSizeDefs.hpp",
    "arch/gc_tile_defines.h",
    "ipu_builtins.h",
    "ipu_intrinsics",
    "ipu_memory_intrinsics",
    "ipu_vector_math",
    "ipudef.h",
    "ipusim/bits.hpp",
    "ipusim/builtins.hpp",
    "ipusim/entry.hpp",
    "ipusim/floats.hpp",
    "ipusim/functions.hpp",
    "ipusim/instructions.def",
    "ipusim/int64.h",
    "ipusim/issue.hpp",
    "ipusim/lanes.hpp",
    "ipusim/math.hpp",
    "ipusim/registers.hpp",
    "ipusim/runtime.cpp",
    "ipusim/runtime.h",
    "ipusim/vectors.hpp",
    "poplar/Alignment.hpp",
    "poplar/AvailableVTypes.h",
    "poplar/FieldTypes.hpp",
    "poplar/HalfFloat.hpp",
    "poplar/IeeeHalf.hpp",
    "poplar/InOutTypes.hpp",
    "poplar/Loops.hpp",
    "poplar/Quarter.hpp",
    "poplar/QuarterFloat.hpp",
    "poplar/StackSizeDefs.hpp",
    "poplar/TileConstants.hpp",
    "poplar/VectorLayout.hpp",
    "poplar/VectorListTypes.hpp",
    "poplar/VectorTypes.hpp",
    "poplar/Vertex.hpp",
    "print.h",
];

/// The workers that a class is first compiled for.
pub(super) const USUAL_WORKERS: u64 = 6;

/// The tile's arithmetic; private fields and `compute`; and mistakes left in, for us to catch.
const FLAGS: &str = "-std=gnu++17 -O2 -fPIC -w -D__POPC__ -U_FORTIFY_SOURCE -fno-builtin-printf \
    -ffp-contract=off -fno-math-errno -fsigned-char -fno-strict-aliasing \
    -fno-access-control -gdwarf-4 -gz=none -fvisibility=hidden -ffunction-sections -fdata-sections \
    -fno-finite-loops -fno-delete-null-pointer-checks -fsanitize=return";
const CLANG_FLAGS: &str =
    "-fstandalone-debug -fsanitize-undefined-trap-on-error -fmax-type-align=8 -DIPUSIM_COUNTING";
const GCC_FLAGS: &str =
    "-femit-class-debug-always -fno-lifetime-dse -fno-gnu-unique -fno-semantic-interposition";
/// A survey's text has this if `__IPU__` is defined.
const CLAIMS_TILE: &str = "ipusim_claims_tile";

#[derive(Debug)]
pub(super) struct Compiler {
    pub cache: Cache,
    /// The program, and any arguments that come with it.
    command: Vec<OsString>,
    /// Those of this file, after `$CXXFLAGS`.
    flags: Vec<String>,
    /// As in "clang 14.0.6", if it is clang.
    clang: Option<String>,
    pub headers: PathBuf,
    /// All that a product depends on, besides its sources.
    identity: String,
}

fn on_path(program: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    match program.components().count() {
        1 => env::split_paths(&path).map(|folder| folder.join(program)).find(|x| x.is_file()),
        _ => Some(program.to_owned()).filter(|program| program.is_file()),
    }
}

fn words(variable: &str) -> Vec<OsString> {
    env::var(variable).unwrap_or_default().split_whitespace().map(OsString::from).collect()
}

impl Compiler {
    /// `$CXX`, else clang++, else g++.
    pub fn find(cache: &Cache, flags: Vec<String>) -> Result<Self, Diagnostics> {
        let command = match (env::var_os("CXX"), words("CXX")) {
            (Some(whole), _) if on_path(whole.as_ref()).is_some() => vec![whole],
            (_, words) if !words.is_empty() => words,
            _ => {
                let found =
                    ["clang++", "g++"].into_iter().find(|name| on_path(name.as_ref()).is_some());
                let missing = || {
                    diagnostic!(
                        Io,
                        "a C++ codelet needs a compiler, and there is no clang++ or g++"
                    )
                    .with_help("install clang, or set `CXX`")
                };
                vec![found.ok_or_else(missing)?.into()]
            }
        };
        let programs =
            command.iter().filter_map(|word| on_path(word.as_ref())?.canonicalize().ok());
        let programs: Vec<_> = programs.map(|program| (modified(&program), program)).collect();
        let search = ["CXXFLAGS", "CPATH", "CPLUS_INCLUDE_PATH"].map(env::var_os);
        // Those may hold relative paths.
        let here = search.iter().any(Option::is_some).then(|| env::current_dir().ok());
        let headers = cache.unpack("include", HEADERS)?;
        // The code that drives the compiler shapes the product too.
        let ours = (
            [include_str!("compiler.rs"), include_str!("build.rs"), include_str!("survey.rs")],
            [include_str!("instrument.rs"), include_str!("assembly.rs")],
            ipusim_worker::SOURCES,
        );
        let identity =
            crate::cache::digest((&command, &flags, &programs, search, here, &headers, ours));

        let mut compiler =
            Self { cache: cache.clone(), command, flags, clang: None, headers, identity };
        compiler.clang = cache.fetch_value((&compiler.identity, "version"), |_| {
            let macros = compiler.run(compiler.bare().args(["-x", "c++", "-dM", "-E", "-"]))?;
            let value = |name: &str| {
                let prefix = format!("#define __clang_{name}__ ");
                macros.lines().find_map(|line| line.strip_prefix(&prefix))
            };
            let version: Option<Vec<_>> =
                ["major", "minor", "patchlevel"].map(value).into_iter().collect();
            Ok((version.map(|parts| format!("clang {}", parts.join("."))), Vec::new()))
        })?;
        Ok(compiler)
    }

    pub fn is_clang(&self) -> bool {
        self.clang.is_some()
    }

    /// Its name and version if it can count cycles, and else what to do about that.
    pub fn counter(&self) -> Result<String, String> {
        self.clang.clone().ok_or_else(|| {
            let remedy = match on_path("clang++".as_ref()) {
                Some(_) => "set `CXX` to clang++",
                None => {
                    "install clang (on Debian or Ubuntu, `apt install clang`) and leave `CXX` unset"
                }
            };
            format!("to have them counted, {remedy}")
        })
    }

    /// Checks a file, and finds its codelets.
    pub fn survey(&self, path: &Path) -> Result<Survey, Diagnostics> {
        self.cache.fetch_value(self.key(path, "survey"), |scratch| {
            announce(path);
            let question = format!("#ifdef __IPU__\nint {CLAIMS_TILE};\n#endif\n");
            let text = self.compile(path, (&question, USUAL_WORKERS), scratch, |unit, _| {
                self.run(self.with_flags().arg("-fsyntax-only").arg(unit)).map(drop)
            })?;
            let tokens = Tokens::new(&text);
            let (files, claims_tile) = (tokens.files(), tokens.tokens.contains(&CLAIMS_TILE));
            let users = files.iter().filter(|file| self.cache.is_users(file));
            let mut sources = users.filter_map(|file| std::fs::read(file).ok());
            let tests_for_tile =
                sources.any(|bytes| String::from_utf8_lossy(&bytes).lines().any(tests_for_tile));
            Ok((
                Survey {
                    classes: tokens.classes(),
                    files: files.clone(),
                    tests_for_tile,
                    claims_tile,
                },
                files,
            ))
        })
    }

    pub fn key(&self, path: &Path, product: impl Hash) -> impl Hash {
        (self.identity.clone(), path.to_owned(), product)
    }

    /// Gives the file, followed by `entry` and preprocessed, to `finish` as a path and as a text;
    /// and returns that text.
    pub fn compile(
        &self,
        path: &Path,
        (entry, workers): (&str, u64),
        scratch: &Path,
        finish: impl Fn(&Path, &str) -> Result<(), Diagnostics>,
    ) -> Result<String, Diagnostics> {
        let (main, unit) = (scratch.join("entry.cpp"), scratch.join("unit.ii"));
        write(&main, entry).map_err(|error| unwritable(&main, error))?;
        let attempt = |flags: &[&str]| {
            let mut command = self.with_flags();
            command.args(flags).arg(format!("-DIPUSIM_WORKERS={workers}u"));
            let text = self.run(command.arg("-E").arg("-include").arg(path).arg(&main))?;
            write(&unit, &super::constraints::marked(&without_targets(&assembly::replaced(&text))))
                .map_err(|error| unwritable(&unit, error))?;
            finish(&unit, &text).map(|()| text)
        };
        // Older sources cast away the `const` of an input, and newer ones depend on it.
        attempt(&[]).or_else(|errors| attempt(&["-DIPUSIM_MUTABLE_INPUTS"]).map_err(|_| errors))
    }

    fn bare(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env("LC_ALL", "C");
        command
    }

    pub fn with_flags(&self) -> Command {
        let mut command = self.bare();
        let own = if self.clang.is_some() { CLANG_FLAGS } else { GCC_FLAGS };
        command
            .args(words("CXXFLAGS"))
            .args(&self.flags)
            .args(FLAGS.split_whitespace())
            .args(own.split(' '));
        command.arg("-fdiagnostics-color=never").arg("-isystem").arg(&self.headers);
        command
    }

    /// The standard output of a command that succeeds.
    pub fn run(&self, command: &mut Command) -> Result<String, Diagnostics> {
        let program = Path::new(&self.command[0]);
        let output = command.output().map_err(|error| {
            cannot("run", program, error)
                .with_help("`CXX` names the C++ compiler; else it is clang++ or g++")
        })?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let printed = String::from_utf8_lossy(&output.stderr);
        let errors = errors_in(&self.cache, &printed);
        if !errors.is_empty() {
            return Err(errors.into_iter().collect());
        }
        let missing = printed.lines().find_map(|line| line.split_once("undefined reference to "));
        Err(match missing.map(|(_, name)| name.trim_matches(['`', '\''])) {
            Some(name) => assembly::refusal(name).unwrap_or_else(|| {
                diagnostic!(Unsupported, "`{name}` is used but never defined").with_help(
                    "a codelet must be whole in one file and its headers, and can call no assembly",
                )
            }),
            None => with_output(
                diagnostic!(Syntax, "`{}` ended with {}", shown(program), output.status),
                &printed,
            ),
        }
        .into())
    }
}

/// Whether a line is a directive whose condition has `__IPU__`.
fn tests_for_tile(line: &str) -> bool {
    let directive =
        line.trim_start_matches('\u{feff}').trim_start().strip_prefix('#').map(str::trim_start);
    let condition = directive.filter(|text| text.starts_with("if") || text.starts_with("elif"));
    condition.and_then(|text| text.split('/').next()).is_some_and(|text| text.contains("__IPU__"))
}

/// Drops `target("worker")` and `target("supervisor")`, which g++ refuses, from attributes.
fn without_targets(text: &str) -> String {
    let mut parts = text.split("target");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after = ["\"worker\"", "\"supervisor\""].into_iter().find_map(|thread| {
            ["(", thread, ")"]
                .into_iter()
                .try_fold(part, |rest, token| rest.trim_start().strip_prefix(token))
        });
        match after.filter(|_| kept.trim_end().ends_with(['(', ','])) {
            Some(after) => kept += after,
            None => kept.extend(["target", part]),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_header_is_carried() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("include");
        let mut paths = vec![root.clone()];
        while let Some(path) = paths.pop() {
            match path.read_dir() {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => assert!(HEADERS.iter().any(|x| root.join(x.0) == path), "{path:?}"),
            }
        }
    }
}

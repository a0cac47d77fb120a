//! The steps from a file to a library of some of its classes.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use ipusim_diagnostic::Diagnostics;
use ipusim_worker::Code;
use ipusim_worker::ir::Module;
use serde::{Deserialize, Serialize};

use super::compiler::Compiler;
use super::instrument::{instrument, with_variables_kept};
use super::survey::{FoundClass, Tokens};
use crate::cache::{unwritable, write};
use crate::errors::cannot;
use crate::loader::with_notes;

/// The tile's compiler unrolls a short loop whole, but no other, and makes no vectors.
const OPTIMISING: &str = "-S -emit-llvm -fno-vectorize -fno-slp-vectorize \
    -mllvm -unroll-runtime=false -mllvm -unroll-allow-partial=false";
/// g++ has no IR to add to, so it adds checks itself, and says what each function's frame takes.
const GCC_CHECKS: &str = "-c -fsanitize=alignment -fstack-usage -fno-toplevel-reorder \
    -fno-crossjumping -fno-tree-tail-merge -fno-optimize-sibling-calls";
/// What no class in the library uses is dropped, with any assembly that it has.
const LINKING: &str = "-shared -fno-sanitize=all -Wl,-Bsymbolic -Wl,-z,defs -Wl,--gc-sections";
/// Without one of these words, no worker can wait for another.
const SHARING: [&str; 3] = ["volatile", "atomic", "asm"];

/// The symbol of the function that runs a library's class of some number is this and the number.
pub(super) const COMPUTE: &str = "ipusim_compute_";

/// A class with its template arguments, which must have been checked.
pub(super) type Member<'a> = (&'a FoundClass, &'a str);

/// What is known of a library, besides what it says itself.
#[derive(Serialize, Deserialize)]
pub(super) enum Notes {
    Clang {
        code: Code,
        /// The functions in which workers may take turns.
        meeting: BTreeSet<String>,
    },
    Gcc {
        /// The bytes of each class's frame on the host.
        frames: Vec<u64>,
        /// Whether workers may take turns, which is then in every block.
        takes_turns: bool,
    },
}

fn entries(members: &[Member]) -> String {
    let mut text = "#include <ipusim/entry.hpp>\n".to_owned();
    for (number, &(FoundClass { namespace, name, parameters, .. }, arguments)) in
        members.iter().enumerate()
    {
        let arguments =
            if parameters.is_empty() { String::new() } else { format!("<{arguments}>") };
        let alias = format!("using IpusimCodelet{number} = class {name}{arguments};");
        // In its own namespace, the arguments need no more qualification than they have in the file.
        let _ = match namespace.is_empty() {
            true => writeln!(text, "{alias}"),
            false => writeln!(
                text,
                "namespace {namespace} {{ {alias} }}\nusing {namespace}::IpusimCodelet{number};"
            ),
        };
        let _ = writeln!(text, "IPUSIM_ENTRY({number})");
    }
    text
}

impl Compiler {
    /// The library of some classes.
    pub fn build(
        &self,
        path: &Path,
        members: &[Member],
        workers: u64,
    ) -> Result<PathBuf, Diagnostics> {
        let entries = entries(members);
        self.cache.fetch(self.key(path, (&entries, workers)), |scratch| {
            let (library, files) = self.link(path, (&entries, members.len()), workers, scratch)?;
            Ok((library, files.into()))
        })
    }

    /// The same, unless any of them fails. That is remembered, until one of `files` changes.
    pub fn build_if_sound(
        &self,
        path: &Path,
        members: &[Member],
        workers: u64,
        files: &[PathBuf],
    ) -> Option<PathBuf> {
        let entries = entries(members);
        let library =
            self.cache.fetch(self.key(path, (&entries, workers, "if sound")), |scratch| {
                let built = self.link(path, (&entries, members.len()), workers, scratch);
                let library =
                    built.map_or_else(|_| scratch.join("failure"), |(library, _)| library);
                let made = fs::File::options().create(true).append(true).open(&library);
                made.map_err(|error| unwritable(&library, error))?;
                Ok((library, files.to_vec().into()))
            });
        library.ok().filter(|library| library.metadata().is_ok_and(|file| file.len() > 0))
    }

    /// The library, and the user's files that went into it.
    fn link(
        &self,
        path: &Path,
        (entries, count): (&str, usize),
        workers: u64,
        scratch: &Path,
    ) -> Result<(PathBuf, Vec<PathBuf>), Diagnostics> {
        let (library, runtime) = (scratch.join("library"), self.runtime()?);
        let text = self.compile(path, (entries, workers), scratch, |unit, text| {
            let (code, notes) = match self.is_clang() {
                true => self.with_counters(unit)?,
                false => self.with_checks(unit, text, count)?,
            };
            let mut link = self.with_flags();
            // A cached file has no suffix to say what it is.
            link.args(LINKING.split(' '))
                .arg(code)
                .args(["-Xlinker".as_ref(), runtime.as_os_str()]);
            self.run(link.arg("-o").arg(&library))?;
            let bytes = fs::read(&library).map_err(|error| cannot("read", &library, error))?;
            Ok(fs::write(&library, with_notes(bytes, &notes))
                .map_err(|error| unwritable(&library, error))?)
        })?;
        Ok((library, Tokens::new(&text).files()))
    }

    fn runtime(&self) -> Result<PathBuf, Diagnostics> {
        let source = self.headers.join("ipusim/runtime.cpp");
        self.cache.fetch(self.key(&source, "runtime"), |scratch| {
            let object = scratch.join("runtime.o");
            self.run(
                self.with_flags()
                    .args(["-g0", "-fno-sanitize=all", "-c", "-o"])
                    .arg(&object)
                    .arg(&source),
            )?;
            Ok((object, Vec::new().into()))
        })
    }

    fn with_counters(&self, unit: &Path) -> Result<(PathBuf, Notes), Diagnostics> {
        let path = unit.with_extension("ll");
        let save = |text: &str| write(&path, text).map_err(|error| unwritable(&path, error));
        let emit = |from: &Path, more: &[&str]| {
            self.run(
                self.with_flags()
                    .args(OPTIMISING.split_whitespace())
                    .args(more)
                    .arg(from)
                    .args(["-o", "-"]),
            )
        };
        save(&with_variables_kept(&emit(unit, &["-Xclang", "-disable-llvm-passes"])?))?;
        let text = emit(&path, &[])?;
        let modules = [Module::parse(&text)];
        let code = Code::new(
            &modules,
            |name| !name.contains("ipusimOnHost"),
            |file| self.cache.is_users(file),
        );
        let (counted, meeting) = instrument(&text, &modules[0], &code);
        save(&counted)?;
        Ok((path, Notes::Clang { code, meeting }))
    }

    fn with_checks(
        &self,
        unit: &Path,
        text: &str,
        count: usize,
    ) -> Result<(PathBuf, Notes), Diagnostics> {
        let takes_turns =
            Tokens::new(text).tokens.iter().any(|token| SHARING.iter().any(|x| token.contains(x)));
        let (object, mut command) = (unit.with_extension("o"), self.with_flags());
        command
            .args(GCC_CHECKS.split_whitespace())
            .args(takes_turns.then_some("-fsanitize-coverage=trace-pc"));
        self.run(command.arg(unit).arg("-o").arg(&object))?;
        let usage = unit.with_extension("su");
        let usage = fs::read(&usage).map_err(|error| cannot("read", &usage, error))?;
        let frame = |number| {
            let (usage, name) = (String::from_utf8_lossy(&usage), format!("{COMPUTE}{number}("));
            usage.lines().find(|line| line.contains(&name))?.rsplit('\t').nth(1)?.parse().ok()
        };
        let frames = (0..count).map(|number| frame(number).unwrap_or(0)).collect();
        Ok((object, Notes::Gcc { frames, takes_turns }))
    }
}

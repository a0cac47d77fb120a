//! Compiles `libpoplar.so`, once for each release and compiler.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use include_dir::{Dir, include_dir};
use ipusim_diagnostic::{Diagnostics, Result, diagnostic};
use ipusim_plugin::Cache;
use rayon::prelude::*;

use crate::headers::{self, texts};

static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/library");

/// The files of each folder are compiled as one, which takes a third of the time. Only the core is
/// called often enough to be worth optimising.
const UNITS: [(&str, &str); 2] = [("poplar", "-O1"), ("poplibs", "-O0")];
const FLAGS: &str = "-std=c++14 -fPIC -w -fvisibility-inlines-hidden -fno-semantic-interposition";
const LINK_FLAGS: &str = "-shared -Wl,-soname,libpoplar.so -Wl,-z,defs -pthread -ldl";

/// `$CXX`, else the system's own.
struct Compiler(Vec<OsString>);

impl Compiler {
    fn find() -> Self {
        let named = std::env::var("CXX").unwrap_or_default();
        Self(match named.trim() {
            "" => vec!["c++".into()],
            whole if Path::new(whole).is_file() => vec![whole.into()],
            words => words.split_whitespace().map(OsString::from).collect(),
        })
    }

    fn run(&self, add: impl FnOnce(&mut Command) -> &mut Command) -> Result<Vec<u8>> {
        let name = self.0[0].display();
        let output =
            add(Command::new(&self.0[0]).args(&self.0[1..])).output().map_err(|error| {
                diagnostic!(Io, "the SDK needs a C++ compiler, and `{name}` did not start: {error}")
                    .with_help("install g++ or clang, or set `CXX`")
            })?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let said = Vec::from_iter(said.lines().take(20)).join("\n");
            return Err(
                diagnostic!(Io, "`{name}` could not build the SDK's library").with_note(said)
            );
        }
        Ok(output.stdout)
    }
}

/// The library's path in the cache. `announce` is called if it has to be compiled.
pub(crate) fn build(cache: &Cache, announce: impl FnOnce()) -> Result<PathBuf, Diagnostics> {
    let compiler = Compiler::find();
    let version = compiler.run(|command| command.arg("--version"))?;
    let mut files = texts(&SOURCES);
    let units = UNITS.map(|(folder, _)| {
        let is_own = |path: &&PathBuf| {
            path.starts_with(folder) && path.extension().is_some_and(|x| x == "cpp")
        };
        let own = files.iter().map(|(path, _)| path).filter(is_own);
        let text = String::from_iter(own.map(|path| format!("#include \"{}\"\n", path.display())));
        (PathBuf::from(format!("{folder}.cpp")), text)
    });
    files.extend(units);
    files.extend(headers::all().into_iter().map(|(path, x)| (Path::new("include").join(path), x)));
    let release = concat!("-DIPUSIM_VERSION=\"", env!("CARGO_PKG_VERSION"), "\"");

    cache.fetch((&files, &compiler.0, version, release, UNITS, FLAGS, LINK_FLAGS), |scratch| {
        announce();
        let files = Vec::from_iter(files.iter().map(|(path, text)| (path, &**text)));
        let sources = cache.unpack("sdk", &files)?;
        let objects = UNITS.par_iter().map(|(unit, optimisation)| {
            let (source, object) = (format!("{unit}.cpp"), scratch.join(format!("{unit}.o")));
            compiler.run(|command| {
                command.args(FLAGS.split(' ')).args([optimisation, release, "-I"]);
                command.arg(sources.join("include")).arg("-c").arg(sources.join(source));
                command.arg("-o").arg(&object)
            })?;
            Ok(object)
        });
        let (objects, library) = (objects.collect::<Result<Vec<_>>>()?, scratch.join("library"));
        compiler.run(|x| x.args(objects).args(LINK_FLAGS.split(' ')).arg("-o").arg(&library))?;
        Ok((library, Vec::new().into()))
    })
}

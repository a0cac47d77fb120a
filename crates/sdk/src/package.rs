//! Codelets as Poplar programs name them: sources with flags, and the `.gp` files that pack those.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, cannot, diagnostic};
use ipusim_plugin::Cache;
use ipusim_vertex::Family;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// The flags that name a file or a folder, and those that take a word. Others change only the code
/// that Poplar's compiler would make.
const PATH_FLAGS: [&str; 4] = ["-I", "-isystem", "-iquote", "-include"];
const WORD_FLAGS: [&str; 2] = ["-D", "-U"];
const IGNORED_WITH_VALUE: [&str; 5] = ["-target", "--target", "-X", "-x", "-MF"];

/// A file to compile.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Unit {
    path: PathBuf,
    /// Each flag that matters, and its value.
    flags: Vec<(String, String)>,
}

/// What a `.gp` file holds, as JSON.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Package {
    ipusim_package: u32,
    units: Vec<Unit>,
    /// All the user's files that those read, so that the package outlives them.
    files: BTreeMap<PathBuf, String>,
}

/// What `Graph::addCodelets` is given.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Codelets {
    /// A C++ source, or a package.
    path: Option<PathBuf>,
    /// The text of a source, in place of a path.
    #[serde(default)]
    source: String,
    /// The compiler's, as a shell would take them.
    #[serde(default)]
    flags: String,
    /// What relative paths are from.
    #[serde(default)]
    folder: PathBuf,
}

/// Compiles and loads them.
pub fn load_codelets(codelets: &Codelets) -> Result<Vec<Family>, Diagnostics> {
    let Codelets { path, source, flags, folder } = codelets;
    let unbalanced = || diagnostic!(Syntax, "the quotes of the flags `{flags}` do not pair up");
    let arguments = Arguments::parse(shlex::split(flags).ok_or_else(unbalanced)?, folder)?;
    let path = match path {
        Some(path) => folder.join(path),
        None => Cache::open()?.unpack("source", &[("codelets.cpp", source)])?.join("codelets.cpp"),
    };
    let mut families = Vec::new();
    for unit in units_at(&path, &arguments.flags)? {
        families.extend(unit.load()?.0);
    }
    Ok(families)
}

/// A command line of `popc`'s.
#[derive(Default)]
pub(crate) struct Arguments {
    pub flags: Vec<(String, String)>,
    pub inputs: Vec<PathBuf>,
    pub output: Option<PathBuf>,
}

impl Arguments {
    pub fn parse(words: Vec<String>, folder: &Path) -> Result<Self> {
        let (mut all, mut words) = (Self::default(), words.into_iter());
        while let Some(word) = words.next() {
            let mut known = PATH_FLAGS.into_iter().chain(WORD_FLAGS).chain(["-o"]);
            if let Some(flag) = known.find(|flag| word.starts_with(flag)) {
                let joined = Some(word[flag.len()..].to_owned()).filter(|rest| !rest.is_empty());
                let missing = || diagnostic!(BadValue, "`{flag}` needs a value");
                let mut value = joined.or_else(|| words.next()).ok_or_else(missing)?;
                if !WORD_FLAGS.contains(&flag) {
                    value = folder.join(value).to_string_lossy().into_owned();
                }
                match flag {
                    "-o" => all.output = Some(value.into()),
                    _ => all.flags.push((flag.to_owned(), value)),
                }
            } else if ["-S", "-E", "--emit-llvm", "-emit-llvm"].contains(&&*word) {
                let error = diagnostic!(Unsupported, "ipusim's `popc` has no `{word}`");
                return Err(error.with_note("it packs sources, and makes no code for a tile"));
            } else if IGNORED_WITH_VALUE.contains(&&*word) {
                words.next();
            } else if !word.starts_with('-') {
                all.inputs.push(folder.join(word));
            }
        }
        Ok(all)
    }
}

fn units_at(path: &Path, flags: &[(String, String)]) -> Result<Vec<Unit>> {
    let bytes = fs::read(path).map_err(|error| cannot("read", path, error))?;
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    match extension.to_str().unwrap_or_default() {
        "s" | "ll" | "bc" => Err(foreign(path, "assembly")),
        "gp" | "gpa" | "o" => {
            let package = serde_json::from_slice::<Package>(&bytes).ok();
            let package = package.filter(|package| package.ipusim_package == VERSION);
            let error =
                || foreign(path, "no package of ipusim's `popc`").with_help("build it again");
            package.ok_or_else(error)?.into_units()
        }
        _ => Ok(vec![Unit { path: path.to_owned(), flags: flags.to_vec() }]),
    }
}

fn foreign(path: &Path, what: &str) -> Diagnostic {
    diagnostic!(Unsupported, "`{}` is {what}, and ipusim runs codelets from C++", path.display())
}

/// A path that stays inside whatever folder it is joined to.
fn rebased(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut inside, part| {
        match part {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => drop(inside.pop()),
            _ => {}
        }
        inside
    })
}

fn text_of(path: &Path) -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

impl Unit {
    fn load(&self) -> Result<(Vec<Family>, Vec<PathBuf>), Diagnostics> {
        let flags = self.flags.iter().flat_map(|(flag, value)| [flag.clone(), value.clone()]);
        let own = ["-include", "ipusim/int64.h"].map(String::from);
        ipusim_plugin::load_cpp(&self.path, own.into_iter().chain(flags).collect())
    }
}

impl Package {
    /// Compiles the inputs, for their mistakes.
    pub fn of(arguments: &Arguments) -> Result<Self, Diagnostics> {
        let mut package = Self { ipusim_package: VERSION, ..Self::default() };
        for input in &arguments.inputs {
            for unit in units_at(input, &arguments.flags)? {
                for file in unit.load()?.1.into_iter().chain([unit.path.clone()]) {
                    let text = text_of(&file).map_err(|error| cannot("read", &file, error))?;
                    package.files.insert(file, text);
                }
                package.units.push(unit);
            }
        }
        Ok(package)
    }

    /// The files that it was made from if they have not changed, which messages can then point at,
    /// and otherwise its own copies.
    fn into_units(mut self) -> Result<Vec<Unit>> {
        if self.files.iter().all(|(path, text)| text_of(path).is_ok_and(|now| now == *text)) {
            return Ok(self.units);
        }
        let copies = Vec::from_iter(self.files.iter().map(|(path, text)| (rebased(path), &**text)));
        let root = Cache::open()?.unpack("package", &copies)?;
        for unit in &mut self.units {
            unit.path = root.join(rebased(&unit.path));
            for (_, value) in unit.flags.iter_mut().filter(|x| PATH_FLAGS.contains(&&*x.0)) {
                *value = root.join(rebased(value.as_ref())).to_string_lossy().into_owned();
            }
        }
        Ok(self.units)
    }
}

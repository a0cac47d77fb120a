//! A first codelet, and a graph that uses it.

use std::path::Path;
use std::str::FromStr;

use ipusim_diagnostic::{Result, diagnostic};

/// The names that the templates need. Nearly all keywords are in lower case, unlike a codelet.
const RESERVED: &str = "Compute Declared Element Err Fault Fields Float InOut Input Integer Kind Len \
    MultiVertex NULL Number Ok Output Result Self Sizes String SupervisorVertex T Vec Vector \
    VectorLayout VectorList Vertex Worker";

/// A language that codelets can be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Rust, with `ipusim::vertex`.
    Rust,
    /// C++, with Poplar's headers.
    Cpp,
}

impl Language {
    pub(crate) fn of(file: &Path) -> Option<Self> {
        file.extension()?.to_str()?.parse().ok()
    }

    fn can_be_counted(self) -> bool {
        cfg!(target_os = "linux") && (self == Self::Rust || crate::cpp::has_counter())
    }
}

impl FromStr for Language {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match &*name.to_ascii_lowercase() {
            "rs" | "rust" => Ok(Self::Rust),
            "cpp" | "c++" | "cc" | "cxx" => Ok(Self::Cpp),
            _ => Err("expected rust or cpp"),
        }
    }
}

/// The files of a new codelet.
#[derive(Clone, Debug)]
pub struct Scaffold {
    /// The codelet's name, as a type's is written.
    pub name: String,
    /// The same, as a file's is written.
    pub stem: String,
    /// The name and text of the source, and of the graph.
    pub files: [(String, String); 2],
}

impl Scaffold {
    /// `name` may be written like `MyKernel`, `my_kernel` or `my-kernel`. The files declare cycles
    /// only if this host cannot count them.
    pub fn new(given: &str, language: Language) -> Result<Self> {
        let words = given.split(['_', '-']).filter_map(|word| word.split_at_checked(1));
        let name: String = words.map(|(first, rest)| first.to_ascii_uppercase() + rest).collect();
        let is_allowed = |symbol: char| symbol.is_ascii_alphanumeric() || "_-".contains(symbol);
        if !given.starts_with(|first: char| first.is_ascii_alphabetic())
            || !given.chars().all(is_allowed)
        {
            let error = diagnostic!(BadValue, "`{given}` cannot be the name of a codelet");
            return Err(error.with_help("use letters and digits, as in `MyKernel`"));
        }
        if RESERVED.split_whitespace().any(|word| word == name) {
            let error =
                diagnostic!(BadValue, "the name `{name}` is taken by the codelet interface");
            return Err(error.with_help(format!("try `My{name}`")));
        }

        let mut stem = String::new();
        for (symbol, before) in name.chars().zip(['A'].into_iter().chain(name.chars())) {
            stem.extend(
                (symbol.is_ascii_uppercase() && !before.is_ascii_uppercase()).then_some('_'),
            );
            stem.push(symbol.to_ascii_lowercase());
        }
        let (extension, source, graph) = match language {
            Language::Rust => (
                "rs",
                include_str!("../templates/codelet.rs"),
                include_str!("../templates/rust.toml"),
            ),
            Language::Cpp => (
                "cpp",
                include_str!("../templates/codelet.cpp"),
                include_str!("../templates/cpp.toml"),
            ),
        };
        let files = [(format!("{stem}.{extension}"), source), ("graph.toml".to_owned(), graph)];
        let is_counted = language.can_be_counted();
        let files = files.map(|(file, text)| {
            let text = if is_counted { without_cycles(text) } else { text.to_owned() };
            (file, text.replace("NewCodelet", &name))
        });
        Ok(Self { name, stem, files })
    }
}

/// A template without the lines that declare cycles, which end at an empty one.
fn without_cycles(template: &str) -> String {
    let cuts = [("    /// In worker cycles", ""), ("cycles = ", "\n")];
    let cut = cuts.into_iter().find_map(|(start, between)| {
        let (before, rest) = template.split_once(start)?;
        Some([before, between, rest.split_once("\n\n")?.1].concat())
    });
    cut.unwrap_or_else(|| template.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_checked_and_respelt() {
        for given in ["MyKernel", "my_kernel", "my-kernel"] {
            let scaffold = Scaffold::new(given, Language::Cpp).unwrap();
            assert_eq!((&*scaffold.name, &*scaffold.files[0].0), ("MyKernel", "my_kernel.cpp"));
        }
        for given in ["", "../up", "2d", "é", "a b", "input", "self"] {
            assert!(Scaffold::new(given, Language::Rust).is_err(), "{given}");
        }
    }
}

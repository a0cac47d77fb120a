//! A copy of the `half` crate for the build that is counted.
//!
//! On the host an operation on `f16` is a test for the processor's features and then some
//! conversions, all inlined. In the copy it is one call, which the model knows by its name.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ipusim_diagnostic::Result;

use crate::cache::Cache;
use crate::errors::cannot;

const CALLS: [&str; 8] = [
    "f32_to_f16",
    "f16_to_f32",
    "f64_to_f16",
    "f16_to_f64",
    "add_f16",
    "subtract_f16",
    "multiply_f16",
    "divide_f16",
];
/// A tile compares halves as floats. The crate's own way is a dozen tests of their bits.
const COMPARISONS: [(&str, &str); 6] = [
    ("eq", "bool"),
    ("lt", "bool"),
    ("le", "bool"),
    ("gt", "bool"),
    ("ge", "bool"),
    ("partial_cmp", "Option<Ordering>"),
];

/// The folder of the copy of the crate in `folder`. What is not found in its text stays as it is.
pub(super) fn copy(cache: &Cache, folder: &Path) -> Result<PathBuf> {
    let mut files = vec![(PathBuf::from("Cargo.toml"), String::new())];
    list(folder, Path::new("src"), &mut files).map_err(|error| cannot("read", folder, error))?;
    files.sort();
    for (path, text) in &mut files {
        let file = folder.join(&*path);
        let original = fs::read_to_string(&file).map_err(|error| cannot("read", &file, error))?;
        *text = edited(path, original.replace("\r\n", "\n"));
    }
    cache.unpack("half", &Vec::from_iter(files.iter().map(|(path, text)| (path, &**text))))
}

fn list(root: &Path, folder: &Path, files: &mut Vec<(PathBuf, String)>) -> io::Result<()> {
    for entry in root.join(folder).read_dir()? {
        let path = folder.join(entry?.file_name());
        match root.join(&path).is_dir() {
            true => list(root, &path, files)?,
            false => files.push((path, String::new())),
        }
    }
    Ok(())
}

fn edited(path: &Path, text: String) -> String {
    match path.to_str().unwrap_or_default() {
        "src/lib.rs" => format!("#![allow(warnings)]\n{text}"),
        "src/binary16/arch.rs" => CALLS.iter().fold(text, |text, name| {
            text.replace(
                &format!("#[inline]\npub(crate) fn {name}("),
                &format!("#[inline(never)]\npub(crate) fn {name}("),
            )
        }),
        "src/binary16.rs" => COMPARISONS.iter().fold(text, |text, (name, result)| {
            let head = format!("fn {name}(&self, other: &f16) -> {result} {{");
            text.replace(
                &head,
                &format!("#[inline] {head} return self.to_f32().{name}(&other.to_f32());"),
            )
        }),
        _ => text,
    }
}

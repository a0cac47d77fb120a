//! `new`.

use std::path::{Path, PathBuf};

use ipusim_diagnostic::{cannot, diagnostic};
use ipusim_file::write_whole;
use ipusim_plugin::Scaffold;
use ipusim_report::text::printable;

use super::args::New;
use super::console::{Console, Finished};

pub fn main(New::Codelet { name, dir, lang }: &New, console: Console) -> Finished {
    let scaffold = Scaffold::new(name, *lang)?;
    let dir = dir.clone().unwrap_or_else(|| PathBuf::from(&scaffold.stem));
    let paths = scaffold.files.each_ref().map(|(name, _)| dir.join(name));
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        let error = diagnostic!(Io, "`{}` exists already", taken.display());
        return Err(error.with_help("choose another `--dir`").into());
    }
    std::fs::create_dir_all(&dir).map_err(|error| cannot("make", &dir, error))?;
    for (path, (_, text)) in paths.iter().zip(&scaffold.files) {
        write_whole(path, text.as_bytes())?;
    }
    let files = paths.each_ref().map(|path| path.display().to_string());
    console.describe("files", &files, || {
        let [source, graph] = files.each_ref().map(|file| printable(file));
        let command = format!("ipusim run {} --codelets {}", quoted(&paths[1]), quoted(&dir));
        format!(
            "Wrote the codelet {} in {source}, and {graph}. To run them:\n  {command}\n",
            scaffold.name
        )
    })
}

/// A path as a shell would take it.
pub fn quoted(path: &Path) -> String {
    let text = printable(&path.display().to_string());
    match text.chars().all(|symbol| symbol.is_alphanumeric() || "_-./".contains(symbol)) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

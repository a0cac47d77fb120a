//! Saving outputs, all or none.

use std::fmt::Write;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Result, cannot, diagnostic};
use ipusim_graph::Array;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::npy;
use crate::disk::{commit, final_target, has_extension, stage};

/// A member this large, with its header or once widened, may need zip64.
const LARGE_MEMBER_BYTES: usize = 1 << 30;

/// One array to save.
#[derive(Clone, Copy, Debug)]
pub struct Saved<'a> {
    /// What it is saved as.
    pub name: &'a str,
    /// Its values.
    pub array: &'a Array,
    /// Whether they are i32 that stand for int64.
    pub as_i64: bool,
}

/// Where outputs are saved.
#[derive(Clone, Debug)]
pub enum Destination {
    /// One `.npz` file.
    Archive(PathBuf),
    /// A folder of `.npy` files, which is made if need be.
    Folder(PathBuf),
}

impl Destination {
    /// What `path` stands for. Mistakes that can be seen before a long run are refused here.
    pub fn new(path: &Path) -> Result<Self> {
        if has_extension(path, "npz") {
            stage(path, |_| Ok(()))?;
            return Ok(Self::Archive(path.to_owned()));
        }
        let names_file = ["npy", "safetensors"].iter().any(|x| has_extension(path, x));
        if !path.is_dir() && (names_file || path.exists()) {
            let path = path.display();
            return Err(diagnostic!(
                Io,
                "cannot save to `{path}`: it is neither a .npz file nor a folder"
            )
            .with_help("give FILE.npz, or a folder, where each output is saved as NAME.npy"));
        }
        Ok(Self::Folder(path.to_owned()))
    }

    /// Saves arrays under their names. Nothing is replaced until all are written.
    pub fn save(&self, arrays: &[Saved]) -> Result<()> {
        match self {
            Self::Archive(path) => {
                let staged = stage(path, |file| {
                    // If dropped after an error, it would complain on standard error itself.
                    let mut archive = ManuallyDrop::new(ZipWriter::new(file));
                    for saved @ Saved { name, array, .. } in arrays {
                        let options = SimpleFileOptions::default()
                            .compression_method(CompressionMethod::Stored)
                            .large_file(array.values().as_bytes().len() >= LARGE_MEMBER_BYTES);
                        archive.start_file(format!("{name}.npy"), options)?;
                        npy::write(saved, &mut *archive)?;
                    }
                    ManuallyDrop::into_inner(archive).finish()?;
                    Ok(())
                });
                commit([staged?])
            }
            Self::Folder(folder) => {
                std::fs::create_dir_all(final_target(folder))
                    .map_err(|error| cannot("create", folder, error))?;
                let paths =
                    Vec::from_iter(arrays.iter().map(|saved| folder.join(file_name(saved.name))));
                let staged = arrays
                    .iter()
                    .zip(&paths)
                    .map(|(saved, path)| stage(path, |file| npy::write(saved, file)));
                commit(staged.collect::<Result<Vec<_>>>()?)
            }
        }
    }
}

/// Escapes as a URL does whatever could lead out of the folder, or that some system forbids.
fn file_name(name: &str) -> String {
    let mut escaped = String::new();
    for symbol in name.chars() {
        if symbol.is_ascii_control() || r#"/\:*?"<>|%"#.contains(symbol) {
            write!(escaped, "%{:02X}", symbol as u32).expect("a string takes any text");
        } else {
            escaped.push(symbol);
        }
    }
    escaped + ".npy"
}

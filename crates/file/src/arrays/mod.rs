//! Tensor files: NumPy's `.npy` and `.npz`, and safetensors.

mod memory;
mod npy;
mod overflow;
mod safetensors;
mod save;
mod stored;

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Diagnostic, Result, cannot, diagnostic, unknown_name};
use zip::CompressionMethod::{Deflated, Stored};
use zip::ZipArchive;
use zip::result::ZipError;

pub use memory::{Attached, RawArray};
pub use overflow::Overflow;
pub(crate) use overflow::at_index;
pub use save::{Destination, Saved};
pub use stored::StoredArray;

/// Deflate cannot pack more bytes than this into one.
const MAX_DEFLATE_RATIO: u64 = 1032;

/// An open file of one or more arrays. Its format is told by its first bytes, not by its name.
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    len: u64,
    names: Vec<String>,
    format: Format,
}

#[derive(Debug)]
enum Format {
    Npy(File),
    Memory(RawArray),
    /// With the place in the archive of each array.
    Npz(ZipArchive<BufReader<File>>, Vec<usize>),
    Safetensors(File, Vec<safetensors::Entry>),
}

impl TensorFile {
    /// Opens a file and reads its table of contents.
    pub fn open(path: &Path) -> Result<Self> {
        let io = |error| cannot("read", path, error);
        let mut file = File::open(path).map_err(io)?;
        let mut start = Vec::new();
        (&mut file).take(9).read_to_end(&mut start).map_err(io)?;
        let len = file.seek(SeekFrom::End(0));
        let len = len.map_err(|error| io(error).with_help("a tensor file cannot be a pipe"))?;
        file.rewind().map_err(io)?;
        let (names, format) = match &start[..] {
            start if start.starts_with(npy::MAGIC) => (Vec::new(), Format::Npy(file)),
            [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\t' | b'\n' | b'\r'] => {
                let (names, entries) = safetensors::read_header(&mut file, len, path)?;
                (names, Format::Safetensors(file, entries))
            }
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => open_npz(file, path)?,
            [0x80, 2..=5, ..] => return Err(pickled(&format!("`{}`", path.display()))),
            _ => {
                let path = path.display();
                return Err(diagnostic!(
                    Syntax,
                    "`{path}` is not a .npy, .npz or .safetensors file"
                ));
            }
        };
        Ok(Self { path: path.to_owned(), len, names, format })
    }

    /// The names of its arrays, unless it is a `.npy` file, whose one array has none.
    pub fn names(&self) -> Option<&[String]> {
        (!matches!(self.format, Format::Npy(_) | Format::Memory(_))).then_some(&self.names)
    }

    /// The place of the array of this name, else of the only one.
    pub fn pick(&self, name: &str) -> Result<usize> {
        let only = self.names().is_none_or(|names| names.len() == 1).then_some(0);
        self.names.iter().position(|own| own == name).or(only).ok_or_else(|| {
            let mut error = unknown_name("array", name, self.names.iter().map(String::as_str));
            error.message = format!("`{}`: {}", self.path.display(), error.message);
            error
        })
    }

    /// Reads the header of the array at a place, and checks it against the size of the file.
    pub fn array(&mut self, place: usize) -> Result<StoredArray<'_>> {
        let (path, io) = (self.path.display(), |error| cannot("read", &self.path, error));
        let label = match self.names.get(place) {
            Some(name) => format!("`{name}` in `{path}`"),
            None => format!("`{path}`"),
        };
        match &mut self.format {
            Format::Npy(file) => {
                file.rewind().map_err(io)?;
                npy::open(Box::new(file), self.len, label)
            }
            Format::Memory(array) => array.open(),
            Format::Npz(archive, members) => {
                let member =
                    archive.by_index(members[place]).map_err(|x| bad_zip(&self.path, x))?;
                if ![Stored, Deflated].contains(&member.compression()) {
                    let error = ZipError::UnsupportedArchive("its compression is not deflate");
                    return Err(bad_zip(&self.path, error));
                }
                let len = member.size().min(self.len.saturating_mul(MAX_DEFLATE_RATIO));
                npy::open(Box::new(member), len, label)
            }
            Format::Safetensors(file, entries) => {
                file.seek(SeekFrom::Start(entries[place].start())).map_err(io)?;
                entries[place].open(file, label)
            }
        }
    }
}

fn open_npz(file: File, path: &Path) -> Result<(Vec<String>, Format)> {
    let bad = |error| bad_zip(path, error);
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(bad)?;
    let all = archive.file_names().map(|name| name.map(String::from));
    let all = all.collect::<Result<Vec<_>, _>>().map_err(bad)?;
    let (mut names, mut members) = (Vec::new(), Vec::new());
    for (member, name) in all.iter().enumerate() {
        // NumPy tells an array by its first bytes, whatever its name.
        let mut start = [0; npy::MAGIC.len()];
        let is_array = name.ends_with(".npy")
            || archive.by_index(member).is_ok_and(|mut x| x.read_exact(&mut start).is_ok())
                && start == npy::MAGIC;
        if is_array {
            names.push(name.strip_suffix(".npy").unwrap_or(name).to_owned());
            members.push(member);
        }
    }
    if names.is_empty() && !all.is_empty() {
        let label = format!("`{}`", path.display());
        return Err(match all.iter().any(|name| name.ends_with(".pkl")) {
            true => pickled(&label),
            false => diagnostic!(Syntax, "{label} is an archive with no .npy file in it"),
        });
    }
    Ok((names, Format::Npz(archive, members)))
}

fn bad_zip(path: &Path, error: ZipError) -> Diagnostic {
    let path = path.display();
    match error {
        ZipError::UnsupportedArchive(_) => {
            diagnostic!(Unsupported, "cannot unpack `{path}`: {error}")
                .with_help("save it with `numpy.savez` or `numpy.savez_compressed`")
        }
        _ => diagnostic!(Syntax, "`{path}` is damaged or cut short: {error}"),
    }
}

fn pickled(label: &str) -> Diagnostic {
    diagnostic!(Unsupported, "{label} is pickled: it holds Python objects, which are never loaded")
        .with_help("save an array of numbers with `numpy.save`, or use safetensors")
}

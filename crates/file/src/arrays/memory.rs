//! Arrays in memory that stand in for tensor files.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic, unknown_name};

use super::stored::{Encoding, Header, StoredArray};
use super::{Format, TensorFile, npy};

/// Row-major values in the host's byte order, of any type that a tensor file can hold. Cheap to clone.
#[derive(Clone)]
pub struct RawArray {
    label: String,
    encoding: Encoding,
    shape: Vec<u64>,
    bytes: Arc<Vec<u8>>,
}

impl RawArray {
    /// `bytes`, which must fill `shape` with elements of the type `name`. Messages call it `label`.
    pub fn new(label: String, name: &str, shape: Vec<u64>, bytes: Vec<u8>) -> Result<Self> {
        let known = || Encoding::all().filter(|&encoding| encoding != Encoding::Bf16);
        let encoding = known().find(|encoding| encoding.name() == name);
        let encoding =
            encoding.ok_or_else(|| unknown_name("type", name, known().map(Encoding::name)))?;
        let array = Self { label, encoding, shape, bytes: bytes.into() };
        let (needed, given) = (array.open()?.stored_bytes(), array.bytes.len() as u64);
        if needed != given {
            return Err(diagnostic!(BadShape, "{array:?} takes {needed} bytes, not {given}"));
        }
        Ok(array)
    }

    /// The array, ready to be converted.
    pub fn open(&self) -> Result<StoredArray<'_>> {
        let header = Header {
            encoding: self.encoding,
            shape: self.shape.clone(),
            is_big_endian: cfg!(target_endian = "big"),
            is_fortran: false,
        };
        let reader: Box<dyn Read> = Box::new(&self.bytes[..]);
        StoredArray::new(header, reader, self.bytes.len() as u64, self.label.clone())
    }

    pub(crate) fn write_npy(&self, writer: &mut impl std::io::Write) -> std::io::Result<()> {
        npy::write_header(self.encoding, &self.shape, writer)?;
        writer.write_all(&self.bytes)
    }
}

impl fmt::Debug for RawArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

/// Arrays that are read in place of the files at their paths.
#[derive(Clone, Debug, Default)]
pub struct Attached(pub BTreeMap<PathBuf, RawArray>);

impl Attached {
    /// The array that stands for `path`, or else the file.
    pub fn open(&self, path: &Path) -> Result<TensorFile> {
        let Some(array) = self.0.get(path) else { return TensorFile::open(path) };
        let format = Format::Memory(array.clone());
        Ok(TensorFile { path: path.to_owned(), len: 0, names: Vec::new(), format })
    }
}

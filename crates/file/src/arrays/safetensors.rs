//! The safetensors format: the length of a JSON header, the header, and little-endian values.
//!
//! The format's own crate wants the whole file in memory; a graph may need little of a checkpoint.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use ipusim_diagnostic::{Result, cannot, diagnostic};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::stored::{Encoding, Header, StoredArray};
use crate::errors::excerpt;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Debug, Deserialize)]
pub(super) struct Entry {
    dtype: String,
    shape: Vec<u64>,
    /// From the end of the header in the file; from the start of the file once it is read.
    data_offsets: [u64; 2],
}

pub(super) fn read_header(
    file: &mut File,
    len: u64,
    path: &Path,
) -> Result<(Vec<String>, Vec<Entry>)> {
    let damaged = |reason: &dyn std::fmt::Display| {
        diagnostic!(Syntax, "`{}` is damaged or cut short: {reason}", path.display())
    };
    let mut prefix = [0; 8];
    file.read_exact(&mut prefix).map_err(|error| cannot("read", path, error))?;
    let header_len = u64::from_le_bytes(prefix);
    if header_len > len.saturating_sub(8) {
        return Err(damaged(&format_args!("its header claims {header_len} bytes")));
    }
    if header_len > MAX_HEADER_BYTES {
        return Err(diagnostic!(
            Limit,
            "`{}` has a header of {header_len} bytes, which is past the limit of 100 MB",
            path.display()
        ));
    }
    let mut text = vec![0; header_len as usize];
    file.read_exact(&mut text).map_err(|error| cannot("read", path, error))?;
    let mut header: BTreeMap<String, &RawValue> =
        serde_json::from_slice(&text).map_err(|x| damaged(&x))?;
    header.remove("__metadata__");
    let entries = header.into_iter().map(|(name, entry)| {
        let mut entry: Entry = serde_json::from_str(entry.get()).map_err(|x| damaged(&x))?;
        entry.data_offsets = entry.data_offsets.map(|offset| offset.saturating_add(8 + header_len));
        if !entry.data_offsets.is_sorted() || entry.data_offsets[1] > len {
            return Err(damaged(&format_args!("`{name}` lies outside it")));
        }
        Ok((name, entry))
    });
    let (names, entries): (Vec<String>, Vec<Entry>) = entries.collect::<Result<_>>()?;

    // The format has each byte after the header belong to exactly one array.
    let mut ranges = Vec::from_iter(entries.iter().map(|entry| entry.data_offsets).zip(&names));
    ranges.sort_unstable();
    let mut covered = 8 + header_len;
    for ([start, end], name) in ranges {
        if start != covered {
            return Err(damaged(&format_args!(
                "`{name}` overlaps another array, or follows a gap"
            )));
        }
        covered = end;
    }
    if covered < len {
        return Err(damaged(&format_args!("no array has its last {} bytes", len - covered)));
    }
    Ok((names, entries))
}

impl Entry {
    pub fn start(&self) -> u64 {
        self.data_offsets[0]
    }

    /// `file` is at [`Entry::start`].
    pub fn open<'a>(&self, file: &'a mut File, label: String) -> Result<StoredArray<'a>> {
        let name = match &*self.dtype {
            "F8_E4M3FNUZ" => "f8_143",
            "F8_E5M2FNUZ" => "f8_152",
            name => name,
        };
        let is_named = |encoding: &Encoding| encoding.name().eq_ignore_ascii_case(name);
        let Some(encoding) = Encoding::all().find(is_named) else {
            let error = diagnostic!(Unsupported, "{label} has the type `{}`", excerpt(&self.dtype));
            return Err(error.with_help("save it as F32, F16 or BF16"));
        };
        let header =
            Header { encoding, shape: self.shape.clone(), is_big_endian: false, is_fortran: false };
        let len = self.data_offsets[1] - self.start();
        let array = StoredArray::new(header, Box::new(file.take(len)), len, label)?;
        if array.stored_bytes() != len {
            return Err(diagnostic!(Syntax, "{array} has more bytes than its shape takes"));
        }
        Ok(array)
    }
}

//! NumPy's `.npy` format, versions 1 to 3: a magic string, a Python dictionary, and the values.

use std::io::{self, Read, Write};

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_vertex::DType;

use super::stored::{Encoding, Header, StoredArray};
use super::{Saved, pickled};
use crate::errors::excerpt;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy pads its header so that the values start at a multiple of this.
const ALIGNMENT: usize = 64;
/// Only a structured type has a header anywhere near this long.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// NumPy's names for the types whose size is the same on every platform. It writes the first.
const SPELLINGS: [&[&str]; 12] = [
    &["b1", "?", "bool"],
    &["i1", "b", "int8"],
    &["u1", "B", "uint8"],
    &["i2", "h", "int16"],
    &["u2", "H", "uint16"],
    &["i4", "i", "int32"],
    &["u4", "I", "uint32"],
    &["i8", "q", "int64"],
    &["u8", "Q", "uint64"],
    &["f2", "e", "float16", "half"],
    &["f4", "f", "float32", "single"],
    &["f8", "d", "float64", "double", "float"],
];

/// Reads the header from `reader`, which holds `len` bytes.
pub(super) fn open<'a>(
    mut reader: Box<dyn Read + 'a>,
    len: u64,
    label: String,
) -> Result<StoredArray<'a>> {
    let (text, header_len) = read_header(&mut reader, &label)?;
    let value_of = |key: &str| {
        let (_, rest) = text.split_once(&format!("'{key}'"))?;
        rest.trim_start().strip_prefix(':').map(str::trim_start)
    };
    let damaged = || damaged(&label);
    let (encoding, is_big_endian) = parse_type(value_of("descr").ok_or_else(damaged)?, &label)?;
    let header = Header {
        encoding,
        shape: value_of("shape").and_then(parse_shape).ok_or_else(damaged)?,
        is_big_endian,
        is_fortran: value_of("fortran_order").and_then(parse_bool).ok_or_else(damaged)?,
    };
    StoredArray::new(header, reader, len.saturating_sub(header_len), label)
}

fn damaged(label: &str) -> Diagnostic {
    diagnostic!(Syntax, "{label} has no whole .npy header: it is damaged or cut short")
}

/// The dictionary, and the number of bytes before the values.
fn read_header(reader: &mut dyn Read, label: &str) -> Result<(String, u64)> {
    let mut fill = |bytes: &mut [u8]| reader.read_exact(bytes).map_err(|_| damaged(label));
    let (mut start, mut len) = ([0; 8], [0; 4]);
    fill(&mut start)?;
    let len_bytes = match start.strip_prefix(MAGIC) {
        Some([1, 0]) => 2,
        Some([2 | 3, 0]) => 4,
        Some([major, minor]) => {
            return Err(diagnostic!(
                Unsupported,
                "{label} is in version {major}.{minor} of the .npy format, not 1.0, 2.0 or 3.0"
            ));
        }
        _ => return Err(damaged(label)),
    };
    fill(&mut len[..len_bytes])?;
    let len = u64::from(u32::from_le_bytes(len));
    if len > MAX_HEADER_BYTES {
        return Err(diagnostic!(
            Limit,
            "{label} has a header of {len} bytes, which is past the limit of 1 MiB"
        ));
    }
    let mut text = vec![0; len as usize];
    fill(&mut text)?;
    Ok((String::from_utf8_lossy(&text).replace('"', "'"), (start.len() + len_bytes) as u64 + len))
}

/// The encoding of the `descr` that `text` starts with, and whether it is big-endian.
fn parse_type(text: &str, label: &str) -> Result<(Encoding, bool)> {
    // Python 2 wrote a `u` before a Unicode string. What is no string is a list of fields.
    let descr = text.strip_prefix("u'").or_else(|| text.strip_prefix('\''));
    let descr = descr.and_then(|rest| rest.split('\'').next()).unwrap_or("structured");
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    if code.starts_with('O') || text.contains(", '|O") {
        return Err(pickled(label));
    }
    let usual = SPELLINGS.iter().find(|names| names.contains(&code)).map(|names| names[0]);
    let Some(encoding) = Encoding::all().find(|&encoding| Some(&*type_code(encoding)) == usual)
    else {
        let error = diagnostic!(BadType, "{label} has the NumPy type `{}`", excerpt(descr));
        // A type from outside NumPy, such as bfloat16, is saved as so many bytes of no type.
        return Err(error.with_help(match code {
            "V2" => "a .npy file cannot say bfloat16: save it as float32, or use safetensors",
            _ => "save floats of up to 64 bits, integers or booleans",
        }));
    };
    let is_big_endian =
        descr.starts_with('>') || cfg!(target_endian = "big") && !descr.starts_with('<');
    Ok((encoding, is_big_endian))
}

fn parse_bool(text: &str) -> Option<bool> {
    match text.split([',', '}']).next()?.trim_end() {
        "True" => Some(true),
        "False" => Some(false),
        _ => None,
    }
}

/// A tuple, in which Python 2 wrote an `L` after each number.
fn parse_shape(text: &str) -> Option<Vec<u64>> {
    let (sizes, _) = text.strip_prefix('(')?.split_once(')')?;
    let sizes = sizes.split(',').map(str::trim).filter(|size| !size.is_empty());
    sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect()
}

fn type_code(encoding: Encoding) -> String {
    let kind = match encoding {
        Encoding::Own(DType::Bool) => "b",
        Encoding::Own(dtype) if dtype.is_f8() => "float8_",
        Encoding::Own(DType::F32 | DType::F16) | Encoding::F64 => "f",
        Encoding::Own(DType::I32 | DType::I16 | DType::I8) | Encoding::I64 => "i",
        Encoding::Own(_) | Encoding::U64 => "u",
        Encoding::Bf16 => "bfloat",
    };
    format!("{kind}{}", encoding.size())
}

pub(super) fn write_header(
    encoding: Encoding,
    shape: &[u64],
    writer: &mut impl Write,
) -> io::Result<()> {
    let order = match encoding.size() {
        1 => '|',
        _ if cfg!(target_endian = "big") => '>',
        _ => '<',
    };
    let code = type_code(encoding);
    let sizes: Vec<String> = shape.iter().map(u64::to_string).collect();
    let shape = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = MAGIC.len() + 4;
    let len = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    writer.write_all(&[MAGIC, &[1, 0], &(len as u16).to_le_bytes()].concat())?;
    writeln!(writer, "{text:0$}", len - 1)
}

pub(super) fn write(
    &Saved { array, as_i64, .. }: &Saved,
    writer: &mut impl Write,
) -> io::Result<()> {
    let array = &array.clone().on_host(0);
    let encoding = if as_i64 { Encoding::I64 } else { Encoding::Own(array.dtype()) };
    write_header(encoding, array.shape(), writer)?;
    if as_i64 {
        let mut values = array.values().as_slice::<i32>().iter();
        return values.try_for_each(|&value| writer.write_all(&i64::from(value).to_ne_bytes()));
    }
    writer.write_all(array.values().as_bytes())
}

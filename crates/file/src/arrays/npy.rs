//! NumPy's `.npy` format, versions 1 to 3: a magic string, a Python dictionary, and the values.

use std::io::{self, Read, Write};

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::DType;

use super::stored::{Encoding, Header, StoredArray};
use super::{Saved, pickled};
use crate::errors::excerpt;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy pads its header so that the values start at a multiple of this.
const ALIGNMENT: usize = 64;
/// Only a structured type has a header anywhere near this long.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Reads the header from `reader`, which holds `len` bytes.
pub(super) fn open<'a>(
    mut reader: Box<dyn Read + 'a>,
    len: u64,
    label: String,
) -> Result<StoredArray<'a>> {
    let damaged =
        || diagnostic!(Syntax, "{label} has no whole .npy header: it is damaged or cut short");
    let (text, header_len) = read_header(&mut reader).ok_or_else(damaged)?;
    let value_of = |key: &str| {
        let (_, rest) = text.split_once(&format!("'{key}'"))?;
        rest.trim_start().strip_prefix(':').map(str::trim_start)
    };
    let descr = value_of("descr").ok_or_else(damaged)?;
    let descr = descr.strip_prefix('\'').and_then(|rest| rest.split('\'').next());
    let descr = descr.unwrap_or("structured");
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    if code.starts_with('O') {
        return Err(pickled(&label));
    }
    let Some(encoding) = Encoding::all().find(|&encoding| type_code(encoding) == code) else {
        let error = diagnostic!(BadType, "{label} has the NumPy type `{}`", excerpt(descr));
        // A type from outside NumPy, such as bfloat16, is saved as so many bytes of no type.
        return Err(error.with_help(match code {
            "V2" => "a .npy file cannot say bfloat16: save it as float32, or use safetensors",
            _ => "save floats of up to 64 bits, integers or booleans",
        }));
    };
    let header = Header {
        encoding,
        shape: value_of("shape").and_then(parse_shape).ok_or_else(damaged)?,
        is_big_endian: descr.starts_with('>'),
        is_fortran: value_of("fortran_order").ok_or_else(damaged)?.starts_with("True"),
    };
    StoredArray::new(header, reader, len.saturating_sub(header_len), label)
}

/// The dictionary, and the number of bytes before the values.
fn read_header(reader: &mut dyn Read) -> Option<(String, u64)> {
    let (mut start, mut len) = ([0; 8], [0; 4]);
    reader.read_exact(&mut start).ok()?;
    let len_bytes = match start.strip_prefix(MAGIC)? {
        [1, _] => 2,
        [2 | 3, _] => 4,
        _ => return None,
    };
    reader.read_exact(&mut len[..len_bytes]).ok()?;
    let len = Some(u32::from_le_bytes(len).into()).filter(|&len: &u64| len <= MAX_HEADER_BYTES)?;
    let mut text = vec![0; len as usize];
    reader.read_exact(&mut text).ok()?;
    Some((String::from_utf8_lossy(&text).replace('"', "'"), (start.len() + len_bytes) as u64 + len))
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
        Encoding::Own(DType::F32 | DType::F16) | Encoding::F64 => "f",
        Encoding::Own(DType::I32 | DType::I16 | DType::I8) | Encoding::I64 => "i",
        Encoding::Own(_) | Encoding::U64 => "u",
        Encoding::Bf16 => "bfloat",
    };
    format!("{kind}{}", encoding.size())
}

pub(super) fn write(
    &Saved { array, as_i64, .. }: &Saved,
    writer: &mut impl Write,
) -> io::Result<()> {
    let order = match array.dtype().size() {
        1 => '|',
        _ if cfg!(target_endian = "big") => '>',
        _ => '<',
    };
    let code = type_code(if as_i64 { Encoding::I64 } else { Encoding::Own(array.dtype()) });
    let sizes: Vec<String> = array.shape().iter().map(u64::to_string).collect();
    let shape = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = MAGIC.len() + 4;
    let len = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    writer.write_all(&[MAGIC, &[1, 0], &(len as u16).to_le_bytes()].concat())?;
    writeln!(writer, "{text:0$}", len - 1)?;
    if as_i64 {
        let mut values = array.values().as_slice::<i32>().iter();
        return values.try_for_each(|&value| writer.write_all(&i64::from(value).to_ne_bytes()));
    }
    writer.write_all(array.values().as_bytes())
}

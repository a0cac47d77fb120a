//! From the bytes of a stored array to row-major elements of a tensor's type.

use std::fmt;
use std::io::{self, Read};

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_graph::Array;
use ipusim_region::checked_len;
use ipusim_vertex::{DType, Element, Elements, Vector, f16, with_any_element};

use super::overflow::{Overflow, at_index};

/// The elements that are converted at a time: few enough to stay in the cache.
const CHUNK: usize = 1 << 14;

/// How a file stores one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    /// As a tensor does.
    Own(DType),
    F64,
    I64,
    U64,
    Bf16,
}

impl Encoding {
    pub fn all() -> impl Iterator<Item = Self> {
        DType::every().map(Self::Own).chain([Self::F64, Self::I64, Self::U64, Self::Bf16])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Own(dtype) => dtype.name(),
            Self::F64 => "f64",
            Self::I64 => "i64",
            Self::U64 => "u64",
            Self::Bf16 => "bf16",
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::Own(dtype) => dtype.size() as usize,
            Self::Bf16 => 2,
            _ => 8,
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::Bf16)
            || matches!(self, Self::Own(own) if own.on_host().is_float())
    }

    /// Appends the values of `bytes`, which are in the host's order.
    fn decode(self, bytes: &[u8], values: &mut Vec<f64>) {
        fn each<const N: usize>(
            bytes: &[u8],
            values: &mut Vec<f64>,
            value: impl Fn([u8; N]) -> f64,
        ) {
            values.extend(bytes.as_chunks().0.iter().map(|&bytes| value(bytes)));
        }
        match self {
            Self::F64 => each(bytes, values, f64::from_ne_bytes),
            Self::I64 => each(bytes, values, |x| i64::from_ne_bytes(x) as f64),
            Self::U64 => each(bytes, values, |x| u64::from_ne_bytes(x) as f64),
            Self::Bf16 => each(bytes, values, |x| {
                f32::from_bits(u32::from(u16::from_ne_bytes(x)) << 16).into()
            }),
            Self::Own(DType::F32) => each(bytes, values, |x| f32::from_ne_bytes(x).into()),
            Self::Own(DType::F16) => each(bytes, values, |x| f16::from_ne_bytes(x).into()),
            Self::Own(DType::I32) => each(bytes, values, |x| i32::from_ne_bytes(x).into()),
            Self::Own(DType::U32) => each(bytes, values, |x| u32::from_ne_bytes(x).into()),
            Self::Own(DType::I16) => each(bytes, values, |x| i16::from_ne_bytes(x).into()),
            Self::Own(DType::U16) => each(bytes, values, |x| u16::from_ne_bytes(x).into()),
            Self::Own(DType::I8) => each(bytes, values, |x| i8::from_ne_bytes(x).into()),
            Self::Own(DType::U8) => each(bytes, values, |[x]| x.into()),
            Self::Own(DType::Bool) => each(bytes, values, |[x]| (x != 0).into()),
            Self::Own(f8) => values.extend(Vector::from_bytes(f8, bytes).to_f64()),
        }
    }
}

pub(super) struct Header {
    pub encoding: Encoding,
    pub shape: Vec<u64>,
    pub is_big_endian: bool,
    pub is_fortran: bool,
}

/// An array whose header has been read, and whose values have not. It shows as its name and file.
pub struct StoredArray<'a> {
    header: Header,
    len: usize,
    reader: Box<dyn Read + 'a>,
    label: String,
}

impl<'a> StoredArray<'a> {
    /// `reader` is at the values, and holds `available` bytes.
    pub(super) fn new(
        header: Header,
        reader: Box<dyn Read + 'a>,
        available: u64,
        label: String,
    ) -> Result<Self> {
        let len =
            checked_len(&header.shape).map_err(|error| error.with_note(format!("in {label}")))?;
        let array = Self { header, len: len as usize, reader, label };
        if array.stored_bytes() > available {
            let (shape, needed) = (array.shape(), array.stored_bytes());
            return Err(diagnostic!(
                Syntax,
                "{array} is cut short: its shape {shape:?} takes {needed} bytes, but it has {available}"
            ));
        }
        Ok(array)
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[u64] {
        &self.header.shape
    }

    /// The stored type, if it is one that a tensor can have.
    pub fn dtype(&self) -> Option<DType> {
        if let Encoding::Own(dtype) = self.header.encoding { Some(dtype) } else { None }
    }

    pub(crate) fn is_float(&self) -> bool {
        self.header.encoding.is_float()
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        self.len as u64 * self.header.encoding.size() as u64
    }

    /// The values as `dtype`. Floats round to a float type, and may overflow; any other must fit.
    pub fn read(mut self, dtype: DType) -> Result<(Array, Option<Overflow>)> {
        let mut elements = self.allocate(dtype)?;
        let overflow = if self.dtype() == Some(dtype) && dtype != DType::Bool {
            self.fill(elements.as_vector_mut().into_bytes())?;
            None
        } else {
            with_any_element!(dtype, T => self.convert(elements.as_vector_mut().into_slice::<T>()))?
        };
        // An archive checks its checksum on reaching a member's end.
        self.reader.read(&mut [0]).map_err(|error| self.damaged(&error))?;
        if self.header.is_fortran && self.shape().len() > 1 && self.len > 0 {
            let columns = std::mem::replace(&mut elements, self.allocate(dtype)?);
            let shape: Vec<usize> = self.shape().iter().map(|&size| size as usize).collect();
            with_any_element!(dtype, T => {
                let rows = elements.as_vector_mut().into_slice::<T>();
                to_row_major(columns.as_vector().as_slice(), rows, &shape);
            });
        }
        Ok((Array::from_elements(self.shape(), elements)?, overflow))
    }

    /// The values, each as the nearest f64: for 64-bit types, which no tensor has.
    pub fn read_f64(mut self) -> Result<Vec<f64>> {
        let (encoding, mut bytes, mut values) = (self.header.encoding, Vec::new(), Vec::new());
        while values.len() < self.len {
            bytes.resize(CHUNK.min(self.len - values.len()) * encoding.size(), 0);
            self.fill(&mut bytes)?;
            encoding.decode(&bytes, &mut values);
        }
        self.reader.read(&mut [0]).map_err(|error| self.damaged(&error))?;
        if self.header.is_fortran && self.shape().len() > 1 && self.len > 0 {
            let shape = Vec::from_iter(self.shape().iter().map(|&size| size as usize));
            to_row_major(&values.clone(), &mut values, &shape);
        }
        Ok(values)
    }

    fn allocate(&self, dtype: DType) -> Result<Elements> {
        // A plain allocation that fails would end the process.
        let bytes = self.len * dtype.size() as usize;
        let mut trial = Vec::<u8>::new();
        if trial.try_reserve_exact(bytes).is_err() {
            return Err(diagnostic!(
                Limit,
                "{self} takes {bytes} bytes, more than the host can give"
            ));
        }
        drop(std::hint::black_box(trial));
        Ok(Elements::zeros(dtype, self.len))
    }

    /// Reads the next elements, in the host's byte order.
    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.reader.read_exact(bytes).map_err(|error| self.damaged(&error))?;
        if self.header.is_big_endian != cfg!(target_endian = "big") {
            bytes.chunks_exact_mut(self.header.encoding.size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    fn convert<T: Element>(&mut self, elements: &mut [T]) -> Result<Option<Overflow>> {
        let encoding = self.header.encoding;
        let (least, greatest) = T::DTYPE.limits();
        let fits = |value: f64| match T::DTYPE.on_host().is_float() {
            true => encoding.is_float() || (least..=greatest).contains(&value),
            false => T::from_f64(value).to_f64() == value,
        };
        let (mut bytes, mut values, mut overflow) = (Vec::new(), Vec::new(), None);
        for (chunk, elements) in elements.chunks_mut(CHUNK).enumerate() {
            bytes.resize(elements.len() * encoding.size(), 0);
            self.fill(&mut bytes)?;
            values.clear();
            encoding.decode(&bytes, &mut values);
            let place = |at| at_index(chunk * CHUNK + at, self.shape(), self.header.is_fortran);
            if let Some(at) = values.iter().position(|&value| !fits(value)) {
                let (value, place, dtype) = (values[at], place(at), T::DTYPE);
                let value =
                    if encoding.is_float() { format!("{value:?}") } else { value.to_string() };
                return Err(diagnostic!(
                    BadValue,
                    "{self} holds {value}{place}, which does not fit {dtype}"
                ));
            }
            overflow = overflow.or_else(|| Overflow::find_placed(&values, T::DTYPE, place));
            elements.iter_mut().zip(&values).for_each(|(to, &value)| *to = T::from_f64(value));
        }
        Ok(overflow)
    }

    fn damaged(&self, error: &io::Error) -> Diagnostic {
        match error.raw_os_error() {
            Some(_) => diagnostic!(Io, "cannot read {self}: {error}"),
            None => diagnostic!(Syntax, "{self} is damaged or cut short: {error}"),
        }
    }
}

impl fmt::Display for StoredArray<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

/// Halves the longest side of the box until it is small, so that both orders stay in the cache.
fn to_row_major<T: Copy>(columns: &[T], rows: &mut [T], shape: &[usize]) {
    /// The size of a side, and its strides in `columns` and in `rows`.
    type Side = [usize; 3];

    fn copy_box<T: Copy>(from: &[T], to: &mut [T], sides: &mut [Side]) {
        let longest = (0..sides.len()).max_by_key(|&dim| sides[dim][0]).unwrap_or(0);
        let [size, from_stride, to_stride] = sides[longest];
        if sides.iter().map(|side| side[0]).product::<usize>() <= CHUNK {
            return copy_all(from, to, sides);
        }
        let half = size / 2;
        sides[longest][0] = half;
        copy_box(from, to, sides);
        sides[longest][0] = size - half;
        copy_box(&from[half * from_stride..], &mut to[half * to_stride..], sides);
        sides[longest][0] = size;
    }

    fn copy_all<T: Copy>(from: &[T], to: &mut [T], sides: &[Side]) {
        let [size, from_stride, to_stride] = sides[0];
        for index in 0..size {
            match &sides[1..] {
                [] => to[index * to_stride] = from[index * from_stride],
                inner => {
                    copy_all(&from[index * from_stride..], &mut to[index * to_stride..], inner)
                }
            }
        }
    }

    let side =
        |dim: usize| [shape[dim], shape[..dim].iter().product(), shape[dim + 1..].iter().product()];
    copy_box(columns, rows, &mut Vec::from_iter((0..shape.len()).map(side)));
}

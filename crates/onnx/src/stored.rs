//! A `TensorProto` that has passed its checks. Large values stay on disk until they are needed.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ipusim_diagnostic::{Result, cannot, diagnostic};
use ipusim_region::checked_len;
use ipusim_vertex::{DType, Elements};

use crate::mapped::{LFS_POINTER, Mapped, lfs_pointer, open_plain};
use crate::proto::TensorProto;
use crate::types::{Type, Word};

/// Values of up to this many bytes are copied while the file is parsed.
const MOST_BYTES_KEPT: usize = 1024;

#[derive(Clone, Debug)]
pub struct Stored {
    pub ty: Type,
    pub shape: Vec<u64>,
    place: Place,
}

/// Where the little-endian elements are.
#[derive(Clone, Debug)]
enum Place {
    Memory(Arc<[u8]>),
    File(Arc<PathBuf>, u64),
}

impl Stored {
    /// `file` is the one that `proto` was parsed from.
    pub fn new(proto: TensorProto, file: &Mapped) -> Result<Self> {
        let ty = Type::from_code(proto.data_type.into())?;
        let shape = sizes(&proto.dims)?;
        let needed = checked_len(&shape)? * ty.size();
        if proto.segment.is_some() {
            return Err(diagnostic!(Unsupported, "tensors in segments are not supported"));
        }
        let raw = &proto.raw_data;
        let (place, given) = match file.offset_of(raw).filter(|_| raw.len() > MOST_BYTES_KEPT) {
            _ if proto.data_location == TensorProto::EXTERNAL => {
                external(&proto, &file.path, needed)?
            }
            Some(offset) => (Place::File(file.path.clone(), offset), raw.len() as u64),
            None => {
                let bytes = if raw.is_empty() { typed_fields(&proto, ty) } else { raw[..].into() };
                (Place::Memory(bytes.clone()), bytes.len() as u64)
            }
        };
        if given != needed {
            return Err(diagnostic!(
                Syntax,
                "{ty} {shape:?} takes {needed} bytes, but it has {given}"
            ));
        }
        Ok(Self { ty, shape, place })
    }

    pub fn len(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The values, if `dtype` is their own type.
    pub fn elements(&self, dtype: DType) -> Result<Elements> {
        self.part(dtype, 0..self.len())
    }

    /// The same, at some row-major indices.
    pub fn part(&self, dtype: DType, indices: Range<u64>) -> Result<Elements> {
        assert_eq!(self.ty, Type::Own(dtype));
        let mut elements = Elements::zeros(dtype, (indices.end - indices.start) as usize);
        let bytes = elements.as_vector_mut().into_bytes();
        self.read(indices.start, bytes)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = (*byte != 0).into());
        }
        Ok(elements)
    }

    pub fn words(&self) -> Result<Vec<Word>> {
        if let Type::Own(dtype) = self.ty {
            let numbers = self.elements(dtype)?.as_vector().to_f64();
            return Ok(numbers.into_iter().map(|number| self.ty.word(number)).collect());
        }
        let mut words = vec![[0; 8]; self.len() as usize];
        self.read(0, words.as_flattened_mut())?;
        Ok(words.into_iter().map(|bytes| Word(i64::from_ne_bytes(bytes))).collect())
    }

    /// Reads elements from `first` on, in the host's byte order.
    fn read(&self, first: u64, bytes: &mut [u8]) -> Result<()> {
        let skipped = first * self.ty.size();
        match &self.place {
            Place::Memory(kept) => bytes.copy_from_slice(&kept[skipped as usize..][..bytes.len()]),
            Place::File(path, offset) => {
                let read = open_plain(path).and_then(|mut file| {
                    file.seek(SeekFrom::Start(offset + skipped))?;
                    file.read_exact(bytes)
                });
                read.map_err(|error| cannot("read", path, error))?;
            }
        }
        if cfg!(target_endian = "big") {
            bytes.chunks_exact_mut(self.ty.size() as usize).for_each(<[u8]>::reverse);
        }
        Ok(())
    }
}

/// A shape, from numbers that may be negative.
pub fn sizes(dims: &[i64]) -> Result<Vec<u64>> {
    let sizes = dims.iter().map(|&dim| u64::try_from(dim)).collect::<Result<_, _>>();
    sizes.map_err(|_| diagnostic!(BadShape, "{dims:?} has a negative size"))
}

/// The bytes of values that are listed as numbers. A narrow type has the low bytes of each.
fn typed_fields(proto: &TensorProto, ty: Type) -> Arc<[u8]> {
    fn low<const N: usize>(numbers: impl Iterator<Item = [u8; N]>, ty: Type) -> Arc<[u8]> {
        let mut bytes = Vec::with_capacity(numbers.size_hint().0 * ty.size() as usize);
        numbers.for_each(|number| bytes.extend_from_slice(&number[..ty.size() as usize]));
        bytes.into()
    }
    match ty {
        Type::F32 => low(proto.float_data.iter().map(|x| x.to_le_bytes()), ty),
        Type::F64 => low(proto.double_data.iter().map(|x| x.to_le_bytes()), ty),
        Type::I64 => low(proto.int64_data.iter().map(|x| x.to_le_bytes()), ty),
        Type::U32 => low(proto.uint64_data.iter().map(|x| x.to_le_bytes()), ty),
        _ => low(proto.int32_data.iter().map(|x| x.to_le_bytes()), ty),
    }
}

/// The place and the length of values that are in a file beside `model`.
fn external(proto: &TensorProto, model: &Path, needed: u64) -> Result<(Place, u64)> {
    // Of two entries with one key, ONNX's own reader takes the later.
    let entry = |key: &str| proto.external_data.iter().rfind(|entry| entry.key == key);
    let number = |key: &str, default: u64| {
        entry(key).map_or(Ok(default), |entry| {
            let text = &entry.value;
            text.parse()
                .map_err(|_| diagnostic!(Syntax, "its external data has the {key} `{text}`"))
        })
    };
    let location = entry("location")
        .ok_or_else(|| diagnostic!(Syntax, "its external data has no location"))?;
    let (offset, len) = (number("offset", 0)?, number("length", needed)?);
    let path = beside(model, &location.value)?;

    let mut start = Vec::new();
    let available = open_plain(&path).and_then(|file| {
        (&file).take(LFS_POINTER.len() as u64).read_to_end(&mut start)?;
        Ok(file.metadata()?.len())
    });
    let available = available.map_err(|error| cannot("read", &path, error))?;
    if start == LFS_POINTER {
        return Err(lfs_pointer(&path));
    }
    if offset.saturating_add(len) > available {
        let path = path.display();
        return Err(diagnostic!(
            Syntax,
            "`{path}` is truncated: it has {available} bytes, but {len} are wanted from byte {offset}"
        ));
    }
    Ok((Place::File(Arc::new(path), offset), len))
}

/// The file at `location`, unless its name or a link leads out of the model's folder. A model that
/// is itself a link, as in Hugging Face's cache, has the folder of its target too.
fn beside(model: &Path, location: &str) -> Result<PathBuf> {
    let outside = || {
        diagnostic!(BadValue, "its external data `{location}` is outside the model's folder")
            .with_help("external data is read only from that folder and those below it")
    };
    let depth = Path::new(location).components().try_fold(0usize, |depth, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    });
    depth.ok_or_else(outside)?;
    let path = model.with_file_name(location);
    let is_inside = || -> io::Result<bool> {
        let (real, real_model) = (path.canonicalize()?, model.canonicalize()?);
        let folder = model.with_file_name(".").canonicalize()?;
        Ok(real.starts_with(folder) || real_model.parent().is_some_and(|x| real.starts_with(x)))
    };
    match is_inside() {
        Ok(true) => Ok(path),
        Ok(false) => Err(outside()),
        Err(error) => Err(cannot("read", &path, error)
            .with_help("the model keeps its weights there: copy that file along with it")),
    }
}

//! The types of a model's values, and how the host holds one element.

use std::fmt;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::{DType, Element, f8_143, f8_152, f16};

/// ONNX's element types, in the order of their codes from 1.
const NAMES: &str = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 \
    uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz \
    uint4 int4 float4e2m1 float8e8m0 uint2 int2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// One that the device has. Half precision turns f32 into f16.
    Own(DType),
    /// f32 whatever the precision: the model's inputs and outputs, and sums of squares.
    Single,
    /// Runs as i32.
    I64,
    /// Only for constants that are folded away.
    F64,
}

/// One element on the host: the bits of an f64 if its type is a float, else of an i64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Word(pub i64);

impl Word {
    /// A constant that is past its type's range, which is an error only where it is used. As an
    /// integer it is too large for the device, and as a float it is a NaN that no arithmetic makes.
    pub const SPOILT: Self = Self(0x7ff4_5f01_17ed_0001);

    pub fn of_float(value: f64) -> Self {
        Self(value.to_bits() as i64)
    }

    pub fn float(self) -> f64 {
        f64::from_bits(self.0 as u64)
    }
}

impl Type {
    pub const F32: Self = Self::Own(DType::F32);
    pub const F16: Self = Self::Own(DType::F16);
    pub const I32: Self = Self::Own(DType::I32);
    pub const U32: Self = Self::Own(DType::U32);
    pub const BOOL: Self = Self::Own(DType::Bool);

    pub fn from_code(code: i64) -> Result<Self> {
        Ok(match code {
            1 => Self::F32,
            2 => Self::Own(DType::U8),
            3 => Self::Own(DType::I8),
            4 => Self::Own(DType::U16),
            5 => Self::Own(DType::I16),
            6 => Self::I32,
            7 => Self::I64,
            9 => Self::BOOL,
            10 => Self::F16,
            11 => Self::F64,
            12 => Self::U32,
            18 => Self::Own(DType::F8_143),
            20 => Self::Own(DType::F8_152),
            ..=0 => return Err(diagnostic!(BadType, "the element type is undefined")),
            _ => {
                let name = NAMES.split(' ').nth(code as usize - 1);
                let name = name.map_or_else(|| format!("number {code}"), str::to_owned);
                return Err(diagnostic!(Unsupported, "the type {name} is not supported"));
            }
        })
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Single | Self::F64) || self.is_f8()
    }

    /// Whether an input or a weight of it can be differentiated.
    pub fn has_gradient(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Single)
    }

    /// The device stores, moves and casts these, but does no arithmetic on them.
    pub fn is_f8(self) -> bool {
        matches!(self, Self::Own(dtype) if dtype.is_f8())
    }

    /// Bytes in one element of a file.
    pub fn size(self) -> u64 {
        match self {
            Self::Own(dtype) => dtype.size(),
            Self::Single => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The type that holds it on the device.
    pub fn on_device(self, half: bool) -> Result<DType> {
        match self {
            Self::F32 if half => Ok(DType::F16),
            Self::Own(dtype) => Ok(dtype),
            Self::Single => Ok(DType::F32),
            Self::I64 => Ok(DType::I32),
            Self::F64 => Err(diagnostic!(Unsupported, "the type double is not supported")
                .with_help("the device has no 64-bit floats: export the model in float32")),
        }
    }

    /// The nearest float, or the integer towards zero.
    pub fn word(self, value: f64) -> Word {
        match self {
            Self::F64 => Word::of_float(value),
            Self::F32 | Self::Single => Word::of_float(f64::from(value as f32)),
            Self::F16 => Word::of_float(<f16 as Element>::from_f64(value).to_f64()),
            Self::Own(DType::F8_143) => Word::of_float(f8_143::from_f64(value).into()),
            Self::Own(DType::F8_152) => Word::of_float(f8_152::from_f64(value).into()),
            Self::BOOL => Word((value != 0.0).into()),
            Self::I64 => Word(value as i64),
            Self::Own(dtype) => Word(value.clamp(dtype.limits().0, dtype.limits().1) as i64),
        }
    }

    pub fn number(self, word: Word) -> f64 {
        if self.is_float() { word.float() } else { word.0 as f64 }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Own(dtype) => dtype.name(),
            Self::Single => "f32",
            Self::I64 => "i64",
            Self::F64 => "f64",
        })
    }
}

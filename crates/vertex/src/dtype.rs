//! The types that a tensor's elements can have.

use std::fmt;

use half::f16;

use crate::{Element, with_element};

/// The type of an element, known at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
#[non_exhaustive]
pub enum DType {
    /// IEEE binary32.
    F32,
    /// IEEE binary16.
    F16,
    /// Signed, 32 bits.
    I32,
    /// Unsigned, 32 bits.
    U32,
    /// Signed, 16 bits.
    I16,
    /// Unsigned, 16 bits.
    U16,
    /// Signed, 8 bits.
    I8,
    /// Unsigned, 8 bits.
    U8,
    /// One byte, 0 or 1.
    Bool,
}

impl DType {
    /// Every type.
    pub const ALL: &[Self] = &[
        Self::F32,
        Self::F16,
        Self::I32,
        Self::U32,
        Self::I16,
        Self::U16,
        Self::I8,
        Self::U8,
        Self::Bool,
    ];

    /// The name that files and results use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::Bool => "bool",
        }
    }

    /// The type with this name or Poplar's name for it, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "float" => Some(Self::F32),
            "half" => Some(Self::F16),
            "int" => Some(Self::I32),
            "unsigned" => Some(Self::U32),
            name => Self::ALL.iter().copied().find(|dtype| dtype.name() == name),
        }
    }

    /// Bytes in one element.
    pub const fn size(self) -> u64 {
        match self {
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::I16 | Self::U16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    /// Elements in the tile's 64-bit data path.
    pub const fn vector_width(self) -> u64 {
        8 / self.size()
    }

    /// Whether it is `f32` or `f16`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16)
    }

    /// The least and greatest finite values.
    pub fn limits(self) -> (f64, f64) {
        match self {
            Self::F32 => (f32::MIN.into(), f32::MAX.into()),
            Self::F16 => (f16::MIN.into(), f16::MAX.into()),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::U32 => (0.0, u32::MAX.into()),
            Self::I16 => (i16::MIN.into(), i16::MAX.into()),
            Self::U16 => (0.0, u16::MAX.into()),
            Self::I8 => (i8::MIN.into(), i8::MAX.into()),
            Self::U8 => (0.0, u8::MAX.into()),
            Self::Bool => (0.0, 1.0),
        }
    }

    /// Whether `value` can be stored: floats round anything, other types need a whole number
    /// in their range.
    #[doc(hidden)]
    pub fn accepts(self, value: f64) -> bool {
        let (least, greatest) = self.limits();
        self.is_float() || (value.fract() == 0.0 && (least..=greatest).contains(&value))
    }

    /// Whether `value` is finite, and rounds to an infinity in this type.
    #[doc(hidden)]
    pub fn is_overflowed_by(self, value: f64) -> bool {
        // One that is a little past the greatest rounds down to it.
        value.is_finite()
            && value.abs() > self.limits().1
            && with_element!(self, T => <T as Element>::from_f64(value).to_f64().is_infinite())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates `$body` with `$T` standing for the Rust type of a [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@each $dtype, $T, $body, F32 f32, F16 $crate::f16, I32 i32, U32 u32,
            I16 i16, U16 u16, I8 i8, U8 u8, Bool bool)
    };
    (@each $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns, reason = "outside this crate the enum may grow")]
            _ => unreachable!("every type is listed"),
        }
    };
}

//! The types that a tensor's elements can have.

use std::fmt;

use half::f16;

use crate::{Element, with_any_element};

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
    /// An 8-bit float with 4 bits of exponent: [`f8_143`](crate::f8_143).
    #[allow(non_camel_case_types, reason = "the digits are those of its three parts")]
    F8_143,
    /// An 8-bit float with 5 bits of exponent: [`f8_152`](crate::f8_152).
    #[allow(non_camel_case_types, reason = "as above")]
    F8_152,
}

impl DType {
    /// Every type but those of [`DType::F8`].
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

    /// The 8-bit floats, which are only stored, cast and multiplied.
    pub const F8: &[Self] = &[Self::F8_143, Self::F8_152];

    /// Every type, of either list.
    pub fn every() -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().chain(Self::F8).copied()
    }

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
            Self::F8_143 => "f8_143",
            Self::F8_152 => "f8_152",
        }
    }

    /// The type with this name or Poplar's name for it, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "float" => Some(Self::F32),
            "half" => Some(Self::F16),
            "int" => Some(Self::I32),
            "unsigned" => Some(Self::U32),
            name => Self::every().find(|dtype| dtype.name() == name),
        }
    }

    /// Bytes in one element.
    pub const fn size(self) -> u64 {
        match self {
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::I16 | Self::U16 => 2,
            Self::I8 | Self::U8 | Self::Bool | Self::F8_143 | Self::F8_152 => 1,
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

    /// Whether it is an 8-bit float.
    pub const fn is_f8(self) -> bool {
        matches!(self, Self::F8_143 | Self::F8_152)
    }

    /// The type in which the host gives and gets a tensor's values: `f32` for an 8-bit float.
    pub const fn on_host(self) -> Self {
        if self.is_f8() { Self::F32 } else { self }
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
            Self::F8_143 => (-240.0, 240.0),
            Self::F8_152 => (-57344.0, 57344.0),
        }
    }

    /// Whether `value` can be stored: floats round anything, other types need a whole number
    /// in their range.
    #[doc(hidden)]
    pub fn accepts(self, value: f64) -> bool {
        let (least, greatest) = self.limits();
        self.on_host().is_float() || (value.fract() == 0.0 && (least..=greatest).contains(&value))
    }

    /// Whether `value` is finite, and rounds to an infinity or a NaN in this type.
    #[doc(hidden)]
    pub fn is_overflowed_by(self, value: f64) -> bool {
        // One that is a little past the greatest rounds down to it.
        value.is_finite()
            && value.abs() > self.limits().1
            && with_any_element!(self, T => !<T as Element>::from_f64(value).to_f64().is_finite())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates `$body` with `$T` standing for the Rust type of one of [`DType::ALL`].
///
/// # Panics
/// For an 8-bit float.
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
            other => panic!("this code takes no {other}"),
        }
    };
}

/// As [`with_element!`], for 8-bit floats too.
#[doc(hidden)]
#[macro_export]
macro_rules! with_any_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@each $dtype, $T, $body, F32 f32, F16 $crate::f16, I32 i32, U32 u32,
            I16 i16, U16 u16, I8 i8, U8 u8, Bool bool, F8_143 $crate::f8_143, F8_152 $crate::f8_152)
    };
}

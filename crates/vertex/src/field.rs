//! The fields that a codelet declares.

use std::borrow::Cow;

use crate::DType;

/// The place of a field in its codelet's signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FieldId(pub u16);

/// Declares a [`FieldId`] constant for each field of a signature, in order.
#[macro_export]
macro_rules! field_ids {
    ($vis:vis $($name:ident),+ $(,)?) => {
        $crate::field_ids!(@from 0, $vis $($name)+);
    };
    (@from $index:expr, $vis:vis $name:ident $($rest:ident)*) => {
        #[doc = concat!("The field `", stringify!($name), "`.")]
        $vis const $name: $crate::FieldId = $crate::FieldId($index);
        $crate::field_ids!(@from $index + 1, $vis $($rest)*);
    };
    (@from $index:expr, $vis:vis) => {};
}

/// What a vertex does with a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    /// Reads tensor elements.
    Input,
    /// Writes every one of some tensor elements, and reads none.
    Output,
    /// Reads and writes tensor elements.
    InOut,
    /// Reads numbers that are fixed when the graph is built.
    State,
}

impl Role {
    /// Whether tensor elements are read.
    pub fn reads(self) -> bool {
        matches!(self, Self::Input | Self::InOut)
    }

    /// Whether tensor elements are written.
    pub fn writes(self) -> bool {
        matches!(self, Self::Output | Self::InOut)
    }
}

/// How much a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Form {
    /// One element, or one number of state.
    Scalar,
    /// One run of elements, or a table of state.
    Vector,
    /// Any number of runs of elements.
    List,
}

/// One field of a codelet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Field {
    /// The name that a graph connects it by.
    pub name: Cow<'static, str>,
    /// What the vertex does with it.
    pub role: Role,
    /// How much it holds.
    pub form: Form,
    /// The type of its elements, or `None` if any will do.
    pub dtype: Option<DType>,
    /// Each run starts at a multiple of this many bytes; other data is moved first.
    pub align: u32,
    /// Whether it may be left unconnected, and so hold nothing.
    pub optional: bool,
    /// The value of scalar state that is not given.
    pub default: Option<f64>,
    /// One line for the codelet's description.
    pub doc: Cow<'static, str>,
    /// What a tile keeps for each run, or for each number of state.
    #[doc(hidden)]
    pub item_bytes: u8,
    /// Whether its runs must lie in the interleaved region of a tile's memory.
    #[doc(hidden)]
    pub is_interleaved: bool,
    /// Whether several workers may write one of its elements.
    #[doc(hidden)]
    pub is_volatile: bool,
    /// Whether the codelet takes each two u32 as one 64-bit integer, the low word first.
    #[doc(hidden)]
    pub is_paired: bool,
    /// Whether it takes either 8-bit float, though `dtype` names one.
    #[doc(hidden)]
    pub takes_either_f8: bool,
}

impl Field {
    /// A field of one run, or of one number if it is state. A `dtype` of `None` takes any type.
    pub fn new(name: impl Into<Cow<'static, str>>, role: Role, dtype: Option<DType>) -> Self {
        Self {
            name: name.into(),
            role,
            form: if role == Role::State { Form::Scalar } else { Form::Vector },
            dtype,
            align: dtype.map_or(1, |dtype| dtype.size() as u32),
            optional: false,
            default: None,
            doc: Cow::Borrowed(""),
            // A word: a number, a pointer, or a pointer with a short count.
            item_bytes: 4,
            is_interleaved: false,
            is_volatile: false,
            is_paired: false,
            takes_either_f8: false,
        }
    }

    /// A run of elements to read.
    pub fn input(name: impl Into<Cow<'static, str>>, dtype: DType) -> Self {
        Self::new(name, Role::Input, Some(dtype))
    }

    /// A run of elements to write.
    pub fn output(name: impl Into<Cow<'static, str>>, dtype: DType) -> Self {
        Self::new(name, Role::Output, Some(dtype))
    }

    /// A run of elements to read and write.
    pub fn in_out(name: impl Into<Cow<'static, str>>, dtype: DType) -> Self {
        Self::new(name, Role::InOut, Some(dtype))
    }

    /// A number that is fixed when the graph is built.
    pub fn state(name: impl Into<Cow<'static, str>>, dtype: DType) -> Self {
        Self::new(name, Role::State, Some(dtype))
    }

    /// Makes it a list of runs, or for state a table of numbers.
    #[must_use]
    pub fn list(self) -> Self {
        Self { form: if self.role == Role::State { Form::Vector } else { Form::List }, ..self }
    }

    /// Makes it one element.
    #[must_use]
    pub fn scalar(self) -> Self {
        Self { form: Form::Scalar, ..self }
    }

    /// Asks for each run to start at a multiple of `bytes`, a power of two.
    #[must_use]
    pub fn aligned(self, bytes: u32) -> Self {
        Self { align: self.align.max(bytes), ..self }
    }

    /// Lets it be left unconnected.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Gives scalar state a default.
    #[must_use]
    pub fn or(self, default: f64) -> Self {
        Self { default: Some(default), ..self }
    }

    /// Describes it in one line.
    #[must_use]
    pub fn doc(self, doc: impl Into<Cow<'static, str>>) -> Self {
        Self { doc: doc.into(), ..self }
    }

    /// The word that state holds when it is not given.
    #[doc(hidden)]
    pub fn default_word(&self) -> Option<u32> {
        use crate::Element;
        let (dtype, default) = self.dtype.zip(self.default)?;
        Some(crate::with_any_element!(dtype, T => T::from_f64(default).to_word()))
    }
}

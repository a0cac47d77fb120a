//! Parameter structs that describe themselves.
//!
//! [`params!`] declares a struct together with the [`Key`]s that a graph file gives it by. A file's
//! reader checks a step against those keys, and hands back a [`Value`] of the same form.

use ipusim_graph::{Index, Request, Tensor};
use ipusim_vertex::DType;

use crate::{Out, Scale};

/// The form of a parameter.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// `true` or `false`.
    Bool,
    /// A whole number.
    Int,
    /// A whole number that is not negative.
    Count,
    /// Any number. A boolean counts as 0 or 1.
    Number,
    /// Text that is taken as it stands.
    Text,
    /// One of these words, in any letter case.
    Choice(&'static [&'static str]),
    /// An element type.
    Type,
    /// A view.
    Tensor,
    /// A view, or the name of a tensor to create.
    Out,
    /// A number, or a view.
    Scale,
    /// A whole number, or a view.
    Index,
    /// Items of one kind: this many, or any number. A lone item stands for a list of one.
    List(&'static Kind, Option<usize>),
    /// Named parameters.
    Table(&'static [Key]),
}

/// One named parameter.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// Its name in a graph file.
    pub name: &'static str,
    /// Its form.
    pub kind: Kind,
    /// Whether a graph file must give it.
    pub required: bool,
    /// What it means, with its default if it has one.
    pub doc: &'static str,
}

/// A parameter that has been read, in the form of its [`Kind`].
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each is the value of the `Kind` of its name")]
pub enum Value {
    Bool(bool),
    Int(i64),
    Count(u64),
    Number(f64),
    Text(String),
    /// The place of the word among the choices.
    Choice(usize),
    Type(DType),
    Tensor(Tensor),
    Out(Out),
    Scale(Scale),
    Index(Index),
    List(Vec<Value>),
    /// One entry for each key.
    Table(Vec<Option<Value>>),
}

/// A type that a graph file can give.
pub trait Param: Sized {
    /// Its form.
    #[doc(hidden)]
    const KIND: Kind;

    /// The parameter, if `value` has its form.
    #[doc(hidden)]
    fn from_value(value: Value) -> Option<Self>;

    /// Adds it to a request, so that no other value of its type adds the same.
    #[doc(hidden)]
    fn add_to_request(&self, request: &mut Request);

    /// The same, with what `replace` gives for each view. It `updates` what it writes, or else
    /// overwrites that.
    #[doc(hidden)]
    fn with_views(&self, updates: bool, replace: Replace) -> Self;

    /// Whether it is the value `true`.
    #[doc(hidden)]
    fn is_true(&self) -> bool {
        false
    }
}

/// What an op does to a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Read,
    Written,
    Updated,
}

pub type Replace<'a> = &'a mut dyn FnMut(&Tensor, Usage) -> Tensor;

impl Kind {
    /// A file must name its results even where a Rust caller need not.
    pub(crate) const fn is_out(&self) -> bool {
        matches!(self, Self::Out | Self::List(Self::Out, _))
    }
}

macro_rules! plain_params {
    ($($type:ty => $kind:ident, |$value:ident, $request:ident| $add:expr $(, { $($more:tt)* })?;)+) => {$(
        impl Param for $type {
            const KIND: Kind = Kind::$kind;

            fn from_value(value: Value) -> Option<Self> {
                if let Value::$kind(value) = value { Some(value) } else { None }
            }

            fn add_to_request(&self, $request: &mut Request) {
                let $value = self;
                $add
            }

            plain_params!(@views $($($more)*)?);
        }
    )+};
    (@views) => {
        fn with_views(&self, _: bool, _: Replace) -> Self {
            self.to_owned()
        }
    };
    (@views $($own:tt)+) => { $($own)+ };
}

plain_params! {
    bool => Bool, |flag, request| request.parameters.push((*flag).into()), {
        plain_params!(@views);

        fn is_true(&self) -> bool {
            *self
        }
    };
    i64 => Int, |number, request| request.parameters.extend(number.to_le_bytes());
    u64 => Count, |number, request| request.parameters.extend(number.to_le_bytes());
    f64 => Number, |number, request| request.parameters.extend(number.to_le_bytes());
    DType => Type, |dtype, request| request.parameters.push(*dtype as u8);
    Tensor => Tensor, |tensor, request| request.operands.push(tensor.clone()), {
        fn with_views(&self, _: bool, replace: Replace) -> Self {
            replace(self, Usage::Read)
        }
    };
    String => Text, |text, request| {
        (text.len() as u64).add_to_request(request);
        request.parameters.extend(text.bytes())
    };
    Out => Out, |out, request| {
        out.existing().cloned().add_to_request(request);
        let name = if let Out::New(name) = out { name.clone() } else { None };
        name.is_some().add_to_request(request);
        request.names.extend(name)
    }, {
        fn with_views(&self, updates: bool, replace: Replace) -> Self {
            let usage = if updates { Usage::Updated } else { Usage::Written };
            self.existing().map_or_else(|| self.clone(), |out| replace(out, usage).into())
        }
    };
    Scale => Scale, |scale, request| match scale {
        Scale::Number(number) => Some(f64::from(*number)).add_to_request(request),
        Scale::Tensor(tensor) => {
            false.add_to_request(request);
            tensor.add_to_request(request)
        }
    }, {
        fn with_views(&self, _: bool, replace: Replace) -> Self {
            match self {
                Scale::Number(_) => self.clone(),
                Scale::Tensor(tensor) => Scale::Tensor(replace(tensor, Usage::Read)),
            }
        }
    };
    Index => Index, |index, request| {
        index.tensor().cloned().add_to_request(request);
        if let Index::Fixed(number) = index { number.add_to_request(request) }
    }, {
        fn with_views(&self, _: bool, replace: Replace) -> Self {
            self.tensor().map_or_else(|| self.clone(), |x| Index::Tensor(replace(x, Usage::Read)))
        }
    };
}

impl<T: Param> Param for Option<T> {
    const KIND: Kind = T::KIND;

    fn from_value(value: Value) -> Option<Self> {
        T::from_value(value).map(Some)
    }

    fn add_to_request(&self, request: &mut Request) {
        self.is_some().add_to_request(request);
        self.iter().for_each(|item| item.add_to_request(request));
    }

    fn with_views(&self, updates: bool, replace: Replace) -> Self {
        self.as_ref().map(|item| item.with_views(updates, replace))
    }
}

impl<T: Param> Param for Vec<T> {
    const KIND: Kind = Kind::List(&T::KIND, None);

    fn from_value(value: Value) -> Option<Self> {
        let Value::List(items) = value else { return None };
        items.into_iter().map(T::from_value).collect()
    }

    fn add_to_request(&self, request: &mut Request) {
        (self.len() as u64).add_to_request(request);
        self.iter().for_each(|item| item.add_to_request(request));
    }

    fn with_views(&self, updates: bool, replace: Replace) -> Self {
        self.iter().map(|item| item.with_views(updates, replace)).collect()
    }
}

impl<T: Param, const N: usize> Param for [T; N] {
    const KIND: Kind = Kind::List(&T::KIND, Some(N));

    fn from_value(value: Value) -> Option<Self> {
        Vec::from_value(value)?.try_into().ok()
    }

    fn add_to_request(&self, request: &mut Request) {
        self.iter().for_each(|item| item.add_to_request(request));
    }

    fn with_views(&self, updates: bool, replace: Replace) -> Self {
        self.each_ref().map(|item| item.with_views(updates, replace))
    }
}

/// Declares a parameter struct, its keys, a `new` that takes the fields before `optional`, and a
/// setter for each of the others. `field as "key"` gives a field another name in files.
macro_rules! params {
    (
        $(#[doc = $doc:literal])+
        pub struct $name:ident {
            $($(#[doc = $need_doc:literal])+ $need:ident $(as $need_key:literal)?: $need_type:ty,)*
        }
        optional {
            $($(#[doc = $may_doc:literal])+ $may:ident $(as $may_key:literal)?: $may_type:ty = $default:expr,)*
        }
    ) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $need_doc])+ pub $need: $need_type,)*
            $($(#[doc = $may_doc])+ pub $may: $may_type,)*
        }

        #[allow(clippy::new_without_default, reason = "most of these structs have needed fields")]
        impl $name {
            /// Takes what has no default.
            pub fn new($($need: impl Into<$need_type>),*) -> Self {
                Self { $($need: $need.into(),)* $($may: $default,)* }
            }

            $($(#[doc = $may_doc])+
            #[must_use]
            pub fn $may(mut self, $may: impl Into<$may_type>) -> Self {
                self.$may = $may.into();
                self
            })*
        }

        impl $crate::op::Described for $name {
            const DOC: &'static str = concat!($($doc),+).trim_ascii();
            const KEYS: &'static [$crate::Key] = &[
                $($crate::Key {
                    name: $crate::params::params!(@key $need $($need_key)?),
                    kind: <$need_type as $crate::Param>::KIND,
                    required: true,
                    doc: concat!($($need_doc),+).trim_ascii(),
                },)*
                $($crate::Key {
                    name: $crate::params::params!(@key $may $($may_key)?),
                    kind: <$may_type as $crate::Param>::KIND,
                    required: <$may_type as $crate::Param>::KIND.is_out(),
                    doc: concat!($($may_doc),+).trim_ascii(),
                },)*
            ];
        }

        impl $crate::Param for $name {
            const KIND: $crate::Kind = $crate::Kind::Table(<Self as $crate::op::Described>::KEYS);

            fn from_value(value: $crate::Value) -> Option<Self> {
                let $crate::Value::Table(entries) = value else { return None };
                let mut entries = entries.into_iter();
                Some(Self {
                    $($need: $crate::Param::from_value(entries.next()??)?,)*
                    $($may: match entries.next()? {
                        Some(value) => $crate::Param::from_value(value)?,
                        None => $default,
                    },)*
                })
            }

            fn add_to_request(&self, request: &mut ipusim_graph::Request) {
                $($crate::Param::add_to_request(&self.$need, request);)*
                $($crate::Param::add_to_request(&self.$may, request);)*
            }

            /// An `out` that must exist is updated, and so is any if the key `update` is set.
            fn with_views(&self, _: bool, replace: $crate::params::Replace) -> Self {
                let flags = [$((stringify!($may), $crate::Param::is_true(&self.$may))),*];
                #[allow(unused_variables, reason = "some ops have no optional keys")]
                let updates = flags.contains(&("update", true));
                Self {
                    $($need: $crate::Param::with_views(&self.$need, true, replace),)*
                    $($may: $crate::Param::with_views(&self.$may, updates, replace),)*
                }
            }
        }
    };
    (@key $field:ident) => { stringify!($field) };
    (@key $field:ident $key:literal) => { $key };
}

/// Lets a file give an enum by one word for each variant.
macro_rules! choice_param {
    ($type:ty { $($word:literal => $variant:ident),+ $(,)? }) => {
        impl $crate::Param for $type {
            const KIND: $crate::Kind = $crate::Kind::Choice(&[$($word),+]);

            fn from_value(value: $crate::Value) -> Option<Self> {
                let $crate::Value::Choice(index) = value else { return None };
                [$(Self::$variant),+].into_iter().nth(index)
            }

            fn add_to_request(&self, request: &mut ipusim_graph::Request) {
                request.parameters.push(*self as u8);
            }

            fn with_views(&self, _: bool, _: $crate::params::Replace) -> Self {
                *self
            }
        }
    };
}

pub(crate) use {choice_param, params};

choice_param!(ipusim_codelets::reduce::Operation {
    "add" => Add, "square_add" => SquareAdd, "log_add" => LogAdd, "mul" => Mul, "min" => Min,
    "max" => Max, "logical_and" => LogicalAnd, "logical_or" => LogicalOr,
});

//! `codelet!`, and the functions that its expansion calls.

use std::path::Path;
use std::sync::Arc;

use crate::{Codelet, DType, Family, Field, FieldType, Kind, Signature};

/// A struct that [`codelet!`](crate::codelet) declared.
pub trait Declared {
    /// See [`Fields`](crate::Fields).
    type Fields<'a>;
    /// See [`Sizes`](crate::Sizes).
    type Sizes;

    /// This codelet with every choice of its types, for a graph file to pick from by name.
    fn family() -> Family;
}

/// Declares a codelet's fields. With an implementation of [`Compute`](crate::Compute), the struct
/// is a [`Codelet`], which `new()` makes and which `--codelets` finds by its name.
///
/// | Declared as | In `compute` | In `cycles` |
/// | --- | --- | --- |
/// | `Input<[T]>`, `Output<[T]>`, `InOut<[T]>` | a slice | its [`Len`](crate::Len) |
/// | `Vec<Input<[T]>>` and its kin | a slice of slices | a `Vec<Len>` |
/// | `Input<T>`; `Output<T>`, `InOut<T>` | `T`; `&mut T` | |
/// | `T`, or `T = default` | `T` | `T` |
/// | `Vec<T>` | a slice | `Vec<T>` |
///
/// Each type parameter has one bound: `Element`, `Number`, `Float` or `Integer`.
///
/// ```
/// # extern crate ipusim_vertex as vertex;
/// use vertex::prelude::*;
///
/// codelet! {
///     /// y = gain × x.
///     pub struct Gain<T: Float> {
///         x: Input<[T]>,
///         y: Output<[T]>,
///         gain: f32 = 1.0,
///     }
/// }
///
/// impl<T: Float> Compute for Gain<T> {
///     fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
///         4 + v.x.len().div_ceil(2)
///     }
///
///     fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
///         for i in 0..v.x.len() {
///             v.y[i] = worker.round(v.gain * v.x[i].to_f32());
///         }
///         Ok(())
///     }
/// }
///
/// let gain = Gain::<f32>::new();
/// let mut vertex = vertex::Harness::new(&gain).vector("x", &[1.0f32, 2.0]).zeros("y", 2);
/// vertex = vertex.state("gain", &[3.0f32]);
/// vertex.run().unwrap();
/// assert_eq!(vertex.read::<f32>("y", 0), [3.0, 6.0]);
/// ```
#[macro_export]
macro_rules! codelet {
    ($(
        $(#[doc = $doc:literal])*
        $vis:vis struct $name:ident $(<$($T:ident: $bound:ident),+ $(,)?>)? {
            $(
                $(#[doc = $field_doc:literal])*
                $field_vis:vis $field:ident: $type:ty $(= $default:expr)?
            ),* $(,)?
        }
    )+) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, Default)]
        $vis struct $name<$($($T: $crate::$bound),+)?>(::std::marker::PhantomData<($($($T,)+)?)>);

        #[allow(dead_code, missing_docs, unused_mut, unused_variables)]
        const _: () = {
            use ::std::marker::PhantomData;
            use ::std::result::Result;

            pub struct FieldsOf<'a, $($($T: $crate::$bound),+)?> {
                $(pub $field: <$type as $crate::FieldType>::Value<'a>,)*
                _types: PhantomData<&'a ($($($T,)+)?)>,
            }

            pub struct SizesOf<$($($T: $crate::$bound),+)?> {
                $(pub $field: <$type as $crate::FieldType>::Size,)*
                _types: PhantomData<($($($T,)+)?)>,
            }

            impl<$($($T: $crate::$bound),+)?> SizesOf<$($($T),+)?> {
                fn of(shape: &$crate::Shape) -> Self {
                    let mut ids = (0..).map($crate::FieldId);
                    Self {
                        $($field: <$type as $crate::FieldType>::size(shape, ids.next().unwrap()),)*
                        _types: PhantomData,
                    }
                }
            }

            impl<$($($T: $crate::$bound),+)?> $name<$($($T),+)?> {
                /// The codelet.
                pub const fn new() -> Self {
                    Self(PhantomData)
                }
            }

            impl<$($($T: $crate::$bound),+)?> $crate::Declared for $name<$($($T),+)?> {
                type Fields<'a> = FieldsOf<'a, $($($T),+)?>;
                type Sizes = SizesOf<$($($T),+)?>;

                fn family() -> $crate::Family {
                    whole_family()
                }
            }

            impl<$($($T: $crate::$bound),+)?> $crate::Codelet for $name<$($($T),+)?> {
                fn signature(&self) -> $crate::Signature {
                    $crate::declare_signature(
                        stringify!($name),
                        &[$($(<$T as $crate::Element>::DTYPE),+)?],
                        <Self as $crate::Compute>::KIND,
                        vec![$($crate::declare_field::<$type>(
                            stringify!($field),
                            concat!($($field_doc),*),
                        )$(.or($crate::Element::to_f64({
                            let default: $type = $default;
                            default
                        })))?),*],
                    )
                }

                fn check(&self, shape: &$crate::Shape) -> Result<(), String> {
                    <Self as $crate::Compute>::check(&SizesOf::of(shape))
                }

                fn cycles(&self, shape: &$crate::Shape) -> Option<u64> {
                    Some(<Self as $crate::Compute>::cycles(&SizesOf::of(shape), shape.workers()))
                }

                fn compute(&self, vertex: &mut $crate::Vertex) -> Result<(), $crate::Fault> {
                    let (mut binder, mut worker) = vertex.split();
                    let mut fields = FieldsOf {
                        $($field: <$type as $crate::FieldType>::bind(
                            &mut binder,
                            stringify!($field),
                        ),)*
                        _types: PhantomData,
                    };
                    <Self as $crate::Compute>::compute(&mut fields, &mut worker)
                }
            }

            fn whole_family() -> $crate::Family {
                $crate::declare_family(
                    [stringify!($name), concat!($($doc),*), file!()],
                    &[$($((stringify!($T), $crate::__types!($bound, @list))),+)?],
                    |dtypes| {
                        let mut dtypes = dtypes.iter();
                        $crate::__member!($name, dtypes, [], $($($T $bound)+)?)
                    },
                )
            }

            $crate::__register!(whole_family);
        };
    )+};
}

/// The member of a family for the next of `$dtypes`, one type parameter at a time.
#[doc(hidden)]
#[macro_export]
macro_rules! __member {
    ($name:ident, $dtypes:ident, [$($chosen:ident)*],) => {
        ::std::sync::Arc::new($name::<$($chosen),*>::new()) as ::std::sync::Arc<dyn $crate::Codelet>
    };
    ($name:ident, $dtypes:ident, [$($chosen:ident)*], $T:ident $bound:ident $($rest:ident)*) => {
        $crate::__types!($bound, @pick $dtypes.next(), $T => {
            $crate::__member!($name, $dtypes, [$($chosen)* $T], $($rest)*)
        })
    };
}

/// The types within a bound: as a list, or as the arms of a match.
#[doc(hidden)]
#[macro_export]
macro_rules! __types {
    ([$($type:ty),+] @list) => {
        &[$(<$type as $crate::Element>::DTYPE),+]
    };
    ([$($type:ty),+] @pick $dtype:expr, $T:ident => $body:block) => {
        match $dtype {
            $(Some(&dtype) if dtype == <$type as $crate::Element>::DTYPE => {
                type $T = $type;
                $body
            })+
            _ => unreachable!("the family checks its arguments"),
        }
    };
    (Float, $($use:tt)+) => { $crate::__types!([f32, $crate::f16] $($use)+) };
    (Integer, $($use:tt)+) => { $crate::__types!([i32, u32, i16, u16, i8, u8] $($use)+) };
    (Number, $($use:tt)+) => {
        $crate::__types!([f32, $crate::f16, i32, u32, i16, u16, i8, u8] $($use)+)
    };
    (Element, $($use:tt)+) => {
        $crate::__types!([f32, $crate::f16, i32, u32, i16, u16, i8, u8, bool] $($use)+)
    };
    ($other:ident, $($use:tt)+) => {
        compile_error!("a codelet's type is bound by `Element`, `Number`, `Float` or `Integer`")
    };
}

/// In a library that ipusim builds, adds a family to those that it exports as it is loaded.
#[cfg(feature = "export")]
#[doc(hidden)]
#[macro_export]
macro_rules! __register {
    ($family:ident) => {
        // The loader calls each function that these sections point to.
        #[used]
        #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
        #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
        static REGISTER: extern "C" fn() = {
            extern "C" fn register() {
                $crate::abi::register($family);
            }
            register
        };
    };
}

/// In a program, codelets are used by their types.
#[cfg(not(feature = "export"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __register {
    ($family:ident) => {};
}

#[doc(hidden)]
pub fn declare_field<F: FieldType>(name: &'static str, doc: &'static str) -> Field {
    F::declare(name.trim_start_matches("r#")).doc(doc.trim())
}

#[doc(hidden)]
pub fn declare_signature(name: &str, types: &[DType], kind: Kind, fields: Vec<Field>) -> Signature {
    let name = match types {
        [] => name.to_owned(),
        _ => format!("{name}<{}>", listed(types)),
    };
    Signature::new(name, kind, fields).checked()
}

#[doc(hidden)]
pub fn declare_family(
    [name, summary, file]: [&str; 3],
    parameters: &'static [(&str, &[DType])],
    member: fn(&[DType]) -> Arc<dyn Codelet>,
) -> Family {
    let family = Family::new(name, summary.trim(), move |arguments| {
        let types = parameters.iter().zip(arguments).map(|((parameter, allowed), given)| {
            DType::from_name(given).filter(|dtype| allowed.contains(dtype)).ok_or_else(|| {
                format!("`{parameter}` must be one of {}, not `{given}`", listed(allowed))
            })
        });
        Ok(member(&types.collect::<Result<Vec<_>, _>>()?))
    });
    let file = Path::new(file).file_name().unwrap_or_default().display();
    let family = family.cost(format!("Its own `cycles` function, in {file}."));
    parameters.iter().fold(family, |family, (name, types)| family.parameter(name, types[0].name()))
}

fn listed(types: &[DType]) -> String {
    types.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ")
}

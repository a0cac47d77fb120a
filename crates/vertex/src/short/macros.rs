//! `codelet!`.

use crate::Family;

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
/// `Option<..>` round any of them may be left unconnected. `#[align(bytes)]` before a field asks
/// for an alignment that depends on the types. [`AnyType`](crate::AnyType) in place of `T` leaves the
/// type to run time, where `as` and an argument may fix it: `x: Input<[AnyType]> as dtype`.
///
/// Each type parameter has one bound: `Element`, `Number`, `Float`, `Float8` or `Integer`. Arguments of the
/// types `bool`, `u32` and [`DType`](crate::DType) follow in parentheses: `struct Sum<T: Float>(exact: bool)`
/// is named as `Sum<f32, true>` and made by `Sum::new(true)`, and each function sees `v.exact`.
///
/// `#[codelet(key = value, ..)]` after the doc comment takes these settings.
///
/// | Key | Value |
/// | --- | --- |
/// | `types` | The combinations of types that exist, as in `[[F32, F32], [F16, F32]]`. |
/// | `parameters` | A meaning and an example for each type and argument, as in `[("type", "f16")]`. |
/// | `cost` | Text that gives the formula of its cycles, and the source. |
/// | `name` | The name that graph files use, if that is not the struct's. |
/// | `code_bytes` | An estimate of its code on a tile. It may use the arguments. |
/// | `apart` | Pairs of fields that must lie in different memory elements, as in `[["x", "y"]]`. It may use the arguments. |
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
        $(#[codelet($($key:ident = $setting:expr),* $(,)?)])?
        $vis:vis struct $name:ident
            $(<$($T:ident: $bound:ident),+ $(,)?>)?
            $(($($argument:ident: $argument_type:ty),+ $(,)?))?
        {
            $(
                $(#[doc = $field_doc:literal])*
                $(#[align($align:expr)])?
                $field_vis:vis $field:ident: $type:ty $(as $with:tt)? $(= $default:expr)?
            ),* $(,)?
        }
    )+) => {$(
        $crate::__struct! {
            [$($doc)*] $vis $name [$($($T $bound)+)?] $($($argument: $argument_type,)+)?
        }

        #[allow(dead_code, missing_docs, unused_mut, unused_parens, unused_variables)]
        const _: () = {
            use ::std::marker::PhantomData;
            use ::std::result::Result;

            $($($crate::__setting!(@known $key);)*)?

            pub struct FieldsOf<'a, $($($T: $crate::$bound),+)?> {
                $($(pub $argument: <$argument_type as $crate::Argument>::Value<'a>,)+)?
                $(pub $field: <$type as $crate::FieldType>::Value<'a>,)*
                _types: PhantomData<&'a ($($($T,)+)?)>,
            }

            pub struct SizesOf<$($($T: $crate::$bound),+)?> {
                $($(pub $argument: $argument_type,)+)?
                $(pub $field: <$type as $crate::FieldType>::Size,)*
                _types: PhantomData<($($($T,)+)?)>,
            }

            impl<$($($T: $crate::$bound),+)?> SizesOf<$($($T),+)?> {
                fn of(codelet: &$name<$($($T),+)?>, shape: &$crate::Shape) -> Self {
                    $($(let $argument = $crate::Argument::value(&codelet.$argument);)+)?
                    let mut sizer = $crate::Sizer::new(shape);
                    Self {
                        $($field: <$type as $crate::FieldType>::size(&mut sizer, ($($with)?).into()),)*
                        $($($argument: codelet.$argument.clone(),)+)?
                        _types: PhantomData,
                    }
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
                    $($(let $argument = $crate::Argument::value(&self.$argument);)+)?
                    let arguments = [
                        $($(<$T as $crate::Element>::DTYPE.to_string(),)+)?
                        $($(self.$argument.to_string(),)+)?
                    ];
                    let mut fields = ::std::vec::Vec::new();
                    $(fields.extend(
                        $crate::declare_fields::<$type>(
                            stringify!($field),
                            concat!($($field_doc),*),
                            ($($with)?).into(),
                        )
                        $(.map(|field| field.aligned($align as u32)))?
                        $(.map(|field| field.or($crate::Element::to_f64({
                            let default: $type = $default;
                            default
                        }))))?
                    );)*
                    let signature = $crate::declare_signature(
                        (whole_name(), &arguments),
                        <Self as $crate::Compute>::KIND,
                        fields,
                        $crate::__setting!(code_bytes, |x| Some(x), None; $($($key = $setting;)*)?),
                        $crate::__setting!(apart, |x| x, []; $($($key = $setting;)*)?),
                    );
                    $crate::__setting!(@has built_in signature, signature.checked(); $($($key)*)?)
                }

                fn basis(&self) -> $crate::Basis {
                    $($(let $argument = $crate::Argument::value(&self.$argument);)+)?
                    $crate::__setting!(
                        built_in, |x| x, $crate::Basis::User; $($($key = $setting;)*)?
                    )
                }

                fn only_moves(&self) -> bool {
                    $crate::__setting!(only_moves, |x| x, false; $($($key = $setting;)*)?)
                }

                fn check(&self, shape: &$crate::Shape) -> Result<(), String> {
                    <Self as $crate::Compute>::check(&SizesOf::of(self, shape))
                }

                fn cycles(&self, shape: &$crate::Shape) -> Option<u64> {
                    let sizes = SizesOf::of(self, shape);
                    let cycles = <Self as $crate::Compute>::cycles(&sizes, shape.workers());
                    (cycles != $crate::NO_ESTIMATE).then_some(cycles)
                }

                fn fallback(&self, _: &$crate::Shape) -> $crate::Fallback {
                    $crate::__setting!(
                        @has built_in $crate::Fallback::None, $crate::Fallback::linked();
                        $($($key)*)?
                    )
                }

                fn entry(&self) -> usize {
                    $crate::abi::address_of(<Self as $crate::Compute>::compute)
                }

                fn compute(&self, vertex: &mut $crate::Vertex) -> Result<(), $crate::Fault> {
                    $($(let $argument = $crate::Argument::value(&self.$argument);)+)?
                    let (mut binder, mut worker) = vertex.split();
                    let mut fields = FieldsOf {
                        $($field: <$type as $crate::FieldType>::bind(
                            &mut binder,
                            stringify!($field),
                            ($($with)?).into(),
                        ),)*
                        $($($argument,)+)?
                        _types: PhantomData,
                    };
                    $crate::abi::compute(<Self as $crate::Compute>::compute, &mut fields, &mut worker)
                }
            }

            fn whole_name() -> &'static str {
                $crate::__setting!(name, |x| x, stringify!($name); $($($key = $setting;)*)?)
            }

            fn whole_family() -> $crate::Family {
                $crate::DeclaredFamily {
                    name: whole_name(),
                    summary: concat!($($doc),*),
                    file: file!(),
                    cost: $crate::__setting!(cost, |x| Some(x.into()), None; $($($key = $setting;)*)?),
                    bounds: &[$($((stringify!($T), $crate::__types!($bound, @list))),+)?],
                    types: $crate::__setting!(
                        types, |x| Some(x.iter().map(|types| types.to_vec()).collect()), None;
                        $($($key = $setting;)*)?
                    ),
                    arguments: &[$($(
                        (stringify!($argument), <$argument_type as $crate::Argument>::EXAMPLES)
                    ),+)?],
                    parameters: $crate::__setting!(
                        parameters, |x| Some(x.to_vec()), None; $($($key = $setting;)*)?
                    ),
                    member: |dtypes, mut texts| {
                        $($(let $argument = $crate::declare_argument(&mut texts)?;)+)?
                        let mut dtypes = dtypes.iter();
                        $crate::__member!($name ($($($argument),+)?), dtypes, [], $($($T $bound)+)?)
                    },
                }
                .family()
            }

            $crate::__register!(whole_family);
        };
    )+};
}

/// The struct of a codelet, which holds its arguments if it has any.
#[doc(hidden)]
#[macro_export]
macro_rules! __struct {
    ([$($doc:literal)*] $vis:vis $name:ident [$($T:ident $bound:ident)*]) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, Default)]
        $vis struct $name<$($T: $crate::$bound),*>(::std::marker::PhantomData<($($T,)*)>);

        #[allow(dead_code)]
        impl<$($T: $crate::$bound),*> $name<$($T),*> {
            /// The codelet.
            pub const fn new() -> Self {
                Self(::std::marker::PhantomData)
            }
        }
    };
    (
        [$($doc:literal)*] $vis:vis $name:ident [$($T:ident $bound:ident)*]
        $($argument:ident: $type:ty,)+
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug)]
        $vis struct $name<$($T: $crate::$bound),*> {
            $($argument: $type,)+
            _types: ::std::marker::PhantomData<($($T,)*)>,
        }

        impl<$($T: $crate::$bound),*> $name<$($T),*> {
            /// The codelet with these arguments.
            pub const fn new($($argument: $type),+) -> Self {
                Self { $($argument,)+ _types: ::std::marker::PhantomData }
            }
        }
    };
}

/// Finds one of a codelet's settings: `key, |value| if it is given, if it is not; the settings`.
///
/// `built_in` is for ipusim's own codelets. It says what their cycles rest on, and spares them the
/// checks that replay makes of users' code. So is `only_moves`.
#[doc(hidden)]
#[macro_export]
macro_rules! __setting {
    (@known apart) => {};
    (@known built_in) => {};
    (@known code_bytes) => {};
    (@known cost) => {};
    (@known name) => {};
    (@known only_moves) => {};
    (@known parameters) => {};
    (@known types) => {};
    (@known $other:ident) => {
        compile_error!(concat!(
            "`", stringify!($other), "` is not a setting of a codelet: use `apart`, `code_bytes`, ",
            "`cost`, `name`, `parameters` or `types`"
        ));
    };
    (@if apart apart $then:tt $else:tt) => { $then };
    (@if built_in built_in $then:tt $else:tt) => { $then };
    (@if code_bytes code_bytes $then:tt $else:tt) => { $then };
    (@if cost cost $then:tt $else:tt) => { $then };
    (@if name name $then:tt $else:tt) => { $then };
    (@if only_moves only_moves $then:tt $else:tt) => { $then };
    (@if parameters parameters $then:tt $else:tt) => { $then };
    (@if types types $then:tt $else:tt) => { $then };
    (@if $wanted:ident $key:ident $then:tt $else:tt) => { $else };
    (@has $wanted:ident $given:expr, $absent:expr; $($key:ident)*) => {
        $crate::__setting!($wanted, |_value| $given, $absent; $($key = ();)*)
    };
    ($wanted:ident, |$x:ident| $given:expr, $absent:expr;) => { $absent };
    ($wanted:ident, |$x:ident| $given:expr, $absent:expr; $key:ident = $value:expr; $($rest:tt)*) => {
        $crate::__setting!(
            @if $wanted $key
            { let $x = $value; $given }
            ($crate::__setting!($wanted, |$x| $given, $absent; $($rest)*))
        )
    };
}

/// The member of a family for the next of `$dtypes`, one type parameter at a time.
#[doc(hidden)]
#[macro_export]
macro_rules! __member {
    ($name:ident ($($argument:ident),*), $dtypes:ident, [$($chosen:ident)*],) => {
        $crate::declare_member($name::<$($chosen),*>::new($($argument),*))
    };
    (
        $name:ident $arguments:tt, $dtypes:ident, [$($chosen:ident)*],
        $T:ident $bound:ident $($rest:ident)*
    ) => {
        $crate::__types!($bound, @pick $dtypes.next(), $T => {
            $crate::__member!($name $arguments, $dtypes, [$($chosen)* $T], $($rest)*)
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
    (Float8, $($use:tt)+) => { $crate::__types!([$crate::f8_143, $crate::f8_152] $($use)+) };
    (Integer, $($use:tt)+) => { $crate::__types!([i32, u32, i16, u16, i8, u8] $($use)+) };
    (Number, $($use:tt)+) => {
        $crate::__types!([f32, $crate::f16, i32, u32, i16, u16, i8, u8] $($use)+)
    };
    (Element, $($use:tt)+) => {
        $crate::__types!([f32, $crate::f16, i32, u32, i16, u16, i8, u8, bool] $($use)+)
    };
    ($other:ident, $($use:tt)+) => {
        compile_error!("a codelet's type is bound by `Element`, `Number`, `Float`, `Float8` or `Integer`")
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

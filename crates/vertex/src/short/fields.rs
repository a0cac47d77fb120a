//! The types that a field can be declared with, and what each becomes in a running vertex.

use std::fmt::Debug;
use std::iter::once;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::slice::{Iter, IterMut, SliceIndex};

use crate::{Binder, Element, Extent, Field, FieldId, Float8, Role, Shape};

/// Declares tensor elements to read: `Input<[T]>` is a [`Run`] of them, and `Input<T>` is one `T`.
/// Each run starts at a multiple of `ALIGN` bytes.
pub struct Input<T: ?Sized, const ALIGN: u32 = 1>(PhantomData<T>);

/// Declares tensor elements to write, all of them: `Output<[T]>` is a [`Run`], and `Output<T>` is
/// a `&mut T`. They start with no value.
pub struct Output<T: ?Sized, const ALIGN: u32 = 1>(PhantomData<T>);

/// Declares tensor elements to read and write, in the forms of [`Output`].
pub struct InOut<T: ?Sized, const ALIGN: u32 = 1>(PhantomData<T>);

/// A field's elements, or its list of vectors. It is a slice, whose `[]` names the field when an
/// index is outside it.
#[derive(Clone, Copy, Debug)]
pub struct Run<S> {
    items: S,
    name: &'static str,
    scale: i8,
}

impl<T: Float8, S: Deref<Target = [T]>> Run<S> {
    /// Its 8-bit floats stand for 2 to this power times their own values.
    pub fn scale(&self) -> i8 {
        self.scale
    }
}

/// The size of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Len(u64);

impl Len {
    /// The number of elements.
    pub fn len(&self) -> u64 {
        self.0
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }
}

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of a codelet",
    note = "a field is `Input`, `Output` or `InOut` of `T` or `[T]`, a `Vec` of those of `[T]`, or state: `T` or `Vec<T>`",
    note = "`T` is f32, f16, i32, u32, i16, u16, i8, u8, bool, f8_143 or f8_152"
)]
pub trait FieldType {
    /// What follows `as` in its declaration.
    type With<'a>;
    type Value<'a>;
    type Size;

    /// The fields of the signature that it stands for: one, but for some of the built-in codelets'.
    fn declare(name: &'static str, with: Self::With<'_>) -> impl Iterator<Item = Field>;
    fn size(sizer: &mut Sizer, with: Self::With<'_>) -> Self::Size;
    fn bind<'a>(
        binder: &mut Binder<'a>,
        name: &'static str,
        with: Self::With<'_>,
    ) -> Self::Value<'a>;
}

/// Hands out the sizes of each field of a vertex once, in order, as a [`Binder`] does the values.
#[doc(hidden)]
pub struct Sizer<'a> {
    shape: &'a Shape<'a>,
    next: FieldId,
}

impl<'a> Sizer<'a> {
    #[inline]
    pub fn new(shape: &'a Shape<'a>) -> Self {
        Self { shape, next: FieldId(0) }
    }

    #[inline]
    pub fn state(&mut self) -> &'a [u32] {
        self.shape.table(self.take())
    }

    #[inline]
    pub fn extents(&mut self) -> &'a [Extent] {
        self.shape.extents(self.take())
    }

    #[inline]
    pub fn total(&mut self) -> Len {
        Len(self.shape.total(self.take()))
    }

    #[inline]
    pub fn skip(&mut self) {
        self.take();
    }

    /// Passes over the next field if it holds nothing, and says whether it did.
    #[inline]
    fn skip_if_empty(&mut self) -> bool {
        let is_empty = self.shape.count(self.next) == 0;
        self.next.0 += u16::from(is_empty);
        is_empty
    }

    #[inline]
    fn take(&mut self) -> FieldId {
        self.next.0 += 1;
        FieldId(self.next.0 - 1)
    }
}

impl<T: Element> FieldType for T {
    type With<'a> = ();
    type Value<'a> = T;
    type Size = T;

    fn declare(name: &'static str, (): Self::With<'_>) -> impl Iterator<Item = Field> {
        once(Field::state(name, T::DTYPE))
    }

    fn size(sizer: &mut Sizer, (): Self::With<'_>) -> T {
        T::from_word(sizer.state()[0])
    }

    #[inline]
    fn bind(binder: &mut Binder, _: &'static str, (): Self::With<'_>) -> T {
        T::from_word(binder.state()[0])
    }
}

impl<T: Element> FieldType for Vec<T> {
    type With<'a> = ();
    type Value<'a> = Run<Self>;
    type Size = Self;

    fn declare(name: &'static str, (): Self::With<'_>) -> impl Iterator<Item = Field> {
        once(Field::state(name, T::DTYPE).list())
    }

    fn size(sizer: &mut Sizer, (): Self::With<'_>) -> Self {
        sizer.state().iter().copied().map(T::from_word).collect()
    }

    fn bind(binder: &mut Binder, name: &'static str, (): Self::With<'_>) -> Run<Self> {
        Run { items: binder.state().iter().copied().map(T::from_word).collect(), name, scale: 0 }
    }
}

impl<F: FieldType> FieldType for Option<F> {
    type With<'a> = F::With<'a>;
    type Value<'a> = Option<F::Value<'a>>;
    type Size = Option<F::Size>;

    fn declare(name: &'static str, with: Self::With<'_>) -> impl Iterator<Item = Field> {
        F::declare(name, with).map(Field::optional)
    }

    fn size(sizer: &mut Sizer, with: Self::With<'_>) -> Self::Size {
        (!sizer.skip_if_empty()).then(|| F::size(sizer, with))
    }

    #[inline]
    fn bind<'a>(
        binder: &mut Binder<'a>,
        name: &'static str,
        with: Self::With<'_>,
    ) -> Self::Value<'a> {
        (!binder.skip_if_empty()).then(|| F::bind(binder, name, with))
    }
}

#[inline]
pub(super) fn only<T>(mut runs: impl Iterator<Item = T>, name: &str) -> T {
    runs.next().unwrap_or_else(|| panic!("the field `{name}` is not connected"))
}

/// The scalar, the vector and the list of one role.
macro_rules! edges {
    ($role:ident, $runs:ident, $slice:ty, $scalar:ty, $first:expr) => {
        impl<T: Element, const ALIGN: u32> FieldType for $role<T, ALIGN> {
            type With<'a> = ();
            type Value<'a> = $scalar;
            type Size = ();

            fn declare(name: &'static str, (): Self::With<'_>) -> impl Iterator<Item = Field> {
                $role::<[T], ALIGN>::declare(name, ()).map(Field::scalar)
            }

            fn size(sizer: &mut Sizer, (): Self::With<'_>) {
                sizer.skip();
            }

            fn bind<'a>(
                binder: &mut Binder<'a>,
                name: &'static str,
                (): Self::With<'_>,
            ) -> $scalar {
                $first(only(binder.$runs::<T>(), name).0)
            }
        }

        impl<T: Element, const ALIGN: u32> FieldType for $role<[T], ALIGN> {
            type With<'a> = ();
            type Value<'a> = Run<$slice>;
            type Size = Len;

            fn declare(name: &'static str, (): Self::With<'_>) -> impl Iterator<Item = Field> {
                const { assert!(ALIGN.is_power_of_two(), "an alignment is a power of two") };
                once(Field::new(name, Role::$role, Some(T::DTYPE)).aligned(ALIGN))
            }

            fn size(sizer: &mut Sizer, (): Self::With<'_>) -> Len {
                sizer.total()
            }

            fn bind<'a>(
                binder: &mut Binder<'a>,
                name: &'static str,
                (): Self::With<'_>,
            ) -> Run<$slice> {
                let (items, scale) = only(binder.$runs(), name);
                Run { items, name, scale }
            }
        }

        impl<T: Element, const ALIGN: u32> FieldType for Vec<$role<[T], ALIGN>> {
            type With<'a> = ();
            type Value<'a> = Run<Vec<Run<$slice>>>;
            type Size = Vec<Len>;

            fn declare(name: &'static str, (): Self::With<'_>) -> impl Iterator<Item = Field> {
                $role::<[T], ALIGN>::declare(name, ()).map(Field::list)
            }

            fn size(sizer: &mut Sizer, (): Self::With<'_>) -> Vec<Len> {
                sizer.extents().iter().map(|extent| Len(extent.len)).collect()
            }

            fn bind<'a>(
                binder: &mut Binder<'a>,
                name: &'static str,
                (): Self::With<'_>,
            ) -> Self::Value<'a> {
                let runs = binder.$runs().map(|(items, scale)| Run { items, name, scale });
                Run { items: runs.collect(), name, scale: 0 }
            }
        }
    };
}

edges!(Input, inputs, &'a [T], T, |run: &[T]| run[0]);
edges!(Output, outputs, &'a mut [T], &'a mut T, |run: &'a mut [T]| &mut run[0]);
edges!(InOut, outputs, &'a mut [T], &'a mut T, |run: &'a mut [T]| &mut run[0]);

impl<T, S: Deref<Target = [T]>> Deref for Run<S> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T, S: DerefMut<Target = [T]>> DerefMut for Run<S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

#[cold]
#[inline(never)]
#[track_caller]
fn outside(name: &str, index: impl Debug, len: usize) -> ! {
    panic!("index {index:?} is outside `{name}`, of length {len}")
}

macro_rules! indexing {
    ($($items:ty),+; $($mutable:ty),+) => {
        $(impl<T, I: SliceIndex<[T]> + Clone + Debug> Index<I> for Run<$items> {
            type Output = I::Output;

            #[inline]
            #[track_caller]
            fn index(&self, index: I) -> &I::Output {
                let Some(found) = self.items.get(index.clone()) else {
                    outside(self.name, index, self.items.len())
                };
                found
            }
        })+

        $(impl<T, I: SliceIndex<[T]> + Clone + Debug> IndexMut<I> for Run<$mutable> {
            #[inline]
            #[track_caller]
            fn index_mut(&mut self, index: I) -> &mut I::Output {
                let len = self.items.len();
                let Some(found) = self.items.get_mut(index.clone()) else {
                    outside(self.name, index, len)
                };
                found
            }
        })+
    };
}

indexing!(&[T], &mut [T], Vec<T>; &mut [T], Vec<T>);

impl<'a, T: 'a, S: Deref<Target = [T]>> IntoIterator for &'a Run<S> {
    type Item = &'a T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<'a, T: 'a, S: DerefMut<Target = [T]>> IntoIterator for &'a mut Run<S> {
    type Item = &'a mut T;
    type IntoIter = IterMut<'a, T>;

    fn into_iter(self) -> IterMut<'a, T> {
        self.iter_mut()
    }
}

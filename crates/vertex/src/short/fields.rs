//! The types that a field can be declared with, and what each becomes in a running vertex.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::slice::{Iter, IterMut, SliceIndex};

use crate::{Binder, Element, Field, FieldId, Role, Shape};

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
    note = "`T` is f32, f16, i32, u32, i16, u16, i8, u8 or bool"
)]
pub trait FieldType {
    type Value<'a>;
    type Size;

    fn declare(name: &'static str) -> Field;
    fn size(shape: &Shape, field: FieldId) -> Self::Size;
    fn bind<'a>(binder: &mut Binder<'a>, name: &'static str) -> Self::Value<'a>;
}

impl<T: Element> FieldType for T {
    type Value<'a> = T;
    type Size = T;

    fn declare(name: &'static str) -> Field {
        Field::state(name, T::DTYPE)
    }

    fn size(shape: &Shape, field: FieldId) -> T {
        shape.state(field)
    }

    fn bind(binder: &mut Binder, _: &'static str) -> T {
        T::from_word(binder.state()[0])
    }
}

impl<T: Element> FieldType for Vec<T> {
    type Value<'a> = Run<Self>;
    type Size = Self;

    fn declare(name: &'static str) -> Field {
        Field::state(name, T::DTYPE).list()
    }

    fn size(shape: &Shape, field: FieldId) -> Self {
        shape.table(field).iter().copied().map(T::from_word).collect()
    }

    fn bind(binder: &mut Binder, name: &'static str) -> Run<Self> {
        Run { items: binder.state().iter().copied().map(T::from_word).collect(), name }
    }
}

fn only<T>(mut runs: impl Iterator<Item = T>, name: &str) -> T {
    runs.next().unwrap_or_else(|| panic!("the field `{name}` is not connected"))
}

/// The scalar, the vector and the list of one role.
macro_rules! edges {
    ($role:ident, $runs:ident, $slice:ty, $scalar:ty, $first:expr) => {
        impl<T: Element, const ALIGN: u32> FieldType for $role<T, ALIGN> {
            type Value<'a> = $scalar;
            type Size = ();

            fn declare(name: &'static str) -> Field {
                $role::<[T], ALIGN>::declare(name).scalar()
            }

            fn size(_: &Shape, _: FieldId) {}

            fn bind<'a>(binder: &mut Binder<'a>, name: &'static str) -> $scalar {
                $first(only(binder.$runs::<T>(), name))
            }
        }

        impl<T: Element, const ALIGN: u32> FieldType for $role<[T], ALIGN> {
            type Value<'a> = Run<$slice>;
            type Size = Len;

            fn declare(name: &'static str) -> Field {
                const { assert!(ALIGN.is_power_of_two(), "an alignment is a power of two") };
                Field::new(name, Role::$role, Some(T::DTYPE)).aligned(ALIGN)
            }

            fn size(shape: &Shape, field: FieldId) -> Len {
                Len(shape.total(field))
            }

            fn bind<'a>(binder: &mut Binder<'a>, name: &'static str) -> Run<$slice> {
                Run { items: only(binder.$runs(), name), name }
            }
        }

        impl<T: Element, const ALIGN: u32> FieldType for Vec<$role<[T], ALIGN>> {
            type Value<'a> = Run<Vec<Run<$slice>>>;
            type Size = Vec<Len>;

            fn declare(name: &'static str) -> Field {
                $role::<[T], ALIGN>::declare(name).list()
            }

            fn size(shape: &Shape, field: FieldId) -> Vec<Len> {
                shape.lens(field).map(Len).collect()
            }

            fn bind<'a>(binder: &mut Binder<'a>, name: &'static str) -> Self::Value<'a> {
                Run { items: binder.$runs().map(|items| Run { items, name }).collect(), name }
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

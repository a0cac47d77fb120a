//! Fields whose type is known only at run time, so that a codelet is compiled once for all types.

use super::fields::{FieldType, Sizer, only};
use crate::{
    Binder, DType, Extent, Field, InOut, Input, Len, Output, Role, Vector, VectorMut, Vectors,
    VectorsMut,
};

/// Stands for the element type in `Input<[AnyType]>` and its kin. A run is then a [`Vector`] or a
/// [`VectorMut`], and a list is [`Vectors`] or [`VectorsMut`]. The field takes any type, unless it
/// is followed by `as` and a [`DType`].
pub enum AnyType {}

/// What follows `as`, if anything does.
#[doc(hidden)]
pub struct OfType(Option<DType>);

impl From<()> for OfType {
    fn from((): ()) -> Self {
        Self(None)
    }
}

impl From<DType> for OfType {
    fn from(dtype: DType) -> Self {
        Self(Some(dtype))
    }
}

/// The scalar, the vector and the list of one role.
macro_rules! edges {
    ($role:ident, $bind:ident, $run:ident, $list:ident) => {
        impl<const ALIGN: u32> FieldType for $role<AnyType, ALIGN> {
            type With<'a> = OfType;
            type Value<'a> = $run<'a>;
            type Size = ();

            fn declare(name: &'static str, with: Self::With<'_>) -> impl Iterator<Item = Field> {
                $role::<[AnyType], ALIGN>::declare(name, with).map(Field::scalar)
            }

            fn size(sizer: &mut Sizer, _: Self::With<'_>) {
                sizer.skip();
            }

            #[inline]
            fn bind<'a>(
                binder: &mut Binder<'a>,
                name: &'static str,
                _: Self::With<'_>,
            ) -> $run<'a> {
                only(binder.$bind().runs(), name)
            }
        }

        impl<const ALIGN: u32> FieldType for $role<[AnyType], ALIGN> {
            type With<'a> = OfType;
            type Value<'a> = $run<'a>;
            type Size = Len;

            fn declare(name: &'static str, with: Self::With<'_>) -> impl Iterator<Item = Field> {
                const { assert!(ALIGN.is_power_of_two(), "an alignment is a power of two") };
                std::iter::once(Field::new(name, Role::$role, with.0).aligned(ALIGN))
            }

            fn size(sizer: &mut Sizer, _: Self::With<'_>) -> Len {
                sizer.total()
            }

            #[inline]
            fn bind<'a>(
                binder: &mut Binder<'a>,
                name: &'static str,
                _: Self::With<'_>,
            ) -> $run<'a> {
                only(binder.$bind().runs(), name)
            }
        }

        impl<const ALIGN: u32> FieldType for Vec<$role<[AnyType], ALIGN>> {
            type With<'a> = OfType;
            type Value<'a> = $list<'a>;
            type Size = Vec<Extent>;

            fn declare(name: &'static str, with: Self::With<'_>) -> impl Iterator<Item = Field> {
                $role::<[AnyType], ALIGN>::declare(name, with).map(Field::list)
            }

            fn size(sizer: &mut Sizer, _: Self::With<'_>) -> Vec<Extent> {
                sizer.extents().to_vec()
            }

            #[inline]
            fn bind<'a>(binder: &mut Binder<'a>, _: &'static str, _: Self::With<'_>) -> $list<'a> {
                binder.$bind()
            }
        }
    };
}

edges!(Input, vectors, Vector, Vectors);
edges!(Output, vectors_mut, VectorMut, VectorsMut);
edges!(InOut, vectors_mut, VectorMut, VectorsMut);

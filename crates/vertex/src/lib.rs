//! What the author of a codelet sees: element types, fields, values and cycles.
//!
//! A [`Codelet`] is a kernel; a [`Vertex`] is one use of it on one tile. The built-in codelets
//! use exactly this interface. [`codelet!`] is the short way to implement it, and this the long:
//!
//! ```
//! use ipusim_vertex::{
//!     Codelet, DType, Fault, Field, Harness, Kind, Shape, Signature, Vertex, field_ids,
//! };
//!
//! struct Gain;
//! field_ids!(DATA, GAIN);
//!
//! impl Codelet for Gain {
//!     fn signature(&self) -> Signature {
//!         let data = Field::in_out("data", DType::F32);
//!         Signature::new("Gain", Kind::Worker, [data, Field::state("gain", DType::F32)])
//!     }
//!
//!     fn cycles(&self, shape: &Shape) -> Option<u64> {
//!         Some(4 + shape.total(DATA).div_ceil(2))
//!     }
//!
//!     fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
//!         let gain: f32 = vertex.state(GAIN);
//!         vertex.output(DATA, 0).into_slice::<f32>().iter_mut().for_each(|x| *x *= gain);
//!         Ok(())
//!     }
//! }
//!
//! let mut harness = Harness::new(&Gain).vector("data", &[1.0f32, 2.0]).state("gain", &[3.0f32]);
//! harness.run().unwrap();
//! assert_eq!(harness.read::<f32>("data", 0), [3.0, 6.0]);
//! assert_eq!(harness.cycles(), Some(5));
//! ```
//!
//! Invariant: depends on `half` alone, and knows nothing of graphs, tiles or files.

#[doc(hidden)]
pub mod abi;
mod basis;
mod codelet;
mod convert;
mod dtype;
mod element;
mod f8;
mod field;
mod finite;
mod harness;
mod host;
mod inspection;
#[doc(hidden)]
pub mod listing;
mod rounding;
mod shape;
mod short;
#[cfg(not(feature = "export"))]
mod source;
mod vector;
mod vertex;

pub use half::f16;

pub use basis::Basis;
pub use codelet::{Codelet, Family, Fault, Kind, Signature};
pub use convert::widen;
pub use dtype::DType;
pub use element::{Element, Elements};
pub use f8::{Float8, f8_143, f8_152};
pub use field::{Field, FieldId, Form, Role};
pub use harness::Harness;
#[doc(hidden)]
pub use host::Kernels;
pub use rounding::{F16Overflow, Rounding};
pub use shape::{Extent, Shape};
pub use short::{
    AnyType, Compute, Declared, Fields, Float, InOut, Input, Integer, Len, Lens, Number, Output,
    Run, Sizes, Worker, same_lens,
};
pub use vector::{Vector, VectorMut};
pub use vertex::{Outcome, Vectors, VectorsMut, Vertex};

#[cfg(not(feature = "export"))]
#[doc(hidden)]
pub use source::SOURCES;
#[doc(hidden)]
pub use {
    inspection::{Fallback, Inspection, Registers, TileState, Turn, are_rivals},
    listing::{Counts, Listing, Operation, Weights},
    shape::FieldRange,
    short::{Argument, DeclaredFamily, FieldType, NO_ESTIMATE, Sizer, choice},
    short::{declare_argument, declare_fields, declare_member, declare_signature},
    vertex::Binder,
};

/// What the file of a codelet needs: see [`codelet!`].
pub mod prelude {
    pub use crate::{AnyType, DType, Lens, same_lens};
    pub use crate::{Compute, Declared, Fault, Fields, Kind, Len, Sizes, Worker, codelet};
    pub use crate::{Element, Float, InOut, Input, Integer, Number, Output, f16};
    pub use crate::{Float8, f8_143, f8_152};
}

//! Convolutions, matrix products and pooling.
//!
//! Each op states its work as a `geometry` over views of its operands. `plan` picks a `transform`
//! of it, a vertex and a cut over the tiles. `lower` builds that plan: `homes` says where grouped
//! operands are kept, `indexing` which of the user's elements they are, and `lists` what each
//! worker does. Nothing here visits elements.

mod axis;
mod convolution;
mod geometry;
mod homes;
mod indexing;
mod lists;
mod lower;
mod matmul;
mod multi;
mod plan;
mod pool;
mod pooling;
mod request;
mod rows;
mod shapes;
mod transform;
mod window;

pub use convolution::{Conv, ConvInputGrad, ConvKind, ConvStep, ConvWeightGrad};
pub use matmul::Matmul;
pub use multi::MultiConv;
pub(crate) use plan::useful_splits;
pub use plan::{ConvMethod, Pass};
pub use pool::{Pool, PoolGrad, PoolKind, Ties};
pub use request::AVAILABLE_MEMORY;

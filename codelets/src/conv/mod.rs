//! The vertices that convolve.
//!
//! They work on *grouped* layouts. A [`Grouping`] of (g, i, o) says how many convolution groups,
//! input channels and output channels lie innermost, and [`Blocks`] how many of each a tile has:
//!
//! | Field | Layout |
//! | --- | --- |
//! | `in` | `[G][I][position][g][i]` |
//! | `weights` | `[G][O][I][kernel position][g][o][i]` |
//! | `out` | `[G][O][position][g][o]` |
//!
//! They know nothing of fields, padding or dilation. All of that is in their *work lists*, which
//! say for each kernel position and each worker which [`Row`]s of outputs meet which inputs.
//! Sums are formed in f32 by fused multiply-adds: input block by input block, then kernel position
//! by kernel position, then channel by channel. `ReduceAdd` sums the partials of several tiles.

pub mod amp_1x1;
pub mod amp_nx1;
pub mod horizontal_mac;
pub mod outer_product;
mod padding;
pub mod pool;
pub mod slic;
pub mod vertical_mac;

mod amp;
mod kernel;
#[cfg(test)]
mod tests;
mod work;

use ipusim_vertex::{DType, Family, field_ids};

pub use amp::Amp;
pub use amp_1x1::Amp1x1;
pub use amp_nx1::AmpNx1;
pub use horizontal_mac::HorizontalMac;
pub use outer_product::OuterProduct;
pub use padding::PADDING;
pub use slic::Slic;
pub use vertical_mac::VerticalMac;
pub use work::{Blocks, Grouping, Row, WorkLists};

use crate::arguments;

field_ids!(pub IN, WEIGHTS, OUT, BLOCKS, LISTS, ROWS, IN_STRIDE, OUT_STRIDE, KERNEL_INNER, IN_ROW_STRIDE);

/// Worker cycles to start and end the loop that clears partials (PopLibs).
const CLEAR_ENTRY: u64 = 5;
/// The most channels in a block, or units in a tile, that a codelet's name may ask for.
const MOST_CHANNELS: u64 = 1 << 24;

/// The tile cycles for all the workers to clear `len` partials.
fn clear_cycles(partials: DType, len: u64, workers: u64) -> u64 {
    workers * (CLEAR_ENTRY + len.div_ceil(workers).div_ceil(partials.vector_width()))
}

/// The input and partials types that two arguments name.
fn types(input: &str, partials: &str) -> Result<(DType, DType), String> {
    match (arguments::float(input)?, arguments::float(partials)?) {
        (DType::F32, DType::F16) => Err("f32 inputs need f32 partials".into()),
        types => Ok(types),
    }
}

/// A number of channels or units.
fn count(text: &str) -> Result<u64, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST_CHANNELS).contains(count));
    count.ok_or_else(|| {
        format!("`{}` is not a number from 1 to {MOST_CHANNELS}", text.trim().escape_debug())
    })
}

/// The registry's entries.
pub fn families() -> [Family; 7] {
    [
        amp_1x1::family(),
        amp_nx1::family(),
        horizontal_mac::family(),
        outer_product::family(),
        pool::family(),
        slic::family(),
        vertical_mac::family(),
    ]
}

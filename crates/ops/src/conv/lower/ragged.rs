//! Operands whose last channels are not whole vectors.
//!
//! Those channels get their zeros position by position, in runs of a few bytes, and a copy pays for
//! each run. The few tiles that use the last channels would take far longer than the rest. So that
//! part of the staged operand is kept on all the tiles, which share the work of making it.

use ipusim_graph::Tensor;
use ipusim_graph::internal::*;
use ipusim_region::TileId;
use ipusim_vertex::DType;

use crate::conv::homes::{Homes, Order, Shares};
use crate::conv::indexing::{FIELD, Indexing};

/// A tile is given no fewer runs than keep its workers busy once.
const LEAST_RUNS: u64 = 6;

/// Whether the channels or groups that `order` has innermost end within a vector.
pub(super) fn is_ragged(indexing: &Indexing, order: Order, dtype: DType) -> bool {
    let axis = (0..FIELD).rfind(|&axis| order.grain[axis] > 1 && indexing.size(axis) > 1);
    axis.and_then(|axis| Some((axis, indexing.innermost(axis)?.0))).is_some_and(|(axis, source)| {
        let is_padded = !indexing.size(axis).is_multiple_of(order.grain[axis]);
        is_padded
            && source < FIELD
            && !indexing.source_size(source).is_multiple_of(dtype.vector_width())
    })
}

/// Cuts each share that has more than its part of the short runs, and deals it over `tiles`.
pub(super) fn spread(
    homes: &mut Homes,
    (indexing, tensor): (&Indexing, &Tensor),
    tiles: &[TileId],
) {
    let (vector, mut runs) = (tensor.dtype().vector_width(), Vec::new());
    homes.each_share(0..homes.cells.len(), indexing, tensor.view(), |_, _, zeros| {
        let short = zeros
            .iter()
            .map(|padding| &padding.places)
            .filter(|places| !(places.run_len() as u64).is_multiple_of(vector));
        runs.push(short.map(|places| (places.count() / places.run_len()) as u64).sum::<u64>());
        Some(())
    });
    let fair = runs.iter().sum::<u64>().div_ceil(tiles.len() as u64).max(LEAST_RUNS);
    let grain = num_integer::lcm(homes.order.area(), vector);
    let (mut runs, mut next) = (runs.into_iter(), tiles.iter().copied().cycle());
    for Shares(shares) in &mut homes.cells {
        *shares = Vec::from_iter(shares.drain(..).flat_map(|share| {
            match runs.next().expect("each share was visited") / fair {
                0 | 1 => vec![share],
                parts => share.cut(grain, &Vec::from_iter(next.by_ref().take(parts as usize))),
            }
        }));
    }
}

//! The tensor that a convolution's results land in.

use std::cmp::Reverse;
use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_region::Layout;
use ipusim_vertex::DType;

use crate::conv::homes::{Homes, id_of, settle};
use crate::conv::indexing::{FIELD, GROUPS, Indexing};
use crate::conv::shapes::External;
use crate::conv::transform::Deferred;
use crate::fill::add_fill_vertices;
use crate::layouts::stacked;

fn is_padded(homes: &Homes, shape: &[u64]) -> bool {
    homes.shape().iter().product::<u64>() != shape.iter().product()
}

/// The layout that [`create`] needs.
pub(crate) fn layout(
    external: External,
    dtype: DType,
    shape: &[u64],
    homes: &Homes,
    indexing: &Indexing,
) -> Result<Layout> {
    if is_padded(homes, shape) {
        return Ok(homes.layout(&Indexing::of(&homes.shape()), &homes.shape()));
    }
    let outside = Tensor::placeholder(dtype, &external.shape(shape));
    Ok(homes.layout_under(indexing, external.internal(&outside, shape[GROUPS])?.view()))
}

/// Makes the tensor that `homes` are in, and gives it and its view of the internal `shape`. With
/// no padding it is a plain tensor of the external shape.
pub(crate) fn create(
    graph: &mut Graph,
    (name, external): (&str, External),
    dtype: DType,
    shape: &[u64],
    (homes, layout): (&mut Homes, Layout),
    indexing: &Indexing,
) -> Result<[Tensor; 2]> {
    let padded = homes.shape();
    if !is_padded(homes, shape) {
        let tensor =
            graph.tensor_with_layout(name, dtype, &external.shape(shape), Arc::new(layout))?;
        settle(&mut homes.cells, id_of(&tensor));
        return Ok([tensor.clone(), external.internal(&tensor, shape[GROUPS])?]);
    }
    let tensor = graph.tensor_with_layout(name, dtype, &padded, Arc::new(layout))?;
    settle(&mut homes.cells, id_of(&tensor));
    let real = (0..FIELD)
        .try_fold(tensor.clone(), |view, axis| view.slice(axis, ..indexing.size(axis)))?;
    let digits = Vec::from_iter(indexing.digits().filter(|&(len, ..)| len > 1));
    let mut order = Vec::from_iter(0..digits.len());
    order.sort_by_key(|&digit| (digits[digit].1, Reverse(digits[digit].2)));
    let mut with_all_groups = shape.to_vec();
    with_all_groups[GROUPS] = real.len() / shape[GROUPS + 1..].iter().product::<u64>();
    let split = real.reshape(&Vec::from_iter(digits.iter().map(|digit| digit.0)))?;
    Ok([
        tensor,
        split.transpose(&order)?.reshape(&with_all_groups)?.slice(GROUPS, ..shape[GROUPS])?,
    ])
}

/// Spreads `dense` among zeros to make `shape`. Each zero is on the tile of its nearest value.
pub(super) fn dilate(
    graph: &mut Graph,
    name: &str,
    dense: &Tensor,
    deferred: &[Deferred],
    shape: &[u64],
) -> Result<Tensor> {
    let copies: u64 = deferred.iter().map(|axis| axis.spacing).product();
    if copies == 1 {
        return Ok(dense.clone());
    }
    let all_shape = Vec::from_iter(
        deferred.iter().map(|axis| axis.spacing).chain(dense.shape().iter().copied()),
    );
    let all = graph.tensor(name, dense.dtype(), &all_shape)?;
    graph.offer_layout(&all, &stacked(&graph.layout_of(dense), copies));
    graph.named("dilate", |graph| {
        let mut set = graph.new_compute_set("zeros");
        add_fill_vertices(graph, &mut set, &all, 0.0)?;
        graph.execute(set)?;
        let values =
            deferred.iter().try_fold(all.clone(), |view, axis| view.index(0, axis.lead as i64))?;
        graph.copy(dense, &values)
    })?;

    let axes = deferred.len();
    let interleaved =
        (axes..axes + FIELD).chain((0..axes).flat_map(|axis| [axes + FIELD + axis, axis]));
    let mut spread = dense.shape().to_vec();
    spread[FIELD..].iter_mut().zip(deferred).for_each(|(len, axis)| *len *= axis.spacing);
    let view = all.transpose(&Vec::from_iter(interleaved))?.reshape(&spread)?;
    (FIELD..shape.len()).try_fold(view, |view, axis| view.slice(axis, ..shape[axis]))
}

//! Entries of one dimension that are picked by a list of indices.

use std::sync::Arc;

use super::node::Part;
use crate::{Nest, Piece, TensorId, spend};

/// A list of indices, in which a negative one counts from the end. It knows its extremes and is
/// cheap to clone, so that taking by it costs the same whatever its length.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Indices {
    items: Arc<[i64]>,
    least: i64,
    greatest: i64,
}

impl Indices {
    /// The indices.
    pub fn items(&self) -> &[i64] {
        &self.items
    }

    /// The place of the first that is outside a dimension of `len`.
    pub(super) fn first_outside(&self, len: i64) -> Option<usize> {
        let inside = -len..len;
        if inside.contains(&self.least) && inside.contains(&self.greatest) {
            return None;
        }
        self.items.iter().position(|index| !inside.contains(index))
    }
}

impl FromIterator<i64> for Indices {
    fn from_iter<I: IntoIterator<Item = i64>>(items: I) -> Self {
        let items = Arc::<[i64]>::from_iter(items);
        let (least, greatest) = (items.iter().min(), items.iter().max());
        Self { least: *least.unwrap_or(&0), greatest: *greatest.unwrap_or(&0), items }
    }
}

/// Of rows that have `len` entries of `inner` elements, the entries at `indices`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Taken {
    pub part: Part,
    pub indices: Indices,
    pub len: i64,
    pub inner: i64,
}

impl Taken {
    /// Reads only the indices that `piece` reaches. Consecutive ones stay one piece.
    pub fn map(&self, piece: Piece, emit: &mut dyn FnMut(TensorId, Piece)) {
        let (inner, row) = (self.inner, self.indices.items.len() as i64 * self.inner);
        piece.align(1, row, &mut |piece| {
            piece.align(1, inner, &mut |piece| {
                let split = piece.map(|[label, position]| {
                    let in_entry_0 = position / row * self.len * inner + position % inner;
                    [label, in_entry_0, position % row / inner]
                });
                self.map_split(split, emit);
            });
        });
    }

    /// The tracks are the label, the position in the part had the index been 0, and the place in the list.
    fn map_split(&self, mut starts: Nest<3>, emit: &mut dyn FnMut(TensorId, Piece)) {
        let mut within_entry = starts.clone();
        within_entry.dims.retain(|dim| dim.step[2] == 0);
        let within_entry = within_entry.map(|[label, position, _]| [label, position]);
        starts.dims.retain(|dim| dim.step[2] != 0);
        let along = starts.dims.iter().position(|dim| dim.step[2] == 1);
        let along = along.map(|at| starts.dims.remove(at));
        let (len, step) = along.map_or((1, 0), |dim| (dim.len, dim.step[0]));

        let from_start = |index: i64| if index < 0 { index + self.len } else { index };
        starts.for_each(&mut |[mut label, position, place]| {
            let indices = &self.indices.items[place as usize..][..len as usize];
            for run in indices.chunk_by(|&a, &b| from_start(a) + 1 == from_start(b)) {
                spend(1);
                let base = [label, position + from_start(run[0]) * self.inner];
                let first = Piece { base, ..within_entry.clone() };
                self.part.map(first.with_dim(run.len() as i64, [step, self.inner]), emit);
                label += step * run.len() as i64;
            }
        });
    }
}

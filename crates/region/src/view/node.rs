//! What lies under a view, and how pieces are pushed down through it.

use std::sync::Arc;

use crate::digits::{Digits, PerAxis};
use crate::{Piece, TensorId};

/// A flat sequence of elements.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Node {
    /// A tensor and its number of elements.
    Tensor(TensorId, u64),
    /// A view whose own strides cannot express a reshape of it.
    Reshaped(Part),
    /// Rows, each of which is a row of every part in turn. `ends` says where each part's ends.
    Joined { ends: Vec<i64>, parts: Vec<Part> },
    /// Runs end to end, each given as pieces of (place in the run, index).
    Listed { ends: Vec<i64>, runs: Vec<Vec<(TensorId, Piece)>> },
}

/// A view without its shape.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Part {
    strided: Strided,
    source: Arc<Node>,
    depth: u32,
}

/// An affine map from the coordinates of a row-major position.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Strided {
    digits: Digits,
    offset: i64,
    strides: PerAxis<i64>,
}

impl Strided {
    pub fn new(offset: i64, loops: &[(i64, i64)]) -> Self {
        let mut strides: PerAxis<i64> = loops.iter().map(|&(_, stride)| stride).collect();
        let digits = Digits::of_shape(loops.iter().map(|&(len, _)| len));
        strides.resize(digits.rank(), 0);
        Self { digits, offset, strides }
    }

    pub fn map(&self, piece: Piece, emit: &mut dyn FnMut(Piece)) {
        self.digits.align(piece, 1, &mut |mut part| {
            self.digits.restride(&mut part, 1, self.offset, &self.strides);
            emit(part);
        });
    }
}

impl Part {
    pub fn new(strided: Strided, source: Arc<Node>) -> Self {
        let below = match &*source {
            Node::Tensor(..) | Node::Listed { .. } => 0,
            Node::Reshaped(part) => part.depth,
            Node::Joined { parts, .. } => parts.iter().map(|part| part.depth).max().unwrap_or(0),
        };
        Self { strided, source, depth: below + 1 }
    }

    pub fn depth(&self) -> u32 {
        self.depth
    }

    fn map(&self, piece: Piece, emit: &mut dyn FnMut(TensorId, Piece)) {
        self.strided.map(piece, &mut |piece| self.source.map(piece, emit));
    }
}

impl Node {
    /// Joins parts, each given with the length of its rows.
    pub fn joined(parts: Vec<(u64, Part)>) -> Self {
        let mut end = 0;
        let ends = parts.iter().map(|&(row, _)| {
            end += row as i64;
            end
        });
        Self::Joined {
            ends: ends.collect(),
            parts: parts.into_iter().map(|(_, part)| part).collect(),
        }
    }

    pub fn map(&self, piece: Piece, emit: &mut dyn FnMut(TensorId, Piece)) {
        match self {
            Self::Tensor(tensor, _) => emit(*tensor, piece),
            Self::Reshaped(part) => part.map(piece, emit),
            Self::Listed { ends, runs } => map_listed(ends, runs, piece, emit),
            Self::Joined { ends, parts } => {
                let width = ends[ends.len() - 1];
                let digits = Digits::of_shape([1, width].into_iter());
                digits.align(piece, 1, &mut |piece| {
                    let columns = digits.bounds(&piece, 1).swap_remove(1);
                    let first = ends.partition_point(|&end| end <= columns.start);
                    let last = ends.partition_point(|&end| end < columns.end);
                    for index in first..=last {
                        let own = if index == 0 { 0 } else { ends[index - 1] }..ends[index];
                        piece.clone().clip_low_digits(
                            1,
                            width,
                            columns.start,
                            &own,
                            &mut |mut piece| {
                                digits.restride(
                                    &mut piece,
                                    1,
                                    -own.start,
                                    &[own.end - own.start, 1],
                                );
                                parts[index].map(piece, emit);
                            },
                        );
                    }
                });
            }
        }
    }
}

/// Takes each stretch of consecutive positions of `piece` through the runs that it crosses.
fn map_listed(
    ends: &[i64],
    runs: &[Vec<(TensorId, Piece)>],
    piece: Piece,
    emit: &mut dyn FnMut(TensorId, Piece),
) {
    let mut starts = piece.sorted_by(1);
    let along =
        starts.dims.iter().position(|dim| dim.step[1] == 1).map(|at| starts.dims.remove(at));
    let (len, step) = along.map_or((1, 0), |dim| (dim.len, dim.step[0]));
    starts.for_each(&mut |[label, position]| {
        let crossed = ends.partition_point(|&end| end <= position)
            ..=ends.partition_point(|&end| end < position + len);
        for index in crossed {
            let first = position - if index == 0 { 0 } else { ends[index - 1] };
            for (tensor, piece) in &runs[index] {
                piece.clip(0, first..first + len, &mut |part| {
                    let part = part.map(|[place, index]| [place * step, index]);
                    emit(*tensor, part.shifted(0, label - first * step));
                });
            }
        }
    });
}

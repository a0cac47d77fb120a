//! What lies under a view, and how pieces are pushed down through it.

use std::sync::Arc;

use super::listed::Listed;
use super::taken::Taken;
use crate::digits::{Digits, PerAxis};
use crate::{Piece, Renaming, TensorId};

/// A view of more nodes than this is never walked as a tree, as its parts may be shared.
const MOST_NODES_WALKED: u32 = 64;

/// A flat sequence of elements.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// A tensor and its number of elements.
    Tensor(TensorId, u64),
    /// A view whose own strides cannot express a reshape of it.
    Reshaped(Part),
    /// Rows, each of which is a row of every part in turn. `ends` says where each part's ends.
    Joined { ends: Vec<i64>, parts: Vec<Part> },
    /// Runs end to end, each given as pieces of (place in the run, index).
    Listed(Listed),
    /// Entries that are picked by a list of indices.
    Taken(Taken),
    /// Another node, over other tensors.
    Renamed(Arc<Node>, Arc<Renaming>),
}

/// A view without its shape.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Part {
    strided: Strided,
    source: Arc<Node>,
    depth: u32,
    nodes: u32,
}

/// An affine map from the coordinates of a row-major position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
        let (depth, nodes) = source.size();
        Self { strided, source, depth: depth + 1, nodes }
    }

    fn renamed(&self, renaming: &Arc<Renaming>) -> Self {
        Self::new(self.strided.clone(), self.source.renamed(renaming))
    }

    pub fn depth(&self) -> u32 {
        self.depth
    }

    pub fn map(&self, piece: Piece, emit: &mut dyn FnMut(TensorId, Piece)) {
        self.strided.map(piece, &mut |piece| self.source.map(piece, emit));
    }
}

impl Node {
    /// How deep the parts under it are nested, and how many nodes a walk of it would meet.
    fn size(&self) -> (u32, u32) {
        let over = |parts: &[Part]| {
            parts.iter().fold((0, 1u32), |(depth, nodes), part| {
                (part.depth.max(depth), nodes.saturating_add(part.nodes))
            })
        };
        match self {
            Self::Tensor(..) => (0, 1),
            Self::Listed(_) => (0, u32::MAX),
            Self::Taken(taken) => (taken.part.depth, u32::MAX),
            Self::Renamed(node, _) => (node.size().0 + 1, u32::MAX),
            Self::Reshaped(part) => over(std::slice::from_ref(part)),
            Self::Joined { parts, .. } => over(parts),
        }
    }

    pub fn is_small(&self) -> bool {
        self.size().1 <= MOST_NODES_WALKED
    }

    /// Adds the tensors under it, in order. Gives up, with `None`, once `budget` nodes are spent.
    fn add_tensors(&self, found: &mut Vec<TensorId>, budget: &mut u32) -> Option<()> {
        *budget = budget.checked_sub(1)?;
        match self {
            Self::Tensor(tensor, _) => found.push(*tensor),
            Self::Listed(listed) => found.extend(listed.tensors()),
            Self::Renamed(node, renaming) => {
                let first = found.len();
                node.add_tensors(found, budget)?;
                found[first..].iter_mut().for_each(|tensor| *tensor = renaming.of(*tensor));
            }
            Self::Reshaped(part) | Self::Taken(Taken { part, .. }) => {
                part.source.add_tensors(found, budget)?
            }
            Self::Joined { parts, .. } => {
                parts.iter().try_for_each(|part| part.source.add_tensors(found, budget))?;
            }
        }
        Some(())
    }

    pub fn tensors(&self) -> Option<Vec<TensorId>> {
        let mut found = Vec::new();
        self.add_tensors(&mut found, &mut { MOST_NODES_WALKED }).map(|()| found)
    }

    pub fn renamed(self: &Arc<Self>, renaming: &Arc<Renaming>) -> Arc<Self> {
        Arc::new(match &**self {
            Self::Tensor(tensor, len) => Self::Tensor(renaming.of(*tensor), *len),
            Self::Reshaped(part) if self.is_small() => Self::Reshaped(part.renamed(renaming)),
            Self::Joined { ends, parts } if self.is_small() => Self::Joined {
                ends: ends.clone(),
                parts: parts.iter().map(|part| part.renamed(renaming)).collect(),
            },
            _ => Self::Renamed(self.clone(), renaming.clone()),
        })
    }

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
            Self::Listed(listed) => listed.map(piece, emit),
            Self::Taken(taken) => taken.map(piece, emit),
            Self::Renamed(node, renaming) => {
                node.map(piece, &mut |tensor, piece| emit(renaming.of(tensor), piece));
            }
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

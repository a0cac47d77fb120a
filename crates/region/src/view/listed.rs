//! Elements that are listed piece by piece.

use crate::{KEY, Piece, TensorId, VALUE};

/// Runs end to end, each given as pieces of (place in the run, index).
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Listed {
    /// Where each run ends, in positions and in `pieces`.
    ends: Vec<(i64, usize)>,
    pieces: Vec<(TensorId, Piece)>,
    /// Each tensor of `pieces` once.
    tensors: Vec<TensorId>,
}

impl Listed {
    /// Adds a run, whose pieces name each place from 0 up to their total once.
    pub fn push(&mut self, run: impl IntoIterator<Item = (TensorId, Piece)>) {
        let mut end = self.end();
        for (tensor, piece) in run {
            end += piece.count();
            if !self.tensors.contains(&tensor) {
                self.tensors.push(tensor);
            }
            self.pieces.push((tensor, piece));
        }
        self.ends.push((end, self.pieces.len()));
    }

    /// The runs of all of these, in order.
    pub fn joined(parts: Vec<Self>) -> Self {
        let (count, mut parts) = (parts.iter().map(|x| x.pieces.len()).sum(), parts.into_iter());
        let mut all = parts.next().unwrap_or_default();
        all.pieces.reserve_exact(usize::saturating_sub(count, all.pieces.len()));
        for Self { ends, mut pieces, mut tensors } in parts {
            let before = (all.end(), all.pieces.len());
            all.ends.extend(ends.into_iter().map(|end| (before.0 + end.0, before.1 + end.1)));
            all.pieces.append(&mut pieces);
            tensors.retain(|tensor| !all.tensors.contains(tensor));
            all.tensors.append(&mut tensors);
        }
        all
    }

    /// The number of elements.
    pub(super) fn end(&self) -> i64 {
        self.ends.last().map_or(0, |&(end, _)| end)
    }

    pub(super) fn tensors(&self) -> &[TensorId] {
        &self.tensors
    }

    /// Takes each stretch of consecutive positions of `piece` through the runs that it crosses.
    pub(super) fn map(&self, piece: Piece, emit: &mut dyn FnMut(TensorId, Piece)) {
        let mut starts = piece.sorted_by(VALUE);
        let along = starts
            .dims
            .iter()
            .position(|dim| dim.step[VALUE] == 1)
            .map(|at| starts.dims.remove(at));
        let (len, step) = along.map_or((1, 0), |dim| (dim.len, dim.step[KEY]));
        starts.for_each(&mut |[label, position]| {
            let first = self.ends.partition_point(|&(end, _)| end <= position);
            let mut start = first.checked_sub(1).map_or((0, 0), |before| self.ends[before]);
            for &end in &self.ends[first..] {
                let skipped = position - start.0;
                let relabelled = |part: &Piece| {
                    part.map(|[place, index]| [place * step, index])
                        .shifted(KEY, label - skipped * step)
                };
                for (tensor, piece) in &self.pieces[start.1..end.1] {
                    if skipped <= 0 && end.0 <= position + len {
                        emit(*tensor, relabelled(piece));
                    } else {
                        piece.clip(KEY, skipped..skipped + len, &mut |part| {
                            emit(*tensor, relabelled(&part))
                        });
                    }
                }
                if end.0 >= position + len {
                    break;
                }
                start = end;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_that_are_joined_equal_one_list_wherever_they_are_cut() {
        let listed = |runs: std::ops::Range<u32>| {
            let mut listed = Listed::default();
            for run in runs {
                let piece = |place| (TensorId(run * 2 % 3), Piece::run([place * 5, run.into()], 5));
                listed.push((0..i64::from(run % 4)).map(piece));
            }
            listed
        };
        for (one, other) in (0..=9).flat_map(|other| (0..=other).map(move |one| (one, other))) {
            let parts = [0..one, one..other, other..9].map(listed);
            assert_eq!(Listed::joined(parts.into()), listed(0..9));
        }
    }
}

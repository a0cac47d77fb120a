//! Sums the partials that several tiles have of the same outputs.

use ipusim_codelets::cast;
use ipusim_codelets::reduce::ReduceAdd;
use ipusim_codelets::reduce::add::{self, ArraySource};
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, RegionPiece};
use ipusim_vertex::DType;

use crate::conv::axis::len;
use crate::conv::homes::{Share, Shares};
use crate::conv::plan::{Target, is_single_block};

/// Adds the vertices of one stage.
pub(super) struct Summer {
    input: DType,
    output: DType,
    target: Target,
    list: CodeletRef,
    single: CodeletRef,
    cast: CodeletRef,
}

impl Summer {
    pub fn new(input: DType, output: DType, target: Target) -> Self {
        let [list, single] = [ArraySource::List, ArraySource::Single]
            .map(|source| CodeletRef::new(ReduceAdd { input, output, source }));
        let cast = CodeletRef::new(cast::Cast1D::new(input, output));
        Self { input, output, target, list, single, cast }
    }

    /// Each tile of `out` sums its own share of `arrays`.
    pub fn add(&self, set: &mut ComputeSet, arrays: &[&Shares], out: &Shares) -> Result<()> {
        let mut found = Vec::new();
        out.0.iter().try_for_each(|share| self.add_share(set, arrays, share, &mut found))
    }

    fn add_share(
        &self,
        set: &mut ComputeSet,
        arrays: &[&Shares],
        share: &Share,
        found: &mut Vec<RegionPiece>,
    ) -> Result<()> {
        let (count, out) = (len(&share.places), share.edge(self.output));
        let mut end_to_end = |arrays: &mut dyn Iterator<Item = &&Shares>| {
            for (place, array) in (0..).step_by(count as usize).zip(arrays) {
                array.locate_run(place, &share.places, found);
            }
            set.take_region(self.input, found)
        };
        let vertex = if arrays.len() == 1 && self.input != self.output {
            let input = end_to_end(&mut arrays.iter());
            set.vertex(&self.cast, share.tile).edge(cast::IN, input).edge(cast::OUT, out)
        } else if is_single_block(self.input, arrays.len() as u64, count, &self.target) {
            // The array that is on the tile already is read where it is.
            let is_here =
                |array: &&Shares| matches!(&array.0[..], [only] if only.tile == share.tile);
            let own = arrays.iter().position(is_here).unwrap_or(0);
            let first = end_to_end(&mut arrays[own..=own].iter());
            let others = end_to_end(&mut arrays[..own].iter().chain(&arrays[own + 1..]));
            let vertex = set.vertex(&self.single, share.tile).edge(add::FIRST, first);
            vertex.edge(add::PARTIALS, others).edge(add::OUT, out)
        } else {
            let edges = Vec::from_iter(arrays.chunks(1).map(|array| end_to_end(&mut array.iter())));
            set.vertex(&self.list, share.tile).edges(add::PARTIALS, edges).edge(add::OUT, out)
        };
        vertex.add().map(drop)
    }
}

//! Cuts a tile's work into regions over which each broadcast operand is an inner or an outer one.
//!
//! The loops that walk a tile's memory are first cut until each, for each operand, either moves
//! through it or *holds* it still. A region is then as many of the innermost loops as make rows:
//! those that hold an outer operand come first, and those that hold an inner one last.

use ipusim_codelets::map::Broadcast;
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Edge, RegionPiece, Tensor};
use ipusim_region::{Dim, KEY, Piece, VALUE};
use smallvec::SmallVec;

use crate::spread::Portion;

/// A tile may always have the first number of regions, and up to the second if they are
/// `LEAST_MEAN_LEN` long. Past that, copying the operands out is quicker than starting each region.
const REGIONS: (i64, i64) = (32, 4096);
const LEAST_MEAN_LEN: i64 = 32;
/// The same with an outer operand, which is copied out an element at a time.
const LEAST_MEAN_OUTER_LEN: i64 = 8;

/// How each operand is broadcast over the output.
pub(super) struct Repeats<'a> {
    operands: &'a [Tensor],
    /// For each operand that is cut into rows, the spans of place values, in a position of the
    /// output, of the dimensions that move through it.
    moving: Vec<Option<Vec<(i64, i64)>>>,
    /// Where any operand changes between moving and holding, from the greatest down.
    radices: Vec<i64>,
    /// For the operands that are not cut into rows.
    plain: Vec<Broadcast>,
}

/// Contiguous places of a stretch.
pub(super) struct Region<'a> {
    pub portion: Portion<'a>,
    /// Its loops over (place, position), outermost first, if any operand is cut into rows.
    loops: Option<Piece>,
}

impl Region<'_> {
    pub fn len(&self) -> u64 {
        self.portion.1.end - self.portion.1.start
    }
}

impl<'a> Repeats<'a> {
    /// `operands` have the output's shape.
    pub fn new(operands: &'a [Tensor], is_used: impl Fn(usize) -> bool) -> Self {
        let (mut moving, mut radices, mut plain) = (Vec::new(), Vec::new(), Vec::new());
        for (index, operand) in operands.iter().enumerate() {
            let (mut spans, mut place) = (Vec::<(i64, i64)>::new(), 1);
            for (dim, &len) in operand.shape().iter().enumerate().rev().filter(|dim| *dim.1 > 1) {
                let next = place * len as i64;
                match spans.last_mut() {
                    _ if operand.view().repeats_along(dim) => {}
                    Some(span) if span.1 == place => span.1 = next,
                    _ => spans.push((place, next)),
                }
                place = next;
            }
            let is_scalar = spans.is_empty() && place > 1;
            let has_rows = is_used(index) && !spans.is_empty() && spans != [(1, place)];
            if has_rows {
                let ends = spans.iter().flat_map(|&(low, high)| [low, high]);
                radices.extend(ends.filter(|&radix| 1 < radix && radix < place));
            }
            moving.push(has_rows.then_some(spans));
            plain.push(if is_scalar { Broadcast::Scalar } else { Broadcast::Full });
        }
        radices.sort_unstable_by(|a, b| b.cmp(a));
        radices.dedup();
        Self { operands, moving, radices, plain }
    }

    /// The form of each operand on a tile that has `portions`, and the length of its chief rows.
    pub fn forms(&self, portions: &[Portion]) -> (Vec<Broadcast>, u64) {
        let (mut forms, mut nests) = (self.plain.clone(), Vec::new());
        if !self.radices.is_empty() {
            portions.iter().for_each(|portion| self.nests(portion, &mut |nest| nests.push(nest)));
        }
        let (len, mut row_len) = (nests.iter().map(Piece::count).sum::<i64>(), 1);
        for (operand, form) in forms.iter_mut().enumerate() {
            let holds = |dim: &Dim<2>| self.holds(operand, dim);
            let held = nests.iter().filter(|nest| nest.dims.iter().any(holds));
            if let Some(chief) = held.max_by_key(|nest| nest.count()) {
                let inner = chief.dims.iter().rev().take_while(|dim| !holds(dim));
                let columns: i64 = inner.map(|dim| dim.len).product();
                *form = if columns == 1 { Broadcast::Outer } else { Broadcast::Inner };
                row_len = row_len.max(columns as u64);
            } else if let Some([(1, period), ..]) = self.moving[operand].as_deref()
                && len > *period
            {
                // It repeats from one nest to the next, though within none.
                *form = Broadcast::Inner;
            }
        }
        let regions: i64 = nests.iter().map(|nest| self.split(nest, &forms).0.count()).sum();
        let has_outer = forms.contains(&Broadcast::Outer);
        let least = if has_outer { LEAST_MEAN_OUTER_LEN } else { LEAST_MEAN_LEN };
        if regions > (len / least).clamp(REGIONS.0, REGIONS.1) {
            return (self.plain.clone(), 1);
        }
        (forms, row_len)
    }

    /// Whether `forms` has an inner or an outer operand.
    pub fn has_rows(&self, forms: &[Broadcast]) -> bool {
        forms != self.plain
    }

    /// How many elements an inner or an outer operand gives to a region.
    pub fn len(&self, operand: usize, region: &Region) -> u64 {
        let dims = region.loops.iter().flat_map(|loops| &loops.dims);
        dims.filter(|dim| !self.holds(operand, dim)).map(|dim| dim.len as u64).product()
    }

    /// Cuts `portions` into regions that suit `forms`.
    pub fn regions<'p>(&self, portions: &[Portion<'p>], forms: &[Broadcast]) -> Vec<Region<'p>> {
        if !self.has_rows(forms) {
            return portions
                .iter()
                .map(|part| Region { portion: part.clone(), loops: None })
                .collect();
        }
        let mut regions = Vec::new();
        for portion in portions {
            self.nests(portion, &mut |nest| {
                let (starts, loops) = self.split(&nest, forms);
                starts.for_each(&mut |base| {
                    let places = base[KEY] as u64..(base[KEY] + loops.count()) as u64;
                    let loops = Some(Piece { base, ..loops.clone() });
                    regions.push(Region { portion: (portion.0, places), loops });
                });
            });
        }
        regions
    }

    /// The elements that an inner or an outer operand gives to a region.
    pub fn edge(&self, set: &mut ComputeSet, operand: usize, region: &Region) -> Edge {
        let mut loops = region.loops.clone().expect("the regions were cut for these forms");
        loops.dims.retain(|dim| !self.holds(operand, dim));
        let (tensor, mut pieces) = (&self.operands[operand], SmallVec::<[RegionPiece; 2]>::new());
        tensor.view().map(loops.packed_from(KEY, 0), &mut |tensor, piece| {
            pieces.push(RegionPiece { tensor, tile: None, piece });
        });
        set.region(tensor.dtype(), pieces)
    }

    /// Whether a loop of one of `nests` stays on one element of an operand.
    fn holds(&self, operand: usize, dim: &Dim<2>) -> bool {
        let stays = |&(low, high): &(i64, i64)| dim.step[VALUE].abs() % high < low;
        self.moving[operand].as_ref().is_some_and(|spans| spans.iter().all(stays))
    }

    /// Emits `portion` as nests that never carry over a radix, with their loops in memory order.
    fn nests(&self, (stretch, places): &Portion, emit: &mut dyn FnMut(Piece)) {
        for piece in &stretch.pieces {
            piece.clip(KEY, places.start as i64..places.end as i64, &mut |piece| {
                align(piece.sorted_by(VALUE), &self.radices, &mut |mut nest| {
                    for dim in nest.dims.iter_mut().filter(|dim| dim.step[KEY] < 0) {
                        nest.base =
                            [0, 1].map(|track| nest.base[track] + (dim.len - 1) * dim.step[track]);
                        dim.step = dim.step.map(|step| -step);
                    }
                    nest.dims.sort_unstable_by_key(|dim| -dim.step[KEY]);
                    emit(nest);
                });
            });
        }
    }

    /// The loops of `nest` that go from region to region, and those within one.
    fn split(&self, nest: &Piece, forms: &[Broadcast]) -> (Piece, Piece) {
        let (mut outer, mut len) = (nest.dims.len(), 1);
        while let Some(next) = outer.checked_sub(1).map(|index| &nest.dims[index]) {
            let breaks_rows = |(operand, form): (usize, &Broadcast)| {
                let change = nest
                    .dims
                    .get(outer)
                    .map(|last| [last, next].map(|dim| self.holds(operand, dim)));
                matches!(
                    (form, change),
                    (Broadcast::Inner, Some([true, false]))
                        | (Broadcast::Outer, Some([false, true]))
                )
            };
            if next.step[KEY] != len || forms.iter().enumerate().any(breaks_rows) {
                break;
            }
            (outer, len) = (outer - 1, len * next.len);
        }
        let part = |dims: &[Dim<2>]| Piece { base: nest.base, dims: dims.into() };
        (part(&nest.dims[..outer]), part(&nest.dims[outer..]))
    }
}

/// Aligns positions, which run upwards, to each radix in turn. What comes before the first boundary
/// is cut off by itself: otherwise every later row would be cut in two at the same phase.
fn align(nest: Piece, radices: &[i64], emit: &mut dyn FnMut(Piece)) {
    let Some((&radix, others)) = radices.split_first() else { return emit(nest) };
    let mut go_on = |part: Piece| part.align(VALUE, radix, &mut |part| align(part, others, emit));
    let carrying = nest.dims.iter().enumerate().filter(|(_, dim)| dim.step[VALUE] % radix != 0);
    if let Some((index, dim)) = carrying.max_by_key(|(_, dim)| dim.step[VALUE]) {
        let (phase, step) = (nest.base[VALUE] % radix, dim.step[VALUE]);
        let head = (radix - phase + step - 1) / step;
        if phase >= step && head < dim.len {
            go_on(nest.slice(index, 0..head));
            return go_on(nest.slice(index, head..dim.len));
        }
    }
    go_on(nest);
}

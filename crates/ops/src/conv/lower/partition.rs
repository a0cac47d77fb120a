//! Which tile does which part of a transformed convolution, and where its operands are kept.

use std::ops::Range;

use ipusim_codelets::conv::Grouping;
use ipusim_region::TileId;

use crate::conv::axis::Axis;
use crate::conv::geometry::{Geometry, MAX_AXES};
use crate::conv::homes::{Homes, Order, Shares, indices};
use crate::conv::indexing::{FIELD, RANK};
use crate::conv::plan::{Pass, Plan, Splits};
use crate::conv::rows::part;

/// The fewest bytes of an input, and of weights, that earn a tile (PopLibs).
const LEAST_INPUT_BYTES: u64 = 128;
const LEAST_WEIGHT_BYTES: u64 = 256;

// The axes that work is cut along, in the usual order of the tiles: neighbours want the same input.
pub(super) const GROUP_PART: usize = 0;
pub(super) const IN_PART: usize = 1;
pub(super) const KERNEL_PART: usize = 2;
pub(super) const BATCH_PART: usize = KERNEL_PART + MAX_AXES;
pub(super) const FIELD_PART: usize = BATCH_PART + 1;
pub(super) const OUT_PART: usize = FIELD_PART + MAX_AXES;
const PARTS: usize = OUT_PART + 1;

/// The number of a part along each axis.
pub(super) type PartIndex = [u64; PARTS];

/// The axes of an output's cells.
const OUTPUT_AXES: [usize; RANK] =
    [GROUP_PART, BATCH_PART, OUT_PART, FIELD_PART, FIELD_PART + 1, FIELD_PART + 2];
const WEIGHT_AXES: [usize; RANK] =
    [GROUP_PART, OUT_PART, IN_PART, KERNEL_PART, KERNEL_PART + 1, KERNEL_PART + 2];

fn flat(splits: &Splits) -> PartIndex {
    let Splits { groups, inputs, kernel: [k0, k1, k2], batch, field: [f0, f1, f2], outputs } =
        *splits;
    [groups, inputs, k0, k1, k2, batch, f0, f1, f2, outputs]
}

pub(super) struct Partition {
    /// The parts that work side by side along each axis.
    parallel: PartIndex,
    /// The edges of the parts along each axis, in elements.
    cuts: [Vec<u64>; PARTS],
    tile_strides: PartIndex,
    first_tile: u32,
    pub grouping: Grouping,
    pub axes: [Axis; MAX_AXES],
    element_size: u64,
}

impl Partition {
    pub fn new(geometry: &Geometry, plan: &Plan, (first_tile, spans_ipus): (u32, bool)) -> Self {
        let (grouping, parallel) = (plan.method.grouping(), flat(&plan.splits));
        let axes = geometry.all_axes();
        let sizes = flat(&Splits {
            groups: geometry.groups.next_multiple_of(grouping.groups),
            inputs: geometry.inputs.next_multiple_of(grouping.inputs),
            kernel: axes.map(|axis| axis.kernel),
            batch: geometry.batch,
            field: axes.map(|axis| axis.output),
            outputs: geometry.outputs.next_multiple_of(grouping.outputs),
        });
        let Grouping { groups, inputs, outputs } = grouping;
        let mut grains = flat(&Splits { groups, inputs, outputs, ..Splits::all(1) });
        grains[FIELD_PART + geometry.axes.len() - 1] = plan.field_grain;
        let cuts = std::array::from_fn(|axis| {
            let (size, grain, parts) = (sizes[axis], grains[axis], parallel[axis]);
            (0..=parts)
                .map(|index| size.min(grain * part(size.div_ceil(grain), parts, index).start))
                .collect()
        });

        // In a joint plan each pass numbers its tiles by group, then by the weights' rows.
        let mut nesting: [usize; PARTS] = std::array::from_fn(|axis| axis);
        match plan.joint {
            // The tiles that sum each other's partials stay on one chip.
            None if spans_ipus => nesting[IN_PART..OUT_PART].rotate_left(BATCH_PART - IN_PART),
            Some(Pass::TrainingBwd) => nesting[IN_PART..].rotate_left(1),
            Some(Pass::TrainingWu) => nesting[IN_PART..].rotate_right(1),
            _ => {}
        }
        let (mut tile_strides, mut stride) = ([0; PARTS], 1);
        for axis in nesting.into_iter().rev() {
            tile_strides[axis] = stride;
            stride *= parallel[axis];
        }
        Self {
            parallel,
            cuts,
            tile_strides,
            first_tile,
            grouping,
            axes,
            element_size: geometry.dtype.size(),
        }
    }

    pub fn range(&self, index: &PartIndex, axis: usize) -> Range<u64> {
        let cuts = &self.cuts[axis][index[axis] as usize..];
        cuts[0]..cuts[1]
    }

    pub fn tile(&self, index: &PartIndex) -> TileId {
        let along = |axis: usize| index[axis] * self.tile_strides[axis];
        TileId(self.first_tile + (0..PARTS).map(along).sum::<u64>() as u32)
    }

    /// The parts that have these numbers along these axes.
    fn parts(
        &self,
        fixed: impl IntoIterator<Item = (usize, u64)>,
    ) -> impl Iterator<Item = PartIndex> {
        let mut ranges = self.parallel.map(|parts| 0..parts);
        fixed.into_iter().for_each(|(axis, number)| ranges[axis] = number..number + 1);
        indices(ranges)
    }

    fn tiles(&self, fixed: impl IntoIterator<Item = (usize, u64)>) -> Vec<TileId> {
        self.parts(fixed).map(|index| self.tile(&index)).collect()
    }

    /// The parts that have partials of a cell of the output.
    pub fn contributors(&self, cell: [u64; RANK]) -> impl Iterator<Item = PartIndex> {
        self.parts(OUTPUT_AXES.into_iter().zip(cell))
    }

    /// Each cell is shared over the tiles that sum it, in whole vectors of `vector` partials.
    pub fn output_homes(&self, vector: u64) -> Homes {
        let order = Order::activations(self.grouping.groups, self.grouping.outputs);
        Homes::new(order, OUTPUT_AXES.map(|axis| self.cuts[axis].clone()), |cell, len| {
            let tiles = self.tiles(OUTPUT_AXES.into_iter().zip(cell));
            Shares::new(len, num_integer::lcm(order.area(), vector), 1, &tiles)
        })
    }

    /// The order of the weights, and the fewest of them that earn a tile.
    pub fn weight_order(&self) -> (Order, u64) {
        let Grouping { groups, inputs, outputs } = self.grouping;
        (Order::weights(groups, inputs, outputs), LEAST_WEIGHT_BYTES / self.element_size)
    }

    /// The same, for the input.
    pub fn input_order(&self) -> (Order, u64) {
        (
            Order::activations(self.grouping.groups, self.grouping.inputs),
            LEAST_INPUT_BYTES / self.element_size,
        )
    }

    pub fn weight_homes(&self) -> Homes {
        let (order, least) = self.weight_order();
        Homes::new(order, WEIGHT_AXES.map(|axis| self.cuts[axis].clone()), |cell, len| {
            Shares::new(len, order.area(), least, &self.tiles(WEIGHT_AXES.into_iter().zip(cell)))
        })
    }

    /// Along each field axis the input is cut as the output is, or as the kernel is if that
    /// spans more of it. A halo goes with the cell before it, as in PopLibs.
    pub fn input_homes(&self) -> Homes {
        let (order, least) = self.input_order();
        let mut followed = [GROUP_PART, BATCH_PART, IN_PART, 0, 0, 0].map(|axis| (axis, false));
        let mut cuts = followed.map(|(axis, _)| self.cuts[axis].clone());
        for (index, axis) in self.axes.iter().enumerate() {
            let mut terms = [
                (FIELD_PART, axis.stride, axis.output),
                (KERNEL_PART, axis.kernel_step, axis.kernel),
            ];
            terms.sort_by_key(|&(_, step, len)| -step.abs() * len as i64);
            let [(major, step, _), (_, minor_step, minor_len)] = terms;
            let [low, high] =
                [i64::min, i64::max].map(|end| end(minor_step * (minor_len as i64 - 1), 0));
            // From where the outputs of a cell start to the first input that only they read.
            let lead = if step > 0 { (high + 1 - step).max(low) } else { high + 1 } - axis.offset;
            let reads = |&cut: &u64| {
                ((step * cut as i64 + lead) / axis.input_step).clamp(0, axis.input as i64) as u64
            };
            let own = &mut cuts[FIELD + index];
            *own = self.cuts[major + index].iter().map(reads).collect();
            own.sort_unstable();
            let last = own.len() - 1;
            (own[0], own[last]) = (0, axis.input);
            followed[FIELD + index] = (major + index, (step < 0) != (axis.input_step < 0));
        }
        Homes::new(order, cuts, |cell, len| {
            let fixed = followed.into_iter().zip(cell).map(|((axis, is_reversed), number)| {
                (axis, if is_reversed { self.parallel[axis] - 1 - number } else { number })
            });
            Shares::new(len, order.area(), least, &self.tiles(fixed))
        })
    }
}

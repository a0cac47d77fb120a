//! The vertices that a plan can choose, and the planner's guess at their cost.

use std::fmt;

use ipusim_codelets::conv::{
    Amp, Amp1x1, AmpNx1, Blocks, Grouping, HorizontalMac, OuterProduct, Slic, VerticalMac,
};
use ipusim_vertex::DType::{self, F16, F32};
use num_integer::Integer;

use super::search::useful_splits;
use super::{Options, Splits, Target};
use crate::conv::axis::Axis;
use crate::conv::geometry::Geometry;
use crate::conv::rows::worker_loads;

/// The AMP units of the first chips. Later ones can also use just so many.
pub(super) const BASIC_UNITS: u64 = 8;
/// The channels of the widest block.
const WIDEST_BLOCK: u64 = 16;
/// Worker cycles that PopLibs' planner adds to each row of the vertical MAC.
const VERTICAL_ROW_MARGIN: u64 = 2;

/// A kind of convolution vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConvMethod {
    /// The matrix units: `ConvAmp1x1` and `ConvAmpNx1`.
    Amp,
    /// `ConvSlic`, for narrow f16 groups.
    Slic,
    /// `ConvHorizontalMac`: dot products along the channels.
    HorizontalMac,
    /// `ConvVerticalMac`: four f16 groups side by side, along the kernel.
    VerticalMac,
    /// `OuterProduct`.
    OuterProduct,
}

/// A kind of vertex with its types and grouping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Amp(AmpNx1),
    Slic(Slic),
    HorizontalMac(HorizontalMac),
    VerticalMac,
    OuterProduct(OuterProduct),
}

/// A vertex's cycles, as a function of its blocks alone: they are linear in G, GO, GI and GIO.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockCost([i64; 5]);

impl BlockCost {
    fn of(cost: impl Fn(Blocks) -> u64) -> Self {
        let [one, groups, inputs, outputs, both] =
            [(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2), (1, 2, 2)]
                .map(|(g, i, o)| cost(Blocks::new(g, i, o)) as i64);
        let (per_group, per_pair) = (groups - one, both - inputs - outputs + one);
        Self([one - per_group, per_group, inputs - one, outputs - one, per_pair])
    }

    pub fn at(&self, blocks: Blocks) -> u64 {
        let Self([entry, group, input, output, pair]) = *self;
        let (inputs, outputs) = (blocks.inputs as i64 - 1, blocks.outputs as i64 - 1);
        let group = group + inputs * (input + outputs * pair) + outputs * output;
        (entry + blocks.groups as i64 * group) as u64
    }

    /// No more than the cost of any `blocks` blocks.
    pub fn at_least(&self, blocks: u64) -> u64 {
        let Self([_, group, input, output, pair]) = *self;
        let rates = [group, input, output, pair].into_iter().filter(|&rate| rate > 0);
        blocks * rates.min().unwrap_or(0) as u64
    }
}

impl Method {
    /// Every method that can do `geometry`, which is transformed.
    pub(super) fn candidates(geometry: &Geometry, options: Options, target: &Target) -> Vec<Self> {
        let (input, partials, axes) = (geometry.dtype, options.partials, &geometry.axes);
        let mut found = Vec::from_iter(amp_candidates(input, partials, target));
        if input.is_f8() {
            // Their vertices use all the units.
            found.retain(|method| method.grouping().outputs == target.units(input, partials));
            found.retain(|method| options.method.is_none_or(|kind| kind == method.kind()));
            return found;
        }
        let one_pass = geometry.inputs <= Amp::depth(input) && axes.iter().all(|a| a.kernel == 1);
        if (input, partials) == (F16, F32) && one_pass {
            // A single pass rounds once, so it may write f16 at once.
            let whole = |method: &Self| method.grouping().inputs == Amp::depth(input);
            found.extend(amp_candidates(input, F16, target).filter(whole));
        }
        let slides = axes.iter().all(|axis| axis.kernel_step == 1 && axis.input_step > 0);
        if input == F16 && slides && axes[axes.len() - 1].stride <= 2 {
            let most_chains = if partials == F16 { target.units(F16, F16) / 4 } else { 2 };
            for chains in [4, 2].into_iter().filter(|&chains| chains <= most_chains) {
                found.extend([4, 2, 1].map(|groups| Self::Slic(Slic { partials, chains, groups })));
            }
        }
        let grain = 4 / input.size();
        found.extend(useful_splits(geometry.inputs.div_ceil(grain), u64::MAX).into_iter().map(
            |(_, grains)| {
                Self::HorizontalMac(HorizontalMac { input, partials, in_channels: grains * grain })
            },
        ));
        if (input, partials) == (F16, F32) {
            found.push(Self::VerticalMac);
        }
        // Its products are rounded at once, which is exact enough only if none is added to them.
        if axes.iter().all(Axis::is_plain) && (geometry.inputs == 1 || partials == input) {
            let out_channels = input.vector_width();
            found.push(Self::OuterProduct(OuterProduct { dtype: input, out_channels }));
        }
        found.retain(|method| options.method.is_none_or(|kind| kind == method.kind()));
        found
    }

    fn kind(self) -> ConvMethod {
        match self {
            Self::Amp(_) => ConvMethod::Amp,
            Self::Slic(_) => ConvMethod::Slic,
            Self::HorizontalMac(_) => ConvMethod::HorizontalMac,
            Self::VerticalMac => ConvMethod::VerticalMac,
            Self::OuterProduct(_) => ConvMethod::OuterProduct,
        }
    }

    pub fn grouping(self) -> Grouping {
        match self {
            Self::Amp(nx1) => Grouping::new(1, nx1.in_channels, nx1.amp.out_channels),
            Self::Slic(slic) => slic.grouping(),
            Self::HorizontalMac(mac) => mac.grouping(),
            Self::VerticalMac => VerticalMac::GROUPING,
            Self::OuterProduct(product) => Grouping::new(1, 1, product.out_channels),
        }
    }

    pub fn partials(self) -> DType {
        match self {
            Self::Amp(nx1) => nx1.amp.partials,
            Self::Slic(slic) => slic.partials,
            Self::HorizontalMac(mac) => mac.partials,
            Self::VerticalMac => F32,
            Self::OuterProduct(product) => product.dtype,
        }
    }

    /// The kernel positions along `axis`, of `axes`, that one pass takes in.
    pub fn window(self, axis: usize, axes: usize) -> u64 {
        match self {
            Self::Amp(nx1) if axis == 0 => nx1.height(),
            Self::Slic(_) if axis + 1 == axes => Slic::WINDOW,
            _ => 1,
        }
    }

    /// Whether a tile may have more than one block of input channels, and of output channels.
    pub(super) fn loops_over_channels(self) -> [bool; 2] {
        match self {
            Self::Amp(_) | Self::HorizontalMac(_) => [true, true],
            Self::Slic(_) => [false, false],
            Self::VerticalMac => [true, false],
            Self::OuterProduct(_) => [false, true],
        }
    }

    /// No more than the tile cycles for one block at one output and one kernel position.
    pub(super) fn least_cycles(self) -> f64 {
        match self {
            Self::Amp(AmpNx1 { amp, in_channels }) => {
                let rate = amp.units * if amp.input == F32 { 1 } else { amp.input.vector_width() };
                (in_channels * amp.out_channels) as f64 / rate as f64
            }
            Self::Slic(slic) => 1.0 / slic.chains as f64,
            Self::HorizontalMac(mac) => (mac.row_cycles(1) - mac.row_cycles(0)) as f64,
            Self::VerticalMac => 2.0,
            Self::OuterProduct(product) => (product.cost(1, 1) - product.cost(1, 0)) as f64,
        }
    }

    /// The cost of a tile of these sizes, as if every kernel position reached every output.
    pub(super) fn cost(
        self,
        geometry: &Geometry,
        tile: &Splits,
        target: &Target,
    ) -> Option<BlockCost> {
        let (axes, workers) = (&geometry.axes, target.workers);
        let last = axes.len() - 1;
        let active = |axis: usize| tile.field[axis].div_ceil(axes[axis].output_step());
        let (rows, width) = (tile.batch * (0..last).map(active).product::<u64>(), active(last));
        let (outputs, taps) = (tile.positions(), tile.kernel.iter().product::<u64>());
        Some(match self {
            Self::Amp(mut nx1) => {
                let one_row = geometry.batch == 1 && axes[..last].iter().all(|a| a.output == 1);
                let dense = || axes.iter().all(|axis| axis.input_step.abs() == axis.stride);
                if taps == 1 && nx1.height() == 1 && one_row && dense() {
                    let vertex = Amp1x1(nx1.amp);
                    let times = vertex.pass_times(worker_loads(1, width, workers, |len| len));
                    return Some(BlockCost::of(|blocks| vertex.cost(blocks, times)));
                }
                if nx1.height() > 1 && nx1.amp.units < target.units(nx1.amp.input, nx1.amp.partials)
                {
                    nx1.in_channels *= 2;
                }
                let time = nx1.pass_time(worker_loads(rows, width, workers, |n| nx1.row_cycles(n)));
                let (outer, inner) = (tile.kernel[0].div_ceil(nx1.height()), taps / tile.kernel[0]);
                let kernel = nx1.kernel_time(outer, inner, outer * inner * time);
                let in_f32 = AmpNx1 { amp: Amp { partials: F32, ..nx1.amp }, ..nx1 };
                let clear = in_f32.clear_time(outputs, workers);
                BlockCost::of(|blocks| nx1.cost(blocks, kernel, clear))
            }
            Self::Slic(slic) => {
                let (width, stride) = (tile.field[last], axes[last].stride as u64);
                let [first, later] = [true, false].map(|first| {
                    let row = |n| slic.row_cycles(n, stride, first);
                    let loads = worker_loads(outputs / width, width, workers, row);
                    slic.pass_time(loads.max().unwrap_or(0), workers)
                });
                let passes = taps / tile.kernel[last] * tile.kernel[last].div_ceil(Slic::WINDOW);
                let time = first + (passes - 1) * later;
                BlockCost::of(|blocks| slic.cost(blocks.groups, passes, outputs, time))
            }
            Self::HorizontalMac(mac) => {
                let (whole, pieces, cuts) = worker_pieces(rows, workers);
                let rest = (pieces > 0).then(|| mac.row_cycles(pieces * (width + cuts - 1) / cuts));
                let load = taps * (whole * mac.row_cycles(width) + rest.unwrap_or(0));
                BlockCost::of(|blocks| mac.cost(blocks, taps, outputs, load, workers))
            }
            Self::VerticalMac => {
                let ((whole, pieces, cuts), width) =
                    (worker_pieces(outputs, workers), tile.kernel[last]);
                let row = |len| VerticalMac::row_cycles(len) + VERTICAL_ROW_MARGIN;
                let load = taps / width * (whole * row(width) + pieces * row(width.div_ceil(cuts)));
                BlockCost::of(|blocks| {
                    VerticalMac::cost(blocks, outputs / tile.batch, load, workers)
                })
            }
            Self::OuterProduct(product) => {
                if rows > 1 {
                    return None;
                }
                let share = width.div_ceil(workers);
                BlockCost::of(|blocks| {
                    blocks.groups * workers * product.cost(blocks.outputs, share)
                })
            }
        })
    }
}

/// A worker's whole rows and further pieces, and the pieces in a row, when rows are cut just
/// finely enough to go round the workers evenly.
fn worker_pieces(rows: u64, workers: u64) -> (u64, u64, u64) {
    let cuts = workers / workers.gcd(&rows);
    let pieces = rows * cuts / workers;
    (pieces / cuts, pieces % cuts, cuts)
}

fn amp_candidates(input: DType, partials: DType, target: &Target) -> impl Iterator<Item = Method> {
    let all = target.units(input, partials);
    let shapes = [
        (all > 0).then_some((all, all)),
        (all > BASIC_UNITS).then_some((BASIC_UNITS, BASIC_UNITS)),
        (all == BASIC_UNITS && input == F16).then_some((all, WIDEST_BLOCK)),
    ];
    [1, 2, 4].into_iter().flat_map(move |height| {
        shapes.into_iter().flatten().map(move |(units, out_channels)| {
            let amp = Amp { input, partials, units, out_channels };
            Method::Amp(AmpNx1 { amp, in_channels: Amp::depth(input) / height })
        })
    })
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Amp(_) => "AMP",
            Self::Slic(_) => "SLIC",
            Self::HorizontalMac(_) => "horizontal MAC",
            Self::VerticalMac => "vertical MAC",
            Self::OuterProduct(_) => "outer product",
        };
        let Grouping { groups, inputs, outputs } = self.grouping();
        write!(f, "{name} ({groups},{inputs},{outputs}) into {}", self.partials())
    }
}

//! The rows of the convolution vertices' tables, each rebuilt as a vertex with real work lists.

use ipusim_codelets::conv::{
    self, Amp, Amp1x1, AmpNx1, Blocks, Grouping, HorizontalMac, Slic, VerticalMac, WorkLists,
};
use ipusim_vertex::{Codelet, DType, Harness};

use super::{Priced, Result, Row, WORKERS, plain};

/// The sizes of a vertex. The positions are those in one block of `in`, `weights` and `out`.
struct Sizes {
    grouping: Grouping,
    blocks: Blocks,
    positions: [u64; 3],
}

impl Row {
    fn count(&self, column: &str) -> Result<u64> {
        self.number(column).map(|number| number as u64)
    }

    fn dtype(&self, column: &str) -> Result<DType> {
        DType::from_name(self.text(column)?).ok_or_else(|| format!("`{column}` is not a type"))
    }

    fn blocks(&self) -> Result<Blocks> {
        Ok(Blocks::new(
            self.count("conv_groups")?,
            self.count("in_groups")?,
            self.count("out_groups")?,
        ))
    }

    fn amp(&self) -> Result<Amp> {
        Ok(Amp {
            input: self.dtype("input")?,
            partials: self.dtype("partials")?,
            units: self.count("units")?,
            out_channels: self.count("out_chans_per_group")?,
        })
    }

    fn outputs(&self) -> Result<u64> {
        Ok(self.count("rows")? * self.count("width")?)
    }

    /// The lengths of each worker's rows.
    fn work(&self) -> Result<Vec<Vec<u32>>> {
        let length = |word: &str| word.parse().map_err(|_| format!("`{word}` is not a length"));
        let lists = self.text("work")?.split('|');
        lists.map(|list| list.split_whitespace().map(length).collect()).collect()
    }

    /// The same lists for each of `passes`, with their rows end to end.
    fn lists(&self, passes: u64, stride: u32) -> Result<WorkLists> {
        let (work, mut lists) = (self.work()?, WorkLists::default());
        for _ in 0..passes {
            let mut next = 0;
            for lengths in &work {
                lists.push(lengths.iter().map(|&len| {
                    next += len;
                    conv::Row { out: next - len, input: stride * (next - len), len }.words()
                }));
            }
        }
        Ok(lists)
    }
}

fn vertex<'a>(codelet: &'a dyn Codelet, sizes: Sizes, lists: &WorkLists) -> Harness<'a> {
    let Sizes { grouping, blocks, positions: [inputs, taps, outputs] } = sizes;
    let groups = blocks.groups * grouping.groups;
    let (from, to) = (blocks.inputs * grouping.inputs, blocks.outputs * grouping.outputs);
    (Harness::new(codelet).zeros("in", (groups * from * inputs) as usize))
        .zeros("weights", (groups * from * to * taps) as usize)
        .zeros("out", (groups * to * outputs) as usize)
        .state("blocks", &blocks.words())
        .state("lists", &lists.lists)
        .state("rows", &lists.rows)
}

pub(super) fn amp_1x1(row: &Row) -> Result<Priced> {
    let (amp, width) = (row.amp()?, row.count("width")?);
    let grouping = Grouping::new(1, Amp::depth(amp.input), amp.out_channels);
    let sizes = Sizes { grouping, blocks: row.blocks()?, positions: [width, 1, width] };
    super::price(vertex(&Amp1x1(amp), sizes, &row.lists(1, 1)?)).map(plain)
}

pub(super) fn amp_nx1(row: &Row) -> Result<Priced> {
    let codelet = AmpNx1 { amp: row.amp()?, in_channels: row.count("in_chans_per_group")? };
    let (inner, outputs) = (row.count("kernel_inner")?, row.outputs()?);
    let (passes, height) = (row.count("kernel_outer")? * inner, codelet.height());
    let sizes = Sizes {
        grouping: Grouping::new(1, codelet.in_channels, codelet.amp.out_channels),
        blocks: row.blocks()?,
        positions: [outputs + height - 1, passes * height, outputs],
    };
    let vertex = vertex(&codelet, sizes, &row.lists(passes, 1)?);
    super::price(vertex.state("kernel_inner", &[inner as u32])).map(plain)
}

pub(super) fn slic(row: &Row) -> Result<Priced> {
    let (chains, groups) = (row.count("chains")?, row.count("groups_per_block")?);
    let codelet = Slic { partials: row.dtype("partials")?, chains, groups };
    let (passes, outputs, stride) =
        (row.count("sub_kernels")?, row.outputs()?, row.count("stride")?);
    let sizes = Sizes {
        grouping: codelet.grouping(),
        blocks: Blocks::new(row.count("blocks")?, 1, 1),
        positions: [stride * outputs + Slic::WINDOW, passes * Slic::WINDOW, outputs],
    };
    let vertex = vertex(&codelet, sizes, &row.lists(passes, stride as u32)?);
    super::price(vertex.state("in_stride", &[stride as i32])).map(plain)
}

pub(super) fn horizontal_mac(row: &Row) -> Result<Priced> {
    let mac = HorizontalMac {
        input: row.dtype("input")?,
        partials: row.dtype("partials")?,
        in_channels: row.count("in_chans_per_group")?,
    };
    let (taps, outputs, blocks) = (row.count("kernel_positions")?, row.outputs()?, row.blocks()?);
    let sizes = Sizes { grouping: mac.grouping(), blocks, positions: [outputs, taps, outputs] };
    let cycles = super::price(vertex(&mac, sizes, &row.lists(taps, 1)?))?;

    let charged = |lengths: &Vec<u32>| -> u64 {
        let rows = lengths.iter().map(|&len| u64::from(len)).enumerate();
        rows.map(|(index, len)| mac.row_cycles(len) - u64::from(index > 0) * len * mac.dot_cycles())
            .sum()
    };
    let load = taps * row.work()?.iter().map(charged).max().unwrap_or(0);
    let quirk = (mac.partials == DType::F16).then(|| {
        let cycles = mac.cost(blocks, taps, outputs, load, WORKERS as u64);
        ("charges f16 partials for the dot products of a worker's first row only", cycles)
    });
    Ok(Priced { cycles, quirk })
}

pub(super) fn vertical_mac(row: &Row) -> Result<Priced> {
    let (kernel_rows, width) = (row.count("kernel_rows")?, row.count("kernel_width")?);
    let mut lists = WorkLists::default();
    for lengths in row.work()? {
        lists.push((0..kernel_rows).flat_map(|_| &lengths).map(|&len| [0, 0, len, 0]));
    }
    let sizes = Sizes {
        grouping: VerticalMac::GROUPING,
        blocks: Blocks::new(row.count("blocks")?, row.count("in_chans")?, 1),
        positions: [width, kernel_rows * width, row.count("outputs")?],
    };
    super::price(vertex(&VerticalMac, sizes, &lists)).map(plain)
}

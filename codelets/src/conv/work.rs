//! The sizes and work lists that the convolution vertices share, and what makes them safe to run.

use std::ops::RangeInclusive;

use ipusim_vertex::DType::{self, I32, U32};
use ipusim_vertex::{Field, FieldId, Role, Shape};

use super::{BLOCKS, IN, IN_STRIDE, LISTS, OUT, OUT_STRIDE, ROWS, WEIGHTS};

/// The most multiply-adds of one vertex, so that its cycles cannot overflow.
const MOST_PRODUCTS: u128 = 1 << 48;

/// How many of each axis lie innermost in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grouping {
    /// Convolution groups.
    pub groups: u64,
    /// Input channels.
    pub inputs: u64,
    /// Output channels.
    pub outputs: u64,
}

/// How many blocks of a [`Grouping`] a vertex has along each axis.
pub type Blocks = Grouping;

impl Grouping {
    /// Groups, input channels and output channels.
    pub const fn new(groups: u64, inputs: u64, outputs: u64) -> Self {
        Self { groups, inputs, outputs }
    }

    /// The product of the three.
    pub const fn product(self) -> u64 {
        self.groups * self.inputs * self.outputs
    }

    /// The value of the field `blocks`.
    pub fn words(self) -> [u32; 3] {
        [self.groups, self.inputs, self.outputs].map(|count| count as u32)
    }
}

/// A run of products, by positions within a block. It steps by the vertex's strides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The first output.
    pub out: u32,
    /// The first input.
    pub input: u32,
    /// The number of steps.
    pub len: u32,
}

/// The values of the fields `lists` and `rows`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkLists {
    /// The number of rows in each list.
    pub lists: Vec<u32>,
    /// The words of all the rows.
    pub rows: Vec<u32>,
}

impl WorkLists {
    /// Adds the next worker's list. Each row is a [`Row::words`], with any words that follow it.
    pub fn push<const N: usize>(&mut self, rows: impl IntoIterator<Item = [u32; N]>) {
        let before = self.rows.len();
        self.rows.extend(rows.into_iter().flatten());
        self.lists.push(((self.rows.len() - before) / N) as u32);
    }
}

impl Row {
    /// The numbers that it takes in the field `rows`.
    pub const WORDS: usize = 3;

    /// The row as it is kept in the field `rows`.
    pub fn words(self) -> [u32; Self::WORDS] {
        [self.out, self.input, self.len]
    }

    pub(super) fn of(words: &[u32]) -> Self {
        Self { out: words[0], input: words[1], len: words[2] }
    }
}

/// The fields up to `out_stride`.
pub(super) fn fields(input: DType, partials: DType, lists: &'static str) -> Vec<Field> {
    let mut fields = vec![
        Field::input("in", input).aligned(8).doc("Inputs, as [G][I][position][g][i]."),
        Field::input("weights", input).aligned(8).doc("As [G][O][I][kernel position][g][o][i]."),
        Field::output("out", partials).aligned(8).doc("Partials, as [G][O][position][g][o]."),
        Field::state("blocks", U32).list().doc(
            "G, I and O: the blocks of convolution groups, input channels and output channels.",
        ),
        Field::state("lists", U32).list().doc(lists),
        Field::state("rows", U32).list().doc(
            "For each row of each list: its first output position, its first input position and \
             its length. The rows of one kernel position share no output.",
        ),
        Field::state("in_stride", I32).or(1.0).doc("The input positions that a row steps by."),
        Field::state("out_stride", I32).or(1.0).doc("The output positions that a row steps by."),
    ];
    fields[..2].iter_mut().for_each(|operand| operand.takes_either_f8 = input.is_f8());
    // A tile keeps sizes and work lists as 16-bit numbers (PopLibs).
    fields
        .iter_mut()
        .filter(|field| field.role == Role::State)
        .for_each(|field| field.item_bytes = 2);
    fields
}

/// A vertex's sizes and work lists.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub grouping: Grouping,
    pub blocks: Blocks,
    /// The positions in one block of `in`, `weights` and `out`.
    pub inputs: u64,
    pub taps: u64,
    pub outputs: u64,
    pub in_stride: i64,
    pub out_stride: i64,
    pub workers: u64,
    lists: &'a [u32],
    rows: &'a [u32],
    row_words: usize,
}

impl<'a> Work<'a> {
    /// Reads the fields, whose rows have `row_words` words each, and checks their sizes.
    pub fn read(shape: &Shape<'a>, grouping: Grouping, row_words: usize) -> Result<Self, String> {
        let &[groups @ 1..=u32::MAX, inputs @ 1..=u32::MAX, outputs @ 1..=u32::MAX] =
            shape.table(BLOCKS)
        else {
            return Err("`blocks` takes three numbers, none of them 0".into());
        };
        let blocks = Blocks::new(groups.into(), inputs.into(), outputs.into());
        let positions = |field: FieldId, name: &str, factors: &[u64]| {
            let each = factors.iter().fold(1u64, |product, &n| product.saturating_mul(n));
            match shape.total(field) {
                len if len > 0 && len.is_multiple_of(each) => Ok(len / each),
                len => Err(format!(
                    "`{name}` has {len} elements, but its blocks take {each} for each position"
                )),
            }
        };
        let (g, i, o) = (grouping.groups, grouping.inputs, grouping.outputs);
        let all = [blocks.groups, blocks.inputs, blocks.outputs, g, i, o];
        let work = Self {
            grouping,
            blocks,
            inputs: positions(IN, "in", &[blocks.groups, blocks.inputs, g, i])?,
            taps: positions(WEIGHTS, "weights", &all)?,
            outputs: positions(OUT, "out", &[blocks.groups, blocks.outputs, g, o])?,
            in_stride: shape.state::<i32>(IN_STRIDE).into(),
            out_stride: shape.state::<i32>(OUT_STRIDE).into(),
            workers: shape.workers(),
            lists: shape.table(LISTS),
            rows: shape.table(ROWS),
            row_words,
        };
        let listed: u64 = work.lists.iter().map(|&rows| u64::from(rows)).sum();
        if listed * row_words as u64 != work.rows.len() as u64 {
            let words = work.rows.len();
            return Err(format!(
                "`lists` counts {listed} rows of {row_words} numbers, but `rows` has {words} numbers"
            ));
        }
        let steps: u128 = work.all_rows().map(|row| u128::from(row[2]).max(1)).sum();
        let per_step = u128::from(shape.total(WEIGHTS) / work.taps);
        if (steps + u128::from(work.outputs + work.taps)) * per_step > MOST_PRODUCTS {
            return Err("it has more than 2^48 products".into());
        }
        Ok(work)
    }

    /// Demands a list for each worker in each of `passes`.
    pub fn check_lists(&self, passes: u64) -> Result<(), String> {
        let (given, workers) = (self.lists.len() as u64, self.workers);
        if given == passes * workers {
            return Ok(());
        }
        Err(format!("`lists` has {given} entries, not {passes} for each of {workers} workers"))
    }

    /// Demands `passes` sets of lists whose rows lie in `out` and, with `reach` added, in `in`.
    pub fn check(&self, passes: u64, reach: RangeInclusive<i64>) -> Result<(), String> {
        self.check_lists(passes)?;
        if self.out_stride == 0 {
            return Err("`out_stride` is 0".into());
        }
        self.all_rows().map(Row::of).try_for_each(|row| {
            check_span("out", row.out.into(), row.len, self.out_stride, self.outputs)?;
            [reach.start(), reach.end()].into_iter().try_for_each(|&offset| {
                let first = i128::from(row.input) + i128::from(offset);
                check_span("in", first, row.len, self.in_stride, self.inputs)
            })
        })
    }

    /// A copy of its lists.
    pub fn own_lists(&self) -> WorkLists {
        WorkLists { lists: self.lists.to_vec(), rows: self.rows.to_vec() }
    }

    pub fn has_lists(&self, other: &WorkLists) -> bool {
        self.lists == other.lists && self.rows == other.rows
    }

    /// The words of every row.
    pub fn all_rows(&self) -> impl Iterator<Item = &'a [u32]> + use<'a> {
        self.rows.chunks_exact(self.row_words)
    }

    /// The lists of each pass in turn.
    pub fn passes(&self) -> impl Iterator<Item = Self> + use<'a> {
        let (work, mut rest) = (*self, self.rows);
        self.lists.chunks(self.workers as usize).map(move |lists| {
            let rows;
            (rows, rest) = rest.split_at(lists.iter().sum::<u32>() as usize * work.row_words);
            Self { lists, rows, ..work }
        })
    }

    /// The words of the rows of each list.
    pub fn lists(
        &self,
    ) -> impl Iterator<Item = std::slice::ChunksExact<'a, u32>> + Clone + use<'a> {
        let (row_words, mut rest) = (self.row_words, self.rows);
        self.lists.iter().map(move |&count| {
            let rows;
            (rows, rest) = rest.split_at(count as usize * row_words);
            rows.chunks_exact(row_words)
        })
    }

    /// For each list, the sum of `cost` over the lengths of its rows.
    pub fn loads(&self, cost: impl Fn(u64) -> u64 + Clone) -> impl Iterator<Item = u64> + Clone {
        self.lists().map(move |rows| rows.map(|row| cost(row[2].into())).sum())
    }

    /// The output and input position of each step of each row.
    pub fn steps(&self) -> impl Iterator<Item = (usize, usize)> + use<'a> {
        let (out_stride, in_stride) = (self.out_stride, self.in_stride);
        self.all_rows().map(Row::of).flat_map(move |row| {
            (0..i64::from(row.len)).map(move |step| {
                let at = |first: u32, stride: i64| (i64::from(first) + step * stride) as usize;
                (at(row.out, out_stride), at(row.input, in_stride))
            })
        })
    }
}

/// Demands that `len` steps from `first` stay among the `positions` of a field.
pub(super) fn check_span(
    field: &str,
    first: i128,
    len: u32,
    stride: i64,
    positions: u64,
) -> Result<(), String> {
    let last = first + (i128::from(len) - 1) * i128::from(stride);
    match [first, last].into_iter().find(|at| len > 0 && !(0..positions.into()).contains(at)) {
        Some(at) => Err(format!("a row reaches position {at} of `{field}`, which has {positions}")),
        None => Ok(()),
    }
}

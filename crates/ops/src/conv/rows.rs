//! How one tile's outputs are shared among its workers, and cut to fit the machine's strides.

use std::ops::Range;

use super::axis::Axis;

/// Part `index` of `len` cut into `parts` near-equal parts.
pub(crate) fn part(len: u64, parts: u64, index: u64) -> Range<u64> {
    index * len / parts..(index + 1) * len / parts
}

/// One worker's share of `rows` rows of `width`, taken in order: each row's number and columns.
pub(crate) fn worker_rows(
    rows: u64,
    width: u64,
    workers: u64,
    worker: u64,
) -> impl Iterator<Item = (u64, Range<u64>)> {
    let Range { start, end } = part(rows * width, workers, worker);
    let touched = if start < end { start / width..end.div_ceil(width) } else { 0..0 };
    touched.map(move |row| (row, start.saturating_sub(row * width)..width.min(end - row * width)))
}

/// For each worker, the sum of `cost` over the lengths of its [`worker_rows`].
pub(crate) fn worker_loads(
    rows: u64,
    width: u64,
    workers: u64,
    cost: impl Fn(u64) -> u64 + Clone,
) -> impl Iterator<Item = u64> + Clone {
    (0..workers).map(move |worker| {
        let Range { start, end } = part(rows * width, workers, worker);
        let head = (start.next_multiple_of(width) - start).min(end - start);
        let (whole, tail) = ((end - start - head) / width, (end - start - head) % width);
        let ends = [head, tail].map(|len| if len > 0 { cost(len) } else { 0 });
        whole * cost(width) + ends[0] + ends[1]
    })
}

/// The input positions between the kernel rows that an AMP pass of this `height` takes in at once.
pub(crate) fn in_row_stride(axes: &[Axis], height: u64) -> i64 {
    let row: u64 = axes[1..].iter().map(|axis| axis.input).product();
    if height == 1 { 1 } else { row as i64 * axes[0].kernel_step * axes[0].input_step.signum() }
}

/// The strides, in loads of which a position has `loads`, that an AMP vertex keeps in narrow fields.
pub(crate) fn load_strides(in_stride: i64, row_stride: i64, height: u64, loads: u64) -> [i64; 2] {
    let rewind = if height > 1 { row_stride } else { 0 };
    let [along, down] =
        [in_stride - 1 - rewind, row_stride - 1].map(|step| step * loads as i64 + 1);
    [along, if height == 4 { 2 * down } else { down }]
}

/// The axis to cut, and into how many vertices, so that `strides` fit signed fields of `bits`.
pub(crate) fn split_for_strides(
    axes: &[Axis],
    bits: u32,
    strides: [i64; 2],
) -> Option<(usize, u64)> {
    let stride = strides.into_iter().max_by_key(|&stride| (stride.abs(), stride))?;
    let limit = (1 << (bits - 1)) - u64::from(stride >= 0);
    let parts = stride.unsigned_abs().div_ceil(limit);
    let undivided = |axis: &Axis| (axis.output - 1) * axis.stride as u64 + 1;
    let wide_enough = (1..axes.len()).rev().filter(|&axis| undivided(&axes[axis]) >= parts);
    let axis = wide_enough.max_by_key(|&axis| axes[axis].input)?;
    let parts = parts.min(axes[axis].output);
    (parts > 1).then_some((axis, parts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_take_even_shares_in_order() {
        let shares = |rows, width, workers| {
            Vec::from_iter(
                (0..workers).map(|j| Vec::from_iter(worker_rows(rows, width, workers, j))),
            )
        };
        let single = |x: u64| vec![(0, x..x + 1)];
        assert_eq!(shares(1, 4, 6), [vec![], single(0), single(1), vec![], single(2), single(3)]);
        // Two images of 3 × 5 outputs, of which a dilation of 2 leaves 2 × 3 active.
        let dilated = |output| Axis { input_step: 2, output, ..Axis::plain(3) }.outputs_of(0).count;
        assert_eq!(
            shares(2 * dilated(3), dilated(5), 3),
            [[(0, 0..3), (1, 0..1)], [(1, 1..3), (2, 0..2)], [(2, 2..3), (3, 0..3)]]
        );
    }

    #[test]
    fn loads_are_those_of_the_rows() {
        let cost = |len: u64| 100 + len * len;
        for (rows, width) in (1..20).flat_map(|rows| (1..20).map(move |width| (rows, width))) {
            let listed =
                |j| worker_rows(rows, width, 6, j).map(|(_, x)| cost(x.end - x.start)).sum();
            assert!(worker_loads(rows, width, 6, cost).eq((0..6).map::<u64, _>(listed)));
        }
    }

    #[test]
    fn wide_rows_are_split_to_fit_the_stride_field() {
        let axes = [(8, 4), (300, 3)].map(|(input, kernel)| Axis {
            kernel,
            output: input - kernel + 1,
            ..Axis::plain(input)
        });
        assert_eq!([1, 4].map(|height| in_row_stride(&axes, height)), [1, 300]);
        let flipped = Axis { kernel_step: 2, input_step: -1, ..axes[0] };
        assert_eq!(in_row_stride(&[flipped, axes[1]], 4), -600);
        assert_eq!(load_strides(1, 300, 4, 1), [-299, 600]);

        let split = |strides| split_for_strides(&axes, 10, strides);
        assert_eq!([[1, 511], [-512, 1], [1, 200_000]].map(split), [None; 3]);
        assert_eq!([[1, 512], [-513, 1]].map(split), [Some((1, 2)); 2]);
        assert_eq!(split([-1100, 1100]), Some((1, 3)));
    }
}

//! `Fill<type>` and `Fill2D<type>`: sets every element of `out` to `value`.
//!
//! Both are worker vertices. Not modelled: the extra cycles of a region that does not start on a
//! whole vector.

use std::sync::Arc;

use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Codelet, Family, field_ids, with_element};

field_ids!(pub OUT, VALUE);

const ONE: &str = "one(n) is 23 + ⌈n/2⌉ for 32-bit types; for 16-bit types 15 if n = 1, 21 if n = \
                   2, else 26 + ⌊n/4⌋ (PopLibs). Two bytes cost what one 16-bit element does \
                   (derived).";

codelet! {
    /// Sets every element to one value. One region, on one worker.
    #[codelet(
        parameters = [("type", "f16")],
        cost = format!("one(n) worker cycles. {ONE}"),
        built_in = Basis::Model,
    )]
    pub struct Fill<T: Element> {
        /// The elements to set.
        out: Output<[T]>,
        /// What they are set to.
        value: T,
    }

    /// Sets every element to one value. A list of regions, on one worker.
    #[codelet(
        parameters = [("type", "f16")],
        cost = format!("6 + Σ (one(n) − 3) worker cycles; below 32 bits 5 + Σ (one(n) − 2). {ONE}"),
        built_in = Basis::Model,
    )]
    pub struct Fill2D<T: Element> {
        /// The elements to set.
        out: Vec<Output<[T]>>,
        /// What they are set to.
        value: T,
    }
}

impl<T: Element> Compute for Fill<T> {
    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        one_region(T::DTYPE, v.out.len())
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        fill([&mut *v.out], v.value, worker);
        Ok(())
    }
}

impl<T: Element> Compute for Fill2D<T> {
    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        // The list's entry code replaces some of each region's.
        let (entry, saved) = if size_of::<T>() < 4 { (5, 2) } else { (6, 3) };
        entry + v.out.lens().map(|len| one_region(T::DTYPE, len) - saved).sum::<u64>()
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        fill(v.out.iter_mut().map(|run| &mut **run), v.value, worker);
        Ok(())
    }
}

/// The worker cycles of one region (PopLibs).
fn one_region(dtype: DType, len: u64) -> u64 {
    if dtype.size() == 4 {
        // Set-up, then a vector a cycle.
        return 23 + len.div_ceil(2);
    }
    // Less than a vector leaves early.
    match (len * dtype.size()).div_ceil(2) {
        0 | 1 => 15,
        2 => 21,
        halves => 26 + halves / 4,
    }
}

fn fill<'a, T: Element>(
    runs: impl IntoIterator<Item = &'a mut [T]>,
    value: T,
    worker: &mut Worker,
) {
    if !value.to_f64().is_finite() {
        worker.expect_non_finite();
    }
    runs.into_iter().for_each(|run| run.fill(value));
}

/// `Fill2D` if `out` is a `list` of regions, else `Fill`.
pub fn codelet(dtype: DType, list: bool) -> Arc<dyn Codelet> {
    with_element!(dtype, T => match list {
        true => Arc::new(Fill2D::<T>::new()),
        false => Arc::new(Fill::<T>::new()),
    })
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    [Fill::<f16>::family(), Fill2D::<f16>::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::with_runs;

    #[test]
    fn fills_every_region() {
        let codelet = Fill2D::<i16>::new();
        let harness = Harness::new(&codelet).state("value", &[-3i16]);
        let mut harness = with_runs(harness, &["out"], &[0, 3]);
        assert!(!harness.run().unwrap().expects_non_finite);
        assert_eq!(harness.read::<i16>("out", 1), [-3; 3]);
    }

    #[test]
    fn an_infinite_value_is_meant() {
        let codelet = Fill::<f32>::new();
        let mut harness = Harness::new(&codelet).zeros("out", 1).state("value", &[f32::INFINITY]);
        assert!(harness.run().unwrap().expects_non_finite);
    }

    #[test]
    fn cycles_are_those_of_poplibs() {
        let cost = |dtype, list, lens: &[usize]| {
            let codelet = codelet(dtype, list);
            with_runs(Harness::new(&*codelet).state("value", &[0]), &["out"], lens)
                .cycles()
                .unwrap()
        };
        assert_eq!([1, 2, 257].map(|n| cost(DType::F16, false, &[n])), [15, 21, 90]);
        assert_eq!([DType::F16, DType::F32].map(|t| cost(t, true, &[16, 5, 64])), [98, 109]);
    }
}

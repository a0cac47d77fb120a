//! The short way to write a codelet: a struct of typed fields, and [`Compute`].

mod fields;
mod macros;
mod numbers;

use std::ops::Range;

pub use fields::{FieldType, InOut, Input, Len, Output, Run};
pub use macros::{Declared, declare_family, declare_field, declare_signature};
pub use numbers::{Float, Integer, Number};

use crate::{Fault, Kind, Rounding};

/// The fields of a running vertex of the codelet `C`, under the names that it declares.
pub type Fields<'a, C> = <C as Declared>::Fields<'a>;

/// The same fields without values: a [`Len`] for each vector, and state as it is.
pub type Sizes<C> = <C as Declared>::Sizes;

/// What a codelet that [`codelet!`](crate::codelet) declares computes, and what that costs.
pub trait Compute: Declared {
    /// Which threads run it. For [`Kind::MultiWorker`], `compute` is called for each worker.
    const KIND: Kind = Kind::Worker;

    /// Refuses, with the reason, sizes or state that make no sense.
    fn check(sizes: &Sizes<Self>) -> Result<(), String> {
        let _ = sizes;
        Ok(())
    }

    /// The cost of one vertex on a tile of `workers`: worker cycles for [`Kind::Worker`], else
    /// tile cycles.
    fn cycles(sizes: &Sizes<Self>, workers: u64) -> u64;

    /// Writes the outputs.
    fn compute(fields: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault>;
}

/// The thread that is running a vertex.
#[derive(Debug)]
pub struct Worker<'a> {
    pub(crate) id: usize,
    pub(crate) count: usize,
    pub(crate) rounding: &'a mut Rounding,
}

impl Worker<'_> {
    /// Its number among those that run the vertex, from 0.
    #[inline]
    pub fn id(&self) -> usize {
        self.id
    }

    /// How many run the vertex: all the tile's workers, or one.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// Its even share of `0..len`, which starts at a multiple of `grain` unless it is empty.
    #[inline]
    pub fn share(&self, len: usize, grain: usize) -> Range<usize> {
        let grains = len.div_ceil(grain);
        let start = |worker: usize| (grains * worker / self.count * grain).min(len);
        start(self.id)..start(self.id + 1)
    }

    /// `value` as the tile stores it: f16 follows the machine's overflow and rounding.
    #[inline]
    pub fn round<T: Float>(&mut self, value: f32) -> T {
        T::rounded(value, self.rounding)
    }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;
    use crate::{DType, Form, Harness, Role};

    codelet! {
        /// Adds up rows.
        /// Each sum is scaled.
        struct RowSums<T: Float, I: Integer> {
            /// The rows.
            rows: Vec<Input<[T], 8>>,
            picks: Input<[I]>,
            bias: Input<T>,
            sums: Output<[T]>,
            calls: InOut<u32>,
            weights: Vec<f32>,
            scale: f32 = 2.0,
        }
    }

    impl<T: Float, I: Integer> Compute for RowSums<T, I> {
        const KIND: Kind = Kind::MultiWorker;

        fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
            workers * v.rows.iter().map(Len::len).sum::<u64>() + v.scale as u64
        }

        fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
            *v.calls += 1;
            for i in worker.share(v.sums.len(), 2) {
                let row = &v.rows[v.picks[i].to_index()];
                let sum: f32 = row.iter().map(|x| x.to_f32()).sum();
                v.sums[i] = worker.round(v.scale * v.weights[i] * sum + v.bias.to_f32());
            }
            Ok(())
        }
    }

    const SUMS: RowSums<f16, u8> = RowSums::new();

    fn harness(picks: &[u8]) -> Harness<'static> {
        Harness::new(&SUMS)
            .vector("rows", &[1.0, 2.0].map(f16::from_f32))
            .vector("rows", &[f16::MAX])
            .vector("picks", picks)
            .vector("bias", &[f16::ONE])
            .zeros("sums", 3)
            .zeros("calls", 1)
            .state("weights", &[1.0f32, 1.0, 10.0])
    }

    #[test]
    fn every_type_of_field_is_bound() {
        let mut harness = harness(&[0, 1, 0]);
        assert!(harness.run().unwrap().overflowed);
        assert_eq!(harness.get("sums", 0).to_f64(), [7.0, 65504.0, 61.0]);
        assert_eq!(harness.read::<u32>("calls", 0), [6]);
        assert_eq!(harness.cycles(), Some(20));
    }

    #[test]
    #[should_panic(expected = "index 2 is outside `rows`, of length 2")]
    fn a_bad_index_names_its_field() {
        let _ = harness(&[0, 2, 0]).run();
    }

    #[test]
    fn the_family_has_the_members_of_its_bounds() {
        let family = RowSums::<f16, u8>::family();
        assert_eq!(family.summary, "Adds up rows. Each sum is scaled.");
        let signature = family.member(&["HALF", "i16"]).unwrap().signature();
        assert_eq!(signature.name, "RowSums<f16, i16>");
        let rows = &signature.fields[0];
        assert_eq!((rows.role, rows.form, rows.align), (Role::Input, Form::List, 8));
        assert_eq!((rows.dtype, &*rows.doc), (Some(DType::F16), "The rows."));
        assert_eq!(family.example().unwrap().signature().name, "RowSums<f32, i32>");
        let refusal = family.member(&["i32", "i32"]).err().unwrap();
        assert_eq!(refusal, "`T` must be one of f32, f16, not `i32`");
    }

    #[test]
    fn shares_cover_everything_once_in_whole_grains() {
        let rounding = &mut Default::default();
        for (len, grain, count) in (0..40).flat_map(|len| [(len, 1, 6), (len, 2, 6), (len, 4, 5)]) {
            let shares = (0..count).map(|id| Worker { id, count, rounding }.share(len, grain));
            let shares: Vec<_> = shares.collect();
            assert!(shares.iter().all(|share| share.is_empty() || share.start % grain == 0));
            assert!(shares.into_iter().flatten().eq(0..len));
        }
    }
}

//! The short way to write a codelet: a struct of typed fields, and [`Compute`].

mod any_type;
mod arguments;
mod declare;
mod fields;
mod lens;
mod macros;
mod numbers;

use std::ops::Range;

pub use any_type::AnyType;
pub use arguments::{Argument, choice};
pub use declare::{
    DeclaredFamily, declare_argument, declare_fields, declare_member, declare_signature,
};
pub use fields::{FieldType, InOut, Input, Len, Output, Run, Sizer};
pub use lens::{Lens, same_lens};
pub use macros::Declared;
pub use numbers::{Float, Integer, Number};

use crate::{Fault, Kind, Rounding};

/// The fields of a running vertex of the codelet `C`, under the names that it declares.
pub type Fields<'a, C> = <C as Declared>::Fields<'a>;

/// The same fields without values: a [`Len`] for each vector, and state as it is.
pub type Sizes<C> = <C as Declared>::Sizes;

/// What [`Compute::cycles`] gives if it is left out. No subtraction that wraps round comes near it.
#[doc(hidden)]
pub const NO_ESTIMATE: u64 = 0xa5a5_a5a5_a5a5_a5a5;

/// What a codelet that [`codelet!`](crate::codelet) declares computes, and what that costs.
pub trait Compute: Declared {
    /// Which threads run it. For [`Kind::MultiWorker`], `compute` is called for each worker.
    const KIND: Kind = Kind::Worker;

    /// Refuses, with the reason, a name whose arguments make no sense.
    fn check_arguments(&self) -> Result<(), String> {
        Ok(())
    }

    /// Refuses, with the reason, sizes or state that make no sense.
    fn check(sizes: &Sizes<Self>) -> Result<(), String> {
        let _ = sizes;
        Ok(())
    }

    /// The cost of one vertex on a tile of `workers`: worker cycles for [`Kind::Worker`], else
    /// tile cycles.
    ///
    /// Without it, a codelet that is loaded from its source is counted as it runs.
    fn cycles(sizes: &Sizes<Self>, workers: u64) -> u64 {
        let _ = (sizes, workers);
        NO_ESTIMATE
    }

    /// Writes the outputs.
    fn compute(fields: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault>;
}

/// The thread that is running a vertex.
#[derive(Debug)]
pub struct Worker<'a> {
    pub(crate) id: usize,
    pub(crate) count: usize,
    pub(crate) rounding: &'a mut Rounding,
    pub(crate) charged: &'a mut u64,
    pub(crate) expects_non_finite: &'a mut bool,
}

// Where cycles are counted, the counter knows some of these by name: on a tile the number of
// workers is a constant, and a charge is no instruction.
impl Worker<'_> {
    /// Its number among those that run the vertex, from 0.
    #[inline]
    pub fn id(&self) -> usize {
        self.id
    }

    /// How many run the vertex: all the tile's workers, or one.
    #[cfg_attr(ipusim_counting, inline(never))]
    #[cfg_attr(not(ipusim_counting), inline)]
    pub fn count(&self) -> usize {
        self.count
    }

    /// Its even share of `0..len`, which starts at a multiple of `grain` unless it is empty.
    #[cfg_attr(ipusim_counting, inline(never))]
    #[cfg_attr(not(ipusim_counting), inline)]
    pub fn share(&self, len: usize, grain: usize) -> Range<usize> {
        let grains = len.div_ceil(grain);
        let start = |worker: usize| (grains * worker / self.count * grain).min(len);
        start(self.id)..start(self.id + 1)
    }

    /// Adds worker cycles to this run of the vertex, for a cost that depends on values. A vertex
    /// of several workers takes as much longer as the one that charges most.
    #[inline(never)]
    pub fn charge(&mut self, worker_cycles: u64) {
        std::hint::black_box(crate::abi::CHARGE_MARK);
        *self.charged = self.charged.saturating_add(worker_cycles);
    }

    /// `value` as the tile stores it: f16 follows the machine's overflow and rounding.
    #[inline]
    pub fn round<T: Float>(&mut self, value: f32) -> T {
        T::rounded(value, self.rounding)
    }

    /// `value` as an element of a tensor of 8-bit floats that has this scale. One that is past its
    /// range follows the machine's overflow.
    #[inline]
    pub fn narrow<T: crate::Float8>(&mut self, value: f32, scale: i8) -> T {
        T::from_word(self.rounding.to_f8(value, T::DTYPE, scale).into())
    }

    /// How the tile rounds to f16, for a whole slice at a time.
    #[inline]
    pub fn rounding(&mut self) -> &mut Rounding {
        self.rounding
    }

    /// 64 bits from its generator. They follow from the simulation's seed, and differ for each
    /// vertex, replica and run.
    #[inline]
    pub fn random(&mut self) -> u64 {
        self.rounding.next_bits()
    }

    /// Restarts its generator, which stochastic rounding uses too, for the rest of this run of the vertex.
    #[inline]
    pub fn seed_random(&mut self, seed: u64) {
        self.rounding.seed(seed);
    }

    /// Says that infinities or NaNs in the outputs are meant, and deserve no `overflow` warning.
    #[inline]
    pub fn expect_non_finite(&mut self) {
        *self.expects_non_finite = true;
    }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;
    use crate::{Form, Harness, Role};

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

    codelet! {
        /// Repeats elements.
        #[codelet(
            name = "Repeat",
            types = [[DType::U8], [DType::I32]],
            parameters = [("count type", "i32")],
            cost = "Nothing.",
            code_bytes = 10 * times,
            apart = is_apart.then_some(["in", "out"]),
        )]
        struct Repeats<I: Integer>(dtype: DType, times: u32, is_apart: bool) {
            #[align(4 * size_of::<I>())]
            r#in: Vec<Input<[AnyType]>> as dtype,
            extra: Option<Input<I>>,
            out: Output<[AnyType]> as dtype,
        }
    }

    impl<I: Integer> Compute for Repeats<I> {
        fn check_arguments(&self) -> Result<(), String> {
            if self.times > 0 { Ok(()) } else { Err("never".into()) }
        }

        fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
            u64::from(v.times) * v.r#in.lens().sum::<u64>() + v.extra.map_or(0, |()| v.out.len())
        }

        fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
            let times = v.times as usize + v.extra.map_or(0, I::to_index);
            let bytes = v.r#in.iter().flat_map(|run| run.as_bytes().repeat(times));
            v.out.borrowed().into_bytes().copy_from_slice(&Vec::from_iter(bytes));
            Ok(())
        }
    }

    #[test]
    fn arguments_and_settings_reach_the_family_and_the_signature() {
        let family = Repeats::<u8>::family();
        assert_eq!(family.pattern(), "Repeat<count type, dtype, times, is_apart>");
        assert_eq!(family.example().unwrap().signature().name, "Repeat<i32, f32, 1, false>");
        assert_eq!(family.cost, "Nothing.");
        let signature = family.member(&["int", "U16", " 3", "True"]).unwrap().signature();
        assert_eq!((&*signature.name, signature.code_bytes), ("Repeat<i32, u16, 3, true>", 30));
        assert_eq!(signature.apart, [[0, 2].map(crate::FieldId)]);
        let [list, extra, _] = &signature.fields[..] else { panic!("{signature:?}") };
        assert_eq!((list.dtype, list.align, extra.optional), (Some(DType::U16), 16, true));
        assert!(signature.is_checked);
        for (arguments, reason) in [
            (["u16", "u8", "1", "true"], "its types must be one of (u8), (i32)"),
            (["u8", "u9", "1", "true"], "`u9` is not a type"),
            (["u8", "u8", "-1", "true"], "`-1` is not a number"),
            (["u8", "u8", "0", "true"], "never"),
            (["u8", "u8", "1", "1"], "`1` is not a boolean"),
        ] {
            assert!(family.member(&arguments).err().unwrap().starts_with(reason), "{reason}");
        }
    }

    #[test]
    fn fields_may_be_absent_or_of_a_type_that_an_argument_gives() {
        let codelet = Repeats::<u8>::new(DType::I16, 2, false);
        let harness = || Harness::new(&codelet).vector("in", &[1i16, 2]).vector("in", &[3i16]);
        let (mut twice, mut thrice) =
            (harness().zeros("out", 6), harness().vector("extra", &[1u8]).zeros("out", 9));
        twice.run().and(thrice.run()).unwrap();
        assert_eq!(twice.read::<i16>("out", 0), [1, 2, 1, 2, 3, 3]);
        assert_eq!(thrice.read::<i16>("out", 0), [1, 2, 1, 2, 1, 2, 3, 3, 3]);
        assert_eq!([twice.cycles(), thrice.cycles()], [Some(6), Some(15)]);
    }

    #[test]
    fn shares_cover_everything_once_in_whole_grains() {
        let (rounding, charged, expects_non_finite) = (&mut Default::default(), &mut 0, &mut false);
        for (len, grain, count) in (0..40).flat_map(|len| [(len, 1, 6), (len, 2, 6), (len, 4, 5)]) {
            let shares = (0..count).map(|id| {
                Worker { id, count, rounding, charged, expects_non_finite }.share(len, grain)
            });
            let shares: Vec<_> = shares.collect();
            assert!(shares.iter().all(|share| share.is_empty() || share.start % grain == 0));
            assert!(shares.into_iter().flatten().eq(0..len));
        }
    }
}

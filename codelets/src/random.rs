//! `Uniform<type>`, `Normal<type>` and `Bernoulli<type>`: values from a worker's own generator.
//!
//! The costs are those of the loops of PopLibs' assembly, since its estimators take a vector for
//! far wider than it is. The distributions are the device's, but not the bits.

use std::sync::Arc;

use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Codelet, Family, field_ids, with_element};

field_ids!(pub OUT, SEED, STREAM, FIRST, SECOND);

// Worker cycles.
/// Loading the state, and leaving (PopLibs).
const START: u64 = 22;
/// Fetching a region's pointer and count, and its last few elements (derived).
const PER_REGION: u64 = 6;
/// Setting the generator's four words, and running it in (PopLibs' `SetSeed`).
const SEEDING: u64 = 27;

const COST: &str = "22 worker cycles, 27 more with a seed, 6 for each region, and for each vector";

codelet! {
    /// Uniform values from `low` to `high`, both of which can come out.
    #[codelet(
        parameters = [("type", "f32")],
        cost = format!("{COST} of floats 4; for each integer 3 (derived)."),
        built_in = Basis::Derived,
    )]
    pub struct Uniform<T: Element> {
        /// The values.
        out: Vec<Output<[T]>>,
        /// Two words that restart the generator.
        seed: Option<Input<[AnyType]>>,
        /// Two more, so that vertices can share a seed.
        stream: Vec<u32>,
        /// The least value.
        low: T,
        /// The greatest.
        high: T,
    }

    /// Nearly normal values, as the device makes them: each is the sum of twelve draws of five bits.
    #[codelet(
        parameters = [("type", "f32")],
        cost = format!("{COST} 3 in f32 and 4 in f16 (derived)."),
        built_in = Basis::Derived,
    )]
    pub struct Normal<T: Float> {
        /// The values.
        out: Vec<Output<[T]>>,
        /// Two words that restart the generator.
        seed: Option<Input<[AnyType]>>,
        /// Two more, so that vertices can share a seed.
        stream: Vec<u32>,
        /// Their mean.
        mean: f32,
        /// Their standard deviation.
        deviation: f32,
    }

    /// Ones and zeros.
    #[codelet(
        parameters = [("type", "f32")],
        cost = format!("{COST} 1; for each element of one byte 2 (derived)."),
        built_in = Basis::Derived,
    )]
    pub struct Bernoulli<T: Element> {
        /// The values.
        out: Vec<Output<[T]>>,
        /// Two words that restart the generator.
        seed: Option<Input<[AnyType]>>,
        /// Two more, so that vertices can share a seed.
        stream: Vec<u32>,
        /// The chance of a one, in 65,536ths.
        chance: u32,
    }
}

impl<T: Element> Compute for Uniform<T> {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check_seed(v.seed.map(|seed| seed.len()))
    }

    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        let dtype = T::DTYPE;
        let rate = if dtype.is_float() { (4, dtype.vector_width()) } else { (3, 1) };
        cycles(&v.out, v.seed.is_some(), rate)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        restart(worker, v.seed, &v.stream);
        let (low, span) = (v.low.to_f64(), v.high.to_f64() - v.low.to_f64());
        for value in v.out.iter_mut().flat_map(|run| run.iter_mut()) {
            let share = (worker.random() >> 11) as f64 / (1u64 << 53) as f64;
            let above =
                if T::DTYPE.is_float() { share * span } else { (share * (span + 1.0)).floor() };
            *value = T::from_f64(low + above);
        }
        Ok(())
    }
}

impl<T: Float> Compute for Normal<T> {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check_seed(v.seed.map(|seed| seed.len()))
    }

    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        // An instruction draws two values, and two more scale and shift a vector.
        let width = T::DTYPE.vector_width();
        cycles(&v.out, v.seed.is_some(), (width / 2 + 2, width))
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        restart(worker, v.seed, &v.stream);
        for value in v.out.iter_mut().flat_map(|run| run.iter_mut()) {
            let bits = worker.random();
            let sum: u64 = (0..12).map(|field| bits >> (5 * field) & 31).sum();
            *value = worker.round((sum as f32 - 186.0) / 32.0 * v.deviation + v.mean);
        }
        Ok(())
    }
}

impl<T: Element> Compute for Bernoulli<T> {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check_seed(v.seed.map(|seed| seed.len()))
    }

    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        // The instruction that masks a vector at random has no form for bytes.
        let rate = if size_of::<T>() == 1 { (2, 1) } else { (1, 8 / size_of::<T>() as u64) };
        cycles(&v.out, v.seed.is_some(), rate)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        restart(worker, v.seed, &v.stream);
        let choices = [0.0, 1.0].map(T::from_f64);
        for value in v.out.iter_mut().flat_map(|run| run.iter_mut()) {
            *value = choices[usize::from(worker.random() >> 48 < v.chance.into())];
        }
        Ok(())
    }
}

fn check_seed(len: Option<u64>) -> Result<(), String> {
    len.filter(|&len| len != 2).map_or(Ok(()), |len| Err(format!("a seed is 2 words, not {len}")))
}

/// A round of the loop takes `per_round` cycles, and makes `width` values.
fn cycles(out: &impl Lens, is_seeded: bool, (per_round, width): (u64, u64)) -> u64 {
    let regions = out.lens().map(|len| PER_REGION + per_round * len.div_ceil(width));
    START + if is_seeded { SEEDING } else { 0 } + regions.sum::<u64>()
}

fn restart(worker: &mut Worker, seed: Option<ipusim_vertex::Vector>, stream: &[u32]) {
    let Some(seed) = seed else { return };
    worker.seed_random(0);
    let seed = seed.to_f64().into_iter().map(|word| word as i64 as u32);
    for word in seed.chain(stream.iter().copied()) {
        let mixed = worker.random();
        worker.seed_random(mixed ^ u64::from(word));
    }
}

/// `Uniform` for any type.
pub fn uniform(dtype: DType) -> Arc<dyn Codelet> {
    with_element!(dtype, T => Arc::new(Uniform::<T>::new()))
}

/// `Normal` for f32 or f16.
pub fn normal(dtype: DType) -> Arc<dyn Codelet> {
    match dtype {
        DType::F32 => Arc::new(Normal::<f32>::new()),
        _ => Arc::new(Normal::<f16>::new()),
    }
}

/// `Bernoulli` for any type.
pub fn bernoulli(dtype: DType) -> Arc<dyn Codelet> {
    with_element!(dtype, T => Arc::new(Bernoulli::<T>::new()))
}

/// The registry's entries.
pub fn families() -> [Family; 3] {
    [Uniform::<f32>::family(), Normal::<f32>::family(), Bernoulli::<f32>::family()]
}

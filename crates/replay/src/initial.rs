//! What the tiles hold when a run starts.

use std::hash::Hasher;

use ipusim_diagnostic::Result;
use ipusim_graph::Init;
use ipusim_graph::internal::*;
use ipusim_region::TensorId;
use ipusim_schedule::{Place, Schedule, Task};
use ipusim_vertex::{DType, Elements};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::arena::Arena;

/// Random values are drawn in chunks of this many, each from its own stream, so that they depend
/// on neither the layout nor the threads. Changing it changes every random tensor.
const CHUNK: u64 = 1 << 16;

pub(crate) fn place(schedule: &Schedule, arena: &mut Arena, seed: u64) -> Result<()> {
    let graph = schedule.graph();
    for (id, def) in (0..).map(TensorId).zip(graph.tensors()) {
        let Some(init) = &def.init else { continue };
        let len = graph.layout(id).len();
        arena.fill(id, CHUNK, |chunk, store| {
            let indices = chunk * CHUNK..len.min((chunk + 1) * CHUNK);
            if let Init::Values(array) = init {
                let per_replica = if array.shape() == def.shape { 0 } else { len };
                for replica in 0..graph.replicas() {
                    let [start, end] = [indices.start, indices.end]
                        .map(|index| (u64::from(replica) * per_replica + index) as usize);
                    store(replica, array.values().part(start..end).as_bytes());
                }
            } else {
                let random = random_stream(seed, &def.name, chunk);
                let values = match init {
                    Init::Unread(reader) => reader.0(indices)?,
                    _ => generate(init, (def.dtype, def.scale), indices, random),
                };
                (0..graph.replicas())
                    .for_each(|replica| store(replica, values.as_vector().as_bytes()));
            }
            Ok(())
        })?;
    }

    let mut done = rustc_hash::FxHashSet::default();
    for site in schedule.tree().sites() {
        let &Task::Execute(set) = schedule.tree().task(site) else { continue };
        let constants = if done.insert(set) { &schedule.work(site).constants[..] } else { &[] };
        for &(tile, operand, id, extent) in constants {
            let filled;
            let values = match graph.vertices_of(set).constant_values(id) {
                Init::Values(array) => array.values(),
                init => {
                    filled = generate(init, (extent.dtype, extent.scale), 0..extent.len, || {
                        unreachable!("a constant is not random")
                    });
                    filled.as_vector()
                }
            };
            for replica in 0..graph.replicas() {
                arena.put(
                    replica,
                    Place { buffer: operand.buffer, tile },
                    operand.offset,
                    values.as_bytes(),
                );
            }
        }
    }
    Ok(())
}

/// Keyed by the tensor's name, so that adding a tensor leaves the values of the others alone.
pub(crate) fn random_stream(seed: u64, name: &str, chunk: u64) -> impl FnOnce() -> ChaCha8Rng {
    move || {
        // FNV-1a, which unlike a hash map's hasher will never change.
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(name.as_bytes());
        let mut key = [0; 32];
        key[..8].copy_from_slice(&seed.to_le_bytes());
        key[8..16].copy_from_slice(&hasher.finish().to_le_bytes());
        let mut random = ChaCha8Rng::from_seed(key);
        random.set_stream(chunk);
        random
    }
}

pub(crate) fn generate(
    init: &Init,
    (dtype, scale): (DType, i8),
    indices: std::ops::Range<u64>,
    random: impl FnOnce() -> ChaCha8Rng,
) -> Elements {
    if dtype.is_f8() {
        let values = generate(init, (dtype.on_host(), 0), indices, random).as_vector().to_f64();
        let unit = 2f64.powi(scale.into());
        return Elements::from_f64(dtype, values.into_iter().map(|value| value / unit));
    }
    let indices = indices.start as usize..indices.end as usize;
    match *init {
        Init::Fill(value) => Elements::from_f64(dtype, indices.map(|_| value)),
        Init::Iota if dtype.is_float() => {
            Elements::from_f64(dtype, indices.map(|index| index as f64))
        }
        Init::Iota => {
            let (least, greatest) = dtype.limits();
            Elements::from_f64(
                dtype,
                indices.map(|index| (index as f64 - least) % (greatest - least + 1.0) + least),
            )
        }
        Init::Uniform(low, high) => {
            // A bool has two values however its bounds are written.
            let (mut random, high) =
                (random(), if dtype == DType::Bool && high > low { 2.0 } else { high });
            let draws = indices.map(|_| low + (high - low) * random.random::<f64>());
            Elements::from_f64(
                dtype,
                draws.map(|draw| if dtype.is_float() { draw } else { draw.floor() }),
            )
        }
        Init::Normal(mean, deviation) => {
            let mut random = random();
            let draws = indices.map(|_| mean + deviation * random.sample::<f64, _>(StandardNormal));
            Elements::from_f64(
                dtype,
                draws.map(|draw| if dtype.is_float() { draw } else { draw.round() }),
            )
        }
        _ => unreachable!("given values are copied, not generated"),
    }
}

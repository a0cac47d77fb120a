//! `TakeChunk` and `PutChunk`: copy one of the equal chunks of a tile's part of a tensor, which a
//! run picks. Collectives and the stashes of a pipeline are made of them.

use std::ops::Range;

use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, DType, field_ids};

use crate::copy;

field_ids!(pub WHOLE, CHUNK, INDEX, CHUNKS);

/// Tile cycles for starting the workers and waiting for them, as in PopLibs' dynamic slice.
const ENTRY: u64 = 25;
/// Worker cycles for finding the chunk and a worker's part of it, as there.
const PER_WORKER: u64 = 41;
/// Worker cycles for passing over one entry of `whole`.
const PER_ENTRY: u64 = 4;

const COST: &str = "25 + 6(41 + 4e + w) tile cycles for e entries of `whole`, where w is what `Copy` \
                    takes for a worker's part of the chunk, in as many runs as an even share of the \
                    entries and one more (derived).";

codelet! {
    /// Copies one chunk out of some runs that are taken as one. Past their end it has zeros.
    #[codelet(
        parameters = [("type", "f16")],
        cost = COST,
        code_bytes = 360,
        only_moves = true,
        built_in = Basis::Derived,
    )]
    pub struct TakeChunk(dtype: DType) {
        /// The runs.
        whole: Vec<Input<[AnyType]>> as dtype,
        /// The chunk, whose length all chunks have.
        chunk: Output<[AnyType]> as dtype,
        /// Its number is the remainder of this over `chunks`.
        index: Input<u32>,
        /// The number of chunks.
        chunks: u32,
    }

    /// Copies one chunk into some runs that are taken as one, as far as they go.
    #[codelet(
        parameters = [("type", "f16")],
        cost = COST,
        code_bytes = 320,
        only_moves = true,
        built_in = Basis::Derived,
    )]
    pub struct PutChunk(dtype: DType) {
        /// The runs.
        whole: Vec<InOut<[AnyType]>> as dtype,
        /// The chunk, whose length all chunks have.
        chunk: Input<[AnyType]> as dtype,
        /// Its number is the remainder of this over `chunks`.
        index: Input<u32>,
        /// The number of chunks.
        chunks: u32,
    }
}

impl Compute for TakeChunk {
    const KIND: Kind = Kind::Supervisor;

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check(v.chunks)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        cycles(v.dtype, v.whole.lens(), v.chunk.len(), v.chunks, workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let chunk = v.chunk.borrowed().into_bytes();
        let mut cursor = Cursor::new(chunk.len(), v.index % v.chunks);
        for run in v.whole.iter().map(|run| run.as_bytes()) {
            let [in_run, in_chunk] = cursor.pass(run.len());
            chunk[in_chunk].copy_from_slice(&run[in_run]);
        }
        chunk[cursor.done..].fill(0);
        Ok(())
    }
}

impl Compute for PutChunk {
    const KIND: Kind = Kind::Supervisor;

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check(v.chunks)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        cycles(v.dtype, v.whole.lens(), v.chunk.len(), v.chunks, workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let chunk = v.chunk.as_bytes();
        let mut cursor = Cursor::new(chunk.len(), v.index % v.chunks);
        for run in v.whole.iter_mut().map(|run| run.into_bytes()) {
            let [in_run, in_chunk] = cursor.pass(run.len());
            run[in_run].copy_from_slice(&chunk[in_chunk]);
        }
        Ok(())
    }
}

/// Finds a chunk's bytes in one run after another.
struct Cursor {
    before: usize,
    done: usize,
    len: usize,
}

impl Cursor {
    fn new(len: usize, number: u32) -> Self {
        Self { before: len.saturating_mul(number as usize), done: 0, len }
    }

    /// What the next run has of the chunk: its place in the run, and in the chunk.
    fn pass(&mut self, run: usize) -> [Range<usize>; 2] {
        let skipped = self.before.min(run);
        let shared = (run - skipped).min(self.len - self.done);
        (self.before, self.done) = (self.before - skipped, self.done + shared);
        [skipped..skipped + shared, self.done - shared..self.done]
    }
}

fn check(chunks: u32) -> Result<(), String> {
    if chunks == 0 { Err("`chunks` is 0".to_owned()) } else { Ok(()) }
}

fn cycles(
    dtype: DType,
    whole: impl Iterator<Item = u64>,
    chunk: u64,
    chunks: u32,
    workers: u64,
) -> u64 {
    // Where a run starts in a chunk follows from the lengths of those before it.
    let (entries, offsets, _) =
        whole.fold((0, 0, 0), |(count, bits, last), len| (count + 1, bits | last, len));
    let align = 1 << (((offsets | chunk) * dtype.size()) | 8).trailing_zeros();
    let runs = u64::div_ceil(entries, u64::from(chunks) * workers) + u64::from(entries > 1);
    let moving = runs * copy::worker_cycles(0, 0, align)
        + copy::run_cycles((chunk * dtype.size()).div_ceil(workers), align);
    ENTRY + workers * (PER_WORKER + PER_ENTRY * entries + moving)
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;

    #[test]
    fn chunks_run_across_entries_and_past_the_end() {
        fn over<'a>(codelet: &'a dyn ipusim_vertex::Codelet, index: u32) -> Harness<'a> {
            let whole = Harness::new(codelet).vector("whole", &[1u16, 2]);
            let whole = whole.vector("whole", &[3u16, 4, 5, 6, 7]).vector("chunk", &[9u16; 3]);
            whole.vector("index", &[index]).state("chunks", &[3])
        }
        let (take, put) = (TakeChunk::new(DType::U16), PutChunk::new(DType::U16));
        for (index, chunk) in [(0, [1, 2, 3]), (4, [4, 5, 6]), (2, [7, 0, 0])] {
            let mut vertex = over(&take, index);
            vertex.run().unwrap();
            assert_eq!(vertex.read::<u16>("chunk", 0), chunk);
        }
        let mut vertex = over(&put, 2);
        vertex.run().unwrap();
        assert_eq!(vertex.read::<u16>("whole", 1), [3, 4, 5, 6, 9]);
    }
}

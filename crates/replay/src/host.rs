//! Values on their way between the tiles and the host.

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_graph::{Array, StreamId, Tensor};
use ipusim_machine::Bytes;
use ipusim_vertex::{DType, Elements};

use crate::Replay;
use crate::initial::{generate, random_stream};

/// The host memory that is still to be had.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    limit: Bytes,
    spent: Bytes,
}

impl Budget {
    pub fn new(limit: Bytes) -> Self {
        Self { limit, spent: Bytes::ZERO }
    }

    pub fn spend(&mut self, bytes: Bytes, on: &str) -> Result<()> {
        self.spent += bytes;
        if self.spent > self.limit {
            let (spent, limit) = (self.spent, self.limit);
            return Err(diagnostic!(
                Limit,
                "with {on}, the run needs {spent} bytes of host memory; the limit is {limit}"
            )
            .with_help("`estimate` gives the same cycles and memory without any values"));
        }
        Ok(())
    }

    pub fn refused(bytes: Bytes, on: &str) -> Diagnostic {
        diagnostic!(Limit, "the host has no room for {on}: {bytes} bytes")
            .with_help("`estimate` gives the same cycles and memory without any values")
    }

    /// Zeros, or an error where the allocator would abort.
    fn zeros(&mut self, dtype: DType, len: u64, on: &str) -> Result<Elements> {
        let bytes = Bytes(len) * dtype.size();
        self.spend(bytes, on)?;
        Vec::<u8>::new()
            .try_reserve_exact(bytes.0 as usize)
            .map_err(|_| Self::refused(bytes, on))?;
        Ok(Elements::zeros(dtype, len as usize))
    }
}

impl Replay<'_> {
    /// One replica's values of `tensor`, which are not kept and so cost the budget nothing.
    pub(crate) fn fetch(&self, replica: u32, tensor: &Tensor) -> Result<Array> {
        let mut values =
            self.budget.clone().zeros(tensor.dtype(), tensor.len(), "the values to show")?;
        self.arena.read(replica, tensor, values.as_vector_mut().into_bytes());
        Array::from_elements(tensor.shape(), values)
    }

    pub(crate) fn stream_in(&mut self, replica: u32, id: StreamId, to: &Tensor) -> Result<()> {
        let stream = &self.schedule.graph().streams()[id.0 as usize];
        let name = &stream.name;
        let replicas = self.replicas.len() as u64;
        let taken = &mut self.replicas[replica as usize].stream_entries[id.0 as usize];
        let Some(data) = &stream.data else {
            let init = stream.init.as_ref().ok_or_else(|| {
                diagnostic!(BadValue, "the stream `{name}` has no data").with_help(format!(
                    "pass `--input {name}=FILE.npy`, or give the step an `init`"
                ))
            })?;
            let draw = *taken * replicas + u64::from(replica);
            *taken += 1;
            let values = generate(
                init,
                to.dtype(),
                0..to.len(),
                random_stream(self.options.seed, name, draw),
            );
            self.arena.write(replica, to, values.as_vector().as_bytes());
            return Ok(());
        };
        if stream.entries == Some(*taken) {
            return Err(diagnostic!(
                BadValue,
                "the stream `{name}` has run out: its data has {taken} entries"
            )
            .with_help(format!(
                "give more entries, or one of the shape {:?} to be used every time",
                stream.shape
            )));
        }
        let replicas_before = if stream.per_replica { u64::from(replica) } else { 0 };
        let entry =
            stream.entries.map_or(replicas_before, |entries| replicas_before * entries + *taken);
        *taken += 1;
        let values =
            data.values().part((entry * to.len()) as usize..((entry + 1) * to.len()) as usize);
        self.arena.write(replica, to, values.as_bytes());
        Ok(())
    }

    pub(crate) fn stream_out(&mut self, replica: u32, from: &Tensor, id: StreamId) -> Result<()> {
        let bytes = Bytes(from.len() * from.dtype().size());
        self.budget.spend(bytes, "what is streamed out")?;
        let state = &mut self.replicas[replica as usize];
        let received = &mut state.received[id.0 as usize];
        received
            .try_reserve(bytes.0 as usize)
            .map_err(|_| Budget::refused(bytes, "what is streamed out"))?;
        let start = received.len();
        received.resize(start + bytes.0 as usize, 0);
        self.arena.read(replica, from, &mut received[start..]);
        state.stream_entries[id.0 as usize] += 1;
        Ok(())
    }

    pub(crate) fn collect_outputs(&mut self) -> Result<Vec<(String, Array)>> {
        let graph = self.schedule.graph();
        let mut outputs = Vec::new();
        let mut stack = |name: String, dtype, shape: &[u64], fill: &dyn Fn(u32, &mut [u8])| {
            let shape: Vec<u64> =
                graph.replica_dim().map(u64::from).iter().chain(shape).copied().collect();
            let mut values =
                self.budget.zeros(dtype, ipusim_region::checked_len(&shape)?, "the outputs")?;
            let bytes = values.as_vector_mut().into_bytes();
            let each = (bytes.len() / graph.replicas() as usize).max(1);
            (0..).zip(bytes.chunks_mut(each)).for_each(|(replica, bytes)| fill(replica, bytes));
            Array::from_elements(&shape, values).map(|values| outputs.push((name, values)))
        };
        for output in graph.outputs() {
            let tensor = &output.tensor;
            stack(output.name.clone(), tensor.dtype(), tensor.shape(), &|replica, bytes| {
                self.arena.read(replica, tensor, bytes)
            })?;
        }
        for (index, stream) in
            graph.streams().iter().enumerate().filter(|(_, stream)| !stream.incoming)
        {
            let entries = self.replicas[0].stream_entries[index];
            if self.replicas.iter().any(|replica| replica.stream_entries[index] != entries) {
                return Err(diagnostic!(
                    BadShape,
                    "the replicas sent different numbers of entries to the stream `{}`",
                    stream.name
                ));
            }
            let fill = |replica: u32, bytes: &mut [u8]| {
                bytes.copy_from_slice(&self.replicas[replica as usize].received[index])
            };
            stack(
                format!("stream_{}", stream.name),
                stream.dtype,
                &[&[entries], &stream.shape[..]].concat(),
                &fill,
            )?;
        }
        Ok(outputs)
    }
}

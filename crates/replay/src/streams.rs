//! The host's ends of streams: where their data comes from, and where it goes.

use ipusim_diagnostic::{Knob, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Array, Stream, StreamId, Tensor};
use ipusim_machine::Bytes;

use crate::Replay;
use crate::host::Budget;
use crate::initial::{generate, random_stream};

/// Gives the next entry of an incoming stream, for a replica.
pub type Producer = Box<dyn FnMut(u32) -> Result<Array> + Send>;
/// Takes a replica's next entry of an outgoing stream.
pub type Consumer = Box<dyn FnMut(u32, Array) -> Result<()> + Send>;

/// The host's end of one stream. With no callback, it reads the stream's data or keeps what it is sent.
pub(crate) struct Channel {
    stream: Stream,
    source: Option<Producer>,
    sink: Option<Consumer>,
    /// For each replica, the entries that it has taken of the data, or that are kept.
    entries: Vec<u64>,
    /// For each replica, the bytes that are kept.
    kept: Vec<Vec<u8>>,
    /// The entries that are kept from whole runs.
    settled: u64,
}

impl Channel {
    pub fn new(stream: &Stream, replicas: u32) -> Self {
        let (entries, kept) = (vec![0; replicas as usize], vec![Vec::new(); replicas as usize]);
        Self { stream: stream.clone(), source: None, sink: None, entries, kept, settled: 0 }
    }

    /// Drops what a run that failed has sent, and gives its size.
    pub fn begin_run(&mut self) -> Bytes {
        let mut dropped = Bytes::ZERO;
        let each = self.entries.iter_mut().zip(&mut self.kept);
        for (entries, kept) in each.filter(|(x, _)| !self.stream.incoming && **x > self.settled) {
            let settled = kept.len() / *entries as usize * self.settled as usize;
            dropped += Bytes((kept.len() - settled) as u64);
            kept.truncate(settled);
            *entries = self.settled;
        }
        dropped
    }

    /// What is kept becomes one array, so the replicas must have sent equally much.
    pub fn check_in_step(&self) -> Result<()> {
        if self.stream.incoming || self.entries.iter().all(|&own| own == self.entries[0]) {
            return Ok(());
        }
        Err(diagnostic!(
            BadShape,
            "the replicas sent different numbers of entries to the stream `{}`",
            self.stream.name
        ))
    }

    pub fn end_run(&mut self) {
        self.settled = self.entries[0];
    }
}

impl Replay {
    /// Gives an incoming stream new data, which starts at its first entry.
    pub fn feed(&mut self, stream: &str, data: Array) -> Result<()> {
        let graph = self.schedule.graph();
        let channel = &mut self.channels[graph.find_stream(stream, true)?];
        channel.stream.feed(data, graph.replica_dim())?;
        channel.source = None;
        channel.entries.fill(0);
        Ok(())
    }

    /// Has an incoming stream call `source` for each entry.
    pub fn connect_in(&mut self, stream: &str, source: Producer) -> Result<()> {
        self.channels[self.schedule.graph().find_stream(stream, true)?].source = Some(source);
        Ok(())
    }

    /// Has an outgoing stream call `sink` with each entry, and keep no more.
    pub fn connect_out(&mut self, stream: &str, sink: Consumer) -> Result<()> {
        self.channels[self.schedule.graph().find_stream(stream, false)?].sink = Some(sink);
        Ok(())
    }

    /// The name of each outgoing stream that is not an output, and the entries that it has kept.
    pub fn streamed(&self) -> Result<Vec<(&str, Array)>> {
        let mut budget = self.budget;
        let outgoing = self.channels.iter().filter(|x| !x.stream.incoming && !x.stream.is_output);
        let each = outgoing.map(|Channel { stream, kept, settled, .. }| {
            let fill = |replica: u32, bytes: &mut [u8]| {
                bytes.copy_from_slice(&kept[replica as usize][..bytes.len()])
            };
            let shape = [&[*settled], &stream.shape[..]].concat();
            Ok((
                &*stream.name,
                self.stack(&mut budget, stream.dtype, &shape, fill)?.on_host(stream.scale),
            ))
        });
        each.collect()
    }

    pub(crate) fn stream_in(&mut self, replica: u32, id: StreamId, to: &Tensor) -> Result<()> {
        let Channel { stream, source, entries, .. } = &mut self.channels[id.0 as usize];
        let name = &stream.name;
        if let Some(source) = source {
            let values = source(replica)?;
            values.check_for(stream.dtype, &stream.shape, None).map_err(|mut error| {
                error.message = format!("from the callback of `{name}`: {}", error.message);
                error
            })?;
            let values = values.stored_as(to.dtype(), to.scale());
            self.arena.write(replica, to, values.values().as_bytes());
            return Ok(());
        }
        let replicas = entries.len() as u64;
        let taken = &mut entries[replica as usize];
        let Some(data) = &stream.data else {
            let init = stream.init.as_ref().ok_or_else(|| {
                diagnostic!(BadValue, "the stream `{name}` has no data")
                    .advising([Knob::input(name)], |[input]| {
                        format!("pass {input}, or give the step an `init`")
                    })
            })?;
            let draw = *taken * replicas + u64::from(replica);
            *taken += 1;
            let values = generate(
                init,
                (to.dtype(), to.scale()),
                0..to.len(),
                random_stream(self.seed, name, draw),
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
        let has_sink = self.channels[id.0 as usize].sink.is_some();
        let values = has_sink.then(|| self.fetch(replica, from)).transpose()?;
        let Channel { stream, sink, entries, kept, .. } = &mut self.channels[id.0 as usize];
        if let Some((sink, values)) = sink.as_mut().zip(values) {
            return sink(replica, values);
        }
        if stream.is_output {
            return Ok(());
        }
        let (kept, bytes) = (&mut kept[replica as usize], Bytes(from.len() * from.dtype().size()));
        self.budget.spend(bytes, "what is streamed out")?;
        kept.try_reserve(bytes.0 as usize)
            .map_err(|_| Budget::refused(bytes, "what is streamed out"))?;
        let start = kept.len();
        kept.resize(start + bytes.0 as usize, 0);
        self.arena.read(replica, from, &mut kept[start..]);
        entries[replica as usize] += 1;
        Ok(())
    }
}

//! Streams between the host and the device.

use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_vertex::DType;

use crate::internal::*;
use crate::{Action, Array, Graph, Init, Stream, StreamId, Tensor};

impl Graph {
    /// Copies the next entry of a host stream into `to`.
    pub fn stream_in(&mut self, stream: &str, to: &Tensor) -> Result<()> {
        self.guarded([to], |graph| graph.check_all_writable(to))?;
        let stream = self.stream(stream, true, to)?;
        self.push("stream_in", Action::StreamIn { stream, to: to.clone() });
        Ok(())
    }

    /// Adds the values of `from` to a host stream.
    pub fn stream_out(&mut self, from: &Tensor, stream: &str) -> Result<()> {
        let stream = self.stream(stream, false, from)?;
        self.push("stream_out", Action::StreamOut { from: from.clone(), stream });
        Ok(())
    }

    /// Gives an incoming stream its data: one entry that every copy gets, or with one more
    /// dimension an entry for each copy. A dimension of replicas may come before either.
    pub fn feed(&mut self, stream: &str, data: Array) -> Result<()> {
        let (index, replicas) = (self.find_stream(stream, true)?, self.replica_dim());
        self.streams[index].feed(data, replicas)
    }

    /// Gives an incoming stream values for when it is fed none. Random ones differ for each copy,
    /// and for each replica.
    pub fn init_stream(&mut self, stream: &str, init: Init) -> Result<()> {
        if let Init::Values(data) = init {
            return self.feed(stream, data);
        }
        let index = self.find_stream(stream, true)?;
        let stream = &mut self.streams[index];
        init.check(stream.dtype, &stream.shape, None)?;
        stream.init = Some(init);
        Ok(())
    }

    fn stream_index(&self, name: &str, incoming: bool) -> Option<usize> {
        self.stream_places.get(&(name.to_owned(), incoming)).copied()
    }

    fn stream(&mut self, name: &str, incoming: bool, tensor: &Tensor) -> Result<StreamId> {
        self.guarded([tensor], |graph| {
            graph.bind_to_scope(tensor);
            Ok(())
        })?;
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        let index = self.stream_index(name, incoming).unwrap_or_else(|| {
            let (name, shape) = (name.to_owned(), shape.clone());
            self.stream_places.insert((name.clone(), incoming), self.streams.len());
            self.streams.push(Stream {
                name,
                incoming,
                dtype,
                scale: tensor.scale(),
                shape,
                data: None,
                init: None,
                per_replica: false,
                entries: None,
                is_output: false,
            });
            self.streams.len() - 1
        });
        let known = &self.streams[index];
        if (known.dtype, known.scale) != (dtype, tensor.scale()) || known.shape != shape {
            let message = format!(
                "the stream `{name}` carries {} {:?} elsewhere, not {tensor}",
                known.dtype, known.shape
            );
            let error = if known.dtype == dtype && known.shape != shape {
                diagnostic!(BadShape, "{message}")
            } else {
                diagnostic!(BadType, "{message}")
            };
            return Err(error.with_help("give this step a `stream` of its own"));
        }
        Ok(StreamId(index as u32))
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphStreamsExt)]
pub impl Graph {
    /// An output that the host is charged for fetching, and then converts to `dtype`. No later step
    /// may write `from`.
    fn streamed_output(&mut self, name: &str, from: &Tensor, dtype: DType) -> Result<()> {
        let stream = self.stream(name, false, from)?;
        self.streams[stream.0 as usize].is_output = true;
        self.stream_out(from, name)?;
        self.output_as(name.to_owned(), from, dtype)
    }

    /// The place of the incoming or the outgoing stream of this name.
    fn find_stream(&self, name: &str, incoming: bool) -> Result<usize> {
        let known = self.streams.iter().filter(|x| x.incoming == incoming).map(|x| &*x.name);
        self.stream_index(name, incoming).ok_or_else(|| unknown_name("stream", name, known))
    }
}

impl Stream {
    /// As [`Graph::feed`].
    pub fn feed(&mut self, data: Array, replicas: Option<u32>) -> Result<()> {
        let (Self { name, dtype, shape, .. }, replicas) = (&*self, replicas.map(u64::from));
        if ![*dtype, dtype.on_host()].contains(&data.dtype()) {
            return Err(diagnostic!(
                BadType,
                "the stream `{name}` carries {dtype}, not {}",
                data.dtype()
            ));
        }
        let (per_replica, entries) = match data.shape().strip_suffix(&shape[..]) {
            Some([]) => (false, None),
            Some(&[first]) if Some(first) == replicas => (true, None),
            Some(&[entries]) => (false, Some(entries)),
            Some(&[first, entries]) if Some(first) == replicas => (true, Some(entries)),
            _ => {
                return Err(diagnostic!(
                    BadShape,
                    "the stream `{name}` carries {shape:?}, but its data has the shape {:?}",
                    data.shape()
                )
                .with_help(
                    "give that shape, or one more leading dimension for an entry each time",
                ));
            }
        };
        let data = data.stored_as(self.dtype, self.scale);
        (self.data, self.per_replica, self.entries) = (Some(data), per_replica, entries);
        Ok(())
    }
}

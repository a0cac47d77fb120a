//! Streams between the host and the device.

use ipusim_diagnostic::{Result, diagnostic, unknown_name};

use crate::{Action, Array, Graph, Init, Stream, StreamId, Tensor};

impl Graph {
    /// Copies the next entry of a host stream into `to`.
    pub fn stream_in(&mut self, stream: &str, to: &Tensor) -> Result<()> {
        self.check_all_writable(to)?;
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
        let index = self.incoming(stream)?;
        let replicas = self.replica_dim().map(u64::from);
        let Stream { name, dtype, shape, .. } = &self.streams[index];
        if data.dtype() != *dtype {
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
        let stream = &mut self.streams[index];
        (stream.data, stream.per_replica, stream.entries) = (Some(data), per_replica, entries);
        Ok(())
    }

    /// Gives an incoming stream values for when it is fed none. Random ones differ for each copy,
    /// and for each replica.
    pub fn init_stream(&mut self, stream: &str, init: Init) -> Result<()> {
        if let Init::Values(data) = init {
            return self.feed(stream, data);
        }
        let index = self.incoming(stream)?;
        let stream = &mut self.streams[index];
        init.check(stream.dtype, &stream.shape, None)?;
        stream.init = Some(init);
        Ok(())
    }

    fn incoming(&self, name: &str) -> Result<usize> {
        let known =
            self.streams.iter().filter(|stream| stream.incoming).map(|stream| &*stream.name);
        self.stream_index(name, true).ok_or_else(|| unknown_name("stream", name, known))
    }

    fn stream_index(&self, name: &str, incoming: bool) -> Option<usize> {
        self.stream_places.get(&(name.to_owned(), incoming)).copied()
    }

    fn stream(&mut self, name: &str, incoming: bool, tensor: &Tensor) -> Result<StreamId> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        let index = self.stream_index(name, incoming).unwrap_or_else(|| {
            let (name, shape) = (name.to_owned(), shape.clone());
            self.stream_places.insert((name.clone(), incoming), self.streams.len());
            self.streams.push(Stream {
                name,
                incoming,
                dtype,
                shape,
                data: None,
                init: None,
                per_replica: false,
                entries: None,
            });
            self.streams.len() - 1
        });
        let known = &self.streams[index];
        if known.dtype != dtype || known.shape != shape {
            let message = format!(
                "the stream `{name}` carries {} {:?} elsewhere, not {tensor}",
                known.dtype, known.shape
            );
            let error = if known.dtype == dtype {
                diagnostic!(BadShape, "{message}")
            } else {
                diagnostic!(BadType, "{message}")
            };
            return Err(error.with_help("give this step a `stream` of its own"));
        }
        Ok(StreamId(index as u32))
    }
}

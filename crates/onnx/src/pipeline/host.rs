//! A pipeline's inputs and outputs. The host keeps each in a buffer with a row for each micro-batch.

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Index, Init, JoinedRows, Keeper, RemoteCopy, Tensor};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use crate::Options;
use crate::emit::Emitter;
use crate::import::{Batch, Named};
use crate::net::Value;

pub struct Host<'a> {
    options: &'a Options,
    /// Where the batch is in each input that has one, by its id.
    batches: FxHashMap<usize, Batch>,
    /// The buffers of the inputs by their ids, and of the outputs by their names.
    inputs: FxHashMap<usize, usize>,
    outputs: FxHashMap<String, usize>,
}

impl<'a> Host<'a> {
    pub fn new(variables: &[Named], options: &'a Options) -> Self {
        let batches = variables.iter().filter_map(|input| Some((input.value.id, input.batch?)));
        let (inputs, outputs) = Default::default();
        Self { options, batches: batches.collect(), inputs, outputs }
    }

    fn keeper(&self) -> Keeper {
        if self.options.host_io { Keeper::Host } else { Keeper::HostForFree }
    }

    /// A new tensor with one row of an input.
    pub fn load<'n>(
        &mut self,
        emitter: &mut Emitter<'_, 'n>,
        input: Value<'n>,
        rows: Index,
    ) -> Result<Tensor> {
        if !self.inputs.contains_key(&input.id) {
            let buffer = self.input_buffer(emitter, input)?;
            self.inputs.insert(input.id, buffer);
        }
        let (graph, name) = (&mut *emitter.graph, input.title());
        let tensor = graph.tensor(name, input.dtype()?, &input.shape)?;
        let copy = RemoteCopy {
            buffer: self.inputs[&input.id],
            rows,
            tensor: tensor.clone(),
            is_load: true,
        };
        graph.named(&format!("stream_in({name})"), |graph| graph.copy_remote(copy)).map(|()| tensor)
    }

    fn input_buffer<'n>(&self, emitter: &mut Emitter<'_, 'n>, input: Value<'n>) -> Result<usize> {
        let (spread, batch) = (&self.options.spread, self.batches.get(&input.id));
        let rows = batch.map_or(1, |_| spread.micro_batches());
        let buffer = emitter.graph.buffer(
            (input.title(), self.keeper()),
            input.dtype()?,
            &input.shape,
            rows,
        )?;
        if let Some(Init::Values(values)) = emitter.initial(input, input)? {
            let replicas = emitter.graph.replica_dim().filter(|_| batch.is_some()).map(u64::from);
            let shape = Vec::from_iter(
                replicas.into_iter().chain([rows]).chain(input.shape.iter().copied()),
            );
            let blocks = batch.map_or([1, 1], |batch| [batch.parts(&input.shape), spread.ways()]);
            let values = values.with_blocks_swapped(blocks).reshaped(&shape);
            emitter.graph.init_remote(input.title(), Init::Values(values))?;
        }
        Ok(buffer)
    }

    /// Adds an output, which [`Host::store`] then fills.
    pub fn declare(&mut self, graph: &mut Graph, output: &Named) -> Result<()> {
        let (spread, Named { name, value, batch }) = (&self.options.spread, output);
        let (mut shape, mut rows, mut replicas, mut parts) = (value.shape.clone(), 1, 1, 1);
        if let Some(batch) = batch.filter(|_| spread.ways() > 1) {
            (rows, replicas, parts) =
                (spread.micro_batches(), spread.replicas(), batch.parts(&shape));
            shape[batch.dim] *= spread.ways();
        }
        let buffer = graph.buffer(
            (&format!("output {name}"), self.keeper()),
            value.dtype()?,
            &value.shape,
            rows,
        )?;
        self.outputs.insert(name.clone(), buffer);
        graph.output_rows(
            name,
            JoinedRows { buffer, replicas, parts, shape },
            value.ty.on_device(false)?,
        )
    }

    /// Sends one row of an output to the host.
    pub fn store(&self, graph: &mut Graph, name: &str, tensor: &Tensor, rows: Index) -> Result<()> {
        let copy =
            RemoteCopy { buffer: self.outputs[name], rows, tensor: tensor.clone(), is_load: false };
        graph.named(&format!("stream_out({name})"), |graph| graph.copy_remote(copy))
    }
}

/// Makes the first replica's rows of a buffer an output of this shape and type.
pub fn give_rows(
    graph: &mut Graph,
    name: &str,
    buffer: usize,
    shape: &[u64],
    dtype: DType,
) -> Result<()> {
    graph.output_rows(
        name,
        JoinedRows { buffer, replicas: 1, parts: 1, shape: shape.to_vec() },
        dtype,
    )
}

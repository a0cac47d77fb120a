//! Values on their way between the tiles and the host, other than through streams.

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Array, OutputSource, Tensor};
use ipusim_machine::Bytes;
use ipusim_region::{TensorId, bounded};
use ipusim_schedule::Use;
use ipusim_vertex::{DType, Elements};

use crate::{Replay, Replica};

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
        let (spent, limit) = (self.spent + bytes, self.limit);
        if spent > limit {
            return Err(diagnostic!(
                Limit,
                "with {on}, the run needs {spent} bytes of host memory; the limit is {limit}"
            )
            .with_help("`estimate` gives the same cycles and memory without any values"));
        }
        self.spent = spent;
        Ok(())
    }

    pub fn refund(&mut self, bytes: Bytes) {
        self.spent -= bytes;
    }

    pub fn refused(bytes: Bytes, on: &str) -> Diagnostic {
        diagnostic!(Limit, "the host has no room for {on}: {bytes} bytes")
            .with_help("`estimate` gives the same cycles and memory without any values")
    }

    /// Zeros, or an error where the allocator would abort.
    pub fn zeros(&mut self, dtype: DType, len: u64, on: &str) -> Result<Elements> {
        let bytes = Bytes(len) * dtype.size();
        self.spend(bytes, on)?;
        Vec::<u8>::new()
            .try_reserve_exact(bytes.0 as usize)
            .map_err(|_| Self::refused(bytes, on))?;
        Ok(Elements::zeros(dtype, len as usize))
    }
}

impl Replay {
    /// One replica's values of `tensor`, which are not kept and so cost the budget nothing.
    pub(crate) fn fetch(&self, replica: u32, tensor: &Tensor) -> Result<Array> {
        let mut values =
            self.budget.clone().zeros(tensor.dtype(), tensor.len(), "the values to show")?;
        self.arena.read(replica, tensor, values.as_vector_mut().into_bytes());
        Ok(Array::from_elements(tensor.shape(), values)?.on_host(tensor.scale()))
    }

    /// The values of a view of exposed tensors, after a dimension of replicas if there is one.
    pub fn read(&self, tensor: &Tensor) -> Result<Array> {
        bounded(|| {
            self.exposed_under(tensor)?;
            for Replica { watch, checked, .. } in &self.replicas {
                let doubts = |id| watch.doubts(id) || checked.holes.are_in(id);
                for read in self.schedule.host_accesses(Use::Read, tensor, &doubts) {
                    self.forgive(watch.check(&self.schedule, None, &read))?;
                    checked.holes.check(&self.schedule, None, &read)?;
                }
            }
            self.gather(&mut self.budget.clone(), tensor)
        })?
    }

    /// Sets a view of exposed tensors. `values` have its shape, or one for each replica.
    pub fn write(&mut self, tensor: &Tensor, values: &Array) -> Result<()> {
        let schedule = self.schedule.clone();
        let graph = schedule.graph();
        bounded(|| {
            let stored = self.exposed_under(tensor)?;
            stored.iter().try_for_each(|&id| graph.check_writable(id))?;
            values.check_for(tensor.dtype(), tensor.shape(), graph.replica_dim())?;
            if let Some((id, index)) = tensor.repeated_element() {
                let element = graph.def(id).element_name(index);
                return Err(diagnostic!(
                    WriteConflict,
                    "the view names `{element}` more than once"
                ));
            }
            let (len, values) =
                (tensor.len() as usize, values.clone().stored_as(tensor.dtype(), tensor.scale()));
            let stride = if values.shape() == tensor.shape() { 0 } else { len };
            let is_whole =
                stored.iter().map(|&id| graph.whole(id).len()).sum::<u64>() == len as u64;
            for (number, Replica { watch, checked, .. }) in self.replicas.iter_mut().enumerate() {
                let own = values.values().part(number * stride..number * stride + len);
                self.arena.write(number as u32, tensor, own.as_bytes());
                stored.iter().filter(|_| is_whole).for_each(|&id| watch.fill(id));
                let doubts = |id| watch.doubts(id) || checked.holes.are_in(id);
                for written in schedule.host_accesses(Use::Write, tensor, &doubts) {
                    watch.note(&schedule, &written);
                    checked.holes.note(&written);
                }
            }
            Ok(())
        })?
    }

    /// The stored tensors under a view. Only those that are exposed have memory between runs.
    fn exposed_under(&self, tensor: &Tensor) -> Result<Vec<TensorId>> {
        let graph = self.schedule.graph();
        graph.check_own(tensor)?;
        let stored = graph.stored_under(tensor);
        match stored.iter().map(|&id| graph.def(id)).find(|def| !def.is_exposed) {
            Some(def) => Err(diagnostic!(BadValue, "`{}` is not exposed to the host", def.name)
                .with_help("expose it before the graph is compiled")),
            None => Ok(stored),
        }
    }

    pub(crate) fn collect_outputs(&self) -> Result<Vec<Array>> {
        let mut budget = self.budget;
        let outputs = self.schedule.graph().outputs().iter().map(|output| {
            let found = match &output.source {
                OutputSource::Tensor(tensor) => self.gather(&mut budget, tensor)?,
                OutputSource::Rows(rows) => self.join_rows(&mut budget, rows)?,
            };
            if output.dtype.on_host() == found.dtype() {
                return Ok(found);
            }
            let values =
                Elements::from_f64(output.dtype.on_host(), found.values().to_f64().into_iter());
            Array::from_elements(found.shape(), values)
        });
        outputs.collect()
    }

    /// Every replica's values of `tensor`.
    fn gather(&self, budget: &mut Budget, tensor: &Tensor) -> Result<Array> {
        let read = |replica, bytes: &mut [u8]| self.arena.read(replica, tensor, bytes);
        Ok(self.stack(budget, tensor.dtype(), tensor.shape(), read)?.on_host(tensor.scale()))
    }

    /// An array of `shape` for each replica, which `fill` gives the bytes of.
    pub(crate) fn stack(
        &self,
        budget: &mut Budget,
        dtype: DType,
        shape: &[u64],
        fill: impl Fn(u32, &mut [u8]),
    ) -> Result<Array> {
        let shape = self.schedule.graph().host_shape(shape);
        let mut values = budget.zeros(dtype, ipusim_region::checked_len(&shape)?, "the outputs")?;
        let bytes = values.as_vector_mut().into_bytes();
        let each = (bytes.len() / self.replicas.len()).max(1);
        (0..).zip(bytes.chunks_mut(each)).for_each(|(replica, bytes)| fill(replica, bytes));
        Array::from_elements(&shape, values)
    }
}

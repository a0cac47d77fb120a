//! The tensors of inputs, weights and constants, and their first values.

use std::sync::Arc;
use std::time::Instant;

use ipusim_diagnostic::{Code, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Init, Reader, Tensor};
use ipusim_vertex::DType;

use super::weights::ScaledRows;
use super::{Emitter, constants};
use crate::net::{Op, Value};

impl<'n> Emitter<'_, 'n> {
    pub(super) fn variable(&mut self, node: Value<'n>) -> Result<Tensor> {
        if let Some((_, tensor)) = self.copies_of(node).iter().find(|x| x.0 == self.stage) {
            return Ok(tensor.clone());
        }
        let init = match self.unread(node)? {
            Some(unread) => Some(unread),
            None => self.initial(node, self.usages[node.id].first_reader.unwrap_or(node))?,
        };
        let start = Instant::now();
        let narrow = self.f8.as_ref().and_then(|f8| f8.format_of(node, init.as_ref()));
        let (dtype, scale) = narrow.unwrap_or((node.dtype()?, 0));
        self.emitted.read_seconds += start.elapsed().as_secs_f64();

        let tensor = self.graph.scaled_tensor(node.title(), dtype, scale, &node.shape)?;
        let (name, is_input) = (node.title(), matches!(node.op, Op::Input(_)));
        let is_streamed = is_input && self.options.host_io;
        let is_trained = node.needs_grad && self.options.training.optimiser.is_some();
        if is_streamed {
            self.graph.named(&format!("stream_in({name})"), |x| x.stream_in(name, &tensor))?;
        } else if !is_input && !is_trained {
            self.graph.make_constant(&tensor)?;
        } else if is_input && self.options.exposes_inputs {
            self.graph.expose(name, &tensor)?;
        }
        match init {
            Some(init) if is_streamed => self.graph.init_stream(name, init)?,
            Some(init) => self.graph.init(&tensor, init)?,
            None => {}
        }
        self.stored.entry(node.id).or_default().push((self.stage, tensor.clone()));
        Ok(tensor)
    }

    /// The values of `node`, if nothing needs to see them before the tiles are loaded.
    fn unread(&self, node: Value<'n>) -> Result<Option<Init>> {
        if !self.options.reads_late || self.f8.is_some() || node.dtype()? != DType::F32 {
            return Ok(None);
        }
        let reader = |rows: ScaledRows| Reader(Arc::new(move |indices| rows.read(indices)));
        Ok(ScaledRows::of(node)?.map(reader).map(Init::Unread))
    }

    /// The tensor of a weight on each stage that has read it so far.
    pub fn copies_of(&self, weight: Value) -> &[(usize, Tensor)] {
        self.stored.get(&weight.id).map_or(&[], Vec::as_slice)
    }

    /// The values of `node` in its type on the device, if any are read. `reader` is blamed for one
    /// that does not fit.
    pub fn initial(&mut self, node: Value<'n>, reader: Value<'n>) -> Result<Option<Init>> {
        if self.options.skip_values || matches!(node.op, Op::Input(None)) {
            return Ok(None);
        }
        let start = Instant::now();
        let (init, too_large) =
            constants::initial(node, reader, self.graph.machine().f16_overflow())?;
        self.emitted.read_seconds += start.elapsed().as_secs_f64();
        let is_first = |_: &f32| self.graph.warnings().iter().all(|x| x.code != Code::Overflow);
        if let Some(value) = too_large.filter(is_first) {
            let kind = if matches!(node.op, Op::Input(_)) { "input" } else { "constant" };
            let place =
                if reader == node { String::new() } else { format!("in `{}`, ", reader.label) };
            let warning = diagnostic!(
                Overflow,
                "{place}the {kind} `{}` holds {value:e}, which is past f16's range",
                node.title()
            );
            self.graph.warn(warning.with_help("scale the weights, or work in a wider type"));
        }
        Ok(Some(init))
    }

    /// The values of a weight in f32, or zeros if none are read.
    pub fn in_f32(&mut self, weight: Value) -> Result<Init> {
        let start = Instant::now();
        let init = match &weight.op {
            Op::Weight(source) if !self.options.skip_values => {
                Init::Values(source.array(DType::F32)?)
            }
            _ => Init::Fill(0.0),
        };
        self.emitted.read_seconds += start.elapsed().as_secs_f64();
        Ok(init)
    }
}

//! ONNX models and their gradients.
//!
//! A [`Model`] is a parsed file whose weights are still on disk. [`Model::build`] makes a graph of
//! it in three passes. `import` spells each ONNX node in the few primitives of `net`, where shapes
//! are known and patterns are recognised. `net::gradient` appends the backward pass. `emit` drops
//! what is dead, folds constants, fuses element-wise chains and calls the ops.
//!
//! Invariant: the host computes only what depends on no input, or what decides a shape. It knows
//! nothing of tiles, cycles or results.

mod emit;
mod fusions;
mod import;
mod inputs;
mod mapped;
mod model;
mod net;
mod options;
mod order;
pub mod proto;
mod source;
mod stored;
mod types;

use ipusim_diagnostic::{Diagnostics, Result, diagnostic, unknown_name};
use ipusim_graph::Graph;

pub use fusions::Fusions;
pub use model::Model;
pub use options::Options;

use inputs::Inputs;
use net::{Net, Value};
use types::Type;

/// A graph that was built from a model.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The graph.
    pub graph: Graph,
    /// Each symbolic dimension and its size.
    pub dims: Vec<(String, u64)>,
    /// The outputs that are int64 in the model, and i32 in the graph.
    pub int64_outputs: Vec<String>,
    /// The host time that went to reading and folding values.
    pub read_seconds: f64,
    /// The steps that do the work of several nodes.
    pub fusions: Fusions,
}

impl Model {
    /// Builds the model's graph.
    pub fn build(&self, options: &Options) -> Result<Imported, Diagnostics> {
        import::check_ops(self)?;
        let mut graph = Graph::new(options.machine.clone());
        let inputs = Inputs::bind(self, options, &mut graph)?;
        let net = Net::new(options.is_half()?);
        let (mut outputs, variables) = import::import(self, &inputs, &net, options.grad)?;
        if options.grad {
            let gradients =
                net.gradients(&losses(&outputs, options.loss.as_deref())?, &variables)?;
            outputs.extend(gradients);
        }
        // Whatever the precision, an output keeps the model's type.
        for (name, value) in outputs.iter_mut().filter(|(_, value)| value.ty == Type::F32) {
            net.set_label(format!("cast({name})"));
            *value = value.cast(Type::Single)?;
        }
        let emit::Emitted { read_seconds, fusions } =
            emit::emit(&net, &outputs, options, &mut graph)?;
        inputs.warn_of_overflows(&mut graph);
        let wide = outputs.into_iter().filter(|(_, value)| value.ty == Type::I64);
        let int64_outputs = wide.map(|(name, _)| name).collect();
        Ok(Imported { graph, dims: inputs.dims, int64_outputs, read_seconds, fusions })
    }
}

/// The outputs whose sum is differentiated.
fn losses<'n>(
    outputs: &[(String, Value<'n>)],
    named: Option<&str>,
) -> Result<Vec<(String, Value<'n>)>> {
    let mut losses = outputs.to_vec();
    losses.retain(|(name, _)| named.is_none_or(|named| named == name));
    if let Some(name) = named.filter(|_| losses.is_empty()) {
        return Err(unknown_name("output", name, outputs.iter().map(|(name, _)| &**name)));
    }
    losses.retain(|(_, value)| value.ty.is_float());
    match (named, losses.is_empty()) {
        (Some(name), true) => Err(diagnostic!(BadType, "the loss `{name}` is not of floats")),
        (None, true) => Err(diagnostic!(BadType, "no output is of floats, so none has a gradient")),
        _ => Ok(losses),
    }
}

/// Up to a few names, as in "`a`, `b` and 3 more".
fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_SHOWN: usize = 8;
    let mut names = names.into_iter();
    let mut shown = Vec::from_iter(names.by_ref().take(MOST_SHOWN).map(|name| format!("`{name}`")));
    let last = match names.count() {
        0 => shown.pop().unwrap_or_default(),
        more => format!("{more} more"),
    };
    if shown.is_empty() { last } else { format!("{} and {last}", shown.join(", ")) }
}

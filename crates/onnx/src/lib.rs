//! ONNX models and their gradients.
//!
//! A [`Model`] is a parsed file whose weights are still on disk. [`Model::build`] makes a graph of
//! it in three passes. `import` spells each ONNX node in the few primitives of `net`, where shapes
//! are known and patterns are recognised. `net::gradient` appends the backward pass. `emit` drops
//! what is dead, folds constants, fuses element-wise chains and calls the ops. A model that is
//! spread over chips or micro-batches, or is trained, goes through `pipeline`, which emits it in pieces.
//!
//! Invariant: the host computes only what depends on no input, or what decides a shape. It knows
//! nothing of tiles, cycles or results.

mod emit;
mod fusions;
mod import;
mod inputs;
mod loss;
mod mapped;
mod model;
mod net;
mod options;
mod order;
mod pipeline;
pub mod proto;
mod source;
mod stored;
mod types;

use ipusim_diagnostic::{Diagnostics, Knob, Result};
use ipusim_graph::Graph;
use ipusim_graph::internal::*;

pub use fusions::Fusions;
pub use model::Model;
pub use options::{Optimiser, OptimiserState, Options, Survey};

use import::Spelt;
use inputs::Inputs;
use loss::Loss;
use net::Net;
use types::Type;

/// A graph that was built from a model.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The graph.
    pub graph: Graph,
    /// Each symbolic dimension and its size.
    pub dims: Vec<(String, u64)>,
    /// The size of the batch, times any steps of training.
    pub samples: u64,
    /// The host time that went to reading and folding values.
    pub read_seconds: f64,
    /// The steps that do the work of several nodes.
    pub fusions: Fusions,
    /// What it has of 8-bit floats.
    pub survey: Survey,
}

impl Model {
    /// Builds the model's graph.
    pub fn build(&self, options: &Options) -> Result<Imported, Diagnostics> {
        options.check()?;
        let mut graph = Graph::new(options.machine.clone());
        let ways = options.is_pipeline().then(|| options.spread.ways());
        if let Err(ops) = import::check_ops(self) {
            let attempt = Inputs::bind(self, options, &mut graph).ok().and_then(|inputs| {
                import::import(self, &inputs, &Net::new(false, None), &options.whole()).err()
            });
            return Err(import::with_nodes(ops, attempt).into());
        }
        graph.set_fit(options.fit.clone());
        let inputs = Inputs::bind(self, options, &mut graph)?;
        options.spread.check_batch(inputs.samples)?;
        let net = Net::new(options.is_half()?, ways);
        let mut spelt = import::import(self, &inputs, &net, options)?;
        spelt.warning.take().into_iter().for_each(|warning| graph.warn(warning));
        let wide = spelt.outputs.iter().filter(|output| output.value.ty == Type::I64);
        let wide = Vec::from_iter(wide.map(|output| output.name.clone()));
        let emit::Emitted { read_seconds, fusions, survey } = match ways {
            Some(_) => pipeline::build(self, &net, spelt, options, &mut graph)?,
            None => build_in_one_piece(&net, spelt, options, &mut graph)?,
        };
        let most_stages = graph.pipeline().map_or(self.graph.nodes.len(), |x| x.most_stages);
        let mut remedies = options.remedies(inputs.samples, most_stages)?;
        if options.training.state == OptimiserState::Tiles {
            remedies.push(Knob::model("optimiser_state", "remote"));
        }
        graph.note_remedies(remedies);
        inputs.warn_of_overflows(&mut graph);
        wide.iter().for_each(|name| graph.mark_int64(name));
        let (samples, dims) =
            (inputs.samples.saturating_mul(options.training.steps()), inputs.dims);
        Ok(Imported { graph, samples, dims, read_seconds, fusions, survey })
    }
}

fn build_in_one_piece<'n>(
    net: &'n Net<'n>,
    spelt: Spelt<'n>,
    options: &Options,
    graph: &mut Graph,
) -> Result<emit::Emitted> {
    let mut outputs = spelt.outputs.clone();
    if options.has_grad() {
        let backward = Loss::new(&spelt.outputs, options)?.backward(net, 1.0, |_| 0)?;
        outputs.extend(loss::gradient_outputs(&spelt.variables, &backward)?);
    }
    // Whatever the precision, an output keeps the model's type.
    for output in outputs.iter_mut().filter(|x| x.value.ty == Type::F32 && !options.host_casts()) {
        net.set_label(format!("cast({})", output.name));
        output.value = output.value.cast(Type::Single)?;
    }
    emit::emit(net, &outputs, options, graph)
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

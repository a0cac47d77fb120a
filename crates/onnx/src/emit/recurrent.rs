//! The op of a recurrent layer.

use ipusim_diagnostic::Result;
use ipusim_graph::{Graph, Tensor};
use ipusim_ops::{self as ops, Op as _};
use ipusim_vertex::DType;

use crate::net::{Cell, Recurrent};

/// Gives the output of every step, and then the last states.
pub fn build(
    graph: &mut Graph,
    layer: &Recurrent,
    args: &[Tensor],
    (partials, memory): (DType, f64),
) -> Result<Vec<Tensor>> {
    let mut optional = args[3..].iter().cloned();
    let [biases, lens, h, c, peepholes] =
        layer.has.map(|has| has.then(|| optional.next()).flatten());
    let inputs = Vec::from_iter(args[..3].iter().cloned().chain(biases));
    macro_rules! keyed {
        ($op:ident) => {
            ops::$op::new(inputs)
                .initial_h(h)
                .sequence_lens(lens)
                .direction(layer.direction)
                .activations(layer.activations.clone())
                .clip(layer.clip)
                .partials(partials)
                .available_memory(memory)
        };
    }
    match layer.cell {
        Cell::Rnn => keyed!(Rnn).build_once(graph).map(Vec::from),
        Cell::Gru => {
            keyed!(Gru).linear_before_reset(layer.is_variant).build_once(graph).map(Vec::from)
        }
        Cell::Lstm => {
            let lstm =
                keyed!(Lstm).initial_c(c).peepholes(peepholes).input_forget(layer.is_variant);
            lstm.build_once(graph).map(Vec::from)
        }
    }
}

//! Which weights get a gradient.

use ipusim_diagnostic::{Knob, Result, unknown_name};
use rustc_hash::FxHashSet;
use wildmatch::WildMatch;

use crate::Options;
use crate::model::Model;

/// A model does not say which of its initializers are parameters. An optimiser leaves out those that
/// PyTorch would: running statistics, and the scalars in which exporters keep a formula's numbers.
pub fn choose<'m>(model: &'m Model, options: &Options) -> Result<FxHashSet<&'m str>> {
    let (weights, trains) = (&model.graph.weights, options.training.optimiser.is_some());
    let names = || weights.iter().map(|(name, _)| &**name);
    let mut trained = FxHashSet::from_iter(names().filter(|_| trains || options.has_grad()));
    for pattern in &options.training.frozen {
        let wild = WildMatch::new(pattern);
        if !names().any(|name| wild.matches(name)) {
            let error =
                unknown_name("weight", pattern, names()).about(Knob::model("freeze", pattern));
            return Err(
                error.with_note("a pattern matches whole names, and `*` stands for any text")
            );
        }
        trained.retain(|name| !wild.matches(name));
    }
    if trains {
        let mut statistics = FxHashSet::<&str>::default();
        for node in model.graph.nodes.iter().rev() {
            // Exporters store equal tensors once, and give the others their names by `Identity`.
            let skipped = match &*node.op {
                "BatchNormalization" => 3,
                "Identity" if node.outputs.iter().any(|name| statistics.contains(&**name)) => 0,
                _ => continue,
            };
            statistics.extend(node.inputs.iter().skip(skipped).map(|name| &**name));
        }
        let scalars = weights.iter().filter(|(_, x)| x.as_ref().is_ok_and(|x| x.shape.is_empty()));
        statistics.extend(scalars.map(|(name, _)| &**name));
        trained.retain(|name| !statistics.contains(name));
    }
    Ok(trained)
}

//! Products whose operands are 8-bit floats.
//!
//! Weights are stored so, at the scale that their greatest value needs. Any other operand is cast on
//! the device, at a scale that an earlier run in f16 has found.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Init, Tensor};
use ipusim_ops::{self as ops, ConvKind, Op as _, Operation};
use ipusim_vertex::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::{Usage, is_folded};
use crate::listed;
use crate::net::{Op, Value};
use crate::options::{Calibration, Survey};

/// With fewer terms at each kernel position than fill a vector, the units would multiply padding.
const LEAST_CHANNELS: u64 = 8;
/// Activations get this much room, since those in f8 and of other inputs differ from the ones seen.
const HEADROOM: f64 = 2.0;

pub struct Narrowing<'a> {
    dtype: DType,
    calibration: &'a Calibration,
    /// The ids of the products, and of the constants that only those read.
    products: FxHashSet<usize>,
    weights: FxHashSet<usize>,
    /// The operands that are those constants.
    uncast: FxHashSet<usize>,
    /// The operands that are cast already, by their ids.
    known: FxHashMap<usize, Tensor>,
    pub survey: Survey,
}

impl<'a> Narrowing<'a> {
    pub fn new(
        graph: &mut Graph,
        dtype: DType,
        calibration: &'a Calibration,
        live: &[Value],
        usages: &[Usage],
    ) -> Self {
        let mut products = candidates(live);
        let survey = Survey { products: products.len(), ranges: Vec::new() };
        if products.is_empty() {
            let warning = diagnostic!(KeptInF16, "nothing in the model is in 8-bit floats");
            graph.warn(warning.with_note(format!(
                "only convolutions and matmuls of floats with at least {LEAST_CHANNELS} input channels in a group are"
            )));
        }
        if let Calibration::Found { kept, .. } = calibration
            && !kept.is_empty()
        {
            let kept = Vec::from_iter(products.drain(kept.clone()));
            let (count, all) = (kept.len(), survey.products);
            let names = listed(kept.iter().map(|product| &*product.label));
            let warning =
                diagnostic!(KeptInF16, "f16 is kept for {count} of {all} products: {names}");
            graph.warn(warning.with_note(
                "on these inputs that halves the outputs' squared error; an estimate with no inputs keeps none",
            ));
        }

        let operands = products.iter().flat_map(|product| &product.args);
        let weights = operands.filter_map(|&operand| {
            let mut views = std::iter::successors(Some(operand), |view| view.args.first().copied())
                .take_while(|node| node.is_known && usages[node.id].reads == 1)
                .take_while(|node| usages[node.id].last_read != usize::MAX);
            views.find(|&node| is_folded(node)).map(|constant| (constant.id, operand.id))
        });
        let (weights, uncast) = weights.unzip();
        Self {
            dtype,
            calibration,
            weights,
            uncast,
            products: products.iter().map(|product| product.id).collect(),
            known: FxHashMap::default(),
            survey,
        }
    }

    /// The type and the scale of a constant, if it is stored in 8 bits.
    pub fn format_of(&self, constant: Value, init: Option<&Init>) -> Option<(DType, i64)> {
        (*self.calibration != Calibration::Sought && self.weights.contains(&constant.id)).then(
            || {
                let values = match init {
                    Some(Init::Values(array)) => array.values().to_f64(),
                    Some(&Init::Fill(value)) => vec![value],
                    _ => Vec::new(),
                };
                let sizes = values.into_iter().map(f64::abs).filter(|size| size.is_finite());
                (self.dtype, self.scale_for(sizes.fold(0.0, f64::max)))
            },
        )
    }

    /// A cast that a branch or a loop makes is of no use outside it, and may be stale within.
    pub fn forget_casts(&mut self) {
        self.known.clear();
    }

    /// Puts 8-bit floats in place of the `operands` of a node, if it is one of the products.
    pub fn narrow(
        &mut self,
        graph: &mut Graph,
        node: Value,
        operands: &mut [Tensor],
    ) -> Result<()> {
        if !self.products.contains(&node.id) {
            return Ok(());
        }
        let step = format!("{}/to_f8", node.label);
        for (place, (arg, operand)) in node.args.iter().zip(operands).enumerate() {
            if self.uncast.contains(&arg.id) || arg.len() == 0 {
                continue;
            }
            let name = format!("range of operand {place} of product {}", node.id);
            let scale = match self.calibration {
                // An earlier pass has the same product.
                Calibration::Sought if self.survey.ranges.contains(&name) => continue,
                Calibration::Sought => {
                    graph.named(&step, |graph| watch(graph, operand, &name))?;
                    self.survey.ranges.push(name);
                    continue;
                }
                Calibration::Found { ranges, .. } => self.scale_for(HEADROOM * ranges[&name]),
                Calibration::Unknown => 0,
            };
            if !self.known.contains_key(&arg.id) {
                let cast = ops::Cast::new(&*operand).dtype(self.dtype).scale(scale);
                self.known.insert(arg.id, graph.named(&step, |graph| cast.build_once(graph))?);
            }
            *operand = self.known[&arg.id].clone();
        }
        Ok(())
    }

    /// The least scale at which `greatest` is in range.
    fn scale_for(&self, greatest: f64) -> i64 {
        (-32..31)
            .find(|&scale| greatest <= self.dtype.limits().1 * 2f64.powi(scale))
            .unwrap_or(31)
            .into()
    }
}

/// The terms of a product's sums at one kernel position, if `node` is one.
fn channels(node: Value) -> Option<u64> {
    match node.op {
        Op::Conv(ConvKind::Forward, _) => Some(node.args[1].shape[1]),
        Op::Matmul(_) => node.args[0].shape.last().copied(),
        _ => None,
    }
}

/// The products that would gain from 8-bit operands.
fn candidates<'n>(live: &[Value<'n>]) -> Vec<Value<'n>> {
    let all = live.iter().filter(|node| !node.is_known && node.dtype() == Ok(DType::F16));
    let mut all = Vec::from_iter(all.filter_map(|&node| Some((node, channels(node)?))));
    // The last product mostly decides the answer, so it stays in f16 if others can gain.
    let last = all.pop();
    all.retain(|&(_, channels)| channels >= LEAST_CHANNELS);
    all.extend(last.filter(|&(_, channels)| all.is_empty() && channels >= LEAST_CHANNELS));
    all.into_iter().map(|(product, _)| product).collect()
}

/// Adds an output for the greatest size that an element of `operand` has whenever this is reached.
fn watch(graph: &mut Graph, operand: &Tensor, name: &str) -> Result<()> {
    let range = graph.tensor(name, operand.dtype(), &[])?;
    graph.init(&range, Init::Fill(0.0))?;
    let (dims, mut terms) = (Vec::from_iter(0..operand.rank() as i64), vec![range.clone()]);
    for operation in [Operation::Max, Operation::Min] {
        terms.push(ops::Reduce::new(operand, dims.clone()).operation(operation).build_once(graph)?);
    }
    ops::Map::new(terms, "max(_1, max(_2, -_3))").out(&range).build_once(graph)?;
    graph.output(name, &range)
}

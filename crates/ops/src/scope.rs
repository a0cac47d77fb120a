//! Keeps an op to the scope that it was given.
//!
//! Most ops work where their data lies. So each view that lies outside the scope gets a stand-in,
//! which the op lays out as it likes, and which is copied in before the op or out after it.

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};

use crate::elementwise::without_repeats;
use crate::params::Usage;
use crate::{Op, Results};

struct StandIn {
    view: Tensor,
    own: Tensor,
    usage: Usage,
}

pub(crate) fn add_in_scope<T: Op>(op: &T, graph: &mut Graph) -> Result<T::Output> {
    let Some(scope) = graph.asked_tiles() else { return op.add_steps(graph) };
    let (mut stand_ins, mut failure) = (Vec::new(), Ok(()));
    let local = op.with_views(false, &mut |view, usage| {
        if graph.span(view).is_none_or(|span| scope.hold(span)) || view.is_empty() {
            return view.clone();
        }
        stand_in(graph, &mut stand_ins, view, usage).unwrap_or_else(|error| {
            failure = Err(error);
            view.clone()
        })
    });
    failure?;
    let mut results = local.add_steps(graph)?.into_tensors();
    for StandIn { view, own, .. } in stand_ins.iter().filter(|x| x.usage != Usage::Read) {
        graph.named("leave_scope", |graph| graph.copy(own, view))?;
        for result in results.iter_mut().filter(|result| result.same_elements(own)) {
            *result = view.reshape(result.shape())?;
        }
    }
    Ok(Results::from_tensors(results))
}

fn stand_in(
    graph: &mut Graph,
    all: &mut Vec<StandIn>,
    view: &Tensor,
    usage: Usage,
) -> Result<Tensor> {
    let distinct = if usage == Usage::Read { without_repeats(view)? } else { view.clone() };
    let is_known = |x: &&StandIn| x.usage == Usage::Read && usage == x.usage && x.view == distinct;
    if let Some(known) = all.iter().find(is_known) {
        return known.own.broadcast_to(view.shape());
    }
    let name = graph.label("stand-in");
    let own = graph.scaled_tensor(name, view.dtype(), view.scale().into(), distinct.shape())?;
    if usage != Usage::Written {
        graph.named("enter_scope", |graph| graph.copy(&distinct, &own))?;
    }
    all.push_mut(StandIn { view: distinct, own, usage }).own.broadcast_to(view.shape())
}

//! The tensors in which the micro-batches of a pass, and then the replicas, combine their terms.

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_ops::{self as ops, Op as _, Operation};

use crate::net::Value;
use crate::types::Type;

#[derive(Default)]
pub struct Totals {
    /// Outside a loop there is one term, and it can be the total.
    pub is_in_loop: bool,
    open: Vec<(Tensor, Operation)>,
}

impl Totals {
    /// Combines `term` into the total `node`. `is_free` says that its tensor may be written.
    pub(super) fn add(
        &mut self,
        graph: &mut Graph,
        (node, operation): (Value, Operation),
        (term, is_free): (&Tensor, bool),
    ) -> Result<Tensor> {
        graph.settle(term);
        let total = match is_free && !self.is_in_loop {
            true => term.clone(),
            false => graph.tensor_like(
                format!("total of {}", node.args[0].title()),
                term,
                graph.layout_of(term),
            )?,
        };
        if self.is_in_loop {
            let formula = match operation {
                Operation::Add if node.ty == Type::I64 => "checked(_1 + _2)".to_owned(),
                Operation::Add => "_1 + _2".to_owned(),
                extreme => format!("{extreme}(_1, _2)"),
            };
            let add = ops::Map::new([total.clone(), term.clone()], formula).out(&total);
            graph.named(&format!("{}/accumulate", node.label), |graph| add.build_once(graph))?;
        } else if !is_free {
            graph.named(&node.label, |graph| graph.copy(term, &total))?;
        }
        Ok(self.open.push_mut((total, operation)).0.clone())
    }

    /// Gives them the values that they start a loop with.
    pub fn clear(&self, graph: &mut Graph) -> Result<()> {
        for (total, operation) in self.open.iter().filter(|_| self.is_in_loop) {
            let dtype = total.dtype();
            let (least, greatest) =
                if dtype.is_float() { (-f64::INFINITY, f64::INFINITY) } else { dtype.limits() };
            let start = match operation {
                Operation::Max => least,
                Operation::Min => greatest,
                _ => 0.0,
            };
            graph.named("clear_totals", |graph| {
                ops::Fill::new(start).out(total).build_once(graph)
            })?;
        }
        Ok(())
    }

    /// Completes them. All of one kind go in one collective, whose steps each have a fixed cost.
    pub fn join_replicas(&mut self, graph: &mut Graph) -> Result<()> {
        let mut open = std::mem::take(&mut self.open);
        while let Some(&(ref first, operation)) = open.first().filter(|_| graph.replicas() > 1) {
            let kind = (first.dtype(), operation);
            let alike =
                open.extract_if(.., |(total, operation)| (total.dtype(), *operation) == kind);
            let all = Tensor::concat(
                &alike.map(|(total, _)| total.flatten()).collect::<Result<Vec<_>>>()?,
                0,
            )?;
            let join = ops::AllReduce::new(&all).operation(operation).out(&all);
            graph.named("all_reduce", |graph| join.build(graph))?;
        }
        Ok(())
    }
}

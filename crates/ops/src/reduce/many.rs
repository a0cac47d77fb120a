//! `reduce_many`.

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};

use super::sets::Sets;
use super::{Checked, Reduce};
use crate::Op;
use crate::layouts::settle_for;
use crate::operands::check_apart;
use crate::params::params;

params! {
    /// Several reductions that share their supersteps. Those with the same number of rows, types,
    /// operation, update and scale are joined side by side into one.
    pub struct ReduceMany {
        /// Tables with the keys of `reduce`. New outputs are mapped linearly.
        reductions: Vec<Reduce>,
    }
    optional {}
}

impl Op for ReduceMany {
    const NAME: &str = "reduce_many";
    type Output = Vec<Tensor>;

    fn add_steps(&self, graph: &mut Graph) -> Result<Vec<Tensor>> {
        together(graph, &self.reductions, true)
    }
}

/// Does `reductions` as `reduce_many` does, for an op that chose the layouts of their outputs itself.
pub(crate) fn reduce_together(graph: &mut Graph, reductions: &[Reduce]) -> Result<Vec<Tensor>> {
    graph.named(Reduce::NAME, |graph| together(graph, reductions, false))
}

fn together(graph: &mut Graph, reductions: &[Reduce], blames_layouts: bool) -> Result<Vec<Tensor>> {
    let (mut all, mut outs) = (Vec::new(), Vec::new());
    for (index, reduction) in reductions.iter().enumerate() {
        let key = format!("reductions.{index}");
        let checked = graph.within_key(&key, |graph| reduction.check(graph))?;
        let out = reduction.result(graph, &checked)?;
        graph.settle(&out);
        all.push(checked);
        outs.push(out);
    }

    check_apart(graph, reductions.iter().map(|reduction| &reduction.out))?;
    for reduction in reductions {
        if !graph.is_mapped(&reduction.input) {
            let readers = reductions.iter().filter(|other| other.input == reduction.input);
            let passes = readers.map(Reduce::pass).collect::<Result<Vec<_>>>()?;
            settle_for(graph, &reduction.input, &passes);
        }
    }

    // The reductions happen at once, so each reads what was there before any of them.
    let existing = all
        .iter()
        .filter_map(|checked| checked.existing.as_ref())
        .map(Tensor::flatten)
        .collect::<Result<Vec<_>>>()?;
    let written: Vec<Tensor> = ipusim_vertex::DType::ALL
        .iter()
        .map(|&dtype| {
            existing.iter().filter(|out| out.dtype() == dtype).cloned().collect::<Vec<_>>()
        })
        .filter(|outs| !outs.is_empty())
        .map(|outs| Tensor::concat(&outs, 0))
        .collect::<Result<_>>()?;

    let mut groups: Vec<Vec<(Checked, &Tensor)>> = Vec::new();
    for (checked, out) in all.into_iter().zip(&outs) {
        let checked = written
            .iter()
            .try_fold(checked, |checked, written| checked.apart_from(graph, written))?;
        match groups.iter_mut().find(|group| can_join(&group[0].0, &checked)) {
            Some(group) => group.push((checked, out)),
            None => groups.push(vec![(checked, out)]),
        }
    }

    let mut sets = Sets::by_role();
    for (place, mut group) in groups.into_iter().enumerate() {
        let blames_layout =
            blames_layouts && group.iter().any(|(checked, _)| checked.existing.is_some());
        let mut out = group[0].1.clone();
        if group.len() > 1 {
            let matrices = group
                .iter()
                .map(|(checked, out)| checked.input.reshape(&[checked.rows, out.len()]));
            group[0].0.input = Tensor::concat(&matrices.collect::<Result<Vec<_>>>()?, 1)?;
            out = Tensor::concat(
                &group.iter().map(|(_, out)| out.flatten()).collect::<Result<Vec<_>>>()?,
                0,
            )?;
        }
        group[0].0.add_vertices(graph, &mut sets, &out, place, blames_layout)?;
    }
    sets.execute(graph).map(|()| outs)
}

fn can_join(one: &Checked, other: &Checked) -> bool {
    !one.input.is_empty()
        && !other.input.is_empty()
        && (one.rows, one.input.dtype(), &one.method)
            == (other.rows, other.input.dtype(), &other.method)
}

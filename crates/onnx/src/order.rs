//! Puts a model's nodes in an order in which they can run, and drops those that need not.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ipusim_diagnostic::{Diagnostic, Result, diagnostic, nearest};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::inputs::is_supported;
use crate::listed;
use crate::model::{Body, Node};

/// Sorts the nodes, drops the dead ones, and if the body `is_inner` lists its captures.
pub fn arrange(body: &mut Body, is_inner: bool) -> Result<()> {
    sort(body, is_inner)?;
    drop_dead(body);
    let made = body.nodes.iter().flat_map(|node| &node.outputs);
    let given = body.inputs.iter().map(|x| &x.name).chain(body.weights.iter().map(|x| &x.0));
    let mut seen = FxHashSet::from_iter(made.chain(given));
    body.captures = body.reads().filter(|&name| seen.insert(name)).cloned().collect();
    Ok(())
}

/// Keeps the file's order wherever that works. Every value must be made once, and none from itself.
fn sort(body: &mut Body, is_inner: bool) -> Result<()> {
    let sources = sources(body, is_inner)?;
    let mut readers = vec![Vec::new(); sources.len()];
    for (reader, sources) in sources.iter().enumerate() {
        sources.iter().for_each(|&source| readers[source].push(reader));
    }
    let mut waiting = Vec::from_iter(sources.iter().map(Vec::len));
    let ready = (0..sources.len()).filter(|&node| waiting[node] == 0);
    let (mut ready, mut order) = (BinaryHeap::from_iter(ready.map(Reverse)), Vec::new());
    while let Some(Reverse(node)) = ready.pop() {
        order.push(node);
        for &reader in &readers[node] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    if order.len() < sources.len() {
        return Err(cycle(&body.nodes, &sources, &waiting));
    }
    let mut nodes = Vec::from_iter(body.nodes.drain(..).map(Some));
    body.nodes.extend(order.into_iter().filter_map(|node| nodes[node].take()));
    Ok(())
}

/// Drops the nodes, which are in order, that no output needs.
fn drop_dead(body: &mut Body) {
    let mut needed = FxHashSet::from_iter(body.outputs.iter().map(|output| output.name.clone()));
    body.nodes.reverse();
    body.nodes.retain(|node| {
        let is_live = node.outputs.iter().any(|name| needed.contains(name));
        needed.extend(node.reads().filter(|_| is_live).cloned());
        is_live
    });
    body.nodes.reverse();
}

/// Takes out the inputs that nothing reads and that the device could not hold, and names them.
pub fn drop_idle_inputs(body: &mut Body) -> Vec<String> {
    let needed = FxHashSet::from_iter(body.reads().cloned());
    let idle = body.inputs.extract_if(.., |x| !needed.contains(&x.name) && !is_supported(x));
    idle.map(|input| input.name).collect()
}

/// For each node, the nodes that make its inputs.
fn sources(body: &Body, is_inner: bool) -> Result<Vec<Vec<usize>>> {
    let inputs = body.inputs.iter().map(|input| &input.name);
    let weights = body.weights.iter().map(|(name, _)| name);
    check_distinct("input", inputs.clone())?;
    check_distinct("initializer", weights.clone())?;
    let mut makers = FxHashMap::from_iter(inputs.chain(weights).map(|name| (&**name, None)));
    for (index, node) in body.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if makers.insert(name, Some(index)).is_some() {
                let error = diagnostic!(BadValue, "its output `{name}` is defined more than once");
                return Err(node.blame(error));
            }
        }
    }
    let find = |name: &str, role: &str| {
        makers.get(name).copied().or(is_inner.then_some(None)).ok_or_else(|| {
            let hint = nearest(name, makers.keys().copied());
            let mut error = diagnostic!(
                UnknownName,
                "{role} `{name}` is missing: no input, initializer or node of the model makes it"
            );
            error.help = hint.map(|nearest| format!("did you mean `{nearest}`?"));
            error
        })
    };
    let sources = body.nodes.iter().map(|node| {
        let found = node.reads().filter_map(|name| find(name, "its input").transpose());
        found.collect::<Result<_>>().map_err(|error| node.blame(error))
    });
    let sources = sources.collect::<Result<_>>()?;
    body.outputs.iter().try_for_each(|output| find(&output.name, "the output").map(drop))?;
    Ok(sources)
}

fn check_distinct<'m>(role: &str, mut names: impl Iterator<Item = &'m String>) -> Result<()> {
    let mut seen = FxHashSet::default();
    names.find(|&name| !seen.insert(name)).map_or(Ok(()), |name| {
        Err(diagnostic!(BadValue, "the {role} `{name}` is defined more than once"))
    })
}

/// A node that still waits has a source that does, so following those comes round to a cycle.
fn cycle(nodes: &[Node], sources: &[Vec<usize>], waiting: &[usize]) -> Diagnostic {
    let is_stuck = |node: &usize| waiting[*node] > 0;
    let (mut path, mut places) = (Vec::new(), FxHashMap::default());
    let mut node = (0..nodes.len()).find(is_stuck).expect("some node was left");
    while !places.contains_key(&node) {
        places.insert(node, path.len());
        path.push(node);
        node = sources[node].iter().copied().find(is_stuck).expect("it waits for another");
    }
    let names = listed(path[places[&node]..].iter().rev().map(|&node| &*nodes[node].label));
    diagnostic!(BadValue, "the model has a cycle through {names}: a node depends on its own result")
}

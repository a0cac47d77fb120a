//! The chips that must hear the outcome of each test: those that its bodies use.

use std::collections::BTreeSet;

use ipusim_graph::Graph;
use rustc_hash::FxHashMap;

use crate::work::Ipus;
use crate::{Body, Node, Tree, Work};

/// By the task of the test.
pub(crate) fn ipus(graph: &Graph, tree: &Tree, works: &[Work]) -> FxHashMap<usize, Ipus> {
    let mut walk =
        Walk { graph, tree, works, tests: Default::default(), known: Default::default() };
    tree.programs.iter().filter(|program| program.decides).for_each(|x| drop(walk.body(x)));
    walk.tests
}

struct Walk<'a> {
    graph: &'a Graph,
    tree: &'a Tree,
    works: &'a [Work],
    tests: FxHashMap<usize, Ipus>,
    /// A function's body may be met many times.
    known: FxHashMap<*const Body, Ipus>,
}

impl Walk<'_> {
    fn body(&mut self, body: &Body) -> Ipus {
        if let Some(known) = self.known.get(&std::ptr::from_ref(body)) {
            return known.clone();
        }
        let mut used = BTreeSet::new();
        for node in &body.nodes {
            let inner = BTreeSet::from_iter(node.bodies().into_iter().flat_map(|x| self.body(x)));
            if let Some(task) = node.site().map(|site| self.tree.site(site).task_index()) {
                used.extend(self.works[task].ipus(self.graph.machine()));
                if !matches!(node, Node::Site(_)) {
                    self.tests.insert(task, inner.iter().copied().collect());
                }
            }
            used.extend(inner);
        }
        self.known.entry(body).or_insert(used.into_iter().collect()).clone()
    }
}

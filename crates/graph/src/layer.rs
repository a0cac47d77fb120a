//! Which steps are parts of one thing that the user asked for.

use std::sync::{Arc, OnceLock};

use ipusim_diagnostic::Result;
use ipusim_vertex::DType;

use crate::internal::*;
use crate::{Action, Graph, Keeper, Tensor};

/// An op with all its steps, or a step that is part of none. Its steps share one `Arc` of it.
#[derive(Debug, PartialEq)]
pub struct Layer {
    /// What its steps' labels start with.
    pub name: String,
    /// Its `op` in a graph file.
    pub op: &'static str,
    /// What it reads, and what it writes, which is known only once it is built.
    operands: OnceLock<[Vec<LayerView>; 2]>,
}

/// A view that a layer reads or writes.
#[derive(Debug, PartialEq, Eq)]
pub struct LayerView {
    /// The name of the stored tensor, if there is just one.
    pub tensor: Option<String>,
    /// The type of its elements.
    pub dtype: DType,
    /// The shape of the view.
    pub shape: Vec<u64>,
}

impl Layer {
    /// One with no operands yet.
    pub fn new(name: impl Into<String>, op: &'static str) -> Arc<Self> {
        Arc::new(Self { name: name.into(), op, operands: OnceLock::new() })
    }

    /// What it reads.
    pub fn inputs(&self) -> &[LayerView] {
        self.operands.get().map_or(&[], |[inputs, _]| inputs)
    }

    /// What it writes.
    pub fn results(&self) -> &[LayerView] {
        self.operands.get().map_or(&[], |[_, results]| results)
    }
}

impl Graph {
    /// The layer of a step that is being added.
    pub(crate) fn layer_of(&self, label: &str, action: &Action) -> Arc<Layer> {
        if let Some(layer) = &self.layer {
            return layer.clone();
        }
        let (op, input, result) = match action {
            Action::Execute(_) => ("execute", None, None),
            Action::Copy { from, to } | Action::ReplicaCopy { from, to, .. } => {
                ("copy", Some(from), Some(to))
            }
            Action::Repeat { .. } | Action::Staggered { .. } => ("repeat", None, None),
            Action::While { cond, .. } => ("while", Some(cond), None),
            Action::Branch(branches) => ("branch", Some(&branches.on), None),
            Action::Call(_) => ("call", None, None),
            Action::StreamIn { to, .. } => ("stream_in", None, Some(to)),
            Action::StreamOut { from, .. } => ("stream_out", Some(from), None),
            Action::Remote(copy) => {
                match (self.remote_buffers[copy.buffer].keeper == Keeper::Remote, copy.is_load) {
                    (true, true) => ("remote_load", None, Some(&copy.tensor)),
                    (true, false) => ("remote_store", Some(&copy.tensor), None),
                    (false, true) => ("stream_in", None, Some(&copy.tensor)),
                    (false, false) => ("stream_out", Some(&copy.tensor), None),
                }
            }
            Action::WriteUndef(tensor) => ("write_undef", None, Some(tensor)),
            Action::Reserve(tensor) => ("reserve", None, Some(tensor)),
            Action::Directive(directive) => (directive.name(), None, None),
            Action::Print(tensor) => ("print", Some(tensor), None),
        };
        let layer = Layer::new(label, op);
        layer.operands.get_or_init(|| [input, result].map(|view| self.described(view)));
        layer
    }

    fn described<'a>(&self, views: impl IntoIterator<Item = &'a Tensor>) -> Vec<LayerView> {
        let describe = |view: &Tensor| {
            let stored = view.view().sources().unwrap_or_default();
            let only = stored.first().filter(|first| stored.iter().all(|id| id == *first));
            let tensor = only.map(|&id| self.def(id).name.clone());
            LayerView { tensor, dtype: view.dtype(), shape: view.shape().to_vec() }
        };
        views.into_iter().map(describe).collect()
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphLayerExt)]
pub impl Graph {
    /// Makes one layer of the steps that `build` adds, unless they are part of one already.
    /// `operands` include any that it writes.
    fn as_layer(
        &mut self,
        op: &'static str,
        mut operands: Vec<Tensor>,
        build: impl FnOnce(&mut Self) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if self.layer.is_some() {
            return build(self);
        }
        let layer = Layer::new(self.label(""), op);
        self.layer = Some(layer.clone());
        let results = build(self);
        self.layer = None;
        let results = results?;
        for result in results.iter().filter(|result| result.view().is_small()) {
            if let Some(place) = operands.iter().rposition(|x| x.view().is_small() && x == result) {
                operands.remove(place);
            }
        }
        layer.operands.get_or_init(|| [&operands, &results].map(|views| self.described(views)));
        Ok(results)
    }
}

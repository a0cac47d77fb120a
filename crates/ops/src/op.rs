//! What every op has in common.

use ipusim_diagnostic::Result;
use ipusim_graph::{Graph, Request, Tensor};

use crate::{Key, Param, Value};

/// The descriptions that `params!` collects.
pub trait Described {
    const DOC: &'static str;
    const KEYS: &'static [Key];
}

/// An operation: parameters that know how to add their work to a graph.
pub trait Op: Param + Described {
    /// Its name in graph files.
    const NAME: &'static str;

    /// Its results, in the order of its `out`s.
    type Output: Results;

    /// Adds its steps under the names in force. An error blames the key at fault.
    fn build(&self, graph: &mut Graph) -> Result<Self::Output>;

    /// Adds its steps under its own name, within the names in force.
    fn add_to(&self, graph: &mut Graph) -> Result<Self::Output> {
        graph.named(Self::NAME, |graph| self.build_once(graph))
    }

    /// As [`Op::build`], but quickly if the same op on like tensors was built this way before.
    #[doc(hidden)]
    fn build_once(&self, graph: &mut Graph) -> Result<Self::Output> {
        let mut request = Request::default();
        Self::NAME.to_owned().add_to_request(&mut request);
        self.add_to_request(&mut request);
        let results =
            graph.build_once(request, |graph| self.build(graph).map(Results::into_tensors));
        results.map(Results::from_tensors)
    }
}

/// One tensor, or several.
pub trait Results {
    /// The tensors, in order.
    fn into_tensors(self) -> Vec<Tensor>;

    /// The reverse, of as many tensors.
    #[doc(hidden)]
    fn from_tensors(tensors: Vec<Tensor>) -> Self;
}

impl Results for Tensor {
    fn into_tensors(self) -> Vec<Tensor> {
        vec![self]
    }

    fn from_tensors(mut tensors: Vec<Tensor>) -> Self {
        tensors.remove(0)
    }
}

impl<const N: usize> Results for [Tensor; N] {
    fn into_tensors(self) -> Vec<Tensor> {
        self.into()
    }

    fn from_tensors(tensors: Vec<Tensor>) -> Self {
        tensors.try_into().expect("the op gave as many before")
    }
}

impl Results for Vec<Tensor> {
    fn into_tensors(self) -> Vec<Tensor> {
        self
    }

    fn from_tensors(tensors: Vec<Tensor>) -> Self {
        tensors
    }
}

/// An op whose type is known only by name.
#[derive(Clone, Copy, Debug)]
pub struct OpEntry {
    /// Its name in graph files.
    pub name: &'static str,
    /// What it does.
    pub doc: &'static str,
    /// Its parameters.
    pub keys: &'static [Key],
    /// Builds it from a [`Value::Table`] of its keys. There is a result for each [`Value::Out`]
    /// in the table, in the order in which a depth-first walk meets them.
    pub build: fn(Value, &mut Graph) -> Result<Vec<Tensor>>,
}

impl OpEntry {
    pub(crate) fn of<T: Op>() -> Self {
        let build = |value, graph: &mut Graph| {
            let op = T::from_value(value).expect("the value was read by these keys");
            op.build_once(graph).map(Results::into_tensors)
        };
        Self { name: T::NAME, doc: T::DOC, keys: T::KEYS, build }
    }
}

//! What every op has in common.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Request, Tensor};

use crate::scope::add_in_scope;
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

    /// Whether its operands may be 8-bit floats.
    #[doc(hidden)]
    const TAKES_F8: bool = false;

    /// Its results, in the order of its `out`s.
    type Output: Results;

    /// Adds its steps under the names in force. An error blames the key at fault.
    fn build(&self, graph: &mut Graph) -> Result<Self::Output> {
        guarded(self, graph, |graph| add_checked(self, graph))
    }

    /// What [`Op::build`] does, once the operands are known to be of `graph`.
    #[doc(hidden)]
    fn add_steps(&self, graph: &mut Graph) -> Result<Self::Output>;

    /// Adds its steps under its own name, within the names in force.
    fn add_to(&self, graph: &mut Graph) -> Result<Self::Output> {
        guarded(self, graph, |graph| graph.named(Self::NAME, |graph| self.build_once(graph)))
    }

    /// As [`Op::build`], but quickly if the same op on like tensors was built this way before.
    #[doc(hidden)]
    fn build_once(&self, graph: &mut Graph) -> Result<Self::Output> {
        build_once(self, graph)
    }
}

/// [`Graph::guarded`], for the operands of `op`.
pub(crate) fn guarded<T>(
    op: &impl Param,
    graph: &mut Graph,
    build: impl FnOnce(&mut Graph) -> Result<T>,
) -> Result<T> {
    let mut request = Request::default();
    op.add_to_request(&mut request);
    graph.guarded(&request.operands, build)
}

fn add_checked<T: Op>(op: &T, graph: &mut Graph) -> Result<T::Output> {
    let mut request = Request::default();
    op.add_to_request(&mut request);
    match request.operands.iter().find(|operand| operand.dtype().is_f8() && !T::TAKES_F8) {
        Some(operand) => Err(diagnostic!(
            BadType,
            "`{}` takes no 8-bit floats, and is given {operand}",
            T::NAME
        )
        .with_help(
            "they can be copied, filled, cast and multiplied; `cast` them to f16 for the rest",
        )),
        None if graph.is_in_op() => op.add_steps(graph),
        None => graph.as_op(&request.operands, |graph| add_in_scope(op, graph)),
    }
}

/// What [`Op::build_once`] does, unless an op first settles keys that the graph decides.
pub(crate) fn build_once<T: Op>(op: &T, graph: &mut Graph) -> Result<T::Output> {
    let mut request = Request::default();
    T::NAME.to_owned().add_to_request(&mut request);
    op.add_to_request(&mut request);
    let results = graph.as_layer(T::NAME, request.operands.clone(), |graph| {
        graph.build_once(request, |graph| add_checked(op, graph).map(Results::into_tensors))
    });
    results.map(Results::from_tensors)
}

/// One tensor, or any other number.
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

impl Results for () {
    fn into_tensors(self) -> Vec<Tensor> {
        Vec::new()
    }

    fn from_tensors(_: Vec<Tensor>) -> Self {}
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

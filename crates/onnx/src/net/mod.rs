//! A network as a list of primitives, each with one result whose type and shape are known.
//!
//! ONNX's ops and their gradients are both spelt in these. Making a node costs nothing: what
//! depends on no input is merely marked as *known*, and is worked out only if someone asks.

mod arithmetic;
mod evaluate;
mod gradient;
mod layers;
mod patterns;
mod scalar;
mod views;

use std::cell::{OnceCell, Ref, RefCell};
use std::fmt;
use std::rc::Rc;

use ipusim_codelets::expression::Operator;
use ipusim_diagnostic::Result;
use ipusim_ops::{ConvKind, Operation, Pass, PoolKind};
use ipusim_region::checked_len;
use ipusim_vertex::DType;
use typed_arena::Arena;

use crate::source::Source;
use crate::types::{Type, Word};
pub use arithmetic::broadcast_shape;
pub use layers::Window;

/// The most elements of a constant that the host works out. A larger one is left to the device.
const MOST_FOLDED: u64 = 1 << 27;

pub type Value<'n> = &'n Node<'n>;

pub struct Net<'n> {
    /// Whether f32 runs as f16.
    pub half: bool,
    arena: Arena<Node<'n>>,
    nodes: RefCell<Vec<Value<'n>>>,
    label: RefCell<Rc<str>>,
}

pub struct Node<'n> {
    pub net: &'n Net<'n>,
    /// Its place in the list, which is after its arguments'.
    pub id: usize,
    pub op: Op,
    pub args: Vec<Value<'n>>,
    pub ty: Type,
    pub shape: Vec<u64>,
    /// That of the ONNX node that it is part of.
    pub label: Rc<str>,
    /// What the model calls the value, if it is one of the model's.
    pub name: OnceCell<Rc<str>>,
    /// Whether it can be folded into a constant.
    pub is_known: bool,
    pub needs_grad: bool,
    /// If it is a whitened value, whose gradient is taken in one piece.
    whitening: OnceCell<layers::Whitening<'n>>,
    /// A small value is worked out only once.
    words: OnceCell<Rc<[Word]>>,
}

#[derive(Debug)]
pub enum Op {
    /// One of the model's inputs, with its values if it was given any.
    Input(Option<Source>),
    /// An initializer, or the tensor of a `Constant`.
    Weight(Source),
    Words(Rc<[Word]>),
    Uniform(Word),
    /// 0, 1, 2, …
    Iota,
    /// As `Uniform`, but written by the device, in the layout of its argument if it has one.
    Filled(Word),

    Reshape,
    Transpose(Vec<usize>),
    Slice {
        dim: usize,
        start: u64,
        step: i64,
    },
    Broadcast,
    Concat(usize),

    /// With NumPy's broadcasting.
    Map(Operator),
    Cast,
    /// The dimensions stay, with a size of 1. Only a sum has a scale other than 1.
    Reduce {
        operation: Operation,
        dims: Vec<usize>,
        scale: f64,
    },
    Gather(usize),
    /// Of [updates, indices], into a third argument that nothing else uses.
    ScatterAdd(usize),
    Softmax {
        dim: usize,
        log: bool,
    },
    /// The dimension stays, with a size of 1.
    ArgReduce {
        dim: usize,
        least: bool,
        last: bool,
    },
    Matmul(Option<Pass>),
    Conv(ConvKind, Window),
    Pool(PoolKind, Window),
    /// Of [dy, x, y].
    PoolGrad(PoolKind, Window),
    /// The mean and the inverse deviation of each channel of [1, channels, …], as [2, channels].
    Statistics {
        eps: f64,
    },
    /// Of [w, dw, inv_std], as the op `norm_statistics_gradients`.
    WhitenGrad,
}

impl<'n> Net<'n> {
    pub fn new(half: bool) -> Self {
        let label = RefCell::new("".into());
        Self { half, arena: Arena::new(), nodes: RefCell::default(), label }
    }

    pub fn nodes(&self) -> Ref<'_, Vec<Value<'n>>> {
        self.nodes.borrow()
    }

    /// Labels the nodes that are made from here on, and gives the label that they had.
    pub fn set_label(&self, label: impl Into<Rc<str>>) -> Rc<str> {
        self.label.replace(label.into())
    }

    /// An input or a weight. One that is trained is never folded.
    pub fn variable(
        &'n self,
        (name, op): (&str, Op),
        ty: Type,
        shape: &[u64],
        is_trained: bool,
    ) -> Result<Value<'n>> {
        let mut node = self.node(op, &[], ty, shape)?;
        node.name = OnceCell::from(Rc::from(name));
        node.needs_grad = is_trained && node.len() > 0;
        node.is_known &= !node.needs_grad;
        Ok(self.keep(node))
    }

    pub fn add(&'n self, op: Op, args: &[Value<'n>], ty: Type, shape: &[u64]) -> Result<Value<'n>> {
        self.node(op, args, ty, shape).map(|node| self.keep(node))
    }

    /// A scalar.
    pub fn number(&'n self, ty: Type, value: f64) -> Result<Value<'n>> {
        self.add(Op::Uniform(ty.word(value)), &[], ty, &[])
    }

    /// A constant of int64.
    pub fn ints(&'n self, shape: &[u64], ints: impl IntoIterator<Item = i64>) -> Result<Value<'n>> {
        self.add(Op::Words(ints.into_iter().map(Word).collect()), &[], Type::I64, shape)
    }

    /// 0, 1, 2, … along the first of `rank` dimensions.
    pub fn iota(&'n self, ty: Type, len: u64, rank: usize) -> Result<Value<'n>> {
        self.add(
            Op::Iota,
            &[],
            ty,
            &Vec::from_iter((0..rank).map(|dim| [1, len][usize::from(dim == 0)])),
        )
    }

    fn node(&'n self, op: Op, args: &[Value<'n>], ty: Type, shape: &[u64]) -> Result<Node<'n>> {
        let len = checked_len(shape)?;
        // Nothing need be done for no elements.
        let (op, args) = if len == 0 { (Op::Uniform(Word(0)), &[][..]) } else { (op, args) };
        let is_known = match op {
            Op::Weight(_) | Op::Words(_) | Op::Uniform(_) | Op::Iota => true,
            Op::Input(_) | Op::Filled(_) => false,
            Op::Reshape | Op::Transpose(_) | Op::Broadcast => args[0].is_known,
            _ => {
                let is_small = len <= MOST_FOLDED;
                let folds = |arg: &Value| arg.is_known && arg.len() <= MOST_FOLDED;
                is_small && args.iter().all(folds) && evaluate::can_evaluate(&op, args)
            }
        };
        Ok(Node {
            net: self,
            id: self.nodes().len(),
            op,
            args: args.to_vec(),
            ty,
            shape: shape.to_vec(),
            label: self.label.borrow().clone(),
            name: OnceCell::new(),
            is_known,
            needs_grad: ty.is_float() && args.iter().any(|arg| arg.needs_grad),
            whitening: OnceCell::new(),
            words: OnceCell::new(),
        })
    }

    fn keep(&'n self, node: Node<'n>) -> Value<'n> {
        let value = &*self.arena.alloc(node);
        self.nodes.borrow_mut().push(value);
        value
    }
}

impl<'n> Node<'n> {
    pub fn len(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Its type on the device.
    pub fn dtype(&self) -> Result<DType> {
        self.ty.on_device(self.net.half)
    }

    /// What messages call it.
    pub fn title(&self) -> &str {
        self.name.get().unwrap_or(&self.label)
    }

    /// Its one value, if it is a constant that an expression can have as a number.
    pub fn literal(&'n self) -> Result<Option<Word>> {
        let single = if matches!(self.op, Op::Broadcast) { self.args[0] } else { self };
        (single.is_known && single.len() == 1).then(|| Ok(single.evaluate()?[0])).transpose()
    }

    /// A node of its type, with it as the first argument.
    fn derive(&'n self, op: Op, others: &[Value<'n>], shape: &[u64]) -> Result<Value<'n>> {
        self.net.add(op, &[&[self], others].concat(), self.ty, shape)
    }

    /// Its shape with another size for one dimension.
    pub fn shape_with(&self, dim: usize, size: u64) -> Vec<u64> {
        let mut shape = self.shape.clone();
        shape[dim] = size;
        shape
    }
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Display for Node<'_> {
    /// As in "`x` (f32 [4, 64])".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.get() {
            Some(name) => write!(f, "`{name}` ({} {:?})", self.ty, self.shape),
            None => write!(f, "{} {:?}", self.ty, self.shape),
        }
    }
}

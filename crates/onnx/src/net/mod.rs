//! A network as a list of primitives, each with one result whose type and shape are known.
//!
//! ONNX's ops and their gradients are both spelt in these. Making a node costs nothing: what
//! depends on no input is merely marked as *known*, and is worked out only if someone asks.

mod arithmetic;
mod control;
mod evaluate;
mod folding;
mod gradient;
mod indexing;
mod layers;
mod patterns;
mod scalar;
mod views;

use std::cell::{self, OnceCell, Ref, RefCell};
use std::fmt;
use std::rc::Rc;

use ipusim_codelets::expression::Operator;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::{Combine, ConvKind, Operation, Pass, PoolKind};
use ipusim_region::checked_len;
use ipusim_vertex::DType;
use typed_arena::Arena;

use crate::source::HostValues;
use crate::types::{Type, Word};
pub use arithmetic::broadcast_shape;
pub use control::{Control, MOST_UNROLLED, Round};
pub use gradient::{Backward, Seed};
pub use layers::{Cell, Recurrent, Window};

/// The most elements of a constant that the host works out. A larger one is left to the device.
pub const MOST_FOLDED: u64 = 1 << 27;
/// The most nodes, of ONNX and of primitives together, once functions and loops are written out.
const MOST_NODES: u32 = 1 << 22;

pub type Value<'n> = &'n Node<'n>;

pub struct Net<'n> {
    /// Whether f32 runs as f16.
    pub half: bool,
    /// The micro-batches of all the replicas, if it runs as a pipeline.
    pub ways: Option<u64>,
    arena: Arena<Node<'n>>,
    nodes: RefCell<Vec<Value<'n>>>,
    label: RefCell<Rc<str>>,
    spent: cell::Cell<u32>,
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
    /// Whether each micro-batch of a pipeline has its own.
    pub varies: bool,
    /// If it is a whitened value, whose gradient is taken in one piece.
    whitening: OnceCell<layers::Whitening<'n>>,
    /// A small value is worked out only once.
    words: OnceCell<Rc<[Word]>>,
}

#[derive(Debug)]
pub enum Op {
    /// One of the model's inputs, with its values if it was given any.
    Input(Option<HostValues>),
    /// An initializer, or the tensor of a `Constant`.
    Weight(HostValues),
    Words(Rc<[Word]>),
    Uniform(Word),
    /// 0, 1, 2, …
    Iota,
    /// As `Uniform`, but written by the device, in the layout of its argument if it has one.
    Filled(Word),
    /// A list of its arguments, which only the importer sees.
    Sequence,
    /// An optional that is empty, or an input of a function that is left out.
    Nothing,
    Control(Control),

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
    /// Its argument, combined over all the micro-batches of all the replicas.
    Total(Operation),
    Gather(usize),
    /// Of [updates, indices, table]. With no other way to `combine` them, they are added.
    Scatter {
        dim: usize,
        combine: Option<Combine>,
    },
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
    CumSum {
        dim: usize,
        exclusive: bool,
        reverse: bool,
    },
    /// The indices of the greatest or `least`, in order. Their values are a further result.
    TopK {
        dim: usize,
        least: bool,
    },
    /// The output of every step. The last states are further results.
    Recurrent(Recurrent),
    /// One of the further results of its argument.
    Further(usize),
    /// Of its seed, if it has one, and then of any value whose layout it is to have.
    Random {
        distribution: Distribution,
        has_seed: bool,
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

impl Op {
    /// Whether it has all the elements of its argument, and no step.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape | Self::Transpose(_) | Self::Broadcast)
    }
}

/// What is asked of an input or a weight.
#[derive(Clone, Copy, Default)]
pub struct Role {
    /// Only floats that the device computes with can. It is then never folded.
    pub needs_grad: bool,
    pub varies: bool,
}

/// With the keys of the op `random`.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    Uniform([f64; 2]),
    Normal([f64; 2]),
    Bernoulli(f64),
}

impl<'n> Net<'n> {
    pub fn new(half: bool, ways: Option<u64>) -> Self {
        let label = RefCell::new("".into());
        Self { half, ways, arena: Arena::new(), nodes: RefCell::default(), label, spent: 0.into() }
    }

    pub fn nodes(&self) -> Ref<'_, Vec<Value<'n>>> {
        self.nodes.borrow()
    }

    /// Labels the nodes that are made from here on, and gives the label that they had.
    pub fn set_label(&self, label: impl Into<Rc<str>>) -> Rc<str> {
        self.label.replace(label.into())
    }

    /// Counts a node against the limit.
    pub fn spend(&self) -> Result<()> {
        if self.spent.get() == MOST_NODES {
            return Err(diagnostic!(
                Limit,
                "with its functions and loops written out, the model has over {MOST_NODES} nodes"
            ));
        }
        self.spent.update(|spent| spent + 1);
        Ok(())
    }

    /// An input or a weight.
    pub fn variable(
        &'n self,
        (name, op): (&str, Op),
        ty: Type,
        shape: &[u64],
        role: Role,
    ) -> Result<Value<'n>> {
        let mut node = self.node(op, &[], ty, shape)?;
        node.name = OnceCell::from(Rc::from(name));
        node.needs_grad = role.needs_grad && ty.has_gradient() && node.len() > 0;
        node.varies = role.varies && node.len() > 0;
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

    /// A constant of a float type.
    pub fn floats(
        &'n self,
        ty: Type,
        shape: &[u64],
        numbers: impl IntoIterator<Item = f64>,
    ) -> Result<Value<'n>> {
        if checked_len(shape)? > MOST_FOLDED {
            return Err(diagnostic!(
                Limit,
                "a table of {shape:?} is past the limit of {MOST_FOLDED} elements"
            ));
        }
        self.add(Op::Words(numbers.into_iter().map(|x| ty.word(x)).collect()), &[], ty, shape)
    }

    pub fn sequence(&'n self, items: &[Value<'n>]) -> Result<Value<'n>> {
        items.iter().try_for_each(|_| self.spend())?;
        self.add(Op::Sequence, items, Type::BOOL, &[])
    }

    pub fn nothing(&'n self) -> Result<Value<'n>> {
        self.add(Op::Nothing, &[], Type::BOOL, &[])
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
        self.spend()?;
        // Nothing need be done for no elements.
        let (op, args) = if len == 0 { (Op::Uniform(Word(0)), &[][..]) } else { (op, args) };
        let is_known = match op {
            Op::Weight(_) | Op::Words(_) | Op::Uniform(_) | Op::Iota => true,
            Op::Input(_) | Op::Filled(_) | Op::Control(_) | Op::Sequence | Op::Nothing => false,
            _ if op.is_view() => args[0].is_known,
            _ => {
                let is_small = len <= MOST_FOLDED;
                let folds = |arg: &Value| arg.is_known && arg.len() <= MOST_FOLDED;
                is_small
                    && args.iter().all(folds)
                    && (evaluate::is_light(&op) || folding::can_fold(&op, args, len))
            }
        };
        let varies = match op {
            Op::Total(_) => false,
            // These must be worked out in one place, whatever they read.
            Op::Random { .. } | Op::Control(_) => self.ways.is_some(),
            _ => args.iter().any(|arg| arg.varies),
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
            needs_grad: ty.is_float() && !ty.is_f8() && args.iter().any(|arg| arg.needs_grad),
            varies,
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

    /// Its shape, which must have this rank.
    pub fn dims<const RANK: usize>(&self) -> Result<[u64; RANK]> {
        let sizes = self.shape[..].try_into();
        sizes.map_err(|_| diagnostic!(BadShape, "{self} must have {RANK} dimensions"))
    }

    /// Itself, if it has this shape.
    pub fn shaped(&'n self, shape: &[u64]) -> Result<Value<'n>> {
        if self.shape != shape {
            return Err(diagnostic!(BadShape, "{self} must have the shape {shape:?}"));
        }
        Ok(self)
    }

    /// Itself, unless it is a sequence or an empty optional.
    pub fn tensor(&'n self) -> Result<Value<'n>> {
        if matches!(self.op, Op::Sequence | Op::Nothing) {
            return Err(diagnostic!(BadType, "`{}` is not a tensor", self.title()));
        }
        Ok(self)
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

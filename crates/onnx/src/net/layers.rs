//! Products, convolutions, pooling, softmax and whitening.

use ipusim_codelets::expression::Operator;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::{ConvKind, Direction, Pass, PoolKind};

use super::arithmetic::same_type;
use super::{Node, Op, Value};
use crate::types::Type;

/// How a kernel slides over a field. Each list has an entry for each field dimension.
#[derive(Clone, Debug)]
pub struct Window {
    pub kernel: Vec<u64>,
    pub stride: Vec<u64>,
    pub dilation: Vec<u64>,
    pub lower: Vec<u64>,
    pub upper: Vec<u64>,
    /// Of a convolution.
    pub groups: u64,
    /// Of an average.
    pub count_padding: bool,
}

impl Window {
    /// A kernel that takes steps of 1 over a field with no padding.
    pub fn plain(kernel: Vec<u64>) -> Self {
        let [stride, dilation, lower, upper] = [1, 1, 0, 0].map(|each| vec![each; kernel.len()]);
        Self { kernel, stride, dilation, lower, upper, groups: 1, count_padding: false }
    }

    /// How much of a field dimension the kernel reaches over.
    pub fn span(&self, axis: usize) -> u64 {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    /// The shape of the result, with these channels, for activations `x`. A dimension of it is 0 if
    /// the kernel passes the padded field by less than so many `strides`.
    fn result_within(&self, x: Value, channels: u64, strides: u64) -> Result<Vec<u64>> {
        let field = x.shape[2..].iter().enumerate().map(|(axis, len)| {
            let (padded, stride) = (self.lower[axis] + len + self.upper[axis], self.stride[axis]);
            match padded.checked_sub(self.span(axis)) {
                Some(room) => Ok(room / stride + 1),
                None if self.span(axis) - padded < strides * stride => Ok(0),
                None => Err(diagnostic!(
                    BadShape,
                    "the kernel {:?} does not fit in {x}, even padded",
                    self.kernel
                )),
            }
        });
        [Ok(x.shape[0]), Ok(channels)].into_iter().chain(field).collect()
    }

    /// The shape of a convolution's result, with these channels, for activations `x`.
    pub fn result(&self, x: Value, channels: u64) -> Result<Vec<u64>> {
        self.result_within(x, channels, 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Rnn,
    Gru,
    Lstm,
}

/// The keys of a recurrent layer, whose arguments are ONNX's inputs.
#[derive(Debug)]
pub struct Recurrent {
    pub cell: Cell,
    /// Which of the optional inputs it has.
    pub has: [bool; 5],
    pub direction: Direction,
    /// As expressions of `map`.
    pub activations: Vec<String>,
    pub clip: Option<f64>,
    /// `linear_before_reset` for a GRU, and `input_forget` for an LSTM.
    pub is_variant: bool,
}

/// What a whitened value was made of.
pub(super) struct Whitening<'n> {
    pub x: Value<'n>,
    pub inv_std: Value<'n>,
    pub dims: Vec<usize>,
}

impl<'n> Node<'n> {
    pub fn must_be_float(&self) -> Result<()> {
        if !self.ty.is_float() {
            return Err(diagnostic!(BadType, "{self} must be of floats"));
        }
        Ok(())
    }

    /// Both are matrices, or both are equally many matrices.
    pub fn matmul(&'n self, other: Value<'n>) -> Result<Value<'n>> {
        same_type(self, other)?;
        let rank = self.rank();
        if self.shape[rank - 1] != other.shape[rank - 2] {
            return Err(diagnostic!(BadShape, "cannot multiply {self} by {other}"));
        }
        if !self.ty.is_float() {
            // The device multiplies only matrices of floats.
            let products = self.unsqueeze(rank)?.times(other.unsqueeze(rank - 2)?)?;
            let shape = self.shape_with(rank - 1, other.shape[rank - 1]);
            return products.sum(&[rank - 1])?.reshape(&shape);
        }
        self.product(other, (rank == 2 && other.needs_grad).then_some(Pass::TrainingFwd))
    }

    pub(super) fn product(&'n self, other: Value<'n>, pass: Option<Pass>) -> Result<Value<'n>> {
        let last = self.rank() - 1;
        self.derive(Op::Matmul(pass), &[other], &self.shape_with(last, other.shape[last]))
    }

    /// One of a layer's three convolutions, whose result has `shape`.
    pub fn conv(
        &'n self,
        other: Value<'n>,
        (kind, window): (ConvKind, &Window),
        shape: &[u64],
    ) -> Result<Value<'n>> {
        self.must_be_float()?;
        same_type(self, other)?;
        self.derive(Op::Conv(kind, window.clone()), &[other], shape)
    }

    pub fn pool(&'n self, kind: PoolKind, window: &Window) -> Result<Value<'n>> {
        self.must_be_float()?;
        // onnxruntime gives an empty result this far.
        let shape = window.result_within(self, self.shape[1], 2)?;
        self.derive(Op::Pool(kind, window.clone()), &[], &shape)
    }

    pub fn softmax(&'n self, dim: usize, log: bool) -> Result<Value<'n>> {
        self.must_be_float()?;
        self.derive(Op::Softmax { dim, log }, &[], &self.shape)
    }

    pub fn cumsum(&'n self, dim: usize, exclusive: bool, reverse: bool) -> Result<Value<'n>> {
        let plain = |x: Value<'n>| x.derive(Op::CumSum { dim, exclusive, reverse }, &[], &x.shape);
        // A mask's sums, which are the usual ones, cannot wrap round.
        let is_mask = matches!(self.op, Op::Cast) && self.args[0].ty == Type::BOOL;
        match self.ty {
            Type::BOOL => Err(diagnostic!(BadType, "{self} must be of numbers")),
            Type::I64 if !is_mask => plain(self)?.checked_by(|| plain(self.cast(Type::Single)?)),
            _ => plain(self),
        }
    }

    /// The index of the greatest or `least` along `dim`, which stays with a size of 1.
    pub fn arg_reduce(&'n self, dim: usize, least: bool, last: bool) -> Result<Value<'n>> {
        let op = Op::ArgReduce { dim, least, last };
        self.net.add(op, &[self.ordered()?], Type::I64, &self.shape_with(dim, 1))
    }

    /// The mean over `dims` and the inverse of the deviation, in shapes that broadcast.
    pub fn statistics(&'n self, dims: &[usize], eps: f64) -> Result<[Value<'n>; 2]> {
        self.must_be_float()?;
        let channels = self.as_channels(dims)?;
        let both = channels.derive(Op::Statistics { eps }, &[], &[2, channels.shape[1]])?;
        let mut shape = self.shape.clone();
        dims.iter().for_each(|&dim| shape[dim] = 1);
        Ok([both.slice(0, 0, 1)?.reshape(&shape)?, both.slice(0, 1, 1)?.reshape(&shape)?])
    }

    /// (x − mean) × inv_std, for its own [`Node::statistics`] over `dims`.
    pub fn whiten(&'n self, [mean, inv_std]: [Value<'n>; 2], dims: &[usize]) -> Result<Value<'n>> {
        let whitened = self.minus(mean)?.times(inv_std)?;
        whitened.whitening.get_or_init(|| Whitening { x: self, inv_std, dims: dims.to_vec() });
        Ok(whitened)
    }

    /// Itself over the root of its mean square, which is taken in f32.
    pub fn over_rms(&'n self, dims: &[usize], eps: f64) -> Result<Value<'n>> {
        self.must_be_float()?;
        let power = self.wide_square_sum(dims, 1.0 / self.count(dims) as f64)?;
        self.times(power.plus(eps)?.unary(Operator::Rsqrt)?.cast(self.ty)?)
    }

    /// Its dimensions with `dims` moved to the end.
    pub(super) fn order_ending_in(&self, dims: &[usize]) -> Vec<usize> {
        (0..self.rank()).filter(|dim| !dims.contains(dim)).chain(dims.iter().copied()).collect()
    }

    /// As [1, channels, …], with a channel for each result of a reduction over `dims`.
    pub(super) fn as_channels(&'n self, dims: &[usize]) -> Result<Value<'n>> {
        let turned = self.transpose(&self.order_ending_in(dims))?;
        let (kept, reduced) = turned.shape.split_at(self.rank() - dims.len());
        turned.reshape(&[&[1, kept.iter().product()], reduced].concat())
    }
}

//! The supported ops.

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::Result;
use ipusim_ops::Operation;

use super::call::Call;
use super::elementwise::{self as each, binary, unary};
use super::reductions::{self, reduce};
use super::{constants, norms, products, selections, shapes, windows};
use crate::net::Value;

pub struct Entry {
    /// The first opset in which it is supported. Before opset 7, many ops broadcast by other rules
    /// or train by default.
    pub since: i64,
    pub most_inputs: usize,
    pub lower: Lower,
}

pub enum Lower {
    One(for<'n> fn(&Call<'_, 'n>) -> Result<Value<'n>>),
    Many(for<'n> fn(&Call<'_, 'n>) -> Result<Vec<Value<'n>>>),
}

pub fn find(op: &str) -> Option<Entry> {
    use Lower::{Many, One};
    const ANY: usize = usize::MAX;
    let (since, most_inputs, lower) = match op {
        "Abs" => (1, 1, One(|c| unary(c, Abs))),
        "Add" => (7, 2, One(|c| binary(c, Add))),
        "And" => (7, 2, One(|c| binary(c, And))),
        "ArgMax" => (1, 1, One(|c| reductions::arg(c, false))),
        "ArgMin" => (1, 1, One(|c| reductions::arg(c, true))),
        "AveragePool" => (1, 1, One(windows::average_pool)),
        "BatchNormalization" => (7, 5, Many(norms::batch)),
        "Cast" => (6, 1, One(each::cast)),
        "CastLike" => (7, 2, One(each::cast_like)),
        "Ceil" => (1, 1, One(|c| unary(c, Ceil))),
        "Clip" => (1, 3, One(each::clip)),
        "Concat" => (4, ANY, One(shapes::concat)),
        "Constant" => (1, 0, One(constants::constant)),
        "ConstantOfShape" => (7, 1, One(constants::of_shape)),
        "Conv" => (1, 3, One(windows::conv)),
        "ConvTranspose" => (1, 3, One(windows::conv_transpose)),
        "Cos" => (7, 1, One(|c| unary(c, Cos))),
        "Div" => (7, 2, One(|c| binary(c, Div)?.recognised())),
        "Dropout" => (7, 3, Many(each::dropout)),
        "Elu" => (1, 1, One(each::elu)),
        "Equal" => (7, 2, One(|c| binary(c, Eq))),
        "Erf" => (7, 1, One(|c| unary(c, Erf))),
        "Exp" => (1, 1, One(|c| unary(c, Exp))),
        "Expand" => (7, 2, One(shapes::expand)),
        "Flatten" => (1, 1, One(shapes::flatten)),
        "Floor" => (1, 1, One(|c| unary(c, Floor))),
        "Gather" => (1, 2, One(selections::gather)),
        "Gelu" => (
            7,
            1,
            One(|c| unary(c, c.choice("approximate", &[("none", GeluErf), ("tanh", Gelu)])?)),
        ),
        "Gemm" => (7, 3, One(products::gemm)),
        "GlobalAveragePool" => (1, 1, One(|c| c.input(0)?.mean(&windows::field_of(c.input(0)?)?))),
        "GlobalMaxPool" => (1, 1, One(windows::global_max_pool)),
        "Greater" => (7, 2, One(|c| binary(c, Gt))),
        "GreaterOrEqual" => (7, 2, One(|c| binary(c, Ge))),
        "GroupNormalization" => (7, 3, One(norms::group)),
        "HardSigmoid" => (1, 1, One(each::hard_sigmoid)),
        "HardSwish" => (7, 1, One(each::hard_swish)),
        "Identity" => (1, 1, One(|c| c.input(0))),
        "InstanceNormalization" => (1, 3, One(norms::instance)),
        "IsInf" => (7, 1, One(each::is_inf)),
        "IsNaN" => (7, 1, One(|c| c.input(0)?.binary(Ne, c.input(0)?))),
        "LayerNormalization" => (7, 3, Many(norms::layer)),
        "LeakyRelu" => (1, 1, One(each::leaky_relu)),
        "Less" => (7, 2, One(|c| binary(c, Lt))),
        "LessOrEqual" => (7, 2, One(|c| binary(c, Le))),
        "Log" => (1, 1, One(|c| unary(c, Log))),
        "LogSoftmax" => (1, 1, One(|c| reductions::softmax(c, true))),
        "LRN" => (1, 1, One(norms::local_response)),
        "MatMul" => (1, 2, One(products::matmul)),
        "Max" => (1, ANY, One(|c| each::combined(c, Max))),
        "MaxPool" => (1, 1, Many(windows::max_pool)),
        "Mean" => (1, ANY, One(|c| each::combined(c, Add)?.over(c.inputs()?.len() as f64))),
        "Min" => (1, ANY, One(|c| each::combined(c, Min))),
        "Mod" => (7, 2, One(each::modulo)),
        "Mul" => (7, 2, One(|c| binary(c, Mul)?.recognised())),
        "Neg" => (1, 1, One(|c| unary(c, Neg))),
        "Not" => (1, 1, One(|c| unary(c, Not))),
        "Or" => (7, 2, One(|c| binary(c, Or))),
        "Pad" => (2, 4, One(selections::pad)),
        "Pow" => (7, 2, One(each::pow)),
        "PRelu" => (7, 2, One(each::prelu)),
        "Range" => (7, 3, One(constants::range)),
        "Reciprocal" => (1, 1, One(|c| unary(c, Inverse))),
        "ReduceL1" => (1, 2, One(|c| reduce(c, |x, dims| x.unary(Abs)?.sum(dims)))),
        "ReduceL2" => (1, 2, One(|c| reduce(c, reductions::l2))),
        "ReduceLogSum" => (1, 2, One(|c| reduce(c, reductions::log_sum))),
        "ReduceLogSumExp" => (1, 2, One(|c| reduce(c, reductions::log_sum_exp))),
        "ReduceMax" => (1, 2, One(|c| reduce(c, |x, dims| x.reduce(Operation::Max, dims)))),
        "ReduceMean" => (1, 2, One(|c| reduce(c, |x, dims| x.mean(dims)))),
        "ReduceMin" => (1, 2, One(|c| reduce(c, |x, dims| x.reduce(Operation::Min, dims)))),
        "ReduceProd" => (1, 2, One(|c| reduce(c, |x, dims| x.reduce(Operation::Mul, dims)))),
        "ReduceSum" => (1, 2, One(|c| reduce(c, |x, dims| x.sum(dims)))),
        "ReduceSumSquare" => (1, 2, One(|c| reduce(c, |x, dims| x.unary(Square)?.sum(dims)))),
        "Relu" => (1, 1, One(|c| unary(c, Relu))),
        "Reshape" => (5, 2, One(shapes::reshape)),
        "RMSNormalization" => (7, 2, One(norms::rms)),
        "Round" => (7, 1, One(|c| unary(c, RoundEven))),
        "Shape" => (1, 1, One(constants::shape)),
        "Sigmoid" => (1, 1, One(|c| unary(c, Sigmoid))),
        "Sign" => (7, 1, One(|c| unary(c, Sign))),
        "Sin" => (7, 1, One(|c| unary(c, Sin))),
        "Size" => (1, 1, One(|c| c.net.ints(&[], [c.input(0)?.len() as i64]))),
        "Slice" => (1, 5, One(selections::slice)),
        "Softmax" => (1, 1, One(|c| reductions::softmax(c, false))),
        "Softplus" => (1, 1, One(|c| unary(c, Softplus))),
        "Split" => (2, 2, Many(selections::split)),
        "Sqrt" => (1, 1, One(|c| unary(c, Sqrt))),
        "Squeeze" => (1, 2, One(shapes::squeeze)),
        "Sub" => (7, 2, One(|c| binary(c, Sub))),
        "Sum" => (1, ANY, One(|c| each::combined(c, Add))),
        "Tanh" => (1, 1, One(|c| unary(c, Tanh))),
        "Tile" => (6, 2, One(shapes::tile)),
        "Transpose" => (1, 1, One(shapes::transpose)),
        "Trilu" => (7, 2, One(selections::trilu)),
        "Unsqueeze" => (1, 2, One(shapes::unsqueeze)),
        "Where" => (7, 3, One(|c| c.input(1)?.when(c.input(0)?, c.input(2)?))),
        "Xor" => (7, 2, One(|c| binary(c, Ne))),
        _ => return None,
    };
    Some(Entry { since, most_inputs, lower })
}

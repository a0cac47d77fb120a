//! Recognises the layers that exporters spell out, when their last product or quotient is made.
//! What a layer stood for is then read by nothing, and is dropped as dead.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use ipusim_codelets::expression::Operator::{self, *};
use ipusim_diagnostic::Result;
use ipusim_ops::Operation;

use super::{Node, Op, Value, scalar};
use crate::types::Type;

/// No spelling of GELU is more operators deep, nor has its argument further below its result.
const GELU_DEPTH: u32 = 10;
const GELU_ARGUMENT_DEPTH: u32 = 2;
const GELU_PROBES: [f64; 7] = [-4.7, -2.6, -1.3, -0.4, 0.7, 2.1, 5.3];

impl<'n> Node<'n> {
    /// The layer that ends in this node, or else itself.
    pub fn recognised(&'n self) -> Result<Value<'n>> {
        if self.is_known || !self.ty.is_float() {
            return Ok(self);
        }
        if let Some((x, operator)) = self.as_gelu(self, GELU_ARGUMENT_DEPTH) {
            return x.unary(operator);
        }
        let Some((terms, dims, eps)) = self.as_over_rms() else { return Ok(self) };
        let Some((x, mean)) = terms.as_centred(dims) else { return terms.over_rms(dims, eps) };
        let label = self.net.set_label(mean.label.clone());
        let statistics = x.statistics(dims, eps);
        self.net.set_label(label);
        x.whiten(statistics?, dims)
    }

    fn operands(&self, operator: Operator) -> Option<&[Value<'n>]> {
        matches!(self.op, Op::Map(own) if own == operator).then_some(&self.args)
    }

    /// The two operands of a sum or a product, both ways round.
    fn either_way(&self, operator: Operator) -> impl Iterator<Item = [Value<'n>; 2]> {
        self.operands(operator).into_iter().flat_map(|x| [[x[0], x[1]], [x[1], x[0]]])
    }

    fn number(&'n self) -> Option<f64> {
        self.literal().ok()?.map(|word| self.ty.number(word))
    }

    /// The value, up to `depth` operators below `below`, that this node is a GELU of.
    fn as_gelu(&'n self, below: Value<'n>, depth: u32) -> Option<(Value<'n>, Operator)> {
        let args = below.args.iter().filter(|_| depth > 0 && matches!(below.op, Op::Map(_)));
        args.filter(|x| x.shape == self.shape).find_map(|&x| {
            self.gelu_form(x).map(|form| (x, form)).or_else(|| self.as_gelu(x, depth - 1))
        })
    }

    /// There are many spellings, so this compares values. Only smooth operators are followed, and
    /// so few of those cannot agree with a GELU at every probe and yet be something else.
    fn gelu_form(&'n self, x: Value<'n>) -> Option<Operator> {
        let values = GELU_PROBES.iter().map(|&at| self.probe(x, at, GELU_DEPTH));
        let values = values.collect::<Option<Vec<_>>>()?;
        let error = |gate: fn(f64) -> f64| {
            let pairs = GELU_PROBES.iter().zip(&values);
            pairs.map(|(&x, value)| (value - 0.5 * x * (1.0 + gate(x))).abs()).sum::<f64>()
        };
        let exact = error(|x| libm::erf(x * FRAC_1_SQRT_2));
        let rough = error(|x| libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)));
        // The constants are rounded to the type.
        let tolerance = if self.ty == Type::F16 { 4e-4 } else { 2e-6 };
        (exact.min(rough) < tolerance).then_some(if exact < rough { GeluErf } else { Gelu })
    }

    /// Its value when `x` is `at`, if it is a smooth function of `x` alone.
    fn probe(&'n self, x: Value<'n>, at: f64, depth: u32) -> Option<f64> {
        match self.op {
            _ if self == x => Some(at),
            _ if self.is_known => self.number(),
            Op::Map(operator @ (Add | Sub | Mul | Div | Square | Erf | Tanh)) if depth > 0 => {
                let mut args = [0.0; 3];
                for (value, arg) in args.iter_mut().zip(&self.args) {
                    *value = arg.probe(x, at, depth - 1)?;
                }
                scalar::on_floats(operator, args)
            }
            _ => None,
        }
    }

    /// The terms t, the dimensions and eps, if it is t / √(mean(t²) + eps).
    fn as_over_rms(&'n self) -> Option<(Value<'n>, &'n [usize], f64)> {
        let root = |value: Value<'n>| Some(value.operands(Sqrt)?[0]);
        let inverse_root = |value: Value<'n>| match (&value.op, &value.args[..]) {
            (Op::Map(Rsqrt), &[x]) => Some(x),
            (Op::Map(Inverse), &[x]) => root(x),
            (Op::Map(Div), &[one, x]) if one.number() == Some(1.0) => root(x),
            _ => None,
        };
        let (terms, radicand) = match self.operands(Div) {
            Some(&[terms, below]) => (terms, root(below)?),
            _ => self.either_way(Mul).find_map(|[terms, by]| Some((terms, inverse_root(by)?)))?,
        };
        let (power, eps) =
            radicand.either_way(Add).find_map(|[x, eps]| Some((x, eps.number()?)))?;
        let (squared, dims) = power.as_mean(Operation::SquareAdd)?;
        // Some exporters subtract the mean twice over.
        let are_alike = terms.operands(Sub).is_some_and(|own| Some(own) == squared.operands(Sub));
        ((terms == squared || are_alike) && terms.shape == self.shape).then_some((terms, dims, eps))
    }

    /// x and its mean, if it is x − mean(x) over `dims`.
    fn as_centred(&self, dims: &[usize]) -> Option<(Value<'n>, Value<'n>)> {
        let &[x, mean] = self.operands(Sub)? else { return None };
        (mean.as_mean(Operation::Add)? == (x, dims)).then_some((x, mean))
    }

    /// The terms and the dimensions, if it is a mean by this kind of sum.
    fn as_mean(&'n self, sum: Operation) -> Option<(Value<'n>, &'n [usize])> {
        let Op::Reduce { operation, ref dims, scale } = self.op else { return None };
        let terms = self.args[0];
        (operation == sum && scale == 1.0 / terms.count(dims) as f64).then_some((terms, dims))
    }
}

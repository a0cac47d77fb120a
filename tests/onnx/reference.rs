//! ONNX's ops as plain loops in f64, and gradients as differences of those.

use std::collections::BTreeMap;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use ipusim_onnx::proto::NodeProto;

use crate::text::Model;

#[derive(Clone, Debug)]
pub struct Values {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

type Named = BTreeMap<String, Values>;

fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for dim in (0..shape.len()).rev() {
            index[dim] = (index[dim] + 1) % shape[dim];
            if index[dim] > 0 {
                break;
            }
        }
    }
}

impl Values {
    fn new(shape: &[usize], mut at: impl FnMut(&[usize]) -> f64) -> Self {
        let mut values = Vec::new();
        for_each_index(shape, |index| values.push(at(index)));
        Self { shape: shape.to_vec(), values }
    }

    pub fn sizes(&self) -> Vec<u64> {
        self.shape.iter().map(|&size| size as u64).collect()
    }

    /// The place of an element, with broadcasting.
    fn place(&self, index: &[usize]) -> usize {
        let own = index[index.len() - self.shape.len()..].iter().zip(&self.shape);
        own.fold(0, |place, (&at, &size)| place * size + if size == 1 { 0 } else { at })
    }

    fn at(&self, index: &[usize]) -> f64 {
        self.values[self.place(index)]
    }

    fn shaped(&self, shape: &[usize]) -> Self {
        assert_eq!(self.values.len(), shape.iter().product::<usize>());
        Self { shape: shape.to_vec(), values: self.values.clone() }
    }

    fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self::new(&self.shape, |index| function(self.at(index)))
    }

    fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Self {
        Self::new(&widest(&self.shape, &other.shape), |at| function(self.at(at), other.at(at)))
    }

    fn fold(&self, dims: &[usize], start: f64, function: impl Fn(f64, f64) -> f64) -> Self {
        let mut shape = self.shape.clone();
        dims.iter().for_each(|&dim| shape[dim] = 1);
        let mut folded = Self::new(&shape, |_| start);
        for_each_index(&self.shape, |index| {
            let place = folded.place(index);
            folded.values[place] = function(folded.values[place], self.at(index));
        });
        folded
    }

    fn mean(&self, dims: &[usize]) -> Self {
        let count = dims.iter().map(|&dim| self.shape[dim]).product::<usize>() as f64;
        self.fold(dims, 0.0, |sum, x| sum + x / count)
    }

    fn over_rms(&self, dims: &[usize], eps: f64) -> Self {
        self.zip(&self.map(|x| x * x).mean(dims), |x, power| x / (power + eps).sqrt())
    }

    fn whitened(&self, dims: &[usize], eps: f64) -> Self {
        self.zip(&self.mean(dims), |x, mean| x - mean).over_rms(dims, eps)
    }

    fn transposed(&self, order: &[usize]) -> Self {
        let mut own = order.to_vec();
        Self::new(&Vec::from_iter(order.iter().map(|&dim| self.shape[dim])), |index| {
            order.iter().zip(index).for_each(|(&dim, &at)| own[dim] = at);
            self.at(&own)
        })
    }

    /// With these entries of a dimension. One that is outside it is 0.
    fn picked(&self, dim: usize, entries: &[i64]) -> Self {
        Self::new(&with(&self.shape, dim, entries.len()), |index| {
            let entry = usize::try_from(entries[index[dim]]).ok().filter(|&x| x < self.shape[dim]);
            entry.map_or(0.0, |entry| self.at(&with(index, dim, entry)))
        })
    }

    fn matmul(&self, other: &Self) -> Self {
        let (left, &[m, k]) = self.shape.split_last_chunk().unwrap();
        let (right, &[_, n]) = other.shape.split_last_chunk().unwrap();
        let shape = [widest(left, right), vec![m, n]].concat();
        let last = shape.len() - 1;
        Self::new(&shape, |index| {
            let (a, b) =
                (self.place(&with(index, last, 0)), other.place(&with(index, last - 1, 0)));
            (0..k).map(|term| self.values[a + term] * other.values[b + term * n]).sum()
        })
    }
}

fn with(list: &[usize], place: usize, value: usize) -> Vec<usize> {
    [&list[..place], &[value], &list[place + 1..]].concat()
}

fn widest(a: &[usize], b: &[usize]) -> Vec<usize> {
    let size = |shape: &[usize], back: usize| shape.iter().rev().nth(back).copied().unwrap_or(1);
    (0..a.len().max(b.len())).rev().map(|back| size(a, back).max(size(b, back))).collect()
}

struct Call<'a> {
    node: &'a NodeProto,
    known: &'a Named,
}

impl Call<'_> {
    fn optional(&self, index: usize) -> Option<&Values> {
        self.known.get(self.node.input.get(index)?)
    }

    fn input(&self, index: usize) -> &Values {
        self.optional(index).unwrap()
    }

    fn number(&self, name: &str, default: f64) -> f64 {
        let found = self.node.attribute.iter().find(|x| x.name == name);
        found.map_or(default, |x| x.f.map_or(x.i.unwrap_or(0) as f64, f64::from))
    }

    /// An attribute, or else an input, or else nothing.
    fn list(&self, name: &str, index: usize) -> Vec<i64> {
        match self.node.attribute.iter().find(|x| x.name == name) {
            Some(attribute) => attribute.ints.clone(),
            None => {
                self.optional(index).iter().flat_map(|x| &x.values).map(|&x| x as i64).collect()
            }
        }
    }

    fn dim(&self, axis: i64) -> usize {
        axis.rem_euclid(self.input(0).shape.len() as i64) as usize
    }

    fn axis(&self, default: f64) -> usize {
        self.dim(self.number("axis", default) as i64)
    }

    fn per_channel(&self, index: usize) -> Values {
        let shape = vec![1; self.input(0).shape.len() - 1];
        self.input(index).shaped(&with(&shape, 0, self.input(index).values.len()))
    }

    /// The size of the result along each of two axes, and the place in x of each tap of a window.
    fn window(&self, kernel: [usize; 2]) -> ([usize; 2], impl Fn(usize, usize, usize) -> usize) {
        let pair = |name: &str, default| {
            let list = self.list(name, usize::MAX);
            [0, 1].map(|axis| list.get(axis).map_or(default, |&x| x as usize))
        };
        let (stride, dilation, pad) = (pair("strides", 1), pair("dilations", 1), pair("pads", 0));
        let room =
            |x: usize| self.input(0).shape[2 + x] + 2 * pad[x] - (kernel[x] - 1) * dilation[x];
        let sizes = [0, 1].map(|axis| room(axis).div_ceil(stride[axis]));
        (sizes, move |x, at, tap| (at * stride[x] + tap * dilation[x]).wrapping_sub(pad[x]))
    }

    /// Folds each window, with the tap's index as [output channel, input channel, row, column].
    fn slide(
        &self,
        taps: [usize; 4],
        first_channel: impl Fn(usize) -> usize,
        start: f64,
        function: impl Fn(f64, f64, [usize; 4]) -> f64,
    ) -> Values {
        let (x, ([height, width], place)) = (self.input(0), self.window([taps[2], taps[3]]));
        Values::new(&[x.shape[0], taps[0], height, width], |at| {
            let mut result = start;
            for_each_index(&taps[1..], |tap| {
                let (row, column) = (place(0, at[2], tap[1]), place(1, at[3], tap[2]));
                if row < x.shape[2] && column < x.shape[3] {
                    let value = x.at(&[at[0], first_channel(at[1]) + tap[0], row, column]);
                    result = function(result, value, [at[1], tap[0], tap[1], tap[2]]);
                }
            });
            result
        })
    }

    fn pool(&self, start: f64, function: impl Fn(f64, f64) -> f64) -> Values {
        let kernel = self.list("kernel_shape", usize::MAX);
        let taps = [self.input(0).shape[1], 1, kernel[0] as usize, kernel[1] as usize];
        self.slide(taps, |channel| channel, start, |so_far, x, _| function(so_far, x))
    }

    fn reduce(&self, reduction: impl Fn(&Values, &[usize]) -> Values) -> Values {
        let dims = Vec::from_iter(self.list("axes", 1).into_iter().map(|axis| self.dim(axis)));
        let y = reduction(self.input(0), &dims);
        let is_kept = |dim: &usize| self.number("keepdims", 1.0) == 1.0 || !dims.contains(dim);
        y.shaped(&Vec::from_iter((0..y.shape.len()).filter(is_kept).map(|dim| y.shape[dim])))
    }

    fn result(&self) -> Values {
        let (x, eps) = (self.input(0), self.number("epsilon", 1e-5));
        let (rank, add, mul) = (x.shape.len(), |a: f64, b: f64| a + b, |a: f64, b: f64| a * b);
        let binary = |function: fn(f64, f64) -> f64| x.zip(self.input(1), function);
        let affine = |w: Values| w.zip(&self.per_channel(1), mul).zip(&self.per_channel(2), add);
        let from = |first: usize| Vec::from_iter(first..rank);
        let sum_of_exp = |x: &Values, dims: &[usize]| x.fold(dims, 0.0, |sum, x| sum + x.exp());
        match &*self.node.op_type {
            "Add" => binary(add),
            "Sub" => binary(|a, b| a - b),
            "Mul" => binary(mul),
            "Div" => binary(|a, b| a / b),
            "Pow" => binary(f64::powf),
            "Min" => binary(f64::min),
            "Max" => binary(f64::max),
            "PRelu" => binary(|x, slope| if x > 0.0 { x } else { slope * x }),
            "Greater" => binary(|a, b| (a > b).into()),
            "Where" => {
                let then = binary(mul);
                x.zip(self.input(2), |truth, x| (1.0 - truth) * x).zip(&then, add)
            }
            "Clip" => binary(f64::max).zip(self.input(2), f64::min),
            "Identity" | "Cast" => x.clone(),
            "Neg" => x.map(|x| -x),
            "Abs" => x.map(f64::abs),
            "Sqrt" => x.map(f64::sqrt),
            "Reciprocal" => x.map(f64::recip),
            "Exp" => x.map(f64::exp),
            "Log" => x.map(f64::ln),
            "Sin" => x.map(f64::sin),
            "Cos" => x.map(f64::cos),
            "Tanh" => x.map(f64::tanh),
            "Erf" => x.map(libm::erf),
            "Relu" => x.map(|x| x.max(0.0)),
            "LeakyRelu" => x.map(|x| x.max(0.01 * x)),
            "Elu" => x.map(|x| if x > 0.0 { x } else { x.exp() - 1.0 }),
            "Sigmoid" => x.map(|x| 1.0 / (1.0 + (-x).exp())),
            "Softplus" => x.map(|x| (1.0 + x.exp()).ln()),
            "HardSwish" => x.map(|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
            "Gelu" if self.node.attribute.is_empty() => {
                x.map(|x| 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)))
            }
            "Gelu" => {
                x.map(|x| 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()))
            }

            "ReduceSum" => self.reduce(|x, dims| x.fold(dims, 0.0, add)),
            "ReduceProd" => self.reduce(|x, dims| x.fold(dims, 1.0, mul)),
            "ReduceMax" => self.reduce(|x, dims| x.fold(dims, f64::MIN, f64::max)),
            "ReduceL1" => self.reduce(|x, dims| x.map(f64::abs).fold(dims, 0.0, add)),
            "ReduceL2" => self.reduce(|x, dims| x.fold(dims, 0.0, f64::hypot)),
            "ReduceLogSumExp" => self.reduce(|x, dims| sum_of_exp(x, dims).map(f64::ln)),
            "ReduceMean" => self.reduce(Values::mean),
            "GlobalAveragePool" => x.mean(&from(2)),
            "Softmax" => x.zip(&sum_of_exp(x, &[self.axis(-1.0)]), |x, sum| x.exp() / sum),
            "LogSoftmax" => x.zip(&sum_of_exp(x, &[self.axis(-1.0)]), |x, sum| x - sum.ln()),

            "BatchNormalization" if self.number("training_mode", 0.0) == 1.0 => {
                affine(x.whitened(&[vec![0], from(2)].concat(), eps))
            }
            "BatchNormalization" => {
                let centred = x.zip(&self.per_channel(3), |x, mean| x - mean);
                affine(centred.zip(&self.per_channel(4), |x, spread| x / (spread + eps).sqrt()))
            }
            "InstanceNormalization" => affine(x.whitened(&from(2), eps)),
            "GroupNormalization" => {
                let rows = x.shape[0] * self.number("num_groups", 1.0) as usize;
                affine(
                    x.shaped(&[rows, x.values.len() / rows]).whitened(&[1], eps).shaped(&x.shape),
                )
            }
            "LayerNormalization" => {
                let w = x.whitened(&from(self.axis(-1.0)), eps);
                w.zip(self.input(1), mul).zip(self.input(2), add)
            }
            "RMSNormalization" => x.over_rms(&from(self.axis(-1.0)), eps).zip(self.input(1), mul),

            "MatMul" => x.matmul(self.input(1)),
            "Gemm" => {
                let [a, b] = [(0, "transA"), (1, "transB")].map(|(index, name)| {
                    let turn = self.number(name, 0.0) as usize;
                    self.input(index).transposed(&[turn, 1 - turn])
                });
                let (alpha, beta) = (self.number("alpha", 1.0), self.number("beta", 1.0));
                a.matmul(&b).zip(self.input(2), |product, bias| alpha * product + beta * bias)
            }
            "Conv" => {
                let w = self.input(1);
                let in_group = w.shape[0] / self.number("group", 1.0) as usize;
                let first = |channel| channel / in_group * w.shape[1];
                let taps = w.shape[..].try_into().unwrap();
                let y = self.slide(taps, first, 0.0, |sum, x, tap| sum + x * w.at(&tap));
                self.optional(2).map_or(y.clone(), |_| y.zip(&self.per_channel(2), add))
            }
            "MaxPool" => self.pool(f64::MIN, f64::max),
            "AveragePool" => self.pool(0.0, add).zip(&self.pool(0.0, |n, _| n + 1.0), |a, b| a / b),

            "Transpose" => {
                x.transposed(&Vec::from_iter(self.list("perm", 1).iter().map(|&x| x as usize)))
            }
            "Reshape" | "Expand" => {
                let shape = Vec::from_iter(self.list("shape", 1).iter().map(|&x| x as usize));
                let is_reshape = self.node.op_type == "Reshape";
                if is_reshape { x.shaped(&shape) } else { Values::new(&shape, |at| x.at(at)) }
            }
            "Flatten" => x.shaped(&[x.shape[0], x.values.len() / x.shape[0]]),
            "Concat" => {
                let (other, dim) = (self.input(1), self.axis(0.0));
                let len = x.shape[dim];
                Values::new(&with(&x.shape, dim, len + other.shape[dim]), |at| match at[dim] {
                    entry if entry < len => x.at(at),
                    entry => other.at(&with(at, dim, entry - len)),
                })
            }
            "Slice" => {
                let [start, end, axis, step] = [1, 2, 3, 4].map(|index| self.list("", index)[0]);
                let entries = (0..).map(|count| start + count * step);
                let entries = entries.take_while(|entry| (end - entry) * step > 0);
                x.picked(self.dim(axis), &Vec::from_iter(entries))
            }
            "Pad" => (0..rank).fold(x.clone(), |x, dim| {
                let (pads, len) = (self.list("pads", 1), x.shape[dim] as i64);
                x.picked(dim, &Vec::from_iter(-pads[dim]..len + pads[rank + dim]))
            }),
            "Gather" => {
                let (dim, indices) = (self.axis(0.0), self.input(1));
                let entries =
                    self.list("", 1).into_iter().map(|at| at.rem_euclid(x.shape[dim] as _));
                let shape = [&x.shape[..dim], &indices.shape, &x.shape[dim + 1..]].concat();
                x.picked(dim, &Vec::from_iter(entries)).shaped(&shape)
            }
            op => panic!("the reference has no {op}"),
        }
    }
}

/// Every value of the model, from those of its inputs, weights and constants.
pub fn run(model: &Model, given: &Named) -> Named {
    let mut known = given.clone();
    for node in model.graph.node.iter().filter(|node| node.op_type != "Constant") {
        known.insert(node.output[0].clone(), Call { node, known: &known }.result());
    }
    known
}

/// The gradient of the sum of the outputs, by central differences.
pub fn gradient(model: &Model, variable: &str) -> Vec<f64> {
    const STEP: f64 = 1e-6;
    let loss = |place: usize, step: f64| {
        let mut moved = model.values.clone();
        moved.get_mut(variable).unwrap().values[place] += step;
        let known = run(model, &moved);
        model.outputs().flat_map(|name| &known[name].values).sum::<f64>()
    };
    let places = 0..model.values[variable].values.len();
    places.map(|place| (loss(place, STEP) - loss(place, -STEP)) / (2.0 * STEP)).collect()
}

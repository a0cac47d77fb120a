use ipusim::ops::{Op, Pool, PoolGrad, PoolKind};
use ipusim::{DType, Machine};
use rayon::prelude::*;

use crate::bench::Bench;
use crate::layer::Layer;
use crate::support::rounded;

/// y and dx, of a layer whose groups are its channels.
fn reference(
    layer: &Layer,
    kind: PoolKind,
    count_padding: bool,
    x: &[f64],
    dy: &[f64],
) -> [Vec<f64>; 2] {
    let planes = (layer.batch * layer.groups) as usize;
    let (inputs, outputs) = (x.len() / planes, dy.len() / planes);
    let mut windows = vec![Vec::new(); outputs];
    layer.products().into_iter().for_each(|[input, _, output]| windows[output].push(input));
    let (mut y, mut dx) = (Vec::new(), vec![0.0; x.len()]);
    for (output, dy) in dy.iter().enumerate() {
        let window = Vec::from_iter(
            windows[output % outputs].iter().map(|at| output / outputs * inputs + at),
        );
        let divisor = match (kind, count_padding) {
            (PoolKind::Average, true) => layer.kernel.iter().product::<u64>() as f64,
            (PoolKind::Average, false) => window.len().max(1) as f64,
            _ => 1.0,
        };
        let values = window.iter().map(|&at| x[at]);
        let is_max = kind == PoolKind::Max;
        y.push(if is_max {
            values.fold(f64::NEG_INFINITY, f64::max)
        } else {
            values.sum::<f64>() / divisor
        });
        window
            .into_iter()
            .filter(|&at| !is_max || x[at] == y[output])
            .for_each(|at| dx[at] += dy / divisor);
    }
    [y, dx]
}

#[test]
fn pooling_and_its_gradient_are_the_definition() {
    (0..200).into_par_iter().for_each(|seed| {
        let mut bench = Bench::new(seed, (seed < 6).then(Machine::default));
        let layer = Layer::random(&mut bench.dice);
        let (groups, input_dilation) = (layer.groups * layer.inputs, vec![1; layer.field.len()]);
        let field = Vec::from_iter(
            layer.field.iter().zip(&layer.input_dilation).map(|(len, step)| len * step),
        );
        let layer = Layer { groups, inputs: 1, outputs: 1, field, input_dilation, ..layer };
        let kind = bench.dice.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::Sum]);
        let count_padding = bench.dice.one_in(2);
        let [x, dy] = [("x", layer.x_shape()), ("dy", layer.y_shape())]
            .map(|(name, shape)| bench.operand(name, &shape));
        let expected = reference(&layer, kind, count_padding, &x.values, &dy.values);

        let Layer { kernel, stride, dilation, lower, upper, .. } = layer.clone();
        let pool = Pool::new(&x.tensor, kind, kernel.clone())
            .stride(stride.clone())
            .dilation(dilation.clone());
        let pool = pool
            .padding_lower(lower.clone())
            .padding_upper(upper.clone())
            .count_padding(count_padding);
        let y = pool.add_to(&mut bench.graph).unwrap();
        let mut grad =
            PoolGrad::new([dy.tensor, x.tensor.clone(), y.clone()], kind, kernel).stride(stride);
        grad = grad
            .dilation(dilation)
            .padding_lower(lower)
            .padding_upper(upper)
            .count_padding(count_padding);
        if bench.dice.one_in(3) {
            grad = grad.out(x.tensor);
        }
        let dx = grad.add_to(&mut bench.graph).unwrap();
        for (result, values) in [y, dx].iter().zip(expected) {
            bench.expect(result, rounded(bench.dtype, values));
        }
        let tolerance = match (kind, bench.dtype) {
            (PoolKind::Average, DType::F16) => 4e-3,
            (PoolKind::Average, _) => 1e-5,
            _ => 0.0,
        };
        bench.check(tolerance, &(seed, kind, layer));
    });
}

use ipusim::ops::{Op, Pool, PoolGrad, PoolKind, Ties};
use ipusim::{DType, Graph, Machine, Map, Simulator};
use rayon::prelude::*;

use crate::bench::Bench;
use crate::layer::Layer;
use crate::support::rounded;

/// y and dx, of a layer whose groups are its channels.
fn reference(
    layer: &Layer,
    kind: PoolKind,
    (count_padding, ties): (bool, Ties),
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
            .take(if is_max && ties == Ties::First { 1 } else { usize::MAX })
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
        let ties = [Ties::All, Ties::First][seed as usize % 2];
        let [x, dy] = [("x", layer.x_shape()), ("dy", layer.y_shape())]
            .map(|(name, shape)| bench.operand(name, &shape));
        let expected = reference(&layer, kind, (count_padding, ties), &x.values, &dy.values);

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
            .ties(ties)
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

#[test]
fn the_first_maximum_is_found_among_more_places_than_f16_can_count() {
    let mut bench = Bench::new(0, Some(crate::support::small_machine(4)));
    bench.dtype = DType::F16;
    let only_at = |places: &[usize]| Vec::from_iter((0..2100).map(|x| places.contains(&x).into()));
    let x = bench.operand_of("x", &[1, 1, 2100], only_at(&[2049, 2051])).tensor;
    let [dy, y] = ["dy", "y"].map(|name| bench.operand_of(name, &[1, 1, 1], vec![1.0]).tensor);
    let grad = PoolGrad::new([dy, x, y], PoolKind::Max, [2100]).ties(Ties::First);
    let dx = grad.add_to(&mut bench.graph).unwrap();
    bench.expect(&dx, only_at(&[2049]));
    bench.check(0.0, &"a long window");
}

/// The cycles of a 3 × 3 pooling of `channels`, which are unmapped or else stored in padded groups.
fn cycles(channels: u64, group: Option<u64>) -> f64 {
    let mut graph = Graph::new(Machine::default());
    let x = match group {
        None => graph.tensor("x", DType::F16, &[4, channels, 56, 56]).unwrap(),
        Some(group) => {
            let groups = channels.div_ceil(group);
            let stored = graph.tensor("x", DType::F16, &[groups, 4, 56, 56, group]).unwrap();
            graph.map(&stored, Map::LINEAR).unwrap();
            let x = stored.transpose(&[1, 0, 4, 2, 3]).unwrap();
            x.reshape(&[4, groups * group, 56, 56]).unwrap().slice(1, ..channels).unwrap()
        }
    };
    Pool::new(x, PoolKind::Max, [3, 3]).stride([2, 2]).add_to(&mut graph).unwrap();
    Simulator::new().estimate(graph).unwrap().timing.total.0 as f64
}

#[test]
fn a_few_more_channels_cost_a_little_more() {
    for (group, most) in [(None, 1.15), (Some(16), 1.4), (Some(8), 1.6), (Some(1), 1.4)] {
        let round = cycles(64, group);
        for channels in [63, 65, 66] {
            let ratio = cycles(channels, group) / round;
            assert!(ratio < most, "{channels} channels in groups of {group:?}: {ratio}");
        }
    }
}

#[test]
fn a_window_that_is_the_whole_field_is_a_reduction() {
    for (seed, kind) in
        (0..12).zip([PoolKind::Max, PoolKind::Average, PoolKind::Sum].iter().cycle())
    {
        let mut bench = Bench::new(seed, None);
        let x = bench.operand("x", &[2, 5, 7, 9]);
        let y = Pool::new(&x.tensor, *kind, [7, 9]).add_to(&mut bench.graph).unwrap();
        assert_eq!(y.shape(), [2, 5, 1, 1]);
        let planes = x.values.chunks(63).map(|plane| match kind {
            PoolKind::Max => plane.iter().copied().fold(f64::MIN, f64::max),
            PoolKind::Average => plane.iter().sum::<f64>() / 63.0,
            _ => plane.iter().sum(),
        });
        bench.expect(&y, planes.collect());
        let report = bench.check(1e-3, &seed);
        let mut codelets = report.timing.steps.iter().flat_map(|step| step.codelets.keys());
        assert!(codelets.all(|name| !name.starts_with("Pool")));
    }
}

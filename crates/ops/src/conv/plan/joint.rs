//! Plans the three passes of a fully connected layer together.
//!
//! In a *joint* plan the batch is not split, so each weight is used on one tile and can stay there
//! for all three passes. It is taken if its estimates add up to no more than three separate plans'.

use ipusim_codelets::conv::{Amp, AmpNx1, HorizontalMac, OuterProduct};

use super::estimate::{Candidate, Problem};
use super::method::BASIC_UNITS;
use super::search::{self, useful_splits};
use super::{Key, Method, Options, Pass, Plan, Serial, Splits, Target};
use crate::conv::geometry::Geometry;
use crate::conv::transform::Transform;

const PASSES: [Pass; 3] = [Pass::TrainingFwd, Pass::TrainingBwd, Pass::TrainingWu];

/// The sizes of `pass` from those of the forward pass, and the reverse.
fn sizes_of(pass: Pass, [m, k, n]: [u64; 3]) -> [u64; 3] {
    match pass {
        Pass::TrainingBwd => [m, n, k],
        Pass::TrainingWu => [k, m, n],
        _ => [m, k, n],
    }
}

/// The plans of all three passes of the layer of which `product` is `pass`.
pub(super) fn plan_layer(
    product: &Geometry,
    pass: Pass,
    options: Options,
    target: Target,
) -> Vec<(Key, Option<Plan>)> {
    let forward = sizes_of(pass, [product.batch, product.inputs, product.outputs]);
    let keys = PASSES.map(|pass| {
        let geometry = Geometry::matmul(product.dtype, product.groups, sizes_of(pass, forward));
        (geometry, Options { pass: Some(pass), ..options }, target)
    });
    let apart =
        keys.each_ref().map(|(geometry, options, _)| search::best(geometry, *options, target));
    let limit = apart.iter().map(|plan| Some(plan.as_ref()?.estimate)).sum::<Option<u64>>();
    let joint = limit
        .filter(|_| options.method.is_none() && !target.spans_ipus())
        .and_then(|limit| best_joint(&keys, limit));
    keys.into_iter().zip(joint.map_or(apart, |plans| plans.map(Some))).collect()
}

fn best_joint(keys: &[Key; 3], mut limit: u64) -> Option<[Plan; 3]> {
    let swap = Transform { swap: true, ..Transform::none() };
    let transformed = keys.each_ref().map(|key| (swap.clone(), swap.apply(&key.0).geometry));
    let (layer, options, target) = &keys[0];
    let mut best = None;
    for method in Method::candidates(&transformed[0].1, *options, target) {
        let Some(update) = update_method(method, layer, *options, target) else { continue };
        let grain = method.grouping().inputs;
        let candidates = [(0, method), (1, method), (2, update)].map(|(pass, method)| {
            let problem = Problem { is_matmul: true, options: keys[pass].1, target };
            Candidate::new(
                problem,
                &transformed[pass],
                method,
                Serial::NONE,
                Some((PASSES[pass], grain)),
            )
        });
        if candidates.iter().map(Candidate::least_cycles).sum::<u64>() > limit {
            continue;
        }
        let grains = candidates[0].grains;
        for (groups, _) in useful_splits(grains.groups, target.tiles) {
            for (k, _) in useful_splits(grains.inputs, target.tiles / groups) {
                for (n, _) in useful_splits(grains.field[1], target.tiles / groups / k) {
                    let plan = |pass: usize, field, inputs, outputs| {
                        let field = [1, field, 1];
                        let splits = Splits { groups, inputs, field, outputs, ..Splits::all(1) };
                        candidates[pass].plan(splits).filter(|plan| plan.bytes <= options.memory)
                    };
                    let plans = || Some([plan(0, n, k, 1)?, plan(1, k, n, 1)?, plan(2, n, 1, k)?]);
                    let Some(plans) = plans() else { continue };
                    let total: u64 = plans.iter().map(|plan| plan.estimate).sum();
                    if total <= limit {
                        (limit, best) = (total - 1, Some(plans));
                    }
                }
            }
        }
    }
    best
}

/// The vertex whose output is grouped as `forward` wants the weights, if there is one.
fn update_method(
    forward: Method,
    layer: &Geometry,
    options: Options,
    target: &Target,
) -> Option<Method> {
    let (input, partials, grouping) = (layer.dtype, options.partials, forward.grouping());
    let (units, in_channels) = match forward {
        Method::Amp(nx1) if nx1.amp.partials == partials => {
            let fits = [1, 2].map(|height| Amp::depth(input) / height).contains(&grouping.outputs);
            (nx1.amp.units, if fits { grouping.outputs } else { Amp::depth(input) })
        }
        Method::HorizontalMac(_) => {
            (target.units(input, partials).min(BASIC_UNITS), Amp::depth(input))
        }
        _ => return None,
    };
    let out_channels = grouping.inputs;
    if out_channels > 1 && !out_channels.is_multiple_of(units) {
        return None;
    }
    Some(match (layer.batch, grouping.outputs, out_channels) {
        (1, 1, _) => Method::OuterProduct(OuterProduct { dtype: input, out_channels }),
        (.., 1) => Method::HorizontalMac(HorizontalMac { input, partials, in_channels: 1 }),
        _ => Method::Amp(AmpNx1 { amp: Amp { input, partials, units, out_channels }, in_channels }),
    })
}

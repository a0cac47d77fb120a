//! The runs that tell a model in 8-bit floats its scales, and which products to leave in f16.

use std::collections::BTreeMap;
use std::ops::Range;

use ipusim_onnx::{Imported, Model};

use crate::{DType, Diagnostics, Graph, OnnxOptions, Report, Simulator};

/// Outputs that are off by less than this share of their spread are as good as f8 makes them.
const TOLERANCE: f64 = 0.1;
/// The products are halved this often in the search for those that do most harm.
const HALVINGS: u32 = 3;

/// Builds a model, after those runs if it needs them.
pub(crate) fn import(model: &Model, options: &OnnxOptions) -> Result<Imported, Diagnostics> {
    match options.trial().map(|trial| calibrate(model, &trial)) {
        Some(Ok((ranges, kept))) => model.build(&options.clone().calibrated(ranges, kept)),
        Some(Err(errors)) if !options.skips_values() => Err(errors),
        // An estimate may lack some inputs, or the weights.
        _ => model.build(options),
    }
}

fn run(graph: Graph) -> Result<Report, Diagnostics> {
    Simulator::new().allow_oom(true).run(graph).map_err(|failure| failure.diagnostics)
}

fn calibrate(
    model: &Model,
    trial: &OnnxOptions,
) -> Result<(BTreeMap<String, f64>, Range<usize>), Diagnostics> {
    let Imported { graph, survey, .. } = model.build(trial)?;
    let exact = run(graph)?;
    let ranges = BTreeMap::from_iter(survey.ranges.into_iter().map(|name| {
        let range = exact.values(&name).expect("it is an output").values().to_f64();
        // Each replica has one. `min` turns a NaN into the limit too.
        (name, range.into_iter().map(|own| own.min(DType::F16.limits().1)).fold(0.0, f64::max))
    }));
    let kept = worst_stretch(survey.products, |kept| {
        let graph = model.build(&trial.clone().calibrated(ranges.clone(), kept)).ok()?.graph;
        Some(squared_error(&run(graph).ok()?, &exact))
    });
    Ok((ranges, kept.unwrap_or_default()))
}

/// The eighth of the products that gives over half of a large error, if one does. `error_keeping`
/// gives the squared error with some left in f16.
fn worst_stretch(
    products: usize,
    error_keeping: impl Fn(Range<usize>) -> Option<f64>,
) -> Option<Range<usize>> {
    if products >> HALVINGS == 0 {
        return None;
    }
    let whole = error_keeping(0..0).filter(|&error| error > TOLERANCE.powi(2))?;
    let helps = |kept: &Range<usize>| error_keeping(kept.clone()).is_some_and(|x| x < whole / 2.0);
    let (mut stretch, mut has_helped) = (0..products, true);
    for _ in 0..HALVINGS {
        let first = stretch.start..stretch.start.midpoint(stretch.end);
        has_helped = helps(&first);
        stretch = if has_helped { first } else { first.end..stretch.end };
    }
    (has_helped || helps(&stretch)).then_some(stretch)
}

/// That of the worst output of floats, as a share of its variance, or of its square if it has none.
fn squared_error(rough: &Report, exact: &Report) -> f64 {
    let errors = rough.outputs.iter().filter_map(|output| {
        let found = rough.values(&output.name).filter(|values| values.dtype().is_float())?;
        let wanted = exact.values(&output.name)?.values().to_f64();
        let pairs = found.values().to_f64().into_iter().zip(wanted);
        let pairs = Vec::from_iter(pairs.filter(|(x, y)| x.is_finite() && y.is_finite()));
        let mean = pairs.iter().map(|(_, y)| y).sum::<f64>() / pairs.len() as f64;
        let power = |centre: f64| pairs.iter().map(|(_, y)| (y - centre).powi(2)).sum::<f64>();
        let spread = [mean, 0.0].into_iter().map(power).find(|&power| power > 0.0)?;
        Some(pairs.iter().map(|(x, y)| (x - y).powi(2)).sum::<f64>() / spread)
    });
    errors.fold(0.0, f64::max)
}

//! What every convolution and matrix product goes through: checks, lowering, and delivery to `out`.

use std::ops::Range;

use ipusim_diagnostic::{Code, Diagnostic, Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_region::checked_len;
use ipusim_vertex::DType;

use super::geometry::Geometry;
use super::grouping::{Venue, innermost, regrouped};
use super::lower::{Job, lower, tile_list};
use super::plan::{ConvMethod, Options, Pass};
use super::shapes::External;
use crate::params::choice_param;
use crate::{Fill, Op, Out, Scale, ScaledAdd};

/// The most multiplications in one step: hours of replay, and within the planner's arithmetic.
const MOST_PRODUCTS: f64 = (1u64 << 46) as f64;
/// The share of a tile for temporaries, by default (PopLibs).
pub const AVAILABLE_MEMORY: f64 = 0.6;

choice_param!(Pass {
    "inference_fwd" => InferenceFwd, "training_fwd" => TrainingFwd, "training_bwd" => TrainingBwd,
    "training_wu" => TrainingWu,
});

choice_param!(ConvMethod {
    "amp" => Amp, "slic" => Slic, "horizontal_mac" => HorizontalMac, "vertical_mac" => VerticalMac,
    "outer_product" => OuterProduct,
});

/// Declares a parameter struct as `params!` does, with the keys that steer the planner.
macro_rules! planned_params {
    ($(#[doc = $doc:literal])+ pub struct $name:ident { $($needed:tt)* } optional { $($optional:tt)* }) => {
        $crate::params::params! {
            $(#[doc = $doc])+
            pub struct $name { $($needed)* }
            optional {
                $($optional)*
                /// The type that products are summed in: f32 by default, or f16 for f16 operands.
                partials: ipusim_vertex::DType = ipusim_vertex::DType::F32,
                /// The share of a tile's memory that the plan's temporaries should fit in; 0.6 by
                /// default. It is doubled until some plan fits.
                available_memory: f64 = $crate::conv::request::AVAILABLE_MEMORY,
                /// Which pass of a layer this is: a hint that lets its passes agree on layouts.
                pass: Option<$crate::Pass> = None,
                /// The only kind of vertex that the planner may use. By default it picks.
                method: Option<$crate::ConvMethod> = None,
            }
        }
    };
}

pub(super) use planned_params;

/// The values of the keys that steer the planner.
pub(super) struct Steering {
    pub partials: DType,
    pub available_memory: f64,
    pub pass: Option<Pass>,
    pub method: Option<ConvMethod>,
}

/// A convolution or a matrix product whose operands agree.
pub(super) struct Request {
    pub job: Job,
    out: Out,
    /// The shape of the result, as the user sees it.
    shape: Vec<u64>,
    /// The factor by which the result is added to `out`, if it is.
    update: Option<Scale>,
}

/// As in "`x` (f16 [4, 3, 8, 8])".
pub(super) fn described(graph: &Graph, tensor: &Tensor) -> String {
    match graph.stored_under(tensor)[..] {
        [id] => format!("`{}` ({tensor})", graph.def(id).name),
        _ => tensor.to_string(),
    }
}

/// An error about two operands that names both.
pub(super) fn about(
    graph: &Graph,
    code: Code,
    [a, b]: &[Tensor; 2],
    fault: impl std::fmt::Display,
) -> Diagnostic {
    Diagnostic::new(code, format!("{} and {}: {fault}", described(graph, a), described(graph, b)))
}

/// The one float type of both operands.
pub(super) fn operand_type(graph: &Graph, operands: &[Tensor; 2]) -> Result<DType> {
    let dtype = operands[0].dtype();
    if dtype.is_float() && dtype == operands[1].dtype() {
        return Ok(dtype);
    }
    let error = about(graph, Code::BadType, operands, "both must be f32, or both f16");
    Err(error.with_help("use `cast`").in_key("in"))
}

/// The scale of an update, if there is one.
pub(super) fn update_scale(
    update: bool,
    scale: &Option<Scale>,
    out: &Out,
) -> Result<Option<Scale>> {
    scale.iter().try_for_each(Scale::check)?;
    match (update, scale, out) {
        (true, _, Out::New(_)) => {
            Err(diagnostic!(BadValue, "`update` needs an `out` that exists").in_key("update"))
        }
        (true, ..) => Ok(Some(scale.clone().unwrap_or(Scale::Number(1.0)))),
        (false, Some(_), _) => {
            Err(diagnostic!(BadValue, "`scale` applies only with `update = true`").in_key("scale"))
        }
        (false, None, _) => Ok(None),
    }
}

impl Steering {
    fn options(&self, graph: &mut Graph, dtype: DType) -> Result<Options> {
        let Self { mut partials, available_memory, pass, method } = *self;
        if !partials.is_float() {
            return Err(
                diagnostic!(BadType, "partials are f32 or f16, not {partials}").in_key("partials")
            );
        }
        if !(available_memory > 0.0 && available_memory <= 1.0) {
            let error = diagnostic!(
                BadValue,
                "`available_memory` is above 0 and at most 1, not {available_memory}"
            );
            return Err(error.in_key("available_memory"));
        }
        if partials.size() < dtype.size() {
            graph.warn(
                diagnostic!(
                    AccumulatorIgnored,
                    "f32 operands are summed in f32, not in {partials}"
                )
                .in_key("partials"),
            );
            partials = dtype;
        }
        let memory = (available_memory * graph.machine().bytes_per_tile().0 as f64) as u64;
        Ok(Options { partials, memory, pass, method })
    }
}

impl Request {
    /// `operands` have the internal shapes of `geometry`. The result has the form `external`, but
    /// for the leading dimension of a lone matrix if `rank` says so.
    pub fn new(
        graph: &mut Graph,
        (geometry, operands): (Geometry, [Tensor; 2]),
        steering: Steering,
        (out, external, rank): (&Out, External, usize),
        update: Option<Scale>,
    ) -> Result<Self> {
        let internal = &geometry.shapes()[2];
        checked_len(internal).map_err(|error| error.in_key("out"))?;
        let shape = external.shape(internal);
        let shape = shape[shape.len() - rank..].to_vec();
        if geometry.dense_products() > MOST_PRODUCTS {
            return Err(
                diagnostic!(Limit, "the step has more than 2^46 multiplications").in_key("in")
            );
        }
        out.checked(geometry.dtype, &shape).map_err(|error| error.in_key("out"))?;
        let options = steering.options(graph, geometry.dtype)?;
        let name = if out.existing().is_some() { graph.label("result") } else { out.name(graph) };
        Ok(Self {
            job: Job { geometry, options, operands, name, external },
            out: out.clone(),
            shape,
            update,
        })
    }

    /// Adds all its steps.
    pub fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        if self.job.geometry.is_zero() {
            return self.deliver(graph, None);
        }
        let tiles = tiles_for(graph, [&self.job.geometry]);
        let result = lower(graph, &[(self.job.clone(), tiles)])?.pop();
        self.deliver(graph, result)
    }

    /// Hands over a result in its internal shape, or zeros.
    pub fn deliver(&self, graph: &mut Graph, result: Option<Tensor>) -> Result<Tensor> {
        let Job { geometry, external, .. } = &self.job;
        let out = self.out.checked(geometry.dtype, &self.shape)?;
        let Some(mut result) = result else {
            let zeros = Fill::new(0.0)
                .out(self.out.clone())
                .dtype(geometry.dtype)
                .shape(self.shape.clone());
            return out.filter(|_| self.update.is_some()).map_or_else(|| zeros.build(graph), Ok);
        };
        let outside = |result: &Tensor| external.external(result)?.reshape(&self.shape);
        let Some(out) = out else { return outside(&result) };
        if !graph.is_mapped(&out) {
            graph.offer_layout(&out, &graph.layout_of(&outside(&result)?));
        }
        let inside =
            external.internal(&out.reshape(&external.shape(result.shape()))?, geometry.groups)?;
        if let Some(wanted) = innermost(graph, &inside) {
            let (mut set, tiles) =
                (graph.new_compute_set("regroup_result"), tile_list(tiles_for(graph, [geometry])));
            result = regrouped(graph, &mut set, &result, wanted, Venue::Spread(&tiles))?;
            graph.execute(set)?;
        }
        let result = outside(&result)?;
        match &self.update {
            Some(scale) => graph.named("update", |graph| {
                ScaledAdd::new([out.clone(), result]).out(out).scale(scale.clone()).build(graph)
            }),
            None => graph.named("deliver", |graph| graph.copy(&result, &out)).map(|()| out),
        }
    }
}

/// The tiles of one chip, since the links between chips are far slower than the exchange; or of as
/// many chips as it takes for the operands and results to fill at most half their memory.
pub(super) fn tiles_for<'a>(
    graph: &Graph,
    geometries: impl IntoIterator<Item = &'a Geometry>,
) -> Range<u32> {
    let bytes = geometries.into_iter().map(|geometry| {
        let len = |shape: &Vec<u64>| shape.iter().map(|&size| size as f64).product::<f64>();
        (geometry.shapes().iter().map(len).sum::<f64>() * geometry.dtype.size() as f64) as u64
    });
    let (chip, tile_bytes) =
        (u64::from(graph.machine().tiles_per_ipu()), graph.machine().bytes_per_tile().0);
    let chips = bytes.fold(0, u64::saturating_add).div_ceil((chip * tile_bytes).div_ceil(2));
    0..chips.max(1).saturating_mul(chip).min(graph.num_tiles().into()) as u32
}

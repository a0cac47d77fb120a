//! What every convolution and matrix product goes through: checks, lowering, and delivery to `out`.

use std::ops::Range;

use ipusim_diagnostic::{Code, Diagnostic, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Recipe, Tensor};
use ipusim_machine::Bytes;
use ipusim_region::checked_len;
use ipusim_vertex::DType;

use super::geometry::Geometry;
use super::lower::{Job, Planned, lower, tile_list};
use super::plan::{ConvMethod, Options, Pass};
use super::shapes::External;
use crate::operands::memory_share;
use crate::params::choice_param;
use crate::regroup::{Grouping, TileChoice, regrouped_as};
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
                /// The type that products are summed in: f32 by default, or f16 for f16 operands. For 8-bit floats it is always f16.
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

/// The one float type of both operands. The two 8-bit floats count as one.
pub(super) fn operand_type(graph: &Graph, operands: &[Tensor; 2]) -> Result<DType> {
    let [dtype, other] = operands.each_ref().map(Tensor::dtype);
    if dtype.is_float() && dtype == other {
        return Ok(dtype);
    }
    if !(dtype.is_f8() && other.is_f8()) {
        let fault = match dtype.is_f8() || other.is_f8() {
            true => "if one is an 8-bit float, both must be",
            false => "both must be f32, or both f16",
        };
        return Err(about(graph, Code::BadType, operands, fault)
            .with_help("use `cast`")
            .in_key("in"));
    }
    if graph.machine().amp_units_f8_f16() == 0 {
        let fault =
            format!("the machine `{}` cannot multiply 8-bit floats", graph.machine().name());
        let error = about(graph, Code::Unsupported, operands, fault);
        return Err(error.with_help("the machine `c600` can; or `cast` them to f16").in_key("in"));
    }
    Ok(DType::F8_143)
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
    fn options(&self, graph: &mut Graph, geometry: &Geometry) -> Result<Options> {
        let dtype = geometry.dtype;
        let Self { mut partials, available_memory, pass, method } = *self;
        if !partials.is_float() {
            return Err(
                diagnostic!(BadType, "partials are f32 or f16, not {partials}").in_key("partials")
            );
        }
        let allowed = memory_share(graph, available_memory)?;
        if dtype.is_f8() {
            partials = DType::F16;
        } else if partials.size() < dtype.size() {
            graph.warn(
                diagnostic!(
                    AccumulatorIgnored,
                    "f32 operands are summed in f32, not in {partials}"
                )
                .in_key("partials"),
            );
            partials = dtype;
        }
        // Temporaries cannot have what the operands and the result take, however they are spread.
        let (machine, tiles) = (graph.machine(), tiles_for(graph, [geometry]).len() as u64);
        let taken = machine.runtime_bytes() + Bytes(bytes_of(geometry) / tiles);
        let free = (machine.bytes_per_tile() - taken).0;
        let memory = if free > 0 { allowed.min(free) } else { allowed };
        let is_lowered = memory < (available_memory * machine.bytes_per_tile().0 as f64) as u64;
        // Joint plans have no vertices for 8-bit floats.
        let pass = pass.filter(|_| !(dtype.is_f8() && geometry.axes.is_empty()));
        Ok(Options { partials, memory, is_lowered, pass, method })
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
        out.checked(geometry.result_type(), &shape).map_err(|error| error.in_key("out"))?;
        let options = steering.options(graph, &geometry)?;
        let name = if out.existing().is_some() { graph.label("result") } else { out.name(graph) };
        let formats = operands.each_ref().map(|operand| (operand.dtype(), operand.scale()));
        let operands = operands.map(|operand| operand.unformatted());
        Ok(Self {
            job: Job { geometry, options, operands, formats, name, external },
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
        let planned = Planned::new(graph, &self.job, tiles)?;
        let result = lower(graph, &[planned])?.pop();
        self.deliver(graph, result)
    }

    /// Copies the scale of its update now, if writing `out` would change it.
    pub fn keep_scale_from(&mut self, graph: &mut Graph, out: &Tensor) -> Result<()> {
        self.update = self.update.take().map(|scale| scale.apart_from(graph, out)).transpose()?;
        Ok(())
    }

    /// Hands over a result in its internal shape, or zeros.
    pub fn deliver(&self, graph: &mut Graph, result: Option<Tensor>) -> Result<Tensor> {
        let Job { geometry, external, .. } = &self.job;
        let out = self.out.checked(geometry.result_type(), &self.shape)?;
        let Some(mut result) = result else {
            let zeros = Fill::new(0.0)
                .out(self.out.clone())
                .dtype(geometry.result_type())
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
        if let Some(runs) = Grouping::of(graph, &inside).zip(Grouping::of(graph, &result)) {
            let (mut set, tiles) =
                (Recipe::new("regroup_result"), tile_list(tiles_for(graph, [geometry])));
            result =
                regrouped_as(graph, &mut set, &result, runs.into(), TileChoice::Spread(&tiles))?;
            graph.execute_recipe(set)?;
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

/// The bytes of the operands and the result.
fn bytes_of(geometry: &Geometry) -> u64 {
    let len = |shape: &Vec<u64>| shape.iter().map(|&size| size as f64).product::<f64>();
    let [input, weights, output] = geometry.shapes().each_ref().map(len);
    ((input + weights) * geometry.dtype.size() as f64
        + output * geometry.result_type().size() as f64) as u64
}

/// The tiles for the operands and results of these.
pub(super) fn tiles_for<'a>(
    graph: &Graph,
    geometries: impl IntoIterator<Item = &'a Geometry>,
) -> Range<u32> {
    graph.tiles_holding(geometries.into_iter().map(bytes_of).fold(0, u64::saturating_add)).range()
}

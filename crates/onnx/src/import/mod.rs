//! Spells each ONNX node in the primitives of `net`.

mod activations;
mod attention;
mod body;
mod call;
mod constants;
mod control;
mod einsum;
mod elementwise;
mod indexing;
mod losses;
mod norms;
mod power;
mod products;
mod projections;
mod quantised;
mod random;
mod recurrent;
mod reductions;
mod refusals;
mod resize;
mod sampling;
mod selections;
mod sequences;
mod shapes;
mod signals;
mod split;
mod table;
mod trained;
mod windows;

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use rustc_hash::FxHashSet;

use crate::inputs::{Inputs, tensor_type};
use crate::model::{Model, about};
use crate::net::{Net, Op, Role, Value};
use crate::proto::ValueInfoProto;
use crate::source::HostValues;
use crate::types::Type;
use crate::{Options, listed};
use body::{Context, Lower, Values};
pub use refusals::{check_ops, with_nodes};
pub use split::Batch;
use split::{Split, Whole};

/// An output, an input or a weight.
#[derive(Clone)]
pub struct Named<'n> {
    pub name: String,
    pub value: Value<'n>,
    /// Where the batch is, if each micro-batch has its own part of it.
    pub batch: Option<Batch>,
}

/// A model in primitives.
pub struct Spelt<'n> {
    pub outputs: Vec<Named<'n>>,
    /// The inputs, and then the weights.
    pub variables: Vec<Named<'n>>,
    /// For each of the model's nodes, the id of the first primitive that is made for it.
    pub starts: Vec<usize>,
    pub warning: Option<Diagnostic>,
}

/// If the net splits its batch, this is the model for one micro-batch.
pub fn import<'n>(
    model: &Model,
    inputs: &Inputs,
    net: &'n Net<'n>,
    options: &Options,
) -> Result<Spelt<'n>> {
    let importer =
        Importer { model, inputs, net, options, trained: trained::choose(model, options)? };
    let ways = options.spread.ways();
    if ways == 1 {
        let mut spelt = importer.spell(1, &mut |call| call.lower())?;
        let all = spelt.outputs.iter_mut().chain(&mut spelt.variables);
        all.for_each(|named| named.batch = named.value.varies.then_some(Batch::along(0)));
        return Ok(spelt);
    }
    let mut wholes = Vec::new();
    let whole = importer.spell(1, &mut |call| Whole::lower(call, &mut wholes))?;
    let batches = inputs.variables.iter().filter_map(|x| Some((&*x.name, Batch::along(x.batch?))));
    let mut split = Split::new(ways, wholes, batches.collect());
    let mut spelt = importer.spell(ways, &mut |call| split.lower(call))?;
    for named in spelt.outputs.iter_mut().chain(&mut spelt.variables) {
        named.batch = split.batches.get(&*named.name).copied();
    }
    for (own, all) in spelt.outputs.iter_mut().zip(whole.outputs) {
        split.check_output(&own.name)?;
        if all.value.is_known {
            (own.value, own.batch) = (all.value, None);
        } else if own.value.varies && own.batch.is_none() {
            // Random numbers and loops are worked out for each micro-batch, whatever they read.
            own.value = split
                .mean(own.value)
                .map_err(|x| about(format_args!("the output `{}`", own.name), x))?;
        }
    }
    spelt.variables.append(&mut split.fed);
    spelt.warning = (!split.normalised_apart.is_empty()).then(|| {
        let nodes = listed(split.normalised_apart);
        diagnostic!(SplitStatistics, "each micro-batch has statistics of its own in {nodes}")
            .with_note(
                "so the results differ from those of the whole batch, as they do on the device",
            )
    });
    Ok(spelt)
}

struct Importer<'m, 'n> {
    model: &'m Model,
    inputs: &'m Inputs,
    net: &'n Net<'n>,
    options: &'m Options,
    /// The weights that get a gradient, if their types allow one.
    trained: FxHashSet<&'m str>,
}

impl<'m, 'n> Importer<'m, 'n> {
    /// For one of so many equal parts of the batch.
    fn spell(&self, ways: u64, lower: Lower<'_, 'm, 'n>) -> Result<Spelt<'n>> {
        let &Self { model, net, options, .. } = self;
        let (mut values, mut variables) = (Values::default(), Vec::new());
        self.add_inputs(ways, &mut values, &mut variables)?;
        self.add_weights(&mut values, &mut variables);

        let (opset, joins_projections, mut starts) = (model.opset, !options.unfused, Vec::new());
        let context = Context {
            net,
            model,
            opset,
            joins_projections,
            outer: None,
            depth: 0,
            attributes: None,
        };
        let results = context.import(&model.graph, values, &mut |call| {
            starts.push(net.nodes().len());
            lower(call)
        })?;
        let mut seen = FxHashSet::default();
        let outputs = model.graph.outputs.iter().zip(results).filter(|x| seen.insert(&x.0.name));
        let outputs = outputs.map(|(output, value)| {
            let name = output.name.clone();
            check_output(output, value)
                .map_err(|x| about(format_args!("the output `{name}`"), x))?;
            Ok(Named { name, value, batch: None })
        });
        Ok(Spelt { outputs: outputs.collect::<Result<_>>()?, variables, starts, warning: None })
    }

    fn add_inputs(
        &self,
        ways: u64,
        values: &mut Values<'m, 'n>,
        all: &mut Vec<Named<'n>>,
    ) -> Result<()> {
        let &Self { net, options, inputs, .. } = self;
        for input in &inputs.variables {
            let (name, mut shape) = (&input.name, input.shape.clone());
            net.set_label(format!("cast({name})"));
            let is_cast = input.ty == Type::F32 && net.half && !options.host_casts();
            let outside = if is_cast { Type::Single } else { input.ty };
            input.batch.into_iter().for_each(|dim| shape[dim] /= ways);
            let role = Role {
                needs_grad: options.has_grad(),
                varies: options.is_pipeline() && input.batch.is_some(),
            };
            let value = net.variable(
                (name, Op::Input(inputs.given.get(name).cloned())),
                outside,
                &shape,
                role,
            );
            let value = value.map_err(|error| about(format_args!("the input `{name}`"), error))?;
            all.push(Named { name: name.clone(), value, batch: None });
            values.insert(name, Ok(value.cast(input.ty)?));
        }
        Ok(())
    }

    fn add_weights(&self, values: &mut Values<'m, 'n>, all: &mut Vec<Named<'n>>) {
        for (name, stored) in &self.model.graph.weights {
            if values.contains_key(&**name) {
                // It is only the default of an input that was given another shape.
                continue;
            }
            let role = Role { needs_grad: self.trained.contains(&**name), varies: false };
            let weight = stored.clone().and_then(|stored| {
                let given = self.inputs.given.get(name).cloned();
                let source = given.unwrap_or_else(|| HostValues::stored(stored.clone()));
                match source.shape()? {
                    shape if shape == stored.shape => {
                        self.net.variable((name, Op::Weight(source)), stored.ty, &shape, role)
                    }
                    given => Err(diagnostic!(
                        BadShape,
                        "it has the shape {:?}, but the values given for it have {given:?}",
                        stored.shape
                    )),
                }
            });
            all.extend(weight.iter().map(|&value| Named {
                name: name.clone(),
                value,
                batch: None,
            }));
            values.insert(
                name,
                weight.map_err(|x| about(format_args!("the initializer `{name}`"), x)),
            );
        }
    }
}

/// Declared shapes are often stale, so only the type is held to.
fn check_output(declared: &ValueInfoProto, value: Value) -> Result<()> {
    let code = tensor_type(declared)?.map(|tensor| tensor.elem_type).filter(|&code| code != 0);
    value.tensor()?.dtype()?;
    match code.map(|code| Type::from_code(code.into())).transpose()? {
        Some(ty) if ty != value.ty => {
            Err(diagnostic!(BadType, "it is declared to be {ty}, but it is {}", value.ty))
        }
        _ => Ok(()),
    }
}

//! Matches the caller's values with the model's inputs, and binds the symbolic dimensions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ipusim_diagnostic::{
    Diagnostic, Diagnostics, Knob, Result, Severity, diagnostic, unknown_name,
};
use ipusim_file::{Attached, Input};
use ipusim_graph::Graph;
use ipusim_graph::internal::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::mapped::Mapped;
use crate::model::{Model, about};
use crate::options::Given;
use crate::proto::{TensorProto, TensorTypeProto, ValueInfoProto};
use crate::source::{HostValues, Values};
use crate::stored::Stored;
use crate::types::Type;
use crate::{Options, listed};

pub struct Inputs {
    /// The model's inputs that no initializer stands for. An input whose values have another shape
    /// than its initializer is among them.
    pub variables: Vec<Variable>,
    /// The size of the dimension that is named as the batch, or else of the inputs' leading one.
    pub samples: u64,
    /// The caller's values, for those and for weights.
    pub given: FxHashMap<String, HostValues>,
    pub dims: Vec<(String, u64)>,
}

pub struct Variable {
    pub name: String,
    pub ty: Type,
    pub shape: Vec<u64>,
    /// Its dimension of samples, if it has one.
    pub batch: Option<usize>,
}

/// An input as the model declares it.
struct Declared<'m> {
    name: &'m str,
    ty: Type,
    /// Even the rank may be left open.
    shape: Option<Vec<Dim>>,
}

enum Dim {
    Fixed(u64),
    Symbol(String),
}

impl Inputs {
    /// Any warning goes to `graph`.
    pub fn bind(model: &Model, options: &Options, graph: &mut Graph) -> Result<Self, Diagnostics> {
        let weights =
            FxHashMap::from_iter(model.graph.weights.iter().map(|(name, x)| (&**name, x)));
        let open = model.graph.inputs.iter().filter(|input| !weights.contains_key(&*input.name));
        let mut declared =
            open.map(|input| Declared::new(input, &options.dims)).collect::<Result<Vec<_>>>()?;
        let inputs = Vec::from_iter(declared.iter().map(|input| input.name));
        let idle = model.idle_inputs.iter().map(|name| &**name);
        let all = weights.keys().copied().chain(inputs.clone()).chain(idle).collect();
        let names = Names { all, inputs };

        let mut given = FxHashMap::default();
        for one in &options.inputs {
            match one {
                Given::Array(name, array) => {
                    given.insert(names.check(name)?, HostValues::new(Values::Array(array.clone())));
                }
                Given::File(Input { name: Some(name), .. }) if model.idle_inputs.contains(name) => {
                }
                Given::File(input) => given.extend(names.read(input, &options.attached, graph)?),
            }
        }
        for input in &model.graph.inputs {
            if let (Some(Ok(default)), Some(values)) =
                (weights.get(&*input.name), given.get(&input.name))
                && values.shape()? != default.shape
            {
                declared.push(Declared::new(input, &options.dims)?);
            }
        }
        let dims = bind_dims(&declared, &given, &options.dims)?;
        let sizes = FxHashMap::from_iter(dims.iter().map(|(name, size)| (&**name, *size)));
        let shapes = declared.iter().map(|input| input.resolve(&sizes, given.get(input.name)));
        let shapes = shapes.collect::<Result<Vec<_>>>()?;
        let is_batch =
            |name: &str| ["batch", "batch_size", "N"].iter().any(|x| x.eq_ignore_ascii_case(name));
        let named = dims.iter().find(|(name, _)| is_batch(name));
        let leading = || shapes.iter().find_map(|shape| shape.first().copied());
        let samples = named.map(|&(_, size)| size).or_else(leading).unwrap_or(1);
        let variables = declared.iter().zip(shapes).map(|(input, shape)| {
            let own = input.symbols().find(|x| named.is_some_and(|(name, _)| name == x.1));
            // Beside a named batch, a fixed size that equals it does so by chance.
            let may_lead = named.is_none() || input.symbols().any(|(place, _)| place == 0);
            let leads = may_lead && shape.first() == Some(&samples);
            let batch = own.map(|(place, _)| place).or(leads.then_some(0));
            Variable { name: input.name.to_owned(), ty: input.ty, shape, batch }
        });
        Ok(Self { variables: variables.collect(), samples, given, dims })
    }

    /// Once the values have been read, warns of those that were past their type's range.
    pub fn warn_of_overflows(&self, graph: &mut Graph) {
        let found = self.given.iter().filter_map(|(name, x)| Some((name, x.overflow()?)));
        for (name, overflow) in BTreeMap::from_iter(found) {
            graph.warn(overflow.warning(format_args!("the input `{name}`")));
        }
    }
}

impl Model {
    /// The symbolic dimensions of its inputs.
    pub fn dimensions(&self) -> Vec<String> {
        let inputs =
            Vec::from_iter(self.graph.inputs.iter().flat_map(|input| Declared::new(input, &[])));
        inputs.iter().flat_map(Declared::symbols).map(|(_, symbol)| symbol.to_owned()).collect()
    }
}

/// The tensor type of an input or an output, if it says what it is.
pub fn tensor_type(info: &ValueInfoProto) -> Result<Option<&TensorTypeProto>> {
    let not_a_tensor = || {
        diagnostic!(Unsupported, "sequences, maps, optionals and sparse tensors are not supported")
    };
    info.r#type.as_ref().map(|ty| ty.tensor_type.as_ref().ok_or_else(not_a_tensor)).transpose()
}

/// Whether an input has a type that the device has.
pub fn is_supported(input: &ValueInfoProto) -> bool {
    Declared::new(input, &[]).is_ok()
}

impl<'m> Declared<'m> {
    /// A dimension with no name of its own is called after its input and its place, as in `x.0`.
    /// A name that only means "any size" is none, unless the caller has `set` it.
    fn new(info: &'m ValueInfoProto, set: &[(String, u64)]) -> Result<Self> {
        let name = &info.name;
        let blame = |error| about(format_args!("the input `{name}`"), error);
        let tensor = tensor_type(info).map_err(blame)?;
        let ty = Type::from_code(tensor.map_or(0, |x| x.elem_type.into())).map_err(blame)?;
        let is_name = |symbol: &str| {
            let means_any =
                matches!(symbol, "" | "?" | "None") || symbol.parse().is_ok_and(i64::is_negative);
            !means_any || set.iter().any(|(own, _)| own == symbol)
        };
        let shape = tensor.and_then(|tensor| tensor.shape.as_ref()).map(|shape| {
            let dims = shape.dim.iter().enumerate().map(|(place, dim)| {
                match (dim.dim_value, dim.dim_param.as_deref()) {
                    (Some(size @ 0..), _) => Dim::Fixed(size as u64),
                    (_, Some(symbol)) if is_name(symbol) => Dim::Symbol(symbol.to_owned()),
                    _ => Dim::Symbol(format!("{name}.{place}")),
                }
            });
            dims.collect()
        });
        Ok(Self { name, ty, shape })
    }

    fn symbols(&self) -> impl Iterator<Item = (usize, &str)> {
        self.shape.iter().flatten().enumerate().filter_map(|(place, dim)| match dim {
            Dim::Symbol(symbol) => Some((place, &**symbol)),
            Dim::Fixed(_) => None,
        })
    }

    /// Its shape, which must be that of its `values`.
    fn resolve(
        &self,
        sizes: &FxHashMap<&str, u64>,
        values: Option<&HostValues>,
    ) -> Result<Vec<u64>> {
        let (name, given) = (self.name, values.map(HostValues::shape).transpose()?);
        let Some(dims) = &self.shape else {
            return given.ok_or_else(|| {
                diagnostic!(BadValue, "the model gives the input `{name}` no shape")
                    .advising([Knob::input(name)], |[input]| {
                        format!("give it values, with {input}")
                    })
            });
        };
        let shape = Vec::from_iter(dims.iter().map(|dim| match dim {
            Dim::Fixed(size) => *size,
            Dim::Symbol(symbol) => sizes[&**symbol],
        }));
        match given {
            Some(given) if given != shape => {
                let bound =
                    self.symbols().map(|(_, symbol)| format!("{symbol} is {}", sizes[symbol]));
                let mut error = self.misfit(&given);
                error.notes.extend(bound);
                Err(error)
            }
            _ => Ok(shape),
        }
    }

    fn misfit(&self, given: &[u64]) -> Diagnostic {
        let dims = self.shape.iter().flatten().map(|dim| match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Symbol(symbol) => symbol.clone(),
        });
        let (name, dims) = (self.name, Vec::from_iter(dims).join(", "));
        diagnostic!(
            BadShape,
            "the input `{name}` has the shape [{dims}], but its values have {given:?}"
        )
    }
}

/// Each symbol's size, in the order in which the inputs use them.
fn bind_dims(
    inputs: &[Declared],
    given: &FxHashMap<String, HostValues>,
    set: &[(String, u64)],
) -> Result<Vec<(String, u64)>> {
    let mut seen = FxHashSet::default();
    let symbols = inputs.iter().flat_map(Declared::symbols).map(|(_, symbol)| symbol);
    let symbols = Vec::from_iter(symbols.filter(|&symbol| seen.insert(symbol)));
    if let Some((name, _)) = set.iter().find(|(name, _)| !seen.contains(&**name)) {
        return Err(unknown_name("symbolic dimension", name, symbols));
    }
    let mut sizes = FxHashMap::from_iter(set.iter().map(|(name, size)| (&**name, *size)));
    for (input, values) in inputs.iter().filter_map(|input| Some((input, given.get(input.name)?))) {
        let shape = values.shape()?;
        if input.shape.as_ref().is_some_and(|dims| dims.len() != shape.len()) {
            return Err(input.misfit(&shape));
        }
        for (place, symbol) in input.symbols() {
            sizes.entry(symbol).or_insert(shape[place]);
        }
    }
    let unbound = Vec::from_iter(symbols.iter().copied().filter(|name| !sizes.contains_key(name)));
    if let [first, others @ ..] = &unbound[..] {
        let plural = if others.is_empty() { "" } else { "s" };
        let names = listed(unbound.iter().copied());
        let lacking = inputs.iter().filter(|x| x.symbols().any(|(_, x)| !sizes.contains_key(x)));
        let lacking = listed(lacking.map(|input| input.name));
        return Err(diagnostic!(
            BadValue,
            "no size is given for the symbolic dimension{plural} {names}"
        )
        .advising(
            [Knob::Param(first.to_string(), Some("SIZE".into())), Knob::Inputs],
            |[param, inputs]| format!("add {param}, or give {lacking} values with {inputs}"),
        ));
    }
    Ok(symbols.into_iter().map(|symbol| (symbol.to_owned(), sizes[symbol])).collect())
}

/// What can be given values.
struct Names<'m> {
    inputs: Vec<&'m str>,
    /// The weights too.
    all: FxHashSet<&'m str>,
}

impl Names<'_> {
    fn check(&self, name: &str) -> Result<String> {
        if !self.all.contains(name) {
            return Err(unknown_name("input", name, self.inputs.iter().copied()));
        }
        Ok(name.to_owned())
    }

    /// The values in one file, by the names that they are for.
    fn read(
        &self,
        input: &Input,
        attached: &Attached,
        graph: &mut Graph,
    ) -> Result<Vec<(String, HostValues)>> {
        let path = input.path.display();
        let blame = |error| about(format_args!("`{path}`"), error);
        let name = input.name.as_deref().map(|name| self.check(name)).transpose()?;
        let nameless = || {
            let example = self.inputs.first().unwrap_or(&"NAME");
            diagnostic!(BadValue, "`{path}` holds one array with no name")
                .advising([Knob::Input(example.to_string(), Some(path.to_string()))], |[input]| {
                    format!("name its input, as in {input}")
                })
        };
        if input.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pb")) {
            let file = Mapped::open(&input.path)?;
            let proto = file.parse("an ONNX tensor", |proto: &TensorProto| proto.data_type != 0)?;
            let name = match name {
                Some(name) => name,
                None if proto.name.is_empty() => return Err(nameless()),
                None => self.check(&proto.name).map_err(blame)?,
            };
            return Ok(vec![(name, HostValues::stored(Stored::new(proto, &file).map_err(blame)?))]);
        }

        let file = Rc::new(RefCell::new(attached.open(&input.path)?));
        let (contents, source) =
            (file.borrow(), |at| HostValues::new(Values::File(file.clone(), at)));
        if let Some(name) = name {
            let place = contents.pick(&name)?;
            return Ok(vec![(name, source(place))]);
        }
        let arrays = contents.names().ok_or_else(nameless)?.iter().enumerate();
        let (used, unused): (Vec<_>, Vec<_>) = arrays.partition(|x| self.all.contains(&**x.1));
        if let Some((_, name)) = unused.first() {
            if used.is_empty() {
                self.check(name).map_err(blame)?;
            }
            let names = listed(unused.iter().map(|(_, name)| &***name));
            let mut warning =
                diagnostic!(UnknownName, "`{path}` holds arrays that name no input: {names}");
            warning.severity = Severity::Warning;
            graph.warn(warning);
        }
        Ok(used.into_iter().map(|(place, name)| (name.clone(), source(place))).collect())
    }
}

//! One node's inputs and attributes. An attribute that nothing asks for is an error.

use std::cell::Cell;

use ipusim_diagnostic::{Diagnostic, Result, diagnostic};

use super::body::Context;
use super::table;
use crate::listed;
use crate::model::{Attribute, Body, Function, Node};
use crate::net::{Net, Op, Value};
use crate::stored::Stored;
use crate::types::Type;

/// The most numbers in an input that gives a shape, axes or the like.
const MOST_LISTED: u64 = 1 << 20;

pub struct Call<'m, 'n> {
    pub net: &'n Net<'n>,
    pub opset: i64,
    /// Whether its first input is the result of a `Conv` that nothing else reads.
    pub follows_conv: bool,
    pub context: Context<'m, 'n>,
    /// The node's, after those of the nodes that it is inside.
    pub label: String,
    /// What its bodies read from outside themselves.
    pub captured: Vec<(&'m str, Value<'n>)>,
    /// Whether its first input is one micro-batch of several.
    pub is_split: bool,
    pub node: &'m Node,
    pub args: Vec<Option<Value<'n>>>,
    attributes: Vec<(&'m str, &'m Attribute)>,
    was_read: Vec<Cell<bool>>,
}

impl<'m, 'n> Call<'m, 'n> {
    pub fn new(context: Context<'m, 'n>, node: &'m Node, args: Vec<Option<Value<'n>>>) -> Self {
        let attributes =
            node.attributes.iter().filter_map(|(name, own)| match (own, context.attributes) {
                // One that the function was not given is left out.
                (Attribute::Reference(to), Some(given)) => {
                    Some((&**name, given.iter().find(|x| x.0 == to)?.1))
                }
                _ => Some((&**name, own)),
            });
        let attributes = Vec::from_iter(attributes);
        Self {
            net: context.net,
            opset: context.opset,
            follows_conv: false,
            is_split: false,
            context,
            label: context
                .outer
                .map_or_else(|| node.label.clone(), |outer| format!("{outer}/{}", node.label)),
            captured: Vec::new(),
            node,
            args,
            was_read: vec![Cell::new(false); attributes.len()],
            attributes,
        }
    }

    /// A value for each of the node's outputs, and perhaps more.
    pub fn lower(&self) -> Result<Vec<Value<'n>>> {
        let results = match self.context.model.functions.get(&self.node.op) {
            Some(function) => self.expand(function.as_ref().map_err(Clone::clone)?)?,
            None => self.spell()?,
        };
        let attributes = self.attributes.iter().zip(&self.was_read);
        let unread = Vec::from_iter(attributes.filter(|x| !x.1.get()).map(|((name, _), _)| *name));
        match unread.len() {
            0 => {}
            1 => {
                return Err(diagnostic!(
                    Unsupported,
                    "the attribute {} is not supported",
                    listed(unread)
                ));
            }
            _ => {
                return Err(diagnostic!(
                    Unsupported,
                    "the attributes {} are not supported",
                    listed(unread)
                ));
            }
        }
        match self.node.outputs.iter().skip(results.len()).find(|name| !name.is_empty()) {
            Some(name) => Err(diagnostic!(Unsupported, "its output `{name}` is not supported")),
            None => Ok(results),
        }
    }

    /// The outputs of one of the model's own functions.
    fn expand(&self, function: &'m Function) -> Result<Vec<Value<'n>>> {
        self.check_inputs(function.body.inputs.len())?;
        let attributes =
            Vec::from_iter(function.attributes.iter().filter_map(|(name, default)| {
                Some((&**name, self.attribute(name).or(default.as_ref())?))
            }));
        let inputs = (0..function.body.inputs.len())
            .map(|at| self.optional(at).map_or_else(|| self.net.nothing(), Ok));
        let opset = function.opset.unwrap_or(self.opset);
        let context = Context { opset, attributes: Some(&attributes), ..self.context };
        context.call((&self.label, &function.body), &inputs.collect::<Result<Vec<_>>>()?, &[])
    }

    fn check_inputs(&self, most: usize) -> Result<()> {
        let given = self.args.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        if given > most {
            return Err(diagnostic!(BadValue, "it has {given} inputs, but takes at most {most}"));
        }
        Ok(())
    }

    fn spell(&self) -> Result<Vec<Value<'n>>> {
        let entry = table::find(&self.node.op).expect("the ops were checked");
        self.check_inputs(entry.most_inputs)?;
        if !entry.takes_sequences {
            (0..self.args.len())
                .filter_map(|at| self.optional(at))
                .try_for_each(|x| x.tensor().map(drop))?;
        }
        // A hint to opset 1's allocator, with no bearing on the result.
        if self.opset < 6 {
            self.pass_over("consumed_inputs");
        }
        match entry.lower {
            table::Lower::One(lower) => Ok(vec![lower(self)?]),
            table::Lower::Many(lower) => lower(self),
        }
    }

    /// The outputs of one of its bodies.
    pub fn run(&self, body: &'m Body, inputs: &[Value<'n>]) -> Result<Vec<Value<'n>>> {
        self.context.call((&self.label, body), inputs, &self.captured)
    }

    /// Whether all that it and its bodies read is constant.
    pub fn is_constant(&self) -> bool {
        self.args.iter().flatten().chain(self.captured.iter().map(|x| &x.1)).all(|x| x.is_known)
    }

    pub fn input(&self, index: usize) -> Result<Value<'n>> {
        self.item(index)?.tensor()
    }

    /// The inputs from `first` on, which may be sequences or empty optionals.
    pub fn items_from(&self, first: usize) -> Result<Vec<Value<'n>>> {
        (first..self.args.len())
            .map(|index| self.args[index].map_or_else(|| self.item(index), Ok))
            .collect()
    }

    /// An input that may be a sequence.
    pub fn item(&self, index: usize) -> Result<Value<'n>> {
        let missing = || diagnostic!(BadValue, "its input number {} is missing", index + 1);
        self.optional(index).ok_or_else(missing)
    }

    pub fn optional(&self, index: usize) -> Option<Value<'n>> {
        self.args.get(index).copied().flatten().filter(|x| !matches!(x.op, Op::Nothing))
    }

    /// All the inputs, of which there is at least one.
    pub fn inputs(&self) -> Result<Vec<Value<'n>>> {
        (0..self.args.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn wants_output(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    fn attribute(&self, name: &str) -> Option<&'m Attribute> {
        let place = self.attributes.iter().position(|&(own, _)| own == name)?;
        self.was_read[place].set(true);
        Some(self.attributes[place].1)
    }

    /// Accepts an attribute that has no bearing on the result.
    pub fn pass_over(&self, name: &str) {
        self.attribute(name);
    }

    /// An attribute, if `pick` finds it to be of the `kind` that it must be.
    fn typed<T>(
        &self,
        name: &str,
        kind: &str,
        pick: impl Fn(&'m Attribute) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || diagnostic!(BadType, "the attribute `{name}` must be {kind}");
        self.attribute(name).map(|attribute| pick(attribute).ok_or_else(wrong)).transpose()
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "an integer", |x| if let Attribute::Int(x) = x { Some(*x) } else { None })
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub fn float(&self, name: &str) -> Result<Option<f64>> {
        self.typed(name, "a float", |x| {
            if let Attribute::Float(x) = x { Some((*x).into()) } else { None }
        })
    }

    /// The default is rounded to f32, as it would be in a file.
    pub fn float_or(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default.into()))
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'m [f32]>> {
        self.typed(
            name,
            "floats",
            |x| if let Attribute::Floats(x) = x { Some(&x[..]) } else { None },
        )
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        self.typed(name, "integers", |x| {
            if let Attribute::Ints(x) = x { Some(x.clone()) } else { None }
        })
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Stored>> {
        let pick =
            |x: &Attribute| if let Attribute::Tensor(x) = x { Some(x.clone()) } else { None };
        self.typed(name, "a tensor", pick)?.transpose()
    }

    pub fn body(&self, name: &str) -> Result<&'m Body> {
        self.optional_body(name)?.ok_or_else(|| missing(name))
    }

    pub fn optional_body(&self, name: &str) -> Result<Option<&'m Body>> {
        let pick = |x: &'m Attribute| if let Attribute::Graph(x) = x { Some(x) } else { None };
        self.typed(name, "a graph", pick)
    }

    pub fn text(&self, name: &str) -> Result<Option<&'m str>> {
        self.typed(name, "a string", |x| if let Attribute::Text(x) = x { Some(&**x) } else { None })
    }

    pub fn texts(&self, name: &str) -> Result<Option<&'m [String]>> {
        self.typed(
            name,
            "strings",
            |x| if let Attribute::Texts(x) = x { Some(&x[..]) } else { None },
        )
    }

    /// The type that an attribute has the code of. 0 is none.
    pub fn element_type(&self, name: &str) -> Result<Option<Type>> {
        self.int(name)?.filter(|&code| code != 0).map(Type::from_code).transpose()
    }

    /// What an attribute's word stands for. The first of `choices` is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.text(name)?.filter(|word| !word.is_empty());
        let Some(word) = word else { return Ok(choices[0].1) };
        let found = choices.iter().find(|&&(own, _)| own == word).map(|&(_, choice)| choice);
        found.ok_or_else(|| {
            let known = listed(choices.iter().map(|&(word, _)| word));
            diagnostic!(Unsupported, "`{word}` is not supported for the attribute `{name}`")
                .with_help(format!("the choices are {known}"))
        })
    }

    /// The attribute `axis`, of `x`.
    pub fn axis(&self, x: Value, default: i64) -> Result<usize> {
        axis(self.int("axis")?.unwrap_or(default), x.rank())
    }

    /// Integers that are an attribute in the older opsets, and input `index` in the newer.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        let Some(input) = self.optional(index) else { return self.ints(name) };
        if input.ty.is_float() {
            return Err(diagnostic!(BadType, "`{name}` must be integers, not {input}"));
        }
        if input.len() > MOST_LISTED {
            return Err(diagnostic!(Limit, "`{name}` has more than {MOST_LISTED} entries"));
        }
        Ok(Some(input.evaluate()?.iter().map(|word| word.0).collect()))
    }

    pub fn needed_list(&self, name: &str, index: usize) -> Result<Vec<i64>> {
        self.list(name, index)?.ok_or_else(|| missing(name))
    }

    /// Input `index`, which must be one element, as a scalar.
    pub fn scalar(&self, index: usize) -> Result<Option<Value<'n>>> {
        let scalar = |input: Value<'n>| match input.len() {
            1 => input.reshape(&[]),
            _ => Err(diagnostic!(BadShape, "{input} must be a scalar")),
        };
        self.optional(index).map(scalar).transpose()
    }

    /// The same as a number, which the graph is built for.
    pub fn number(&self, index: usize) -> Result<Option<f64>> {
        self.scalar(index)?.map(|value| Ok(value.ty.number(value.evaluate()?[0]))).transpose()
    }

    /// Refuses to keep statistics in a type wider than the device has.
    pub fn stash_type(&self) -> Result<Type> {
        let ty = Type::from_code(self.int("stash_type")?.unwrap_or(1))?;
        ty.on_device(false).map(|_| ty)
    }
}

pub fn missing(name: &str) -> Diagnostic {
    diagnostic!(BadValue, "`{name}` is missing")
}

/// A negative axis counts from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let signed = rank as i64;
    if !(-signed..signed).contains(&axis) {
        return Err(diagnostic!(BadValue, "axis {axis} is outside a rank of {rank}"));
    }
    Ok(axis.rem_euclid(signed) as usize)
}

/// Axes that must differ, in their own order.
pub fn distinct_axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &one in given {
        match axis(one, rank)? {
            dim if axes.contains(&dim) => {
                return Err(diagnostic!(BadValue, "axis {one} is listed twice"));
            }
            dim => axes.push(dim),
        }
    }
    Ok(axes)
}

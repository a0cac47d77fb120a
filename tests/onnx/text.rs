//! Writes a model from statements, which are parted by new lines or `;`.
//!
//! - `opset 13` replaces the default of 21.
//! - `input x f32 [2,n]` and `weight w f32 [3]` may end in their values, as `[1,2,3]`, or in the
//!   range to draw them from, as `0..5`. The default is `-1..1`. A symbolic input has no values.
//! - `y = Op x 0.5 [1,2] _ axis=1` is a node called `y`. A number is a constant of f32, a list is
//!   one of int64, and `_` is an input that is left out. `alpha=@slope` is a function's attribute.
//! - `output y z` replaces the default, which is the last node's result.

use std::collections::BTreeMap;

use ipusim::{DType, f16};
use ipusim_onnx::proto::*;
use prost::Message;

use crate::reference::Values;
use crate::support::{Dice, rounded};

/// In the order of ONNX's codes, from 1.
const TYPES: [&str; 12] =
    ["f32", "u8", "i8", "u16", "i16", "i32", "i64", "string", "bool", "f16", "f64", "u32"];

pub struct Model {
    pub text: String,
    pub opset: i64,
    pub graph: GraphProto,
    functions: Vec<FunctionProto>,
    /// Those of the inputs, the weights and the constants.
    pub values: BTreeMap<String, Values>,
}

impl Model {
    pub fn new(text: &str) -> Self {
        let (graph, functions, values) = Default::default();
        let (mut model, mut dice) =
            (Self { text: text.to_owned(), opset: 21, graph, functions, values }, Dice::new(0));
        for statement in text.split(['\n', ';']) {
            match Vec::from_iter(statement.split_whitespace())[..] {
                [] => {}
                ["opset", version] => model.opset = version.parse().unwrap(),
                ["output", ref names @ ..] => model.graph.output.extend(names.iter().map(untyped)),
                [name, "=", op, ref words @ ..] => model.node(name, op, words),
                [role, name, ty, shape, ref given @ ..] => {
                    let sizes = list(shape).map(|size| size.parse().ok());
                    if let Some(shape) = sizes.collect::<Option<Vec<_>>>() {
                        let given = given.first().unwrap_or(&"-1..1");
                        model.values.insert(name.into(), draw(&mut dice, ty, shape, given));
                    }
                    match role {
                        "input" => model.graph.input.push(declared(name, ty, shape)),
                        _ => model.graph.initializer.push(tensor(name, ty, &model.values[name])),
                    }
                }
                _ => panic!("cannot parse `{statement}`"),
            }
        }
        if model.graph.output.is_empty() {
            let last = model.graph.node.last().map(|node| untyped(&&*node.output[0]));
            model.graph.output.extend(last);
        }
        model
    }

    /// Gives a node an attribute that is a graph.
    pub fn with(self, node: &str, attribute: &str, body: &str) -> Self {
        self.with_body(node, attribute, Self::new(body))
    }

    pub fn with_body(mut self, node: &str, attribute: &str, body: Self) -> Self {
        let (name, g) = (attribute.into(), Some(Box::new(body.graph)));
        let node = self.graph.node.iter_mut().find(|own| own.name == node).unwrap();
        node.attribute.push(AttributeProto { name, g, r#type: 5, ..Default::default() });
        self
    }

    /// Adds a function. `head` is its name and its attributes, as in `F rate slope=0.5`.
    pub fn defining(mut self, head: &str, body: &str) -> Self {
        let (body, words) = (Self::new(body), Vec::from_iter(head.split(' ')));
        let defaults = words.iter().filter_map(|word| word.split_once('='));
        self.functions.push(FunctionProto {
            name: words[0].into(),
            input: body.inputs().map(str::to_owned).collect(),
            output: body.outputs().map(str::to_owned).collect(),
            attribute: words[1..].iter().filter(|x| !x.contains('=')).map(|&x| x.into()).collect(),
            attribute_proto: defaults.map(|(key, value)| attribute(key, value)).collect(),
            node: body.graph.node,
            ..Default::default()
        });
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: self.opset }];
        let graph = Some(self.graph.clone());
        ModelProto { ir_version: 10, graph, opset_import, functions: self.functions.clone() }
            .encode_to_vec()
    }

    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.graph.input.iter().map(|input| &*input.name)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.graph.output.iter().map(|output| &*output.name)
    }

    /// The inputs and the weights that are of f32.
    pub fn trained(&self) -> Vec<&str> {
        let is_float = |x: &&ValueInfoProto| {
            x.r#type.as_ref().and_then(|x| x.tensor_type.as_ref()).unwrap().elem_type == 1
        };
        let weights = self.graph.initializer.iter().filter(|x| x.data_type == 1).map(|x| &*x.name);
        self.graph.input.iter().filter(is_float).map(|x| &*x.name).chain(weights).collect()
    }

    fn node(&mut self, name: &str, op: &str, words: &[&str]) {
        let output = name.split(',').map(str::to_owned).collect();
        let mut node =
            NodeProto { name: name.into(), op_type: op.into(), output, ..Default::default() };
        for &word in words {
            match word.split_once('=') {
                Some((key, value)) => node.attribute.push(attribute(key, value)),
                None if word == "_" => node.input.push(String::new()),
                None if word.starts_with(char::is_alphabetic) => node.input.push(word.into()),
                None => node.input.push(self.constant(word)),
            }
        }
        self.graph.node.push(node);
    }

    fn constant(&mut self, word: &str) -> String {
        let (name, values) = (format!("constant{}", self.values.len()), numbers(word));
        let (ty, values) = match word.starts_with('[') {
            true => ("i64", Values { shape: vec![values.len()], values }),
            false => ("f32", Values { shape: Vec::new(), values: rounded(DType::F32, values) }),
        };
        let t = Some(Box::new(tensor("", ty, &values)));
        self.graph.node.push(NodeProto {
            op_type: "Constant".into(),
            output: vec![name.clone()],
            attribute: vec![AttributeProto {
                name: "value".into(),
                t,
                r#type: 4,
                ..<_>::default()
            }],
            ..Default::default()
        });
        self.values.insert(name.clone(), values);
        name
    }
}

fn list(word: &str) -> impl Iterator<Item = &str> {
    word.trim_matches(['[', ']']).split(',').filter(|item| !item.is_empty())
}

fn numbers(word: &str) -> Vec<f64> {
    list(word).map(|number| number.parse().unwrap()).collect()
}

fn code(ty: &str) -> i32 {
    TYPES.iter().position(|&own| own == ty).expect(ty) as i32 + 1
}

fn draw(dice: &mut Dice, ty: &str, shape: Vec<usize>, given: &str) -> Values {
    let values = match given.split_once("..").map(|(a, b)| (numbers(a)[0], numbers(b)[0])) {
        Some((low, high)) => (0..shape.iter().product()).map(|_| dice.between(low, high)).collect(),
        None => numbers(given),
    };
    let values = match DType::from_name(ty).filter(|dtype| dtype.is_float()) {
        Some(dtype) => rounded(dtype, values),
        None => values.into_iter().map(f64::floor).collect(),
    };
    Values { shape, values }
}

pub fn tensor(name: &str, ty: &str, given: &Values) -> TensorProto {
    let bytes = given.values.iter().flat_map(|&x| match ty {
        "f32" => (x as f32).to_le_bytes().to_vec(),
        "f16" => f16::from_f64(x).to_le_bytes().to_vec(),
        "f64" => x.to_le_bytes().to_vec(),
        _ => {
            (x as i64).to_le_bytes()[..DType::from_name(ty).map_or(8, DType::size) as usize].into()
        }
    });
    TensorProto {
        name: name.into(),
        data_type: code(ty),
        dims: given.shape.iter().map(|&size| size as i64).collect(),
        raw_data: bytes.collect(),
        ..Default::default()
    }
}

fn untyped(name: &&str) -> ValueInfoProto {
    ValueInfoProto { name: (*name).into(), r#type: None }
}

fn declared(name: &str, ty: &str, shape: &str) -> ValueInfoProto {
    let dim = list(shape).map(|size| match size.parse() {
        Ok(size) => DimensionProto { dim_value: Some(size), dim_param: None },
        Err(_) => DimensionProto { dim_value: None, dim_param: Some(size.into()) },
    });
    let shape = Some(TensorShapeProto { dim: dim.collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: code(ty), shape });
    ValueInfoProto { name: name.into(), r#type: Some(TypeProto { tensor_type }) }
}

fn attribute(name: &str, value: &str) -> AttributeProto {
    let named = |r#type| AttributeProto { name: name.into(), r#type, ..Default::default() };
    if let Some(outer) = value.strip_prefix('@') {
        AttributeProto { ref_attr_name: outer.into(), ..named(AttributeProto::FLOAT) }
    } else if value.starts_with('[') {
        let ints = list(value).map(|number| number.parse().unwrap()).collect();
        AttributeProto { ints, ..named(AttributeProto::INTS) }
    } else if let Some(int) =
        value.parse().ok().or_else(|| (name == "to").then(|| code(value).into()))
    {
        AttributeProto { i: Some(int), ..named(AttributeProto::INT) }
    } else if let Ok(float) = value.parse() {
        AttributeProto { f: Some(float), ..named(AttributeProto::FLOAT) }
    } else {
        AttributeProto { s: Some(value.into()), ..named(AttributeProto::STRING) }
    }
}

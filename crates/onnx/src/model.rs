//! A parsed model.

use std::path::Path;

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, diagnostic};
use rustc_hash::FxHashMap;

use crate::mapped::Mapped;
use crate::order::{arrange, drop_idle_inputs};
use crate::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    ValueInfoProto,
};
use crate::stored::Stored;

/// Opsets were first listed in this version of the format.
const FIRST_IR_WITH_OPSETS: i64 = 3;

/// An ONNX file that has been parsed, and can be built any number of times.
#[derive(Debug)]
pub struct Model {
    /// That of ONNX's own domain.
    pub(crate) opset: i64,
    pub(crate) graph: Body,
    /// The ops that the model itself defines. A fault in one matters only if it is used.
    pub(crate) functions: FxHashMap<String, Result<Function>>,
    /// Inputs of types that the device lacks, but that no output needs. Their values are passed over.
    pub(crate) idle_inputs: Vec<String>,
}

/// The nodes of the model, of a function, or of a loop or a branch.
#[derive(Debug)]
pub(crate) struct Body {
    /// Each comes after those that it reads from.
    pub nodes: Vec<Node>,
    /// A fault in one matters only if it is used.
    pub weights: Vec<(String, Result<Stored>)>,
    pub inputs: Vec<ValueInfoProto>,
    pub outputs: Vec<ValueInfoProto>,
    /// The values that it reads from the bodies round it.
    pub captures: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub body: Body,
    /// Its own, if it imports one.
    pub opset: Option<i64>,
    /// Those that it takes, each with any default.
    pub attributes: Vec<(String, Option<Attribute>)>,
}

#[derive(Debug)]
pub(crate) struct Node {
    /// Its name, or if it has none its op and its output, as in `Relu(y)`.
    pub label: String,
    /// As [`full_name`] gives it.
    pub op: String,
    /// An empty name is one that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
}

#[derive(Debug)]
pub(crate) enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Result<Stored>),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    Graph(Body),
    /// To an attribute of the function that the node is in.
    Reference(String),
    /// A type, a sparse tensor or the like.
    Other,
}

impl Model {
    /// Whether a file's name says that it is a model.
    pub fn is_at(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
    }

    /// Parses a file and puts its nodes in order. Its weights are not read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let file = Mapped::open(path.as_ref())?;
        let proto: ModelProto = file.parse("an ONNX model", |proto: &ModelProto| {
            let predates_opsets = (1..FIRST_IR_WITH_OPSETS).contains(&proto.ir_version);
            proto.graph.is_some() && (predates_opsets || !proto.opset_import.is_empty())
        })?;
        let graph = proto.graph.unwrap_or_default();
        if graph.output.is_empty() {
            let path = file.path.display();
            return Err(diagnostic!(Syntax, "`{path}` is an empty model: it has no outputs").into());
        }
        let opset = own_opset(&proto.opset_import);
        if opset.is_none()
            && !proto.opset_import.is_empty()
            && graph.node.iter().any(|node| is_onnx(&node.domain))
        {
            let path = file.path.display();
            return Err(diagnostic!(
                Syntax,
                "`{path}` uses ONNX's ops, but imports no opset of them"
            )
            .into());
        }
        let functions = proto.functions.into_iter().map(|function| {
            let name = full_name(&function.domain, &function.name, &function.overload);
            let blame = |error| about(format_args!("the function `{name}`"), error);
            (name.clone(), Function::new(function, &file).map_err(blame))
        });
        let mut graph = Body::new(graph, &file, false)?;
        let idle_inputs = drop_idle_inputs(&mut graph);
        Ok(Self { opset: opset.unwrap_or(1), graph, functions: functions.collect(), idle_inputs })
    }
}

impl Body {
    /// One that `is_inner` may read values that it does not make.
    fn new(proto: GraphProto, file: &Mapped, is_inner: bool) -> Result<Self> {
        if !proto.sparse_initializer.is_empty() {
            return Err(diagnostic!(Unsupported, "sparse initializers are not supported"));
        }
        let weights = proto.initializer.into_iter();
        let mut body = Self {
            nodes: proto
                .node
                .into_iter()
                .map(|node| Node::new(node, file))
                .collect::<Result<_>>()?,
            weights: weights.map(|proto| (proto.name.clone(), Stored::new(proto, file))).collect(),
            inputs: proto.input,
            outputs: proto.output,
            captures: Vec::new(),
        };
        arrange(&mut body, is_inner).map(|()| body)
    }

    /// The name of each value that a node or an output reads, as often as it is read.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        self.nodes
            .iter()
            .flat_map(Node::reads)
            .chain(self.outputs.iter().map(|output| &output.name))
    }
}

impl Function {
    fn new(proto: FunctionProto, file: &Mapped) -> Result<Self> {
        let untyped = |names: Vec<String>| {
            names.into_iter().map(|name| ValueInfoProto { name, r#type: None }).collect()
        };
        let (input, output) = (untyped(proto.input), untyped(proto.output));
        let graph = GraphProto { node: proto.node, input, output, ..GraphProto::default() };
        let needed = proto.attribute.into_iter().map(|name| Ok((name, None)));
        let defaults = proto.attribute_proto.into_iter();
        let defaults = defaults.map(|x| Ok((x.name.clone(), Some(Attribute::new(x, file)?))));
        Ok(Self {
            body: Body::new(graph, file, false)?,
            opset: own_opset(&proto.opset_import),
            attributes: needed.chain(defaults).collect::<Result<_>>()?,
        })
    }
}

fn own_opset(imports: &[OperatorSetIdProto]) -> Option<i64> {
    imports.iter().filter(|set| is_onnx(&set.domain)).map(|set| set.version).max()
}

fn is_onnx(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// As in `domain.Op:overload`, without ONNX's own domain. Only a model's functions have overloads.
fn full_name(domain: &str, op: &str, overload: &str) -> String {
    let name = if is_onnx(domain) { op.to_owned() } else { format!("{domain}.{op}") };
    if overload.is_empty() { name } else { format!("{name}:{overload}") }
}

impl Node {
    fn new(proto: NodeProto, file: &Mapped) -> Result<Self> {
        let NodeProto { input, output, name, op_type, attribute, domain, overload } = proto;
        let label = match output.iter().find(|name| !name.is_empty()) {
            _ if !name.is_empty() => name,
            Some(output) => format!("{op_type}({output})"),
            None => op_type.clone(),
        };
        let op = full_name(&domain, &op_type, &overload);
        let mut node = Self { label, op, inputs: input, outputs: output, attributes: Vec::new() };
        let attributes =
            attribute.into_iter().map(|x| Ok((x.name.clone(), Attribute::new(x, file)?)));
        node.attributes = attributes.collect::<Result<_>>().map_err(|error| node.blame(error))?;
        Ok(node)
    }

    /// Those of its attributes that are bodies.
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.attributes.iter().filter_map(|(_, attribute)| match attribute {
            Attribute::Graph(body) => Some(body),
            _ => None,
        })
    }

    /// What its bodies read from outside themselves.
    pub fn captures(&self) -> impl Iterator<Item = &String> {
        self.bodies().flat_map(|body| &body.captures)
    }

    /// The names of all the values that it needs.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().filter(|name| !name.is_empty()).chain(self.captures())
    }

    /// Says that `error` is this node's.
    pub fn blame(&self, error: Diagnostic) -> Diagnostic {
        about(format_args!("node `{}` ({})", self.label, self.op), error)
    }
}

/// Puts what an error is about in front of its message.
pub(crate) fn about(subject: impl std::fmt::Display, mut error: Diagnostic) -> Diagnostic {
    error.message = format!("{subject}: {}", error.message);
    error
}

impl Attribute {
    /// Old writers leave the type out, and some leave out a value of 0.
    fn new(proto: AttributeProto, file: &Mapped) -> Result<Self> {
        let is =
            |code: i32, is_present: bool| proto.r#type == code || proto.r#type == 0 && is_present;
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        Ok(if !proto.ref_attr_name.is_empty() {
            Self::Reference(proto.ref_attr_name)
        } else if is(AttributeProto::FLOAT, proto.f.is_some()) {
            Self::Float(proto.f.unwrap_or_default())
        } else if is(AttributeProto::INT, proto.i.is_some()) {
            Self::Int(proto.i.unwrap_or_default())
        } else if is(AttributeProto::STRING, proto.s.is_some()) {
            Self::Text(text(&proto.s.unwrap_or_default()))
        } else if is(AttributeProto::FLOATS, !proto.floats.is_empty()) {
            Self::Floats(proto.floats)
        } else if is(AttributeProto::INTS, !proto.ints.is_empty()) {
            Self::Ints(proto.ints)
        } else if is(AttributeProto::STRINGS, !proto.strings.is_empty()) {
            Self::Texts(proto.strings.iter().map(text).collect())
        } else if let Some(graph) = proto.g {
            Self::Graph(Body::new(*graph, file, true)?)
        } else {
            proto.t.map_or(Self::Other, |tensor| Self::Tensor(Stored::new(*tensor, file)))
        })
    }
}

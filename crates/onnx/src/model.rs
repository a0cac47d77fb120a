//! A parsed model.

use std::path::Path;

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, diagnostic};
use rustc_hash::FxHashSet;

use crate::mapped::Mapped;
use crate::order::sorted;
use crate::proto::{AttributeProto, ModelProto, NodeProto, ValueInfoProto};
use crate::stored::Stored;

/// Opsets were first listed in this version of the format.
const FIRST_IR_WITH_OPSETS: i64 = 3;

/// An ONNX file that has been parsed, and can be built any number of times.
#[derive(Debug)]
pub struct Model {
    /// That of ONNX's own domain.
    pub(crate) opset: i64,
    /// Each comes after those that it reads from.
    pub(crate) nodes: Vec<Node>,
    /// The ops that the model itself defines.
    pub(crate) functions: FxHashSet<String>,
    /// A fault in one matters only if it is used.
    pub(crate) weights: Vec<(String, Result<Stored>)>,
    pub(crate) inputs: Vec<ValueInfoProto>,
    pub(crate) outputs: Vec<ValueInfoProto>,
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
    /// A graph, a list of strings or the like, which no supported op has; or a reference to an
    /// attribute of a function, which has no value outside one.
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
        if !graph.sparse_initializer.is_empty() {
            return Err(diagnostic!(Unsupported, "sparse initializers are not supported").into());
        }
        let own = proto.opset_import.iter().filter(|set| is_onnx(&set.domain));
        let opset = own.map(|set| set.version).max();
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
        let functions = proto.functions.iter().map(|x| full_name(&x.domain, &x.name, &x.overload));
        let weights = graph.initializer.into_iter();
        let mut model = Self {
            opset: opset.unwrap_or(1),
            functions: functions.collect(),
            nodes: graph.node.into_iter().map(|node| Node::new(node, &file)).collect(),
            weights: weights.map(|proto| (proto.name.clone(), Stored::new(proto, &file))).collect(),
            inputs: graph.input,
            outputs: graph.output,
        };
        sorted(&mut model)?;
        Ok(model)
    }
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
    fn new(proto: NodeProto, file: &Mapped) -> Self {
        let NodeProto { input, output, name, op_type, attribute, domain, overload } = proto;
        let label = match output.iter().find(|name| !name.is_empty()) {
            _ if !name.is_empty() => name,
            Some(output) => format!("{op_type}({output})"),
            None => op_type.clone(),
        };
        let op = full_name(&domain, &op_type, &overload);
        let attributes = attribute.into_iter().map(|x| (x.name.clone(), Attribute::new(x, file)));
        Self { label, op, inputs: input, outputs: output, attributes: attributes.collect() }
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
    fn new(proto: AttributeProto, file: &Mapped) -> Self {
        let is =
            |code: i32, is_present: bool| proto.r#type == code || proto.r#type == 0 && is_present;
        if !proto.ref_attr_name.is_empty() {
            Self::Other
        } else if is(AttributeProto::FLOAT, proto.f.is_some()) {
            Self::Float(proto.f.unwrap_or_default())
        } else if is(AttributeProto::INT, proto.i.is_some()) {
            Self::Int(proto.i.unwrap_or_default())
        } else if is(AttributeProto::STRING, proto.s.is_some()) {
            Self::Text(String::from_utf8_lossy(&proto.s.unwrap_or_default()).into_owned())
        } else if is(AttributeProto::FLOATS, !proto.floats.is_empty()) {
            Self::Floats(proto.floats)
        } else if is(AttributeProto::INTS, !proto.ints.is_empty()) {
            Self::Ints(proto.ints)
        } else {
            proto.t.map_or(Self::Other, |tensor| Self::Tensor(Stored::new(*tensor, file)))
        }
    }
}

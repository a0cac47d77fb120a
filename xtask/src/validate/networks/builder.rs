//! Writes an ONNX model whose weights all lie at the start of one file of zeros.

use std::cell::RefCell;

use ipusim_onnx::proto::*;
use prost::Message;

pub const WEIGHTS_FILE: &str = "zeros.bin";
const OPSET: i64 = 20;
const IR_VERSION: i64 = 9;

// ONNX's codes of element types.
pub const FLOAT: i32 = 1;
pub const INT64: i32 = 7;
pub const BOOL: i32 = 9;

/// A place in the list of names.
#[derive(Clone, Copy)]
pub struct Value(usize);

/// Its methods take `&self`, so that calls can nest as the formulas do.
#[derive(Default)]
pub struct Net {
    graph: RefCell<GraphProto>,
    names: RefCell<Vec<String>>,
}

impl Net {
    /// Each dimension is a number or a symbol.
    pub fn input(&self, name: &str, elem_type: i32, dims: &[&str]) -> Value {
        let dim = dims.iter().map(|dim| match dim.parse() {
            Ok(size) => DimensionProto { dim_value: Some(size), dim_param: None },
            Err(_) => DimensionProto { dim_value: None, dim_param: Some((*dim).to_owned()) },
        });
        let shape = Some(TensorShapeProto { dim: dim.collect() });
        let r#type = Some(TypeProto { tensor_type: Some(TensorTypeProto { elem_type, shape }) });
        self.graph.borrow_mut().input.push(ValueInfoProto { name: name.to_owned(), r#type });
        self.named(name.to_owned())
    }

    pub fn output(&self, value: Value) {
        let name = self.name(value);
        self.graph.borrow_mut().output.push(ValueInfoProto { name, r#type: None });
    }

    pub fn weight(&self, dims: &[i64]) -> Value {
        let location =
            StringStringEntryProto { key: "location".into(), value: WEIGHTS_FILE.into() };
        let (external_data, data_location) = (vec![location], TensorProto::EXTERNAL);
        self.initializer(
            FLOAT,
            dims,
            TensorProto { external_data, data_location, ..Default::default() },
        )
    }

    pub fn float(&self, number: f32) -> Value {
        self.initializer(FLOAT, &[], TensorProto { float_data: vec![number], ..Default::default() })
    }

    pub fn int(&self, number: i64) -> Value {
        self.initializer(INT64, &[], TensorProto { int64_data: vec![number], ..Default::default() })
    }

    pub fn ints(&self, numbers: &[i64]) -> Value {
        let values = TensorProto { int64_data: numbers.to_vec(), ..Default::default() };
        self.initializer(INT64, &[numbers.len() as i64], values)
    }

    pub fn op(&self, op: &str, inputs: &[Value]) -> Value {
        self.node(op, inputs, Vec::new())
    }

    pub fn with_int(&self, op: &str, inputs: &[Value], name: &str, number: i64) -> Value {
        let (name, i, r#type) = (name.to_owned(), Some(number), AttributeProto::INT);
        self.node(op, inputs, vec![AttributeProto { name, i, r#type, ..Default::default() }])
    }

    pub fn with_lists(&self, op: &str, inputs: &[Value], lists: &[(&str, &[i64])]) -> Value {
        let attributes = lists.iter().map(|&(name, ints)| AttributeProto {
            name: name.to_owned(),
            ints: ints.to_vec(),
            r#type: AttributeProto::INTS,
            ..Default::default()
        });
        self.node(op, inputs, attributes.collect())
    }

    pub fn reshape(&self, x: Value, shape: &[i64]) -> Value {
        self.op("Reshape", &[x, self.ints(shape)])
    }

    pub fn transpose(&self, x: Value, order: &[i64]) -> Value {
        self.with_lists("Transpose", &[x], &[("perm", order)])
    }

    /// One entry of a dimension, which goes.
    pub fn select(&self, x: Value, dim: i64, entry: i64) -> Value {
        self.with_int("Gather", &[x, self.int(entry)], "axis", dim)
    }

    pub fn largest_weight_bytes(&self) -> u64 {
        let graph = self.graph.borrow();
        let lens = graph.initializer.iter().map(|weight| weight.dims.iter().product::<i64>());
        lens.max().unwrap_or(0) as u64 * size_of::<f32>() as u64
    }

    pub fn encode(self) -> Vec<u8> {
        let model = ModelProto {
            ir_version: IR_VERSION,
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: OPSET }],
            graph: Some(self.graph.into_inner()),
            ..Default::default()
        };
        model.encode_to_vec()
    }

    fn initializer(&self, data_type: i32, dims: &[i64], values: TensorProto) -> Value {
        let value = self.numbered("weight");
        let tensor =
            TensorProto { name: self.name(value), data_type, dims: dims.to_vec(), ..values };
        self.graph.borrow_mut().initializer.push(tensor);
        value
    }

    fn node(&self, op: &str, inputs: &[Value], attribute: Vec<AttributeProto>) -> Value {
        let value = self.numbered(op);
        self.graph.borrow_mut().node.push(NodeProto {
            name: self.name(value),
            op_type: op.to_owned(),
            input: inputs.iter().map(|&input| self.name(input)).collect(),
            output: vec![self.name(value)],
            attribute,
            ..Default::default()
        });
        value
    }

    fn numbered(&self, stem: &str) -> Value {
        let number = self.names.borrow().len();
        self.named(format!("{stem}_{number}"))
    }

    fn named(&self, name: String) -> Value {
        let mut names = self.names.borrow_mut();
        names.push(name);
        Value(names.len() - 1)
    }

    fn name(&self, value: Value) -> String {
        self.names.borrow()[value.0].clone()
    }
}

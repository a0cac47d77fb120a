//! Joins the three projections of an attention layer into one product.
//!
//! Exporters often write the query, the key and the value as products of their own. As one, their
//! input is rearranged and sent once, and each tile has three times the work for its exchanges.

use rustc_hash::FxHashMap;

use super::body::{Context, Values};
use super::products::product;
use crate::model::{Body, Node};
use crate::net::{Op, Value};

pub struct Projections<'m, 'n> {
    readers: FxHashMap<&'m str, Vec<&'m Node>>,
    /// The label of the node whose body this is.
    outer: Option<&'m str>,
    /// What stands for the results of nodes that were joined.
    joined: FxHashMap<&'m str, Value<'n>>,
}

impl<'m, 'n> Projections<'m, 'n> {
    pub fn new(context: Context<'m, 'n>, body: &'m Body) -> Self {
        let mut readers = FxHashMap::<&str, Vec<&Node>>::default();
        for node in body.nodes.iter().filter(|x| (x.inputs.len(), x.outputs.len()) == (2, 1)) {
            node.inputs.iter().for_each(|name| readers.entry(name).or_default().push(node));
        }
        Self { readers, outer: context.outer, joined: FxHashMap::default() }
    }

    /// What stands for the result `name` of `node`, which has just been imported, if it is part of
    /// a joined product. Its own result is then read by nothing, and is dropped as dead.
    pub fn result(
        &mut self,
        node: &Node,
        name: &str,
        values: &Values<'m, 'n>,
    ) -> Option<Value<'n>> {
        if node.op == "MatMul" && !self.joined.contains_key(name) {
            self.join(node, values);
        }
        self.joined.get(name).copied()
    }

    /// Gives up unless `first` is the first of three products with constant matrices.
    fn join(&mut self, first: &Node, values: &Values<'m, 'n>) -> Option<()> {
        let constant = |name: &String, rank: usize| {
            let value = *values.get(&**name)?.as_ref().ok()?;
            let is_weight = matches!(value.op, Op::Weight(_)) && value.is_known;
            (is_weight && value.rank() == rank).then_some(value)
        };
        let readers = |name: &String, op: &'static str| {
            self.readers.get(&**name).into_iter().flatten().copied().filter(move |x| x.op == op)
        };
        let input = first.inputs.first()?;
        let products = readers(input, "MatMul").filter(|product| product.inputs[0] == *input);
        let products: [&Node; 3] = Vec::from_iter(products.take(4)).try_into().ok()?;
        let weights = products.iter().map(|product| constant(&product.inputs[1], 2));
        let (x, weights) = (*values[&**input].as_ref().ok()?, weights.collect::<Option<Vec<_>>>()?);
        if !std::ptr::eq(products[0], first) || x.is_known || !x.ty.is_float() {
            return None;
        }
        let biases = products.iter().zip(&weights).map(|(product, weight)| {
            let sum = readers(&product.outputs[0], "Add").next()?;
            let bias = sum.inputs.iter().find_map(|name| constant(name, 1))?;
            (bias.len() == weight.shape[1] && sum.attributes.is_empty()).then_some((sum, bias))
        });
        let biases: Option<(Vec<&Node>, Vec<Value>)> = biases.collect();

        let net = x.net;
        let outer = self.outer.map(|outer| format!("{outer}/")).unwrap_or_default();
        let label = |nodes: &[&Node]| {
            outer.clone() + &Vec::from_iter(nodes.iter().map(|x| &*x.label)).join("+")
        };
        let mut share = |nodes: &[&'m Node], whole: Value<'n>| {
            nodes.iter().zip(&weights).try_fold(0, |start, (node, weight)| {
                let part = whole.slice(whole.rank() - 1, start, weight.shape[1]).ok()?;
                self.joined.insert(&node.outputs[0], part);
                Some(start + weight.shape[1])
            })
        };
        net.set_label(label(&products));
        let product = product(x, net.concat(&weights, 1).ok()?).ok()?;
        share(&products, product)?;
        let (sums, biases) = biases?;
        net.set_label(label(&sums));
        share(&sums, product.plus(net.concat(&biases, 0).ok()?).ok()?).map(drop)
    }
}

//! Weights of f32 that are used as they are stored, or with a factor for each row.
//!
//! Folded batch norms make nearly all of a network's weights so. Any part of one can be read by
//! itself, which is several times quicker than evaluating it, and needs no copy of the whole.

use std::ops::Range;

use ipusim_codelets::expression::Operator::Mul;
use ipusim_diagnostic::Result;
use ipusim_vertex::{DType, Elements};

use crate::net::{Op, Value};
use crate::stored::Stored;
use crate::types::Type;

pub struct ScaledRows {
    stored: Stored,
    /// Empty if there are none.
    factors: Vec<f32>,
}

impl ScaledRows {
    /// `None` if `node` is anything else.
    pub fn of(node: Value) -> Result<Option<Self>> {
        let (weight, factors) = match (&node.op, &node.args[..]) {
            (Op::Map(Mul), &[weight, factors]) => (weight, Some(factors)),
            _ => (node, None),
        };
        let is_by_row = |factors: Value| {
            let rows = Some(&factors.len());
            factors.rank() == node.rank()
                && [node.shape.first(), factors.shape.first()] == [rows; 2]
        };
        let stored = match &weight.op {
            Op::Weight(source) => source.as_stored().filter(|stored| stored.ty == Type::F32),
            _ => None,
        };
        let suits = node.ty == Type::F32 && weight.shape == node.shape && node.len() > 0;
        let Some(stored) = stored.filter(|_| suits && factors.is_none_or(is_by_row)) else {
            return Ok(None);
        };
        let factors = match factors {
            Some(factors) => factors.evaluate()?.iter().map(|word| word.float() as f32).collect(),
            None => Vec::new(),
        };
        Ok(Some(Self { stored: stored.clone(), factors }))
    }

    /// Some of its elements, in row-major order.
    pub fn read(&self, indices: Range<u64>) -> Result<Elements> {
        let mut elements = self.stored.part(DType::F32, indices.clone())?;
        let Some(width) = self.stored.len().checked_div(self.factors.len() as u64) else {
            return Ok(elements);
        };
        let values = elements.as_vector_mut().into_slice::<f32>();
        let head = (width - indices.start % width).min(values.len() as u64);
        let (head, rest) = values.split_at_mut(head as usize);
        let rows = std::iter::once(head).chain(rest.chunks_mut(width as usize));
        for (row, factor) in rows.zip(&self.factors[(indices.start / width) as usize..]) {
            row.iter_mut().for_each(|value| *value *= factor);
        }
        Ok(elements)
    }
}

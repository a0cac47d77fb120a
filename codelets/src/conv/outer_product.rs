//! `OuterProduct`: each of a run of inputs times each of a run of weights, on one worker.

use std::sync::Arc;

use ipusim_vertex::{Basis, Codelet, DType, Family, Fault, Field, Kind, Shape, Signature, Vertex};

use super::kernel::{WIDENED, grown, widened};
use super::{IN, OUT, WEIGHTS, count};
use crate::arguments;
use crate::simd::vectorised;

/// Worker cycles (PopLibs).
const ENTRY: u64 = 25;

/// The codelet `OuterProduct`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OuterProduct {
    /// The type of all three fields.
    pub dtype: DType,
    /// The output channels in a block.
    pub out_channels: u64,
}

impl OuterProduct {
    /// The worker cycles for `blocks` blocks of `width` positions.
    pub fn cost(self, blocks: u64, width: u64) -> u64 {
        let (channels, vector) = (self.out_channels, self.dtype.vector_width());
        let is_half = self.dtype == DType::F16;
        // Three or more whole vectors fill a pipelined loop; others go one by one (PopLibs).
        let per_position = match (channels >= 3 * vector && channels % vector == 0, is_half) {
            (true, _) => 3 + channels / vector,
            (false, true) => 10 + 5 * channels / 2,
            (false, false) => 10 + 2 * channels,
        };
        ENTRY + blocks * (if is_half { 10 } else { 11 } + width * per_position)
    }
}

impl Codelet for OuterProduct {
    fn signature(&self) -> Signature {
        let Self { dtype, out_channels } = *self;
        let fields = [
            Field::input("in", dtype).doc("An input for each position."),
            Field::input("weights", dtype).aligned(8).doc("A weight for each output channel."),
            (Field::output("out", dtype).list().aligned(4))
                .doc("For each block of channels, the products as [position][channel]."),
        ];
        Signature::new(format!("OuterProduct<{dtype}, {out_channels}>"), Kind::Worker, fields)
            .apart(WEIGHTS, OUT)
            .code_bytes(300)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let (channels, blocks) = (self.out_channels, shape.count(OUT) as u64);
        if shape.total(WEIGHTS) != blocks * channels {
            let weights = shape.total(WEIGHTS);
            return Err(format!("`weights` has {weights} elements, not {blocks} × {channels}"));
        }
        let width = shape.total(IN);
        match shape.lens(OUT).find(|&len| Some(len) != width.checked_mul(channels)) {
            Some(len) => Err(format!("`out` has an entry of {len}, not of {width} × {channels}")),
            None => Ok(()),
        }
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        Some(self.cost(shape.count(OUT) as u64, shape.total(IN)))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let channels = self.out_channels as usize;
        WIDENED.with_borrow_mut(|[inputs, weights, products]| {
            let inputs = widened(vertex.input(IN, 0), inputs);
            let weights = widened(vertex.input(WEIGHTS, 0), weights);
            for (block, weights) in weights.chunks_exact(channels).enumerate() {
                let ([out], rounding) = vertex.outputs([(OUT, block)]);
                if self.dtype == DType::F32 {
                    multiply(inputs, weights, out.into_slice());
                } else {
                    let products = grown(products, inputs.len() * channels);
                    multiply(inputs, weights, products);
                    out.write_f32(products, rounding);
                }
            }
        });
        Ok(())
    }
}

/// Rows are short, so the usual lengths have loops of their own.
fn multiply(inputs: &[f32], weights: &[f32], products: &mut [f32]) {
    #[inline(always)]
    fn rows<const LEN: usize>(inputs: &[f32], weights: &[f32], products: &mut [f32]) {
        let weights: [f32; LEN] = std::array::from_fn(|channel| weights[channel]);
        for (row, input) in products.as_chunks_mut::<LEN>().0.iter_mut().zip(inputs) {
            *row = weights.map(|weight| input * weight);
        }
    }
    vectorised(
        #[inline(always)]
        || match weights.len() {
            1 => rows::<1>(inputs, weights, products),
            2 => rows::<2>(inputs, weights, products),
            4 => rows::<4>(inputs, weights, products),
            8 => rows::<8>(inputs, weights, products),
            16 => rows::<16>(inputs, weights, products),
            len => {
                for (row, input) in products.chunks_exact_mut(len).zip(inputs) {
                    row.iter_mut().zip(weights).for_each(|(to, weight)| *to = input * weight);
                }
            }
        },
    );
}

pub(super) fn family() -> Family {
    Family::new("OuterProduct", "Multiplies each input by each weight, on one worker.", |given| {
        let (dtype, out_channels) = (arguments::float(given[0])?, count(given[1])?);
        Ok(Arc::new(OuterProduct { dtype, out_channels }))
    })
    .parameter("type", "f16")
    .parameter("out channels", "4")
    .cost(
        "25 + blocks × (10 + positions × b) worker cycles (11 for f32). For o channels, b is 3 plus \
         their vectors if those are whole and at least 3, else 10 + 2.5o (f16) or 10 + 2o (PopLibs).",
    )
}

//! `random`.

use ipusim_codelets::random::{self, FIRST, OUT, SECOND, SEED, STREAM};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Tensor};
use ipusim_vertex::{DType, Element, with_element};

use crate::params::params;
use crate::spread::{Spread, among_workers, execute_over};
use crate::{Op, Out};

/// The device compares 16 random bits with a chance.
const CERTAIN: f64 = 65_536.0;

params! {
    /// Random values from each worker's own generator, which are new each time that the step runs.
    /// It takes one of `uniform`, `normal` and `bernoulli`.
    pub struct Random {}
    optional {
        /// The elements to set. A new tensor needs `shape`, and is mapped linearly.
        out: Out = Out::NEW,
        /// The type of a new `out`; f32 by default.
        dtype as "type": Option<DType> = None,
        /// The shape of a new `out`.
        shape: Option<Vec<u64>> = None,
        /// Uniform from the first bound up to the second, which an integer never reaches.
        uniform: Option<[f64; 2]> = None,
        /// Floats that are nearly normal, with this mean and standard deviation.
        normal: Option<[f64; 2]> = None,
        /// Ones with this chance, and else zeros.
        bernoulli: Option<f64> = None,
        /// Two u32 or i32. With the same seed, `modifier` and layout, the values are the same.
        seed: Option<Tensor> = None,
        /// Tells apart steps that share a `seed`: up to 2³² − 1, and 0 by default.
        modifier: u64 = 0,
    }
}

/// A codelet, and the type and the words of its state.
struct Distribution(CodeletRef, DType, Vec<u32>);

impl Op for Random {
    const NAME: &str = "random";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let dtype = self.out.dtype(self.dtype).unwrap_or(DType::F32);
        let (distribution, modifier) = (self.distribution(dtype)?, self.checked_modifier()?);
        let out = self.out.place_linearly(graph, dtype, self.shape.as_deref())?;
        let seed = self.seed.as_ref().map(|seed| {
            graph.settle(seed);
            crate::operands::apart_from(graph, seed, &out)
        });
        let seed = seed.transpose()?.map(|seed| (seed, modifier));
        execute_over(graph, &out, move |graph, set, out| {
            add_vertices(graph, set, out, &distribution, seed.as_ref())
        })?;
        Ok(out)
    }
}

impl Random {
    fn distribution(&self, dtype: DType) -> Result<Distribution> {
        if dtype.is_f8() {
            let error = diagnostic!(BadType, "`random` makes no 8-bit floats");
            return Err(error.with_help("make f16, and `cast` them").in_key("type"));
        }
        match (self.uniform, self.normal, self.bernoulli) {
            (Some(bounds), None, None) => uniform(dtype, bounds).map_err(|x| x.in_key("uniform")),
            (None, Some(moments), None) => normal(dtype, moments).map_err(|x| x.in_key("normal")),
            (None, None, Some(chance @ 0.0..=1.0)) => {
                let codelet = CodeletRef::shared(random::bernoulli(dtype));
                Ok(Distribution(codelet, DType::U32, vec![(chance * CERTAIN).round() as u32]))
            }
            (None, None, Some(chance)) => {
                let error = diagnostic!(BadValue, "a chance is from 0 to 1, not {chance}");
                Err(error.in_key("bernoulli"))
            }
            _ => Err(diagnostic!(
                BadValue,
                "`random` takes just one of `uniform`, `normal` and `bernoulli`"
            )),
        }
    }

    fn checked_modifier(&self) -> Result<u32> {
        match &self.seed {
            Some(seed) if !matches!(seed.dtype(), DType::U32 | DType::I32) => {
                Err(diagnostic!(BadType, "a seed is u32 or i32, not {seed}").in_key("seed"))
            }
            Some(seed) if seed.len() != 2 => {
                Err(diagnostic!(BadShape, "a seed is two elements, not {seed}").in_key("seed"))
            }
            None if self.modifier != 0 => {
                Err(diagnostic!(BadValue, "`modifier` needs a `seed`").in_key("modifier"))
            }
            _ => self.modifier.try_into().map_err(|_| {
                diagnostic!(BadValue, "{} is past 32 bits", self.modifier).in_key("modifier")
            }),
        }
    }
}

fn uniform(dtype: DType, [low, high]: [f64; 2]) -> Result<Distribution> {
    let bounds = if dtype.is_float() { [low, high] } else { [low, high - 1.0] };
    let fits =
        |&bound: &f64| bound.is_finite() && dtype.accepts(bound) && !dtype.is_overflowed_by(bound);
    if !(bounds.iter().all(fits) && bounds[0] <= bounds[1]) {
        return Err(diagnostic!(BadValue, "[{low}, {high}] is not a range of values of {dtype}"));
    }
    let words = bounds.map(|bound| with_element!(dtype, T => T::from_f64(bound).to_word()));
    Ok(Distribution(CodeletRef::shared(random::uniform(dtype)), dtype, words.into()))
}

fn normal(dtype: DType, [mean, deviation]: [f64; 2]) -> Result<Distribution> {
    if !dtype.is_float() {
        return Err(diagnostic!(BadType, "normal values are f32 or f16, not {dtype}"));
    }
    let moments = [mean as f32, deviation as f32];
    if !(deviation >= 0.0 && moments.iter().all(|moment| moment.is_finite())) {
        return Err(diagnostic!(
            BadValue,
            "`normal` needs a finite mean and a deviation of 0 or more, not [{mean}, {deviation}]"
        ));
    }
    let words = moments.map(f32::to_bits).into();
    Ok(Distribution(CodeletRef::shared(random::normal(dtype)), DType::F32, words))
}

fn add_vertices(
    graph: &Graph,
    set: &mut ComputeSet,
    out: &Tensor,
    Distribution(codelet, dtype, words): &Distribution,
    seed: Option<&(Tensor, u32)>,
) -> Result<()> {
    let (spread, mut number) = (Spread::over(graph, out), 0);
    let operand = spread.operand(graph, out);
    let seed = seed.map(|(seed, modifier)| (set.edge(seed), *modifier));
    for stretches in spread.tiles() {
        for portions in among_workers(graph, out, stretches, out.dtype().vector_width()) {
            let edges = operand.edges(set, &portions);
            let mut vertex = set.vertex(codelet, stretches[0].tile).edges(OUT, edges);
            vertex = match seed {
                Some((seed, modifier)) => {
                    vertex.edge(SEED, seed).table(STREAM, &[modifier, number])
                }
                None => vertex.table::<u32>(STREAM, &[]),
            };
            for (field, &word) in [FIRST, SECOND].into_iter().zip(words) {
                vertex = vertex.words(field, *dtype, &[word]);
            }
            vertex.add()?;
            number += 1;
        }
    }
    Ok(())
}

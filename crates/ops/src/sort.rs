//! `sort` and `top_k`, by a bitonic network with one compute set for each stage, as in PopLibs.
//!
//! Two sorted runs are merged by a *mirrored* stage, in which the first entry meets the last, and
//! then by stages at half the distance each time. Every stage puts the winner first, so a sequence
//! of any length can be taken as padded with losers: they never move, and need not exist. After the
//! mirrored stage the first run has all the winners of both, so `top_k` drops the second there.

use std::ops::Range;

use ipusim_codelets::sort::{CompareAndSwap, CompareAndSwapPairs, Iota, Rates, Stage};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Edge, Graph, RegionPiece, Tensor, Tiles};
use ipusim_machine::Bytes;
use ipusim_region::Piece;
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use crate::operands::{check_apart, dimension};
use crate::params::params;
use crate::sequences::{Boxed, Cell, around, deliver, load, word_for};
use crate::{Op, Out};

const WORD_BYTES: u64 = 4;

params! {
    /// Sorts along one dimension. A NaN is greater than any number.
    pub struct Sort {
        /// The elements, of any type.
        input as "in": Tensor,
    }
    optional {
        /// The result, which may be `in`. A new one is laid out as `in` is.
        out: Out = Out::NEW,
        /// The dimension that is sorted; the last by default.
        dim: i64 = -1,
        /// Whether the greatest comes first; false by default.
        descending: bool = false,
    }
}

params! {
    /// The k greatest elements along one dimension, greatest first, and their indices. A NaN is
    /// greater than any number.
    pub struct TopK {
        /// The elements, of any type.
        input as "in": Tensor,
        /// How many are kept. With all of them it is a sort that gives indices.
        k: u64,
    }
    optional {
        /// The elements, and their indices as i32. New ones are mapped linearly.
        out: [Out; 2] = [Out::NEW; 2],
        /// The dimension that is searched; the last by default.
        dim: i64 = -1,
        /// With false it finds the least, least first; true by default.
        largest: bool = true,
        /// Whether the lower index wins a tie; true by default. Without that it is twice as quick.
        stable: bool = true,
        /// Elements in the shape of `in`, which take the place of the indices.
        payload: Option<Tensor> = None,
    }
}

impl Op for Sort {
    const NAME: &str = "sort";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let (input, keys) = (&self.input, entries_first(&self.input, self.dim)?);
        graph.settle(input);
        let out = self.out.place(graph, input.dtype(), input.shape(), |x| x.layout_of(input));
        let out = out.map_err(|error| error.in_key("out"))?;
        if !out.is_empty() {
            let key = word_for(input.dtype());
            let network = Network {
                codelet: CodeletRef::new(CompareAndSwap::new(key)),
                rates: Rates::of_keys(key),
                descending: self.descending,
            };
            network.build(graph, &[Some(keys)], &[entries_first(&out, self.dim)?])?;
        }
        Ok(out)
    }
}

impl Op for TopK {
    const NAME: &str = "top_k";
    type Output = [Tensor; 2];

    fn add_steps(&self, graph: &mut Graph) -> Result<[Tensor; 2]> {
        let (input, k) = (&self.input, self.k);
        let (keys, mut shape) = (entries_first(input, self.dim)?, input.shape().to_vec());
        let len = std::mem::replace(&mut shape[dimension(input, self.dim)?], k);
        if k > len {
            return Err(diagnostic!(BadValue, "`k` is {k}, but there are only {len}").in_key("k"));
        }
        if let Some(payload) = self.payload.as_ref().filter(|x| x.shape() != input.shape()) {
            let error = diagnostic!(BadShape, "{payload} has not the shape of {input}");
            return Err(error.in_key("payload"));
        }
        check_apart(graph, &self.out).map_err(|error| error.in_key("out"))?;
        let types = [input.dtype(), self.payload.as_ref().map_or(DType::I32, Tensor::dtype)];
        let [values, indices] = [0, 1].map(|place| {
            let linear =
                |graph: &mut Graph| graph.linear_layout(types[place], shape.iter().product());
            let out = self.out[place].place(graph, types[place], &shape, linear);
            out.map_err(|error| error.in_key(place).in_key("out"))
        });
        let outs = [values?, indices?];
        if !outs[0].is_empty() {
            [input].into_iter().chain(&self.payload).for_each(|operand| graph.settle(operand));
            let payload = self.payload.as_ref().map(|x| entries_first(x, self.dim)).transpose()?;
            let [key, value] = types.map(word_for);
            let network = Network {
                codelet: CodeletRef::new(CompareAndSwapPairs::new(key, value, self.stable)),
                rates: Rates::of_pairs(key, self.stable),
                descending: self.largest,
            };
            let [values, indices] = outs.each_ref().map(|out| entries_first(out, self.dim));
            network.build(graph, &[Some(keys), payload], &[values?, indices?])?;
        }
        Ok(outs)
    }
}

/// With the sequences side by side, so that a vertex's runs are long at any distance.
fn entries_first(tensor: &Tensor, dim: i64) -> Result<Tensor> {
    around(tensor, dim)?.transpose(&[1, 0, 2])
}

/// A stage: how far apart the entries that meet are, and whether it is mirrored.
type Meeting = (u64, bool);

/// The stages that finish a merge, from `distance` down.
fn halvings(distance: u64) -> impl Iterator<Item = Meeting> {
    (0..u64::BITS - distance.leading_zeros()).rev().map(|power| (1 << power, false))
}

struct Network {
    codelet: CodeletRef,
    rates: Rates,
    descending: bool,
}

impl Network {
    /// `inputs` are the keys, and perhaps what goes with them, where `None` stands for their
    /// indices. Each of `outs` gets the first entries of one of those.
    fn build(&self, graph: &mut Graph, inputs: &[Option<Tensor>], outs: &[Tensor]) -> Result<()> {
        let keys = inputs[0].as_ref().expect("there are always keys");
        let (mut len, kept) = (keys.shape()[0], outs[0].shape()[0]);
        let (sequences, run) = (keys.len() / len, kept.next_power_of_two());
        let merge = |half: u64| [(half, true)].into_iter().chain(halvings(half / 2));
        let mut meetings = Vec::from_iter((0..run.ilog2()).flat_map(|power| merge(1 << power)));
        let mut sources = inputs.to_vec();
        loop {
            meetings.extend((len > run).then_some((run, true)));
            let (sides, tiles) = self.plan(graph, [len, sequences], inputs.len(), &meetings);
            let mut arrays = Vec::new();
            for (source, name) in sources.iter().zip(["keys", "values"]) {
                let dtype = source.as_ref().map_or(DType::I32, |x| word_for(x.dtype()));
                let array = Boxed::new(graph, (name, dtype), [[1, len, sequences], sides], tiles)?;
                match source {
                    Some(source) => load(graph, source, &array.tensor)?,
                    None => number(graph, &array)?,
                }
                arrays.push(array);
            }
            self.add_stages(graph, &arrays, sides, &meetings)?;
            let entries = arrays.iter().map(|array| array.tensor.index(0, 0));
            if len <= run {
                return entries.zip(outs).try_for_each(|(entries, out)| {
                    deliver(graph, &entries?.slice(0, 0..kept)?, out)
                });
            }
            sources = entries.map(|x| winners(&x?, run).map(Some)).collect::<Result<_>>()?;
            len = len / (2 * run) * run + run.min(len % (2 * run));
            meetings = halvings(run / 2).collect();
        }
    }

    /// The sides of a tile's box with which `meetings` are quickest, and the tiles to use. A box
    /// has a power of two of entries, so that a stage is either within boxes or between two.
    fn plan(
        &self,
        graph: &Graph,
        [len, sequences]: [u64; 2],
        arrays: usize,
        meetings: &[Meeting],
    ) -> ([u64; 3], Tiles) {
        let (machine, bytes) = (graph.machine(), WORD_BYTES * arrays as u64);
        let own = graph.tiles_holding(2 * bytes * len * sequences);
        let tiles = u64::from(own.count);
        let workers = u64::from(machine.workers());
        let sizes = (1..=len.next_power_of_two().ilog2().max(1)).rev().map(|power| 1u64 << power);
        let boxes = sizes.filter(|&entries| len.div_ceil(entries) <= tiles).map(|entries| {
            let width = sequences.div_ceil(tiles / len.div_ceil(entries));
            // Until each worker has a pair, more tiles are no quicker.
            [1, entries, width.max(2 * workers / entries).min(sequences)]
        });
        let cycles = |&[_, entries, width]: &[u64; 3]| {
            let held = entries.min(len) * width;
            let moving = machine.superstep_overhead() + machine.exchange_time(Bytes(held * bytes));
            let each = meetings.iter().map(|&(distance, mirrored)| {
                let stage = Stage::new(distance.min(entries / 2) as u32, width as u32, mirrored);
                let moves = if distance < entries { 0 } else { 2 };
                stage.cycles(self.rates, held, workers) + moves * moving.0
            });
            moving.0 + each.sum::<u64>()
        };
        (boxes.min_by_key(cycles).expect("one box can have a whole sequence"), own)
    }

    fn add_stages(
        &self,
        graph: &mut Graph,
        arrays: &[Boxed],
        sides: [u64; 3],
        meetings: &[Meeting],
    ) -> Result<()> {
        let mut sets = FxHashMap::default();
        for &meeting @ (distance, mirrored) in meetings {
            let name = format!("{}_{distance}", if mirrored { "mirror" } else { "distance" });
            match sets.get(&meeting) {
                Some(&set) => graph.named(&name, |graph| graph.execute_again(set)),
                None => {
                    let mut set = graph.new_compute_set(name);
                    self.add_vertices(&mut set, arrays, sides, meeting)?;
                    sets.insert(meeting, graph.execute(set)?);
                }
            }
        }
        Ok(())
    }

    /// Where two boxes meet, each of their tiles takes half of the first box, with its partners.
    fn add_vertices(
        &self,
        set: &mut ComputeSet,
        arrays: &[Boxed],
        [_, entries, width]: [u64; 3],
        (distance, mirrored): Meeting,
    ) -> Result<()> {
        let (cells, half) = (&arrays[0].cells, entries / 2);
        let side_by_side = arrays[0].tensor.shape()[2].div_ceil(width);
        for (number, cell) in cells.iter().enumerate() {
            let (part, column) = (number as u64 / side_by_side, number as u64 % side_by_side);
            let edges: Vec<Edge> = if distance < entries {
                if cell.sides()[1] <= distance {
                    continue;
                }
                arrays.iter().map(|array| array.edge(cell)).collect()
            } else {
                let apart = distance / entries;
                let other = part ^ if mirrored { 2 * apart - 1 } else { apart };
                let Some(other_cell) = cells.get((other * side_by_side + column) as usize) else {
                    continue;
                };
                let ([low, high], start) =
                    if part < other { ([cell, other_cell], 0) } else { ([other_cell, cell], half) };
                let facing = if mirrored { half - start } else { start };
                let partners = facing..high.sides()[1].min(facing + half);
                if partners.is_empty() {
                    continue;
                }
                let runs = [(low, start..start + half), (high, partners)];
                arrays.iter().map(|array| joined(set, array, &runs)).collect()
            };
            let fields = ["keys", "values"].into_iter().zip(edges);
            fields
                .fold(set.vertex(&self.codelet, cell.tile), |x, (field, edge)| x.edge(field, edge))
                .state("distance", distance.min(half) as u32)
                .state("width", cell.sides()[2] as u32)
                .state("mirrored", mirrored)
                .state("descending", self.descending)
                .add()?;
        }
        Ok(())
    }
}

/// Some entries of each of some boxes, one after another.
fn joined(set: &mut ComputeSet, array: &Boxed, runs: &[(&Cell, Range<u64>)]) -> Edge {
    let mut place = 0;
    let pieces = runs.iter().map(|(cell, entries)| {
        let width = cell.sides()[2];
        let (slot, len) =
            (cell.first_slot + entries.start * width, (entries.end - entries.start) * width);
        let piece = Piece::run([place, slot as i64], len as i64);
        place += len as i64;
        RegionPiece { tensor: array.id(), tile: Some(cell.tile), piece }
    });
    set.region(array.tensor.dtype(), pieces)
}

/// Gives each element of `array` the number of its entry.
fn number(graph: &mut Graph, array: &Boxed) -> Result<()> {
    let (mut set, codelet) = (graph.new_compute_set("indices"), CodeletRef::new(Iota::new()));
    for cell in &array.cells {
        let vertex = set.vertex(&codelet, cell.tile).edge("out", array.edge(cell));
        let vertex = vertex.state("first", cell.ranges[1].start as i32);
        vertex.state("width", cell.sides()[2] as u32).add()?;
    }
    graph.execute(set).map(drop)
}

/// The first of each two runs of rows.
fn winners(rows: &Tensor, run: u64) -> Result<Tensor> {
    let (len, width) = (rows.shape()[0], rows.shape()[1]);
    let (pairs, paired) = (len / (2 * run), len - len % (2 * run));
    let firsts = rows.slice(0, 0..paired)?.reshape(&[pairs, 2 * run, width])?.slice(1, 0..run)?;
    let last = rows.slice(0, paired..len.min(paired + run))?;
    Tensor::concat(&[firsts.reshape(&[pairs * run, width])?, last], 0)
}

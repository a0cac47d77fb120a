//! `all_reduce`, `reduce_scatter` and `all_gather`, across groups of consecutive replicas.

mod doubling;
mod ring;

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_machine::{Bytes, Cycles};
use ipusim_region::Layout;

use crate::elementwise::lay_out;
use crate::layouts::{in_whole_vectors, stacked};
use crate::operands::apart_from;
use crate::params::params;
use crate::{Fill, Map, Op, Out};
use ring::Ring;

/// Doubling keeps several copies of the tensor, so it is only for one that takes less than one in
/// so many of a tile's bytes.
const SMALL_SHARE: u64 = 64;

params! {
    /// Combines a tensor across each group of consecutive replicas, over the links between IPUs.
    pub struct AllReduce {
        /// Each replica's own values.
        input as "in": Tensor,
    }
    optional {
        /// The group's result, on each of its replicas. A new one is laid out as `in` is.
        out: Out = Out::NEW,
        /// How values are combined; `add` by default.
        operation: Operation = Operation::Add,
        /// The replicas in each group; all by default.
        group_size: Option<u64> = None,
    }
}

params! {
    /// Combines a tensor across each group of consecutive replicas, and gives each its own part.
    pub struct ReduceScatter {
        /// Each replica's own values.
        input as "in": Tensor,
    }
    optional {
        /// On the kth replica of a group, the kth of equal parts of the result's first dimension.
        /// Past the end of that there are zeros. One that exists needs only as many elements.
        out: Out = Out::NEW,
        /// How values are combined; `add` by default.
        operation: Operation = Operation::Add,
        /// The replicas in each group; all by default.
        group_size: Option<u64> = None,
    }
}

params! {
    /// Gives each replica the values of all in its group of consecutive replicas.
    pub struct AllGather {
        /// Each replica's own values.
        input as "in": Tensor,
    }
    optional {
        /// Those of the group, along a new first dimension. One that exists needs only as many elements.
        out: Out = Out::NEW,
        /// The replicas in each group; all by default.
        group_size: Option<u64> = None,
    }
}

impl Op for AllReduce {
    const NAME: &str = "all_reduce";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let (input, group) = (&self.input, group_of(graph, self.group_size)?);
        check_type(self.operation, input)?;
        let is_mapped = |tensor: &Tensor| graph.is_mapped(tensor);
        if !is_mapped(input) && !self.out.existing().is_some_and(is_mapped) {
            graph.offer_layout(input, &in_whole_vectors(graph, input.dtype(), input.len()));
        }
        let form = (input.dtype(), input.shape());
        let out = lay_out(graph, std::slice::from_ref(input), &self.out, form, &[])?;
        if out.is_empty() {
            return Ok(out);
        }
        let cut = ring::cut(graph, &out, group);
        if group == 1 || is_small(graph, &out, (&cut.0, cut.1), group) {
            return doubling::all_reduce(graph, [input, &out], self.operation, group).map(|()| out);
        }
        graph.check_all_writable(&out)?;
        load_terms(graph, self.operation, input, &out)?;
        let ring = Ring::new(graph, &out, cut, group)?;
        ring.all_reduce(graph, self.operation.on_partials()).map(|()| out)
    }
}

impl Op for ReduceScatter {
    const NAME: &str = "reduce_scatter";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let (input, group) = (&self.input, group_of(graph, self.group_size)?);
        check_type(self.operation, input)?;
        let mut shape = if input.rank() == 0 { vec![1] } else { input.shape().to_vec() };
        shape[0] = shape[0].div_ceil(group.into());
        let (out, chunk) = part(graph, &self.out, input, &shape)?;
        if out.is_empty() {
            return Ok(out);
        }
        let rows = stacked(&chunk, group.into());
        if input.len() == rows.len() {
            graph.offer_layout(input, &rows);
        }
        let is_ready = self.operation != Operation::SquareAdd
            && graph.is_mapped(input)
            && input.view().whole_tensor().is_some_and(|id| *graph.layout(id) == rows);
        let mut whole = input.clone();
        if !is_ready {
            whole = graph.tensor_with_layout(
                graph.label("terms"),
                input.dtype(),
                &[rows.len()],
                rows,
            )?;
            load_terms(graph, self.operation, &input.flatten()?, &whole.slice(0, ..input.len())?)?;
            // Every replica has these terms, and they must come to 0.
            let nothing =
                if self.operation == Operation::LogAdd { -f64::from(group).ln() } else { 0.0 };
            let padding = whole.slice(0, input.len()..)?;
            graph.named("pad", |graph| Fill::new(nothing).out(padding).build(graph))?;
        }
        let ring = Ring::new(graph, &whole, (chunk, 1), group)?;
        ring.reduce(graph, self.operation.on_partials())?;
        graph.named("deliver", |graph| graph.copy(ring.own_chunk(), &out)).map(|()| out)
    }
}

impl Op for AllGather {
    const NAME: &str = "all_gather";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let (input, group) = (&self.input, group_of(graph, self.group_size)?);
        let shape = [&[group.into()], input.shape()].concat();
        let chunk = in_whole_vectors(graph, input.dtype(), input.len());
        graph.offer_layout(input, &chunk);
        let (out, rows) = (result(graph, &self.out, input, &shape)?, stacked(&chunk, group.into()));
        graph.offer_layout(&out, &rows);
        if out.is_empty() {
            return Ok(out);
        }
        graph.check_all_writable(&out)?;
        let (mut whole, input) = (out.clone(), apart_from(graph, input, &out)?);
        if out.view().whole_tensor().is_none_or(|id| *graph.layout(id) != rows) {
            whole = graph.tensor_like(graph.label("gathered"), &out, rows)?;
        }
        let ring = Ring::new(graph, &whole, (chunk, 1), group)?;
        graph.named("load", |graph| graph.copy(&input, ring.own_chunk()))?;
        graph.reserve(&whole);
        ring.gather(graph)?;
        graph.named("deliver", |graph| graph.copy(&whole, &out)).map(|()| out)
    }
}

fn group_of(graph: &Graph, asked: Option<u64>) -> Result<u32> {
    let replicas = u64::from(graph.replicas());
    match asked.unwrap_or(replicas) {
        group if group > 0 && replicas.is_multiple_of(group) => Ok(group as u32),
        group => Err(diagnostic!(BadValue, "{replicas} replica(s) do not make groups of {group}")
            .in_key("group_size")),
    }
}

fn check_type(operation: Operation, input: &Tensor) -> Result<()> {
    if operation.types().contains(&input.dtype()) {
        return Ok(());
    }
    Err(diagnostic!(BadType, "`{operation}` does not work on {}", input.dtype()).in_key("in"))
}

/// A new tensor of `shape`, or one that exists and has as many elements.
fn result(graph: &mut Graph, out: &Out, input: &Tensor, shape: &[u64]) -> Result<Tensor> {
    let made = match out.existing() {
        Some(own) if own.len() == shape.iter().product() => {
            out.checked(input.dtype(), own.shape()).map(|_| own.clone())
        }
        Some(own) => {
            Err(diagnostic!(BadShape, "`out` is {own}, but the result has the shape {shape:?}"))
        }
        None => graph.tensor(out.name(graph), input.dtype(), shape),
    };
    made.map_err(|error| error.in_key("out"))
}

/// A replica's part of a result, which is mapped, and the layout that it is made in.
fn part(
    graph: &mut Graph,
    out: &Out,
    input: &Tensor,
    shape: &[u64],
) -> Result<(Tensor, std::sync::Arc<Layout>)> {
    let out = result(graph, out, input, shape)?;
    let layout = in_whole_vectors(graph, out.dtype(), out.len());
    graph.offer_layout(&out, &layout);
    Ok((out, layout))
}

/// Puts a replica's own terms in `to`, so that the ring need only combine partial results.
fn load_terms(graph: &mut Graph, operation: Operation, from: &Tensor, to: &Tensor) -> Result<()> {
    graph.named("load", |graph| match operation {
        Operation::SquareAdd => {
            Map::new([from.clone()], "square(_1)").out(to).build(graph).map(drop)
        }
        _ => graph.copy(from, to),
    })
}

/// Whether doubling is likely to be quicker than a ring of these chunks, and takes little memory.
fn is_small(graph: &Graph, tensor: &Tensor, (chunk, parts): (&Layout, u64), group: u32) -> bool {
    let (machine, size, group64) = (graph.machine(), tensor.dtype().size(), u64::from(group));
    let fullest = chunk.blocks().iter().map(|&(_, slots)| slots).max().unwrap_or(0);
    let fixed = machine.global_sync_cycles()
        + machine.link_latency(&machine.route(0, graph.ipus()))
        + machine.link_message_time(chunk.blocks().len() as u64 / u64::from(graph.ipus()))
        + machine.superstep_overhead();
    let step =
        |len: u64| fixed + machine.link_time(Bytes(len * size / u64::from(graph.ipus())), None);
    // Distant peers share links: over all the rounds, about as if each sent once for every other rung.
    let shared: Cycles = machine.link_time(Bytes(tensor.len() * size), None) * (group64 / 4);
    fullest * parts * group64 * size * SMALL_SHARE <= machine.bytes_per_tile().0.max(1 << 16)
        && step(tensor.len()) * doubling::copies(group) + shared
            <= step(chunk.len()) * (2 * (group64 - 1) * parts)
}

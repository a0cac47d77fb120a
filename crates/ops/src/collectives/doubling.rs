//! An all-reduce in few steps, for tensors that are small.
//!
//! The group is cut by its prime factors, and for each factor every replica gets all the values of
//! its peers and combines them. With a power of two that is recursive doubling. Peers combine the
//! same values in the same order, or a pair whose order does not matter, so all end with the same bits.

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};

use crate::Reduce;
use crate::layouts::stacked;
use crate::reduce::reduce_together;

/// How often each replica receives a whole tensor.
pub(super) fn copies(group: u32) -> u64 {
    prime_factors(group).into_iter().map(|peers| if peers == 2 { 1 } else { peers.into() }).sum()
}

/// Both tensors are mapped, and not empty.
pub(super) fn all_reduce(
    graph: &mut Graph,
    [input, out]: [&Tensor; 2],
    mut operation: Operation,
    group: u32,
) -> Result<()> {
    let (input, layout) = (input.flatten()?, graph.layout_of(out));

    // A stack has a row for each peer. Its own values are in the first row of a pair, and in
    // every row otherwise, where the order of the rows must be the same on all the replicas.
    let factors = prime_factors(group);
    let stacks = factors.iter().enumerate().map(|(round, &peers)| {
        let name = graph.label(&format!("round{}/peers", round + 1));
        graph.tensor_with_layout(
            name,
            input.dtype(),
            &[peers.into(), input.len()],
            stacked(&layout, peers.into()),
        )
    });
    let stacks = stacks.collect::<Result<Vec<_>>>()?;
    graph.named("stack", |graph| graph.copy(&input, &stacks[0].index(0, 0)?))?;

    let mut stride = 1;
    for (round, (stack, &peers)) in stacks.iter().zip(&factors).enumerate() {
        let result = stacks.get(round + 1).map_or(out.flatten(), |next| next.index(0, 0))?;
        graph.named(&format!("round{}", round + 1), |graph| {
            gather_from_peers(graph, stack, peers, stride)?;
            reduce_together(graph, &[Reduce::new(stack, [0]).operation(operation).out(result)])
        })?;
        (operation, stride) = (operation.on_partials(), stride * peers);
    }
    Ok(())
}

/// Fills the rows of `stack` from the first rows of `peers` replicas that are `stride` apart.
fn gather_from_peers(graph: &mut Graph, stack: &Tensor, peers: u32, stride: u32) -> Result<()> {
    let (own, replicas) = (stack.index(0, 0)?, 0..graph.replicas());
    let peer =
        |replica: u32, number: u32| replica - replica / stride % peers * stride + number * stride;
    if peers == 2 {
        let partners: Vec<_> =
            replicas.map(|replica| Some(peer(replica, 1 - replica / stride % 2))).collect();
        return graph.copy_between_replicas(&own, &stack.index(0, 1)?, &partners);
    }
    let others = stack.slice(0, 1..)?;
    graph.named("stack", |graph| graph.copy(&own.broadcast_to(others.shape())?, &others))?;
    (0..peers).filter(|_| peers > 1).try_for_each(|number| {
        let sources: Vec<_> = replicas
            .clone()
            .map(|replica| Some(peer(replica, number)).filter(|&peer| peer != replica))
            .collect();
        let row = stack.index(0, number.into())?;
        graph.named(&format!("peer{number}"), |graph| {
            graph.copy_between_replicas(&row, &row, &sources)
        })
    })
}

/// With their repeats; for 1 it is 1.
fn prime_factors(mut number: u32) -> Vec<u32> {
    let mut factors = Vec::new();
    while let Some(factor) = (2..=number).find(|&factor| number.is_multiple_of(factor)) {
        factors.push(factor);
        number /= factor;
    }
    if factors.is_empty() { vec![1] } else { factors }
}

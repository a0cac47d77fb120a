//! Moves elements between layouts whose innermost dimensions differ.
//!
//! A plain copy between such layouts goes an element at a time. Regrouping cuts the tensor into
//! small matrices whose rows are contiguous in the source and whose columns are contiguous in the
//! destination, and transposes them, so that every copy moves whole runs.

mod grouping;
mod plan;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Recipe, Tensor};
use ipusim_machine::Bytes;
use ipusim_region::TileId;

use crate::layouts::copy_cycles;
pub(crate) use grouping::Grouping;
use plan::Plan;
pub(crate) use plan::TileChoice;

/// The elements that are looked at to tell whether a copy crosses tiles.
const SAMPLES: u64 = 32;
/// A prime above the length of any tensor.
const SCATTER: u64 = 1_779_033_704_051;

/// `input` laid out as `like`, which has as many elements, if transposing it is cheaper than
/// working across the mismatch; otherwise `input` itself.
pub fn regroup(graph: &mut Graph, input: &Tensor, like: &Tensor) -> Result<Tensor> {
    graph.guarded([input, like], |graph| {
        if input.len() != like.len() {
            return Err(diagnostic!(BadShape, "cannot lay {input} out as {like}"));
        }
        graph.settle(like);
        if !graph.is_mapped(input) {
            graph.offer_layout(input, &graph.layout_of(like));
        }
        // A new tensor would have no scale.
        let plan = cheapest(graph, input, like, like)?.filter(|_| !input.dtype().is_f8());
        let Some(plan) = plan else { return Ok(input.clone()) };
        let (name, layout) = (graph.label("regrouped"), graph.layout_of(like));
        let out = graph.tensor_with_layout(name, input.dtype(), input.shape(), layout)?;
        in_own_step(graph, |graph, set| plan.add(graph, set, input, &out)).map(|()| out)
    })
}

/// Does what [`Graph::copy`] does, with transposition vertices where those are cheaper.
pub fn regroup_into(graph: &mut Graph, from: &Tensor, to: &Tensor) -> Result<()> {
    graph.guarded([from, to], |graph| {
        let agree = (from.dtype(), from.len()) == (to.dtype(), to.len()) && !to.dtype().is_f8();
        if agree
            && graph.is_mapped(from)
            && graph.is_mapped(to)
            && !from.overlaps(to)
            && let Some(plan) = cheapest(graph, from, to, to)?
        {
            return in_own_step(graph, |graph, set| plan.add(graph, set, from, to));
        }
        graph.copy(from, to)
    })
}

/// `input`, which is broadcast to `out`, or a copy of it that runs the way `out` does, if
/// element-wise work on `out` is then quicker. Both are mapped.
pub(crate) fn regrouped_for(graph: &mut Graph, input: &Tensor, out: &Tensor) -> Result<Tensor> {
    let layout = |tensor: &Tensor| tensor.view().whole_tensor().map(|id| graph.layout(id));
    let is_alike = layout(input).is_some_and(|own| Some(own) == layout(out));
    // The exchange puts whole words anywhere, and a vector runs only one way.
    let is_words = input.dtype().size() >= graph.machine().exchange_word_bytes().0;
    if is_alike || is_words || input.shape().iter().filter(|&&len| len > 1).count() < 2 {
        return Ok(input.clone());
    }
    let own = input.shape().iter().rev().chain(std::iter::repeat(&1));
    let first_copy = (0..out.rank())
        .rev()
        .zip(own)
        .try_fold(out.clone(), |view, (dim, &len)| view.slice(dim, ..len))?;
    match cheapest(graph, input, &first_copy, out)? {
        Some(plan) => in_own_step(graph, |graph, set| transposed(graph, set, input, plan)),
        None => Ok(input.clone()),
    }
}

/// A copy of `tensor` with runs of `len` along `axis`, made by vertices in `set`; or `tensor` itself
/// if it runs that way already, or if transposing would not pay.
pub(crate) fn regrouped(
    graph: &mut Graph,
    set: &mut Recipe,
    tensor: &Tensor,
    (axis, len): (usize, u64),
    tile_choice: TileChoice,
) -> Result<Tensor> {
    let runs = Grouping::of(graph, tensor).map(|own| [Grouping::along(tensor, axis, len), own]);
    runs.map_or(Ok(tensor.clone()), |runs| regrouped_as(graph, set, tensor, runs, tile_choice))
}

/// The same, given the grouping that is wanted and then that of `tensor`. As in PopLibs, runs of
/// whole vectors are always transposed.
pub(crate) fn regrouped_as(
    graph: &mut Graph,
    set: &mut Recipe,
    tensor: &Tensor,
    runs: [Grouping; 2],
    tile_choice: TileChoice,
) -> Result<Tensor> {
    let share = tensor.len().div_ceil(graph.tiles().count.into());
    let pays = |plan: &Plan| {
        let moving = |run| moving_cycles(graph, tensor, share, run, true);
        let machine = graph.machine();
        machine.superstep_overhead().0 + plan.cycles(machine) + moving(plan.run_len()) < moving(1)
    };
    match Plan::new(graph, tensor, runs, tile_choice)?
        .filter(|plan| plan.is_in_vectors() || pays(plan))
    {
        Some(plan) => transposed(graph, set, tensor, plan),
        None => Ok(tensor.clone()),
    }
}

/// A new tensor that stays where `plan` makes it.
fn transposed(graph: &mut Graph, set: &mut Recipe, from: &Tensor, plan: Plan) -> Result<Tensor> {
    let out = graph.tensor(graph.label("regrouped"), from.dtype(), from.shape())?;
    graph.offer_layout(&out, &plan.layout(&out)?);
    plan.add(graph, set, from, &out).map(|()| out)
}

fn in_own_step<T>(
    graph: &mut Graph,
    add: impl FnOnce(&mut Graph, &mut Recipe) -> Result<T>,
) -> Result<T> {
    let mut set = Recipe::new("regroup");
    let made = add(graph, &mut set)?;
    graph.execute_recipe(set).map(|()| made)
}

/// The quickest way to make `from` run as `like` does, unless a plain copy is as quick. The elements
/// then go to the tiles of `to`, which is `like` or several copies of it.
fn cheapest(graph: &Graph, from: &Tensor, like: &Tensor, to: &Tensor) -> Result<Option<Plan>> {
    let runs = Grouping::of(graph, like).zip(Grouping::of(graph, from));
    let Some(runs) = runs.filter(|(wanted, own)| wanted.step != own.step) else { return Ok(None) };
    let (machine, ends) = (graph.machine(), [from, to].map(|tensor| graph.layout_of(tensor)));
    let fullest = ends[1].blocks().iter().map(|block| block.1).max().unwrap_or(0);
    let tiles = ends.iter().map(|end| end.blocks()).max_by_key(|blocks| blocks.len());
    let tiles = Vec::from_iter(tiles.into_iter().flatten().map(|&(tile, _): &(TileId, _)| tile));
    let crosses_tiles = like.len() < to.len() || crosses_tiles(graph, from, to)?;

    let (mut best, mut least) = (None, moving_cycles(graph, from, fullest, 1, crosses_tiles));
    // Working where the data is saves an exchange, unless that heaps the work on a few tiles.
    for (tile_choice, exchanges) in
        [(TileChoice::Home, 0), (TileChoice::Beside(like), 0), (TileChoice::Spread(&tiles), 1)]
    {
        let Some(plan) = Plan::new(graph, from, runs.into(), tile_choice)? else { break };
        let cycles = exchanges * machine.superstep_overhead().0
            + plan.cycles(machine)
            + moving_cycles(graph, from, fullest, plan.run_len(), crosses_tiles);
        if cycles < least {
            (best, least) = (Some(plan), cycles);
        }
    }
    Ok(best)
}

fn crosses_tiles(graph: &Graph, from: &Tensor, to: &Tensor) -> Result<bool> {
    let (from, to) = (from.flatten()?, to.flatten()?);
    // Evenly spaced samples can all lie on a diagonal, which stays on its tiles.
    let scattered = |sample: u64| (sample.pow(3) * SCATTER % from.len()) as i64;
    for position in (0..SAMPLES).map(scattered) {
        let tile =
            |tensor: &Tensor| tensor.index(0, position).map(|one| graph.placement(&one)[0].0);
        if tile(&from)? != tile(&to)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Roughly the cycles for a tile to move `len` elements of `tensor` in runs of `run`. If there is an
/// exchange it puts whole words in place, and anything else is picked apart by the workers as well.
fn moving_cycles(graph: &Graph, tensor: &Tensor, len: u64, run: u64, has_exchange: bool) -> u64 {
    let (machine, dtype) = (graph.machine(), tensor.dtype());
    let (bytes, exchange) =
        (run * dtype.size(), machine.exchange_time(Bytes(len * dtype.size())).0);
    let on_tile = copy_cycles(machine, dtype, len, run, bytes);
    match has_exchange {
        true if bytes.is_multiple_of(machine.exchange_word_bytes().0) => exchange,
        true => exchange + on_tile,
        false => on_tile,
    }
}

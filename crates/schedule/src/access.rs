//! Which stored elements a task reads and writes.

use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Directive, Edge, EdgeSource, Graph, Tensor, VertexId};
use ipusim_region::{KEY, Pattern, Piece, TensorId, TileId, VALUE};

use crate::Task;

/// What is done to some elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// They are read.
    Read,
    /// They are written.
    Write,
    /// Their values are dead from here on.
    Undefine,
}

/// One use of a strided set of elements on one tile.
#[derive(Clone, Debug)]
pub struct Access {
    /// What is done.
    pub how: Use,
    /// To which tensor.
    pub tensor: TensorId,
    /// On which tile.
    pub tile: TileId,
    /// To which slots, as serials (see `Layout::slots_before`).
    pub serials: Pattern,
    /// By which vertex, and through which of its compute set's edges.
    pub by: Option<(VertexId, usize)>,
}

/// Emits the stored pieces of an edge, as (place in the edge, slot).
pub(crate) fn locate_edge(
    graph: &Graph,
    set: &ComputeSet,
    edge: &Edge,
    emit: &mut dyn FnMut(TensorId, TileId, Piece),
) {
    locate_wanted(graph, set, edge, &|_| true, emit);
}

fn locate_wanted(
    graph: &Graph,
    set: &ComputeSet,
    edge: &Edge,
    wanted: &dyn Fn(TensorId) -> bool,
    emit: &mut dyn FnMut(TensorId, TileId, Piece),
) {
    let len = edge.extent().len as i64;
    match edge.source() {
        EdgeSource::Slots { tensor, tile, first } if len > 0 && wanted(tensor) => {
            emit(tensor, tile, Piece::run([0, first as i64], len));
        }
        EdgeSource::Region(region) => {
            for part in set.pieces_of(region).iter().filter(|part| wanted(part.tensor)) {
                let piece = part.piece.clone();
                match part.tile {
                    Some(tile) => emit(part.tensor, tile, piece),
                    None => graph
                        .layout(part.tensor)
                        .locate(piece, &mut |tile, piece| emit(part.tensor, tile, piece)),
                }
            }
        }
        _ => {}
    }
}

impl Task {
    /// The views that it uses, other than through vertices.
    pub(crate) fn views(&self) -> Vec<(Use, &Tensor)> {
        match self {
            Self::Directive(Directive::Stamp(Some(to))) => vec![(Use::Write, to)],
            Self::Execute(_) | Self::Directive(_) => Vec::new(),
            // A replica with no source keeps what it had.
            Self::Copy(from, to, Some(sources)) if sources.contains(&None) => {
                vec![(Use::Read, from), (Use::Read, to), (Use::Write, to)]
            }
            Self::Copy(from, to, _) => vec![(Use::Read, from), (Use::Write, to)],
            // It passes on what is unwritten too, so its reads are never at fault.
            Self::Handover(pairs) => pairs.iter().map(|[_, to]| (Use::Write, to)).collect(),
            Self::StreamIn(_, to) | Self::Reserve(to) => vec![(Use::Write, to)],
            Self::Remote(copy) => {
                let rows = copy.rows.tensor().map(|rows| (Use::Read, rows));
                let how = if copy.is_load { Use::Write } else { Use::Read };
                rows.into_iter().chain([(how, &copy.tensor)]).collect()
            }
            Self::WriteUndef(tensor) => vec![(Use::Undefine, tensor)],
            Self::StreamOut(from, _)
            | Self::Print(from)
            | Self::Test(from)
            | Self::Output(from) => {
                vec![(Use::Read, from)]
            }
        }
    }

    /// The accesses that are `wanted`. A write that names an element twice keeps its repeats.
    pub(crate) fn accesses(
        &self,
        graph: &Graph,
        wanted: &dyn Fn(TensorId, Use) -> bool,
    ) -> Vec<Access> {
        if let Self::Execute(set) = *self {
            return of_vertices(graph, graph.compute_set(set), wanted);
        }
        let views = self.views().into_iter();
        views.flat_map(|(how, view)| of_view(graph, how, view, &|id| wanted(id, how))).collect()
    }
}

/// As [`Task::accesses`], for one use of a view.
pub(crate) fn of_view(
    graph: &Graph,
    how: Use,
    view: &Tensor,
    wanted: &dyn Fn(TensorId) -> bool,
) -> Vec<Access> {
    let mut accesses = Vec::new();
    for (tensor, piece) in view.view().pieces().into_iter().filter(|&(tensor, _)| wanted(tensor)) {
        graph.layout(tensor).locate(piece, &mut |tile, piece| {
            accesses.push(access(graph, (how, None), tensor, tile, piece))
        });
    }
    accesses
}

/// As [`Task::accesses`], for a compute set.
pub(crate) fn of_vertices(
    graph: &Graph,
    set: &ComputeSet,
    wanted: &dyn Fn(TensorId, Use) -> bool,
) -> Vec<Access> {
    let mut accesses = Vec::new();
    // The regions that have nothing wanted to read: a multicast is looked at once.
    let mut is_dull = vec![false; set.region_count()];
    for vertex in (0..set.vertices().len() as u32).map(VertexId) {
        for (field, index) in set.connections(vertex) {
            let (edge, known) = (&set.edges()[index], accesses.len());
            let region = match edge.source() {
                EdgeSource::Region(region) if !field.role.writes() => Some(region.0 as usize),
                _ => None,
            };
            if region.is_some_and(|region| is_dull[region]) {
                continue;
            }
            let uses = [(Use::Read, field.role.reads()), (Use::Write, field.role.writes())];
            for (how, _) in uses.into_iter().filter(|&(_, applies)| applies) {
                let wanted = |tensor| wanted(tensor, how);
                locate_wanted(graph, set, edge, &wanted, &mut |tensor, tile, piece| {
                    accesses.push(access(graph, (how, Some((vertex, index))), tensor, tile, piece));
                });
            }
            region.into_iter().for_each(|region| is_dull[region] = accesses.len() == known);
        }
    }
    accesses
}

fn access(
    graph: &Graph,
    (how, by): (Use, Option<(VertexId, usize)>),
    tensor: TensorId,
    tile: TileId,
    piece: Piece,
) -> Access {
    let slots = if how == Use::Write {
        piece.map(|[_, slot]| [slot]).sorted_by(KEY)
    } else {
        piece.track(VALUE)
    };
    let serials = slots.shifted(KEY, graph.layout(tensor).slots_before(tile) as i64);
    Access { how, tensor, tile, serials, by }
}

/// As in "`x[1, 2]` on tile 3".
pub(crate) fn describe_element(graph: &Graph, tensor: TensorId, serial: u64) -> String {
    let def = graph.def(tensor);
    match graph.layout(tensor).element_at(serial) {
        (tile, Some(index)) => format!("`{}` on tile {tile}", def.element_name(index)),
        (tile, None) => format!("a gap in `{}` on tile {tile}", def.name),
    }
}

/// As in "vertex 4 (`Stub` on tile 2, field `in`)".
pub fn describe_vertex(set: &ComputeSet, (vertex, edge): (VertexId, usize)) -> String {
    let tile = set.vertices()[vertex.0 as usize].tile;
    let field =
        set.connections(vertex).find(|&(_, own)| own == edge).map_or("", |(field, _)| &field.name);
    format!("vertex {} (`{:?}` on tile {tile}, field `{field}`)", vertex.0, set.codelet_of(vertex))
}

//! A compute set, with the moves that put its fields on the right tiles.

use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Edge, EdgeSource, VertexId};
use ipusim_machine::Bytes;
use ipusim_region::{KEY, TensorId, TileId, VALUE, foresee};
use ipusim_vertex::{Extent, Form, Role};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::copy::source_piece;
use super::hazards::{Alias, Interference};
use super::traffic::{SourcePiece, Traffic};
use super::{Lowering, placement, workers};
use crate::access::locate_edge;
use crate::counting_sort::sort_by_number;
use crate::work::{Load, Phase};
use crate::{EdgePlace, Place, StepKind, TaskBuffers};

/// A pointer, or a pointer with a short count.
const STATE_ITEM: Bytes = Bytes(4);

/// An edge that may not be where its vertex needs it.
#[derive(Clone, Copy)]
struct Request {
    edge: usize,
    tile: TileId,
    role: Role,
    align: u64,
    /// The scratch buffer that it goes to if it is moved.
    scratch: usize,
    /// Equal for requests of the same elements.
    group: u32,
}

/// Numbers the different edges of a compute set, in order of appearance.
struct Groups {
    /// The first edge of each region. Nearly always the others are the same.
    by_region: Vec<Option<(Extent, u32)>>,
    others: FxHashMap<Edge, u32>,
    count: u32,
}

impl Groups {
    fn new(set: &ComputeSet) -> Self {
        Self { by_region: vec![None; set.region_count()], others: FxHashMap::default(), count: 0 }
    }

    fn of(&mut self, edge: Edge) -> u32 {
        let first = match edge.source() {
            EdgeSource::Region(region) => {
                Some(*self.by_region[region.0 as usize].get_or_insert((edge.extent(), self.count)))
            }
            _ => None,
        };
        let group = match first {
            Some((extent, group)) if extent == edge.extent() => group,
            _ => *self.others.entry(edge).or_insert(self.count),
        };
        self.count = self.count.max(group + 1);
        group
    }
}

impl Lowering<'_> {
    pub(super) fn execute(&mut self, set: &ComputeSet) {
        self.note_footprints(set);
        let mut interference = self.check_vertices(set);
        if self.diagnostics.has_errors() {
            return;
        }
        interference.crowded = placement::crowded(self.graph, set);
        let (mut gather, mut scatter) = (Traffic::new(self, None), Traffic::new(self, None));
        let (mut operands, requests) = self.place_local_edges(set, &interference);
        let mut source_pieces = Vec::new();
        let groups = Vec::from_iter(requests.chunk_by(|a, b| a.group == b.group));
        foresee(groups.len(), |index| {
            locate_edge(self.graph, set, &set.edges()[groups[index][0].edge], &mut |_, _, _| {})
        });
        for requests in groups {
            source_pieces.clear();
            locate_edge(
                self.graph,
                set,
                &set.edges()[requests[0].edge],
                &mut |tensor, tile, piece| source_pieces.push(source_piece(tensor, tile, piece)),
            );
            let traffic = [&mut gather, &mut scatter];
            self.serve(set, (requests, &source_pieces), &interference, &mut operands, traffic);
        }
        self.check_shared(set, &interference, &operands);
        self.work.before = gather.finish(self, "", "/copy_in");
        self.run_vertices(set, &interference, &operands);
        self.take_workspaces(set);
        self.work.rules = placement::rules(set, &operands, self.buffers);
        self.work.after = scatter.finish(self, "/out", "/copy_out");
        self.note_vertices(set, &interference, &operands);
        if self.options.for_replay() {
            let users =
                vertices(set).filter(|&vertex| set.codelet_of(vertex).signature().is_checked);
            let outputs = users
                .flat_map(|vertex| set.connections(vertex))
                .filter(|(field, _)| field.role == Role::Output);
            let buffers = outputs.map(|(_, edge)| operands[edge].buffer);
            self.work.outputs_in_place =
                buffers.filter(|&x| self.buffers.is_tensor(x)).map(|x| TensorId(x.0)).collect();
            self.work.operands = operands;
        }
    }

    fn note_footprints(&mut self, set: &ComputeSet) {
        let (mut is_read, mut last_read) = (vec![false; set.region_count()], None);
        for (field, edge) in vertices(set).flat_map(|vertex| set.connections(vertex)) {
            let mut note = |tensor, count| {
                if !field.role.writes() && last_read.replace(tensor) == Some(tensor) {
                    return;
                }
                let footprint = self.work.footprints.entry(tensor).or_default();
                footprint.reads |= field.role.reads();
                footprint.written =
                    footprint.written.saturating_add(if field.role.writes() { count } else { 0 });
            };
            let edge = &set.edges()[edge];
            match edge.source() {
                EdgeSource::Slots { tensor, .. } if edge.extent().len > 0 => {
                    note(tensor, edge.extent().len)
                }
                EdgeSource::Region(region)
                    if field.role.writes() || !is_read[region.0 as usize] =>
                {
                    is_read[region.0 as usize] |= field.role.reads();
                    set.pieces_of(region)
                        .iter()
                        .for_each(|part| note(part.tensor, part.piece.count() as u64));
                }
                _ => {}
            }
        }
    }

    /// Settles the edges that need no search, and groups the others by their source.
    fn place_local_edges(
        &mut self,
        set: &ComputeSet,
        interference: &Interference,
    ) -> (Vec<EdgePlace>, Vec<Request>) {
        let nowhere =
            EdgePlace { buffer: self.buffers.scratch(0), offset: Bytes::ZERO, overwritten: false };
        let mut operands = vec![nowhere; set.edges().len()];
        let (mut requests, mut groups) = (Vec::with_capacity(operands.len()), Groups::new(set));
        let mut constants = FxHashMap::default();
        let scratch = Vec::from_iter(set.codelets().iter().map(placement::scratch_of_fields));
        for vertex in vertices(set) {
            let row = set.vertices()[vertex.0 as usize];
            let tile = row.tile;
            for (id, field, index) in placement::edges_by_field(set, vertex) {
                let (edge, extent) = (set.edges()[index], set.edges()[index].extent());
                let request = Request {
                    edge: index,
                    tile,
                    role: field.role,
                    align: field.align.into(),
                    scratch: scratch[row.codelet as usize][id],
                    group: 0,
                };
                let size = extent.dtype.size();
                self.work.vertex_bytes += Bytes(extent.len * size);
                let home = match edge.source() {
                    _ if extent.len == 0 => continue,
                    EdgeSource::Constant(id) => {
                        operands[index] = *constants.entry((tile, id)).or_insert_with(|| {
                            let offset = self.constants.take(tile, Bytes(extent.len * size));
                            let operand = EdgePlace {
                                buffer: self.buffers.constants(),
                                offset,
                                overwritten: false,
                            };
                            self.work.constants.extend(
                                self.options.for_replay().then_some((tile, operand, id, extent)),
                            );
                            operand
                        });
                        continue;
                    }
                    EdgeSource::Slots { tensor, tile, first } => {
                        Some((Place { buffer: tensor.into(), tile }, Bytes(first * size)))
                    }
                    EdgeSource::Region(_) => None,
                };
                match in_place(home, request, interference) {
                    Some(operand) => operands[index] = operand,
                    None => requests.push(Request { group: groups.of(edge), ..request }),
                }
            }
        }
        sort_by_number(&mut requests, |request| request.group);
        (operands, requests)
    }

    /// Finds room for `requests`, which are all for the same elements, and moves those once.
    fn serve(
        &mut self,
        set: &ComputeSet,
        (requests, source_pieces): (&[Request], &[SourcePiece]),
        interference: &Interference,
        operands: &mut [EdgePlace],
        [gather, scatter]: [&mut Traffic; 2],
    ) {
        let edge = set.edges()[requests[0].edge];
        let (size, bytes) =
            (edge.extent().dtype.size(), Bytes(edge.extent().len * edge.extent().dtype.size()));
        let home = contiguous_home(source_pieces, size);

        let are_apart = requests.is_sorted_by(|a, b| a.tile < b.tile);
        let mut readers = FxHashMap::default();
        let mut receivers = SmallVec::<[_; 16]>::new();
        for &request in requests {
            let place = Place { buffer: self.buffers.scratch(request.scratch), tile: request.tile };
            let mut stage = || {
                let offset = self.scratch[request.scratch].take(request.tile, bytes);
                receivers.extend(request.role.reads().then_some((place, offset)));
                EdgePlace { buffer: place.buffer, offset, overwritten: false }
            };
            operands[request.edge] = match in_place(home, request, interference) {
                Some(operand) => operand,
                None if request.role == Role::Input && are_apart => stage(),
                None if request.role == Role::Input => *readers.entry(place).or_insert_with(stage),
                None => {
                    let operand = stage();
                    for SourcePiece { from: home, piece } in source_pieces {
                        let back = piece.swapped().shifted(VALUE, (operand.offset.0 / size) as i64);
                        scatter.send(*home, size, &[SourcePiece::new(place, back)]);
                    }
                    operand
                }
            };
        }
        gather.multicast(&receivers, size, source_pieces);
    }

    fn run_vertices(
        &mut self,
        set: &ComputeSet,
        interference: &Interference,
        operands: &[EdgePlace],
    ) {
        let row = |vertex: &VertexId| &set.vertices()[vertex.0 as usize];
        let mut order: Vec<VertexId> = vertices(set).collect();
        sort_by_number(&mut order, |vertex| row(vertex).tile.0);
        let turns = turn_takers(interference, operands, self.buffers);

        let (mut counts, mut code) =
            (vec![0; set.codelets().len()], vec![Vec::new(); set.codelets().len()]);
        let (mut times, mut done) = (Vec::new(), 0);
        let mut busy = workers::TileWork::default();
        for on_tile in order.chunk_by(|a, b| row(a).tile == row(b).tile) {
            let tile = row(&on_tile[0]).tile;
            let mut state = Bytes::ZERO;
            for vertex in on_tile {
                let (codelet, cycles) = (row(vertex).codelet as usize, row(vertex).cycles);
                busy.add(set.codelets()[codelet].signature().kind, turns.get(vertex), cycles);
                counts[codelet] += 1;
                if code[codelet].last() != Some(&tile) {
                    code[codelet].push(tile);
                }
                state += state_bytes(set, *vertex);
            }
            times.push((tile, busy.take_time(self.graph.machine().workers())));
            self.resident.at(tile).vertex_state += state;
            self.work.tiles.extend(
                self.options.for_replay().then_some((tile, done..done + on_tile.len() as u32)),
            );
            done += on_tile.len() as u32;
        }

        let codelets = set
            .codelets()
            .iter()
            .map(|codelet| codelet.signature().name.clone())
            .zip(counts)
            .collect();
        let only_moves = set.codelets().iter().all(|codelet| codelet.codelet().only_moves());
        let phase = Phase {
            codelets,
            runs_vertices: true,
            only_moves,
            ..Phase::new(StepKind::Compute, "", Load::Some(times.into()))
        };
        self.work
            .phases
            .push(Phase { basis: set.costings().basis.unwrap_or(phase.basis), ..phase });
        self.work.code =
            set.codelets().iter().cloned().zip(code.into_iter().map(Into::into)).collect();
        self.work.counted = set.costings().are_open().then_some(turns);
        if self.options.for_replay() {
            self.work.vertices = order;
        }
    }
}

pub(super) fn vertices(set: &ComputeSet) -> impl Iterator<Item = VertexId> + use<> {
    (0..set.vertices().len() as u32).map(VertexId)
}

/// Where the pieces of (place in an edge, slot) start, if they are one run of one block.
pub(super) fn contiguous_home(source_pieces: &[SourcePiece], size: u64) -> Option<(Place, Bytes)> {
    let first_slot =
        |source_piece: &SourcePiece| source_piece.piece.base[VALUE] - source_piece.piece.base[KEY];
    let first = source_pieces.first()?;
    let in_step = |source_piece: &SourcePiece| {
        source_piece.from == first.from
            && first_slot(source_piece) == first_slot(first)
            && source_piece.piece.dims.iter().all(|dim| dim.step[KEY] == dim.step[VALUE])
    };
    source_pieces.iter().all(in_step).then(|| (first.from, Bytes(first_slot(first) as u64 * size)))
}

/// The operand, if a contiguous edge that starts at `home` can be used where it is.
fn in_place(
    home: Option<(Place, Bytes)>,
    request: Request,
    interference: &Interference,
) -> Option<EdgePlace> {
    let (place, offset) = home?;
    if place.tile != request.tile {
        return None;
    }
    let alias = interference.aliases.get(&request.edge);
    let is_usable = offset.0.is_multiple_of(request.align)
        && alias != Some(&Alias::Partial)
        && !interference.crowded.contains(&request.edge);
    is_usable.then_some(EdgePlace { buffer: place.buffer, offset, overwritten: alias.is_some() })
}

/// For each vertex that must take turns with others, because they write one store unit in place:
/// the first vertex of its group.
pub(super) fn turn_takers(
    interference: &Interference,
    operands: &[EdgePlace],
    own: TaskBuffers,
) -> FxHashMap<VertexId, VertexId> {
    // Union-find with path halving. The lesser vertex is always the root, so the result does not
    // depend on the order of the pairs.
    fn first(parents: &mut FxHashMap<VertexId, VertexId>, mut vertex: VertexId) -> VertexId {
        loop {
            let parent = *parents.entry(vertex).or_insert(vertex);
            if parent == vertex {
                return vertex;
            }
            let grandparent = parents[&parent];
            parents.insert(vertex, grandparent);
            vertex = grandparent;
        }
    }
    let mut parents = FxHashMap::default();
    for pair in &interference.shared_units {
        if pair.iter().all(|&(_, edge)| own.scratch_number(operands[edge].buffer).is_none()) {
            let [one, other] = pair.map(|(vertex, _)| first(&mut parents, vertex));
            parents.insert(one.max(other), one.min(other));
        }
    }
    let members: Vec<VertexId> = parents.keys().copied().collect();
    members.into_iter().map(|vertex| (vertex, first(&mut parents, vertex))).collect()
}

/// A pointer to the code, an item for each run or number, and a header for each list or table.
fn state_bytes(set: &ComputeSet, vertex: VertexId) -> Bytes {
    let fields = set.codelet_of(vertex).signature().fields.iter().zip(set.fields_of(vertex));
    let items = fields.map(|(field, range)| {
        let is_list =
            field.form == Form::List || (field.role, field.form) == (Role::State, Form::Vector);
        Bytes(field.item_bytes.into()) * range.count.into()
            + STATE_ITEM * u64::from(is_list && range.count > 0)
    });
    (STATE_ITEM + items.sum()).round_up(STATE_ITEM)
}

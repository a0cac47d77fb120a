//! A compute set, with the moves that put its fields on the right tiles.

use ipusim_graph::{ComputeSet, EdgeSource, VertexId};
use ipusim_machine::Bytes;
use ipusim_region::{TileId, foresee};
use ipusim_vertex::{Form, Role};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::copy::parcel;
use super::hazards::{Alias, Interference};
use super::traffic::{Parcel, Traffic};
use super::{Lowering, workers};
use crate::access::locate_edge;
use crate::work::{Load, Phase};
use crate::{BufferId, Operand, Place, StepKind};

/// A pointer, or a pointer with a short count.
const STATE_ITEM: Bytes = Bytes(4);

/// An edge that may not be where its vertex needs it.
#[derive(Clone, Copy)]
struct Request {
    edge: usize,
    tile: TileId,
    role: Role,
    align: u64,
    /// Equal for requests of the same elements.
    group: u32,
}

impl Lowering<'_> {
    pub(super) fn execute(&mut self, set: &ComputeSet) {
        self.note_footprints(set);
        let interference = self.check_vertices(set);
        if self.diagnostics.has_errors() {
            return;
        }
        let (mut gather, mut scatter) = (Traffic::new(self, None), Traffic::new(self, None));
        let (mut operands, requests) = self.place_local_edges(set, &interference);
        let mut parcels = Vec::new();
        let groups = Vec::from_iter(requests.chunk_by(|a, b| a.group == b.group));
        foresee(groups.len(), |index| {
            locate_edge(self.graph, set, &set.edges()[groups[index][0].edge], &mut |_, _, _| {})
        });
        for requests in groups {
            parcels.clear();
            locate_edge(
                self.graph,
                set,
                &set.edges()[requests[0].edge],
                &mut |tensor, tile, piece| parcels.push(parcel(tensor, tile, piece)),
            );
            let traffic = [&mut gather, &mut scatter];
            self.serve(set, (requests, &parcels), &interference, &mut operands, traffic);
        }
        self.work.before = gather.finish(self, "", "/copy_in");
        self.run_vertices(set, &interference, &operands);
        self.work.after = scatter.finish(self, "/out", "/copy_out");
        self.note_vertices(set, &interference, &operands);
        if self.options.for_replay {
            self.work.operands = operands;
        }
    }

    fn note_footprints(&mut self, set: &ComputeSet) {
        let mut is_read = vec![false; set.region_count()];
        for (field, edge) in vertices(set).flat_map(|vertex| set.connections(vertex)) {
            let mut note = |tensor, count| {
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
    ) -> (Vec<Operand>, Vec<Request>) {
        let nowhere =
            Operand { buffer: self.scratch.buffer, offset: Bytes::ZERO, overwritten: false };
        let mut operands = vec![nowhere; set.edges().len()];
        let (mut requests, mut group_of) = (Vec::new(), FxHashMap::default());
        let mut constants = FxHashMap::default();
        for vertex in vertices(set) {
            let tile = set.vertices()[vertex.0 as usize].tile;
            for (field, index) in set.connections(vertex) {
                let (edge, extent) = (set.edges()[index], set.edges()[index].extent());
                let request = Request {
                    edge: index,
                    tile,
                    role: field.role,
                    align: field.align.into(),
                    group: 0,
                };
                let size = extent.dtype.size();
                self.work.vertex_bytes += Bytes(extent.len * size);
                let home = match edge.source() {
                    _ if extent.len == 0 => continue,
                    EdgeSource::Constant(id) => {
                        operands[index] = *constants.entry((tile, id)).or_insert_with(|| {
                            let offset = self.constants.take(tile, Bytes(extent.len * size));
                            let operand = Operand {
                                buffer: self.constants.buffer,
                                offset,
                                overwritten: false,
                            };
                            self.work.constants.extend(
                                self.options.for_replay.then_some((tile, operand, id, extent)),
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
                    None => {
                        let fresh = group_of.len() as u32;
                        requests.push(Request {
                            group: *group_of.entry(edge).or_insert(fresh),
                            ..request
                        });
                    }
                }
            }
        }
        requests.sort_by_key(|request| request.group);
        (operands, requests)
    }

    /// Finds room for `requests`, which are all for the same elements, and moves those once.
    fn serve(
        &mut self,
        set: &ComputeSet,
        (requests, parcels): (&[Request], &[Parcel]),
        interference: &Interference,
        operands: &mut [Operand],
        [gather, scatter]: [&mut Traffic; 2],
    ) {
        let edge = set.edges()[requests[0].edge];
        let (size, bytes) =
            (edge.extent().dtype.size(), Bytes(edge.extent().len * edge.extent().dtype.size()));
        let home = contiguous_home(parcels, size);

        let mut readers = FxHashMap::default();
        let mut receivers = SmallVec::<[_; 16]>::new();
        for &request in requests {
            let place = Place { buffer: self.scratch.buffer, tile: request.tile };
            let mut stage = || {
                let offset = self.scratch.take(request.tile, bytes);
                receivers.extend(request.role.reads().then_some((place, offset)));
                Operand { buffer: place.buffer, offset, overwritten: false }
            };
            operands[request.edge] = match in_place(home, request, interference) {
                Some(operand) => operand,
                None if request.role == Role::Input && requests.len() == 1 => stage(),
                None if request.role == Role::Input => {
                    *readers.entry(request.tile).or_insert_with(stage)
                }
                None => {
                    let operand = stage();
                    for Parcel { from: home, piece } in parcels {
                        let back = piece.swapped().shifted(1, (operand.offset.0 / size) as i64);
                        scatter.send(*home, size, &[Parcel::new(place, back)]);
                    }
                    operand
                }
            };
        }
        gather.multicast(&receivers, size, parcels);
    }

    fn run_vertices(
        &mut self,
        set: &ComputeSet,
        interference: &Interference,
        operands: &[Operand],
    ) {
        let row = |vertex: &VertexId| &set.vertices()[vertex.0 as usize];
        let mut order: Vec<VertexId> = vertices(set).collect();
        order.sort_by_key(|vertex| row(vertex).tile);
        let turns = turn_takers(interference, operands, self.scratch.buffer);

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
            self.resident.entry(tile).or_default().vertex_state += state;
            self.work.tiles.extend(
                self.options.for_replay.then_some((tile, done..done + on_tile.len() as u32)),
            );
            done += on_tile.len() as u32;
        }

        let codelets = set
            .codelets()
            .iter()
            .map(|codelet| codelet.signature().name.clone())
            .zip(counts)
            .collect();
        self.work
            .phases
            .push(Phase { codelets, ..Phase::new(StepKind::Compute, "", Load::Some(times)) });
        self.work.code = set.codelets().iter().cloned().zip(code).collect();
        self.work.counted = (!set.costings().counted.is_empty()).then_some(turns);
        if self.options.for_replay {
            self.work.vertices = order;
        }
    }
}

pub(super) fn vertices(set: &ComputeSet) -> impl Iterator<Item = VertexId> + use<> {
    (0..set.vertices().len() as u32).map(VertexId)
}

/// Where the parcels of (place in an edge, slot) start, if they are one run of one block.
pub(super) fn contiguous_home(parcels: &[Parcel], size: u64) -> Option<(Place, Bytes)> {
    let first_slot = |parcel: &Parcel| parcel.piece.base[1] - parcel.piece.base[0];
    let first = parcels.first()?;
    let in_step = |parcel: &Parcel| {
        parcel.from == first.from
            && first_slot(parcel) == first_slot(first)
            && parcel.piece.dims.iter().all(|dim| dim.step[0] == dim.step[1])
    };
    parcels.iter().all(in_step).then(|| (first.from, Bytes(first_slot(first) as u64 * size)))
}

/// The operand, if a contiguous edge that starts at `home` can be used where it is.
fn in_place(
    home: Option<(Place, Bytes)>,
    request: Request,
    interference: &Interference,
) -> Option<Operand> {
    let (place, offset) = home?;
    let alias = interference.aliases.get(&request.edge);
    let is_usable = place.tile == request.tile
        && offset.0.is_multiple_of(request.align)
        && alias != Some(&Alias::Partial);
    is_usable.then_some(Operand { buffer: place.buffer, offset, overwritten: alias.is_some() })
}

/// For each vertex that must take turns with others, because they write one store unit in place:
/// the first vertex of its group.
pub(super) fn turn_takers(
    interference: &Interference,
    operands: &[Operand],
    scratch: BufferId,
) -> FxHashMap<VertexId, VertexId> {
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
        if pair.iter().all(|&(_, edge)| operands[edge].buffer != scratch) {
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

//! Vertices that run together, as rows of flat arrays.

use std::hash::BuildHasher;
use std::ops::Range;

use ipusim_diagnostic::{Diagnostic, Result, Span, diagnostic};
use ipusim_region::{KEY, Renaming, TensorId, TileId, VALUE, bounded, is_bounded};
use ipusim_vertex::{DType, Extent, FieldRange, Shape};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::internal::*;
use crate::owner::Owner;
use crate::tensor::can_read_as;
use crate::vertex_builder::Pending;
use crate::{
    CodeletRef, ConstantId, Costings, Edge, EdgeSource, Graph, Init, RegionId, RegionPiece, Tensor,
    VertexBuilder,
};

/// The most vertices in a graph.
pub const MAX_VERTICES: usize = 16_000_000;

/// A compute set that was added to a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ComputeSetId {
    pub(crate) graph: Owner,
    pub(crate) index: u32,
}

/// A vertex's place in its compute set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VertexId(pub u32);

/// One vertex.
#[derive(Clone, Copy, Debug)]
pub struct VertexRow {
    /// Its codelet's place in [`ComputeSet::codelets`].
    pub codelet: u32,
    /// Its tile.
    pub tile: TileId,
    /// Its cost, in the unit of its codelet's kind.
    pub cycles: u64,
    pub(crate) first_field: u32,
    pub(crate) first_edge: u32,
}

/// Vertices that may all run at the same time. Make one with [`Graph::new_compute_set`].
#[derive(Clone, Debug)]
pub struct ComputeSet {
    pub(crate) id: Owner,
    graph: Owner,
    name: String,
    pub(crate) workers: u32,
    pub(crate) num_tiles: u32,
    /// The first of each name.
    pub(crate) codelets: Vec<CodeletRef>,
    /// The vertices of another value of one of those, which may compute something else.
    namesakes: FxHashMap<VertexId, CodeletRef>,
    pub(crate) vertices: Vec<VertexRow>,
    /// A tensor field's range counts from its vertex's first edge; state indexes `words`.
    pub(crate) fields: Vec<FieldRange>,
    pub(crate) edges: Vec<Edge>,
    pub(crate) words: Vec<u32>,
    regions: Vec<Range<u32>>,
    pieces: Vec<RegionPiece>,
    constants: Vec<Init>,
    /// The text behind the vertices from each of these on.
    origins: Vec<(VertexId, Span)>,
    shared_units_expected: Vec<TensorId>,
    pub(crate) costings: Costings,
    pub(crate) scratch: Box<Building>,
}

/// What is needed only while vertices are being added.
#[derive(Clone, Debug, Default)]
pub(crate) struct Building {
    codelets: FxHashMap<String, u32>,
    /// By the hash of their pieces: equal regions become one, which is then sent once.
    regions: FxHashMap<u64, RegionId>,
    constants: FxHashMap<u64, ConstantId>,
    /// By the hash of their words.
    pub tables: FxHashMap<u64, FieldRange>,
    pub pending: Pending,
    /// For each edge that could not be made: what it has for its `set`, and the reason.
    refusals: Vec<(Owner, Diagnostic)>,
}

impl ComputeSet {
    /// What steps that execute it are called.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has no vertices.
    pub fn is_empty(&self) -> bool {
        self.vertices.is_empty()
    }

    /// Starts a vertex. It is added by [`VertexBuilder::add`].
    pub fn vertex<'a>(&'a mut self, codelet: &'a CodeletRef, tile: TileId) -> VertexBuilder<'a> {
        VertexBuilder::new(self, codelet, tile)
    }

    /// An edge for the elements of `tensor`, in row-major order. A mistake is reported when a
    /// vertex is given the edge.
    pub fn edge(&mut self, tensor: &Tensor) -> Edge {
        let first = self.pieces.len();
        let own = self.graph.check(tensor.graph, format_args!("the tensor {tensor}"));
        let mut cut = || {
            tensor.view().pieces_in(0..tensor.len(), &mut |tensor, piece| {
                self.pieces.push(RegionPiece { tensor, tile: None, piece });
            });
            Edge { scale: tensor.scale(), ..self.finish_region(tensor.dtype(), first) }
        };
        let made = own.and_then(|()| if is_bounded() { Ok(cut()) } else { bounded(cut) });
        made.unwrap_or_else(|error| {
            self.pieces.truncate(first);
            let refusal = Owner::new();
            self.scratch.refusals.push((refusal, error));
            let source = EdgeSource::Region(RegionId(u32::MAX));
            Edge { len: tensor.len(), dtype: tensor.dtype(), scale: 0, source, set: refusal }
        })
    }

    /// Refuses an edge that this compute set did not make.
    pub(crate) fn check_own(&self, edge: &Edge) -> Result<()> {
        if edge.set == self.id || edge.set == Owner::NONE {
            return Ok(());
        }
        let refusal = self.scratch.refusals.iter().rfind(|(stamp, _)| *stamp == edge.set);
        Err(refusal.map_or_else(foreign_edge, |(_, error)| error.clone()))
    }

    /// An edge for `len` values that are kept on the tile of each vertex that reads them.
    pub fn constant(&mut self, dtype: DType, len: u64, values: Init) -> Result<Edge> {
        ipusim_region::checked_len(&[len])?;
        values.check(dtype, &[len], None)?;
        let hash = match &values {
            Init::Fill(value) => FxBuildHasher.hash_one((dtype, len, value.to_bits())),
            Init::Values(array) => FxBuildHasher.hash_one((dtype, array.values().as_bytes())),
            _ => {
                return Err(diagnostic!(
                    BadValue,
                    "a vertex's constant is a fill or a list of values"
                ));
            }
        };
        let fresh = ConstantId(self.constants.len() as u32);
        let mut id = *self.scratch.constants.entry(hash).or_insert(fresh);
        if self.constants.get(id.0 as usize) != Some(&values) {
            self.constants.push(values);
            id = fresh;
        }
        Ok(Edge { len, dtype, scale: 0, source: EdgeSource::Constant(id), set: self.id })
    }

    /// The tensors that an edge names; one may come more than once.
    pub(crate) fn tensors_of(&self, edge: &Edge) -> impl Iterator<Item = TensorId> {
        let (tensor, pieces) = match edge.source {
            EdgeSource::Slots { tensor, .. } => (Some(tensor), &[][..]),
            EdgeSource::Region(region) => (None, self.pieces_of(region)),
            EdgeSource::Constant(_) => (None, &[][..]),
        };
        tensor.into_iter().chain(pieces.iter().map(|piece| piece.tensor))
    }

    /// Gives back the room for more vertices.
    pub(crate) fn seal(&mut self) {
        *self.scratch = Building::default();
        self.vertices.shrink_to_fit();
        self.fields.shrink_to_fit();
        self.edges.shrink_to_fit();
        self.pieces.shrink_to_fit();
    }

    pub(crate) fn without_regions(mut self) -> Self {
        (self.regions, self.pieces) = Default::default();
        self.seal();
        self
    }

    /// The same vertices, on other tensors.
    pub(crate) fn renamed(mut self, renaming: &Renaming) -> Self {
        let in_edges = self.edges.iter_mut().filter_map(|edge| match &mut edge.source {
            EdgeSource::Slots { tensor, .. } => Some(tensor),
            _ => None,
        });
        let in_pieces = self.pieces.iter_mut().map(|part| &mut part.tensor);
        let all = in_edges.chain(in_pieces).chain(&mut self.shared_units_expected);
        all.for_each(|tensor| *tensor = renaming.of(*tensor));
        let in_edges = self.edges.iter_mut().filter_map(|edge| match &mut edge.source {
            EdgeSource::Slots { tile, .. } => Some(tile),
            _ => None,
        });
        let in_pieces = self.pieces.iter_mut().filter_map(|part| part.tile.as_mut());
        let all =
            in_edges.chain(in_pieces).chain(self.vertices.iter_mut().map(|row| &mut row.tile));
        all.for_each(|tile| *tile = renaming.tile(*tile));
        self
    }

    /// The place of the name of `codelet`, which the next vertex is about to use.
    pub(crate) fn codelet_index(&mut self, codelet: &CodeletRef) -> Result<u32> {
        let recent = self.vertices.last().map(|row| row.codelet);
        if let Some(index) = recent.filter(|&index| self.codelets[index as usize].is(codelet)) {
            return Ok(index);
        }
        let name = &codelet.signature().name;
        let Some(&index) = self.scratch.codelets.get(name) else {
            self.scratch.codelets.insert(name.clone(), self.codelets.len() as u32);
            self.codelets.push(codelet.clone());
            return Ok(self.codelets.len() as u32 - 1);
        };
        if !self.codelets[index as usize].stands_for(codelet)? {
            self.namesakes.insert(VertexId(self.vertices.len() as u32), codelet.clone());
        }
        Ok(index)
    }

    /// Makes an edge of the pieces from `first` on.
    fn finish_region(&mut self, dtype: DType, first: usize) -> Edge {
        ipusim_region::spend(1);
        for part in &mut self.pieces[first..] {
            part.piece.sort_by(KEY);
        }
        let added = &self.pieces[first..];
        let len = added.iter().map(|part| part.piece.count() as u64).sum();
        if let [RegionPiece { tensor, tile: Some(tile), ref piece }] = *added
            && piece.is_run()
        {
            let edge = Edge::slots(tensor, dtype, tile, piece.base[VALUE] as u64, len);
            self.pieces.truncate(first);
            return edge;
        }
        let fresh = RegionId(self.regions.len() as u32);
        let mut id = *self.scratch.regions.entry(FxBuildHasher.hash_one(added)).or_insert(fresh);
        if id != fresh && self.pieces_of(id) == added {
            self.pieces.truncate(first);
        } else {
            self.regions.push(first as u32..self.pieces.len() as u32);
            id = fresh;
        }
        Edge { len, dtype, scale: 0, source: EdgeSource::Region(id), set: self.id }
    }
}

#[doc(hidden)]
#[easy_ext::ext(ComputeSetExt)]
pub impl ComputeSet {
    /// An edge made of pieces, which must name each place from 0 up to their total once.
    /// Edges of equal pieces are one region, and so one multicast.
    fn region(&mut self, dtype: DType, pieces: impl IntoIterator<Item = RegionPiece>) -> Edge {
        let first = self.pieces.len();
        self.pieces.extend(pieces);
        self.finish_region(dtype, first)
    }

    /// The same, but quicker for many pieces. It leaves the list empty.
    fn take_region(&mut self, dtype: DType, pieces: &mut Vec<RegionPiece>) -> Edge {
        let first = self.pieces.len();
        self.pieces.append(pieces);
        self.finish_region(dtype, first)
    }

    /// Makes room for regions of about so many pieces in all.
    fn reserve_pieces(&mut self, pieces: usize) {
        self.pieces.reserve(pieces);
    }

    /// Sets the text that the vertices added from here on are blamed on.
    fn set_origin(&mut self, origin: Span) {
        self.origins.push((VertexId(self.vertices.len() as u32), origin));
    }

    /// Says that an op's vertices may share store units of `tensor`. That is charged as ever, but
    /// gets no warning, since the user has nothing to change.
    fn expect_shared_units(&mut self, tensor: TensorId) {
        self.shared_units_expected.push(tensor);
    }

    /// See [`ComputeSet::expect_shared_units`].
    fn expects_shared_units(&self, tensor: TensorId) -> bool {
        self.shared_units_expected.contains(&tensor)
    }

    /// The text behind a vertex.
    fn origin(&self, vertex: VertexId) -> Option<&Span> {
        let after = self.origins.partition_point(|&(first, _)| first <= vertex);
        self.origins[..after].last().map(|(_, span)| span)
    }

    /// The codelets that its vertices use.
    fn codelets(&self) -> &[CodeletRef] {
        &self.codelets
    }

    /// Where the cycles of users' vertices come from.
    fn costings(&self) -> &Costings {
        &self.costings
    }

    /// The vertices, in the order of their ids.
    fn vertices(&self) -> &[VertexRow] {
        &self.vertices
    }

    /// The codelet of a vertex.
    fn codelet_of(&self, vertex: VertexId) -> &CodeletRef {
        let first = || &self.codelets[self.vertices[vertex.0 as usize].codelet as usize];
        self.namesakes.get(&vertex).unwrap_or_else(first)
    }

    /// Sets the cycles of a vertex that was timed by running it.
    fn set_cycles(&mut self, vertex: VertexId, cycles: u64) {
        self.vertices[vertex.0 as usize].cycles = cycles;
    }

    /// The edges of every vertex, one vertex after another.
    fn edges(&self) -> &[Edge] {
        &self.edges
    }

    /// Where in [`ComputeSet::edges`] a vertex's edges are.
    fn edges_of(&self, vertex: VertexId) -> Range<usize> {
        let index = vertex.0 as usize;
        let end =
            self.vertices.get(index + 1).map_or(self.edges.len(), |next| next.first_edge as usize);
        self.vertices[index].first_edge as usize..end
    }

    /// A range for each field of a vertex: among its own edges, or for state among all words.
    fn fields_of(&self, vertex: VertexId) -> &[FieldRange] {
        let first = self.vertices[vertex.0 as usize].first_field as usize;
        &self.fields[first..][..self.codelet_of(vertex).signature().fields.len()]
    }

    /// Each edge of a vertex: its field, and its place in [`ComputeSet::edges`].
    fn connections(
        &self,
        vertex: VertexId,
    ) -> impl Iterator<Item = (&ipusim_vertex::Field, usize)> {
        let first = self.vertices[vertex.0 as usize].first_edge as usize;
        let fields = self.codelet_of(vertex).signature().fields.iter().zip(self.fields_of(vertex));
        let connected = fields.filter(|(field, _)| field.role != ipusim_vertex::Role::State);
        connected
            .flat_map(move |(field, range)| range.indices().map(move |edge| (field, first + edge)))
    }

    /// The edges of one field of a vertex: none if it is state.
    fn edges_of_field(&self, vertex: VertexId, field: ipusim_vertex::FieldId) -> Range<usize> {
        let (field, first) = (usize::from(field.0), self.vertices[vertex.0 as usize].first_edge);
        let (own, first) = (self.fields_of(vertex)[field].indices(), first as usize);
        match self.codelet_of(vertex).signature().fields[field].role {
            ipusim_vertex::Role::State => 0..0,
            _ => first + own.start..first + own.end,
        }
    }

    /// The shape of a vertex, which is kept in `extents`.
    fn shape<'a>(&'a self, vertex: VertexId, extents: &'a mut Vec<Extent>) -> Shape<'a> {
        extents.clear();
        extents.extend(self.edges[self.edges_of(vertex)].iter().map(Edge::extent));
        Shape::new(self.fields_of(vertex), extents, &self.words, self.workers)
    }

    /// About what it takes of the host.
    fn host_bytes(&self) -> ipusim_machine::Bytes {
        let lists = [
            size_of_val(&self.vertices[..]),
            size_of_val(&self.fields[..]),
            size_of_val(&self.edges[..]),
            size_of_val(&self.words[..]),
            size_of_val(&self.pieces[..]),
        ];
        ipusim_machine::Bytes(lists.iter().sum::<usize>() as u64)
    }

    /// The number of regions.
    fn region_count(&self) -> usize {
        self.regions.len()
    }

    /// The pieces of a region.
    fn pieces_of(&self, region: RegionId) -> &[RegionPiece] {
        let range = &self.regions[region.0 as usize];
        &self.pieces[range.start as usize..range.end as usize]
    }

    /// The values of a constant.
    fn constant_values(&self, constant: ConstantId) -> &Init {
        &self.constants[constant.0 as usize]
    }
}

impl Graph {
    /// An empty compute set, to fill and then give to [`Graph::execute`].
    pub fn new_compute_set(&self, name: impl Into<String>) -> ComputeSet {
        ComputeSet {
            id: Owner::new(),
            graph: self.id,
            name: name.into(),
            workers: self.machine().workers(),
            num_tiles: self.num_tiles(),
            codelets: Vec::new(),
            namesakes: FxHashMap::default(),
            vertices: Vec::new(),
            fields: Vec::new(),
            edges: Vec::new(),
            words: Vec::new(),
            regions: Vec::new(),
            pieces: Vec::new(),
            constants: Vec::new(),
            origins: Vec::new(),
            shared_units_expected: Vec::new(),
            costings: Costings::default(),
            scratch: Box::default(),
        }
    }

    /// Adds a finished compute set, which [`Graph::execute_again`] can then run any number of times.
    pub fn add_compute_set(&mut self, mut set: ComputeSet) -> Result<ComputeSetId> {
        self.check_compute_set(&set)?;
        set.seal();
        self.add_given(set)
    }

    /// Holds each edge to the length and the type of what it names, which replay relies on.
    /// Two clones of a compute set take each other's edges, so their ids alone do not show this.
    fn check_extents(&self, set: &ComputeSet) -> Result<()> {
        let dtype = |tensor| self.def(tensor).dtype;
        let regions = Vec::from_iter((0..set.regions.len() as u32).map(|region| {
            let pieces = set.pieces_of(RegionId(region));
            let len: u64 = pieces.iter().map(|part| part.piece.count() as u64).sum();
            (len, pieces.first().map(|part| dtype(part.tensor)))
        }));
        let agrees = |edge: &Edge| match edge.source {
            EdgeSource::Slots { tensor, .. } => can_read_as(dtype(tensor), edge.dtype),
            EdgeSource::Region(region) => {
                regions.get(region.0 as usize).is_some_and(|(len, of)| {
                    *len == edge.len && of.is_none_or(|dtype| can_read_as(dtype, edge.dtype))
                })
            }
            EdgeSource::Constant(id) => (set.constants.get(id.0 as usize))
                .is_some_and(|values| values.check(edge.dtype, &[edge.len], None).is_ok()),
        };
        if set.edges.iter().all(agrees) { Ok(()) } else { Err(foreign_edge()) }
    }

    pub(crate) fn count_vertices(&mut self, more: usize) -> Result<()> {
        self.vertex_count += more;
        if self.vertex_count > MAX_VERTICES {
            return Err(diagnostic!(Limit, "the graph has more than {MAX_VERTICES} vertices"));
        }
        Ok(())
    }

    /// Maps linearly whatever a compute set uses that is unmapped.
    pub(crate) fn settle_compute_set(&mut self, set: ComputeSetId) {
        let tensors = self.compute_set(set).pieces.iter().map(|piece| piece.tensor);
        let mut open: Vec<TensorId> =
            tensors.filter(|&id| self.def(id).layout().is_none()).collect();
        open.dedup();
        open.into_iter().for_each(|id| self.settle_stored(id));
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphComputeSetExt)]
pub impl Graph {
    /// The checks of [`Graph::add_compute_set`].
    fn check_compute_set(&self, set: &ComputeSet) -> Result<()> {
        self.check_own_set(set)?;
        self.check_extents(set)?;
        for vertex in (0..set.vertices.len() as u32).map(VertexId) {
            let written = set.connections(vertex).filter(|(field, _)| field.role.writes());
            let mut tensors = written.flat_map(|(_, edge)| set.tensors_of(&set.edges[edge]));
            let checked = tensors.try_for_each(|tensor| self.check_writable(tensor));
            checked.map_err(|error| error.at(set.origin(vertex).cloned()))?;
        }
        Ok(())
    }

    /// Refuses a compute set of another graph.
    fn check_own_set(&self, set: &ComputeSet) -> Result<()> {
        self.id.check(set.graph, format_args!("the compute set `{}`", set.name))
    }
}

fn foreign_edge() -> Diagnostic {
    diagnostic!(BadValue, "the edge belongs to another compute set")
        .with_help("make it with the compute set that has the vertex")
}

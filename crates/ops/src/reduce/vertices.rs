//! One stage's jobs as vertices, with the tensors that hold their results.

use std::sync::Arc;

use ipusim_codelets::reduce::{self, Operation, Spec, VertexKind, general, strided};
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Edge, Graph, Tensor};
use ipusim_region::{KEY, Layout, Nest, Piece, TensorId, TileId, VALUE};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use super::Method;
use super::matrix::{COLUMN, Job, Matrix, Slab, by_tile};
use super::sets::{Pass, Role, Sets, Stage};
use super::workers::{MANY_ROWS, Results, Sharing, Task};

/// Each piece costs the general vertex ten cycles a block, so more than this are gathered.
const MOST_PIECES: usize = 4;
/// The state of more separate vertices than this is larger than that of one general vertex.
const MOST_SEPARATE: usize = 2;

pub(super) struct StageBuilder<'a> {
    pub method: &'a Method,
    pub stage: Stage,
    pub input: DType,
    pub operation: Operation,
}

/// Where a matrix's results go.
#[derive(Clone, Copy)]
enum Target {
    /// To the reduction's output, from this column on.
    Out(u64),
    /// To the pass's partials, from this slot on.
    Partials(u64),
    /// To the tensor that the second pass reads, from this slot on.
    Relay(u64),
}

/// What one worker does.
struct Hand {
    tile: TileId,
    work: Vec<(Matrix, Target)>,
}

/// A tensor that is laid out bit by bit, as vertices are found to write it.
struct Room {
    dtype: DType,
    /// Each stretch starts at a multiple of this many slots.
    align: u64,
    pieces: Vec<(TileId, Piece)>,
    len: u64,
    id: Option<TensorId>,
}

impl Room {
    fn new(graph: &Graph, dtype: DType) -> Self {
        let align = dtype.vector_width().max(graph.machine().store_unit_len(dtype));
        Self { dtype, align, pieces: Vec::new(), len: 0, id: None }
    }

    /// The first of `len` more slots. Tiles must come in order.
    fn take(&mut self, tile: TileId, len: u64, is_aligned: bool) -> u64 {
        let last = self.pieces.last().filter(|(last, _)| *last == tile);
        let end = last.map_or(0, |(_, piece)| piece.bounds(KEY).end as u64);
        let slot = if is_aligned { end.next_multiple_of(self.align) } else { end };
        self.pieces.push((tile, Piece::run([slot as i64, self.len as i64], len as i64)));
        self.len += len;
        slot
    }

    fn create(&mut self, graph: &mut Graph, name: &str) -> Result<()> {
        if self.len > 0 {
            let layout = Arc::new(Layout::from_pieces(std::mem::take(&mut self.pieces)));
            self.id = graph
                .tensor_with_layout(graph.label(name), self.dtype, &[self.len], layout)?
                .view()
                .whole_tensor();
        }
        Ok(())
    }

    fn id(&self) -> TensorId {
        self.id.expect("the tensor is created before it is used")
    }
}

/// A job whose parts' results wait in the relay.
struct Unfinished {
    tile: TileId,
    first_column: u64,
    columns: u64,
    results: Results,
    /// The first slot and the length of each part's results.
    parts: Vec<(u64, u64)>,
}

impl StageBuilder<'_> {
    /// Adds the vertices for `jobs`, which are in order of tile. They write `out` if it is given, and
    /// otherwise partials, which are returned in order of tile and column.
    pub fn build(
        &self,
        graph: &mut Graph,
        sets: &mut Sets,
        jobs: Vec<Job>,
        out: Option<&Tensor>,
    ) -> Result<Vec<Slab>> {
        let output = out.map_or(self.method.partials, Tensor::dtype);
        let sharing = Sharing {
            operation: self.operation,
            input: self.input,
            output,
            workers: graph.machine().workers().into(),
            store_unit: graph.machine().store_unit_len(output),
        };
        let mut relay = Room::new(graph, if output.is_float() { DType::F32 } else { output });
        let (mut first_pass, mut unfinished) = (Vec::new(), Vec::new());
        for jobs in by_tile(jobs) {
            let tile = jobs[0].tile;
            for task in sharing.share(jobs) {
                match task {
                    Task::Whole(jobs) => first_pass.push(Hand { tile, work: joined(jobs) }),
                    Task::TwoPass { first_column, parts, columns, results } => {
                        // Single words may lie side by side, and then need no gathering.
                        let are_words = parts[0].columns == 1
                            && relay.dtype.size() >= graph.machine().atomic_store_bytes().0.max(4);
                        let mut slots = Vec::new();
                        for part in parts {
                            let slot =
                                relay.take(tile, part.columns, slots.is_empty() || !are_words);
                            slots.push((slot, part.columns));
                            first_pass.push(Hand { tile, work: vec![(part, Target::Relay(slot))] });
                        }
                        unfinished.push(Unfinished {
                            tile,
                            first_column,
                            columns,
                            results,
                            parts: slots,
                        });
                    }
                }
            }
        }
        relay.create(graph, &format!("{}/relay", Role(self.stage, Pass::Main).name()))?;

        let second_pass = unfinished.iter().flat_map(|job| job.hands(relay.id())).collect();
        let passes = [
            (Pass::Main, self.input, self.operation, first_pass),
            (Pass::Combine, relay.dtype, self.operation.on_partials(), second_pass),
        ];
        let mut slabs = Vec::new();
        for (pass, input, operation, mut hands) in
            passes.into_iter().filter(|(.., hands)| !hands.is_empty())
        {
            let role = Role(self.stage, pass);
            let mut partials = Room::new(graph, output);
            if out.is_none() {
                slabs.extend(make_room(graph, &mut partials, &mut hands, role)?);
            }
            let set = sets.get(graph, role);
            let matrices = hands.iter().flat_map(|hand| &hand.work).map(|(matrix, _)| matrix);
            set.reserve_pieces(matrices.map(|matrix| matrix.slabs.len() + 1).sum());
            out.into_iter()
                .flat_map(|out| graph.stored_under(out))
                .for_each(|tensor| set.expect_shared_units(tensor));
            let scale = self
                .method
                .scale
                .as_ref()
                .filter(|_| out.is_some())
                .map(|scale| scale.edge(set))
                .transpose()?;
            let mut emitter = Emitter {
                graph,
                set,
                method: self.method,
                input,
                operation,
                scale,
                out,
                partials: &partials,
                relay: &relay,
                codelets: FxHashMap::default(),
            };
            hands.into_iter().try_for_each(|hand| emitter.hand(&hand))?;
        }
        slabs.sort_by_key(|slab| (slab.tile, slab.columns().start));
        Ok(slabs)
    }
}

/// Joins neighbouring jobs that are gathered anyway, so that one vertex takes them.
fn joined(jobs: Vec<Job>) -> Vec<(Matrix, Target)> {
    let is_gathered = |job: &Job| job.matrix.slabs.iter().any(|slab| slab.tile != job.tile);
    // Lone columns are best gathered one after another, for the continuous vertex.
    let is_runs = |job: &Job| job.matrix.columns == 1 || job.matrix.inner > 1;
    let mut kept = Vec::<Job>::new();
    for job in jobs {
        let joins = |last: &&mut Job| {
            last.columns().end == job.first_column
                && last.matrix.rows == job.matrix.rows
                && (job.matrix.rows < MANY_ROWS || is_runs(last) == is_runs(&job))
                && is_gathered(last)
                && is_gathered(&job)
        };
        match kept.last_mut().filter(joins) {
            Some(last) => {
                let are_runs = job.matrix.columns == 1 && is_runs(last);
                last.matrix.inner = if are_runs { job.matrix.rows } else { 1 };
                last.matrix.append(job.matrix);
            }
            None => kept.push(job),
        }
    }
    kept.iter_mut().for_each(|job| job.matrix.slabs.shrink_to_fit());
    kept.into_iter().map(|job| (job.matrix, Target::Out(job.first_column))).collect()
}

/// Sends to new partials whatever `hands` would send to the output, and gives those as slabs.
fn make_room(
    graph: &mut Graph,
    partials: &mut Room,
    hands: &mut [Hand],
    role: Role,
) -> Result<Vec<Slab>> {
    let mut placed = Vec::new();
    for hand in hands {
        for (matrix, target) in &mut hand.work {
            if let Target::Out(column) = *target {
                let slot = partials.take(hand.tile, matrix.columns, true);
                *target = Target::Partials(slot);
                placed.push((hand.tile, slot, column, matrix.columns));
            }
        }
    }
    partials.create(graph, &format!("{}/partials", role.name()))?;
    let slab = |(tile, slot, column, columns): (TileId, u64, u64, u64)| {
        let slab = Slab::rows(partials.id(), tile, slot, 1, columns, 0);
        slab.with(slab.nest.clone().shifted(COLUMN, column as i64))
    };
    Ok(placed.into_iter().map(slab).collect())
}

impl Unfinished {
    fn hands(&self, tensor: TensorId) -> Vec<Hand> {
        let Self { tile, first_column, columns, .. } = *self;
        let hand = |matrix, column| Hand { tile, work: vec![(matrix, Target::Out(column))] };
        if let Results::Runs(inner) = self.results {
            let nest = Nest::point([self.parts[0].0 as i64, 0, 0])
                .with_dim(columns as i64, [inner as i64, 1, 0]);
            let slab = Slab { tensor, tile, nest: nest.with_dim(inner as i64, [1, 0, 1]) };
            return vec![hand(
                Matrix { inner, ..Matrix::of_rows(slab, inner, columns) },
                first_column,
            )];
        }
        let (first, each) = (self.parts[0].0, self.parts[0].1 / columns);
        let apart = self.parts.get(1).map_or(0, |&(second, _)| second - first);
        let slab = Slab::rows(tensor, tile, first, each, columns, columns);
        let slab = slab.with(
            slab.nest.clone().with_dim(self.parts.len() as i64, [apart as i64, 0, each as i64]),
        );
        let matrix = Matrix::of_rows(slab, each * self.parts.len() as u64, columns);
        match self.results {
            Results::PackedRows => (0..columns)
                .map(|column| hand(matrix.some_columns(column..column + 1), first_column + column))
                .collect(),
            _ => vec![hand(matrix, first_column)],
        }
    }
}

/// Adds the vertices of one pass.
struct Emitter<'a> {
    graph: &'a Graph,
    set: &'a mut ComputeSet,
    method: &'a Method,
    input: DType,
    operation: Operation,
    scale: Option<Edge>,
    out: Option<&'a Tensor>,
    partials: &'a Room,
    relay: &'a Room,
    codelets: FxHashMap<(VertexKind, Spec), CodeletRef>,
}

impl Emitter<'_> {
    fn hand(&mut self, Hand { tile, work }: &Hand) -> Result<()> {
        let (spec, scale) = match work[0].1 {
            Target::Out(_) => (self.spec(self.partials.dtype, self.method.update), self.scale),
            Target::Partials(_) => (self.spec(self.partials.dtype, false), None),
            Target::Relay(_) => (self.spec(self.relay.dtype, false), None),
        };
        let (mut partials, mut outs, mut pieces) = (Vec::new(), Vec::new(), Vec::new());
        for (matrix, target) in work {
            let (out, is_word_aligned) = self.out_edge(*tile, *target, matrix.columns)?;
            let may_be_single = !is_word_aligned && scale.is_none() && !spec.update;
            if let Some((kind, input, stride)) = (work.len() <= MOST_SEPARATE)
                .then(|| self.special(*tile, matrix, spec, may_be_single))
                .flatten()
            {
                let codelet = self.codelet(kind, spec);
                let mut vertex = self
                    .start(&codelet, *tile, scale)
                    .edge(reduce::PARTIALS, input)
                    .edge(reduce::OUT, out);
                if kind == VertexKind::Strided {
                    vertex = vertex
                        .state(strided::ROWS, matrix.rows as u32)
                        .state(strided::STRIDE, stride as u32);
                }
                vertex.add()?;
                continue;
            }
            let runs = matrix
                .local_runs(*tile, self.input, MOST_PIECES)
                .unwrap_or_else(|| vec![matrix.by_rows(self.set, self.input)]);
            pieces.push(runs.len() as u32);
            partials.extend(runs);
            outs.push(out);
        }
        if !outs.is_empty() {
            let are_scalars = outs.iter().all(|out| out.extent().len == 1);
            let codelet = self.codelet(
                if are_scalars { VertexKind::ScalarRegions } else { VertexKind::General },
                spec,
            );
            let vertex = self
                .start(&codelet, *tile, scale)
                .edges(reduce::PARTIALS, partials)
                .edges(reduce::OUT, outs);
            vertex.table(general::PIECES, &pieces).add()?;
        }
        Ok(())
    }

    /// A vertex for this job alone that is quicker than the general one, with its input and stride.
    fn special(
        &mut self,
        tile: TileId,
        matrix: &Matrix,
        spec: Spec,
        may_be_single: bool,
    ) -> Option<(VertexKind, Edge, u64)> {
        let has = |kind| spec.operation.has_vertex(kind, spec.output);
        let Matrix { rows, columns, .. } = *matrix;
        let is_runs = columns == 1 || (matrix.inner == rows && rows > 1);
        if is_runs && has(VertexKind::Continuous) {
            let is_single = columns == 1 && may_be_single && has(VertexKind::ScalarSingle);
            let kind = if is_single { VertexKind::ScalarSingle } else { VertexKind::Continuous };
            return Some((kind, matrix.by_columns(self.set, self.input), 0));
        }
        let fits = |stride| reduce::ReduceStrided(spec).fits(rows, columns, stride);
        let in_place = matrix.regular_rows(tile).filter(|&(_, slot, stride)| {
            matrix.is_solid && fits(stride) && slot.is_multiple_of(self.input.vector_width())
        });
        match in_place {
            Some((tensor, slot, stride)) => Some((
                VertexKind::Strided,
                Edge::slots(tensor, self.input, tile, slot, (rows - 1) * stride + columns),
                stride,
            )),
            None => fits(columns)
                .then(|| (VertexKind::Strided, matrix.by_rows(self.set, self.input), columns)),
        }
    }

    /// The edge, and whether it starts on a word of its tensor.
    fn out_edge(&mut self, tile: TileId, target: Target, columns: u64) -> Result<(Edge, bool)> {
        let (room, slot) = match (target, self.out) {
            (Target::Out(column), Some(out)) => {
                let part = out.slice(0, column..column + columns)?;
                let first = self.graph.placement(&part.slice(0, ..1)?)[0].2.base[VALUE] as u64;
                return Ok((self.set.edge(&part), (first * out.dtype().size()).is_multiple_of(4)));
            }
            (Target::Out(_), None) => unreachable!("a stage with no output made room for partials"),
            (Target::Partials(slot), _) => (self.partials, slot),
            (Target::Relay(slot), _) => (self.relay, slot),
        };
        Ok((Edge::slots(room.id(), room.dtype, tile, slot, columns), true))
    }

    fn spec(&self, output: DType, update: bool) -> Spec {
        Spec { operation: self.operation, input: self.input, output, update }
    }

    fn start<'a>(
        &'a mut self,
        codelet: &'a CodeletRef,
        tile: TileId,
        scale: Option<Edge>,
    ) -> ipusim_graph::VertexBuilder<'a> {
        let rounds = self.method.in_vertex == DType::F16;
        let vertex = self.set.vertex(codelet, tile).state(reduce::F16_ACCUMULATOR, rounds);
        scale.into_iter().fold(vertex, |vertex, scale| vertex.edge(reduce::SCALE, scale))
    }

    fn codelet(&mut self, kind: VertexKind, spec: Spec) -> CodeletRef {
        let new = || match kind {
            VertexKind::Continuous => CodeletRef::new(reduce::ReduceContinuous(spec)),
            VertexKind::ScalarSingle => CodeletRef::new(reduce::ReduceScalarSingle(spec)),
            VertexKind::Strided => CodeletRef::new(reduce::ReduceStrided(spec)),
            VertexKind::ScalarRegions => CodeletRef::new(reduce::ReduceScalarRegions(spec)),
            VertexKind::General => CodeletRef::new(reduce::Reduce(spec)),
        };
        self.codelets.entry((kind, spec)).or_insert_with(new).clone()
    }
}

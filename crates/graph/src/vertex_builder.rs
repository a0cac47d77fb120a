//! Connecting one vertex's fields, and checking them against its codelet.

use std::hash::BuildHasher;

use ipusim_diagnostic::{Diagnostic, Result, diagnostic, unknown_name};
use ipusim_region::TileId;
use ipusim_vertex::{DType, Element, Extent, Field, FieldId, FieldRange, Form, Role, Shape};
use rustc_hash::FxBuildHasher;

use crate::costing::{Costing, cost};
use crate::graph::check_tile;
use crate::{CodeletRef, ComputeSet, Edge, EdgeSource, MAX_VERTICES, Tensor, VertexId, VertexRow};

const MAX_EDGES: usize = 4 * MAX_VERTICES;
const MAX_STATE_WORDS: usize = 1 << 28;

/// The vertex being built. It is kept in the compute set so that its buffers are reused.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pending {
    edges: Vec<(FieldId, Edge)>,
    state: Vec<(FieldId, FieldRange)>,
    extents: Vec<Extent>,
    /// The vertex before, if it was built in and had its codelet's own cycles, and its extents.
    before: Option<VertexRow>,
    extents_before: Vec<Extent>,
}

/// A way to name a field: by its [`FieldId`], or by its name.
pub trait FieldName: Copy {
    /// Its id in `codelet`.
    fn id(self, codelet: &CodeletRef) -> Result<FieldId>;
}

impl FieldName for FieldId {
    fn id(self, codelet: &CodeletRef) -> Result<FieldId> {
        if usize::from(self.0) >= codelet.signature().fields.len() {
            return Err(diagnostic!(UnknownName, "`{codelet:?}` has no field number {}", self.0));
        }
        Ok(self)
    }
}

impl FieldName for &str {
    fn id(self, codelet: &CodeletRef) -> Result<FieldId> {
        let known = codelet.signature().fields.iter().map(|field| &*field.name);
        codelet
            .signature()
            .field(self)
            .ok_or_else(|| unknown_name("field", self, known).in_key(self).in_key("fields"))
    }
}

/// One vertex on its way into a compute set. A mistake is kept until [`VertexBuilder::add`].
#[must_use = "the vertex is added by `add`"]
pub struct VertexBuilder<'a> {
    set: &'a mut ComputeSet,
    codelet: &'a CodeletRef,
    tile: TileId,
    cycles: Option<u64>,
    error: Option<Diagnostic>,
}

impl<'a> VertexBuilder<'a> {
    pub(crate) fn new(set: &'a mut ComputeSet, codelet: &'a CodeletRef, tile: TileId) -> Self {
        set.scratch.pending.edges.clear();
        set.scratch.pending.state.clear();
        Self { set, codelet, tile, cycles: None, error: None }
    }

    /// Connects `tensor`, flattened, to a field, or adds it to a field that is a list.
    pub fn connect(self, field: impl FieldName, tensor: &Tensor) -> Self {
        let edge = self.set.edge(tensor);
        self.edges(field, [edge])
    }

    /// Connects an edge to a field, or adds it to a field that is a list.
    pub fn edge(self, field: impl FieldName, edge: Edge) -> Self {
        self.edges(field, [edge])
    }

    /// Adds edges to a field.
    pub fn edges(mut self, field: impl FieldName, edges: impl IntoIterator<Item = Edge>) -> Self {
        match field.id(self.codelet) {
            Ok(id) => {
                self.set.scratch.pending.edges.extend(edges.into_iter().map(|edge| (id, edge)))
            }
            Err(error) => drop(self.error.get_or_insert(error)),
        }
        self
    }

    /// Sets scalar state.
    pub fn state<T: Element>(self, field: impl FieldName, value: T) -> Self {
        self.words(field, T::DTYPE, &[value.to_word()])
    }

    /// Sets a table of state.
    pub fn table<T: Element>(self, field: impl FieldName, values: &[T]) -> Self {
        let words: Vec<u32> = values.iter().map(|value| value.to_word()).collect();
        self.words(field, T::DTYPE, &words)
    }

    /// Replaces the codelet's estimate: worker cycles for a single worker, else tile cycles.
    pub fn cycles(self, cycles: u64) -> Self {
        Self { cycles: Some(cycles), ..self }
    }

    /// Checks the vertex and adds it.
    pub fn add(mut self) -> Result<VertexId> {
        let (first_field, first_edge) = (self.set.fields.len(), self.set.edges.len());
        let pushed = self.push_fields();
        let pushed = pushed.and_then(|cost| Ok((cost, self.set.codelet_index(self.codelet)?)));
        let ((cycles, costing), codelet) = pushed.inspect_err(|_| {
            self.set.fields.truncate(first_field);
            self.set.edges.truncate(first_edge);
        })?;
        let row = VertexRow {
            codelet,
            tile: self.tile,
            cycles,
            first_field: first_field as u32,
            first_edge: first_edge as u32,
        };
        let vertex = VertexId(self.set.vertices.len() as u32);
        self.set.vertices.push(row);
        let is_plain = costing == Costing::Own && self.codelet.is_built_in();
        let pending = &mut self.set.scratch.pending;
        pending.before = is_plain.then_some(row);
        std::mem::swap(&mut pending.extents, &mut pending.extents_before);
        self.set.costings.note(vertex, self.codelet, row.codelet, costing);
        Ok(vertex)
    }

    /// Appends the fields and edges to the compute set, and gives the vertex's cycles.
    fn push_fields(&mut self) -> Result<(u64, Costing)> {
        self.error.take().map_or(Ok(()), Err)?;
        let (set, codelet) = (&mut *self.set, self.codelet);
        check_tile(self.tile.0.into(), set.num_tiles).map_err(|error| error.in_key("tile"))?;
        if set.vertices.len() >= MAX_VERTICES
            || set.edges.len() > MAX_EDGES
            || set.words.len() > MAX_STATE_WORDS
        {
            return Err(diagnostic!(
                Limit,
                "a compute set has more than {MAX_VERTICES} vertices, {MAX_EDGES} views or {MAX_STATE_WORDS} numbers of state"
            ));
        }

        let (first_field, first_edge) = (set.fields.len(), set.edges.len());
        for (id, field) in (0..).map(FieldId).zip(&codelet.signature().fields) {
            let start = set.edges.len();
            let given = set.scratch.pending.edges.iter().filter(|&&(owner, _)| owner == id);
            set.edges.extend(given.map(|&(_, edge)| edge));
            for edge in &set.edges[start..] {
                set.check_own(edge).map_err(|error| blame(field, error))?;
                check_edge(field, edge)?;
                if edge.dtype.is_f8() && field.dtype.is_none() && !codelet.signature().is_checked {
                    let error = diagnostic!(BadType, "`{codelet:?}` takes no 8-bit floats");
                    return Err(blame(field, error.with_help("`cast` them to f16 first")));
                }
            }
            let mut range = FieldRange {
                start: (start - first_edge) as u32,
                count: (set.edges.len() - start) as u32,
            };
            if field.role == Role::State {
                let given = set
                    .scratch
                    .pending
                    .state
                    .iter()
                    .rfind(|&&(owner, _)| owner == id)
                    .map(|&(_, range)| range);
                range = given
                    .or_else(|| field.default_word().map(|word| share_words(set, &[word])))
                    .unwrap_or_default();
            }
            check_count(codelet, field, range.count)?;
            set.fields.push(range);
        }

        let Pending { extents, before, extents_before, .. } = &mut set.scratch.pending;
        extents.clear();
        extents.extend(set.edges[first_edge..].iter().map(Edge::extent));
        // Checks and cycles depend on the shape alone, which most vertices share with the last.
        if let Some(before) = before.filter(|_| self.cycles.is_none() && extents == extents_before)
            && set.codelets[before.codelet as usize].is(codelet)
            && set.fields[before.first_field as usize..first_field] == set.fields[first_field..]
        {
            return Ok((before.cycles, Costing::Own));
        }
        let shape = Shape::new(&set.fields[first_field..], extents, &set.words, set.workers);
        let failed = |why| diagnostic!(CodeletFailed, "`{codelet:?}` failed in `check`: {why}");
        let refused = |why| diagnostic!(BadShape, "`{codelet:?}`: {why}").in_key("fields");
        codelet.codelet().try_check(&shape).map_err(failed)?.map_err(refused)?;
        cost(self.cycles, codelet, &shape)
    }
}

#[doc(hidden)]
#[easy_ext::ext(VertexBuilderExt)]
pub impl<'a> VertexBuilder<'a> {
    /// Sets state from words of `dtype`, as [`Element::to_word`] makes them. Vertices with equal
    /// words share them on the host.
    fn words(mut self, field: impl FieldName, dtype: DType, words: &[u32]) -> Self {
        let checked = field.id(self.codelet).and_then(|id| {
            let field = &self.codelet.signature().fields[usize::from(id.0)];
            match field.role {
                Role::State => check_type(field, dtype).map(|()| id),
                _ => Err(blame(
                    field,
                    diagnostic!(BadType, "`{}` takes a tensor, not state", field.name),
                )),
            }
        });
        match checked {
            Ok(id) => {
                let range = share_words(self.set, words);
                self.set.scratch.pending.state.push((id, range));
            }
            Err(error) => drop(self.error.get_or_insert(error)),
        }
        self
    }
}

fn share_words(set: &mut ComputeSet, words: &[u32]) -> FieldRange {
    let fresh = FieldRange { start: set.words.len() as u32, count: words.len() as u32 };
    let known = *set.scratch.tables.entry(FxBuildHasher.hash_one(words)).or_insert(fresh);
    if set.words.get(known.indices()) == Some(words) {
        return known;
    }
    set.words.extend(words);
    fresh
}

fn blame(field: &Field, error: Diagnostic) -> Diagnostic {
    error.in_key(&field.name).in_key("fields")
}

fn check_type(field: &Field, given: DType) -> Result<()> {
    match field.dtype {
        Some(wanted) if wanted != given && !(field.takes_either_f8 && given.is_f8()) => Err(blame(
            field,
            diagnostic!(BadType, "the field `{}` takes {wanted}, not {given}", field.name),
        )),
        _ => Ok(()),
    }
}

fn check_edge(field: &Field, edge: &Edge) -> Result<()> {
    let name = &field.name;
    let error = if field.role == Role::State {
        diagnostic!(BadType, "the field `{name}` takes numbers, not a tensor")
    } else if field.role.writes() && matches!(edge.source, EdgeSource::Constant(_)) {
        diagnostic!(BadValue, "the field `{name}` is written, so it cannot be a constant")
    } else if field.form == Form::Scalar && edge.len != 1 {
        diagnostic!(BadShape, "the field `{name}` takes one element, not {}", edge.len)
    } else {
        return check_type(field, edge.dtype);
    };
    Err(blame(field, error))
}

fn check_count(codelet: &CodeletRef, field: &Field, count: u32) -> Result<()> {
    let name = &field.name;
    let any_number =
        field.form == Form::List || (field.role, field.form) == (Role::State, Form::Vector);
    match count {
        0 if !any_number && !field.optional => {
            Err(diagnostic!(BadValue, "`{codelet:?}` needs its field `{name}`").in_key("fields"))
        }
        2.. if !any_number => Err(blame(
            field,
            diagnostic!(BadShape, "the field `{name}` takes one value, not a list of {count}"),
        )),
        _ => Ok(()),
    }
}

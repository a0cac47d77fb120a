//! One vertex's fields and state, as the C++ object that its class expects.
#![allow(unsafe_code)]

use bytemuck::{cast_slice, cast_slice_mut};
use ipusim_diagnostic::Result;
use ipusim_vertex::{Fault, FieldId, Inspection, Role, Shape, Vertex};

use super::layout::{Holder, Member};
use super::library::{Compiled, Object};

/// An `ipusim::Field`: an address, a count and a tag.
type Items = [u64; 3];

/// All that a vertex can change besides tensors: the library's variables, and then each field of
/// state. Each starts a new word.
pub(super) fn initial_state(compiled: &Compiled, shape: &Shape) -> Vec<u64> {
    let mut bytes = compiled.initial_globals.clone();
    for (id, member) in (0..).map(FieldId).zip(&compiled.layout.members) {
        if member.field.role == Role::State {
            bytes.resize(bytes.len().next_multiple_of(8), 0);
            let values = shape.table(id).iter().map(|&word| member.widened(word).to_le_bytes());
            bytes.extend(values.flat_map(|value| value.into_iter().take(member.host_size)));
        }
    }
    let mut words = vec![0; bytes.len().div_ceil(8)];
    cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(&bytes);
    words
}

/// A field's number, and 0 or one more than the number of a row in it.
fn tag(field: FieldId, row: Option<usize>) -> u64 {
    u64::from(field.0) << 32 | row.map_or(0, |row| row as u64 + 1)
}

/// The words for an index outside its field, and whether replay can tell if the element is used.
pub(super) fn judge(
    members: &[Member],
    has_margins: bool,
    [index, size, tag]: [u64; 3],
) -> (String, bool) {
    let Some(member) = members.get((tag >> 32) as usize) else {
        return ("it used a `Vector` that is not a field".to_owned(), false);
    };
    let row = (tag as u32).checked_sub(1);
    let name = member.field.name.to_string() + &row.map_or(String::new(), |row| format!("[{row}]"));
    let is_run =
        member.field.role != Role::State && (member.holder == Holder::Vector || row.is_some());
    let is_near = index.wrapping_sub(size) < (Inspection::MARGIN / member.host_size) as u64;
    let mistake = format!("index {} is outside `{name}`, of length {size}", index as i64);
    (mistake, has_margins && is_run && is_near && !member.is_wide())
}

/// An object, and the buffers that it points to.
pub(super) struct Binding {
    pub object: Object,
    lists: Vec<Vec<Items>>,
    /// Runs of `long`s, each with its field and row.
    wide: Vec<(FieldId, usize, Vec<u64>)>,
    /// For each plain scalar: its member, and its word in the state.
    scalars: Vec<(usize, usize)>,
}

impl Binding {
    pub fn new(compiled: &Compiled, vertex: &mut Vertex, state: &mut [u64]) -> Result<Self, Fault> {
        let mut binding = Self {
            object: compiled.blank(0),
            lists: Vec::new(),
            wide: Vec::new(),
            scalars: Vec::new(),
        };
        let (state, mut next) = (state.as_mut_ptr(), 0);
        for (id, member) in (0..).map(FieldId).zip(&compiled.layout.members) {
            let count = vertex.count(id);
            let is_single = member.is_plain()
                || member.field.role != Role::State
                    && matches!(member.holder, Holder::Scalar | Holder::Vector);
            if is_single && count != 1 {
                return Err(format!(
                    "the field `{}` takes one value, not {count}",
                    member.field.name
                )
                .into());
            }
            let items = if member.field.role == Role::State {
                let start = state.wrapping_add(next);
                binding.scalars.extend(member.is_plain().then_some((id.0.into(), next)));
                next += (count * member.host_size).div_ceil(8);
                if member.is_plain() {
                    // SAFETY: `initial_state` gave a plain scalar a word here.
                    [unsafe { *start }, 0, 0]
                } else {
                    [address(start), count as u64, tag(id, None)]
                }
            } else if is_single {
                let [start, len, _] = binding.run(member, vertex, id, 0);
                [start, len, tag(id, None)]
            } else {
                binding.list(member, vertex, id)
            };
            let len = if member.is_plain() { member.host_size } else { size_of::<Items>() };
            cast_slice_mut::<_, u8>(&mut binding.object)[member.offset..][..len]
                .copy_from_slice(&cast_slice(&items)[..len]);
        }
        Ok(binding)
    }

    fn run(&mut self, member: &Member, vertex: &mut Vertex, id: FieldId, row: usize) -> Items {
        let len = vertex.extents(id)[row].len;
        let bytes: *const [u8] = match member.field.role {
            Role::Input => vertex.input(id, row).as_bytes(),
            _ => std::ptr::from_mut(vertex.output(id, row).into_bytes()),
        };
        if !member.is_wide() {
            return [address(bytes), len, tag(id, Some(row))];
        }
        // SAFETY: the vertex has just lent these bytes.
        let words = unsafe { &*bytes }.as_chunks().0.iter();
        let mut wide: Vec<u64> =
            words.map(|&word| member.widened(u32::from_ne_bytes(word))).collect();
        let items = [address(wide.as_mut_ptr()), len, tag(id, Some(row))];
        self.wide.push((id, row, wide));
        items
    }

    fn list(&mut self, member: &Member, vertex: &mut Vertex, id: FieldId) -> Items {
        let mut rows: Vec<Items> =
            (0..vertex.count(id)).map(|row| self.run(member, vertex, id, row)).collect();
        if member.holder == Holder::Scalars {
            let size = member.host_size as u64;
            let each = |[start, len, tag]: Items| {
                (0..len).map(move |place| [start + place * size, 1, tag])
            };
            rows = rows.into_iter().flat_map(each).collect();
        }
        let items = [address(rows.as_mut_ptr()), rows.len() as u64, tag(id, None)];
        self.lists.push(rows);
        items
    }

    /// Takes back what the object held for itself.
    pub fn finish(self, members: &[Member], vertex: &mut Vertex, state: &mut [u64]) {
        for (member, word) in self.scalars {
            let value = &cast_slice::<_, u8>(&self.object)[members[member].place()];
            cast_slice_mut(&mut state[word..])[..value.len()].copy_from_slice(value);
        }
        for (id, row, wide) in
            self.wide.into_iter().filter(|(id, ..)| members[usize::from(id.0)].field.role.writes())
        {
            let words = vertex.output(id, row).into_bytes().as_chunks_mut().0.iter_mut();
            words.zip(wide).for_each(|(word, value)| *word = (value as u32).to_ne_bytes());
        }
    }
}

fn address<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

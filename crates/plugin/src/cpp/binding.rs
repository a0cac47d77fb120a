//! One vertex's fields and state, as the C++ object that its class expects.
#![allow(unsafe_code)]

use bytemuck::{cast_slice, cast_slice_mut};
use ipusim_diagnostic::Result;
use ipusim_vertex::{
    DType, Extent, Fault, FieldId, Inspection, Role, Shape, Turn, Vertex, are_rivals,
};

use super::layout::{Holder, Member};
use super::library::{Compiled, Object};

/// An `ipusim::Field`: an address; a count, with a byte of metadata above it; and a tag.
type Items = [u64; 3];

/// The metadata of a run of 8-bit floats, where it goes in a count. A list has that of its first.
fn metadata(vertex: &Vertex, field: FieldId, row: usize) -> u64 {
    let own = vertex.extents(field).get(row).filter(|run| run.dtype.is_f8());
    own.map_or(0, |run| {
        u64::from(u8::from(run.dtype == DType::F8_143) << 7 | run.scale as u8 & 0x3f) << 32
    })
}

/// Each field of state, which a vertex may change. Each starts a new word.
pub(super) fn initial_state(compiled: &Compiled, shape: &Shape) -> Vec<u64> {
    let mut bytes = Vec::new();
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

/// Where a vertex's runs are, for naming the place of a mistake.
pub(super) struct Places {
    members: &'static [Member],
    runs: Vec<Items>,
}

impl Places {
    /// The member that a tag is of, and its name with the row's.
    fn name(&self, tag: u64) -> Option<(&Member, String)> {
        let (member, row) = (self.members.get((tag >> 32) as usize)?, (tag as u32).checked_sub(1));
        Some((
            member,
            member.field.name.to_string() + &row.map_or(String::new(), |row| format!("[{row}]")),
        ))
    }

    /// The words for an index outside its field.
    pub fn outside(&self, index: u64, size: u64, tag: u64) -> String {
        match self.name(tag) {
            Some((_, name)) => {
                format!("index {} is outside `{name}`, of length {size}", index as i64)
            }
            None => "it used a `Vector` that is not a field".to_owned(),
        }
    }

    /// Whether such an index is in the margin of a run.
    pub fn is_near(&self, index: u64, size: u64, tag: u64) -> bool {
        self.members.get((tag >> 32) as usize).is_some_and(|member| {
            let is_run = member.field.role != Role::State
                && (member.holder == Holder::Vector || tag as u32 > 0);
            is_run
                && !member.is_wide()
                && index.wrapping_sub(size) < (Inspection::MARGIN / member.host_size) as u64
        })
    }

    /// The words for an address.
    pub fn element_at(&self, address: u64) -> String {
        let element = self.runs.iter().find_map(|&[start, len, tag]| {
            let (member, name) = self.name(tag)?;
            let place = address.checked_sub(start)? / member.host_size as u64;
            (place < u64::from(len as u32)).then(|| format!("`{name}[{place}]`"))
        });
        element.unwrap_or_else(|| "an address".to_owned())
    }
}

/// Finds workers that write different values to one number of state, as replay does for tensors.
pub(super) struct StateWriters {
    fields: Vec<(&'static Member, *const [u8])>,
    /// For each number: its bytes as they were last seen, and the turn that last changed them.
    seen: Vec<(u64, Option<usize>)>,
    turns: Vec<Turn>,
}

impl StateWriters {
    /// # Safety
    /// The binding and its state must be alive, and no worker running.
    unsafe fn values(
        fields: &[(&'static Member, *const [u8])],
    ) -> impl Iterator<Item = (&'static Member, u64)> {
        fields.iter().flat_map(|&(member, bytes)| {
            // SAFETY: the caller's promise.
            let numbers = unsafe { &*bytes }.chunks(member.host_size);
            numbers.map(move |number| {
                (member, number.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
            })
        })
    }

    /// Lays all that has changed to a turn that has just ended.
    ///
    /// # Safety
    /// As for [`StateWriters::values`].
    pub unsafe fn note(&mut self, turn: Turn) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        let (values, now) = (unsafe { Self::values(&self.fields) }, self.turns.len());
        self.turns.extend((!self.fields.is_empty()).then_some(turn));
        for ((member, value), (seen, writer)) in
            values.zip(&mut self.seen).filter(|(now, seen)| now.1 != seen.0)
        {
            if let Some(earlier) = writer.filter(|&earlier| are_rivals(&self.turns, earlier, now)) {
                let (name, other, own) =
                    (&member.field.name, self.turns[earlier].worker, turn.worker);
                return Err(Fault::Conflict(format!(
                    "workers {other} and {own} write different values to `{name}`"
                )));
            }
            (*seen, *writer) = (value, Some(now));
        }
        Ok(())
    }
}

/// An object, and the buffers that it points to.
pub(super) struct Binding {
    pub object: Object,
    pub places: Places,
    /// The bytes of each field of state that only one worker may write.
    guarded: Vec<(&'static Member, *const [u8])>,
    lists: Vec<Vec<Items>>,
    /// Runs of `long`s, each with its field and row.
    wide: Vec<(FieldId, usize, Vec<u64>)>,
    /// For each plain scalar: its member, and its word in the state.
    scalars: Vec<(usize, usize)>,
}

impl Binding {
    pub fn new(
        compiled: &'static Compiled,
        vertex: &mut Vertex,
        state: &mut [u64],
    ) -> Result<Self, Fault> {
        let mut binding = Self {
            object: compiled.blank(0),
            places: Places { members: &compiled.layout.members, runs: Vec::new() },
            guarded: Vec::new(),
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
            if member.field.is_paired {
                check_pairs(member, vertex.extents(id))?;
            }
            let items = if member.field.role == Role::State {
                let start = state.wrapping_add(next);
                binding.scalars.extend(member.is_plain().then_some((id.0.into(), next)));
                next += (count * member.host_size).div_ceil(8);
                if vertex.turns() > 1 && !member.field.is_volatile {
                    let in_object =
                        binding.object.as_ptr().cast::<u8>().wrapping_add(member.offset);
                    let first =
                        if member.is_plain() { in_object } else { start.cast_const().cast() };
                    binding.guarded.push((
                        member,
                        std::ptr::slice_from_raw_parts(first, count * member.host_size),
                    ));
                }
                if member.is_plain() {
                    // SAFETY: `initial_state` gave a plain scalar a word here.
                    [unsafe { *start }, 0, 0]
                } else {
                    [address(start), count as u64, tag(id, None)]
                }
            } else if is_single {
                let [start, len, _] = binding.run(member, vertex, id, 0);
                binding.places.runs.push([start, len, tag(id, None)]);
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
        let len = vertex.extents(id)[row].len >> u8::from(member.field.is_paired);
        let bytes: *const [u8] = match member.field.role {
            Role::Input => vertex.input(id, row).as_bytes(),
            _ => std::ptr::from_mut(vertex.output(id, row).into_bytes()),
        };
        if !member.is_wide() {
            return [address(bytes), len | metadata(vertex, id, row), tag(id, Some(row))];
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
        self.places.runs.extend(&rows);
        if member.holder == Holder::Scalars {
            let size = member.host_size as u64;
            let each = |[start, len, tag]: Items| {
                let (count, one) = (u64::from(len as u32), len >> 32 << 32 | 1);
                (0..count).map(move |place| [start + place * size, one, tag])
            };
            rows = rows.into_iter().flat_map(each).collect();
        }
        let items = [
            address(rows.as_mut_ptr()),
            rows.len() as u64 | metadata(vertex, id, 0),
            tag(id, None),
        ];
        self.lists.push(rows);
        items
    }

    pub fn state_writers(&self) -> StateWriters {
        // SAFETY: the binding is alive, and whoever made it keeps its state so.
        let seen = unsafe { StateWriters::values(&self.guarded) }.map(|(_, value)| (value, None));
        StateWriters { seen: seen.collect(), fields: self.guarded.clone(), turns: Vec::new() }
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

fn check_pairs(member: &Member, runs: &[Extent]) -> Result<(), Fault> {
    let is_scalar = member.holder == Holder::Scalar;
    match runs.iter().find(|run| run.len % 2 == 1 || is_scalar && run.len != 2) {
        Some(run) => {
            let (name, len) = (&member.field.name, run.len);
            Err(format!("`{name}` takes two u32 for each `long long`, and cannot take {len}")
                .into())
        }
        None => Ok(()),
    }
}

fn address<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

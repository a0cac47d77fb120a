//! A C++ class as a codelet: makes an object of each vertex, and calls it.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use ipusim_diagnostic::{Code, Diagnostic, Result, diagnostic};
use ipusim_vertex::{
    Codelet, DType, Element, Fallback, Fault, Field, FieldId, Inspection, Role, Shape, Signature,
    Vertex, with_element,
};

use super::Unit;
use super::compiler::USUAL_WORKERS;
use super::layout::{Holder, Member};
use super::library::{Compiled, Host, Object};
use super::names::checked_arguments;
use super::survey::FoundClass;

/// A `SHORT_SPAN` has 11 bits for its count.
const LONGEST_SHORT_SPAN: u64 = 2047;

/// An `ipusim::Field`: an address, a count and a tag.
type Items = [u64; 3];

pub(super) struct Class {
    unit: Arc<Unit>,
    found: FoundClass,
    name: String,
    arguments: String,
    usual: &'static Compiled,
    /// `numWorkers()` is a constant, so a machine with another number needs another library.
    unusual: Mutex<Vec<(u64, &'static Compiled)>>,
}

impl Class {
    pub fn new(unit: &Arc<Unit>, found: &FoundClass, arguments: &[&str]) -> Result<Self> {
        let family = found.qualified_name();
        let arguments = match checked_arguments(arguments) {
            Ok(given) if found.parameters.is_empty() && !given.is_empty() => {
                Err("it is not a template".to_owned())
            }
            checked => checked,
        };
        let arguments = arguments
            .map_err(|reason| diagnostic!(BadType, "there is no such `{family}`: {reason}"))?;
        let name =
            if found.parameters.is_empty() { family } else { format!("{family}<{arguments}>") };
        let usual = compile(unit, found, (&name, &arguments), USUAL_WORKERS)?;
        Ok(Self {
            unit: Arc::clone(unit),
            found: found.clone(),
            name,
            arguments,
            usual,
            unusual: Mutex::default(),
        })
    }

    fn compiled_for(&self, workers: u64) -> Result<&'static Compiled, String> {
        if workers == USUAL_WORKERS {
            return Ok(self.usual);
        }
        let mut unusual = self.unusual.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, known)) = unusual.iter().find(|&&(own, _)| own == workers) {
            return Ok(known);
        }
        let compiled = compile(&self.unit, &self.found, (&self.name, &self.arguments), workers);
        let compiled =
            compiled.map_err(|error| format!("with {workers} workers, {}", error.message))?;
        unusual.push((workers, compiled));
        Ok(compiled)
    }
}

fn compile(
    unit: &Unit,
    found: &FoundClass,
    (name, arguments): (&str, &str),
    workers: u64,
) -> Result<&'static Compiled> {
    let path = unit.compiler.build(&unit.path, found, arguments, workers).map_err(|errors| {
        let mut error: Diagnostic = errors[0].clone();
        // The file is sound by itself, so an error outside it is about the arguments.
        if error.span.is_none()
            && error.code == Code::Syntax
            && error.help.is_none()
            && error.notes.is_empty()
        {
            return diagnostic!(BadType, "there is no `{name}`: {}", error.message).with_help(
                format!("`ipusim codelets {}` describes its arguments", found.qualified_name()),
            );
        }
        error.notes.push(format!("in `{name}`"));
        error
    })?;
    Compiled::open(&path, name)
}

impl Member {
    fn is_plain(&self) -> bool {
        (self.field.role, self.holder) == (Role::State, Holder::Scalar)
    }

    fn is_wide(&self) -> bool {
        self.host_size > self.dtype.size() as usize
    }

    /// The bytes of a plain scalar.
    fn place(&self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.host_size
    }

    /// A word as the host holds it, in the low bytes.
    fn widened(&self, word: u32) -> u64 {
        if self.dtype == DType::I32 { word as i32 as u64 } else { word.into() }
    }

    /// Its field, with the value of its default initialiser. That shows as bytes which are the
    /// same whatever the memory held before.
    fn with_default(&self, [(one, was_cleared), (other, _)]: &[(Object, bool); 2]) -> Field {
        let [one, other] = [one, other].map(|object| &cast_slice::<_, u8>(object)[self.place()]);
        if !self.is_plain() || one != other || (*was_cleared && one.iter().all(|&byte| byte == 0)) {
            return self.field.clone();
        }
        let word = one.iter().take(4).rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        self.field.clone().or(with_element!(self.dtype, T => T::from_word(word).to_f64()))
    }
}

impl Codelet for Class {
    fn signature(&self) -> Signature {
        let defaults = [0, 0xff].map(|fill| self.usual.with_defaults(fill));
        let fields: Vec<_> =
            self.usual.layout.members.iter().map(|member| member.with_default(&defaults)).collect();
        let mut signature = Signature::new(&self.name, self.usual.kind, fields).checked();
        signature.is_fenced = true;
        signature
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let members = (0..).map(FieldId).zip(&self.compiled_for(shape.workers())?.layout.members);
        for (id, Member { field, .. }) in members.filter(|(_, member)| member.is_short) {
            let longest = if field.role == Role::State {
                Some(shape.count(id) as u64)
            } else {
                shape.lens(id).max()
            };
            if let Some(len) = longest.filter(|&len| len > LONGEST_SHORT_SPAN) {
                let name = &field.name;
                return Err(format!(
                    "`{name}` has {len} elements, and a SHORT_SPAN holds {LONGEST_SHORT_SPAN}"
                ));
            }
        }
        Ok(())
    }

    fn cycles(&self, _: &Shape) -> Option<u64> {
        None
    }

    fn fallback(&self, _: &Shape) -> Fallback {
        self.unit.counter().map_or_else(Fallback::Advice, Fallback::Counted)
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let compiled = self.compiled_for(vertex.workers())?;
        let members = &compiled.layout.members;
        let initial = initial_state(compiled, vertex);
        let mut state = initial.clone();
        if let Some(inspection) = vertex.inspection().filter(|x| !x.changed_state.is_empty()) {
            cast_slice_mut(&mut state).copy_from_slice(&inspection.changed_state);
        }
        let (globals, own) = state.split_at_mut(compiled.initial_globals.len().div_ceil(8));
        let globals = &mut cast_slice_mut(globals)[..compiled.initial_globals.len()];
        let mut binding = Binding::new(compiled, vertex, own)?;

        let (worker, is_repeat) =
            (vertex.worker() as u32, vertex.inspection().map(|x| x.is_repeat));
        let judge = |index, size, tag| judge(members, is_repeat.is_some(), [index, size, tag]);
        let mut host =
            Host { rounding: vertex.rounding(), judge: &judge, stray_index: None, failure: None };
        // SAFETY: the binding points into the vertex, its state and its own buffers, all still alive.
        let counts = unsafe {
            compiled.run(&mut binding.object, globals, &mut host, worker, is_repeat == Some(true))
        };
        let Host { stray_index, failure, .. } = host;
        if let Some(failure) = failure {
            return Err(failure.into());
        }

        binding.finish(members, vertex, own);
        if let Some(inspection) = vertex.inspection() {
            inspection.counts.iter_mut().for_each(|all| all.push(counts));
            inspection.stray_index = inspection.stray_index.take().or(stray_index);
            if state != initial || !inspection.changed_state.is_empty() {
                inspection.changed_state = cast_slice(&state).to_vec();
            }
        }
        Ok(())
    }
}

/// All that a vertex can change besides tensors: the library's variables, and then each field of
/// state. Each starts a new word.
fn initial_state(compiled: &Compiled, shape: &Shape) -> Vec<u64> {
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
fn judge(members: &[Member], has_margins: bool, [index, size, tag]: [u64; 3]) -> (String, bool) {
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
struct Binding {
    object: Object,
    lists: Vec<Vec<Items>>,
    /// Runs of `long`s, each with its field and row.
    wide: Vec<(FieldId, usize, Vec<u64>)>,
    /// For each plain scalar: its member, and its word in the state.
    scalars: Vec<(usize, usize)>,
}

impl Binding {
    fn new(compiled: &Compiled, vertex: &mut Vertex, state: &mut [u64]) -> Result<Self, Fault> {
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
    fn finish(self, members: &[Member], vertex: &mut Vertex, state: &mut [u64]) {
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

//! A C++ class as a codelet: makes an object of each vertex, and calls it.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use ipusim_diagnostic::{Code, Diagnostic, Result, diagnostic};
use ipusim_vertex::{
    Codelet, Element, Fallback, Fault, Field, FieldId, Role, Shape, Signature, Vertex, with_element,
};

use super::Unit;
use super::binding::{Binding, initial_state, judge};
use super::compiler::USUAL_WORKERS;
use super::layout::Member;
use super::library::{Compiled, Host, Object};
use super::names::checked_arguments;
use super::survey::FoundClass;

/// A `SHORT_SPAN` has 11 bits for its count.
const LONGEST_SHORT_SPAN: u64 = 2047;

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

//! A C++ class as a codelet.

use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::cast_slice;
use ipusim_diagnostic::{Code, Diagnostic, Result, diagnostic};
use ipusim_vertex::{
    Codelet, Element, Fallback, Fault, Field, FieldId, Role, Shape, Signature, Turn, Vertex,
    with_any_element,
};

use super::Unit;
use super::compiler::USUAL_WORKERS;
use super::layout::Member;
use super::library::{Compiled, Library, Object};
use super::names::checked_arguments;
use super::running::run;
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
    let open = |path: &std::path::Path| Library::open(&unit.compiler.cache, path, &unit.path, name);
    if let Some((path, number)) = unit.together(found, arguments, workers) {
        return open(&path)?.class(number, name);
    }
    let path =
        unit.compiler.build(&unit.path, &[(found, arguments)], workers).map_err(|errors| {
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
    open(&path)?.class(0, name)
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
        self.field.clone().or(with_any_element!(self.dtype, T => T::from_word(word).to_f64()))
    }
}

impl Codelet for Class {
    fn signature(&self) -> Signature {
        let defaults = [0, 0xff].map(|fill| self.usual.with_defaults(fill));
        let fields: Vec<_> =
            self.usual.layout.members.iter().map(|member| member.with_default(&defaults)).collect();
        let mut signature = Signature::new(&self.name, self.usual.kind, fields).checked();
        signature.is_fenced = true;
        let of_file = |(symbol, bytes): &(String, u64)| {
            (format!("{}: {symbol}", self.unit.path.display()), *bytes)
        };
        signature.variables = self.usual.globals.iter().map(of_file).collect();
        signature.caveat = self.unit.tile_code.map(str::to_owned);
        let pairs = self.usual.layout.apart.iter();
        let known =
            |[one, other]: &[String; 2]| Some([signature.field(one)?, signature.field(other)?]);
        signature.apart = pairs.filter_map(known).collect();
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
        self.unit.compiler.counter().map_or_else(Fallback::Advice, Fallback::Counted)
    }

    fn stack_bytes(&self) -> u64 {
        self.usual.stack_bytes
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let own = vertex.worker()..vertex.worker() + 1;
        run(self.compiled_for(vertex.workers())?, vertex, own, &mut |_| ())
    }

    fn run_workers(&self, vertex: &mut Vertex, ended: &mut dyn FnMut(Turn)) -> Result<(), Fault> {
        run(self.compiled_for(vertex.workers())?, vertex, 0..vertex.turns(), ended)
    }
}

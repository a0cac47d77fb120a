//! Poplar's C++ codelets, compiled for the host against headers of our own.
//!
//! A `survey` of the preprocessed file finds its classes. Each class that a graph names is then
//! compiled into a library of its own, whose debug information gives the `layout` of its fields.
//! With clang, `counting` adds counters to the code on the way.

mod binding;
mod class;
mod compiler;
mod counting;
mod layout;
mod library;
mod messages;
mod names;
mod survey;

use std::path::Path;
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostics, diagnostic};
use ipusim_vertex::Family;

use crate::Found;
use crate::cache::Cache;
use crate::errors::shown;
use class::Class;
use compiler::Compiler;

/// A file, and all that is needed to compile its classes.
struct Unit {
    compiler: Compiler,
    path: std::path::PathBuf,
    /// Whether it has code that only Poplar's compiler would take.
    has_tile_code: bool,
}

impl Unit {
    /// Whose code the counts are of, or how to get counts.
    fn counter(&self) -> Result<String, String> {
        let caveat = if self.has_tile_code { ", without the file's `__IPU__` code" } else { "" };
        self.compiler.counter().map(|version| format!("{version}{caveat}"))
    }
}

pub(crate) fn load(cache: &Cache, path: &Path) -> Result<Vec<Found>, Diagnostics> {
    if cfg!(not(all(target_os = "linux", target_pointer_width = "64"))) {
        return Err(
            diagnostic!(Unsupported, "C++ codelets can be loaded only on 64-bit Linux").into()
        );
    }
    let compiler = Compiler::find(cache)?;
    let survey = compiler.survey(path)?;
    let unit =
        Arc::new(Unit { compiler, path: path.to_owned(), has_tile_code: survey.has_tile_code });
    let cost = match unit.counter() {
        Ok(counter) => format!(
            "Counted from the operations that it executes ({counter}), and weighted by the \
             machine's `weight_` keys; unless the vertex has `cycles`."
        ),
        Err(advice) => format!("The vertex's `cycles`, which it must have; or {advice}."),
    };
    let families = survey.classes.into_iter().map(|found| {
        let summary = format!("A C++ codelet in {}.", shown(&found.file));
        let (unit, own) = (Arc::clone(&unit), found.clone());
        let family = Family::template(found.qualified_name(), summary, move |arguments| {
            Ok(Arc::new(Class::new(&unit, &own, arguments)?))
        });
        let parameters = found.parameters.iter();
        let family =
            parameters.fold(family, |family, (name, example)| family.parameter(name, example));
        (family.cost(&cost), found.file)
    });
    Ok(families.collect())
}

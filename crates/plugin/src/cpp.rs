//! Poplar's C++ codelets, compiled for the host against headers of our own.
//!
//! A `survey` of the preprocessed file finds its classes. Those that need no arguments are compiled
//! into one library, and each other that a graph names into one of its own. The debug information
//! gives the `layout` of their fields. With clang, the code is priced and gets counters on the way.

mod assembly;
mod binding;
mod build;
mod call;
mod class;
mod compiler;
mod constraints;
mod crew;
mod globals;
mod instrument;
mod layout;
mod library;
mod messages;
mod names;
mod running;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostics, diagnostic};
use ipusim_vertex::Family;

use crate::Found;
use crate::cache::Cache;
use crate::errors::shown;
use class::Class;
use compiler::Compiler;
use survey::{FoundClass, Survey};

/// A file, and all that is needed to compile its classes.
struct Unit {
    compiler: Compiler,
    path: PathBuf,
    survey: Survey,
    /// What became of its code for `__IPU__`, if it has any.
    tile_code: Option<&'static str>,
}

impl Unit {
    /// The library of all the classes that the file completes, and the number in it of this one,
    /// unless it is not among them or they do not build together.
    fn together(
        &self,
        class: &FoundClass,
        arguments: &str,
        workers: u64,
    ) -> Option<(PathBuf, usize)> {
        let all = self
            .survey
            .classes
            .iter()
            .flat_map(|class| class.members.iter().map(move |x| (class, &**x)));
        let all = Vec::from_iter(all);
        let plain = |text: &str| text.replace(' ', "");
        let number = all.iter().position(|(own, with)| {
            own.qualified_name() == class.qualified_name() && plain(with) == plain(arguments)
        });
        let number = number.filter(|_| all.len() > 1)?;
        Some((self.compiler.build_if_sound(&self.path, &all, workers, &self.survey.files)?, number))
    }
}

/// Whether the compiler at hand can count cycles.
pub(crate) fn has_counter() -> bool {
    Cache::open().is_ok_and(|cache| Compiler::find(&cache, Vec::new()).is_ok_and(|x| x.is_clang()))
}

/// Also gives the user's files that it has read.
pub(crate) fn load(
    cache: &Cache,
    path: &Path,
    flags: Vec<String>,
) -> Result<(Vec<Found>, Vec<PathBuf>), Diagnostics> {
    if cfg!(not(all(target_os = "linux", target_pointer_width = "64"))) {
        return Err(
            diagnostic!(Unsupported, "C++ codelets can be loaded only on 64-bit Linux").into()
        );
    }
    let compiler = Compiler::find(cache, flags)?;
    let survey = compiler.survey(path)?;
    let tile_code = survey.tests_for_tile.then_some(match survey.claims_tile {
        true => "its `__IPU__` code runs, since that is defined",
        false => "its `__IPU__` code does not run",
    });
    let unit = Arc::new(Unit { compiler, path: path.to_owned(), survey, tile_code });
    let cost = match unit.compiler.counter() {
        Ok(counter) => format!(
            "Counted as it runs, from the code that {counter} makes of it, as a worker would issue \
             that; unless the vertex has `cycles`."
        ),
        Err(advice) => format!("The vertex's `cycles`, which it must have; or {advice}."),
    };
    let families = unit.survey.classes.iter().map(|found| {
        let summary = format!("A C++ codelet in {}.", shown(&found.file));
        let (unit, own) = (Arc::clone(&unit), found.clone());
        let family = Family::template(found.qualified_name(), summary, move |arguments| {
            Ok(Arc::new(Class::new(&unit, &own, arguments)?))
        });
        let parameters = found.parameters.iter();
        let family =
            parameters.fold(family, |family, (name, example)| family.parameter(name, example));
        (family.cost(&cost), found.file.clone())
    });
    let files = unit.survey.files.iter().filter(|file| cache.is_users(file));
    Ok((families.collect(), files.cloned().collect()))
}

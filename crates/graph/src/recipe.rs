//! Compute sets whose vertices are made when they are needed.
//!
//! Making vertices is most of the work of building a graph. A recipe puts that off until the
//! schedule, which does many at once, and for an estimate drops each as soon as it is priced.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use ipusim_diagnostic::{Result, Span};
use ipusim_region::Renaming;

use crate::{ComputeSet, ComputeSetId, Graph};

type Part = Box<dyn Fn(&Graph, &mut ComputeSet) -> Result<()> + Send + Sync>;

/// How to fill a compute set. It may use only built-in codelets, and only tensors that are
/// mapped already. Its op must have checked that what it writes is writable.
pub struct Recipe {
    name: String,
    parts: Vec<Part>,
    least_vertices: usize,
}

impl Recipe {
    /// A recipe for no vertices yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), parts: Vec::new(), least_vertices: 0 }
    }

    /// Adds a function that makes at least so many vertices, and at least one. It may be called
    /// more than once.
    pub fn add(
        &mut self,
        least_vertices: usize,
        part: impl Fn(&Graph, &mut ComputeSet) -> Result<()> + Send + Sync + 'static,
    ) {
        self.least_vertices += least_vertices.max(1);
        self.parts.push(Box::new(part));
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recipe").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A compute set in a graph.
#[derive(Debug)]
pub(crate) struct StoredSet {
    contents: Contents,
    made: OnceLock<ComputeSet>,
    /// What a replay needs of one that was made from a recipe, if it is to have one.
    bare: OnceLock<Box<ComputeSet>>,
}

#[derive(Debug)]
enum Contents {
    Given,
    Recipe(Recipe, Option<Span>),
    /// The vertices of another set, on other tensors.
    Twin(ComputeSetId, Arc<Renaming>),
}

impl Graph {
    pub(crate) fn add_given(&mut self, set: ComputeSet) -> Result<ComputeSetId> {
        self.add_stored(Contents::Given, set.into())
    }

    fn add_stored(
        &mut self,
        contents: Contents,
        made: OnceLock<ComputeSet>,
    ) -> Result<ComputeSetId> {
        self.compute_sets.push(StoredSet { contents, made, bare: OnceLock::new() });
        let set = ComputeSetId { graph: self.id, index: self.compute_sets.len() as u32 - 1 };
        self.count_vertices(self.least_vertices(set)).map(|()| set)
    }

    fn stored_set(&self, set: ComputeSetId) -> &StoredSet {
        &self.compute_sets[set.index as usize]
    }

    fn make(&self, set: ComputeSetId) -> Result<ComputeSet> {
        match &self.stored_set(set).contents {
            Contents::Given => unreachable!("a set that was given is made"),
            Contents::Recipe(recipe, origin) => {
                let mut made = self.new_compute_set(&recipe.name);
                let added = recipe.parts.iter().try_for_each(|part| part(self, &mut made));
                added.map(|()| made).map_err(|error| error.at(origin.clone()))
            }
            Contents::Twin(original, renaming) => {
                Ok(self.make_compute_set(*original)?.into_owned().renamed(renaming))
            }
        }
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphRecipeExt)]
pub impl Graph {
    /// As [`Graph::execute`], for a compute set that is not made yet.
    fn execute_recipe(&mut self, recipe: Recipe) -> Result<()> {
        let name = recipe.name.clone();
        let set =
            self.add_stored(Contents::Recipe(recipe, self.origin.clone()), OnceLock::new())?;
        self.named(&name, |graph| graph.push(&name, crate::Action::Execute(set)));
        Ok(())
    }

    /// Adds a compute set with the vertices of another, on other tensors.
    fn add_twin(&mut self, of: ComputeSetId, by: Arc<Renaming>) -> Result<ComputeSetId> {
        self.add_stored(Contents::Twin(of, by), OnceLock::new())
    }

    /// A compute set that was added. If it is a recipe, [`Graph::make_compute_set`] has succeeded.
    fn compute_set(&self, set: ComputeSetId) -> &ComputeSet {
        let make = || {
            let mut made = self.make(set).expect("the recipe was followed once already");
            made.seal();
            made
        };
        self.stored_set(set).made.get_or_init(make)
    }

    /// A compute set, which is made now if need be, and is not kept.
    fn make_compute_set(&self, set: ComputeSetId) -> Result<Cow<'_, ComputeSet>> {
        match self.stored_set(set).made.get() {
            Some(made) => Ok(Cow::Borrowed(made)),
            None => self.make(set).map(Cow::Owned),
        }
    }

    /// Keeps what [`Graph::vertices_of`] gives of a compute set that was just made. Its regions are
    /// most of its memory, and the schedule has turned them into transfers.
    fn keep_vertices(&self, set: ComputeSetId, made: ComputeSet) -> &ComputeSet {
        self.stored_set(set).bare.get_or_init(|| Box::new(made.without_regions()))
    }

    /// The compute set, if it was added whole, as all that have users' codelets are.
    fn given_compute_set(&self, set: ComputeSetId) -> Option<&ComputeSet> {
        self.stored_set(set)
            .made
            .get()
            .filter(|_| matches!(self.stored_set(set).contents, Contents::Given))
    }

    /// A compute set with the same vertices, fields and constants, though perhaps on other tensors
    /// and without the pieces of its regions.
    fn vertices_of(&self, set: ComputeSetId) -> &ComputeSet {
        match self.stored_set(set).contents {
            Contents::Twin(original, ref by) if by.shift() == 0 => self.vertices_of(original),
            _ if let Some(bare) = self.stored_set(set).bare.get() => bare,
            _ => self.compute_set(set),
        }
    }

    /// No more than the vertices in a compute set, and 0 only if it has none.
    fn least_vertices(&self, set: ComputeSetId) -> usize {
        match &self.stored_set(set).contents {
            Contents::Given => self.compute_set(set).vertices.len(),
            Contents::Recipe(recipe, _) => recipe.least_vertices,
            Contents::Twin(original, _) => self.least_vertices(*original),
        }
    }
}

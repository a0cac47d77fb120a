//! The trait that a codelet implements, and how a graph file finds one by name.

use std::fmt;
use std::sync::Arc;

use crate::{Basis, Fallback, Field, FieldId, Shape, Turn, Vertex};

/// A kernel: its fields, what it computes, and what that costs.
pub trait Codelet: Send + Sync {
    /// Its name and fields. Called once for each graph.
    fn signature(&self) -> Signature;

    /// Refuses, with the reason, sizes or state that `cycles` or `compute` could not handle.
    /// Types, and how many runs each field has, are checked already.
    fn check(&self, shape: &Shape) -> Result<(), String> {
        let _ = shape;
        Ok(())
    }

    /// The answer of `check`, or else why it gave none, as when a loaded codelet panics.
    #[doc(hidden)]
    fn try_check(&self, shape: &Shape) -> Result<Result<(), String>, String> {
        Ok(self.check(shape))
    }

    /// The cost of one vertex, in the unit of its [`Kind`]; `None` if the graph has to give it.
    fn cycles(&self, shape: &Shape) -> Option<u64>;

    /// What `cycles` rests on. Only the built-in codelets say.
    #[doc(hidden)]
    fn basis(&self) -> Basis {
        Basis::User
    }

    /// Whether it only rearranges elements, which reports count as copying.
    #[doc(hidden)]
    fn only_moves(&self) -> bool {
        false
    }

    /// Computes one vertex's outputs.
    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault>;

    /// Computes a vertex with all its workers, and says when each [`Turn`] has ended.
    #[doc(hidden)]
    fn run_workers(&self, vertex: &mut Vertex, ended: &mut dyn FnMut(Turn)) -> Result<(), Fault> {
        vertex.run_in_turn(|vertex| self.compute(vertex), ended)
    }

    /// Whether it adds to its `cycles` as it runs, if that is known.
    #[doc(hidden)]
    fn charges(&self) -> Option<bool> {
        None
    }

    /// The bytes of stack that each worker needs for it, as far as that is known.
    #[doc(hidden)]
    fn stack_bytes(&self) -> u64 {
        0
    }

    /// The address of the function that is counted, or 0 if that is `compute` itself.
    #[doc(hidden)]
    fn entry(&self) -> usize {
        0
    }

    /// The bytes that a vertex needs on its tile only while it runs: see [`Signature::workspace`].
    #[doc(hidden)]
    fn workspace_bytes(&self, shape: &Shape) -> u64 {
        let _ = shape;
        0
    }

    /// What can be done for a vertex that neither `cycles` nor the graph gives a cost.
    #[doc(hidden)]
    fn fallback(&self, shape: &Shape) -> Fallback {
        let _ = shape;
        Fallback::linked()
    }
}

/// Which of a tile's threads run a vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// One worker. Its cost is in worker cycles: the times that the worker issues.
    Worker,
    /// Every worker, and `compute` is called for each. Its cost is in tile cycles.
    MultiWorker,
    /// The supervisor, which shares the work among the workers itself, so `compute` is called
    /// once. Its cost is in tile cycles.
    Supervisor,
}

/// The name, kind and fields of a codelet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Signature {
    /// The name with its arguments, as in `Cast<f32, f16>`. Codelets of one name are the same.
    pub name: String,
    /// Which threads run it.
    pub kind: Kind,
    /// Its fields, in the order of their [`FieldId`]s.
    pub fields: Vec<Field>,
    /// An estimate of the size of its code on a tile.
    pub code_bytes: u32,
    /// See [`Signature::checked`].
    #[doc(hidden)]
    pub is_checked: bool,
    /// Whether a checked codelet has raw pointers, and so runs on guarded copies of its fields.
    #[doc(hidden)]
    pub is_fenced: bool,
    /// See [`Signature::apart`].
    #[doc(hidden)]
    pub apart: Vec<[FieldId; 2]>,
    /// See [`Signature::workspace`].
    #[doc(hidden)]
    pub workspace: Option<FieldId>,
    /// The variables that it keeps on a tile, and their bytes. Those of one name are the same.
    #[doc(hidden)]
    pub variables: Vec<(String, u64)>,
    /// What a user should know of the code that runs for it.
    #[doc(hidden)]
    pub caveat: Option<String>,
}

impl Signature {
    /// The vertex code of a tiny program in Graphcore's TensorFlow user guide.
    #[doc(hidden)]
    pub const SHORT_LOOP_BYTES: u32 = 140;

    /// A signature with the code size of a short loop.
    pub fn new(name: impl Into<String>, kind: Kind, fields: impl Into<Vec<Field>>) -> Self {
        let (name, fields) = (name.into(), fields.into());
        Self {
            name,
            kind,
            fields,
            code_bytes: Self::SHORT_LOOP_BYTES,
            is_checked: false,
            is_fenced: false,
            apart: Vec::new(),
            workspace: None,
            variables: Vec::new(),
            caveat: None,
        }
    }

    /// Has a run look for outputs that the codelet leaves unwritten, and for races between its
    /// workers. It may then be run twice on the same inputs.
    #[must_use]
    #[doc(hidden)]
    pub fn checked(self) -> Self {
        Self { is_checked: true, ..self }
    }

    /// Asks for two fields to lie in different memory elements, so that one instruction can
    /// reach both.
    #[must_use]
    #[doc(hidden)]
    pub fn apart(mut self, one: FieldId, other: FieldId) -> Self {
        self.apart.push([one, other]);
        self
    }

    /// Asks for a field to lie in interleaved memory, where one instruction can load and store it.
    #[must_use]
    #[doc(hidden)]
    pub fn interleaved(mut self, field: FieldId) -> Self {
        self.fields[usize::from(field.0)].is_interleaved = true;
        self
    }

    /// Gives each vertex [`Codelet::workspace_bytes`], which are placed by the rules of a field.
    #[must_use]
    #[doc(hidden)]
    pub fn workspace(self, like: FieldId) -> Self {
        Self { workspace: Some(like), ..self }
    }

    /// Sets the estimate of its code size.
    #[must_use]
    pub fn code_bytes(self, code_bytes: u32) -> Self {
        Self { code_bytes, ..self }
    }

    /// The field of this name.
    pub fn field(&self, name: &str) -> Option<FieldId> {
        self.fields.iter().position(|field| field.name == name).map(|index| FieldId(index as u16))
    }
}

/// Why a vertex could not finish.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// An index that was read from a tensor is outside what it indexes.
    IndexOutOfRange {
        /// The index.
        index: i64,
        /// The number of entries that it may pick from.
        len: u64,
    },
    /// A value is valid, but the device cannot hold it.
    Unsupported(String),
    /// Any other reason.
    Failed(String),
    /// Two workers wrote different elements of one store unit.
    #[doc(hidden)]
    SharedUnit(String),
    /// Two workers wrote different values to one element.
    #[doc(hidden)]
    Conflict(String),
}

impl From<&str> for Fault {
    fn from(reason: &str) -> Self {
        Self::Failed(reason.to_owned())
    }
}

impl From<String> for Fault {
    fn from(reason: String) -> Self {
        Self::Failed(reason)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IndexOutOfRange { index, len } => write!(f, "index {index} is outside 0..{len}"),
            Self::Unsupported(text)
            | Self::Failed(text)
            | Self::SharedUnit(text)
            | Self::Conflict(text) => f.write_str(text),
        }
    }
}

impl std::error::Error for Fault {}

/// Why a family has no member: some text, or a compiler's error with its place.
type Refusal = Box<dyn std::error::Error + Send + Sync>;
type Instantiate = dyn Fn(&[&str]) -> Result<Arc<dyn Codelet>, Refusal> + Send + Sync;

/// The codelets of one name, told apart by the arguments in angle brackets.
#[derive(Clone)]
#[non_exhaustive]
pub struct Family {
    /// The name without arguments.
    pub name: String,
    /// What it computes, in a sentence or two.
    pub summary: String,
    /// What each argument means, with an example of it.
    pub parameters: Vec<(String, String)>,
    /// Its cycle formula, and where that comes from.
    pub cost: String,
    counts_arguments: bool,
    instantiate: Arc<Instantiate>,
}

impl Family {
    /// A family whose `instantiate` is given one argument for each parameter, and says what is
    /// wrong with them if it has no such member.
    pub fn new(
        name: impl Into<String>,
        summary: impl Into<String>,
        instantiate: impl Fn(&[&str]) -> Result<Arc<dyn Codelet>, String> + Send + Sync + 'static,
    ) -> Self {
        let family = Self::template(name, summary, move |arguments| Ok(instantiate(arguments)?));
        Self { counts_arguments: true, ..family }
    }

    /// A family that takes any number of arguments, as a C++ template with defaults does.
    #[doc(hidden)]
    pub fn template(
        name: impl Into<String>,
        summary: impl Into<String>,
        instantiate: impl Fn(&[&str]) -> Result<Arc<dyn Codelet>, Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self {
            counts_arguments: false,
            name: name.into(),
            summary: summary.into(),
            parameters: Vec::new(),
            cost: String::new(),
            instantiate: Arc::new(instantiate),
        }
    }

    /// Adds a parameter. The examples together must name a member.
    #[must_use]
    pub fn parameter(mut self, meaning: &str, example: &str) -> Self {
        self.parameters.push((meaning.to_owned(), example.to_owned()));
        self
    }

    /// The same, without the members that have an argument for which `reason` gives one.
    #[doc(hidden)]
    #[must_use]
    pub fn refusing(self, reason: fn(&str) -> Option<String>) -> Self {
        let make = self.instantiate;
        let instantiate = Arc::new(move |arguments: &[&str]| {
            let refusal = arguments.iter().find_map(|argument| reason(argument));
            refusal.map_or_else(|| make(arguments), |refusal| Err(refusal.into()))
        });
        Self { instantiate, ..self }
    }

    /// Describes its cost.
    #[must_use]
    pub fn cost(self, cost: impl Into<String>) -> Self {
        Self { cost: cost.into(), ..self }
    }

    /// The name with its parameters, as in `Cast<from, to>`.
    #[doc(hidden)]
    pub fn pattern(&self) -> String {
        let meanings: Vec<&str> = self.parameters.iter().map(|(meaning, _)| &**meaning).collect();
        if meanings.is_empty() {
            self.name.clone()
        } else {
            format!("{}<{}>", self.name, meanings.join(", "))
        }
    }

    /// The member with these arguments.
    pub fn member(&self, arguments: &[&str]) -> Result<Arc<dyn Codelet>, String> {
        self.instantiate(arguments).map_err(|refusal| refusal.to_string())
    }

    /// The same, with the refusal as the family gave it.
    #[doc(hidden)]
    pub fn instantiate(&self, arguments: &[&str]) -> Result<Arc<dyn Codelet>, Refusal> {
        if self.counts_arguments && arguments.len() != self.parameters.len() {
            let (wanted, given) = (self.parameters.len(), arguments.len());
            return Err(
                format!("`{}` takes {wanted} arguments, not {given}", self.pattern()).into()
            );
        }
        (self.instantiate)(arguments)
    }

    /// The member that the parameters' examples name.
    #[doc(hidden)]
    pub fn example(&self) -> Result<Arc<dyn Codelet>, String> {
        self.member(&self.parameters.iter().map(|(_, example)| &**example).collect::<Vec<_>>())
    }
}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.pattern())
    }
}

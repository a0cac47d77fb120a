//! The caller's settings, which each front end has its own words for.

use std::fmt;

use crate::Diagnostic;

/// A setting that a message names. It displays in words that suit any caller of the library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Knob {
    /// The values that are given to tensors and streams.
    Inputs,
    /// Those of one name, perhaps from a certain file.
    Input(String, Option<String>),
    /// A parameter, perhaps with a value.
    Param(String, Option<String>),
    /// The changes to a machine's keys.
    Settings,
    /// One of those, and its value.
    Setting(String, String),
    /// The choice of a machine.
    Machine(&'static str),
    /// One of the options of a model, by its name in the library, perhaps with a value.
    Model(&'static str, Option<String>),
    /// The user's own codelets.
    Codelets,
    /// Going on although a tile is over its memory.
    AllowOom,
    /// The figures of each tile.
    PerTile,
    /// The profile page.
    Page,
    /// The trace.
    Trace,
}

impl Knob {
    /// The input of this name.
    pub fn input(name: &str) -> Self {
        Self::Input(name.to_owned(), None)
    }

    /// An option of a model with a value.
    pub fn model(name: &'static str, value: impl ToString) -> Self {
        Self::Model(name, Some(value.to_string()))
    }
}

impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inputs => write!(f, "the caller's inputs"),
            Self::Input(name, None) => write!(f, "an input called `{name}`"),
            Self::Input(name, Some(file)) => write!(f, "`{file}` for the input `{name}`"),
            Self::Param(name, None) => write!(f, "the given parameter `{name}`"),
            Self::Param(name, Some(value)) => write!(f, "the parameter `{name} = {value}`"),
            Self::Settings => write!(f, "its settings"),
            Self::Setting(key, value) => write!(f, "the machine setting `{key} = {value}`"),
            Self::Machine(name) => write!(f, "the machine `{name}`"),
            Self::Model(name, None) => write!(f, "`{name}`"),
            Self::Model(name, Some(value)) => write!(f, "`{name} = {value}`"),
            Self::Codelets => write!(f, "loading a source file"),
            Self::AllowOom => write!(f, "`allow_oom`"),
            Self::PerTile => write!(f, "`per_tile`"),
            Self::Page => write!(f, "the profile page"),
            Self::Trace => write!(f, "the trace"),
        }
    }
}

impl Diagnostic {
    /// Says what to do, in words that display each of `knobs`.
    #[doc(hidden)]
    #[must_use]
    pub fn advising<const N: usize>(
        self,
        knobs: [Knob; N],
        help: impl FnOnce(&[Knob; N]) -> String,
    ) -> Self {
        let advised = self.with_help(help(&knobs));
        knobs.into_iter().fold(advised, Self::naming)
    }

    /// Starts the message with the knob that is at fault.
    #[doc(hidden)]
    #[must_use]
    pub fn about(mut self, knob: Knob) -> Self {
        self.message = format!("{knob}: {}", self.message);
        self.naming(knob)
    }

    /// Says that the message or the help displays `knob`.
    #[doc(hidden)]
    #[must_use]
    pub fn naming(mut self, knob: Knob) -> Self {
        self.knobs.push(knob);
        self
    }

    /// Puts a front end's own words in place of each knob that it names.
    #[doc(hidden)]
    pub fn reword(&mut self, words: impl Fn(&Knob) -> String) {
        let details = &mut **self;
        for knob in std::mem::take(&mut details.knobs) {
            let (ours, mut texts) =
                (knob.to_string(), details.help.iter_mut().chain([&mut details.message]));
            if let Some(text) = texts.find(|text| text.contains(&ours)) {
                *text = text.replacen(&ours, &words(&knob), 1);
            }
        }
    }
}

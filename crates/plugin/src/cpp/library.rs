//! A loaded library of some classes of one file.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::{Kind, Weights};
use ipusim_worker::Counter;

use super::build::{COMPUTE, Notes};
use super::call::Call;
use super::crew::Priced;
use super::globals::Globals;
use super::layout::{Layout, PROBE, line_at};
use crate::cache::Cache;
use crate::errors::cannot;
use crate::loader::{self, Listings, notes};

/// A library has one set of variables, however often it is asked for.
static OPEN: Mutex<BTreeMap<PathBuf, &Library>> = Mutex::new(BTreeMap::new());

/// Memory for an object, with any alignment that its fields can need.
pub(super) type Object = Vec<u128>;

pub(super) struct Library {
    pub start: unsafe extern "C" fn(*mut Call),
    pub globals: Globals,
    loaded: loader::Library,
    bytes: Vec<u8>,
    /// What is added to the addresses in the file.
    base: usize,
    cache: Cache,
    notes: Notes,
    listings: Listings,
    classes: Mutex<BTreeMap<usize, &'static Compiled>>,
    /// The words for each address that has been asked about.
    lines: Mutex<BTreeMap<usize, String>>,
}

/// One of a library's classes.
pub(super) struct Compiled {
    pub library: &'static Library,
    pub kind: Kind,
    pub layout: Layout,
    pub compute: *const c_void,
    defaults: unsafe extern "C" fn(*mut c_void) -> c_int,
    /// The blocks that it may run, if it is counted. The first launches it.
    blocks: Vec<u32>,
    pub stack_bytes: u64,
    /// The symbols of the variables that it uses, and their bytes.
    pub globals: Vec<(String, u64)>,
    pub takes_turns: bool,
}

// SAFETY: its pointer is a function's.
unsafe impl Sync for Compiled {}

impl Library {
    /// Opens what was built from the file `source`, for the class that messages call `name`.
    pub fn open(cache: &Cache, path: &Path, source: &Path, name: &str) -> Result<&'static Self> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = open.get(path) {
            return Ok(known);
        }
        let bytes = std::fs::read(path).map_err(|error| cannot("read", path, error))?;
        let loaded = loader::Library::open(path, name)?;
        let base = loaded.base(&bytes, &format!("{PROBE}0"))?;
        let library = Self {
            // SAFETY: this is its type in `ipusim/runtime.cpp`.
            start: unsafe { loaded.get("ipusim_call")? },
            // SAFETY: the library was loaded from these bytes, and nobody else has it yet.
            globals: unsafe { Globals::new(&bytes, base, source) },
            notes: notes(&bytes, name)?,
            cache: cache.clone(),
            loaded,
            bytes,
            base,
            listings: Listings::default(),
            classes: Mutex::default(),
            lines: Mutex::default(),
        };
        Ok(open.entry(path.to_owned()).or_insert(Box::leak(Box::new(library))))
    }

    /// The class of this number, which messages call `name`.
    pub fn class(&'static self, number: usize, name: &str) -> Result<&'static Compiled> {
        let mut classes = self.classes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = classes.get(&number) {
            return Ok(known);
        }
        let (entry, mut globals) =
            (format!("{COMPUTE}{number}"), Vec::from_iter(self.globals.sizes()));
        let (blocks, stack_bytes, takes_turns) = match &self.notes {
            Notes::Clang { code, meeting } => {
                let reach = code.reach(&entry);
                let routines =
                    reach.symbols.iter().filter_map(|&symbol| code.functions.get(symbol));
                let blocks = routines.flat_map(|routine| routine.segments.clone());
                let blocks = blocks
                    .filter(|&block| !matches!(code.segments[block].counter, Counter::Launch));
                let launch = code.functions.get(&entry).map(|routine| routine.segments.start);
                globals.retain(|(symbol, _)| reach.symbols.contains(&**symbol));
                let meets = meeting.iter().any(|function| reach.symbols.contains(&**function));
                (
                    launch.into_iter().chain(blocks).map(|block| block as u32).collect(),
                    reach.stack_bytes,
                    meets,
                )
            }
            Notes::Gcc { frames, takes_turns } => (Vec::new(), frames[number], *takes_turns),
        };
        // SAFETY: these are the types in `ipusim/entry.hpp`.
        let (kind, compute, defaults) = unsafe {
            let kind =
                self.loaded.get::<extern "C" fn() -> c_int>(&format!("ipusim_kind_{number}"))?();
            (kind, self.loaded.get(&entry)?, self.loaded.get(&format!("ipusim_defaults_{number}"))?)
        };
        let kind = [Kind::Worker, Kind::MultiWorker, Kind::Supervisor].get(kind as usize).copied();
        let kind = kind.ok_or_else(|| diagnostic!(Unsupported, "`{name}` is no kind of vertex"))?;
        let layout = Layout::read(&self.bytes, number, name)?;
        let takes_turns = takes_turns && kind == Kind::MultiWorker;
        let compiled = Compiled {
            library: self,
            kind,
            layout,
            compute,
            defaults,
            blocks,
            stack_bytes,
            globals,
            takes_turns,
        };
        Ok(classes.entry(number).or_insert(Box::leak(Box::new(compiled))))
    }

    /// As in " at k.cpp:12", for an address that a call in the library returns to.
    pub fn line_at(&self, place: usize) -> String {
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        let words = lines.entry(place).or_insert_with(|| {
            let found = line_at(&self.bytes, place.wrapping_sub(self.base + 1), |file| {
                self.cache.is_users(file)
            });
            found.map_or(String::new(), |(file, line)| {
                format!(" at {}:{line}", file.file_name().unwrap_or_default().display())
            })
        });
        words.clone()
    }
}

impl Compiled {
    /// Its code on a machine of these weights, if it is counted.
    pub fn priced(&'static self, weights: &Weights) -> Option<Priced> {
        let Notes::Clang { code, .. } = &self.library.notes else { return None };
        Some(Priced { listing: self.library.listings.of(code, weights), blocks: &self.blocks })
    }

    /// An object whose bytes are all `fill`.
    pub fn blank(&self, fill: u8) -> Object {
        vec![u128::from_ne_bytes([fill; 16]); self.layout.size.div_ceil(16)]
    }

    /// An object of `fill` after its default initialisers, and whether its other fields were cleared.
    pub fn with_defaults(&self, fill: u8) -> (Object, bool) {
        let mut object = self.blank(fill);
        // SAFETY: the memory has the class's size.
        let cleared = unsafe { (self.defaults)(object.as_mut_ptr().cast()) };
        (object, cleared != 0)
    }
}

//! A second build of a user's Rust, whose blocks are counted as they run.
//!
//! Stable rustc cannot compile IR that we have edited, but it can run LLVM's coverage pass, which
//! puts a guard in some blocks, and write out the IR that it then compiles. The model prices that
//! IR, and works out every block's count from the guards'.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::abi::{self, Counters, Table};
use ipusim_vertex::{Counts, Listing, Weights};
use ipusim_worker::ir::Module;
use ipusim_worker::{Code, Counter, Routine};
use object::{Object, ObjectSymbol};
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::errors::cannot;
use crate::loader::{Library, Listings, notes};

/// Part of the symbol of `Worker::charge`, in either mangling.
const CHARGE: &str = "6Worker6charge";

thread_local! {
    static GUARDS: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

/// What is kept with the library.
#[derive(Serialize, Deserialize)]
pub(super) struct Notes {
    /// As in "rustc 1.95.0".
    compiler: String,
    code: Code,
}

impl Notes {
    /// `files` have the IR of the library's crates.
    pub fn new(cache: &Cache, files: &[PathBuf]) -> Result<Self> {
        let texts = files
            .iter()
            .map(|file| fs::read_to_string(file).map_err(|error| cannot("read", file, error)));
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let version = texts
            .iter()
            .find_map(|text| text.split_once("!\"rustc version ")?.1.split([' ', '"']).next());
        let modules = Vec::from_iter(texts.iter().map(|text| Module::parse(text)));
        let code = Code::new(&modules, |_| true, |file: &Path| cache.is_users(file));
        Ok(Self { compiler: format!("rustc {}", version.unwrap_or_default()), code })
    }
}

/// A loaded library that is built for counting.
pub(super) struct Counting {
    pub table: &'static Table,
    notes: Notes,
    listings: Listings,
    /// For the address of each function: its symbol, and the place of its first guard.
    functions: BTreeMap<usize, (String, usize)>,
}

/// The functions that one codelet may run.
pub(super) struct Reached {
    library: &'static Counting,
    /// Each with the places of its guards.
    routines: Vec<(&'static Routine, std::ops::Range<usize>)>,
    launch: Option<usize>,
    pub stack_bytes: u64,
    pub charges: bool,
}

impl Counting {
    /// `library` was loaded from `bytes`, and has `table`.
    pub fn new(
        library: Library,
        table: &'static Table,
        bytes: &[u8],
        source: &str,
    ) -> Result<Self> {
        let (notes, base) = (notes::<Notes>(bytes, source)?, library.base(bytes, abi::ENTRY)?);
        let file = object::File::parse(bytes).map_err(|error| {
            diagnostic!(Io, "cannot read what was compiled from `{source}`: {error}")
        })?;
        let symbols = file
            .symbols()
            .filter_map(|symbol| Some((base + symbol.address() as usize, symbol.name().ok()?)));
        let symbols = BTreeMap::from_iter(
            symbols.filter(|(_, name)| notes.code.functions.contains_key(*name)),
        );
        let firsts =
            (table.guards)().guards().iter().enumerate().filter(|(_, guard)| guard.flags == 1);
        let functions = firsts.filter_map(|(place, guard)| {
            Some((guard.address, ((*symbols.get(&guard.address)?).to_owned(), place)))
        });
        Ok(Self { table, functions: functions.collect(), notes, listings: Listings::default() })
    }

    pub fn compiler(&self) -> &str {
        &self.notes.compiler
    }

    /// What the function at the address `entry` may run. If that is not known, it is everything.
    pub fn reach(&'static self, entry: usize) -> Reached {
        let (code, guards) = (&self.notes.code, (self.table.guards)().guards());
        let entry = self.functions.get(&entry).map(|(name, _)| name);
        let reach = entry.map(|entry| code.reach(entry));
        let own = self
            .functions
            .values()
            .filter(|(name, _)| reach.as_ref().is_none_or(|x| x.symbols.contains(&**name)));
        let routines = own.map(|(name, first)| {
            let others = guards[first + 1..].iter().take_while(|guard| guard.flags == 0).count();
            (&code.functions[name], *first..first + 1 + others)
        });
        Reached {
            library: self,
            routines: routines.collect(),
            launch: entry.map(|entry| code.functions[entry].segments.start),
            stack_bytes: reach.as_ref().map_or(0, |reach| reach.stack_bytes),
            charges: reach.is_some_and(|reach| reach.symbols.iter().any(|x| x.contains(CHARGE))),
        }
    }
}

impl Reached {
    pub fn listing(&self, weights: &Weights) -> &'static Listing {
        self.library.listings.of(&self.library.notes.code, weights)
    }

    /// The result of `work`, which runs one worker, and what that ran.
    pub fn count<R>(&self, work: impl FnOnce(Counters) -> R) -> (R, Counts) {
        let (mut guards, mut moved_words) = (GUARDS.take(), 0);
        guards.resize(guards.len().max((self.library.table.guards)().guards().len()), 0);
        self.routines.iter().for_each(|(_, own)| guards[own.clone()].fill(0));
        let result =
            work(Counters { guards: guards.as_mut_ptr(), moved_words: &raw mut moved_words });

        let mut counts = Counts::from_iter(self.launch.map(|launch| (launch as u32, 1)));
        let mut moves = Counts::new();
        for (routine, own) in self.routines.iter().filter(|(_, own)| guards[own.start] > 0) {
            let (own, segments) = (&guards[own.clone()], &self.library.notes.code.segments);
            let runs = |segment: usize| match &segments[segment].counter {
                Counter::Runs { guards, .. } => {
                    let terms = guards.iter().map(|&(guard, times)| {
                        times * own.get(guard as usize).map_or(0, |&x| x as i64)
                    });
                    terms.sum::<i64>().max(0) as u64
                }
                _ => 0,
            };
            for segment in routine.segments.clone() {
                let (list, runs) = match segments[segment].counter {
                    Counter::Words { within, .. } => (&mut moves, runs(within)),
                    _ => (&mut counts, runs(segment)),
                };
                list.extend((runs > 0).then_some((segment as u32, runs)));
            }
        }
        // Only the sum of the lengths is known, so each call is taken to be as long as the others.
        let calls: u64 = moves.iter().map(|&(_, runs)| runs).sum();
        counts.extend(moves.into_iter().map(|(segment, runs)| {
            (segment, (u128::from(moved_words) * u128::from(runs) / u128::from(calls)) as u64)
        }));
        GUARDS.set(guards);
        (result, counts)
    }
}

//! The line of the user's source that each instruction is put down to.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::ir::{Function, Locations};

/// The distinct lines of some modules.
pub(crate) struct Lines<'a> {
    is_users: &'a dyn Fn(&Path) -> bool,
    pub files: Vec<PathBuf>,
    /// Each is a place in `files` and a number.
    pub lines: Vec<(u32, u32)>,
    places: FxHashMap<(u32, u32), u32>,
    /// For each file record of the module at hand: its place, and whether it is the user's.
    records: FxHashMap<u32, (u32, bool)>,
}

impl<'a> Lines<'a> {
    pub fn new(is_users: &'a dyn Fn(&Path) -> bool) -> Self {
        // The first line is for code that has none.
        let (files, lines) = (vec![PathBuf::new()], vec![(0, 0)]);
        Self { is_users, files, lines, places: FxHashMap::default(), records: FxHashMap::default() }
    }

    pub fn begin_module(&mut self) {
        self.records.clear();
    }

    /// The line of each instruction. One that has none of the user's takes that of the one before,
    /// and a function that has none at all has those of its own file.
    pub fn of(&mut self, locations: &Locations, function: &Function) -> Vec<u32> {
        let all = || function.instructions.iter().map(|instruction| instruction.location);
        let first = function
            .subprogram
            .into_iter()
            .chain(all().flatten())
            .find_map(|x| self.find(locations, x, true));
        let mut last = first.unwrap_or(0);
        let each = all().map(|location| {
            last = location.and_then(|x| self.find(locations, x, first.is_some())).unwrap_or(last);
            last
        });
        each.collect()
    }

    /// The innermost line of a location.
    fn find(&mut self, locations: &Locations, location: u32, must_be_users: bool) -> Option<u32> {
        let line = locations.frames(location).find_map(|(record, line)| {
            let (file, is_users) = *self.records.entry(record).or_insert_with(|| {
                let path = locations.path(record);
                let is_users = (self.is_users)(&path);
                // Where a library lies differs from host to host.
                let short = |name| Path::new("<library>").join(name);
                let path = path.file_name().filter(|_| !is_users).map_or(path.clone(), short);
                let known = self.files.iter().position(|file| *file == path).unwrap_or_else(|| {
                    self.files.push(path);
                    self.files.len() - 1
                });
                (known as u32, is_users)
            });
            (line > 0 && (is_users || !must_be_users)).then_some((file, line))
        })?;
        Some(*self.places.entry(line).or_insert_with(|| {
            self.lines.push(line);
            self.lines.len() as u32 - 1
        }))
    }
}

//! A library's variables, which take each tile's values while that tile's vertex runs.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ipusim_vertex::TileState;

const NOT_THE_USERS: [&str; 6] =
    ["__", "ipusim_", "ipusim.", "completed.", "DW.ref.", "_ZStL8__ioinit"];

struct Variable {
    symbol: String,
    /// The same in every library that is made from one file.
    name: Arc<str>,
    address: usize,
    first_value: Vec<u8>,
}

impl Variable {
    fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(
            std::ptr::with_exposed_provenance_mut(self.address),
            self.first_value.len(),
        )
    }

    fn value_on<'a>(&'a self, tile: &'a TileState) -> &'a [u8] {
        let own = tile.globals.get(&self.name).filter(|own| own.len() == self.first_value.len());
        own.map_or(&self.first_value, |own| own)
    }
}

pub(super) struct Globals(Mutex<Vec<Variable>>);

/// The variables, while they have one tile's values.
pub(super) struct InUse<'a>(MutexGuard<'a, Vec<Variable>>);

impl Globals {
    /// # Safety
    /// `library` must be loaded for good at `base`, and no thread may be in it. Later, a thread may
    /// use its variables only while it holds an [`InUse`].
    pub unsafe fn new(library: &[u8], base: usize, source: &Path) -> Self {
        let Ok(file) = object::File::parse(library) else { return Self(Mutex::default()) };
        let users = crate::loader::variables(&file)
            .filter(|(name, _)| !NOT_THE_USERS.iter().any(|x| name.starts_with(x)));
        let variables = users.map(|(name, place)| {
            let mut variable = Variable {
                symbol: name.to_owned(),
                name: format!("{}: {name}", source.display()).into(),
                address: base + place.start,
                first_value: vec![0; place.len()],
            };
            // SAFETY: the caller's promise, and the symbol table says that this is data.
            variable.first_value = unsafe { &*variable.bytes() }.to_vec();
            variable
        });
        Self(Mutex::new(variables.collect()))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Variable>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The symbol and the bytes of each.
    pub fn sizes(&self) -> impl Iterator<Item = (String, u64)> + use<> {
        let sizes = Vec::from_iter(
            self.lock().iter().map(|x| (x.symbol.clone(), x.first_value.len() as u64)),
        );
        sizes.into_iter()
    }

    /// Waits until no other tile is using them, and gives them this one's values.
    pub fn set(&self, tile: &TileState) -> InUse<'_> {
        let variables = self.lock();
        for variable in variables.iter() {
            // SAFETY: the promise of `new`, and the lock is held.
            unsafe { &mut *variable.bytes() }.copy_from_slice(variable.value_on(tile));
        }
        InUse(variables)
    }
}

impl InUse<'_> {
    fn changed(&self, tile: &TileState) -> impl Iterator<Item = (&Variable, &[u8])> {
        // SAFETY: as in `Globals::set`.
        let values = self.0.iter().map(|variable| (variable, unsafe { &*variable.bytes() }));
        values.filter(|&(variable, value)| value != variable.value_on(tile))
    }

    /// Whether any differs from what `tile` has.
    pub fn have_changed(&self, tile: &TileState) -> bool {
        self.changed(tile).next().is_some()
    }

    pub fn save(self, tile: &mut TileState) {
        let changed =
            Vec::from_iter(self.changed(tile).map(|(x, value)| (x.name.clone(), value.into())));
        tile.globals.extend(changed);
    }
}

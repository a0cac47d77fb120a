//! Calls into the library of one class.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::{Counts, Kind, Rounding};

use super::layout::{Layout, PROBE};
use crate::errors::cannot;
use crate::loader::Library;

/// A library has one set of variables, however often it is asked for.
static OPEN: Mutex<BTreeMap<PathBuf, &Compiled>> = Mutex::new(BTreeMap::new());

/// Memory for an object, with any alignment that its fields can need.
pub(super) type Object = Vec<u128>;

/// The same as `Call` in `ipusim/runtime.cpp`.
#[repr(C)]
struct Call {
    host: *mut c_void,
    allows_index: unsafe extern "C" fn(*mut c_void, u64, u64, u64) -> bool,
    narrow: unsafe extern "C" fn(*mut c_void, f32) -> u16,
    fail: unsafe extern "C" fn(*mut c_void, *const c_char),
    counts: *mut u64,
    worker: u32,
    is_quiet: bool,
}

/// What a running worker can ask of us, and what it has told us.
pub(super) struct Host<'a> {
    pub rounding: &'a mut Rounding,
    /// For an index, a size and a tag: the words for the mistake, and whether it may be none.
    pub judge: &'a dyn Fn(u64, u64, u64) -> (String, bool),
    pub stray_index: Option<String>,
    pub failure: Option<String>,
}

pub(super) struct Compiled {
    pub kind: Kind,
    pub layout: Layout,
    call: unsafe extern "C" fn(*mut Call, *mut c_void),
    defaults: unsafe extern "C" fn(*mut c_void) -> c_int,
    /// The address that the variables are counted from.
    origin: usize,
    /// Their values after loading.
    pub initial_globals: Vec<u8>,
    /// Held while they have a vertex's values.
    globals_in_use: Mutex<()>,
}

impl Compiled {
    /// Opens the library of the class that messages call `name`.
    pub fn open(path: &Path, name: &str) -> Result<&'static Self> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = open.get(path) {
            return Ok(known);
        }
        let bytes = std::fs::read(path).map_err(|error| cannot("read", path, error))?;
        let (layout, library) = (Layout::read(&bytes, name)?, Library::open(path, name)?);
        // SAFETY: these are the types in `ipusim/entry.hpp` and `ipusim/runtime.cpp`.
        let mut compiled = unsafe {
            let kind = library.get::<extern "C" fn() -> c_int>("ipusim_kind")?();
            let kind = [Kind::Worker, Kind::MultiWorker, Kind::Supervisor].get(kind as usize);
            Self {
                kind: *kind
                    .ok_or_else(|| diagnostic!(Unsupported, "`{name}` is no kind of vertex"))?,
                layout,
                call: library.get("ipusim_call")?,
                defaults: library.get("ipusim_defaults")?,
                origin: library.get::<*mut u8>(PROBE)?.expose_provenance(),
                initial_globals: Vec::new(),
                globals_in_use: Mutex::new(()),
            }
        };
        let mut globals = vec![0; compiled.layout.globals.iter().map(|range| range.len()).sum()];
        // SAFETY: nobody else has the library yet.
        unsafe { compiled.load_globals(&mut globals) };
        compiled.initial_globals = globals;
        Ok(open.entry(path.to_owned()).or_insert(Box::leak(Box::new(compiled))))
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

    /// Runs one worker, with the library's variables set from `globals` and then saved there.
    ///
    /// # Safety
    /// Every field of `object` must point to as many elements as it says.
    pub unsafe fn run(
        &self,
        object: &mut Object,
        globals: &mut [u8],
        host: &mut Host,
        worker: u32,
        is_quiet: bool,
    ) -> Counts {
        let mut counts = Counts::default();
        let host = std::ptr::from_mut(host).cast();
        let mut call = Call {
            host,
            allows_index,
            narrow,
            fail,
            counts: counts.as_mut_ptr(),
            worker,
            is_quiet,
        };
        let _turn = (!globals.is_empty()).then(|| self.globals_in_use.lock());
        // SAFETY: the caller's promise, and the lock is held if there are any variables.
        unsafe {
            self.store_globals(globals);
            (self.call)(&raw mut call, object.as_mut_ptr().cast());
            self.load_globals(globals);
        }
        counts
    }

    fn globals(&self) -> impl Iterator<Item = *mut [u8]> {
        self.layout.globals.iter().map(|range| {
            let start =
                std::ptr::with_exposed_provenance_mut(self.origin.wrapping_add_signed(range.start));
            std::ptr::slice_from_raw_parts_mut(start, range.len())
        })
    }

    /// # Safety
    /// No other thread may be in the library.
    unsafe fn store_globals(&self, mut values: &[u8]) {
        for variable in self.globals() {
            let own = values.split_off(..variable.len()).expect("there is a value for each");
            // SAFETY: the symbol table says that this is writable data.
            unsafe { (*variable).copy_from_slice(own) };
        }
    }

    /// # Safety
    /// As for [`Compiled::store_globals`].
    unsafe fn load_globals(&self, mut values: &mut [u8]) {
        for variable in self.globals() {
            let own = values.split_off_mut(..variable.len()).expect("there is room for each");
            // SAFETY: as in `store_globals`.
            own.copy_from_slice(unsafe { &*variable });
        }
    }
}

unsafe extern "C" fn allows_index(host: *mut c_void, index: u64, size: u64, tag: u64) -> bool {
    // SAFETY: it is the host of the call that is under way.
    let host = unsafe { &mut *host.cast::<Host>() };
    let (mistake, may_be_none) = (host.judge)(index, size, tag);
    // The first index to go astray is the one to look at.
    let mistake = host.stray_index.take().unwrap_or(mistake);
    *if may_be_none { &mut host.stray_index } else { &mut host.failure } = Some(mistake);
    may_be_none
}

unsafe extern "C" fn narrow(host: *mut c_void, value: f32) -> u16 {
    // SAFETY: as in `allows_index`.
    unsafe { &mut *host.cast::<Host>() }.rounding.to_f16(value).to_bits()
}

unsafe extern "C" fn fail(host: *mut c_void, reason: *const c_char) {
    // SAFETY: as in `allows_index`, and the runtime ends its text with a zero.
    let (host, reason) = unsafe { (&mut *host.cast::<Host>(), CStr::from_ptr(reason)) };
    host.failure = Some(reason.to_string_lossy().into_owned());
}

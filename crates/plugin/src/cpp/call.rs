//! What a running worker can ask of us.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};

use ipusim_vertex::{DType, F16Overflow, Fault, Registers, Rounding, TileState, Vector};

use super::binding::Places;
use super::crew::{Crew, Meeting};
use super::library::Compiled;

/// The same as `Services` in `ipusim/runtime.cpp`.
#[repr(C)]
pub(super) struct Services {
    allows_index: unsafe extern "C" fn(*mut Host, u64, u64, u64, usize) -> bool,
    misaligned: unsafe extern "C" fn(*mut Host, u64, u64, usize),
    fail: unsafe extern "C" fn(*mut Host, *const c_char, bool),
    narrow: unsafe extern "C" fn(*mut Host, f32) -> u16,
    widen_quarter: extern "C" fn(u32, u32) -> f32,
    narrow_quarter: unsafe extern "C" fn(*mut Host, f32, u32) -> u32,
    registers: unsafe extern "C" fn(*mut Host) -> *mut Registers,
    clock: unsafe extern "C" fn(*mut Host) -> u64,
    take_turn: unsafe extern "C" fn(*mut Host, Meeting, u32),
}

pub(super) const SERVICES: &Services = &Services {
    allows_index,
    misaligned,
    fail,
    narrow,
    widen_quarter,
    narrow_quarter,
    registers,
    clock,
    take_turn,
};

/// The same as `Call` there.
#[repr(C)]
pub(super) struct Call {
    pub services: &'static Services,
    pub host: *mut c_void,
    pub compute: *const c_void,
    pub vertex: *mut c_void,
    pub counters: *mut u64,
    /// The places that it has passed at which it need not take a turn every time.
    pub passes: u64,
    pub worker: u32,
    pub is_quiet: bool,
    pub takes_turns: bool,
    pub is_lenient: bool,
    pub returned_false: bool,
}

/// One run of a vertex. Its workers reach it through a raw pointer, one at a time.
pub(super) struct Host<'a> {
    pub compiled: &'static Compiled,
    pub places: &'a Places,
    pub rounding: Rounding,
    pub tile: TileState,
    pub crew: Crew,
    /// Whether replay can tell if an element just past the end of its field is used.
    pub has_margins: bool,
    pub stray_index: Option<String>,
    pub is_lenient: bool,
    pub misaligned: Option<String>,
    pub failure: Option<Fault>,
}

// Each of these is called only by a worker of the run that `host` is, while no other runs.

unsafe extern "C" fn allows_index(
    host: *mut Host,
    index: u64,
    size: u64,
    tag: u64,
    place: usize,
) -> bool {
    // SAFETY: see above.
    let host = unsafe { &mut *host };
    let is_near = host.has_margins && host.places.is_near(index, size, tag);
    // The first index to go astray is the one to look at, unless that one would be let pass.
    let mistake = host.stray_index.take().filter(|_| is_near || !host.is_lenient);
    let mistake = mistake.unwrap_or_else(|| {
        host.places.outside(index, size, tag) + &host.compiled.library.line_at(place)
    });
    match is_near {
        true => host.stray_index = Some(mistake),
        false => host.failure = Some(mistake.into()),
    }
    is_near
}

unsafe extern "C" fn misaligned(host: *mut Host, address: u64, bytes: u64, place: usize) {
    // SAFETY: see above.
    let host = unsafe { &mut *host };
    if host.misaligned.is_some() {
        return;
    }
    let (what, line) = (host.places.element_at(address), host.compiled.library.line_at(place));
    let reason = format!(
        "a misaligned access{line}: {bytes} bytes are loaded or stored at {what}, which is {} past a multiple of {bytes}",
        address % bytes
    );
    match host.is_lenient {
        true => host.misaligned = Some(reason),
        false => host.failure = Some(reason.into()),
    }
}

unsafe extern "C" fn fail(host: *mut Host, reason: *const c_char, is_unsupported: bool) {
    // SAFETY: see above, and the runtime ends its text with a zero.
    let (host, reason) =
        unsafe { (&mut *host, CStr::from_ptr(reason).to_string_lossy().into_owned()) };
    host.failure = Some(if is_unsupported { Fault::Unsupported(reason) } else { reason.into() });
}

unsafe extern "C" fn narrow(host: *mut Host, value: f32) -> u16 {
    // SAFETY: see above.
    unsafe { &mut *host }.rounding.to_f16(value).to_bits()
}

/// The type, the scale and any setting for overflow that `poplar/QuarterFloat.hpp` packs together.
fn quarter_format(metadata: u32) -> (DType, i8, Option<F16Overflow>) {
    let [is_143, scale, overflow, _] = metadata.to_le_bytes();
    let overflow =
        [None, Some(F16Overflow::Saturate), Some(F16Overflow::Nan)][usize::from(overflow % 3)];
    (if is_143 == 0 { DType::F8_152 } else { DType::F8_143 }, scale as i8, overflow)
}

extern "C" fn widen_quarter(bits: u32, metadata: u32) -> f32 {
    let (dtype, scale, _) = quarter_format(metadata);
    Vector::from_bytes(dtype, &[bits as u8]).with_scale(scale).as_f32(&mut [0.0])[0]
}

unsafe extern "C" fn narrow_quarter(host: *mut Host, value: f32, metadata: u32) -> u32 {
    let (dtype, scale, overflow) = quarter_format(metadata);
    let mut own = overflow.map(|overflow| Rounding::new(overflow, None));
    // SAFETY: see above.
    own.as_mut().unwrap_or(unsafe { &mut (*host).rounding }).to_f8(value, dtype, scale).into()
}

unsafe extern "C" fn registers(host: *mut Host) -> *mut Registers {
    // SAFETY: see above.
    let Host { tile, crew, .. } = unsafe { &mut *host };
    if tile.registers.is_empty() {
        tile.registers =
            (0..crew.tile_workers).map(|worker| first_registers(tile, worker)).collect();
    }
    &raw mut tile.registers[crew.running_worker() as usize]
}

/// The generator's words are drawn with SplitMix64 (Steele, Lea and Flood, 2014), as the authors
/// of xoroshiro advise.
fn first_registers(tile: &TileState, worker: u32) -> Registers {
    let generator = [1, 2].map(|word| {
        let bits = tile
            .seed
            .wrapping_add((2 * u64::from(worker) + word).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    });
    Registers { generator, worker, tile: tile.number, ..Registers::default() }
}

unsafe extern "C" fn clock(host: *mut Host) -> u64 {
    // SAFETY: see above.
    let host = unsafe { &mut *host };
    host.tile.clock + host.crew.read_clock()
}

unsafe extern "C" fn take_turn(host: *mut Host, meeting: Meeting, later: u32) {
    // SAFETY: see above. No reference to the host is held while other workers run.
    unsafe { Crew::meet(&raw mut (*host).crew, meeting, later) }
}

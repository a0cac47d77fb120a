//! The copy loop.
#![allow(unsafe_code)]

use ipusim_region::Dim;

/// Copies elements of `size` bytes as `dims`, outermost first, step through (`to`, `from`).
///
/// # Safety
/// Every element that the loops reach must be valid, to write at `to` and to read at `from`, and
/// no element that is written may be read or be used by another thread.
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, size: usize, dims: &[Dim<2>]) {
    let (run, outer) = match dims.split_last() {
        Some((run, outer)) if run.step == [1, 1] => (run.len as usize * size, outer),
        _ => (size, dims),
    };
    // SAFETY: the caller's promise; a run is the elements of the innermost loop. A length that is
    // known when compiling makes the commonest short runs a load and a store, not a call.
    unsafe {
        match run {
            1 => runs::<1>(to, from, size as isize, outer, run),
            2 => runs::<2>(to, from, size as isize, outer, run),
            4 => runs::<4>(to, from, size as isize, outer, run),
            8 => runs::<8>(to, from, size as isize, outer, run),
            16 => runs::<16>(to, from, size as isize, outer, run),
            32 => runs::<32>(to, from, size as isize, outer, run),
            64 => runs::<64>(to, from, size as isize, outer, run),
            _ => runs::<0>(to, from, size as isize, outer, run),
        }
    }
}

/// Copies runs of `FIXED` bytes, or if that is 0 of `bytes`.
///
/// # Safety
/// As [`copy`].
unsafe fn runs<const FIXED: usize>(
    to: *mut u8,
    from: *const u8,
    size: isize,
    dims: &[Dim<2>],
    bytes: usize,
) {
    let bytes = if FIXED > 0 { FIXED } else { bytes };
    let Some((outer, inner)) = dims.split_first() else {
        // SAFETY: the caller's promise.
        return unsafe { to.copy_from_nonoverlapping(from, bytes) };
    };
    let [to_step, from_step] = outer.step.map(|step| step as isize * size);
    for round in 0..outer.len as isize {
        // SAFETY: each round starts at an element that the loops reach.
        unsafe {
            let (to, from) = (to.offset(round * to_step), from.offset(round * from_step));
            if inner.is_empty() {
                to.copy_from_nonoverlapping(from, bytes);
            } else {
                runs::<FIXED>(to, from, size, inner, bytes);
            }
        }
    }
}

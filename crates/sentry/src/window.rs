//! Memory with nothing on either side.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use memmap2::{MmapMut, MmapRaw};

use crate::os;

/// Far more than a tile's memory, so that an offset which is merely wrong lands in it.
const GUARD: usize = 8 << 20;
/// A multiple of the size of a page on any host.
const GRAIN: usize = 64 << 10;

/// Whole pages between two wide stretches in which any access faults.
#[derive(Debug)]
pub struct Window(MmapRaw);

impl Window {
    /// A window of at least `size` bytes.
    pub fn new(size: usize) -> io::Result<Self> {
        let size = size.next_power_of_two().max(GRAIN);
        let map = MmapRaw::from(MmapMut::map_anon(GUARD + size + GUARD)?);
        // SAFETY: both guards are whole pages of the new mapping.
        unsafe {
            os::forbid(map.as_mut_ptr(), GUARD)?;
            os::forbid(map.as_mut_ptr().add(GUARD + size), GUARD)?;
        }
        Ok(Self(map))
    }

    /// The number of bytes that can be used.
    pub fn size(&self) -> usize {
        self.0.len() - 2 * GUARD
    }

    /// The address after the last of them.
    pub fn end(&self) -> *mut u8 {
        self.0.as_mut_ptr().wrapping_add(GUARD + self.size())
    }

    /// Its addresses, with those of the guards.
    pub fn reach(&self) -> Range<usize> {
        self.0.as_ptr().addr()..self.0.as_ptr().addr() + self.0.len()
    }
}

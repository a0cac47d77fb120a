//! Pointers that are checked against the block that they point into.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use ipusim_machine::Bytes;
use ipusim_region::Dim;

use crate::strided;

/// Bytes that several threads may use, each its own part.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a> {
    start: *mut u8,
    len: usize,
    owner: PhantomData<&'a [u8]>,
}

// SAFETY: it only hands out raw pointers, whose users answer for keeping apart.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    /// # Safety
    /// The bytes must be valid for `'a`, since every later check is against them.
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len, owner: PhantomData }
    }

    pub fn of(bytes: &'a mut [u8]) -> Self {
        // SAFETY: they are borrowed for `'a`.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn part(self, offset: Bytes, len: Bytes) -> Self {
        // SAFETY: `run` checks that they are part of these.
        unsafe { Self::new(self.run(offset, len), len.0 as usize) }
    }

    /// The start of `len` bytes at `offset`.
    pub fn run(self, offset: Bytes, len: Bytes) -> *mut u8 {
        assert!((offset + len).0 <= self.len as u64, "a run is outside its block");
        self.start.wrapping_add(offset.0 as usize)
    }

    /// The first element of one track of some loops, all of whose elements are inside.
    fn strided(self, size: u64, first: i64, dims: &[Dim<2>], track: usize) -> *mut u8 {
        let (least, most) = dims.iter().fold((first, first), |(least, most), dim| {
            let reach = (dim.len - 1) * dim.step[track];
            (least + reach.min(0), most + reach.max(0))
        });
        assert!(
            least >= 0 && (most as u64 + 1) * size <= self.len as u64,
            "a transfer is outside its block"
        );
        self.start.wrapping_add(first as usize * size as usize)
    }

    /// # Safety
    /// `self` must be writable; no element that is written may be read here or used elsewhere.
    pub unsafe fn copy_from(self, from: Self, size: u64, base: [i64; 2], dims: &[Dim<2>]) {
        let (to, from) =
            (self.strided(size, base[0], dims, 0), from.strided(size, base[1], dims, 1));
        // SAFETY: `strided` checked the bounds; the rest is the caller's promise.
        unsafe { strided::copy(to, from, size as usize, dims) }
    }
}

//! Bit-packing of one block, by `fastlanes`.
//!
//! Its functions that take the width at run time are `unsafe`, because they trust the lengths of their slices. These
//! wrappers check the lengths.
#![allow(unsafe_code)]

use fastlanes::BitPacking;

use super::BLOCK_ROWS;
use crate::int::Int;

/// An unsigned type that differences are packed in. The narrower it is, the more of them fit a vector.
pub(super) trait Lane: Int + BitPacking {}

impl Lane for u8 {}
impl Lane for u16 {}
impl Lane for u32 {}
impl Lane for u64 {}

/// The words that a block takes at a width.
pub(super) fn packed_words(width: u32) -> usize {
    BLOCK_ROWS / 64 * width as usize
}

/// Keeps the low `width` bits of each value.
pub(super) fn pack<L: Lane>(width: u32, values: &[L; BLOCK_ROWS], packed: &mut [u64]) {
    assert!(width as usize <= L::T && packed.len() == packed_words(width));
    // SAFETY: the input has 1,024 values, the output has 1,024 times `width` bits, and the width fits the lane.
    unsafe { L::unchecked_pack(width as usize, values, bytemuck::cast_slice_mut(packed)) }
}

pub(super) fn unpack<L: Lane>(width: u32, packed: &[u64], values: &mut [L; BLOCK_ROWS]) {
    assert!(width as usize <= L::T && packed.len() == packed_words(width));
    // SAFETY: the input has 1,024 times `width` bits, the output has 1,024 values, and the width fits the lane.
    unsafe { L::unchecked_unpack(width as usize, bytemuck::cast_slice(packed), values) }
}

pub(super) fn unpack_single<L: Lane>(width: u32, packed: &[u64], row: usize) -> L {
    assert!(width as usize <= L::T && packed.len() == packed_words(width) && row < BLOCK_ROWS);
    // SAFETY: the input has 1,024 times `width` bits, the width fits the lane, and the row is inside the block.
    unsafe { L::unchecked_unpack_single(width as usize, bytemuck::cast_slice(packed), row) }
}

/// Room for one block in any lane.
#[repr(align(64))]
pub(super) struct Scratch([u64; BLOCK_ROWS]);

impl Scratch {
    pub(super) fn new() -> Self {
        Self([0; BLOCK_ROWS])
    }

    #[inline(always)]
    pub(super) fn lanes<L: Lane>(&mut self) -> &mut [L; BLOCK_ROWS] {
        bytemuck::cast_slice_mut(&mut self.0).first_chunk_mut().expect("no lane is wider than a word")
    }
}

//! Arrays from untrusted bytes, checked with vector instructions.
//!
//! arrow's checked constructors look at one value at a time, which costs more than the read that fetched the
//! values. Each function here checks the same conditions many values at a time, and then calls the unchecked
//! constructor. This module has all of the crate's `unsafe`.
//!
//! What always holds:
//! - A function checks everything that its constructor requires, and trusts nothing that its caller checked.
//! - It checks frozen buffers, so the bytes that it saw are the bytes that the array has.
//! - It accepts exactly what arrow's checked constructor accepts. The tests compare the two.
//!
//! The loops are plain Rust with no early exit, so that the compiler vectorises them. `multiversion` compiles
//! each one for AVX2 and for the target's baseline (SSE2 or NEON), and picks between them at run time.
#![allow(unsafe_code)]

#[cfg(test)]
mod tests;

use arrow_array::types::{ArrowDictionaryKeyType, ByteArrayType, ByteViewType};
use arrow_array::{Array, ArrayRef, DictionaryArray, GenericByteArray, GenericByteViewArray, PrimitiveArray};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_data::MAX_INLINE_VIEW_LEN;
use arrow_schema::{ArrowError, DataType};
use multiversion::multiversion;

/// Rows are taken this many at a time where each needs a bit of a `u64`.
const BLOCK_ROWS: usize = 64;
/// The search for a byte that is not ASCII may stop after each step of this length.
const ASCII_STEP_BYTES: usize = 2048;

/// A dictionary array, unless a key that is not null is outside `values`.
pub(crate) fn dictionary<K: ArrowDictionaryKeyType>(
    keys: &PrimitiveArray<K>,
    values: &ArrayRef,
) -> Option<DictionaryArray<K>> {
    // Keys are compared as unsigned numbers. A negative key is then above the greatest key of its type.
    let key_bits = 8 * size_of::<K::Native>() - usize::from(K::DATA_TYPE.is_signed_integer());
    let key_max = values.len().checked_sub(1).map(|last| (last as u64).min(u64::MAX >> (64 - key_bits)));
    let (bytes, nulls) = (keys.values().inner(), keys.nulls());
    let are_inside = match (key_max, size_of::<K::Native>()) {
        (None, _) => keys.null_count() == keys.len(),
        (Some(key_max), 1) => keys_are_at_most(bytes.typed_data(), nulls, key_max as u8),
        (Some(key_max), 2) => keys_are_at_most(bytes.typed_data(), nulls, key_max as u16),
        (Some(key_max), 4) => keys_are_at_most(bytes.typed_data(), nulls, key_max as u32),
        (Some(key_max), _) => keys_are_at_most(bytes.typed_data(), nulls, key_max),
    };
    // SAFETY: every key that is not null is at least zero and less than the number of values.
    are_inside.then(|| unsafe { DictionaryArray::new_unchecked(keys.clone(), values.clone()) })
}

#[multiversion(targets("x86_64+avx2"))]
fn keys_are_at_most<U: Copy + Ord + Default>(keys: &[U], nulls: Option<&NullBuffer>, key_max: U) -> bool {
    let Some(nulls) = nulls else {
        return keys.iter().copied().fold(U::default(), U::max) <= key_max;
    };
    let (blocks, rest) = keys.as_chunks::<BLOCK_ROWS>();
    let validity = nulls.inner().bit_chunks();
    let mut strays = 0;
    for (block, valid) in blocks.iter().zip(validity.iter()) {
        // Most writers put zero under a null, and then the block needs no mask.
        if block.iter().copied().fold(U::default(), U::max) > key_max {
            strays |= rows_where(block, |&key| key > key_max) & valid;
        }
    }
    strays | (rows_where(rest, |&key| key > key_max) & validity.remainder_bits()) == 0
}

/// One bit for each of up to 64 rows, with the first row in the lowest bit.
#[inline(always)]
fn rows_where<T>(rows: &[T], test: impl Fn(&T) -> bool) -> u64 {
    let mut bits = 0;
    for (at, row) in rows.iter().enumerate() {
        bits |= u64::from(test(row)) << at;
    }
    bits
}

/// Offsets, unless there are none, the first is negative, or one is less than the one before it.
pub(crate) fn offsets<O: ArrowNativeType>(offsets: &ScalarBuffer<O>) -> Option<OffsetBuffer<O>> {
    let are_sound = offsets.first().is_some_and(|first| *first >= O::default()) && are_ascending(offsets);
    // SAFETY: there is an offset, the first is not negative, and none is less than the one before it.
    are_sound.then(|| unsafe { OffsetBuffer::new_unchecked(offsets.clone()) })
}

#[multiversion(targets("x86_64+avx2"))]
fn are_ascending<O: ArrowNativeType>(offsets: &[O]) -> bool {
    let mut ascending = true;
    for (start, end) in offsets.iter().zip(offsets.iter().skip(1)) {
        ascending &= start <= end;
    }
    ascending
}

/// A string or binary array, unless the offsets pass the end of `data`, or a string is not UTF-8.
pub(crate) fn strings<T: ByteArrayType>(
    offsets: &OffsetBuffer<T::Offset>,
    data: &Buffer,
    nulls: Option<&NullBuffer>,
) -> Option<GenericByteArray<T>> {
    let is_binary = matches!(T::DATA_TYPE, DataType::Binary | DataType::LargeBinary);
    let is_sound = nulls.is_none_or(|nulls| nulls.len() + 1 == offsets.len())
        && offsets.iter().next_back().is_some_and(|last| last.as_usize() <= data.len())
        && (is_binary
            || match encoding(data) {
                Encoding::Ascii => true,
                Encoding::Utf8 => offsets.iter().fold(true, |all, offset| all & is_boundary(data, offset.as_usize())),
                Encoding::Invalid => false,
            });
    // SAFETY: there is a validity bit for each row. An `OffsetBuffer` ascends, so every offset is inside `data`
    // if the last is. For strings, `data` is UTF-8 and no offset splits a character.
    is_sound.then(|| unsafe { GenericByteArray::new_unchecked(offsets.clone(), data.clone(), nulls.cloned()) })
}

/// What some bytes are as text, from the best case to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Encoding {
    /// They are UTF-8 wherever they are cut.
    Ascii,
    Utf8,
    Invalid,
}

#[multiversion(targets("x86_64+avx2"))]
fn encoding(bytes: &[u8]) -> Encoding {
    for (step, step_bytes) in bytes.chunks(ASCII_STEP_BYTES).enumerate() {
        // Whole words keep this quick in a debug build too.
        let (head, words, tail) = bytemuck::pod_align_to::<u8, u64>(step_bytes);
        let mut bits = 0;
        for word in words {
            bits |= word;
        }
        if !(head.is_ascii() && bits.to_ne_bytes().is_ascii() && tail.is_ascii()) {
            // The earlier steps were ASCII, so this one starts between two characters.
            return match simdutf8::basic::from_utf8(&bytes[step * ASCII_STEP_BYTES..]) {
                Ok(_) => Encoding::Utf8,
                Err(_) => Encoding::Invalid,
            };
        }
    }
    Encoding::Ascii
}

/// Whether `at`, which is in `text` or at its end, is between two characters.
#[inline(always)]
fn is_boundary(text: &[u8], at: usize) -> bool {
    text.get(at).is_none_or(|byte| byte & 0b1100_0000 != 0b1000_0000)
}

/// A view as four words: its length, and then twelve bytes of value or else its prefix, buffer and offset.
pub(crate) type ViewWords = [u32; 4];

/// An array of string or binary views, or what is wrong with them. Views under nulls are checked too.
pub(crate) fn views<T: ByteViewType>(
    views: &ScalarBuffer<u128>,
    buffers: &[Buffer],
    nulls: Option<&NullBuffer>,
) -> Result<GenericByteViewArray<T>, ArrowError> {
    let is_sound = cfg!(target_endian = "little")
        && nulls.is_none_or(|nulls| nulls.len() == views.len())
        && views_are_sound(bytemuck::cast_slice(views), buffers, T::IS_UTF8);
    if !is_sound {
        // arrow names the fault. It may find none, since bytes that no view covers need not be UTF-8.
        return GenericByteViewArray::try_new(views.clone(), buffers, nulls.cloned());
    }
    // SAFETY: there is a validity bit for each row. Each short view is padded with zeros. Each long view lies
    // inside its buffer, and has the prefix that is there. For strings, each value is UTF-8.
    Ok(unsafe { GenericByteViewArray::new_unchecked(views.clone(), buffers, nulls.cloned()) })
}

#[multiversion(targets("x86_64+avx2"))]
fn views_are_sound(views: &[ViewWords], buffers: &[Buffer], is_text: bool) -> bool {
    let text_buffers = if is_text { buffers } else { &[] };
    let may_split_characters = match text_buffers.iter().map(|buffer| encoding(buffer)).max() {
        None | Some(Encoding::Ascii) => false,
        Some(Encoding::Utf8) => true,
        Some(Encoding::Invalid) => return false,
    };
    for block in views.chunks(BLOCK_ROWS) {
        let (mut padding, mut short_bytes, mut len_max) = (0, 0, 0);
        for &[len, first, second, third] in block {
            // A long view counts as full, so it has no padding.
            let bits = 8 * len.min(MAX_INLINE_VIEW_LEN);
            padding |= first.unbounded_shr(bits)
                | second.unbounded_shr(bits.saturating_sub(32))
                | third.unbounded_shr(bits.saturating_sub(64));
            short_bytes |= if len <= MAX_INLINE_VIEW_LEN { first | second | third } else { 0 };
            len_max = len_max.max(len);
        }
        let is_ascii = short_bytes & 0x8080_8080 == 0;
        if padding != 0 || (is_text && !is_ascii && !short_views_are_utf8(block)) {
            return false;
        }
        // Walking a mask costs no mispredicted branch where short and long views are mixed.
        let mut long_rows =
            if len_max > MAX_INLINE_VIEW_LEN { rows_where(block, |view| view[0] > MAX_INLINE_VIEW_LEN) } else { 0 };
        while long_rows != 0 {
            if !long_view_is_sound(block[long_rows.trailing_zeros() as usize], buffers, may_split_characters) {
                return false;
            }
            long_rows &= long_rows - 1;
        }
    }
    true
}

/// Checks a block's short views as one text. Their lengths and their zero padding are ASCII, so they keep the
/// values apart: no character can start in one value and end in the next.
#[inline(always)]
fn short_views_are_utf8(block: &[ViewWords]) -> bool {
    let mut short_views = [ViewWords::default(); BLOCK_ROWS];
    for (copy, view) in short_views.iter_mut().zip(block) {
        let kept_bits = if view[0] <= MAX_INLINE_VIEW_LEN { u32::MAX } else { 0 };
        *copy = view.map(|word| word & kept_bits);
    }
    simdutf8::basic::from_utf8(bytemuck::cast_slice(&short_views)).is_ok()
}

#[inline(always)]
fn long_view_is_sound(
    [len, prefix, buffer, offset]: ViewWords,
    buffers: &[Buffer],
    may_split_characters: bool,
) -> bool {
    let Some(buffer) = buffers.get(buffer as usize) else { return false };
    let (start, end) = (offset as usize, (offset as usize).saturating_add(len as usize));
    buffer.get(start..end).is_some_and(|value| value.starts_with(&prefix.to_le_bytes()))
        && (!may_split_characters || (is_boundary(buffer, start) && is_boundary(buffer, end)))
}

//! A list of strings or bytes that has been checked once, and the arrays that are made from it with no further check.
//!
//! Every way to make a [`Values`] is in this file, and keeps these true:
//! - There is at least one offset. The offsets start at zero, ascend, and are at most `PLAIN_BYTES_MAX`.
//! - The data is [`PADDING_BYTES`] longer than the last offset.
//! - If `is_text` is set, the data up to the last offset is UTF-8, and no offset splits a character.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::{
    BinaryType, BinaryViewType, ByteArrayType, ByteViewType, LargeBinaryType, LargeUtf8Type, StringViewType, Utf8Type,
};
use arrow_array::{ArrayRef, GenericByteArray, GenericByteViewArray};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_data::MAX_INLINE_VIEW_LEN;
use arrow_schema::DataType;
use multiversion::multiversion;

use crate::PLAIN_BYTES_MAX;
use crate::error::{Error, Result, ensure};
use crate::wire::{Reader, Writer};

/// This much can be read from the start of any value. Copying a fixed length needs no branch on the value's own.
const PADDING_BYTES: usize = 64;

pub(super) fn write(values: &[&[u8]], writer: &mut Writer) {
    let total_bytes: usize = values.iter().map(|value| value.len()).sum();
    let (mut offsets, mut data) = (vec![0_u32], Vec::with_capacity(total_bytes + PADDING_BYTES));
    for value in values {
        data.extend_from_slice(value);
        offsets.push(data.len() as u32);
    }
    data.resize(total_bytes + PADDING_BYTES, 0);
    writer.section(&offsets);
    writer.section(&data);
}

#[derive(Debug, Clone)]
pub(super) struct Values {
    offsets: ScalarBuffer<u32>,
    data: Buffer,
    is_text: bool,
}

impl Values {
    pub(super) fn read(reader: &mut Reader, is_text: bool) -> Result<Self> {
        let (offsets, data) = (reader.section::<u32>()?, reader.section::<u8>()?.into_inner());
        ensure(offsets.first() == Some(&0) && offsets.is_sorted(), "the offsets of strings are out of order")?;
        let values = Self { offsets, data, is_text };
        let end = values.total_bytes();
        ensure(end <= PLAIN_BYTES_MAX && values.data.len() == end + PADDING_BYTES, "strings have the wrong length")?;
        if is_text {
            let text = simdutf8::basic::from_utf8(&values.data[..end]).map_err(|_| Error::new("text is not UTF-8"))?;
            let are_whole = values.offsets.iter().all(|&offset| text.is_char_boundary(offset as usize));
            ensure(are_whole, "a string starts inside a character")?;
        }
        Ok(values)
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    fn total_bytes(&self) -> usize {
        self.offsets[self.len()] as usize
    }

    pub(super) fn copy_range(&self, range: Range<usize>) -> Self {
        let (start, end) = (self.offsets[range.start], self.offsets[range.end]);
        let offsets = self.offsets[range.start..=range.end].iter().map(|offset| offset - start).collect();
        let data = Buffer::from(&self.data[start as usize..end as usize + PADDING_BYTES]);
        Self { offsets, data, is_text: self.is_text }
    }

    /// The value of each code, unless they come to more than `bytes_max`.
    pub(super) fn gather(&self, codes: &[u32], bytes_max: usize) -> Result<Self> {
        let (mut offsets, mut total_bytes) = (Vec::with_capacity(codes.len() + 1), 0);
        offsets.push(0);
        let source_offsets = &self.offsets[..];
        offsets.extend(codes.iter().map(|&code| {
            total_bytes += bytes_of(source_offsets, code).len();
            total_bytes as u32
        }));
        ensure(total_bytes <= bytes_max.min(PLAIN_BYTES_MAX), "strings are longer than they are said to be")?;
        let mut data = vec![0; total_bytes + PADDING_BYTES];
        match total_bytes / codes.len().max(1) {
            0..12 => copy_values::<16>(self, codes, &mut data),
            12..24 => copy_values::<32>(self, codes, &mut data),
            _ => copy_values::<PADDING_BYTES>(self, codes, &mut data),
        }
        Ok(Self { offsets: offsets.into(), data: data.into(), is_text: self.is_text })
    }

    pub(super) fn into_bytes(self) -> Buffer {
        self.data.slice_with_length(0, self.total_bytes())
    }

    /// An array with a row for each value.
    pub(super) fn into_array(self, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let small = || ScalarBuffer::from(self.offsets.inner().clone());
        let large = || self.offsets.iter().map(|&offset| i64::from(offset)).collect();
        match data_type {
            DataType::Utf8 => self.byte_array::<Utf8Type>(small(), nulls),
            DataType::Binary => self.byte_array::<BinaryType>(small(), nulls),
            DataType::LargeUtf8 => self.byte_array::<LargeUtf8Type>(large(), nulls),
            DataType::LargeBinary => self.byte_array::<LargeBinaryType>(large(), nulls),
            _ => self.view_array(0..self.len() as u32, || self.data.clone(), data_type, nulls),
        }
    }

    /// An array of views with a row for each code. It has its own copy of the values.
    pub(super) fn views_of(&self, codes: &[u32], data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        self.view_array(codes.iter().copied(), || Buffer::from(self.data.as_slice()), data_type, nulls)
    }

    /// `offsets` are this list's own, in the array's type.
    fn byte_array<T: ByteArrayType>(
        &self,
        offsets: ScalarBuffer<T::Offset>,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        self.check_suits(&T::DATA_TYPE, self.len(), nulls.as_ref())?;
        let data = self.data.slice_with_length(0, self.total_bytes());
        // SAFETY: the offsets start at zero, ascend, fit an `i32` and end at the data's end. There is a validity bit
        // for each row. For a string type the data is UTF-8, and no offset splits a character.
        Ok(Arc::new(unsafe { GenericByteArray::<T>::new_unchecked(OffsetBuffer::new_unchecked(offsets), data, nulls) }))
    }

    /// `data` gives this list's data, or a copy of it.
    fn view_array(
        &self,
        codes: impl Iterator<Item = u32>,
        data: impl FnOnce() -> Buffer,
        data_type: &DataType,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let (offsets, own_data, mut len_max) = (&self.offsets[..], self.data.as_slice(), 0);
        let views: Vec<u128> = codes
            .map(|code| {
                let bytes = bytes_of(offsets, code);
                len_max = len_max.max(bytes.len());
                view_of(own_data, bytes)
            })
            .collect();
        self.check_suits(data_type, views.len(), nulls.as_ref())?;
        let has_long_values = len_max > MAX_INLINE_VIEW_LEN as usize;
        let buffers = Vec::from_iter(has_long_values.then(|| data().slice_with_length(0, self.total_bytes())));
        // SAFETY: each view is one whole value, which for a string type is UTF-8. A short view is padded with zeros.
        // A long one has its prefix, and points into the one buffer. There is a validity bit for each row.
        unsafe {
            match data_type {
                DataType::Utf8View => Ok(unchecked_views::<StringViewType>(views, buffers, nulls)),
                DataType::BinaryView => Ok(unchecked_views::<BinaryViewType>(views, buffers, nulls)),
                _ => Err(Error::new("the type is not one of strings")),
            }
        }
    }

    fn check_suits(&self, data_type: &DataType, rows: usize, nulls: Option<&NullBuffer>) -> Result<()> {
        ensure(self.is_text || !data_type.is_string(), "bytes were not checked as text")?;
        ensure(nulls.is_none_or(|nulls| nulls.len() == rows), "strings and their validity differ in length")
    }
}

/// # Safety
///
/// The same as for `GenericByteViewArray::new_unchecked`.
unsafe fn unchecked_views<T: ByteViewType>(
    views: Vec<u128>,
    buffers: Vec<Buffer>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    // SAFETY: the caller promises what this needs.
    Arc::new(unsafe { GenericByteViewArray::<T>::new_unchecked(views.into(), buffers, nulls) })
}

/// Where a value is. Only damaged bytes have a code past the last value, and that gives an empty one.
#[inline(always)]
fn bytes_of(offsets: &[u32], code: u32) -> Range<usize> {
    match offsets.get(code as usize..code as usize + 2) {
        Some(&[start, end]) => start as usize..end as usize,
        _ => 0..0,
    }
}

/// Copies `STEP` bytes of every value, and the rest of the few that are longer. What is copied past the end of a value
/// is overwritten by the next.
#[multiversion(targets("x86_64+avx2"))]
fn copy_values<const STEP: usize>(values: &Values, codes: &[u32], output: &mut [u8]) {
    let (offsets, data, mut at) = (&values.offsets[..], values.data.as_slice(), 0);
    for &code in codes {
        let Range { start, end } = bytes_of(offsets, code);
        output[at..at + STEP].copy_from_slice(&data[start..start + STEP]);
        if end - start > STEP {
            output[at + STEP..at + end - start].copy_from_slice(&data[start + STEP..end]);
        }
        at += end - start;
    }
}

#[inline(always)]
fn view_of(data: &[u8], bytes: Range<usize>) -> u128 {
    let mut head = [0; 16];
    head.copy_from_slice(&data[bytes.start..bytes.start + 16]);
    let (head, len) = (u128::from_le_bytes(head), bytes.len() as u32);
    let (kept_bytes, offset) = if len <= MAX_INLINE_VIEW_LEN { (len, 0) } else { (4, bytes.start as u128) };
    u128::from(len) | (head & !(u128::MAX << (8 * kept_bytes))) << 32 | offset << 96
}

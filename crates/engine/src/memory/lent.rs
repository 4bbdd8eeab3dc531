//! What callers get: arrays that point into the pool while their share lasts, and heap copies after that.
//!
//! Every array handed out has buffers of its own exact length. A slice of a chunk would report the whole
//! chunk's size, and DataFusion would charge a sort for it many times over.
#![allow(unsafe_code)]

use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, PrimitiveArray, downcast_primitive_array, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::DataType;

use super::lease::{Held, Lease};
use crate::chunk::{Chunk, Form};

enum Owner {
    Pool(Lease),
    Heap(Vec<ArrayRef>),
}

impl Owner {
    fn arrays(&self) -> &[ArrayRef] {
        match self {
            Self::Pool(lease) => plain_arrays(lease.chunk()),
            Self::Heap(arrays) => arrays,
        }
    }
}

fn plain_arrays(chunk: &Chunk) -> &[ArrayRef] {
    match &chunk.form {
        Form::Plain(arrays) => arrays,
        Form::Packed(_) => &[],
    }
}

/// What stands behind a buffer that a caller has.
struct Backing {
    /// Keeps the bytes alive.
    _buffer: Buffer,
    /// Keeps them counted as held, unless the buffer does that already.
    _owner: Option<Arc<Owner>>,
}

impl RefUnwindSafe for Backing {}

/// Some rows of one plain chunk, on their way to a caller.
pub(crate) struct Lent {
    owner: Arc<Owner>,
    /// The next row: an array, and an offset into it or past it.
    array: usize,
    offset: usize,
}

impl Lent {
    /// Lends `len` rows from `skip` on. Also returns the bytes that had to be copied.
    pub(crate) fn new(chunk: &Arc<Chunk>, held: &Arc<Held>, mut skip: usize, mut len: usize) -> (Self, usize) {
        if let Some(lease) = Lease::try_new(chunk, held) {
            return (Self { owner: Arc::new(Owner::Pool(lease)), array: 0, offset: skip }, 0);
        }
        let (mut copies, mut copied_bytes) = (Vec::new(), 0);
        for array in plain_arrays(chunk) {
            let start = skip.min(array.len());
            let taken = len.min(array.len() - start);
            (skip, len) = (skip - start, len - taken);
            if taken > 0 {
                copies.push(copy_to_heap(array, start, taken, &mut copied_bytes));
            }
        }
        (Self { owner: Arc::new(Owner::Heap(copies)), array: 0, offset: 0 }, copied_bytes)
    }

    /// How many rows [`take`](Self::take) can give as one array.
    pub(crate) fn contiguous_rows(&mut self) -> usize {
        while let Some(array) = self.owner.arrays().get(self.array) {
            if self.offset < array.len() {
                return array.len() - self.offset;
            }
            self.offset -= array.len();
            self.array += 1;
        }
        0
    }

    /// The next rows, which must be no more than [`contiguous_rows`](Self::contiguous_rows).
    pub(crate) fn take(&mut self, rows: usize) -> ArrayRef {
        let (array, offset) = (self.owner.arrays()[self.array].as_ref(), self.offset);
        self.offset += rows;
        owned_slice(array, offset, rows, Some(&self.owner))
    }
}

/// Some rows of an array that has been lent, with buffers of their own exact length.
pub(crate) fn exact_slice(array: &dyn Array, offset: usize, rows: usize) -> ArrayRef {
    owned_slice(array, offset, rows, None)
}

fn owned_slice(array: &dyn Array, offset: usize, rows: usize, owner: Option<&Arc<Owner>>) -> ArrayRef {
    let mut adopt = |buffer: &Buffer| {
        let backing = Arc::new(Backing { _buffer: buffer.clone(), _owner: owner.cloned() });
        // SAFETY: `backing` has a clone of the buffer, which keeps these bytes alive and unchanged.
        unsafe { Buffer::from_custom_allocation(NonNull::from(buffer.as_slice()).cast(), buffer.len(), backing) }
    };
    downcast_primitive_array! {
        array => {
            let (data_type, values, nulls) = array.slice(offset, rows).into_parts();
            let nulls = nulls.map(|nulls| map_nulls(&nulls, &mut adopt));
            Arc::new(like(array, PrimitiveArray::new(adopt(values.inner()).into(), nulls)).with_data_type(data_type))
        }
        _ => make_array(map_buffers(&array.slice(offset, rows).to_data(), &mut adopt)),
    }
}

/// Tells the compiler that two arrays have the same type.
fn like<A>(_: &A, array: A) -> A {
    array
}

fn copy_to_heap(array: &ArrayRef, start: usize, len: usize, copied_bytes: &mut usize) -> ArrayRef {
    let data = if len > array.len() / 2 { array.slice(start, len).to_data() } else { compacted(array, start, len) };
    on_heap(&data, copied_bytes)
}

fn compacted(array: &ArrayRef, start: usize, len: usize) -> ArrayData {
    let slice = array.slice(start, len);
    // A slice of these still has all the chunk's values behind it.
    match array.data_type() {
        DataType::Utf8View => slice.as_string_view().gc().into_data(),
        DataType::BinaryView => slice.as_binary_view().gc().into_data(),
        DataType::Utf8
        | DataType::LargeUtf8
        | DataType::Binary
        | DataType::LargeBinary
        | DataType::List(_)
        | DataType::LargeList(_) => {
            let whole = array.to_data();
            let mut compact = MutableArrayData::new(vec![&whole], false, len);
            if compact.try_extend(0, start, start + len).is_ok() { compact.freeze() } else { slice.to_data() }
        }
        _ => slice.to_data(),
    }
}

fn on_heap(data: &ArrayData, copied_bytes: &mut usize) -> ArrayRef {
    make_array(map_buffers(data, &mut |buffer| {
        *copied_bytes += buffer.len();
        Buffer::from(buffer.as_slice())
    }))
}

/// The same array on other buffers. `map` must return the same bytes, aligned at least as well as the
/// type needs. A dictionary's values are on the heap already, and stay shared.
fn map_buffers(data: &ArrayData, map: &mut impl FnMut(&Buffer) -> Buffer) -> ArrayData {
    if *data.data_type() == DataType::Boolean {
        let values = map_bits(&BooleanBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()), map);
        return BooleanArray::new(values, data.nulls().map(|nulls| map_nulls(nulls, map))).into_data();
    }
    let children = match data.data_type() {
        DataType::Dictionary(..) => data.child_data().to_vec(),
        _ => data.child_data().iter().map(|child| map_buffers(child, map)).collect(),
    };
    let builder = ArrayData::builder(data.data_type().clone())
        .len(data.len())
        .offset(data.offset())
        .nulls(data.nulls().map(|nulls| map_nulls(nulls, map)))
        .buffers(data.buffers().iter().map(&mut *map).collect())
        .child_data(children);
    // SAFETY: `data` is valid, and this has the same type, lengths and bytes.
    unsafe { builder.build_unchecked() }
}

fn map_nulls(nulls: &NullBuffer, map: &mut impl FnMut(&Buffer) -> Buffer) -> NullBuffer {
    // SAFETY: the bits are the same, and so is their count.
    unsafe { NullBuffer::new_unchecked(map_bits(nulls.inner(), map), nulls.null_count()) }
}

fn map_bits(bits: &BooleanBuffer, map: &mut impl FnMut(&Buffer) -> Buffer) -> BooleanBuffer {
    let (first_byte, first_bit) = (bits.offset() / 8, bits.offset() % 8);
    let bytes = bits.inner().slice_with_length(first_byte, (first_bit + bits.len()).div_ceil(8));
    BooleanBuffer::new(map(&bytes), first_bit, bits.len())
}

/// A copy that shares no memory with the pool, and the bytes copied.
pub(crate) fn detach(array: &ArrayRef) -> (ArrayRef, usize) {
    let mut copied_bytes = 0;
    (copy_to_heap(array, 0, array.len(), &mut copied_bytes), copied_bytes)
}

/// The same values, sharing no memory with the pool.
pub(crate) fn detach_array(array: &ArrayRef) -> ArrayRef {
    on_heap(&compacted(array, 0, array.len()), &mut 0)
}

/// One row, sharing no memory with the pool.
pub(crate) fn detach_row(array: &ArrayRef, row: usize) -> ArrayRef {
    copy_to_heap(array, row, 1, &mut 0)
}

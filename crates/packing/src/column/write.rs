//! Packs some arrays of one type as one column. Each function gives `None` if the column would not fit the writer's room.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, ByteViewType};
use arrow_array::{Array, ArrayRef, GenericByteArray, GenericByteViewArray, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBufferBuilder, Buffer, NullBuffer, NullBufferBuilder, OffsetBuffer, i256};
use arrow_schema::DataType;

use super::{AS_INTEGERS, AS_THEY_ARE, Shape};
use crate::floats::{self, Float};
use crate::int::{Int, fill_nulls};
use crate::wire::Writer;
use crate::{PLAIN_BYTES_MAX, bits, blocks, numbers, strings};

/// `parts` are the column's rows in order, and there is at least one.
pub(crate) fn write(parts: &[ArrayRef], writer: &mut Writer) -> Option<()> {
    let (shape, rows) = (Shape::of(parts.first()?.data_type())?, parts.iter().map(|part| part.len()).sum());
    if rows > PLAIN_BYTES_MAX {
        return None;
    }
    match shape {
        Shape::Null => return Some(()),
        Shape::Keys(_) => return write(&children(parts, keys_of), writer),
        _ => {}
    }
    let nulls = joined_nulls(parts, rows);
    let nulls = nulls.as_ref();
    bits::write(nulls.map(NullBuffer::inner), writer);
    if shape.is_leaf() && nulls.is_some_and(|nulls| nulls.null_count() == rows) {
        return Some(());
    }
    match shape {
        Shape::Null | Shape::Keys(_) => None,
        Shape::Boolean => write_booleans(parts, nulls, rows, writer),
        Shape::Integer { bytes, is_unsigned } => {
            write_integers(&buffers(parts, bytes), bytes, is_unsigned, nulls, writer)
        }
        Shape::Float32 => write_floats::<f32, i32>(&buffers(parts, 4), nulls, writer),
        Shape::Float64 => write_floats::<f64, i64>(&buffers(parts, 8), nulls, writer),
        Shape::WideDecimal { bytes } => write_wide_decimals(&buffers(parts, bytes), bytes, nulls, writer),
        Shape::Opaque { bytes } => write_opaque(&buffers(parts, bytes), bytes, rows, nulls, writer),
        Shape::Strings { .. } => write_strings(parts, nulls, rows, writer),
        Shape::List(_) => write_lists(parts, rows, writer),
        Shape::FixedSizeList(..) => write(&children(parts, |part| part.as_fixed_size_list().values().clone()), writer),
        Shape::Struct(fields) => {
            for at in 0..fields.len() {
                write(&children(parts, |part| part.as_struct().column(at).clone()), writer)?;
            }
            Some(())
        }
    }
}

fn children(parts: &[ArrayRef], child_of: impl Fn(&ArrayRef) -> ArrayRef) -> Vec<ArrayRef> {
    parts.iter().map(child_of).collect()
}

fn keys_of(dictionary: &ArrayRef) -> ArrayRef {
    make_array(dictionary.as_any_dictionary().keys().to_data())
}

/// `None` if no row is null.
fn joined_nulls(parts: &[ArrayRef], rows: usize) -> Option<NullBuffer> {
    let mut joined = NullBufferBuilder::new(rows);
    for part in parts {
        match part.nulls() {
            Some(nulls) => joined.append_buffer(nulls),
            None => joined.append_n_non_nulls(part.len()),
        }
    }
    joined.finish().filter(|nulls| nulls.null_count() > 0)
}

/// The values of each part, for a type of fixed width.
fn buffers(parts: &[ArrayRef], value_bytes: usize) -> Vec<Buffer> {
    let values_of = |part: &ArrayRef| {
        let data = part.to_data();
        data.buffers()[0].slice_with_length(data.offset() * value_bytes, data.len() * value_bytes)
    };
    parts.iter().map(values_of).collect()
}

/// The values of all parts in one slice, with the nulls filled. One part with no nulls is not copied.
fn joined<'a, T: ArrowNativeType>(buffers: &'a [Buffer], nulls: Option<&NullBuffer>) -> Cow<'a, [T]> {
    let values = match buffers {
        [only] => Cow::Borrowed(only.typed_data()),
        _ => Vec::from_iter(buffers.iter().map(Buffer::typed_data::<T>)).concat().into(),
    };
    fill_nulls(values, nulls)
}

fn write_booleans(parts: &[ArrayRef], nulls: Option<&NullBuffer>, rows: usize, writer: &mut Writer) -> Option<()> {
    let mut values = BooleanBufferBuilder::new(rows);
    for part in parts {
        values.append_buffer(part.as_boolean().values());
    }
    let mut values = values.finish();
    if let Some(nulls) = nulls {
        values = &values & nulls.inner();
    }
    bits::write(Some(&values), writer);
    Some(())
}

fn write_integers(
    buffers: &[Buffer],
    bytes: usize,
    is_unsigned: bool,
    nulls: Option<&NullBuffer>,
    writer: &mut Writer,
) -> Option<()> {
    match (bytes, is_unsigned) {
        (1, false) => numbers::write::<i8>(&joined(buffers, nulls), writer),
        (2, false) => numbers::write::<i16>(&joined(buffers, nulls), writer),
        (4, false) => numbers::write::<i32>(&joined(buffers, nulls), writer),
        (8, false) => numbers::write::<i64>(&joined(buffers, nulls), writer),
        (1, true) => numbers::write::<u8>(&joined(buffers, nulls), writer),
        (2, true) => numbers::write::<u16>(&joined(buffers, nulls), writer),
        (4, true) => numbers::write::<u32>(&joined(buffers, nulls), writer),
        (8, true) => numbers::write::<u64>(&joined(buffers, nulls), writer),
        _ => None,
    }
}

/// `B` is the integer that has the float's size.
fn write_floats<F: Float, B: Int>(buffers: &[Buffer], nulls: Option<&NullBuffer>, writer: &mut Writer) -> Option<()> {
    let values = joined::<F>(buffers, nulls);
    if let Some(digits) = floats::choose_digits(&values) {
        writer.word(AS_INTEGERS);
        return floats::write(&values, digits, writer);
    }
    writer.word(AS_THEY_ARE);
    numbers::write::<B>(bytemuck::cast_slice(&values), writer)
}

fn write_wide_decimals(
    buffers: &[Buffer],
    bytes: usize,
    nulls: Option<&NullBuffer>,
    writer: &mut Writer,
) -> Option<()> {
    let narrowed: Option<Vec<i64>> = if bytes == size_of::<i128>() {
        joined::<i128>(buffers, nulls).iter().map(|&value| value.try_into().ok()).collect()
    } else {
        joined::<i256>(buffers, nulls).iter().map(|value| value.to_i128()?.try_into().ok()).collect()
    };
    if let Some(narrowed) = narrowed {
        writer.word(AS_INTEGERS);
        return numbers::write(&narrowed, writer);
    }
    writer.word(AS_THEY_ARE);
    let rows = buffers.iter().map(|buffer| buffer.len() / bytes).sum();
    write_opaque(buffers, bytes, rows, nulls, writer)
}

fn write_opaque(
    buffers: &[Buffer],
    bytes: usize,
    rows: usize,
    nulls: Option<&NullBuffer>,
    writer: &mut Writer,
) -> Option<()> {
    let zeros = vec![0; if nulls.is_some() { bytes } else { 0 }];
    let mut values: Vec<&[u8]> = buffers.iter().flat_map(|buffer| buffer.chunks(bytes.max(1))).collect();
    // Values of no bytes have rows all the same.
    values.resize(rows, &[]);
    replace_nulls(&mut values, nulls, &zeros);
    strings::write(&values, writer)
}

fn write_strings(parts: &[ArrayRef], nulls: Option<&NullBuffer>, rows: usize, writer: &mut Writer) -> Option<()> {
    let mut values = Vec::with_capacity(rows);
    for part in parts {
        match part.data_type() {
            DataType::Utf8 => append_bytes(part.as_string::<i32>(), &mut values),
            DataType::LargeUtf8 => append_bytes(part.as_string::<i64>(), &mut values),
            DataType::Binary => append_bytes(part.as_binary::<i32>(), &mut values),
            DataType::LargeBinary => append_bytes(part.as_binary::<i64>(), &mut values),
            DataType::Utf8View => append_views(part.as_string_view(), &mut values),
            _ => append_views(part.as_binary_view_opt()?, &mut values),
        }
    }
    replace_nulls(&mut values, nulls, &[]);
    strings::write(&values, writer)
}

fn append_bytes<'a, T: ByteArrayType>(array: &'a GenericByteArray<T>, values: &mut Vec<&'a [u8]>) {
    let data = array.value_data();
    values.extend(array.value_offsets().windows(2).map(|ends| &data[ends[0].as_usize()..ends[1].as_usize()]));
}

fn append_views<'a, T: ByteViewType>(array: &'a GenericByteViewArray<T>, values: &mut Vec<&'a [u8]>) {
    values.extend(array.bytes_iter());
}

fn replace_nulls<'a>(values: &mut [&'a [u8]], nulls: Option<&NullBuffer>, filler: &'a [u8]) {
    let Some(nulls) = nulls else { return };
    for row in (!nulls.inner()).set_indices() {
        values[row] = filler;
    }
}

fn write_lists(parts: &[ArrayRef], rows: usize, writer: &mut Writer) -> Option<()> {
    let (mut offsets, mut items) = (Vec::with_capacity(rows + 1), Vec::new());
    offsets.push(0);
    for part in parts {
        let (used, values) = match part.data_type() {
            DataType::List(_) => {
                let lists = part.as_list::<i32>();
                (append_offsets(lists.offsets(), &mut offsets)?, lists.values() as &dyn Array)
            }
            DataType::LargeList(_) => {
                let lists = part.as_list::<i64>();
                (append_offsets(lists.offsets(), &mut offsets)?, lists.values() as &dyn Array)
            }
            _ => {
                let maps = part.as_map_opt()?;
                (append_offsets(maps.offsets(), &mut offsets)?, maps.entries() as &dyn Array)
            }
        };
        items.push(values.slice(used.start, used.len()));
    }
    writer.word(offsets[rows].into());
    blocks::write(&offsets, 2 * rows, writer);
    write(&items, writer)
}

/// Continues `joined` with the ends of a part's lists, and returns the part's items that they cover.
fn append_offsets<O: ArrowNativeType>(offsets: &OffsetBuffer<O>, joined: &mut Vec<u32>) -> Option<Range<usize>> {
    let (used, before) = (offsets[0].as_usize()..offsets[offsets.len() - 1].as_usize(), *joined.last()? as usize);
    if before + used.len() > PLAIN_BYTES_MAX {
        return None;
    }
    joined.extend(offsets[1..].iter().map(|end| (before + end.as_usize() - used.start) as u32));
    Some(used)
}

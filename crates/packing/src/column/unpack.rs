//! Some rows of a packed column as an Arrow array, which shares no memory with the packed bytes.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, BooleanArray, FixedSizeListArray, Int32Array, LargeListArray, ListArray, MapArray, StructArray,
    make_array, new_null_array,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, i256};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::keys::with_values;
use super::{Column, Shape, Values};
use crate::bits::Bits;
use crate::blocks::Blocks;
use crate::error::{Error, Result, ensure};
use crate::numbers::Numbers;
use crate::rows::Rows;
use crate::strings::Strings;

/// The values of the dictionaries that have not been used yet, in the order of the columns that need them.
type Dictionaries<'a> = slice::Iter<'a, ArrayRef>;

impl Column {
    /// `rows` lie inside the column.
    pub(crate) fn unpack(&self, rows: &Rows<'_>, dictionaries: &mut Dictionaries<'_>) -> Result<ArrayRef> {
        if let (Rows::Picked { first, distances }, Values::List { .. } | Values::FixedSizeList { .. }) =
            (rows, &self.values)
        {
            // Lists are picked after they are unpacked, since their items lie in ranges of their own.
            let span = rows.span();
            let distances = Vec::from_iter(distances.iter().map(|&at| (first + at as usize - span.start) as u32));
            let unpacked = self.unpack(&Rows::Range(span), dictionaries)?;
            return Ok(Rows::Picked { first: 0, distances: &distances }.of_array(&unpacked)?);
        }
        let (len, nulls) = (rows.len(), self.nulls(rows));
        match (&self.values, &self.data_type) {
            (Values::None, _) => Ok(new_null_array(&self.data_type, len)),
            (Values::Booleans(bits), _) => Ok(Arc::new(BooleanArray::new(bits.unpack(rows), nulls))),
            (Values::Numbers(numbers), _) => self.fixed_width_array(self.number_bytes(numbers, rows)?, len, nulls),
            (Values::ScaledFloats(floats), DataType::Float32) => {
                self.fixed_width_array(Buffer::from_vec(floats.unpack::<f32>(rows)), len, nulls)
            }
            (Values::ScaledFloats(floats), _) => {
                self.fixed_width_array(Buffer::from_vec(floats.unpack::<f64>(rows)), len, nulls)
            }
            (Values::Strings(strings), _) => self.string_array(strings, rows, nulls),
            (Values::Keys(keys), DataType::Dictionary(_, value_type)) => {
                let values = dictionaries.next().filter(|values| values.data_type() == &**value_type);
                let values = values.ok_or_else(|| Error::new("a dictionary's values were not given"))?;
                with_values(&keys.unpack(rows, dictionaries)?, values)
            }
            (Values::List { offsets, items }, _) => self.lists(offsets, items, rows.span(), nulls, dictionaries),
            (Values::FixedSizeList { size, items }, DataType::FixedSizeList(item, stated_size)) => {
                let items =
                    items.unpack(&Rows::Range(rows.span().start * size..rows.span().end * size), dictionaries)?;
                Ok(Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), *stated_size, items, nulls, len)?))
            }
            (Values::Struct(columns), DataType::Struct(fields)) => {
                let arrays = columns.iter().map(|column| column.unpack(rows, dictionaries));
                let arrays = arrays.collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, nulls, len)?))
            }
            _ => Err(mismatch()),
        }
    }

    /// `None` unless the values are bit-packed signed integers of over 32 bits, and those near these rows need no more.
    pub(crate) fn unpack_narrow(&self, rows: &Rows<'_>) -> Option<Int32Array> {
        let Values::Numbers(Numbers::Blocks(blocks)) = &self.values else { return None };
        let is_wide = matches!(
            Shape::of(&self.data_type)?,
            Shape::Integer { bytes: 8, is_unsigned: false } | Shape::WideDecimal { .. }
        );
        (is_wide && blocks.fit_32_bits(rows.span()))
            .then(|| Int32Array::new(blocks.unpack(rows).into(), self.nulls(rows)))
    }

    /// The number of values in the column's own dictionary, and the codes that refer to them.
    pub(crate) fn own_dictionary(&self) -> Option<(usize, &Blocks)> {
        match &self.values {
            Values::Numbers(Numbers::Dictionary { values, codes }) => Some((values.len(), codes)),
            Values::Strings(strings) => strings.dictionary(),
            _ => None,
        }
    }

    /// The values of that dictionary.
    pub(crate) fn own_values(&self) -> Result<ArrayRef> {
        let (len, _) = self.own_dictionary().ok_or_else(no_dictionary)?;
        match &self.values {
            Values::Numbers(Numbers::Dictionary { values, .. }) => {
                let width = self.data_type.primitive_width().ok_or_else(mismatch)?;
                let mut bytes = Vec::with_capacity(len * width);
                for &word in values {
                    bytes.extend_from_slice(&i256::from(word as i64).to_le_bytes()[..width]);
                }
                self.fixed_width_array(Buffer::from(bytes.as_slice()), len, None)
            }
            Values::Strings(strings) => self.string_array(&strings.without_codes(), &Rows::Range(0..len), None),
            _ => Err(no_dictionary()),
        }
    }

    fn string_array(&self, strings: &Strings, rows: &Rows<'_>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        match Shape::of(&self.data_type) {
            Some(Shape::Strings { .. }) => strings.unpack(rows, &self.data_type, nulls),
            _ => self.fixed_width_array(strings.unpack_bytes(rows)?, rows.len(), nulls),
        }
    }

    pub(crate) fn nulls(&self, rows: &Rows<'_>) -> Option<NullBuffer> {
        if matches!(self.validity, Bits::All(true)) {
            return None;
        }
        Some(NullBuffer::new(self.validity.unpack(rows))).filter(|nulls| nulls.null_count() > 0)
    }

    fn number_bytes(&self, numbers: &Numbers, rows: &Rows<'_>) -> Result<Buffer> {
        match self.data_type.primitive_width() {
            Some(1) => Ok(Buffer::from_vec(numbers.unpack::<u8>(rows))),
            Some(2) => Ok(Buffer::from_vec(numbers.unpack::<u16>(rows))),
            Some(4) => Ok(Buffer::from_vec(numbers.unpack::<u32>(rows))),
            Some(8) => Ok(Buffer::from_vec(numbers.unpack::<u64>(rows))),
            Some(16) => Ok(Buffer::from_vec(numbers.unpack_as(rows, i128::from))),
            Some(32) => Ok(Buffer::from_vec(numbers.unpack_as(rows, i256::from))),
            _ => Err(mismatch()),
        }
    }

    fn fixed_width_array(&self, values: Buffer, len: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let builder = ArrayData::builder(self.data_type.clone()).len(len).nulls(nulls).add_buffer(values);
        Ok(make_array(builder.align_buffers(true).build()?))
    }

    fn lists(
        &self,
        offsets: &Blocks,
        items: &Column,
        rows: Range<usize>,
        nulls: Option<NullBuffer>,
        dictionaries: &mut Dictionaries<'_>,
    ) -> Result<ArrayRef> {
        let offsets = offsets.unpack::<u32>(&Rows::Range(rows.start..rows.end + 1));
        let (first, last) = (offsets[0], offsets[rows.len()]);
        ensure(offsets.is_sorted() && last as usize <= items.rows, "the offsets of lists are out of order")?;
        let items = items.unpack(&Rows::Range(first as usize..last as usize), dictionaries)?;
        // A column has fewer rows than an `i32` can count.
        let small = || OffsetBuffer::new(offsets.iter().map(|offset| (offset - first) as i32).collect());
        let large = || OffsetBuffer::new(offsets.iter().map(|offset| i64::from(offset - first)).collect());
        Ok(match &self.data_type {
            DataType::List(item) => Arc::new(ListArray::try_new(item.clone(), small(), items, nulls)?),
            DataType::LargeList(item) => Arc::new(LargeListArray::try_new(item.clone(), large(), items, nulls)?),
            DataType::Map(entry, is_sorted) => {
                let entries = items.as_struct_opt().ok_or_else(mismatch)?.clone();
                Arc::new(MapArray::try_new(entry.clone(), small(), entries, nulls, *is_sorted)?)
            }
            _ => return Err(mismatch()),
        })
    }
}

fn mismatch() -> Error {
    Error::new("a column's encoding does not suit its type")
}

pub(crate) fn no_dictionary() -> Error {
    Error::new("the array has no dictionary of its own")
}

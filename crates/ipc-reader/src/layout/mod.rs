//! One module for each of Arrow's layouts: which ranges some rows need, and the array that they make.
//!
//! What lies under a null, the array's own or an ancestor's, may be anything. arrow-rs validates it
//! all the same, so the layouts overwrite it where it would fail.

mod byte_views;
mod dictionary;
mod fixed_width;
mod list_views;
mod lists;
mod offsets;
mod run_ends;
mod spans;
mod strings;
mod structs;
mod unions;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::{BinaryType, BinaryViewType, LargeBinaryType, LargeUtf8Type, StringViewType, Utf8Type};
use arrow_array::{ArrayRef, NullArray, new_empty_array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, UnionMode};

pub use self::run_ends::Bookmark;
use crate::error::{damaged, ensure};
use crate::rounds::{Partial, Round, Slot};
use crate::schema::Node;
use crate::{CompressedBuffer, Context, Result};

pub(crate) type Decoding<'a> = Result<Partial<'a, ArrayRef>>;

/// Says which rows of a part lie under an ancestor's null. `None` if none do.
type Hidden = Option<Arc<dyn Fn(usize) -> bool + Send + Sync>>;

/// Some rows of one array of a batch.
#[derive(Clone)]
pub(crate) struct Part<'a> {
    pub(crate) context: &'a Context<'a>,
    pub(crate) node: &'a Node,
    pub(crate) rows: Range<u64>,
    pub(crate) hidden: Hidden,
}

pub(crate) fn decode<'a>(part: Part<'a>, round: &mut Round) -> Decoding<'a> {
    if part.rows.is_empty() {
        return Ok(Partial::Done(new_empty_array(part.node.data_type())));
    }
    match part.node.data_type() {
        DataType::Null => Ok(Partial::Done(Arc::new(NullArray::new(part.len())))),
        DataType::Boolean => fixed_width::booleans(&part, round),
        DataType::Utf8 => strings::decode::<Utf8Type>(part, round),
        DataType::LargeUtf8 => strings::decode::<LargeUtf8Type>(part, round),
        DataType::Binary => strings::decode::<BinaryType>(part, round),
        DataType::LargeBinary => strings::decode::<LargeBinaryType>(part, round),
        DataType::Utf8View => byte_views::decode::<StringViewType>(part, round),
        DataType::BinaryView => byte_views::decode::<BinaryViewType>(part, round),
        DataType::List(_) => lists::lists::<i32>(part, round),
        DataType::LargeList(_) => lists::lists::<i64>(part, round),
        DataType::Map(_, sorted) => lists::maps(part, *sorted, round),
        DataType::FixedSizeList(_, size) => lists::fixed_size(part, *size, round),
        DataType::ListView(_) => list_views::decode::<i32>(part, round),
        DataType::LargeListView(_) => list_views::decode::<i64>(part, round),
        DataType::Struct(fields) => structs::decode(part, fields, round),
        DataType::Union(fields, UnionMode::Sparse) => unions::sparse(part, fields, round),
        DataType::Union(fields, UnionMode::Dense) => unions::dense(part, fields, round),
        DataType::RunEndEncoded(..) => run_ends::decode(part, round),
        DataType::Dictionary(keys, values) => dictionary::decode(part, keys, values, round),
        data_type => fixed_width::values(&part, data_type, round),
    }
}

impl<'a> Part<'a> {
    pub(crate) fn new(context: &'a Context<'a>, node: &'a Node, rows: Range<u64>) -> Result<Self> {
        let len = context.header.node(node).len;
        let inside = rows.is_empty() || rows.end <= len;
        ensure!(inside, "field {:?} has {len} values, and value {} is referred to", node.field.name(), rows.end - 1);
        Ok(Self { context, node, rows, hidden: None })
    }

    /// The schema has been checked to give each layout its children.
    fn child(&self, child: usize, rows: Range<u64>, hidden: Hidden) -> Result<Self> {
        Ok(Self { hidden, ..Self::new(self.context, &self.node.children[child], rows)? })
    }

    fn child_len(&self, child: usize) -> u64 {
        self.context.header.node(&self.node.children[child]).len
    }

    fn len(&self) -> usize {
        (self.rows.end - self.rows.start) as usize
    }

    /// The rows that are under an ancestor's null or one of `nulls`.
    pub(crate) fn hide(&self, nulls: Option<&NullBuffer>) -> Hidden {
        let Some(nulls) = nulls.cloned() else { return self.hidden.clone() };
        let above = self.hidden.clone();
        Some(Arc::new(move |row| nulls.is_null(row) || above.as_ref().is_some_and(|hidden| hidden(row))))
    }

    fn is_masked(&self, nulls: Option<&NullBuffer>, row: usize) -> bool {
        nulls.is_some_and(|nulls| nulls.is_null(row)) || self.hidden.as_ref().is_some_and(|hidden| hidden(row))
    }

    /// The most bytes that one of the node's buffers can hold.
    fn buffer_bytes_max(&self, buffer: usize) -> u64 {
        let stored = self.context.header.buffers(self.node).get(buffer).map_or(0, |stored| stored.end - stored.start);
        self.context.header.codec.map_or(stored, |codec| codec.decompressed_bytes_max(stored))
    }

    fn ask(&self, buffer: usize, bytes: Range<u64>, in_place: bool, round: &mut Round) -> Result<Slot> {
        if bytes.is_empty() {
            return Ok(Slot::default());
        }
        let stored = self.context.header.buffers(self.node).get(buffer);
        let stored = stored.filter(|_| bytes.end <= self.buffer_bytes_max(buffer)).ok_or_else(|| {
            damaged!("field {:?} refers to byte {} of a buffer that is shorter", self.node.field.name(), bytes.end - 1)
        })?;
        if let Some(codec) = self.context.header.codec {
            let compressed = CompressedBuffer::new(codec, self.node.ordinal, stored.clone())?;
            return Ok(round.ask(bytes, Some(compressed), in_place));
        }
        let in_file = stored.start + bytes.start..stored.start + bytes.end;
        let misaligned = !in_file.start.is_multiple_of(16) && buffer == 1 && self.is_wide();
        Ok(round.ask(in_file, None, in_place || misaligned))
    }

    /// Asks for the entries of `width` bytes that a buffer has for these rows, and `extra` more.
    fn ask_entries(&self, buffer: usize, width: usize, extra: u64, in_place: bool, round: &mut Round) -> Result<Slot> {
        let at = |row: u64| row.saturating_mul(width as u64);
        self.ask(buffer, at(self.rows.start)..at(self.rows.end + extra), in_place, round)
    }

    /// Whether the values need more alignment than the format promises.
    fn is_wide(&self) -> bool {
        use DataType::*;
        matches!(self.node.data_type(), Decimal128(..) | Decimal256(..) | Utf8View | BinaryView)
    }

    /// Whether this is less than the whole array, so that offsets will have to be rebased.
    fn is_partial(&self) -> bool {
        self.rows.start > 0
    }
}

/// A bitmap that has been asked for.
struct Bitmap {
    slot: Slot,
    first_bit: usize,
    len: usize,
}

impl Bitmap {
    fn ask(part: &Part<'_>, buffer: usize, round: &mut Round) -> Result<Self> {
        let slot = part.ask(buffer, part.rows.start / 8..part.rows.end.div_ceil(8), false, round)?;
        Ok(Self { slot, first_bit: (part.rows.start % 8) as usize, len: part.len() })
    }

    fn take(self, round: &mut Round) -> BooleanBuffer {
        BooleanBuffer::new(round.take(self.slot).freeze(), self.first_bit, self.len)
    }
}

/// A validity bitmap that has been asked for, unless the header says that there are no nulls.
pub(crate) struct Validity(Option<Bitmap>);

impl Validity {
    pub(crate) fn ask(part: &Part<'_>, round: &mut Round) -> Result<Self> {
        let has_nulls = part.context.header.node(part.node).null_count > 0;
        Ok(Self(has_nulls.then(|| Bitmap::ask(part, 0, round)).transpose()?))
    }

    pub(crate) fn take(self, round: &mut Round) -> Option<NullBuffer> {
        self.0.map(|bitmap| NullBuffer::new(bitmap.take(round))).filter(|nulls| nulls.null_count() > 0)
    }

    /// Calls `rest` with the nulls: at once if there are none, and otherwise in the next round.
    fn then<'a>(
        self,
        round: &mut Round,
        rest: impl FnOnce(Option<NullBuffer>, &mut Round) -> Decoding<'a> + Send + 'a,
    ) -> Decoding<'a> {
        match self.0 {
            None => rest(None, round),
            Some(_) => Partial::next(move |round| rest(self.take(round), round)),
        }
    }
}

fn done<'a>(array: impl arrow_array::Array + 'static) -> Decoding<'a> {
    Ok(Partial::Done(Arc::new(array)))
}

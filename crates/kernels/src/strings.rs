//! Strings and bytes of any layout, as generic code sees them.

use arrow_array::types::{ByteArrayType, ByteViewType};
use arrow_array::{Array, FixedSizeBinaryArray, GenericByteArray, GenericByteViewArray};
use arrow_buffer::{ArrowNativeType, BooleanBuffer};
use arrow_schema::DataType;

/// The longest value that has a [short form](short_form). It is the longest that a view holds in itself.
const SHORT_BYTES_MAX: usize = 12;

pub(crate) fn is_bytes(data_type: &DataType) -> bool {
    data_type.is_string() || data_type.is_binary()
}

/// The [short form](short_form) of every value that is too long to have one of its own.
pub(crate) const LONG: u128 = u128::MAX;

/// A short value as one number, which is quicker to compare and to hash. It is laid out as a view is.
pub(crate) fn short_form(bytes: &[u8]) -> u128 {
    let mut form = [0; 16];
    let Some(head) = form[4..].get_mut(..bytes.len()) else { return LONG };
    head.copy_from_slice(bytes);
    u128::from_le_bytes(form) | bytes.len() as u128
}

/// These give what a row holds even if it is null.
pub(crate) trait ByteRows: Array {
    fn bytes(&self, row: usize) -> &[u8];

    #[inline(always)]
    fn short_form(&self, row: usize) -> u128 {
        short_form(self.bytes(row))
    }

    #[inline(always)]
    fn short_forms(&self) -> impl Iterator<Item = u128> {
        (0..self.len()).map(|row| self.short_form(row))
    }
}

impl<T: ByteArrayType> ByteRows for GenericByteArray<T> {
    #[inline(always)]
    fn bytes(&self, row: usize) -> &[u8] {
        let offsets = self.value_offsets();
        &self.value_data()[offsets[row].as_usize()..offsets[row + 1].as_usize()]
    }

    #[inline(always)]
    fn short_form(&self, row: usize) -> u128 {
        let offsets = self.value_offsets();
        short_form_in(self.value_data(), offsets[row].as_usize(), offsets[row + 1].as_usize())
    }

    #[inline(always)]
    fn short_forms(&self) -> impl Iterator<Item = u128> {
        let (offsets, data) = (self.value_offsets(), self.value_data());
        offsets.iter().zip(&offsets[1..]).map(move |(start, end)| short_form_in(data, start.as_usize(), end.as_usize()))
    }
}

/// Reading a fixed length, and masking off the rest, needs no branch on the value's own.
#[inline(always)]
fn short_form_in(data: &[u8], start: usize, end: usize) -> u128 {
    let Some(head) = data.get(start..).and_then(<[u8]>::first_chunk) else { return short_form(&data[start..end]) };
    let (kept, added) = FORM_MASKS[(end - start).min(SHORT_BYTES_MAX + 1)];
    u128::from_le_bytes(*head) << 32 & kept | added
}

/// For each length, the bits of a short form that come from the value, and those that are then set.
const FORM_MASKS: [(u128, u128); SHORT_BYTES_MAX + 2] = {
    let (mut masks, mut len) = ([(0, LONG); SHORT_BYTES_MAX + 2], 0);
    while len <= SHORT_BYTES_MAX {
        masks[len] = (((1 << (8 * len)) - 1) << 32, len as u128);
        len += 1;
    }
    masks
};

impl<T: ByteViewType> ByteRows for GenericByteViewArray<T> {
    #[inline(always)]
    fn bytes(&self, row: usize) -> &[u8] {
        self.value(row).as_ref()
    }

    #[inline(always)]
    fn short_form(&self, row: usize) -> u128 {
        let view = self.views()[row];
        if view as u32 as usize <= SHORT_BYTES_MAX { view } else { LONG }
    }
}

impl ByteRows for FixedSizeBinaryArray {
    #[inline(always)]
    fn bytes(&self, row: usize) -> &[u8] {
        self.value(row)
    }
}

/// Which rows start with some bytes. The last eight of those tell most rows apart, and are compared as one number.
pub(crate) fn starting_with<T: ByteArrayType>(array: &GenericByteArray<T>, prefix: &[u8]) -> BooleanBuffer {
    let (offsets, data, skipped) = (array.value_offsets(), array.value_data(), prefix.len().saturating_sub(8));
    let (tail, mut word) = (&prefix[skipped..], [0; 8]);
    word[..tail.len()].copy_from_slice(tail);
    let (wanted, mask) = (u64::from_le_bytes(word), u64::MAX.unbounded_shr(64 - 8 * tail.len() as u32));
    let (starts, ends) = (&offsets[..array.len()], &offsets[1..=array.len()]);
    BooleanBuffer::collect_bool(array.len(), |row| {
        let (start, end) = (starts[row].as_usize(), ends[row].as_usize());
        let Some(word) = data.get(start + skipped..).and_then(<[u8]>::first_chunk) else {
            return data[start..end].starts_with(prefix);
        };
        let has_tail = (u64::from_le_bytes(*word) & mask == wanted) & (end - start >= prefix.len());
        if skipped == 0 { has_tail } else { has_tail && data[start..].starts_with(&prefix[..skipped]) }
    })
}

/// Evaluates an expression with a name bound to an array as its [`ByteRows`] type. Gives a `Result`.
macro_rules! with_byte_rows {
    ($array:expr, $name:ident => $body:expr) => {{
        use arrow_array::cast::AsArray;
        use arrow_schema::DataType;
        let array: &dyn arrow_array::Array = $array;
        with_byte_rows!(@arms array, $name, $body,
            DataType::Utf8 => array.as_string::<i32>(),
            DataType::LargeUtf8 => array.as_string::<i64>(),
            DataType::Utf8View => array.as_string_view(),
            DataType::Binary => array.as_binary::<i32>(),
            DataType::LargeBinary => array.as_binary::<i64>(),
            DataType::BinaryView => array.as_binary_view(),
            DataType::FixedSizeBinary(_) => array.as_fixed_size_binary())
    }};
    (@arms $array:ident, $name:ident, $body:expr, $($type:pat => $typed:expr),*) => {
        match $array.data_type() {
            $($type => {
                let $name = $typed;
                Ok($body)
            })*
            other => Err($crate::Error::unexpected(other)),
        }
    };
}
pub(crate) use with_byte_rows;

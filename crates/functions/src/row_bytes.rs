//! Values of any type as bytes that sort as the values do, in arrow's row format.

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;

use crate::arguments::values;

/// Whether values of this type come back from the row format as they went in.
pub fn has_row_bytes(data_type: &DataType) -> bool {
    let schema = Schema::new(vec![Field::new("", values(data_type).clone(), true)]);
    let is_changed = |field: &&Field| {
        matches!(field.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..) | DataType::Union(..))
    };
    RowConverter::supports_fields(&[SortField::new(data_type.clone())])
        && !schema.flattened_fields().iter().any(is_changed)
}

/// Converts one column.
#[derive(Debug)]
pub(crate) struct ValueBytes {
    converter: RowConverter,
    data_type: DataType,
}

impl ValueBytes {
    pub(crate) fn new(data_type: &DataType, descending: bool) -> Result<Self> {
        let field = SortField::new_with_options(data_type.clone(), SortOptions { descending, nulls_first: true });
        Ok(Self { converter: RowConverter::new(vec![field])?, data_type: data_type.clone() })
    }

    pub(crate) fn data_type(&self) -> &DataType {
        &self.data_type
    }

    pub(crate) fn encode(&self, column: &ArrayRef) -> Result<Rows> {
        Ok(self.converter.convert_columns(std::slice::from_ref(column))?)
    }

    /// No value has empty bytes, so those stand for a null.
    pub(crate) fn decode<'a>(&self, encoded: impl IntoIterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        let (parser, nulls) = (self.converter.parser(), self.encode(&new_null_array(&self.data_type, 1))?);
        let rows = encoded.into_iter().map(|bytes| if bytes.is_empty() { nulls.row(0) } else { parser.parse(bytes) });
        // A dictionary comes back as its values.
        Ok(cast(&self.converter.convert_rows(rows)?[0], &self.data_type)?)
    }
}

/// Appends bytes after their length, which takes one byte for every 7 bits.
#[inline]
pub(crate) fn write_piece(record: &mut Vec<u8>, piece: &[u8]) {
    let mut length = piece.len();
    while length >= 0x80 {
        record.push(length as u8 | 0x80);
        length >>= 7;
    }
    record.push(length as u8);
    record.extend_from_slice(piece);
}

/// The pieces that [`write_piece`] has appended.
pub(crate) fn pieces(mut records: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut length = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = *records.split_off_first()?;
            length |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        records.split_off(..length)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_length_come_back() {
        let (written, mut records) = ([0, 1, 127, 128, 16_383, 16_384, 0].map(|length| vec![0x80; length]), Vec::new());
        for piece in &written {
            write_piece(&mut records, piece);
        }
        assert!(pieces(&records).eq(&written));
    }
}

//! Where one of a scan's columns comes from in one file, and how its arrays are made.

use arrow_array::{ArrayRef, UInt8Array, new_null_array};
use arrow_schema::{DataType, Field};
use arrow_select::take::take;

use super::conform::conform;
use crate::{Error, ErrorKind, Result};

const NULL_BYTES_MAX: usize = 64 << 20;

pub(crate) enum ColumnSource {
    /// An index into the fields that are loaded from the file.
    Stored(usize),
    /// A Hive value, as an array of one row.
    Constant(ArrayRef),
    Missing,
    /// A field of a column that is not stored as a struct here.
    Unreachable,
}

impl ColumnSource {
    pub(crate) fn stored(&self) -> Option<usize> {
        match self {
            Self::Stored(at) => Some(*at),
            _ => None,
        }
    }

    /// The column's array, of `field`'s type. `stored` has `rows` of each field that is loaded from the file.
    pub(crate) fn array(&self, stored: &[ArrayRef], field: &Field, rows: usize) -> Result<ArrayRef> {
        let array = match self {
            Self::Stored(at) => conform(&stored[*at], field.data_type())?,
            Self::Constant(value) => take(value, &UInt8Array::from(vec![0; rows]), None)
                .map_err(|error| Error::new(ErrorKind::Schema, error))?,
            Self::Unreachable => {
                return Err(Error::new(
                    ErrorKind::Schema,
                    "its struct has another encoding in this file; select the whole column",
                ));
            }
            Self::Missing => new_null_array(field.data_type(), rows),
        };
        if !field.is_nullable() && array.null_count() > 0 {
            return Err(Error::new(
                ErrorKind::Schema,
                "it is declared not null and has nulls; give a schema in which it is nullable",
            ));
        }
        Ok(array)
    }
}

/// The most rows of a type that can be made out of nothing, as they are for a file that lacks the column.
pub(crate) fn null_rows_max(data_type: &DataType) -> usize {
    let rows = match data_type {
        DataType::RunEndEncoded(ends, _) if *ends.data_type() == DataType::Int16 => i16::MAX as usize,
        DataType::FixedSizeBinary(width) => NULL_BYTES_MAX / (*width).max(1) as usize,
        DataType::FixedSizeList(item, size) => null_rows_max(item.data_type()) / (*size).max(1) as usize,
        DataType::Struct(fields) => {
            fields.iter().map(|field| null_rows_max(field.data_type())).min().unwrap_or(usize::MAX)
        }
        DataType::Union(fields, _) => {
            fields.iter().map(|(_, field)| null_rows_max(field.data_type())).min().unwrap_or(usize::MAX)
        }
        other => NULL_BYTES_MAX / other.primitive_width().unwrap_or(16),
    };
    rows.max(1)
}

//! Opens a packed column, and checks all that unpacking relies on.

use arrow_schema::DataType;

use super::{AS_INTEGERS, AS_THEY_ARE, Column, Shape, Values};
use crate::PLAIN_BYTES_MAX;
use crate::bits::Bits;
use crate::blocks::Blocks;
use crate::error::{Error, Result, ensure};
use crate::floats::ScaledFloats;
use crate::numbers::Numbers;
use crate::strings::Strings;
use crate::wire::Reader;

impl Column {
    /// Adds the size of the column as Arrow to `plain_bytes`, and fails if that passes the limit. A few packed bytes can
    /// stand for any number of rows, so this is what bounds the memory of unpacking.
    pub(crate) fn read(
        reader: &mut Reader,
        data_type: &DataType,
        rows: usize,
        plain_bytes: &mut usize,
    ) -> Result<Self> {
        let shape = Shape::of(data_type).ok_or_else(|| Error::new("the type is not one that is packed"))?;
        ensure(rows <= PLAIN_BYTES_MAX, "a column has too many rows")?;
        let validity = match shape {
            // These two have no validity of their own.
            Shape::Null | Shape::Keys(_) => Bits::All(true),
            _ => Bits::read(reader, rows)?,
        };
        let values = if shape.is_leaf() && matches!(validity, Bits::All(false)) {
            Values::None
        } else {
            read_values(reader, data_type, shape, rows, plain_bytes)?
        };
        let column = Self { data_type: data_type.clone(), rows, validity, values };
        *plain_bytes = plain_bytes.saturating_add(column.own_plain_bytes(shape));
        ensure(*plain_bytes <= PLAIN_BYTES_MAX, "a column is too large")?;
        Ok(column)
    }

    /// Without the columns inside it.
    fn own_plain_bytes(&self, shape: Shape<'_>) -> usize {
        let bitmap_bytes = self.rows.div_ceil(8);
        let text_bytes = if let Values::Strings(strings) = &self.values { strings.text_bytes } else { 0 };
        let value_bytes = match shape {
            Shape::Null | Shape::Keys(_) | Shape::FixedSizeList(..) | Shape::Struct(_) => 0,
            Shape::Boolean => bitmap_bytes,
            Shape::Float32 => self.rows * 4,
            Shape::Float64 => self.rows * 8,
            Shape::Integer { bytes, .. } | Shape::WideDecimal { bytes } | Shape::Opaque { bytes } => {
                self.rows.saturating_mul(bytes).max(text_bytes)
            }
            Shape::Strings { row_bytes } => self.rows * row_bytes + text_bytes,
            Shape::List(_) => self.rows * if matches!(self.data_type, DataType::LargeList(_)) { 8 } else { 4 },
        };
        value_bytes.saturating_add(if matches!(self.validity, Bits::All(true)) { 0 } else { bitmap_bytes })
    }
}

fn read_values(
    reader: &mut Reader,
    data_type: &DataType,
    shape: Shape<'_>,
    rows: usize,
    plain_bytes: &mut usize,
) -> Result<Values> {
    Ok(match shape {
        Shape::Null => Values::None,
        Shape::Boolean => Values::Booleans(Bits::read(reader, rows)?),
        Shape::Integer { .. } => Values::Numbers(Numbers::read(reader, rows)?),
        Shape::Float32 | Shape::Float64 if is_stored_as_integers(reader)? => {
            Values::ScaledFloats(ScaledFloats::read(reader, rows)?)
        }
        Shape::Float32 | Shape::Float64 => Values::Numbers(Numbers::read(reader, rows)?),
        Shape::WideDecimal { .. } if is_stored_as_integers(reader)? => Values::Numbers(Numbers::read(reader, rows)?),
        Shape::WideDecimal { .. } | Shape::Opaque { .. } | Shape::Strings { .. } => {
            Values::Strings(Strings::read(reader, rows, data_type.is_string())?)
        }
        Shape::Keys(keys) => Values::Keys(Column::read(reader, keys, rows, plain_bytes)?.into()),
        Shape::List(item) => {
            let (item_rows, offsets) = (reader.count()?, Blocks::read(reader, rows + 1)?);
            Values::List { offsets, items: Column::read(reader, item.data_type(), item_rows, plain_bytes)?.into() }
        }
        Shape::FixedSizeList(item, size) => {
            let items = Column::read(reader, item.data_type(), rows.saturating_mul(size), plain_bytes)?.into();
            Values::FixedSizeList { size, items }
        }
        Shape::Struct(fields) => {
            let read_field =
                |field: &arrow_schema::FieldRef| Column::read(reader, field.data_type(), rows, plain_bytes);
            Values::Struct(fields.iter().map(read_field).collect::<Result<_>>()?)
        }
    })
}

fn is_stored_as_integers(reader: &mut Reader) -> Result<bool> {
    match reader.word()? {
        AS_THEY_ARE => Ok(false),
        AS_INTEGERS => Ok(true),
        _ => Err(Error::new("a column has an unknown encoding")),
    }
}

//! Strings and bytes of any layout: the column's own dictionary and a code for each row, or else every row's value.

mod values;

use arrow_array::ArrayRef;
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;

use self::values::Values;
use crate::blocks::Blocks;
use crate::distinct::Distinct;
use crate::error::{Error, Result, ensure};
use crate::rows::Rows;
use crate::wire::{Reader, Writer};
use crate::{Encoding, PLAIN_BYTES_MAX};

const PLAIN: u64 = 0;
const DICTIONARY: u64 = 1;
const OFFSET_BYTES: usize = 4;

/// `None` if the values would not fit the writer's room.
pub(crate) fn write(rows: &[&[u8]], writer: &mut Writer) -> Option<()> {
    let text_bytes: usize = rows.iter().map(|value| value.len()).sum();
    if text_bytes > PLAIN_BYTES_MAX {
        return None;
    }
    writer.word(text_bytes as u64);
    let plain_bytes = text_bytes + rows.len() * OFFSET_BYTES;
    let bytes_max = (plain_bytes / 5 * 4).min(writer.room_bytes());
    if let Some(distinct) = Distinct::of(rows, |value| value.len() + OFFSET_BYTES, bytes_max) {
        writer.word(DICTIONARY);
        values::write(&distinct.values, writer);
        distinct.write_codes(writer);
        return Some(());
    }
    if plain_bytes > writer.room_bytes() {
        return None;
    }
    writer.word(PLAIN);
    values::write(rows, writer);
    Some(())
}

#[derive(Debug, Clone)]
pub(crate) struct Strings {
    /// The lengths of all rows together. Unpacking never makes more.
    pub(crate) text_bytes: usize,
    values: Values,
    /// Without these, there is a value for each row.
    codes: Option<Blocks>,
}

impl Strings {
    pub(crate) fn read(reader: &mut Reader, rows: usize, is_text: bool) -> Result<Self> {
        let (text_bytes, encoding, values) = (reader.count()?, reader.word()?, Values::read(reader, is_text)?);
        let codes = match encoding {
            PLAIN => None,
            DICTIONARY => Some(Blocks::read(reader, rows)?),
            _ => return Err(Error::new("strings have an unknown encoding")),
        };
        let has_values = if codes.is_some() { values.len() > 0 || rows == 0 } else { values.len() == rows };
        ensure(has_values, "strings have the wrong number of values")?;
        Ok(Self { text_bytes, values, codes })
    }

    pub(crate) fn encoding(&self) -> Encoding {
        match &self.codes {
            None => Encoding::Plain,
            Some(_) if self.values.len() == 1 => Encoding::Constant,
            Some(_) => Encoding::Dictionary,
        }
    }

    /// The number of distinct values, and the codes that refer to them.
    pub(crate) fn dictionary(&self) -> Option<(usize, &Blocks)> {
        self.codes.as_ref().map(|codes| (self.values.len(), codes))
    }

    /// A row for each distinct value.
    pub(crate) fn without_codes(&self) -> Self {
        Self { text_bytes: self.text_bytes, values: self.values.clone(), codes: None }
    }

    /// An array of a string or binary type, in any of the three layouts.
    pub(crate) fn unpack(&self, rows: &Rows<'_>, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let is_view = matches!(data_type, DataType::Utf8View | DataType::BinaryView);
        match &self.codes {
            // Views can share one copy of each value, which is less to copy unless the rows are few.
            Some(codes) if is_view && self.values.len() <= rows.len() => {
                self.values.views_of(&codes.unpack(rows), data_type, nulls)
            }
            _ => self.pick(rows)?.into_array(data_type, nulls),
        }
    }

    /// The rows' bytes end to end, for a type of fixed width.
    pub(crate) fn unpack_bytes(&self, rows: &Rows<'_>) -> Result<Buffer> {
        Ok(self.pick(rows)?.into_bytes())
    }

    fn pick(&self, rows: &Rows<'_>) -> Result<Values> {
        match (&self.codes, rows) {
            (Some(codes), _) => self.values.gather(&codes.unpack(rows), self.text_bytes),
            (None, Rows::Range(rows)) => Ok(self.values.copy_range(rows.clone())),
            (None, Rows::Picked { first, distances }) => {
                let rows: Vec<_> = distances.iter().map(|&distance| *first as u32 + distance).collect();
                self.values.gather(&rows, self.text_bytes)
            }
        }
    }
}

//! Booleans and validity: one bit for each row, unless they are all the same.

use arrow_buffer::bit_util::get_bit;
use arrow_buffer::{BooleanBuffer, Buffer, ScalarBuffer};

use crate::error::{Error, Result, ensure};
use crate::rows::Rows;
use crate::wire::{Reader, Writer};

const ALL_UNSET: u64 = 0;
const ALL_SET: u64 = 1;
const BITMAP: u64 = 2;

#[derive(Debug, Clone)]
pub(crate) enum Bits {
    All(bool),
    Bitmap(ScalarBuffer<u8>),
}

/// `None` stands for bits that are all set.
pub(crate) fn write(bits: Option<&BooleanBuffer>, writer: &mut Writer) {
    let Some(bits) = bits else { return writer.word(ALL_SET) };
    match bits.count_set_bits() {
        set if set == bits.len() => writer.word(ALL_SET),
        0 => writer.word(ALL_UNSET),
        _ => {
            writer.word(BITMAP);
            let words = bits.bit_chunks().iter_padded().take(bits.len().div_ceil(64));
            writer.section_with(|section| section.extend(words));
        }
    }
}

impl Bits {
    pub(crate) fn read(reader: &mut Reader, rows: usize) -> Result<Self> {
        match reader.word()? {
            ALL_UNSET => Ok(Self::All(false)),
            ALL_SET => Ok(Self::All(true)),
            BITMAP => {
                let bytes = reader.section()?;
                ensure(bytes.len() >= rows.div_ceil(8), "a bitmap is too short")?;
                Ok(Self::Bitmap(bytes))
            }
            _ => Err(Error::new("bits have an unknown encoding")),
        }
    }

    /// A copy, so that the caller does not keep the packed bytes alive.
    pub(crate) fn unpack(&self, rows: &Rows<'_>) -> BooleanBuffer {
        match (self, rows) {
            (Self::All(true), _) => BooleanBuffer::new_set(rows.len()),
            (Self::All(false), _) => BooleanBuffer::new_unset(rows.len()),
            (Self::Bitmap(bytes), Rows::Range(rows)) => {
                let bytes = Buffer::from(&bytes[rows.start / 8..rows.end.div_ceil(8)]);
                BooleanBuffer::new(bytes, rows.start % 8, rows.len())
            }
            (Self::Bitmap(bytes), Rows::Picked { first, distances }) => {
                BooleanBuffer::collect_bool(distances.len(), |at| get_bit(bytes, first + distances[at] as usize))
            }
        }
    }
}

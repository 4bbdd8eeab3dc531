//! Integers, in whichever of three encodings suits them. Floats, decimals and dictionary keys end up here too.

use arrow_buffer::ScalarBuffer;
use multiversion::multiversion;

use crate::Encoding;
use crate::blocks::{self, Blocks};
use crate::distinct::Distinct;
use crate::error::{Error, Result, ensure};
use crate::int::Int;
use crate::rows::Rows;
use crate::wire::{Reader, WORD_BYTES, Writer};

const CONSTANT: u64 = 0;
const BLOCKS: u64 = 1;
const DICTIONARY: u64 = 2;

#[derive(Debug, Clone)]
pub(crate) enum Numbers {
    Constant(u64),
    Blocks(Blocks),
    /// There is at least one value.
    Dictionary {
        values: ScalarBuffer<u64>,
        codes: Blocks,
    },
}

/// `None` if the values would not fit the writer's room.
pub(crate) fn write<T: Int>(values: &[T], writer: &mut Writer) -> Option<()> {
    let first = values.first().copied().unwrap_or_default();
    if values.iter().all(|&value| value == first) {
        writer.word(CONSTANT);
        writer.word(first.to_word());
        return Some(());
    }
    // A dictionary is slower to pack and to unpack, so it has to save a quarter more.
    let blocks_bytes = blocks::estimate_bytes(values);
    if let Some(distinct) = Distinct::of(values, |_| WORD_BYTES, (blocks_bytes / 4 * 3).min(writer.room_bytes())) {
        writer.word(DICTIONARY);
        writer.section_with(|words| words.extend(distinct.values.iter().map(|value| value.to_word())));
        distinct.write_codes(writer);
        return Some(());
    }
    if blocks_bytes > writer.room_bytes() {
        return None;
    }
    writer.word(BLOCKS);
    blocks::write(values, blocks_bytes, writer);
    Some(())
}

impl Numbers {
    pub(crate) fn read(reader: &mut Reader, rows: usize) -> Result<Self> {
        match reader.word()? {
            CONSTANT => Ok(Self::Constant(reader.word()?)),
            BLOCKS => Ok(Self::Blocks(Blocks::read(reader, rows)?)),
            DICTIONARY => {
                let values = reader.section()?;
                ensure(!values.is_empty(), "a dictionary has no values")?;
                Ok(Self::Dictionary { values, codes: Blocks::read(reader, rows)? })
            }
            _ => Err(Error::new("numbers have an unknown encoding")),
        }
    }

    pub(crate) fn encoding(&self) -> Encoding {
        match self {
            Self::Constant(_) => Encoding::Constant,
            Self::Blocks(_) => Encoding::BitPacked,
            Self::Dictionary { .. } => Encoding::Dictionary,
        }
    }

    pub(crate) fn unpack<T: Int>(&self, rows: &Rows<'_>) -> Vec<T> {
        match self {
            Self::Constant(value) => vec![T::from_word(*value); rows.len()],
            Self::Blocks(blocks) => blocks.unpack(rows),
            Self::Dictionary { values, codes } => {
                let mut found = Vec::with_capacity(rows.len());
                codes.for_each(rows, |codes| look_up(values, codes, &mut found));
                found
            }
        }
    }

    /// Unpacks the rows as `i64`, and converts each.
    pub(crate) fn unpack_as<U>(&self, rows: &Rows<'_>, convert: impl Fn(i64) -> U) -> Vec<U> {
        let mut converted = Vec::with_capacity(rows.len());
        self.for_each(rows, |values| converted.extend(values.iter().map(|&value| convert(value))));
        converted
    }

    /// Calls `use_values` with all the rows, some at a time.
    pub(crate) fn for_each(&self, rows: &Rows<'_>, mut use_values: impl FnMut(&[i64])) {
        match self {
            Self::Blocks(blocks) => blocks.for_each(rows, use_values),
            Self::Constant(_) | Self::Dictionary { .. } => use_values(&self.unpack(rows)),
        }
    }
}

/// Only damaged bytes have a code past the last value. Clamping it costs less than checking it.
#[multiversion(targets("x86_64+avx2"))]
fn look_up<T: Int>(values: &[u64], codes: &[u32], found: &mut Vec<T>) {
    let Some(last) = values.len().checked_sub(1) else { return };
    found.extend(codes.iter().map(|&code| T::from_word(values[last.min(code as usize)])));
}

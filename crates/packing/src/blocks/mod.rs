//! Integers in blocks of 1,024, each of which can be unpacked alone.
//!
//! ```text
//! descriptor ─▶ │ differences from the reference, `width` bits each │ patched values │ patched rows │
//! ```
//!
//! The differences are packed in the narrowest lane that holds the width, whatever the values' own type.

mod lanes;
mod plan;
mod write;

use std::ops::Range;

use arrow_buffer::ScalarBuffer;
use multiversion::multiversion;

use self::lanes::{Lane, Scratch, packed_words};
use self::plan::PATCHES_MAX;
pub(crate) use self::write::{estimate_bytes, write};
use crate::error::{Result, ensure};
use crate::int::Int;
use crate::rows::Rows;
use crate::wire::Reader;

pub(crate) const BLOCK_ROWS: usize = 1024;
const DESCRIPTOR_WORDS: usize = 2;
/// Up to so many rows of a block are unpacked one by one. Each is a miss of the cache, so for more it is quicker to
/// unpack them all.
const SINGLES_MAX: usize = 6;

/// A patch is a word for its value and a quarter of one for its row.
fn patch_words(patches: usize) -> usize {
    patches + patches.div_ceil(4)
}

#[derive(Debug, Clone, Copy)]
struct Descriptor {
    reference: u64,
    /// Where the block starts, among the words of all blocks.
    first_word: usize,
    width: u32,
    patches: usize,
}

impl Descriptor {
    fn to_words(self) -> [u64; DESCRIPTOR_WORDS] {
        [self.reference, self.first_word as u64 | u64::from(self.width) << 32 | (self.patches as u64) << 48]
    }

    fn from_words([reference, rest]: [u64; DESCRIPTOR_WORDS]) -> Self {
        let (first_word, width, patches) = (rest as u32, (rest >> 32) as u16, (rest >> 48) as u16);
        Self { reference, first_word: first_word as usize, width: width.into(), patches: patches.into() }
    }

    fn words(&self) -> Range<usize> {
        self.first_word..self.first_word + packed_words(self.width) + patch_words(self.patches)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Blocks {
    words: ScalarBuffer<u64>,
    descriptors: ScalarBuffer<u64>,
}

impl Blocks {
    pub(crate) fn read(reader: &mut Reader, rows: usize) -> Result<Self> {
        let blocks = Self { words: reader.section()?, descriptors: reader.section()? };
        ensure(blocks.descriptors.len() == rows.div_ceil(BLOCK_ROWS) * DESCRIPTOR_WORDS, "a block is missing")?;
        for &words in blocks.descriptors() {
            let block = Descriptor::from_words(words);
            ensure(block.width <= u64::BITS && block.patches <= PATCHES_MAX, "a block has an impossible width")?;
            ensure(block.words().end <= blocks.words.len(), "a block passes the end of its section")?;
        }
        Ok(blocks)
    }

    fn descriptors(&self) -> &[[u64; DESCRIPTOR_WORDS]] {
        self.descriptors.as_chunks().0
    }

    /// Whether every value in the blocks that have these rows fits an `i32`, when its word is read as an `i64`.
    pub(crate) fn fit_32_bits(&self, rows: Range<usize>) -> bool {
        let fits = |value: i64| i32::try_from(value).is_ok();
        self.descriptors()[rows.start / BLOCK_ROWS..rows.end.div_ceil(BLOCK_ROWS)].iter().all(|&words| {
            let block = Descriptor::from_words(words);
            let (least, patched) = (block.reference as i64, &self.words[block.words()][packed_words(block.width)..]);
            block.width <= u32::BITS
                && fits(least)
                && fits(least + (1 << block.width) - 1)
                && patched[..block.patches].iter().all(|&value| fits(value as i64))
        })
    }

    pub(crate) fn unpack<T: Int>(&self, rows: &Rows<'_>) -> Vec<T> {
        let mut values = Vec::with_capacity(rows.len());
        let mut scratch = Scratch::new();
        for (block, rows) in blocks_of(rows) {
            self.append(block, &rows, &mut scratch, &mut values);
        }
        values
    }

    /// Calls `use_values` with the rows of each block in turn, while they are in the processor's nearest cache.
    pub(crate) fn for_each<T: Int>(&self, rows: &Rows<'_>, mut use_values: impl FnMut(&[T])) {
        let (mut values, mut scratch) = (Vec::with_capacity(BLOCK_ROWS), Scratch::new());
        for (block, rows) in blocks_of(rows) {
            values.clear();
            self.append(block, &rows, &mut scratch, &mut values);
            use_values(&values);
        }
    }

    /// Appends some rows, which all lie in the block with this number.
    fn append<T: Int>(&self, number: usize, rows: &Rows<'_>, scratch: &mut Scratch, values: &mut Vec<T>) {
        let block = Descriptor::from_words(self.descriptors()[number]);
        let (packed, patches) = self.words[block.words()].split_at(packed_words(block.width));
        let start = values.len();
        match block.width {
            0 => values.resize(start + rows.len(), T::from_word(block.reference)),
            1..=8 => append_lanes::<T, u8>(&block, packed, rows, scratch, values),
            9..=16 => append_lanes::<T, u16>(&block, packed, rows, scratch, values),
            17..=32 => append_lanes::<T, u32>(&block, packed, rows, scratch, values),
            _ => append_lanes::<T, u64>(&block, packed, rows, scratch, values),
        }
        let (patched_values, patched_rows) = patches.split_at(block.patches);
        let appended = &mut values[start..];
        for (&value, &row) in patched_values.iter().zip(bytemuck::cast_slice::<_, u16>(patched_rows)) {
            if let Some(position) = rows.position_of(number * BLOCK_ROWS + usize::from(row)) {
                appended[position] = T::from_word(value);
            }
        }
    }
}

/// The blocks that have some of these rows, each with those that it has.
fn blocks_of<'a>(rows: &Rows<'a>) -> impl Iterator<Item = (usize, Rows<'a>)> {
    let mut left = rows.clone();
    std::iter::from_fn(move || {
        if left.is_empty() {
            return None;
        }
        let block = left.span().start / BLOCK_ROWS;
        let end = (block + 1) * BLOCK_ROWS;
        let inside = match &mut left {
            Rows::Range(left) => {
                let inside = left.start..left.end.min(end);
                left.start = inside.end;
                Rows::Range(inside)
            }
            Rows::Picked { first, distances } => {
                let inside;
                (inside, *distances) =
                    distances.split_at(distances.partition_point(|&at| *first + (at as usize) < end));
                Rows::Picked { first: *first, distances: inside }
            }
        };
        Some((block, inside))
    })
}

fn append_lanes<T: Int, L: Lane>(
    block: &Descriptor,
    packed: &[u64],
    rows: &Rows<'_>,
    scratch: &mut Scratch,
    values: &mut Vec<T>,
) {
    let differences = scratch.lanes::<L>();
    let value_of = |difference: L| T::from_word(difference.to_word().wrapping_add(block.reference));
    match rows {
        Rows::Range(rows) => {
            lanes::unpack(block.width, packed, differences);
            append_sums(&differences[rows.start % BLOCK_ROWS..][..rows.len()], block.reference, values);
        }
        Rows::Picked { first, distances } => {
            let rows = distances.iter().map(|&distance| (first + distance as usize) % BLOCK_ROWS);
            if distances.len() <= SINGLES_MAX {
                values.extend(rows.map(|row| value_of(lanes::unpack_single(block.width, packed, row))));
            } else {
                lanes::unpack(block.width, packed, differences);
                values.extend(rows.map(|row| value_of(differences[row])));
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn append_sums<T: Int, L: Lane>(differences: &[L], reference: u64, values: &mut Vec<T>) {
    values.extend(differences.iter().map(|difference| T::from_word(difference.to_word().wrapping_add(reference))));
}

//! Packs integers into blocks.

use multiversion::multiversion;

use super::lanes::{self, Lane, Scratch, packed_words};
use super::plan::{Plan, subtract};
use super::{BLOCK_ROWS, DESCRIPTOR_WORDS, Descriptor};
use crate::int::Int;
use crate::wire::{WORD_BYTES, Writer, append_padded};

/// An estimate is made from this many blocks.
const SAMPLE_BLOCKS: usize = 4;

/// About how many bytes [`write`] would take.
pub(crate) fn estimate_bytes<T: Int>(values: &[T]) -> usize {
    let (blocks, mut scratch) = (values.len().div_ceil(BLOCK_ROWS), Scratch::new());
    let samples = blocks.min(SAMPLE_BLOCKS);
    let mut words = 0;
    for sample in 0..samples {
        let first_row = (2 * sample + 1) * blocks / (2 * samples) * BLOCK_ROWS;
        words += DESCRIPTOR_WORDS + with_block(&values[first_row..], |block| Plan::of(block, &mut scratch).words());
    }
    words * WORD_BYTES * blocks / samples.max(1)
}

/// `expected_bytes` only saves growing the output.
pub(crate) fn write<T: Int>(values: &[T], expected_bytes: usize, writer: &mut Writer) {
    let (mut descriptors, mut scratch) = (Vec::with_capacity(values.len().div_ceil(BLOCK_ROWS)), Scratch::new());
    writer.section_with(|words| {
        words.reserve(expected_bytes / WORD_BYTES * 9 / 8);
        let start = words.len();
        for rows in values.chunks(BLOCK_ROWS) {
            let first_word = words.len() - start;
            let Plan { reference, width, patches } = with_block(rows, |block| write_block(block, &mut scratch, words));
            descriptors.push(Descriptor { reference, first_word, width, patches }.to_words());
        }
    });
    writer.section(&descriptors);
}

/// Calls `use_block` with the first block of some values. A short one is filled up with its last value.
fn with_block<T: Int, R>(values: &[T], use_block: impl FnOnce(&[T; BLOCK_ROWS]) -> R) -> R {
    if let Some(block) = values.first_chunk() {
        return use_block(block);
    }
    let mut block = [values.last().copied().unwrap_or_default(); BLOCK_ROWS];
    block[..values.len()].copy_from_slice(values);
    use_block(&block)
}

fn write_block<T: Int>(values: &[T; BLOCK_ROWS], scratch: &mut Scratch, words: &mut Vec<u64>) -> Plan {
    let plan = Plan::of(values, scratch);
    match plan.width {
        0 => {}
        1..=8 => write_lanes::<u8>(subtract(values, plan.reference, scratch), plan.width, words),
        9..=16 => write_lanes::<u16>(subtract(values, plan.reference, scratch), plan.width, words),
        17..=32 => write_lanes::<u32>(subtract(values, plan.reference, scratch), plan.width, words),
        _ => write_lanes::<u64>(subtract(values, plan.reference, scratch), plan.width, words),
    }
    if plan.patches > 0 {
        let rows = outliers(values, plan);
        debug_assert_eq!(rows.len(), plan.patches);
        words.extend(rows.iter().map(|&row| values[usize::from(row)].to_word()));
        append_padded(words, &rows);
    }
    plan
}

fn write_lanes<L: Lane>(differences: &[L; BLOCK_ROWS], width: u32, words: &mut Vec<u64>) {
    let start = words.len();
    words.resize(start + packed_words(width), 0);
    lanes::pack(width, differences, &mut words[start..]);
}

/// The rows whose differences do not fit the plan's width, which is less than 64.
#[multiversion(targets("x86_64+avx2"))]
fn outliers<T: Int>(values: &[T; BLOCK_ROWS], plan: Plan) -> Vec<u16> {
    let (mut rows, high_bits) = (Vec::with_capacity(plan.patches), u64::MAX << plan.width);
    for (group, values) in values.as_chunks::<64>().0.iter().enumerate() {
        // Walking a mask costs one branch for each outlier, and none for the other rows.
        let mut mask = 0_u64;
        for (at, value) in values.iter().enumerate() {
            mask |= u64::from(value.to_word().wrapping_sub(plan.reference) & high_bits != 0) << at;
        }
        while mask != 0 {
            rows.push(group as u16 * 64 + mask.trailing_zeros() as u16);
            mask &= mask - 1;
        }
    }
    rows
}

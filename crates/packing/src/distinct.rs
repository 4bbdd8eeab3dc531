//! Finds a column's distinct values, if there are few enough of them to pay for a dictionary.
//!
//! Hashing every row is the slowest part of packing, so a small sample decides first whether it is worth trying.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::{HashMap, HashMapExt};

use crate::blocks;
use crate::int::bits_of;
use crate::wire::Writer;

/// The sample is made of stretches of neighbouring rows, so that it sees runs of one value.
const SAMPLE_STRETCHES: usize = 16;
const STRETCH_ROWS: usize = 32;

pub(crate) struct Distinct<T> {
    /// In the order in which they first appear, so common values tend to have low codes.
    pub(crate) values: Vec<T>,
    /// For each row, the place of its value.
    codes: Vec<u32>,
}

impl<T: Copy + Eq + Hash> Distinct<T> {
    /// `None` if the values and the codes would take more than `bytes_max`.
    pub(crate) fn of(rows: &[T], bytes_of: impl Fn(T) -> usize, bytes_max: usize) -> Option<Self> {
        let (expected_count, expected_bytes) = estimate(rows, &bytes_of);
        if expected_bytes + code_bytes(rows.len(), expected_count) > bytes_max {
            return None;
        }
        let mut code_of = HashMap::with_capacity(2 * expected_count);
        let (mut values, mut value_bytes, mut codes) = (Vec::new(), 0, vec![0; rows.len()]);
        for (code, &value) in codes.iter_mut().zip(rows) {
            *code = match code_of.entry(value) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    values.push(value);
                    value_bytes += bytes_of(value);
                    if value_bytes + code_bytes(rows.len(), values.len()) > bytes_max {
                        return None;
                    }
                    *new.insert(values.len() as u32 - 1)
                }
            };
        }
        Some(Self { values, codes })
    }

    pub(crate) fn write_codes(&self, writer: &mut Writer) {
        blocks::write(&self.codes, code_bytes(self.codes.len(), self.values.len()), writer);
    }
}

fn code_bytes(rows: usize, distinct: usize) -> usize {
    rows * bits_of(distinct.saturating_sub(1) as u64) as usize / 8
}

/// About how many distinct values there are, and their bytes. This is Chao's estimate, which infers how many values the
/// sample has missed from those that it has seen once and twice. It errs low, which only costs an attempt.
fn estimate<T: Copy + Eq + Hash>(rows: &[T], bytes_of: impl Fn(T) -> usize) -> (usize, usize) {
    let stride = rows.len().div_ceil(SAMPLE_STRETCHES).max(STRETCH_ROWS);
    let (mut times_seen, mut sampled) = (HashMap::<T, u32>::with_capacity(SAMPLE_STRETCHES * STRETCH_ROWS), 0);
    for stretch in rows.chunks(stride) {
        for &value in stretch.iter().take(STRETCH_ROWS) {
            *times_seen.entry(value).or_default() += 1;
            sampled += 1;
        }
    }
    let (seen, seen_so_often) = (times_seen.len(), |times| times_seen.values().filter(|&&seen| seen == times).count());
    let (once, twice) = (seen_so_often(1), seen_so_often(2));
    let missed = once * once.saturating_sub(1) / (2 * (twice + 1));
    let count = (seen + missed).min(seen * rows.len() / sampled.max(1));
    let seen_bytes: usize = times_seen.keys().map(|&value| bytes_of(value)).sum();
    (count, seen_bytes * count / seen.max(1))
}

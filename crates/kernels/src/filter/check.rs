//! What a term asks of a value, and the answers for an array that has no codes. Nulls get any answer.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Scalar};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use arrow_string::like::{ilike, like};
use foldhash::HashSet;

use super::uniform;
use crate::error::{Error, Result};
use crate::numbers::{Native, Number, natives, with_native};
use crate::strings::{ByteRows, LONG, short_form, starting_with, with_byte_rows};
use crate::vector::{self, mask_of};

/// Up to so many values are compared one after the other. More are looked up in a hash table.
pub(super) const FEW_VALUES_MAX: usize = 8;

#[derive(Debug, Clone)]
pub(super) enum Check {
    /// Whether the rank of a number, or a boolean as 0 or 1, is in one of a few ranges, none of which is empty.
    Ranges(Vec<RangeInclusive<i128>>),
    /// Whether it is one of many.
    Ranks(Arc<HashSet<i128>>),
    /// Whether bytes are one of these.
    Among(Arc<ByteSet>),
    /// Whether bytes sort before these, or if the flag is set, equal them.
    Before(Vec<u8>, bool),
    /// Whether strings that are not views start with these bytes.
    StartsWith(Vec<u8>),
    /// The pattern is of the column's own type.
    Like { pattern: ArrayRef, ignores_case: bool },
}

#[derive(Debug)]
pub(super) struct ByteSet {
    pub(super) all: HashSet<Vec<u8>>,
    /// The short forms of the values that have one.
    short: HashSet<u128>,
}

impl ByteSet {
    pub(super) fn new(all: HashSet<Vec<u8>>) -> Self {
        Self { short: all.iter().map(|bytes| short_form(bytes)).filter(|&form| form != LONG).collect(), all }
    }

    fn evaluate(&self, rows: &impl ByteRows) -> BooleanBuffer {
        if self.all.len() > FEW_VALUES_MAX {
            return BooleanBuffer::collect_bool(rows.len(), |row| match rows.short_form(row) {
                LONG => self.all.contains(rows.bytes(row)),
                form => self.short.contains(&form),
            });
        }
        let long = self.all.iter().filter(|bytes| short_form(bytes) == LONG);
        let mut masks =
            Vec::from_iter(long.map(|known| BooleanBuffer::collect_bool(rows.len(), |row| rows.bytes(row) == *known)));
        if !self.short.is_empty() {
            let forms = Vec::from_iter(rows.short_forms());
            masks.extend(self.short.iter().map(|&known| vector::equal_forms(&forms, known)));
        }
        masks.into_iter().reduce(|one, other| &one | &other).unwrap_or_else(|| uniform(false, rows.len()))
    }
}

impl Check {
    /// About the time for a row, in units of one comparison of numbers.
    pub(super) fn cost(&self) -> usize {
        match self {
            Self::Ranges(ranges) => ranges.len().max(1),
            Self::Among(_) | Self::StartsWith(_) => 6,
            Self::Ranks(_) | Self::Before(..) => 12,
            Self::Like { .. } => 48,
        }
    }

    pub(super) fn evaluate(&self, array: &ArrayRef) -> Result<BooleanBuffer> {
        match self {
            Self::Ranges(ranges) if *array.data_type() == DataType::Boolean => {
                let passes = |rank| ranges.iter().any(|range| range.contains(&rank));
                Ok(match (passes(0), passes(1)) {
                    (false, true) => array.as_boolean().values().clone(),
                    (true, false) => !array.as_boolean().values(),
                    (both, _) => uniform(both, array.len()),
                })
            }
            Self::Ranges(ranges) => {
                Ok(with_native!(Native::of_array(array)?, T => in_ranges(&natives::<T>(array), ranges)))
            }
            Self::Ranks(ranks) => Ok(with_native!(Native::of_array(array)?, T => {
                mask_of(&natives::<T>(array), |value| ranks.contains(&value.wide_rank()))
            })),
            Self::Among(set) => with_byte_rows!(array, rows => set.evaluate(rows)),
            Self::Before(limit, or_equal) => with_byte_rows!(array, rows => {
                BooleanBuffer::collect_bool(rows.len(), |row| is_before(rows.bytes(row), limit, *or_equal))
            }),
            Self::StartsWith(prefix) => match array.data_type() {
                DataType::Utf8 => Ok(starting_with(array.as_string::<i32>(), prefix)),
                DataType::LargeUtf8 => Ok(starting_with(array.as_string::<i64>(), prefix)),
                other => Err(Error::unexpected(other)),
            },
            Self::Like { pattern, ignores_case } => {
                let matches = if *ignores_case { ilike } else { like };
                Ok(matches(array, &Scalar::new(pattern))?.into_parts().0)
            }
        }
    }
}

#[inline(always)]
pub(super) fn is_before(bytes: &[u8], limit: &[u8], or_equal: bool) -> bool {
    let order = bytes.cmp(limit);
    order.is_lt() || (or_equal && order.is_eq())
}

fn in_ranges<T: Number>(values: &[T], ranges: &[RangeInclusive<i128>]) -> BooleanBuffer {
    let masks = ranges.iter().filter_map(|range| {
        // An end that is still outside the type after this shows that the whole range is.
        let least = T::Rank::try_from(T::LEAST.into().max(*range.start())).ok()?;
        let greatest = T::Rank::try_from(T::GREATEST.into().min(*range.end())).ok()?;
        Some(vector::within(values, least, greatest))
    });
    masks.reduce(|one, other| &one | &other).unwrap_or_else(|| uniform(false, values.len()))
}

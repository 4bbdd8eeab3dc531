//! One figure for each group, and the loops that take values into it.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;

use crate::error::Result;
use crate::numbers::{Native, Number, natives, with_native};
use crate::vector::{self, ByteMasks};

/// The group of each row of a step.
pub(super) enum Targets<'a> {
    /// They all have the same, so vector instructions can be used.
    One(u32),
    Each(&'a [u32]),
}

impl Targets<'_> {
    /// Adds to each group's count its rows that the mask has, of the step's `len`.
    pub(super) fn count(&self, mask: Option<&BooleanBuffer>, len: usize, counts: &mut [u64]) {
        match self {
            Self::One(group) => counts[*group as usize] += mask.map_or(len, BooleanBuffer::count_set_bits) as u64,
            Self::Each(groups) if mask.is_none() => {
                // Reading eight groups before any count is written lets the processor work on them side by side.
                let (eights, rest) = groups.as_chunks::<8>();
                for &eight in eights {
                    for group in eight {
                        counts[group as usize] += 1;
                    }
                }
                scatter(rest, rest, None, counts, |count, _, _| *count += 1);
            }
            Self::Each(groups) => scatter(groups, groups, mask, counts, |count, _, _| *count += 1),
        }
    }
}

/// For each value that the mask has, calls `update` with its group's state, its group and the value.
#[inline(always)]
fn scatter<T: Copy, S>(
    values: &[T],
    groups: &[u32],
    mask: Option<&BooleanBuffer>,
    states: &mut [S],
    mut update: impl FnMut(&mut S, u32, T),
) {
    let Some(mask) = mask else {
        for (&value, &group) in values.iter().zip(groups) {
            update(&mut states[group as usize], group, value);
        }
        return;
    };
    for ((values, groups), mut word) in values.chunks(64).zip(groups.chunks(64)).zip(mask.bit_chunks().iter_padded()) {
        while word != 0 {
            let at = word.trailing_zeros() as usize;
            update(&mut states[groups[at] as usize], groups[at], values[at]);
            word &= word - 1;
        }
    }
}

/// A group's sum is that of its two parts.
#[derive(Default)]
pub(super) struct IntegerSums {
    narrow: Vec<i64>,
    /// What did not fit 64 bits. This is only as long as it has had to be.
    wide: Vec<i128>,
    /// Only wide decimals can pass 128 bits.
    has_overflowed: bool,
}

impl IntegerSums {
    fn add_each<T: Number>(&mut self, values: &[T], groups: &[u32], mask: Option<&BooleanBuffer>) {
        let mut narrow = std::mem::take(&mut self.narrow);
        scatter(values, groups, mask, &mut narrow, |sum, group, value| {
            match i64::try_from(value.wide_rank()).ok().and_then(|value| sum.checked_add(value)) {
                Some(total) => *sum = total,
                None => self.add_wide(group as usize, value.wide_rank().checked_add(std::mem::take(sum).into())),
            }
        });
        self.narrow = narrow;
    }

    /// `None` stands for an amount that passes 128 bits.
    #[cold]
    fn add_wide(&mut self, group: usize, amount: Option<i128>) {
        self.wide.resize(self.wide.len().max(group + 1), 0);
        match amount.and_then(|amount| self.wide[group].checked_add(amount)) {
            Some(sum) => self.wide[group] = sum,
            None => self.has_overflowed = true,
        }
    }

    /// Each group's sum, after which it starts anew. `None` if one passes 128 bits.
    pub(super) fn take(&mut self) -> Option<Vec<i128>> {
        let Self { narrow, wide, has_overflowed } = std::mem::take(self);
        let mut sums = Vec::from_iter(narrow.into_iter().map(i128::from));
        for (sum, wide) in sums.iter_mut().zip(wide) {
            *sum = sum.checked_add(wide)?;
        }
        (!has_overflowed).then_some(sums)
    }
}

pub(super) enum States {
    /// A count needs nothing beside the numbers of rows.
    None,
    IntegerSums(IntegerSums),
    FloatSums(Vec<f64>),
    /// Ranks.
    Least(Vec<i128>),
    Greatest(Vec<i128>),
}

impl States {
    pub(super) fn grow(&mut self, groups: usize) {
        match self {
            Self::None => {}
            Self::IntegerSums(sums) => sums.narrow.resize(groups, 0),
            Self::FloatSums(sums) => sums.resize(groups, 0.0),
            Self::Least(ranks) => ranks.resize(groups, i128::MAX),
            Self::Greatest(ranks) => ranks.resize(groups, i128::MIN),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::FloatSums(sums) => sums.capacity() * size_of::<f64>(),
            Self::IntegerSums(sums) => {
                sums.narrow.capacity() * size_of::<i64>() + sums.wide.capacity() * size_of::<i128>()
            }
            Self::Least(ranks) | Self::Greatest(ranks) => ranks.capacity() * size_of::<i128>(),
        }
    }

    /// Takes in the values that the mask has. None of those is null.
    pub(super) fn update(
        &mut self,
        array: &ArrayRef,
        targets: &Targets<'_>,
        mask: Option<&BooleanBuffer>,
        byte_masks: &mut ByteMasks,
    ) -> Result<()> {
        with_native!(Native::of_array(array)?, T => match targets {
            Targets::One(group) => self.update_one(&natives::<T>(array), *group, mask, byte_masks),
            Targets::Each(groups) => self.update_each(&natives::<T>(array), groups, mask),
        });
        Ok(())
    }

    fn update_one<T: Number>(
        &mut self,
        values: &[T],
        group: u32,
        mask: Option<&BooleanBuffer>,
        byte_masks: &mut ByteMasks,
    ) {
        let at = group as usize;
        match self {
            Self::None => {}
            Self::IntegerSums(_) if size_of::<T>() > 8 => self.update_each(values, &vec![group; values.len()], mask),
            Self::IntegerSums(_) => self.add_integer(at, Some(vector::integer_sum(values, byte_masks.of(mask)))),
            Self::FloatSums(sums) => sums[at] += vector::float_sum(values, mask),
            Self::Least(ranks) => ranks[at] = ranks[at].min(vector::extremes(values, byte_masks.of(mask)).0.into()),
            Self::Greatest(ranks) => ranks[at] = ranks[at].max(vector::extremes(values, byte_masks.of(mask)).1.into()),
        }
    }

    fn update_each<T: Number>(&mut self, values: &[T], groups: &[u32], mask: Option<&BooleanBuffer>) {
        // Where most rows are wanted, giving the others a value that changes nothing is quicker than passing them over.
        if let Some(mask) = mask.filter(|mask| mask.count_set_bits() > mask.len() / 2) {
            let filler = match self {
                Self::Least(_) => T::of_rank(T::GREATEST),
                Self::Greatest(_) => T::of_rank(T::LEAST),
                _ => T::default(),
            };
            return self.update_each(&vector::filled(values, mask, filler), groups, None);
        }
        match self {
            Self::None => {}
            Self::IntegerSums(sums) => sums.add_each(values, groups, mask),
            Self::FloatSums(sums) => scatter(values, groups, mask, sums, |sum, _, value| *sum += value.to_f64()),
            // A new extreme is rare, so a branch costs less than a store.
            Self::Least(ranks) => scatter(values, groups, mask, ranks, |least, _, value| {
                if value.wide_rank() < *least {
                    *least = value.wide_rank();
                }
            }),
            Self::Greatest(ranks) => scatter(values, groups, mask, ranks, |greatest, _, value| {
                if value.wide_rank() > *greatest {
                    *greatest = value.wide_rank();
                }
            }),
        }
    }

    /// Adds to a sum. `None` stands for an amount that passes 128 bits.
    pub(super) fn add_integer(&mut self, group: usize, amount: Option<i128>) {
        match self {
            Self::IntegerSums(sums) => sums.add_wide(group, amount),
            Self::FloatSums(sums) => sums[group] += amount.map_or(f64::NAN, |amount| amount as f64),
            _ => {}
        }
    }

    /// Takes in one value for each of the rows that the mask has, of the step's `len`.
    pub(super) fn update_with<T: Number>(
        &mut self,
        value: T,
        targets: &Targets<'_>,
        mask: Option<&BooleanBuffer>,
        len: usize,
    ) {
        let is_sum = matches!(self, Self::IntegerSums(_) | Self::FloatSums(_));
        if is_sum && value.wide_rank() == 0 {
            return;
        }
        match targets {
            Targets::One(group) => {
                self.add_copies(value, *group, mask.map_or(len, BooleanBuffer::count_set_bits) as u64)
            }
            Targets::Each(groups) => self.update_each(&vec![value; len], groups, mask),
        }
    }

    /// Takes in so many rows of one group that all have the same value.
    pub(super) fn add_copies<T: Number>(&mut self, value: T, group: u32, rows: u64) {
        match self {
            _ if rows == 0 => {}
            Self::IntegerSums(_) => self.add_integer(group as usize, value.wide_rank().checked_mul(rows.into())),
            Self::FloatSums(sums) => sums[group as usize] += value.to_f64() * rows as f64,
            _ => self.update_each(&[value], &[group], None),
        }
    }
}

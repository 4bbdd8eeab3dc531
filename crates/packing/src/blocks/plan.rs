//! Chooses a block's reference and width.
//!
//! The plain choice is the least value, and the width of the greatest difference from it. Values that do not fit a
//! narrower width can be stored whole beside the block, as patches. The plan is whichever takes the fewest bytes.

use multiversion::multiversion;

use super::lanes::{Lane, Scratch, packed_words};
use super::{BLOCK_ROWS, patch_words};
use crate::int::{Int, bits_of};

/// Patches are slow to unpack, so a block has no more than this.
pub(super) const PATCHES_MAX: usize = BLOCK_ROWS / 8;
/// So many values are looked at to tell whether the least one is an outlier.
const SAMPLES: usize = 8;
/// The search for low outliers is made if it may save this many bits.
const LOW_OUTLIER_BITS_MIN: u32 = 4;

#[derive(Debug, Clone, Copy)]
pub(super) struct Plan {
    pub(super) reference: u64,
    pub(super) width: u32,
    pub(super) patches: usize,
}

impl Plan {
    pub(super) fn of<T: Int>(values: &[T; BLOCK_ROWS], scratch: &mut Scratch) -> Self {
        let (min, max) = extremes(values);
        let whole = Self { reference: min.to_word(), width: distance_bits(min, max), patches: 0 };
        let plan = whole.patched(values, scratch);
        let Some(reference) = reference_above_low_outliers(values, min, plan.width) else { return plan };
        // The difference of a value below the reference wraps round to a huge one, and so becomes a patch.
        let other = Self { reference: reference.to_word(), width: u64::BITS, patches: 0 }.patched(values, scratch);
        if other.words() < plan.words() { other } else { plan }
    }

    pub(super) fn words(&self) -> usize {
        packed_words(self.width) + patch_words(self.patches)
    }

    /// The best plan with this one's reference. All differences fit this one's width.
    fn patched<T: Int>(self, values: &[T; BLOCK_ROWS], scratch: &mut Scratch) -> Self {
        match self.width {
            0 => self,
            1..=16 => self.narrowed::<u16>(subtract(values, self.reference, scratch)),
            17..=32 => self.narrowed::<u32>(subtract(values, self.reference, scratch)),
            _ => self.narrowed::<u64>(subtract(values, self.reference, scratch)),
        }
    }

    /// Tries each width that some difference has, from the widest down.
    fn narrowed<L: Lane>(self, differences: &[L; BLOCK_ROWS]) -> Self {
        let (mut best, mut width) = (self, self.width);
        while width > 0 {
            let (patches, bits_of_others) = split_at_width(differences, width - 1);
            if patches > PATCHES_MAX {
                break;
            }
            width = bits_of(bits_of_others);
            let plan = Self { width, patches, ..self };
            if plan.words() < best.words() {
                best = plan;
            }
        }
        best
    }
}

fn distance_bits<T: Int>(low: T, high: T) -> u32 {
    bits_of(high.to_word().wrapping_sub(low.to_word()))
}

#[multiversion(targets("x86_64+avx2"))]
fn extremes<T: Int>(values: &[T; BLOCK_ROWS]) -> (T, T) {
    let (mut min, mut max) = (values[0], values[0]);
    for &value in values {
        min = min.min(value);
        max = max.max(value);
    }
    (min, max)
}

/// The low bits of each value's difference from the reference.
pub(super) fn subtract<'a, T: Int, L: Lane>(
    values: &[T; BLOCK_ROWS],
    reference: u64,
    scratch: &'a mut Scratch,
) -> &'a [L; BLOCK_ROWS] {
    let differences = scratch.lanes();
    subtract_into(values, reference, differences);
    differences
}

#[multiversion(targets("x86_64+avx2"))]
fn subtract_into<T: Int, L: Lane>(values: &[T; BLOCK_ROWS], reference: u64, differences: &mut [L; BLOCK_ROWS]) {
    for (difference, value) in differences.iter_mut().zip(values) {
        *difference = L::from_word(value.to_word().wrapping_sub(reference));
    }
}

/// How many differences do not fit a width, and all the bits that are set in the others. `L` can count a block.
#[multiversion(targets("x86_64+avx2"))]
fn split_at_width<L: Lane>(differences: &[L; BLOCK_ROWS], width: u32) -> (usize, u64) {
    let high_bits = L::from_word(u64::MAX << width);
    let (mut fitting, mut bits) = (L::zero(), L::zero());
    for &difference in differences {
        let fits = difference & high_bits == L::zero();
        fitting = fitting + L::from_word(u64::from(fits));
        bits = bits | if fits { difference } else { L::zero() };
    }
    (BLOCK_ROWS - fitting.to_word() as usize, bits.to_word())
}

/// The least value that is near the bulk of the block, if `min` is far below that, as a zero among times is.
fn reference_above_low_outliers<T: Int>(values: &[T; BLOCK_ROWS], min: T, width: u32) -> Option<T> {
    let mut samples: [T; SAMPLES] = std::array::from_fn(|at| values[at * (BLOCK_ROWS - 1) / (SAMPLES - 1)]);
    samples.sort_unstable();
    // The first and the last may be outliers themselves.
    let (low, high) = (samples[1], samples[SAMPLES - 2]);
    let spread_bits = distance_bits(low, high);
    if spread_bits + LOW_OUTLIER_BITS_MIN > width.min(distance_bits(min, low)) {
        return None;
    }
    // This is between `min` and `low`, by the test above.
    let floor = T::from_word(low.to_word().wrapping_sub(4 << spread_bits));
    Some(least_from(values, floor, low))
}

/// The least value that is at least `floor`. `known` is one such value.
#[multiversion(targets("x86_64+avx2"))]
fn least_from<T: Int>(values: &[T; BLOCK_ROWS], floor: T, known: T) -> T {
    let mut least = known;
    for &value in values {
        least = least.min(if value >= floor { value } else { known });
    }
    least
}

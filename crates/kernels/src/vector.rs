//! The loops that use vector instructions.
//!
//! Each is plain Rust in [`portable`], written so that the compiler vectorises it. `multiversion` compiles it again for
//! AVX2 and AVX-512, and picks between them at run time.

use arrow_buffer::BooleanBuffer;
use multiversion::multiversion;

use crate::numbers::Number;

macro_rules! dispatched {
    ($(fn $name:ident$(<$type:ident>)?($($argument:ident: $argument_type:ty),*) -> $result:ty;)*) => {$(
        #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        pub(crate) fn $name$(<$type: Number>)?($($argument: $argument_type),*) -> $result {
            portable::$name($($argument),*)
        }
    )*};
}

dispatched! {
    fn within<T>(values: &[T], least: T::Rank, greatest: T::Rank) -> BooleanBuffer;
    fn among_first_64(codes: &[u32], last_code: u32, passes: u64) -> BooleanBuffer;
    fn equal_forms(forms: &[u128], wanted: u128) -> BooleanBuffer;
    fn filled<T>(values: &[T], mask: &BooleanBuffer, filler: T) -> Vec<T>;
    fn integer_sum<T>(values: &[T], mask: Option<&[i8]>) -> i128;
    fn float_sum<T>(values: &[T], mask: Option<&BooleanBuffer>) -> f64;
    fn extremes<T>(values: &[T], mask: Option<&[i8]>) -> (T::Rank, T::Rank);
}

/// The masks of one step, with a byte of 0 or -1 for each row. A loop over bytes is two to four times as fast as one over bits, and
/// most of a step's aggregates share one mask.
#[derive(Default)]
pub(crate) struct ByteMasks(Vec<(BooleanBuffer, Vec<[i8; 8]>)>);

static BYTES_OF_BITS: [[i8; 8]; 256] = {
    let (mut table, mut at) = ([[0; 8]; 256], 0);
    while at < 256 * 8 {
        let (bits, bit) = (at / 8, at % 8);
        table[bits][bit] = -((bits >> bit & 1) as i8);
        at += 1;
    }
    table
};

impl ByteMasks {
    pub(crate) fn of(&mut self, mask: Option<&BooleanBuffer>) -> Option<&[i8]> {
        let mask = mask?;
        let at = self.0.iter().position(|(known, _)| known.ptr_eq(mask)).unwrap_or(self.0.len());
        if at == self.0.len() {
            let mut bytes = Vec::with_capacity(mask.len() / 8 + 8);
            for word in mask.bit_chunks().iter_padded() {
                bytes.extend(word.to_le_bytes().map(|bits| BYTES_OF_BITS[usize::from(bits)]));
            }
            self.0.push((mask.clone(), bytes));
        }
        Some(&self.0[at].1.as_flattened()[..mask.len()])
    }
}

/// Appends the place of each set bit, plus `shift`.
pub fn append_set_rows(mask: &BooleanBuffer, shift: u32, rows: &mut Vec<u32>) {
    let mut len = rows.len();
    // Writing eight rows at a time, wanted or not, leaves few branches to be mispredicted.
    rows.resize(len + mask.count_set_bits() + 8, 0);
    for (at, mut word) in mask.bit_chunks().iter_padded().enumerate() {
        let (first, end) = (shift + at as u32 * 64, len + word.count_ones() as usize);
        while word != 0 {
            for row in &mut rows[len..len + 8] {
                *row = first + word.trailing_zeros();
                word &= word.wrapping_sub(1);
            }
            len += 8;
        }
        len = end;
    }
    rows.truncate(len);
}

/// A bit for each value.
#[inline(always)]
pub(crate) fn mask_of<T: Copy>(values: &[T], passes: impl Fn(T) -> bool) -> BooleanBuffer {
    #[inline(always)]
    fn word_of<T: Copy>(values: &[T], passes: &impl Fn(T) -> bool) -> u64 {
        let mut word = 0;
        for (at, &value) in values.iter().enumerate() {
            word |= u64::from(passes(value)) << at;
        }
        word
    }
    let (whole, rest) = values.as_chunks::<64>();
    let mut words = Vec::with_capacity(whole.len() + 1);
    for values in whole {
        words.push(word_of(values, &passes));
    }
    words.push(word_of(rest, &passes));
    BooleanBuffer::new(words.into(), 0, values.len())
}

mod portable {
    use super::*;

    /// Which values have a rank from `least` to `greatest`.
    #[inline(always)]
    pub(super) fn within<T: Number>(values: &[T], least: T::Rank, greatest: T::Rank) -> BooleanBuffer {
        mask_of(values, |value| (least <= value.rank()) & (value.rank() <= greatest))
    }

    /// Which codes have their bit set in `passes`.
    #[inline(always)]
    pub(super) fn among_first_64(codes: &[u32], last_code: u32, passes: u64) -> BooleanBuffer {
        mask_of(codes, |code| passes.wrapping_shr(code.min(last_code)) & 1 == 1)
    }

    /// Which short forms of strings are this one.
    #[inline(always)]
    pub(super) fn equal_forms(forms: &[u128], wanted: u128) -> BooleanBuffer {
        mask_of(forms, |form| (form as u64 ^ wanted as u64) | ((form >> 64) as u64 ^ (wanted >> 64) as u64) == 0)
    }

    /// Calls `use_value` with each value, and its byte of the mask.
    #[inline(always)]
    fn for_each<T: Copy>(values: &[T], mask: Option<&[i8]>, mut use_value: impl FnMut(T, i8)) {
        let Some(mask) = mask else {
            for &value in values {
                use_value(value, -1);
            }
            return;
        };
        for (&value, &keep) in values.iter().zip(mask) {
            use_value(value, keep);
        }
    }

    /// The values, with `filler` in place of those that the mask lacks.
    #[inline(always)]
    pub(super) fn filled<T: Number>(values: &[T], mask: &BooleanBuffer, filler: T) -> Vec<T> {
        let mut filled = Vec::with_capacity(values.len());
        for (values, word) in values.chunks(64).zip(mask.bit_chunks().iter_padded()) {
            filled
                .extend(values.iter().enumerate().map(|(at, &value)| if word >> at & 1 == 1 { value } else { filler }));
        }
        filled
    }

    /// For under two thousand million integers, of at most 64 bits. Their halves are added apart, so nothing overflows.
    #[inline(always)]
    pub(super) fn integer_sum<T: Number>(values: &[T], mask: Option<&[i8]>) -> i128 {
        let (mut high, mut low) = (0_i64, 0_i64);
        for_each(values, mask, |value, keep| {
            if size_of::<T>() <= 4 {
                low = low.wrapping_add(value.wide_rank() as i64 & i64::from(keep));
            } else {
                high = high.wrapping_add(value.high_half() & i64::from(keep));
                low = low.wrapping_add(i64::from(value.wide_rank() as u32) & i64::from(keep));
            }
        });
        (i128::from(high) << 32) + i128::from(low)
    }

    /// The order of the additions is fixed, so every processor gives the same sum.
    #[inline(always)]
    pub(super) fn float_sum<T: Number>(values: &[T], mask: Option<&BooleanBuffer>) -> f64 {
        const LANES: usize = 16;
        let chunks = mask.map(BooleanBuffer::bit_chunks);
        let mut words = chunks.as_ref().map(|chunks| chunks.iter_padded());
        let mut sums = [0.0; LANES];
        for values in values.chunks(64) {
            let mut word = words.as_mut().and_then(Iterator::next).unwrap_or(u64::MAX);
            let (whole, rest) = values.as_chunks::<LANES>();
            for values in whole {
                for lane in 0..LANES {
                    sums[lane] += if word >> lane & 1 == 1 { values[lane].to_f64() } else { 0.0 };
                }
                word >>= LANES;
            }
            for (lane, value) in rest.iter().enumerate() {
                sums[0] += if word >> lane & 1 == 1 { value.to_f64() } else { 0.0 };
            }
        }
        sums.iter().fold(0.0, |total, sum| total + sum)
    }

    /// The least and the greatest rank. With no values they are the wrong way round.
    #[inline(always)]
    pub(super) fn extremes<T: Number>(values: &[T], mask: Option<&[i8]>) -> (T::Rank, T::Rank) {
        let first = mask.map_or(Some(0), |mask| mask.iter().position(|&keep| keep < 0));
        let Some(&first) = first.and_then(|row| values.get(row)) else { return (T::GREATEST, T::LEAST) };
        let (mut least, mut greatest) = (first.rank(), first.rank());
        for_each(values, mask, |value, keep| {
            let rank = if keep < 0 { value.rank() } else { first.rank() };
            (least, greatest) = (least.min(rank), greatest.max(rank));
        });
        (least, greatest)
    }
}

#[cfg(test)]
mod tests {
    use rand::distr::StandardUniform;
    use rand::prelude::*;

    use super::*;

    /// Compares the dispatched kernels with the portable ones, and those with the plainest loops.
    fn check<T: Number<Rank: std::fmt::Debug>>(rng: &mut StdRng, is_integer: bool)
    where
        StandardUniform: Distribution<T::Rank>,
    {
        for len in (0..200).chain([8191, 8192]) {
            let mut rank = || if rng.random_bool(0.1) { [T::LEAST, T::GREATEST][len % 2] } else { rng.random() };
            let (values, ends) = (Vec::from_iter((0..len).map(|_| T::of_rank(rank()))), (rank(), rank()));
            let passes = within(&values, ends.0, ends.1);
            assert_eq!(passes, portable::within(&values, ends.0, ends.1));
            assert!(passes.iter().eq(values.iter().map(|value| (ends.0..=ends.1).contains(&value.rank()))));

            let some = BooleanBuffer::collect_bool(len + 3, |_| rng.random_bool(0.5)).slice(3, len);
            for mask in [None, Some(&some)] {
                let wanted = (0..len).filter(|&row| mask.is_none_or(|mask| mask.value(row)));
                let ranks = wanted.map(|row| values[row].rank());
                let kept = (0..len).map(|row| if some.value(row) { values[row] } else { T::default() });
                assert!(filled(&values, &some, T::default()).into_iter().map(T::rank).eq(kept.map(T::rank)));
                let plain = (ranks.clone().min().unwrap_or(T::GREATEST), ranks.clone().max().unwrap_or(T::LEAST));
                let mut byte_masks = ByteMasks::default();
                let bytes = byte_masks.of(mask);
                assert_eq!([extremes(&values, bytes), portable::extremes(&values, bytes)], [plain; 2]);
                let sums = [float_sum(&values, mask), portable::float_sum(&values, mask)];
                assert!(sums[0] == sums[1] || sums.iter().all(|sum| sum.is_nan()));
                if is_integer {
                    let plain: i128 = ranks.map(Into::into).sum();
                    assert_eq!([integer_sum(&values, bytes), portable::integer_sum(&values, bytes)], [plain; 2]);
                }
            }
        }
    }

    #[test]
    fn vector_and_portable_kernels_agree() {
        let rng = &mut StdRng::seed_from_u64(1);
        for check in [check::<i8>, check::<i16>, check::<i32>, check::<i64>, check::<u8>, check::<u32>, check::<u64>] {
            check(rng, true);
        }
        for check in [check::<f32>, check::<f64>, check::<i128>] {
            check(rng, false);
        }
        let (codes, passes) = (Vec::from_iter((0..1000).map(|_| rng.random_range(0..70))), rng.random());
        assert_eq!(among_first_64(&codes, 63, passes), portable::among_first_64(&codes, 63, passes));
    }

    #[test]
    fn set_rows_are_appended_in_order() {
        let rng = &mut StdRng::seed_from_u64(1);
        for share in [0.0, 0.02, 0.5, 0.98, 1.0] {
            let (mask, mut rows) =
                (BooleanBuffer::collect_bool(1005, |_| rng.random_bool(share)).slice(5, 1000), vec![7]);
            append_set_rows(&mask, 10, &mut rows);
            assert!(rows.into_iter().eq([7].into_iter().chain(mask.set_indices_u32().map(|row| row + 10))));
        }
    }
}

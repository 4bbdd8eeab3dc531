//! The integer types, as generic code sees them.

use std::borrow::Cow;
use std::hash::Hash;

use arrow_buffer::{ArrowNativeType, NullBuffer};
use bytemuck::Pod;

pub(crate) trait Int: ArrowNativeType + Pod + Ord + Hash {
    /// Signed types are sign-extended, so the wrapping difference of two words is the distance between their values.
    fn to_word(self) -> u64;

    /// Keeps the low bits.
    fn from_word(word: u64) -> Self;
}

macro_rules! impl_int {
    ($($type:ty),*) => {$(
        impl Int for $type {
            #[inline(always)]
            fn to_word(self) -> u64 {
                self as u64
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                word as Self
            }
        }
    )*};
}

impl_int!(i8, i16, i32, i64, u8, u16, u32, u64);

/// How many bits a number needs.
pub(crate) fn bits_of(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// Gives each null the value before it, so that what lay under it costs nothing. Leading nulls get the first value.
pub(crate) fn fill_nulls<'a, T: Copy>(values: Cow<'a, [T]>, nulls: Option<&NullBuffer>) -> Cow<'a, [T]> {
    let Some(nulls) = nulls else { return values };
    let Some(first_valid) = nulls.valid_indices().next() else { return values };
    let mut values = values.into_owned();
    for row in (!nulls.inner()).set_indices() {
        values[row] = values[if row < first_valid { first_valid } else { row - 1 }];
    }
    values.into()
}

//! Floats that are short decimals, such as 12.34, as integers that are scaled by a power of ten.
//!
//! A value is scaled only if unpacking is seen to give its very bits back. All others are exceptions, which are stored
//! whole: NaNs, infinities, -0.0 and long fractions. Unpacking is one IEEE division, so every machine gets the same bits.

use arrow_buffer::{ArrowNativeType, ScalarBuffer};
use bytemuck::Pod;
use multiversion::multiversion;

use crate::error::{Result, ensure};
use crate::numbers::{self, Numbers};
use crate::rows::Rows;
use crate::wire::{Reader, Writer};

const DIGITS_MAX: u32 = 18;
const SAMPLES: usize = 64;
/// An exception is a 32-bit row and a word.
const EXCEPTION_BITS: usize = 96;
/// Scaled values stay below this in size. Adding [`ROUNDER`] to one then leaves it, rounded, in the low bits.
const SCALED_MAX: u64 = 1 << 51;
/// Unlike a cast, this conversion has vector instructions on every processor.
const ROUNDER: f64 = (3 * SCALED_MAX) as f64;

pub(crate) trait Float: ArrowNativeType + Pod {
    fn to_f64(self) -> f64;
    fn from_f64(value: f64) -> Self;
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! impl_float {
    ($($type:ty),*) => {$(
        impl Float for $type {
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                Self::from_bits(word as _)
            }
        }
    )*};
}

impl_float!(f32, f64);

/// This is exact up to [`DIGITS_MAX`].
fn power_of_ten(digits: u32) -> f64 {
    10_u64.pow(digits) as f64
}

#[inline(always)]
fn scale<F: Float>(value: F, factor: f64) -> i64 {
    (value.to_f64() * factor + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

#[inline(always)]
fn unscale<F: Float>(scaled: i64, factor: f64) -> F {
    F::from_f64((f64::from_bits((scaled as u64).wrapping_add(ROUNDER.to_bits())) - ROUNDER) / factor)
}

#[inline(always)]
fn comes_back<F: Float>(value: F, factor: f64) -> bool {
    let scaled = scale(value, factor);
    (scaled.unsigned_abs() < SCALED_MAX) & (unscale::<F>(scaled, factor).to_word() == value.to_word())
}

/// The digits after the point that make a sample smallest. `None` if over a quarter of it would be exceptions.
pub(crate) fn choose_digits<F: Float>(values: &[F]) -> Option<u32> {
    // An odd stride does not fall in step with data that repeats in powers of two.
    let sample: Vec<F> = values.iter().copied().step_by((values.len() / SAMPLES) | 1).collect();
    let exceptions = |digits| sample.iter().filter(|&&value| !comes_back(value, power_of_ten(digits))).count();
    // Each digit costs every row ten thirds of a bit.
    let bits = |&digits: &u32| exceptions(digits) * EXCEPTION_BITS + sample.len() * digits as usize * 10 / 3;
    (0..=DIGITS_MAX).min_by_key(bits).filter(|&digits| exceptions(digits) <= sample.len() / 4)
}

/// `None` if the values would not fit the writer's room.
pub(crate) fn write<F: Float>(values: &[F], digits: u32, writer: &mut Writer) -> Option<()> {
    let (mut scaled, exception_rows) = scale_all(values, power_of_ten(digits));
    let exceptions: Vec<u64> = exception_rows.iter().map(|&row| values[row as usize].to_word()).collect();
    // An exception takes the number before it, or else the first one, so that it does not widen its block.
    let leading = (0..).zip(&exception_rows).take_while(|(at, row)| at == *row).count();
    let first = scaled.get(leading).copied().unwrap_or(0);
    for &row in &exception_rows {
        scaled[row as usize] = if row == 0 { first } else { scaled[row as usize - 1] };
    }
    writer.word(digits.into());
    writer.section(&exception_rows);
    writer.section(&exceptions);
    numbers::write(&scaled, writer)
}

/// The scaled values, and the rows at which they are wrong.
#[multiversion(targets("x86_64+avx2"))]
fn scale_all<F: Float>(values: &[F], factor: f64) -> (Vec<i64>, Vec<u32>) {
    let (mut scaled, mut exception_rows) = (Vec::with_capacity(values.len()), Vec::new());
    for (group, values) in values.chunks(64).enumerate() {
        scaled.extend(values.iter().map(|&value| scale(value, factor)));
        let mut mask = 0_u64;
        for (at, &value) in values.iter().enumerate() {
            mask |= u64::from(!comes_back(value, factor)) << at;
        }
        while mask != 0 {
            exception_rows.push(group as u32 * 64 + mask.trailing_zeros());
            mask &= mask - 1;
        }
    }
    (scaled, exception_rows)
}

#[derive(Debug, Clone)]
pub(crate) struct ScaledFloats {
    factor: f64,
    /// In order.
    exception_rows: ScalarBuffer<u32>,
    exceptions: ScalarBuffer<u64>,
    scaled: Numbers,
}

impl ScaledFloats {
    pub(crate) fn read(reader: &mut Reader, rows: usize) -> Result<Self> {
        let digits = reader.word()?;
        ensure(digits <= DIGITS_MAX.into(), "floats have too many digits")?;
        let (exception_rows, exceptions) = (reader.section::<u32>()?, reader.section()?);
        ensure(exception_rows.len() == exceptions.len() && exception_rows.is_sorted(), "exceptions are out of order")?;
        let scaled = Numbers::read(reader, rows)?;
        Ok(Self { factor: power_of_ten(digits as u32), exception_rows, exceptions, scaled })
    }

    pub(crate) fn unpack<F: Float>(&self, rows: &Rows<'_>) -> Vec<F> {
        let mut values = Vec::with_capacity(rows.len());
        self.scaled.for_each(rows, |scaled| unscale_all(scaled, self.factor, &mut values));
        let place_of = |row: usize| self.exception_rows.partition_point(|&exception| (exception as usize) < row);
        for at in place_of(rows.span().start)..place_of(rows.span().end) {
            if let Some(position) = rows.position_of(self.exception_rows[at] as usize) {
                values[position] = F::from_word(self.exceptions[at]);
            }
        }
        values
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn unscale_all<F: Float>(scaled: &[i64], factor: f64, values: &mut Vec<F>) {
    values.extend(scaled.iter().map(|&scaled| unscale::<F>(scaled, factor)));
}

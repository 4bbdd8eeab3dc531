//! The types of a text file's columns are guesses, which must not cost any value its digits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, TimeUnit};

/// The first text that would lose digits as a `to`: `007`, a long id among floats, or nanoseconds among microseconds.
pub(super) fn first_misfit<'a>(column: &'a ArrayRef, to: &DataType) -> Option<&'a str> {
    let mut texts = column.as_string_opt::<i32>()?.iter().flatten();
    match to {
        _ if to.is_integer() => texts.find(|text| has_leading_zero(text)),
        _ if to.is_floating() => texts.find(|text| has_leading_zero(text) || is_rounded_integer(text)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => texts.find(|text| has_nanoseconds(text)),
        _ => None,
    }
}

/// Spaces round a number or a date are no part of it.
pub(super) fn trimmed(column: &ArrayRef) -> ArrayRef {
    match column.as_string_opt::<i32>().filter(|texts| texts.value_data().contains(&b' ')) {
        Some(texts) => {
            let trim = |text: Option<_>| text.map(str::trim).filter(|text| !text.is_empty());
            Arc::new(StringArray::from_iter(texts.iter().map(trim)))
        }
        None => Arc::clone(column),
    }
}

/// Whether every point in a column has three digits after it, as in `1.200`.
pub(super) fn may_have_thousands(column: &ArrayRef) -> bool {
    let mut fractions = column.as_string::<i32>().iter().flatten().filter_map(|text| text.split_once('.'));
    fractions.all(|(whole, fraction)| fraction.len() == 3 && whole.trim_start_matches('-') != "0")
}

fn has_leading_zero(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn is_rounded_integer(text: &str) -> bool {
    const EXACT_DIGITS_MAX: usize = 15;
    let digits = text.trim_start_matches(['-', '+']);
    digits.len() > EXACT_DIGITS_MAX
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && digits.parse::<f64>().is_ok_and(|float| format!("{float:.0}") != digits)
}

fn has_nanoseconds(text: &str) -> bool {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

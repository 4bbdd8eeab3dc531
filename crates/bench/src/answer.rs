//! A query's result as text, so that readers in other processes and languages can be compared.

use std::fmt;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::{Deserialize, Serialize};

/// Sums of floats depend on the order of their terms.
const TOLERANCE: f64 = 1e-9;
/// Engines cut a quotient of decimals at different places, but none before this one.
const QUOTIENT_PLACES_MIN: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answer(Vec<Vec<String>>);

impl Answer {
    pub(crate) fn of(batches: &[RecordBatch]) -> Result<Self> {
        let (mut rows, options) = (Vec::new(), FormatOptions::new().with_null("NULL"));
        for batch in batches {
            let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            for row in 0..batch.num_rows() {
                rows.push(columns.iter().map(|column| column.value(row).try_to_string()).collect::<Result<_, _>>()?);
            }
        }
        Ok(Self(rows))
    }

    pub(crate) fn count(count: usize) -> Self {
        Self(vec![vec![count.to_string()]])
    }

    pub(crate) fn of_row(cells: impl Into<Vec<String>>) -> Self {
        Self(vec![cells.into()])
    }

    pub(crate) fn rows(&self) -> usize {
        self.0.len()
    }

    /// `None` if both have the same rows, in any order.
    pub(crate) fn difference_from(&self, other: &Self) -> Option<String> {
        if self.rows() != other.rows() {
            return Some(format!("{self} against {other}"));
        }
        let sorted = |answer: &Self| {
            let mut rows = answer.0.clone();
            rows.sort();
            rows
        };
        let mut pairs = sorted(self).into_iter().zip(sorted(other));
        let (one, other) = pairs.find(|(one, other)| !same_row(one, other))?;
        Some(format!("{one:?} against {other:?}"))
    }
}

fn same_row(one: &[String], other: &[String]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same_value(one, other))
}

fn same_value(one: &str, other: &str) -> bool {
    let float = |text: &str| text.parse::<f64>().ok().filter(|_| text.contains(['.', 'e']));
    let (Some(one_number), Some(other_number)) = (float(one), float(other)) else { return one == other };
    let gap = (one_number - other_number).abs();
    let (fewer, more) = (places(one).min(places(other)), places(one).max(places(other)));
    let is_cut_short = (QUOTIENT_PLACES_MIN..more).contains(&fewer) && gap < 0.1_f64.powi(fewer as i32);
    one == other || gap <= one_number.abs() * TOLERANCE || is_cut_short
}

/// The digits after the point, or none for a number with an exponent.
fn places(number: &str) -> usize {
    number.split_once('.').filter(|_| !number.contains('e')).map_or(0, |(_, digits)| digits.len())
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows starting {:?}", self.0.len(), &self.0[..self.0.len().min(3)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_order_and_rounding_may_differ() {
        let answer = |rows: &[&str]| Answer(rows.iter().map(|row| row.split(' ').map(Into::into).collect()).collect());
        let agree = |one, other| answer(one).difference_from(&answer(other)).is_none();
        assert!(agree(&["a 0.30000000000000004", "b 1"], &["b 1", "a 0.3"]));
        assert!(!agree(&["1000000000000001"], &["1000000000000000"]));
        assert!(agree(&["25.522005"], &["25.522005853257337"]));
        assert!(!agree(&["25.522004"], &["25.522005853257337"]));
        assert!(!agree(&["0.1234"], &["0.1235"]));
        assert!(!agree(&["0.31"], &["0.3"]));
        assert!(!agree(&["a", "a"], &["a"]));
        assert!(!agree(&["a b"], &["a"]));
    }
}

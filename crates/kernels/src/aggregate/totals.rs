//! What is known of some rows without reading them.

use arrow_array::{Array, ArrayRef};

use crate::column::Values;
use crate::numbers::{Native, natives, with_native};
use crate::vector;

/// The figures of some rows, all of which pass the filter.
#[derive(Debug, Clone)]
pub struct Totals {
    /// How many rows they are.
    pub rows: u64,
    /// Each with its position.
    pub columns: Vec<(usize, ColumnTotals)>,
}

/// The figures of one column in those rows. Any that the aggregates do not need may be left out.
#[derive(Debug, Clone)]
pub struct ColumnTotals {
    /// The rows that are not null.
    pub count: u64,
    /// Their sum.
    pub sum: Option<Sum>,
    /// The very least value, as an array of one row in the column's type.
    pub min: Option<ArrayRef>,
    /// The very greatest.
    pub max: Option<ArrayRef>,
}

/// The sum of some numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sum {
    /// Of integers, or of decimals as they are stored.
    Integer(i128),
    /// The bits of an `f64`.
    Float(u64),
}

impl Sum {
    /// The sum of the values that are not null. `None` for a type that has none, and if it passes 128 bits.
    pub fn of(array: &ArrayRef) -> Option<Self> {
        if !crate::column::value_type(array.data_type()).is_numeric() {
            return None;
        }
        let array = Values::of(array.clone()).ok()?.flatten().ok()?;
        let (native, valid) = (Native::of(array.data_type())?, array.nulls().map(|nulls| nulls.inner()));
        if native == Native::I128 {
            let values = natives::<i128>(&array);
            let mut values = values.iter().enumerate().filter(|(row, _)| array.is_valid(*row));
            return values.try_fold(0, |sum, (_, value)| value.checked_add(sum)).map(Self::Integer);
        }
        i32::try_from(array.len()).ok()?;
        Some(with_native!(native, T => if native.is_float() {
            Self::Float(vector::float_sum(&natives::<T>(&array), valid).to_bits())
        } else {
            Self::Integer(vector::integer_sum(&natives::<T>(&array), vector::ByteMasks::default().of(valid)))
        }))
    }

    /// `None` if it passes 128 bits, or the two are not of a kind.
    pub fn plus(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => one.checked_add(other).map(Self::Integer),
            (Self::Float(one), Self::Float(other)) => {
                Some(Self::Float((f64::from_bits(one) + f64::from_bits(other)).to_bits()))
            }
            _ => None,
        }
    }
}

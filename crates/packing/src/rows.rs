//! Which rows of an array are wanted.

use std::ops::Range;

use arrow_array::{Array, ArrayRef, UInt32Array, make_array};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::take;

/// Some rows, in their order.
#[derive(Debug, Clone)]
pub enum Rows<'a> {
    /// Neighbouring rows.
    Range(Range<usize>),
    /// The rows that lie so far after a first one. The distances ascend, and none is there twice.
    Picked {
        /// The row that the distances count from.
        first: usize,
        /// One for each wanted row.
        distances: &'a [u32],
    },
}

impl Rows<'_> {
    /// How many rows these are.
    pub fn len(&self) -> usize {
        match self {
            Self::Range(rows) => rows.len(),
            Self::Picked { distances, .. } => distances.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// From the first of the rows to the last.
    pub fn span(&self) -> Range<usize> {
        match self {
            Self::Range(rows) => rows.clone(),
            Self::Picked { first, distances } => {
                let start = first + distances.first().map_or(0, |&distance| distance as usize);
                start..distances.last().map_or(start, |&distance| first + distance as usize + 1)
            }
        }
    }

    /// The same rows, in an array that has `by` more before them.
    #[must_use]
    pub fn shifted(&self, by: usize) -> Self {
        match self {
            Self::Range(rows) => Self::Range(rows.start + by..rows.end + by),
            Self::Picked { first, distances } => Self::Picked { first: first + by, distances },
        }
    }

    /// These rows of a plain array, which they must lie inside. Neighbouring ones are not copied.
    pub fn of_array(&self, array: &dyn Array) -> Result<ArrayRef, ArrowError> {
        let (array, distances) = match self {
            Self::Range(rows) => return Ok(array.slice(rows.start, rows.len())),
            Self::Picked { first, distances } => (array.slice(*first, array.len() - first), distances),
        };
        let data = array.to_data();
        if !has_values_of_no_width(&data) {
            return take(&array, &UInt32Array::from(distances.to_vec()), None);
        }
        let mut picked = MutableArrayData::new(vec![&data], false, distances.len());
        for &row in *distances {
            picked.try_extend(0, row as usize, row as usize + 1)?;
        }
        Ok(make_array(picked.freeze()))
    }

    /// Where a row is among these, if it is one of them.
    pub(crate) fn position_of(&self, row: usize) -> Option<usize> {
        match self {
            Self::Range(rows) => rows.contains(&row).then(|| row - rows.start),
            Self::Picked { first, distances } => {
                distances.binary_search(&u32::try_from(row.checked_sub(*first)?).ok()?).ok()
            }
        }
    }

    /// Whether these are in order, and inside an array of `len` rows.
    pub(crate) fn fit(&self, len: usize) -> bool {
        let are_in_order = match self {
            Self::Range(rows) => rows.start <= rows.end,
            // Not stopping at the first fault lets this be vectorised.
            Self::Picked { distances, .. } => {
                distances.windows(2).fold(true, |holds, pair| holds & (pair[0] < pair[1]))
            }
        };
        are_in_order && self.span().end <= len
    }
}

/// arrow's `take` loses the number of such values.
fn has_values_of_no_width(data: &ArrayData) -> bool {
    matches!(data.data_type(), DataType::FixedSizeBinary(0) | DataType::FixedSizeList(_, 0))
        || data.child_data().iter().any(has_values_of_no_width)
}

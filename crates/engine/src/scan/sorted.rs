//! Checks a declared sort order as batches go by, within each and between those of all partitions.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ord::cmp;
use arrow_ord::ord::make_comparator;
use arrow_schema::{ArrowError, SortOptions};
use ringscan_buffer_pool::sync::Mutex;

use crate::memory::detach_row;
use crate::zones::RowAddress;
use crate::{Error, ErrorKind, Result};

/// A morsel's number in the plan, and where it starts, since the parts of a split morsel share a number.
pub(super) type Turn = (usize, RowAddress);

pub(super) struct SortCheck {
    /// Positions among the scan's columns.
    keys: Vec<(usize, SortOptions)>,
    /// The keys of the first and the last row so far of each morsel.
    ends: Mutex<BTreeMap<Turn, [Vec<ArrayRef>; 2]>>,
}

impl SortCheck {
    pub(super) fn new(keys: Vec<(usize, SortOptions)>) -> Self {
        Self { keys, ends: Mutex::default() }
    }

    /// A morsel's batches come in order, and none is empty.
    pub(super) fn check(&self, turn: Turn, batch: &RecordBatch) -> Result<()> {
        let error = |message: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Unsorted, message).in_column(batch.schema_ref().field(self.keys[0].0).name())
        };
        match self.follows(turn, batch) {
            Ok(true) => Ok(()),
            Ok(false) => Err(error(
                &"the rows are not in the declared order (--sorted-by), which must hold through all files in the order of their paths",
            )),
            Err(cause) => Err(error(&format_args!("its order cannot be checked: {cause}"))),
        }
    }

    fn follows(&self, turn: Turn, batch: &RecordBatch) -> Result<bool, ArrowError> {
        let (keys, pairs): (Vec<_>, _) =
            (self.keys.iter().map(|(at, _)| batch.column(*at).clone()).collect(), batch.num_rows() - 1);
        let from = |start| keys.iter().map(|key| key.slice(start, pairs)).collect::<Vec<_>>();
        let mut holds = self.in_order(&from(0), &from(1))?;
        let [mut first, last] = [0, pairs].map(|row| keys.iter().map(|key| detach_row(key, row)).collect::<Vec<_>>());

        let mut ends = self.ends.lock();
        if let Some((_, [_, before])) = ends.range(..=turn).next_back() {
            holds &= self.in_order(before, &first)?;
        }
        if let Some((_, [after, _])) = ends.range((Excluded(turn), Unbounded)).next() {
            holds &= self.in_order(&last, after)?;
        }
        if let Some([earlier, _]) = ends.remove(&turn) {
            first = earlier;
        }
        ends.insert(turn, [first, last]);
        Ok(holds)
    }

    /// Whether no row of `left` sorts after the same row of `right`.
    fn in_order(&self, left: &[ArrayRef], right: &[ArrayRef]) -> Result<bool, ArrowError> {
        if let ([left], [right]) = (left, right)
            && left.data_type().is_primitive()
            && left.null_count() + right.null_count() == 0
        {
            return Ok(!if self.keys[0].1.descending { cmp::lt(left, right) } else { cmp::gt(left, right) }?.has_true());
        }
        let comparators =
            left.iter().zip(right).zip(&self.keys).map(|((left, right), key)| make_comparator(left, right, key.1));
        let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
        let order = |row| comparators.iter().map(|compare| compare(row, row)).find(|order| order.is_ne());
        Ok((0..left[0].len()).all(|row| order(row) != Some(Ordering::Greater)))
    }
}

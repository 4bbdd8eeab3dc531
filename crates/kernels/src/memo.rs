//! What has been worked out for each value of the dictionary that was last seen.

use std::sync::Arc;

use arrow_array::ArrayRef;

use crate::column::Coded;
use crate::error::Result;

/// A table is made once a dictionary has had one row for every so many of its values. A stream may bring a large new
/// dictionary with each small batch, and a table for each of those would take quadratic time.
const VALUES_PER_ROW_MAX: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Memo<T> {
    /// Holding it keeps its addresses from being used for another.
    dictionary: Option<ArrayRef>,
    rows: usize,
    table: Option<T>,
}

impl<T> Memo<T> {
    /// The table for these rows' dictionary, which `make` makes if need be. `None` while that would not pay.
    pub(crate) fn table(&mut self, coded: &Coded, make: impl FnOnce() -> Result<T>) -> Result<Option<&mut T>> {
        let is_known = |known: &ArrayRef| {
            Arc::ptr_eq(known, &coded.dictionary) || known.to_data().ptr_eq(&coded.dictionary.to_data())
        };
        if !self.dictionary.as_ref().is_some_and(is_known) {
            (self.rows, self.table) = (0, None);
        }
        self.dictionary = Some(Arc::clone(&coded.dictionary));
        self.rows = self.rows.saturating_add(coded.codes.len());
        if self.table.is_none() && coded.dictionary.len() <= self.rows.saturating_mul(VALUES_PER_ROW_MAX) {
            self.table = Some(make()?);
        }
        Ok(self.table.as_mut())
    }

    pub(crate) fn held_table(&self) -> Option<&T> {
        self.table.as_ref()
    }
}

//! A declared sort order.

use arrow_schema::{Schema, SortOptions};

use crate::types::unknown;
use crate::{Error, Result};

/// One column of a [sort order](crate::Table::with_sort_order). Nulls sort as the greatest values, as in SQL,
/// unless [`with_nulls_first`](Self::with_nulls_first) says otherwise.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct SortKey {
    column: String,
    options: SortOptions,
}

impl SortKey {
    /// Least first.
    pub fn ascending(column: impl Into<String>) -> Self {
        Self { column: column.into(), options: SortOptions { descending: false, nulls_first: false } }
    }

    /// Greatest first.
    pub fn descending(column: impl Into<String>) -> Self {
        Self { column: column.into(), options: SortOptions { descending: true, nulls_first: true } }
    }

    /// Whether nulls come before all values, or after them.
    pub fn with_nulls_first(self, nulls_first: bool) -> Self {
        Self { options: SortOptions { nulls_first, ..self.options }, ..self }
    }

    pub(super) fn resolve(&self, schema: &Schema) -> Result<(usize, SortOptions)> {
        let missing = || {
            Error::invalid(format_args!(
                "in the declared order (--sorted-by), {}",
                unknown("column", &self.column, schema.fields())
            ))
        };
        let found = schema.fields().find(&self.column);
        Ok((found.ok_or_else(missing)?.0, self.options))
    }
}

//! A few thousand rows, which all kernels see before any goes on to the next.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use ringscan_packing::Rows;

use crate::column::{Columns, Shape, Values};
use crate::error::Result;

/// A step of so many rows keeps its columns in the processor's second cache, and its set-up costs little beside them.
pub const STEP_ROWS: usize = 8 << 10;

/// Some rows of some columns. Each column is unpacked when it is first wanted.
pub struct Step<'a> {
    columns: &'a dyn Columns,
    rows: Rows<'a>,
    unpacked: Vec<(usize, Values)>,
    /// The columns that have been unpacked into 32 bits.
    narrow: Vec<(usize, ArrayRef)>,
}

impl<'a> Step<'a> {
    /// The rows must lie inside the columns.
    pub fn new(columns: &'a dyn Columns, rows: Rows<'a>) -> Self {
        Self { columns, rows, unpacked: Vec::new(), narrow: Vec::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn has_unpacked(&self, column: usize) -> bool {
        self.find(column).is_some() || self.narrow.iter().any(|(known, _)| *known == column)
    }

    fn find(&self, column: usize) -> Option<&Values> {
        self.unpacked.iter().rfind(|(known, _)| *known == column).map(|(_, values)| values)
    }

    pub(crate) fn values(&mut self, column: usize) -> Result<Values> {
        if let Some(values) = self.find(column) {
            return Ok(values.clone());
        }
        let values = self.columns.values(column, &self.rows)?;
        self.unpacked.push((column, values.clone()));
        Ok(values)
    }

    /// A column's values with no codes.
    pub(crate) fn flat(&mut self, column: usize) -> Result<ArrayRef> {
        if let Some(Values(Shape::Flat(array))) = self.find(column) {
            return Ok(array.clone());
        }
        let array = Values::of(self.columns.array(column, &self.rows)?)?.flatten()?;
        debug_assert_eq!(array.len(), self.len());
        self.unpacked.push((column, Values(Shape::Flat(array.clone()))));
        Ok(array)
    }

    /// A column's ranks in 32 bits, if they can be had so for less work than its values.
    pub(crate) fn narrow(&mut self, column: usize) -> Option<ArrayRef> {
        if let Some((_, array)) = self.narrow.iter().find(|(known, _)| *known == column) {
            return Some(Arc::clone(array));
        }
        if self.find(column).is_some() {
            return None;
        }
        let array: ArrayRef = Arc::new(self.columns.narrow(column, &self.rows)?);
        self.narrow.push((column, Arc::clone(&array)));
        Some(array)
    }

    /// Runs `work` on only the rows at these positions in the step, which ascend.
    pub(crate) fn narrowed<T>(&self, positions: &[u32], work: impl FnOnce(&mut Step<'_>) -> T) -> T {
        match &self.rows {
            Rows::Range(rows) => {
                work(&mut Step::new(self.columns, Rows::Picked { first: rows.start, distances: positions }))
            }
            Rows::Picked { first, distances } => {
                let distances: Vec<_> = positions.iter().map(|&at| distances[at as usize]).collect();
                work(&mut Step::new(self.columns, Rows::Picked { first: *first, distances: &distances }))
            }
        }
    }
}

//! The engine's zones, as DataFusion's pruning reads them. A column's name is its position in the scan.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use ringscan::internal::{ColumnZones, ZoneTable};

pub(super) struct Statistics<'a>(pub(super) &'a ZoneTable);

impl Statistics<'_> {
    fn of(&self, column: &Column) -> Option<&ColumnZones> {
        self.0.columns.iter().find(|zones| column.name.parse() == Ok(zones.column))
    }
}

impl PruningStatistics for Statistics<'_> {
    fn num_containers(&self) -> usize {
        self.0.morsels
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.of(column)?.min))
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.of(column)?.max))
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.of(column)?.nulls.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_value(ColumnZones::ROWS, self.0.morsels)))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

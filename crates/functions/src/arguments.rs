//! What the functions ask of their arguments.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::logical_expr::function::AccumulatorArgs;

/// The type, or that of its values if it is a dictionary.
pub fn values(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// How many of a unit make a second.
pub fn ticks(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// The value of an argument that has to be the same for all rows. `what` names it in the error.
pub(crate) fn constant(args: &AccumulatorArgs<'_>, at: usize, what: &str) -> Result<ScalarValue> {
    let no_columns = RecordBatch::new_empty(Arc::new(Schema::empty()));
    match args.exprs.get(at).map(|expr| expr.evaluate(&no_columns)) {
        Some(Ok(ColumnarValue::Scalar(value))) if !value.is_null() => Ok(value),
        _ => plan_err!("{what} must be a constant, and not null"),
    }
}

pub(crate) fn constant_text(args: &AccumulatorArgs<'_>, at: usize, what: &str) -> Result<String> {
    match constant(args, at, what)?.try_as_str().flatten() {
        Some(text) => Ok(text.into()),
        None => plan_err!("{what} must be text"),
    }
}

pub(crate) fn refuse_distinct(args: &AccumulatorArgs<'_>, name: &str) -> Result<()> {
    if args.is_distinct { plan_err!("{name} takes no DISTINCT; use SELECT DISTINCT in a subquery") } else { Ok(()) }
}

/// The rows that pass an aggregate's `FILTER`, and have no null in any of `columns`.
pub(crate) fn rows_with_values(rows: usize, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> BooleanBuffer {
    let mut kept = filter.map_or_else(|| BooleanBuffer::new_set(rows), |filter| filter.values().clone());
    let nulls = columns.iter().filter_map(|column| column.logical_nulls());
    for valid in nulls.chain(filter.and_then(Array::logical_nulls)) {
        kept = &kept & valid.inner();
    }
    kept
}

/// The number of rows in a call's arguments.
pub(crate) fn row_count(columns: &[ArrayRef]) -> usize {
    columns.first().map_or(0, Array::len)
}

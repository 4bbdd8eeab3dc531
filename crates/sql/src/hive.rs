//! Which files a query's filters leave, by the values in the names of their folders.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;

use crate::adapt::adapt;
use crate::guards;

/// `values` has a row for each file. A filter that needs another column, or fails, rules nothing out.
pub(crate) fn wanted_files(
    values: &RecordBatch,
    table: &Schema,
    filters: &[Expr],
    state: &dyn Session,
) -> Option<Vec<bool>> {
    let columns = values.schema_ref().fields().iter().zip(values.columns()).filter_map(|(field, column)| {
        Some((field.name(), adapt(column, table.field_with_name(field.name()).ok()?.data_type()).ok()?, true))
    });
    let values = RecordBatch::try_from_iter_with_nullable(columns).ok()?;
    let schema = DFSchema::try_from(values.schema()).ok()?;
    let passes = |filter: &Expr| {
        let filter = state.create_physical_expr(unnormalize_col(filter.clone()), &schema).ok()?;
        let passes = guards::evaluate(&filter, &values).ok()?;
        Some(passes.as_boolean_opt()?.iter().map(|passes| passes == Some(true)).collect::<Vec<_>>())
    };
    let both = |one: Vec<bool>, other| one.into_iter().zip(other).map(|(one, other)| one && other).collect();
    filters.iter().filter(|filter| !filter.is_volatile()).filter_map(passes).reduce(both)
}

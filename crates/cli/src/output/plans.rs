//! The result of `EXPLAIN`, whose lines would not fit a cell.

use std::io::Write;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::array_value_to_string;
use ringscan_sql::datafusion::logical_expr::LogicalPlan;

use crate::escape::printable;

pub(super) fn is_plan(schema: &Schema) -> bool {
    schema.fields() == LogicalPlan::explain_schema().fields()
}

pub(super) fn write_plans(out: &mut impl Write, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
    for batch in batches {
        let batch = batch?;
        for row in 0..batch.num_rows() {
            let [title, plan] = [0, 1].map(|column| array_value_to_string(batch.column(column), row));
            writeln!(out, "{}", printable(&title?, false))?;
            plan?.lines().try_for_each(|line| writeln!(out, "  {}", printable(line, false)))?;
        }
    }
    Ok(())
}

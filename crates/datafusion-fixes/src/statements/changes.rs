//! Keeps `DELETE` and `UPDATE` to the rows that they name.
//!
//! DataFusion changes a table while it makes the physical plan. It goes by the filters that it finds in the optimised
//! plan, and overlooks all else: with a subquery, a limit or a filter that is always false, it would change every row.

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, WriteOp, lit};

/// The rows that this node would delete or update.
fn changed_rows(node: &LogicalPlan) -> Option<&LogicalPlan> {
    match node {
        LogicalPlan::Dml(dml) if !matches!(dml.op, WriteOp::Insert(_)) => Some(&dml.input),
        _ => None,
    }
}

pub(crate) fn check_explained(plan: &LogicalPlan) -> Result<()> {
    if matches!(plan, LogicalPlan::Explain(explain) if changed_rows(&explain.plan).is_some()) {
        return plan_err!("explaining this statement would carry it out; explain a SELECT with the same filter");
    }
    Ok(())
}

/// What to run in the place of `plan`, if that deletes or updates.
pub(crate) fn checked(plan: &LogicalPlan, state: &SessionState) -> Result<Option<LogicalPlan>> {
    let is_filtered = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Dml(dml) if matches!(dml.op, WriteOp::Delete | WriteOp::Update)))
    };
    if !plan.exists(is_filtered)? {
        return Ok(None);
    }
    let checked = state.optimize(plan)?.transform_down(|node| match changed_rows(&node) {
        Some(LogicalPlan::EmptyRelation(_)) => {
            LogicalPlanBuilder::empty(true).project([lit(0u64).alias("count")])?.build().map(Transformed::yes)
        }
        Some(rows) if rows.exists(|step| Ok(is_overlooked(step)))? => {
            plan_err!("DELETE and UPDATE take only a filter on the table's own columns: no subquery, join or limit")
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(Some(checked?.data))
}

fn is_overlooked(step: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, SubqueryAlias, TableScan};
    !matches!(step, Filter(_) | Projection(_) | SubqueryAlias(_) | TableScan(_))
}

//! Keeps on the coordinator the steps that `datafusion-proto` would change on their way to a worker.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion_distributed::{DesiredTaskCountEvent, DesiredTaskCountEventResponse};

/// What a window function loses: `FILTER`, `IGNORE NULLS`, and its having been turned round to share a sort.
/// The fields are private, and show only in `Debug`.
const LOST_FROM_WINDOWS: [&str; 3] = ["filter: Some(", "ignore_nulls: true", "is_reversed: true"];

/// One task for such a step and for all above it, which joins their stages to the coordinator's.
pub(crate) fn task_count(event: DesiredTaskCountEvent<'_>) -> Option<Result<DesiredTaskCountEventResponse>> {
    let is_pinned = event.plan.exists(|node| is_changed_by_travel(node.as_ref()));
    is_pinned.map(|is_pinned| is_pinned.then(|| DesiredTaskCountEventResponse::maximum(1))).transpose()
}

fn is_changed_by_travel(node: &dyn ExecutionPlan) -> Result<bool> {
    let windows = (node.downcast_ref().map(BoundedWindowAggExec::window_expr))
        .or_else(|| node.downcast_ref().map(WindowAggExec::window_expr))
        .map_or_else(String::new, |windows| format!("{windows:?}"));
    let groups = node.downcast_ref().map(AggregateExec::group_expr);
    let search = node.apply_expressions(&mut |expr| {
        Ok(if expr.exists(|part| Ok(is_half_float(part)))? {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    Ok(search? == TreeNodeRecursion::Stop
        || LOST_FROM_WINDOWS.iter().any(|field| windows.contains(field))
        // `GROUPING SETS (())` arrives with no sets.
        || groups.is_some_and(|groups| groups.has_grouping_set() && groups.expr().is_empty())
        // A series that is only counted arrives with its column.
        || node.is::<LazyMemoryExec>() && node.schema().fields().is_empty())
}

/// It arrives as a `Float32`.
fn is_half_float(expr: &Arc<dyn PhysicalExpr>) -> bool {
    expr.downcast_ref::<Literal>().is_some_and(|literal| match literal.value().data_type() {
        DataType::Dictionary(_, values) => *values == DataType::Float16,
        other => other == DataType::Float16,
    })
}

//! Keeps DataFusion from trusting what it knew of a column before nulls were added to it.
//!
//! After an outer join or a `ROLLUP` it would still take the column for a constant, for another's equal or for sorted,
//! and it puts the first nulls of a running `max` at the end. It would then drop a sort, or close groups too early.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::core::{version, with_metadata};
use datafusion::logical_expr::{ScalarUDF, SetMonotonicity};
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::Plan;

/// Only below a node that asks about order. Elsewhere a projection would just have its rows spread over partitions.
pub(super) fn hide(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let hidden = plan.transform_down(|node| {
        let asks = node.is::<SortExec>()
            || node.is::<AggregateExec>()
            || node.required_input_ordering().iter().any(Option::is_some);
        if !asks {
            return Ok(Transformed::no(node));
        }
        let hidden = node.map_children(|input| hide_all(input, config))?;
        Ok(Transformed { tnr: TreeNodeRecursion::Jump, ..hidden })
    });
    Ok(hidden?.data)
}

fn hide_all(plan: Plan, config: &ConfigOptions) -> Result<Transformed<Plan>> {
    let call = |function: Arc<ScalarUDF>, arguments, field| {
        let name = function.name().to_owned();
        Arc::new(ScalarFunctionExpr::new(&name, function, arguments, field, Arc::new(config.clone())))
    };
    plan.transform_up(|node| {
        let misjudged = misjudged_columns(&node);
        if misjudged.is_empty() {
            return Ok(Transformed::no(node));
        }
        let schema = node.schema();
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            let mut column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), at));
            if misjudged.contains(&at) {
                // This gives its first argument at no cost, and a call with no arguments never counts as constant.
                // The position keeps it apart from its equals.
                let unknown = call(version(), Vec::new(), Field::new("version", DataType::Utf8, true).into());
                column = call(with_metadata(), vec![column, unknown, lit(at as u64)], Arc::clone(field));
            }
            (column, field.name().clone())
        });
        Ok(Transformed::yes(Arc::new(ProjectionExec::try_new(Vec::from_iter(columns), Arc::clone(&node))?)))
    })
}

fn misjudged_columns(node: &Plan) -> Vec<usize> {
    let schema = node.schema();
    let columns = (0..schema.fields().len()).filter(|&at| schema.field(at).is_nullable());
    let windows = (node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr))
        .or_else(|| node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr));
    if let Some(windows) = windows {
        let first = schema.fields().len() - windows.len();
        columns.filter(|at| at.checked_sub(first).is_some_and(|at| is_monotonic(&*windows[at]))).collect()
    } else if let Some(groups) = node.downcast_ref::<AggregateExec>().map(AggregateExec::group_expr) {
        columns.filter(|&at| groups.has_grouping_set() && at < groups.expr().len()).collect()
    } else if is_outer_join(node) {
        let column = |at| Arc::new(Column::new(schema.field(at).name(), at)) as _;
        columns.filter(|&at| node.equivalence_properties().is_expr_constant(&column(at)).is_some()).collect()
    } else {
        Vec::new()
    }
}

fn is_monotonic(window: &dyn WindowExpr) -> bool {
    let aggregate = (window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr))
        .or_else(|| window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    aggregate.is_some_and(|it| it.set_monotonicity() != SetMonotonicity::NotMonotonic)
}

fn is_outer_join(node: &Plan) -> bool {
    let kind = (node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type));
    matches!(kind, Some(JoinType::Left | JoinType::Right | JoinType::Full))
}

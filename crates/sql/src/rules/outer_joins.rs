//! Keeps DataFusion from taking a column for a constant after an outer join has added nulls to it.
//!
//! It would drop a sort by that column, or group by it as if its rows were in order.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::core::{version, with_metadata};
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;

pub(super) fn hide_constants(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let call = |function: Arc<ScalarUDF>, arguments, field| {
        let name = function.name().to_owned();
        Arc::new(ScalarFunctionExpr::new(&name, function, arguments, field, Arc::new(config.clone())))
    };
    let hidden = plan.transform_up(|node| {
        if !adds_nulls(&node) || node.equivalence_properties().constants().is_empty() {
            return Ok(Transformed::no(node));
        }
        let schema = node.schema();
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            let mut column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), at));
            if field.is_nullable() && node.equivalence_properties().is_expr_constant(&column).is_some() {
                // This gives its first argument at no cost, and a call with no arguments never counts as constant.
                let unknown = call(version(), Vec::new(), Field::new("version", DataType::Utf8, true).into());
                column = call(with_metadata(), vec![column, unknown], Arc::clone(field));
            }
            (column, field.name().clone())
        });
        Ok(Transformed::yes(Arc::new(ProjectionExec::try_new(Vec::from_iter(columns), Arc::clone(&node))?)))
    });
    Ok(hidden?.data)
}

fn adds_nulls(node: &Plan) -> bool {
    let kind = (node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type));
    matches!(kind, Some(JoinType::Left | JoinType::Right | JoinType::Full))
}

//! Makes `EXCEPT ALL` and `INTERSECT ALL` count copies of a row.
//!
//! DataFusion plans each as a join that drops every copy, or keeps every copy. With the copies numbered on both sides,
//! that join is right.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, lit};

const NUMBERS: [&str; 2] = ["__left_copy", "__right_copy"];

/// `plan` has to be straight from SQL. Anywhere else, such a join may stand for something else.
pub(crate) fn count_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let counted = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) if is_multiset_operation(&join) => with_numbers(join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    });
    Ok(counted?.data)
}

fn is_multiset_operation(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
        // The plan of a view has been here before.
        && !join.left.schema().has_column_with_unqualified_name(NUMBERS[0])
}

fn with_numbers(join: Join) -> Result<LogicalPlan> {
    let columns = |plan: &LogicalPlan| Vec::from_iter(plan.schema().columns().into_iter().map(Expr::Column));
    let numbered = |side: &Arc<LogicalPlan>, name: &str| {
        // The join takes -0.0 for 0.0, and a window does so only after an addition.
        let key = |(column, field): (Expr, &FieldRef)| {
            if field.data_type().is_floating() { column + lit(0.0) } else { column }
        };
        let keys = columns(side).into_iter().zip(side.schema().fields()).map(key).collect();
        let number = row_number().partition_by(keys).build()?.alias(name);
        LogicalPlanBuilder::from(Arc::clone(side)).window([number])?.build()
    };
    let (left, right) = (numbered(&join.left, NUMBERS[0])?, numbered(&join.right, NUMBERS[1])?);
    let keys: (Vec<Column>, Vec<Column>) = (left.schema().columns(), right.schema().columns());
    let joined = LogicalPlanBuilder::from(left).join_detailed(right, join.join_type, keys, None, join.null_equality)?;
    joined.project(columns(&join.left))?.build()
}

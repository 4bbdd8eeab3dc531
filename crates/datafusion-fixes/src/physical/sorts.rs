//! Keeps DataFusion from two wrong ways with the limit of a sort.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::topk_aggregation::TopKAggregation;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::Plan;

const GROUPS_MAX: usize = 100_000;

/// Where a merge further down can give the order, it would move the limit there, past any window or other limit.
pub(super) fn protect(plan: Plan) -> Result<Plan> {
    let sees_other_rows = |node: &Plan| {
        Ok(node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>() || node.is::<GlobalLimitExec>())
    };
    let protected = plan.transform_up(|node| match (node.downcast_ref::<SortExec>(), node.fetch()) {
        // A later rule puts the limit back into the sort, if that is still there.
        (Some(sort), Some(fetch)) if sort.input().exists(sees_other_rows)? => {
            let whole = SortExec::new(sort.expr().clone(), Arc::clone(sort.input()));
            Ok(Transformed::yes(Arc::new(GlobalLimitExec::new(Arc::new(whole), 0, Some(fetch)))))
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(protected?.data)
}

/// DataFusion's own rule, where it is safe. It follows the sort's key down by name, through any number of groupings.
/// And it allocates for ten times the limit, outside the budget.
pub(super) fn limit_aggregates(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let mut groupings = 0;
    let is_unsafe = plan.exists(|node| {
        groupings +=
            node.downcast_ref().is_some_and(|it: &AggregateExec| *it.mode() != AggregateMode::Partial) as usize;
        Ok(groupings > 1 || node.fetch() > Some(GROUPS_MAX) || node.downcast_ref().is_some_and(redefines_a_name))
    })?;
    if is_unsafe { Ok(plan) } else { TopKAggregation::new().optimize(plan, config) }
}

fn redefines_a_name(projection: &ProjectionExec) -> bool {
    projection.expr().iter().any(|it| {
        let is_kept = it.expr.downcast_ref::<Column>().is_some_and(|column| column.name() == it.alias);
        !is_kept && projection.input().schema().index_of(&it.alias).is_ok()
    })
}

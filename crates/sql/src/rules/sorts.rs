//! Keeps DataFusion from two wrong ways with the limit of a sort.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::topk_aggregation::TopKAggregation;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::Plan;

const GROUPS_MAX: usize = 100_000;

/// Where a merge further down can give the order, it would move the limit there, past any window or other limit.
pub(super) fn protect(plan: Plan) -> Result<Plan> {
    let sees_other_rows = |node: &Plan| Ok(node.name().ends_with("WindowAggExec") || node.is::<GlobalLimitExec>());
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

/// DataFusion's own rule, unless a limit is large: it allocates for ten times that many groups, outside the budget.
pub(super) fn limit_aggregates(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let is_large = plan.exists(|node| Ok(node.fetch() > Some(GROUPS_MAX)))?;
    if is_large { Ok(plan) } else { TopKAggregation::new().optimize(plan, config) }
}

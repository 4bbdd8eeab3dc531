//! Keeps what a `LIMIT` means, once a plan is cut into stages.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;

/// A limit travels in 32 bits, and would wrap round.
const ROWS_MAX: usize = u32::MAX as usize;

pub(crate) fn protect(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let protected = plan.transform_up(|node| {
        let (skip, fetch) = (node.downcast_ref().map_or(0, GlobalLimitExec::skip), node.fetch());
        if skip.saturating_add(fetch.unwrap_or(0)) > ROWS_MAX {
            return plan_err!("on workers, LIMIT and OFFSET may add up to {ROWS_MAX}; leave LIMIT out to get all rows");
        }
        // Under a join, this limit would be moved past the broadcast, and each worker would keep other rows.
        Ok(match fetch.is_some() && node.is::<CoalescePartitionsExec>() {
            true => Transformed::yes(Arc::new(GlobalLimitExec::new(node, 0, fetch))),
            false => Transformed::no(node),
        })
    });
    Ok(protected?.data)
}

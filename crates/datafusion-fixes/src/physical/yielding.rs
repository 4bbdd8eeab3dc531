//! Lets a query be cancelled in the middle of a join.
//!
//! DataFusion yields only where it reads. A join can make thousands of batches out of each one that it takes,
//! and its thread would see no Ctrl-C or deadline for minutes.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec, SymmetricHashJoinExec,
};

use super::Plan;

pub(super) fn after_joins(plan: Plan) -> Result<Plan> {
    let yielding = plan.transform_up(|node| match is_join(&node) {
        true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)))),
        false => Ok(Transformed::no(node)),
    });
    Ok(yielding?.data)
}

fn is_join(node: &Plan) -> bool {
    node.is::<HashJoinExec>()
        || node.is::<NestedLoopJoinExec>()
        || node.is::<CrossJoinExec>()
        || node.is::<SortMergeJoinExec>()
        || node.is::<PiecewiseMergeJoinExec>()
        || node.is::<SymmetricHashJoinExec>()
}

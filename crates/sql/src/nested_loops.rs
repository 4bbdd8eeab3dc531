//! Lets a nested-loop join spill only where its rows will be right.
//!
//! When its left side does not fit in memory, DataFusion starts that side a second time and spills it. That has two faults. The
//! side is not reset first, so an exchange or an aggregate in it fails or gives other rows. And each partition of the join takes
//! a left row for unmatched unless it has matched the row itself. So the left side refuses its second start, unless it can run
//! again and the join gives no unmatched left rows from several partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, resources_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::{replace_children_if_necessary, reset_plan_states};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use crate::source::Distributed;
use crate::stand_in::{Plan, Role};

/// A session's outermost planner. It covers `CREATE TABLE AS`, and all else that runs on the context directly.
#[derive(Debug)]
pub(crate) struct Protecting(pub(crate) Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for Protecting {
    async fn create_physical_plan(&self, logical: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let plan = self.0.create_physical_plan(logical, session).await?;
        protect(plan, session.config().get_extension().as_deref())
    }
}

/// Covers the joins that run in this process. Call it again after any step that may replace a join's left side.
pub(crate) fn protect(plan: Plan, distributed: Option<&Distributed>) -> Result<Plan> {
    let protected = plan.transform_down(|node| {
        if distributed.is_some_and(|distributed| (distributed.is_remote)(node.as_ref())) {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else { return Ok(Transformed::no(node)) };
        let may_spill = counts_matches_rightly(join) && !join.left().exists(|part| Ok(!can_run_again(part)))?;
        let left = LeftSide { may_spill, has_started: false.into() }.stand_in_for(Arc::clone(join.left()));
        let right = Arc::clone(join.right());
        Ok(Transformed::yes(replace_children_if_necessary(node, vec![left, right])?))
    });
    Ok(protected?.data)
}

fn counts_matches_rightly(join: &NestedLoopJoinExec) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(join.join_type(), Inner | Right | RightSemi | RightAnti | RightMark)
        || join.right().output_partitioning().partition_count() == 1
}

/// These share nothing with a copy that has been reset.
fn can_run_again(node: &Plan) -> bool {
    node.is::<DataSourceExec>()
        || node.is::<ProjectionExec>()
        || node.is::<FilterExec>()
        || node.is::<UnionExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<CooperativeExec>()
}

#[derive(Debug)]
struct LeftSide {
    may_spill: bool,
    has_started: AtomicBool,
}

/// A copy of the plan, as a recursive query makes for each round, has not started.
impl Clone for LeftSide {
    fn clone(&self) -> Self {
        Self { may_spill: self.may_spill, has_started: false.into() }
    }
}

impl Role for LeftSide {
    fn execute(
        &self,
        operator: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if !self.has_started.swap(true, SeqCst) {
            return operator.execute(partition, context);
        }
        if !self.may_spill {
            return resources_err!("one side of a join with no equality has to fit in memory");
        }
        reset_plan_states(Arc::clone(operator))?.execute(partition, context)
    }
}

//! Checkpoints in a plan, at which its query can be stopped or held, and finds out that it has too much memory.
//!
//! DataFusion yields only where it reads, and works on a whole batch at once however much that costs. So:
//!
//! | Module | Guards against |
//! | --- | --- |
//! | `operator` | A loop between two operators |
//! | `pace` | Expressions, joins and `unnest` that cost much time or memory for each row |
//! | `keys` | Such expressions in a sort, a window, or an aggregate's `ORDER BY` |
//! | `join_filter` | A join that few pairs of rows pass |
//! | `functions` | One call that makes a huge value, or takes minutes |
//! | `patterns` | A regular expression or `LIKE` that is slow on one text |
//! | `windows` | A function that gives each row of a window a huge value, or takes long over each |
//! | `cheap` | A costly filter that the scan would try on the engine's threads |

mod cheap;
mod functions;
mod growth;
mod join_filter;
mod keys;
mod operator;
mod pace;
mod patterns;
mod windows;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::BoundedWindowAggExec;

pub(crate) use self::cheap::is_cheap;
pub(crate) use self::functions::bound_functions;
use self::operator::Guarded;
use self::pace::Paces;
pub(crate) use self::pace::evaluate;
pub(crate) use self::patterns::PatternCache;
use crate::running::Tracked;
use crate::source::Distributed;
use crate::stand_in::{Plan, Role};

/// Makes the changes that a physical plan does not allow. They come after the optimizer, which would undo some.
pub(crate) fn guard_logical(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| keys::compute_below(node, session))?.data;
    Ok(plan.transform_up_with_subqueries(windows::guard_logical_aggregates)?.data)
}

/// The same plan, with checkpoints in all of it that runs in this process. It shows as it did in `EXPLAIN ANALYZE`.
pub(crate) fn guard(plan: Plan, query: &Arc<Tracked>, distributed: Option<&Distributed>) -> Result<Plan> {
    guard_node(plan, None, query, distributed)
}

/// The same, for a plan that a worker has been sent.
pub(crate) fn guard_received(plan: Plan, query: &Arc<Tracked>) -> Result<Plan> {
    guard(windows::guard_received_aggregates(plan)?, query, None)
}

/// `output_paces` is set if the node above takes this one's batches in slices.
fn guard_node(
    node: Plan,
    output_paces: Option<Paces>,
    query: &Arc<Tracked>,
    distributed: Option<&Distributed>,
) -> Result<Plan> {
    if distributed.is_some_and(|distributed| (distributed.is_remote)(node.as_ref())) {
        return Ok(node);
    }
    let paced =
        paced_input(&node)?.map(|at| (at, pace::paces(node.children()[at].output_partitioning().partition_count())));
    let children = node.children().into_iter().enumerate().map(|(at, child)| {
        let paces = paced.as_ref().filter(|(paced, _)| *paced == at).map(|(_, paces)| Arc::clone(paces));
        guard_node(Arc::clone(child), paces, query, distributed)
    });
    let children = children.collect::<Result<_>>()?;
    let node = replace_children_if_necessary(node, children)?;
    let node = windows::guard_values(join_filter::guard(node, query)?, query)?;
    let input_paces = paced.map(|(_, paces)| paces);
    Ok(Guarded { query: Arc::clone(query), input_paces, output_paces }.stand_in_for(node))
}

/// The input for whose rows the node may do any amount of work as they arrive.
fn paced_input(node: &Plan) -> Result<Option<usize>> {
    if node.is::<HashJoinExec>() {
        return Ok(Some(1));
    }
    let is_top_k = node.is::<SortExec>() && node.fetch().is_some();
    let mut computes = node.is::<UnnestExec>() || node.is::<BoundedWindowAggExec>();
    if node.is::<ProjectionExec>() || node.is::<FilterExec>() || node.is::<AggregateExec>() || is_top_k {
        node.apply_expressions(&mut |expression| {
            computes |= !expression.is::<Column>() && expression.expression_id().is_none();
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(computes.then_some(0))
}

/// A checkpoint among the rules of the optimizer.
#[derive(Debug)]
pub(crate) struct PlanningCheckpoint;

impl OptimizerRule for PlanningCheckpoint {
    fn name(&self) -> &str {
        "checkpoint"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        Tracked::check_current()?;
        Ok(Transformed::no(plan))
    }
}

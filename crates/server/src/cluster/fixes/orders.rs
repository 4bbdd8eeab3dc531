//! Keeps the orders that a plan counts on, once it is cut into stages.
//!
//! A shuffle claims the order of its input, but mixes the rows of all workers as they arrive. And a worker builds its
//! stage anew, without what was known of the stage below: which columns are sorted, constant or equal. So each order is
//! stated again as a sort, which passes its input through wherever that is still known to be sorted.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

type Plan = Arc<dyn ExecutionPlan>;

#[recursive::recursive]
pub(crate) fn restate(plan: Plan) -> Result<Plan> {
    // The orders are those of the plan as it was optimised, whatever is found out about the new inputs.
    let (own_order, window_order) = (order_of(&plan), window_order(&plan)?);
    let input = |input| Ok(Transformed::yes(sorted(restate(input)?, window_order.clone())));
    let plan = plan.map_children(input)?.data;
    Ok(match plan.downcast_ref::<RepartitionExec>() {
        Some(shuffle) if matches!(shuffle.partitioning(), Partitioning::Hash(..)) => {
            let unordered = RepartitionExec::try_new(Arc::clone(shuffle.input()), shuffle.partitioning().clone())?;
            sorted(Arc::new(unordered), own_order)
        }
        // It keeps an order only if it knows of it.
        _ if plan.is::<AggregateExec>() => sorted(plan, own_order),
        _ => plan,
    })
}

fn order_of(plan: &Plan) -> Vec<PhysicalSortExpr> {
    plan.output_ordering().map_or_else(Vec::new, |order| order.to_vec())
}

/// A window has to see that its input is sorted by its partitions' keys, even by those that are constant.
fn window_order(plan: &Plan) -> Result<Vec<PhysicalSortExpr>> {
    let (keys, input) = match (plan.downcast_ref::<BoundedWindowAggExec>(), plan.downcast_ref::<WindowAggExec>()) {
        (Some(window), _) => (window.partition_by_sort_keys()?, window.input()),
        (_, Some(window)) => (window.partition_by_sort_keys()?, window.input()),
        _ => return Ok(Vec::new()),
    };
    Ok(if keys.is_empty() { keys } else { [keys, order_of(input)].concat() })
}

fn sorted(plan: Plan, order: Vec<PhysicalSortExpr>) -> Plan {
    match LexOrdering::new(order) {
        Some(order) => Arc::new(SortExec::new(order, plan).with_preserve_partitioning(true)),
        None => plan,
    }
}

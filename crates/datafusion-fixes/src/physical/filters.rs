//! Checks on DataFusion's pushdown of physical filters.
//!
//! It moves a filter down the plan by the names of its columns. After a join, two columns can have one name, and the
//! filter then lands on the wrong one.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::Plan;

/// DataFusion's own rule, except that filters stay where the logical plan has put them if any might go astray.
pub(super) fn push_down(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let misleads = plan.exists(|node| Ok((0..node.children().len()).any(|at| !names_lead_to(node, at))))?;
    if !misleads {
        return FilterPushdown::new().optimize(plan, config);
    }
    // A filter has no way to go astray if it is right above a scan, or above the projection that takes fields out of structs.
    let is_above_scan = |filter: &FilterExec| {
        let input = filter.input();
        let is_plain_projection = input.is::<ProjectionExec>() && names_lead_to(input, 0);
        (if is_plain_projection { input.children()[0] } else { input }).is::<DataSourceExec>()
    };
    let pushed = plan.transform_up(|node| match node.downcast_ref::<FilterExec>() {
        Some(filter) if is_above_scan(filter) => FilterPushdown::new().optimize(node, config).map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    });
    Ok(pushed?.data)
}

/// Likewise for dynamic filters. With one key inside another, as in `ORDER BY a + b, b`, it would not translate them all.
pub(super) fn push_down_dynamic(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let pushed = FilterPushdown::new_post_optimization().optimize(Arc::clone(&plan), config)?;
    let has_nested_keys = |filter: &Arc<dyn PhysicalExpr>| {
        let keys = filter.children();
        keys.iter().flat_map(|key| key.children()).any(|part| part.exists(|it| Ok(keys.contains(&it))).unwrap_or(true))
    };
    let misleads = pushed.exists(|node| Ok(node.dynamic_expressions_produced().iter().any(has_nested_keys)))?;
    Ok(if misleads { plan } else { pushed })
}

/// Whether a name in this node's output stands for the same values in one of its inputs, if it is there at all.
pub fn names_lead_to(node: &Plan, input: usize) -> bool {
    let (above, below) = (node.schema(), node.children()[input].schema());
    let is_kept = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        !matches!((join.join_type(), input), (JoinType::LeftSemi, 1) | (JoinType::RightSemi, 0))
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        aggregate.group_expr().expr().iter().all(|(key, name)| match key.downcast_ref::<Column>() {
            Some(column) if column.name() == name => true,
            _ => below.index_of(name).is_err(),
        })
    } else {
        !node.is::<UnionExec>() || names(&above).eq(names(&below))
    };
    is_kept && [above, below].iter().all(|schema| names(schema).collect::<HashSet<_>>().len() == schema.fields().len())
}

fn names(schema: &Schema) -> impl Iterator<Item = &String> {
    schema.fields().iter().map(|field| field.name())
}

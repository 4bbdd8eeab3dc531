//! Keeps a scan from skipping by a dynamic filter that DataFusion has moved to the wrong place.
//!
//! DataFusion moves such a filter down by the names of its columns, and past some limits.

use std::sync::Arc;

use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use ringscan_datafusion_fixes::names_lead_to;

use super::Plan;
use crate::source::RingscanSource;

/// Leaves each scan only the dynamic filters that have come by a safe way, and lets it trust those.
///
/// `trusted` has the ids of the filters that hold for this node's output.
pub(super) fn check(node: Plan, trusted: &[u64]) -> Result<Plan> {
    if let Some(source) = RingscanSource::of(node.as_ref()) {
        return Ok(DataSourceExec::from_data_source(source.trusting(trusted)));
    }
    // That of an aggregate leaves out a `min` or a `max` of an expression, or of nothing but nulls so far, and so
    // rules out rows that those need.
    let own = node.dynamic_expressions_produced().into_iter();
    let own = own.filter(|_| node.is::<HashJoinExec>() || node.is::<SortExec>());
    let own: Vec<_> = own.filter_map(|filter| filter.expression_id()).collect();
    let children = node.children().into_iter().enumerate().map(|(at, child)| {
        let passed = if node.fetch().is_none() && names_lead_to(&node, at) { trusted } else { &[] };
        check(Arc::clone(child), &[passed, &own].concat())
    });
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(node, children)
}

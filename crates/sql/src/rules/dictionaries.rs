//! Decides which scans may [cut their dictionaries](crate::dictionaries).
//!
//! Cutting gives each batch a dictionary of its own. The writer of an Arrow file takes one dictionary for each column,
//! and any batch that a query gives out may reach one. So only dictionaries that stay inside the plan are cut.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

use super::Plan;
use crate::source::RingscanSource;

/// `is_given_out` tells whether the dictionaries in the node's output may reach the caller or a file.
pub(super) fn allow_cutting(node: Plan, is_given_out: bool) -> Result<Plan> {
    // An aggregate makes new dictionaries for its keys.
    let passes_them_on = has_dictionary(&node.schema()) && !node.is::<AggregateExec>();
    let is_given_out = (is_given_out && passes_them_on) || node.is::<DataSinkExec>();
    if let Some(source) = RingscanSource::of(node.as_ref()) {
        return Ok(if is_given_out { node } else { DataSourceExec::from_data_source(source.cutting_dictionaries()) });
    }
    let children = node.children().into_iter().map(|child| allow_cutting(Arc::clone(child), is_given_out));
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(node, children)
}

fn has_dictionary(schema: &Schema) -> bool {
    schema.flattened_fields().iter().any(|field| matches!(field.data_type(), DataType::Dictionary(..)))
}

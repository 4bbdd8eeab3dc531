//! Groups by the text of a dictionary, and makes the keys a dictionary again afterwards.
//!
//! DataFusion groups dictionaries through its row format, at several times the cost of text. A scan that takes the partial
//! aggregate still groups by the codes.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;

/// This runs while each final aggregate is still right above its partial one.
pub(super) fn as_text(plan: Plan) -> Result<Plan> {
    // Each batch gets a dictionary of its own, and the writer of an Arrow file takes only one.
    if plan.exists(|node| Ok(node.is::<DataSinkExec>()))? {
        return Ok(plan);
    }
    let rewritten = plan.transform_up(|node| match node.downcast_ref::<AggregateExec>().and_then(grouped_by_text) {
        Some(rewritten) => Ok(Transformed::yes(rewritten)),
        None => Ok(Transformed::no(node)),
    });
    Ok(rewritten?.data)
}

fn grouped_by_text(last: &AggregateExec) -> Option<Plan> {
    let first = last.input().downcast_ref::<AggregateExec>()?;
    let is_pair = (*first.mode(), *last.mode()) == (AggregateMode::Partial, AggregateMode::FinalPartitioned);
    if !is_pair || first.group_expr().has_grouping_set() || first.properties().output_ordering().is_some() {
        return None;
    }
    let (mut keys, mut has_dictionary) = (first.group_expr().expr().to_vec(), false);
    for (key, _) in &mut keys {
        if let DataType::Dictionary(_, values) = key.data_type(&first.input().schema()).ok()?
            && values.is_string()
        {
            (*key, has_dictionary) = (Arc::new(CastExpr::new(Arc::clone(key), *values, None)), true);
        }
    }
    let keys = Some(PhysicalGroupBy::new_single(keys)).filter(|_| has_dictionary)?;
    let like = |model: &AggregateExec, keys, input| {
        let (calls, filters) = (model.aggr_expr().to_vec(), model.filter_expr().to_vec());
        AggregateExec::try_new(*model.mode(), keys, calls, filters, input, model.input_schema()).ok().map(Arc::new)
    };
    let partial = like(first, keys.clone(), Arc::clone(first.input()))?;
    with_types(like(last, keys.as_final(), partial)?, &last.schema())
}

/// The same rows, with each column cast to its type in `schema`. `None` if that does not give this very schema.
pub fn with_types(plan: Plan, schema: &SchemaRef) -> Option<Plan> {
    let own = plan.schema();
    if own == *schema {
        return Some(plan);
    }
    let columns = own.fields().iter().zip(schema.fields()).enumerate().map(|(at, (own, field))| {
        let mut column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(own.name(), at));
        if own.data_type() != field.data_type() {
            column = Arc::new(CastExpr::new(column, field.data_type().clone(), None));
        }
        (column, field.name().clone())
    });
    let cast = ProjectionExec::try_new(columns, plan).ok()?;
    (cast.schema() == *schema).then(|| Arc::new(cast) as _)
}

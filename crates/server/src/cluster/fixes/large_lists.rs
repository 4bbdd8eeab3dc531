//! arrow-flight's encoder announces a large list as a list, and then sends its 64-bit offsets. The receiver reads
//! other rows from them, often with no error. So no large list may cross between two stages.

use std::sync::Arc;

use arrow::datatypes::DataType;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, plan_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::expr::{Alias, FieldMetadata};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::NetworkBoundaryExt;
use ringscan_sql::map_children;

fn narrow(data_type: &DataType) -> DataType {
    match map_children(data_type, |field| field.clone().with_data_type(narrow(field.data_type()))) {
        DataType::LargeList(item) => DataType::List(item),
        other => other,
    }
}

fn has_any(data_type: &DataType) -> bool {
    narrow(data_type) != *data_type
}

/// The table, with lists in the place of its large lists.
pub(crate) fn as_lists(name: &str, table: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
    let schema = table.schema();
    if !schema.fields().iter().any(|field| has_any(field.data_type())) {
        return Ok(table);
    }
    let columns = schema.fields().iter().map(|field| {
        let column = Expr::Column(Column::new_unqualified(field.name()));
        if !has_any(field.data_type()) {
            return column;
        }
        let alias = Alias::new(cast(column, narrow(field.data_type())), None::<&str>, field.name());
        Expr::Alias(alias.with_metadata(Some(FieldMetadata::from(field.metadata()))))
    });
    let name = datafusion::common::TableReference::bare(name);
    let view = LogicalPlanBuilder::scan(name, provider_as_source(table), None)?.project(columns)?.build()?;
    Ok(Arc::new(ViewTable::new(view, None)))
}

/// A planner that refuses the large lists which a query makes itself.
#[derive(Debug)]
pub(crate) struct Checked(pub(crate) Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for Checked {
    async fn create_physical_plan(&self, logical: &LogicalPlan, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.0.create_physical_plan(logical, state).await?;
        plan.apply(|node| match node.schema().fields().iter().find(|field| has_any(field.data_type())) {
            Some(field) if node.is_network_boundary() => {
                plan_err!("{} has a LargeList, which workers cannot send; cast it to a List", field.name())
            }
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        Ok(plan)
    }
}

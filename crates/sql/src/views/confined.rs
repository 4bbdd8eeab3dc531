//! The tables that one tenant sees.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, Session, TableProvider};
use datafusion::common::{plan_err, project_schema};
use datafusion::datasource::ViewTable;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;

use super::barrier::Barrier;
use super::{ViewExec, conceal, conceal_metadata};
use crate::catalog::{Tables, find_name};

/// Whether a statement is an `EXPLAIN`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Explaining {
    No,
    Plan,
    Analyze,
}

#[derive(Debug)]
pub(crate) struct Confined {
    pub(crate) tables: Arc<Tables>,
    pub(crate) visible: Vec<String>,
    pub(crate) explaining: Explaining,
}

impl Confined {
    fn find(&self, name: &str) -> Option<&String> {
        find_name(self.visible.iter(), name).filter(|name| self.tables.has_exactly(name))
    }
}

#[async_trait]
impl SchemaProvider for Confined {
    fn table_names(&self) -> Vec<String> {
        self.tables.table_names().into_iter().filter(|name| self.visible.contains(name)).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        let Some(name) = self.find(name) else { return Ok(None) };
        self.tables.table_type(name).await
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(name) = self.find(name) else { return Ok(None) };
        if self.tables.table_type(name).await? != Some(TableType::View) {
            return self.tables.table(name).await;
        }
        let view = self.tables.table(name).await.map_err(conceal)?;
        let Some(plan) = view.as_ref().and_then(|view| view.get_logical_plan()) else { return Ok(view) };
        Ok(Some(match self.explaining {
            Explaining::No => Arc::new(ViewTable::new(Barrier::above(plan.into_owned(), name), None)),
            Explaining::Plan => {
                let schema = conceal_metadata(plan.schema().as_arrow());
                Arc::new(Unexplained { name: name.clone(), schema })
            }
            Explaining::Analyze => {
                return plan_err!("EXPLAIN ANALYZE would count rows that the view {name} leaves out; use EXPLAIN");
            }
        }))
    }
}

/// Stands for a view in a plan that is only explained.
#[derive(Debug)]
struct Unexplained {
    name: String,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for Unexplained {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = EmptyExec::new(project_schema(&self.schema, projection)?);
        Ok(ViewExec::hiding(Arc::new(rows.with_partitions(state.config().target_partitions())), &self.name))
    }
}

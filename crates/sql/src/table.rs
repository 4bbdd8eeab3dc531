//! The table provider.

use std::sync::{Arc, Weak};

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use ringscan::Table;
use ringscan::internal::{TableListing, conflict_of, distinct_names};
use tokio::sync::OnceCell;

use crate::adapt::sql_field;
use crate::external;
use crate::file_names::{self, FILE_COLUMN};
use crate::hive::wanted_files;
use crate::source::RingscanSource;

/// The one listing that all scans of a table in one query share.
pub(crate) type QueryListing = Arc<OnceCell<TableListing>>;

/// A session's id, and the time at which one of its queries began.
type QueryKey = (String, i64);
type Listed = (QueryKey, Weak<OnceCell<TableListing>>);

/// A Ringscan [`Table`] as a DataFusion table.
///
/// Each query sees the files as they are when it is planned. The columns are those that the files had when
/// the table was opened, all nullable since later files may lack any of them. Repeated names get a suffix,
/// dictionary keys are at least 32 bits wide, and run-end encoding is taken off.
#[derive(Debug)]
pub struct RingscanTable {
    pub(crate) table: Table,
    schema: SchemaRef,
    /// The listing that the schema came from, while the statement that took it is being planned.
    statement: Weak<OnceCell<TableListing>>,
    queries: Arc<Mutex<Vec<Listed>>>,
    /// Whether the last column is that of [`crate::file_names`].
    has_file_names: bool,
}

impl RingscanTable {
    /// Reads the table's schema. The result is ready for `SessionContext::register_table`.
    pub async fn open(table: Table) -> Result<Arc<Self>> {
        let listing = table.listing().await.map_err(external)?;
        let stored = with_fields(listing.schema(), |_, field| field.with_nullable(true));
        Ok(Arc::new(Self::new(table, stored, Weak::new())))
    }

    /// A table for one statement, which reads the returned listing for as long as that is kept.
    pub(crate) async fn for_statement(table: Table) -> Result<(Arc<Self>, QueryListing)> {
        let table = table.with_deferred_conflicts();
        let listing = table.listing().await.map_err(external)?;
        let (stored, listing) = (Arc::clone(listing.schema()), Arc::new(OnceCell::from(listing)));
        Ok((Arc::new(Self::new(table, stored, Arc::downgrade(&listing))), listing))
    }

    fn new(table: Table, stored: SchemaRef, statement: Weak<OnceCell<TableListing>>) -> Self {
        let names = distinct_names(stored.fields());
        let schema = with_fields(&stored, |at, field| sql_field(&field).with_name(&names[at]));
        Self {
            table: table.with_earlier_schema(stored),
            schema,
            statement,
            queries: Arc::default(),
            has_file_names: false,
        }
    }

    pub(crate) fn with_file_names(&self) -> Self {
        let (table, statement, queries) = (self.table.clone(), self.statement.clone(), Arc::clone(&self.queries));
        Self { table, schema: file_names::with_column(&self.schema), statement, queries, has_file_names: true }
    }

    pub(crate) fn query_listing(&self, state: &dyn Session) -> QueryListing {
        if let Some(listing) = self.statement.upgrade() {
            return listing;
        }
        let began = state.execution_props().query_execution_start_time.and_then(|time| time.timestamp_nanos_opt());
        let Some(key) = began.map(|began| (state.session_id().to_owned(), began)) else {
            return QueryListing::default();
        };
        let mut queries = self.queries.lock();
        queries.retain(|(_, listing)| listing.strong_count() > 0);
        queries.iter().find(|(known, _)| *known == key).and_then(|(_, listing)| listing.upgrade()).unwrap_or_else(
            || {
                let listing = QueryListing::default();
                queries.push((key, Arc::downgrade(&listing)));
                listing
            },
        )
    }
}

/// The tables that a plan reads, of any kind, and through views too.
pub(crate) fn providers_in(plan: &LogicalPlan) -> Vec<Arc<dyn TableProvider>> {
    let mut providers = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
        {
            providers.extend(provider.get_logical_plan().iter().flat_map(|view| providers_in(view)));
            providers.push(provider);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    providers
}

fn with_fields(schema: &Schema, change: impl Fn(usize, Field) -> Field) -> SchemaRef {
    let fields: Fields =
        schema.fields().iter().enumerate().map(|(at, field)| change(at, Field::clone(field))).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

#[async_trait]
impl TableProvider for RingscanTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Here filters only help to skip. The physical plan offers them again, and the scan then takes over those that it can.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let shared = self.query_listing(state);
        let listing = shared.get_or_try_init(|| self.table.listing()).await.map_err(external)?;
        let wanted = listing.folder_values().and_then(|values| wanted_files(values, &self.schema, filters, state));
        let snapshot = listing.snapshot(wanted).await.map_err(external)?;
        let snapshot = if self.has_file_names { snapshot.with_paths_as(FILE_COLUMN) } else { snapshot };
        let unopened_files = listing.paths().len().saturating_sub(snapshot.paths().len());
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let schema = Arc::new(self.schema.project(&columns)?);
        if let Some(conflict) = schema.fields().iter().find_map(|field| conflict_of(field)) {
            return Err(external(conflict));
        }
        // A statement's listing must end with its planning, or a view made from it would go on using it.
        let shared = (self.statement.strong_count() == 0).then_some(shared);
        let source = RingscanSource::new(snapshot, shared, &columns, schema, limit, state.config());
        let source = source.with_filters(filters, state.execution_props());
        source.count_unopened(unopened_files);
        Ok(DataSourceExec::from_data_source(source))
    }
}

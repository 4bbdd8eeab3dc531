//! `system.queries` and `system.cache`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use crate::catalog::Tables;
use crate::running::{Host, QueryRecord};
use crate::tenant::Caller;

pub(crate) const SCHEMA: &str = "system";

/// The tables as `caller` sees them.
pub(crate) fn schema(host: &Arc<Host>, tables: &Arc<Tables>, caller: &Caller) -> Result<Arc<dyn SchemaProvider>> {
    let schema = MemorySchemaProvider::new();
    for (name, subject, no_rows) in [
        ("queries", Subject::Queries(Arc::clone(host)), queries(&[])?),
        ("cache", Subject::Cache(Arc::clone(tables)), cache(&[])?),
    ] {
        schema.register_table(
            name.into(),
            Arc::new(SystemTable { subject, caller: caller.clone(), schema: no_rows.schema() }),
        )?;
    }
    Ok(Arc::new(schema))
}

#[derive(Debug, Clone)]
pub(crate) struct SystemTable {
    subject: Subject,
    caller: Caller,
    schema: SchemaRef,
}

#[derive(Debug, Clone)]
enum Subject {
    Queries(Arc<Host>),
    Cache(Arc<Tables>),
}

#[async_trait]
impl TableProvider for SystemTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let reading = Arc::new(self.clone());
        Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(&self.schema), vec![reading], projection, [], false, None)?))
    }
}

/// The rows are those of the moment at which the query runs, which may be long after it was planned.
impl PartitionStream for SystemTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { subject, caller, schema } = self.clone();
        let rows = async move {
            match subject {
                Subject::Queries(host) => queries(&host.registry.records(&caller)),
                Subject::Cache(tables) => cache(&cached_columns(&tables, &caller).await),
            }
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::once(rows)))
    }
}

fn texts<'a, T>(rows: &'a [T], text: impl Fn(&'a T) -> Option<&'a str>) -> ArrayRef {
    Arc::new(rows.iter().map(text).collect::<StringArray>())
}

/// They are signed, since not every client has unsigned integers.
fn counts<T>(rows: &[T], count: impl Fn(&T) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| count(row) as i64)))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

fn queries(all: &[QueryRecord]) -> Result<RecordBatch> {
    let seconds = |time: fn(&QueryRecord) -> Duration| {
        Arc::new(Float64Array::from_iter_values(all.iter().map(|query| time(query).as_secs_f64()))) as ArrayRef
    };
    let starts = all.iter().map(|query| query.started_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    let starts = TimestampMicrosecondArray::from_iter_values(starts.map(|start| start.as_micros() as i64));
    batch([
        ("id", counts(all, |query| query.id)),
        ("tenant", texts(all, |query| Some(query.tenant.as_str()).filter(|name| !name.is_empty()))),
        ("text", texts(all, |query| Some(&query.text))),
        ("state", texts(all, |query| Some(query.state.name()))),
        ("started_at", Arc::new(starts.with_timezone("UTC"))),
        ("elapsed_seconds", seconds(|query| query.elapsed)),
        ("waited_seconds", seconds(|query| query.waited)),
        ("cpu_seconds", seconds(|query| query.processor_time)),
        ("result_rows", counts(all, |query| query.rows)),
        ("memory_bytes", counts(all, |query| query.memory_bytes)),
        ("peak_memory_bytes", counts(all, |query| query.peak_memory_bytes)),
        ("bytes_from_disk", counts(all, |query| query.read_bytes)),
        ("bytes_from_cache", counts(all, |query| query.cached_bytes)),
        ("error", texts(all, |query| query.error.as_deref())),
    ])
}

struct CachedColumn {
    table: String,
    column: String,
    plain_bytes: u64,
    packed_bytes: u64,
}

/// A table that cannot be read now has no rows, and does not hide the others.
async fn cached_columns(tables: &Tables, caller: &Caller) -> Vec<CachedColumn> {
    let mut columns = Vec::new();
    for (name, table) in tables.registered() {
        if caller.visible_tables().is_some_and(|visible| !visible.contains(&name)) {
            continue;
        }
        let Ok(snapshot) = table.with_deferred_conflicts().snapshot().await else { continue };
        for (field, (plain_bytes, packed_bytes)) in snapshot.schema().fields().iter().zip(snapshot.cached_bytes()) {
            columns.push(CachedColumn { table: name.clone(), column: field.name().clone(), plain_bytes, packed_bytes });
        }
    }
    columns
}

fn cache(all: &[CachedColumn]) -> Result<RecordBatch> {
    batch([
        ("table_name", texts(all, |column| Some(&column.table))),
        ("column_name", texts(all, |column| Some(&column.column))),
        ("plain_bytes", counts(all, |column| column.plain_bytes)),
        ("packed_bytes", counts(all, |column| column.packed_bytes)),
    ])
}

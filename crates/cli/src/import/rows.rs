//! The rows of an import, from its sources to staged files.
//!
//! Unsorted rows keep their order. They go in lanes, each with a reader and a writer, and each of a stretch of the sources.

use std::num::NonZero;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use arrow::datatypes::{Schema, SchemaRef};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use ringscan::{Engine, Table};
use ringscan_sql::Session;
use ringscan_sql::datafusion::execution::SendableRecordBatchStream;
use ringscan_sql::datafusion::sql::sqlparser::ast::{Expr, Ident, OrderByExpr};
use ringscan_writer::{Layout, Staged, Staging, TableWriter};
use tokio::sync::mpsc;

use crate::arguments::ImportArguments;
use crate::progress;

/// A sort spills past this.
const SORT_BYTES: usize = 256 << 20;
/// Each lane holds about 100 MiB.
const LANES_MAX: usize = 4;
const FOLDERS_MAX: usize = 10_000;

pub(super) struct Query {
    query: ringscan_sql::Query,
    layout: Layout,
    is_sorted: bool,
}

pub(super) struct Written {
    pub(super) rows: u64,
    /// In the order of their rows.
    pub(super) files: Vec<Staged>,
    pub(super) warning: Option<String>,
}

impl Query {
    pub(super) async fn new(
        arguments: &ImportArguments,
        engine: &Engine,
        sources: &[Table],
        staging: &Staging,
    ) -> Result<Self> {
        let is_sorted = arguments.sort_keys().next().is_some();
        let lanes = thread::available_parallelism().map_or(1, NonZero::get).min(LANES_MAX);
        let builder = Session::builder(engine).with_query_memory_bytes(SORT_BYTES).with_spill_bytes_max(u64::MAX / 2);
        let session = builder.with_config(|config| config.with_target_partitions(lanes)).build()?;
        let session = if is_sorted { session } else { session.in_file_order(lanes)? };
        // The temporary folder may be small, or in memory.
        let spills = staging.path().to_string_lossy().replace('\'', "''");
        session.sql(&format!("SET datafusion.runtime.temp_directory = '{spills}'")).await?;
        session.sql("SET ringscan.caching = false").await?;

        let mut selects = Vec::new();
        for (number, table) in sources.iter().enumerate() {
            session.register(format!("source_{number}"), table.clone());
            selects.push(format!("SELECT * FROM source_{number}"));
        }
        let all = selects.join(" UNION ALL BY NAME ");
        let schema = session.prepare(Session::parse(&all)?.swap_remove(0)).await?.schema();

        let (mut select, mut partition_by) = ("*".to_owned(), Vec::new());
        for key in arguments.partition_keys() {
            if let Some(value) = &key.value {
                ensure!(
                    schema.fields().find(&key.name).is_none(),
                    "--partition-by makes the column {:?}, which the sources have already",
                    key.name
                );
                select += &format!(", {value} AS {}", quoted(&key.name));
                partition_by.push(key.name.clone());
            } else {
                partition_by.push(column_name(&schema, &key.name, "--partition-by")?);
            }
        }
        let mut sql = format!("SELECT {select} FROM ({all})");
        if is_sorted {
            // Each folder then gets all its rows in turn, and so gets large batches.
            let mut order: Vec<_> = partition_by.iter().map(|name| quoted(name).to_string()).collect();
            for key in arguments.sort_keys() {
                let expr = match &key.expr {
                    Expr::Identifier(name) if partition_by.contains(&name.value) => {
                        Expr::Identifier(quoted(&name.value))
                    }
                    Expr::Identifier(name) => {
                        Expr::Identifier(quoted(&column_name(&schema, &name.value, "--sort-by")?))
                    }
                    other => other.clone(),
                };
                order.push(OrderByExpr { expr, ..key.clone() }.to_string());
            }
            sql += &format!(" ORDER BY {}", order.join(", "));
        }
        let query = session.prepare(Session::parse(&sql)?.swap_remove(0)).await?.query().await?;
        let layout = Layout { partition_by, is_exact: true, folders_max: Some(FOLDERS_MAX), ..Layout::default() };
        Ok(Self { query, layout, is_sorted })
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.query.schema()
    }

    pub(super) fn partition_by(&self) -> &[String] {
        &self.layout.partition_by
    }

    pub(super) async fn write(self, staging: &Staging) -> Result<Written> {
        let schema = self.schema();
        let streams = if self.is_sorted { vec![self.query.run().await?] } else { self.query.into_partitions()? };
        // Folders are named once all their values are known, so one writer has to see them all.
        let per_lane =
            if self.layout.partition_by.is_empty() { streams.len().div_ceil(LANES_MAX) } else { streams.len() };
        let (mut streams, mut lanes) = (streams.into_iter(), Vec::new());
        while streams.len() > 0 {
            let writer = TableWriter::new(staging, lanes.len(), schema.clone(), self.layout.clone())?;
            lanes.push(write_lane(streams.by_ref().take(per_lane).collect(), writer));
        }
        let mut all = Written { rows: 0, files: Vec::new(), warning: None };
        for lane in try_join_all(lanes).await? {
            all.rows += lane.rows;
            all.files.extend(lane.files);
            all.warning = all.warning.or(lane.warning);
        }
        if all.files.is_empty() {
            all.files.push(TableWriter::empty_file(staging, &schema)?);
        }
        Ok(all)
    }
}

async fn write_lane(streams: Vec<SendableRecordBatchStream>, mut writer: TableWriter) -> Result<Written> {
    // `None` is the end of the rows. If the channel closes without it, the import has failed or been cancelled.
    let (sender, mut batches) = mpsc::channel(4);
    let writing = tokio::task::spawn_blocking(move || {
        let mut rows = 0;
        while let Some(batch) = batches.blocking_recv().context("the import was stopped")? {
            writer.write(&batch)?;
            progress::add_rows(batch.num_rows());
            rows += batch.num_rows() as u64;
        }
        let (files, warning) = writer.finish()?;
        Ok(Written { rows, files, warning })
    });
    let mut rows = stream::iter(streams).flatten();
    loop {
        let batch = rows.try_next().await?;
        let is_last = batch.is_none();
        if sender.send(batch).await.is_err() || is_last {
            return writing.await?;
        }
    }
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

/// The column that has this name, in this case or else in one other.
fn column_name(schema: &Schema, name: &str, flag: &str) -> Result<String> {
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let alike: Vec<_> = names.iter().filter(|known| known.to_lowercase() == name.to_lowercase()).collect();
    match alike[..] {
        _ if names.contains(&name) => Ok(name.into()),
        [only] => Ok((*only).into()),
        _ => bail!("{flag} names the column {name:?}, which the sources do not have; they have {}", names.join(", ")),
    }
}

//! Writes the rows of a `COPY`, and then publishes its files.

use std::fmt;
use std::fs;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::common::{exec_datafusion_err, internal_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileOutputMode, FileSinkConfig};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use parking_lot::Mutex;
use ringscan_writer::{Compression, Draft, Entry, Input, IpcWriter, Journal, Layout, Staged, Staging, TableWriter};
use url::Url;

#[derive(Debug)]
pub(super) enum Encoding {
    Arrow(Compression),
    Other(Arc<dyn FileFormat>, Box<SessionState>),
}

#[derive(Debug)]
pub(super) struct CopySink {
    pub(super) schema: SchemaRef,
    pub(super) path: PathBuf,
    pub(super) is_one_file: bool,
    pub(super) partition_by: Vec<String>,
    pub(super) keeps_keys: bool,
    /// The files of an earlier copy to this folder with the same id are replaced.
    pub(super) write_id: Option<String>,
    pub(super) encoding: Encoding,
}

#[async_trait]
impl DataSink for CopySink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, rows: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        match (&self.encoding, self.is_one_file) {
            (Encoding::Arrow(compression), true) => self.write_arrow_file(rows, *compression).await,
            (Encoding::Arrow(compression), false) => self.write_arrow_folder(rows, *compression).await,
            (Encoding::Other(format, state), true) => {
                let staging = self.step(|path| Ok(Staging::beside(&folder_for(path)?)?)).await?;
                let staged = staging.path().join("file");
                let count = self.write_other(rows, (format.as_ref(), state), &staged, context).await?;
                self.step(move |path| Ok(staging.publish_one(&staged, path)?)).await?;
                Ok(count)
            }
            (Encoding::Other(format, state), false) => {
                let staging = self.step(Staging::in_table).await?;
                let count = self.write_other(rows, (format.as_ref(), state), staging.path(), context).await?;
                let (files, staging) = self.step(|_| Ok((staging.files()?, staging))).await?;
                self.publish(staging, files, count).await
            }
        }
    }
}

impl CopySink {
    /// Does some blocking work on a spare thread. It is given the target's path, which its error will name.
    async fn step<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path.clone();
        let done = tokio::task::spawn_blocking(move || work(&path)).await;
        done.unwrap_or_else(|_| Err(anyhow!("the writer failed"))).map_err(|error| self.failure(&format!("{error:#}")))
    }

    fn failure(&self, cause: &str) -> DataFusionError {
        let start = format!("cannot write {}: ", self.path.display());
        exec_datafusion_err!("{start}{}", cause.strip_prefix(&start).unwrap_or(cause))
    }

    /// Gives each batch to a writer, and returns it with the number of rows.
    async fn feed<W: Send + 'static>(
        &self,
        mut rows: SendableRecordBatchStream,
        mut writer: W,
        write: fn(&mut W, &RecordBatch) -> anyhow::Result<()>,
    ) -> Result<(W, u64)> {
        let mut count = 0;
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows() as u64;
            writer = self.step(move |_| write(&mut writer, &batch).map(|()| writer)).await?;
        }
        Ok((writer, count))
    }

    async fn write_arrow_file(&self, rows: SendableRecordBatchStream, compression: Compression) -> Result<u64> {
        let schema = Arc::clone(&self.schema);
        let start = move |path: &Path| {
            let draft = Draft::create(&folder_for(path)?)?;
            Ok((IpcWriter::file(BufWriter::new(draft.file.try_clone()?), &schema, compression)?, draft))
        };
        let (writer, draft) = self.step(start).await?;
        let (mut writer, count) = self.feed(rows, writer, IpcWriter::write).await?;
        self.step(move |path| writer.finish().and_then(|()| Ok(draft.publish(path)?))).await?;
        Ok(count)
    }

    async fn write_arrow_folder(&self, rows: SendableRecordBatchStream, compression: Compression) -> Result<u64> {
        let layout = Layout {
            partition_by: self.partition_by.clone(),
            keeps_keys: self.keeps_keys,
            compression,
            ..Layout::default()
        };
        let staging = self.step(Staging::in_table).await?;
        let writer = TableWriter::new(&staging, 0, Arc::clone(&self.schema), layout);
        let writer = writer.map_err(|error| self.failure(&error.to_string()))?;
        let (writer, count) = self.feed(rows, writer, TableWriter::write).await?;
        let (files, _) = self.step(|_| writer.finish()).await?;
        self.publish(staging, files, count).await
    }

    async fn publish(&self, staging: Staging, files: Vec<Staged>, count: u64) -> Result<u64> {
        let inputs = self.write_id.iter().map(|id| Input { name: format!("COPY {id}"), version: String::new() });
        let mut entry = Entry::new(inputs.collect(), String::new());
        entry.rows = count;
        let publish = move |path: &Path| {
            let mut journal = Journal::open(path)?;
            let earlier =
                journal.entries.iter().filter(|old| old.inputs == entry.inputs).map(|old| old.number).collect();
            staging.publish(&mut journal, entry, &files, earlier)
        };
        self.step(publish).await.map(|_| count)
    }

    /// Has DataFusion's writer make a file, or the files of a folder, at `staged`.
    async fn write_other(
        &self,
        rows: SendableRecordBatchStream,
        (format, state): (&dyn FileFormat, &SessionState),
        staged: &Path,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let staged = staged
            .parent()
            .zip(staged.file_name())
            .map(|(folder, name)| fs::canonicalize(folder).map(|it| it.join(name)));
        let staged = staged.transpose()?.unwrap_or_default();
        let url = if self.is_one_file { Url::from_file_path(staged) } else { Url::from_directory_path(staged) };
        let url = ListingTableUrl::try_new(url.map_err(|()| self.failure("it is no path"))?, None)?;
        let extension =
            format.compression_type().and_then(|compression| format.get_ext_with_compression(&compression).ok());
        let config = FileSinkConfig {
            original_url: url.to_string(),
            object_store_url: url.object_store(),
            table_paths: vec![url],
            file_group: Default::default(),
            output_schema: Arc::clone(&self.schema),
            table_partition_cols: self.partition_by.iter().map(|name| (name.clone(), DataType::Null)).collect(),
            insert_op: InsertOp::Append,
            keep_partition_by_columns: self.keeps_keys,
            file_extension: extension.unwrap_or_else(|| format.get_ext()),
            file_output_mode: if self.is_one_file { FileOutputMode::SingleFile } else { FileOutputMode::Directory },
        };
        let no_input = Arc::new(EmptyExec::new(Arc::clone(&self.schema)));
        let plan = format.create_writer_physical_plan(no_input, state, config, None).await?;
        let plan =
            plan.downcast_ref::<DataSinkExec>().ok_or_else(|| internal_datafusion_err!("a format has no sink"))?;

        // The writer rewords errors, so that of the query is kept aside.
        let query_error = Arc::new(Mutex::new(None));
        let kept = Arc::clone(&query_error);
        let rows = rows.map_err(move |error| {
            kept.lock().get_or_insert(error);
            exec_datafusion_err!("the query failed")
        });
        let rows = Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows));
        let written = plan.sink().write_all(rows, context).await;
        let query_error = query_error.lock().take();
        query_error.map_or_else(|| written.map_err(|error| self.writer_failure(error)), Err)
    }

    fn writer_failure(&self, error: DataFusionError) -> DataFusionError {
        // Some of the writer's errors are only text, and call a full disk a bug.
        let text = error.to_string();
        let number = text.split_once("(os error ").and_then(|(_, rest)| rest.split_once(')')?.0.parse().ok());
        match (number, error.find_root()) {
            (Some(number), _) => self.failure(&io::Error::from_raw_os_error(number).to_string()),
            (None, DataFusionError::ResourcesExhausted(_)) => error,
            // This one has lost its cause.
            (None, _) if text.contains("while finalizing writes") => {
                self.failure("its end could not be written; the disk may be full, or the file too large")
            }
            (None, root) => self.failure(&root.message()),
        }
    }
}

/// The folder of a file that is to be written, which is made if need be.
fn folder_for(file: &Path) -> anyhow::Result<PathBuf> {
    let folder = file.parent().context("it is no file's name")?;
    fs::create_dir_all(folder)?;
    Ok(folder.into())
}

impl DisplayAs for CopySink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "copy to {}", self.path.display())
    }
}

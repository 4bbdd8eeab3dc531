//! The leaf of a physical plan that reads files of other formats. Its partitions follow one another in file order.

use std::fmt;
use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt8Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use futures::{StreamExt, TryStreamExt, stream};
use ringscan::ErrorKind;
use ringscan::internal::{conform, distinct_names, folder_value};

use super::FileFormat;
use super::file::{Batches, OtherFile, Part, failure};
use super::guesses::{first_misfit, trimmed};
use super::table::refusal;
use crate::adapt::{adapt, sql_field};
use crate::file_names::FILE_COLUMN;
use crate::scan_filter::Filter;
use crate::threads::blocking;

const BATCH_BYTES_MAX: u64 = 8 << 20;

#[derive(Debug, Clone)]
pub(crate) struct OtherSource {
    schema: SchemaRef,
    partitions: Vec<Vec<(Arc<FileScan>, Part)>>,
    files: usize,
    rows: u64,
    /// The most that a row of any of the files takes.
    pub(crate) row_bytes: u64,
    metrics: ExecutionPlanMetricsSet,
}

/// What one scan reads of one file.
#[derive(Debug)]
struct FileScan {
    file: Arc<OtherFile>,
    schema: SchemaRef,
    /// The file's columns that are read, in its own order.
    stored: Vec<usize>,
    /// Where each of the scan's columns is among those.
    places: Vec<Option<usize>>,
    row_bytes: u64,
}

impl OtherSource {
    pub(super) fn new<'a>(
        files: impl Iterator<Item = &'a Arc<OtherFile>>,
        schema: SchemaRef,
        filters: &[Filter],
        partitions_max: usize,
    ) -> Self {
        let (mut parts, mut count) = (Vec::new(), 0);
        for file in files {
            let scan = Arc::new(FileScan::new(file, &schema));
            parts.extend(file.contents.parts(filters, &schema).into_iter().map(|part| (Arc::clone(&scan), part)));
            count += 1;
        }
        let rows = parts.iter().map(|(_, part)| part.rows).fold(0, u64::saturating_add);
        let row_bytes = parts.iter().map(|(scan, _)| scan.row_bytes).max().unwrap_or(0);
        // A small table stays in one partition, and so in its order.
        let share = (rows / partitions_max.max(1) as u64 + 1).max(BATCH_BYTES_MAX / row_bytes.max(8));
        let (mut partitions, mut before) = (vec![Vec::new()], 0_u64);
        for part in parts {
            if before / share >= partitions.len() as u64 {
                partitions.push(Vec::new());
            }
            before = before.saturating_add(part.1.rows);
            partitions.last_mut().into_iter().for_each(|last| last.push(part.clone()));
        }
        Self { schema, partitions, files: count, rows, row_bytes, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// Every such scan in a plan.
    pub(crate) fn all_in(plan: &dyn ExecutionPlan) -> Vec<&Self> {
        let own = plan.downcast_ref::<DataSourceExec>().and_then(|exec| exec.data_source().downcast_ref());
        own.into_iter().chain(plan.children().into_iter().flat_map(|child| Self::all_in(child.as_ref()))).collect()
    }

    /// About how much its rows take.
    pub(crate) fn bytes(&self) -> u64 {
        self.rows.saturating_mul(self.row_bytes)
    }
}

impl FileScan {
    fn new(file: &Arc<OtherFile>, schema: &SchemaRef) -> Self {
        let names = distinct_names(file.contents.schema().fields());
        let by_name: std::collections::HashMap<_, _> = names.iter().zip(0_usize..).collect();
        let found: Vec<_> = schema.fields().iter().map(|field| by_name.get(field.name()).copied()).collect();
        let mut stored: Vec<_> = found.iter().copied().flatten().collect();
        stored.sort_unstable();
        stored.dedup();
        let places = found.iter().map(|at| stored.binary_search(at.as_ref()?).ok()).collect();
        let row_bytes = file.contents.row_bytes(&stored);
        Self { file: Arc::clone(file), schema: Arc::clone(schema), stored, places, row_bytes }
    }

    fn start(&self, part: Part, batch_rows: usize) -> Result<(File, Batches)> {
        let failed = |error: anyhow::Error| failure(&self.file.path, error);
        let file = File::open(&self.file.path).map_err(|error| failed(error.into()))?;
        self.file.check_unchanged(&file)?;
        let batch_rows = batch_rows.min((BATCH_BYTES_MAX / self.row_bytes.max(1)) as usize).max(1);
        let its_own = file.try_clone().map_err(|error| failed(error.into()))?;
        Ok((file, self.file.contents.read(its_own, part.number, self.stored.clone(), batch_rows).map_err(failed)?))
    }

    fn next(&self, (file, batches): &mut (File, Batches)) -> Result<Option<RecordBatch>> {
        let batch = batches.next().transpose();
        // A file that was rewritten explains a failure better than the reader does.
        self.file.check_unchanged(file)?;
        let Some(batch) = batch.map_err(|error| failure(&self.file.path, error))? else { return Ok(None) };
        let columns = self.schema.fields().iter().zip(&self.places).map(|(field, place)| {
            self.column(field, place.map(|at| batch.column(at)), batch.num_rows()).map_err(|cause| {
                let (path, name) = (self.file.path.display(), field.name());
                refusal(
                    ErrorKind::Schema,
                    &format!("{path}: column {name:?}: {cause}; --cast gives a column another type"),
                )
            })
        });
        let counted = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(Some(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns.collect::<Result<_>>()?,
            &counted,
        )?))
    }

    fn column(&self, field: &Field, stored: Option<&ArrayRef>, rows: usize) -> anyhow::Result<ArrayRef> {
        let to = field.data_type();
        let value = match (stored, self.file.folders.iter().rfind(|(key, _)| key == field.name())) {
            (Some(stored), _) => {
                let is_parsed = self.file.format == FileFormat::Csv && (to.is_primitive() || *to == DataType::Boolean);
                let stored = &if is_parsed { trimmed(stored) } else { Arc::clone(stored) };
                let is_guess = self.file.format != FileFormat::Parquet && !self.file.typed.contains(field.name());
                if is_guess && let Some(text) = first_misfit(stored, to) {
                    anyhow::bail!("{text} would lose digits as {to}");
                }
                let for_sql = sql_field(&Field::new("", stored.data_type().clone(), true));
                return Ok(conform(&adapt(stored, for_sql.data_type())?, to)?);
            }
            _ if field.name() == FILE_COLUMN => folder_value(Some(&self.file.path.to_string_lossy()), to)?,
            (None, Some((_, text))) => folder_value(text.as_deref(), to)?,
            (None, None) => return Ok(new_null_array(to, rows)),
        };
        Ok(take(&value, &UInt8Array::from(vec![0; rows]), None)?)
    }
}

/// Each batch is read on a spare thread, which never waits for the query.
fn read_part(scan: Arc<FileScan>, part: Part, batch_rows: usize) -> impl futures::Stream<Item = Result<RecordBatch>> {
    stream::try_unfold(None, move |reading| {
        let (scan, path) = (Arc::clone(&scan), scan.file.path.clone());
        let step = blocking(move || {
            let mut reading = reading.map_or_else(|| scan.start(part, batch_rows), Ok)?;
            Ok(scan.next(&mut reading)?.map(|batch| (batch, Some(reading))))
        });
        async move { step.await.unwrap_or_else(|_| Err(failure(&path, anyhow::anyhow!("it is damaged")))) }
    })
}

impl DataSource for OtherSource {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (parts, config) = (self.partitions.get(partition).cloned().unwrap_or_default(), context.session_config());
        let (batch_rows, metrics) = (config.batch_size(), BaselineMetrics::new(&self.metrics, partition));
        let batches = stream::iter(parts).flat_map(move |(scan, part)| read_part(scan, part, batch_rows));
        let batches = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches)))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let parts: usize = self.partitions.iter().map(Vec::len).sum();
        write!(f, "other formats, files={}, parts={parts}, projection=[{}]", self.files, columns.join(", "))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(&self.schema))
    }

    /// These have a join build on the smaller table.
    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let parts = if partition.is_some() { self.partitions.len() } else { 1 };
        let mut statistics = Statistics::new_unknown(&self.schema);
        statistics.num_rows = Precision::Inexact(self.rows as usize / parts);
        statistics.total_byte_size = Precision::Inexact(self.bytes() as usize / parts);
        Ok(Arc::new(statistics))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.metrics.clone()
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

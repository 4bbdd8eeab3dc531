//! One partition of a scan, as DataFusion polls it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::RecordBatchStream;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use futures::{Stream, StreamExt};
use ringscan::ScanStream;

use crate::adapt::adapt;
use crate::dictionaries::DictionaryCutter;
use crate::external;
use crate::meter::Meter;

/// Tokio's own budget lets a scan of cached data hold its thread for 128 batches. Queries that share reads
/// would drift apart in that time, and short ones would wait.
const BATCHES_PER_TURN: u32 = 8;

pub(crate) struct PartitionStream {
    scan: ScanStream,
    scanned: SchemaRef,
    projector: Option<Projector>,
    metrics: BaselineMetrics,
    meter: Arc<Meter>,
    batches_this_turn: u32,
    /// One for each column, or none if dictionaries stay whole.
    cutters: Vec<DictionaryCutter>,
}

impl PartitionStream {
    pub(crate) fn new(
        scan: ScanStream,
        scanned: SchemaRef,
        projector: Option<Projector>,
        metrics: &ExecutionPlanMetricsSet,
        meter: Arc<Meter>,
        partition: usize,
    ) -> Self {
        Self {
            scan,
            scanned,
            projector,
            metrics: BaselineMetrics::new(metrics, partition),
            meter,
            batches_this_turn: 0,
            cutters: Vec::new(),
        }
    }

    pub(crate) fn cutting_dictionaries(mut self) -> Self {
        self.cutters = vec![DictionaryCutter::default(); self.scanned.fields().len()];
        self
    }

    fn finish(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let (_, mut columns, rows) = batch.into_parts();
        for (column, cutter) in columns.iter_mut().zip(&mut self.cutters) {
            *column = cutter.cut_if_wasteful(column)?;
        }
        let columns = columns.iter().zip(self.scanned.fields()).map(|(column, field)| adapt(column, field.data_type()));
        let columns = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.scanned), columns, &options)?;
        match &self.projector {
            Some(projector) => projector.project_batch(&batch),
            None => Ok(batch),
        }
    }
}

impl Stream for PartitionStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let batches = std::mem::take(&mut self.batches_this_turn);
        if batches == BATCHES_PER_TURN {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let batch = ready!(self.scan.poll_next_unpin(context));
        self.batches_this_turn = batches + 1;
        if batch.is_none() || batches == 0 {
            self.meter.update(&self.scan.usage());
        }
        let batch = batch.map(|batch| self.finish(batch.map_err(external)?));
        self.metrics.record_poll(Poll::Ready(batch))
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        self.meter.update(&self.scan.usage());
    }
}

impl RecordBatchStream for PartitionStream {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.projector.as_ref().map_or(&self.scanned, Projector::output_schema))
    }
}

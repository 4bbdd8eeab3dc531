//! One partition of a scan that gives partial states, as DataFusion polls it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{RecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use futures::Stream;
use ringscan::ScanStream;
use ringscan_kernels::Aggregator;

use super::ScanAggregate;
use crate::external;
use crate::meter::Meter;

/// After so many steps, the other tasks of the thread get their turn, and the query may be cancelled.
const STEPS_PER_TURN: usize = 32;

pub(crate) struct AggregateStream {
    scan: ScanStream,
    plan: ScanAggregate,
    /// `None` once the last states have been given.
    aggregator: Option<Aggregator>,
    memory: MemoryReservation,
    metrics: BaselineMetrics,
    aggregated_rows: Count,
    meter: Arc<Meter>,
}

impl AggregateStream {
    pub(crate) fn new(
        (scan, meter): (ScanStream, Arc<Meter>),
        (plan, aggregator): (ScanAggregate, Aggregator),
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
        context: &TaskContext,
    ) -> Self {
        // Handing its states on early frees its memory, as a spill does.
        let consumer = MemoryConsumer::new(format!("ScanAggregate[{partition}]")).with_can_spill(!plan.keys.is_empty());
        Self {
            scan,
            plan,
            aggregator: Some(aggregator),
            memory: consumer.register(context.memory_pool()),
            metrics: BaselineMetrics::new(metrics, partition),
            aggregated_rows: MetricBuilder::new(metrics)
                .with_type(MetricType::Summary)
                .counter("rows_aggregated", partition),
            meter,
        }
    }

    fn poll_states(&mut self, context: &Context<'_>) -> Poll<Result<Option<RecordBatch>>> {
        let Some(aggregator) = &mut self.aggregator else { return Poll::Ready(Ok(None)) };
        let (plan, _timer) = (&self.plan, self.metrics.elapsed_compute().timer());
        for _ in 0..STEPS_PER_TURN {
            let Some(passed) = ready!(self.scan.poll_step(context, |columns, rows| aggregator.update(columns, rows)))
            else {
                for totals in self.scan.take_totals() {
                    aggregator.add_totals(&totals).map_err(|error| explain(error, plan))?;
                }
                let states = take_states(aggregator, plan)?;
                self.aggregator = None;
                self.memory.free();
                self.meter.update(&self.scan.usage());
                return Poll::Ready(Ok(Some(states).filter(|states| states.num_rows() > 0)));
            };
            let passed = passed.map_err(external)?.map_err(|error| explain(error, plan))?;
            self.aggregated_rows.add(passed);
            let has_groups = passed > 0 && !plan.keys.is_empty();
            if has_groups && (aggregator.is_full() || self.memory.try_resize(aggregator.bytes()).is_err()) {
                self.memory.free();
                return Poll::Ready(take_states(aggregator, plan).map(Some));
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

fn take_states(aggregator: &mut Aggregator, plan: &ScanAggregate) -> Result<RecordBatch> {
    let states = aggregator.take_states().map_err(|error| explain(error, plan))?;
    let options = RecordBatchOptions::new().with_row_count(Some(states.first().map_or(1, Array::len)));
    let columns = states.iter().zip(plan.schema.fields()).map(|(array, field)| into_type(array, field.data_type()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(&plan.schema), columns.collect::<Result<_>>()?, &options)?)
}

/// Keys come from the kernels as their columns' values. The plan may have them wider, or as a dictionary.
fn into_type(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let DataType::Dictionary(key_type, value_type) = to else { return Ok(cast(array, to)?) };
    let keys = cast(&UInt32Array::new((0..array.len() as u32).collect(), array.nulls().cloned()), key_type)?;
    let data = keys.to_data().into_builder().data_type(to.clone()).child_data(vec![cast(array, value_type)?.to_data()]);
    Ok(make_array(data.build()?))
}

fn explain(error: ringscan_kernels::Error, plan: &ScanAggregate) -> DataFusionError {
    match error {
        ringscan_kernels::Error::Overflow { aggregate, data_type } => exec_datafusion_err!(
            "overflow: the sum of {} does not fit {data_type}; cast it to DOUBLE, or to a wider DECIMAL, first",
            plan.calls[aggregate].argument
        ),
        ringscan_kernels::Error::Caller(cause) => cause.downcast().map_or_else(DataFusionError::External, |own| *own),
        other => DataFusionError::External(other.into()),
    }
}

impl Stream for AggregateStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.meter.update(&self.scan.usage());
        let states = ready!(self.poll_states(context));
        if states.is_err() {
            self.aggregator = None;
        }
        self.metrics.record_poll(Poll::Ready(states.transpose()))
    }
}

impl Drop for AggregateStream {
    fn drop(&mut self) {
        self.meter.update(&self.scan.usage());
    }
}

impl RecordBatchStream for AggregateStream {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.plan.schema)
    }
}

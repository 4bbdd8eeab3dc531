//! The leaf of a physical plan: one engine scan, shared by all partitions.

mod data_source;
mod errors;
mod opening;
mod travel;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use datafusion::prelude::SessionConfig;
use ringscan::internal::Pushdown;
use ringscan::{Column, Scan, ScanOptions, ScanStream, Snapshot};
use ringscan_kernels::{Aggregator, Predicate};
use tracing::Span;

pub use self::errors::for_travel;
pub(crate) use self::errors::{NO_ANSWER, after_travel, lost_worker};
use self::opening::Opening;
pub use self::travel::{ComputedParts, Distributed, PlainParts, ScanNode, ScanParts};
use crate::compute::{AggregateStream, Computed, ScanAggregate, predicate_of, types_of};
use crate::meter::Meter;
use crate::scan_filter::{ExpressionFilter, Filter, is_dynamic, physical_filters};
use crate::stream::PartitionStream;
use crate::table::QueryListing;
use crate::{RingscanOptions, external};

/// A scan smaller than this gains nothing from partitions, and so keeps file order.
const SMALL_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct RingscanSource {
    snapshot: Snapshot,
    /// Set on a worker, whose snapshot has no files until the scan is first polled.
    opening: Option<Opening>,
    /// Keeps the listing findable by the query's other scans of this table.
    _shared: Option<QueryListing>,
    columns: Vec<Column>,
    /// What the columns are called in SQL.
    scanned: SchemaRef,
    /// Set if fields of structs are read in place of whole columns, or some columns are read only for the scan's own filters.
    projector: Option<Projector>,
    limit: Option<u64>,
    /// What the plan does to these rows next, in terms of `scanned`.
    filters: Vec<Filter>,
    /// What the scan has taken over from the plan. Its filters are among those above too, where they serve to skip.
    computed: Computed,
    /// Whether the dynamic ones are known to be meant for these rows. See [`crate::rules`].
    is_checked: bool,
    /// Whether a batch may get only the part of a large dictionary that it uses. See [`crate::dictionaries`].
    cuts_dictionaries: bool,
    /// The order that is promised for each partition.
    ordering: Vec<(Column, SortOptions)>,
    /// The first key of a sort above the scan, and whether it descends.
    sorted_by: Option<(Column, bool)>,
    /// The exact nulls of whole columns, where the headers tell.
    null_counts: Arc<HashMap<Column, u64>>,
    /// The worker that these files belong to, in a distributed plan.
    home: Option<String>,
    /// How many partitions have been opened, over all executions.
    opened: Arc<AtomicUsize>,
    /// About how much will be read.
    pub(crate) bytes: u64,
    partitions: usize,
    metrics: ExecutionPlanMetricsSet,
    /// The span in which it was planned. DataFusion opens partitions in tasks that have none.
    span: Span,
}

/// An extension of the config of a session whose scans give their rows in file order.
#[derive(Debug)]
pub(crate) struct InFileOrder;

impl InFileOrder {
    fn is_set(config: &SessionConfig) -> bool {
        config.get_extension::<Self>().is_some()
    }
}

type Partition = (ScanStream, Arc<Meter>);

impl RingscanSource {
    pub(crate) fn new(
        snapshot: Snapshot,
        shared: Option<QueryListing>,
        columns: &[usize],
        scanned: SchemaRef,
        limit: Option<usize>,
        config: &SessionConfig,
    ) -> Self {
        let (limit, mut bytes) = (limit.map(|limit| limit as u64), snapshot.estimate_bytes(columns));
        let rows = snapshot.num_rows();
        if let Some(limit) = limit {
            let share = rows.map_or(limit.saturating_mul(64), |rows| (bytes / rows.max(1) + 1).saturating_mul(limit));
            bytes = bytes.min(share);
        }
        let is_small = bytes < SMALL_BYTES && limit.or(rows).is_some_and(|rows| rows < SMALL_BYTES);
        let keys = snapshot.sort_order().iter().take_while(|(at, _)| columns.contains(at));
        let null_counts = columns.iter().filter_map(|&at| Some((at.into(), snapshot.null_count(at)?)));
        Self {
            filters: Vec::new(),
            computed: Computed::default(),
            is_checked: false,
            cuts_dictionaries: false,
            ordering: keys.map(|&(at, options)| (at.into(), options)).collect(),
            sorted_by: None,
            null_counts: Arc::new(null_counts.collect()),
            home: None,
            opened: Arc::default(),
            snapshot,
            opening: None,
            _shared: shared,
            columns: columns.iter().map(|&at| at.into()).collect(),
            scanned,
            projector: None,
            limit,
            bytes,
            // A plan does things to a lone partition, such as a final aggregate, that must not be done to each worker's share.
            partitions: if (is_small && config.get_extension::<Distributed>().is_none()) || InFileOrder::is_set(config)
            {
                1
            } else {
                config.target_partitions()
            },
            metrics: ExecutionPlanMetricsSet::new(),
            span: Span::current(),
        }
    }

    /// The filters of the logical plan, whose columns are never mixed up. Any that cannot be planned here is left out.
    pub(crate) fn with_filters(self, filters: &[Expr], props: &ExecutionProps) -> Self {
        if self.limit.is_some() {
            return self;
        }
        Self { filters: physical_filters(filters, &self.scanned, props), ..self }
    }

    /// The same scan, with only those dynamic filters that have these ids.
    pub(crate) fn trusting(&self, ids: &[u64]) -> Self {
        let is_kept =
            |filter: &&Filter| !is_dynamic(filter) || filter.expression_id().is_some_and(|id| ids.contains(&id));
        Self { filters: self.filters.iter().filter(is_kept).cloned().collect(), is_checked: true, ..self.clone() }
    }

    /// The same scan, giving the states of an aggregate of its output. `None` unless the kernels can work those out.
    pub(crate) fn aggregating(&self, aggregate: &ScanAggregate) -> Option<Self> {
        if self.computed.aggregate.is_some() {
            return None;
        }
        let expressions = aggregate.expressions().map(|expr| self.unproject(expr).ok()).collect::<Option<_>>()?;
        let kinds: Vec<_> = aggregate.calls.iter().map(|call| call.kind).collect();
        let aggregate = ScanAggregate::of_expressions(expressions, &kinds, Arc::clone(&aggregate.schema))?;
        Aggregator::new(&aggregate.translate(&self.scanned)?, &self.stored_types().ok()?).ok()?;
        let computed = Computed { aggregate: Some(aggregate), ..self.computed.clone() };
        Some(Self { computed, projector: None, ordering: Vec::new(), sorted_by: None, ..self.clone() })
    }

    /// Whether the scan can apply a filter over `scanned` itself.
    ///
    /// DataFusion moves physical filters by the names of their columns, and some go astray. So the scan takes only those
    /// that the logical plan has given it too, which are in `known`.
    fn can_take_over(&self, filter: &Filter, known: &[Predicate], types: &[DataType]) -> bool {
        predicate_of(filter, &self.scanned).is_some_and(|predicate| {
            known.contains(&predicate) && ringscan_kernels::Filter::new(&predicate, types).is_ok()
        })
    }

    /// The types that the engine gives the kernels, before SQL adapts them.
    fn stored_types(&self) -> Result<Vec<DataType>> {
        Ok(types_of(self.snapshot.scan_schema(&self.columns).map_err(external)?.as_ref()))
    }

    /// How many of the scanned columns the engine gives out. The order is checked on those, so a sorted scan has all.
    fn output_columns(&self) -> usize {
        match &self.projector {
            Some(projector) if !self.computed.filters.is_empty() && self.ordering.is_empty() => {
                let used = projector.projection().iter().flat_map(|projected| collect_columns(&projected.expr));
                used.map(|column| column.index() + 1).max().unwrap_or(0)
            }
            _ => self.columns.len(),
        }
    }

    pub(crate) fn cutting_dictionaries(&self) -> Self {
        Self { cuts_dictionaries: true, ..self.clone() }
    }

    pub(crate) fn count_unopened(&self, files: usize) {
        MetricBuilder::new(&self.metrics)
            .with_type(MetricType::Summary)
            .global_counter("files_skipped_unopened")
            .add(files);
    }

    /// `None` for any other node.
    pub(crate) fn of(plan: &dyn ExecutionPlan) -> Option<&Self> {
        plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
    }

    /// Every scan in a plan. One that has been shared out among workers counts once.
    pub(crate) fn all_in<'a>(plan: &'a dyn ExecutionPlan, distributed: Option<&Distributed>) -> Vec<&'a Self> {
        let plan = distributed.map_or(plan, |distributed| (distributed.whole_scan)(plan));
        let below = plan.children().into_iter().flat_map(|child| Self::all_in(child.as_ref(), distributed));
        Self::of(plan).into_iter().chain(below).collect()
    }

    /// About how much will be read, without what zones and indexes rule out.
    pub(crate) async fn bytes_to_read(&self, config: &SessionConfig) -> u64 {
        if self.filters.is_empty() && self.computed.aggregate.is_none() {
            return self.bytes;
        }
        let estimate = async {
            let pushdown = self.pushdown(&RingscanOptions::of(config.options()), false).ok()?;
            self.snapshot.bytes_to_read(&self.options(config), pushdown).ok()?.await.ok()
        };
        // Whatever is wrong will fail the scan itself.
        estimate.await.map_or(self.bytes, |bytes| bytes.min(self.bytes))
    }

    /// The mean size of a row, if the rows have been counted.
    pub(crate) fn row_bytes(&self) -> Option<u64> {
        self.bytes.checked_div(self.rows()?)
    }

    fn rows(&self) -> Option<u64> {
        Some(self.snapshot.num_rows().filter(|_| self.opening.is_none())?.min(self.limit.unwrap_or(u64::MAX)))
    }

    fn schema(&self) -> &SchemaRef {
        match &self.computed.aggregate {
            Some(aggregate) => &aggregate.schema,
            None => self.projector.as_ref().map_or(&self.scanned, Projector::output_schema),
        }
    }

    fn position(&self, column: &Column) -> Option<usize> {
        self.columns.iter().position(|known| known == column)
    }

    /// An expression over the output, as one over `scanned`.
    fn unproject(&self, expr: &Filter) -> Result<Filter> {
        self.projector
            .as_ref()
            .map_or_else(|| Ok(Arc::clone(expr)), |projector| projector.projection().unproject_expr(expr))
    }

    fn options(&self, config: &SessionConfig) -> ScanOptions {
        let options = ScanOptions::new()
            .with_columns(self.columns.iter().cloned())
            .with_ordered(self.bytes < SMALL_BYTES || !self.ordering.is_empty() || InFileOrder::is_set(config))
            .with_batch_rows_max(config.batch_size());
        let options = if let Some(limit) = self.limit { options.with_rows(..limit) } else { options };
        RingscanOptions::of(config.options()).apply(options)
    }

    fn pushdown(&self, ours: &RingscanOptions, may_be_dynamic: bool) -> Result<Pushdown> {
        let sorted_by =
            self.sorted_by.as_ref().and_then(|(column, descending)| Some((self.position(column)?, *descending)));
        let takes_dynamic = may_be_dynamic && (self.is_checked || sorted_by.is_some());
        let filters = self.filters.iter().filter(|filter| takes_dynamic || !is_dynamic(filter));
        let skipping = ExpressionFilter::new(filters, &self.scanned, sorted_by, self.is_checked, ours)?;
        Ok(Pushdown {
            skipping: skipping.map(|filter| Arc::new(filter) as _),
            predicate: self.computed.predicate(&self.scanned)?,
            output_columns: Some(self.output_columns()),
            totals: self.computed.aggregation(&self.scanned)?.and_then(|aggregation| aggregation.totalled_columns()),
            uses_zones: ours.zone_maps,
            relies_on_order: !self.ordering.is_empty(),
        })
    }

    /// A scan for all partitions to share, or for one alone.
    fn scan(&self, context: &Arc<TaskContext>, shard: Option<usize>) -> Result<Scan> {
        let (config, _entered) = (context.session_config(), self.span.enter());
        // Every operator of one execution is given the same context.
        let mut options = self.options(config).with_query_id(Arc::as_ptr(context).addr() as u64);
        if let Some(shard) = shard {
            options = options.with_shard(shard, self.partitions);
        }
        // When a plan runs again, as a recursive query's does, a dynamic filter may still hold the last run's bound.
        let is_first_run = self.opened.fetch_add(shard.map_or(self.partitions, |_| 1), Relaxed) < self.partitions;
        let pushdown = self.pushdown(&RingscanOptions::of(config.options()), is_first_run)?;
        self.snapshot.scan_through(&options, pushdown).map_err(external)
    }

    fn wrap(
        &self,
        (scan, meter): Partition,
        partition: usize,
        context: &TaskContext,
    ) -> Result<SendableRecordBatchStream> {
        if let Some((plan, aggregation)) =
            self.computed.aggregate.clone().zip(self.computed.aggregation(&self.scanned)?)
        {
            let aggregator = Aggregator::new(&aggregation, &types_of(&scan.schema()));
            let aggregator = aggregator.map_err(|error| internal_datafusion_err!("{error}"))?;
            let stream = AggregateStream::new((scan, meter), (plan, aggregator), &self.metrics, partition, context);
            return Ok(Box::pin(cooperative(stream)));
        }
        let given = Arc::new(self.scanned.project(&Vec::from_iter(0..self.output_columns()))?);
        let stream = PartitionStream::new(scan, given, self.projector.clone(), &self.metrics, meter, partition);
        Ok(Box::pin(cooperative(if self.cuts_dictionaries { stream.cutting_dictionaries() } else { stream })))
    }
}

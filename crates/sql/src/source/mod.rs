//! The leaf of a physical plan: one engine scan, shared by all partitions.

mod travel;

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::{DataSource, DataSourceExec, OpenArgs};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::expressions::Column as ColumnExpr;
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion::physical_expr::{
    EquivalenceProperties, PhysicalExpr, PhysicalSortExpr, conjunction, create_physical_expr,
};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning, SortOrderPushdownResult};
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;
use ringscan::{Column, Scan, ScanOptions, ScanStream, Snapshot};
use tracing::Span;

pub use self::travel::{Distributed, PlainParts, ScanNode, ScanParts};
use crate::meter::Meter;
use crate::sieve::{Filter, FilterSieve, is_dynamic};
use crate::stream::PartitionStream;
use crate::struct_fields::Narrowed;
use crate::table::QuerySurvey;
use crate::{RingscanOptions, external, struct_fields};

/// A scan smaller than this gains nothing from partitions, and so keeps file order.
const SMALL_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct RingscanSource {
    snapshot: Snapshot,
    /// Keeps the survey findable by the query's other scans of this table.
    _shared: Option<QuerySurvey>,
    columns: Vec<Column>,
    /// What the columns are called in SQL.
    scanned: SchemaRef,
    /// Set if fields of structs are read in place of whole columns.
    projector: Option<Projector>,
    limit: Option<u64>,
    /// What the plan does to these rows next, in terms of `scanned`.
    filters: Vec<Filter>,
    /// Whether the dynamic ones are known to be meant for these rows. See [`crate::rules`].
    is_checked: bool,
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

/// The partitions of one execution that have not been opened yet.
#[derive(Default)]
struct Unopened(Mutex<Vec<Option<Partition>>>);

type Partition = (ScanStream, Arc<Meter>);

impl RingscanSource {
    pub(crate) fn new(
        snapshot: Snapshot,
        shared: Option<QuerySurvey>,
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
            is_checked: false,
            ordering: keys.map(|&(at, options)| (at.into(), options)).collect(),
            sorted_by: None,
            null_counts: Arc::new(null_counts.collect()),
            home: None,
            opened: Arc::default(),
            snapshot,
            _shared: shared,
            columns: columns.iter().map(|&at| at.into()).collect(),
            scanned,
            projector: None,
            limit,
            bytes,
            // A plan does things to a lone partition, such as a final aggregate, that must not be done to each worker's share.
            partitions: if is_small && config.get_extension::<Distributed>().is_none() {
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
        let Some(schema) = DFSchema::try_from(Arc::clone(&self.scanned)).ok().filter(|_| self.limit.is_none()) else {
            return self;
        };
        let planning = PhysicalPlanningContext::default();
        let plan = |filter: &Expr| create_physical_expr(&unnormalize_col(filter.clone()), &schema, props, &planning);
        Self { filters: filters.iter().filter_map(|filter| plan(filter).ok()).collect(), ..self }
    }

    /// The same scan, with only those dynamic filters that have these ids.
    pub(crate) fn trusting(&self, ids: &[u64]) -> Self {
        let is_kept =
            |filter: &&Filter| !is_dynamic(filter) || filter.expression_id().is_some_and(|id| ids.contains(&id));
        Self { filters: self.filters.iter().filter(is_kept).cloned().collect(), is_checked: true, ..self.clone() }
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

    /// Every scan in a plan.
    pub(crate) fn all_in(plan: &dyn ExecutionPlan) -> Vec<&Self> {
        Self::of(plan)
            .into_iter()
            .chain(plan.children().into_iter().flat_map(|child| Self::all_in(child.as_ref())))
            .collect()
    }

    /// The mean size of a row, if the rows have been counted.
    pub(crate) fn row_bytes(&self) -> Option<u64> {
        self.bytes.checked_div(self.rows()?)
    }

    fn rows(&self) -> Option<u64> {
        Some(self.snapshot.num_rows()?.min(self.limit.unwrap_or(u64::MAX)))
    }

    fn schema(&self) -> &SchemaRef {
        self.projector.as_ref().map_or(&self.scanned, Projector::output_schema)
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

    /// A scan for all partitions to share, or for one alone.
    fn scan(&self, context: &Arc<TaskContext>, shard: Option<usize>) -> Result<Scan> {
        let (config, _entered) = (context.session_config(), self.span.enter());
        let ours = config.options().extensions.get::<RingscanOptions>().cloned().unwrap_or_default();
        let options = ScanOptions::new()
            .with_columns(self.columns.iter().cloned())
            .with_ordered(self.bytes < SMALL_BYTES || !self.ordering.is_empty())
            .with_batch_rows_max(config.batch_size())
            // Every operator of one execution is given the same context.
            .with_query_id(Arc::as_ptr(context).addr() as u64);
        let options = if let Some(limit) = self.limit { options.with_rows(..limit) } else { options };
        let options =
            ours.apply(shard.into_iter().fold(options, |options, shard| options.with_shard(shard, self.partitions)));

        // When a plan runs again, as a recursive query's does, a dynamic filter may still hold the last run's bound.
        let is_first_run = self.opened.fetch_add(shard.map_or(self.partitions, |_| 1), Relaxed) < self.partitions;
        let sorted_by =
            self.sorted_by.as_ref().and_then(|(column, descending)| Some((self.position(column)?, *descending)));
        let takes_dynamic = is_first_run && (self.is_checked || sorted_by.is_some());
        let filters = self.filters.iter().filter(|filter| takes_dynamic || !is_dynamic(filter));
        match FilterSieve::new(filters, &self.scanned, sorted_by, self.is_checked, &ours)? {
            Some(sieve) => self.snapshot.scan_through(&options, Arc::new(sieve)),
            None => self.snapshot.scan(&options),
        }
        .map_err(external)
    }

    fn wrap(&self, (scan, meter): (ScanStream, Arc<Meter>), partition: usize) -> SendableRecordBatchStream {
        let stream = PartitionStream::new(
            scan,
            Arc::clone(&self.scanned),
            self.projector.clone(),
            &self.metrics,
            meter,
            partition,
        );
        Box::pin(cooperative(stream))
    }
}

impl DataSource for RingscanSource {
    /// Without shared state each partition reads a fixed part, so that a process may run only some of them.
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(self.wrap(
            (self.scan(&context, Some(partition))?.into_stream(), Arc::new(Meter::new(&self.metrics))),
            partition,
        ))
    }

    fn create_sibling_state(&self, config: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        config.execution.enable_file_stream_work_stealing.then(|| Arc::new(Unopened::default()) as _)
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        let Some(unopened) = args.sibling_state.as_deref().and_then(<dyn Any + Send + Sync>::downcast_ref::<Unopened>)
        else {
            return self.open(args.partition, args.context);
        };
        let mut unopened = unopened.0.lock();
        // A partition that is opened a second time means that the plan is being run again.
        if unopened.get(args.partition).is_none_or(Option::is_none) {
            let (scan, meter) = (self.scan(&args.context, None)?, Arc::new(Meter::new(&self.metrics)));
            *unopened = scan
                .into_partitions(self.partitions)
                .into_iter()
                .map(|scan| Some((scan, Arc::clone(&meter))))
                .collect();
        }
        let scan = unopened.get_mut(args.partition).and_then(Option::take);
        Ok(self.wrap(
            scan.ok_or_else(|| internal_datafusion_err!("the scan has no partition {}", args.partition))?,
            args.partition,
        ))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.scanned.fields().iter().map(|field| field.name().as_str()).collect();
        let (files, partitions) = (self.snapshot.paths().len(), self.partitions);
        write!(f, "ringscan, files={files}, partitions={partitions}, projection=[{}]", columns.join(", "))?;
        self.limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))?;
        if !self.filters.is_empty() {
            write!(f, ", predicate={}", conjunction(self.filters.iter().cloned()))?;
        }
        self.eq_properties()
            .output_ordering()
            .iter()
            .try_for_each(|ordering| write!(f, ", output_ordering=[{ordering}]"))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        let keys = self.ordering.iter().map_while(|(column, options)| {
            let at = self.position(column)?;
            Some(PhysicalSortExpr::new(Arc::new(ColumnExpr::new(self.scanned.field(at).name(), at)), *options))
        });
        let scanned = EquivalenceProperties::new_with_orderings(Arc::clone(&self.scanned), [keys]);
        match self.projector.as_ref().map(|projector| projector.projection().projection_mapping(&self.scanned)) {
            None => scanned,
            Some(Ok(mapping)) => scanned.project(&mapping, Arc::clone(self.schema())),
            Some(Err(_)) => EquivalenceProperties::new(Arc::clone(self.schema())),
        }
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = self.rows().map(|rows| rows as usize);
        let parts = if partition.is_some() { self.partitions } else { 1 };
        // An exact count can become a query's answer, so it has to be that of the rows that really come out.
        let is_exact = parts == 1 && self.filters.is_empty();
        let count = |count: Option<usize>| {
            count.map_or(Precision::Absent, |count| {
                if is_exact { Precision::Exact(count) } else { Precision::Inexact(count / parts) }
            })
        };
        let mut statistics = Statistics::new_unknown(self.schema());
        (statistics.num_rows, statistics.total_byte_size) =
            (count(rows), Precision::Inexact(self.bytes as usize / parts));
        if self.limit.is_none() && self.projector.is_none() {
            for (figures, column) in statistics.column_statistics.iter_mut().zip(&self.columns) {
                figures.null_count = count(self.null_counts.get(column).map(|&nulls| nulls as usize));
            }
        }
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

    fn try_swapping_with_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        let merged = match &self.projector {
            Some(projector) => &projector.projection().try_merge(projection)?,
            None => projection,
        };
        let Some(narrowed) = struct_fields::narrow(merged, &self.filters, &self.columns, &self.scanned)? else {
            return Ok(None);
        };
        let Narrowed { columns, schema: scanned, projection: narrow_projection, filters } = narrowed;
        // SQL sees a struct in runs as a plain one, whose fields the engine cannot read alone.
        if self.snapshot.scan_schema(&columns).is_err() {
            return Ok(None);
        }
        let output = projection.project_schema(self.schema())?;
        let projector = Some(narrow_projection.make_projector_with_schema_metadata(&scanned, &output)?);
        Ok(Some(Arc::new(Self { columns, scanned, projector, filters, ..self.clone() })))
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Filter>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        let result = FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; filters.len()]);
        let mut this = Self { is_checked: false, ..self.clone() };
        let dynamic = filters.iter().filter(|filter| self.limit.is_none() && is_dynamic(filter));
        for filter in dynamic.filter_map(|filter| self.unproject(filter).ok()) {
            if !this.filters.contains(&filter) {
                this.filters.push(filter);
            }
        }
        Ok(if this.filters.len() > self.filters.len() { result.with_updated_node(Arc::new(this)) } else { result })
    }

    /// The sort stays. If it is a top-k, its best rows are read first, and rule out the rest.
    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Arc<dyn DataSource>>> {
        let key = order.first().filter(|_| self.limit.is_none()).and_then(|key| {
            let at = self.unproject(&key.expr).ok()?.downcast_ref::<ColumnExpr>()?.index();
            Some((self.columns.get(at)?.clone(), key.options))
        });
        // A sort whose first key is the declared one streams, and stops early by itself.
        let Some((column, options)) = key.filter(|key| self.ordering.first() != Some(key)) else {
            return Ok(SortOrderPushdownResult::Unsupported);
        };
        let this = Self { sorted_by: Some((column, options.descending)), ordering: Vec::new(), ..self.clone() };
        Ok(SortOrderPushdownResult::Inexact { inner: Arc::new(this) })
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let projected = self.projector.iter().flat_map(|projector| projector.projection().iter());
        for expr in projected.map(|projected| &projected.expr).chain(&self.filters) {
            if f(expr)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }
}

impl fmt::Debug for RingscanSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

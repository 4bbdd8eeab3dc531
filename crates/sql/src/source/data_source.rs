//! What DataFusion asks of a scan: its properties, which parts of the plan it takes over, and its partitions.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::{DataSource, OpenArgs};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column as ColumnExpr, Literal};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr, conjunction};
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, Partitioning, SortOrderPushdownResult};
use parking_lot::Mutex;

use super::{Partition, RingscanSource};
use crate::RingscanOptions;
use crate::compute::{Computed, ScanAggregate, predicate_of};
use crate::meter::Meter;
use crate::scan_filter::{Filter, is_dynamic, terms_of};
use crate::struct_fields::{self, Narrowed};

/// One row in so many is taken to pass a filter, as DataFusion guesses too.
const ROWS_PER_PASSING_ROW: usize = 5;

/// The partitions of one execution that have not been opened yet.
#[derive(Default)]
struct Unopened(Mutex<Vec<Option<Partition>>>);

impl DataSource for RingscanSource {
    /// Without shared state each partition reads a fixed part, so that a process may run only some of them.
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if let Some(opening) = &self.opening {
            return Ok(opening.then(self, move |opened| opened.open(partition, context)));
        }
        let scan = self.scan(&context, Some(partition))?.into_stream();
        self.wrap((scan, Arc::new(Meter::new(&self.metrics, &context))), partition, &context)
    }

    fn create_sibling_state(&self, config: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        config.execution.enable_file_stream_work_stealing.then(|| Arc::new(Unopened::default()) as _)
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        if let Some(opening) = &self.opening {
            return Ok(opening.then(self, move |opened| opened.open_with_args(args)));
        }
        let Some(unopened) = args.sibling_state.as_deref().and_then(<dyn Any + Send + Sync>::downcast_ref::<Unopened>)
        else {
            return self.open(args.partition, args.context);
        };
        let mut unopened = unopened.0.lock();
        // A partition that is opened a second time means that the plan is being run again.
        if unopened.get(args.partition).is_none_or(Option::is_none) {
            let (scan, meter) = (self.scan(&args.context, None)?, Arc::new(Meter::new(&self.metrics, &args.context)));
            *unopened = scan
                .into_partitions(self.partitions)
                .into_iter()
                .map(|scan| Some((scan, Arc::clone(&meter))))
                .collect();
        }
        let scan = unopened.get_mut(args.partition).and_then(Option::take);
        let scan = scan.ok_or_else(|| internal_datafusion_err!("the scan has no partition {}", args.partition))?;
        self.wrap(scan, args.partition, &args.context)
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.scanned.fields().iter().map(|field| field.name().as_str()).collect();
        let (files, partitions) = (self.snapshot.paths().len(), self.partitions);
        write!(f, "ringscan, files={files}, partitions={partitions}, projection=[{}]", columns.join(", "))?;
        self.limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))?;
        if !self.filters.is_empty() {
            write!(f, ", predicate={}", conjunction(self.filters.iter().cloned()))?;
        }
        write!(f, "{}", self.computed)?;
        self.eq_properties()
            .output_ordering()
            .iter()
            .try_for_each(|ordering| write!(f, ", output_ordering=[{ordering}]"))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        if let Some(aggregate) = &self.computed.aggregate {
            return EquivalenceProperties::new(Arc::clone(&aggregate.schema));
        }
        let keys = self.ordering.iter().map_while(|(column, options)| {
            let at = self.position(column)?;
            Some(PhysicalSortExpr::new(Arc::new(ColumnExpr::new(self.scanned.field(at).name(), at)), *options))
        });
        let mut scanned = EquivalenceProperties::new_with_orderings(Arc::clone(&self.scanned), [keys]);
        // Rows that are sorted by two keys, and filtered to one value of the first, are sorted by the second.
        for filter in self.computed.filters.iter().filter(|_| self.ordering.len() > 1) {
            if let Some(equal) = filter.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Operator::Eq)
                && equal.right().is::<Literal>()
            {
                // If this fails, the plan only sorts again.
                let _ = scanned.add_equal_conditions(Arc::clone(equal.left()), Arc::clone(equal.right()));
            }
        }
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
        if self.computed.aggregate.is_some() {
            return Ok(Arc::new(Statistics::new_unknown(self.schema())));
        }
        let rows = self.rows().map(|rows| rows as usize);
        let thinning = if self.computed.filters.is_empty() { 1 } else { ROWS_PER_PASSING_ROW };
        let parts = thinning * if partition.is_some() { self.partitions } else { 1 };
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
        if self.computed.aggregate.is_some() {
            return Ok(None);
        }
        let merged = match &self.projector {
            Some(projector) => &projector.projection().try_merge(projection)?,
            None => projection,
        };
        let all_filters = [&self.filters[..], &self.computed.filters].concat();
        let narrowed = struct_fields::narrow(merged, &all_filters, &self.columns, &self.scanned)?;
        let Narrowed { columns, schema: scanned, projection: narrow_projection, mut filters, has_access } = narrowed;
        let only_picks_columns = merged.iter().all(|projected| projected.expr.is::<ColumnExpr>());
        if !has_access && (self.computed.filters.is_empty() || !only_picks_columns) {
            return Ok(None);
        }
        let computed = Computed { filters: filters.split_off(self.filters.len()), aggregate: None };
        // SQL sees a struct in runs as a plain one, whose fields the engine cannot read alone.
        if self.snapshot.scan_schema(&columns).is_err() {
            return Ok(None);
        }
        let output = projection.project_schema(self.schema())?;
        let projector = Some(narrow_projection.make_projector_with_schema_metadata(&scanned, &output)?);
        Ok(Some(Arc::new(Self { columns, scanned, projector, filters, computed, ..self.clone() })))
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Filter>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        let mut answers = vec![PushedDown::No; filters.len()];
        if filters.is_empty() || self.limit.is_some() || self.computed.aggregate.is_some() {
            return Ok(FilterPushdownPropagation::with_parent_pushdown_result(answers));
        }
        let (computes, types) = (RingscanOptions::of(config).compute_in_scan, self.stored_types()?);
        let known = self.filters.iter().flat_map(|filter| terms_of(filter, Operator::And));
        let known: Vec<_> = known.filter_map(|term| predicate_of(term, &self.scanned)).collect();
        let (mut this, mut has_changed) = (self.clone(), false);
        for (filter, answer) in filters.iter().zip(&mut answers) {
            let Ok(filter) = self.unproject(filter) else { continue };
            if computes && self.can_take_over(&filter, &known, &types) {
                this.computed.filters.push(filter);
                (*answer, has_changed) = (PushedDown::Yes, true);
            } else if is_dynamic(&filter) && !this.filters.contains(&filter) {
                this.filters.push(filter);
                (this.is_checked, has_changed) = (false, true);
            }
        }
        let result = FilterPushdownPropagation::with_parent_pushdown_result(answers);
        Ok(if has_changed { result.with_updated_node(Arc::new(this)) } else { result })
    }

    /// The sort stays. If it is a top-k, its best rows are read first, and rule out the rest.
    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Arc<dyn DataSource>>> {
        let key = order.first().filter(|_| self.limit.is_none() && self.computed.aggregate.is_none()).and_then(|key| {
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
        let aggregated = self.computed.aggregate.iter().flat_map(ScanAggregate::expressions);
        for expr in projected.map(|projected| &projected.expr).chain(&self.filters).chain(aggregated) {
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

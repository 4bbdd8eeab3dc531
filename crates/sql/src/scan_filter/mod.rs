//! The filters above a scan, as the engine asks about them. The plan or the scan applies them all again, so the
//! only duty here is never to rule out a row that would pass.

mod chains;
mod prunable;
mod stack;
mod statistics;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_expr::expressions::{Column, InListExpr, lit};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExpr, PhysicalExprSimplifier};
use datafusion::physical_expr_common::physical_expr::{is_volatile, snapshot_physical_expr};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use parking_lot::Mutex;
use ringscan::internal::{ScanFilter, ZoneTable};

use self::chains::all_of;
pub(crate) use self::chains::terms_of;
use self::prunable::{direction, has_floats, prunable};
use self::stack::Stack;
use self::statistics::Statistics;
use crate::RingscanOptions;
use crate::adapt::adapt;
use crate::guards::is_cheap;
use crate::running::Tracked;

pub(crate) type Filter = Arc<dyn PhysicalExpr>;

/// The longest list of `IN` that is checked against zones value by value.
const IN_LIST_MAX: usize = 64;
const TERMS_MAX: usize = 8;

pub(crate) struct ExpressionFilter {
    /// Positions among the scan's columns. The filters refer to those of the first term, through `schema`.
    term_columns: Vec<Vec<usize>>,
    /// The whole filter, and then, if there are several, the parts that each set of columns decides.
    /// Each conjunct comes with whether it is dynamic.
    terms: Vec<Vec<(Filter, bool)>>,
    schema: SchemaRef,
    zoned_columns: Vec<usize>,
    fixed: Filter,
    dynamic: Vec<Filter>,
    /// `None` until the dynamic filters have been looked at once.
    tracking: Mutex<Option<DynamicFilterTracking>>,
    sorted_by: Option<(usize, bool)>,
    filters_first: bool,
    /// Whether the dynamic filters are known to be meant for these rows.
    is_checked: bool,
    /// Every walk of the filters above, and their drop, runs on this.
    stack: Stack,
}

pub(crate) fn is_dynamic(filter: &Filter) -> bool {
    DynamicFilterTracking::classify(filter).contains_dynamic_filter()
}

impl ExpressionFilter {
    /// `sorted_by` is the first key of a sort above the scan, and whether it descends.
    pub(crate) fn new<'a>(
        filters: impl Iterator<Item = &'a Filter>,
        scanned: &Schema,
        sorted_by: Option<(usize, bool)>,
        is_checked: bool,
        options: &RingscanOptions,
    ) -> Result<Option<Self>> {
        let conjuncts: Vec<_> = filters.flat_map(|filter| terms_of(filter, Operator::And)).collect();
        let stack = Stack::for_filters(&conjuncts);
        stack.run(|| Self::of_conjuncts(conjuncts, stack, scanned, sorted_by, is_checked, options))
    }

    fn of_conjuncts(
        conjuncts: Vec<&Filter>,
        stack: Stack,
        scanned: &Schema,
        sorted_by: Option<(usize, bool)>,
        is_checked: bool,
        options: &RingscanOptions,
    ) -> Result<Option<Self>> {
        // A filter such as `random() < 0.1` would give another answer the second time.
        let mut filters: Vec<_> = conjuncts.into_iter().filter(|filter| !is_volatile(filter)).cloned().collect();
        if Tracked::current().is_some() {
            // The engine's threads try these, and have no checkpoints.
            filters.retain(is_cheap);
        }
        let columns = columns_of(&filters);
        if columns.is_empty() || !(options.zone_maps || options.filter_first) {
            return Ok(None);
        }
        // Pruning finds columns by name, and a struct's field may be called like another column.
        let fields = columns.iter().map(|&at| scanned.field(at).clone().with_name(at.to_string()).with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let narrow = |filter: Filter| {
            let narrowed = filter.transform_down(|expr| {
                let Some(at) = expr.downcast_ref::<Column>().map(Column::index) else {
                    return Ok(Transformed::no(expr));
                };
                Ok(Transformed::yes(Arc::new(Column::new(
                    &at.to_string(),
                    columns.partition_point(|&known| known < at),
                ))))
            });
            Ok(narrowed?.data)
        };
        let filters = filters.into_iter().map(narrow).collect::<Result<Vec<_>>>()?;
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for filter in &filters {
            let own: Vec<_> = columns_of(std::slice::from_ref(filter)).into_iter().map(|at| columns[at]).collect();
            parts.entry(own).or_default().push(Arc::clone(filter));
        }
        parts.retain(|own, _| own.len() < columns.len());
        let terms = [(columns.clone(), filters.clone())].into_iter().chain(parts.into_iter().take(TERMS_MAX));
        let (term_columns, terms) = terms
            .map(|(own, filters)| (own, filters.into_iter().map(|it| (Arc::clone(&it), is_dynamic(&it))).collect()))
            .unzip();
        let (dynamic, fixed): (Vec<_>, Vec<_>) = filters.into_iter().partition(is_dynamic);
        let fixed = all_of(fixed);
        let zoned = columns_of(&[&dynamic[..], &Vec::from_iter(prunable(&fixed, &schema))].concat());
        let zoned_columns = zoned.into_iter().map(|at| columns[at]).filter(|_| options.zone_maps).collect();
        let (tracking, filters_first) = (Mutex::default(), options.filter_first);
        Ok(Some(Self {
            is_checked,
            term_columns,
            terms,
            schema,
            zoned_columns,
            fixed,
            dynamic,
            tracking,
            sorted_by,
            filters_first,
            stack,
        }))
    }

    fn judge(&self, filter: &Filter, zones: &ZoneTable) -> Option<Vec<bool>> {
        may_pass(filter, &self.schema, &Statistics(zones))
    }

    /// A dynamic filter as it is now. One that is not checked has to be the threshold of the sort just above the scan.
    fn current(&self, filter: &Filter) -> Option<Filter> {
        let now = snapshot_physical_expr(Arc::clone(filter)).ok()?;
        // Where one key is inside another, DataFusion leaves some columns as they were above the scan.
        let is_ours = |it: &Column| self.schema.fields().get(it.index()).is_some_and(|field| field.name() == it.name());
        collect_columns(&now).iter().all(is_ours).then_some(())?;
        // A join's list of keys tells 0.0 from -0.0, and the join does not.
        let now = now.transform_down(|expr| match expr.downcast_ref::<InListExpr>() {
            Some(list) if has_floats(list.expr(), &self.schema) => Ok(Transformed::yes(lit(true))),
            _ => Ok(Transformed::no(expr)),
        });
        let now = PhysicalExprSimplifier::new(&self.schema).simplify(now.ok()?.data).ok()?;
        (self.is_checked || self.direction(&now)? == self.sorted_by?).then_some(now)
    }

    fn direction(&self, filter: &Filter) -> Option<(usize, bool)> {
        direction(filter).map(|(at, descending)| (self.term_columns[0][at], descending))
    }

    fn try_any_passes(&self, term: usize, arrays: &[ArrayRef], rows: usize) -> Result<bool> {
        let columns = self.term_columns[0].iter().zip(self.schema.fields()).map(|(column, field)| {
            match self.term_columns[term].binary_search(column) {
                Ok(at) => adapt(&arrays[at], field.data_type()),
                Err(_) => Ok(new_null_array(field.data_type(), rows)),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns.collect::<Result<_, _>>()?, &options)?;
        let current = |(filter, is_dynamic): &(Filter, bool)| {
            if *is_dynamic { self.current(filter) } else { Some(Arc::clone(filter)) }
        };
        Ok(all_of(self.terms[term].iter().filter_map(current))
            .evaluate(&batch)?
            .into_array(rows)?
            .as_boolean_opt()
            .is_none_or(|passes| passes.has_true()))
    }
}

fn columns_of(filters: &[Filter]) -> Vec<usize> {
    let mut columns: Vec<_> = filters.iter().flat_map(collect_columns).map(|column| column.index()).collect();
    columns.sort_unstable();
    columns.dedup();
    columns
}

impl ScanFilter for ExpressionFilter {
    fn terms(&self) -> &[Vec<usize>] {
        &self.term_columns
    }

    fn zoned_columns(&self) -> &[usize] {
        &self.zoned_columns
    }

    fn prune(&self, zones: &ZoneTable) -> Option<Vec<bool>> {
        self.stack.run(|| self.judge(&self.fixed, zones))
    }

    fn is_dynamic(&self) -> bool {
        !self.dynamic.is_empty()
    }

    fn prune_dynamic(&self, zones: &ZoneTable) -> Option<Vec<bool>> {
        let is_news = match &mut *self.tracking.lock() {
            Some(tracking) => tracking.watcher().is_some_and(|watcher| watcher.changed()),
            unseen => {
                let all = || all_of(self.dynamic.iter().cloned());
                *unseen = Some(self.stack.run(|| DynamicFilterTracking::classify(&all())));
                true
            }
        };
        if !is_news {
            return None;
        }
        self.stack.run(|| self.judge(&all_of(self.dynamic.iter().filter_map(|filter| self.current(filter))), zones))
    }

    fn best_first(&self) -> Option<(usize, bool)> {
        let of_filters = || self.dynamic.iter().find_map(|filter| self.direction(&self.current(filter)?));
        self.sorted_by.or_else(|| self.stack.run(of_filters))
    }

    fn filters_first(&self) -> bool {
        self.filters_first
    }

    fn any_passes(&self, term: usize, columns: Vec<ArrayRef>, rows: usize) -> bool {
        self.stack.run(|| self.try_any_passes(term, &columns, rows).unwrap_or(true))
    }
}

impl Drop for ExpressionFilter {
    fn drop(&mut self) {
        let fixed = mem::replace(&mut self.fixed, lit(true));
        let filters = (fixed, mem::take(&mut self.terms), mem::take(&mut self.dynamic), self.tracking.get_mut().take());
        self.stack.run(|| drop(filters));
    }
}

/// Whether each part that `bounds` describe may have a row that passes. Whatever goes wrong here, such as a bound that
/// overflows a cast, only means that nothing is skipped.
pub(crate) fn may_pass(filter: &Filter, schema: &SchemaRef, bounds: &impl PruningStatistics) -> Option<Vec<bool>> {
    let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema));
    builder.with_max_in_list_size(IN_LIST_MAX).try_build(prunable(filter, schema)?).ok()?.prune(bounds).ok()
}

/// The filters of a logical plan, over `schema`. Any that cannot be planned is left out.
pub(crate) fn physical_filters(filters: &[Expr], schema: &SchemaRef, props: &ExecutionProps) -> Vec<Filter> {
    let Ok(schema) = DFSchema::try_from(Arc::clone(schema)) else { return Vec::new() };
    let planning = PhysicalPlanningContext::default();
    let plan = |filter: &Expr| create_physical_expr(&unnormalize_col(filter.clone()), &schema, props, &planning).ok();
    filters.iter().filter_map(plan).collect()
}

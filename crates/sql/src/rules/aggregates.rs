//! Moves a partial aggregate into the scan below it. The final aggregate stays, and merges the scan's states.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{CastExpr, lit};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode, Partitioning};
use ringscan_datafusion_fixes::{CheckedSum, with_types};

use super::Plan;
use crate::RingscanOptions;
use crate::compute::{CallKind, ScanAggregate};
use crate::scan_filter::Filter;
use crate::source::RingscanSource;
use crate::views::ViewExec;

pub(super) fn into_scans(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    if !RingscanOptions::of(config).compute_in_scan {
        return Ok(plan);
    }
    let moved = plan.transform_up(|node| match node.downcast_ref::<AggregateExec>().and_then(into_scan) {
        Some(moved) => Ok(Transformed::yes(moved)),
        None => Ok(Transformed::no(node)),
    });
    Ok(moved?.data)
}

/// `last` is the aggregate that gives the results.
fn into_scan(last: &AggregateExec) -> Option<Plan> {
    // These are the nodes that take the partial states to the last aggregate, from the top.
    let (mut exchanges, mut first, mut last_mode) = (Vec::new(), last, *last.mode());
    match last_mode {
        AggregateMode::Single => last_mode = AggregateMode::Final,
        AggregateMode::Final | AggregateMode::FinalPartitioned => {
            let mut below = last.input();
            while below.is::<RepartitionExec>() || below.is::<CoalescePartitionsExec>() {
                exchanges.push(below);
                below = below.children().first()?;
            }
            first = below.downcast_ref::<AggregateExec>().filter(|it| *it.mode() == AggregateMode::Partial)?;
        }
        _ => return None,
    }
    if !is_plain(first) || !is_plain(last) || first.aggr_expr().len() != last.aggr_expr().len() {
        return None;
    }
    let (keys, input_schema) = (first.group_expr(), first.input_schema());
    let calls = first.aggr_expr().iter().map(|call| widened(call, &input_schema)).collect::<Option<Vec<_>>>()?;
    let aggregate = |mode, keys, filters, input| {
        AggregateExec::try_new(mode, keys, calls.clone(), filters, input, Arc::clone(&input_schema)).ok()
    };
    let partial =
        aggregate(AggregateMode::Partial, keys.clone(), first.filter_expr().to_vec(), Arc::clone(first.input()))?;
    let mut states = scan_for(&partial)?;
    for exchange in exchanges.into_iter().rev() {
        states = replace_children_if_necessary(Arc::clone(exchange), vec![states]).ok()?;
    }
    if states.output_partitioning().partition_count() != last.properties().output_partitioning().partition_count() {
        return None;
    }
    with_types(Arc::new(aggregate(last_mode, keys.as_final(), vec![None; calls.len()], states)?), &last.schema())
}

/// One that follows the order of its input, or stops at a limit, may have a plan above it that counts on that.
fn is_plain(aggregate: &AggregateExec) -> bool {
    let is_unordered =
        *aggregate.input_order_mode() == InputOrderMode::Linear && aggregate.properties().output_ordering().is_none();
    is_unordered && aggregate.limit_options().is_none() && !aggregate.group_expr().has_grouping_set()
}

/// Outside a session, a sum of integers becomes one of decimals, since DataFusion would let the sum of the partial sums wrap.
/// Casting the total back is then an error if it does not fit.
fn widened(call: &Arc<AggregateFunctionExpr>, input: &SchemaRef) -> Option<Arc<AggregateFunctionExpr>> {
    let wide = match (kind_of(call)?, call.field().data_type()) {
        (CallKind::Sum, DataType::Int64 | DataType::UInt64) if call.fun().inner().is::<Sum>() => {
            DataType::Decimal128(28, 0)
        }
        // A partial sum of these may well pass its type where the total does not.
        (CallKind::Sum | CallKind::Avg, DataType::Decimal32(..) | DataType::Decimal64(..)) => return None,
        _ => return Some(Arc::clone(call)),
    };
    let decimals = call.expressions().into_iter().map(|it| Arc::new(CastExpr::new(it, wide.clone(), None)) as _);
    let sum = AggregateExprBuilder::new(Arc::new(call.fun().clone()), decimals.collect()).schema(Arc::clone(input));
    let sum = sum.alias(call.name()).human_display(call.human_display().unwrap_or(call.name()));
    sum.build().ok().map(Arc::new)
}

/// A scan that gives the same states as a partial aggregate.
fn scan_for(partial: &AggregateExec) -> Option<Plan> {
    let kinds = partial.aggr_expr().iter().map(|call| kind_of(call)).collect::<Option<Vec<_>>>()?;
    let mut expressions = partial.group_expr().input_exprs();
    for (call, filter) in partial.aggr_expr().iter().zip(partial.filter_expr()) {
        let [argument]: [Filter; 1] = call.expressions().try_into().ok()?;
        expressions.extend([argument, filter.clone().unwrap_or_else(|| lit(true))]);
    }
    let mut input = partial.input();
    loop {
        if let Some(source) = RingscanSource::of(input.as_ref()) {
            let aggregate = ScanAggregate::of_expressions(expressions, &kinds, partial.schema())?;
            return Some(DataSourceExec::from_data_source(source.aggregating(&aggregate)?));
        }
        if let Some(projection) = input.downcast_ref::<ProjectionExec>() {
            let below = expressions.iter().map(|expr| projection.projection_expr().unproject_expr(expr).ok());
            expressions = below.collect::<Option<_>>()?;
            input = projection.input();
        } else if input.is::<ViewExec>() {
            // The kernels work only on the rows that pass, but may try a function on any time that is near those.
            let calls_function =
                |expr: &Filter| expr.exists(|part| Ok(part.is::<ScalarFunctionExpr>())).unwrap_or(true);
            if expressions.iter().any(calls_function) {
                return None;
            }
            input = input.children().first()?;
        } else {
            // A small scan has one partition, whose batches are dealt out to several.
            let dealer = input.downcast_ref::<RepartitionExec>()?;
            input = matches!(dealer.partitioning(), Partitioning::RoundRobinBatch(_)).then(|| dealer.input())?;
        }
    }
}

/// This goes by the function's type, since a user may have registered another under the same name.
fn kind_of(call: &AggregateFunctionExpr) -> Option<CallKind> {
    if call.is_distinct() || !call.order_bys().is_empty() {
        return None;
    }
    let function = call.fun().inner();
    let kinds = [
        (function.is::<Count>(), CallKind::Count),
        (function.is::<Sum>() || function.is::<CheckedSum>(), CallKind::Sum),
        (function.is::<Avg>(), CallKind::Avg),
        (function.is::<Min>(), CallKind::Min),
        (function.is::<Max>(), CallKind::Max),
    ];
    kinds.into_iter().find_map(|(is_it, kind)| is_it.then_some(kind))
}

//! Puts other functions in the place of aggregates that DataFusion gets wrong, or computes at great cost.
//!
//! - Its sums wrap round.
//! - It cannot count the distinct rows of several columns, and for structs and lists it counts a whole batch's memory for each value.
//! - For `array_agg` and `string_agg` with an `ORDER BY`, it keeps an object for each row.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::string_agg::StringAgg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition};
use datafusion::optimizer::AnalyzerRule;
use ringscan_functions::{CountDistinctRows, SortedList, has_row_bytes};

use super::sums::{CheckedSum, is_checked};
use crate::expressions::replace_parts;

pub(super) fn functions() -> [AggregateUDF; 4] {
    [
        CheckedSum::default().into(),
        CountDistinctRows::default().into(),
        SortedList::of_values().into(),
        SortedList::of_text().into(),
    ]
}

#[derive(Debug)]
pub(super) struct BetterAggregates;

impl AnalyzerRule for BetterAggregates {
    fn name(&self) -> &str {
        "better_aggregates"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let is_aggregate = |expr: &Expr| matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_));
        replace_parts(plan, is_aggregate, |mut expr, schema| {
            let is_changed = match &mut expr {
                Expr::AggregateFunction(call) => {
                    check_sum(&mut call.func, &call.params.args, schema)?
                        || count_rows(call, schema)?
                        || sort_each_list(call, schema)?
                }
                Expr::WindowFunction(call) => match &mut call.fun {
                    WindowFunctionDefinition::AggregateUDF(function) => check_sum(function, &call.params.args, schema)?,
                    WindowFunctionDefinition::WindowUDF(_) => false,
                },
                _ => false,
            };
            Ok(Transformed::new_transformed(expr, is_changed))
        })
    }
}

fn types<'a>(exprs: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> Result<Vec<DataType>> {
    exprs.into_iter().map(|expr| expr.get_type(schema)).collect()
}

/// SQL finds the checked sum by its name, but a `DataFrame` brings DataFusion's own.
fn check_sum(function: &mut Arc<AggregateUDF>, args: &[Expr], schema: &DFSchema) -> Result<bool> {
    let applies = function.inner().is::<Sum>() && types(args, schema)?.iter().all(is_checked);
    if applies {
        *function = Arc::new(CheckedSum::default().into());
    }
    Ok(applies)
}

fn count_rows(call: &mut AggregateFunction, schema: &DFSchema) -> Result<bool> {
    if !call.func.inner().is::<Count>() || !call.params.distinct {
        return Ok(false);
    }
    let types = types(&call.params.args, schema)?;
    let applies = (types.len() > 1 || types.iter().any(DataType::is_nested)) && types.iter().all(has_row_bytes);
    if applies {
        (call.func, call.params.distinct) = (Arc::new(CountDistinctRows::default().into()), false);
    }
    Ok(applies)
}

fn sort_each_list(call: &mut AggregateFunction, schema: &DFSchema) -> Result<bool> {
    let (function, params) = (call.func.inner(), &call.params);
    let ours = match &params.args[..] {
        _ if params.distinct || params.order_by.is_empty() => return Ok(false),
        [_] if function.is::<ArrayAgg>() => SortedList::of_values(),
        [_, Expr::Literal(separator, _)] if function.is::<StringAgg>() && !separator.is_null() => SortedList::of_text(),
        _ => return Ok(false),
    };
    let applies =
        types(params.args.iter().chain(params.order_by.iter().map(|key| &key.expr)), schema)?.iter().all(has_row_bytes);
    if applies {
        call.func = Arc::new(ours.into());
    }
    Ok(applies)
}

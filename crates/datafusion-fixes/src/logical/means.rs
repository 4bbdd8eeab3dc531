//! Keeps `avg` of durations from wrapping round.
//!
//! DataFusion adds them in 64 bits, which five million half hours in nanoseconds overflow. Here they are averaged as decimals, and a
//! projection makes the mean a duration again.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_aggregate::average::Avg;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, WindowFunctionDefinition, cast};
use datafusion::optimizer::AnalyzerRule;

use crate::expressions::{input_schema, rewrite_each};

#[derive(Debug)]
pub(super) struct WideMeans;

impl AnalyzerRule for WideMeans {
    fn name(&self) -> &str {
        "wide_means"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let widened = plan.transform_up_with_subqueries(|node| {
            let gives_durations =
                || node.schema().fields().iter().any(|it| matches!(it.data_type(), DataType::Duration(_)));
            if !matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) || !gives_durations() {
                return Ok(Transformed::no(node));
            }
            let (input, output) = (input_schema(&node)?, node.schema().clone());
            let widened = rewrite_each(node, |expr| expr.transform_up(|part| Ok(widen(part, &input))))?;
            if widened.transformed {
                widened.map_data(|node| with_types(node.recompute_schema()?, &output))
            } else {
                Ok(widened)
            }
        });
        Ok(widened?.data)
    }
}

fn widen(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let (function, args) = match &mut expr {
        Expr::AggregateFunction(call) => (&call.func, &mut call.params.args),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &mut call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Transformed::no(expr),
        },
        _ => return Transformed::no(expr),
    };
    match &mut args[..] {
        [value] if function.inner().is::<Avg>() && matches!(value.get_type(schema), Ok(DataType::Duration(_))) => {
            *value = cast(cast(std::mem::take(value), DataType::Int64), DataType::Decimal128(20, 0));
            Transformed::yes(expr)
        }
        _ => Transformed::no(expr),
    }
}

fn with_types(node: LogicalPlan, wanted: &DFSchema) -> Result<LogicalPlan> {
    let columns = node.schema().iter().zip(wanted.fields()).map(|((table, own), wanted)| {
        let column = Expr::from((table, own));
        if own.data_type() == wanted.data_type() {
            return column;
        }
        cast(cast(column, DataType::Int64), wanted.data_type().clone()).alias_qualified(table.cloned(), own.name())
    });
    let columns = Vec::from_iter(columns);
    LogicalPlanBuilder::from(node).project(columns)?.build()
}

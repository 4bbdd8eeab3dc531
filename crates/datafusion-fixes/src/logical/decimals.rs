//! Makes `price = 64.96` find the decimal 64.96.
//!
//! DataFusion reads the literal as a float, and casts that to 64.959999999999992. By way of text it comes out as it
//! was written. Casts are no part of a column's name, so the plan's names stay as they are.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::scalar::ScalarValue;

/// The least scale that DataFusion casts a float to, when it meets a decimal.
const FLOAT_SCALE: i8 = 15;

/// It runs after DataFusion has put its casts in.
#[derive(Debug)]
pub(super) struct ExactDecimals;

impl AnalyzerRule for ExactDecimals {
    fn name(&self) -> &str {
        "exact_decimals"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        // A column of floats is cast with the same error as a literal, and would no longer match it.
        if plan.apply_with_subqueries(stop_at_cast_floats)? == TreeNodeRecursion::Stop {
            return Ok(plan);
        }
        let exact = plan.transform_up_with_subqueries(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                if !expr.exists(|it| Ok(cast_to_decimal(it).is_some()))? {
                    return Ok(Transformed::no(expr));
                }
                let name = names.save(&expr);
                Ok(expr.transform_up(|it| Ok(by_way_of_text(it)))?.update_data(|expr| name.restore(expr)))
            })
        });
        Ok(exact?.data)
    }
}

/// What is cast, and the type of decimal.
fn cast_to_decimal(expr: &Expr) -> Option<(&Expr, &DataType)> {
    let Expr::Cast(cast) = expr else { return None };
    let to = crate::expressions::values(cast.field.data_type());
    matches!(to, DataType::Decimal128(_, FLOAT_SCALE..) | DataType::Decimal256(_, FLOAT_SCALE..))
        .then_some((&cast.expr, to))
}

fn stop_at_cast_floats(node: &LogicalPlan) -> Result<TreeNodeRecursion> {
    let casts_floats = |expr: &Expr| {
        let value = cast_to_decimal(expr).map(|(value, _)| value).filter(|value| value.any_column_refs());
        Ok(value.is_some_and(|value| value.get_type(&merge_schema(&node.inputs())).is_ok_and(|it| it.is_floating())))
    };
    node.apply_expressions(|expr| {
        Ok(if expr.exists(casts_floats)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })
}

fn by_way_of_text(mut expr: Expr) -> Transformed<Expr> {
    // Outside this range the text has an exponent, which arrow cannot read as a decimal.
    let is_plain = |value: &Expr| matches!(value, Expr::Literal(ScalarValue::Float64(Some(it)), _) if (1e-5..1e15).contains(&it.abs()));
    let literal = cast_to_decimal(&expr).filter(|(value, _)| is_plain(value));
    match (literal.map(|(value, to)| cast(cast(value.clone(), DataType::Utf8), to.clone())), &mut expr) {
        (Some(exact), Expr::Cast(outer)) => {
            *outer.expr = exact;
            Transformed::yes(expr)
        }
        _ => Transformed::no(expr),
    }
}

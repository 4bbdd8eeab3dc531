//! Keeps the row that a correlated aggregate gives for no rows, such as a count of 0.
//!
//! DataFusion turns the subquery into a join with its groups, where that row is missing. It puts the row back only for
//! a scalar subquery with no `HAVING`. So each aggregate becomes one of those, and what the subquery does with them is
//! done in the query around it.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::expr_fn::{scalar_subquery, when};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::correlation::{is_correlated, last_aggregate};

/// `schema` is that of the query around the subquery.
pub(super) fn keep(expr: Expr, schema: &Arc<DFSchema>) -> Result<Transformed<Expr>> {
    let plan = match &expr {
        Expr::InSubquery(it) => &it.subquery.subquery,
        Expr::SetComparison(it) => &it.subquery.subquery,
        Expr::Exists(it) => &it.subquery.subquery,
        Expr::ScalarSubquery(it) => &it.subquery,
        _ => return Ok(Transformed::no(expr)),
    };
    let Some((aggregate, is_plain)) = last_aggregate(plan) else { return Ok(Transformed::no(expr)) };
    if !is_correlated(&aggregate.input)? || !may_give_a_row_for_none(plan, aggregate, schema)? {
        return Ok(Transformed::no(expr));
    }
    let Row { columns, exists } = Row::of(plan, &each_alone(aggregate)?)?;
    // With `CASE`, a `HAVING` still guards a division by the count.
    let compare = |value: &Expr, op, member: &Expr, for_none: bool| {
        when(exists.clone(), binary_expr(value.clone(), op, member.clone())).otherwise(lit(for_none))
    };
    Ok(Transformed::yes(match (&expr, &columns[..]) {
        (Expr::Exists(it), _) if it.negated => !exists,
        (Expr::Exists(_), _) => exists,
        (Expr::InSubquery(it), [member]) if it.negated => compare(&it.expr, Operator::NotEq, member, true)?,
        (Expr::InSubquery(it), [member]) => compare(&it.expr, Operator::Eq, member, false)?,
        (Expr::SetComparison(it), [member]) => compare(&it.expr, it.op, member, it.quantifier == SetQuantifier::All)?,
        (Expr::ScalarSubquery(_), [value]) if !is_plain => when(exists, value.clone()).end()?,
        _ => return Ok(Transformed::no(expr)),
    }))
}

/// Most `HAVING`s drop that row. The join is then right, and reads its table only once.
fn may_give_a_row_for_none(plan: &LogicalPlan, aggregate: &Aggregate, schema: &Arc<DFSchema>) -> Result<bool> {
    let mut totals = Vec::new();
    for (expr, field) in aggregate.aggr_expr.iter().zip(aggregate.schema.fields()) {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return Ok(true) };
        totals.push(lit(call.func.default_value(field.data_type())?));
    }
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::clone(schema)).build());
    Ok(!simplifier.simplify(Row::of(plan, &totals)?.exists).is_ok_and(|exists| exists == lit(false)))
}

fn each_alone(aggregate: &Aggregate) -> Result<Vec<Expr>> {
    let alone = |column| {
        let all = LogicalPlanBuilder::from(LogicalPlan::Aggregate(aggregate.clone()));
        Ok(scalar_subquery(all.project([Expr::Column(column).alias("__total")])?.build()?.into()))
    };
    aggregate.schema.columns().into_iter().map(alone).collect()
}

/// A subquery's only row, in the terms of the query around it.
struct Row {
    columns: Vec<Expr>,
    exists: Expr,
}

impl Row {
    /// For a plan whose [`last_aggregate`] gives `totals`.
    fn of(plan: &LogicalPlan, totals: &[Expr]) -> Result<Self> {
        let input = match plan.inputs()[..] {
            [input] if !matches!(plan, LogicalPlan::Aggregate(_)) => input,
            _ => return Ok(Self { columns: totals.to_vec(), exists: lit(true) }),
        };
        let mut row = Self::of(input, totals)?;
        match plan {
            LogicalPlan::Projection(it) => {
                row.columns = it.expr.iter().map(|expr| row.value(expr, input)).collect::<Result<_>>()?;
            }
            LogicalPlan::Filter(it) => row.exists = row.value(&it.predicate, input)?.is_true().and(row.exists),
            _ => {}
        }
        Ok(row)
    }

    /// `expr` is over `plan`, whose row this is.
    fn value(&self, expr: &Expr, plan: &LogicalPlan) -> Result<Expr> {
        let moved = expr.clone().transform_up(|part| match part {
            Expr::Column(it) => Ok(Transformed::yes(self.columns[plan.schema().index_of_column(&it)?].clone())),
            Expr::OuterReferenceColumn(_, it) => Ok(Transformed::yes(Expr::Column(it))),
            Expr::Alias(it) => Ok(Transformed::yes(*it.expr)),
            other => Ok(Transformed::no(other)),
        });
        Ok(moved?.data)
    }
}

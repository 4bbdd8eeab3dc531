//! Keeps the row that a correlated aggregate gives for no rows, such as a count of 0.
//!
//! DataFusion turns the subquery into a join with its groups, where that row is missing. It puts the row back only for
//! a scalar subquery with no `HAVING`. So each aggregate becomes one of those, and what the subquery does with them is
//! done in the query around it. A subquery that cannot be taken apart like that is refused.

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::expr_fn::{scalar_subquery, when};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit};

/// The aggregate of all rows that a plan ends with, and whether a `HAVING` may drop its row.
pub(super) fn last_aggregate(plan: &LogicalPlan) -> Option<(&Aggregate, bool)> {
    match plan {
        LogicalPlan::Projection(it) => last_aggregate(&it.input),
        LogicalPlan::SubqueryAlias(it) => last_aggregate(&it.input),
        LogicalPlan::Filter(it) => Some((last_aggregate(&it.input)?.0, true)),
        LogicalPlan::Aggregate(it) if it.group_expr.is_empty() => Some((it, false)),
        _ => None,
    }
}

pub(super) fn keep(expr: Expr) -> Result<Transformed<Expr>> {
    let plan = match &expr {
        Expr::InSubquery(it) => &it.subquery.subquery,
        Expr::SetComparison(it) => &it.subquery.subquery,
        Expr::Exists(it) => &it.subquery.subquery,
        Expr::ScalarSubquery(it) => &it.subquery,
        _ => return Ok(Transformed::no(expr)),
    };
    let last = last_aggregate(plan);
    let loses_a_row = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Aggregate(it) if is_correlated_total(it)));
    if last.map_or(plan, |(it, _)| &it.input).exists(loses_a_row)? {
        return plan_err!(
            "a correlated aggregate with no GROUP BY must be the last step of its subquery, but for HAVING"
        );
    }
    let Some((_, has_having)) = last.filter(|(it, _)| is_correlated_total(it)) else {
        return Ok(Transformed::no(expr));
    };
    let Row { columns, exists } = Row::of(plan)?;
    let any = |value: &Expr, op, member: &Expr| exists.clone().and(binary_expr(value.clone(), op, member.clone()));
    let all = |value: &Expr, op, member: &Expr| (!exists.clone()).or(binary_expr(value.clone(), op, member.clone()));
    Ok(Transformed::yes(match (&expr, &columns[..]) {
        (Expr::Exists(it), _) if it.negated => !exists,
        (Expr::Exists(_), _) => exists,
        (Expr::InSubquery(it), [member]) if it.negated => all(&it.expr, Operator::NotEq, member),
        (Expr::InSubquery(it), [member]) => any(&it.expr, Operator::Eq, member),
        (Expr::SetComparison(it), [member]) if it.quantifier == SetQuantifier::All => all(&it.expr, it.op, member),
        (Expr::SetComparison(it), [member]) => any(&it.expr, it.op, member),
        (Expr::ScalarSubquery(_), [value]) if has_having => when(exists, value.clone()).end()?,
        _ => return Ok(Transformed::no(expr)),
    }))
}

fn is_correlated_total(aggregate: &Aggregate) -> bool {
    aggregate.group_expr.is_empty() && !aggregate.input.all_out_ref_exprs().is_empty()
}

/// A subquery's only row, in the terms of the query around it.
struct Row {
    columns: Vec<Expr>,
    exists: Expr,
}

impl Row {
    /// For a plan that has a [`last_aggregate`].
    fn of(plan: &LogicalPlan) -> Result<Self> {
        match plan {
            LogicalPlan::Projection(it) => {
                let row = Self::of(&it.input)?;
                Ok(Self {
                    columns: it.expr.iter().map(|expr| row.value(expr, &it.input)).collect::<Result<_>>()?,
                    ..row
                })
            }
            LogicalPlan::SubqueryAlias(it) => Self::of(&it.input),
            LogicalPlan::Filter(it) => {
                let row = Self::of(&it.input)?;
                Ok(Self { exists: row.value(&it.predicate, &it.input)?.is_true().and(row.exists), ..row })
            }
            aggregate => {
                let alone = |column| {
                    let only = Expr::Column(column).alias("__total");
                    Ok(scalar_subquery(LogicalPlanBuilder::from(aggregate.clone()).project([only])?.build()?.into()))
                };
                let columns = aggregate.schema().columns().into_iter().map(alone).collect::<Result<_>>()?;
                Ok(Self { columns, exists: lit(true) })
            }
        }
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

//! Gives `IN (subquery)` its third answer: null, if nothing matches and a null might have.
//!
//! DataFusion has it only for a plain `WHERE column NOT IN (subquery)`. Under an `OR` or a `CASE`, in a correlated
//! subquery, or for a constant, it would give false.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, ident, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::scalar::ScalarValue;

#[derive(Debug)]
pub(super) struct UnknownMembership;

impl AnalyzerRule for UnknownMembership {
    fn name(&self) -> &str {
        "unknown_membership"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let LogicalPlan::Filter(filter) = &node else { return Ok(Transformed::no(node)) };
            let schema = Arc::clone(filter.input.schema());
            node.map_expressions(|predicate| in_filter(predicate, true, &schema))
        });
        Ok(rewritten?.data)
    }
}

/// For a part of a filter in which null does what false does. `is_required` if no `OR` is above it.
#[recursive::recursive]
fn in_filter(expr: Expr, is_required: bool, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match &expr {
        Expr::BinaryExpr(it) if matches!(it.op, Operator::And | Operator::Or) => {
            let is_required = is_required && it.op == Operator::And;
            expr.map_children(|side| in_filter(side, is_required, schema))
        }
        Expr::InSubquery(it) if is_required && is_plain(it) => Ok(Transformed::no(expr)),
        _ => {
            let is_positive = matches!(&expr, Expr::InSubquery(it) if !it.negated);
            expr.transform_up(|part| match part {
                Expr::InSubquery(it) if it.subquery.subquery.schema().fields().len() == 1 => {
                    rewrite(it, is_positive, schema).map(Transformed::yes)
                }
                other => Ok(Transformed::no(other)),
            })
        }
    }
}

/// Whether DataFusion gets it right as a whole term of a filter.
fn is_plain(test: &InSubquery) -> bool {
    match is_correlated(test) {
        true => !test.negated && !has_one_row(&test.subquery.subquery),
        false => !test.negated || test.expr.any_column_refs(),
    }
}

fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(it) => has_one_row(&it.input),
        LogicalPlan::SubqueryAlias(it) => has_one_row(&it.input),
        other => matches!(other, LogicalPlan::Aggregate(it) if it.group_expr.is_empty()),
    }
}

fn is_correlated(test: &InSubquery) -> bool {
    !test.subquery.outer_ref_columns.is_empty()
}

/// With `is_positive`, false will do for null.
fn rewrite(mut test: InSubquery, is_positive: bool, schema: &DFSchema) -> Result<Expr> {
    // A join would lose the row of an aggregate over no rows, such as a count of 0.
    if has_one_row(&test.subquery.subquery) {
        let value = Expr::ScalarSubquery(test.subquery);
        return Ok(if test.negated { test.expr.not_eq(value) } else { (*test.expr).eq(value) });
    }
    // DataFusion cannot plan it under an `OR` if its column has no qualifier and keeps its name.
    if let (None, member) = test.subquery.subquery.schema().qualified_field(0) {
        let renamed = ident(member.name()).alias("__member");
        test.subquery.subquery = LogicalPlanBuilder::from(test.subquery.subquery).project([renamed])?.build()?.into();
    }
    if is_positive {
        return Ok(Expr::InSubquery(test));
    }
    let rows = || LogicalPlanBuilder::from(Arc::clone(&test.subquery.subquery));
    let exists = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let rows = if is_correlated(&test) { rows } else { rows.limit(0, Some(1))? };
        Ok(Expr::Exists(Exists::new(Subquery { subquery: Arc::new(rows.build()?), ..test.subquery.clone() }, false)))
    };
    let (mut is_unknown, member) = (lit(false), test.subquery.subquery.schema().qualified_field(0));
    if member.1.is_nullable() {
        is_unknown = exists(rows().filter(Expr::from(member).is_null())?)?;
    }
    if test.expr.nullable(schema)? {
        is_unknown = is_unknown.or(test.expr.clone().is_null().and(exists(rows())?));
    }
    let is_found = Expr::InSubquery(InSubquery { negated: false, ..test }).is_true();
    let answer = is_found.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(if test.negated { !answer } else { answer })
}

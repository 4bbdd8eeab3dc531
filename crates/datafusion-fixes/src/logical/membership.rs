//! Gives `IN (subquery)` its third answer: null, if nothing matches and a null might have.
//!
//! DataFusion has it only for a plain `WHERE column NOT IN (subquery)`. Under an `OR` or a `CASE`, in a correlated
//! subquery, or for a constant, it would give false.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, ident, lit};
use datafusion::scalar::ScalarValue;

use super::correlation;

/// One inside another would triple the plan at each level.
const COPIED_STEPS_MAX: usize = 300;

/// For a part of a filter in which null does what false does. `is_required` if no `OR` is above it.
#[recursive::recursive]
pub(super) fn in_filter(expr: Expr, is_required: bool, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match &expr {
        Expr::BinaryExpr(it) if matches!(it.op, Operator::And | Operator::Or) => {
            let is_required = is_required && it.op == Operator::And;
            expr.map_children(|side| in_filter(side, is_required, schema))
        }
        Expr::InSubquery(it) if is_required && is_plain(it) => Ok(Transformed::no(expr)),
        _ => {
            let is_positive = matches!(&expr, Expr::InSubquery(it) if !it.negated);
            in_value(expr, is_positive, schema)
        }
    }
}

#[recursive::recursive]
pub(super) fn in_value(expr: Expr, is_positive: bool, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let whole = expr.map_children(|part| in_value(part, false, schema))?;
    whole.transform_parent(|whole| match whole {
        Expr::InSubquery(it) if it.subquery.subquery.schema().fields().len() == 1 => {
            rewrite(it, is_positive, schema).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    })
}

/// Whether DataFusion gets it right as a whole term of a filter.
fn is_plain(test: &InSubquery) -> bool {
    !test.negated || !is_correlated(test) && test.expr.any_column_refs()
}

fn is_correlated(test: &InSubquery) -> bool {
    !test.subquery.outer_ref_columns.is_empty()
}

fn steps(plan: &LogicalPlan) -> Result<usize> {
    let mut steps = 0;
    plan.apply_with_subqueries(|_| {
        steps += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(steps)
}

/// With `is_positive`, false will do for null.
fn rewrite(mut test: InSubquery, is_positive: bool, schema: &DFSchema) -> Result<Expr> {
    if matches!(correlation::last_aggregate(&test.subquery.subquery), Some((_, true))) {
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
        if steps(&test.subquery.subquery)? > COPIED_STEPS_MAX {
            return plan_err!(
                "this IN or NOT IN has to run its subquery three times, and that is too large; use EXISTS"
            );
        }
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

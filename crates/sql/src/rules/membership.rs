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
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit};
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
        Expr::InSubquery(it) if !it.negated || is_required && !is_correlated(it) && it.expr.any_column_refs() => {
            Ok(Transformed::no(expr))
        }
        _ => expr.transform_up(|part| match part {
            Expr::InSubquery(it) if it.subquery.subquery.schema().fields().len() == 1 => three_valued(it, schema),
            other => Ok(Transformed::no(other)),
        }),
    }
}

fn is_correlated(test: &InSubquery) -> bool {
    !test.subquery.outer_ref_columns.is_empty()
}

fn three_valued(test: InSubquery, schema: &DFSchema) -> Result<Transformed<Expr>> {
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
    Ok(Transformed::yes(if test.negated { !answer } else { answer }))
}

//! Keeps correlated subqueries to those that DataFusion turns into the right join.
//!
//! It lifts each filter that names an outer column out of the subquery, past whatever is above it, and makes that the
//! join's condition. It then finds the filter's own columns by their bare names.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use datafusion::scalar::ScalarValue;

/// A subquery of an expression, with other names for its columns if they would be mistaken for a filter's.
pub(super) fn checked(plan: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    check_steps(&plan)?;
    let lifted = lifted_columns(&plan)?;
    check_names(&lifted, &[])?;
    let columns = plan.schema().columns();
    if check_names(&lifted, &columns).is_ok() {
        return Ok(plan);
    }
    let renamed = columns.into_iter().enumerate().map(|(at, it)| Expr::Column(it).alias(format!("__column_{at}")));
    Ok(Arc::new(LogicalPlanBuilder::from(plan).project(renamed)?.build()?))
}

/// For the right side of any join.
pub(super) fn check_lateral(side: &LogicalPlan) -> Result<()> {
    let plan = match side {
        LogicalPlan::SubqueryAlias(it) => return check_lateral(&it.input),
        LogicalPlan::Subquery(it) => &it.subquery,
        _ => return Ok(()),
    };
    check_steps(plan)?;
    check_names(&lifted_columns(plan)?, &plan.schema().columns())?;
    // The filter's columns would join those that are made distinct, which is harmless only if each has one value.
    let is_loose = |step: &LogicalPlan| Ok(correlated_terms(step).any(|term| !fixes_a_column(term)));
    if find_own_step(plan, |step| Ok(matches!(step, LogicalPlan::Distinct(_)) && find_own_step(step, is_loose)?))? {
        return plan_err!("under DISTINCT, a LATERAL subquery may only compare its columns with outer ones by =");
    }
    Ok(())
}

fn fixes_a_column(term: &Expr) -> bool {
    let fixes = |own: &Expr, outer: &Expr| {
        let own = if let Expr::Cast(cast) = own { &cast.expr } else { own };
        matches!(own, Expr::Column(_)) && !outer.any_column_refs()
    };
    matches!(term, Expr::BinaryExpr(it) if it.op == Operator::Eq && (fixes(&it.left, &it.right) || fixes(&it.right, &it.left)))
}

fn check_steps(plan: &LogicalPlan) -> Result<()> {
    let below_last_aggregate = last_aggregate(plan).map_or(plan, |(it, _)| &it.input);
    find_own_step(below_last_aggregate, |step| check_step(step).map(|()| false)).map(drop)
}

/// The aggregate of all rows that a plan ends with, and whether only select lists come after it.
pub(super) fn last_aggregate(plan: &LogicalPlan) -> Option<(&Aggregate, bool)> {
    let input = match plan {
        LogicalPlan::Aggregate(it) if it.group_expr.is_empty() => return Some((it, true)),
        LogicalPlan::Projection(it) => return last_aggregate(&it.input),
        LogicalPlan::SubqueryAlias(it) => return last_aggregate(&it.input),
        LogicalPlan::Filter(it) => &it.input,
        // These do nothing to one row.
        LogicalPlan::Distinct(Distinct::All(input)) => input,
        LogicalPlan::Sort(it) if it.fetch.is_none() => &it.input,
        LogicalPlan::Limit(it) if it.skip.is_none() && is_positive(it.fetch.as_deref()?) => &it.input,
        _ => return None,
    };
    Some((last_aggregate(input)?.0, false))
}

fn is_positive(count: &Expr) -> bool {
    matches!(count, Expr::Literal(ScalarValue::Int64(Some(1..)), _))
}

/// Refuses a step that has another result when a filter comes after it and not before.
fn check_step(step: &LogicalPlan) -> Result<()> {
    let (input, what): (&LogicalPlan, _) = match step {
        LogicalPlan::Aggregate(it) if matches!(it.group_expr[..], [] | [Expr::GroupingSet(_)]) => {
            (step, "a ROLLUP, or an aggregate of all rows that is not its last step")
        }
        LogicalPlan::Limit(it) if it.skip.as_deref().is_some_and(|skip| *skip != lit(0i64)) => (step, "an OFFSET"),
        LogicalPlan::Window(_) => (step, "a window function, EXCEPT ALL or INTERSECT ALL"),
        LogicalPlan::Join(it) => match it.join_type {
            JoinType::Inner => return Ok(()),
            JoinType::Full => (step, "a FULL JOIN"),
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                (&it.left, "the left side of a RIGHT JOIN")
            }
            _ => (&it.right, "the right side of a LEFT JOIN, EXCEPT or INTERSECT"),
        },
        _ => return Ok(()),
    };
    if is_correlated(input)? {
        return plan_err!("a subquery cannot use a column of the outer query under {what}; write it as a join");
    }
    Ok(())
}

/// The subquery's own columns in the filters that are lifted, by the names that they have at the top of `plan`.
#[recursive::recursive]
fn lifted_columns(plan: &LogicalPlan) -> Result<HashSet<Column>> {
    let mut lifted: HashSet<_> = correlated_terms(plan).flat_map(Expr::column_refs).cloned().collect();
    for input in plan.inputs().into_iter().filter(|input| !matches!(input, LogicalPlan::Subquery(_))) {
        lifted.extend(lifted_columns(input)?);
    }
    let LogicalPlan::SubqueryAlias(it) = plan else { return Ok(lifted) };
    check_names(&lifted, &it.input.schema().columns())?;
    Ok(lifted.iter().map(|column| column.with_relation(it.alias.clone())).collect())
}

fn check_names(lifted: &HashSet<Column>, selected: &[Column]) -> Result<()> {
    for column in lifted {
        if let Some(other) = lifted.iter().chain(selected).find(|it| it.name == column.name && *it != column) {
            return plan_err!("a correlated subquery would mistake {other} for {column}; give one another name");
        }
    }
    Ok(())
}

fn correlated_terms(step: &LogicalPlan) -> impl Iterator<Item = &Expr> {
    let terms = if let LogicalPlan::Filter(it) = step { split_conjunction(&it.predicate) } else { Vec::new() };
    terms.into_iter().filter(|term| term.contains_outer())
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> Result<bool> {
    find_own_step(plan, |step| Ok(step.contains_outer_reference()))
}

/// Leaves out what is `LATERAL`, which refers to the plan itself and not to the query around it.
fn find_own_step(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> Result<bool>) -> Result<bool> {
    let search = plan.apply(|step| {
        Ok(match step {
            LogicalPlan::Subquery(_) => TreeNodeRecursion::Jump,
            _ if test(step)? => TreeNodeRecursion::Stop,
            _ => TreeNodeRecursion::Continue,
        })
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

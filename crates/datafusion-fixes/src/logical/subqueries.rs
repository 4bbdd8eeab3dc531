//! Takes each subquery of a plan through [`correlation`], [`empty_groups`] and [`membership`].

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use super::{correlation, empty_groups, membership};

#[derive(Debug)]
pub(super) struct SoundSubqueries;

impl AnalyzerRule for SoundSubqueries {
    fn name(&self) -> &str {
        "sound_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut is_changed = false;
        let rewritten = plan.transform_up_with_subqueries(|node| {
            if let LogicalPlan::Join(join) = &node {
                correlation::check_lateral(&join.right)?;
            }
            let node = if has_subqueries(&node)? { in_node(node)? } else { Transformed::no(node) };
            // A column that may now be null has to be known as such above.
            is_changed |= node.transformed;
            if is_changed { node.map_data(LogicalPlan::recompute_schema) } else { Ok(node) }
        });
        Ok(rewritten?.data)
    }
}

fn has_subqueries(node: &LogicalPlan) -> Result<bool> {
    Ok(node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop)
}

/// A column or a join's condition may be moved into a filter later, so every node counts.
fn in_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (Arc::new(merge_schema(&node.inputs())), NamePreserver::new(&node));
    let is_filter = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        let kept = expr.transform_up(|part| checked(part)?.transform_data(|part| empty_groups::keep(part, &schema)))?;
        let rewritten = kept.transform_data(|expr| match is_filter {
            true => membership::in_filter(expr, true, &schema),
            false => membership::in_value(expr, false, &schema),
        })?;
        Ok(rewritten.update_data(|expr| name.restore(expr)))
    })
}

fn checked(mut expr: Expr) -> Result<Transformed<Expr>> {
    let (Expr::InSubquery(InSubquery { subquery, .. })
    | Expr::SetComparison(SetComparison { subquery, .. })
    | Expr::Exists(Exists { subquery, .. })
    | Expr::ScalarSubquery(subquery)) = &mut expr
    else {
        return Ok(Transformed::no(expr));
    };
    let plan = correlation::checked(Arc::clone(&subquery.subquery))?;
    let is_changed = !Arc::ptr_eq(&plan, &subquery.subquery);
    subquery.subquery = plan;
    Ok(Transformed::new_transformed(expr, is_changed))
}

//! Queries that a distributed plan would get wrong, or would fail with no clear reason.

use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use datafusion::optimizer::AnalyzerRule;

/// For workers a scalar subquery becomes a join, where a second row would repeat rows and not be an error.
#[derive(Debug)]
pub(crate) struct OneRowSubqueries;

impl AnalyzerRule for OneRowSubqueries {
    fn name(&self) -> &str {
        "one_row_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        // DataFusion itself refuses a correlated one that may have more rows.
        let may_have_more =
            |it: &Subquery| it.outer_ref_columns.is_empty() && it.subquery.max_rows().is_none_or(|rows| rows > 1);
        if has_scalar_subquery(&plan, may_have_more)? {
            return plan_err!("on workers, a scalar subquery must be an aggregate of all its rows, or have LIMIT 1");
        }
        Ok(plan)
    }
}

/// `plan` has been optimised.
pub(crate) fn check(plan: &LogicalPlan) -> Result<()> {
    if has_scalar_subquery(plan, |_| true)? {
        return plan_err!("on workers, a scalar subquery cannot stand there; put it in FROM, as a CROSS JOIN");
    }
    // A stage runs once, and recursion would run it again for each round.
    let search = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::RecursiveQuery(_) => plan_err!("WITH RECURSIVE cannot run on workers"),
        _ => Ok(TreeNodeRecursion::Continue),
    });
    search.map(drop)
}

fn has_scalar_subquery(plan: &LogicalPlan, test: impl Fn(&Subquery) -> bool) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            let found = expr.exists(|expr| Ok(matches!(expr, Expr::ScalarSubquery(subquery) if test(subquery))))?;
            Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

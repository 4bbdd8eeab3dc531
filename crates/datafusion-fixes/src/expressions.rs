//! What the rules that rewrite expressions share.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
pub(crate) use ringscan_functions::{ticks, values};

/// Whether any part of any of a node's expressions passes a test.
pub(crate) fn has_part(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let search = node.apply_expressions(|expr| {
        Ok(if expr.exists(|part| Ok(test(part)))? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// The columns that a node's expressions may name.
pub(crate) fn input_schema(node: &LogicalPlan) -> Result<Arc<DFSchema>> {
    Ok(Arc::new(match node {
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
        }
        other => merge_schema(&other.inputs()),
    }))
}

pub(crate) fn simplifier(schema: &Arc<DFSchema>, config: &dyn OptimizerConfig) -> ExprSimplifier {
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(schema))
        .with_config_options(config.options())
        .with_query_execution_start_time(config.query_execution_start_time());
    ExprSimplifier::new(context.build()).with_canonicalize(false)
}

/// Rewrites each of a node's expressions, and keeps the names of its columns.
pub(crate) fn rewrite_each(
    node: LogicalPlan,
    rewrite: impl Fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(named),
        _ => named(expr),
    })
}

/// Offers `replace` each part of each expression, from the leaves up, in every node that has a part which `may_change`.
pub fn replace_parts(
    plan: LogicalPlan,
    may_change: impl Fn(&Expr) -> bool,
    replace: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let replaced = plan.transform_up_with_subqueries(|node| {
        if !has_part(&node, &may_change)? {
            return Ok(Transformed::no(node));
        }
        let schema = input_schema(&node)?;
        rewrite_each(node, |expr| expr.transform_up(|part| replace(part, &schema)))
    });
    Ok(replaced?.data)
}

//! Keeps DataFusion from dropping a projection that is the same as the one below it.
//!
//! That is wrong for `x + 1 AS x`, and for the swaps of names that unions add. Such a projection gets a qualifier of its
//! own for its input, so that no other can equal it.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, SubqueryAlias};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct DistinctProjections;

impl OptimizerRule for DistinctProjections {
    fn name(&self) -> &str {
        "distinct_projections"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Projection(_)) {
            return Ok(Transformed::no(plan));
        }
        plan.map_children(|input| match input {
            LogicalPlan::Projection(lower) if redefines_its_input(&lower) => {
                requalify(lower, &config.alias_generator().next("__input")).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        })
    }
}

fn redefines_its_input(projection: &Projection) -> bool {
    let is_used = |column: &Column| projection.expr.iter().any(|expr| expr.column_refs().contains(column));
    projection.expr.iter().any(|expr| {
        let Expr::Alias(alias) = expr else { return false };
        let output = Column::new(alias.relation.clone(), &alias.name);
        projection.input.schema().has_column(&output) && alias.expr.try_as_col() != Some(&output) && is_used(&output)
    })
}

fn requalify(Projection { expr, input, schema, .. }: Projection, qualifier: &str) -> Result<LogicalPlan> {
    let aliased = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::clone(&input), qualifier)?);
    let moved = |expr: Expr| {
        let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
        Ok(Transformed::yes(aliased.schema().qualified_field(input.schema().index_of_column(column)?).into()))
    };
    let exprs = expr.into_iter().map(|expr| {
        let name = NamePreserver::new_for_projection().save(&expr);
        Ok(name.restore(expr.transform_up(moved)?.data))
    });
    let exprs = exprs.collect::<Result<_>>()?;
    Projection::try_new_with_schema(exprs, Arc::new(aliased), schema).map(LogicalPlan::Projection)
}

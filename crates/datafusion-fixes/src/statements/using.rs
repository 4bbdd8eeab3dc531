//! Gives `JOIN ... USING` and `NATURAL JOIN` the key that SQL defines: first, and with a value in every row.
//!
//! DataFusion has only the two tables' own keys. A bare name means the left one, and `*` keeps the one whose table is
//! first in the alphabet, so an outer join may show null for a key that it has. Here the join gets a third, merged
//! column, which wins by both rules: it comes first, and so does its table's name, which is in parentheses.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, TableReference, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, Join, JoinConstraint, LogicalPlan, Projection};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, JoinOperator, Select, SelectItem, TableFactor, TableWithJoins};

use super::visit_mut;

/// The alias of a join that [`MergedKeys`] is to plan.
const MARK: &str = "__using";

/// Plans a statement on a state that has [`MergedKeys`].
pub(crate) async fn plan_with_merged_keys(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    _ = visit_mut(&mut statement, &mut Marker);
    let planned = state.statement_to_plan(statement).await?.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(mut join) if join.join_constraint == JoinConstraint::Using => {
            join.on.retain(|(left, right)| left != right);
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(planned?.data)
}

/// Puts such joins in parentheses under [`MARK`], since DataFusion asks its extensions only about whole relations.
struct Marker;

impl ast::VisitorMut for Marker {
    type Break = ();

    /// Elsewhere the left key is right, and `GROUP BY` may go on taking `k` and `a.k` for the same.
    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let has_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        select.from.iter_mut().filter(|from| has_star || keeps_right_rows(from)).for_each(mark);
        ControlFlow::Continue(())
    }
}

fn kind(join: &ast::Join) -> Option<JoinType> {
    let (kind, how) = match &join.join_operator {
        JoinOperator::Join(how) | JoinOperator::Inner(how) => (JoinType::Inner, how),
        JoinOperator::Left(how) | JoinOperator::LeftOuter(how) => (JoinType::Left, how),
        JoinOperator::Right(how) | JoinOperator::RightOuter(how) => (JoinType::Right, how),
        JoinOperator::FullOuter(how) => (JoinType::Full, how),
        _ => return None,
    };
    matches!(how, ast::JoinConstraint::Using(_) | ast::JoinConstraint::Natural).then_some(kind)
}

fn keeps_right_rows(from: &TableWithJoins) -> bool {
    let within = |relation: &TableFactor| matches!(relation, TableFactor::NestedJoin { table_with_joins, .. } if keeps_right_rows(table_with_joins));
    let keeps =
        |join: &ast::Join| matches!(kind(join), Some(JoinType::Right | JoinType::Full)) || within(&join.relation);
    within(&from.relation) || from.joins.iter().any(keeps)
}

fn mark(from: &mut TableWithJoins) {
    for relation in from.joins.iter_mut().map(|join| &mut join.relation).chain([&mut from.relation]) {
        if let TableFactor::NestedJoin { table_with_joins, .. } = relation {
            mark(table_with_joins);
        }
    }
    for join in std::mem::take(&mut from.joins) {
        let is_marked = kind(&join).is_some();
        from.joins.push(join);
        if is_marked {
            let so_far = TableWithJoins { relation: from.relation.clone(), joins: std::mem::take(&mut from.joins) };
            let alias = ast::TableAlias { explicit: true, name: MARK.into(), columns: Vec::new(), at: None };
            from.relation = TableFactor::NestedJoin { table_with_joins: Box::new(so_far), alias: Some(alias) };
        }
    }
}

#[derive(Debug)]
pub(crate) struct MergedKeys;

impl RelationPlanner for MergedKeys {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match relation {
            TableFactor::NestedJoin { table_with_joins, alias: Some(alias) } if alias.name.value == MARK => {
                let plan = match context.plan(TableFactor::NestedJoin { table_with_joins, alias: None })? {
                    LogicalPlan::Join(join) if join.join_constraint == JoinConstraint::Using => merge_keys(join)?,
                    other => other,
                };
                Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

fn merge_keys(mut join: Join) -> Result<LogicalPlan> {
    let is_merged = |column: &Column| column.relation.as_ref().is_some_and(|it| it.table().starts_with('('));
    let (mut keys, mut others) = (Vec::new(), join.schema.columns());
    for (left, right) in join.on.clone() {
        let Some(key) = left.try_as_col().cloned() else { continue };
        // The key of a join further in gives way to this one.
        others.retain(|column| column.name != key.name || !is_merged(column));
        let table = key.relation.as_ref().map_or("", |it| it.table().trim_matches(['(', ')']));
        let merged = Column::new(Some(TableReference::bare(format!("({table})"))), &key.name);
        let namesakes = Vec::from_iter(others.iter().filter(|column| column.name == key.name).cloned());
        if let Some(earlier) = namesakes.iter().find(|column| **column < merged) {
            return plan_err!("the table of {earlier} needs an alias, to be joined with USING");
        }
        // DataFusion takes the columns of these pairs for one. They are removed once the statement is planned.
        let pair = |column: Column| (Expr::Column(column.clone()), Expr::Column(column));
        join.on.extend(namesakes.into_iter().chain([merged.clone()]).map(pair));
        let value = match join.join_type {
            JoinType::Full => coalesce(vec![left, right]),
            JoinType::Right => right,
            _ => left,
        };
        keys.push(value.alias_qualified(merged.relation, merged.name));
    }
    keys.extend(others.into_iter().map(Expr::Column));
    Projection::try_new(keys, Arc::new(LogicalPlan::Join(join))).map(LogicalPlan::Projection)
}

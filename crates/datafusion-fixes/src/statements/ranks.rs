//! Lets the difference of two row numbers be negative.
//!
//! DataFusion's ranks are unsigned. `row_number() OVER (...) - row_number() OVER (...)`, the usual way to find runs of rows, would
//! be an overflow. Only the SQL shows which columns are ranks, and only the planner knows their types. So the first marks such a
//! subtraction with a cast to a type of ours, and the second takes the mark away again.

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Ident, SelectItem, VisitorMut};

use super::visit_mut;

const MARK: &str = "__rank";

pub(super) fn mark_differences(statement: &mut Statement) {
    // A select list comes before the subqueries that it reads, so the first pass only learns the names.
    let mut marker = Marker::default();
    _ = visit_mut(statement, &mut marker);
    marker.knows_all = true;
    _ = visit_mut(statement, &mut marker);
}

/// The field for the type that marks a subtraction, if this is that type.
pub(crate) fn marker_field(sql_type: &ast::DataType) -> Option<FieldRef> {
    (*sql_type == marker_type())
        .then(|| Field::new(MARK, DataType::Int64, true).with_metadata([(MARK.into(), String::new())].into()).into())
}

fn marker_type() -> ast::DataType {
    ast::DataType::Custom(vec![Ident::new(MARK)].into(), Vec::new())
}

#[derive(Default)]
struct Marker {
    /// The names that the statement has given to ranks so far.
    aliases: HashSet<String>,
    knows_all: bool,
}

impl Marker {
    fn is_rank(&self, expr: &ast::Expr) -> bool {
        let is_alias = |name: &Ident| self.aliases.contains(&name.value.to_lowercase());
        match expr {
            ast::Expr::Nested(inner) => self.is_rank(inner),
            ast::Expr::Identifier(name) => is_alias(name),
            ast::Expr::CompoundIdentifier(parts) => parts.last().is_some_and(is_alias),
            ast::Expr::Function(call) => {
                matches!(call.name.to_string().to_lowercase().as_str(), "row_number" | "rank" | "dense_rank" | "ntile")
            }
            _ => false,
        }
    }
}

impl VisitorMut for Marker {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && self.is_rank(expr)
            {
                self.aliases.insert(alias.value.to_lowercase());
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::BinaryOp { left, op: BinaryOperator::Minus, right } = expr
            && self.knows_all
            && (self.is_rank(left) || self.is_rank(right))
        {
            let expr = std::mem::replace(right, Box::new(ast::Expr::value(ast::Value::Null)));
            **right = ast::Expr::Cast {
                kind: ast::CastKind::Cast,
                expr,
                data_type: marker_type(),
                array: false,
                format: None,
            };
        }
        ControlFlow::Continue(())
    }
}

#[derive(Debug)]
pub(crate) struct SignedDifferences;

impl ExprPlanner for SignedDifferences {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let RawBinaryExpr { op, mut left, mut right } = expr;
        if let Expr::Cast(mark) = &mut right
            && mark.field.metadata().contains_key(MARK)
        {
            right = std::mem::take(&mut *mark.expr);
            if [&left, &right].iter().all(|side| side.get_type(schema).is_ok_and(|it| it == DataType::UInt64)) {
                (left, right) = (cast(left, DataType::Int64), cast(right, DataType::Int64));
            }
        }
        Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }))
    }
}

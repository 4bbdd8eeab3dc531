//! Spells out, or refuses, the SQL that DataFusion parses and then ignores or takes for something else.

use std::ops::ControlFlow;

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident,
    JoinOperator, NamedWindowDefinition, NamedWindowExpr, Select, SelectItem, TableFactor, TableWithJoins, Value,
    VisitorMut, WindowSpec, WindowType, visit_expressions,
};

use super::literals::fit_timestamp;
use super::messages::NO_ASOF_JOIN;
use super::ranks::mark_differences;
use super::visit_mut;

/// Breaks with the reason for a refusal.
type Walk = ControlFlow<String>;

pub(crate) fn spell_out(mut statement: Statement) -> Result<Statement> {
    mark_differences(&mut statement);
    match visit_mut(&mut statement, &mut Syntax::default()) {
        ControlFlow::Break(reason) => not_impl_err!("{reason}"),
        ControlFlow::Continue(()) => Ok(statement),
    }
}

fn refuse_if(is_there: bool, reason: &str) -> Walk {
    if is_there { ControlFlow::Break(reason.into()) } else { ControlFlow::Continue(()) }
}

#[derive(Default)]
struct Syntax {
    /// The named windows of each `SELECT` that the walk is in.
    windows: Vec<Vec<NamedWindowDefinition>>,
}

impl VisitorMut for Syntax {
    type Break = String;

    fn pre_visit_select(&mut self, select: &mut Select) -> Walk {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        refuse_if(
            !modifiers.is_empty(),
            "GROUP BY ... WITH is not supported; use GROUP BY ROLLUP (...) or CUBE (...)",
        )?;
        refuse_if(select.prewhere.is_some(), "PREWHERE is not supported; use WHERE")?;
        refuse_if(!select.connect_by.is_empty(), "CONNECT BY is not supported; use WITH RECURSIVE")?;
        let is_pattern = |item: &SelectItem| matches!(item, SelectItem::Wildcard(it) | SelectItem::QualifiedWildcard(_, it) if it.opt_ilike.is_some());
        refuse_if(select.projection.iter().any(is_pattern), "* ILIKE is not supported; name the columns")?;
        if let Some(Distinct::On(keys)) = &select.distinct {
            refuse_if(keys.iter().any(is_number), "DISTINCT ON takes no positions; name the columns")?;
        }
        select.from.iter().try_for_each(check_joins)?;
        let mut windows = Vec::new();
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(spec) = &mut window.1 {
                inherit(spec, &windows)?;
            }
            windows.push(window.clone());
        }
        self.windows.push(windows);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Walk {
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Walk {
        match table {
            TableFactor::NestedJoin { table_with_joins, .. } => check_joins(table_with_joins)?,
            TableFactor::MatchRecognize { .. } => refuse_if(
                true,
                "MATCH_RECOGNIZE is not supported; use sequence_match, sequence_count or window_funnel with GROUP BY",
            )?,
            TableFactor::Pivot { .. } => {
                refuse_if(true, "PIVOT is not supported; use GROUP BY, and sum(x) FILTER (WHERE ...) for each column")?
            }
            TableFactor::Unpivot { .. } => refuse_if(true, "UNPIVOT is not supported; use UNION ALL")?,
            _ => {}
        }
        let is_sampled =
            matches!(table, TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. });
        refuse_if(is_sampled, "TABLESAMPLE is not supported; use WHERE random() < 0.1")?;
        let has_partitions = matches!(table, TableFactor::Table { partitions, .. } if !partitions.is_empty());
        refuse_if(has_partitions, "PARTITION (...) is not supported; use WHERE")
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Walk {
        bind_json_operator(expr);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Walk {
        fit_timestamp(expr);
        rows_as_structs(expr);
        match expr {
            Expr::SimilarTo { .. } => {
                refuse_if(true, "SIMILAR TO is not supported; use LIKE, or ~ with a regular expression")
            }
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                refuse_if(sets.iter().flatten().any(is_number), "grouping sets take no positions; name the columns")
            }
            Expr::Function(Function { over: Some(WindowType::WindowSpec(spec)), .. }) => {
                inherit(spec, self.windows.last().map_or(&[], Vec::as_slice))
            }
            Expr::BinaryOp { left, op, right } if let Some(spelt) = compare_rows(left, op, right) => {
                *expr = spelt;
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

fn check_joins(from: &TableWithJoins) -> Walk {
    for join in &from.joins {
        refuse_if(matches!(join.join_operator, JoinOperator::AsOf { .. }), NO_ASOF_JOIN)?;
        let is_apply = matches!(join.join_operator, JoinOperator::CrossApply | JoinOperator::OuterApply);
        refuse_if(is_apply, "APPLY is not supported; use JOIN LATERAL")?;
    }
    ControlFlow::Continue(())
}

/// The parser reads `a ->> 'k' = 'v'` as `a ->> ('k' = 'v')`, and `'v' = a ->> 'k'` as `('v' = a) ->> 'k'`. This gives the JSON
/// operator its own operands back.
fn bind_json_operator(expr: &mut Expr) {
    let Expr::BinaryOp { left, op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow), right } = expr else {
        return;
    };
    let take = |expr: &mut Expr| std::mem::replace(expr, Expr::value(Value::Null));
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    if let Expr::BinaryOp { op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right: last, .. } = &mut **left {
        **last = Expr::BinaryOp { left: take(last).into(), op: op.clone(), right: take(right).into() };
        *expr = take(left);
        return;
    }
    let mut whole = take(right);
    let mut key = &mut whole;
    // The test comes first because a `while let` would keep `key` borrowed after the loop.
    while first_operand(key).is_some() {
        let Some(inner) = first_operand(key) else { return };
        key = inner;
    }
    *key = Expr::BinaryOp { left: take(left).into(), op: op.clone(), right: take(key).into() };
    *expr = whole;
}

/// What a test or an operator has on its left.
fn first_operand(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::BinaryOp { left: first, .. }
        | Expr::IsNull(first)
        | Expr::IsNotNull(first)
        | Expr::IsDistinctFrom(first, _)
        | Expr::IsNotDistinctFrom(first, _)
        | Expr::InList { expr: first, .. }
        | Expr::InSubquery { expr: first, .. }
        | Expr::Between { expr: first, .. }
        | Expr::Like { expr: first, .. }
        | Expr::ILike { expr: first, .. } => Some(first),
        _ => None,
    }
}

/// Lets a call take any row, as in `count(DISTINCT (ts::date, id))`. DataFusion takes one only if it starts with a name or a literal.
fn rows_as_structs(expr: &mut Expr) {
    let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = expr else { return };
    for argument in &mut list.args {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(row)) = argument
            && let Expr::Tuple(values) = row
        {
            *row = Expr::Struct { values: std::mem::take(values), fields: Vec::new() };
        }
    }
}

fn is_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(it) if matches!(it.value, Value::Number(..)))
}

/// Gives a window what it takes from the named one that it builds on, as in `OVER (w ORDER BY id)`.
fn inherit(spec: &mut WindowSpec, known: &[NamedWindowDefinition]) -> Walk {
    let Some(name) = spec.window_name.take() else { return ControlFlow::Continue(()) };
    let folded = |it: &Ident| if it.quote_style.is_some() { it.value.clone() } else { it.value.to_lowercase() };
    let base = known.iter().find(|known| folded(&known.0) == folded(&name));
    let Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(base))) = base else {
        return ControlFlow::Break(format!("the window {name} is not defined in the WINDOW clause of this SELECT"));
    };
    if !spec.partition_by.is_empty() || !spec.order_by.is_empty() && !base.order_by.is_empty() {
        return ControlFlow::Break(format!(
            "a window that builds on {name} cannot replace its PARTITION BY or ORDER BY"
        ));
    }
    spec.partition_by.clone_from(&base.partition_by);
    spec.order_by.extend(base.order_by.iter().cloned());
    spec.window_frame = spec.window_frame.take().or_else(|| base.window_frame.clone());
    ControlFlow::Continue(())
}

/// A wider row would make an expression too deep.
const ROW_VALUES_MAX: usize = 32;

/// `(a, b) < (c, d)`, a column at a time. DataFusion compares structs, in which null is a value like any other.
fn compare_rows(left: &Expr, op: &BinaryOperator, right: &Expr) -> Option<Expr> {
    use BinaryOperator::*;
    let (Expr::Tuple(lefts), Expr::Tuple(rights)) = (left, right) else { return None };
    // A value is written twice, so rows inside rows would double at each level.
    let stop_at_row =
        |part: &Expr| if matches!(part, Expr::Tuple(_)) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let is_nested = lefts.iter().chain(rights).any(|value| visit_expressions(value, stop_at_row).is_break());
    if is_nested || lefts.len() != rights.len() || lefts.len() > ROW_VALUES_MAX {
        return None;
    }
    let binary = |left, op, right| Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) };
    let test = |(left, right): (&Expr, &Expr), op| binary(left.clone(), op, right.clone());
    let mut pairs = lefts.iter().zip(rights).rev();
    let last = test(pairs.next()?, op.clone());
    pairs.try_fold(last, |rest, pair| match op {
        Eq => Some(binary(test(pair, Eq), And, rest)),
        NotEq => Some(binary(test(pair, NotEq), Or, rest)),
        Lt | LtEq => Some(binary(test(pair, Lt), Or, binary(test(pair, Eq), And, rest))),
        Gt | GtEq => Some(binary(test(pair, Gt), Or, binary(test(pair, Eq), And, rest))),
        _ => None,
    })
}

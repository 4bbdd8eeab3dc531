//! The part of a filter that is safe to judge by bounds.
//!
//! DataFusion's pruning applies a cast or a negation to the bounds, which is right only if it keeps the order
//! of values. A cast to boolean or to text does not, nor does a change of time zone, and `-x` wraps. So only
//! forms that are known to be safe reach it, and any other counts as true.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::Operator::*;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::scalar::ScalarValue;

use super::Filter;
use super::chains::{join_balanced, terms_of};
use crate::adapt::values;

/// A filter that passes every row that `filter` does. `None` stands for one that passes all.
pub(super) fn prunable(filter: &Filter, schema: &Schema) -> Option<Filter> {
    match filter.downcast_ref::<BinaryExpr>().map(BinaryExpr::op) {
        Some(And) => {
            let terms: Vec<_> = terms_of(filter, And).into_iter().filter_map(|term| prunable(term, schema)).collect();
            return join_balanced(&terms, And);
        }
        Some(Or) => return any_prunable(terms_of(filter, Or), schema),
        _ => {}
    }
    // A partitioned hash join picks a partition's bounds by the hash of the key. A row has to pass one branch.
    if let Some(case) = filter.downcast_ref::<CaseExpr>() {
        let branches = case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
        return any_prunable(branches.collect(), schema);
    }
    is_safe(filter, schema).then(|| Arc::clone(filter))
}

/// Like [`prunable`], for the rows that pass any of `terms`.
fn any_prunable(terms: Vec<&Filter>, schema: &Schema) -> Option<Filter> {
    let terms = terms.into_iter().map(|term| prunable(term, schema)).collect::<Option<Vec<_>>>()?;
    join_balanced(&terms, Or)
}

fn is_safe(filter: &Filter, schema: &Schema) -> bool {
    if let Some(binary) = filter.downcast_ref::<BinaryExpr>() {
        let compares = |value, constant| keeps_order(value, schema) && is_plain_constant(constant);
        return matches!(binary.op(), Eq | NotEq | Lt | LtEq | Gt | GtEq)
            && (compares(binary.left(), binary.right()) || compares(binary.right(), binary.left()));
    }
    if let Some(list) = filter.downcast_ref::<InListExpr>() {
        // A list tells 0.0 from -0.0, and the `<>` that pruning makes of it does not.
        let tells_zeros = list.negated() && has_floats(list.expr(), schema);
        return !tells_zeros && keeps_order(list.expr(), schema) && list.list().iter().all(is_plain_constant);
    }
    if let Some(like) = filter.downcast_ref::<LikeExpr>() {
        let pattern = like.pattern().downcast_ref::<Literal>().and_then(|pattern| pattern.value().try_as_str()?);
        let has_prefix = pattern.is_some_and(|pattern| !pattern.starts_with(['%', '_']) && !pattern.contains('\\'));
        return has_prefix && !like.negated() && !like.case_insensitive() && keeps_order(like.expr(), schema);
    }
    let takes_a_column = filter.is::<IsNullExpr>() || filter.is::<IsNotNullExpr>() || filter.is::<NotExpr>();
    (takes_a_column && filter.children().iter().all(|child| child.is::<Column>()))
        || filter.is::<Column>()
        || filter.downcast_ref::<Literal>().is_some_and(|it| *it.value() == ScalarValue::Boolean(Some(false)))
}

/// Null and NaN compare in ways of their own.
fn is_plain_constant(expr: &Filter) -> bool {
    let is_nan = |value: &ScalarValue| match value {
        ScalarValue::Float16(Some(value)) => value.is_nan(),
        ScalarValue::Float32(Some(value)) => value.is_nan(),
        ScalarValue::Float64(Some(value)) => value.is_nan(),
        _ => false,
    };
    expr.downcast_ref::<Literal>().is_some_and(|literal| !literal.value().is_null() && !is_nan(literal.value()))
}

/// Whether this is a column, under casts that never swap two values.
fn keeps_order(expr: &Filter, schema: &Schema) -> bool {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return expr.is::<Column>() };
    let Ok(from) = cast.expr().data_type(schema) else { return false };
    let is_monotonic = match (values(&from), values(cast.cast_type())) {
        (DataType::Timestamp(_, from), DataType::Timestamp(_, to)) => from == to,
        // A decimal goes to a float by more than one rounding.
        (from, to) if from.is_decimal() => to.is_decimal(),
        (from, to) => from == to || (from.is_numeric() && to.is_numeric()) || (from.is_string() && to.is_string()),
    };
    is_monotonic && !cast.cast_options().safe && keeps_order(cast.expr(), schema)
}

/// Whether an expression may give floats, at any depth.
pub(super) fn has_floats(expr: &Filter, schema: &Schema) -> bool {
    let Ok(data_type) = expr.data_type(schema) else { return true };
    let alone = Schema::new(vec![Field::new("", data_type, true)]);
    alone.flattened_fields().iter().any(|field| values(field.data_type()).is_floating())
}

/// For the threshold of a top-k: its column, and whether it asks for greater values.
pub(super) fn direction(filter: &Filter) -> Option<(usize, bool)> {
    let binary = filter.downcast_ref::<BinaryExpr>()?;
    match binary.op() {
        Gt | Lt => Some((binary.left().downcast_ref::<Column>()?.index(), *binary.op() == Gt)),
        Or => direction(binary.left()).or_else(|| direction(binary.right())),
        And if binary.left().is::<IsNotNullExpr>() => direction(binary.right()),
        _ => None,
    }
}

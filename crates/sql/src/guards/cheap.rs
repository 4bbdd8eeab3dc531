//! Tells the expressions that need no guard, since their cost for each row is small whatever the statement says.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch, StringConcat};
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, LikeExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

const PARTS_MAX: usize = 20_000;
const TEXT_BYTES_MAX: usize = 256;
/// These read their text once, and make nothing longer.
const TEXT_FUNCTIONS: [&str; 9] =
    ["get_field", "lower", "upper", "btrim", "substr", "character_length", "starts_with", "ends_with", "contains"];

pub(crate) fn is_cheap(expression: &Arc<dyn PhysicalExpr>) -> bool {
    let mut parts = 0;
    let has_costly_part = expression.exists(|part| {
        parts += usize::from(!part.is::<Literal>());
        Ok(parts > PARTS_MAX || is_costly(part))
    });
    has_costly_part.is_ok_and(|has_costly_part| !has_costly_part)
}

fn is_costly(part: &Arc<dyn PhysicalExpr>) -> bool {
    if let Some(call) = part.downcast_ref::<ScalarFunctionExpr>() {
        return !TEXT_FUNCTIONS.contains(&call.name()) && !is_arithmetic(call);
    }
    if let Some(binary) = part.downcast_ref::<BinaryExpr>() {
        return matches!(binary.op(), RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch | StringConcat);
    }
    if let Some(like) = part.downcast_ref::<LikeExpr>() {
        return !like.pattern().is::<Literal>();
    }
    if let Some(list) = part.downcast_ref::<InListExpr>() {
        return !list.list().iter().all(|item| item.is::<Literal>());
    }
    // Each row may get a copy of a constant.
    part.downcast_ref::<Literal>().is_some_and(|literal| {
        literal.value().data_type().is_nested()
            || literal.value().size() > size_of_val(literal.value()) + TEXT_BYTES_MAX
    })
}

/// A function that gives a number or a time makes nothing large. Those that search one argument for another may still be slow.
fn is_arithmetic(call: &ScalarFunctionExpr) -> bool {
    let searches = ["levenshtein", "regexp", "array", "json"].iter().any(|family| call.name().starts_with(family));
    call.return_type().is_primitive() && !searches
}

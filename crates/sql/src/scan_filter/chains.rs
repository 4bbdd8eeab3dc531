//! Chains of `AND` and `OR`. SQL's are as deep as they are long, and DataFusion's pruning takes time that grows with
//! the square of the depth, so those that a scan filter makes are balanced.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};

use super::Filter;

/// A filter that passes the rows which pass all of `terms`.
pub(super) fn all_of(terms: impl IntoIterator<Item = Filter>) -> Filter {
    join_balanced(&Vec::from_iter(terms), Operator::And).unwrap_or_else(|| lit(true))
}

/// Joins terms by `AND` or `OR`, in their order, as a tree of the least depth. `None` if there are none.
pub(super) fn join_balanced(terms: &[Filter], operator: Operator) -> Option<Filter> {
    if terms.len() <= 1 {
        return terms.first().cloned();
    }
    let (left, right) = terms.split_at(terms.len().div_ceil(2));
    Some(Arc::new(BinaryExpr::new(join_balanced(left, operator)?, operator, join_balanced(right, operator)?)))
}

/// The terms of a chain of one operator, in their order. This does not recurse.
pub(crate) fn terms_of(filter: &Filter, operator: Operator) -> Vec<&Filter> {
    let (mut terms, mut unseen) = (Vec::new(), vec![filter]);
    while let Some(expr) = unseen.pop() {
        match expr.downcast_ref::<BinaryExpr>() {
            Some(binary) if *binary.op() == operator => unseen.extend([binary.right(), binary.left()]),
            _ => terms.push(expr),
        }
    }
    terms
}

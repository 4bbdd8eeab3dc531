//! Moves the costly expressions of sorts, windows and ordered aggregates into a projection below them, where they are
//! [paced](super::pace).
//!
//! Those operators work their expressions out on all the rows that they have kept, with no checkpoint.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, Sort, SortExpr, Window, cast, when,
};

use super::is_cheap;

/// The result has the same columns as `node`.
pub(super) fn compute_below(node: LogicalPlan, session: &dyn Session) -> Result<Transformed<LogicalPlan>> {
    let keys = costly_keys(&node, session)?;
    let Some(&input) = node.inputs().first().filter(|_| !keys.is_empty()) else { return Ok(Transformed::no(node)) };
    let (input, schema, names) = (with_keys(input, &keys)?, Arc::clone(node.schema()), NamePreserver::new(&node));
    let calls = |calls: Vec<Expr>, replace: fn(&[Key], Expr) -> Result<Expr>| -> Result<Vec<Expr>> {
        calls.into_iter().map(|call| Ok(names.save(&call).restore(replace(&keys, call)?))).collect()
    };
    let wider = match node {
        LogicalPlan::Sort(sort) => {
            let key = |key: SortExpr| Ok(SortExpr { expr: replace_in(&keys, key.expr)?, ..key });
            let expr = sort.expr.into_iter().map(key).collect::<Result<_>>()?;
            LogicalPlan::Sort(Sort { expr, input, fetch: sort.fetch })
        }
        LogicalPlan::Window(window) => {
            LogicalPlan::Window(Window::try_new(calls(window.window_expr, replace_in)?, input)?)
        }
        LogicalPlan::Aggregate(Aggregate { group_expr, aggr_expr, .. }) => {
            let aggr_expr = calls(aggr_expr, replace_in_aggregate)?;
            let same = Aggregate::try_new_with_schema(input, group_expr, aggr_expr, schema)?;
            return Ok(Transformed::yes(LogicalPlan::Aggregate(same)));
        }
        other => return Ok(Transformed::no(other)),
    };
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(Arc::new(wider), schema))))
}

/// An expression that a node works out on rows that it has kept.
struct Use {
    expression: Expr,
    /// Set if only the rows that pass this need it. It may fail on the others.
    condition: Option<Expr>,
}

fn uses_in(node: &LogicalPlan) -> Vec<Use> {
    let sorted_by = |order: &[SortExpr]| Vec::from_iter(order.iter().map(|key| key.expr.clone()));
    let uses = |expressions: Vec<Expr>, condition: Option<Expr>| {
        Vec::from_iter(expressions.into_iter().map(|expression| Use { expression, condition: condition.clone() }))
    };
    let of_call = |call: &Expr| match call.clone().unalias() {
        Expr::AggregateFunction(call) => {
            // A volatile part of the filter would choose other rows the second time.
            let parts = call.params.filter.iter().flat_map(|filter| split_conjunction(filter));
            uses(sorted_by(&call.params.order_by), conjunction(parts.filter(|part| !part.is_volatile()).cloned()))
        }
        Expr::WindowFunction(call) => {
            let filter = Vec::from_iter(call.params.filter.map(|filter| *filter));
            uses([call.params.args, call.params.partition_by, sorted_by(&call.params.order_by), filter].concat(), None)
        }
        _ => Vec::new(),
    };
    match node {
        LogicalPlan::Sort(sort) => uses(sorted_by(&sort.expr), None),
        LogicalPlan::Window(window) => window.window_expr.iter().flat_map(of_call).collect(),
        LogicalPlan::Aggregate(aggregate) => aggregate.aggr_expr.iter().flat_map(of_call).collect(),
        _ => Vec::new(),
    }
}

/// A costly expression, which gets a column in the projection.
struct Key {
    original: Expr,
    computed: Expr,
    /// What reads that column in the place of the original.
    replacement: Expr,
}

fn costly_keys(node: &LogicalPlan, session: &dyn Session) -> Result<Vec<Key>> {
    let Some(schema) = node.inputs().first().map(|input| input.schema()) else { return Ok(Vec::new()) };
    let is_free = |name: &String| !schema.has_column_with_unqualified_name(name);
    let mut names = (1..).map(|number| format!("__key_{number}")).filter(is_free);
    let (uses, mut keys) = (uses_in(node), Vec::<Key>::new());
    for Use { expression, .. } in &uses {
        if is_costly(expression, schema, session)
            && keys.iter().all(|key| key.original != *expression)
            && let Some(name) = names.next()
        {
            // Aggregates with one key share its column, since some of them cannot run beside another order.
            let same = uses.iter().filter(|other| other.expression == *expression);
            // If any use has no condition, all rows need the key.
            let conditions: Option<Vec<Expr>> = same.map(|other| other.condition.clone()).collect();
            keys.push(Key::new(expression, conditions.and_then(disjunction), name, schema)?);
        }
    }
    Ok(keys)
}

impl Key {
    fn new(original: &Expr, condition: Option<Expr>, name: String, schema: &DFSchema) -> Result<Self> {
        let (mut computed, mut replacement) = (original.clone(), Expr::Column(Column::from_name(&name)));
        if let Some((index, values)) = narrow_dictionary(original, schema) {
            computed = cast(computed, values.clone());
            replacement = cast(replacement, DataType::Dictionary(index.into(), values.into()));
        }
        if let Some(condition) = condition {
            computed = when(condition, computed).end()?;
        }
        Ok(Self { original: original.clone(), computed: computed.alias(name), replacement })
    }
}

/// The types of a key's indices and values. Each slice would get a dictionary of its own, and together those may be too large
/// for narrow indices. So such a key is kept as plain values.
fn narrow_dictionary(key: &Expr, schema: &DFSchema) -> Option<(DataType, DataType)> {
    match key.get_type(schema) {
        Ok(DataType::Dictionary(index, values)) if index.primitive_width() < Some(4) => Some((*index, *values)),
        _ => None,
    }
}

/// Whether arrow can cast these values to a dictionary.
fn casts_to_dictionary(values: &DataType) -> bool {
    let is_span = matches!(values, DataType::Duration(_) | DataType::Interval(_));
    values.is_primitive() && !is_span || values.is_string() || values.is_binary()
}

fn with_keys(input: &LogicalPlan, keys: &[Key]) -> Result<Arc<LogicalPlan>> {
    let columns = input.schema().columns().into_iter().map(Expr::Column);
    let columns = columns.chain(keys.iter().map(|key| key.computed.clone()));
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::new(input.clone()))?)))
}

fn replace_in(keys: &[Key], expression: Expr) -> Result<Expr> {
    let replaced = expression.transform_down(|part| match keys.iter().find(|key| key.original == part) {
        Some(key) => Ok(Transformed::yes(key.replacement.clone())),
        None => Ok(Transformed::no(part)),
    });
    Ok(replaced?.data)
}

/// A key's column may be null outside the filters of the calls that are ordered by it. So only their orders read it, and an
/// argument that is the same as one of those, as `DISTINCT` needs.
fn replace_in_aggregate(keys: &[Key], call: Expr) -> Result<Expr> {
    let replaced = call.transform_down(|part| {
        let Expr::AggregateFunction(mut call) = part else { return Ok(Transformed::no(part)) };
        for order in &mut call.params.order_by {
            let Some(key) = keys.iter().find(|key| key.original == order.expr) else { continue };
            order.expr = key.replacement.clone();
            for argument in call.params.args.iter_mut().filter(|argument| **argument == key.original) {
                *argument = key.replacement.clone();
            }
        }
        Ok(Transformed::yes(Expr::AggregateFunction(call)))
    });
    Ok(replaced?.data)
}

/// A constant stays, since some functions take nothing else. What cannot be planned alone has a subquery, and may be anything.
fn is_costly(key: &Expr, schema: &DFSchema, session: &dyn Session) -> bool {
    if matches!(key, Expr::Column(_)) || !key.any_column_refs() {
        return false;
    }
    if narrow_dictionary(key, schema).is_some_and(|(_, values)| !casts_to_dictionary(&values)) {
        return false;
    }
    !session.create_physical_expr(key.clone(), schema).is_ok_and(|key| is_cheap(&key))
}

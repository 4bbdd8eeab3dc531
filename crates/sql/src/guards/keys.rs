//! Moves the costly expressions of sorts and windows into a projection below them, where they are [paced](super::pace).
//!
//! Those operators work their expressions out on all the rows that they have kept, with no checkpoint.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, Sort, SortExpr, Window};

use super::is_cheap;

/// The result has the same columns as `node`.
pub(super) fn compute_below(node: LogicalPlan, session: &dyn Session) -> Result<Transformed<LogicalPlan>> {
    let Some(keys) = CostlyKeys::of(&node, session) else { return Ok(Transformed::no(node)) };
    let (input, schema, names) = (keys.projection()?, Arc::clone(node.schema()), NamePreserver::new(&node));
    let renamed = |call: Expr| Result::<_>::Ok(names.save(&call).restore(keys.replace_in(call)?));
    let calls = |calls: Vec<Expr>| calls.into_iter().map(renamed).collect::<Result<_>>();
    let wider = match node {
        LogicalPlan::Sort(sort) => {
            let key = |key: SortExpr| Ok(SortExpr { expr: keys.replace_in(key.expr)?, ..key });
            let expr = sort.expr.into_iter().map(key).collect::<Result<_>>()?;
            LogicalPlan::Sort(Sort { expr, input, fetch: sort.fetch })
        }
        LogicalPlan::Window(window) => LogicalPlan::Window(Window::try_new(calls(window.window_expr)?, input)?),
        LogicalPlan::Aggregate(Aggregate { group_expr, aggr_expr, .. }) => {
            let same = Aggregate::try_new_with_schema(input, group_expr, calls(aggr_expr)?, schema)?;
            return Ok(Transformed::yes(LogicalPlan::Aggregate(same)));
        }
        other => return Ok(Transformed::no(other)),
    };
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(Arc::new(wider), schema))))
}

/// The expressions that a node works out on rows that it has kept.
fn keys_of(node: &LogicalPlan) -> Vec<Expr> {
    let sorted_by = |order: &[SortExpr]| Vec::from_iter(order.iter().map(|key| key.expr.clone()));
    let of_call = |call: &Expr| match call.clone().unalias() {
        // A key may fail on the rows that the filter leaves out.
        Expr::AggregateFunction(call) if call.params.filter.is_none() => sorted_by(&call.params.order_by),
        Expr::WindowFunction(call) => {
            let filter = Vec::from_iter(call.params.filter.map(|filter| *filter));
            [call.params.args, call.params.partition_by, sorted_by(&call.params.order_by), filter].concat()
        }
        _ => Vec::new(),
    };
    match node {
        LogicalPlan::Sort(sort) => sorted_by(&sort.expr),
        LogicalPlan::Window(window) => window.window_expr.iter().flat_map(of_call).collect(),
        LogicalPlan::Aggregate(aggregate) => aggregate.aggr_expr.iter().flat_map(of_call).collect(),
        _ => Vec::new(),
    }
}

struct CostlyKeys {
    input: LogicalPlan,
    /// Each expression, and the name of the column that will have its values.
    keys: Vec<(Expr, String)>,
}

impl CostlyKeys {
    /// `None` if the node has none.
    fn of(node: &LogicalPlan, session: &dyn Session) -> Option<Self> {
        let input = *node.inputs().first()?;
        let is_free = |name: &String| !input.schema().has_column_with_unqualified_name(name);
        let mut names = (1..).map(|number| format!("__key_{number}")).filter(is_free);
        let mut keys: Vec<(Expr, String)> = Vec::new();
        for key in keys_of(node) {
            if is_costly(&key, input.schema(), session) && keys.iter().all(|(known, _)| *known != key) {
                keys.push((key, names.next()?));
            }
        }
        (!keys.is_empty()).then(|| Self { input: input.clone(), keys })
    }

    fn projection(&self) -> Result<Arc<LogicalPlan>> {
        let columns = self.input.schema().columns().into_iter().map(Expr::Column);
        let keys = self.keys.iter().map(|(key, name)| key.clone().alias(name));
        let projection = Projection::try_new(columns.chain(keys).collect(), Arc::new(self.input.clone()))?;
        Ok(Arc::new(LogicalPlan::Projection(projection)))
    }

    fn replace_in(&self, expression: Expr) -> Result<Expr> {
        let replaced = expression.transform_down(|part| match self.keys.iter().find(|(key, _)| *key == part) {
            Some((_, name)) => Ok(Transformed::yes(Expr::Column(Column::from_name(name)))),
            None => Ok(Transformed::no(part)),
        });
        Ok(replaced?.data)
    }
}

/// A constant stays, since some functions take nothing else. What cannot be planned alone has a subquery, and may be anything.
fn is_costly(key: &Expr, schema: &DFSchema, session: &dyn Session) -> bool {
    if matches!(key, Expr::Column(_)) || !key.any_column_refs() {
        return false;
    }
    // Each slice would get a dictionary of its own, and together those may be too large for narrow indices.
    if matches!(key.get_type(schema), Ok(DataType::Dictionary(index, _)) if index.primitive_width() < Some(4)) {
        return false;
    }
    !session.create_physical_expr(key.clone(), schema).is_ok_and(|key| is_cheap(&key))
}

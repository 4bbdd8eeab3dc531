//! Compares times without making them nanoseconds, which reach only from 1677 to 2262.
//!
//! DataFusion casts both sides to nanoseconds where a timestamp meets text, a date or `now()`, and so fails on a date such as
//! 9999-12-31. Here a constant is rounded to the unit of the other side, which also lets scans skip. Two columns of different units
//! are compared as decimals.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::logical_expr::expr::{Between, Case, InList};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, binary_expr, cast, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Calendar;
use crate::expressions::{has_part, input_schema, rewrite_each, simplifier, ticks, values};

const SECOND_NANOS: i128 = 1_000_000_000;

#[derive(Debug)]
pub(super) struct FarTimes;

impl OptimizerRule for FarTimes {
    fn name(&self) -> &str {
        "far_times"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !has_part(&plan, |part| cast_to_nanos(part).is_some())? {
            return Ok(Transformed::no(plan));
        }
        let schema = input_schema(&plan)?;
        let times = Times { simplifier: simplifier(&schema, config), schema };
        rewrite_each(plan, |expr| {
            expr.transform_up(|part| Ok(times.rewritten(&part).map_or(Transformed::no(part), Transformed::yes)))
        })
    }
}

/// What is cast, and the zone that it gets.
fn cast_to_nanos(expr: &Expr) -> Option<(&Expr, &Option<Arc<str>>)> {
    let Expr::Cast(Cast { expr, field }) = expr else { return None };
    let DataType::Timestamp(TimeUnit::Nanosecond, zone) = values(field.data_type()) else { return None };
    Some((expr, zone))
}

/// The function, its step and its time, if this is `date_trunc` of a date. DataFusion makes that date nanoseconds.
fn truncated_date(expr: &Expr) -> Option<(&Arc<ScalarUDF>, &Expr, &Expr)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let [step, time] = &call.args[..] else { return None };
    let (date, _) = cast_to_nanos(time).filter(|(_, zone)| zone.is_none())?;
    Calendar::original(&call.func).inner().is::<DateTruncFunc>().then_some((&call.func, step, date))
}

/// One side of a comparison.
enum Side {
    /// In nanoseconds since 1970.
    Constant(i128),
    Column(Column),
}

/// A timestamp in its own unit, or a date.
#[derive(Clone)]
struct Column {
    expr: Expr,
    data_type: DataType,
}

struct Times {
    simplifier: ExprSimplifier,
    schema: Arc<DFSchema>,
}

impl Times {
    fn rewritten(&self, expr: &Expr) -> Option<Expr> {
        use Operator::*;
        match expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom),
                right,
            }) => self.comparison(left, *op, right),
            Expr::Between(Between { expr, negated, low, high }) if !expr.is_volatile() => {
                let (above, below) = (self.comparison(expr, GtEq, low), self.comparison(expr, LtEq, high));
                if above.is_none() && below.is_none() {
                    return None;
                }
                let above = above.unwrap_or_else(|| expr.as_ref().clone().gt_eq(low.as_ref().clone()));
                let within = above.and(below.unwrap_or_else(|| expr.as_ref().clone().lt_eq(high.as_ref().clone())));
                Some(if *negated { !within } else { within })
            }
            Expr::InList(InList { expr, list, negated }) => self.membership(expr, list, *negated),
            Expr::Case(Case { expr: Some(value), when_then_expr, else_expr }) if !value.is_volatile() => {
                let branch = |(when, then): &(Box<Expr>, Box<Expr>)| {
                    Some((Box::new(self.comparison(value, Eq, when)?), then.clone()))
                };
                let branches = when_then_expr.iter().map(branch).collect::<Option<_>>()?;
                Some(Expr::Case(Case::new(None, branches, else_expr.clone())))
            }
            _ => None,
        }
    }

    fn comparison(&self, left: &Expr, op: Operator, right: &Expr) -> Option<Expr> {
        [left, right].into_iter().find(|side| cast_to_nanos(side).is_some() || truncated_date(side).is_some())?;
        match (self.side(left)?, self.side(right)?) {
            (Side::Column(column), Side::Constant(nanos)) => column.compared(op, nanos),
            (Side::Constant(nanos), Side::Column(column)) => column.compared(op.swap()?, nanos),
            (Side::Constant(left), Side::Constant(right)) => Some(binary_expr(decimal(left), op, decimal(right))),
            (Side::Column(left), Side::Column(right)) if left.tick_nanos() > 1 || right.tick_nanos() > 1 => {
                Some(binary_expr(left.as_decimal(), op, right.as_decimal()))
            }
            (Side::Column(_), Side::Column(_)) => None,
        }
    }

    fn membership(&self, value: &Expr, list: &[Expr], negated: bool) -> Option<Expr> {
        list.iter().chain([value]).find_map(cast_to_nanos)?;
        let Side::Column(column) = self.side(value)? else { return None };
        let mut members = Vec::new();
        for item in list {
            if matches!(self.simplifier.simplify(item.clone()), Ok(Expr::Literal(value, _)) if value.is_null()) {
                members.push(lit(ScalarValue::try_new_null(&column.data_type).ok()?));
                continue;
            }
            let Side::Constant(nanos) = self.side(item)? else { return None };
            members.extend(column.exactly(nanos));
        }
        if members.is_empty() { column.always(negated) } else { Some(column.expr.in_list(members, negated)) }
    }

    /// `None` for what is best left to DataFusion, such as a null, a parameter or bad text.
    fn side(&self, expr: &Expr) -> Option<Side> {
        if expr.exists(|part| Ok(matches!(part, Expr::Placeholder(_)))).ok()? {
            return None;
        }
        let column = self.in_own_unit(expr)?;
        if column.expr.any_column_refs() {
            return Some(Side::Column(column));
        }
        let column = match self.simplifier.simplify(column.expr.clone()) {
            Ok(expr) => Column { expr, ..column },
            // This is text that names a time beyond nanoseconds.
            Err(_) => {
                let (text, zone) = cast_to_nanos(expr)?;
                let data_type = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
                Column { expr: self.simplifier.simplify(cast(text.clone(), data_type.clone())).ok()?, data_type }
            }
        };
        let Expr::Literal(value, _) = &column.expr else { return Some(Side::Column(column)) };
        let ScalarValue::Int64(Some(ticks)) = value.cast_to(&DataType::Int64).ok()? else { return None };
        Some(Side::Constant(i128::from(ticks) * column.tick_nanos()))
    }

    /// The same instants, without the change of unit that a cast to nanoseconds makes.
    fn in_own_unit(&self, expr: &Expr) -> Option<Column> {
        if let Some((function, step, date)) = truncated_date(expr)
            && date.get_type(&self.schema).ok()? == DataType::Date32
        {
            let data_type = DataType::Timestamp(TimeUnit::Second, None);
            let expr = function.call(vec![step.clone(), cast(date.clone(), data_type.clone())]);
            return Some(Column { expr, data_type });
        }
        let Some((inner, zone)) = cast_to_nanos(expr) else {
            let data_type = expr.get_type(&self.schema).ok().filter(|it| matches!(it, DataType::Timestamp(..)))?;
            return Some(Column { expr: expr.clone(), data_type });
        };
        let own = inner.get_type(&self.schema).ok()?;
        let data_type = match (values(&own), zone) {
            (DataType::Timestamp(unit, _), _) => DataType::Timestamp(*unit, zone.clone()),
            (DataType::Date32, None) => DataType::Date32,
            (DataType::Date32, Some(_)) => DataType::Timestamp(TimeUnit::Second, zone.clone()),
            (DataType::Date64, _) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
            _ => DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()),
        };
        let expr = if own == data_type { inner.clone() } else { cast(inner.clone(), data_type.clone()) };
        Some(Column { expr, data_type })
    }
}

fn decimal(nanos: i128) -> Expr {
    lit(ScalarValue::Decimal128(Some(nanos), 38, 0))
}

impl Column {
    fn tick_nanos(&self) -> i128 {
        match self.data_type {
            DataType::Timestamp(unit, _) => SECOND_NANOS / i128::from(ticks(unit)),
            _ => 86_400 * SECOND_NANOS,
        }
    }

    /// `None` if the type cannot hold it.
    fn literal(&self, ticks: i128) -> Option<Expr> {
        Some(lit(match self.data_type {
            DataType::Date32 => ScalarValue::Date32(Some(ticks.try_into().ok()?)),
            _ => ScalarValue::Int64(Some(ticks.try_into().ok()?)).cast_to(&self.data_type).ok()?,
        }))
    }

    fn exactly(&self, nanos: i128) -> Option<Expr> {
        self.literal(nanos / self.tick_nanos()).filter(|_| nanos % self.tick_nanos() == 0)
    }

    /// A test that gives `answer` for every value, and null for a null.
    fn always(self, answer: bool) -> Option<Expr> {
        let last = self.literal(i64::MAX.into()).or_else(|| self.literal(i32::MAX.into()))?;
        Some(if answer { self.expr.lt_eq(last) } else { self.expr.gt(last) })
    }

    fn compared(self, op: Operator, nanos: i128) -> Option<Expr> {
        use Operator::*;
        let constant = match op {
            Lt | GtEq => self.literal(-(-nanos).div_euclid(self.tick_nanos())),
            Gt | LtEq => self.literal(nanos.div_euclid(self.tick_nanos())),
            _ => self.exactly(nanos),
        };
        match (constant, op) {
            (Some(constant), _) => Some(binary_expr(self.expr, op, constant)),
            (None, IsDistinctFrom | IsNotDistinctFrom) => Some(lit(op == IsDistinctFrom)),
            (None, Lt | LtEq) => self.always(nanos > 0),
            (None, Gt | GtEq) => self.always(nanos < 0),
            (None, _) => self.always(op == NotEq),
        }
    }

    fn as_decimal(&self) -> Expr {
        let ticks = cast(cast(self.expr.clone(), DataType::Int64), DataType::Decimal128(38, 0));
        ticks * decimal(self.tick_nanos())
    }
}

//! Keeps comparisons and orders true to their casts.
//!
//! DataFusion turns `CAST(x AS t) < constant` into `x < CAST(constant AS the type of x)`, which lets scans skip. That is
//! wrong if the cast changes values, as `AT TIME ZONE` does, or if the constant is finer than the unit of `x`. Such a
//! constant is rounded where that gives the same answer, and otherwise the cast is hidden inside a function.
//!
//! DataFusion also makes such comparisons itself, as from `= ANY([..])` or `extract(year ..) = 2020`. So an expression
//! is first simplified with those casts hidden, which brings all its comparisons out.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions::core::with_metadata;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::scalar::ScalarValue;

use crate::expressions::{has_part, input_schema, rewrite_each, simplifier, ticks, values};

/// Why a cast is hidden: only while its expression is simplified, or for good.
const FOR_NOW: &str = "pending";
const FOR_GOOD: &str = "kept";

/// It runs just before DataFusion simplifies expressions, in every pass.
#[derive(Debug)]
pub(super) struct FaithfulCasts;

impl OptimizerRule for FaithfulCasts {
    fn name(&self) -> &str {
        "faithful_casts"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !has_part(&plan, is_cast)? {
            return Ok(Transformed::no(plan));
        }
        let schema = input_schema(&plan)?;
        let judge = Judge { simplifier: simplifier(&schema, config), schema };
        rewrite_each(plan, |expr| {
            judge.settle(expr)?.transform_data(|expr| expr.transform_up(|it| Ok(judge.correct(it))))
        })
    }
}

fn is_cast(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast(_) | Expr::TryCast(_))
        || matches!(expr, Expr::ScalarFunction(call) if matches!(call.name(), "arrow_cast" | "arrow_try_cast"))
}

fn hidden(cast: Expr, reason: &str) -> Expr {
    with_metadata().call(vec![cast, lit("ringscan.cast"), lit(reason)])
}

/// Which way a constant can be rounded to a coarser unit, without changing a comparison.
#[derive(Clone, Copy)]
enum Rounding {
    Up,
    Down,
    Never,
}

struct Judge {
    simplifier: ExprSimplifier,
    schema: Arc<DFSchema>,
}

impl Judge {
    /// Simplifies an expression that has a doubtful cast, and leaves that cast where it is.
    fn settle(&self, expr: Expr) -> Result<Transformed<Expr>> {
        let hide = |expr: Expr| {
            let is_sound = !is_cast(&expr) || !matches!(expr, Expr::ScalarFunction(_)) && self.step(&expr) == Some(1);
            // This folds the cast of a constant, and turns `arrow_cast` into a cast.
            let simple = (!is_sound).then(|| self.simplifier.simplify(expr.clone()).ok()).flatten();
            Ok(match simple.filter(|simple| self.step(simple) != Some(1)) {
                Some(cast) => Transformed::yes(hidden(cast, FOR_NOW)),
                None => Transformed::no(expr),
            })
        };
        let show = |expr: Expr| match expr {
            Expr::ScalarFunction(mut call)
                if call.name() == "with_metadata" && call.args.last() == Some(&lit(FOR_NOW)) =>
            {
                Ok(Transformed::yes(call.args.swap_remove(0)))
            }
            other => Ok(Transformed::no(other)),
        };
        let expr = expr.transform_up(hide)?;
        if !expr.transformed {
            return Ok(expr);
        }
        Ok(Transformed::yes(self.simplifier.simplify(expr.data)?.transform_up(show)?.data))
    }

    fn correct(&self, mut expr: Expr) -> Transformed<Expr> {
        let is_changed = match &mut expr {
            Expr::BinaryExpr(binary) if binary.op.supports_propagation() => {
                let (right, left) = match binary.op {
                    Operator::GtEq | Operator::Lt => (Rounding::Up, Rounding::Down),
                    Operator::Gt | Operator::LtEq => (Rounding::Down, Rounding::Up),
                    _ => (Rounding::Never, Rounding::Never),
                };
                self.guard(&mut binary.left, [(&mut *binary.right, right)])
                    | self.guard(&mut binary.right, [(&mut *binary.left, left)])
            }
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
                if matches!(field.data_type(), DataType::Time32(_) | DataType::Time64(_)) =>
            {
                self.forget_order(expr)
            }
            Expr::InList(it) => self.guard(&mut it.expr, it.list.iter_mut().map(|item| (item, Rounding::Never))),
            _ => false,
        };
        Transformed::new_transformed(expr, is_changed)
    }

    /// A sorted timestamp's time of day is not sorted. By way of an integer, the order is forgotten at no cost.
    fn forget_order(&self, value: &mut Expr) -> bool {
        let is_done = matches!(value, Expr::Cast(it) if it.expr.get_type(&self.schema).is_ok_and(|it| it.is_integer()));
        let Some(kind @ DataType::Timestamp(..)) = value.get_type(&self.schema).ok().filter(|_| !is_done) else {
            return false;
        };
        *value = cast(cast(std::mem::take(value), DataType::Int64), kind);
        true
    }

    /// Makes it safe to compare `value` with `others`, and tells whether that took a change.
    fn guard<'a>(&self, value: &mut Expr, others: impl IntoIterator<Item = (&'a mut Expr, Rounding)>) -> bool {
        let step = self.step(value);
        if step == Some(1) {
            return false;
        }
        let mut is_changed = false;
        for (other, rounding) in others {
            let Expr::Literal(constant, _) = &*other else { continue };
            let Some(rounded) = step.and_then(|step| round(constant, step, rounding)) else {
                *value = hidden(std::mem::take(value), FOR_GOOD);
                return true;
            };
            if rounded != *constant {
                (*other, is_changed) = (lit(rounded), true);
            }
        }
        is_changed
    }

    /// The gap between the values that a chain of casts can give, or `None` if they are not the values that it takes.
    fn step(&self, expr: &Expr) -> Option<i64> {
        let (Expr::Cast(Cast { expr: inner, field }) | Expr::TryCast(TryCast { expr: inner, field })) = expr else {
            return Some(1);
        };
        let Ok(from) = inner.get_type(&self.schema) else { return Some(1) };
        let below = self.step(inner)?;
        match (values(&from), values(field.data_type())) {
            (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(zone))) if !is_utc(zone) => None,
            (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) if ticks(*to) >= ticks(*from) => {
                below.checked_mul(ticks(*to) / ticks(*from))
            }
            // That gap is in a unit which this cast leaves.
            _ if below != 1 => None,
            (DataType::Timestamp(..), DataType::Timestamp(..)) => Some(1),
            (from, to) if scale(from) > scale(to) && !to.is_floating() && !to.is_string() => None,
            (from, to)
                if !CastExpr::check_bigger_cast(to, from) && !from.is_string() && matches!(expr, Expr::TryCast(_)) =>
            {
                None
            }
            _ => Some(1),
        }
    }
}

/// The multiple of `step` that compares as `constant` does, if there is one.
fn round(constant: &ScalarValue, step: i64, rounding: Rounding) -> Option<ScalarValue> {
    if constant.is_null() {
        return Some(constant.clone());
    }
    let ScalarValue::Int64(Some(value)) = constant.cast_to(&DataType::Int64).ok()? else { return None };
    let rounded = match (value.rem_euclid(step), rounding) {
        (0, _) => return Some(constant.clone()),
        (rest, Rounding::Up) => value.checked_add(step - rest)?,
        (rest, Rounding::Down) => value.checked_sub(rest)?,
        (_, Rounding::Never) => return None,
    };
    ScalarValue::from(rounded).cast_to(&constant.data_type()).ok()
}

fn scale(data_type: &DataType) -> i8 {
    use DataType::*;
    match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => *scale,
        _ => 0,
    }
}

fn is_utc(zone: &str) -> bool {
    matches!(zone, "UTC" | "Etc/UTC" | "+00:00" | "+00")
}

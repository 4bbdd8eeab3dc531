//! Makes `date_part`, `date_trunc` and `date_bin` right for every time that their argument's type can hold.
//!
//! - `date_part('year', t) < 9999` becomes a test of `t` against that year's start. If the type cannot hold that, DataFusion takes
//!   null for it, and finds no rows.
//! - `date_part('epoch', duration)` drops the fraction of a second, and gives null beyond 68 years.
//! - `date_trunc` and `date_bin` work in nanoseconds. Outside the years 1677 to 2262 the first fails, and the second gives null.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type, TimeUnit};
use chrono::{DateTime, Offset, TimeZone};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::datetime::{date_bin, date_part, date_trunc};
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::optimizer::AnalyzerRule;

use crate::expressions::{replace_parts, ticks};

/// The calendar repeats, weekdays and all, after 400 years.
const ERA_MONTHS: i32 = 4800;
const ERA_SECONDS: i64 = 146_097 * 86_400;
/// Within 285 years of 1970, the start of a time's year is well inside what nanoseconds hold.
const NEAR_SECONDS_MAX: i64 = 9_000_000_000;

#[derive(Debug)]
pub(super) struct WholeCalendar;

impl AnalyzerRule for WholeCalendar {
    fn name(&self) -> &str {
        "whole_calendar"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let is_faulty = |expr: &Expr| matches!(expr, Expr::ScalarFunction(call) if Calendar::of(&call.func).is_some());
        replace_parts(plan, is_faulty, |expr, _| match expr {
            Expr::ScalarFunction(call) if let Some(ours) = Calendar::of(&call.func) => {
                Ok(Transformed::yes(ScalarUDF::from(ours).call(call.args)))
            }
            other => Ok(Transformed::no(other)),
        })
    }
}

/// Stands in for one of DataFusion's functions, under the same name. The time is the second argument of each.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Calendar {
    kind: Kind,
    inner: Arc<ScalarUDF>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Part,
    Trunc,
    Bin,
}

impl Calendar {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        [date_part(), date_trunc(), date_bin()].into_iter().filter_map(|function| Self::of(&function))
    }

    /// DataFusion's own function, if `function` stands in for one, and else `function` itself.
    pub fn original(function: &ScalarUDF) -> &ScalarUDF {
        function.inner().downcast_ref::<Self>().map_or(function, |ours| &ours.inner)
    }

    fn of(function: &Arc<ScalarUDF>) -> Option<Self> {
        let kind = match function.inner() {
            it if it.is::<DatePartFunc>() => Kind::Part,
            it if it.is::<DateTruncFunc>() => Kind::Trunc,
            it if it.is::<DateBinFunc>() => Kind::Bin,
            _ => return None,
        };
        Some(Self { kind, inner: Arc::clone(function) })
    }

    /// Moves each far time by whole periods to near 1970, lets DataFusion round it there, and moves it back.
    fn round_far_times(&self, args: &ScalarFunctionArgs, unit: TimeUnit, zone: Option<&str>) -> Result<ArrayRef> {
        let too_far = || exec_datafusion_err!("{} cannot round a time so far from today by this step", self.name());
        let (times, second) = (args.args[1].to_array(args.number_rows)?, ticks(unit));
        let stored = cast(&times, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
        let is_far = |time: &i64| (time / second).unsigned_abs() > NEAR_SECONDS_MAX as u64;
        let call = |times: Int64Array, data_type: &DataType| {
            let mut args = args.clone();
            args.args[1] = ColumnarValue::Array(cast(&times, data_type)?);
            let rounded = self.inner.inner().invoke_with_args(args)?.into_array(times.len())?;
            Result::<_>::Ok(cast(&rounded, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
        };
        let near = call(stored.unary_opt(|time| (!is_far(&time)).then_some(time)), times.data_type())?;

        // Zones have no changes of clock that far out, so a far time is truncated as local time with a fixed offset.
        let zone = zone.filter(|_| self.kind == Kind::Trunc).map(str::parse::<Tz>).transpose()?;
        let period = self.period_ticks(&args.args[0], second);
        let shift_of = |time: i64| {
            let offset_seconds = match &zone {
                Some(zone) => {
                    let instant = DateTime::from_timestamp(time.div_euclid(second), 0)?.naive_utc();
                    zone.offset_from_utc_datetime(&instant).fix().local_minus_utc()
                }
                None => 0,
            };
            let centre = time.checked_add(period? / 2)?;
            centre.checked_sub(centre.rem_euclid(period?))?.checked_sub(i64::from(offset_seconds) * second)
        };
        let far_times = stored.unary_opt::<_, Int64Type>(|time| is_far(&time).then_some(time));
        let shifts: Int64Array = far_times.try_unary(|time| shift_of(time).ok_or_else(too_far))?;
        let moved = arrow::compute::binary(&far_times, &shifts, i64::wrapping_sub)?;
        let far = arrow::compute::kernels::numeric::add(&call(moved, &DataType::Timestamp(unit, None))?, &shifts)?;
        let merged = Int64Array::from_iter(near.iter().zip(far.as_primitive::<Int64Type>()).map(|(a, b)| a.or(b)));
        Ok(cast(&merged, times.data_type())?)
    }

    /// A distance after which the function's periods repeat.
    fn period_ticks(&self, step: &ColumnarValue, second: i64) -> Option<i64> {
        let (months, nanos) = match step {
            _ if self.kind == Kind::Trunc => (1, 0),
            ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(step))) => {
                (step.months, i128::from(step.days) * 86_400_000_000_000 + i128::from(step.nanoseconds))
            }
            ColumnarValue::Scalar(ScalarValue::IntervalDayTime(Some(step))) => {
                (0, (i128::from(step.days) * 86_400_000 + i128::from(step.milliseconds)) * 1_000_000)
            }
            _ => return None,
        };
        let tick_nanos = i128::from(1_000_000_000 / second);
        match (months, nanos) {
            (1.., 0) if ERA_MONTHS % months == 0 => ERA_SECONDS.checked_mul(second),
            (0, 1..) if nanos % tick_nanos == 0 => (nanos / tick_nanos).try_into().ok(),
            (0, 1..) => nanos.try_into().ok(),
            _ => None,
        }
    }
}

fn is_epoch(part: &ColumnarValue) -> bool {
    let ColumnarValue::Scalar(part) = part else { return false };
    part.try_as_str().flatten().is_some_and(|part| part.trim_matches(['\'', '"']).eq_ignore_ascii_case("epoch"))
}

fn seconds(durations: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
    let stored = cast(durations, &DataType::Int64)?;
    Ok(Arc::new(stored.as_primitive::<Int64Type>().unary::<_, Float64Type>(|it| it as f64 / ticks(unit) as f64)))
}

fn null_count(values: &ColumnarValue) -> usize {
    match values {
        ColumnarValue::Array(array) => array.logical_null_count(),
        ColumnarValue::Scalar(value) => value.is_null().into(),
    }
}

impl ScalarUDFImpl for Calendar {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.inner.return_field_from_args(args)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.inner.output_ordering(inputs)
    }

    fn documentation(&self) -> Option<&datafusion::logical_expr::Documentation> {
        self.inner.documentation()
    }

    fn preimage(&self, args: &[Expr], value: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        Ok(match self.inner.preimage(args, value, context)? {
            PreimageResult::Range { interval, .. } if interval.is_unbounded() => PreimageResult::None,
            other => other,
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match (self.kind, args.args.get(1).map(ColumnarValue::data_type)) {
            (Kind::Part, Some(DataType::Duration(unit))) if is_epoch(&args.args[0]) => {
                seconds(&args.args[1].to_array(args.number_rows)?, unit).map(ColumnarValue::Array)
            }
            (Kind::Trunc | Kind::Bin, Some(DataType::Timestamp(unit, zone))) if unit != TimeUnit::Nanosecond => {
                match self.inner.invoke_with_args(args.clone()) {
                    Ok(rounded) if null_count(&rounded) == null_count(&args.args[1]) => Ok(rounded),
                    _ => self.round_far_times(&args, unit, zone.as_deref()).map(ColumnarValue::Array),
                }
            }
            _ => self.inner.invoke_with_args(args),
        }
    }
}

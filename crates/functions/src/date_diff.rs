//! `date_diff(unit, start, end)`: how many boundaries of a unit lie between two times.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::compute::kernels::numeric::sub;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{DateTime, Datelike, Offset, TimeZone};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

use crate::arguments::{ticks, values};

const SECOND_NANOS: i64 = 1_000_000_000;
const DAY_SECONDS: i64 = 86_400;
const USAGE: &str = "write date_diff('day', start, end), with two timestamps or dates";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct DateDiff {
    signature: Signature,
    aliases: [String; 1],
}

impl DateDiff {
    pub(crate) fn new() -> Self {
        Self { signature: Signature::user_defined(Volatility::Immutable), aliases: ["datediff".into()] }
    }
}

impl ScalarUDFImpl for DateDiff {
    fn name(&self) -> &str {
        "date_diff"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Each time keeps its own unit, so none overflows. Both are taken in the first zone that either has.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [_, start, end] = types else { return plan_err!("{USAGE}") };
        let zone = [start, end].into_iter().find_map(|time| match values(time) {
            DataType::Timestamp(_, zone) => zone.clone(),
            _ => None,
        });
        let timestamp = |time: &DataType| match values(time) {
            DataType::Timestamp(unit, _) => Ok(DataType::Timestamp(*unit, zone.clone())),
            DataType::Date32 | DataType::Date64 => Ok(DataType::Timestamp(TimeUnit::Millisecond, zone.clone())),
            text if text.is_string() || text.is_null() => Ok(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())),
            _ => plan_err!("{USAGE}"),
        };
        Ok(vec![DataType::Utf8, timestamp(start)?, timestamp(end)?])
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [name, start, end] = &args.args[..] else { return plan_err!("{USAGE}") };
        // DataFusion's Python package passes even a constant as a column.
        let names = name.to_array(if matches!(name, ColumnarValue::Scalar(_)) { 1 } else { args.number_rows })?;
        let mut names = names.as_string::<i32>().iter();
        let name = names.next().unwrap_or(Some("day"));
        if names.any(|other| other != name) {
            return plan_err!("the unit of date_diff must be the same for all rows; {USAGE}");
        }
        let unit = Unit::named(name.unwrap_or("NULL"))?;
        let number = |times: &ColumnarValue| unit.numbers(&times.to_array(args.number_rows)?);
        let difference = sub(&number(end)?, &number(start)?)?;
        Ok(ColumnarValue::Array(match unit {
            Unit::Week => Arc::new(difference.as_primitive::<Int64Type>().unary::<_, Int64Type>(|days| days / 7)),
            _ => difference,
        }))
    }
}

#[derive(Debug, Clone, Copy)]
enum Unit {
    /// So many nanoseconds, up to a second.
    Nanos(i64),
    /// So many seconds, up to an hour.
    Seconds(i64),
    Day,
    /// As in DuckDB, this counts whole weeks, and not Mondays.
    Week,
    Months(i64),
}

impl Unit {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "nanosecond" | "nanoseconds" | "ns" => Self::Nanos(1),
            "microsecond" | "microseconds" | "us" => Self::Nanos(1_000),
            "millisecond" | "milliseconds" | "ms" => Self::Nanos(1_000_000),
            "second" | "seconds" | "sec" | "s" => Self::Nanos(SECOND_NANOS),
            "minute" | "minutes" | "min" => Self::Seconds(60),
            "hour" | "hours" | "h" => Self::Seconds(3600),
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" => Self::Months(1),
            "quarter" | "quarters" => Self::Months(3),
            "year" | "years" | "y" => Self::Months(12),
            _ => {
                return plan_err!(
                    "date_diff has no unit '{name}'; use year, quarter, month, week, day, hour, minute, second, \
                     millisecond, microsecond or nanosecond"
                );
            }
        })
    }

    /// For each time, the number of the period that it is in.
    fn numbers(self, times: &ArrayRef) -> Result<Int64Array> {
        let DataType::Timestamp(unit, zone) = times.data_type() else { return plan_err!("{USAGE}") };
        let zone = zone.as_deref().map(str::parse::<Tz>).transpose()?;
        let tick_nanos = SECOND_NANOS / ticks(*unit);
        cast(times, &DataType::Int64)?.as_primitive::<Int64Type>().try_unary(|ticks| {
            let number = self.number(ticks, tick_nanos, zone.as_ref());
            number.ok_or_else(|| exec_datafusion_err!("date_diff cannot count that far in this unit; use a longer one"))
        })
    }

    fn number(self, ticks: i64, tick_nanos: i64, zone: Option<&Tz>) -> Option<i64> {
        let seconds = || ticks.div_euclid(SECOND_NANOS / tick_nanos);
        let offset = || match zone {
            Some(zone) => {
                let instant = DateTime::from_timestamp(seconds(), 0)?.naive_utc();
                Some(i64::from(zone.offset_from_utc_datetime(&instant).fix().local_minus_utc()))
            }
            None => Some(0),
        };
        match self {
            Self::Nanos(nanos) if nanos < tick_nanos => ticks.checked_mul(tick_nanos / nanos),
            Self::Nanos(nanos) => Some(ticks.div_euclid(nanos / tick_nanos)),
            // An hour that the clocks skip or repeat counts as it was lived.
            Self::Seconds(length) => Some(seconds().checked_add(offset()?.rem_euclid(length))?.div_euclid(length)),
            Self::Day | Self::Week => Some(seconds().checked_add(offset()?)?.div_euclid(DAY_SECONDS)),
            Self::Months(length) => {
                let local = DateTime::from_timestamp(seconds().checked_add(offset()?)?, 0)?;
                Some((i64::from(local.year()) * 12 + i64::from(local.month0())).div_euclid(length))
            }
        }
    }
}

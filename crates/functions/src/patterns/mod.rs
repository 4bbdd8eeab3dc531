//! The aggregates that look for patterns in a group's events. `docs/functions.md` defines what they mean.

mod events;
mod funnel;
mod retention;
mod sequence;
mod syntax;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use arrow::datatypes::{DataType, FieldRef, IntervalUnit};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};

use self::events::{Event, condition_types, second_ticks, time_type};
use self::funnel::{Funnel, Modes};
pub(crate) use self::retention::Retention;
use self::sequence::Sequence;
use crate::arguments::{constant, constant_text, refuse_distinct};
use crate::collecting::{Collector, Groups, Whole, state_fields};
use crate::records::Records;

/// A function whose arguments are some constants, a time and conditions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    kind: Kind,
    signature: Signature,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Funnel,
    Match,
    Count,
}

impl Pattern {
    pub(crate) fn window_funnel() -> Self {
        Self::new(Kind::Funnel)
    }

    pub(crate) fn sequence_match() -> Self {
        Self::new(Kind::Match)
    }

    pub(crate) fn sequence_count() -> Self {
        Self::new(Kind::Count)
    }

    fn new(kind: Kind) -> Self {
        Self { kind, signature: Signature::user_defined(Volatility::Immutable) }
    }

    /// The position of the time, which in a funnel comes after any modes.
    fn time_at(&self, types: &[DataType]) -> usize {
        match self.kind {
            Kind::Funnel => 1 + types.iter().skip(1).take_while(|it| it.is_string()).count(),
            Kind::Match | Kind::Count => 1,
        }
    }

    fn usage(&self) -> String {
        let constants = if self.kind == Kind::Funnel { "INTERVAL '30 seconds'" } else { "'(?1).*(?2)'" };
        format!("write {}({constants}, time, condition, ...), where time is a timestamp or an integer", self.name())
    }

    fn collector(&self, args: &AccumulatorArgs<'_>) -> Result<Events> {
        refuse_distinct(args, self.name())?;
        let types = Vec::from_iter(args.expr_fields.iter().map(|field| field.data_type().clone()));
        let time_at = self.time_at(&types);
        let Some([time, conditions @ ..]) = types.get(time_at..) else { return plan_err!("{}", self.usage()) };
        let sequence = || {
            let pattern = constant_text(args, 0, &format!("the pattern of {}", self.name()))?;
            syntax::parse(&pattern, conditions.len(), second_ticks(time).unwrap_or(1))
        };
        let search = match self.kind {
            Kind::Match => Search::Match(sequence()?),
            Kind::Count => Search::Count(sequence()?),
            Kind::Funnel => {
                let modes = (1..time_at).map(|at| constant_text(args, at, "a mode of window_funnel"));
                Search::Funnel(Funnel {
                    window: window_ticks(&constant(args, 0, "the window of window_funnel")?, time)?,
                    steps: conditions.len(),
                    modes: Modes::named(&modes.collect::<Result<Vec<_>>>()?)?,
                })
            }
        };
        Ok(Events { time_at, search })
    }
}

fn window_type(window: &DataType, time: &DataType) -> Result<DataType> {
    match (window, second_ticks(time)) {
        // This is a parameter that has no value yet.
        (DataType::Null, _) => Ok(DataType::Null),
        (DataType::Interval(_) | DataType::Duration(_), Some(_)) => Ok(DataType::Interval(IntervalUnit::MonthDayNano)),
        (number, None) if number.is_integer() => Ok(number.clone()),
        (_, Some(_)) => plan_err!("for a timestamp, the window is an interval, such as INTERVAL '30 seconds'"),
        (_, None) => plan_err!("for an integer time, the window is a whole number in the same unit"),
    }
}

/// Times are whole ticks apart, so rounding the window down changes no answer.
fn window_ticks(window: &ScalarValue, time: &DataType) -> Result<u64> {
    const SECOND_NANOS: i128 = 1_000_000_000;
    let ticks = match (window, second_ticks(time)) {
        (ScalarValue::IntervalMonthDayNano(Some(window)), Some(second_ticks)) if window.months == 0 => {
            let nanos = i128::from(window.days) * 86_400 * SECOND_NANOS + i128::from(window.nanoseconds);
            nanos.div_euclid(SECOND_NANOS / i128::from(second_ticks))
        }
        (ScalarValue::UInt64(Some(ticks)), None) => i128::from(*ticks),
        (ticks, None) => i64::try_from(ticks.cast_to(&DataType::Int64)?)?.into(),
        _ => return plan_err!("months differ in length, so give the window of window_funnel in days"),
    };
    if ticks < 0 {
        return plan_err!("the window of window_funnel must not be negative");
    }
    Ok(u64::try_from(ticks).unwrap_or(u64::MAX))
}

impl AggregateUDFImpl for Pattern {
    fn name(&self) -> &str {
        match self.kind {
            Kind::Funnel => "window_funnel",
            Kind::Match => "sequence_match",
            Kind::Count => "sequence_count",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let time_at = self.time_at(types);
        let Some(time) = types.get(time_at).and_then(time_type) else { return plan_err!("{}", self.usage()) };
        let mut coerced = types[..time_at].to_vec();
        match self.kind {
            Kind::Funnel => coerced[0] = window_type(&types[0], &time)?,
            _ if types[0].is_string() || types[0].is_null() => {}
            _ => return plan_err!("{}", self.usage()),
        }
        coerced.push(time);
        coerced.extend(condition_types(&types[time_at + 1..])?);
        Ok(coerced)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.kind == Kind::Match { DataType::Boolean } else { DataType::Int64 })
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        ScalarValue::new_zero(data_type)
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(state_fields(args.name))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Whole::boxed(self.collector(&args)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Groups::boxed(self.collector(&args)?))
    }
}

/// A record is an [`Event`].
#[derive(Debug)]
struct Events {
    time_at: usize,
    search: Search,
}

#[derive(Debug)]
enum Search {
    Funnel(Funnel),
    Match(Sequence),
    Count(Sequence),
}

impl Collector for Events {
    fn collect(
        &self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        records: &mut Records,
    ) -> Result<()> {
        let keeps_others = matches!(&self.search, Search::Funnel(funnel) if funnel.modes.strict_order);
        events::collect(&columns[self.time_at..], groups, filter, keeps_others, records)
    }

    fn answer<'a>(&self, groups: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        let (mut events, mut progress) = (Vec::new(), Vec::new());
        let numbers = groups.map(|records| {
            Event::read_in_order(records, &mut events);
            match &self.search {
                Search::Funnel(funnel) => funnel.level(&events),
                Search::Match(sequence) => sequence.count(&events, 1, &mut progress),
                Search::Count(sequence) => sequence.count(&events, usize::MAX, &mut progress),
            }
        });
        Ok(match &self.search {
            // A pattern of only `.*` also matches a group that has no events.
            Search::Match(it) => Arc::new(BooleanArray::from_iter(numbers.map(|count| count > 0 || it.is_empty()))),
            _ => Arc::new(Int64Array::from_iter_values(numbers.map(|number| number as i64))),
        })
    }
}

//! What a call of a function will cost, in bytes that it makes or in pairs that it compares, from its arguments alone.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use datafusion::logical_expr::ColumnarValue;

/// The most pairs of bytes or items that are compared for one row. At worst each takes a few seconds.
const EDIT_PAIRS_MAX: u64 = 500_000_000;
const LIST_PAIRS_MAX: u64 = 1_000_000_000;
const TRIM_PAIRS_MAX: u64 = 10_000_000_000;
const FIND_PAIRS_MAX: u64 = 100_000_000_000;
/// A search for a constant of up to this many bytes takes little longer than reading what is searched.
const SHORT_CONSTANT_BYTES: usize = 1024;
const DAY_NANOS: f64 = 86_400e9;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Growth {
    /// The first argument, as many times as the second says.
    Repeats,
    /// As many characters as the second argument says.
    Pads,
    /// As many items as the second argument says.
    Resizes,
    /// The values from a start to an end.
    Counts,
    /// At worst, the argument at this position for each byte or item of the first.
    Inserts(usize),
    /// Each byte of the first argument against each of the second, always. So its rows are also worked out in slices.
    Compares,
    /// At worst, each byte or item of the first argument against each of the second, up to so many pairs.
    Searches(u64),
    /// At worst, each item of one list against each of another. If either is a constant, DataFusion hashes it instead.
    Overlaps,
}

pub(super) const GROWTHS: [(&str, Growth); 17] = [
    ("repeat", Growth::Repeats),
    ("array_repeat", Growth::Repeats),
    ("lpad", Growth::Pads),
    ("rpad", Growth::Pads),
    ("array_resize", Growth::Resizes),
    ("range", Growth::Counts),
    ("generate_series", Growth::Counts),
    ("replace", Growth::Inserts(2)),
    ("regexp_replace", Growth::Inserts(2)),
    ("array_to_string", Growth::Inserts(1)),
    ("levenshtein", Growth::Compares),
    ("array_has_all", Growth::Searches(LIST_PAIRS_MAX)),
    ("array_has_any", Growth::Overlaps),
    ("btrim", Growth::Searches(TRIM_PAIRS_MAX)),
    ("ltrim", Growth::Searches(TRIM_PAIRS_MAX)),
    ("rtrim", Growth::Searches(TRIM_PAIRS_MAX)),
    ("strpos", Growth::Searches(FIND_PAIRS_MAX)),
];

/// A figure for each row of an argument, or one for all. A null has none.
pub(super) struct Figures(Float64Array);

impl Figures {
    fn constant(figure: f64) -> Self {
        Self(Float64Array::from(vec![figure]))
    }

    fn of(array: &dyn Array, unit: f64) -> Self {
        let figures = cast(array, &DataType::Float64);
        figures.map_or(Self::constant(0.0), |all| Self(all.as_primitive::<Float64Type>().unary(|figure| figure * unit)))
    }

    /// Dates, times and intervals are in nanoseconds.
    fn values(array: &ArrayRef) -> Self {
        let as_integers = |to| cast(array, &to).unwrap_or_else(|_| Arc::clone(array));
        match array.data_type() {
            DataType::Date32 => Self::of(&as_integers(DataType::Int32), DAY_NANOS),
            DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => {
                Self::of(&as_integers(DataType::Int64), 1e6)
            }
            DataType::Timestamp(TimeUnit::Second, _) => Self::of(&as_integers(DataType::Int64), 1e9),
            DataType::Timestamp(TimeUnit::Microsecond, _) => Self::of(&as_integers(DataType::Int64), 1e3),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Self::of(&as_integers(DataType::Int64), 1.0),
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                Self(array.as_primitive::<IntervalMonthDayNanoType>().unary(|step| {
                    (f64::from(step.months) * 30.0 + f64::from(step.days)) * DAY_NANOS + step.nanoseconds as f64
                }))
            }
            _ => Self::of(array, 1.0),
        }
    }

    /// The bytes of each text, or the items of each list.
    fn lengths(array: &ArrayRef) -> Self {
        length(array).map_or(Self::constant(1.0), |lengths| Self::of(&lengths, 1.0))
    }

    /// About the bytes of each value.
    fn sizes(array: &ArrayRef) -> Self {
        match array.data_type() {
            DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => {
                Self::of(&Self::lengths(array).0, item_bytes(array.data_type()))
            }
            other => other.primitive_width().map_or_else(|| Self::lengths(array), |width| Self::constant(width as f64)),
        }
    }

    pub(super) fn at(&self, row: usize) -> Option<f64> {
        let row = if self.0.len() == 1 { 0 } else { row };
        (row < self.0.len() && self.0.is_valid(row)).then(|| self.0.value(row))
    }
}

fn item_bytes(list: &DataType) -> f64 {
    match list {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            item.data_type().primitive_width().unwrap_or(16) as f64
        }
        _ => 8.0,
    }
}

impl Growth {
    /// `None` if the cost is in bytes of memory.
    pub(super) fn pairs_max(self) -> Option<u64> {
        match self {
            Self::Compares => Some(EDIT_PAIRS_MAX),
            Self::Searches(pairs_max) => Some(pairs_max),
            Self::Overlaps => Some(LIST_PAIRS_MAX),
            _ => None,
        }
    }

    /// Whether a call is sure to be quick, so that its rows need not be measured.
    pub(super) fn is_harmless(self, arguments: &[ColumnarValue]) -> bool {
        match (self, arguments) {
            (Self::Searches(_), [_]) => true,
            (Self::Searches(_), [_, ColumnarValue::Scalar(sought)]) => sought.size() <= SHORT_CONSTANT_BYTES,
            (Self::Overlaps, _) => arguments.iter().any(|argument| matches!(argument, ColumnarValue::Scalar(_))),
            _ => false,
        }
    }

    /// Three figures, which give each row's cost as `(end - start) * unit`.
    pub(super) fn figures(self, arguments: &[ArrayRef]) -> Option<[Figures; 3]> {
        let zero = Figures::constant(0.0);
        Some(match (self, arguments) {
            (Self::Repeats, [value, times]) => {
                // A null is repeated too.
                let sizes = Figures::sizes(value).0.iter().map(|size| size.unwrap_or(8.0)).collect();
                [zero, Figures::values(times), Figures(sizes)]
            }
            (Self::Pads, [_, count, ..]) => [zero, Figures::values(count), Figures::constant(1.0)],
            (Self::Resizes, [list, count, ..]) => {
                [zero, Figures::values(count), Figures::constant(item_bytes(list.data_type()))]
            }
            (Self::Counts, [end]) => [zero, Figures::values(end), Figures::constant(8.0)],
            (Self::Counts, [start, end, step @ ..]) => {
                let steps = step.first().map_or(Figures::constant(1.0), Figures::values);
                // A step of zero is the function's own error.
                let unit = steps.0.unary(|step| if step == 0.0 { 0.0 } else { 8.0 / step });
                [Figures::values(start), Figures::values(end), Figures(unit)]
            }
            (Self::Inserts(at), [whole, ..]) => [zero, Figures::lengths(whole), Figures::lengths(arguments.get(at)?)],
            (Self::Compares | Self::Searches(_) | Self::Overlaps, [one, other]) => {
                [zero, Figures::lengths(one), Figures::lengths(other)]
            }
            _ => return None,
        })
    }
}

//! Refuses a call of a function that would make more than its query may hold, or take minutes over one row.
//!
//! The size is worked out from the arguments, before anything is made. Outside a guarded query the functions are as they were.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, FieldRef, Float64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use datafusion::common::{plan_err, resources_err};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::prelude::SessionContext;
use ringscan::internal::Size;

use super::pace::{FIRST_ROWS, in_slices};
use crate::running::Tracked;

/// One call may make this part of the query memory. What it makes is copied at least once on its way.
const MEMORY_PARTS: usize = 2;
/// The most that a loose bound on one row's bytes may come to.
const LOOSE_BYTES_MAX: f64 = (1 << 30) as f64;
/// The most pairs of bytes that are compared for one row, which takes about a second.
const PAIRS_MAX: f64 = 5e8;
const DAY_NANOS: f64 = 86_400e9;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Growth {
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
    /// Each byte of the first argument against each of the second.
    Compares,
}

const GROWTHS: [(&str, Growth); 11] = [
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
];

pub(crate) fn bound_functions(context: &SessionContext) {
    for (name, growth) in GROWTHS {
        let inner = context.state_ref().read().scalar_functions().get(name).cloned();
        if let Some(inner) = inner {
            context.register_udf(Bounded { inner, growth }.into());
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    growth: Growth,
}

/// A figure for each row of an argument, or one for all. A null has none.
struct Figures(Float64Array);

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

    fn at(&self, row: usize) -> Option<f64> {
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
    /// Three figures, which give each row's cost as `(end - start) * unit`.
    fn figures(self, arguments: &[ArrayRef]) -> Option<[Figures; 3]> {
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
            (Self::Compares, [one, other]) => [zero, Figures::lengths(one), Figures::lengths(other)],
            _ => return None,
        })
    }
}

impl Bounded {
    fn check(&self, arguments: &[ColumnarValue], query: &Tracked) -> Result<()> {
        let arguments = arguments.iter().map(|argument| match argument {
            ColumnarValue::Array(array) => Ok(Arc::clone(array)),
            ColumnarValue::Scalar(value) => value.to_array(),
        });
        let arguments: Vec<_> = arguments.collect::<Result<_>>()?;
        let Some([start, end, unit]) = self.growth.figures(&arguments) else { return Ok(()) };
        let rows = arguments.iter().map(|argument| argument.len()).max().unwrap_or(0);
        let costs = (0..rows).filter_map(|row| Some(((end.at(row)? - start.at(row)?) * unit.at(row)?).max(0.0)));
        let (total, greatest) =
            costs.fold((0.0, 0.0_f64), |(total, greatest), cost| (total + cost, greatest.max(cost)));
        let (name, bytes_max) = (self.name(), (query.memory_bytes_max / MEMORY_PARTS) as f64);
        let (bytes, bytes_max) = match self.growth {
            Growth::Compares if greatest > PAIRS_MAX => {
                return plan_err!("{name} would take too long; the product of its texts' lengths may be {PAIRS_MAX}");
            }
            Growth::Compares => return Ok(()),
            Growth::Inserts(_) => (greatest, bytes_max.max(LOOSE_BYTES_MAX)),
            _ => (total, bytes_max),
        };
        if bytes > bytes_max {
            return resources_err!("{name} would make {}, and may make {}", Size(bytes as u64), Size(bytes_max as u64));
        }
        Ok(())
    }
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.inner.return_field_from_args(arguments)
    }

    fn is_strict(&self) -> bool {
        self.inner.inner().is_strict()
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.inner.simplify(arguments, context)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(query) = Tracked::current() else { return self.inner.invoke_with_args(call) };
        query.checkpoint()?;
        self.check(&call.args, &query)?;
        let has_array = call.args.iter().any(|argument| matches!(argument, ColumnarValue::Array(_)));
        if self.growth != Growth::Compares || !has_array {
            return self.inner.invoke_with_args(call);
        }
        // An operator that is not paced, such as an exchange, calls it on a whole batch.
        let mut allowed_rows = FIRST_ROWS;
        let distances = in_slices(&query, call.number_rows, &mut allowed_rows, |rows| {
            let args = call.args.iter().map(|argument| match argument {
                ColumnarValue::Array(array) => ColumnarValue::Array(array.slice(rows.start, rows.len())),
                scalar => scalar.clone(),
            });
            let slice = ScalarFunctionArgs { args: args.collect(), number_rows: rows.len(), ..call.clone() };
            self.inner.invoke_with_args(slice)?.into_array(rows.len())
        });
        distances.map(ColumnarValue::Array)
    }
}

//! A partial aggregate in a scan, and its translation for the kernels.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{CaseExpr, CastExpr, Column};
use ringscan_datafusion_fixes::Calendar;
use ringscan_kernels::{Aggregate, Aggregation, Branch, Function, Key, KeyFunction, Operand};
use serde::{Deserialize, Serialize};

use super::predicates::predicate_of;
use super::values::{column_of, constant_of, keeps_values, literal_of};
use crate::adapt::values;
use crate::scan_filter::Filter;

#[derive(Debug, Clone)]
pub(crate) struct ScanAggregate {
    pub(crate) keys: Vec<Filter>,
    pub(crate) calls: Vec<Call>,
    /// That of DataFusion's own partial aggregate: the keys, and then the states of each call.
    pub(crate) schema: SchemaRef,
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub(crate) kind: CallKind,
    pub(crate) argument: Filter,
    /// A call that has no `FILTER` has `true` here.
    pub(crate) filter: Filter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CallKind {
    Count,
    Sum,
    Avg,
    Min,
    Max,
}

impl Call {
    fn has_filter(&self) -> bool {
        literal_of(&self.filter) != Some(&ScalarValue::Boolean(Some(true)))
    }
}

impl ScanAggregate {
    /// The keys, and then the argument and the filter of each call.
    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Filter> {
        self.keys.iter().chain(self.calls.iter().flat_map(|call| [&call.argument, &call.filter]))
    }

    /// The reverse of [`expressions`](Self::expressions). `None` if there are too few for the calls.
    pub(crate) fn of_expressions(mut keys: Vec<Filter>, kinds: &[CallKind], schema: SchemaRef) -> Option<Self> {
        let rest = keys.split_off(keys.len().checked_sub(2 * kinds.len())?);
        let calls = kinds.iter().zip(rest.as_chunks().0);
        let calls = calls.map(|(&kind, [argument, filter])| Call {
            kind,
            argument: Arc::clone(argument),
            filter: Arc::clone(filter),
        });
        Some(Self { keys, calls: calls.collect(), schema })
    }

    /// `None` if some part is not one that the kernels have. Whether they take its types is for them to say.
    pub(crate) fn translate(&self, scanned: &Schema) -> Option<Aggregation> {
        let mut state_types = self.schema.fields().get(self.keys.len()..)?.iter().map(|field| field.data_type());
        let mut aggregates = Vec::new();
        for call in &self.calls {
            let function = match call.kind {
                CallKind::Count => Function::Count,
                CallKind::Sum => Function::Sum,
                CallKind::Avg if *state_types.next()? == DataType::UInt64 => Function::Mean,
                CallKind::Avg => return None,
                CallKind::Min => Function::Min,
                CallKind::Max => Function::Max,
            };
            let filter = if call.has_filter() { Some(predicate_of(&call.filter, scanned)?) } else { None };
            let branches = branches_of(&call.argument, scanned)?;
            aggregates.push(Aggregate { function, filter, branches, data_type: state_types.next()?.clone() });
        }
        let keys = self.keys.iter().map(|key| key_of(key, scanned)).collect::<Option<_>>()?;
        state_types.next().is_none().then_some(Aggregation { filter: None, keys, aggregates })
    }
}

impl fmt::Display for ScanAggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |call: &Call| {
            let filter = if call.has_filter() { format!(" FILTER ({})", call.filter) } else { String::new() };
            format!("{}({}){filter}", format!("{:?}", call.kind).to_lowercase(), call.argument)
        };
        let keys = Vec::from_iter(self.keys.iter().map(ToString::to_string)).join(", ");
        write!(f, "group_by=[{keys}], aggregates=[{}]", Vec::from_iter(self.calls.iter().map(show)).join(", "))
    }
}

/// What is inside the casts that sums and means put around their numbers. Integers are then added exactly.
fn without_widening<'a>(mut expr: &'a Filter, schema: &Schema) -> &'a Filter {
    while let Some(cast) = expr.downcast_ref::<CastExpr>()
        && let Ok(from) = cast.expr().data_type(schema)
        && (keeps_values(&from, cast.cast_type())
            || (values(&from).is_integer() && *cast.cast_type() == DataType::Float64))
    {
        expr = cast.expr();
    }
    expr
}

fn branches_of(argument: &Filter, schema: &Schema) -> Option<Vec<Branch>> {
    let branch = |condition, value| Some(Branch { condition, operand: operand_of(value, schema)? });
    let Some(case) = without_widening(argument, schema).downcast_ref::<CaseExpr>() else {
        return Some(vec![branch(None, argument)?]);
    };
    if case.expr().is_some() {
        return None;
    }
    let whens = case.when_then_expr().iter().map(|(when, then)| branch(Some(predicate_of(when, schema)?), then));
    whens.chain(case.else_expr().map(|value| branch(None, value))).collect()
}

fn operand_of(expr: &Filter, schema: &Schema) -> Option<Operand> {
    let expr = without_widening(expr, schema);
    match literal_of(expr) {
        Some(value) if value.is_null() => Some(Operand::Null),
        Some(value) => constant_of(value).map(Operand::Constant),
        None => column_of(expr, schema).map(Operand::Column),
    }
}

fn key_of(expr: &Filter, schema: &Schema) -> Option<Key> {
    if let Some(column) = column_of(expr, schema) {
        return Some(Key { column, function: None });
    }
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let function = Calendar::original(call.fun()).inner();
    let is_truncation = function.is::<DateTruncFunc>();
    if !is_truncation && !function.is::<DateBinFunc>() {
        return None;
    }
    let [step, time, origin @ ..] = call.args() else { return None };
    let step = literal_of(step).filter(|_| origin.iter().all(|origin| literal_of(origin).is_some()))?;
    let stored = time.downcast_ref::<CastExpr>().map_or(time, CastExpr::expr);
    let column = stored.downcast_ref::<Column>()?.index();

    // Where clocks go back, or months differ in length, a later time may fall into an earlier period.
    let keeps_order = match (stored.data_type(schema).ok()?, time.data_type(schema).ok()?, step) {
        (DataType::Timestamp(_, stored_zone), DataType::Timestamp(_, zone), _) if stored_zone != zone => false,
        (DataType::Timestamp(..), DataType::Timestamp(..), ScalarValue::IntervalMonthDayNano(Some(step))) => {
            step.months == 0
        }
        (DataType::Timestamp(..), DataType::Timestamp(_, zone), _) if is_truncation => {
            zone.is_none_or(|zone| &*zone == "UTC" || zone.starts_with(['+', '-']))
        }
        _ => false,
    };
    let of_first_column = Arc::clone(expr).transform(|part| match part.downcast_ref::<Column>() {
        Some(column) => Ok(Transformed::yes(Arc::new(Column::new(column.name(), 0)))),
        None => Ok(Transformed::no(part)),
    });
    let (of_first_column, name) = (of_first_column.ok()?.data, schema.field(column).name().clone());
    let apply = move |times: ArrayRef| {
        evaluate(&of_first_column, &name, times).map_err(|error| ringscan_kernels::Error::Caller(error.into()))
    };
    let function = KeyFunction { apply: Arc::new(apply), data_type: expr.data_type(schema).ok()?, keeps_order };
    Some(Key { column, function: Some(function) })
}

/// The plan's own function makes the keys, so time zones and errors are just as they are without the scan.
fn evaluate(expr: &Filter, name: &str, times: ArrayRef) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter_with_nullable([(name, times, true)])?;
    expr.evaluate(&batch)?.into_array(batch.num_rows())
}

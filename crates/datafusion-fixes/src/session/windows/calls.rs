//! The window functions that are computed a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_window::lead_lag::WindowShift;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, StandardWindowExpr, StandardWindowFunctionExpr, WindowExpr,
};
use datafusion::physical_plan::windows::WindowUDFExpr;
use ringscan_functions::CountIf;

use crate::session::sums::{CheckedSum, overflow};

/// So many rows may be held beside a batch for `lag` and `lead`.
const SHIFT_ROWS_MAX: usize = 4096;

/// How the rows that are held fall into partitions, and which of them are to be answered.
pub(super) struct Layout {
    pub(super) partitions: Vec<Range<usize>>,
    /// The runs of rows that have the same partition and order, if any call needs them.
    pub(super) ties: Vec<Range<usize>>,
    pub(super) ready: Range<usize>,
}

impl Layout {
    /// Each partition that has ready rows, and those rows.
    fn ready_partitions(&self) -> impl Iterator<Item = (&Range<usize>, Range<usize>)> {
        let ready = |all: &Range<usize>| all.start.max(self.ready.start)..all.end.min(self.ready.end);
        self.partitions.iter().map(move |all| (all, ready(all))).filter(|(_, ready)| !ready.is_empty())
    }
}

#[derive(Debug, Clone)]
pub(super) struct Call {
    window: Arc<dyn WindowExpr>,
    kind: Kind,
    /// For a running figure, what the last row that was answered had.
    total: Option<i128>,
}

#[derive(Debug, Clone)]
enum Kind {
    /// The value so many rows on, or else the one in `default`.
    Shift {
        rows: isize,
        default: ArrayRef,
    },
    RowNumber,
    /// From the partition's start to the row, and with `has_ties` to the last row that has its order.
    Running {
        figure: Figure,
        has_ties: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Figure {
    Count,
    CountIf,
    Sum,
}

impl Call {
    pub(super) fn of(window: &Arc<dyn WindowExpr>) -> Option<Self> {
        let kind = match window.as_any().downcast_ref::<StandardWindowExpr>() {
            Some(standard) => standard_kind(standard.get_standard_func_expr().as_any().downcast_ref()?)?,
            None => running_kind(window.as_any().downcast_ref()?)?,
        };
        Some(Self { window: Arc::clone(window), kind, total: None })
    }

    pub(super) fn rows_behind(&self) -> usize {
        if let Kind::Shift { rows: rows @ ..0, .. } = self.kind { rows.unsigned_abs() } else { 0 }
    }

    pub(super) fn rows_ahead(&self) -> usize {
        if let Kind::Shift { rows: rows @ 0.., .. } = self.kind { rows.unsigned_abs() } else { 0 }
    }

    pub(super) fn needs_ties(&self) -> bool {
        matches!(self.kind, Kind::Running { has_ties: true, .. })
    }

    /// The answers of the ready rows. Each row is ready just once, and in order.
    pub(super) fn evaluate(&mut self, rows: &RecordBatch, layout: &Layout) -> Result<ArrayRef> {
        match self.kind {
            Kind::Shift { rows: shift, ref default } => {
                shifted(&self.window.evaluate_args(rows)?[0], shift, default, layout)
            }
            Kind::RowNumber => {
                let numbers = self.totals(layout, |_| Some(1)).into_iter().map(|number| number.unwrap_or(0) as u64);
                Ok(Arc::new(UInt64Array::from_iter_values(numbers)))
            }
            Kind::Running { figure, has_ties } => {
                let mut totals = self.running_totals(figure, &self.window.evaluate_args(rows)?[0], layout);
                if has_ties {
                    let Range { start: first, end } = layout.ready;
                    for run in layout.ties.iter().filter(|run| run.len() > 1 && run.start >= first && run.end <= end) {
                        let last = totals[run.end - 1 - first];
                        totals[run.start - first..run.end - first].fill(last);
                    }
                }
                if totals.iter().flatten().any(|&total| i64::try_from(total).is_err()) {
                    return Err(overflow(&DataType::Int64));
                }
                Ok(Arc::new(Int64Array::from_iter(totals.into_iter().map(|total| total.map(|total| total as i64)))))
            }
        }
    }

    fn running_totals(&mut self, figure: Figure, values: &ArrayRef, layout: &Layout) -> Vec<Option<i128>> {
        let nulls = values.logical_nulls();
        let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        match figure {
            Figure::Count => self.totals(layout, |row| Some(is_valid(row).into())),
            Figure::CountIf => {
                let values = values.as_boolean();
                self.totals(layout, |row| Some((is_valid(row) && values.value(row)).into()))
            }
            Figure::Sum => {
                let values = values.as_primitive::<Int64Type>();
                self.totals(layout, |row| is_valid(row).then(|| values.value(row)))
            }
        }
    }

    /// For each ready row, the sum of the amounts of its partition up to it. `None` until one of them has an amount.
    fn totals(&mut self, layout: &Layout, amount_of: impl Fn(usize) -> Option<i64>) -> Vec<Option<i128>> {
        let mut totals = Vec::with_capacity(layout.ready.len());
        for (all, ready) in layout.ready_partitions() {
            let mut total = if all.start == ready.start { None } else { self.total };
            for amount in ready.map(&amount_of) {
                if let Some(amount) = amount {
                    total = Some(total.unwrap_or(0) + i128::from(amount));
                }
                totals.push(total);
            }
            self.total = total;
        }
        totals
    }
}

fn shifted(values: &ArrayRef, shift: isize, default: &ArrayRef, layout: &Layout) -> Result<ArrayRef> {
    let mut sources = Vec::with_capacity(layout.ready.len());
    for (all, ready) in layout.ready_partitions() {
        let source = |row: usize| row.checked_add_signed(shift).filter(|source| all.contains(source));
        sources.extend(ready.map(|row| source(row).unwrap_or(values.len()) as u64));
    }
    Ok(take(&concat(&[values, default])?, &UInt64Array::from(sources), None)?)
}

fn standard_kind(call: &WindowUDFExpr) -> Option<Kind> {
    if call.fun().inner().is::<RowNumber>() {
        return Some(Kind::RowNumber);
    }
    let data_type = call.field().ok()?.data_type().clone();
    // Joining a dictionary to its default would copy its values for every batch.
    let is_flat = !data_type.is_nested() && !matches!(data_type, DataType::Null | DataType::Dictionary(..));
    if !call.fun().inner().is::<WindowShift>() || !is_flat {
        return None;
    }
    let distance = match call.args().get(1) {
        Some(distance) => i64::try_from(distance.downcast_ref::<Literal>()?.value().clone()).ok()?,
        None => 1,
    };
    let distance = usize::try_from(distance).ok().filter(|distance| (1..=SHIFT_ROWS_MAX).contains(distance))?;

    // Whether it has been turned round, or ignores nulls, shows only in the rows that its evaluator asks for.
    let (mut evaluator, middle) = (call.create_evaluator().ok()?, 2 * SHIFT_ROWS_MAX);
    let reach = evaluator.get_range(middle, 2 * middle).ok()?;
    if reach.len() > distance + 1 {
        return None;
    }
    let rows = if reach.start < middle { -(distance as isize) } else { distance as isize };
    let default = ScalarValue::try_from_array(&evaluator.evaluate_all(&[new_null_array(&data_type, 1)], 1).ok()?, 0);
    Some(Kind::Shift { rows, default: default.ok()?.to_array().ok().filter(|it| *it.data_type() == data_type)? })
}

fn running_kind(window: &PlainAggregateWindowExpr) -> Option<Kind> {
    let (call, frame) = (window.get_aggregate_expr(), window.get_window_frame());
    // A `FILTER` shows only in this text. Should that change, these windows are just left to DataFusion.
    let is_unfiltered = format!("{window:?}").ends_with(", filter: None }");
    let is_running = frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow;
    if !is_unfiltered || !is_running || call.is_distinct() || call.expressions().len() != 1 {
        return None;
    }
    let figure = match call.fun().inner() {
        function if function.is::<Count>() => Figure::Count,
        function if function.is::<CountIf>() => Figure::CountIf,
        function if function.is::<CheckedSum>() && *call.field().data_type() == DataType::Int64 => Figure::Sum,
        _ => return None,
    };
    Some(Kind::Running { figure, has_ties: frame.units != WindowFrameUnits::Rows })
}

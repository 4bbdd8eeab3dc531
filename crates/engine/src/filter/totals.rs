//! Zones that answer: the counts, sums and extremes of spans whose rows all pass the filter, with no row read.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Schema};
use ringscan_kernels::{ColumnTotals, Function, Totals};

use super::indexes::Indexes;
use crate::Result;
use crate::format::ipc::{FileColumns, Span};
use crate::types::{ColumnSource, conform, widen};
use crate::zones::{Holds, Kind, RowAddress, Zone, value_type};

/// What a consumer works out of the scan's columns.
type Wanted = [(usize, Function)];

/// Finds the totals of as many of the spans as zones have them for, and tells for each span whether it is in them.
///
/// The spans are in file order. A span of a run must have all the run's rows.
pub(crate) async fn totals_of(
    spans: &[&Span],
    wanted: &Wanted,
    schema: &Schema,
    indexes: &Indexes<'_>,
) -> Result<(Vec<Totals>, Vec<bool>)> {
    let mut columns: Vec<_> = wanted.iter().map(|(column, _)| *column).collect();
    columns.sort_unstable();
    columns.dedup();
    indexes.load(spans, &columns, Holds::Zones).await?;

    let follows =
        |one: &&Span, next: &&Span| Arc::ptr_eq(&one.file, &next.file) && one.addresses().end == next.addresses().start;
    let (mut all_totals, mut is_totalled) = (Vec::new(), Vec::with_capacity(spans.len()));
    for neighbours in spans.chunk_by(follows) {
        let inner = between_edges(neighbours, &columns);
        let totals = totals_of_neighbours(&neighbours[inner.clone()], &columns, wanted, schema);
        is_totalled.extend((0..neighbours.len()).map(|at| totals.is_some() && inner.contains(&at)));
        all_totals.extend(totals);
    }
    Ok((all_totals, is_totalled))
}

/// The most of these spans that start and end where zones do.
fn between_edges(spans: &[&Span], columns: &[usize]) -> Range<usize> {
    let file = &spans[0].file;
    let is_edge = |row| file.stored(columns).all(|at| file.metadata.zones.has_edge_at(file.column(at).id(), row));
    let start = spans.iter().position(|span| is_edge(span.addresses().start)).unwrap_or(spans.len());
    let end = spans.iter().rposition(|span| is_edge(span.addresses().end)).map_or(0, |last| last + 1);
    start..end.max(start)
}

fn totals_of_neighbours(spans: &[&Span], columns: &[usize], wanted: &Wanted, schema: &Schema) -> Option<Totals> {
    let (file, addresses) = (&spans.first()?.file, spans.first()?.addresses().start..spans.last()?.addresses().end);
    // The rows of a run that has never been read are known only from its zones.
    let mut rows = spans.iter().try_fold(0_u64, |rows, span| span.segment_rows().and(rows.checked_add(span.len())));
    let mut totals = Vec::new();
    for &column in columns {
        let functions = wanted.iter().filter(|(its, _)| *its == column).map(|(_, function)| *function);
        let figures = match &file.sources[column] {
            ColumnSource::Missing => ColumnTotals { count: 0, sum: None, min: None, max: None },
            ColumnSource::Stored(at) => {
                let (zone, figures) = column_totals(file, *at, addresses.clone(), schema.field(column).data_type())?;
                if *rows.get_or_insert(zone.rows) != zone.rows {
                    return None;
                }
                figures
            }
            ColumnSource::Constant(_) | ColumnSource::Unreachable => return None,
        };
        if !functions.into_iter().all(|function| suffice(&figures, function)) {
            return None;
        }
        totals.push((column, figures));
    }
    Some(Totals { rows: rows?, columns: totals })
}

fn suffice(figures: &ColumnTotals, function: Function) -> bool {
    match function {
        _ if figures.count == 0 => true,
        Function::Count => true,
        Function::Sum | Function::Mean => figures.sum.is_some(),
        Function::Min => figures.min.is_some(),
        Function::Max => figures.max.is_some(),
    }
}

/// The zone of one of a file's fields over just these rows, and its figures in the table's type.
fn column_totals(
    file: &FileColumns,
    at: usize,
    rows: Range<RowAddress>,
    to: &DataType,
) -> Option<(Zone, ColumnTotals)> {
    let (stored, to) = (file.column(at), value_type(to));
    let from = value_type(stored.data_type());
    // Any other conversion changes the unit of the values, or may fail for some.
    let is_widened = (from.is_integer() && to.is_integer()) || (from.is_floating() && to.is_floating());
    if from != to && !(is_widened && widen(to, from).as_ref() == Some(to)) {
        return None;
    }
    let (kind, zone) = (Kind::of(from)?, file.metadata.zones.exactly(stored.id(), rows)?);
    let extreme = |bound: &Option<_>| {
        let bound = bound.as_ref().filter(|bound| kind.is_exact(bound))?;
        conform(&kind.array(from, [Some(bound)].into_iter())?, to).ok()
    };
    let figures =
        ColumnTotals { count: zone.rows - zone.nulls, sum: zone.sum, min: extreme(&zone.min), max: extreme(&zone.max) };
    Some((zone, figures))
}

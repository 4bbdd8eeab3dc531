//! Lines up the zones of a scan's spans, in the table's types, for its filter to judge.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, UInt8Array, new_null_array};
use arrow_ord::rank::rank;
use arrow_schema::{DataType, Schema, SortOptions};
use arrow_select::{concat::concat, take::take};

use super::scan_filter::{ColumnZones, ZoneTable};
use crate::format::ipc::Span;
use crate::types::{ColumnSource, conform, widen};
use crate::zones::{Kind, Zone, value_type};

/// The zones of one column, for the spans of one file.
struct FileZones {
    min: ArrayRef,
    max: ArrayRef,
    nulls: Vec<Option<u64>>,
}

impl FileZones {
    fn without_bounds(data_type: &DataType, spans: usize, nulls: Option<u64>) -> Self {
        let unknown = new_null_array(data_type, spans);
        Self { min: Arc::clone(&unknown), max: unknown, nulls: vec![nulls; spans] }
    }
}

/// The zones of some of the scan's columns and, for each span, whether one of them is still to be learnt.
pub(super) fn line_up(spans: &[&Span], schema: &Schema, columns: &[usize]) -> (ZoneTable, Vec<bool>) {
    let mut has_unknown_zones = vec![false; spans.len()];
    let mut table = ZoneTable { columns: Vec::new(), morsels: spans.len() };
    for &column in columns {
        table.columns.extend(column_zones(spans, schema, column, &mut has_unknown_zones));
    }
    (table, has_unknown_zones)
}

fn column_zones(
    spans: &[&Span],
    schema: &Schema,
    column: usize,
    has_unknown_zones: &mut [bool],
) -> Option<ColumnZones> {
    let to = value_type(schema.fields().get(column)?.data_type());
    Kind::of(to)?;
    let (mut files, mut first) = (Vec::new(), 0);
    for spans in spans.chunk_by(|one, other| Arc::ptr_eq(&one.file, &other.file)) {
        let zones = file_zones(spans, column, to, &mut has_unknown_zones[first..first + spans.len()]);
        files.push(zones.unwrap_or_else(|| FileZones::without_bounds(to, spans.len(), None)));
        first += spans.len();
    }
    let joined = |array: fn(&FileZones) -> &dyn Array| concat(&files.iter().map(array).collect::<Vec<_>>()).ok();
    let nulls = files.iter().flat_map(|file| &file.nulls).collect();
    Some(ColumnZones { column, min: joined(|file| &file.min)?, max: joined(|file| &file.max)?, nulls })
}

/// `spans` are all of one file. `None` if nothing can be said of the column there.
fn file_zones(spans: &[&Span], column: usize, to: &DataType, has_unknown_zones: &mut [bool]) -> Option<FileZones> {
    let file = &spans[0].file;
    let stored = match &file.sources[column] {
        ColumnSource::Stored(at) if !file.column(*at).data_type().is_null() => file.column(*at),
        ColumnSource::Stored(_) | ColumnSource::Missing => {
            return Some(FileZones::without_bounds(to, spans.len(), Some(ColumnZones::ROWS)));
        }
        ColumnSource::Constant(value) => {
            let values = take(&conform(value, to).ok()?, &UInt8Array::from(vec![0; spans.len()]), None).ok()?;
            let nulls = vec![Some(value.logical_null_count() as u64 * ColumnZones::ROWS); spans.len()];
            return Some(FileZones { min: Arc::clone(&values), max: values, nulls });
        }
        ColumnSource::Unreachable => return None,
    };
    // Widening keeps the order of values. A cast that the user asked for, such as to text, may not.
    if widen(to, value_type(stored.data_type())).as_ref() != Some(to) {
        return None;
    }
    let kind = Kind::of(stored.data_type())?;
    let zones: Vec<_> = spans.iter().map(|span| file.metadata.zones.cover(stored.id(), span.addresses())).collect();
    for (unknown, zone) in has_unknown_zones.iter_mut().zip(&zones) {
        *unknown |= zone.is_none();
    }
    let bounds = |bound: fn(&Zone) -> Option<&_>| {
        conform(&kind.array(stored.data_type(), zones.iter().map(|zone| bound(zone.as_ref()?)))?, to).ok()
    };
    let nulls = |zone: &Zone| if zone.nulls == zone.rows { ColumnZones::ROWS } else { zone.nulls.min(1) };
    Some(FileZones {
        min: bounds(|zone| zone.min.as_ref())?,
        max: bounds(|zone| zone.max.as_ref())?,
        nulls: zones.iter().map(|zone| zone.as_ref().map(nulls)).collect(),
    })
}

/// For each span, a number that is lowest for those that reach furthest in a column. Spans of which nothing is known
/// have to be read anyway and go first: from the end if the greatest values are wanted, as suits times.
pub(super) fn ranks(table: &ZoneTable, column: usize, descending: bool) -> Option<Vec<i64>> {
    let zones = table.columns.iter().find(|zones| zones.column == column)?;
    let bounds = if descending { &zones.max } else { &zones.min };
    let ranks = rank(bounds, Some(SortOptions { descending, nulls_first: true })).ok()?;
    let unknown = |at: i64| if descending { -at } else { at - table.morsels as i64 };
    Some(
        (0..)
            .zip(ranks)
            .map(|(at, rank)| if bounds.is_null(at as usize) { unknown(at) } else { rank.into() })
            .collect(),
    )
}

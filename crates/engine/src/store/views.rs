//! Serves the columns of a span out of the units of a packed copy.
//!
//! Units are cached, and are the same for every scan. A view is made for one span: it has just that span's rows, and the
//! dictionaries that are in force for them.

use std::sync::Arc;

use arrow_array::new_empty_array;
use smallvec::SmallVec;

use super::dictionaries::dictionary_key;
use crate::cache::Cache;
use crate::chunk::{Chunk, Dictionary, Form, Key, PackedPart, PackedRows, Part};
use crate::format::ipc::Span;
use crate::format::packed::Unit;

pub(super) type Units = SmallVec<[Arc<Chunk>; 1]>;

/// A unit has the same rows in every copy of a file, so its key names only the file.
pub(super) fn unit_key(span: &Span, unit: &Unit) -> Key {
    let part = Part::Unit { field: unit.field, first_row: unit.rows.start, rows: unit.rows.end - unit.rows.start };
    Key { file: span.file.open.identity, part, may_pack: true }
}

/// Whether all that a view of one column needs is cached.
pub(super) fn is_cached(cache: &Cache, span: &Span, at: usize) -> bool {
    let Some(mut units) = span.units(at) else { return false };
    let mut dictionaries = span.file.column(at).dictionary_ids().into_iter().filter_map(|id| key_in_force(span, id));
    units.all(|unit| cache.peek(&unit_key(span, &unit))) && dictionaries.all(|key| cache.peek(&key))
}

/// A view of one column, if all that it needs is cached. `scan` is the id of the account that asks.
pub(super) fn cached_view(cache: &Cache, span: &Span, at: usize, scan: u64) -> Option<Arc<Chunk>> {
    let units = span.units(at)?.map(|unit| cache.get(&unit_key(span, &unit), scan)).collect::<Option<_>>()?;
    let mut dictionaries = Vec::new();
    for id in span.file.column(at).dictionary_ids() {
        if let Some(key) = key_in_force(span, id) {
            dictionaries.push((id, cache.get::<Dictionary>(&key, scan)?));
        }
    }
    view(span, at, units, |id| dictionaries.iter().find(|(known, _)| *known == id).map(|(_, dictionary)| dictionary))
}

fn key_in_force(span: &Span, id: i64) -> Option<Key> {
    Some(dictionary_key(&span.file.open, id, span.file.metadata.ipc.dictionary(id, span.file_position())?))
}

/// `units` are those of [`Span::units`]. `dictionary` gives `None` for one that the file has not sent by this batch.
pub(super) fn view<'a>(
    span: &Span,
    at: usize,
    units: Units,
    dictionary: impl Fn(i64) -> Option<&'a Arc<Dictionary>>,
) -> Option<Arc<Chunk>> {
    let rows = span.packed_rows();
    let first_row = span.file.copy.as_ref()?.directory().batch_rows(span.batch_number())?.start;
    let mut parts = SmallVec::new();
    for unit in &units {
        let in_unit = |row: u64| (first_row + row).saturating_sub(unit.first_row).min(unit.rows) as usize;
        let array = Arc::clone(&unit.packed()?.parts.first()?.array);
        parts.push(PackedPart { array, rows: in_unit(rows.start)..in_unit(rows.end) });
    }
    let (mut dictionaries, mut dictionary_values) = (Vec::new(), Vec::new());
    for id in span.file.column(at).dictionary_ids() {
        dictionaries.extend(dictionary(id).cloned());
        dictionary_values.push(match dictionary(id) {
            Some(dictionary) => Arc::clone(&dictionary.values),
            None => new_empty_array(span.file.metadata.ipc.schema().dictionary(id)?.data_type()),
        });
    }
    let bytes = units.iter().map(|unit| unit.bytes).sum();
    Some(Arc::new(Chunk {
        first_row: rows.start,
        rows: rows.end - rows.start,
        blocks: units.iter().flat_map(|unit| unit.blocks.iter().cloned()).collect(),
        bytes,
        loaded_by: units.last()?.loaded_by,
        dictionaries,
        form: Form::Packed(PackedRows { parts, dictionary_values, read_bytes: bytes, _units: units }),
    }))
}

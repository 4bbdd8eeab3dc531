//! Brings the copy and the index of one file up to date, from one scan. This blocks.

use std::collections::VecDeque;
use std::fs;
use std::ops::Range;

use arrow_schema::DataType;
use futures_util::StreamExt;
use pollster::block_on;
use ringscan_packing::can_pack;

use super::copy_builder::{CopyBuilder, Unfinished};
use super::round::Packer;
use super::space::Turn;
use crate::Result;
use crate::api::index_builder::{IndexBuilder, Summary, ZONE_ROWS};
use crate::api::stored_fields::{StoredField, stored_fields};
use crate::format::packed::read_directory;
use crate::io::Derived;
use crate::runtime::Task;
use crate::scan::{ScanOptions, TableFile, count_rows};
use crate::table::Snapshot;
use crate::zones::RowAddress;

/// The zones of so many batches are being found at once.
const ZONE_TASKS_MAX: usize = 8;
/// The group that the scans of automatic packing are counted under.
const BACKGROUND_GROUP: &str = "auto-pack";

/// Returns the size of the copy, unless that was up to date. `snapshot` has one file, with its own schema.
pub(super) fn pack_file(
    packer: &Packer,
    snapshot: &Snapshot,
    mut space: Option<&mut Turn<'_>>,
) -> Result<Option<u64>, Unfinished> {
    let (file, scanner) = (&snapshot.files()[0], snapshot.scanner());
    let derived = Derived::of(&file.open, snapshot.file_set().index_dir.as_deref());
    let count_rows =
        |end| block_on(count_rows(&scanner.store, snapshot.files(), end, &scanner.accounts.open_ungrouped()));

    let (fields, mut copy) = (fields_to_pack(file, &derived, packer.options.columns.as_deref()), None);
    if let Some(fields) = &fields {
        count_rows(1)?;
        if let Some(space) = space.as_mut().filter(|_| !derived.copy().exists()) {
            space.note_removed();
        }
        copy = Some(CopyBuilder::begin(file, &derived, fields, (&packer.tasks, space), &scanner.store)?);
    }
    let mut index = IndexBuilder::begin(file, &derived)?;
    scan(packer, snapshot, &fields.unwrap_or_default(), copy.as_mut(), index.as_mut())?;
    if let Some(index) = index {
        index.finish()?;
    }
    let Some(copy) = copy else { return Ok(None) };
    count_rows(u64::MAX)?;
    Ok(Some(copy.finish(file)?))
}

/// The fields that a new copy is to have. `None` if the present copy will do. One that is of no use is removed.
fn fields_to_pack(file: &TableFile, derived: &Derived, names: Option<&[String]>) -> Option<Vec<StoredField>> {
    let present = read_directory(&derived.copy(), &file.open.identity, &file.metadata.ipc).ok();
    let is_present =
        |field: &StoredField| present.as_ref().is_some_and(|(copy, _)| copy.fields.contains_key(&field.id));
    let mut fields = stored_fields(file.metadata.ipc.schema());
    let is_chosen = |field: &StoredField| names.map_or(field.path.len() == 1, |names| names.contains(&field.name));
    let chosen: Vec<_> = fields.iter().filter(|field| is_chosen(field)).map(|field| field.path.clone()).collect();
    // A struct is packed whole, and each of its leaves again, since a query may ask for either.
    let is_wanted = |field: &StoredField| match field.data_type {
        DataType::Struct(_) => is_chosen(field),
        _ => (1..=field.path.len())
            .any(|depth| chosen.binary_search_by(|path| path[..].cmp(&field.path[..depth])).is_ok()),
    };
    fields.retain(|field| can_pack(&field.data_type) && (is_wanted(field) || is_present(field)));

    let is_sound = present.is_some() && !derived.damage_mark().exists();
    if !is_sound {
        let _ = (fs::remove_file(derived.copy()), fs::remove_file(derived.damage_mark()));
    }
    (!is_sound || !fields.iter().all(is_present)).then_some(fields)
}

/// Feeds the file's rows to the builders. `fields` are those of the copy.
fn scan(
    packer: &Packer,
    snapshot: &Snapshot,
    fields: &[StoredField],
    mut copy: Option<&mut CopyBuilder<'_, '_>>,
    mut index: Option<&mut IndexBuilder>,
) -> Result<(), Unfinished> {
    let zoned = index.as_ref().map_or(&[][..], |index| index.columns());
    if fields.is_empty() && zoned.is_empty() {
        return Ok(());
    }
    let mut options =
        ScanOptions::new().with_caching(false).with_packing(false).with_batch_rows_max(ZONE_ROWS as usize);
    if packer.is_background {
        options = ScanOptions { is_background: true, ..options.with_group(BACKGROUND_GROUP, 1) };
    }
    let options = options.with_columns(fields.iter().map(|field| &field.column).chain(zoned));
    let mut batches = snapshot.scan(&options)?.into_stream();
    let mut zone_tasks = VecDeque::<(Range<RowAddress>, Task<Vec<Summary>>)>::new();
    loop {
        packer.check_running()?;
        let batch = block_on(batches.next()).transpose()?;
        while let Some(index) = &mut index
            && (zone_tasks.len() >= ZONE_TASKS_MAX || batch.is_none())
            && let Some((rows, zones)) = zone_tasks.pop_front()
        {
            index.add(&rows, block_on(zones)?);
        }
        let Some(batch) = batch else { return Ok(()) };
        let (packed, zoned) = batch.columns().split_at(fields.len());
        if let Some(index) = &index {
            let (zoned, summariser) = (zoned.to_vec(), index.summariser().clone());
            zone_tasks
                .push_back((batches.last_addresses(), packer.tasks.spawn(async move { summariser.summarise(&zoned) })));
        }
        if let Some(copy) = &mut copy {
            copy.add(packed)?;
        }
    }
}

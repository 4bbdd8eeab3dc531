//! Loads what the indexes of a scan's files have for some of its columns.

use std::path::Path;
use std::sync::Arc;

use arrow_schema::Schema;
use futures_util::future::try_join_all;

use super::scan_filter::ZoneTable;
use super::zone_table;
use crate::Result;
use crate::format::ipc::Span;
use crate::runtime::Workers;
use crate::zones::{Holds, ZoneBudget, load_index};

const FILES_PER_TASK: usize = 256;

/// Where a scan's indexes are, and what loading them needs.
pub(crate) struct Indexes<'a> {
    pub(crate) folder: Option<&'a Arc<Path>>,
    pub(crate) file_threads: &'a Workers,
    pub(crate) budget: &'a Arc<ZoneBudget>,
}

impl Indexes<'_> {
    /// The zones of some columns, and for each span whether one of them is not known even from an index.
    pub(super) async fn line_up(
        &self,
        spans: &[&Span],
        schema: &Schema,
        columns: &[usize],
    ) -> Result<(ZoneTable, Vec<bool>)> {
        let (zones, has_unknown_zones) = zone_table::line_up(spans, schema, columns);
        let unknown: Vec<_> =
            spans.iter().zip(&has_unknown_zones).filter(|(_, unknown)| **unknown).map(|(span, _)| *span).collect();
        if unknown.is_empty() {
            return Ok((zones, has_unknown_zones));
        }
        self.load(&unknown, columns, Holds::Zones).await?;
        Ok(zone_table::line_up(spans, schema, columns))
    }

    /// Adds to the maps of these spans' files.
    pub(super) async fn load(&self, spans: &[&Span], columns: &[usize], holds: Holds) -> Result<()> {
        let mut files: Vec<_> = spans.iter().map(|span| &span.file).collect();
        files.dedup_by(|one, other| Arc::ptr_eq(one, other));
        files.retain(|file| file.stored(columns).next().is_some());
        let mut tasks = Vec::new();
        for files in files.chunks(FILES_PER_TASK) {
            let files: Vec<_> = files.iter().copied().cloned().collect();
            let (columns, folder, budget) = (columns.to_vec(), self.folder.cloned(), Arc::clone(self.budget));
            tasks.push(self.file_threads.spawn(async move {
                for file in files {
                    let fields: Vec<_> = file.stored(&columns).map(|at| file.column(at).id()).collect();
                    load_index(&file.open, &file.metadata.zones, (&fields, holds), folder.as_deref(), &budget);
                }
                Ok(())
            }));
        }
        try_join_all(tasks).await?;
        Ok(())
    }
}

//! Builds the indexes of a snapshot's files, from a scan of each that bypasses the cache.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};

use super::index_builder::{IndexBuilder, ZONE_ROWS};
use crate::Result;
use crate::io::{Derived, remove_abandoned_drafts};
use crate::runtime::Pending;
use crate::scan::ScanOptions;
use crate::table::Snapshot;

const FILES_AT_ONCE: usize = 8;

/// What [`Snapshot::build_index`] did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexReport {
    /// Files that were new or changed, and have been indexed.
    pub indexed_files: usize,
    /// Files whose index was up to date.
    pub unchanged_files: usize,
    /// The size of the indexes that were written.
    pub written_bytes: u64,
}

impl Snapshot {
    /// Stores zone maps for all columns of the files that are new or have changed, and Bloom filters for columns of ids,
    /// so that filters in any process can skip rows from their first run. An index of an older version is replaced. The
    /// Arrow files are only read.
    ///
    /// ```
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// # let folder = tempfile::tempdir().unwrap();
    /// let table = ringscan::Engine::builder().build()?.table(path).with_index_dir(&folder);
    /// let snapshot = table.snapshot().wait()?;
    /// assert_eq!(snapshot.build_index().wait()?.indexed_files, 1);
    /// assert_eq!(snapshot.build_index().wait()?.unchanged_files, 1);
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn build_index(&self) -> Pending<IndexReport> {
        Pending(self.scanner().workers().spawn(build_index(self.clone())))
    }
}

async fn build_index(snapshot: Snapshot) -> Result<IndexReport> {
    snapshot.scanner().file_threads().spawn(tidy_index_folders(snapshot.clone())).await?;
    let (workers, mut report) = (snapshot.scanner().workers(), IndexReport::default());
    let start = |at| workers.spawn(index_one_file(snapshot.file_as_stored(at)));
    let mut files = stream::iter(0..snapshot.files().len()).map(start).buffered(FILES_AT_ONCE);
    while let Some(written) = files.next().await {
        match written? {
            Some(bytes) => {
                report.indexed_files += 1;
                report.written_bytes += bytes;
            }
            None => report.unchanged_files += 1,
        }
    }
    Ok(report)
}

/// Removes what runs that were killed have left in the folders of a snapshot's indexes. This blocks.
async fn tidy_index_folders(snapshot: Snapshot) -> Result<()> {
    let index_dir = snapshot.file_set().index_dir.as_deref();
    for folder in BTreeSet::from_iter(snapshot.files().iter().map(|file| Derived::folder_of(&file.open, index_dir))) {
        remove_abandoned_drafts(&folder);
    }
    Ok(())
}

/// Returns the size of the index, unless it was up to date. `snapshot` has one file.
async fn index_one_file(snapshot: Snapshot) -> Result<Option<u64>> {
    let (threads, file) = (snapshot.scanner().file_threads(), snapshot.files()[0].clone());
    let index_dir = snapshot.file_set().index_dir.clone();
    let begin = async move { IndexBuilder::begin(&file, &Derived::of(&file.open, index_dir.as_deref())) };
    let Some(mut index) = threads.spawn(begin).await? else { return Ok(None) };

    let options = ScanOptions::new().with_caching(false).with_packing(false).with_batch_rows_max(ZONE_ROWS as usize);
    let mut batches = snapshot.scan(&options.with_columns(index.columns()))?.into_stream();
    while let Some(batch) = batches.next().await.transpose()? {
        let summaries = index.summariser().summarise(batch.columns())?;
        index.add(&batches.last_addresses(), summaries);
    }
    threads.spawn(async move { index.finish().map(Some) }).await
}

//! Handles to the record batches of a snapshot, which the column API reads from.

use std::fmt;
use std::path::Path;

use arrow_schema::SchemaRef;
use ringscan_ipc_reader::Segment;

use crate::runtime::Pending;
use crate::scan::{BatchLocation, count_rows, find_copies};
use crate::table::Snapshot;

/// One record batch in one version of a file, from [`Snapshot::batches`].
///
/// It keeps its snapshot's files open, and goes on giving the same rows if its file is replaced.
#[derive(Clone)]
pub struct BatchHandle {
    pub(super) snapshot: Snapshot,
    pub(super) location: BatchLocation,
    index: usize,
}

impl BatchHandle {
    /// The number of rows.
    pub fn num_rows(&self) -> u64 {
        self.location.rows.end - self.location.rows.start
    }

    /// The file that the batch is in.
    pub fn path(&self) -> &Path {
        &self.snapshot.files()[self.location.file].open.path
    }

    /// The batch's place among those of its file.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The schema of the table that the batch belongs to.
    pub fn schema(&self) -> &SchemaRef {
        self.snapshot.schema()
    }
}

impl fmt::Debug for BatchHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHandle").field("path", &self.path()).field("index", &self.index).finish_non_exhaustive()
    }
}

impl Snapshot {
    /// A handle to each record batch, in file order, for [`Engine::prefetch`](crate::Engine::prefetch) and
    /// [`Engine::materialize`](crate::Engine::materialize).
    pub fn batches(&self) -> Pending<Vec<BatchHandle>> {
        let snapshot = self.clone();
        Pending(self.scanner().workers().spawn(async move {
            let scanner = snapshot.scanner();
            if scanner.store.packing {
                find_copies(scanner, snapshot.files(), snapshot.file_set().index_dir.as_ref()).await?;
            }
            count_rows(&scanner.store, snapshot.files(), u64::MAX, &scanner.accounts.open_ungrouped()).await?;
            Ok((0..snapshot.files().len()).flat_map(|file| handles_of_file(&snapshot, file)).collect())
        }))
    }
}

/// Call once every run of the file has been counted.
fn handles_of_file(snapshot: &Snapshot, file: usize) -> Vec<BatchHandle> {
    let mut handles = Vec::new();
    for (segment, batches) in snapshot.files()[file].metadata.ipc.segments().iter().enumerate() {
        debug_assert!(batches.rows().is_some(), "a run has not been counted");
        let lengths = match batches {
            Segment::Batch { header, .. } => &[header.rows()],
            Segment::Run(run) => run.batch_rows().unwrap_or_default(),
        };
        let mut start = 0;
        for rows in lengths {
            let location = BatchLocation { file, segment, rows: start..start + rows };
            handles.push(BatchHandle { snapshot: snapshot.clone(), location, index: handles.len() });
            start += rows;
        }
    }
    handles
}

//! What a table remembers of its snapshots, so that a later one can leave some files shut.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use foldhash::HashSet;

use crate::chunk::Identity;
use crate::format::ipc::FileMetadata;
use crate::io::Partitions;
use crate::scan::FileSet;

type Versions = Arc<[(PathBuf, Identity)]>;

/// What a table and its clones have learnt from their snapshots.
#[derive(Default)]
pub(super) struct SchemaMemo {
    /// The inferred schema of exactly these files.
    pub(super) schema: Option<(SchemaRef, Versions)>,
    /// Keys of folders that some file also has as a column.
    pub(super) stored_keys: HashSet<String>,
}

impl SchemaMemo {
    pub(super) fn remember(&mut self, snapshot: &FileSet) {
        let files = || snapshot.files.iter().map(|file| (file.open.path.clone(), file.open.identity)).collect();
        let has_keys = snapshot.files.iter().any(|file| !file.constants.is_empty());
        self.schema = has_keys.then(|| (Arc::clone(&snapshot.schema), files()));
    }

    pub(super) fn note_stored_keys(&mut self, files: &[Arc<FileMetadata>], partitions: &[Partitions]) {
        for (file, partitions) in files.iter().zip(partitions) {
            let stored = partitions.iter().filter(|(key, _)| file.ipc.schema().arrow().fields().find(key).is_some());
            self.stored_keys.extend(stored.map(|(key, _)| key.clone()));
        }
    }
}

//! What is to be packed, and what has been.

use std::fmt;
use std::sync::Arc;

type Progress = Arc<dyn Fn(usize, usize) + Send + Sync>;

/// Settings for [`Table::pack`](crate::Table::pack) and [`Engine::auto_pack`](crate::Engine::auto_pack).
#[derive(Clone, Default)]
#[must_use]
pub struct PackOptions {
    pub(super) columns: Option<Vec<String>>,
    pub(super) disk_bytes_max: Option<u64>,
    pub(super) progress: Option<Progress>,
}

impl PackOptions {
    /// All columns of all files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Packs only these columns, besides those that a file's copy has already. `"device.os"` is a field of a struct.
    pub fn with_columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// The most that the copies may take together. The newest files get them, and the copies of the oldest are removed
    /// to make room. With a limit, packing also leaves 1 GiB of the disk free, or a twentieth if that is less.
    pub fn with_disk_bytes_max(self, bytes: u64) -> Self {
        Self { disk_bytes_max: Some(bytes), ..self }
    }

    /// Has `progress` called with the files that are done and the number of all files, at the start and after each.
    pub fn with_progress(self, progress: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }
}

impl fmt::Debug for PackOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("PackOptions");
        fields.field("columns", &self.columns).field("disk_bytes_max", &self.disk_bytes_max).finish_non_exhaustive()
    }
}

/// What [`Table::pack`](crate::Table::pack) did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PackReport {
    /// Files that were new or changed, or whose copy lacked a column, and have been packed.
    pub packed_files: usize,
    /// Files whose copy was up to date.
    pub unchanged_files: usize,
    /// Files that have no copy because of the limit on disk space.
    pub left_out_files: usize,
    /// Files that are gone, and whose copy and index have been removed.
    pub removed_files: usize,
    /// The size of the files that have been packed.
    pub arrow_bytes: u64,
    /// The size of their copies.
    pub written_bytes: u64,
}

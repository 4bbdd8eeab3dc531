//! What a scan is a scan of: some files, and the schema that they make together.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use arrow_schema::{SchemaRef, SortOptions};

use crate::format::ipc::FileMetadata;
use crate::format::packed::PackedCopy;
use crate::io::{OpenFile, Partitions};

pub(crate) struct FileSet {
    pub(crate) schema: SchemaRef,
    pub(crate) files: Vec<TableFile>,
    /// The declared order, by position in the schema.
    pub(crate) sort_order: Vec<(usize, SortOptions)>,
    pub(crate) index_dir: Option<Arc<Path>>,
}

/// A file, and where the table's columns are in it.
#[derive(Clone)]
pub(crate) struct TableFile {
    pub(crate) open: Arc<OpenFile>,
    pub(crate) metadata: Arc<FileMetadata>,
    /// For each column of the table, its position in this file.
    pub(crate) columns: Arc<[Option<usize>]>,
    /// Columns of the table that this file's folders give a value, as arrays of one row.
    pub(crate) constants: Vec<(usize, ArrayRef)>,
    pub(crate) partitions: Partitions,
    /// Its packed copy, once the snapshot has looked for one.
    pub(crate) copy: Arc<OnceLock<Option<Arc<PackedCopy>>>>,
}

impl TableFile {
    pub(crate) fn usable_copy(&self) -> Option<&Arc<PackedCopy>> {
        self.copy.get()?.as_ref().filter(|copy| copy.is_usable())
    }
}

/// One batch of one file of a set, for scans that read nothing else.
#[derive(Debug, Clone)]
pub(crate) struct BatchLocation {
    pub(crate) file: usize,
    pub(crate) segment: usize,
    /// Within the segment, which may be a run of several batches.
    pub(crate) rows: Range<u64>,
}

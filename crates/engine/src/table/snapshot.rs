//! A table's files at one moment.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef, SortOptions};

use super::source::ObjectVersion;
use crate::io::Partitions;
use crate::runtime::Pending;
use crate::scan::{
    self, Column, FileSet, Projection, Purpose, Pushdown, Request, Scan, ScanOptions, Scanner, TableFile,
};
use crate::{Error, ErrorKind, Result};

/// One version of each of a table's files, and the schema that they make together.
///
/// It holds the files open, so its scans finish on the same rows even if the files are deleted or replaced.
/// A file that is rewritten in place gives an error, never a mix. Drop it when the query is done.
#[derive(Clone)]
pub struct Snapshot {
    scanner: Arc<Scanner>,
    file_set: Arc<FileSet>,
}

impl Snapshot {
    pub(super) fn new(scanner: &Arc<Scanner>, file_set: FileSet) -> Self {
        Self { scanner: Arc::clone(scanner), file_set: Arc::new(file_set) }
    }

    /// One of the files alone, with its own schema.
    pub(crate) fn file_as_stored(&self, at: usize) -> Self {
        let TableFile { open, metadata, .. } = &self.files()[at];
        let stored = metadata.ipc.schema().arrow();
        let schema = Schema::new(
            stored.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect::<Vec<_>>(),
        );
        let columns = (0..stored.fields().len()).map(Some).collect();
        let file = TableFile {
            open: Arc::clone(open),
            metadata: Arc::clone(metadata),
            columns,
            constants: Vec::new(),
            partitions: Vec::new(),
            copy: Arc::default(),
        };
        let index_dir = self.file_set.index_dir.clone();
        Self::new(
            &self.scanner,
            FileSet { schema: schema.into(), files: vec![file], sort_order: Vec::new(), index_dir },
        )
    }

    /// The schema of the table.
    pub fn schema(&self) -> &SchemaRef {
        &self.file_set.schema
    }

    /// The files, in the order that a scan reads them.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.files().iter().map(|file| file.open.path.as_path())
    }

    /// The number of rows, unless finding it would take more reads. It does in files of many small batches,
    /// until they have been scanned once.
    pub fn num_rows(&self) -> Option<u64> {
        let mut segments = self.files().iter().flat_map(|file| file.metadata.ipc.segments());
        segments.try_fold(0_u64, |rows, segment| rows.checked_add(segment.rows()?))
    }

    /// Prepares a scan. This checks the options and reads nothing.
    pub fn scan(&self, options: &ScanOptions) -> Result<Scan> {
        Scan::new(Request::new(&self.scanner, &self.file_set, options, Purpose::Deliver)?)
    }

    /// Rows by their numbers, which count from 0 through all files. They come in the order asked, and may repeat.
    ///
    /// Of an uncompressed batch, only the sectors that hold these rows are read, all at once, and they are not cached.
    /// Rows whose dictionaries together have more values than their keys can count are an [`ErrorKind::Limit`](crate::ErrorKind).
    ///
    /// ```
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let snapshot = ringscan::Engine::builder().build()?.table(path).snapshot().wait()?;
    /// let rows = snapshot.take([999, 5, 5], ["time", "country"]).wait()?;
    /// assert!(rows.num_rows() == 3 && rows.slice(1, 1) == rows.slice(2, 1));
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn take(
        &self,
        rows: impl IntoIterator<Item = u64>,
        columns: impl IntoIterator<Item = impl Into<Column>>,
    ) -> Pending<RecordBatch> {
        let options = ScanOptions::new().with_columns(columns);
        Pending(scan::take(&self.scanner, &self.file_set, options, rows.into_iter().collect()))
    }

    /// The same table with one more column, which has the path of each row's file.
    #[doc(hidden)]
    #[must_use]
    pub fn with_paths_as(&self, name: &str) -> Self {
        let FileSet { schema, sort_order, index_dir, .. } = &*self.file_set;
        let with_path = |file: &TableFile| {
            let (mut file, path) = (file.clone(), file.open.path.to_string_lossy().into_owned());
            file.columns = file.columns.iter().copied().chain([None]).collect();
            file.constants.push((schema.fields().len(), Arc::new(StringArray::from(vec![path.as_str()]))));
            file.partitions.push((name.into(), Some(path)));
            file
        };
        let files = self.files().iter().map(with_path).collect();
        let fields = schema.fields().iter().cloned().chain([Field::new(name, DataType::Utf8, true).into()]);
        let schema = Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone()));
        Self::new(
            &self.scanner,
            FileSet { schema, files, sort_order: sort_order.clone(), index_dir: index_dir.clone() },
        )
    }

    /// A scan for a plan of SQL's.
    #[doc(hidden)]
    pub fn scan_through(&self, options: &ScanOptions, pushdown: Pushdown) -> Result<Scan> {
        Scan::new(Request::with_pushdown(&self.scanner, &self.file_set, options, Purpose::Deliver, pushdown)?)
    }

    /// About how much [`scan_through`](Self::scan_through) would read, without the rows that zones rule out.
    #[doc(hidden)]
    pub fn bytes_to_read(&self, options: &ScanOptions, pushdown: Pushdown) -> Result<Pending<u64>> {
        let request = Request::with_pushdown(&self.scanner, &self.file_set, options, Purpose::Deliver, pushdown)?;
        Ok(Pending(scan::estimate_bytes(request)))
    }

    /// Reads what a scan with these options would read into the cache, as far as the budget goes. The options' group
    /// and timeout apply.
    ///
    /// ```
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let engine = ringscan::Engine::builder().build()?;
    /// let (snapshot, columns) = (engine.table(path).snapshot().wait()?, ringscan::ScanOptions::new().with_columns(["time"]));
    /// snapshot.warm(&columns).wait()?;
    /// let warm_bytes = engine.stats().cache_bytes;
    /// snapshot.evict(&columns)?;
    /// assert!(engine.stats().cache_bytes < warm_bytes);
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn warm(&self, options: &ScanOptions) -> Pending<()> {
        Pending(scan::warm(&self.scanner, &self.file_set, options))
    }

    /// Drops the columns that these options name from the cache, for all rows.
    pub fn evict(&self, options: &ScanOptions) -> Result<()> {
        scan::evict(&self.scanner, &self.file_set, options)
    }

    /// The files, each with the keys and values of its folders.
    #[doc(hidden)]
    pub fn listing(&self) -> Vec<(PathBuf, Partitions)> {
        self.files().iter().map(|file| (file.open.path.clone(), file.partitions.clone())).collect()
    }

    /// The version of each file that is an object, so that another process need not ask the store for it.
    #[doc(hidden)]
    pub fn object_versions(&self) -> Vec<Option<ObjectVersion>> {
        let version = |file: &TableFile| {
            let object = &file.open.remote.as_ref()?.object;
            Some((object.version.clone(), object.bytes))
        };
        self.files().iter().map(version).collect()
    }

    /// A mark for each file's version, which is the same on every host that has a faithful copy.
    #[doc(hidden)]
    pub fn versions(&self) -> Vec<(u64, i64)> {
        self.files().iter().map(|file| file.open.identity.portable()).collect()
    }

    /// Fails unless the files have these [`versions`](Self::versions).
    #[doc(hidden)]
    pub fn check_versions(&self, versions: &[(u64, i64)]) -> Result<()> {
        let cause = "the file is not the version that was planned; run the query again, or if this is a copy, \
                     give it the original's mtime";
        let other =
            self.files().iter().zip(versions).find(|(file, version)| file.open.identity.portable() != **version);
        other.map_or(Ok(()), |(file, _)| Err(Error::new(ErrorKind::Changed, cause).in_file(&file.open.path)))
    }

    /// The schema that a scan of these columns has.
    #[doc(hidden)]
    pub fn scan_schema(&self, columns: &[Column]) -> Result<SchemaRef> {
        Ok(Projection::new(self.schema(), Some(columns))?.schema)
    }

    /// The same table with only some of its files.
    #[doc(hidden)]
    #[must_use]
    pub fn subset(&self, keeps: impl Fn(&Path) -> bool) -> Self {
        let files = self.files().iter().filter(|file| keeps(&file.open.path)).cloned().collect();
        let FileSet { schema, sort_order, index_dir, .. } = &*self.file_set;
        let (schema, sort_order, index_dir) = (Arc::clone(schema), sort_order.clone(), index_dir.clone());
        Self::new(&self.scanner, FileSet { schema, files, sort_order, index_dir })
    }

    /// The declared order, by position.
    #[doc(hidden)]
    pub fn sort_order(&self) -> &[(usize, SortOptions)] {
        &self.file_set.sort_order
    }

    pub(crate) fn scanner(&self) -> &Arc<Scanner> {
        &self.scanner
    }

    pub(crate) fn file_set(&self) -> &Arc<FileSet> {
        &self.file_set
    }

    pub(crate) fn files(&self) -> &[TableFile] {
        &self.file_set.files
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("files", &self.files().len()).finish_non_exhaustive()
    }
}

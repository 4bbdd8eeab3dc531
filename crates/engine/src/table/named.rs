//! A table: a source of files, what the user has said about them, and the taking of snapshots.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, SchemaRef};
use foldhash::HashSet;
use ringscan_buffer_pool::sync::Mutex;
use tracing::Instrument;

use super::hive;
use super::merge::Shape;
use super::open::{self, Opened};
use super::schema_memo::SchemaMemo;
use super::seen_files::{SeenFiles, SeenFilesByPath};
use super::snapshot::Snapshot;
use super::sort_key::SortKey;
use super::source::Source;
use crate::Result;
use crate::io::{Listed, Partitions, as_url};
use crate::runtime::{Pending, telemetry};
use crate::scan::{Column, FileSet, Scanner};

/// Arrow files that are read as one. Each [`snapshot`](Self::snapshot) sees them as they are at that moment.
///
/// Columns are matched by name, and are null in files that lack them. Types that differ are widened where
/// no value can change. Folders called `key=value` become columns. Clones share one [`Source`].
///
/// ```
/// use ringscan::{Engine, Source};
///
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
/// let engine = Engine::builder().build()?;
/// let table = engine.table(Source::files([path]));
/// let before = table.snapshot().wait()?;
/// table.set_source(Source::files([path, path]));
/// assert_eq!((before.paths().len(), table.snapshot().wait()?.paths().len()), (1, 2));
/// # Ok::<(), ringscan::Error>(())
/// ```
#[derive(Clone)]
pub struct Table {
    pub(crate) scanner: Arc<Scanner>,
    pub(super) source: Arc<Mutex<Source>>,
    pub(super) seen_files: SeenFiles,
    pub(super) shape: Shape,
    pub(super) sort_order: Vec<SortKey>,
    pub(super) is_append_only: bool,
    /// How the SQL crate reads the files if they are not Arrow. Nothing changes it.
    pub(super) read_options: Option<Arc<AssertUnwindSafe<Box<dyn Any + Send + Sync>>>>,
    pub(crate) index_dir: Option<Arc<Path>>,
    pub(super) memo: Arc<Mutex<SchemaMemo>>,
}

impl Table {
    pub(crate) fn new(scanner: Arc<Scanner>, seen_files: &SeenFilesByPath, source: Source) -> Self {
        let (seen_files, source) = (seen_files.of(&source), Arc::new(Mutex::new(source)));
        Self {
            scanner,
            source,
            seen_files,
            shape: Shape::default(),
            sort_order: Vec::new(),
            is_append_only: false,
            read_options: None,
            index_dir: None,
            memo: Arc::default(),
        }
    }

    /// Reads every file as this schema: only its columns, cast to its types. A value that does not fit its
    /// type is an error. A table with a schema may have no files.
    ///
    /// ```
    /// use ringscan::arrow_schema::{DataType, Field, Schema};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let schema = Schema::new(vec![Field::new("play_ms", DataType::Float64, true)]);
    /// let table = ringscan::Engine::builder().build()?.table(path).with_schema(schema.clone().into());
    /// assert_eq!(**table.snapshot().wait()?.schema(), schema);
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    #[must_use]
    pub fn with_schema(mut self, schema: SchemaRef) -> Self {
        self.shape.schema = Some(schema);
        self
    }

    /// Casts one column to `data_type` in every file that has it, which settles a conflict between files.
    /// It is no error if no file has the column, since a later one may.
    #[must_use]
    pub fn with_column_type(mut self, name: impl Into<String>, data_type: DataType) -> Self {
        self.shape.column_types.push((name.into(), data_type));
        self.memo = Arc::default();
        self
    }

    /// Declares that the rows are sorted, through all files in the order of [`Snapshot::paths`]. SQL then
    /// needs no sort for that order.
    ///
    /// An ordered scan checks the rows that it reads, for as many of the leading keys as it has among its
    /// columns, and ends with [`ErrorKind::Unsorted`](crate::ErrorKind::Unsorted) if the declaration is false.
    ///
    /// ```
    /// use ringscan::{Engine, ErrorKind, ScanOptions, SortKey};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let table = Engine::builder().build()?.table(path).with_sort_order([SortKey::descending("time")]);
    /// let first = table.snapshot().wait()?.scan(&ScanOptions::new())?.into_iter().next();
    /// assert_eq!(first.and_then(Result::err).map(|error| error.kind()), Some(ErrorKind::Unsorted));
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    #[must_use]
    pub fn with_sort_order(self, keys: impl IntoIterator<Item = SortKey>) -> Self {
        Self { sort_order: keys.into_iter().collect(), ..self }
    }

    /// Keeps [indexes](Snapshot::build_index) and [packed copies](Self::pack) in this folder, and not in a `.ringscan`
    /// folder beside each file.
    #[must_use]
    pub fn with_index_dir(self, folder: impl AsRef<Path>) -> Self {
        Self { index_dir: Some(folder.as_ref().into()), ..self }
    }

    /// Declares that streams are only ever appended to. A snapshot then has the whole messages that were there when it was
    /// taken, and its scans go on while the files grow. A stream that is rewritten in place may then give a mix of rows.
    #[must_use]
    pub fn with_append_only(self, is_append_only: bool) -> Self {
        Self { is_append_only, ..self }
    }

    /// Lets `key=value` folders give floats, booleans and times, and takes `NULL` among such values for null. Without this,
    /// they give integers, dates and text.
    #[must_use]
    pub fn with_inferred_hive_types(mut self, infers: bool) -> Self {
        self.shape.infers_hive_types = infers;
        self.memo = Arc::default();
        self
    }

    #[doc(hidden)]
    pub fn is_append_only(&self) -> bool {
        self.is_append_only
    }

    /// Like [`with_schema`](Self::with_schema), for a schema that came from an earlier snapshot. A file whose
    /// types could not have been part of that snapshot is an error, and is not cast.
    #[doc(hidden)]
    #[must_use]
    pub fn with_earlier_schema(mut self, schema: SchemaRef) -> Self {
        self.shape.is_inferred = self.shape.schema.is_none();
        self.with_schema(schema)
    }

    /// Lets files disagree on a column's type. Whoever scans the table must first ask
    /// [`conflict_of`](crate::internal::conflict_of) about each column, since such a one would read as null.
    #[doc(hidden)]
    #[must_use]
    pub fn with_deferred_conflicts(mut self) -> Self {
        self.shape.defers_conflicts = true;
        self
    }

    /// Lets a folder that has no files yet be a table of no columns.
    #[doc(hidden)]
    #[must_use]
    pub fn with_empty_allowed(mut self) -> Self {
        self.shape.may_be_empty = true;
        self
    }

    /// Whether the files are listed by asking an object store.
    #[doc(hidden)]
    pub fn is_in_object_storage(&self) -> bool {
        self.source().path().and_then(as_url).is_some()
    }

    /// Where the files are.
    pub fn source(&self) -> Source {
        self.source.lock().clone()
    }

    /// Swaps the table's files in one step. Each snapshot sees either the old ones or the new ones.
    pub fn set_source(&self, source: impl Into<Source>) {
        *self.source.lock() = source.into();
    }

    /// Lists and opens the files, and reads the metadata that is not cached.
    pub fn snapshot(&self) -> Pending<Snapshot> {
        let (table, source) = (self.clone(), self.source());
        self.spawn_listing(async move { table.load(table.list(source).await?).await })
    }

    /// [`Snapshot::take`], of the files as they are now.
    pub fn take(
        &self,
        rows: impl IntoIterator<Item = u64>,
        columns: impl IntoIterator<Item = impl Into<Column>>,
    ) -> Pending<RecordBatch> {
        let (snapshot, rows) = (self.snapshot(), Vec::from_iter(rows));
        let columns: Vec<Column> = columns.into_iter().map(Into::into).collect();
        Pending(self.scanner.workers().spawn(async move { snapshot.await?.take(rows, columns).await }))
    }

    /// The files of a source, none of them opened. There may be none.
    pub(crate) async fn list_unopened(&self, source: Source) -> Result<Vec<Listed>> {
        open::list(&self.scanner, source, true).await
    }

    /// One of the files alone, with its own schema. `None` if it has gone since it was listed.
    pub(crate) async fn open_as_stored(&self, listed: &Listed) -> Result<Option<Snapshot>> {
        let listed = Listed { partitions: Vec::new(), ..listed.clone() };
        let opened = open::open(&self.scanner, vec![listed], self.is_append_only).await?;
        if opened.is_empty() {
            return Ok(None);
        }
        let unshaped = Self { shape: Shape::default(), sort_order: Vec::new(), memo: Arc::default(), ..self.clone() };
        let snapshot = unshaped.with_empty_allowed().assemble(opened).await?;
        Ok((!snapshot.files().is_empty()).then(|| snapshot.file_as_stored(0)))
    }

    /// Runs work that lists or opens the files on the decode workers, under the caller's tracing span.
    pub(super) fn spawn_listing<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let counted = async {
            let result = work.await;
            if result.is_err() {
                telemetry::snapshot_failed();
            }
            result
        };
        Pending(self.scanner.workers().spawn(counted.in_current_span()))
    }

    pub(super) async fn list(&self, source: Source) -> Result<Vec<Listed>> {
        let listed = open::list(&self.scanner, source, self.shape.schema.is_some() || self.shape.may_be_empty).await;
        if listed.is_err() {
            self.seen_files.update(&self.scanner, &[], &HashSet::default()).await?;
        }
        listed
    }

    pub(super) async fn load(&self, listed: Vec<Listed>) -> Result<Snapshot> {
        let span = tracing::debug_span!("ringscan.snapshot", files = listed.len());
        let opened = open::open(&self.scanner, listed, self.is_append_only).instrument(span.clone()).await;
        self.seen_files.update(&self.scanner, opened.as_deref().unwrap_or_default(), &HashSet::default()).await?;
        let snapshot = self.assemble(opened?).instrument(span).await?;
        if self.shape.schema.is_none() {
            self.memo.lock().remember(snapshot.file_set());
        }
        Ok(snapshot)
    }

    pub(super) async fn assemble(&self, opened: Vec<Opened>) -> Result<Snapshot> {
        let metadata = open::metadata(&self.scanner, &opened).await?;
        let started = opened.into_iter().zip(metadata).filter_map(|(opened, metadata)| Some((opened, metadata?)));
        let ((files, partitions), metadata): ((Vec<_>, Vec<_>), Vec<_>) = started.unzip();
        self.memo.lock().note_stored_keys(&metadata, &partitions);
        let (schema, files) = self.shape.merge(files.into_iter().zip(metadata).collect(), &partitions)?;
        self.warn_of_text_folders(&partitions, |key| {
            let is_text = schema.fields().find(key).is_some_and(|(_, field)| *field.data_type() == DataType::Utf8);
            is_text && !self.memo.lock().stored_keys.contains(key)
        });
        let keys = self.sort_order.iter().filter(|_| !files.is_empty() || !schema.fields().is_empty());
        let sort_order = keys.map(|key| key.resolve(&schema)).collect::<Result<_>>()?;
        Ok(Snapshot::new(&self.scanner, FileSet { schema, files, sort_order, index_dir: self.index_dir.clone() }))
    }

    pub(super) fn warn_of_text_folders(&self, partitions: &[Partitions], is_text: impl Fn(&str) -> bool) {
        if self.shape.schema.is_some() {
            return;
        }
        for (key, message) in hive::doubts(partitions, |key| is_text(key) && !self.shape.is_cast(key)) {
            self.scanner.store.io.notices.warn(format!("{key} in {}", self.source()), message);
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("source", &self.source()).finish_non_exhaustive()
    }
}

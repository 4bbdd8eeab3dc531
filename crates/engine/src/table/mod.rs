//! Tables: files that come and go under one name, and one schema for them all.

mod conform;
mod hive;
mod layout;
mod merge;
mod open;
mod snapshot;
mod sort_key;
mod survey;
mod widen;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::{DataType, SchemaRef};
use foldhash::HashSet;
use ringscan_buffer_pool::sync::Mutex;
use serde::{Deserialize, Serialize};
use tracing::Instrument;

pub(crate) use self::conform::conform;
pub use self::layout::{ColumnLayout, Layout};
use self::merge::Shape;
pub use self::merge::distinct_names;
pub(crate) use self::open::Listings;
use self::open::{Listing, Opened};
pub use self::snapshot::Snapshot;
pub(crate) use self::snapshot::TableFile;
pub use self::sort_key::SortKey;
use self::survey::Known;
pub use self::survey::Survey;
pub(crate) use self::widen::widen;
use crate::files::Listed;
use crate::{Engine, Pending, Result, telemetry};

/// Where a table's files are. This is plain data that can be serialised.
///
/// A path converts into one. It may be a file, a folder, which is searched recursively, or a glob.
/// With [`with_stage`](crate::EngineBuilder::with_stage), it may be the URL of any of these in object storage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source(Place);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Place {
    Path(PathBuf),
    Files(Arc<[PathBuf]>),
    /// Files with the Hive values that another listing found for them.
    Partitioned(Arc<[(PathBuf, Partitions)]>),
}

impl Source {
    /// Exactly these files, in this order.
    pub fn files(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self(Place::Files(paths.into_iter().map(Into::into).collect()))
    }

    /// The files of [`Snapshot::listing`].
    #[doc(hidden)]
    pub fn listed(files: Vec<(PathBuf, Partitions)>) -> Self {
        Self(Place::Partitioned(files.into()))
    }
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(path: P) -> Self {
        Self(Place::Path(path.as_ref().into()))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Path(path) => path.display().fmt(f),
            Place::Files(paths) => write!(f, "a list of {} files", paths.len()),
            Place::Partitioned(files) => write!(f, "a list of {} files", files.len()),
        }
    }
}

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
    engine: Engine,
    source: Arc<Mutex<Source>>,
    listing: Listing,
    shape: Shape,
    sort_order: Vec<SortKey>,
    index_dir: Option<Arc<Path>>,
    known: Arc<Mutex<Known>>,
}

impl Table {
    pub(crate) fn new(engine: Engine, source: Source) -> Self {
        let (listing, source) = (engine.core.listings.of(&source), Arc::new(Mutex::new(source)));
        Self {
            engine,
            source,
            listing,
            shape: Shape::default(),
            sort_order: Vec::new(),
            index_dir: None,
            known: Arc::default(),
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
        self.known = Arc::default();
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

    /// Keeps [indexes](Snapshot::build_index) in this folder, and not in a `.ringscan` folder beside each file.
    #[must_use]
    pub fn with_index_dir(self, folder: impl AsRef<Path>) -> Self {
        Self { index_dir: Some(folder.as_ref().into()), ..self }
    }

    /// Like [`with_schema`](Self::with_schema), for a schema that came from an earlier snapshot. A file whose
    /// types could not have been part of that snapshot is an error, and is not cast.
    #[doc(hidden)]
    #[must_use]
    pub fn with_earlier_schema(mut self, schema: SchemaRef) -> Self {
        self.shape.is_inferred = self.shape.schema.is_none();
        self.with_schema(schema)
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
        self.look(async move { table.load(table.list(source).await?).await })
    }

    /// Starts a look at the files, under the caller's span.
    fn look<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Pending<T> {
        let counted = async { work.await.inspect_err(|_| telemetry::snapshot_failed()) };
        Pending(self.engine.core.workers.spawn(counted.in_current_span()))
    }

    async fn list(&self, source: Source) -> Result<Vec<Listed>> {
        let listed = open::list(&self.engine.core, source, self.shape.schema.is_some()).await;
        if listed.is_err() {
            self.listing.update(&self.engine.core, &[], &HashSet::default()).await?;
        }
        listed
    }

    async fn load(&self, listed: Vec<Listed>) -> Result<Snapshot> {
        let span = tracing::debug_span!("ringscan.snapshot", files = listed.len());
        let opened = open::open(&self.engine.core, listed).instrument(span.clone()).await;
        self.listing.update(&self.engine.core, opened.as_deref().unwrap_or_default(), &HashSet::default()).await?;
        let snapshot = self.assemble(opened?).instrument(span).await?;
        if self.shape.schema.is_none() {
            self.known.lock().remember(&snapshot);
        }
        Ok(snapshot)
    }

    async fn assemble(&self, opened: Vec<Opened>) -> Result<Snapshot> {
        let (files, partitions): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let indexes = open::index(&self.engine.core, &files).await?;
        self.known.lock().note_stored_keys(&indexes, &partitions);
        let (schema, files) = self.shape.merge(files.into_iter().zip(indexes).collect(), &partitions)?;
        let sort_order = self.sort_order.iter().map(|key| key.resolve(&schema)).collect::<Result<_>>()?;
        Ok(Snapshot::new(self.engine.clone(), schema, files, sort_order, self.index_dir.clone()))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("source", &self.source()).finish_non_exhaustive()
    }
}

type Partitions = Vec<(String, Option<String>)>;

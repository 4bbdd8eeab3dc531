//! One version of one file, and what each format has to tell of it. This blocks.

use std::fmt;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use ringscan::ErrorKind;

use super::listing::Chosen;
use super::{FileFormat, Folders, ReadOptions, remembered};
use crate::external;
use crate::scan_filter::Filter;

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What a format has learnt of a file.
pub(super) trait Contents: fmt::Debug + Send + Sync {
    fn schema(&self) -> &SchemaRef;

    /// About how much memory this itself takes.
    fn memory_bytes(&self) -> usize {
        self.schema().fields().size()
    }

    /// The parts that can be read by themselves, without those in which no row passes the filters. Those are over `scanned`.
    fn parts(&self, filters: &[Filter], scanned: &SchemaRef) -> Vec<Part>;

    /// About how much memory some columns take for each row.
    fn row_bytes(&self, columns: &[usize]) -> u64;

    /// `columns` are in ascending order, and come out so. They may be of other types than the schema has, such as text.
    fn read(&self, file: File, part: usize, columns: Vec<usize>, batch_rows: usize) -> Result<Batches>;
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Part {
    pub(super) number: usize,
    /// For text, an estimate.
    pub(super) rows: u64,
}

/// The device, the inode, the size and the mtime.
pub(super) type Version = (u64, u64, u64, i64, i64);

fn version_of(metadata: &Metadata) -> Version {
    (metadata.dev(), metadata.ino(), metadata.size(), metadata.mtime(), metadata.mtime_nsec())
}

#[derive(Debug)]
pub(super) struct OtherFile {
    pub(super) path: PathBuf,
    pub(super) folders: Folders,
    pub(super) format: FileFormat,
    pub(super) contents: Arc<dyn Contents>,
    /// The columns whose types the user has given.
    pub(super) typed: Vec<String>,
    version: Version,
}

impl OtherFile {
    pub(super) fn open((path, folders, format): Chosen, options: &ReadOptions) -> Result<Self, DataFusionError> {
        let opened = std::fs::metadata(&path).and_then(|metadata| {
            if metadata.is_file() {
                Ok(metadata)
            } else {
                Err(io::Error::other("not a regular file; save it to a file first"))
            }
        });
        let metadata = opened.map_err(|error| failure(&path, error.into()))?;
        let (version, changed) = (version_of(&metadata), [metadata.ctime(), metadata.ctime_nsec()]);
        let contents = remembered::or_read((path.clone(), options.clone()), (version, changed), || {
            contents_of(&path, format, options).map_err(|error| failure(&path, error))
        })?;
        Ok(Self { path, folders, format, contents, typed: Vec::new(), version })
    }

    /// Fails unless `file` is still the version that the query was planned on.
    pub(super) fn check_unchanged(&self, file: &File) -> Result<(), DataFusionError> {
        if file.metadata().is_ok_and(|now| version_of(&now) == self.version) {
            return Ok(());
        }
        let message = format!("{}: the file changed while it was being read; run the query again", self.path.display());
        Err(external(ringscan::Error::restated(ErrorKind::Changed, &message)))
    }
}

#[cfg(feature = "other-formats")]
fn contents_of(path: &Path, format: FileFormat, options: &ReadOptions) -> Result<Arc<dyn Contents>> {
    Ok(match format {
        FileFormat::Parquet => Arc::new(super::parquet::Parquet::open(path)?),
        FileFormat::Csv => Arc::new(super::csv::Csv::open(path, options)?),
        FileFormat::Json => Arc::new(super::json::Json::open(path)?),
    })
}

#[cfg(not(feature = "other-formats"))]
fn contents_of(_: &Path, _: FileFormat, _: &ReadOptions) -> Result<Arc<dyn Contents>> {
    anyhow::bail!("this is not Arrow IPC, and ringscan-sql was built without the feature other-formats")
}

/// An error that names its file, and has a kind as the engine's have.
pub(super) fn failure(path: &Path, error: anyhow::Error) -> DataFusionError {
    let kind = match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::NotFound => ErrorKind::NotFound,
        Some(cause) if cause.raw_os_error().is_some() => ErrorKind::Io,
        _ => ErrorKind::Damaged,
    };
    external(ringscan::Error::restated(kind, &format!("{}: {error:#}", path.display())))
}

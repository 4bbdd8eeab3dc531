//! Tables of Parquet, CSV and JSON lines. They are read by the readers that DataFusion uses, and not by the engine, so
//! they have no cache, index or packed copy. They are listed as Arrow tables are, and have the same Hive columns and casts.
//!
//! A table is tried as Arrow first. Without the feature `other-formats`, no file has another format.
#![cfg_attr(not(feature = "other-formats"), allow(dead_code))]

#[cfg(feature = "other-formats")]
mod csv;
mod file;
mod guesses;
#[cfg(feature = "other-formats")]
mod json;
mod listing;
mod options;
#[cfg(feature = "other-formats")]
mod parquet;
mod remembered;
mod source;
mod table;
#[cfg(feature = "other-formats")]
mod text;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use ringscan::{ErrorKind, Snapshot, Table};

pub use self::options::{FileFormat, ReadOptions};
pub(crate) use self::source::OtherSource;
pub(crate) use self::table::OtherTable;
use crate::external;

/// The keys and values of a file's Hive folders.
pub(crate) type Folders = Vec<(String, Option<String>)>;

/// Whether a table that has failed as Arrow with this error may be of another format.
pub(crate) fn may_be_other(error: &ringscan::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported | ErrorKind::Damaged | ErrorKind::Limit)
}

/// What a table has now, in whichever format.
#[derive(Debug)]
pub struct Described {
    /// As the files have it.
    pub schema: SchemaRef,
    /// Each with its folders.
    pub files: Vec<(PathBuf, Folders)>,
    /// Set if the files are Arrow.
    pub snapshot: Option<Snapshot>,
}

/// Lists and opens a table as SQL would.
pub async fn describe(table: &Table) -> Result<Described> {
    let as_arrow = table.snapshot().await;
    if as_arrow.as_ref().map_or_else(may_be_other, |snapshot| snapshot.paths().len() == 0)
        && let Some(other) = OtherTable::open(table).await?
    {
        return Ok(Described { schema: other.schema(), files: other.listing(), snapshot: None });
    }
    let snapshot = as_arrow.map_err(external)?;
    Ok(Described { schema: Arc::clone(snapshot.schema()), files: snapshot.listing(), snapshot: Some(snapshot) })
}

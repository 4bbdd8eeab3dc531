//! Where a table's files are.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::io::{Partitions, local_path};

/// Where a table's files are. This is plain data that can be serialised.
///
/// A path converts into one. It may be a file, a folder, which is searched recursively, or a glob. It may start
/// with `~` or `file://`.
/// With [`with_stage`](crate::EngineBuilder::with_stage), it may be the URL of any of these in object storage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source(pub(super) SourceKind);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename = "Place")]
pub(super) enum SourceKind {
    Path(PathBuf),
    Files(Arc<[PathBuf]>),
    /// Files with the Hive values that another listing found for them.
    Partitioned(Arc<[(PathBuf, Partitions)]>),
    /// The same, with the versions that it found for those that are objects.
    Versioned(Arc<[(PathBuf, Partitions, Option<ObjectVersion>)]>),
}

/// An object's ETag and its size.
pub type ObjectVersion = (String, u64);

impl Source {
    /// Exactly these files, in this order.
    pub fn files(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self(SourceKind::Files(paths.into_iter().map(|path| local_path(&path.into())).collect()))
    }

    /// The file, folder, glob or URL. `None` for a list of files.
    pub(crate) fn path(&self) -> Option<&Path> {
        if let SourceKind::Path(path) = &self.0 { Some(path) } else { None }
    }

    /// The files of [`Snapshot::listing`](crate::Snapshot::listing).
    #[doc(hidden)]
    pub fn listed(files: Vec<(PathBuf, Partitions)>) -> Self {
        Self(SourceKind::Partitioned(files.into()))
    }

    /// The same, with their [`object_versions`](crate::Snapshot::object_versions), as far as those go.
    #[doc(hidden)]
    pub fn listed_with_versions(files: Vec<(PathBuf, Partitions)>, versions: Vec<Option<ObjectVersion>>) -> Self {
        let mut versions = versions.into_iter();
        let files = files.into_iter().map(|(path, partitions)| (path, partitions, versions.next().flatten()));
        Self(SourceKind::Versioned(files.collect()))
    }
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(path: P) -> Self {
        Self(SourceKind::Path(local_path(path.as_ref())))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            SourceKind::Path(path) => path.display().fmt(f),
            SourceKind::Files(paths) => write!(f, "a list of {} files", paths.len()),
            SourceKind::Partitioned(files) => write!(f, "a list of {} files", files.len()),
            SourceKind::Versioned(files) => write!(f, "a list of {} files", files.len()),
        }
    }
}

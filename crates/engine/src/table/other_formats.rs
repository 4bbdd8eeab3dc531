//! What the SQL crate needs of a table whose files are not Arrow: the same listing, Hive columns and casts.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Schema};
use ringscan_buffer_pool::sync::Mutex;

use super::named::Table;
use super::source::Source;
use super::{hive, open};
use crate::Result;
use crate::io::{Found, LeftOut, Partitions};
use crate::runtime::Pending;

#[doc(hidden)]
impl Table {
    #[must_use]
    pub fn with_read_options(self, options: impl Any + Send + Sync) -> Self {
        Self { read_options: Some(Arc::new(AssertUnwindSafe(Box::new(options)))), ..self }
    }

    pub fn read_options<T: Any>(&self) -> Option<&T> {
        self.read_options.as_ref()?.0.downcast_ref()
    }

    /// A table like this one, of other files.
    #[must_use]
    pub fn of_source(&self, source: Source) -> Self {
        let source = Arc::new(Mutex::new(source));
        Self { source, seen_files: Default::default(), memo: Arc::default(), ..self.clone() }
    }

    /// The table's files, or if it has no Arrow files, all that are not hidden. None is opened.
    pub fn list_any_files(&self) -> Pending<Vec<(PathBuf, Partitions)>> {
        let (scanner, source) = (Arc::clone(&self.scanner), self.source());
        Pending(self.scanner.workers().spawn(async move {
            let listed = match source.path() {
                Some(path) => {
                    let Found { listed, left_out } = open::find(&scanner, path.into(), true).await?;
                    if !listed.is_empty() {
                        left_out.warn(path, &scanner.store.io.notices);
                    }
                    listed
                }
                None => open::list(&scanner, source, true).await?,
            };
            Ok(listed.into_iter().map(|file| (file.path, file.partitions)).collect())
        }))
    }

    /// Warns if any of these files, which were listed and are not read, look like data.
    pub fn warn_of_unread(&self, files: Vec<PathBuf>) {
        if let Some((_, names)) = (LeftOut { files, ..LeftOut::default() }).data_files() {
            let message = format!("a folder is read in one format, which leaves out {names}");
            self.scanner.store.io.notices.warn(format!("files in {}", self.source()), message);
        }
    }

    /// Whether each file was named, and not found in a folder or by a glob.
    pub fn is_list(&self) -> bool {
        self.source().path().is_none()
    }

    /// Whether a type has been given for this column.
    pub fn has_type_for(&self, column: &str) -> bool {
        self.shape.is_cast(column) || self.shape.schema.is_some()
    }

    pub fn defers_conflicts(&self) -> bool {
        self.shape.defers_conflicts
    }

    /// The table's schema, where its files store these columns and lie in these folders.
    pub fn schema_of(&self, stored: Schema, partitions: &[Partitions]) -> Schema {
        let is_from_folders = |key: &str| stored.fields().find(key).is_none();
        let mut from_folders = hive::fields(partitions, self.shape.infers_hive_types);
        from_folders.retain(|field| is_from_folders(field.name()));
        let is_text = |key: &str| from_folders.iter().any(|it| it.name() == key && *it.data_type() == DataType::Utf8);
        self.warn_of_text_folders(partitions, is_text);
        let fields: Vec<_> = stored.fields().iter().cloned().chain(from_folders.into_iter().map(Arc::new)).collect();
        let inferred = Schema::new_with_metadata(fields, stored.metadata);
        self.shape.with_column_types(self.shape.schema.as_deref().cloned().unwrap_or(inferred))
    }
}

/// A folder's value, as an array of one row.
pub fn folder_value(text: Option<&str>, to: &DataType) -> Result<ArrayRef> {
    hive::values(vec![text], to)
}

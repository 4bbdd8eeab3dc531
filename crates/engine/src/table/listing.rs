//! A table's files at one moment, before any is opened, so that filters on Hive columns can leave some shut.
//!
//! That needs the schema: one that was given, or that of an earlier snapshot if no file has changed since.
//! A file's own column wins over its folder's, so a key is not trusted once any file is seen to store it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use foldhash::HashMap;
use ringscan_buffer_pool::sync::Mutex;

use super::hive;
use super::named::Table;
use super::open::{self, Opened};
use super::snapshot::Snapshot;
use crate::Result;
use crate::io::Listed;
use crate::runtime::Pending;

/// One listing of a table. All its snapshots have the same schema, and the same version of each file.
#[derive(Clone)]
pub struct TableListing(Inner);

#[derive(Clone)]
enum Inner {
    Opened(Snapshot),
    Listed(Arc<UnopenedListing>),
}

struct UnopenedListing {
    /// With `schema` as its own.
    table: Table,
    schema: SchemaRef,
    listed: Vec<Listed>,
    folder_values: RecordBatch,
    opened: Mutex<HashMap<PathBuf, Opened>>,
}

impl Table {
    /// Lists the files, and opens them unless some might not be needed.
    #[doc(hidden)]
    pub fn listing(&self) -> Pending<TableListing> {
        let (table, source) = (self.clone(), self.source());
        self.spawn_listing(async move {
            let listed = table.list(source).await?;
            if let Some(schema) = table.known_schema(&listed).await?
                && let Some(folder_values) = table.folder_values(&listed, &schema)
            {
                let table =
                    if table.shape.schema.is_none() { table.with_earlier_schema(Arc::clone(&schema)) } else { table };
                let unopened = UnopenedListing { table, schema, listed, folder_values, opened: Mutex::default() };
                return Ok(TableListing(Inner::Listed(Arc::new(unopened))));
            }
            Ok(TableListing(Inner::Opened(table.load(listed).await?)))
        })
    }

    async fn known_schema(&self, listed: &[Listed]) -> Result<Option<SchemaRef>> {
        if let Some(given) = &self.shape.schema {
            return Ok(Some(Arc::new(self.shape.with_column_types(Schema::clone(given)))));
        }
        let known = self.memo.lock().schema.clone();
        let same_paths =
            |files: &[(PathBuf, _)]| files.iter().map(|file| &file.0).eq(listed.iter().map(|file| &file.path));
        let Some((schema, files)) = known.filter(|(_, files)| same_paths(files)) else { return Ok(None) };
        let unchanged = async move { Ok(files.iter().all(|(path, identity)| identity.is_at(path)).then_some(schema)) };
        self.scanner.file_threads().spawn(unchanged).await
    }

    /// A row for each file, of the columns that every file gets from its folders.
    fn folder_values(&self, listed: &[Listed], schema: &Schema) -> Option<RecordBatch> {
        let mut keys: Vec<_> = listed.first()?.partitions.iter().map(|(key, _)| key).collect();
        keys.retain(|key| !self.memo.lock().stored_keys.contains(*key));
        keys.sort_unstable();
        keys.dedup();
        let column = |key: &String| {
            let data_type = schema.fields().find(key)?.1.data_type();
            let values = listed.iter().map(|file| Some(file.partitions.iter().rfind(|it| it.0 == *key)?.1.as_deref()));
            Some((key.clone(), hive::values(values.collect::<Option<Vec<_>>>()?, data_type).ok()?, true))
        };
        RecordBatch::try_from_iter_with_nullable(keys.into_iter().filter_map(column)).ok()
    }
}

impl TableListing {
    /// The schema of the table.
    pub fn schema(&self) -> &SchemaRef {
        match &self.0 {
            Inner::Opened(snapshot) => snapshot.schema(),
            Inner::Listed(unopened) => &unopened.schema,
        }
    }

    /// All the files.
    pub fn paths(&self) -> Vec<&Path> {
        match &self.0 {
            Inner::Opened(snapshot) => snapshot.paths().collect(),
            Inner::Listed(unopened) => unopened.listed.iter().map(|file| file.path.as_path()).collect(),
        }
    }

    /// The values of some Hive columns, in a row for each file. `None` if the files are open already.
    pub fn folder_values(&self) -> Option<&RecordBatch> {
        if let Inner::Listed(unopened) = &self.0 { Some(&unopened.folder_values) } else { None }
    }

    /// A snapshot of at least the files that are `wanted`, by their row in the folder values.
    pub async fn snapshot(&self, wanted: Option<Vec<bool>>) -> Result<Snapshot> {
        let unopened = match &self.0 {
            Inner::Opened(snapshot) => return Ok(snapshot.clone()),
            Inner::Listed(unopened) => Arc::clone(unopened),
        };
        let task = unopened.table.clone().spawn_listing(async move {
            if let Some(wanted) = wanted {
                // With none wanted, one is still opened, to see whether files store these columns themselves.
                let first = wanted.iter().position(|&wanted| wanted).unwrap_or(0);
                let snapshot = unopened.load(|at| at == first || wanted.get(at) != Some(&false)).await?;
                let (keys, known) = (unopened.folder_values.schema(), unopened.table.memo.lock());
                if keys.fields().iter().all(|key| !known.stored_keys.contains(key.name())) {
                    return Ok(snapshot);
                }
            }
            unopened.load(|_| true).await
        });
        task.await
    }
}

impl UnopenedListing {
    async fn load(&self, wanted: impl Fn(usize) -> bool) -> Result<Snapshot> {
        let scanner = &self.table.scanner;
        let (kept, shut): (Vec<_>, Vec<_>) = self.listed.iter().enumerate().partition(|(at, _)| wanted(*at));
        let fresh =
            kept.iter().map(|it| it.1).filter(|file| !self.opened.lock().contains_key(&file.path)).cloned().collect();
        let fresh = open::open(scanner, fresh, self.table.is_append_only).await?;
        let opened: Vec<_> = {
            let mut opened = self.opened.lock();
            for file in fresh {
                opened.entry(file.0.path.clone()).or_insert(file);
            }
            kept.iter().filter_map(|(_, file)| opened.get(&file.path).cloned()).collect()
        };
        self.table
            .seen_files
            .update(scanner, &opened, &shut.iter().map(|(_, file)| file.path.as_path()).collect())
            .await?;
        self.table.assemble(opened).await
    }
}

impl std::fmt::Debug for TableListing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TableListing").field("files", &self.paths().len()).finish_non_exhaustive()
    }
}

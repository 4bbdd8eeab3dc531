//! The columns' types, which have to agree among an import's sources, and with the table that it adds to.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use ringscan::internal::widen;
use ringscan::{Engine, Source, Table};
use ringscan_sql::describe;

/// The same tables, with one type for each column. A `UNION` would choose that itself, and might round integers to floats.
pub(super) async fn with_common_types(mut tables: Vec<Table>) -> Result<Vec<Table>> {
    if tables.len() < 2 {
        return Ok(tables);
    }
    let (mut types, mut widened) = (HashMap::<String, DataType>::new(), HashSet::new());
    for table in &tables {
        for field in describe(table).await?.schema.fields() {
            let (name, new) = (field.name(), field.data_type());
            let known = types.entry(name.clone()).or_insert_with(|| new.clone());
            if known == new {
                continue;
            }
            let Some(wide) = widen(known, new) else {
                bail!(
                    "the column {name:?} is {known} in one source and {new} in another, and no type holds every value of \
                     both; give a type to cast it to (--cast)"
                );
            };
            *known = wide;
            widened.insert(name.clone());
        }
    }
    for (name, wide) in types.iter().filter(|(name, _)| widened.contains(*name)) {
        tables = tables.into_iter().map(|table| table.with_column_type(name, wide.clone())).collect();
    }
    Ok(tables)
}

/// The columns that an import's table has already.
pub(super) struct Existing<'a> {
    dest: &'a Path,
    schema: SchemaRef,
    folder_keys: HashSet<String>,
}

impl<'a> Existing<'a> {
    /// Leaves out the files that are to be `replaced`.
    pub(super) async fn read(engine: &Engine, dest: &'a Path, replaced: &HashSet<PathBuf>) -> Result<Self> {
        let table = engine.table(dest).with_empty_allowed();
        let mut staying = table.list_any_files().await?;
        staying.retain(|(path, _)| path.extension().is_some_and(|it| it == "arrow") && !replaced.contains(path));
        // A key whose folders are all null has no type yet.
        let with_values = staying.iter().flat_map(|(_, folders)| folders).filter(|(_, value)| value.is_some());
        let folder_keys: HashSet<_> = with_values.map(|(key, _)| key.clone()).collect();
        for (_, folders) in &mut staying {
            folders.retain(|(key, _)| folder_keys.contains(key));
        }
        let snapshot = table.of_source(Source::listed(staying)).with_deferred_conflicts().snapshot().await?;
        Ok(Self { dest, schema: snapshot.schema().clone(), folder_keys })
    }

    /// The flags that would read a column as the type that it has in the table.
    pub(super) fn casts(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| cast_flag(field.name(), field.data_type())).collect()
    }

    /// New files must not make a column unreadable, or change the values that folders give.
    pub(super) fn check(&self, added: &Schema, partition_by: &[String]) -> Result<()> {
        for old in self.schema.fields() {
            let Some((_, field)) = added.fields().find(old.name()) else { continue };
            let (name, old, new) = (old.name(), old.data_type(), field.data_type());
            // Where some files store a key, all its folders are read as their type, which might be too narrow.
            let is_stored_in_part = self.folder_keys.contains(name) != partition_by.contains(name);
            if widen(old, new).is_none() || (is_stored_in_part && old.is_integer() && old != new) {
                bail!(
                    "the column {name:?} is {old} in {} and {new} in the sources; give --cast '{name}={old}', or another folder",
                    self.dest.display()
                );
            }
        }
        Ok(())
    }
}

/// A `--cast`, as it is written in the journal's entries.
pub(super) fn cast_flag(name: &str, to: &DataType) -> String {
    format!("--cast {name}={to}")
}

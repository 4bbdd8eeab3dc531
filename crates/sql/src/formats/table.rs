//! The files of a table that is not Arrow, as they are for one statement, and the schema that they make together.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use ringscan::internal::{conflict_of, distinct_names, folder_value, widen, with_conflict};
use ringscan::{ErrorKind, Table};

use super::file::OtherFile;
use super::source::OtherSource;
use super::{FileFormat, Folders, ReadOptions, listing};
use crate::adapt::sql_field;
use crate::external;
use crate::file_names::{self, FILE_COLUMN};
use crate::hive::wanted_files;
use crate::running::Tracked;
use crate::scan_filter::physical_filters;
use crate::threads::blocking;

#[derive(Debug, Clone)]
pub(crate) struct OtherTable {
    files: Vec<Arc<OtherFile>>,
    schema: SchemaRef,
}

impl OtherTable {
    /// `None` if the table has no files of another format.
    pub(crate) async fn open(table: &Table) -> Result<Option<Self>> {
        if table.is_in_object_storage() {
            return Ok(None);
        }
        let Ok(listed) = table.list_any_files().await else { return Ok(None) };
        let table = table.clone();
        let open = move || {
            let options = table.read_options::<ReadOptions>().cloned().unwrap_or_default();
            let mut unread: HashSet<_> = listed.iter().map(|(path, _)| path.clone()).collect();
            let chosen = listing::choose(listed, table.is_list(), &options)
                .map_err(|error| refusal(ErrorKind::Unsupported, &error.to_string()))?;
            let mut files = Vec::new();
            for file in chosen {
                Tracked::check_current()?;
                let mut file = OtherFile::open(file, &options)?;
                unread.remove(&file.path);
                file.typed = distinct_names(file.contents.schema().fields());
                file.typed.retain(|name| table.has_type_for(name));
                files.push(Arc::new(file));
            }
            if files.is_empty() {
                return Ok(None);
            }
            table.warn_of_unread(unread.into_iter().collect());
            let folders: Vec<_> = files.iter().map(|file| file.folders.clone()).collect();
            let schema = table.schema_of(stored_schema(&files, &table)?, &folders);
            let fields: Vec<_> = schema.fields().iter().map(|field| sql_field(field)).collect();
            Ok(Some(Self { files, schema: Schema::new_with_metadata(fields, schema.metadata).into() }))
        };
        blocking(open).await.map_err(|_| refusal(ErrorKind::Damaged, "the reader failed on a file of the table"))?
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    pub(super) fn listing(&self) -> Vec<(PathBuf, Folders)> {
        self.files.iter().map(|file| (file.path.clone(), file.folders.clone())).collect()
    }

    pub(crate) fn with_file_names(&self) -> Self {
        Self { schema: file_names::with_column(&self.schema), files: self.files.clone() }
    }

    /// A row for each file, of the columns that come from folders alone.
    fn folder_values(&self) -> Option<RecordBatch> {
        let column = |field: &Arc<Field>| {
            let value = |file: &Arc<OtherFile>| {
                let (_, text) = file.folders.iter().rfind(|(key, _)| key == field.name())?;
                let is_stored = file.contents.schema().fields().find(field.name()).is_some();
                folder_value(text.as_deref(), field.data_type()).ok().filter(|_| !is_stored)
            };
            let values = self.files.iter().map(value).collect::<Option<Vec<_>>>()?;
            Some((field.name().clone(), concat(&Vec::from_iter(values.iter().map(AsRef::as_ref))).ok()?, true))
        };
        let columns = self.schema.fields().iter().filter(|field| field.name() != FILE_COLUMN).filter_map(column);
        RecordBatch::try_from_iter_with_nullable(columns).ok()
    }
}

pub(super) fn refusal(kind: ErrorKind, message: &str) -> DataFusionError {
    external(ringscan::Error::restated(kind, message))
}

/// Columns are matched by name, and types are widened as between Arrow files.
fn stored_schema(files: &[Arc<OtherFile>], table: &Table) -> Result<Schema> {
    // Each column, and the first file that has it.
    let (mut columns, mut places) = (Vec::<(Field, &OtherFile)>::new(), HashMap::new());
    for file in files {
        let fields = file.contents.schema().fields();
        for (field, name) in fields.iter().zip(distinct_names(fields)) {
            let at = *places.entry(name.clone()).or_insert(columns.len());
            let Some((known, first)) = columns.get_mut(at) else {
                columns.push((Field::clone(field).with_name(name).with_nullable(true), file));
                continue;
            };
            let (one, other) = (known.data_type(), field.data_type());
            let guessed = || guessed_type([(first.format, one), (file.format, other)]);
            match widen(one, other).or_else(guessed) {
                Some(data_type) => known.set_data_type(data_type),
                None if table.has_type_for(&name) || conflict_of(known).is_some() => {}
                None => {
                    let (first, second) = (first.path.display(), file.path.display());
                    let message = format!(
                        "it is {one} in {first} and {other} in {second}, and no type holds every value of both; give a \
                         type to cast it to (--cast)"
                    );
                    if !table.defers_conflicts() {
                        return Err(refusal(ErrorKind::Schema, &format!("column {name:?}: {message}")));
                    }
                    *known = with_conflict(known, &message);
                }
            }
        }
    }
    let typed = |(field, first): (Field, &OtherFile)| match (field.data_type(), first.format) {
        (DataType::Null, FileFormat::Csv) => field.with_data_type(DataType::Utf8),
        _ => field,
    };
    // What pandas or Spark have noted of one file would not hold for a query's result.
    Ok(Schema::new(Vec::from_iter(columns.into_iter().map(typed))))
}

/// The type of a column of text files, each of whose types was only a guess.
fn guessed_type([(format, one), (other_format, other)]: [(FileFormat, &DataType); 2]) -> Option<DataType> {
    match (format, other_format) {
        (FileFormat::Parquet, _) | (_, FileFormat::Parquet) => None,
        _ if one.is_numeric() && other.is_numeric() => Some(DataType::Float64),
        (FileFormat::Csv, FileFormat::Csv) => Some(DataType::Utf8),
        _ => None,
    }
}

#[async_trait]
impl TableProvider for OtherTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = projection.map_or(Ok(self.schema()), |columns| self.schema.project(columns).map(Arc::new))?;
        if let Some(conflict) = schema.fields().iter().find_map(|field| conflict_of(field)) {
            return Err(external(conflict));
        }
        let wanted = self.folder_values().and_then(|values| wanted_files(&values, &self.schema, filters, state));
        let files = self.files.iter().enumerate().filter(|(at, _)| wanted.as_ref().is_none_or(|wanted| wanted[*at]));
        let filters = physical_filters(filters, &schema, state.execution_props());
        let source =
            OtherSource::new(files.map(|(_, file)| file), schema, &filters, state.config().target_partitions());
        Ok(DataSourceExec::from_data_source(source))
    }
}

//! One schema for a table's files, and each file's place in it.

use std::path::Path;
use std::sync::Arc;

use arrow_cast::can_cast_types;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use foldhash::HashMap;

use super::hive;
use crate::format::ipc::FileMetadata;
use crate::io::{OpenFile, Partitions};
use crate::scan::TableFile;
use crate::types::{names, retyped, widen};
use crate::{Error, ErrorKind, Result};

type File = (Arc<OpenFile>, Arc<FileMetadata>);

/// A type that a column has, and the first file that has it so.
type Sighting<'a> = (&'a DataType, &'a Path);

/// What the user has said about a table's schema.
#[derive(Clone, Default)]
pub(super) struct Shape {
    pub(super) schema: Option<SchemaRef>,
    /// The schema came from an earlier snapshot, so nobody has asked for casts to it.
    pub(super) is_inferred: bool,
    pub(super) column_types: Vec<(String, DataType)>,
    /// A column whose types conflict is marked, and is no error yet. See [`conflict_of`].
    pub(super) defers_conflicts: bool,
    /// A table with no files has no columns, and is no error.
    pub(super) may_be_empty: bool,
    /// Folders give floats, booleans and times too.
    pub(super) infers_hive_types: bool,
}

/// The key in a field's metadata under which a deferred conflict is described.
const CONFLICT: &str = "ringscan.conflict";

/// Why a column of a table [with deferred conflicts](super::Table::with_deferred_conflicts) cannot be read.
pub fn conflict_of(field: &Field) -> Option<Error> {
    field.metadata().get(CONFLICT).map(|message| Error::new(ErrorKind::Schema, message).in_column(field.name()))
}

/// Marks a column, so that [`conflict_of`] gives this message.
pub fn with_conflict(field: &Field, message: &str) -> Field {
    field.clone().with_nullable(true).with_metadata([(CONFLICT.to_owned(), message.to_owned())].into())
}

fn fields_of(file: &File) -> &Fields {
    file.1.ipc.schema().arrow().fields()
}

impl Shape {
    pub(super) fn merge(&self, files: Vec<File>, partitions: &[Partitions]) -> Result<(SchemaRef, Vec<TableFile>)> {
        let alike: Vec<&[File]> = files.chunk_by(|one, other| fields_of(one) == fields_of(other)).collect();
        let schema = match &self.schema {
            Some(schema) => Schema::clone(schema),
            None => self.infer(&alike, partitions)?,
        };
        let schema = Arc::new(self.with_column_types(schema));

        let (mut placed, mut partitions) = (Vec::with_capacity(files.len()), partitions.iter());
        for files in alike {
            let stored: HashMap<_, _> = names(fields_of(&files[0])).zip(0..).collect();
            let columns = names(schema.fields()).zip(schema.fields());
            let columns: Arc<[_]> = columns
                .map(|(name, field)| stored.get(&name).copied().filter(|_| conflict_of(field).is_none()))
                .collect();
            for (field, at) in schema.fields().iter().zip(columns.iter()) {
                let stored = at.map(|at: usize| &*fields_of(&files[0])[at]);
                self.check_cast(stored, field)
                    .map_err(|error| error.in_column(field.name()).in_file(&files[0].0.path))?;
            }
            for ((open, metadata), partitions) in files.iter().cloned().zip(&mut partitions) {
                let constants =
                    hive::constants(partitions, &schema, &columns).map_err(|error| error.in_file(&open.path))?;
                placed.push(TableFile {
                    open,
                    metadata,
                    columns: Arc::clone(&columns),
                    constants,
                    partitions: partitions.clone(),
                    copy: Arc::default(),
                });
            }
        }
        Ok((schema, placed))
    }

    fn infer(&self, alike: &[&[File]], partitions: &[Partitions]) -> Result<Schema> {
        let Some(first) = alike.first() else {
            let error = || Error::new(ErrorKind::NotFound, "the table has no files, and no schema was given");
            return if self.may_be_empty { Ok(Schema::empty()) } else { Err(error()) };
        };
        let mut conflicts = HashMap::default();
        // Each column, how many groups of files have it, and every type that it has.
        let mut columns: Vec<(FieldRef, usize, Vec<Sighting<'_>>)> = Vec::new();
        let mut places = HashMap::default();
        for file in alike.iter().map(|files| &files[0]) {
            for (name, field) in names(fields_of(file)).zip(fields_of(file)) {
                let at = *places.entry(name).or_insert(columns.len());
                if at == columns.len() {
                    columns.push((Arc::clone(field), 0, Vec::new()));
                }
                let (merged, count, types) = &mut columns[at];
                let data_type = match widen(merged.data_type(), field.data_type()) {
                    Some(data_type) => data_type,
                    None if self.is_cast(field.name()) => merged.data_type().clone(),
                    None if self.defers_conflicts => {
                        conflicts.entry(at).or_insert_with(|| conflict(field, &file.0.path, types));
                        merged.data_type().clone()
                    }
                    None => return Err(conflict(field, &file.0.path, types)),
                };
                let nullable = merged.is_nullable()
                    || field.is_nullable()
                    || merged.data_type().is_null() != field.data_type().is_null();
                if merged != field {
                    *merged = Arc::new(retyped(merged, field, data_type).with_nullable(nullable));
                }
                if types.iter().all(|(known, _)| *known != field.data_type()) {
                    types.push((field.data_type(), &file.0.path));
                }
                *count += 1;
            }
        }
        for (at, error) in conflicts {
            columns[at].0 = Arc::new(with_conflict(&columns[at].0, error.message()));
        }
        let everywhere = |(field, count, _): (FieldRef, _, _)| {
            if count == alike.len() { field } else { Arc::new(Field::clone(&field).with_nullable(true)) }
        };
        let mut from_folders = Vec::new();
        for field in hive::fields(partitions, self.infers_hive_types) {
            match places.get(&(field.name().as_str(), 0)).map(|&at| &mut columns[at].0) {
                None => from_folders.push(Arc::new(field)),
                // The files that lack the column need a type for their folders' values.
                Some(stored) if stored.data_type().is_null() => *stored = Arc::new(field),
                Some(_) => {}
            }
        }
        let fields: Fields = columns.into_iter().map(everywhere).chain(from_folders).collect();
        Ok(Schema::new_with_metadata(fields, first[0].1.ipc.schema().arrow().metadata().clone()))
    }

    pub(super) fn is_cast(&self, name: &str) -> bool {
        self.column_types.iter().any(|(cast, _)| cast == name)
    }

    pub(super) fn with_column_types(&self, mut schema: Schema) -> Schema {
        for (name, data_type) in &self.column_types {
            let cast = |field: &FieldRef| {
                if field.name() == name {
                    Arc::new(retyped(field, field, data_type.clone()).with_nullable(true))
                } else {
                    Arc::clone(field)
                }
            };
            schema.fields = schema.fields().iter().map(cast).collect();
        }
        schema
    }

    fn check_cast(&self, stored: Option<&Field>, wanted: &Field) -> Result<()> {
        // A query planner may already have relied on the promise of no nulls.
        if self.is_inferred && !wanted.is_nullable() && stored.is_none_or(Field::is_nullable) {
            return Err(Error::new(
                ErrorKind::Schema,
                "it may be null here, and could not be when the query or view was made",
            ));
        }
        let Some(stored) = stored else { return Ok(()) };
        let (from, to) = (stored.data_type(), wanted.data_type());
        let message = match widen(from, to) {
            Some(_) => return Ok(()),
            None if self.is_inferred && !self.is_cast(wanted.name()) => {
                format!(
                    "it is {from} here, and was {to} in the files that the table was registered with; give a type to cast it to"
                )
            }
            None if can_cast_types(from, to) => return Ok(()),
            None => format!("{from} cannot be cast to {to}"),
        };
        Err(Error::new(ErrorKind::Schema, message))
    }
}

fn conflict(field: &Field, path: &Path, earlier: &[Sighting<'_>]) -> Error {
    let at_odds =
        earlier.iter().find(|(data_type, _)| widen(data_type, field.data_type()).is_none()).or(earlier.last());
    let other = at_odds.map(|(data_type, path)| format!("{data_type} in {}", path.display())).unwrap_or_default();
    let message = format!(
        "it is {other} and {} in {}, and no type holds every value of both; give a type to cast it to (--cast)",
        field.data_type(),
        path.display()
    );
    Error::new(ErrorKind::Schema, message).in_column(field.name())
}

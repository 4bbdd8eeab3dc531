//! A scan's columns: resolved against the table, and then against each file.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use foldhash::HashMap;

use super::file_set::TableFile;
use super::options::{Column, Root};
use crate::format::ipc::FileColumns;
use crate::types::{ColumnSource, distinct_names, unknown};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Projection {
    pub(crate) schema: SchemaRef,
    /// For each output: a column of the table, and the names of the fields to descend through.
    picks: Vec<(usize, Vec<String>)>,
}

impl Projection {
    pub(crate) fn new(table: &SchemaRef, columns: Option<&[Column]>) -> Result<Self> {
        let Some(columns) = columns else {
            return Ok(Self {
                schema: Arc::clone(table),
                picks: (0..table.fields().len()).map(|at| (at, Vec::new())).collect(),
            });
        };
        let names = columns
            .iter()
            .filter_map(|column| if let Root::Name(name) = &column.root { Some(name.as_str()) } else { None });
        let mut by_name: HashMap<_, _> = names.map(|name| (name, Vec::new())).collect();
        for (at, field) in table.fields().iter().enumerate() {
            if let Some(places) = by_name.get_mut(field.name().as_str()) {
                places.push(at);
            }
        }
        let mut picks = Vec::new();
        for Column { root, fields } in columns {
            let roots = match root {
                Root::Position(at) if *at < table.fields().len() => vec![(*at, Vec::new())],
                Root::Position(at) => {
                    let count = table.fields().len();
                    return Err(Error::invalid(format_args!(
                        "there is no column at position {at}: the table has {count}"
                    )));
                }
                Root::Name(name) => match by_name.get(name.as_str()).filter(|places| !places.is_empty()) {
                    Some(places) => places.iter().map(|&at| (at, Vec::new())).collect(),
                    None => vec![find_indirectly(table.fields(), name)?],
                },
            };
            picks.extend(roots.into_iter().map(|(at, path)| (at, [path, fields.clone()].concat())));
        }
        let fields = picks.iter().map(|(at, path)| {
            path.iter().try_fold(table.fields()[*at].clone(), |parent, name| child_field(&parent, name).map(Arc::new))
        });
        let schema = Schema::new_with_metadata(fields.collect::<Result<Fields>>()?, table.metadata().clone());
        Ok(Self { schema: Arc::new(schema), picks })
    }

    /// Where one column is among the scan's. It is added at their end if need be.
    pub(super) fn include(&mut self, table: &SchemaRef, column: &Column) -> Result<usize> {
        let found = Self::new(table, Some(std::slice::from_ref(column)))?;
        let [pick] = &found.picks[..] else {
            let error = Error::invalid("several columns have this name; give the filter a position instead");
            return Err(error.in_column(found.schema.field(0).name()));
        };
        if let Some(at) = self.picks.iter().position(|known| known == pick) {
            return Ok(at);
        }
        let fields: Fields = self.schema.fields().iter().chain(found.schema.fields()).cloned().collect();
        self.schema = Arc::new(Schema::new_with_metadata(fields, table.metadata().clone()));
        self.picks.push(pick.clone());
        Ok(self.picks.len() - 1)
    }

    /// Where a whole column of the table is among the scan's.
    pub(crate) fn position_of(&self, column: usize) -> Option<usize> {
        self.picks.iter().position(|(at, fields)| *at == column && fields.is_empty())
    }

    /// Finds the columns in one file.
    pub(super) fn bind(&self, file: &TableFile, may_pack: bool) -> Arc<FileColumns> {
        let (schema, mut places) = (file.metadata.ipc.schema(), HashMap::default());
        let mut paths = Vec::new();
        let mut source = |(at, names): &(usize, Vec<String>)| {
            let Some(stored) = file.columns[*at] else {
                let constant = file.constants.iter().find(|(column, _)| column == at && names.is_empty());
                return constant.map(|(_, value)| ColumnSource::Constant(Arc::clone(value)));
            };
            let (mut path, mut field) = (vec![stored], schema.arrow().fields().get(stored)?);
            for name in names {
                let DataType::Struct(fields) = field.data_type() else {
                    return (!field.data_type().is_null()).then_some(ColumnSource::Unreachable);
                };
                let (child, child_field) = fields.find(name)?;
                path.push(child);
                field = child_field;
            }
            let place = places.entry(schema.column(&path)?.id()).or_insert_with(|| {
                paths.push(path);
                paths.len() - 1
            });
            Some(ColumnSource::Stored(*place))
        };
        let sources = self.picks.iter().map(|pick| source(pick).unwrap_or(ColumnSource::Missing)).collect();
        let (open, metadata) = (Arc::clone(&file.open), Arc::clone(&file.metadata));
        let copy = file.usable_copy().filter(|_| may_pack).cloned();
        Arc::new(FileColumns { open, metadata, paths, sources, may_pack, copy })
    }
}

fn child_field(parent: &Field, name: &str) -> Result<Field> {
    let DataType::Struct(fields) = parent.data_type() else {
        return Err(Error::invalid(format_args!(
            "column {:?} is not a struct, so it has no field {name:?}",
            parent.name()
        )));
    };
    let (_, child) = fields.find(name).ok_or_else(|| unknown("field", name, fields).in_column(parent.name()))?;
    let nullable = parent.is_nullable() || child.is_nullable();
    Ok(child.as_ref().clone().with_name(format!("{}.{name}", parent.name())).with_nullable(nullable))
}

/// Tries `name` as a dotted path, and then as the name that SQL gives a repeated column.
fn find_indirectly(fields: &Fields, name: &str) -> Result<(usize, Vec<String>)> {
    let alias = || distinct_names(fields).iter().position(|alias| alias == name).map(|at| (at, Vec::new()));
    let dotted = fields.iter().enumerate().find_map(|(at, field)| Some((at, descend(field, name)?)));
    dotted.or_else(alias).ok_or_else(|| unknown("column", name, fields))
}

/// The fields below `field` that the rest of `dotted` names. Names may have dots of their own.
fn descend(field: &Field, dotted: &str) -> Option<Vec<String>> {
    match (dotted.strip_prefix(field.name().as_str())?, field.data_type()) {
        ("", _) => Some(Vec::new()),
        (rest, DataType::Struct(children)) => {
            let rest = rest.strip_prefix('.')?;
            children.iter().find_map(|child| Some([vec![child.name().clone()], descend(child, rest)?].concat()))
        }
        _ => None,
    }
}

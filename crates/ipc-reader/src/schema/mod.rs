//! A file's schema, with each field's place in the headers of its batches.

mod data_type;
mod nullability;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow_ipc as fb;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use flatbuffers::{ForwardsUOffset, Vector};

pub(crate) use self::nullability::NullsSeen;
use crate::error::{damaged, ensure};
use crate::limits::{DEPTH_MAX, FIELDS_MAX};
use crate::{Column, Error, Result, message};

/// One field, as a batch stores it.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) field: FieldRef,
    /// The place among the field nodes of a batch.
    pub(crate) index: usize,
    /// The place among all fields of the schema, those inside dictionaries too.
    pub(crate) ordinal: u32,
    /// Empty for a dictionary, whose values are in batches of their own.
    pub(crate) children: Vec<Node>,
    pub(crate) dictionary_id: Option<i64>,
    /// The type that decides the node's buffers, if that is not the type of `field`.
    stored_as: Option<DataType>,
}

impl Node {
    pub(crate) fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    /// The type that the file declares, which decides how many buffers the node has.
    pub(crate) fn stored_type(&self) -> &DataType {
        self.stored_as.as_ref().unwrap_or(self.data_type())
    }

    /// Visits this node and those below it, in the order of a header.
    pub(crate) fn visit(&self, visitor: &mut impl FnMut(&Node)) {
        visitor(self);
        self.children.iter().for_each(|child| child.visit(visitor));
    }
}

/// A file's schema.
#[derive(Debug)]
pub struct FileSchema {
    arrow: SchemaRef,
    pub(crate) columns: Vec<Node>,
    /// The values of each dictionary.
    pub(crate) dictionaries: BTreeMap<i64, Node>,
    pub(crate) field_count: usize,
    /// Some field is declared not null where the format would allow nulls.
    pub(crate) promises_no_nulls: bool,
}

impl FileSchema {
    /// Fields whose ordinals are in `nullable` become nullable, whatever the file declares.
    pub(crate) fn parse(schema: fb::Schema<'_>, nullable: &BTreeSet<u32>) -> Result<Self> {
        if schema.endianness() != fb::Endianness::Little {
            return Err(Error::Unsupported(
                "the byte order is big-endian, and only little-endian Arrow can be read; \
                 to convert it, read it with pyarrow, which swaps the bytes, and write it again"
                    .into(),
            ));
        }
        let mut parser = Parser { nullable, ordinal: 0, promises_no_nulls: false, dictionaries: BTreeMap::new() };
        let columns = parser.nodes(schema.fields(), &mut 0, Place { depth: 1, required: false, entries: false })?;
        let fields: Vec<_> = columns.iter().map(|column| column.field.clone()).collect();
        let arrow = Arc::new(Schema::new_with_metadata(fields, metadata(schema.custom_metadata())));
        Ok(Self {
            arrow,
            columns,
            dictionaries: parser.dictionaries,
            field_count: parser.ordinal as usize,
            promises_no_nulls: parser.promises_no_nulls,
        })
    }

    /// The schema as Arrow has it.
    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    /// The column at `path[0]`, or the field that the rest of the path picks out of its structs.
    pub fn column(&self, path: &[usize]) -> Option<Column<'_>> {
        let (&first, rest) = path.split_first()?;
        rest.iter().try_fold(Column::new(self.columns.get(first)?), |column, &child| column.field(child))
    }

    /// The values of a dictionary, as the one column of its batches.
    pub fn dictionary(&self, id: i64) -> Option<Column<'_>> {
        self.dictionaries.get(&id).map(Column::new)
    }
}

struct Parser<'a> {
    nullable: &'a BTreeSet<u32>,
    ordinal: u32,
    promises_no_nulls: bool,
    dictionaries: BTreeMap<i64, Node>,
}

#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    /// The format forbids nulls in the first field here, though some writers declare it nullable.
    required: bool,
    /// The field here holds a map's entries.
    entries: bool,
}

type List<'a, T> = Option<Vector<'a, ForwardsUOffset<T>>>;

impl Parser<'_> {
    fn nodes(&mut self, fields: List<'_, fb::Field<'_>>, next_index: &mut usize, place: Place) -> Result<Vec<Node>> {
        let fields = fields.into_iter().flatten().enumerate();
        fields
            .map(|(at, field)| self.node(field, next_index, Place { required: place.required && at == 0, ..place }))
            .collect()
    }

    fn node(&mut self, field: fb::Field<'_>, next_index: &mut usize, place: Place) -> Result<Node> {
        if place.depth > DEPTH_MAX {
            return Err(message::too_deep());
        }
        if self.ordinal >= FIELDS_MAX {
            return Err(Error::Limit(format!("the schema has more than {FIELDS_MAX} fields, which is the limit")));
        }
        let (index, ordinal) = (*next_index, self.ordinal);
        *next_index += 1;
        self.ordinal += 1;

        let entries = field.type_type() == fb::Type::Map;
        let below = Place { depth: place.depth + 1, required: entries || place.entries, entries };
        let mut next_value_index = 1;
        let next_index = if field.dictionary().is_some() { &mut next_value_index } else { next_index };
        let mut children = self.nodes(field.children(), next_index, below)?;
        if field.type_type() == fb::Type::RunEndEncoded {
            // pyarrow and arrow's kernels give these two the same names and nullability, whatever a file says.
            for (child, (name, nullable)) in children.iter_mut().zip([("run_ends", false), ("values", true)]) {
                child.field = Field::new(name, child.data_type().clone(), nullable).into();
            }
        }
        let values = data_type::value_type(field, children.iter().map(|child| child.field.clone()).collect())?;

        let name = field.name().unwrap_or_default();
        let nullable = !place.required && (field.nullable() || self.nullable.contains(&ordinal));
        self.promises_no_nulls |= !nullable && !place.required;
        let named = |data_type| Field::new(name, data_type, nullable).with_metadata(metadata(field.custom_metadata()));
        let stored_as = data_type::memberless_union(field);
        let Some(encoding) = field.dictionary() else {
            return Ok(Node { field: named(values).into(), index, ordinal, children, dictionary_id: None, stored_as });
        };

        let keys = encoding.indexType().map_or(Some(DataType::Int32), data_type::integer_type);
        let keys = keys.ok_or_else(|| damaged!("field {name:?} has dictionary keys of no known width"))?;
        let values_field = Field::new(name, values.clone(), true).into();
        let values_node = Node { field: values_field, index: 0, ordinal, children, dictionary_id: None, stored_as };
        let known = self.dictionaries.entry(encoding.id()).or_insert(values_node).data_type();
        ensure!(known.equals_datatype(&values), "dictionary {} has both {known} and {values} values", encoding.id());
        let field =
            named(DataType::Dictionary(keys.into(), known.clone().into())).with_dict_is_ordered(encoding.isOrdered());
        let dictionary_id = Some(encoding.id());
        Ok(Node { field: field.into(), index, ordinal, children: Vec::new(), dictionary_id, stored_as: None })
    }
}

fn metadata(pairs: List<'_, fb::KeyValue<'_>>) -> HashMap<String, String> {
    pairs.into_iter().flatten().filter_map(|pair| Some((pair.key()?.into(), pair.value()?.into()))).collect()
}

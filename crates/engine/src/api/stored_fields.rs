//! The fields of one file that a scan can ask for: its columns, and the fields inside its structs.

use arrow_schema::{DataType, Field};
use ringscan_ipc_reader::FileSchema;

use crate::scan::Column;

#[derive(Clone)]
pub(super) struct StoredField {
    /// How a scan of the file alone asks for it.
    pub(super) column: Column,
    /// With dots between the names of structs and their fields.
    pub(super) name: String,
    /// Its position, and those of the structs that it is in, outermost first.
    pub(super) path: Vec<usize>,
    pub(super) id: u32,
    pub(super) data_type: DataType,
}

/// Each struct comes before its fields.
pub(super) fn stored_fields(schema: &FileSchema) -> Vec<StoredField> {
    let mut found = Vec::new();
    for (at, field) in schema.arrow().fields().iter().enumerate() {
        add(schema, field, (at.into(), field.name().clone(), vec![at]), &mut found);
    }
    found
}

fn add(schema: &FileSchema, field: &Field, place: (Column, String, Vec<usize>), found: &mut Vec<StoredField>) {
    let (column, name, path) = place;
    let Some(id) = schema.column(&path).map(|stored| stored.id()) else { return };
    let this = StoredField { column, name, path, id, data_type: field.data_type().clone() };
    found.push(this.clone());
    let DataType::Struct(children) = field.data_type() else { return };
    for (at, child) in children.iter().enumerate() {
        // Fields are asked for by name, which reaches only the first that has it.
        if children.find(child.name()).is_some_and(|(first, _)| first == at) {
            let (column, name) = (this.column.clone().field(child.name()), format!("{}.{}", this.name, child.name()));
            add(schema, child, (column, name, [&this.path[..], &[at]].concat()), found);
        }
    }
}

//! Columns that come from `key=value` folders.

use std::sync::Arc;

use arrow_array::types::Date32Type;
use arrow_array::{ArrayRef, StringArray};
use arrow_cast::parse::Parser;
use arrow_schema::{DataType, Field, Schema};

use crate::Result;
use crate::io::Partitions;
use crate::types::conform;

/// A column for each key: of integers or dates if every value is one, and otherwise of strings.
pub(super) fn fields(files: &[Partitions]) -> Vec<Field> {
    let mut keys: Vec<(&str, Option<DataType>)> = Vec::new();
    for (key, value) in files.iter().flatten() {
        let at = keys.iter().position(|(known, _)| known == key).unwrap_or_else(|| {
            keys.push((key, None));
            keys.len() - 1
        });
        if let Some(data_type) = value.as_deref().map(type_of) {
            let agrees = keys[at].1.as_ref().is_none_or(|known| *known == data_type);
            keys[at].1 = Some(if agrees { data_type } else { DataType::Utf8 });
        }
    }
    keys.into_iter().map(|(key, data_type)| Field::new(key, data_type.unwrap_or(DataType::Utf8), true)).collect()
}

fn type_of(value: &str) -> DataType {
    match value.as_bytes() {
        [b'-' | b'0'..=b'9', ..] if value.parse::<i64>().is_ok() => DataType::Int64,
        [_, _, _, _, b'-', _, _, b'-', _, _] if Date32Type::parse(value).is_some() => DataType::Date32,
        _ => DataType::Utf8,
    }
}

/// One file's values for the columns that it does not store itself. The innermost folder of a key wins.
pub(super) fn constants(
    partitions: &Partitions,
    schema: &Schema,
    stored: &[Option<usize>],
) -> Result<Vec<(usize, ArrayRef)>> {
    let constant = |(key, value): &(String, Option<String>)| {
        let (at, field) = schema.fields().find(key).filter(|(at, _)| stored[*at].is_none())?;
        let text: ArrayRef = Arc::new(StringArray::from(vec![value.as_deref()]));
        Some(conform(&text, field.data_type()).map(|value| (at, value)).map_err(|error| error.in_column(key)))
    };
    partitions.iter().rev().filter_map(constant).collect()
}

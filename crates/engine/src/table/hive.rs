//! Columns that come from `key=value` folders.

use std::sync::Arc;

use arrow_array::types::Date32Type;
use arrow_array::{ArrayRef, StringArray};
use arrow_cast::parse::{Parser, string_to_timestamp_nanos};
use arrow_schema::{DataType, Field, Schema, TimeUnit};

use crate::Result;
use crate::io::Partitions;
use crate::types::conform;

/// What some writers call a folder of nulls. In a column of text these are text.
const NULL_WORDS: [&str; 4] = ["NULL", "null", "None", "<NA>"];

/// A column for each key: of integers or dates if every value is one, and otherwise of strings. With `all_types`, also of
/// floats, booleans or times, and with words for null.
pub(super) fn fields(files: &[Partitions], all_types: bool) -> Vec<Field> {
    let mut keys: Vec<(&str, Option<DataType>)> = Vec::new();
    for (key, value) in files.iter().flatten() {
        let at = keys.iter().position(|(known, _)| known == key).unwrap_or_else(|| {
            keys.push((key, None));
            keys.len() - 1
        });
        let Some(value) = value.as_deref().filter(|value| !all_types || !NULL_WORDS.contains(value)) else { continue };
        let data_type = if all_types { any_type_of(value) } else { plain_type_of(value) };
        keys[at].1 = Some(match (keys[at].1.take(), data_type) {
            (None, data_type) => data_type,
            (Some(known), data_type) => common_type(known, data_type),
        });
    }
    keys.into_iter().map(|(key, data_type)| Field::new(key, data_type.unwrap_or(DataType::Utf8), true)).collect()
}

fn plain_type_of(value: &str) -> DataType {
    match value.as_bytes() {
        [b'-' | b'0'..=b'9', ..] if value.parse::<i64>().is_ok() => DataType::Int64,
        [_, _, _, _, b'-', _, _, b'-', _, _] if Date32Type::parse(value).is_some() => DataType::Date32,
        _ => DataType::Utf8,
    }
}

fn any_type_of(value: &str) -> DataType {
    match (plain_type_of(value), value.as_bytes()) {
        (plain, _) if plain != DataType::Utf8 => plain,
        _ if value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false") => DataType::Boolean,
        // A long id, or a hash such as `12e4`, would lose digits as a float.
        (_, [b'-' | b'0'..=b'9', ..])
            if (value.contains('.') || value.contains("e-") || value.contains("e+"))
                && value.parse::<f64>().is_ok() =>
        {
            DataType::Float64
        }
        (_, [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', time @ ..]) => match string_to_timestamp_nanos(value) {
            Ok(nanos) => {
                let unit = if nanos % 1000 == 0 { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
                DataType::Timestamp(unit, time.iter().any(|byte| b"Z+-".contains(byte)).then(|| "UTC".into()))
            }
            Err(_) => DataType::Utf8,
        },
        _ => DataType::Utf8,
    }
}

fn common_type(one: DataType, other: DataType) -> DataType {
    use DataType::{Date32, Float64, Int64, Timestamp, Utf8};
    match (one, other) {
        (one, other) if one == other => one,
        (Int64, Float64) | (Float64, Int64) => Float64,
        (Date32, time @ Timestamp(_, None)) | (time @ Timestamp(_, None), Date32) => time,
        (Timestamp(unit, zone), Timestamp(other_unit, other_zone)) if zone == other_zone => {
            Timestamp(unit.max(other_unit), zone)
        }
        _ => Utf8,
    }
}

/// For each key that is read as text and looks like something else, its name and a warning that says what to do.
pub(super) fn doubts(files: &[Partitions], is_read_as_text: impl Fn(&str) -> bool) -> Vec<(String, String)> {
    let doubt = |field: Field| {
        let (name, to) = (field.name(), field.data_type());
        let cast =
            if to.is_temporal() && *to != DataType::Date32 { format!("'{name}={to}'") } else { format!("{name}={to}") };
        let message = format!(
            "the folders {name}=... give a column of text, which compares and sorts as text; --cast {cast} reads it \
             as that type, and --infer-hive-types does so for all folders (infer_hive_types in Python)"
        );
        (name.clone(), message)
    };
    let inferred = fields(files, true).into_iter();
    inferred.filter(|field| *field.data_type() != DataType::Utf8 && is_read_as_text(field.name())).map(doubt).collect()
}

/// Some folders' values, as a type.
pub(super) fn values(texts: Vec<Option<&str>>, to: &DataType) -> Result<ArrayRef> {
    let takes_words = to.is_numeric() || to.is_temporal() || *to == DataType::Boolean;
    let texts = texts.into_iter().map(|text| text.filter(|text| !takes_words || !NULL_WORDS.contains(text)));
    conform(&(Arc::new(StringArray::from_iter(texts)) as ArrayRef), to)
}

/// One file's values for the columns that it does not store itself. The innermost folder of a key wins.
pub(super) fn constants(
    partitions: &Partitions,
    schema: &Schema,
    stored: &[Option<usize>],
) -> Result<Vec<(usize, ArrayRef)>> {
    let constant = |(key, value): &(String, Option<String>)| {
        let (at, field) = schema.fields().find(key).filter(|(at, _)| stored[*at].is_none())?;
        Some(
            values(vec![value.as_deref()], field.data_type())
                .map(|value| (at, value))
                .map_err(|error| error.in_column(key)),
        )
    };
    partitions.iter().rev().filter_map(constant).collect()
}

//! Hive folders: which rows belong in each, and what it is called.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::arrays::map_columns;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const NAME_BYTES_MAX: usize = 255;
/// So that hours, days and months sort in order, even if the first write has only some of them.
const DIGITS_MIN: usize = 2;
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b'/')
    .add(b'\\')
    .add(b'%')
    .add(b'=')
    .add(b'*')
    .add(b'?')
    .add(b'[')
    .add(b']')
    .add(b'#')
    .add(b'"')
    .add(b'\'');

/// A folder's value for each key. `None` is null.
pub(super) type Values = Vec<Option<String>>;

/// Splits a batch by the values of some columns. Rows keep their order.
pub(super) fn split(batch: &RecordBatch, keys: &[usize]) -> Result<Vec<(Values, RecordBatch)>> {
    if keys.is_empty() {
        return Ok(vec![(Vec::new(), batch.clone())]);
    }
    let columns: Vec<_> = keys.iter().map(|&at| batch.column(at).clone()).collect();
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let (rows, mut groups, mut places) = (converter.convert_columns(&columns)?, Vec::<Vec<u32>>::new(), HashMap::new());
    for (row, number) in rows.iter().zip(0..) {
        let at = *places.entry(row).or_insert(groups.len());
        if at == groups.len() {
            groups.push(Vec::new());
        }
        groups[at].push(number);
    }
    let part = |rows: Vec<u32>| {
        let values = columns.iter().map(|column| text_of(&column.slice(rows[0] as usize, 1))).collect::<Result<_>>()?;
        let is_whole = rows.len() == batch.num_rows();
        Ok((values, if is_whole { batch.clone() } else { take_record_batch(batch, &UInt32Array::from(rows))? }))
    };
    groups.into_iter().map(part).collect()
}

fn text_of(value: &ArrayRef) -> Result<Option<String>> {
    let value = match value.as_any_dictionary_opt() {
        Some(dictionary) => arrow::compute::take(dictionary.values(), dictionary.keys(), None)?,
        None => value.clone(),
    };
    if value.logical_null_count() > 0 {
        return Ok(None);
    }
    let text = cast(&value, &DataType::Utf8)?;
    ensure!(text.is_valid(0), "a value of type {} cannot be a folder's name", value.data_type());
    let text = text.as_string::<i32>().value(0);
    ensure!(text != NULL, "the value {NULL} cannot be a folder's name, since it stands for null");
    Ok(Some(text.into()))
}

/// Drops the values that a batch does not use from its large dictionaries, or each folder would get them all.
pub(super) fn without_unused_values(batch: &RecordBatch) -> Result<RecordBatch> {
    const SMALL_VALUES_MAX: usize = 4096;
    map_columns(batch, |_, column| match column.as_any_dictionary_opt() {
        Some(dictionary) if dictionary.values().len() > SMALL_VALUES_MAX.max(column.len()) => {
            Ok(garbage_collect_any_dictionary(dictionary)?)
        }
        _ => Ok(column.clone()),
    })
}

fn values_type(field: &Field) -> &DataType {
    if let DataType::Dictionary(_, values) = field.data_type() { values } else { field.data_type() }
}

/// Whether a reader gets this value back from the folder's name alone. Folders give integers, dates and text, so the
/// text `007` would come back as 7, and a float as text.
pub(super) fn is_told_by_name(field: &Field, value: Option<&str>) -> bool {
    match values_type(field) {
        DataType::UInt64 => false,
        DataType::Date32 => value.is_none_or(|text| text.len() == "2026-01-05".len()),
        other if other.is_string() => {
            value.is_none_or(|text| !text.starts_with(|first: char| first.is_ascii_digit() || first == '-'))
        }
        other => other.is_integer(),
    }
}

/// Names the folders of one write.
pub(super) struct Names<'a> {
    keys: Vec<&'a Field>,
    /// How many digits each key's integers have. Zero leaves them as they are.
    digits: Vec<usize>,
}

impl<'a> Names<'a> {
    pub(super) fn plain(keys: Vec<&'a Field>) -> Self {
        Self { digits: vec![0; keys.len()], keys }
    }

    /// Pads integers with zeros: as the folders that `table` has are, or else to the length of the longest.
    pub(super) fn sorting(keys: Vec<&'a Field>, all: &[&Values], table: &Path) -> Self {
        let (mut digits, mut folder) = (Vec::new(), Some(table.to_owned()));
        for (at, key) in keys.iter().enumerate() {
            let there = folder.and_then(|folder| shortest_folder(&folder, &key_text(key)));
            let longest = all.iter().filter_map(|values| values[at].as_ref()).map(String::len).max().unwrap_or(0);
            let wanted = there.as_ref().map_or(longest.max(DIGITS_MIN), |(_, digits)| *digits);
            digits.push(if values_type(key).is_integer() { wanted } else { 0 });
            folder = there.map(|(path, _)| path);
        }
        Self { keys, digits }
    }

    /// A key whose folders will not sort as its values do.
    pub(super) fn unsorted_key(&self, all: &[&Values]) -> Option<&'a str> {
        let misfits = |at: usize| {
            let mut texts = all.iter().filter_map(|values| values[at].as_ref());
            self.digits[at] > 0 && texts.any(|text| text.len() > self.digits[at] || text.starts_with('-'))
        };
        (0..self.keys.len()).find(|&at| misfits(at)).map(|at| self.keys[at].name().as_str())
    }

    pub(super) fn folder(&self, values: &Values) -> Result<PathBuf> {
        let name = |((key, value), &digits): ((&&Field, &Option<String>), &usize)| {
            let value = match value.as_deref() {
                None => NULL.into(),
                Some(text) if text.starts_with('-') || digits == 0 => utf8_percent_encode(text, ESCAPED).to_string(),
                Some(number) => format!("{number:0>digits$}"),
            };
            let name = format!("{}={value}", key_text(key));
            ensure!(name.len() <= NAME_BYTES_MAX, "a value of {:?} is too long to be a folder's name", key.name());
            Ok(name)
        };
        self.keys.iter().zip(values).zip(&self.digits).map(name).collect()
    }
}

/// A folder whose name starts with `_` or `.` would be skipped.
fn key_text(key: &Field) -> String {
    let text = utf8_percent_encode(key.name(), ESCAPED).to_string();
    match text.as_bytes() {
        [first @ (b'_' | b'.'), ..] => format!("%{first:02X}{}", &text[1..]),
        _ => text,
    }
}

/// Of a key's folders, the one with the shortest value, and that value's length.
fn shortest_folder(parent: &Path, key: &str) -> Option<(PathBuf, usize)> {
    let length = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let value =
            name.strip_prefix(key)?.strip_prefix('=').filter(|value| *value != NULL && !value.starts_with('-'))?;
        Some((entry.path(), value.len()))
    };
    fs::read_dir(parent).ok()?.flatten().filter_map(length).min_by_key(|(_, digits)| *digits)
}

//! CSV. Unlike arrow's writer, this takes nested columns, as JSON, and tells an empty string (`""`) from a null.

use std::io::{self, Write};

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};

use super::json;
use ringscan_writer::text::{Cells, with_known_zones};

pub(super) fn write(
    out: &mut impl Write,
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    escapes_formulas: bool,
) -> Result<()> {
    let guard = |text: &mut String| {
        if escapes_formulas && (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@'])) {
            text.insert(0, '\'');
        }
    };
    let mut text = String::new();
    for (column, field) in schema.fields().iter().enumerate() {
        text.clone_from(field.name());
        guard(&mut text);
        write_cell(out, column, Some(&text))?;
    }
    writeln!(out)?;
    for batch in batches {
        let batch = batch?;
        let columns = with_known_zones(&batch)?;
        let cells = Cells::new(&batch, &columns)?;
        let nested = columns.iter().map(|it| it.data_type().is_nested().then(|| json::encoder(it)).transpose());
        let mut nested = nested.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            for (column, nested) in nested.iter_mut().enumerate() {
                let has_value = match nested {
                    Some(encode) => as_json(encode, row, &mut text)?,
                    None => cells.get(row, column, &mut text)?,
                };
                // Readers skip an empty line, which would lose the row.
                let is_shown = has_value || columns.len() == 1;
                if !is_number(schema.field(column).data_type()) {
                    guard(&mut text);
                }
                write_cell(out, column, is_shown.then_some(&text))?;
            }
            out.write_all(b"\n")?;
        }
    }
    Ok(())
}

/// Replaces `text` with a value. Returns false for a null.
fn as_json(encode: &mut json::Encoder<'_>, row: usize, text: &mut String) -> Result<bool> {
    let mut bytes = std::mem::take(text).into_bytes();
    bytes.clear();
    encode(row, &mut bytes)?;
    if bytes != b"null" {
        *text = String::from_utf8(bytes)?;
    }
    Ok(!text.is_empty())
}

/// A negative number is no formula, and has to stay a number.
fn is_number(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_number(values),
        DataType::RunEndEncoded(_, values) => is_number(values.data_type()),
        other => other.is_numeric(),
    }
}

fn write_cell(out: &mut impl Write, column: usize, text: Option<&String>) -> io::Result<()> {
    if column > 0 {
        out.write_all(b",")?;
    }
    match text {
        None => Ok(()),
        Some(text) if text.is_empty() || text.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) => {
            write!(out, "\"{}\"", text.replace('"', "\"\""))
        }
        Some(text) => out.write_all(text.as_bytes()),
    }
}

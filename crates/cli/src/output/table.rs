//! Aligned columns. A terminal gets the first and last rows of a long result. Anything else gets every row,
//! with the widths that the first ones needed.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use unicode_width::UnicodeWidthStr;
use uuid::Uuid;

use super::cells::{Cells, with_known_zones};
use crate::escape::printable;

const TERMINAL_END_ROWS: usize = 20;
const MEASURED_ROWS: usize = 1000;
/// One long value should not pad every other row to its length.
const WIDTH_MAX: usize = 120;

type Row = Vec<String>;

pub(crate) fn write_table(
    out: &mut impl Write,
    schema: &Schema,
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    is_terminal: bool,
) -> Result<()> {
    let header: Row = schema.fields().iter().map(|field| printable(field.name(), false).into()).collect();
    let head_rows = if is_terminal { TERMINAL_END_ROWS } else { MEASURED_ROWS };
    let (mut head, mut rest) = (Vec::new(), None);
    while head.len() < head_rows
        && let Some(batch) = batches.next().transpose()?
    {
        let taken = batch.num_rows().min(head_rows - head.len());
        head.extend(rows(&batch.slice(0, taken))?);
        rest = Some(Ok(batch.slice(taken, batch.num_rows() - taken)));
    }
    let mut batches = rest.into_iter().chain(batches);

    let (mut tail, mut total) = (VecDeque::new(), head.len());
    while is_terminal && let Some(batch) = batches.next().transpose()? {
        let taken = batch.num_rows().min(TERMINAL_END_ROWS);
        tail.extend(rows(&batch.slice(batch.num_rows() - taken, taken))?);
        tail.drain(..tail.len().saturating_sub(TERMINAL_END_ROWS));
        total += batch.num_rows();
    }
    let shown = head.len() + tail.len();
    head.extend((shown < total).then(|| vec!["…".to_owned(); header.len()]).into_iter().chain(tail));

    let width =
        |column: usize| head.iter().chain([&header]).map(|row| row[column].width()).max().unwrap_or(0).min(WIDTH_MAX);
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let rule = widths.iter().fold("+".to_owned(), |rule, width| rule + &"-".repeat(width + 2) + "+");
    let line = |row: &Row| {
        row.iter().zip(&widths).fold("|".to_owned(), |line, (cell, width)| {
            line + " " + cell + &" ".repeat(width.saturating_sub(cell.width())) + " |"
        })
    };

    writeln!(out, "{rule}\n{}\n{rule}", line(&header))?;
    head.iter().try_for_each(|row| writeln!(out, "{}", line(row)))?;
    for batch in batches {
        rows(&batch?)?.iter().try_for_each(|row| writeln!(out, "{}", line(row)))?;
    }
    writeln!(out, "{rule}")?;
    if shown < total {
        writeln!(out, "{total} rows, {shown} shown; --format csv prints them all")?;
    }
    Ok(())
}

fn rows(batch: &RecordBatch) -> Result<Vec<Row>> {
    let columns = with_known_zones(batch)?;
    let columns = batch.schema_ref().fields().iter().zip(columns).map(|(field, column)| for_people(field, column));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let (cells, mut text) = (Cells::new(batch, &columns)?, String::new());
    let mut cell = |row, column| {
        Ok(if cells.get(row, column, &mut text)? { printable(&text, false).into() } else { "NULL".into() })
    };
    (0..batch.num_rows()).map(|row| (0..columns.len()).map(|column| cell(row, column)).collect()).collect()
}

/// Shows UUIDs and one-byte booleans as what they stand for. Formats that programs read keep the stored values.
fn for_people(field: &Field, column: ArrayRef) -> Result<ArrayRef> {
    Ok(match (field.extension_type_name(), column.data_type()) {
        (Some("arrow.bool8"), DataType::Int8) => cast(&column, &DataType::Boolean)?,
        (Some("arrow.uuid"), DataType::FixedSizeBinary(16)) => {
            let text = |bytes: Option<&[u8]>| Some(Uuid::from_slice(bytes?).ok()?.to_string());
            Arc::new(StringArray::from_iter(column.as_fixed_size_binary().iter().map(text)))
        }
        _ => column,
    })
}

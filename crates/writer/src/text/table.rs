//! Aligned columns. A screen gets the first and last rows of a long result, and as much of each as fits its width.
//! Anything else gets every row, with the widths that the first ones needed.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};
use uuid::Uuid;

use super::cells::{Cells, with_known_zones};
use super::escape::printable;

const MEASURED_ROWS: usize = 1000;
/// One long value should not pad every other row to its length.
const WIDTH_MAX: usize = 120;
/// Columns are left out rather than made narrower than this, which a time to the second fits.
const WIDTH_MIN: usize = 20;
/// A column's border, and a space on either side.
const FRAME_WIDTH: usize = 3;
const MORE: &str = "…";

type Row = Vec<String>;

/// How much of a table a person is shown.
#[derive(Debug, Clone, Copy)]
pub struct Screen {
    /// In characters. `None` is no limit.
    pub width: Option<usize>,
    /// So many of the first rows are shown, and as many of the last.
    pub end_rows: usize,
    /// What to say if something is left out.
    pub advice: &'static str,
}

/// Writes all the rows, or what fits a screen.
pub fn write_table(
    out: &mut impl Write,
    schema: &Schema,
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    screen: Option<Screen>,
) -> Result<()> {
    let (header, head_rows) = (header(schema), screen.map_or(MEASURED_ROWS, |screen| screen.end_rows));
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
    while let Some(Screen { end_rows, .. }) = screen
        && let Some(batch) = batches.next().transpose()?
    {
        let taken = batch.num_rows().min(end_rows);
        tail.extend(rows(&batch.slice(batch.num_rows() - taken, taken))?);
        tail.drain(..tail.len().saturating_sub(end_rows));
        total += batch.num_rows();
    }
    let shown = head.len() + tail.len();
    head.extend((shown < total).then(|| vec![MORE.to_owned(); header.len()]).into_iter().chain(tail));

    let width = |column: usize| head.iter().chain([&header]).map(|row| row[column].width()).max().unwrap_or(0);
    let columns = Columns::new((0..header.len()).map(width).collect(), screen.and_then(|screen| screen.width));
    let rule = columns.rule();
    writeln!(out, "{rule}\n{}\n{rule}", columns.line(&header))?;
    head.iter().try_for_each(|row| writeln!(out, "{}", columns.line(row)))?;
    for batch in batches {
        rows(&batch?)?.iter().try_for_each(|row| writeln!(out, "{}", columns.line(row)))?;
    }
    writeln!(out, "{rule}")?;

    let mut notes = Vec::new();
    notes.extend((shown < total).then(|| format!("{total} rows, {shown} shown")));
    notes.extend(columns.has_more.then(|| format!("{} columns, {} shown", header.len(), columns.widths.len())));
    if let Some(Screen { advice, width, .. }) = screen.filter(|_| !notes.is_empty()) {
        notes.push(advice.into());
        let fits = width.is_none_or(|width| notes.join("; ").width() <= width);
        writeln!(out, "{}", notes.join(if fits { "; " } else { "\n" }))?;
    }
    Ok(())
}

/// The columns that are shown, which are the first.
struct Columns {
    widths: Vec<usize>,
    /// Whether longer values are cut.
    cuts: bool,
    /// Whether some are left out, for which a column of dots stands.
    has_more: bool,
}

impl Columns {
    fn new(mut widths: Vec<usize>, screen_width: Option<usize>) -> Self {
        let Some(room) = screen_width else {
            return Self {
                widths: widths.iter().map(|&width| width.min(WIDTH_MAX)).collect(),
                cuts: false,
                has_more: false,
            };
        };
        let total =
            |widths: &[usize], cap: usize| 1 + widths.iter().map(|&width| width.min(cap) + FRAME_WIDTH).sum::<usize>();
        let has_more = widths.len() > 1 && total(&widths, WIDTH_MIN) > room;
        let room = if has_more { room.saturating_sub(MORE.width() + FRAME_WIDTH) } else { room };
        let fitting = (1..=widths.len()).take_while(|&count| total(&widths[..count], WIDTH_MIN) <= room).count();
        widths.truncate(fitting.max(1));
        let cap = (1..=room).rev().find(|&cap| total(&widths, cap) <= room).unwrap_or(1);
        Self { widths: widths.iter().map(|&width| width.min(cap)).collect(), cuts: true, has_more }
    }

    fn rule(&self) -> String {
        let widths = self.widths.iter().copied().chain(self.has_more.then(|| MORE.width()));
        widths.fold("+".to_owned(), |rule, width| rule + &"-".repeat(width + 2) + "+")
    }

    fn line(&self, row: &Row) -> String {
        let mut line = "|".to_owned();
        for (cell, &width) in row.iter().zip(&self.widths) {
            let cell = if self.cuts { cut(cell, width) } else { cell.into() };
            line += &format!(" {cell}{} |", " ".repeat(width.saturating_sub(cell.width())));
        }
        if self.has_more { format!("{line} {MORE} |") } else { line }
    }
}

fn cut(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let mut used = MORE.width();
    let mut kept: String = text
        .chars()
        .take_while(|character| {
            used += character.width().unwrap_or(0);
            used <= width
        })
        .collect();
    // Some characters make the one before them wider.
    while kept.width() + MORE.width() > width && kept.pop().is_some() {}
    (kept + MORE).into()
}

/// The names of the columns, safe to print.
pub fn header(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| printable(field.name(), false).into()).collect()
}

/// Each value of each row, safe to print.
pub fn rows(batch: &RecordBatch) -> Result<Vec<Row>> {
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

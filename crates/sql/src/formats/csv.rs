//! CSV. Every field is read as text, which then becomes the column's type only if no value would change.

use std::fs::File;
use std::io::{self, BufRead, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::csv::reader::Format;
use arrow::csv::{ReaderBuilder, WriterBuilder};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use csv_nose::Sniffer;
use encoding_rs::Encoding;
use ringscan::internal::{conform, distinct_names};

use super::ReadOptions;
use super::file::{Batches, Contents, Part};
use super::guesses::{first_misfit, may_have_thousands, trimmed};
use super::listing::extension;
use super::text::{Storage, Text};
use crate::scan_filter::Filter;

/// The columns' types are those of the rows in so much of the text.
const SAMPLE_BYTES: usize = 16 << 20;
const SNIFFED_BYTES: u64 = 64 << 10;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// The reader sets memory aside for every field of a batch.
const BATCH_FIELDS_MAX: usize = 1 << 20;
const COLUMNS_MAX: usize = 100_000;
/// The reader takes a quote that is never closed to end with the file. So it is given one more row, which starts with this.
const LAST_ROW: &str = "\0the end\0";

#[derive(Debug)]
pub(super) struct Csv {
    dialect: Dialect,
    schema: SchemaRef,
    /// How many fields each row has, and which of them each column is.
    fields: (usize, Vec<usize>),
    rows: u64,
    row_bytes: u64,
}

#[derive(Debug, Clone, Copy)]
struct Dialect {
    storage: Storage,
    delimiter: u8,
    skip_rows: usize,
    has_header: bool,
}

impl Csv {
    pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        let encoding = |name: &String| {
            Encoding::for_label_no_replacement(name.as_bytes())
                .with_context(|| format!("{name:?} is not an encoding; try windows-1252 or utf-16le"))
        };
        let encoding = options.encoding.as_ref().map(encoding).transpose()?;
        let is_gzipped = extension(path) == "gz";
        let is_tsv = extension(&if is_gzipped { path.with_extension("") } else { path.into() }) == "tsv";
        let plain = Dialect {
            storage: Storage { is_gzipped, encoding },
            delimiter: options.delimiter.unwrap_or(if is_tsv { b'\t' } else { b',' }),
            skip_rows: options.skip_rows,
            has_header: !options.has_no_header,
        };

        let mut start = Vec::new();
        plain.text(File::open(path)?)?.take(SNIFFED_BYTES).read_to_end(&mut start)?;
        ensure!(!start.trim_ascii().is_empty(), "the file is empty");
        ensure!(!start.starts_with(b"PK\x03\x04"), "this is a workbook or a zip archive; save it as CSV");
        ensure!(!start.contains(&0), "this is not UTF-8 text; if it is UTF-16, give --csv-encoding utf-16le");
        let sniffed = Sniffer::new()
            .sniff_bytes(&start)
            .ok()
            .filter(|it| it.num_fields > 1 && DELIMITERS.contains(&it.dialect.delimiter));
        let delimiter =
            options.delimiter.or(sniffed.as_ref().map(|it| it.dialect.delimiter)).unwrap_or(plain.delimiter);
        let error = match Self::sample(path, Dialect { delimiter, ..plain }) {
            Ok(this) => return Ok(this),
            Err(error) => error,
        };
        // The sniffer may have been misled by a column of lists.
        if delimiter != plain.delimiter
            && let Some(this) = Self::sample(path, plain).ok().filter(|this| this.fields.0 > 1)
        {
            return Ok(this);
        }
        match sniffed.map_or(0, |it| it.dialect.header.num_preamble_rows) {
            0 => Err(error),
            _ if !error.to_string().contains("--csv-skip-rows") => Err(error),
            rows => bail!("{error}. Its header seems to follow {rows} lines of other text, empty lines aside"),
        }
    }

    /// Reads the start of the file, for the names and the types of its columns.
    fn sample(path: &Path, dialect: Dialect) -> Result<Self> {
        let format = Format::default().with_delimiter(dialect.delimiter).with_header(dialect.has_header);
        let first_line = dialect.text(File::open(path)?)?.take(SAMPLE_BYTES as u64);
        let (header, _) = format.infer_schema(first_line, Some(0)).map_err(|error| dialect.explain(error))?;
        let count = header.fields().len();
        ensure!(count <= COLUMNS_MAX, "it has more than {COLUMNS_MAX} columns");

        let (mut batches, mut bytes) = (Vec::new(), 0);
        for batch in dialect.rows(File::open(path)?, count, 1024)? {
            let batch = batch?;
            bytes += batch
                .columns()
                .iter()
                .map(|column| column.as_string::<i32>().value_data().len() + column.len())
                .sum::<usize>();
            batches.push(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(trimmed).collect())?);
            if bytes >= SAMPLE_BYTES {
                break;
            }
        }
        let (mut fields, mut kept) = (Vec::new(), Vec::new());
        for (at, (field, data_type)) in
            header.fields().iter().zip(infer_types(&batches, count, dialect.delimiter)?).enumerate()
        {
            let name = match (field.name().trim(), &data_type) {
                // Spreadsheets pad rows with empty fields.
                ("", DataType::Null) if at > 0 => continue,
                // pandas and R leave the row numbers without a name.
                ("", _) if at == 0 && count > 1 => "column_1",
                ("", _) => bail!(
                    "column {} has no name in the first row; if a title is above the header, give --csv-skip-rows, and if there is no header, --csv-no-header",
                    at + 1
                ),
                (name, _) => name,
            };
            fields.push(Arc::new(Field::new(name, data_type, true)));
            kept.push(at);
        }
        let names = distinct_names(&fields.clone().into());
        let fields: Vec<_> =
            fields.iter().zip(names).map(|(field, name)| Field::clone(field).with_name(name)).collect();
        let row_bytes = (bytes / batches.iter().map(RecordBatch::num_rows).sum::<usize>().max(1)).max(1) as u64;
        let rows = dialect.storage.text_bytes(path.metadata()?.len()) / row_bytes;
        Ok(Self { dialect, schema: Schema::new(fields).into(), fields: (count, kept), rows, row_bytes })
    }
}

/// Has arrow judge the sample, without the empty rows that it would not take.
fn infer_types(batches: &[RecordBatch], count: usize, delimiter: u8) -> Result<Vec<DataType>> {
    let mut writer = WriterBuilder::new().with_header(false).build(Vec::new());
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    let (inferred, _) = Format::default().infer_schema(Cursor::new(writer.into_inner()), None)?;
    let data_type = |at: usize| {
        let columns: Vec<_> = batches.iter().map(|batch| batch.column(at)).collect();
        let data_type = match inferred.fields().get(at).map_or(&DataType::Null, |field| field.data_type()) {
            DataType::Timestamp(unit, zone) => DataType::Timestamp(TimeUnit::Microsecond.max(*unit), zone.clone()),
            number if number.is_numeric() && columns.iter().any(|column| first_misfit(column, number).is_some()) => {
                DataType::Utf8
            }
            // Where fields end in semicolons, 1.200 is likely to be twelve hundred.
            DataType::Float64 if delimiter == b';' && columns.iter().all(|column| may_have_thousands(column)) => {
                DataType::Utf8
            }
            other => other.clone(),
        };
        // `0000-00-00` has the form of a date.
        let fits = data_type.is_null() || columns.iter().all(|column| conform(column, &data_type).is_ok());
        if fits { data_type } else { DataType::Utf8 }
    };
    Ok((0..count).map(data_type).collect())
}

impl Dialect {
    /// The text from the header on.
    fn text(self, file: File) -> io::Result<Text> {
        let mut text = self.storage.text(file);
        for _ in 0..self.skip_rows {
            let end = text.by_ref().bytes().find(|byte| !matches!(byte, Ok(byte) if !b"\r\n".contains(byte)));
            match end.transpose()? {
                Some(b'\r') if text.fill_buf()?.starts_with(b"\n") => text.consume(1),
                Some(_) => {}
                None => break,
            }
        }
        Ok(text)
    }

    /// Every field of the rows that are not empty.
    fn rows(self, file: File, fields: usize, batch_rows: usize) -> Result<Batches> {
        let schema =
            Schema::new(Vec::from_iter((0..fields).map(|at| Field::new(at.to_string(), DataType::Utf8, true))));
        let reader = ReaderBuilder::new(schema.into()).with_header(self.has_header).with_delimiter(self.delimiter);
        let last_row =
            format!("\n{LAST_ROW}{}\n", char::from(self.delimiter).to_string().repeat(fields.saturating_sub(1)));
        let reader = reader.with_batch_size(batch_rows.min(BATCH_FIELDS_MAX / fields.max(1)));
        let (mut reader, mut has_ended) =
            (reader.build_buffered(self.text(file)?.chain(Cursor::new(last_row)))?, false);
        let mut next = move || {
            if has_ended {
                return Ok(None);
            }
            let batch =
                reader.next().context("a quote is opened and never closed")?.map_err(|error| self.explain(error))?;
            has_ended = batch.column(0).as_string::<i32>().iter().next_back() == Some(Some(LAST_ROW));
            without_empty_rows(batch.slice(0, batch.num_rows() - usize::from(has_ended))).map(Some)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    fn explain(self, error: ArrowError) -> anyhow::Error {
        let (cause, delimiter) = match error {
            ArrowError::CsvError(cause) | ArrowError::ParseError(cause) => (cause, char::from(self.delimiter)),
            ArrowError::IoError(_, cause) => return cause.into(),
            other => return other.into(),
        };
        if cause.to_ascii_uppercase().contains("UTF-8") {
            return anyhow!(
                "it is not UTF-8 text; save it as that, or give its encoding, as with --csv-encoding windows-1252"
            );
        }
        anyhow!(
            "{cause}, with {delimiter:?} between fields; a line of spaces counts as a row; if a title is above the header, give --csv-skip-rows, and for another \
             delimiter, --csv-delimiter"
        )
    }
}

/// A spreadsheet saves an empty row as delimiters alone. In a lone column, an empty value is a null.
fn without_empty_rows(batch: RecordBatch) -> Result<RecordBatch> {
    if batch.num_columns() == 1 || batch.columns().iter().any(|column| column.null_count() == 0) {
        return Ok(batch);
    }
    let has_value = (0..batch.num_rows()).map(|row| Some(batch.columns().iter().any(|column| column.is_valid(row))));
    Ok(filter_record_batch(&batch, &BooleanArray::from_iter(has_value))?)
}

impl Contents for Csv {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn parts(&self, _: &[Filter], _: &SchemaRef) -> Vec<Part> {
        vec![Part { number: 0, rows: self.rows }]
    }

    fn row_bytes(&self, _: &[usize]) -> u64 {
        self.row_bytes + 8 * self.fields.0 as u64
    }

    fn read(&self, file: File, _: usize, columns: Vec<usize>, batch_rows: usize) -> Result<Batches> {
        let (count, kept) = &self.fields;
        let columns: Vec<_> = columns.into_iter().map(|at| kept[at]).collect();
        let unnamed: Vec<_> = (0..*count).filter(|at| kept.binary_search(at).is_err()).collect();
        Ok(Box::new(self.dialect.rows(file, *count, batch_rows)?.map(move |batch| {
            let batch = batch?;
            match unnamed.iter().find(|&&at| batch.column(at).null_count() < batch.num_rows()) {
                Some(at) => bail!("column {} has values, and no name in the header", at + 1),
                None => Ok(batch.project(&columns)?),
            }
        })))
    }
}

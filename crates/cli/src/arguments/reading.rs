//! The flags that say how a table's files are read.

use anyhow::{Result, bail};
use arrow::datatypes::{DataType, SchemaRef};
use clap::Args;
use ringscan::Table;
use ringscan_sql::{FileFormat, ReadOptions};

use super::values::parse_cast;

#[derive(Args, Clone)]
pub(crate) struct Reading {
    /// Read a column as this Arrow type, such as score=Float64, where files disagree
    #[arg(long = "cast", value_name = "COLUMN=TYPE", value_parser = parse_cast)]
    pub(crate) casts: Vec<(String, DataType)>,
    /// Let key=value folders give floats, booleans, times and NULL, and not only integers, dates and text
    #[arg(long)]
    infer_hive_types: bool,
    /// Declare that streams are only ever appended to, so that they can be read while they grow
    #[arg(long)]
    append_only: bool,
}

impl Reading {
    pub(crate) fn apply(&self, table: Table) -> Table {
        let table = table.with_inferred_hive_types(self.infer_hive_types).with_append_only(self.append_only);
        self.casts.iter().fold(table, |table, (name, to)| table.with_column_type(name, to.clone()))
    }

    /// Every `--cast` has to meet its column.
    pub(crate) fn check(&self, schemas: &[SchemaRef]) -> Result<()> {
        match self.casts.iter().find(|(name, _)| schemas.iter().all(|schema| schema.fields().find(name).is_none())) {
            Some((name, _)) => bail!("--cast names the column {name:?}, which no file has"),
            None => Ok(()),
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Parquet, CSV and JSON")]
pub(crate) struct Formats {
    /// The format of stdin, and of files whose names do not tell: parquet, csv or json
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<FileFormat>,
    /// What separates the fields of a CSV, such as ";" or tab [default: whichever of , ; | and tab it has]
    #[arg(long, value_name = "CHAR", value_parser = ReadOptions::parse_delimiter)]
    csv_delimiter: Option<u8>,
    /// Leave out so many lines above the header of a CSV
    #[arg(long, value_name = "LINES", default_value = "0")]
    csv_skip_rows: usize,
    /// Take the first row of a CSV for data, and name the columns column_1, column_2 and so on
    #[arg(long)]
    csv_no_header: bool,
    /// The encoding of a CSV, such as windows-1252 [default: UTF-8, or UTF-16 with a byte-order mark]
    #[arg(long, value_name = "NAME")]
    csv_encoding: Option<String>,
}

impl Formats {
    /// Those that were given, as they would be typed.
    pub(crate) fn flags(&self) -> impl Iterator<Item = String> {
        let flags = [
            self.csv_delimiter.map(|delimiter| format!("--csv-delimiter {:?}", char::from(delimiter))),
            (self.csv_skip_rows > 0).then(|| format!("--csv-skip-rows {}", self.csv_skip_rows)),
            self.csv_no_header.then(|| "--csv-no-header".into()),
            self.csv_encoding.as_ref().map(|name| format!("--csv-encoding {name}")),
        ];
        flags.into_iter().flatten()
    }

    pub(crate) fn options(&self) -> ReadOptions {
        let options = ReadOptions::new().with_csv_skip_rows(self.csv_skip_rows).with_csv_header(!self.csv_no_header);
        let options = self.input_format.into_iter().fold(options, ReadOptions::with_format);
        let options = self.csv_delimiter.into_iter().fold(options, ReadOptions::with_csv_delimiter);
        self.csv_encoding.iter().fold(options, ReadOptions::with_csv_encoding)
    }
}

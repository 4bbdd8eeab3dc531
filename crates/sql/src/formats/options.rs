//! What a user may say about files that are not Arrow.

use std::str::FromStr;

use ringscan::Table;

/// A format other than Arrow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileFormat {
    /// `.parquet` or `.pq`
    Parquet,
    /// `.csv` or `.tsv`, and `.gz` after either.
    Csv,
    /// One object a line: `.json`, `.jsonl` or `.ndjson`, and `.gz` after any.
    Json,
}

impl FromStr for FileFormat {
    type Err = String;

    /// Takes any of the format's extensions.
    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "parquet" | "pq" => Ok(Self::Parquet),
            "csv" | "tsv" => Ok(Self::Csv),
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            _ => Err(format!("{name:?} is not a format; expected parquet, csv or json")),
        }
    }
}

/// How a [`Session`](crate::Session) reads a table whose files are not Arrow. That needs the feature `other-formats`.
///
/// ```
/// let engine = ringscan::Engine::builder().build()?;
/// let options = ringscan_sql::ReadOptions::new().with_csv_delimiter(b';').with_csv_skip_rows(2);
/// let table = options.apply(engine.table("plans.csv"));
/// # Ok::<(), ringscan::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct ReadOptions {
    pub(super) format: Option<FileFormat>,
    pub(super) delimiter: Option<u8>,
    pub(super) skip_rows: usize,
    pub(super) has_no_header: bool,
    pub(super) encoding: Option<String>,
}

impl ReadOptions {
    /// Formats go by the files' names. A CSV is UTF-8 or marked UTF-16, starts with its header, and has any usual delimiter.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format of files whose names do not tell.
    pub fn with_format(self, format: FileFormat) -> Self {
        Self { format: Some(format), ..self }
    }

    /// What separates the fields of a CSV.
    pub fn with_csv_delimiter(self, delimiter: u8) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// Leaves out so many lines at the start of each CSV, such as a title.
    pub fn with_csv_skip_rows(self, skip_rows: usize) -> Self {
        Self { skip_rows, ..self }
    }

    /// Whether the first row of a CSV names its columns. If not, they are `column_1`, `column_2` and so on.
    pub fn with_csv_header(self, has_header: bool) -> Self {
        Self { has_no_header: !has_header, ..self }
    }

    /// The encoding of a CSV, such as `windows-1252`.
    pub fn with_csv_encoding(self, name: impl Into<String>) -> Self {
        Self { encoding: Some(name.into()), ..self }
    }

    /// The same table, to be read in this way.
    #[must_use]
    pub fn apply(self, table: Table) -> Table {
        table.with_read_options(self)
    }

    /// A delimiter as people type it.
    #[doc(hidden)]
    pub fn parse_delimiter(text: &str) -> Result<u8, String> {
        match text.as_bytes() {
            b"\\t" | b"tab" => Ok(b'\t'),
            [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
            _ => Err(format!("{text:?} is not a delimiter; expected one ASCII character, or tab")),
        }
    }
}

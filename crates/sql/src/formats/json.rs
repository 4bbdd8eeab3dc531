//! JSON lines. The whole file is read for its columns, since a later line may bring another, or a fraction among integers.

use std::fs::File;
use std::io::BufRead;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema;

use super::file::{Batches, Contents, Part};
use super::listing::extension;
use super::text::Storage;
use crate::scan_filter::Filter;

#[derive(Debug)]
pub(super) struct Json {
    storage: Storage,
    schema: SchemaRef,
    rows: u64,
    row_bytes: u64,
}

impl Json {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let storage = Storage { is_gzipped: extension(path) == "gz", encoding: None };
        let mut text = storage.text(File::open(path)?);
        ensure!(
            !text.fill_buf()?.trim_ascii_start().starts_with(b"["),
            "this is a JSON array, and one object a line is needed; `jq -c '.[]'` converts it"
        );
        let (schema, rows) = infer_json_schema(text, None).map_err(explain)?;
        let row_bytes = storage.text_bytes(path.metadata()?.len()) / rows.max(1) as u64;
        Ok(Self { storage, schema: schema.into(), rows: rows as u64, row_bytes })
    }
}

fn explain(error: ArrowError) -> anyhow::Error {
    match error {
        ArrowError::JsonError(cause) => anyhow!("it cannot be read as one JSON object a line, in UTF-8: {cause}"),
        ArrowError::IoError(_, cause) => cause.into(),
        other => other.into(),
    }
}

impl Contents for Json {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn parts(&self, _: &[Filter], _: &SchemaRef) -> Vec<Part> {
        vec![Part { number: 0, rows: self.rows }]
    }

    fn row_bytes(&self, _: &[usize]) -> u64 {
        self.row_bytes + 8 * self.schema.fields().len() as u64
    }

    fn read(&self, file: File, _: usize, columns: Vec<usize>, batch_rows: usize) -> Result<Batches> {
        // Floats are read as text, since a long integer among them must not be rounded without a word.
        let as_read = |at: usize| match self.schema.field(at) {
            field if field.data_type().is_floating() => field.clone().with_data_type(DataType::Utf8),
            field => field.clone(),
        };
        // A column that has both numbers and text is text.
        let reader = ReaderBuilder::new(Arc::new(Schema::new(Vec::from_iter(columns.into_iter().map(as_read)))))
            .with_coerce_primitive(true);
        Ok(Box::new(
            reader.with_batch_size(batch_rows).build(self.storage.text(file))?.map(|batch| batch.map_err(explain)),
        ))
    }
}

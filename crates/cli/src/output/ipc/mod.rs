//! Arrow output, as a stream or as a file.

mod dictionaries;

use std::io::Write;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions, StreamWriter};
use ringscan_sql::compact;

use self::dictionaries::Dictionaries;
use crate::arguments::{Compression, OutputArguments};

pub(super) fn write(
    out: &mut impl Write,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    arguments: &OutputArguments,
    is_file: bool,
) -> Result<()> {
    let options = IpcWriteOptions::default().try_with_compression(match arguments.compression {
        Some(Compression::Lz4) => Some(CompressionType::LZ4_FRAME),
        Some(Compression::Zstd) => Some(CompressionType::ZSTD),
        Some(Compression::None) | None => None,
    })?;
    let (rows, mut dictionaries) = (arguments.batch_rows.map(usize::from), Dictionaries::default());
    if is_file {
        let mut file =
            FileWriter::try_new_with_options(out, schema, options.with_dictionary_handling(DictionaryHandling::Delta))?;
        resize(batches, rows, |batch| {
            Ok(file.write(&map_columns(&batch, |at, column| dictionaries.unify(at, column))?)?)
        })?;
        Ok(file.finish()?)
    } else {
        let mut stream = StreamWriter::try_new_with_options(out, schema, options)?;
        resize(batches, rows, |batch| Ok(stream.write(&batch)?))?;
        Ok(stream.finish()?)
    }
}

/// Gives `write` batches of exactly `rows`, but for the last.
fn resize(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    rows: Option<usize>,
    mut write: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let (mut parts, mut gathered) = (Vec::<RecordBatch>::new(), 0);
    let mut flush = |parts: &mut Vec<RecordBatch>| match &std::mem::take(parts)[..] {
        [] => Ok(()),
        [only] => write(only.clone()),
        all => write(
            concat_batches(all[0].schema_ref(), all).context("the rows do not fit one batch; lower --batch-rows")?,
        ),
    };
    for batch in batches {
        let mut batch = batch?;
        while batch.num_rows() > 0 {
            let taken = rows.map_or(batch.num_rows(), |rows| batch.num_rows().min(rows - gathered));
            parts.push(map_columns(&batch.slice(0, taken), |_, column| Ok(compact(column)?))?);
            (batch, gathered) = (batch.slice(taken, batch.num_rows() - taken), gathered + taken);
            if rows.is_none_or(|rows| gathered == rows) {
                flush(&mut parts)?;
                gathered = 0;
            }
        }
    }
    flush(&mut parts)
}

fn map_columns(batch: &RecordBatch, mut map: impl FnMut(usize, &ArrayRef) -> Result<ArrayRef>) -> Result<RecordBatch> {
    let column =
        |(at, column)| map(at, column).with_context(|| format!("column {:?}", batch.schema_ref().field(at).name()));
    let columns = batch.columns().iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new_with_options(
        batch.schema(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )?)
}

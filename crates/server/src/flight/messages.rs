//! A result as Flight messages of a size that any client takes.
//!
//! Flight's encoder would cut a large batch too, but each part would carry all the bytes behind its views.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow_flight::FlightData;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use datafusion::error::{DataFusionError, Result};
use futures::{Stream, TryStreamExt, stream};
use ringscan_sql::{QueryStream, compact};

use super::types::Types;

/// Well under the 4 MiB that gRPC clients take by default.
const MESSAGE_BYTES: usize = 1 << 20;
/// What a message adds to each array: the padding of its buffers, and their places in the header.
const ARRAY_OVERHEAD_BYTES: usize = 256;

pub(super) fn encode(
    batches: QueryStream,
    schema: SchemaRef,
    types: Types,
) -> impl Stream<Item = Result<FlightData>> + Unpin {
    let sent = types.as_sent(Arc::clone(&schema));
    let encoder =
        FlightDataEncoderBuilder::new().with_schema(if types == Types::Own { schema } else { Arc::clone(&sent) });
    let pieces = batches.map_ok(move |batch| stream::iter(Pieces { uncut: vec![batch], sent: Arc::clone(&sent) }));
    let pieces = pieces.try_flatten().map_err(|error: DataFusionError| FlightError::ExternalError(error.into()));
    encoder.with_max_flight_data_size(usize::MAX).build(pieces).map_err(|error| match error {
        FlightError::ExternalError(cause) => cause.downcast().map_or_else(DataFusionError::External, |own| *own),
        other => DataFusionError::External(other.into()),
    })
}

/// A batch's pieces, made one at a time, since rows that share their values may be far larger once each has its own.
struct Pieces {
    /// The last goes first.
    uncut: Vec<RecordBatch>,
    sent: SchemaRef,
}

impl Pieces {
    /// Returns whether `batch` was too large. Rows may differ in size, so its parts may be cut again.
    fn cut(&mut self, batch: &RecordBatch, bytes: usize) -> bool {
        let rows = batch.num_rows();
        if bytes <= 2 * MESSAGE_BYTES || rows <= 1 {
            return false;
        }
        let step = rows.div_ceil(bytes / MESSAGE_BYTES);
        self.uncut.extend((0..rows).step_by(step).rev().map(|start| batch.slice(start, step.min(rows - start))));
        true
    }
}

impl Iterator for Pieces {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let batch = self.uncut.pop()?;
            if self.cut(&batch, batch.columns().iter().map(shared_text_bytes).sum()) {
                continue;
            }
            let piece = match with_types(&batch, &self.sent) {
                Ok(piece) => piece,
                Err(error) => return Some(Err(error.into())),
            };
            if !self.cut(&piece, piece.columns().iter().map(|column| bytes(&column.to_data())).sum()) {
                return Some(Ok(piece));
            }
        }
    }
}

/// The bytes of a column's text, if its rows can share them.
fn shared_text_bytes(column: &ArrayRef) -> usize {
    let Some(dictionary) = column.as_any_dictionary_opt().filter(|dictionary| !dictionary.values().is_empty()) else {
        return column.as_string_view_opt().map_or(0, |views| views.total_buffer_bytes_used());
    };
    let (values, keys) = (dictionary.values(), dictionary.normalized_keys().into_iter());
    match values.data_type() {
        DataType::Utf8 => keys.map(|key| values.as_string::<i32>().value(key).len()).sum(),
        DataType::LargeUtf8 => keys.map(|key| values.as_string::<i64>().value(key).len()).sum(),
        DataType::Utf8View => keys.map(|key| values.as_string_view().value(key).len()).sum(),
        _ => 0,
    }
}

/// Unions cannot be cast, and are left to the encoder.
fn with_types(batch: &RecordBatch, sent: &Schema) -> Result<RecordBatch, ArrowError> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (column, field) in batch.columns().iter().zip(sent.fields()) {
        let column = compact(&cast(column, field.data_type()).unwrap_or_else(|_| Arc::clone(column)))?;
        fields.push(field.as_ref().clone().with_data_type(column.data_type().clone()).with_nullable(true));
        columns.push(column);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
}

fn bytes(data: &ArrayData) -> usize {
    // A message has a bitmap of nulls even for an array that has none.
    let added = ARRAY_OVERHEAD_BYTES + data.len() / 8;
    if data.child_data().is_empty() && !matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView) {
        return added + data.get_slice_memory_size().unwrap_or_default();
    }
    added + data.buffers().iter().map(|buffer| buffer.len()).chain(data.child_data().iter().map(bytes)).sum::<usize>()
}

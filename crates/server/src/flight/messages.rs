//! A result as Flight messages of a size that any client takes.
//!
//! Flight's encoder would cut a large batch too, but each part would carry all the bytes behind its views.

use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow_flight::encode::{FlightDataEncoder, FlightDataEncoderBuilder};
use arrow_flight::error::FlightError;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt, stream};
use ringscan_sql::compact;

use super::status::status;

/// Well under the 4 MiB that gRPC clients take by default.
const MESSAGE_BYTES: usize = 1 << 20;

/// Flight sends dictionaries as their values, and large lists as lists.
pub(super) fn as_sent(schema: SchemaRef) -> SchemaRef {
    let encoder = FlightDataEncoderBuilder::new().with_schema(Arc::clone(&schema)).build(stream::empty());
    encoder.known_schema().unwrap_or(schema)
}

pub(super) fn encode(batches: SendableRecordBatchStream) -> FlightDataEncoder {
    let encoder = FlightDataEncoderBuilder::new().with_schema(batches.schema()).with_max_flight_data_size(usize::MAX);
    let sent = as_sent(batches.schema());
    let pieces = batches.map(move |batch| {
        let mut pieces = Vec::new();
        cut(&with_types(&batch?, &sent)?, &mut pieces)?;
        Ok(stream::iter(pieces).map(Ok))
    });
    encoder.build(pieces.map_err(|error| FlightError::from(status(error))).try_flatten())
}

/// Unions cannot be cast, and are left to the encoder.
fn with_types(batch: &RecordBatch, sent: &Schema) -> Result<RecordBatch, ArrowError> {
    let (fields, columns): (Vec<_>, _) = (batch.columns().iter().zip(sent.fields()))
        .map(|(column, field)| {
            let column = cast(column, field.data_type()).unwrap_or_else(|_| Arc::clone(column));
            (field.as_ref().clone().with_data_type(column.data_type().clone()).with_nullable(true), column)
        })
        .unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
}

/// Rows may differ in size, so a part that is still too large is cut again.
fn cut(batch: &RecordBatch, pieces: &mut Vec<RecordBatch>) -> Result<(), ArrowError> {
    let (columns, rows) = (batch.columns().iter().map(compact).collect::<Result<Vec<_>, _>>()?, batch.num_rows());
    let bytes: usize = columns.iter().map(|column| bytes(&column.to_data())).sum();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(batch.schema(), columns, &options)?;
    if bytes <= 2 * MESSAGE_BYTES || rows <= 1 {
        pieces.push(batch);
        return Ok(());
    }
    let step = rows.div_ceil(bytes / MESSAGE_BYTES);
    (0..rows).step_by(step).try_for_each(|start| cut(&batch.slice(start, step.min(rows - start)), pieces))
}

fn bytes(data: &ArrayData) -> usize {
    if data.child_data().is_empty() && !matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView) {
        return data.get_slice_memory_size().unwrap_or_default();
    }
    data.buffers().iter().map(|buffer| buffer.len()).chain(data.child_data().iter().map(bytes)).sum()
}

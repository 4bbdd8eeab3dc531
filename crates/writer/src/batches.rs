//! Gathers the batches that come into those that are written.

use anyhow::{Context, Result};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType::{BinaryView, Utf8View};

use crate::arrays::{compact, map_columns};

#[derive(Default)]
pub(crate) struct Gathered {
    parts: Vec<RecordBatch>,
    pub(crate) rows: usize,
    /// About how much memory they take.
    pub(crate) bytes: usize,
}

impl Gathered {
    pub(crate) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        /// What an array's own structures take, which counts where rows come a few at a time.
        const ARRAY_BYTES: usize = 256;
        let batch = map_columns(batch, |_, column| Ok(compact(column)?))?;
        for column in batch.columns() {
            self.bytes += ARRAY_BYTES + own_bytes(column);
        }
        self.rows += batch.num_rows();
        self.parts.push(batch);
        Ok(())
    }

    /// All the rows so far, as one batch.
    pub(crate) fn take(&mut self) -> Result<Option<RecordBatch>> {
        match &std::mem::take(self).parts[..] {
            [] => Ok(None),
            [only] => Ok(Some(only.clone())),
            all => concat_batches(all[0].schema_ref(), all)
                .map(Some)
                .context("the rows do not fit one batch; lower --batch-rows"),
        }
    }
}

/// Without a large dictionary's values, which many batches share.
fn own_bytes(column: &dyn Array) -> usize {
    match column.as_any_dictionary_opt() {
        Some(dictionary) if dictionary.values().len() > column.len() => own_bytes(dictionary.keys()),
        // These have been compacted, and the size of a slice leaves out what views point to.
        _ if column.data_type().is_nested() || matches!(column.data_type(), Utf8View | BinaryView) => {
            column.get_buffer_memory_size()
        }
        _ => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()),
    }
}

//! Rows of a morsel that lie in one array of each column, as the kernels see them: in the table's types, and unpacked only
//! as far as they are asked for.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::ByteViewType;
use arrow_array::{Array, ArrayRef, GenericByteViewArray, Int32Array};
use arrow_schema::{DataType, SchemaRef};
use ringscan_kernels::{Column, Columns, Filter, Rows, Step, Values, append_set_rows};

use crate::format::ipc::FileColumns;
use crate::memory::exact_slice;
use crate::types::ColumnSource;
use crate::{Error, ErrorKind, Result};

/// This bounds the time until a batch of the few rows that pass is given out, and keeps their positions within 32 bits.
pub(super) const STRETCH_ROWS_MAX: usize = 1 << 20;

pub(super) struct Stretch {
    file: Arc<FileColumns>,
    /// That of all the scan's columns.
    schema: SchemaRef,
    /// One for each field that is loaded from the file.
    stored: Vec<Column>,
    /// The rows that have not been in a step yet.
    unseen: Range<usize>,
    /// The rows that have passed the filter, and are not in a batch yet.
    picked: Vec<u32>,
}

impl Stretch {
    pub(super) fn new(file: &Arc<FileColumns>, schema: &SchemaRef, stored: Vec<Column>, rows: usize) -> Self {
        Self { file: Arc::clone(file), schema: Arc::clone(schema), stored, unseen: 0..rows, picked: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unseen.is_empty() && self.picked.is_empty()
    }

    pub(super) fn next_step(&mut self, rows_max: usize) -> Range<usize> {
        let step = self.unseen.start..self.unseen.end.min(self.unseen.start + rows_max);
        self.unseen.start = step.end;
        step
    }

    /// Filters one more step. Once there are rows for a batch, or no more will come, returns their number and the first
    /// `columns` of them.
    pub(super) fn sieve(
        &mut self,
        filter: &mut Filter,
        (step_rows, batch_rows): (usize, usize),
        columns: usize,
    ) -> Result<Option<(usize, Vec<ArrayRef>)>> {
        if self.picked.len() < batch_rows && !self.unseen.is_empty() {
            let step = self.next_step(step_rows);
            let passes = filter.evaluate(&mut Step::new(self, Rows::Range(step.clone())));
            let passes = passes.map_err(|error| Error::from_kernels(error, &self.schema))?;
            if self.picked.is_empty() && !passes.has_false() {
                return Ok(Some((step.len(), self.arrays(columns, &Rows::Range(step))?)));
            }
            append_set_rows(&passes, step.start as u32, &mut self.picked);
        }
        if self.picked.is_empty() || (self.picked.len() < batch_rows && !self.unseen.is_empty()) {
            return Ok(None);
        }
        let len = self.picked.len().min(batch_rows);
        let arrays = self.arrays(columns, &Rows::Picked { first: 0, distances: &self.picked[..len] })?;
        self.picked.drain(..len);
        Ok(Some((len, arrays)))
    }

    fn arrays(&self, columns: usize, rows: &Rows<'_>) -> Result<Vec<ArrayRef>> {
        (0..columns).map(|column| self.converted(column, rows, true)).collect()
    }

    /// Some rows of one of the scan's columns. `is_given_out` tells whether they go into a batch.
    fn converted(&self, column: usize, rows: &Rows<'_>, is_given_out: bool) -> Result<ArrayRef> {
        let (source, field) = (&self.file.sources[column], self.schema.field(column));
        let convert = || {
            let Some(stored) = source.stored().map(|at| &self.stored[at]) else {
                return source.array(&[], field, rows.len());
            };
            let mut array = stored.array(rows).map_err(|error| Error::from_kernels(error, &self.schema))?;
            match rows {
                Rows::Range(_) if is_given_out && !stored.is_packed() => array = exact_slice(&array, 0, rows.len()),
                Rows::Picked { .. } if is_given_out => array = without_spare_text(array),
                _ => {}
            }
            ColumnSource::Stored(0).array(&[array], field, rows.len())
        };
        guard_conversion(convert).map_err(|error| error.in_column(field.name()).in_file(&self.file.open.path))
    }

    /// A column as its file has it, if that is in the table's type.
    fn unconverted(&self, column: usize) -> Option<&Column> {
        let stored = &self.stored[self.file.sources[column].stored()?];
        (stored.data_type() == self.schema.field(column).data_type()).then_some(stored)
    }
}

/// Views that were picked still have all their chunk's text behind them, which a caller who keeps a few rows would keep too.
fn without_spare_text(array: ArrayRef) -> ArrayRef {
    fn compacted<T: ByteViewType>(views: &GenericByteViewArray<T>) -> ArrayRef {
        let held_bytes: usize = views.data_buffers().iter().map(|buffer| buffer.len()).sum();
        Arc::new(if views.total_buffer_bytes_used() < held_bytes / 2 { views.gc() } else { views.clone() })
    }
    match array.data_type() {
        DataType::Utf8View => compacted(array.as_string_view()),
        DataType::BinaryView => compacted(array.as_binary_view()),
        _ => array,
    }
}

/// arrow's kernels panic on some types and sizes, and conversions run on the caller's thread.
pub(super) fn guard_conversion(convert: impl FnOnce() -> Result<ArrayRef>) -> Result<ArrayRef> {
    catch_unwind(AssertUnwindSafe(convert))
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Schema, "arrow cannot convert it to the table's type")))
}

impl Columns for Stretch {
    fn array(&self, column: usize, rows: &Rows<'_>) -> ringscan_kernels::Result<ArrayRef> {
        self.converted(column, rows, false).map_err(|error| ringscan_kernels::Error::Caller(error.into()))
    }

    fn values(&self, column: usize, rows: &Rows<'_>) -> ringscan_kernels::Result<Values> {
        let field = self.schema.field(column);
        // Whatever is wrong with the rows is met again below, where its error is worded.
        if let Some(stored) = self.unconverted(column)
            && let Ok(values) = stored.values(rows)
            && (field.is_nullable() || !values.has_nulls())
        {
            return Ok(values);
        }
        Values::of(self.array(column, rows)?)
    }

    fn narrow(&self, column: usize, rows: &Rows<'_>) -> Option<Int32Array> {
        let narrow = self.unconverted(column)?.narrow(rows)?;
        (self.schema.field(column).is_nullable() || narrow.null_count() == 0).then_some(narrow)
    }
}

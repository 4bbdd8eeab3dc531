//! A morsel in a consumer's hands, cut into record batches or into steps for the kernels.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use ringscan_kernels::{Column, Filter, STEP_ROWS};

use super::morsel::Morsel;
use super::request::Request;
use super::sorted::Turn;
use super::stretch::{STRETCH_ROWS_MAX, Stretch, guard_conversion};
use crate::chunk::Chunks;
use crate::format::ipc::Span;
use crate::memory::{Lent, Unpacker};
use crate::runtime::Counter;
use crate::zones::RowAddress;
use crate::{Error, Result};

pub(super) struct Delivery {
    span: Span,
    turn: Turn,
    /// One for each chunk.
    columns: Vec<Rows>,
    /// The rows of the span that are not in a batch or a stretch yet.
    rows_left: Range<u64>,
    /// The rows that the kernels are going through.
    stretch: Option<Stretch>,
}

/// What is left of one chunk's rows.
enum Rows {
    Plain(Lent),
    Packed(Unpacker),
}

impl Rows {
    /// How many rows [`take`](Self::take) can give as one array.
    fn contiguous(&mut self) -> usize {
        match self {
            Self::Plain(lent) => lent.contiguous_rows(),
            Self::Packed(unpacker) => unpacker.contiguous_rows(),
        }
    }

    fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Plain(lent) => Ok(lent.take(rows)),
            Self::Packed(unpacker) => unpacker.take(rows),
        }
    }

    fn take_as_stored(&mut self, rows: usize) -> Column {
        match self {
            Self::Plain(lent) => Column::plain(lent.take(rows)),
            Self::Packed(unpacker) => unpacker.take_packed(rows),
        }
    }
}

impl Delivery {
    /// Moves the chunks into the callers' share of the pool, or copies the morsel's rows if that share is used up.
    pub(super) fn new(request: &Request, morsel: &Morsel, chunks: &Chunks) -> Result<Self> {
        let (span, held) = (&morsel.span, &request.scanner.store.memory().held);
        let rows = span.rows.start..span.rows.start + span.len();
        debug_assert_eq!(chunks.len(), span.column_count());
        let mut columns = Vec::with_capacity(chunks.len());
        for chunk in chunks {
            let is_covered = chunk.first_row <= rows.start && rows.end <= chunk.first_row + chunk.rows;
            debug_assert!(is_covered || rows.is_empty(), "a chunk lacks some of its morsel's rows");
            let (skip, len) = ((rows.start - chunk.first_row) as usize, span.len() as usize);
            let (column, copied_bytes) = match chunk.packed() {
                None => {
                    let (lent, copied_bytes) = Lent::new(chunk, held, skip, len);
                    (Rows::Plain(lent), copied_bytes)
                }
                Some(packed) => {
                    request.account().add(Counter::PackedBytes, chunk.bytes_of(span.len()));
                    request.account().add(Counter::UnpackedBytes, chunk.arrow_bytes_of(span.len()));
                    let (unpacker, copied_bytes) = Unpacker::new(chunk, packed, held, skip..skip + len)?;
                    (Rows::Packed(unpacker), copied_bytes)
                }
            };
            request.account().add(Counter::CopiedBytes, copied_bytes as u64);
            columns.push(column);
        }
        Ok(Self {
            span: span.clone(),
            turn: (morsel.number, span.addresses().start),
            columns,
            rows_left: rows,
            stretch: None,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows_left.is_empty() && self.stretch.as_ref().is_none_or(Stretch::is_empty)
    }

    /// Moves past the next rows that lie in one array of each column, and returns them. The caller takes the arrays.
    fn advance(&mut self, rows_max: usize) -> Result<Range<u64>> {
        let rows_max = (self.rows_left.end - self.rows_left.start).min(rows_max as u64) as usize;
        let len = self.columns.iter_mut().map(Rows::contiguous).fold(rows_max, usize::min);
        if len == 0 {
            return Err(Error::broken("a chunk has fewer rows than its morsel"));
        }
        let rows = self.rows_left.start..self.rows_left.start + len as u64;
        self.rows_left.start = rows.end;
        Ok(rows)
    }

    /// A batch of all the next rows, and where it is in its file. Call this and the following only while it is not empty.
    pub(super) fn next_batch(&mut self, request: &Request) -> Result<(RecordBatch, Range<RowAddress>)> {
        let rows = self.advance(request.options.batch_rows_max)?;
        let (file, len) = (&self.span.file, (rows.end - rows.start) as usize);
        let stored = self.columns.iter_mut().map(|column| column.take(len)).collect::<Result<Vec<_>>>();
        let stored = stored.map_err(|error| error.in_file(&file.open.path))?;
        let mut columns = Vec::with_capacity(file.sources.len());
        for (source, field) in file.sources.iter().zip(request.output.fields()) {
            let array = guard_conversion(|| source.array(&stored, field, len));
            columns.push(array.map_err(|error| error.in_column(field.name()).in_file(&file.open.path))?);
        }
        Ok((self.finish_batch(request, columns, len)?, self.span.addresses_of(rows)))
    }

    /// Filters a step of rows, and returns a batch if that has made one.
    pub(super) fn sieve(&mut self, request: &Request, filter: &mut Filter) -> Result<Option<RecordBatch>> {
        let rows_max = (step_rows(request), request.options.batch_rows_max);
        let passed = self.stretch(request)?.sieve(filter, rows_max, request.output.fields().len())?;
        passed.map(|(len, columns)| self.finish_batch(request, columns, len)).transpose()
    }

    /// The next rows, unfiltered, and the columns that they are in.
    pub(super) fn next_step(&mut self, request: &Request) -> Result<(&Stretch, Range<usize>)> {
        let stretch = self.stretch(request)?;
        let rows = stretch.next_step(step_rows(request));
        Ok((stretch, rows))
    }

    /// A stretch that is not empty.
    fn stretch(&mut self, request: &Request) -> Result<&mut Stretch> {
        let stretch = match self.stretch.take().filter(|stretch| !stretch.is_empty()) {
            Some(stretch) => stretch,
            None => {
                let len = self.advance(STRETCH_ROWS_MAX).map(|rows| (rows.end - rows.start) as usize)?;
                let stored = self.columns.iter_mut().map(|column| column.take_as_stored(len)).collect();
                Stretch::new(&self.span.file, &request.projection.schema, stored, len)
            }
        };
        Ok(self.stretch.insert(stretch))
    }

    fn finish_batch(&self, request: &Request, columns: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&request.output), columns, &options)
            .map_err(Error::internal)?;
        if let Some(sort_check) = &request.sort_check {
            sort_check.check(self.turn, &batch).map_err(|error| error.in_file(&self.span.file.open.path))?;
        }
        Ok(batch)
    }
}

/// Columns that a file lacks are made for each step, so the limit on a batch holds for a step too.
fn step_rows(request: &Request) -> usize {
    STEP_ROWS.min(request.options.batch_rows_max)
}

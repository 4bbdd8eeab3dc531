//! Filter first: read the filter's columns, and the others only if some row passes.
//!
//! That costs a second round of reads and a second evaluation, which is wasted while most spans have rows that pass.
//! The scan then reads all columns at once, and tests only a sample of each span: its first rows. A sample in which
//! nothing passes leads to a full test, and full tests that find rows after all get rarer each time.
//!
//! If one term of the filter was enough to rule out the last span, its columns are read before the other terms'.

use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray};
use arrow_schema::SchemaRef;
use ringscan_buffer_pool::sync::Mutex;

use super::scan_filter::ScanFilter;
use crate::chunk::Chunk;
use crate::format::ipc::Span;

/// The filter's columns stop being read first after this many spans in a row with rows that pass.
const WASTED_TESTS_MAX: u32 = 2;
const IGNORED_SAMPLES_MAX: u32 = 64;
/// A sample is this part of a span.
const SAMPLE_PARTS: usize = 128;
/// A test goes through a span in steps of this many rows, and stops at the first row that passes.
const TEST_ROWS: usize = 32 << 10;
/// The term that is the whole filter.
const WHOLE: usize = 0;

/// The chunks of a span that have been loaded so far.
type Loaded<'a> = &'a [Option<Arc<Chunk>>];

pub(super) struct FilterFirst {
    filter: Arc<dyn ScanFilter>,
    schema: SchemaRef,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// Full tests in a row that found rows.
    wasted_tests: u32,
    /// How many more samples with no passing row are ignored before one leads to a full test.
    samples_to_ignore: u32,
    /// The term that last ruled a span out by itself.
    most_selective: Option<usize>,
}

/// A term to test before the rest of a span is read, and the span's columns that it needs.
pub(super) struct Probe {
    pub(super) term: usize,
    pub(super) columns: Vec<usize>,
}

impl FilterFirst {
    pub(super) fn new(filter: Arc<dyn ScanFilter>, schema: SchemaRef) -> Self {
        Self { filter, schema, history: Mutex::default() }
    }

    /// The probes to make, in turn. There are none while they do not pay.
    pub(super) fn probes(&self, span: &Span) -> Vec<Probe> {
        let History { wasted_tests, most_selective, .. } = *self.history.lock();
        if wasted_tests >= WASTED_TESTS_MAX {
            return Vec::new();
        }
        most_selective.into_iter().chain([WHOLE]).filter_map(|term| self.probe(term, span)).collect()
    }

    /// `None` unless reading only the term's columns would save a quarter of the span.
    fn probe(&self, term: usize, span: &Span) -> Option<Probe> {
        // A run is read in one piece, and a long compressed batch has to be decompressed to get past it.
        let batch = span.batch()?;
        if !self.filter.filters_first() || span.is_sequential() {
            return None;
        }
        let columns: Vec<_> = span.file.stored(&self.filter.terms()[term]).collect();
        let term_bytes: u128 = columns.iter().map(|&at| u128::from(batch.columns[at].bytes)).sum();
        let all_bytes: u128 = batch.columns.iter().map(|column| u128::from(column.bytes)).sum();
        (term_bytes * 4 < all_bytes * 3).then_some(Probe { term, columns })
    }

    /// Whether a span that has been read whole may have a row that passes. This is how a scan that has stopped probing
    /// notices that probes would pay again.
    pub(super) fn test_sample(&self, span: &Span, chunks: Loaded<'_>) -> bool {
        let could_probe = (0..self.filter.terms().len()).any(|term| self.probe(term, span).is_some());
        if !could_probe || self.any_passes(WHOLE, span, chunks, 0, sample_rows(span)) {
            return true;
        }
        {
            let mut history = self.history.lock();
            if history.samples_to_ignore > 0 {
                history.samples_to_ignore -= 1;
                return true;
            }
        }
        let passes = self.test(WHOLE, span, chunks);
        let mut history = self.history.lock();
        history.samples_to_ignore =
            if passes { 2_u32.saturating_pow(history.wasted_tests).min(IGNORED_SAMPLES_MAX) } else { 0 };
        passes
    }

    /// Whether the span may have a row that passes a term, whose columns are among `chunks`.
    pub(super) fn test(&self, term: usize, span: &Span, chunks: Loaded<'_>) -> bool {
        if self.any_row_passes(term, span, chunks) {
            let mut history = self.history.lock();
            if term == WHOLE {
                history.wasted_tests = history.wasted_tests.saturating_add(1);
            } else {
                history.most_selective = None;
            }
            return true;
        }
        let most_selective = if term == WHOLE {
            (1..self.filter.terms().len()).find(|&part| !self.any_row_passes(part, span, chunks))
        } else {
            Some(term)
        };
        let mut history = self.history.lock();
        history.wasted_tests = 0;
        history.most_selective = most_selective;
        false
    }

    /// The sample is tried alone first, since it settles the matter for a filter that many rows pass.
    fn any_row_passes(&self, term: usize, span: &Span, chunks: Loaded<'_>) -> bool {
        let (rows, sample) = (span.len() as usize, sample_rows(span));
        self.any_passes(term, span, chunks, 0, sample)
            || (sample..rows)
                .step_by(TEST_ROWS)
                .any(|start| self.any_passes(term, span, chunks, start, TEST_ROWS.min(rows - start)))
    }

    /// Whether any of `len` rows of the span may pass a term.
    fn any_passes(&self, term: usize, span: &Span, chunks: Loaded<'_>, start: usize, len: usize) -> bool {
        match self.arrays(term, span, chunks, start, len) {
            Some(arrays) => self.filter.any_passes(term, arrays, len),
            None => true,
        }
    }

    /// A term's columns, in the table's types. `None` if a value does not fit its type, which the scan goes on to report.
    fn arrays(&self, term: usize, span: &Span, chunks: Loaded<'_>, start: usize, len: usize) -> Option<Vec<ArrayRef>> {
        let columns = &self.filter.terms()[term];
        let mut stored = vec![Arc::new(NullArray::new(len)) as ArrayRef; chunks.len()];
        for at in span.file.stored(columns) {
            let chunk = chunks[at].as_ref()?;
            let first = (span.rows.start - chunk.first_row) as usize + start;
            stored[at] = chunk.array(first..first + len).ok()?;
        }
        columns.iter().map(|&at| span.file.sources[at].array(&stored, self.schema.field(at), len).ok()).collect()
    }
}

fn sample_rows(span: &Span) -> usize {
    (span.len() as usize).div_ceil(SAMPLE_PARTS).min(TEST_ROWS)
}

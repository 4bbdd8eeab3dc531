//! A morsel: a span, and a scan's books for it. It is the unit of admission, of skipping and of parallelism.

use std::ops::Range;
use std::sync::Arc;

use ringscan_ipc_reader::{BatchHeader, Run};

use super::by_units;
use super::slots::Work;
use crate::chunk::Chunks;
use crate::format::ipc::{Batch, Coverage, FileColumns, Span, Target};
use crate::store::TooLarge;

/// A morsel that is too large is cut into at most this many, which are cut again if need be. That keeps lists short.
const SPLIT_PARTS_MAX: u64 = 256;

/// The sizes that morsels are cut to.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) chunk_bytes: u64,
    pub(super) morsel_bytes_max: u64,
    /// Whether chunks are cached. If not, reading more of a window than the scan wants would serve nobody.
    pub(super) caching: bool,
}

#[derive(Clone)]
pub(super) struct Morsel {
    pub(super) span: Span,
    /// An estimate of the memory that its chunks take.
    pub(super) memory_bytes: u64,
    /// The part of that which is in its own rows. A narrow column's window serves several morsels, and is read once.
    pub(super) own_bytes: u64,
    /// The dictionaries that its load brings in besides, which count as read-ahead and need no permit.
    pub(super) dictionary_bytes: u64,
    /// Its place in the scan's plan. The parts of a morsel that is split keep it.
    pub(super) number: usize,
    /// Some column that the scan's filter could prune by has no zone for these rows.
    pub(super) has_unknown_zones: bool,
}

impl Morsel {
    pub(super) fn new(span: Span, memory_bytes: u64, own_bytes: u64) -> Self {
        Self { span, memory_bytes, own_bytes, dictionary_bytes: 0, number: 0, has_unknown_zones: false }
    }

    /// Some rows of the run that is at `segment` in the file.
    pub(super) fn of_run(file: &Arc<FileColumns>, segment: usize, run: &Run, rows: Range<u64>, sizes: Sizes) -> Self {
        if let Some(morsel) = by_units::of_run(file, segment, &rows, sizes) {
            return morsel;
        }
        let frame_bytes = run.bytes().end - run.bytes().start + 8192;
        let bytes = frame_bytes + (run.batch_count() * file.paths.len() * 256) as u64;
        let (file, target) = (Arc::clone(file), Target::Run(segment));
        let span = Span { file, target, rows, reads_whole_windows: true, coverage: Coverage::None };
        Self::new(span, bytes, bytes)
    }

    /// Cuts some rows of one batch into morsels. They read whole windows if one of each column fits a morsel.
    pub(super) fn cut_batch(
        file: &Arc<FileColumns>,
        number: u32,
        header: Arc<BatchHeader>,
        rows: Range<u64>,
        sizes: Sizes,
    ) -> Vec<Self> {
        let batch = Arc::new(Batch::new(file, number, header, sizes.chunk_bytes, sizes.morsel_bytes_max));
        if let Some(morsels) = by_units::cut_batch(file, &batch, &rows, sizes) {
            return morsels;
        }
        let reads_whole_windows = sizes.caching && batch.bytes_of_windows() <= sizes.morsel_bytes_max;
        let mut step = batch.shortest_window_rows();
        // Each column takes some whole pages however few rows are read, so halving stops where it gains little.
        let bytes_max = sizes.morsel_bytes_max.max(batch.bytes_of_rows(1).saturating_mul(2));
        while !reads_whole_windows && step > 1 && batch.bytes_of_rows(step) > bytes_max {
            step /= 2;
        }
        let own_bytes = batch.bytes_of_rows(step);
        let memory_bytes = if reads_whole_windows { batch.bytes_of_windows() } else { own_bytes };
        let morsel_at = |start: u64| {
            let (target, rows) = (Target::Batch(Arc::clone(&batch)), rows.start.max(start)..rows.end.min(start + step));
            let span = Span { file: Arc::clone(file), target, rows, reads_whole_windows, coverage: Coverage::None };
            Self::new(span, memory_bytes, own_bytes)
        };
        (rows.start / step * step..rows.end).step_by(step as usize).map(morsel_at).collect()
    }

    /// Smaller morsels that cover the same rows.
    pub(super) fn split(&self, how: TooLarge, sizes: Sizes) -> Vec<Self> {
        let mut parts = match how {
            TooLarge::Rows(rows_max) => self.split_rows(rows_max),
            TooLarge::Run(headers) => self.split_run(headers, sizes),
        };
        for part in &mut parts {
            part.number = self.number;
            part.has_unknown_zones = self.has_unknown_zones;
        }
        parts
    }

    fn split_rows(&self, rows_max: u64) -> Vec<Self> {
        let span = &self.span;
        let step = rows_max.max(span.len().div_ceil(SPLIT_PARTS_MAX)).max(1);
        let bytes = span.batch().map_or(self.own_bytes, |batch| batch.bytes_of_rows(step));
        // A span that the copy wholly covers is known to fit, so it is too large only if the copy has failed.
        let coverage = if span.coverage == Coverage::All { Coverage::None } else { span.coverage };
        let part_at = |start: u64| {
            let rows = start..span.rows.end.min(start + step);
            Self::new(Span { rows, reads_whole_windows: false, coverage, ..span.clone() }, bytes, bytes)
        };
        span.rows.clone().step_by(step as usize).map(part_at).collect()
    }

    fn split_run(&self, headers: Vec<BatchHeader>, sizes: Sizes) -> Vec<Self> {
        let (span, mut parts, mut first_row) = (&self.span, Vec::new(), 0);
        for (number, header) in (span.batch_number()..).zip(headers) {
            let rows =
                span.rows.start.saturating_sub(first_row)..span.rows.end.saturating_sub(first_row).min(header.rows());
            first_row += header.rows();
            if !rows.is_empty() {
                parts.extend(Self::cut_batch(&span.file, number, Arc::new(header), rows, sizes));
            }
        }
        parts
    }

    /// The same morsel, with the true sizes of its chunks in place of the estimates.
    pub(super) fn loaded_as(&self, chunks: &Chunks) -> Self {
        Self {
            memory_bytes: chunks.iter().map(|chunk| chunk.bytes as u64).sum(),
            own_bytes: chunks.iter().map(|chunk| chunk.bytes_of(self.span.len())).sum(),
            has_unknown_zones: false,
            ..self.clone()
        }
    }
}

impl Work for Morsel {
    fn read_ahead_bytes(&self) -> u64 {
        self.own_bytes.saturating_add(self.dictionary_bytes).max(1)
    }

    fn lane(&self) -> Option<usize> {
        let compressed = self.span.compressed()?;
        self.span.is_sequential().then(|| Arc::as_ptr(compressed).addr())
    }
}

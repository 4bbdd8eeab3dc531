//! A span: some columns of one file, over a range of rows in one batch or run. It is what the store is asked for.

use std::ops::Range;
use std::sync::Arc;

use ringscan_ipc_reader::{BatchHeader, Column, Run, Segment};

use super::compressed::CompressedBatchReader;
use super::metadata::FileMetadata;
use crate::chunk::{Key, Part};
use crate::format::packed::{PackedCopy, Unit};
use crate::io::OpenFile;
use crate::types::ColumnSource;
use crate::zones::RowAddress;

/// The frames of a chunk are up to this much longer than its bytes.
pub(crate) const PADDING_BYTES: u64 = 8 << 10;

/// The columns of one file that one scan reads.
pub(crate) struct FileColumns {
    pub(crate) open: Arc<OpenFile>,
    pub(crate) metadata: Arc<FileMetadata>,
    /// The distinct fields to load, as paths in the file's own schema. A span has a chunk for each.
    pub(crate) paths: Vec<Vec<usize>>,
    /// Where each of the scan's columns comes from.
    pub(crate) sources: Vec<ColumnSource>,
    /// Whether the scan takes packed chunks.
    pub(crate) may_pack: bool,
    /// Set if the scan may read the file's packed copy.
    pub(crate) copy: Option<Arc<PackedCopy>>,
}

impl FileColumns {
    pub(crate) fn column(&self, at: usize) -> Column<'_> {
        self.metadata.ipc.schema().column(&self.paths[at]).expect("paths are made from the file's own schema")
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        (0..self.paths.len()).map(|at| self.column(at))
    }

    /// The units of the packed copy that have one column over some rows, which count from the start of a batch. `None`
    /// unless the copy has them all.
    pub(crate) fn units(&self, at: usize, batch: u32, rows: Range<u64>) -> Option<impl Iterator<Item = Unit> + Clone> {
        let directory = self.copy.as_ref()?.directory();
        let first_row = directory.batch_rows(batch)?.start;
        directory.units(self.column(at).id(), first_row + rows.start..first_row + rows.end)
    }

    /// Of some of the scan's columns, those that this file stores, as indexes into its paths.
    pub(crate) fn stored(&self, scan_columns: &[usize]) -> impl Iterator<Item = usize> {
        scan_columns.iter().filter_map(|&column| self.sources[column].stored())
    }
}

/// One batch, as one scan reads it.
pub(crate) struct Batch {
    pub(crate) number: u32,
    pub(crate) header: Arc<BatchHeader>,
    pub(crate) columns: Vec<ColumnSize>,
    /// Set if the batch is compressed and the scan reads some of its columns.
    pub(crate) compressed: Option<Arc<CompressedBatchReader>>,
}

#[derive(Clone, Copy)]
pub(crate) struct ColumnSize {
    /// A power of two, so that the windows of all columns nest.
    pub(crate) window_rows: u64,
    /// Over the whole batch, decoded.
    pub(crate) bytes: u64,
}

impl Batch {
    pub(crate) fn new(
        file: &FileColumns,
        number: u32,
        header: Arc<BatchHeader>,
        chunk_bytes: u64,
        morsel_bytes_max: u64,
    ) -> Self {
        let size = |column: Column<'_>| ColumnSize {
            window_rows: column.window_rows(&header, chunk_bytes),
            bytes: column.bytes(&header),
        };
        let columns: Vec<_> = file.columns().map(size).collect();
        let mut compressed = None;
        if header.is_compressed() && !columns.is_empty() {
            let input_bytes = (morsel_bytes_max / (16 * columns.len() as u64)).min(chunk_bytes / 2).max(4096);
            compressed = Some(CompressedBatchReader::new(input_bytes));
        }
        Self { number, header, columns, compressed }
    }

    /// The rows of the shortest window. So many aligned rows lie within one window of every column.
    pub(crate) fn shortest_window_rows(&self) -> u64 {
        self.columns.iter().map(|column| column.window_rows).min().unwrap_or(self.header.rows().next_power_of_two())
    }

    /// About how much memory one window of each column takes.
    pub(crate) fn bytes_of_windows(&self) -> u64 {
        self.columns.iter().map(|column| self.bytes_of(column, column.window_rows)).fold(0, u64::saturating_add)
    }

    /// About how much memory `rows` of each column take.
    pub(crate) fn bytes_of_rows(&self, rows: u64) -> u64 {
        self.columns.iter().map(|column| self.bytes_of(column, rows)).fold(0, u64::saturating_add)
    }

    /// About how much memory `rows` of one column take.
    pub(crate) fn bytes_of(&self, column: &ColumnSize, rows: u64) -> u64 {
        let batch_rows = self.header.rows();
        let bytes =
            (u128::from(column.bytes) * u128::from(rows.min(batch_rows)) / u128::from(batch_rows.max(1))) as u64;
        // A buffer that is decompressed whole is in memory in both forms for a moment.
        let input_bytes = if self.compressed.is_some() { bytes / 2 } else { 0 };
        bytes.saturating_add(input_bytes).saturating_add(PADDING_BYTES)
    }
}

#[derive(Clone)]
pub(crate) enum Target {
    Batch(Arc<Batch>),
    /// An index into the file's segments, at which there is a run.
    Run(usize),
}

/// Which of a span's columns are read from the file's packed copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    None,
    /// Those that the copy has.
    Some,
    /// The Arrow file is needed only for dictionaries, or if the copy fails.
    All,
}

#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) file: Arc<FileColumns>,
    pub(crate) target: Target,
    /// Counted from the start of the batch or run. The end may lie past a run whose length is not yet known.
    pub(crate) rows: Range<u64>,
    /// Whether a miss reads the whole window that the rows lie in, which any other scan can then use. If whole windows
    /// would take too much memory, it reads only these rows, which serve scans that are cut in the same way.
    pub(crate) reads_whole_windows: bool,
    pub(crate) coverage: Coverage,
}

impl Span {
    pub(crate) fn column_count(&self) -> usize {
        self.file.paths.len()
    }

    pub(crate) fn len(&self) -> u64 {
        self.segment_rows().map_or(self.rows.end, |rows| rows.min(self.rows.end)).saturating_sub(self.rows.start)
    }

    /// The rows of the whole batch or run. Those of a run are known once it has been read.
    pub(crate) fn segment_rows(&self) -> Option<u64> {
        match &self.target {
            Target::Batch(batch) => Some(batch.header.rows()),
            Target::Run(segment) => self.file.metadata.ipc.segments()[*segment].rows(),
        }
    }

    pub(crate) fn batch(&self) -> Option<&Batch> {
        match &self.target {
            Target::Batch(batch) => Some(batch),
            Target::Run(_) => None,
        }
    }

    pub(crate) fn run(&self) -> Option<&Run> {
        match self.target {
            Target::Batch(_) => None,
            Target::Run(segment) => Some(self.run_at(segment)),
        }
    }

    fn run_at(&self, segment: usize) -> &Run {
        match &self.file.metadata.ipc.segments()[segment] {
            Segment::Run(run) => run,
            Segment::Batch { .. } => unreachable!("a span's target is made from the segment itself"),
        }
    }

    /// The number of the batch, or of the run's first.
    pub(crate) fn batch_number(&self) -> u32 {
        match &self.target {
            Target::Batch(batch) => batch.number,
            Target::Run(segment) => self.run_at(*segment).first_batch(),
        }
    }

    /// The byte of the file at which the batch or run is. It decides which version of a dictionary is in force.
    pub(crate) fn file_position(&self) -> u64 {
        match &self.target {
            Target::Batch(batch) => batch.header.position(),
            Target::Run(segment) => self.run_at(*segment).bytes().start,
        }
    }

    /// Where its rows are in the file.
    pub(crate) fn addresses(&self) -> Range<RowAddress> {
        self.addresses_of(self.rows.clone())
    }

    /// Where some rows of its batch are. For a run it is all of the run.
    pub(crate) fn addresses_of(&self, rows: Range<u64>) -> Range<RowAddress> {
        let first = self.batch_number();
        match self.run() {
            Some(run) => (first, 0)..(first + run.batch_count() as u32, 0),
            None if Some(rows.end) == self.segment_rows() => (first, rows.start)..(first + 1, 0),
            None => (first, rows.start)..(first, rows.end),
        }
    }

    /// Set if some of its columns may have to be decompressed. That is so for every span once the copy has failed.
    pub(crate) fn compressed(&self) -> Option<&Arc<CompressedBatchReader>> {
        let is_covered =
            || self.coverage == Coverage::All && self.file.copy.as_ref().is_some_and(|copy| copy.is_usable());
        self.batch()?.compressed.as_ref().filter(|_| !is_covered())
    }

    /// The rows that a chunk from the packed copy has: the span's own, or like any chunk of a run, all of the run.
    pub(crate) fn packed_rows(&self) -> Range<u64> {
        match self.target {
            Target::Batch(_) => self.rows.clone(),
            Target::Run(_) => 0..self.segment_rows().unwrap_or(0),
        }
    }

    /// The units that one column is read from. `None` if it is read from the Arrow file.
    pub(crate) fn units(&self, at: usize) -> Option<impl Iterator<Item = Unit> + Clone> {
        if self.coverage == Coverage::None {
            return None;
        }
        self.file.units(at, self.batch_number(), self.packed_rows())
    }

    /// Whether it is a part of a compressed batch, and so is best loaded after the parts before it.
    pub(crate) fn is_sequential(&self) -> bool {
        self.compressed().is_some() && Some(self.len()) != self.segment_rows()
    }

    /// Whether it cannot be read in smaller parts.
    pub(crate) fn is_indivisible(&self) -> bool {
        self.batch().is_some() && !self.reads_whole_windows && self.len() <= 1
    }

    /// The rows of the window of one column that the span lies in. A run is one window. A span that was cut to the
    /// units of a packed copy may reach over several, and is then a window of its own.
    fn window(&self, at: usize) -> Range<u64> {
        let Some(batch) = self.batch() else { return 0..u64::MAX };
        let window_rows = batch.columns[at].window_rows;
        let first_row = self.rows.start / window_rows * window_rows;
        if self.rows.end > first_row + window_rows {
            return self.rows.clone();
        }
        first_row..batch.header.rows().min(first_row + window_rows)
    }

    /// The rows of one column that a miss reads.
    pub(super) fn rows_to_read(&self, at: usize) -> Range<u64> {
        if self.reads_whole_windows { self.window(at) } else { self.rows.clone() }
    }

    /// The key of the chunk that a miss reads.
    pub(crate) fn key(&self, at: usize) -> Key {
        self.key_of(at, self.rows_to_read(at))
    }

    /// The keys of the chunks that would serve one column, the longest first.
    pub(crate) fn covering_keys(&self, at: usize) -> impl Iterator<Item = Key> {
        let own_rows = (!self.reads_whole_windows).then(|| self.key(at));
        [self.key_of(at, self.window(at))].into_iter().chain(own_rows)
    }

    fn key_of(&self, at: usize, rows: Range<u64>) -> Key {
        let (batch, field) = (self.batch_number(), self.file.column(at).id());
        let part = match self.target {
            Target::Batch(_) => Part::Window { batch, field, first_row: rows.start, rows: rows.end - rows.start },
            Target::Run(_) => Part::Run { first_batch: batch, field },
        };
        Key { file: self.file.open.identity, part, may_pack: self.file.may_pack }
    }
}

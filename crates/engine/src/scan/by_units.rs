//! Cuts morsels for a file that has a packed copy.
//!
//! A morsel that the copy wholly covers is one unit long. One that also needs the Arrow file has to lie within a window
//! of each column that comes from there. Each function gives `None` where the copy would not help, or its units would
//! not fit a load. The Arrow file alone then serves those rows.

use std::ops::Range;
use std::sync::Arc;

use super::morsel::{Morsel, Sizes};
use crate::format::ipc::{Batch, Coverage, FileColumns, PADDING_BYTES, Span, Target};
use crate::format::packed::{Directory, Unit};

/// However well its rows pack, a morsel counts as this part of their Arrow bytes. That bounds the loads in flight.
const READ_AHEAD_PARTS_MAX: u64 = 16;

/// A run is read in one piece, so the copy is of use only if it has every column.
pub(super) fn of_run(file: &Arc<FileColumns>, segment: usize, rows: &Range<u64>, sizes: Sizes) -> Option<Morsel> {
    usable_directory(file, file.metadata.ipc.segments()[segment].rows()?, sizes)?;
    let (file, target, rows) = (Arc::clone(file), Target::Run(segment), rows.clone());
    let span = Span { file, target, rows, reads_whole_windows: true, coverage: Coverage::All };
    let mut bytes = Bytes::default();
    for at in 0..span.column_count() {
        bytes.add_units(span.units(at)?, span.len());
    }
    bytes.into_morsel(span, sizes)
}

pub(super) fn cut_batch(
    file: &Arc<FileColumns>,
    batch: &Arc<Batch>,
    rows: &Range<u64>,
    sizes: Sizes,
) -> Option<Vec<Morsel>> {
    let directory = usable_directory(file, batch.header.rows(), sizes)?;
    // These columns need the Arrow file for at least some of the rows.
    let lacking = (0..file.paths.len()).filter(|&at| file.units(at, batch.number, rows.clone()).is_none());
    let lacking: Vec<_> = lacking.map(|at| &batch.columns[at]).collect();
    let window_bytes = lacking.iter().map(|column| batch.bytes_of(column, column.window_rows));
    let reads_whole_windows = sizes.caching && window_bytes.fold(0, u64::saturating_add) <= sizes.morsel_bytes_max / 2;

    // Windows count from the start of the batch, and units from that of the file.
    let (step, shift) = match lacking.iter().map(|column| column.window_rows).min() {
        Some(window_rows) if reads_whole_windows => (window_rows.min(directory.unit_rows), 0),
        _ => (directory.unit_rows, directory.batch_rows(batch.number)?.start % directory.unit_rows),
    };
    let (mut morsels, mut start) = (Vec::new(), rows.start);
    while start < rows.end {
        let end = rows.end.min((start + shift + 1).next_multiple_of(step) - shift);
        let (file, target) = (Arc::clone(file), Target::Batch(Arc::clone(batch)));
        let span = Span { file, target, rows: start..end, reads_whole_windows, coverage: Coverage::Some };
        morsels.push(weigh(span, batch, sizes)?);
        start = end;
    }
    morsels.iter().any(|morsel| morsel.span.coverage != Coverage::None).then_some(morsels)
}

fn usable_directory(file: &FileColumns, segment_rows: u64, sizes: Sizes) -> Option<&Directory> {
    let directory = file.copy.as_ref()?.directory();
    // Without the cache, each of the short segments that share a unit would read all of it.
    let rereads_units = !sizes.caching && segment_rows < directory.unit_rows.min(directory.rows);
    (!file.paths.is_empty() && !rereads_units).then_some(directory)
}

/// Finds how much of a span the copy covers, and how much memory the span takes.
fn weigh(mut span: Span, batch: &Batch, sizes: Sizes) -> Option<Morsel> {
    let (mut bytes, mut covered) = (Bytes::default(), 0);
    for (at, column) in batch.columns.iter().enumerate() {
        if let Some(units) = span.units(at) {
            bytes.add_units(units, span.len());
            covered += 1;
        } else {
            let read_rows = if span.reads_whole_windows { column.window_rows } else { span.len() };
            bytes.add(batch.bytes_of(column, read_rows), batch.bytes_of(column, span.len()));
        }
    }
    if covered == span.column_count() {
        span.coverage = Coverage::All;
    } else if covered == 0 {
        span.coverage = Coverage::None;
    }
    bytes.into_morsel(span, sizes)
}

/// The estimates of a [`Morsel`].
#[derive(Default)]
struct Bytes {
    memory: u64,
    own: u64,
}

impl Bytes {
    fn add(&mut self, memory: u64, own: u64) {
        self.memory = self.memory.saturating_add(memory);
        self.own = self.own.saturating_add(own);
    }

    /// The morsel has `rows` of these units.
    fn add_units(&mut self, units: impl Iterator<Item = Unit>, rows: u64) {
        let (mut memory, mut weight, mut unit_rows) = (0, 0, 0);
        for Unit { rows, place, .. } in units {
            memory += u64::from(place.bytes) + PADDING_BYTES;
            weight += u64::from(place.bytes).max(u64::from(place.plain_bytes) / READ_AHEAD_PARTS_MAX);
            unit_rows += rows.end - rows.start;
        }
        let own = u128::from(weight) * u128::from(rows) / u128::from(unit_rows.max(1));
        self.add(memory, own as u64 + PADDING_BYTES);
    }

    fn into_morsel(self, span: Span, sizes: Sizes) -> Option<Morsel> {
        (self.memory <= sizes.morsel_bytes_max).then(|| Morsel::new(span, self.memory, self.own))
    }
}

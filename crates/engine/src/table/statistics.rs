//! What can be learnt of a snapshot's columns without reading them.

use foldhash::HashMap;
use ringscan_ipc_reader::Segment;

use super::snapshot::Snapshot;
use crate::scan::TableFile;
use crate::types::widen;

impl Snapshot {
    /// About how many bytes some columns take in memory, by position.
    #[doc(hidden)]
    pub fn estimate_bytes(&self, columns: &[usize]) -> u64 {
        let file_bytes = |file: &TableFile| {
            let schema = file.metadata.ipc.schema();
            let stored: Vec<_> = columns.iter().filter_map(|&at| schema.column(&[(*file.columns.get(at)?)?])).collect();
            let segment_bytes = |segment: &Segment| match segment {
                Segment::Batch { header, .. } => {
                    stored.iter().map(|column| column.bytes(header)).fold(0, u64::saturating_add)
                }
                Segment::Run(run) => {
                    (run.bytes().end - run.bytes().start) * stored.len() as u64
                        / schema.arrow().fields().len().max(1) as u64
                }
            };
            file.metadata.ipc.segments().iter().map(segment_bytes).fold(0, u64::saturating_add)
        };
        self.files().iter().map(file_bytes).fold(0, u64::saturating_add)
    }

    /// The plain bytes and the packed bytes that the cache holds of each column.
    #[doc(hidden)]
    pub fn cached_bytes(&self) -> Vec<(u64, u64)> {
        let mut by_field = HashMap::<_, (u64, u64)>::default();
        self.scanner().store.for_each_chunk(|file, field, bytes, is_packed| {
            let (plain, packed) = by_field.entry((file, field)).or_default();
            *(if is_packed { packed } else { plain }) += bytes as u64;
        });
        let mut totals = vec![(0, 0); self.schema().fields().len()];
        for file in self.files() {
            for (total, at) in totals.iter_mut().zip(file.columns.iter()) {
                let Some(column) = at.and_then(|at| file.metadata.ipc.schema().column(&[at])) else { continue };
                for (plain, packed) in column.ids().filter_map(|field| by_field.remove(&(file.open.identity, field))) {
                    *total = (total.0 + plain, total.1 + packed);
                }
            }
        }
        totals
    }

    /// The nulls in a column, by position, if the headers tell.
    #[doc(hidden)]
    pub fn null_count(&self, column: usize) -> Option<u64> {
        let to = self.schema().fields().get(column)?.data_type();
        let in_segment = |file: &TableFile, segment: &Segment| match (file.columns[column], segment) {
            (None, _) => match file.constants.iter().find(|(at, _)| *at == column) {
                Some((_, value)) => Some(value.logical_null_count() as u64 * segment.rows()?),
                None => segment.rows(),
            },
            (Some(at), Segment::Batch { header, .. }) => {
                let stored = file.metadata.ipc.schema().column(&[at])?;
                // A cast that the user asked for may make nulls, as from NaN to an integer.
                stored.null_count(header).filter(|_| widen(to, stored.data_type()).as_ref() == Some(to))
            }
            (Some(_), Segment::Run(_)) => None,
        };
        let counts = self
            .files()
            .iter()
            .flat_map(|file| file.metadata.ipc.segments().iter().map(move |it| in_segment(file, it)));
        counts.into_iter().try_fold(0_u64, |sum, count| sum.checked_add(count?))
    }
}

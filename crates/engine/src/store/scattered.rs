//! A few rows here and there in one uncompressed batch. They are too few to be worth caching.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use ringscan_ipc_reader::BatchHeader;

use super::chunk_store::ChunkStore;
use super::dictionaries::Dictionaries;
use crate::Result;
use crate::cache::CacheHint;
use crate::format::ipc::{FileColumns, PADDING_BYTES, decode_ranges};
use crate::memory::Stop;
use crate::runtime::Account;

impl ChunkStore {
    /// Reads some ranges of rows, in one request for each round of the decoders. The result is in parts, which follow
    /// one another, and each of which has an array for each of the file's columns.
    pub(crate) async fn scattered_rows(
        &self,
        file: &FileColumns,
        header: &BatchHeader,
        ranges: &[Range<u64>],
        account: &Arc<Account>,
    ) -> Result<Vec<Vec<ArrayRef>>> {
        let (reader, columns) = (self.urgent_reader(&file.open, account), Vec::from_iter(file.columns()));
        let ids = columns.iter().flat_map(|column| column.dictionary_ids()).collect();
        let dictionaries =
            Dictionaries { cache: &self.cache, reader: &reader, metadata: &file.metadata, hint: CacheHint::Unknown };
        let dictionaries = dictionaries.in_force(ids, header.position()).await?;
        let bytes_max = self.memory().morsel_bytes_max(columns.len());
        let estimate =
            |ranges: &[Range<u64>]| ((ranges.len() * columns.len()) as u64 * 2 * PADDING_BYTES).min(bytes_max);

        let (mut parts, mut unread) = (Vec::new(), vec![(ranges.to_vec(), estimate(ranges))]);
        while let Some((ranges, bytes)) = unread.pop() {
            let mut allowance = reader.admit_whole("one row", bytes).await?;
            match decode_ranges(&reader, header, (&columns, &ranges), &dictionaries, &mut allowance).await {
                Ok(arrays) => parts.push(arrays),
                Err(Stop::NoRoom { needed }) => match halves(&ranges).filter(|_| needed > bytes_max) {
                    Some(halves) => unread.extend(halves.into_iter().rev().map(|half| (half, bytes_max))),
                    None => unread.push((ranges, needed)),
                },
                Err(failed) => return Err(reader.failure(failed)),
            }
        }
        Ok(parts)
    }
}

/// `None` for a single row.
fn halves(ranges: &[Range<u64>]) -> Option<[Vec<Range<u64>>; 2]> {
    let [only] = ranges else {
        let (first, second) = ranges.split_at(ranges.len() / 2);
        return Some([first.into(), second.into()]);
    };
    let middle = only.start.midpoint(only.end);
    (middle > only.start).then(|| [only.start..middle, middle..only.end].map(|half| vec![half]))
}

//! Decodes rows of one batch: the chunks of a span, or a few rows here and there.

use std::ops::Range;

use arrow_array::ArrayRef;
use ringscan_ipc_reader::{BatchHeader, Column, Context};

use super::dictionary_set::DictionarySet;
use super::draft::{Draft, finish_chunks};
use super::rounds::decode_in_rounds;
use super::span::{Batch, Span};
use crate::chunk::Chunks;
use crate::io::RangeReader;
use crate::memory::{Allowance, Stop, detach_array};

/// A chunk for each of `columns`, which are indexes into the span's. `batch` is the span's own.
pub(crate) async fn decode_windows(
    reader: &RangeReader,
    span: &Span,
    batch: &Batch,
    columns: &[usize],
    dictionaries: &DictionarySet,
    allowance: &mut Allowance,
) -> Result<Chunks, Stop> {
    let compressed = batch.compressed.as_ref();
    let bookmarks = compressed.map(|compressed| compressed.bookmarks()).unwrap_or_default();
    let context = Context { header: &batch.header, dictionaries: dictionaries.values(), bookmarks: &bookmarks };
    let selections: Vec<_> = columns.iter().map(|&at| (span.file.column(at), span.rows_to_read(at))).collect();
    let (drafts, bookmarks) = decode_in_rounds(reader, &context, &selections, compressed, allowance).await?;
    if let Some(compressed) = compressed {
        compressed.add_bookmarks(bookmarks);
    }
    Ok(finish_chunks(reader, drafts, dictionaries))
}

/// For each of the file's `columns`, some ranges of rows of an uncompressed batch, end to end and on the heap.
pub(crate) async fn decode_ranges(
    reader: &RangeReader,
    header: &BatchHeader,
    (columns, ranges): (&[Column<'_>], &[Range<u64>]),
    dictionaries: &DictionarySet,
    allowance: &mut Allowance,
) -> Result<Vec<ArrayRef>, Stop> {
    let context = Context { header, dictionaries: dictionaries.values(), bookmarks: &[] };
    let selections: Vec<_> =
        columns.iter().flat_map(|column| ranges.iter().map(|rows| (column.clone(), rows.clone()))).collect();
    let (drafts, _) = decode_in_rounds(reader, &context, &selections, None, allowance).await?;
    let join = |drafts: &[Draft]| {
        let arrays: Vec<_> = drafts.iter().flat_map(|draft| &draft.arrays).cloned().collect();
        Ok(detach_array(&ringscan_ipc_reader::join(&arrays)?))
    };
    drafts.chunks(ranges.len().max(1)).map(join).collect()
}

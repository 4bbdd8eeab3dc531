//! Decodes the chunks of a span that lies in one batch.

use ringscan_ipc_reader::Context;

use super::dictionary_set::DictionarySet;
use super::draft::finish_chunks;
use super::rounds::decode_in_rounds;
use super::span::{Batch, Span};
use crate::chunk::Chunks;
use crate::io::RangeReader;
use crate::memory::{Allowance, Stop};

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

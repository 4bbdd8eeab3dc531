//! Decodes a run of small batches, which share one read and one frame with their headers.

use std::ops::Range;

use ringscan_ipc_reader::{BatchHeader, Bytes, Context, Decompressor, FileSchema, Need, Run};

use super::dictionary_set::DictionarySet;
use super::draft::{ARRAY_BYTES, Draft, finish_chunks};
use super::rounds::decompress;
use super::span::FileColumns;
use crate::Result;
use crate::chunk::Chunks;
use crate::io::{Piece, RangeReader};
use crate::memory::{Allowance, Stop};
use crate::runtime::Counter;

/// A chunk for each of `columns`, which are indexes into the file's paths. The run then knows how many rows it has.
pub(crate) async fn decode_run(
    reader: &RangeReader,
    file: &FileColumns,
    run: &Run,
    columns: &[usize],
    dictionaries: &DictionarySet,
    allowance: &mut Allowance,
) -> Result<Chunks, Stop> {
    let (bytes, block) = reader.read_one(run.bytes(), Some(allowance)).await?;
    let part = |range: Range<u64>| {
        bytes.slice_with_length((range.start - run.bytes().start) as usize, (range.end - range.start) as usize)
    };
    let columns: Vec<_> = columns.iter().map(|&at| file.column(at)).collect();
    let mut drafts: Vec<_> = columns.iter().map(|column| Draft::new(column, 0)).collect();
    let mut decompressor = Decompressor::default();
    for header in &run.headers(file.metadata.ipc.schema(), &bytes)? {
        allowance.spend((columns.len() * ARRAY_BYTES) as u64)?;
        let context = Context { header, dictionaries: dictionaries.values(), bookmarks: &[] };
        for (column, draft) in columns.iter().zip(&mut drafts) {
            let supply = |need: &Need| {
                let piece = match &need.compressed {
                    None => Piece { bytes: Bytes::Shared(part(need.bytes.clone())), block: block.clone() },
                    Some(buffer) => {
                        let stored = (part(buffer.stored()), block.clone());
                        decompress(reader, &mut decompressor, (need, buffer), stored, allowance)?
                    }
                };
                Ok(draft.lend(piece))
            };
            let decoded =
                column.decode(&context, 0..header.rows()).map_err(Stop::from).and_then(|step| step.finish(supply));
            let (array, tally) = decoded.map_err(|stop: Stop| stop.in_column(|| column.name()))?;
            allowance.add(tally.heap_bytes as u64);
            draft.add(array, &tally);
        }
        reader.account.add(Counter::DecompressedBytes, decompressor.clear() as u64);
    }
    drop(bytes);
    Ok(finish_chunks(reader, drafts, dictionaries))
}

/// Reads a run only for its headers. The run then knows how many rows it has. Call this without a permit.
pub(crate) async fn read_run_headers(reader: &RangeReader, run: &Run, schema: &FileSchema) -> Result<Vec<BatchHeader>> {
    let _allowance = reader.admit_whole("a run of batches", run.bytes().end - run.bytes().start).await?;
    let (bytes, _) = reader.read_one(run.bytes(), None).await.map_err(|stop| reader.failure(stop))?;
    run.headers(schema, &bytes).map_err(|error| reader.failure(error.into()))
}

//! Drives the decoders of some columns of one batch.
//!
//! A decoder asks for byte ranges, gets them, and may ask for more: a string column needs its offsets before it knows
//! where its text is. All columns take their rounds together, so a round is one request and near ranges share a read.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::Buffer;
use foldhash::{HashMap, HashSet};
use ringscan_ipc_reader::{Bookmark, Column, CompressedBuffer, Context, Decompressor, Need, Step};
use ringscan_uring_sched::Wanted;

use super::compressed::{CompressedBatchReader, StreamedRange};
use super::draft::Draft;
use crate::io::{InBlock, Piece, RangeReader, SMALL_BYTES};
use crate::memory::{Allowance, Stop};
use crate::runtime::Counter;

/// Some rows of one column.
pub(super) type Selection<'a> = (Column<'a>, Range<u64>);

/// A draft for each selection, and hints for decoding the rows that follow. A selection that is a part of a compressed
/// batch is streamed through `compressed`.
pub(super) async fn decode_in_rounds<'a>(
    reader: &RangeReader,
    context: &'a Context<'a>,
    selections: &[Selection<'a>],
    compressed: Option<&Arc<CompressedBatchReader>>,
    allowance: &mut Allowance,
) -> Result<(Vec<Draft>, Vec<Bookmark>), Stop> {
    let mut supplier = Supplier {
        reader,
        selections,
        batch_rows: context.header.rows(),
        compressed,
        decompressor: Decompressor::default(),
        whole_buffers: HashMap::default(),
    };
    let (mut drafts, mut steps, mut bookmarks) = (Vec::new(), Vec::new(), Vec::new());
    for (at, (column, rows)) in selections.iter().enumerate() {
        drafts.push(Draft::new(column, rows.start));
        steps.push((at, column.decode(context, rows.clone()).map_err(|error| supplier.blame(at, error.into()))?));
    }
    loop {
        let mut waiting = Vec::new();
        for (at, step) in steps.drain(..) {
            match step {
                Step::Need(decoder) => waiting.push((at, decoder)),
                Step::Done(array, mut tally) => {
                    allowance.add(tally.heap_bytes as u64);
                    drafts[at].add(array, &tally);
                    bookmarks.append(&mut tally.bookmarks);
                }
            }
        }
        if waiting.is_empty() {
            reader.account.add(Counter::DecompressedBytes, supplier.decompressor.clear() as u64);
            return Ok((drafts, bookmarks));
        }
        let needs: Vec<_> =
            waiting.iter().flat_map(|(at, decoder)| decoder.needs().iter().map(|need| (*at, need))).collect();
        let mut pieces = supplier.supply(&needs, allowance).await?.into_iter();
        for (at, decoder) in waiting {
            let lent: Vec<_> =
                pieces.by_ref().take(decoder.needs().len()).map(|piece| drafts[at].lend(piece)).collect();
            steps.push((at, decoder.supply(lent).map_err(|error| supplier.blame(at, error.into()))?));
        }
    }
}

/// Gets the bytes that decoders ask for. It reads them as they are, decompresses a whole buffer, or streams a part of one.
struct Supplier<'a> {
    reader: &'a RangeReader,
    selections: &'a [Selection<'a>],
    batch_rows: u64,
    compressed: Option<&'a Arc<CompressedBatchReader>>,
    decompressor: Decompressor,
    /// The compressed buffers that have been read whole, by their place in the file.
    whole_buffers: HashMap<Range<u64>, InBlock<Buffer>>,
}

impl Supplier<'_> {
    /// A piece for each of one round's needs. Each need comes with the index of its selection.
    async fn supply(&mut self, needs: &[(usize, &Need)], allowance: &mut Allowance) -> Result<Vec<Piece>, Stop> {
        let (mut wanted, mut streamed, mut asked_whole) = (Vec::new(), Vec::new(), HashSet::default());
        for (position, &(at, need)) in needs.iter().enumerate() {
            let mut read = Wanted { bytes: 0..0, alone: false };
            match &need.compressed {
                None => {
                    let is_large = need.bytes.end - need.bytes.start > SMALL_BYTES;
                    read = Wanted { bytes: need.bytes.clone(), alone: need.in_place && is_large };
                }
                Some(buffer) if self.is_streamed(at) => {
                    streamed.push(StreamedRange { position, buffer, bytes: need.bytes.clone() })
                }
                Some(buffer) => {
                    if !self.whole_buffers.contains_key(&buffer.stored()) && asked_whole.insert(buffer.stored()) {
                        read.bytes = buffer.stored();
                    }
                }
            }
            wanted.push(read);
        }
        let mut pieces = self.reader.read(&wanted, Some(allowance)).await?;

        for (piece, &(at, need)) in pieces.iter_mut().zip(needs) {
            if let Some(buffer) = &need.compressed
                && !self.is_streamed(at)
            {
                let Piece { bytes, block } = std::mem::take(piece);
                let stored =
                    self.whole_buffers.entry(buffer.stored()).or_insert_with(|| (bytes.freeze(), block)).clone();
                *piece = decompress(self.reader, &mut self.decompressor, (need, buffer), stored, allowance)
                    .map_err(|stop| self.blame(at, stop))?;
            }
        }
        if let Some(compressed) = self.compressed
            && !streamed.is_empty()
        {
            let served = compressed.read(self.reader, streamed, allowance).await;
            for (position, piece) in served.map_err(|(position, stop)| self.blame(needs[position].0, stop))? {
                pieces[position] = piece;
            }
        }
        Ok(pieces)
    }

    fn is_streamed(&self, selection: usize) -> bool {
        self.compressed.is_some() && self.selections[selection].1 != (0..self.batch_rows)
    }

    /// Names a selection's column in an error.
    fn blame(&self, selection: usize, stop: Stop) -> Stop {
        stop.in_column(|| self.selections[selection].0.name())
    }
}

/// Answers a need in a compressed buffer, given all the stored bytes of that buffer.
pub(super) fn decompress(
    reader: &RangeReader,
    decompressor: &mut Decompressor,
    need: (&Need, &CompressedBuffer),
    (stored, stored_block): InBlock<Buffer>,
    allowance: &mut Allowance,
) -> Result<Piece, Stop> {
    // A buffer that is stored raw needs no new memory, and stays in the block that it was read into.
    let mut block = stored_block;
    let bytes = decompressor.serve(need, &stored, |len| {
        let (memory, new_block) = reader.allocate(len, allowance)?;
        block = new_block;
        Ok::<_, Stop>(memory)
    })?;
    Ok(Piece { bytes, block })
}

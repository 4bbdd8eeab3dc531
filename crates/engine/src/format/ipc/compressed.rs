//! Streams a compressed batch that is too large to decompress at once.
//!
//! A scan has one reader for each such batch, shared by its partitions, and loads that batch's spans one after
//! another. The reader keeps a cursor in each buffer from one span to the next, so every byte is decompressed once.
//! Within a span, the buffers are decompressed in parallel.
//!
//! Views that a sort has shuffled send every span back to the start of every buffer. A buffer that keeps being
//! started again is decompressed whole and kept, for as many as fit half the budget.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ringscan_buffer_pool::Charge;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_ipc_reader::{Bookmark, Bytes, CompressedBuffer, Writable};

use super::cursor::BufferCursor;
use crate::chunk::Chunks;
use crate::io::{Piece, RangeReader};
use crate::memory::{Allowance, Stop};
use crate::runtime::Counter;
use crate::{Error, ErrorKind, Result};

/// A view column has any number of buffers, and a cursor is not small.
const CURSORS_PER_FIELD_MAX: usize = 8;
/// A buffer that is started more often than this is kept whole. A second start may only be a load that was tried again.
const STARTS_MAX: u32 = 2;

pub(crate) struct CompressedBatchReader {
    /// How much of a buffer a cursor reads at a time.
    input_bytes: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By field, most recently used last. A cursor that is in use is not here.
    cursors: BTreeMap<u32, Vec<BufferCursor>>,
    /// By where a buffer starts in the file.
    buffers: BTreeMap<u64, BufferState>,
    bookmarks: Vec<Bookmark>,
    /// Pinned, since a long chunk serves several spans and the cursors cannot go back for it.
    unfinished_chunks: Chunks,
    estimate: SizeEstimate,
}

#[derive(Default)]
struct BufferState {
    /// How many cursors have been started in it.
    starts: u32,
    kept: Option<Arc<KeptBuffer>>,
}

struct KeptBuffer {
    bytes: Vec<u8>,
    _charge: Charge,
}

/// What earlier spans of the batch have shown of its decompressed size, which its header does not give.
#[derive(Clone, Copy, Default)]
pub(crate) struct SizeEstimate {
    /// The most rows that fit a load, once some span has had too many.
    pub(crate) rows_max: Option<u64>,
    pub(crate) bytes_per_row: u64,
}

/// Some decompressed bytes of one buffer.
pub(super) struct StreamedRange<'a> {
    /// The caller's number for this range, which comes back with its piece or its error.
    pub(super) position: usize,
    pub(super) buffer: &'a CompressedBuffer,
    pub(super) bytes: Range<u64>,
}

/// A range of decompressed bytes, and the memory to put it in.
type Output = (Range<u64>, Box<dyn Writable>);

impl CompressedBatchReader {
    pub(super) fn new(input_bytes: u64) -> Arc<Self> {
        Arc::new(Self { input_bytes, state: Mutex::default() })
    }

    pub(crate) fn size_estimate(&self) -> SizeEstimate {
        self.state.lock().estimate
    }

    pub(crate) fn has_cursors(&self) -> bool {
        !self.state.lock().cursors.is_empty()
    }

    pub(crate) fn note_too_large(&self, rows_max: u64) {
        self.state.lock().estimate.rows_max = Some(rows_max);
    }

    /// Notes that `rows` have been loaded as `chunks`, in `bytes` of memory.
    pub(crate) fn note_loaded(&self, chunks: &Chunks, rows: &Range<u64>, bytes: u64) {
        let mut state = self.state.lock();
        state.estimate.bytes_per_row = bytes / (rows.end - rows.start).max(1);
        // One huge value should not leave the rest of the batch in tiny spans.
        if let Some(rows_max) = &mut state.estimate.rows_max
            && bytes < self.input_bytes
        {
            *rows_max = rows_max.saturating_mul(2);
        }
        state.unfinished_chunks =
            chunks.iter().filter(|chunk| chunk.first_row + chunk.rows > rows.end).cloned().collect();
    }

    /// Lets go of the cursors and all else that takes memory. The next span then decompresses from the start.
    pub(crate) fn release_memory(&self) {
        let mut state = self.state.lock();
        let (bookmarks, estimate) = (std::mem::take(&mut state.bookmarks), state.estimate);
        *state = State { bookmarks, estimate, ..State::default() };
    }

    pub(super) fn bookmarks(&self) -> Vec<Bookmark> {
        self.state.lock().bookmarks.clone()
    }

    pub(super) fn add_bookmarks(&self, new: Vec<Bookmark>) {
        let mut state = self.state.lock();
        state.bookmarks.retain(|old| new.iter().all(|new| new.field != old.field));
        state.bookmarks.extend(new);
    }

    /// A piece for each range. Each buffer is decompressed by a task of its own.
    pub(super) async fn read(
        self: &Arc<Self>,
        reader: &RangeReader,
        mut ranges: Vec<StreamedRange<'_>>,
        allowance: &mut Allowance,
    ) -> Result<Vec<(usize, Piece)>, (usize, Stop)> {
        ranges.sort_unstable_by_key(|range| (range.buffer.stored().start, range.bytes.start));
        // All the memory is taken first, so that running out of it moves no cursor.
        let (mut outputs, mut blocks) = (Vec::new(), Vec::new());
        for StreamedRange { position, bytes, .. } in &ranges {
            let allocated = reader.allocate((bytes.end - bytes.start) as usize, allowance);
            let (memory, block) = allocated.map_err(|stop| (*position, stop))?;
            outputs.push((bytes.clone(), memory));
            blocks.push(block);
        }
        let (mut outputs, mut tasks) = (outputs.into_iter(), Vec::new());
        for same_buffer in ranges.chunk_by(|one, other| one.buffer == other.buffer) {
            let (this, its_reader, buffer) = (Arc::clone(self), reader.clone(), same_buffer[0].buffer.clone());
            let outputs = outputs.by_ref().take(same_buffer.len()).collect();
            let task = reader.io.workers.spawn(async move { this.fill(&its_reader, &buffer, outputs).await });
            tasks.push((same_buffer[0].position, task));
        }
        let mut filled = Vec::new();
        for (position, task) in tasks {
            filled.extend(task.await.map_err(|error| (position, error.into()))?);
        }
        debug_assert_eq!(filled.len(), ranges.len());
        let piece = |((bytes, memory), block): (Output, _)| Piece {
            bytes: Bytes::Owned(memory, 0..(bytes.end - bytes.start) as usize),
            block,
        };
        Ok(ranges.iter().map(|range| range.position).zip(filled.into_iter().zip(blocks).map(piece)).collect())
    }

    /// Fills the outputs of one buffer, in order, and leaves its cursor for the next span.
    async fn fill(
        &self,
        reader: &RangeReader,
        buffer: &CompressedBuffer,
        mut outputs: Vec<Output>,
    ) -> Result<Vec<Output>> {
        let mut cursor = self.take_cursor(buffer);
        for (bytes, memory) in &mut outputs {
            let output = &mut memory[..(bytes.end - bytes.start) as usize];
            cursor = cursor.filter(|cursor| cursor.can_reach(bytes.start));
            if cursor.is_none() && self.kept(buffer).is_none() {
                cursor = self.start_or_keep(reader, buffer).await?;
            }
            if let Some(cursor) = &mut cursor {
                cursor.read(reader, bytes.start, output).await?;
                continue;
            }
            let kept = self.kept(buffer).ok_or_else(|| Error::broken("a buffer has no cursor and is not kept"))?;
            let found = kept.bytes.get(bytes.start as usize..bytes.end as usize);
            output.copy_from_slice(
                found.ok_or_else(|| Error::new(ErrorKind::Damaged, "a buffer is too short for its rows"))?,
            );
            reader.account.add(Counter::CopiedBytes, output.len() as u64);
        }
        if let Some(cursor) = cursor {
            self.put_back(cursor);
        }
        Ok(outputs)
    }

    /// A cursor at the start of a buffer. `None` if the buffer has been decompressed whole and kept instead.
    async fn start_or_keep(&self, reader: &RangeReader, buffer: &CompressedBuffer) -> Result<Option<BufferCursor>> {
        let mut cursor = BufferCursor::start(reader, buffer, self.input_bytes).await?;
        let restarts_often = self.count_start(buffer) > STARTS_MAX;
        let pool = &reader.memory().pool;
        let room_bytes = (pool.budget_bytes() / 2).saturating_sub(pool.stats().charged_bytes);
        let len = match cursor.declared_bytes() {
            Some(len) if restarts_often && len <= room_bytes as u64 => len as usize,
            _ => return Ok(Some(cursor)),
        };
        let mut kept = KeptBuffer { _charge: pool.charge(len), bytes: vec![0; len] };
        reader.memory().evict_to_budget();
        cursor.read(reader, 0, &mut kept.bytes).await?;
        self.state.lock().buffers.entry(buffer.stored().start).or_default().kept = Some(Arc::new(kept));
        Ok(None)
    }

    /// Returns how many cursors have been started in the buffer, with this one.
    fn count_start(&self, buffer: &CompressedBuffer) -> u32 {
        let mut state = self.state.lock();
        let buffer = state.buffers.entry(buffer.stored().start).or_default();
        buffer.starts = buffer.starts.saturating_add(1);
        buffer.starts
    }

    fn kept(&self, buffer: &CompressedBuffer) -> Option<Arc<KeptBuffer>> {
        self.state.lock().buffers.get(&buffer.stored().start)?.kept.clone()
    }

    fn take_cursor(&self, buffer: &CompressedBuffer) -> Option<BufferCursor> {
        let mut state = self.state.lock();
        let cursors = state.cursors.get_mut(&buffer.field())?;
        Some(cursors.remove(cursors.iter().position(|cursor| cursor.buffer == *buffer)?))
    }

    fn put_back(&self, cursor: BufferCursor) {
        let mut state = self.state.lock();
        let cursors = state.cursors.entry(cursor.buffer.field()).or_default();
        cursors.push(cursor);
        if cursors.len() > CURSORS_PER_FIELD_MAX {
            cursors.remove(cursors.iter().position(BufferCursor::is_spent).unwrap_or(0));
        }
    }
}

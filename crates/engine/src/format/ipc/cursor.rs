//! A position in one compressed buffer, fed from the file a piece ahead.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::Buffer;
use ringscan_ipc_reader::{CompressedBuffer, Cursor};

use crate::io::RangeReader;
use crate::runtime::{Counter, Priority, Task};
use crate::{Error, Result};

pub(super) struct BufferCursor {
    pub(super) buffer: CompressedBuffer,
    cursor: Cursor,
    /// How much of the buffer is read at a time. The cursor holds up to two such pieces.
    input_bytes: u64,
    /// The read of the piece that it will want next.
    next_input: Option<(Arc<Priority>, Task<Buffer>)>,
}

impl BufferCursor {
    /// A cursor at the start of a buffer, with its first input.
    pub(super) async fn start(reader: &RangeReader, buffer: &CompressedBuffer, input_bytes: u64) -> Result<Self> {
        let cursor = Cursor::new(buffer.clone()).map_err(|error| Error::from_reader(&error))?;
        let mut this = Self { buffer: buffer.clone(), cursor, input_bytes, next_input: None };
        this.feed(reader).await?;
        Ok(this)
    }

    /// Whether it has not yet passed this decompressed byte.
    pub(super) fn can_reach(&self, start: u64) -> bool {
        self.cursor.can_reach(start)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.cursor.is_spent()
    }

    /// The decompressed length of the buffer, unless it is stored raw.
    pub(super) fn declared_bytes(&self) -> Option<u64> {
        self.cursor.declared_bytes()
    }

    /// Fills `output` with the decompressed bytes from `start` on.
    pub(super) async fn read(&mut self, reader: &RangeReader, start: u64, output: &mut [u8]) -> Result<()> {
        let (damaged, mut filled) = (|error| Error::from_reader(&error), 0);
        if let Some(raw) = self.cursor.locate(&(start..start + output.len() as u64)).map_err(damaged)? {
            self.next_input = None;
            output.copy_from_slice(&read_input(reader, raw).await?);
            reader.account.add(Counter::CopiedBytes, output.len() as u64);
            filled = output.len();
        }
        while filled < output.len() {
            filled += self.cursor.read(start + filled as u64, &mut output[filled..]).map_err(damaged)?;
            if filled < output.len() {
                self.feed(reader).await?;
            }
        }
        reader.account.add(Counter::DecompressedBytes, self.cursor.take_produced_bytes());
        Ok(())
    }

    /// Gives the cursor its next piece of input, and starts reading the one after that.
    async fn feed(&mut self, reader: &RangeReader) -> Result<()> {
        let (priority, input) = self.next_input.take().unwrap_or_else(|| self.start_read(reader));
        reader.priority.wait_for(&priority);
        self.cursor.feed(input.await?).map_err(|error| Error::from_reader(&error))?;
        if !self.cursor.unfed().is_empty() {
            self.next_input = Some(self.start_read(reader));
        }
        Ok(())
    }

    fn start_read(&self, reader: &RangeReader) -> (Arc<Priority>, Task<Buffer>) {
        let (unfed, priority) = (self.cursor.unfed(), Priority::read_ahead());
        let bytes = unfed.start..unfed.end.min(unfed.start + self.input_bytes);
        let ahead = RangeReader { priority: Arc::clone(&priority), ..reader.clone() };
        (priority, reader.io.workers.spawn(async move { read_input(&ahead, bytes).await }))
    }
}

async fn read_input(reader: &RangeReader, bytes: Range<u64>) -> Result<Buffer> {
    let (input, _) = reader.read_one(bytes, None).await.map_err(|stop| reader.failure(stop))?;
    Ok(input)
}

//! Serves ranges of one compressed buffer in order, in memory that does not grow with the buffer.

use std::ops::Range;

use arrow_buffer::Buffer;

use super::{CompressedBuffer, Inflater, PREFIX_BYTES, check_inside, wrong_length};
use crate::Result;

/// Neighbouring windows share an offset, a byte of a bitmap, or one step of run ends.
const STEP_BACK_BYTES: usize = 16 << 10;
const SKIP_BYTES: usize = 256 << 10;

/// A position in a compressed buffer.
///
/// Skipping forwards decompresses what lies between. Going back by more than a little starts again.
pub struct Cursor {
    compressed: CompressedBuffer,
    inflater: Inflater,
    /// Known once the buffer's first bytes have been fed. The inner `None` means raw bytes.
    declared_bytes: Option<Option<u64>>,
    input: Buffer,
    /// The place in the file after `input`.
    input_end: u64,
    position: u64,
    /// The bytes just before `position`.
    recent: Vec<u8>,
    produced_bytes: u64,
}

impl Cursor {
    /// A cursor at the start of a buffer.
    pub fn new(compressed: CompressedBuffer) -> Result<Self> {
        Ok(Self {
            inflater: Inflater::new(compressed.codec)?,
            declared_bytes: None,
            input: Buffer::default(),
            input_end: compressed.stored.start,
            position: 0,
            recent: Vec::new(),
            produced_bytes: 0,
            compressed,
        })
    }

    /// The part of the file that has not been fed yet.
    pub fn unfed(&self) -> Range<u64> {
        self.input_end..self.compressed.stored.end
    }

    /// Gives the cursor the start of [`unfed`](Self::unfed): eight bytes or more the first time.
    pub fn feed(&mut self, input: Buffer) -> Result<()> {
        self.input_end += input.len() as u64;
        self.input = input;
        if self.declared_bytes.is_none() {
            self.declared_bytes = Some(self.compressed.declared_bytes(&self.input)?);
            self.input.advance(PREFIX_BYTES);
        }
        Ok(())
    }

    /// Whether anything has been fed.
    pub fn has_started(&self) -> bool {
        self.declared_bytes.is_some()
    }

    /// Checks that the buffer has `bytes`. If it is stored raw, returns where they are in the file.
    pub fn locate(&mut self, bytes: &Range<u64>) -> Result<Option<Range<u64>>> {
        let start = self.compressed.stored.start + PREFIX_BYTES as u64;
        if let Some(Some(declared)) = self.declared_bytes {
            return check_inside(bytes, declared).map(|()| None);
        }
        self.input = Buffer::default();
        check_inside(bytes, self.compressed.stored.end - start)?;
        Ok(Some(start + bytes.start..start + bytes.end))
    }

    /// Whether reading from `start` needs no new cursor.
    pub fn can_reach(&self, start: u64) -> bool {
        start >= self.position - self.recent.len() as u64
    }

    /// The buffer's length, once it has been fed. `None` if it is stored raw.
    pub fn declared_bytes(&self) -> Option<u64> {
        self.declared_bytes.flatten()
    }

    /// Whether the whole buffer has been decompressed.
    pub fn is_spent(&self) -> bool {
        self.declared_bytes == Some(Some(self.position))
    }

    /// The bytes decompressed since the last call, skipped ones too.
    pub fn take_produced_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.produced_bytes)
    }

    /// Fills `output` with the bytes from `start` on, and returns how many it could. If that is not all of
    /// them, [`feed`](Self::feed) the cursor and ask for the rest.
    pub fn read(&mut self, start: u64, output: &mut [u8]) -> Result<usize> {
        let mut skipped = vec![0; SKIP_BYTES.min(start.saturating_sub(self.position) as usize)];
        while self.position < start {
            let len = skipped.len().min((start - self.position) as usize);
            if self.advance(&mut skipped[..len])? < len {
                return Ok(0);
            }
        }
        let behind = &self.recent[self.recent.len().saturating_sub((self.position - start) as usize)..];
        let repeated = behind.len().min(output.len());
        output[..repeated].copy_from_slice(&behind[..repeated]);
        Ok(repeated + if repeated < output.len() { self.advance(&mut output[repeated..])? } else { 0 })
    }

    fn advance(&mut self, output: &mut [u8]) -> Result<usize> {
        let (consumed, produced) = self.inflater.inflate(&self.input, output)?;
        self.input.advance(consumed);
        self.position += produced as u64;
        self.produced_bytes += produced as u64;
        keep_end(&mut self.recent, &output[..produced], STEP_BACK_BYTES);
        if produced < output.len() && (!self.input.is_empty() || self.unfed().is_empty()) {
            return Err(wrong_length());
        }
        if self.input.is_empty() {
            self.input = Buffer::default();
        }
        Ok(produced)
    }
}

/// Appends `more`, and keeps only the last `len_max` bytes.
pub(super) fn keep_end(kept: &mut Vec<u8>, more: &[u8], len_max: usize) {
    let more = &more[more.len().saturating_sub(len_max)..];
    kept.drain(..(kept.len() + more.len()).saturating_sub(len_max));
    kept.extend_from_slice(more);
}

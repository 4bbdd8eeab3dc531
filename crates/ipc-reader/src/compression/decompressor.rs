//! Serves ranges of compressed buffers by decompressing each buffer whole, once.

use std::collections::HashMap;

use arrow_buffer::Buffer;

use super::{Codec, CompressedBuffer, Inflater, PREFIX_BYTES, check_inside, wrong_length};
use crate::{Bytes, Error, Need, Writable};

/// Decompresses whole buffers, and keeps them in case they are asked for again.
#[derive(Default)]
pub struct Decompressor {
    /// A zstd context is costly to make, so it is used again.
    zstd: Option<Inflater>,
    decompressed: HashMap<(u64, u64), Buffer>,
    produced_bytes: usize,
}

impl Decompressor {
    /// Forgets the buffers decompressed so far, and returns how many bytes they had.
    pub fn clear(&mut self) -> usize {
        self.decompressed.clear();
        std::mem::take(&mut self.produced_bytes)
    }

    /// Answers `need`, which is in `compressed`. `stored` is that buffer as the file has it, and `lend` gives
    /// memory of at least the length that it is called with.
    pub fn serve<E: From<Error>>(
        &mut self,
        (need, compressed): (&Need, &CompressedBuffer),
        stored: &Buffer,
        lend: impl FnOnce(usize) -> Result<Box<dyn Writable>, E>,
    ) -> Result<Bytes, E> {
        let range = need.bytes.start as usize..need.bytes.end as usize;
        let whole = match self.decompressed.get(&key(compressed)) {
            Some(whole) => whole.clone(),
            None => match compressed.declared_bytes(stored)? {
                None => stored.slice(PREFIX_BYTES),
                Some(len) => {
                    check_inside(&need.bytes, len)?;
                    let mut memory = lend(len as usize)?;
                    self.inflate(compressed.codec, &stored[PREFIX_BYTES..], &mut memory[..len as usize])?;
                    if need.in_place {
                        return Ok(Bytes::Owned(memory, range));
                    }
                    Bytes::Owned(memory, 0..len as usize).freeze()
                }
            },
        };
        check_inside(&need.bytes, whole.len() as u64)?;
        let bytes = whole.slice_with_length(range.start, range.len());
        self.decompressed.insert(key(compressed), whole);
        Ok(Bytes::Shared(bytes))
    }

    fn inflate(&mut self, codec: Codec, input: &[u8], output: &mut [u8]) -> Result<(), Error> {
        let mut inflater = self.zstd.take_if(|_| codec == Codec::Zstd).map_or_else(|| Inflater::new(codec), Ok)?;
        let (_, produced) = inflater.inflate(input, output)?;
        if produced != output.len() || !inflater.is_at_end() {
            return Err(wrong_length());
        }
        self.produced_bytes += produced;
        if codec == Codec::Zstd {
            self.zstd = Some(inflater);
        }
        Ok(())
    }
}

fn key(compressed: &CompressedBuffer) -> (u64, u64) {
    (compressed.stored.start, compressed.stored.end)
}

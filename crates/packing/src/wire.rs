//! Packed bytes are a sequence of 64-bit words. A section is its length in bytes, the bytes, and zeros up to a word.

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use bytemuck::Pod;

use crate::error::{Error, Result, ensure};

pub(crate) const WORD_BYTES: usize = 8;

pub(crate) struct Writer {
    words: Vec<u64>,
    bytes_max: usize,
}

impl Writer {
    pub(crate) fn new(bytes_max: usize) -> Self {
        Self { words: Vec::new(), bytes_max }
    }

    /// How much more may be written. An encoding that would not fit gives up before it does the work.
    pub(crate) fn room_bytes(&self) -> usize {
        self.bytes_max.saturating_sub(self.words.len() * WORD_BYTES)
    }

    pub(crate) fn word(&mut self, word: u64) {
        self.words.push(word);
    }

    pub(crate) fn section<T: Pod>(&mut self, values: &[T]) {
        self.word(size_of_val(values) as u64);
        append_padded(&mut self.words, values);
    }

    /// A section of whole words, which `fill` appends in place.
    pub(crate) fn section_with(&mut self, fill: impl FnOnce(&mut Vec<u64>)) {
        let length_at = self.words.len();
        self.word(0);
        fill(&mut self.words);
        self.words[length_at] = ((self.words.len() - length_at - 1) * WORD_BYTES) as u64;
    }

    /// `None` if more was written than there was room for.
    pub(crate) fn finish(self) -> Option<Buffer> {
        (self.words.len() * WORD_BYTES <= self.bytes_max).then(|| Buffer::from_vec(self.words))
    }
}

pub(crate) fn append_padded<T: Pod>(words: &mut Vec<u64>, values: &[T]) {
    let (bytes, start): (&[u8], _) = (bytemuck::cast_slice(values), words.len());
    words.resize(start + bytes.len().div_ceil(WORD_BYTES), 0);
    bytemuck::cast_slice_mut(&mut words[start..])[..bytes.len()].copy_from_slice(bytes);
}

pub(crate) struct Reader {
    bytes: Buffer,
    /// Always a multiple of a word.
    at: usize,
}

impl Reader {
    pub(crate) fn new(bytes: Buffer) -> Result<Self> {
        ensure(bytes.as_ptr().cast::<u64>().is_aligned(), "the bytes are not aligned")?;
        ensure(bytes.len().is_multiple_of(WORD_BYTES), "the bytes are not whole words")?;
        Ok(Self { bytes, at: 0 })
    }

    pub(crate) fn word(&mut self) -> Result<u64> {
        let word = self.bytes[self.at..].first_chunk().ok_or_else(|| Error::new("the bytes end early"))?;
        self.at += WORD_BYTES;
        Ok(u64::from_le_bytes(*word))
    }

    /// A word that counts rows or bytes.
    pub(crate) fn count(&mut self) -> Result<usize> {
        let count = u32::try_from(self.word()?).map_err(|_| Error::new("a count is too large"))?;
        Ok(count as usize)
    }

    /// `T` is no wider than a word.
    pub(crate) fn section<T: ArrowNativeType>(&mut self) -> Result<ScalarBuffer<T>> {
        let len = self.count()?;
        ensure(len <= self.bytes.len() - self.at, "a section passes the end of the bytes")?;
        ensure(len.is_multiple_of(size_of::<T>()), "a section ends inside a value")?;
        let section = self.bytes.slice_with_length(self.at, len);
        self.at += len.next_multiple_of(WORD_BYTES);
        Ok(section.into())
    }

    pub(crate) fn finish(self) -> Result<()> {
        ensure(self.at == self.bytes.len(), "there are bytes after the last column")
    }
}

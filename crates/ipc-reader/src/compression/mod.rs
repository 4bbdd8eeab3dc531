//! Compressed buffers: an 8-byte length, then an LZ4 frame, zstd frames, or raw bytes if the length is -1.
//!
//! There is no index from rows to compressed bytes. A buffer is either decompressed whole, by a
//! [`Decompressor`], or in order and a piece at a time, by a [`Cursor`].

mod cursor;
mod decompressor;
mod lz4;

use std::ops::Range;

use arrow_ipc as fb;
use zstd::stream::raw::{self, Operation};

pub use self::cursor::Cursor;
pub use self::decompressor::Decompressor;
use crate::error::{damaged, ensure};
use crate::limits::DECOMPRESSED_BYTES_MAX;
use crate::{Error, Result};

const PREFIX_BYTES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    Lz4,
    Zstd,
}

impl Codec {
    pub(crate) fn of(batch: fb::RecordBatch<'_>, message: fb::Message<'_>) -> Result<Option<Self>> {
        let unknown = |name: &dyn std::fmt::Debug| Error::Unsupported(format!("the compression {name:?} is not known"));
        if let Some(compression) = batch.compression() {
            return match (compression.codec(), compression.method()) {
                (fb::CompressionType::LZ4_FRAME, fb::BodyCompressionMethod::BUFFER) => Ok(Some(Self::Lz4)),
                (fb::CompressionType::ZSTD, fb::BodyCompressionMethod::BUFFER) => Ok(Some(Self::Zstd)),
                other => Err(unknown(&other)),
            };
        }
        // Arrow 0.17 named the codec in the message's metadata.
        let mut pairs = message.custom_metadata().into_iter().flatten();
        let Some(pair) = pairs.find(|pair| pair.key() == Some("ARROW:experimental_compression")) else {
            return Ok(None);
        };
        match pair.value().unwrap_or_default().to_ascii_lowercase().as_str() {
            "lz4" | "lz4_frame" => Ok(Some(Self::Lz4)),
            "zstd" => Ok(Some(Self::Zstd)),
            other => Err(unknown(&other)),
        }
    }

    /// What the format of the codec allows: LZ4 gains 255 bytes a byte, and zstd a block for every four.
    pub(crate) fn decompressed_bytes_max(self, stored_bytes: u64) -> u64 {
        stored_bytes.saturating_mul(if self == Self::Lz4 { 256 } else { 32 << 10 })
    }
}

/// A compressed buffer in a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CompressedBuffer {
    codec: Codec,
    field: u32,
    stored: Range<u64>,
}

impl CompressedBuffer {
    pub(crate) fn new(codec: Codec, field: u32, stored: Range<u64>) -> Result<Self> {
        ensure!(stored.end - stored.start >= PREFIX_BYTES as u64, "a compressed buffer is too short to have a length");
        Ok(Self { codec, field, stored })
    }

    /// The buffer's range of the file.
    pub fn stored(&self) -> Range<u64> {
        self.stored.clone()
    }

    /// The [`id`](crate::Column::id) of the field that the buffer belongs to.
    pub fn field(&self) -> u32 {
        self.field
    }

    /// The decompressed length, or `None` if the bytes are raw.
    fn declared_bytes(&self, start: &[u8]) -> Result<Option<u64>> {
        let declared = start.first_chunk().map(|&prefix| i64::from_le_bytes(prefix));
        let stored_bytes = self.stored.end - self.stored.start;
        match declared.ok_or_else(|| damaged!("a compressed buffer is too short to have a length"))? {
            -1 => Ok(None),
            bytes if bytes > DECOMPRESSED_BYTES_MAX as i64 => Err(Error::Limit(format!(
                "a buffer claims to decompress to {bytes} bytes, and the limit is {} GiB",
                DECOMPRESSED_BYTES_MAX >> 30
            ))),
            bytes if bytes < 0 || bytes as u64 > self.codec.decompressed_bytes_max(stored_bytes) => {
                Err(damaged!("a compressed buffer of {stored_bytes} bytes cannot hold the {bytes} that it claims"))
            }
            bytes => Ok(Some(bytes as u64)),
        }
    }
}

fn check_inside(bytes: &Range<u64>, len: u64) -> Result<()> {
    ensure!(bytes.end <= len, "byte {} is referred to in a buffer that decompresses to {len} bytes", bytes.end - 1);
    Ok(())
}

fn wrong_length() -> Error {
    damaged!("a compressed buffer does not decompress to the length that it claims")
}

/// A decoder that is pushed input and writes straight to its caller's memory.
enum Inflater {
    Lz4(lz4::Lz4),
    Zstd { decoder: raw::Decoder<'static>, between_frames: bool },
}

/// Bytes consumed, and bytes produced.
type Progress = (usize, usize);

impl Inflater {
    fn new(codec: Codec) -> Result<Self> {
        Ok(match codec {
            Codec::Lz4 => Self::Lz4(lz4::Lz4::default()),
            Codec::Zstd => Self::Zstd { decoder: raw::Decoder::new().map_err(zstd_error)?, between_frames: false },
        })
    }

    /// Goes on until the input is used up or the output is full.
    fn inflate(&mut self, input: &[u8], output: &mut [u8]) -> Result<Progress> {
        let (decoder, between_frames) = match self {
            Self::Lz4(lz4) => return lz4.inflate(input, output),
            Self::Zstd { decoder, between_frames } => (decoder, between_frames),
        };
        let (mut consumed, mut produced) = (0, 0);
        // Padding may follow the last frame, so another is begun only if more output is wanted.
        while !(*between_frames && produced == output.len()) {
            let status = decoder.run_on_buffers(&input[consumed..], &mut output[produced..]).map_err(zstd_error)?;
            if status.bytes_read == 0 && status.bytes_written == 0 {
                break;
            }
            consumed += status.bytes_read;
            produced += status.bytes_written;
            *between_frames = status.remaining == 0;
        }
        Ok((consumed, produced))
    }

    /// Whether a frame has just ended, with its checksum verified if it has one.
    fn is_at_end(&self) -> bool {
        match self {
            Self::Lz4(lz4) => lz4.is_at_end(),
            Self::Zstd { between_frames, .. } => *between_frames,
        }
    }
}

fn zstd_error(error: std::io::Error) -> Error {
    damaged!("a zstd buffer cannot be decompressed ({error})")
}

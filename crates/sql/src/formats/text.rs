//! From a file's bytes to its text.

use std::fs::File;
use std::io::{self, BufReader, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::running::Tracked;

const BUFFER_BYTES: usize = 256 << 10;
/// About how many times larger text is than its gzip.
const GZIP_RATIO: u64 = 5;

pub(super) type Text = BufReader<Box<dyn Read + Send>>;

/// How a file's text is stored.
#[derive(Debug, Clone, Copy)]
pub(super) struct Storage {
    pub(super) is_gzipped: bool,
    /// Without one it is UTF-8, or UTF-16 with a byte-order mark.
    pub(super) encoding: Option<&'static Encoding>,
}

impl Storage {
    /// Bytes that should be UTF-8 and are not come through as they are, for the reader to refuse.
    pub(super) fn text(self, file: File) -> Text {
        let bytes: Box<dyn Read + Send> =
            if self.is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).bom_override(true).strip_bom(true).utf8_passthru(true);
        BufReader::with_capacity(BUFFER_BYTES, Box::new(UntilStopped(decoder.build(bytes))))
    }

    /// About how long the text of a file of this size is.
    pub(super) fn text_bytes(self, file_bytes: u64) -> u64 {
        if self.is_gzipped { file_bytes.saturating_mul(GZIP_RATIO) } else { file_bytes }
    }
}

/// Fails once the query that reads it has been stopped, since finding a file's columns may take minutes.
struct UntilStopped<R>(R);

impl<R: Read> Read for UntilStopped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Tracked::check_current().map_err(io::Error::other)?;
        self.0.read(buffer)
    }
}

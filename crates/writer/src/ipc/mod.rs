//! Arrow IPC, as a stream or as a file.

mod dictionaries;
mod file;

use std::io::Write;
use std::num::NonZero;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use self::file::FileWriter;
use crate::batches::Gathered;

/// How buffers or pages are compressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say all")]
pub enum Compression {
    #[default]
    None,
    Lz4,
    Zstd,
}

impl Compression {
    fn options(self) -> Result<IpcWriteOptions> {
        Ok(IpcWriteOptions::default().try_with_compression(match self {
            Self::None => None,
            Self::Lz4 => Some(CompressionType::LZ4_FRAME),
            Self::Zstd => Some(CompressionType::ZSTD),
        })?)
    }
}

/// Writes batches whose dictionaries may all differ.
pub struct IpcWriter<W: Write> {
    format: Format<W>,
    batch_rows: Option<NonZero<usize>>,
    gathered: Gathered,
}

enum Format<W: Write> {
    File(Box<FileWriter<W>>),
    Stream(Box<StreamWriter<W>>),
}

impl<W: Write> IpcWriter<W> {
    /// Starts the file format.
    pub fn file(out: W, schema: &Schema, compression: Compression) -> Result<Self> {
        Ok(Self::of(Format::File(FileWriter::new(out, schema, compression.options()?)?.into())))
    }

    /// Starts the stream format.
    pub fn stream(out: W, schema: &Schema, compression: Compression) -> Result<Self> {
        let stream = StreamWriter::try_new_with_options(out, schema, compression.options()?).map_err(plain)?;
        Ok(Self::of(Format::Stream(stream.into())))
    }

    fn of(format: Format<W>) -> Self {
        Self { format, batch_rows: None, gathered: Gathered::default() }
    }

    /// Makes every batch but the last exactly this long. By default they are written as they come.
    #[must_use]
    pub fn with_batch_rows(self, batch_rows: Option<NonZero<usize>>) -> Self {
        Self { batch_rows, ..self }
    }

    /// Adds rows.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            let room = self.batch_rows.map_or(usize::MAX, |rows| rows.get() - self.gathered.rows);
            let rows = room.min(batch.num_rows() - start);
            self.gathered.push(&batch.slice(start, rows))?;
            start += rows;
            if self.batch_rows.is_none() || rows == room {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Writes a batch that has been gathered elsewhere.
    pub(crate) fn write_whole(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.format {
            Format::File(file) => file.write(batch),
            Format::Stream(stream) => stream.write(batch).map_err(plain),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.gathered.take()?.map_or(Ok(()), |batch| self.write_whole(&batch))
    }

    pub(crate) fn out(&mut self) -> &mut W {
        match &mut self.format {
            Format::File(file) => file.out(),
            Format::Stream(stream) => stream.get_mut(),
        }
    }

    /// Writes the end, and flushes.
    pub fn finish(&mut self) -> Result<()> {
        self.flush()?;
        match &mut self.format {
            Format::File(file) => file.finish()?,
            Format::Stream(stream) => stream.finish().map_err(plain)?,
        }
        Ok(self.out().flush()?)
    }
}

/// An error of the operating system's, without arrow's wrapping, which would say it twice.
fn plain(error: arrow::error::ArrowError) -> anyhow::Error {
    match error {
        arrow::error::ArrowError::IoError(_, cause) => cause.into(),
        other => other.into(),
    }
}

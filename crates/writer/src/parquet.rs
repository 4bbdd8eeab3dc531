//! Parquet, by the writer that DataFusion uses.

use std::io::Write;

use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression as Codec, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use crate::Compression;

/// A row group is held in memory until it is complete.
const ROW_GROUP_BYTES_MAX: usize = 128 << 20;

/// Writes one Parquet file.
pub struct ParquetWriter<W: Write + Send>(ArrowWriter<W>);

impl<W: Write + Send> ParquetWriter<W> {
    /// Starts the file.
    pub fn new(out: W, schema: &SchemaRef, compression: Compression) -> Result<Self> {
        for field in schema.flattened_fields() {
            let is_union = matches!(field.data_type(), DataType::Union(..));
            ensure!(!is_union, "Parquet has no type for the union {:?}; write Arrow", field.name());
        }
        let codec = match compression {
            Compression::None => Codec::UNCOMPRESSED,
            Compression::Lz4 => Codec::LZ4_RAW,
            Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
        };
        let properties = WriterProperties::builder().set_compression(codec).build();
        Ok(Self(ArrowWriter::try_new(out, schema.clone(), Some(properties)).map_err(plain)?))
    }

    /// Adds rows.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.write(batch).map_err(plain)?;
        if self.0.memory_size() > ROW_GROUP_BYTES_MAX {
            self.0.flush().map_err(plain)?;
        }
        Ok(())
    }

    /// Writes the footer.
    pub fn finish(self) -> Result<()> {
        self.0.close().map(drop).map_err(plain)
    }
}

/// An error of the operating system's, without the wrapping.
fn plain(error: ParquetError) -> anyhow::Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast::<std::io::Error>().map_or_else(anyhow::Error::from_boxed, |cause| (*cause).into())
        }
        other => other.into(),
    }
}

//! The file format, with each dictionary in one piece.
//!
//! A dictionary is not known in full until the last batch, and Polars cannot read one that comes as deltas. So where
//! one has grown, the file ends with every dictionary whole, and its footer lists only those:
//!
//! ```text
//! schema, dictionary, batch, delta, batch, ..., whole dictionary, end marker, footer
//! ```
//!
//! The deltas are there for programs that read the file as a stream, from its start.

use std::io::{self, Write};

use anyhow::{Context, Result, anyhow};
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::convert::IpcSchemaEncoder;
use arrow::ipc::writer::{self, DictionaryHandling, DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow::ipc::{Block, FooterBuilder, MetadataVersion, root_as_footer};
use flatbuffers::FlatBufferBuilder;

use super::dictionaries::Dictionaries;
use super::plain;
use crate::arrays::map_columns;

const END_MARKER: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
/// The footer's length, and the magic.
const TRAILER_BYTES: usize = 10;

pub(super) struct FileWriter<W: Write> {
    writer: writer::FileWriter<Diverted<W>>,
    options: IpcWriteOptions,
    dictionaries: Dictionaries,
    /// One row of the last batch, which has every dictionary as it stands.
    last: Option<RecordBatch>,
}

/// Counts what is written, and can hold it back.
struct Diverted<W> {
    out: W,
    position: i64,
    held: Option<Vec<u8>>,
}

impl<W: Write> Write for Diverted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.held {
            Some(held) => held.write(bytes),
            None => self.out.write(bytes).inspect(|&written| self.position += written as i64),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<W: Write> FileWriter<W> {
    pub(super) fn new(out: W, schema: &Schema, options: IpcWriteOptions) -> Result<Self> {
        let with_deltas = options.clone().with_dictionary_handling(DictionaryHandling::Delta);
        let out = Diverted { out, position: 0, held: None };
        let writer = writer::FileWriter::try_new_with_options(out, schema, with_deltas).map_err(plain)?;
        Ok(Self { writer, options, dictionaries: Dictionaries::default(), last: None })
    }

    pub(super) fn out(&mut self) -> &mut W {
        &mut self.writer.get_mut().out
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = map_columns(batch, |at, column| self.dictionaries.unify(at, column))?;
        self.writer.write(&batch).map_err(plain)?;
        if self.dictionaries.have_grown() {
            self.last = Some(map_columns(&batch.slice(0, 1), |_, column| Ok(crate::arrays::copy(column)?))?);
        }
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        let Some(last) = self.last.take() else { return self.writer.finish().map_err(plain) };
        self.writer.get_mut().held = Some(Vec::new());
        self.writer.finish()?;
        let (schema, out) = (self.writer.schema().clone(), self.writer.get_mut());
        let batches = batch_blocks(&out.held.take().unwrap_or_default())?;

        // Encoding the schema numbers the dictionaries, as it did at the start of the file.
        let (mut builder, mut tracker) = (FlatBufferBuilder::new(), DictionaryTracker::new(false));
        let schema =
            IpcSchemaEncoder::new().with_dictionary_tracker(&mut tracker).schema_to_fb_offset(&mut builder, &schema);
        let (whole, _) =
            IpcDataGenerator::default().encode(&last, &mut tracker, &self.options, &mut Default::default())?;
        let mut dictionaries = Vec::new();
        for message in whole {
            let start = out.position;
            let (header_bytes, body_bytes) = writer::write_message(&mut *out, message, &self.options).map_err(plain)?;
            dictionaries.push(Block::new(start, header_bytes as i32, body_bytes as i64));
        }

        let (dictionaries, batches) = (builder.create_vector(&dictionaries), builder.create_vector(&batches));
        let mut footer = FooterBuilder::new(&mut builder);
        footer.add_version(MetadataVersion::V5);
        footer.add_schema(schema);
        footer.add_dictionaries(dictionaries);
        footer.add_recordBatches(batches);
        let footer = footer.finish();
        builder.finish(footer, None);
        let footer = builder.finished_data();
        Ok(out.write_all(&[&END_MARKER, footer, &(footer.len() as i32).to_le_bytes(), b"ARROW1"].concat())?)
    }
}

/// The places of the batches, from the end of a file as arrow writes it.
fn batch_blocks(end: &[u8]) -> Result<Vec<Block>> {
    let footer = end.get(END_MARKER.len()..end.len().saturating_sub(TRAILER_BYTES)).context("arrow wrote no footer")?;
    let footer = root_as_footer(footer).map_err(|error| anyhow!("arrow's footer cannot be read: {error}"))?;
    Ok(footer.recordBatches().iter().flatten().copied().collect())
}

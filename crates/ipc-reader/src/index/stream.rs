//! Indexes the stream format, which has no footer: each header says where the next one is.

use std::mem;

use arrow_buffer::Buffer;
use arrow_ipc::{self as fb, MessageHeader};

use super::builder::{Builder, extends_run};
use super::{Block, END_BYTES, Ends, FileIndex};
use crate::error::{damaged, ensure};
use crate::message::{self, Framing};
use crate::rounds::{Partial, Round};
use crate::{BatchHeader, Error, Result};

/// After a message shorter than this, reading on through the bodies beats a read for each header.
const READ_THROUGH_BYTES_MAX: u64 = 128 << 10;

pub(super) fn index(
    ends: Ends,
    run_bytes_max: u64,
    may_grow: bool,
    round: &mut Round,
) -> Result<Partial<'static, FileIndex>> {
    let (file_bytes, run, headers) = (ends.file_bytes, Vec::new(), Vec::new());
    let walk = Walk { file_bytes, run_bytes_max, may_grow, position: 0, stride: 0, started: None, run, headers };
    walk.parse(&ends.head, round)
}

struct Walk {
    file_bytes: u64,
    run_bytes_max: u64,
    /// Whether the last message may still be on its way.
    may_grow: bool,
    /// Where the next message starts.
    position: u64,
    /// The length of the last record batch.
    stride: u64,
    /// The builder and the schema's message, once that has been read.
    started: Option<(Builder, Buffer)>,
    run: Vec<Block>,
    headers: Vec<BatchHeader>,
}

impl Walk {
    /// `bytes` starts at `self.position`.
    fn parse(mut self, mut bytes: &[u8], round: &mut Round) -> Result<Partial<'static, FileIndex>> {
        let needed = loop {
            let left = self.file_bytes - self.position;
            if left == 0 {
                return self.finish(false);
            }
            let Some(framing) = Framing::parse(bytes)? else { break 8.min(left).max(bytes.len() as u64 + 1) };
            if framing.metadata_bytes == 0 {
                let wanted = left.min(64);
                let Some(after) = bytes.get(framing.prefix_bytes..wanted as usize) else { break wanted };
                let at = self.position;
                ensure!(after.iter().all(|&byte| byte == 0), "the stream goes on after its end marker at byte {at}");
                return self.finish(false);
            }
            if bytes.len() < framing.header_bytes() {
                break framing.header_bytes() as u64;
            }
            let Some(len) = self.add(&bytes[..framing.header_bytes()])? else { return self.cut_short() };
            self.position += len;
            bytes = bytes.get(len as usize..).unwrap_or_default();
        };
        if needed > self.file_bytes - self.position {
            return self.cut_short();
        }
        message::check_metadata_size("a message header", needed)?;
        let ahead = if (1..=READ_THROUGH_BYTES_MAX).contains(&self.stride) { self.run_bytes_max } else { 0 };
        let slot = round.ask_file(self.position..self.file_bytes.min(self.position + needed.max(ahead).max(END_BYTES)));
        Partial::next(move |round| self.parse(&round.take(slot), round))
    }

    /// Returns the message's length, body included, or `None` if the file ends inside it.
    fn add(&mut self, header: &[u8]) -> Result<Option<u64>> {
        let mut scratch = Vec::new();
        let message = message::parse_message(header, &mut scratch)?;
        let block =
            Block { start: self.position, header_bytes: header.len() as u32, body_bytes: message.bodyLength() as u64 };
        if block.end() > self.file_bytes {
            return Ok(None);
        }
        let is_next =
            |run: &[Block]| run.first().zip(run.last()).is_some_and(|run| extends_run(run, &block, self.run_bytes_max));
        let keeps_run = match message.header_as_dictionary_batch() {
            Some(dictionary) => {
                dictionary.isDelta() && self.started.as_ref().is_some_and(|it| it.0.has_dictionary(dictionary.id()))
            }
            None => is_next(&self.run),
        };
        if !keeps_run {
            self.end_run()?;
        }
        match (&mut self.started, message.header_type()) {
            (None, _) => self.started = Some((Builder::new(schema_of(message)?)?, Buffer::from(header))),
            (Some((builder, _)), MessageHeader::DictionaryBatch) => builder.add_dictionary(message, &block, true)?,
            (Some((builder, _)), _) => {
                self.headers.push(block.parsed_batch_header(&builder.schema, message)?);
                self.run.push(block);
                self.stride = block.end() - block.start;
            }
        }
        Ok(Some(block.end() - block.start))
    }

    fn end_run(&mut self) -> Result<()> {
        let Some((builder, _)) = &mut self.started else { return Ok(()) };
        builder.add_batches(&mem::take(&mut self.run), mem::take(&mut self.headers))
    }

    fn finish(mut self, is_cut_short: bool) -> Result<Partial<'static, FileIndex>> {
        self.end_run()?;
        let (builder, schema) = self.started.ok_or_else(|| damaged!("the stream ends before its schema"))?;
        let index = builder.finish(schema_of(message::parse_message(&schema, &mut Vec::new())?)?)?;
        Ok(Partial::Done(FileIndex { cut_at: is_cut_short.then_some(self.position), ..index }))
    }

    fn cut_short(self) -> Result<Partial<'static, FileIndex>> {
        match (self.may_grow, &self.started) {
            (true, Some(_)) => self.finish(true),
            (true, None) => Err(Error::Unstarted),
            (false, _) => Err(cut_short(self.position)),
        }
    }
}

pub(super) fn cut_short(position: u64) -> Error {
    damaged!(
        "the stream is cut short: it ends inside the message at byte {position}; if it is still being written, give \
         --append-only"
    )
}

fn schema_of(message: fb::Message<'_>) -> Result<fb::Schema<'_>> {
    message.header_as_schema().ok_or_else(|| damaged!("the stream does not start with a schema"))
}

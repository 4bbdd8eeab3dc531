//! Where a file's batches and dictionaries are.
//!
//! A large batch is a segment of its own, and its header is read with the index. Small neighbours form a
//! [`Run`], which is read in one piece, headers and all. So the index of a million small batches is a few
//! numbers for each, and a scan reads their bytes once.

mod builder;
mod file;
mod sniff;
mod stream;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::error::{damaged, ensure};
use crate::message::Framing;
use crate::rounds::Partial;
use crate::{BatchHeader, Error, FileSchema, Result, Step, message};

/// How much of each end of a file the first round reads.
const END_BYTES: u64 = 4096;

/// A file's schema, and the places of its batches and dictionaries.
#[derive(Debug)]
pub struct FileIndex {
    schema: FileSchema,
    segments: Vec<Segment>,
    dictionaries: BTreeMap<i64, Vec<DictionaryVersion>>,
    /// Where the unfinished last message of a growing stream starts.
    cut_at: Option<u64>,
}

/// One or more batches, in file order.
#[derive(Debug)]
pub enum Segment {
    /// One batch.
    Batch {
        /// Its place among the file's batches.
        number: u32,
        /// Its header.
        header: Arc<BatchHeader>,
    },
    /// Several small ones.
    Run(Run),
}

/// Small neighbouring batches that use the same dictionaries.
#[derive(Debug)]
pub struct Run {
    first_batch: u32,
    blocks: Box<[Block]>,
    rows: OnceLock<Box<[u64]>>,
}

/// A dictionary with all its deltas. Earlier batches never refer to later deltas, so all can share it.
#[derive(Debug)]
pub struct DictionaryVersion {
    /// The version is in force for batches after this place in the file.
    pub position: u64,
    /// The values are these batches end to end.
    pub parts: Vec<BatchHeader>,
}

/// A message's place in the file.
#[derive(Debug, Clone, Copy)]
struct Block {
    start: u64,
    header_bytes: u32,
    body_bytes: u64,
}

impl Block {
    fn header(&self) -> Range<u64> {
        self.start..self.start + u64::from(self.header_bytes)
    }

    fn body(&self) -> Range<u64> {
        self.header().end..self.end()
    }

    fn end(&self) -> u64 {
        self.header().end + self.body_bytes
    }

    /// Parses the record batch whose header is `bytes`.
    fn batch_header(&self, schema: &FileSchema, bytes: &[u8]) -> Result<BatchHeader> {
        let framed = Framing::parse(bytes)?.map_or(0, Framing::header_bytes);
        // A header that seems to end early would shift every buffer, and give wrong values.
        let padded = bytes.get(framed..).is_none_or(|rest| rest.iter().all(|&byte| byte == 0));
        ensure!(padded, "the footer and the batch at byte {} disagree on the length of its header", self.start);
        self.parsed_batch_header(schema, message::parse_message(bytes, &mut Vec::new())?)
    }

    fn parsed_batch_header(&self, schema: &FileSchema, message: arrow_ipc::Message<'_>) -> Result<BatchHeader> {
        let batch = message.header_as_record_batch();
        let batch = batch.ok_or_else(|| damaged!("the message at byte {} is not a record batch", self.start))?;
        BatchHeader::parse(message, batch, &schema.columns, self.body())
    }
}

impl FileIndex {
    /// Starts indexing a file or a stream of `file_bytes`. No run is longer than `run_bytes_max`.
    pub fn read(file_bytes: u64, run_bytes_max: u64) -> Result<Step<'static, Self>> {
        ensure!(file_bytes > 0, "the file is empty");
        Self::start(file_bytes, run_bytes_max, false)
    }

    /// The same, for a stream that is being appended to. A message that has not arrived whole is left out.
    pub fn read_growing(file_bytes: u64, run_bytes_max: u64) -> Result<Step<'static, Self>> {
        if file_bytes == 0 { Err(Error::Unstarted) } else { Self::start(file_bytes, run_bytes_max, true) }
    }

    /// Fails as [`read`](Self::read) would have, if a message was left out.
    pub fn check_whole(&self) -> Result<()> {
        self.cut_at.map_or(Ok(()), |position| Err(stream::cut_short(position)))
    }

    fn start(file_bytes: u64, run_bytes_max: u64, may_grow: bool) -> Result<Step<'static, Self>> {
        Step::start(|round| {
            let head = round.ask_file(0..file_bytes.min(END_BYTES));
            let tail = round.ask_file(file_bytes.saturating_sub(END_BYTES)..file_bytes);
            Partial::next(move |round| {
                let (head, tail) = (round.take(head).freeze(), round.take(tail).freeze());
                let ends = Ends { file_bytes, head, tail };
                match sniff::format(&ends.head)? {
                    sniff::Format::File => file::index(ends, run_bytes_max, round),
                    sniff::Format::Stream => stream::index(ends, run_bytes_max, may_grow, round),
                }
            })
        })
    }

    /// The schema.
    pub fn schema(&self) -> &FileSchema {
        &self.schema
    }

    /// The batches.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The version of a dictionary that the batch at `position` uses, if any has been sent by then.
    pub fn dictionary(&self, id: i64, position: u64) -> Option<&DictionaryVersion> {
        let versions = self.dictionaries.get(&id)?;
        versions.get(versions.partition_point(|version| version.position <= position).checked_sub(1)?)
    }

    /// Every version of a dictionary.
    pub fn dictionary_versions(&self, id: i64) -> &[DictionaryVersion] {
        self.dictionaries.get(&id).map_or(&[], Vec::as_slice)
    }

    /// About how much heap the index takes.
    pub fn heap_bytes(&self) -> usize {
        let segments = self.segments.iter().map(|segment| match segment {
            Segment::Batch { header, .. } => header.heap_bytes(),
            Segment::Run(run) => run.blocks.len() * (size_of::<Block>() + size_of::<u64>()),
        });
        let dictionaries = self.dictionaries.values().flatten().flat_map(|version| &version.parts);
        let headers: usize = segments.chain(dictionaries.map(BatchHeader::heap_bytes)).sum();
        headers + size_of_val(&*self.segments) + self.schema.field_count * 256 + 512
    }
}

impl Segment {
    /// The number of rows, which for a run is known once its headers have been parsed.
    pub fn rows(&self) -> Option<u64> {
        match self {
            Self::Batch { header, .. } => Some(header.rows()),
            Self::Run(run) => run.batch_rows().map(|rows| rows.iter().sum()),
        }
    }
}

impl Run {
    /// The place of the first batch among the file's batches.
    pub fn first_batch(&self) -> u32 {
        self.first_batch
    }

    /// The number of batches.
    pub fn batch_count(&self) -> usize {
        self.blocks.len()
    }

    /// The part of the file that holds all the batches.
    pub fn bytes(&self) -> Range<u64> {
        self.blocks.first().map_or(0, |block| block.start)..self.blocks.last().map_or(0, Block::end)
    }

    /// The rows of each batch, if the headers have been parsed before.
    pub fn batch_rows(&self) -> Option<&[u64]> {
        self.rows.get().map(|rows| &**rows)
    }

    /// Takes the rows of each batch from somebody who has parsed the headers. False if they are known to be others.
    pub fn set_batch_rows(&self, rows: &[u64]) -> bool {
        rows.len() == self.blocks.len() && **self.rows.get_or_init(|| rows.into()) == *rows
    }

    /// Parses each batch's header out of the run's [`bytes`](Self::bytes).
    pub fn headers(&self, schema: &FileSchema, bytes: &[u8]) -> Result<Vec<BatchHeader>> {
        let start = self.bytes().start;
        let headers = self.blocks.iter().map(|block| {
            let header = (block.header().start - start) as usize..(block.header().end - start) as usize;
            block.batch_header(schema, bytes.get(header).unwrap_or_default())
        });
        let headers = headers.collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = headers.iter().map(BatchHeader::rows).collect();
        ensure!(self.set_batch_rows(&rows), "the batches from byte {start} on have other lengths than they had before");
        Ok(headers)
    }
}

/// The two ends of a file, which the first round reads.
struct Ends {
    file_bytes: u64,
    head: arrow_buffer::Buffer,
    tail: arrow_buffer::Buffer,
}

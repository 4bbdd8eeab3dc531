//! Collects a file's messages into an index, in either format.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::{Arc, OnceLock};

use arrow_ipc as fb;

use super::{Block, DictionaryVersion, FileIndex, Run, Segment};
use crate::error::{damaged, ensure};
use crate::schema::NullsSeen;
use crate::{BatchHeader, Error, FileSchema, Result};

/// A batch is small if this many fit in a run.
const SMALL_PER_RUN: u64 = 8;
const GAP_BYTES_MAX: u64 = 4096;

/// Whether `next` may join the run that starts with `first` and ends with `last`.
pub(super) fn extends_run((first, last): (&Block, &Block), next: &Block, run_bytes_max: u64) -> bool {
    let is_small = |block: &Block| block.end() - block.start <= run_bytes_max / SMALL_PER_RUN;
    let is_near = (last.end()..=last.end() + GAP_BYTES_MAX).contains(&next.start);
    is_small(last) && is_small(next) && is_near && next.end() - first.start <= run_bytes_max
}

pub(super) struct Builder {
    pub(super) schema: FileSchema,
    segments: Vec<Segment>,
    batch_count: u32,
    dictionaries: BTreeMap<i64, Vec<DictionaryVersion>>,
    nulls: NullsSeen,
}

impl Builder {
    pub(super) fn new(schema: fb::Schema<'_>) -> Result<Self> {
        let schema = FileSchema::parse(schema, &BTreeSet::new())?;
        Ok(Self {
            schema,
            segments: Vec::new(),
            batch_count: 0,
            dictionaries: BTreeMap::new(),
            nulls: NullsSeen::default(),
        })
    }

    /// Adds neighbouring batches as one segment. `headers` is one for each block, or none for a run that
    /// has not been read.
    pub(super) fn add_batches(&mut self, blocks: &[Block], mut headers: Vec<BatchHeader>) -> Result<()> {
        headers.iter().for_each(|header| self.nulls.note_batch(&self.schema, header));
        let number = self.batch_count;
        let count = u32::try_from(blocks.len()).ok().and_then(|count| number.checked_add(count));
        self.batch_count = count.ok_or_else(|| Error::Limit(format!("the file has more than {} batches", u32::MAX)))?;
        if let Some(header) = headers.pop_if(|_| blocks.len() == 1) {
            self.segments.push(Segment::Batch { number, header: Arc::new(header) });
        } else if !blocks.is_empty() {
            let rows = OnceLock::new();
            if !headers.is_empty() {
                rows.get_or_init(|| headers.iter().map(BatchHeader::rows).collect());
            }
            self.segments.push(Segment::Run(Run { first_batch: number, blocks: blocks.into(), rows }));
        }
        Ok(())
    }

    pub(super) fn has_dictionary(&self, id: i64) -> bool {
        self.dictionaries.contains_key(&id)
    }

    /// In a stream, a dictionary is in force from its place on and may be replaced. In a file it is not.
    pub(super) fn add_dictionary(&mut self, message: fb::Message<'_>, block: &Block, in_stream: bool) -> Result<()> {
        let not_one = || damaged!("the message at byte {} is not a dictionary", block.start);
        let dictionary = message.header_as_dictionary_batch().ok_or_else(not_one)?;
        let id = dictionary.id();
        let values = self.schema.dictionaries.get(&id).ok_or_else(|| damaged!("no field uses dictionary {id}"))?;
        let header =
            BatchHeader::parse(message, dictionary.data().ok_or_else(not_one)?, slice::from_ref(values), block.body())?;
        self.nulls.note_dictionary(id, values, &header);

        let versions = self.dictionaries.entry(id).or_default();
        match versions.last_mut() {
            Some(version) if dictionary.isDelta() => version.parts.push(header),
            previous => {
                ensure!(in_stream || previous.is_none(), "dictionary {id} is replaced, which only a stream may do");
                versions
                    .push(DictionaryVersion { position: if in_stream { block.start } else { 0 }, parts: vec![header] });
            }
        }
        Ok(())
    }

    /// `schema` is the one that the builder started with.
    pub(super) fn finish(self, schema: fb::Schema<'_>) -> Result<FileIndex> {
        let undeclared = self.nulls.undeclared(&self.schema);
        let schema = if undeclared.is_empty() { self.schema } else { FileSchema::parse(schema, &undeclared)? };
        Ok(FileIndex { schema, segments: self.segments, dictionaries: self.dictionaries, cut_at: None })
    }
}

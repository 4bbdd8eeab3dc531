//! The index of one file, from the summaries of its batches in the order of their rows to the finished file.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use foldhash::HashSet;

use super::stored_fields::{StoredField, stored_fields};
use crate::chunk::Identity;
use crate::io::{Derived, Draft};
use crate::scan::{Column, TableFile};
use crate::zones::bloom::{Bloom, hash_alike, hashes_in};
use crate::zones::format::{self, Blooms, Index, Zones};
use crate::zones::index_file::{self, INDEX_BYTES_MAX};
use crate::zones::{Kind, RowAddress, Zone};
use crate::{Error, ErrorKind, Result};

/// A stored zone is about this long.
pub(super) const ZONE_ROWS: u64 = 32 << 10;
/// A Bloom filter is about this long. An id comes back again and again, so shorter ones would add up to more bytes.
const BLOOM_ROWS: u64 = 128 << 10;
/// The rest of a file gets no Bloom filters once its others have this size.
const BLOOM_BYTES_MAX: usize = 64 << 20;
/// Integers that are further apart than this in one batch are taken for hashes.
const HASHED_SPREAD_MIN: u64 = 1 << 60;
/// The last word of a name that says that its column has ids.
const ID_WORDS: [&str; 5] = ["id", "uid", "uuid", "guid", "hash"];

pub(super) struct IndexBuilder {
    draft: Draft,
    derived: Derived,
    source: Identity,
    columns: Vec<Column>,
    /// One for each of those.
    fields: Vec<FieldIndex>,
    summariser: Summariser,
    bloom_bytes: usize,
}

#[derive(Default)]
struct FieldIndex {
    id: u32,
    zones: Zones,
    blooms: Blooms,
    open_bloom: Option<OpenBloom>,
}

/// The rows of the Bloom filter that is being made.
struct OpenBloom {
    addresses: Range<RowAddress>,
    rows: u64,
    /// `None` if some of the rows were not taken for ids.
    hashes: Option<HashSet<u64>>,
}

/// Works out what an index keeps of a batch. Any thread may do that.
#[derive(Clone)]
pub(super) struct Summariser {
    /// For each column, whether its name or type says that it has ids.
    has_ids: Arc<[bool]>,
}

/// What an index keeps of one column of one batch.
pub(super) struct Summary {
    zone: Zone,
    hashes: Option<HashSet<u64>>,
}

impl IndexBuilder {
    /// `None` if the file's index is up to date. The draft is made now, so that a folder that cannot be written fails
    /// before the scan. This blocks.
    pub(super) fn begin(file: &TableFile, derived: &Derived) -> Result<Option<Self>> {
        let (source, path) = (file.open.identity, derived.index());
        if index_file::is_current(path, &source) {
            return Ok(None);
        }
        let draft = Draft::new(path, &file.open.path).map_err(|error| unwritable("index", error).in_file(path))?;
        let mut zoned = stored_fields(file.metadata.ipc.schema());
        zoned.retain(|field| Kind::of(&field.data_type).is_some());
        let summariser = Summariser { has_ids: zoned.iter().map(has_ids).collect() };
        let (columns, fields) =
            zoned.into_iter().map(|it| (it.column, FieldIndex { id: it.id, ..FieldIndex::default() })).unzip();
        Ok(Some(Self { draft, derived: derived.clone(), source, columns, fields, summariser, bloom_bytes: 0 }))
    }

    /// What to scan, in batches of at most [`ZONE_ROWS`].
    pub(super) fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub(super) fn summariser(&self) -> &Summariser {
        &self.summariser
    }

    /// Takes the summaries of the scan's next batch, which was at `rows`.
    pub(super) fn add(&mut self, rows: &Range<RowAddress>, summaries: Vec<Summary>) {
        debug_assert_eq!(summaries.len(), self.fields.len());
        for (field, Summary { zone, hashes }) in self.fields.iter_mut().zip(summaries) {
            self.bloom_bytes +=
                field.add_hashes(rows, zone.rows, hashes.filter(|_| self.bloom_bytes < BLOOM_BYTES_MAX));
            match field.zones.last_mut() {
                // The batches of a run all give its places, so they have to share a zone.
                Some((last_rows, last)) if last_rows.end > rows.start || last.rows + zone.rows <= ZONE_ROWS => {
                    last_rows.end = rows.end;
                    last.merge(&zone);
                }
                _ => field.zones.push((rows.clone(), zone)),
            }
        }
    }

    /// Returns the size of the index. This blocks.
    pub(super) fn finish(self) -> Result<u64> {
        let mut index = Index::default();
        for mut field in self.fields {
            field.close_bloom();
            index.zones.push((field.id, field.zones));
            if !field.blooms.is_empty() {
                index.blooms.push((field.id, field.blooms));
            }
        }
        let (bytes, path) = (format::encode(&self.source, &index), self.derived.index());
        let written = if bytes.len() as u64 > INDEX_BYTES_MAX {
            Err(io::Error::other("it would be larger than 256 MiB"))
        } else {
            self.draft.finish(path, &bytes)
        };
        written.map_err(|error| unwritable("index", error).in_file(path))?;
        Ok(bytes.len() as u64)
    }
}

impl FieldIndex {
    /// Returns the size of the Bloom filter that this has closed, if any.
    fn add_hashes(&mut self, addresses: &Range<RowAddress>, rows: u64, hashes: Option<HashSet<u64>>) -> usize {
        match &mut self.open_bloom {
            // The batches of a run share a filter too.
            Some(open) if open.addresses.end > addresses.start || open.rows + rows <= BLOOM_ROWS => {
                open.addresses.end = addresses.end;
                open.rows += rows;
                match (&mut open.hashes, hashes) {
                    (Some(known), Some(hashes)) => known.extend(hashes),
                    _ => open.hashes = None,
                }
                0
            }
            _ => {
                let closed_bytes = self.close_bloom();
                self.open_bloom = Some(OpenBloom { addresses: addresses.clone(), rows, hashes });
                closed_bytes
            }
        }
    }

    fn close_bloom(&mut self) -> usize {
        let Some(OpenBloom { addresses, hashes: Some(hashes), .. }) = self.open_bloom.take() else { return 0 };
        let bloom = Bloom::of(&hashes);
        let bytes = bloom.bytes().len();
        self.blooms.push((addresses, bloom));
        bytes
    }
}

impl Summariser {
    /// `arrays` are a batch of the builder's [columns](IndexBuilder::columns).
    pub(super) fn summarise(&self, arrays: &[ArrayRef]) -> Result<Vec<Summary>> {
        let summaries = arrays.iter().zip(self.has_ids.iter()).map(|(array, &has_ids)| {
            let zone = Zone::of(array).ok_or_else(|| Error::internal("a column has no zones"))?;
            let hashes = if has_ids || looks_hashed(array, &zone) { hashes_in(array) } else { None };
            Ok(Summary { zone, hashes })
        });
        summaries.collect()
    }
}

fn has_ids(field: &StoredField) -> bool {
    let name = field.name.as_str();
    let ends_with_word = |word: &&str| {
        let Some((before, last)) = name.split_at_checked(name.len().wrapping_sub(word.len())) else { return false };
        let starts_word = !before.ends_with(char::is_alphabetic)
            || (before.ends_with(char::is_lowercase) && last.starts_with(char::is_uppercase));
        last.eq_ignore_ascii_case(word) && starts_word
    };
    let is_uuid = field.data_type == DataType::FixedSizeBinary(16);
    is_uuid || (hash_alike(&field.data_type, &field.data_type) && ID_WORDS.iter().any(ends_with_word))
}

fn looks_hashed(array: &ArrayRef, zone: &Zone) -> bool {
    // The bounds of 64-bit integers are as far apart as the values are.
    let word_of = |bound: &[u8]| bound.try_into().map_or(0, u64::from_be_bytes);
    let spread = zone.min.as_ref().zip(zone.max.as_ref()).map_or(0, |(min, max)| word_of(max).abs_diff(word_of(min)));
    matches!(array.data_type(), DataType::Int64 | DataType::UInt64) && spread > HASHED_SPREAD_MIN
}

/// The error for an index or a copy that cannot be written.
pub(super) fn unwritable(what: &str, error: io::Error) -> Error {
    let message = format!("the {what} cannot be written: {error}; give it another folder (--index-dir)");
    Error::new(ErrorKind::Io, message).with_source(error)
}

//! A chunk: one column over one window of rows, validated and ready to hand out. It is plain or packed.

mod block;
mod identity;
mod key;
mod packed;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use smallvec::SmallVec;

pub(crate) use self::block::{Block, WritableFrame};
pub(crate) use self::identity::Identity;
pub(crate) use self::key::{Key, Part};
pub(crate) use self::packed::{PACKED_CHUNK_BYTES, PackedPart, PackedRows};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Chunk {
    /// The first row, counted from the start of the batch or run. For a unit of a packed copy, from that of the file.
    pub(crate) first_row: u64,
    pub(crate) rows: u64,
    pub(crate) form: Form,
    /// The memory that the rows keep alive, dictionaries aside.
    pub(crate) blocks: SmallVec<[Arc<Block>; 3]>,
    /// This chunk's part of those blocks.
    pub(crate) bytes: usize,
    /// The id of the account that read it.
    pub(crate) loaded_by: u64,
    /// Holding these keeps them pinned in the cache, where other chunks will look for them.
    pub(crate) dictionaries: Vec<Arc<Dictionary>>,
}

pub(crate) enum Form {
    /// One array, or one for each batch of a run.
    Plain(Vec<ArrayRef>),
    Packed(PackedRows),
}

impl Default for Form {
    fn default() -> Self {
        Self::Plain(Vec::new())
    }
}

impl Chunk {
    pub(crate) fn packed(&self) -> Option<&PackedRows> {
        match &self.form {
            Form::Plain(_) => None,
            Form::Packed(packed) => Some(packed),
        }
    }

    /// The part of its memory that so many of its rows stand for.
    pub(crate) fn bytes_of(&self, rows: u64) -> u64 {
        self.share_of(self.bytes, rows)
    }

    /// What it would take to read so many of its rows again.
    pub(crate) fn read_bytes_of(&self, rows: u64) -> u64 {
        self.share_of(self.packed().map_or(self.bytes, |packed| packed.read_bytes), rows)
    }

    /// What so many of its rows take as Arrow.
    pub(crate) fn arrow_bytes_of(&self, rows: u64) -> u64 {
        self.share_of(self.packed().map_or(self.bytes, PackedRows::arrow_bytes), rows)
    }

    fn share_of(&self, bytes: usize, rows: u64) -> u64 {
        let stored_rows = self.packed().map_or(self.rows, PackedRows::stored_rows);
        (bytes as u128 * u128::from(rows.min(self.rows)) / u128::from(stored_rows.max(1))) as u64
    }

    /// Some rows, which count from the chunk's first. Those of a plain chunk point into its memory.
    pub(crate) fn arrays(&self, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        match &self.form {
            Form::Plain(arrays) => {
                let slices = overlaps(arrays.iter().map(|array| array.len()), rows);
                Ok(slices.map(|(at, rows)| arrays[at].slice(rows.start, rows.len())).collect())
            }
            Form::Packed(packed) => {
                let parts = overlaps(packed.parts.iter().map(|part| part.rows.len()), rows);
                parts.map(|(at, rows)| packed.unpack(at, rows)).collect()
            }
        }
    }

    /// The same rows as one array.
    pub(crate) fn array(&self, rows: Range<usize>) -> Result<ArrayRef> {
        match &self.arrays(rows)?[..] {
            [array] => Ok(Arc::clone(array)),
            arrays => ringscan_ipc_reader::join(arrays).map_err(|error| Error::from_reader(&error)),
        }
    }

    /// All the memory that the chunk keeps alive.
    pub(crate) fn all_blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().chain(self.dictionaries.iter().map(|dictionary| &dictionary.block)).map(Arc::as_ref)
    }
}

/// Given the lengths of some parts that lie end to end, finds those that have some of `rows`. Each comes with its index
/// and with those rows, counted from its own start.
pub(crate) fn overlaps(
    lengths: impl Iterator<Item = usize>,
    rows: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut first_row = 0;
    lengths.enumerate().filter_map(move |(at, len)| {
        let inside = rows.start.saturating_sub(first_row)..rows.end.saturating_sub(first_row).min(len);
        first_row += len;
        (!inside.is_empty()).then_some((at, inside))
    })
}

/// One for each column of a span.
pub(crate) type Chunks = Vec<Arc<Chunk>>;

/// The values of a dictionary, loaded once and shared by every chunk and batch that uses them.
///
/// They are on the heap, and charged to the budget. Callers keep them alive for as long as they keep one batch, so in
/// frames they would have to be copied for every batch past the callers' share.
pub(crate) struct Dictionary {
    pub(crate) values: ArrayRef,
    pub(crate) block: Arc<Block>,
}

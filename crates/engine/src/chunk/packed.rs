//! The rows of a packed chunk.
//!
//! There are three kinds. A chunk that the cache has packed, and a unit that was read from a packed copy, each have one
//! part, which is a whole packed array. A view gives the rows of one span out of the units that they lie in. Views are
//! made for each use, and are never cached.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use ringscan_packing::PackedArray;
use smallvec::{SmallVec, smallvec};

use super::Chunk;
use crate::{Error, Result};

/// About what the structures of a packed chunk take on the heap.
pub(crate) const PACKED_CHUNK_BYTES: usize = 768;

#[derive(Clone)]
pub(crate) struct PackedRows {
    /// End to end, these are the chunk's rows.
    pub(crate) parts: SmallVec<[PackedPart; 1]>,
    /// What the parts' keys refer to, in the order that unpacking takes. A unit has none, since its rows may span
    /// several versions of a dictionary.
    pub(crate) dictionary_values: Vec<ArrayRef>,
    /// What was read for all the parts' arrays: Arrow bytes, or those of a packed copy.
    pub(crate) read_bytes: usize,
    /// A view's units. Holding them keeps them pinned in the cache.
    pub(crate) _units: SmallVec<[Arc<Chunk>; 1]>,
}

/// Some rows of one packed array.
#[derive(Clone)]
pub(crate) struct PackedPart {
    pub(crate) array: Arc<PackedArray>,
    pub(crate) rows: Range<usize>,
}

impl PackedRows {
    /// All the rows of one array.
    pub(crate) fn whole(array: PackedArray, dictionary_values: Vec<ArrayRef>, read_bytes: usize) -> Self {
        let part = PackedPart { rows: 0..array.rows(), array: Arc::new(array) };
        Self { parts: smallvec![part], dictionary_values, read_bytes, _units: SmallVec::new() }
    }

    /// The rows of the parts' arrays, which for a view are more than its own.
    pub(super) fn stored_rows(&self) -> u64 {
        self.parts.iter().map(|part| part.array.rows() as u64).sum()
    }

    /// What the parts' arrays would take as Arrow.
    pub(crate) fn arrow_bytes(&self) -> usize {
        self.parts.iter().map(|part| part.array.plain_bytes()).sum()
    }

    /// Some rows of one part, which count from that part's first. The array is on the heap.
    pub(crate) fn unpack(&self, part: usize, rows: Range<usize>) -> Result<ArrayRef> {
        let PackedPart { array, rows: own_rows } = &self.parts[part];
        array
            .unpack(own_rows.start + rows.start..own_rows.start + rows.end, &self.dictionary_values)
            .map_err(|error| Error::from_unpacking(&error))
    }
}

//! Some rows of a packed chunk, on their way to a caller.
//!
//! Each batch is unpacked only when it is asked for, on the caller's thread, so that it is still in the processor's
//! cache when it is used. The arrays are on the heap and belong to the caller. The packed bytes count towards the
//! callers' share only until the last of them has been made.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::Buffer;
use ringscan_kernels::Column;
use ringscan_packing::PackedArray;
use smallvec::SmallVec;

use super::lease::{Held, Lease};
use crate::chunk::{Chunk, PackedPart, PackedRows, overlaps};
use crate::{Error, Result};

pub(crate) struct Unpacker {
    /// Has only the rows that are left.
    rows: PackedRows,
    /// `None` if the packed bytes have been copied to the heap.
    _lease: Option<Lease>,
}

impl Unpacker {
    /// `packed` is the chunk's own, and `rows` count from its first. Also returns the bytes that had to be copied.
    pub(crate) fn new(
        chunk: &Arc<Chunk>,
        packed: &PackedRows,
        held: &Arc<Held>,
        rows: Range<usize>,
    ) -> Result<(Self, usize)> {
        let (lease, mut parts, mut copied_bytes) = (Lease::try_new(chunk, held), SmallVec::new(), 0);
        for (at, rows) in overlaps(packed.parts.iter().map(|part| part.rows.len()), rows) {
            let PackedPart { mut array, rows: part_rows } = packed.parts[at].clone();
            if lease.is_none() {
                copied_bytes += array.bytes().len();
                let copy = PackedArray::open(Buffer::from(array.bytes().as_slice()), array.data_type());
                array = Arc::new(copy.map_err(Error::internal)?);
            }
            parts.push(PackedPart { array, rows: part_rows.start + rows.start..part_rows.start + rows.end });
        }
        let dictionary_values = packed.dictionary_values.clone();
        let rows = PackedRows { parts, dictionary_values, read_bytes: 0, _units: SmallVec::new() };
        Ok((Self { rows, _lease: lease }, copied_bytes))
    }

    /// How many rows [`take`](Self::take) can give as one array.
    pub(crate) fn contiguous_rows(&self) -> usize {
        self.rows.parts.first().map_or(0, |part| part.rows.len())
    }

    /// The next rows, which must be at least one and no more than [`contiguous_rows`](Self::contiguous_rows).
    pub(crate) fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        let array = self.rows.unpack(0, 0..rows)?;
        self.advance(rows);
        Ok(array)
    }

    /// The same rows, still packed. They count towards the callers' share only while this lives.
    pub(crate) fn take_packed(&mut self, rows: usize) -> Column {
        let PackedPart { array, rows: left } = &self.rows.parts[0];
        let column = Column::packed(Arc::clone(array), left.start, self.rows.dictionary_values.clone());
        self.advance(rows);
        column
    }

    fn advance(&mut self, rows: usize) {
        self.rows.parts[0].rows.start += rows;
        if self.rows.parts[0].rows.is_empty() {
            self.rows.parts.remove(0);
        }
    }
}

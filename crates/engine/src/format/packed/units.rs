//! Reads units of a packed copy, and checks them.

use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_schema::DataType;
use ringscan_packing::PackedArray;
use ringscan_uring_sched::Wanted;
use smallvec::SmallVec;
use twox_hash::XxHash3_64;

use super::copy::PackedCopy;
use super::directory::Unit;
use crate::chunk::{Block, Chunk, Chunks, Form, PACKED_CHUNK_BYTES, PackedRows};
use crate::io::{Piece, RangeReader, SMALL_BYTES};
use crate::memory::{Allowance, Stop};
use crate::{Error, ErrorKind, Result};

/// A chunk for each unit, which comes with the type of its field. `source` is the reader of the Arrow file.
pub(crate) async fn read_units(
    source: &RangeReader,
    copy: &PackedCopy,
    units: &[&(Unit, &DataType)],
    allowance: &mut Allowance,
) -> Result<Chunks, Stop> {
    let reader = RangeReader { file: copy.open(&source.io).await?, ..source.clone() };
    let wanted: Vec<_> =
        units.iter().map(|(unit, _)| Wanted { bytes: unit.place.range(), alone: !is_small(unit) }).collect();
    let pieces = reader.read(&wanted, Some(allowance)).await?;
    let chunks = units.iter().zip(pieces).map(|((unit, data_type), piece)| into_chunk(&reader, unit, data_type, piece));
    Ok(chunks.collect::<Result<_>>()?)
}

/// A small unit shares its read with its neighbours, and is then copied to the heap.
fn is_small(unit: &Unit) -> bool {
    u64::from(unit.place.bytes) <= SMALL_BYTES
}

fn into_chunk(reader: &RangeReader, unit: &Unit, data_type: &DataType, piece: Piece) -> Result<Arc<Chunk>> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Damaged, format_args!("it is damaged at byte {}, where {cause}", unit.place.offset))
    };
    let mut bytes = piece.bytes.freeze();
    if XxHash3_64::oneshot(&bytes) != unit.place.checksum {
        return Err(damaged(&"a checksum does not match"));
    }
    let (mut blocks, mut heap_bytes) = (SmallVec::<[_; 3]>::new(), PACKED_CHUNK_BYTES);
    if is_small(unit) {
        bytes = Buffer::from(bytes.as_slice());
        heap_bytes += bytes.len();
    } else {
        blocks.extend(piece.block.and_then(|block| block.upgrade()));
    }
    blocks.push(Block::on_heap(reader.memory().pool.charge(heap_bytes)));

    let array = PackedArray::open(bytes, data_type).map_err(|error| damaged(&error))?;
    let rows = unit.rows.end - unit.rows.start;
    if array.rows() as u64 != rows {
        return Err(damaged(&"a unit has the wrong number of rows"));
    }
    let bytes = blocks.iter().map(|block| block.bytes).sum();
    Ok(Arc::new(Chunk {
        first_row: unit.rows.start,
        rows,
        form: Form::Packed(PackedRows::whole(array, Vec::new(), bytes)),
        blocks,
        bytes,
        loaded_by: reader.account.id,
        dictionaries: Vec::new(),
    }))
}

//! A chunk that is being decoded, and the books of the memory that it will keep alive.

use std::sync::{Arc, Weak};

use arrow_array::ArrayRef;
use foldhash::HashMap;
use ringscan_ipc_reader::{Bytes, Column, Tally};
use smallvec::SmallVec;

use super::dictionary_set::DictionarySet;
use crate::chunk::{Block, Chunk, Chunks, Form};
use crate::io::{Piece, RangeReader};
use crate::runtime::Counter;

/// About what an array's own structures take on the heap.
pub(super) const ARRAY_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Draft {
    first_row: u64,
    pub(super) arrays: Vec<ArrayRef>,
    /// Every block that was lent to the decoder. Those that it has copied out of are gone by the end.
    blocks: Vec<Weak<Block>>,
    dictionary_ids: Vec<i64>,
    heap_bytes: usize,
    copied_bytes: usize,
}

impl Draft {
    pub(super) fn new(column: &Column<'_>, first_row: u64) -> Self {
        Self { first_row, dictionary_ids: column.dictionary_ids(), ..Self::default() }
    }

    /// Notes where a piece is, on its way to the decoder.
    pub(super) fn lend(&mut self, piece: Piece) -> Bytes {
        match piece.block {
            Some(block) if self.blocks.last().is_some_and(|last| last.ptr_eq(&block)) => {}
            Some(block) => self.blocks.push(block),
            None => self.heap_bytes += piece.bytes.len(),
        }
        piece.bytes
    }

    pub(super) fn add(&mut self, array: ArrayRef, tally: &Tally) {
        self.arrays.push(array);
        self.heap_bytes += tally.heap_bytes + ARRAY_BYTES;
        self.copied_bytes += tally.copied_bytes;
    }
}

/// Turns drafts into chunks. Chunks that share a block each count an equal part of it. Call this once nothing but the
/// arrays points into the blocks, so that only the blocks that they need are kept.
pub(super) fn finish_chunks(reader: &RangeReader, mut drafts: Vec<Draft>, dictionaries: &DictionarySet) -> Chunks {
    let mut users = HashMap::<*const Block, usize>::default();
    for draft in &mut drafts {
        draft.blocks.sort_unstable_by_key(Weak::as_ptr);
        draft.blocks.dedup_by(|one, other| one.ptr_eq(other));
        for block in &draft.blocks {
            *users.entry(block.as_ptr()).or_default() += 1;
        }
    }
    reader.account.add(Counter::CopiedBytes, drafts.iter().map(|draft| draft.copied_bytes as u64).sum());
    let finish = |draft: Draft| {
        let mut blocks: SmallVec<[_; 3]> = draft.blocks.iter().filter_map(Weak::upgrade).collect();
        let frame_bytes: usize = blocks.iter().map(|block| block.bytes / users[&Arc::as_ptr(block)]).sum();
        let heap_bytes = draft.heap_bytes + ARRAY_BYTES;
        blocks.push(Block::on_heap(reader.memory().pool.charge(heap_bytes)));
        Arc::new(Chunk {
            first_row: draft.first_row,
            rows: draft.arrays.iter().map(|array| array.len() as u64).sum(),
            form: Form::Plain(draft.arrays),
            blocks,
            bytes: frame_bytes + heap_bytes,
            loaded_by: reader.account.id,
            dictionaries: draft.dictionary_ids.iter().filter_map(|&id| dictionaries.get(id).cloned()).collect(),
        })
    };
    drafts.into_iter().map(finish).collect()
}

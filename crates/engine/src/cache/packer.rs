//! Packs cached chunks in place of evicting them.
//!
//! Whoever needs a frame from a full pool does this, on its own thread and under no lock. Packing a chunk is faster than
//! reading one, and it happens only when a read is about to be made, so data that fits never pays for it.
//!
//! ```text
//! claim the key ─▶ pack to the heap ─▶ drop the plain chunk ─▶ copy into a frame ─▶ put it back
//! ```
//!
//! The plain chunk goes first, so that its frame has room for the packed one. Those who hold it keep it, and those who
//! want it meanwhile wait for the claim. If anything fails, the claim is dropped and the chunk has merely been evicted.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::Buffer;
use ringscan_buffer_pool::FRAME_ALIGN_BYTES;
use ringscan_ipc_reader::Writable;
use ringscan_packing::{PackedArray, dictionaries_of};
use smallvec::SmallVec;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Cache;
use crate::chunk::{Block, Chunk, Form, PACKED_CHUNK_BYTES, PackedRows, WritableFrame};
use crate::memory::{Memory, Packing};

/// The chunks of a run share a frame, which is free only when all have been packed. At most so many are packed in one go.
const GROUP_CHUNKS_MAX: usize = 128;

/// The packed chunks in the cache, in all. These are statistics, which loom need not follow.
#[derive(Default)]
pub(crate) struct PackedTotals {
    bytes: AtomicUsize,
    arrow_bytes: AtomicUsize,
    read_bytes: AtomicUsize,
}

impl PackedTotals {
    /// The memory that they take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The memory that they would take as Arrow.
    pub(crate) fn arrow_bytes(&self) -> usize {
        self.arrow_bytes.load(Relaxed)
    }

    /// How much less they take than was read for them.
    pub(crate) fn saved_bytes(&self) -> usize {
        self.read_bytes.load(Relaxed).saturating_sub(self.bytes())
    }

    pub(super) fn add(&self, chunk: Option<&Chunk>) {
        for (total, bytes) in self.shares(chunk).into_iter().flatten() {
            total.fetch_add(bytes, Relaxed);
        }
    }

    pub(super) fn subtract(&self, chunk: Option<&Chunk>) {
        for (total, bytes) in self.shares(chunk).into_iter().flatten() {
            total.fetch_sub(bytes, Relaxed);
        }
    }

    /// Each total, and a chunk's part of it. `None` unless the chunk is packed.
    fn shares(&self, chunk: Option<&Chunk>) -> Option<[(&AtomicUsize, usize); 3]> {
        let (bytes, packed) = (chunk?.bytes, chunk?.packed()?);
        Some([(&self.bytes, bytes), (&self.arrow_bytes, packed.arrow_bytes()), (&self.read_bytes, packed.read_bytes)])
    }
}

pub(super) fn pack_coldest(cache: &Cache, memory: &Memory) -> Option<Packing> {
    let (mut group, mut has_tried) = (Vec::new(), false);
    while group.len() < GROUP_CHUNKS_MAX
        && let Some((claim, value, recency)) = cache.claim_packable(memory.pool.budget_bytes())
    {
        has_tried = true;
        let Ok(plain) = value.downcast::<Chunk>() else { break };
        // Packing has to save a fifth, or it is not worth the unpacking.
        let Some(on_heap) = OnHeap::pack(&plain, (plain.bytes / 5 * 4).saturating_sub(PACKED_CHUNK_BYTES)) else {
            let bytes = plain.bytes;
            claim.put_back(plain, bytes, recency);
            break;
        };
        let frames: Vec<_> = plain.blocks.iter().filter(|block| block.is_frame()).map(Arc::downgrade).collect();
        drop(plain);
        group.push((claim, on_heap, recency));
        if frames.iter().all(|frame| frame.strong_count() == 0) {
            break;
        }
    }
    let outcome = if group.is_empty() { Packing::Declined } else { Packing::Shrunk };
    for (claim, on_heap, recency) in group {
        if let Some(chunk) = on_heap.into_pool(memory) {
            let bytes = chunk.bytes;
            claim.put_back(Arc::new(chunk), bytes, recency);
        }
    }
    has_tried.then_some(outcome)
}

/// The same rows packed, however little that saves, if their type can be. This is for tests.
pub(crate) fn pack_regardless(plain: Arc<Chunk>, memory: &Memory) -> Arc<Chunk> {
    OnHeap::pack(&plain, usize::MAX).and_then(|on_heap| on_heap.into_pool(memory)).map_or(plain, Arc::new)
}

/// A chunk that has been packed, and is not in the pool yet.
struct OnHeap {
    array: PackedArray,
    dictionary_values: Vec<ArrayRef>,
    /// All that stays the same, and the bytes that the plain chunk took.
    chunk: Chunk,
}

impl OnHeap {
    /// `None` if the packed bytes would be more than `bytes_max`.
    fn pack(plain: &Chunk, bytes_max: usize) -> Option<Self> {
        let Form::Plain(arrays) = &plain.form else { return None };
        let dictionary_values = dictionaries_of(arrays.first()?);
        let has_the_same_dictionaries = |array: &ArrayRef| {
            let mut pairs = dictionaries_of(array).into_iter().zip(&dictionary_values);
            pairs.all(|(its, first)| Arc::ptr_eq(&its, first) || its.to_data().ptr_eq(&first.to_data()))
        };
        if !arrays[1..].iter().all(has_the_same_dictionaries) {
            return None;
        }
        let array = ringscan_packing::pack(arrays, bytes_max)?;
        let Chunk { first_row, rows, bytes, loaded_by, .. } = *plain;
        let dictionaries = plain.dictionaries.clone();
        let chunk = Chunk { first_row, rows, bytes, loaded_by, dictionaries, ..Chunk::default() };
        Some(Self { array, dictionary_values, chunk })
    }

    /// `None` if the kernel has no memory to give.
    fn into_pool(self, memory: &Memory) -> Option<Chunk> {
        let (packed, mut blocks, mut heap_bytes) = (self.array.bytes(), SmallVec::new(), PACKED_CHUNK_BYTES);
        let bytes = if packed.len() < FRAME_ALIGN_BYTES {
            heap_bytes += packed.len();
            // The packer's own buffer may have spare room, which a copy has not.
            Buffer::from(packed.as_slice())
        } else {
            let (mut frame, block) = WritableFrame::new(memory.frame_for_packed(packed.len()).ok()?);
            frame[..packed.len()].copy_from_slice(packed);
            blocks.extend(block.upgrade());
            frame.freeze().slice_with_length(0, packed.len())
        };
        blocks.push(Block::on_heap(memory.pool.charge(heap_bytes)));
        let array = PackedArray::open(bytes, self.array.data_type()).ok()?;
        let form = Form::Packed(PackedRows::whole(array, self.dictionary_values, self.chunk.bytes));
        Some(Chunk { form, bytes: blocks.iter().map(|block: &Arc<Block>| block.bytes).sum(), blocks, ..self.chunk })
    }
}

//! The callers' share of the pool, and the leases that count against it.
//!
//! A block counts once, however many leases cover it. Whenever a block has a lease, its bytes are in the total.

use std::sync::Arc;

use ringscan_buffer_pool::sync::atomic::AtomicUsize;
use ringscan_buffer_pool::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::chunk::{Block, Chunk};

/// The pool memory that callers' batches keep alive, their dictionaries included.
#[derive(Debug)]
pub(crate) struct Held {
    bytes: AtomicUsize,
    bytes_max: AtomicUsize,
}

impl Held {
    pub(crate) fn new(bytes_max: usize) -> Self {
        Self { bytes: AtomicUsize::new(0), bytes_max: AtomicUsize::new(bytes_max) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn resize(&self, bytes_max: usize) {
        self.bytes_max.store(bytes_max, Relaxed);
    }

    /// Adds a lease to a block, unless the block is not held yet and does not fit the share.
    fn try_hold(&self, block: &Block) -> bool {
        let one_more_if_held = |leases: usize| (leases > 0).then_some(leases + 1);
        if block.leases.fetch_update(AcqRel, Acquire, one_more_if_held).is_ok() {
            return true;
        }
        // The bytes are counted before the lease is, so nobody can join a lease that is then refused.
        let bytes_max = self.bytes_max.load(Relaxed);
        let with_block = |bytes: usize| (bytes + block.bytes <= bytes_max).then_some(bytes + block.bytes);
        if self.bytes.fetch_update(Relaxed, Relaxed, with_block).is_err() {
            return false;
        }
        let another_came_first = block.leases.fetch_add(1, AcqRel) > 0;
        if another_came_first {
            self.bytes.fetch_sub(block.bytes, Relaxed);
        }
        true
    }

    fn release(&self, block: &Block) {
        let leases = block.leases.fetch_sub(1, AcqRel);
        debug_assert!(leases > 0, "a block was released more often than it was held");
        if leases == 1 {
            self.bytes.fetch_sub(block.bytes, Relaxed);
        }
    }
}

/// Keeps a chunk alive, and counts its blocks as held.
pub(super) struct Lease {
    chunk: Arc<Chunk>,
    held: Arc<Held>,
}

impl Lease {
    /// `None` if the chunk does not fit the callers' share.
    pub(super) fn try_new(chunk: &Arc<Chunk>, held: &Arc<Held>) -> Option<Self> {
        for (held_blocks, block) in chunk.all_blocks().enumerate() {
            if !held.try_hold(block) {
                for block in chunk.all_blocks().take(held_blocks) {
                    held.release(block);
                }
                return None;
            }
        }
        Some(Self { chunk: Arc::clone(chunk), held: Arc::clone(held) })
    }

    pub(super) fn chunk(&self) -> &Chunk {
        &self.chunk
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        for block in self.chunk.all_blocks() {
            self.held.release(block);
        }
    }
}

#[cfg(test)]
#[cfg(feature = "loom")]
mod loom_tests {
    use ringscan_buffer_pool::Pool;

    use super::*;

    /// Two threads each try to lease one chunk of 10 bytes, and this returns how many got a lease.
    fn lease_twice(bytes_max: usize) -> usize {
        let blocks = [Block::on_heap(Pool::new(1 << 20, false).charge(10))].into_iter().collect();
        let chunk = Arc::new(Chunk { blocks, ..Chunk::default() });
        let held = Arc::new(Held::new(bytes_max));
        let (their_chunk, their_held) = (Arc::clone(&chunk), Arc::clone(&held));
        let theirs = loom::thread::spawn(move || Lease::try_new(&their_chunk, &their_held));
        let leases: Vec<_> = [Lease::try_new(&chunk, &held), theirs.join().unwrap()].into_iter().flatten().collect();
        let count = leases.len();
        assert_eq!(held.bytes(), if count == 0 { 0 } else { 10 });
        drop(leases);
        assert_eq!(held.bytes(), 0);
        count
    }

    #[test]
    fn loom_nobody_joins_a_lease_that_does_not_fit() {
        loom::model(|| assert_eq!(lease_twice(9), 0));
    }

    #[test]
    fn loom_a_block_with_two_leases_counts_once() {
        loom::model(|| assert_eq!(lease_twice(20), 2));
    }
}

//! Who is asking the store, and what is to become of the chunks that are read for them.

use std::sync::Arc;

use ringscan_buffer_pool::Pace;

use crate::cache::CacheHint;
use crate::chunk::Chunk;
use crate::io::LastCopy;
use crate::memory::GrowthPolicy;
use crate::runtime::{Account, Counter};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    /// Chunks that are read go into the cache, and others may join their reads.
    Keep(CacheHint),
    /// Cached chunks are used, and nothing is added.
    Bypass,
}

/// One scan, warming or prefetch.
pub(crate) struct Requester {
    pub(crate) account: Arc<Account>,
    pub(super) caching: Caching,
    pub(super) last_copy: LastCopy,
}

impl Requester {
    pub(crate) fn new(account: Arc<Account>, caching: Caching) -> Self {
        Self { account, caching, last_copy: LastCopy::default() }
    }

    pub(crate) fn release_local_copy(&self) {
        self.last_copy.release();
    }

    pub(super) fn growth_policy(&self) -> GrowthPolicy {
        match self.caching {
            Caching::Keep(CacheHint::Needed) => GrowthPolicy::Grow,
            _ => GrowthPolicy::Recycle(Pace::Gentle),
        }
    }

    /// Counts the part of a chunk that `rows` stand for, unless this requester read the chunk itself.
    pub(super) fn count_served(&self, counter: Counter, chunk: &Chunk, rows: u64) {
        if chunk.loaded_by != self.account.id {
            self.account.add(counter, chunk.read_bytes_of(rows));
        }
    }
}

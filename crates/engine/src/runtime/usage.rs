//! The figures of an account, as callers see them.

use std::time::Duration;

/// One of the figures of a [`Usage`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Counter {
    ReadBytes,
    CachedBytes,
    SharedBytes,
    CopiedBytes,
    DecompressedBytes,
    PackedBytes,
    UnpackedBytes,
    IoWaitNanos,
    MemoryWaitNanos,
    Morsels,
    PrunedMorsels,
    DynamicallyPrunedMorsels,
    FilteredMorsels,
    TotalledMorsels,
}

/// What a scan, a group or the whole engine has used so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes read from disk, with metadata and the padding that direct reads need.
    pub read_bytes: u64,
    /// Bytes served from chunks that another scan or a prefetch had left in the cache, at the size that was read.
    pub cached_bytes: u64,
    /// Bytes got by joining a read that another scan had in flight.
    pub shared_bytes: u64,
    /// Bytes copied: to align them, to keep a dictionary, or because callers held their share of the pool.
    pub copied_bytes: u64,
    /// Bytes produced by decompression.
    pub decompressed_bytes: u64,
    /// Bytes of packed chunks that rows were delivered from, whether those were cached or read from a packed copy.
    pub packed_bytes: u64,
    /// The Arrow bytes that those stand for.
    pub unpacked_bytes: u64,
    /// Time that consumers waited for their next rows, summed over consumers.
    pub io_wait: Duration,
    /// Time that rows which somebody was waiting for queued for memory.
    pub memory_wait: Duration,
    /// The stretches of rows that scans were cut into. Each is read or skipped as a whole.
    pub morsels: u64,
    /// Morsels not read because zone maps, Bloom filters or Hive values ruled them out.
    pub pruned_morsels: u64,
    /// Morsels not read because a top-k or a join ruled them out as it ran.
    pub dynamically_pruned_morsels: u64,
    /// Morsels dropped because no row of the filter's columns passed.
    pub filtered_morsels: u64,
    /// Morsels not read because zones had the totals that a query wanted of them.
    pub totalled_morsels: u64,
}

impl Usage {
    pub(crate) fn plus(self, other: &Self) -> Self {
        Self {
            read_bytes: self.read_bytes + other.read_bytes,
            cached_bytes: self.cached_bytes + other.cached_bytes,
            shared_bytes: self.shared_bytes + other.shared_bytes,
            copied_bytes: self.copied_bytes + other.copied_bytes,
            decompressed_bytes: self.decompressed_bytes + other.decompressed_bytes,
            packed_bytes: self.packed_bytes + other.packed_bytes,
            unpacked_bytes: self.unpacked_bytes + other.unpacked_bytes,
            io_wait: self.io_wait + other.io_wait,
            memory_wait: self.memory_wait + other.memory_wait,
            morsels: self.morsels + other.morsels,
            pruned_morsels: self.pruned_morsels + other.pruned_morsels,
            dynamically_pruned_morsels: self.dynamically_pruned_morsels + other.dynamically_pruned_morsels,
            filtered_morsels: self.filtered_morsels + other.filtered_morsels,
            totalled_morsels: self.totalled_morsels + other.totalled_morsels,
        }
    }
}

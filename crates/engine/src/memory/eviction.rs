//! How the memory layer asks for room, without knowing what is cached.

use super::Memory;

/// Whatever holds memory that can be given up. The cache is the one implementation.
pub(crate) trait Evict: Send + Sync {
    /// Packs an entry, or a few that share a frame, or finds that they do not pack. `None` if none is left to try.
    fn pack_coldest(&self, memory: &Memory) -> Option<Packing>;

    /// Drops one entry, and returns its size. `None` if there is none that may go.
    fn evict(&self, pressure: Pressure) -> Option<usize>;

    /// Has the next evictions consider every entry, also those that were pinned not long ago. This takes linear time.
    fn reconsider_pinned(&self);

    /// The bytes that running prefetches have read and nobody has used yet.
    fn prefetched_bytes(&self) -> usize;
}

/// How an attempt to pack some entries has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Packing {
    Shrunk,
    /// They stay as they are, and will not be tried again.
    Declined,
}

/// The state of the pool when room is asked for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pressure {
    pub(crate) budget_bytes: usize,
    /// What has been read and not yet used. The cache has to hold that on top of its share for new entries.
    pub(crate) unused_bytes: usize,
    /// What is being read, and will be in the cache soon.
    pub(crate) loading_bytes: usize,
    /// The pool could grow instead, so only an entry that is unlikely to be wanted again may go.
    pub(crate) spare_only: bool,
}

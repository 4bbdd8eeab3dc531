//! File formats: from wanted chunks to byte ranges, and from bytes to chunks. Nothing here looks in the cache.

pub(crate) mod ipc;
pub(crate) mod packed;

//! The key under which a chunk, a dictionary or a file's metadata is cached.

use super::identity::Identity;

/// What is cached, of which version of which file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) file: Identity,
    pub(crate) part: Part,
    /// Whether the value is packed, or may be later. Scans with packing turned off have chunks of their own.
    pub(crate) may_pack: bool,
}

impl Key {
    /// The key of something that is never packed.
    pub(crate) const fn plain(file: Identity, part: Part) -> Self {
        Self { file, part, may_pack: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Metadata,
    Dictionary {
        id: i64,
        position: u64,
    },
    /// One field over some rows of a batch: a whole window, or the part of one that a wide scan reads.
    Window {
        batch: u32,
        field: u32,
        first_row: u64,
        rows: u64,
    },
    /// One field over a run of small batches.
    Run {
        first_batch: u32,
        field: u32,
    },
    /// One field over some rows of the file, as a packed copy has it.
    Unit {
        field: u32,
        first_row: u64,
        rows: u64,
    },
}

//! The entries that an eviction has found pinned, and when it is worth looking at them again.
//!
//! Nothing announces that an entry is no longer pinned. A look at them all is therefore paid for by what has happened
//! since the last one, which keeps the cost of each insertion and each search constant.

/// A look is due once the cache has taken in this part of the budget, or of the bytes here if those are more. So entries
/// that could have gone never keep the pool over its budget by more than that.
const BYTES_PARTS: usize = 32;
/// A search that finds nothing to evict pays for a look at this many entries.
const ENTRIES_PER_FAILED_SEARCH: usize = 64;

pub(super) struct SetAside<T> {
    entries: Vec<T>,
    bytes: usize,
    has_packable: bool,
    /// These two count from the last look.
    admitted_bytes: usize,
    failed_searches: usize,
}

impl<T> Default for SetAside<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), bytes: 0, has_packable: false, admitted_bytes: 0, failed_searches: 0 }
    }
}

impl<T> SetAside<T> {
    pub(super) fn push(&mut self, bytes: usize, is_packable: bool, entry: T) {
        self.bytes += bytes;
        self.has_packable |= is_packable;
        self.entries.push(entry);
    }

    pub(super) fn has_packable(&self) -> bool {
        self.has_packable
    }

    pub(super) fn note_admitted(&mut self, bytes: usize) {
        self.admitted_bytes = self.admitted_bytes.saturating_add(bytes);
    }

    pub(super) fn note_failed_search(&mut self) {
        self.failed_searches += 1;
    }

    /// A few entries are always worth a look.
    pub(super) fn is_due(&self, budget_bytes: usize) -> bool {
        self.entries.len() <= (self.failed_searches + 1) * ENTRIES_PER_FAILED_SEARCH
            || self.admitted_bytes >= budget_bytes.max(self.bytes) / BYTES_PARTS
    }

    pub(super) fn take_all(&mut self) -> Vec<T> {
        std::mem::take(self).entries
    }
}

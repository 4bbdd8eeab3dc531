//! The room that prefetches share: what they are reading, and what they have cached that nobody has used yet.
//!
//! A prefetch's loads wait in line for this room, and so go on as earlier chunks are used. The chunks of a prefetch that
//! has been dropped stay cached but give up their room, so that cancelled queries cannot hold back later ones.

use foldhash::HashMap;
use ringscan_buffer_pool::sync::Mutex;

use crate::memory::{Admission, Permit};
use crate::runtime::Priority;

pub(crate) struct Prefetched {
    room: Admission<()>,
    /// The room of each running prefetch's unused chunks, by the id of its account.
    unused: Mutex<HashMap<u64, Permit<()>>>,
}

impl Default for Prefetched {
    fn default() -> Self {
        Self { room: Admission::new(0), unused: Mutex::default() }
    }
}

impl Prefetched {
    pub(super) fn total_bytes(&self) -> usize {
        self.room.admitted()
    }

    /// The room is half the budget.
    pub(crate) fn follow_budget(&self, budget_bytes: usize) {
        self.room.resize(budget_bytes / 2);
    }

    /// Starts counting for a prefetch.
    pub(crate) fn begin(&self, prefetch: u64) {
        self.unused.lock().insert(prefetch, self.room.empty_permit());
    }

    pub(crate) fn end(&self, prefetch: u64) {
        self.unused.lock().remove(&prefetch);
    }

    /// Waits until there is room to read `bytes` more. Keep the permit until they are in the cache.
    pub(crate) async fn reserve(&self, bytes: usize) -> Permit<()> {
        // Admission gives only urgent loads all of its capacity, and serves those in order.
        self.room.acquire(bytes, &Priority::urgent()).await
    }

    pub(super) fn note_cached(&self, prefetch: u64, bytes: usize) {
        if let Some(permit) = self.unused.lock().get_mut(&prefetch) {
            permit.try_grow(permit.bytes() + bytes, true);
        }
    }

    /// A chunk has had its first use, or has left the cache without one.
    pub(super) fn note_gone(&self, prefetch: u64, bytes: usize) {
        if let Some(permit) = self.unused.lock().get_mut(&prefetch) {
            permit.give_back(bytes);
        }
    }
}

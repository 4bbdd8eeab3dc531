//! The cache between every scan and the disk: chunks, dictionaries and files' metadata.
//!
//! A hit takes one shard's lock and stores a timestamp. Only misses and evictions take the policy's lock.
//! A miss leaves a claim in the map, so that concurrent misses share one read. An entry is pinned while
//! anybody else has its value, and eviction passes over it.

#[cfg(test)]
#[cfg(feature = "loom")]
mod loom_tests;
mod packer;
mod policy;
mod prefetched;
mod set_aside;
mod shared_scans;
#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod traces;

use std::any::Any;
use std::collections::hash_map::Entry as MapEntry;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use self::packer::{PackedTotals, pack_regardless};
use self::policy::{Policy, Recency, Resident};
pub(crate) use self::prefetched::Prefetched;
pub(crate) use self::shared_scans::{RecentlyLoaded, ScanPosition, SharedScans};
use crate::chunk::{Chunk, Key};
use crate::memory::{Evict, Memory, Packing, Pressure};
use crate::runtime::Priority;
use crate::runtime::oneshot;

const SHARDS: usize = if cfg!(feature = "loom") { 1 } else { 256 };

type Value = Arc<dyn Any + Send + Sync>;

struct Entry {
    key: Key,
    fingerprint: u64,
    value: Value,
    bytes: usize,
    recency: Recency,
    /// The prefetch that read it, until somebody else uses it. Otherwise zero, which is no account's id.
    prefetched_by: AtomicU64,
    is_packable: bool,
}

impl Entry {
    fn chunk(&self) -> Option<&Chunk> {
        self.value.downcast_ref()
    }
}

impl Resident for Arc<Entry> {
    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn recency(&self) -> &Recency {
        &self.recency
    }

    fn is_pinned(&self) -> bool {
        Arc::strong_count(&self.value) > 1
    }

    fn is_awaiting_use(&self) -> bool {
        self.prefetched_by.load(Relaxed) != 0
    }

    fn is_packable(&self) -> bool {
        self.is_packable
    }
}

enum Slot {
    Ready(Arc<Entry>),
    /// Somebody is loading it. Each waiter comes with the id of its account.
    Claimed {
        priority: Arc<Priority>,
        waiters: Vec<(u64, oneshot::Sender<Value>)>,
    },
}

#[repr(align(64))]
#[derive(Default)]
struct Shard(Mutex<HashMap<Key, Slot>>);

pub(crate) struct Cache {
    shards: Box<[Shard]>,
    hasher: RandomState,
    /// Taken before a shard's lock, when both are held.
    policy: Mutex<Policy<Arc<Entry>>>,
    /// Ticks with each insertion and each scan. Hits only read it.
    clock: AtomicU64,
    pub(crate) prefetched: Prefetched,
    pub(crate) packed: PackedTotals,
}

pub(crate) enum Lookup<'a, T> {
    Hit(Arc<T>),
    /// A load with this priority has claimed it.
    Join(Arc<Priority>, Joined),
    Miss(Claim<'a>),
}

/// The wait for somebody else's load.
pub(crate) struct Joined(oneshot::Receiver<Value>);

impl Joined {
    /// `None` if the load was given up. Look the key up again then.
    pub(crate) async fn value<T: Any + Send + Sync>(self) -> Option<Arc<T>> {
        self.0.await?.downcast().ok()
    }
}

/// The duty to load a key. Dropping it passes that duty to whoever looks next.
pub(crate) struct Claim<'a> {
    cache: &'a Cache,
    key: Key,
}

/// What is known of a new entry's future.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CacheHint {
    Unknown,
    /// Every scan of its file needs it, or a service asked to have it warm.
    Needed,
    /// A caller has said that it will ask for it soon.
    Prefetched,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            hasher: RandomState::default(),
            policy: Mutex::new(Policy::default()),
            clock: AtomicU64::new(1),
            prefetched: Prefetched::default(),
            packed: PackedTotals::default(),
        }
    }
}

impl Cache {
    pub(crate) fn bytes(&self) -> usize {
        self.policy.lock().bytes()
    }

    /// Advances the clock, so that later uses count as more recent than all earlier ones.
    pub(crate) fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed) + 1
    }

    /// Whether `key` is here. A running scan will want it, so it counts as recent, though not as used.
    pub(crate) fn peek(&self, key: &Key) -> bool {
        let shard = self.shard(key).lock();
        let Some(Slot::Ready(entry)) = shard.get(key) else { return false };
        entry.recency.refresh(self.clock.load(Relaxed));
        true
    }

    /// Whether `key` was evicted not long ago, so that a larger cache would have had it.
    pub(crate) fn remembers(&self, key: &Key) -> bool {
        self.policy.lock().remembers(self.hasher.hash_one(key))
    }

    pub(crate) fn get<T: Any + Send + Sync>(&self, key: &Key, scan: u64) -> Option<Arc<T>> {
        let shard = self.shard(key).lock();
        let Some(Slot::Ready(entry)) = shard.get(key) else { return None };
        self.hit(entry, scan)
    }

    pub(crate) fn lookup<T: Any + Send + Sync>(&self, key: Key, scan: u64, priority: &Arc<Priority>) -> Lookup<'_, T> {
        let mut shard = self.shard(&key).lock();
        let slot = match shard.entry(key) {
            MapEntry::Occupied(slot) => slot.into_mut(),
            MapEntry::Vacant(vacant) => {
                vacant.insert(Slot::Claimed { priority: Arc::clone(priority), waiters: Vec::new() });
                return Lookup::Miss(Claim { cache: self, key });
            }
        };
        match slot {
            Slot::Ready(entry) => Lookup::Hit(self.hit(entry, scan).expect("each kind of key has one type of value")),
            Slot::Claimed { priority, waiters } => {
                let (sender, receiver) = oneshot::channel();
                waiters.push((scan, sender));
                Lookup::Join(Arc::clone(priority), Joined(receiver))
            }
        }
    }

    /// Shows `visit` each chunk's key and size, and whether it is packed.
    pub(crate) fn for_each_chunk(&self, mut visit: impl FnMut(&Key, usize, bool)) {
        for shard in &self.shards {
            for slot in shard.0.lock().values() {
                if let Slot::Ready(entry) = slot
                    && let Some(chunk) = entry.chunk()
                {
                    visit(&entry.key, entry.bytes, chunk.packed().is_some());
                }
            }
        }
    }

    /// Drops every entry whose key matches. Those who hold one keep it.
    pub(crate) fn purge(&self, matches: impl Fn(&Key) -> bool) {
        let mut policy = self.policy.lock();
        let purged = policy.remove_where(|entry| matches(&entry.key));
        for entry in &purged {
            self.unlist(entry);
        }
        drop(policy);
    }

    fn hit<T: Any + Send + Sync>(&self, entry: &Entry, scan: u64) -> Option<Arc<T>> {
        let now = self.clock.load(Relaxed);
        if self.mark_used(entry, scan) {
            entry.recency.first_use(now, scan)
        } else {
            entry.recency.touch(now, scan)
        }
        Arc::clone(&entry.value).downcast().ok()
    }

    /// Notes that `scan` uses an entry, and tells whether that is the first use of a prefetched one.
    fn mark_used(&self, entry: &Entry, scan: u64) -> bool {
        let prefetch = entry.prefetched_by.load(Relaxed);
        prefetch != 0 && prefetch != scan && self.forget_prefetch(entry)
    }

    /// Takes an entry out of its prefetch's unused bytes, and tells whether it was still among them.
    fn forget_prefetch(&self, entry: &Entry) -> bool {
        let prefetch = entry.prefetched_by.swap(0, Relaxed);
        if prefetch != 0 {
            self.prefetched.note_gone(prefetch, entry.bytes);
        }
        prefetch != 0
    }

    /// Takes an entry that has left the policy out of the map.
    fn unlist(&self, entry: &Entry) {
        let listed = self.shard(&entry.key).lock().remove(&entry.key);
        debug_assert!(matches!(listed, Some(Slot::Ready(_))), "an entry was in the policy and not in the map");
        self.forget_prefetch(entry);
        self.packed.subtract(entry.chunk());
    }

    /// Takes the coldest packable entry out of the cache, and leaves a claim in its place. Whoever wants the entry
    /// meanwhile joins that claim, as they would a read.
    fn claim_packable(&self, budget_bytes: usize) -> Option<(Claim<'_>, Value, Recency)> {
        let mut policy = self.policy.lock();
        let entry = policy.take_packable(budget_bytes, self.clock.load(Relaxed))?;
        let claimed = Slot::Claimed { priority: Priority::urgent(), waiters: Vec::new() };
        let listed = self.shard(&entry.key).lock().insert(entry.key, claimed);
        debug_assert!(matches!(listed, Some(Slot::Ready(_))), "an entry was in the policy and not in the map");
        Some((Claim { cache: self, key: entry.key }, Arc::clone(&entry.value), entry.recency.duplicate()))
    }

    fn shard(&self, key: &Key) -> &Mutex<HashMap<Key, Slot>> {
        &self.shards[(self.hasher.hash_one(key) >> 32) as usize % self.shards.len()].0
    }
}

impl Evict for Cache {
    fn pack_coldest(&self, memory: &Memory) -> Option<Packing> {
        packer::pack_coldest(self, memory)
    }

    fn evict(&self, pressure: Pressure) -> Option<usize> {
        let mut policy = self.policy.lock();
        let victim = policy.evict(pressure, self.clock.load(Relaxed))?;
        self.unlist(&victim);
        drop(policy);
        Some(victim.bytes)
    }

    fn reconsider_pinned(&self) {
        self.policy.lock().recall_unpinned(self.clock.load(Relaxed));
    }

    fn prefetched_bytes(&self) -> usize {
        self.prefetched.total_bytes()
    }
}

impl Claim<'_> {
    /// Puts the value that `scan` has loaded in the cache, and hands it to those who joined the load.
    pub(crate) fn publish(self, value: Value, bytes: usize, scan: u64, hint: CacheHint, pressure: Pressure) {
        let mut prefetched_by = 0;
        if hint == CacheHint::Prefetched {
            prefetched_by = scan;
            self.cache.prefetched.note_cached(scan, bytes);
        }
        let is_packed = value.downcast_ref::<Chunk>().is_some_and(|chunk| chunk.packed().is_some());
        let entry = Entry {
            prefetched_by: AtomicU64::new(prefetched_by),
            is_packable: self.key.may_pack && !is_packed,
            ..self.entry(value, bytes, Recency::new(self.cache.tick(), scan))
        };
        self.list(entry, |policy, entry| policy.admit(entry, hint == CacheHint::Needed, pressure));
    }

    /// Ends a claim from [`Cache::claim_packable`]. The value keeps its rank, and is not packed again.
    fn put_back(self, value: Value, bytes: usize, recency: Recency) {
        let entry = self.entry(value, bytes, recency);
        self.list(entry, Policy::protect);
    }

    fn entry(&self, value: Value, bytes: usize, recency: Recency) -> Entry {
        let (key, fingerprint) = (self.key, self.cache.hasher.hash_one(self.key));
        Entry { key, fingerprint, value, bytes, recency, prefetched_by: AtomicU64::new(0), is_packable: false }
    }

    fn list(self, entry: Entry, file: impl FnOnce(&mut Policy<Arc<Entry>>, Arc<Entry>)) {
        let (cache, key, entry) = (self.cache, self.key, Arc::new(entry));
        std::mem::forget(self);
        // This pins the value until the waiters have it.
        let value = Arc::clone(&entry.value);
        cache.packed.add(entry.chunk());

        // Both at once, so that an entry is in the map exactly while it is in the policy.
        let mut policy = cache.policy.lock();
        let claimed = cache.shard(&key).lock().insert(key, Slot::Ready(Arc::clone(&entry)));
        file(&mut policy, Arc::clone(&entry));
        drop(policy);
        debug_assert!(matches!(claimed, Some(Slot::Claimed { .. })), "a value was published without its claim");
        if let Some(Slot::Claimed { waiters, .. }) = claimed {
            for (scan, waiter) in waiters {
                cache.mark_used(&entry, scan);
                waiter.send(Arc::clone(&value));
            }
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let claimed = self.cache.shard(&self.key).lock().remove(&self.key);
        drop(claimed);
    }
}

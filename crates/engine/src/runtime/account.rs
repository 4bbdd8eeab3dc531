//! On whose account work is done: a scan, its query and its group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicU64, Ordering::Relaxed};
use ringscan_uring_sched::Flow;

use super::telemetry::{self, Instrument};
use super::turns::Share;
use super::usage::{Counter, Usage};

/// A scan counts as short, and goes ahead of long ones, until it has asked for this much.
const SHORT_BYTES_MAX: u64 = 16 << 20;

/// In the order of their numbers.
const COUNTERS: [Counter; 14] = {
    use Counter::*;
    [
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
    ]
};

#[derive(Debug, Default)]
struct Counters([AtomicU64; COUNTERS.len()]);

impl Counters {
    fn usage(&self) -> Usage {
        let get = |counter: Counter| self.0[counter as usize].load(Relaxed);
        Usage {
            read_bytes: get(Counter::ReadBytes),
            cached_bytes: get(Counter::CachedBytes),
            shared_bytes: get(Counter::SharedBytes),
            copied_bytes: get(Counter::CopiedBytes),
            decompressed_bytes: get(Counter::DecompressedBytes),
            packed_bytes: get(Counter::PackedBytes),
            unpacked_bytes: get(Counter::UnpackedBytes),
            io_wait: Duration::from_nanos(get(Counter::IoWaitNanos)),
            memory_wait: Duration::from_nanos(get(Counter::MemoryWaitNanos)),
            morsels: get(Counter::Morsels),
            pruned_morsels: get(Counter::PrunedMorsels),
            dynamically_pruned_morsels: get(Counter::DynamicallyPrunedMorsels),
            filtered_morsels: get(Counter::FilteredMorsels),
            totalled_morsels: get(Counter::TotalledMorsels),
        }
    }
}

#[derive(Debug)]
struct Group {
    id: u64,
    counters: Counters,
}

/// Every group that has scanned, by name. Scans with no group share the one called "".
#[derive(Debug, Default)]
pub(crate) struct Accounts {
    groups: Mutex<BTreeMap<String, Arc<Group>>>,
    next_scan: AtomicU64,
}

impl Accounts {
    /// Scans with the same `query` share one share. Without it, a scan is a query of its own.
    pub(crate) fn open(&self, group: &str, weight: u32, query: Option<u64>) -> Arc<Account> {
        let instruments = COUNTERS.map(|counter| Instrument::new(counter, group));
        if !self.groups.lock().contains_key(group) {
            telemetry::group_began(group);
        }
        let mut groups = self.groups.lock();
        let id = groups.len() as u64;
        let group = groups.entry(group.into()).or_insert_with(|| Arc::new(Group { id, counters: Counters::default() }));
        let id = self.next_scan.fetch_add(1, Relaxed) + 1;
        let query = query.unwrap_or(!id);
        Arc::new(Account {
            id,
            query,
            weight,
            group: Arc::clone(group),
            asked_bytes: AtomicU64::new(0),
            instruments,
            counters: Counters::default(),
        })
    }

    /// An account for work that belongs to no scan, such as reading the metadata for a snapshot.
    pub(crate) fn open_ungrouped(&self) -> Arc<Account> {
        self.open("", 1, None)
    }

    pub(crate) fn usage(&self) -> BTreeMap<String, Usage> {
        self.groups.lock().iter().map(|(name, group)| (name.clone(), group.counters.usage())).collect()
    }
}

/// One scan, prefetch or snapshot.
#[derive(Debug)]
pub(crate) struct Account {
    /// Never zero.
    pub(crate) id: u64,
    query: u64,
    weight: u32,
    group: Arc<Group>,
    asked_bytes: AtomicU64,
    instruments: [Instrument; COUNTERS.len()],
    counters: Counters,
}

impl Account {
    /// The scheduler's view of this account, for a request of `bytes`.
    pub(crate) fn flow(&self, bytes: u64) -> Flow {
        let short = self.asked_bytes.fetch_add(bytes, Relaxed) < SHORT_BYTES_MAX;
        Flow { group: self.group.id, weight: self.weight, query: self.query, short }
    }

    /// The decode workers' view of it.
    pub(crate) fn share(&self) -> Share {
        Share { group: Some(self.group.id), weight: self.weight }
    }

    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        if amount > 0 {
            self.instruments[counter as usize].add(amount);
            self.counters.0[counter as usize].fetch_add(amount, Relaxed);
            self.group.counters.0[counter as usize].fetch_add(amount, Relaxed);
        }
    }

    /// A consumer has waited this long for its next rows.
    pub(crate) fn note_wait(&self, wait: Duration) {
        self.add(Counter::IoWaitNanos, wait.as_nanos() as u64);
    }

    pub(crate) fn usage(&self) -> Usage {
        self.counters.usage()
    }
}

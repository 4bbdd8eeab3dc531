//! What goes to the `metrics` recorder, if the process has one. docs/operations.md lists it all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::Ordering::Relaxed;
use ringscan_uring_sched::BackendKind;

use crate::account::Counter;
use crate::engine::Core;
use crate::runtime::Alarm;

/// Gauges are set when a scan ends, and at most this often while scans read.
const GAUGE_PERIOD: Duration = Duration::from_millis(100);
/// And this often after that, for as long as callers keep batches or snapshots.
const HELD_PERIOD: Duration = Duration::from_secs(1);

/// How a scan ended.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Finished,
    Dropped,
    TimedOut,
    Failed,
}

impl Outcome {
    const ALL: [Self; 4] = [Self::Finished, Self::Dropped, Self::TimedOut, Self::Failed];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Dropped => "dropped",
            Self::TimedOut => "timed_out",
            Self::Failed => "failed",
        }
    }

    fn counter(self, group: &str) -> metrics::Counter {
        counter!("ringscan_scans_total", "group" => group.to_owned(), "outcome" => self.label())
    }
}

const BYTE_COUNTERS: [(Counter, &str, &str); 5] = [
    (Counter::ReadBytes, "ringscan_read_bytes_total", "Read from disk"),
    (Counter::CachedBytes, "ringscan_cached_bytes_total", "Served from the cache"),
    (Counter::SharedBytes, "ringscan_shared_bytes_total", "Got by joining another scan's read"),
    (Counter::CopiedBytes, "ringscan_copied_bytes_total", "Copied to align them, or because callers hold their share"),
    (Counter::DecompressedBytes, "ringscan_decompressed_bytes_total", "Produced by decompression"),
];
const SKIPS: [(Counter, &str); 3] = [
    (Counter::PrunedMorsels, "zone_maps"),
    (Counter::DynamicallyPrunedMorsels, "dynamic_filters"),
    (Counter::FilteredMorsels, "filter_first"),
];

type Gauge = (&'static str, &'static str, fn(&Core) -> usize);

const GAUGES: [Gauge; 12] = [
    ("ringscan_budget_bytes", "The memory budget", |core| core.memory.pool.budget_bytes()),
    ("ringscan_resident_bytes", "Memory that counts towards the budget", |core| {
        core.memory.pool.stats().counted_bytes()
    }),
    ("ringscan_cache_bytes", "Memory that the cache holds", |core| core.memory.cache.bytes()),
    ("ringscan_held_bytes", "Pool memory that callers' batches keep alive", |core| core.memory.held.bytes()),
    ("ringscan_zone_bytes", "Memory that zone maps take", |core| core.memory.zone_bytes.load(Relaxed)),
    ("ringscan_running_scans", "Scans that have started and not ended", |core| core.running_scans.load(Relaxed)),
    ("ringscan_in_flight_reads", "Reads with the kernel", |core| core.scheduler.stats().in_flight_reads),
    ("ringscan_in_flight_budget_bytes", "The limit on bytes in flight", |core| {
        core.scheduler.stats().in_flight_bytes_max
    }),
    ("ringscan_open_files", "Files that are open", |core| core.descriptors.open_count()),
    ("ringscan_uses_io_uring", "0 if reads go through pread threads", |core| {
        (core.scheduler.stats().backend == BackendKind::Uring).into()
    }),
    ("ringscan_uses_direct_io", "0 if some file went through the page cache", |core| {
        core.descriptors.buffered_reason().is_none().into()
    }),
    ("ringscan_uses_huge_pages", "0 if the pool was last seen on small pages", |core| {
        core.memory.had_huge_pages().into()
    }),
];

pub(crate) fn describe() {
    for (_, name, help) in BYTE_COUNTERS {
        describe_counter!(name, Unit::Bytes, help);
    }
    for (name, help, _) in GAUGES {
        describe_gauge!(name, help);
    }
    describe_counter!("ringscan_morsels_total", "The stretches of rows that scans were cut into");
    describe_counter!("ringscan_skipped_morsels_total", "Morsels that were skipped, by reason");
    describe_counter!("ringscan_scans_total", "Scans that have ended, by outcome");
    describe_counter!("ringscan_failed_snapshots_total", "Times that a table's files could not be listed or opened");
    counter!("ringscan_failed_snapshots_total").increment(0);
    describe_histogram!("ringscan_scan_seconds", Unit::Seconds, "From a scan's making to its end");
    describe_histogram!("ringscan_io_wait_seconds", Unit::Seconds, "Each wait of a consumer for its next rows");
    describe_histogram!("ringscan_memory_wait_seconds", Unit::Seconds, "Each wait of wanted rows for memory");
}

/// One of an account's counters, as the recorder has it.
#[derive(Debug)]
pub(crate) enum Instrument {
    Count(metrics::Counter),
    /// Each amount is one wait, in nanoseconds.
    Waits(metrics::Histogram),
}

impl Instrument {
    pub(crate) fn new(counter: Counter, group: &str) -> Self {
        let group = group.to_owned();
        if let Some((_, name, _)) = BYTE_COUNTERS.into_iter().find(|it| it.0 == counter) {
            return Self::Count(counter!(name, "group" => group));
        }
        match (counter, SKIPS.into_iter().find(|it| it.0 == counter)) {
            (_, Some((_, reason))) => {
                Self::Count(counter!("ringscan_skipped_morsels_total", "group" => group, "reason" => reason))
            }
            (Counter::IoWaitNanos, _) => Self::Waits(histogram!("ringscan_io_wait_seconds", "group" => group)),
            (Counter::MemoryWaitNanos, _) => Self::Waits(histogram!("ringscan_memory_wait_seconds", "group" => group)),
            _ => Self::Count(counter!("ringscan_morsels_total", "group" => group)),
        }
    }

    pub(crate) fn add(&self, amount: u64) {
        match self {
            Self::Count(counter) => counter.increment(amount),
            Self::Waits(histogram) => histogram.record(Duration::from_nanos(amount)),
        }
    }
}

/// A series that began at 1 would have no rate, and an alert would miss the first failure.
pub(crate) fn group_began(group: &str) {
    for outcome in Outcome::ALL {
        outcome.counter(group).increment(0);
    }
}

pub(crate) fn snapshot_failed() {
    counter!("ringscan_failed_snapshots_total").increment(1);
}

pub(crate) fn scan_ended(group: &str, outcome: Outcome, took: Duration) {
    outcome.counter(group).increment(1);
    histogram!("ringscan_scan_seconds", "group" => group.to_owned()).record(took);
}

#[derive(Default)]
pub(crate) struct Gauges {
    last_set: Mutex<Option<Instant>>,
    next: Mutex<Option<Alarm>>,
}

impl Core {
    pub(crate) fn set_gauges(&self) {
        for (name, _, value) in GAUGES {
            gauge!(name).set(value(self) as f64);
        }
    }

    /// Sets them now, and again until callers have let go of everything.
    pub(crate) fn follow_gauges(self: &Arc<Self>) {
        let is_held = self.memory.held.bytes() > 0 || self.descriptors.open_count() > 0;
        self.set_gauges();
        let (mut next, this) = (self.gauges.next.lock(), Arc::downgrade(self));
        if is_held && next.is_none() {
            let again = move || {
                if let Some(this) = this.upgrade() {
                    *this.gauges.next.lock() = None;
                    this.follow_gauges();
                }
            };
            *next = self.timer.at(Instant::now() + HELD_PERIOD, again).ok();
        }
    }

    pub(crate) fn refresh_gauges(&self) {
        let mut last = self.gauges.last_set.lock();
        if last.is_none_or(|last| last.elapsed() >= GAUGE_PERIOD) {
            *last = Some(Instant::now());
            drop(last);
            self.set_gauges();
        }
    }
}

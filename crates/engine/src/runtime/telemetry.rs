//! The counters and histograms that go to the `metrics` recorder, if the process has one. docs/operations.md lists them.

use std::time::Duration;

use metrics::{Unit, counter, describe_counter, describe_histogram, histogram};

use super::usage::Counter;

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

const BYTE_COUNTERS: [(Counter, &str, &str); 7] = [
    (Counter::ReadBytes, "ringscan_read_bytes_total", "Read from disk"),
    (Counter::CachedBytes, "ringscan_cached_bytes_total", "Served from the cache"),
    (Counter::SharedBytes, "ringscan_shared_bytes_total", "Got by joining another scan's read"),
    (Counter::CopiedBytes, "ringscan_copied_bytes_total", "Copied to align them, or because callers hold their share"),
    (Counter::DecompressedBytes, "ringscan_decompressed_bytes_total", "Produced by decompression"),
    (Counter::PackedBytes, "ringscan_packed_bytes_total", "Packed bytes that rows were delivered from"),
    (Counter::UnpackedBytes, "ringscan_unpacked_bytes_total", "The Arrow bytes that those stand for"),
];
const SKIPS: [(Counter, &str); 4] = [
    (Counter::PrunedMorsels, "zone_maps"),
    (Counter::DynamicallyPrunedMorsels, "dynamic_filters"),
    (Counter::FilteredMorsels, "filter_first"),
    (Counter::TotalledMorsels, "zone_totals"),
];

pub(crate) fn describe() {
    for (_, name, help) in BYTE_COUNTERS {
        describe_counter!(name, Unit::Bytes, help);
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

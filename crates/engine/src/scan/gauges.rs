//! The gauges that go to the `metrics` recorder, if the process has one. docs/operations.md lists them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{describe_gauge, gauge};
use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use ringscan_uring_sched::BackendKind;

use crate::memory::{PAGE_CHECK_PERIOD, PageSize};
use crate::runtime::{Alarm, Timer};
use crate::store::ChunkStore;
use crate::zones::ZoneBudget;

/// Gauges are set when a scan ends, and at most this often while scans read.
const READING_PERIOD: Duration = Duration::from_millis(100);
/// And this often after that, for as long as callers keep batches or snapshots.
const HELD_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Gauges {
    store: Arc<ChunkStore>,
    zone_budget: Arc<ZoneBudget>,
    running_scans: Arc<AtomicUsize>,
    timer: Arc<Timer>,
    schedule: Mutex<Schedule>,
}

#[derive(Default)]
struct Schedule {
    last_set: Option<Instant>,
    set_again: Option<Alarm>,
    check_pages: Option<Alarm>,
}

impl Gauges {
    pub(super) fn new(
        store: &Arc<ChunkStore>,
        zone_budget: &Arc<ZoneBudget>,
        running_scans: &Arc<AtomicUsize>,
        timer: &Arc<Timer>,
    ) -> Arc<Self> {
        let this = Self {
            store: Arc::clone(store),
            zone_budget: Arc::clone(zone_budget),
            running_scans: Arc::clone(running_scans),
            timer: Arc::clone(timer),
            schedule: Mutex::default(),
        };
        for (name, help, _) in this.read() {
            describe_gauge!(name, help);
        }
        this.set();
        Arc::new(this)
    }

    /// The name, meaning and value of each.
    fn read(&self) -> [(&'static str, &'static str, usize); 14] {
        let (memory, descriptors) = (self.store.memory(), &self.store.io.descriptors);
        let (pool, io) = (memory.pool.stats(), self.store.io.scheduler.stats());
        let packed = self.store.packed_totals();
        let uses_io_uring = io.backend == BackendKind::Uring;
        let uses_direct_io = descriptors.buffered_reason().is_none();
        let uses_huge_pages = memory.pages.last_seen() != PageSize::Small;
        [
            ("ringscan_budget_bytes", "The memory budget", pool.budget_bytes),
            ("ringscan_resident_bytes", "Memory that counts towards the budget", pool.counted_bytes()),
            ("ringscan_cache_bytes", "Memory that the cache holds", self.store.cached_bytes()),
            ("ringscan_packed_cache_bytes", "The part of the cache that is packed", packed.bytes()),
            ("ringscan_packed_cache_arrow_bytes", "What that part would take as Arrow", packed.arrow_bytes()),
            ("ringscan_held_bytes", "Pool memory that callers' batches keep alive", memory.held.bytes()),
            ("ringscan_zone_bytes", "Memory that zone maps take", self.zone_budget.bytes()),
            ("ringscan_running_scans", "Scans that have started and not ended", self.running_scans.load(Relaxed)),
            ("ringscan_in_flight_reads", "Reads with the kernel", io.in_flight_reads),
            ("ringscan_in_flight_budget_bytes", "The limit on bytes in flight", io.in_flight_bytes_max),
            ("ringscan_open_files", "Files that are open", descriptors.open_count()),
            ("ringscan_uses_io_uring", "0 if reads go through pread threads", uses_io_uring.into()),
            ("ringscan_uses_direct_io", "0 if some file went through the page cache", uses_direct_io.into()),
            ("ringscan_uses_huge_pages", "0 if the pool was last seen on small pages", uses_huge_pages.into()),
        ]
    }

    pub(crate) fn set(&self) {
        for (name, _, value) in self.read() {
            gauge!(name).set(value as f64);
        }
    }

    /// Call after each load.
    pub(super) fn note_reading(self: &Arc<Self>) {
        let mut schedule = self.schedule.lock();
        if schedule.last_set.is_none_or(|last| last.elapsed() >= READING_PERIOD) {
            schedule.last_set = Some(Instant::now());
            self.check_pages_later(&mut schedule);
            drop(schedule);
            self.set();
        }
    }

    /// Sets the gauges now, and again until callers have let go of everything.
    pub(super) fn follow(self: &Arc<Self>) {
        let is_held = self.store.memory().held.bytes() > 0 || self.store.io.descriptors.open_count() > 0;
        self.set();
        let mut schedule = self.schedule.lock();
        self.check_pages_later(&mut schedule);
        if is_held && schedule.set_again.is_none() {
            schedule.set_again = self.after(HELD_PERIOD, |this| {
                this.schedule.lock().set_again = None;
                this.follow();
            });
        }
    }

    /// Asking the kernel for the pool's page size is slow, so it happens now and then, on a thread that may block.
    fn check_pages_later(self: &Arc<Self>, schedule: &mut Schedule) {
        if schedule.check_pages.is_some() {
            return;
        }
        schedule.check_pages = self.after(PAGE_CHECK_PERIOD, |this| {
            let io = Arc::clone(&this.store.io);
            let check = io.file_threads.spawn(async move {
                this.schedule.lock().check_pages = None;
                this.store.memory().check_pages();
                this.set();
                Ok(())
            });
            check.detach();
        });
    }

    /// The alarm does not keep the engine alive. `None` if the timer cannot start, and the gauges then merely lag.
    fn after(self: &Arc<Self>, delay: Duration, action: fn(Arc<Self>)) -> Option<Alarm> {
        let this = Arc::downgrade(self);
        let ring = move || {
            if let Some(this) = this.upgrade() {
                action(this);
            }
        };
        self.timer.at(Instant::now() + delay, ring).ok()
    }
}

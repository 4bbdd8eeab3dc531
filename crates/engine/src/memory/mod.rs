//! Who may have how much of the budget.
//!
//! ```text
//! |◀──────── admission: half ────────▶|◀─ held by callers: a quarter ─▶|   the cache fills
//! |◀─ read-ahead ─▶|                                                       whatever is idle
//! ```
//!
//! Waiting happens in one place, [`Admission`], and only for loads that finish without a consumer's help.
//! Getting a frame after that never waits: it recycles, evicts or grows. Callers never cause a wait
//! either: past their share they get copies ([`Held`]). So no scan waits for memory that a consumer must free.

mod admission;
mod block;
mod lease;

use std::io;
use std::sync::Arc;

use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::AtomicUsize;
use ringscan_buffer_pool::{Frame, Grower, HUGE_PAGE_BYTES, Pace, Pool};

pub(crate) use self::admission::{Admission, Parked, Permit, STALE_AFTER};
pub(crate) use self::block::{Block, WritableFrame};
pub(crate) use self::lease::{Held, Lent, detach, detach_row};
use crate::cache::{Cache, Pressure};
use crate::load::Chunks;
use crate::size::Size;
use crate::{EngineBuilder, Error, ErrorKind, MemoryGrowth, PageSize, Result};

/// The pool grows this far on demand: enough frames to cycle through, and a cache for small tables.
const WORKING_BYTES: usize = 96 << 20;
/// A morsel of many columns is read in shorter windows past this, however large the budget.
const MORSEL_BYTES_MAX: usize = 256 << 20;

pub(crate) struct Memory {
    pub(crate) pool: Pool,
    pub(crate) cache: Cache,
    pub(crate) admission: Admission<Chunks>,
    pub(crate) held: Arc<Held>,
    /// What all zone maps take. It is charged to the pool too.
    pub(crate) zone_bytes: Arc<AtomicUsize>,
    grower: Grower,
    growth: MemoryGrowth,
    /// The page size, and the resident bytes when it was looked up.
    page_size: Mutex<Option<(usize, PageSize)>>,
}

/// How a load would rather get a frame while the pool is below its budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Appetite {
    /// Recycle a cached chunk's frame, and have the pool grow in the background at this pace.
    Recycle(Pace),
    /// Grow, since the point of the read is to fill the cache.
    Grow,
}

impl Memory {
    pub(crate) fn new(settings: &EngineBuilder) -> io::Result<Self> {
        let pool = Pool::new(settings.memory_bytes, settings.huge_pages);
        pool.grow(HUGE_PAGE_BYTES)?;
        if settings.growth == MemoryGrowth::AtStart {
            let limit = ringscan_buffer_pool::limits::memory_bytes();
            if settings.memory_bytes > limit {
                let (asked, limit) = (Size(settings.memory_bytes as u64), Size(limit as u64));
                return Err(io::Error::other(format!("{asked} cannot be faulted in under a memory limit of {limit}")));
            }
            while pool.grow(HUGE_PAGE_BYTES)? {}
        }
        Ok(Self {
            cache: Cache::default(),
            admission: Admission::new(settings.memory_bytes / 2),
            held: Arc::new(Held::new(settings.memory_bytes / 4)),
            zone_bytes: Arc::default(),
            grower: Grower::spawn(pool.clone())?,
            growth: settings.growth,
            page_size: Mutex::new(None),
            pool,
        })
    }

    /// The most that one morsel of more than one row may take. Every column costs some whole pages however
    /// few rows are read, so shorter windows cannot make that part smaller.
    pub(crate) fn morsel_bytes_max(&self, columns: usize) -> u64 {
        let budget = self.pool.budget_bytes();
        ((budget / 8).min(MORSEL_BYTES_MAX) + columns * (16 << 10)).min(budget / 4 * 3) as u64
    }

    /// The most that all scans together may read ahead.
    pub(crate) fn read_ahead_bytes_max(&self) -> u64 {
        self.pool.budget_bytes() as u64 / 4
    }

    /// A warm frame. The caller has been admitted for it, or bounds it in some other way.
    pub(crate) fn frame(&self, bytes: usize, appetite: Appetite) -> Result<Frame> {
        let refused =
            |error| Error::new(ErrorKind::Memory, format_args!("cannot get {} of memory: {error}", Size(bytes as u64)));
        let mut appetite = if self.growth == MemoryGrowth::Background { appetite } else { Appetite::Grow };
        loop {
            if let Some(frame) = self.pool.take_warm(bytes) {
                return Ok(frame);
            }
            let pool = self.pool.stats();
            let can_grow = pool.headroom_bytes() >= bytes.next_multiple_of(HUGE_PAGE_BYTES);
            if let Appetite::Recycle(pace) = appetite
                && can_grow
                && pool.resident_bytes >= WORKING_BYTES
            {
                match self.cache.evict(Pressure { spare_only: true, ..self.pressure() }) {
                    Some(evicted_bytes) => self.grower.want(evicted_bytes, pace),
                    None => appetite = Appetite::Grow,
                }
                continue;
            }
            // Eviction seldom frees many neighbours, so a large frame is made by moving free pages.
            if bytes > 2 * HUGE_PAGE_BYTES && pool.resident_bytes - pool.frame_bytes > 2 * bytes {
                self.pool.make_headroom(bytes);
            }
            if let Some(frame) = self.pool.take_new(bytes).map_err(refused)? {
                return Ok(frame);
            }
            if self.cache.evict(self.pressure()).is_none() {
                return self.pool.take_regardless(bytes).map_err(refused);
            }
        }
    }

    /// Evicts until frames and heap charges fit the budget, or nothing more can go.
    pub(crate) fn settle(&self) {
        let is_over =
            || Some(self.pool.stats()).is_some_and(|pool| pool.frame_bytes + pool.charged_bytes > pool.budget_bytes);
        while is_over() && self.cache.evict(self.pressure()).is_some() {}
    }

    pub(crate) fn pressure(&self) -> Pressure {
        let parked_bytes = self.admission.parked();
        Pressure {
            budget_bytes: self.pool.budget_bytes(),
            unused_bytes: parked_bytes + self.cache.unused_bytes(),
            loading_bytes: self.admission.admitted().saturating_sub(parked_bytes),
            spare_only: false,
        }
    }

    pub(crate) fn resize(&self, budget_bytes: usize) {
        self.admission.resize(budget_bytes / 2);
        self.held.resize(budget_bytes / 4);
        self.pool.resize(budget_bytes);
        while self.pool.stats().counted_bytes() > budget_bytes && self.cache.evict(self.pressure()).is_some() {
            self.pool.make_headroom(0);
        }
        if self.growth == MemoryGrowth::AtStart {
            self.grower.want(self.pool.stats().headroom_bytes(), Pace::Full);
        }
    }

    /// From the last look, since each means reading the process's memory map.
    pub(crate) fn had_huge_pages(&self) -> bool {
        let known = *self.page_size.lock();
        known.map_or_else(|| self.page_size(), |(_, size)| size) != PageSize::Small
    }

    pub(crate) fn page_size(&self) -> PageSize {
        let resident_bytes = self.pool.stats().resident_bytes;
        let mut known = self.page_size.lock();
        let (_, size) = known.filter(|(bytes, _)| *bytes == resident_bytes).unwrap_or_else(|| {
            let report = self.pool.page_report();
            let sizes = [
                (report.hugetlb_bytes, PageSize::ReservedHuge),
                (report.transparent_bytes, PageSize::TransparentHuge),
                (report.small_bytes, PageSize::Small),
            ];
            sizes.into_iter().max_by_key(|(bytes, _)| *bytes).unwrap_or(sizes[2])
        });
        *known = Some((resident_bytes, size));
        size
    }
}

//! Who may have how much of the budget.
//!
//! ```text
//! |◀──────── admission: half ────────▶|◀─ held by callers: a quarter ─▶|   the cache fills
//! |◀─ read-ahead ─▶|                                                       whatever is idle
//! ```
//!
//! Waiting happens in one place, [`Admission`], and only for loads that finish without a consumer's help.
//! Getting a frame after that never waits: it recycles, grows, packs or evicts. Callers never cause a wait
//! either: past their share they get copies ([`Held`]). So no scan waits for memory that a consumer must free.

mod admission;
mod allowance;
mod eviction;
mod lease;
mod lent;
mod pages;
mod unpacker;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use ringscan_buffer_pool::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use ringscan_buffer_pool::{Frame, Grower, HUGE_PAGE_BYTES, Pace, Pool, PoolStats, limits};

pub(crate) use self::admission::{Admission, Parked, Permit};
pub(crate) use self::allowance::{Allowance, Stop};
pub(crate) use self::eviction::{Evict, Packing, Pressure};
pub(crate) use self::lease::Held;
pub(crate) use self::lent::{Lent, detach, detach_array, detach_row, exact_slice};
pub use self::pages::PageSize;
pub(crate) use self::pages::{PAGE_CHECK_PERIOD, PageWatch};
pub(crate) use self::unpacker::Unpacker;
use crate::chunk::Chunks;
use crate::runtime::{Account, Counter, Priority, Timer};
use crate::size::Size;
use crate::{Error, ErrorKind, Result};

/// The pool grows this far on demand: enough frames to cycle through, and a cache for small tables.
const WORKING_BYTES: usize = 96 << 20;
/// A morsel of many columns is read in shorter windows past this, however large the budget.
const MORSEL_BYTES_MAX: usize = 256 << 20;
/// One request for room tries to pack only so many chunks in vain, and then evicts. That bounds its delay when the
/// cache is full of data that does not pack.
const DECLINES_MAX: usize = 64;
/// Nothing is packed while the engine is over its budget by this part of it.
const OVERSHOOT_PARTS: usize = 16;
/// Pages that are partly free may take the engine over its budget by this part of it. Past that, they are emptied.
const SCATTER_PARTS: usize = 8;

/// When the pool faults its memory in. First touch can be slower than the disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryGrowth {
    /// In the background, while scans recycle the frames that exist. The first query is as fast as it
    /// can be, and the cache keeps only part of what it reads.
    #[default]
    Background,
    /// As scans need it. The cache keeps all that fits from the first query on, which slows that query.
    OnDemand,
    /// All of it, before [`EngineBuilder::build`](crate::EngineBuilder::build) returns. This suits a service.
    AtStart,
}

/// How one load would rather get a frame while the pool is below its budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GrowthPolicy {
    /// Recycle a cached chunk's frame, and have the pool grow in the background at this pace.
    Recycle(Pace),
    /// Grow, since the point of the read is to fill the cache.
    Grow,
}

pub(crate) struct Memory {
    pub(crate) pool: Pool,
    pub(crate) admission: Admission<Chunks>,
    pub(crate) held: Arc<Held>,
    pub(crate) pages: PageWatch,
    cache: Arc<dyn Evict>,
    grower: Grower,
    growth: MemoryGrowth,
    /// What has been evicted for the heap's sake since that last freed any memory.
    evicted_in_vain_bytes: AtomicUsize,
}

impl Memory {
    pub(crate) fn new(pool: Pool, growth: MemoryGrowth, cache: Arc<dyn Evict>, timer: Arc<Timer>) -> io::Result<Self> {
        let budget_bytes = pool.budget_bytes();
        pool.grow(HUGE_PAGE_BYTES)?;
        if growth == MemoryGrowth::AtStart {
            let limit = limits::pool_bytes_max(pool.wants_huge_pages());
            if budget_bytes > limit {
                let (asked, limit) = (Size(budget_bytes as u64), Size(limit as u64));
                return Err(io::Error::other(format!("{asked} cannot be faulted in under a memory limit of {limit}")));
            }
            while pool.grow(HUGE_PAGE_BYTES)? {}
        }
        Ok(Self {
            admission: Admission::with_timer(budget_bytes / 2, timer),
            held: Arc::new(Held::new(budget_bytes / 4)),
            pages: PageWatch::new(&pool),
            cache,
            grower: Grower::spawn(pool.clone())?,
            growth,
            evicted_in_vain_bytes: AtomicUsize::new(0),
            pool,
        })
    }

    pub(crate) fn budget_bytes(&self) -> u64 {
        self.pool.budget_bytes() as u64
    }

    /// Asks the kernel which pages back the pool, and has those that a fork has split made whole again. This is slow.
    pub(crate) fn check_pages(&self) {
        if self.pages.check_now().small_bytes > 0 {
            self.grower.restore_huge_pages();
        }
    }

    /// The most that one morsel of more than one row may take. Every column costs some whole pages however
    /// few rows are read, so shorter windows cannot make that part smaller.
    pub(crate) fn morsel_bytes_max(&self, columns: usize) -> u64 {
        let budget = self.pool.budget_bytes();
        ((budget / 8).min(MORSEL_BYTES_MAX) + columns * (16 << 10)).min(budget / 4 * 3) as u64
    }

    /// The most that all scans together may read ahead.
    pub(crate) fn read_ahead_bytes_max(&self) -> u64 {
        self.budget_bytes() / 4
    }

    /// Waits until `bytes` are free for a load. The load may then spend up to `limit_bytes` if there is room.
    pub(crate) async fn admit(
        &self,
        bytes: u64,
        limit_bytes: u64,
        priority: &Arc<Priority>,
        account: &Account,
    ) -> Allowance {
        let (was_urgent, asked) = (priority.is_urgent(), Instant::now());
        let permit = self.admission.acquire(bytes as usize, priority).await;
        if was_urgent {
            account.add(Counter::MemoryWaitNanos, asked.elapsed().as_nanos() as u64);
        }
        Allowance::new(permit, limit_bytes)
    }

    /// The error for something that cannot be split, and is larger than the budget.
    pub(crate) fn too_large(&self, what: &str, needed_bytes: u64) -> Error {
        let (needed, budget) = (Size(needed_bytes), Size(self.budget_bytes()));
        Error::new(
            ErrorKind::Memory,
            format_args!("{what} needs at least {needed} of memory, and the budget is {budget}; raise it (--memory)"),
        )
    }

    /// A warm frame. The caller has been admitted for it, or bounds it in some other way.
    pub(crate) fn frame(&self, bytes: usize, policy: GrowthPolicy) -> Result<Frame> {
        self.get_frame(bytes, policy, DECLINES_MAX)
    }

    /// A frame for a chunk that has just been packed. This packs no others, so that packing never nests.
    pub(crate) fn frame_for_packed(&self, bytes: usize) -> Result<Frame> {
        self.get_frame(bytes, GrowthPolicy::Grow, 0)
    }

    fn get_frame(&self, bytes: usize, policy: GrowthPolicy, mut declines_left: usize) -> Result<Frame> {
        let refused = |error: io::Error| {
            Error::new(ErrorKind::Memory, format_args!("cannot get {} of memory: {error}", Size(bytes as u64)))
                .with_source(error)
        };
        let mut policy = if self.growth == MemoryGrowth::Background { policy } else { GrowthPolicy::Grow };
        loop {
            if let Some(frame) = self.pool.take_warm(bytes) {
                return Ok(frame);
            }
            let pool = self.pool.stats();
            let can_grow = pool.headroom_bytes() >= bytes.next_multiple_of(HUGE_PAGE_BYTES);
            if let GrowthPolicy::Recycle(pace) = policy
                && can_grow
                && pool.resident_bytes >= WORKING_BYTES
            {
                match self.cache.evict(Pressure { spare_only: true, ..self.pressure() }) {
                    Some(evicted_bytes) => self.grower.want(evicted_bytes, pace),
                    None => policy = GrowthPolicy::Grow,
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
            if !self.pack_some(&mut declines_left) && self.cache.evict(self.pressure()).is_none() {
                return self.pool.take_regardless(bytes).map_err(refused);
            }
        }
    }

    /// Makes room by packing a cached chunk, and tells whether it could.
    fn pack_some(&self, declines_left: &mut usize) -> bool {
        // Packing turns frames into heap in part, and the pool can give back only pages that are wholly free.
        let pool = self.pool.stats();
        if pool.counted_bytes() > pool.budget_bytes + pool.budget_bytes / OVERSHOOT_PARTS {
            return false;
        }
        while *declines_left > 0 {
            match self.cache.pack_coldest(self) {
                Some(Packing::Shrunk) => return true,
                Some(Packing::Declined) => *declines_left -= 1,
                None => break,
            }
        }
        false
    }

    /// Packs, and then evicts, until frames and heap charges fit the budget, or nothing more can go.
    pub(crate) fn evict_to_budget(&self) {
        let mut declines_left = DECLINES_MAX;
        loop {
            let pool = self.pool.stats();
            let has_too_many_frames = pool.frame_bytes + pool.charged_bytes > pool.budget_bytes;
            if !has_too_many_frames && !has_no_room_for_heap(pool) {
                return;
            }
            if has_too_many_frames && self.pack_some(&mut declines_left) {
                continue;
            }
            let Some(evicted_bytes) = self.cache.evict(self.pressure()) else { return };
            if !has_too_many_frames && self.is_evicting_in_vain(pool, evicted_bytes) {
                return;
            }
        }
    }

    /// Notes an eviction for the heap's sake, and tells whether too many in a row have freed no memory.
    ///
    /// One that frees none is usual: a dictionary can go only after the chunks that use it, and a page only after all
    /// its frames. But the memory may also be pinned by running queries, and then the cache is emptied for nothing.
    fn is_evicting_in_vain(&self, before: PoolStats, evicted_bytes: usize) -> bool {
        let freed_bytes = before.counted_bytes().saturating_sub(self.pool.stats().counted_bytes());
        if freed_bytes >= evicted_bytes / 2 {
            self.evicted_in_vain_bytes.store(0, Relaxed);
            return false;
        }
        self.evicted_in_vain_bytes.fetch_add(evicted_bytes, Relaxed) > before.budget_bytes / 2
    }

    pub(crate) fn pressure(&self) -> Pressure {
        let parked_bytes = self.admission.parked();
        Pressure {
            budget_bytes: self.pool.budget_bytes(),
            unused_bytes: parked_bytes + self.cache.prefetched_bytes(),
            loading_bytes: self.admission.admitted().saturating_sub(parked_bytes),
            spare_only: false,
        }
    }

    pub(crate) fn resize(&self, budget_bytes: usize) {
        self.admission.resize(budget_bytes / 2);
        self.held.resize(budget_bytes / 4);
        self.cache.reconsider_pinned();
        // Packing needs frames, so it comes before the pool starts to refuse them.
        let mut declines_left = usize::MAX;
        let used_bytes = |pool: PoolStats| pool.frame_bytes + pool.charged_bytes;
        while used_bytes(self.pool.stats()) > budget_bytes && self.pack_some(&mut declines_left) {}
        self.pool.resize(budget_bytes);
        while self.pool.stats().counted_bytes() > budget_bytes && self.cache.evict(self.pressure()).is_some() {
            self.pool.make_headroom(0);
        }
        if self.growth == MemoryGrowth::AtStart {
            self.grower.want(self.pool.stats().headroom_bytes(), Pace::Full);
        }
    }
}

/// Whether heap entries, such as dictionaries, do not fit beside the pool's pages, some of which may be free.
///
/// The pool keeps up to half the budget resident for reads to cycle through. It gives back the rest in whole pages, so
/// a few small frames can keep much of that resident too.
fn has_no_room_for_heap(pool: PoolStats) -> bool {
    let kept_bytes = pool.resident_bytes.min(pool.budget_bytes / 2);
    kept_bytes + pool.charged_bytes > pool.budget_bytes
        || pool.counted_bytes() > pool.budget_bytes + pool.budget_bytes / SCATTER_PARTS
}

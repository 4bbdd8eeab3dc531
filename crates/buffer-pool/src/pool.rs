//! The pool's books.
//!
//! Every address of a region is in exactly one of four places:
//!
//! ```text
//! cold ── populate ──▶ warm ── take ──▶ a frame
//!   ▲                  │  ▲                │
//!   └──── release ─────┘  └───── drop ─────┘     (the fourth: with a thread in one of the two calls)
//! ```
//!
//! The budget bounds resident pages plus [`Charge`]s. Address space is not bounded, so a large frame
//! is never blocked by fragmentation: free pages are released in one place and populated in another.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::extents::Extents;
use crate::region::{self, Backing, PageReport, Region};
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sync::{Mutex, MutexGuard};
use crate::{FRAME_ALIGN_BYTES, Frame, HUGE_PAGE_BYTES, fork, limits};

const REGION_BYTES_MAX: usize = 1 << 30;

/// A handle to one pool. The memory lives until the last handle and the last frame are gone.
#[derive(Debug, Clone)]
pub struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    books: Mutex<Books>,
    budget_bytes: AtomicUsize,
    charged_bytes: AtomicUsize,
    huge_pages: bool,
    transparent_page_bytes: usize,
    generation: u64,
    since_start: fork::Watch,
}

#[derive(Debug, Default)]
struct Books {
    regions: Vec<Region>,
    cold: Extents,
    warm: Extents,
    /// The start of each stretch of [`HUGE_PAGE_BYTES`] that is warm or in frames.
    populated: BTreeSet<usize>,
    resident_bytes: usize,
    frame_bytes: usize,
    frames_taken: u64,
    /// Reserved huge pages could be mapped but not faulted in, as under a cgroup's limit on them.
    reserve_failed: bool,
}

impl Books {
    fn add_warm_pages(&mut self, pages: Range<usize>) {
        self.populated.extend(pages.clone().step_by(HUGE_PAGE_BYTES));
        self.warm.insert(pages);
    }
}

/// The pool's figures at one moment.
#[derive(Debug, Clone, Copy)]
pub struct PoolStats {
    /// The limit on `resident_bytes + charged_bytes`.
    pub budget_bytes: usize,
    /// Bytes faulted in, whether in frames or free.
    pub resident_bytes: usize,
    /// Bytes in frames.
    pub frame_bytes: usize,
    /// Heap bytes that count against the budget.
    pub charged_bytes: usize,
    /// Frames handed out so far.
    pub frames_taken: u64,
}

impl PoolStats {
    /// All that counts against the budget.
    pub fn counted_bytes(&self) -> usize {
        self.resident_bytes + self.charged_bytes
    }

    /// How much more may be faulted in.
    pub fn headroom_bytes(&self) -> usize {
        self.budget_bytes.saturating_sub(self.counted_bytes())
    }
}

impl Pool {
    /// An empty pool that may grow to `budget_bytes`.
    pub fn new(budget_bytes: usize, huge_pages: bool) -> Self {
        Self(Arc::new(Shared {
            books: Mutex::default(),
            budget_bytes: AtomicUsize::new(budget_bytes),
            charged_bytes: AtomicUsize::new(0),
            huge_pages,
            transparent_page_bytes: limits::transparent_page_bytes(),
            generation: fork::generation(),
            since_start: fork::Watch::start(),
        }))
    }

    /// Whether this process is a fork of the one that made the pool. Its locks may then be held for ever.
    pub fn is_inherited(&self) -> bool {
        self.0.generation != fork::generation()
    }

    /// A frame out of memory that is already resident, if the budget allows one.
    pub fn take_warm(&self, bytes: usize) -> Option<Frame> {
        let bytes = frame_size(bytes)?;
        let mut books = self.0.books.lock();
        let spare = self.budget_bytes().saturating_sub(books.frame_bytes + self.charged_bytes());
        if bytes > spare { None } else { self.frame_from(&mut books, bytes) }
    }

    /// A frame out of memory that this call faults in, if the budget allows it.
    pub fn take_new(&self, bytes: usize) -> io::Result<Option<Frame>> {
        let bytes = frame_size(bytes).ok_or(io::ErrorKind::OutOfMemory)?;
        let books = self.grow_within(bytes, self.budget_bytes())?;
        Ok(books.and_then(|mut books| self.frame_from(&mut books, bytes)))
    }

    /// A frame at any price: free pages move to where they are contiguous, and failing that the pool
    /// passes its budget until frames come back. The caller bounds how much it asks for.
    pub fn take_regardless(&self, bytes: usize) -> io::Result<Frame> {
        let bytes = frame_size(bytes).ok_or(io::ErrorKind::OutOfMemory)?;
        if let Some(frame) = self.frame_from(&mut self.0.books.lock(), bytes) {
            return Ok(frame);
        }
        self.make_headroom(bytes);
        let books = self.grow_within(bytes, usize::MAX)?;
        books.and_then(|mut books| self.frame_from(&mut books, bytes)).ok_or(io::ErrorKind::OutOfMemory.into())
    }

    /// Faults in `bytes` more, rounded up to huge pages. Returns false if the budget has no room.
    pub fn grow(&self, bytes: usize) -> io::Result<bool> {
        Ok(self.grow_within(bytes, self.budget_bytes())?.is_some())
    }

    /// Releases free pages until a frame of `bytes` could be faulted in, or no page is wholly free.
    pub fn make_headroom(&self, bytes: usize) {
        let bytes = bytes.checked_next_multiple_of(HUGE_PAGE_BYTES).unwrap_or(usize::MAX);
        self.release_down_to(self.release_limit_bytes().saturating_sub(bytes));
    }

    /// Changes the budget, and releases the free pages beyond it. Frames follow as they come back.
    pub fn resize(&self, budget_bytes: usize) {
        self.0.budget_bytes.store(budget_bytes, Relaxed);
        self.release_down_to(budget_bytes);
    }

    /// Counts heap memory against the budget for as long as the result lives.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.charged_bytes.fetch_add(bytes, Relaxed);
        Charge { bytes, pool: self.clone() }
    }

    /// The current budget.
    pub fn budget_bytes(&self) -> usize {
        self.0.budget_bytes.load(Relaxed)
    }

    /// The current figures.
    pub fn stats(&self) -> PoolStats {
        let books = self.0.books.lock();
        PoolStats {
            budget_bytes: self.budget_bytes(),
            resident_bytes: books.resident_bytes,
            frame_bytes: books.frame_bytes,
            charged_bytes: self.charged_bytes(),
            frames_taken: books.frames_taken,
        }
    }

    /// Asks the kernel which page sizes back the pool. Any thread may call this.
    ///
    /// It walks the process's page tables, so keep it off the path of a read. The pool is not locked during the walk.
    pub fn page_report(&self) -> PageReport {
        let regions: Vec<_> = self.0.books.lock().regions.iter().map(Region::usable).collect();
        PageReport::of(&regions)
    }

    /// Whether the pool asks for huge pages.
    pub fn wants_huge_pages(&self) -> bool {
        self.0.huge_pages
    }

    /// Whether a fork may have split transparent huge pages that the host would let the pool have again.
    pub(crate) fn may_have_split_pages(&self) -> bool {
        self.0.huge_pages && self.0.since_start.saw_fork() && limits::are_transparent_pages_allowed()
    }

    /// Makes the first resident huge page at or after the address `from` whole again, if it was split. Returns the
    /// address to go on from, or `None` if there is no more to do or the kernel cannot do it.
    pub(crate) fn restore_huge_page(&self, from: usize) -> Option<usize> {
        let (books, page_bytes) = (self.0.books.lock(), self.0.transparent_page_bytes);
        let start = books.populated.range(from..).next()? / page_bytes * page_bytes;
        let page = start..start + page_bytes;
        // Collapsing a page that is partly cold would fault in memory that the books do not count.
        let is_resident = books.populated.range(page.clone()).count() == page_bytes / HUGE_PAGE_BYTES;
        let is_reserved = books.regions.iter().any(|region| region.has_reserved_pages_in(&page));
        drop(books);
        if is_resident
            && !is_reserved
            && let Err(error) = region::collapse(&page)
            // A page that is being read into gives EAGAIN, and is left for the next pass.
            && error.raw_os_error() != Some(libc::EAGAIN)
        {
            return None;
        }
        Some(page.end)
    }

    pub(crate) fn give_back(&self, extent: Range<usize>) {
        let mut books = self.0.books.lock();
        books.frame_bytes -= extent.len();
        books.warm.insert(extent);
        // The slack keeps a wavering charge from releasing and populating the same page in turn.
        let limit_bytes = self.release_limit_bytes();
        let over = (books.resident_bytes + self.charged_bytes()).saturating_sub(limit_bytes) > limit_bytes / 32;
        drop(books);
        if over {
            self.release_down_to(limit_bytes);
        }
    }

    /// The budget, except that charges never push out the half of it that running reads cycle through.
    fn release_limit_bytes(&self) -> usize {
        self.budget_bytes().max(self.charged_bytes() + self.budget_bytes() / 2)
    }

    fn charged_bytes(&self) -> usize {
        self.0.charged_bytes.load(Relaxed)
    }

    fn frame_from(&self, books: &mut Books, bytes: usize) -> Option<Frame> {
        let extent = books.warm.take(bytes)?;
        books.frame_bytes += bytes;
        books.frames_taken += 1;
        // SAFETY: the extent just left the warm list, which holds only this pool's unused memory.
        Some(unsafe { Frame::new(extent, self.clone()) })
    }

    /// Returns with the books still locked, so that the new memory goes to the thread that paid for it.
    fn grow_within(&self, bytes: usize, limit_bytes: usize) -> io::Result<Option<MutexGuard<'_, Books>>> {
        let bytes = bytes.max(1).checked_next_multiple_of(HUGE_PAGE_BYTES).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut books = self.0.books.lock();
        if bytes > limit_bytes.saturating_sub(books.resident_bytes + self.charged_bytes()) {
            return Ok(None);
        }
        let pages = loop {
            if let Some(pages) = books.cold.take(bytes) {
                break pages;
            }
            let unmapped = self.budget_bytes().saturating_sub(books.resident_bytes);
            let len_max = unmapped.min(REGION_BYTES_MAX).next_multiple_of(HUGE_PAGE_BYTES).max(bytes);
            let backing = Backing {
                huge_pages: self.0.huge_pages,
                may_reserve: !books.reserve_failed,
                align_bytes: self.0.transparent_page_bytes,
            };
            let region = Region::map(bytes, len_max, backing)?;
            books.cold.insert(region.usable());
            books.regions.push(region);
        };
        books.resident_bytes += bytes;
        drop(books);

        // SAFETY: the pages came from the cold list, so they are mapped and in no frame.
        let populated = unsafe { region::populate(&pages) };
        let mut books = self.0.books.lock();
        if let Err(error) = populated {
            books.resident_bytes -= bytes;
            if books.regions.iter().any(|region| region.has_reserved_pages_in(&pages)) {
                (books.cold, books.reserve_failed) = (Extents::default(), true);
                drop(books);
                return self.grow_within(bytes, limit_bytes);
            }
            books.cold.insert(pages);
            return Err(error);
        }
        books.add_warm_pages(pages);
        Ok(Some(books))
    }

    fn release_down_to(&self, limit_bytes: usize) {
        loop {
            let mut books = self.0.books.lock();
            let excess = (books.resident_bytes + self.charged_bytes()).saturating_sub(limit_bytes);
            let Some(pages) = books.warm.take_pages(HUGE_PAGE_BYTES, excess.next_multiple_of(HUGE_PAGE_BYTES)) else {
                return;
            };
            books.resident_bytes -= pages.len();
            for start in pages.clone().step_by(HUGE_PAGE_BYTES) {
                books.populated.remove(&start);
            }
            drop(books);

            // SAFETY: the pages came from the warm list, so they are mapped and in no frame.
            let released = unsafe { region::release(&pages) };
            let mut books = self.0.books.lock();
            if released.is_err() {
                // Before Linux 5.18, reserved huge pages cannot be released. They stay useful.
                books.resident_bytes += pages.len();
                books.add_warm_pages(pages);
                return;
            }
            books.cold.insert(pages);
        }
    }
}

fn frame_size(bytes: usize) -> Option<usize> {
    bytes.max(1).checked_next_multiple_of(FRAME_ALIGN_BYTES)
}

/// Heap memory that counts against a pool's budget until this is dropped.
#[derive(Debug)]
pub struct Charge {
    bytes: usize,
    pool: Pool,
}

impl Charge {
    /// The bytes charged.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.0.charged_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests {
    use rand::prelude::*;

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn cold_memory_is_never_lent() {
        let pool = Pool::new(8 * MIB, true);
        assert!(pool.take_warm(1).is_none());
        assert!(pool.grow(1).unwrap());
        let report = pool.page_report();
        assert!(report.hugetlb_bytes + report.transparent_bytes + report.small_bytes >= 2 * MIB);
        assert_eq!(pool.take_warm(1).unwrap().start().addr() % FRAME_ALIGN_BYTES, 0);
    }

    #[test]
    fn a_sector_of_padding_costs_one_page() {
        let pool = Pool::new(16 * MIB, true);
        while pool.grow(1).unwrap() {}
        let frames: Vec<_> = std::iter::from_fn(|| pool.take_warm(MIB + 512)).collect();
        assert_eq!(frames.len(), 15);
    }

    #[test]
    fn charges_count_against_the_budget() {
        let pool = Pool::new(4 * MIB, true);
        let charge = pool.charge(3 * MIB);
        assert!(pool.take_new(2 * MIB).unwrap().is_none());
        drop(charge);
        assert!(pool.take_new(2 * MIB).unwrap().is_some());
    }

    #[test]
    fn a_large_frame_is_found_in_a_fragmented_pool() {
        let pool = Pool::new(16 * MIB, true);
        let mut frames: Vec<_> = std::iter::from_fn(|| pool.take_new(2 * MIB).unwrap()).collect();
        frames.retain(|frame| (frame.start().addr() / (2 * MIB)).is_multiple_of(2));
        assert!(pool.take_warm(8 * MIB).is_none());
        let _large = pool.take_regardless(8 * MIB).unwrap();
        assert_eq!(pool.stats().resident_bytes, 16 * MIB);
    }

    #[test]
    fn shrinking_gives_memory_back_as_frames_return() {
        let pool = Pool::new(16 * MIB, true);
        let frame = pool.take_new(12 * MIB).unwrap().unwrap();
        pool.resize(4 * MIB);
        assert_eq!(pool.stats().resident_bytes, 12 * MIB);
        drop(frame);
        assert_eq!(pool.stats().resident_bytes, 4 * MIB);
    }

    #[test]
    fn restoring_huge_pages_passes_over_released_ones() {
        let pool = Pool::new(16 * MIB, true);
        let (kept, released) = (pool.take_new(2 * MIB).unwrap().unwrap(), pool.take_new(8 * MIB).unwrap());
        drop(released);
        pool.resize(2 * MIB);
        assert_eq!(pool.restore_huge_page(kept.start().addr() + pool.0.transparent_page_bytes), None);
        assert_eq!(pool.0.books.lock().populated, [kept.start().addr()].into());
    }

    #[test]
    fn absurd_sizes_are_errors() {
        let pool = Pool::new(4 * MIB, true);
        assert!(pool.take_warm(usize::MAX).is_none());
        assert!(pool.take_regardless(usize::MAX).is_err());
        assert!(pool.take_regardless(1 << 60).is_err());
    }

    #[test]
    fn frames_never_overlap() {
        let pool = Pool::new(8 * MIB, true);
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let pool = &pool;
                scope.spawn(move || {
                    let mut rng = StdRng::seed_from_u64(seed);
                    let mut held: Vec<(Frame, u8)> = Vec::new();
                    for _ in 0..500 {
                        let (mut frame, mark) = (pool.take_regardless(rng.random_range(1..MIB)).unwrap(), rng.random());
                        frame.fill(mark);
                        held.push((frame, mark));
                        if held.len() > 4 {
                            let (frame, mark) = held.swap_remove(rng.random_range(0..4));
                            assert!(frame.iter().step_by(FRAME_ALIGN_BYTES).all(|&byte| byte == mark));
                        }
                    }
                });
            }
        });
        assert_eq!(pool.stats().frame_bytes, 0);
    }
}

//! Which size of page backs the pool. The kernel may change that at any time, and asking it is slow.

use std::time::{Duration, Instant};

use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::{PageReport, Pool};

/// How long an answer of the kernel is trusted while the pool keeps its size.
pub(crate) const PAGE_CHECK_PERIOD: Duration = Duration::from_secs(10);

/// The pages behind most of the pool, as the kernel reports them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageSize {
    /// Reserved 2 MiB pages (hugetlb).
    ReservedHuge,
    /// Transparent 2 MiB pages.
    TransparentHuge,
    /// Ordinary pages, mostly of 4 KiB. Direct reads into them are several times slower.
    Small,
}

/// Remembers the kernel's last answer.
pub(crate) struct PageWatch {
    pool: Pool,
    last: Mutex<Check>,
}

#[derive(Clone, Copy)]
struct Check {
    size: PageSize,
    resident_bytes: usize,
    made: Instant,
}

impl PageWatch {
    pub(super) fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), last: Mutex::new(Check::of(pool.stats().resident_bytes, &pool.page_report())) }
    }

    /// The last answer, however old. This never asks the kernel.
    pub(crate) fn last_seen(&self) -> PageSize {
        self.last.lock().size
    }

    /// The last answer, or a new one if that is out of date.
    pub(crate) fn current(&self) -> PageSize {
        let last = *self.last.lock();
        if last.resident_bytes != self.pool.stats().resident_bytes || last.made.elapsed() >= PAGE_CHECK_PERIOD {
            self.check_now();
        }
        self.last_seen()
    }

    /// Asks the kernel. That reads the process's memory map, so no lock is held meanwhile.
    pub(super) fn check_now(&self) -> PageReport {
        let (resident_bytes, report) = (self.pool.stats().resident_bytes, self.pool.page_report());
        *self.last.lock() = Check::of(resident_bytes, &report);
        report
    }
}

impl Check {
    fn of(resident_bytes: usize, report: &PageReport) -> Self {
        let size = if report.small_bytes >= report.transparent_bytes.max(report.hugetlb_bytes) {
            PageSize::Small
        } else if report.transparent_bytes >= report.hugetlb_bytes {
            PageSize::TransparentHuge
        } else {
            PageSize::ReservedHuge
        };
        Self { size, resident_bytes, made: Instant::now() }
    }
}

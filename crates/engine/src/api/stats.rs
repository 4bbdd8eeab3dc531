//! What the engine has done, and which paths it runs on.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::settings::IoBackend;
use crate::memory::PageSize;
use crate::runtime::Usage;
use crate::size::Size;

/// The engine's figures at one moment. `Display` gives a short report.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Stats {
    /// The totals since the engine started.
    pub usage: Usage,
    /// The same for each [group](crate::ScanOptions::with_group). Scans with no group are under `""`.
    pub groups: BTreeMap<String, Usage>,

    /// [`IoBackend::Uring`] or [`IoBackend::Pread`].
    pub io_backend: IoBackend,
    /// Why io_uring is not in use, if it was tried.
    pub io_fallback_reason: Option<String>,
    /// Why some file was read through the page cache. `None` if every read was direct.
    pub buffered_reason: Option<String>,
    /// The pages behind the pool.
    pub page_size: PageSize,

    /// Reads finished.
    pub reads: u64,
    /// Reads with the kernel now.
    pub in_flight_reads: usize,
    /// The most reads that have been with the kernel at once.
    pub in_flight_reads_peak: usize,
    /// Bytes of the reads with the kernel now.
    pub in_flight_bytes: usize,
    /// The current limit on those bytes, summed over devices.
    pub in_flight_bytes_max: usize,
    /// Time that requests waited in the scheduler's queue, summed over requests.
    pub queue_wait: Duration,

    /// The memory budget.
    pub budget_bytes: usize,
    /// Memory faulted in for frames, plus metadata and dictionaries on the heap.
    pub resident_bytes: usize,
    /// Memory in frames that are being read, cached or held by callers.
    pub frame_bytes: usize,
    /// Memory that the cache holds.
    pub cache_bytes: usize,
    /// The part of that which is packed.
    pub packed_cache_bytes: usize,
    /// What that part would take as Arrow.
    pub packed_cache_arrow_bytes: usize,
    /// Memory that zone maps take.
    pub zone_bytes: usize,
    /// Pool memory that batches in callers' hands keep alive, with their dictionaries.
    pub held_bytes: usize,
    /// Memory reserved for rows that are being read, or have been read ahead.
    pub reserved_bytes: usize,
    /// Files that are open.
    pub open_files: usize,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (usage, size) = (&self.usage, |bytes: usize| Size(bytes as u64));
        write!(f, "I/O path:        {}", if self.io_backend == IoBackend::Uring { "io_uring" } else { "pread" })?;
        if let Some(reason) = &self.io_fallback_reason {
            write!(f, " ({reason})")?;
        }
        match &self.buffered_reason {
            Some(reason) => writeln!(f, ", through the page cache ({reason})")?,
            None => writeln!(f, ", O_DIRECT")?,
        }
        let pages = match self.page_size {
            PageSize::ReservedHuge => "2 MiB (reserved huge pages)",
            PageSize::TransparentHuge => "2 MiB (transparent huge pages)",
            PageSize::Small => "4 KiB (huge pages are turned off, or the kernel has none to give)",
        };
        writeln!(f, "page size:       {pages}")?;
        writeln!(f, "read from disk:  {} ({} bytes, {} reads)", Size(usage.read_bytes), usage.read_bytes, self.reads)?;
        writeln!(
            f,
            "from cache:      {}, and {} from shared reads",
            Size(usage.cached_bytes),
            Size(usage.shared_bytes)
        )?;
        writeln!(
            f,
            "morsels skipped: of {}, {} by zone maps, {} by dynamic filters, {} by the filter's columns",
            usage.morsels, usage.pruned_morsels, usage.dynamically_pruned_morsels, usage.filtered_morsels
        )?;
        writeln!(f, "zones answered:  {} morsels", usage.totalled_morsels)?;
        writeln!(f, "copied:          {}", Size(usage.copied_bytes))?;
        writeln!(f, "decompressed:    {}", Size(usage.decompressed_bytes))?;
        writeln!(f, "unpacked:        {} from {}", Size(usage.unpacked_bytes), Size(usage.packed_bytes))?;
        writeln!(
            f,
            "packed in cache: {}, for {} of Arrow",
            size(self.packed_cache_bytes),
            size(self.packed_cache_arrow_bytes)
        )?;
        writeln!(
            f,
            "reads in flight: at most {}, under a budget of {}",
            self.in_flight_reads_peak,
            size(self.in_flight_bytes_max)
        )?;
        writeln!(f, "waited:          {:.1?} for I/O, {:.1?} for memory", usage.io_wait, usage.memory_wait)?;
        write!(
            f,
            "memory:          {} of {}, {} of it cached",
            size(self.resident_bytes),
            size(self.budget_bytes),
            size(self.cache_bytes)
        )
    }
}

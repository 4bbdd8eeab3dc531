//! The engine: the parts that all scans share.

use std::fmt;
use std::sync::Arc;

use ringscan_buffer_pool::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use ringscan_uring_sched::{BackendChoice, BackendKind, Config, Scheduler};

use crate::account::Accounts;
use crate::builder::{Hooks, check_memory_bytes};
use crate::files::{Descriptors, Remote};
use crate::memory::Memory;
use crate::runtime::{ReadReply, Timer, Workers};
use crate::table::Listings;
use crate::telemetry::{self, Gauges};
use crate::{
    EngineBuilder, Error, ErrorKind, IoBackend, PageSize, Result, Scan, ScanOptions, Source, Stats, Table, Usage,
};

/// Listing, opening and statting block on the file system, so they have threads of their own.
const FILE_THREADS: usize = 4;

/// A memory budget, a cache and an I/O scheduler, shared by any number of threads.
///
/// Clones are handles to the same engine. Its threads stop when the last handle, table and scan are gone.
/// Record batches stay valid after that.
#[derive(Clone)]
pub struct Engine {
    pub(crate) core: Arc<Core>,
}

pub(crate) struct Core {
    /// First, so that the reads in flight are drained before anything else is dropped.
    pub(crate) scheduler: Scheduler<ReadReply>,
    pub(crate) workers: Workers,
    pub(crate) file_threads: Workers,
    pub(crate) timer: Timer,
    pub(crate) memory: Memory,
    pub(crate) descriptors: Arc<Descriptors>,
    pub(crate) listings: Listings,
    pub(crate) remote: Option<Arc<dyn Remote>>,
    pub(crate) accounts: Accounts,
    pub(crate) gauges: Gauges,
    /// Scans that have started and not ended, which share the memory for reading ahead.
    pub(crate) running_scans: AtomicUsize,
    /// Fixed at the start, because windows must never change under the cache.
    pub(crate) chunk_bytes: u64,
    pub(crate) hooks: Hooks,
}

impl Engine {
    /// The default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::new()
    }

    pub(crate) fn start(settings: EngineBuilder) -> Result<Self> {
        let setup =
            |error: std::io::Error| Error::new(ErrorKind::Setup, format_args!("the engine cannot start: {error}"));
        let workers = Workers::start("ringscan-decode", settings.decode_threads).map_err(setup)?;
        let backend = match settings.io_backend {
            IoBackend::Auto if !settings.strict => BackendChoice::Auto,
            IoBackend::Auto | IoBackend::Uring => BackendChoice::Only(BackendKind::Uring),
            IoBackend::Pread => BackendChoice::Only(BackendKind::Pread),
        };
        let config = Config {
            backend,
            in_flight_reads_max: settings.in_flight_reads_max,
            in_flight_bytes_max: settings.in_flight_bytes_max,
            faults: settings.hooks.faults.clone(),
        };
        let scheduler = Scheduler::spawn(config, workers.jobs()).map_err(setup)?;
        if let Some(reason) = scheduler.stats().fallback_reason {
            tracing::warn!(%reason, "reading with pread threads");
        }
        let memory = Memory::new(&settings).map_err(setup)?;
        if settings.strict && settings.huge_pages && memory.page_size() == PageSize::Small {
            let fix = "set /sys/kernel/mm/transparent_hugepage/enabled to madvise, or reserve some";
            return Err(setup(std::io::Error::other(format!("huge pages are not available; {fix}"))));
        }
        // A small pool gets small chunks, so that it still holds several morsels.
        let chunk_bytes = (1 << (settings.memory_bytes / 256).ilog2()).clamp(32 << 10, 1 << 20);
        let core = Core {
            scheduler,
            workers,
            file_threads: Workers::start("ringscan-files", FILE_THREADS).map_err(setup)?,
            timer: Timer::default(),
            memory,
            descriptors: Descriptors::new(&settings),
            listings: Listings::default(),
            remote: settings.remote.clone(),
            accounts: Accounts::default(),
            gauges: Gauges::default(),
            running_scans: AtomicUsize::new(0),
            chunk_bytes: settings.hooks.chunk_bytes.unwrap_or(chunk_bytes),
            hooks: settings.hooks,
        };
        telemetry::describe();
        core.set_gauges();
        Ok(Self { core: Arc::new(core) })
    }

    /// A table over a file, a folder, a glob or a list of files. Nothing is read until a snapshot is taken.
    pub fn table(&self, source: impl Into<Source>) -> Table {
        Table::new(self.clone(), source.into())
    }

    /// Scans `source` as it is now. This blocks while the files' metadata is read; async code awaits
    /// [`Table::snapshot`] and calls [`Snapshot::scan`](crate::Snapshot::scan) instead.
    pub fn scan(&self, source: impl Into<Source>, options: &ScanOptions) -> Result<Scan> {
        self.table(source).snapshot().wait()?.scan(options)
    }

    /// Changes the memory budget. Shrinking evicts and gives memory back before it returns, except for
    /// what running scans and callers hold, which follows as they let go.
    pub fn resize(&self, memory_bytes: usize) -> Result<()> {
        check_memory_bytes(memory_bytes)?;
        self.core.memory.resize(memory_bytes);
        self.core.set_gauges();
        Ok(())
    }

    /// The current figures.
    ///
    /// ```
    /// let engine = ringscan::Engine::builder().with_memory_bytes(64 << 20).build()?;
    /// engine.resize(16 << 20)?;
    /// assert_eq!(engine.stats().budget_bytes, 16 << 20);
    /// println!("{}", engine.stats());
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        let Core { memory, descriptors, .. } = &*self.core;
        let (io, pool, groups) = (self.core.scheduler.stats(), memory.pool.stats(), self.core.accounts.usage());
        Stats {
            // The scheduler also counts the reads of scans that were dropped before they finished.
            usage: Usage { read_bytes: io.read_bytes, ..groups.values().fold(Usage::default(), Usage::plus) },
            groups,
            io_backend: if io.backend == BackendKind::Uring { IoBackend::Uring } else { IoBackend::Pread },
            io_fallback_reason: io.fallback_reason.as_deref().map(Into::into),
            buffered_reason: descriptors.buffered_reason().map(Into::into),
            page_size: memory.page_size(),
            reads: io.reads,
            in_flight_reads: io.in_flight_reads,
            in_flight_reads_peak: io.in_flight_reads_peak,
            in_flight_bytes: io.in_flight_bytes,
            in_flight_bytes_max: io.in_flight_bytes_max,
            queue_wait: io.queue_time,
            budget_bytes: pool.budget_bytes,
            resident_bytes: pool.counted_bytes(),
            frame_bytes: pool.frame_bytes,
            cache_bytes: memory.cache.bytes(),
            zone_bytes: memory.zone_bytes.load(Relaxed),
            held_bytes: memory.held.bytes(),
            reserved_bytes: memory.admission.admitted(),
            open_files: descriptors.open_count(),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("budget_bytes", &self.core.memory.pool.budget_bytes()).finish_non_exhaustive()
    }
}

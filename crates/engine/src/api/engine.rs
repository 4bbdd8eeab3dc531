//! The engine: it puts the layers together, and is where callers start.

use std::sync::Arc;
use std::{fmt, io};

use ringscan_buffer_pool::{Pool, limits};
use ringscan_uring_sched::{BackendChoice, BackendKind, Config, Scheduler};

use super::settings::{IoBackend, Settings, check_memory_bytes};
use super::stats::Stats;
use crate::cache::Cache;
use crate::io::{DescriptorSettings, Descriptors, Io};
use crate::memory::{Memory, PageSize};
use crate::runtime::{ReadReply, Timer, Usage, Workers, telemetry};
use crate::scan::{Scan, ScanOptions, Scanner};
use crate::store::{ChunkStore, StoreSettings};
use crate::table::{SeenFilesByPath, Source, Table};
use crate::{Error, ErrorKind, Result};

/// Listing, opening and statting block on the file system, so they have threads of their own.
const FILE_THREADS: usize = 4;

/// A memory budget, a cache and an I/O scheduler, shared by any number of threads.
///
/// Clones are handles to the same engine. Its threads stop when the last handle, table and scan are gone.
/// Record batches stay valid after that.
#[derive(Clone)]
pub struct Engine {
    pub(super) scanner: Arc<Scanner>,
    seen_files: Arc<SeenFilesByPath>,
}

impl Engine {
    pub(super) fn start(settings: Settings) -> Result<Self> {
        settings.check()?;
        let scanner = start_layers(settings).map_err(|error| {
            Error::new(ErrorKind::Setup, format_args!("the engine cannot start: {error}")).with_source(error)
        })?;
        Ok(Self { scanner, seen_files: Arc::default() })
    }

    /// A table over a file, a folder, a glob or a list of files. Nothing is read until a snapshot is taken.
    pub fn table(&self, source: impl Into<Source>) -> Table {
        Table::new(Arc::clone(&self.scanner), &self.seen_files, source.into())
    }

    /// The warnings about files that have been logged since the last call, for a program that shows no log.
    #[doc(hidden)]
    pub fn take_notices(&self) -> Vec<String> {
        self.scanner.store.io.notices.take()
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
        self.scanner.workers().check_process()?;
        self.scanner.store.resize(memory_bytes);
        self.scanner.gauges.set();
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
        let Io { memory, descriptors, scheduler, .. } = &*self.scanner.store.io;
        let (io, pool, groups) = (scheduler.stats(), memory.pool.stats(), self.scanner.accounts.usage());
        Stats {
            // The scheduler also counts the reads of scans that were dropped before they finished.
            usage: Usage { read_bytes: io.read_bytes, ..groups.values().fold(Usage::default(), Usage::plus) },
            groups,
            io_backend: if io.backend == BackendKind::Uring { IoBackend::Uring } else { IoBackend::Pread },
            io_fallback_reason: io.fallback_reason.as_deref().map(Into::into),
            buffered_reason: descriptors.buffered_reason().map(Into::into),
            page_size: memory.pages.current(),
            reads: io.reads,
            in_flight_reads: io.in_flight_reads,
            in_flight_reads_peak: io.in_flight_reads_peak,
            in_flight_bytes: io.in_flight_bytes,
            in_flight_bytes_max: io.in_flight_bytes_max,
            queue_wait: io.queue_time,
            budget_bytes: pool.budget_bytes,
            resident_bytes: pool.counted_bytes(),
            frame_bytes: pool.frame_bytes,
            cache_bytes: self.scanner.store.cached_bytes(),
            packed_cache_bytes: self.scanner.store.packed_totals().bytes(),
            packed_cache_arrow_bytes: self.scanner.store.packed_totals().arrow_bytes(),
            zone_bytes: self.scanner.zone_budget.bytes(),
            held_bytes: memory.held.bytes(),
            reserved_bytes: memory.admission.admitted(),
            open_files: descriptors.open_count(),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("budget_bytes", &self.scanner.store.memory().budget_bytes())
            .finish_non_exhaustive()
    }
}

/// Starts the threads, and builds each layer on the one below it.
fn start_layers(settings: Settings) -> io::Result<Arc<Scanner>> {
    let (timer, cache) = (Arc::new(Timer::default()), Arc::new(Cache::default()));
    let workers = Workers::start("ringscan-decode", settings.decode_threads)?;
    let scheduler = start_scheduler(&settings, &workers)?;
    let pool = Pool::new(settings.memory_bytes, settings.huge_pages);
    let memory = Memory::new(pool, settings.growth, cache.clone(), Arc::clone(&timer))?;
    if settings.strict && settings.huge_pages && memory.pages.last_seen() == PageSize::Small {
        let fix = limits::huge_page_advice(settings.memory_bytes).replace('\n', "; ");
        return Err(io::Error::other(format!("huge pages are not available; {fix}")));
    }
    let descriptors = Descriptors::new(&DescriptorSettings {
        open_files_max: settings.open_files_max,
        direct_io: settings.direct_io,
        strict: settings.strict,
        align_bytes_min: settings.hooks.align_bytes_min,
    });
    let file_threads = Workers::start("ringscan-files", FILE_THREADS)?;
    let (scheduler, notices) = (Arc::new(scheduler), Arc::default());
    let io = Io { scheduler, workers, file_threads, descriptors, remote: settings.remote, memory, notices };
    // A small pool gets small chunks, so that it still holds several morsels.
    let chunk_bytes = (1 << (settings.memory_bytes / 256).ilog2()).clamp(32 << 10, 1 << 20);
    let store_settings = StoreSettings {
        chunk_bytes: settings.hooks.chunk_bytes.unwrap_or(chunk_bytes),
        packing: settings.packing,
        packs_everything: settings.hooks.packs_everything,
        unit_rows: settings.hooks.unit_rows,
        before_decode: settings.hooks.before_decode,
    };
    telemetry::describe();
    Ok(Scanner::new(ChunkStore::new(Arc::new(io), cache, store_settings), timer))
}

fn start_scheduler(settings: &Settings, workers: &Workers) -> io::Result<Scheduler<ReadReply>> {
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
    let scheduler = Scheduler::spawn(config, workers.completions())?;
    if let Some(reason) = scheduler.stats().fallback_reason {
        tracing::warn!(%reason, "reading with pread threads");
    }
    Ok(scheduler)
}

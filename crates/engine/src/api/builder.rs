//! The builder of an engine.

use std::sync::Arc;

use super::engine::Engine;
use super::settings::{Hooks, IoBackend, Settings};
use crate::Result;
use crate::io::Remote;
use crate::memory::MemoryGrowth;

/// Builds an [`Engine`]. The defaults respect the limits of the process's cgroup.
///
/// ```
/// use ringscan::{Engine, MemoryGrowth};
///
/// let engine = Engine::builder().with_memory_bytes(64 << 20).with_memory_growth(MemoryGrowth::AtStart).build()?;
/// assert_eq!(engine.stats().resident_bytes, 64 << 20);
/// # Ok::<(), ringscan::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct EngineBuilder(Settings);

impl Engine {
    /// The default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder(Settings::default())
    }
}

impl EngineBuilder {
    /// The memory budget, cache included: at least 4 MiB. The default is a quarter of the process's limit.
    pub fn with_memory_bytes(self, memory_bytes: usize) -> Self {
        Self(Settings { memory_bytes, ..self.0 })
    }

    /// When memory is faulted in.
    pub fn with_memory_growth(self, growth: MemoryGrowth) -> Self {
        Self(Settings { growth, ..self.0 })
    }

    /// Whether the pool asks for huge pages. It does by default.
    pub fn with_huge_pages(self, huge_pages: bool) -> Self {
        Self(Settings { huge_pages, ..self.0 })
    }

    /// How reads reach the kernel.
    pub fn with_io_backend(self, io_backend: IoBackend) -> Self {
        Self(Settings { io_backend, ..self.0 })
    }

    /// Whether reads bypass the page cache where the file system allows it. They do by default.
    pub fn with_direct_io(self, direct_io: bool) -> Self {
        Self(Settings { direct_io, ..self.0 })
    }

    /// Makes it an error to go without io_uring, huge pages or `O_DIRECT`, unless that was asked for.
    pub fn with_strict(self, strict: bool) -> Self {
        Self(Settings { strict, ..self.0 })
    }

    /// Whether the cache packs chunks before it drops any, and scans read packed copies. Both are on by default.
    pub fn with_packing(self, packing: bool) -> Self {
        Self(Settings { packing, ..self.0 })
    }

    /// The number of decode workers. The default is one for each core.
    pub fn with_decode_threads(self, decode_threads: usize) -> Self {
        Self(Settings { decode_threads, ..self.0 })
    }

    /// The most reads in flight on one device. The default is 512. Whatever this is, all devices together have at most
    /// 511 in flight, or 64 with `pread`.
    pub fn with_in_flight_reads_max(self, in_flight_reads_max: usize) -> Self {
        Self(Settings { in_flight_reads_max, ..self.0 })
    }

    /// Fixes the bytes in flight on each device. By default each device's budget tunes itself.
    pub fn with_in_flight_bytes_max(self, bytes: usize) -> Self {
        Self(Settings { in_flight_bytes_max: Some(bytes), ..self.0 })
    }

    /// The most files open at once: at least 2. The default is half the process's limit on descriptors.
    pub fn with_open_files_max(self, open_files_max: usize) -> Self {
        Self(Settings { open_files_max, ..self.0 })
    }

    /// Lets a table's path be an `s3://`, `gs://` or `az://` URL. `stage` is a `ringscan_stage::Stage`.
    pub fn with_stage(self, stage: impl Remote + 'static) -> Self {
        Self(Settings { remote: Some(Arc::new(stage)), ..self.0 })
    }

    #[doc(hidden)]
    pub fn with_hooks(self, hooks: Hooks) -> Self {
        Self(Settings { hooks, ..self.0 })
    }

    /// Starts the engine's threads.
    pub fn build(self) -> Result<Engine> {
        Engine::start(self.0)
    }
}

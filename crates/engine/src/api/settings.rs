//! An engine's settings, their defaults and their limits.

use std::fmt;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use ringscan_buffer_pool::limits;
use ringscan_uring_sched::FaultHook;

use crate::io::Remote;
use crate::memory::MemoryGrowth;
use crate::size::Size;
use crate::store::BeforeDecode;
use crate::{Error, Result};

const MEMORY_BYTES_MIN: usize = 4 << 20;
const THREADS_MAX: usize = 1024;

/// How reads reach the kernel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoBackend {
    /// io_uring, or `pread` threads if it cannot be set up.
    #[default]
    Auto,
    /// io_uring, or an error.
    Uring,
    /// `pread` threads, behind the same scheduler.
    Pread,
}

/// Settings for tests.
#[derive(Clone, Default)]
pub struct Hooks {
    /// The size of a chunk, in place of one that follows the budget.
    pub chunk_bytes: Option<u64>,
    /// The alignment of a disk with larger sectors.
    pub align_bytes_min: u64,
    /// Replaces the results of reads.
    pub faults: Option<FaultHook>,
    /// Packs whatever can be packed, in the cache and in copies, however little that saves.
    pub packs_everything: bool,
    /// The rows in a unit of the copies that are written, which is a power of two.
    pub unit_rows: Option<u64>,
    /// Runs on a decode worker before each morsel is decoded.
    pub before_decode: Option<BeforeDecode>,
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) memory_bytes: usize,
    pub(super) growth: MemoryGrowth,
    pub(super) huge_pages: bool,
    pub(super) io_backend: IoBackend,
    pub(super) direct_io: bool,
    pub(super) strict: bool,
    pub(super) packing: bool,
    pub(super) decode_threads: usize,
    pub(super) in_flight_reads_max: usize,
    pub(super) in_flight_bytes_max: Option<usize>,
    pub(super) open_files_max: usize,
    pub(super) remote: Option<Arc<dyn Remote>>,
    pub(super) hooks: Hooks,
}

impl Default for Settings {
    fn default() -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(1 << 16));
        Self {
            memory_bytes: (limits::memory_bytes() / 4).max(MEMORY_BYTES_MIN),
            growth: MemoryGrowth::default(),
            huge_pages: true,
            io_backend: IoBackend::default(),
            direct_io: true,
            strict: false,
            packing: true,
            decode_threads: limits::cores().min(THREADS_MAX),
            in_flight_reads_max: 512,
            in_flight_bytes_max: None,
            open_files_max: (descriptors as usize / 2).max(2),
            remote: None,
            hooks: Hooks::default(),
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        check_memory_bytes(self.memory_bytes)?;
        if !(1..=THREADS_MAX).contains(&self.decode_threads) {
            return Err(Error::invalid(format_args!("the number of decode threads must be from 1 to {THREADS_MAX}")));
        }
        if self.in_flight_reads_max == 0 || self.in_flight_bytes_max == Some(0) {
            return Err(Error::invalid("the limits on reads in flight must not be zero"));
        }
        if self.open_files_max < 2 {
            return Err(Error::invalid("the limit on open files must be at least 2"));
        }
        Ok(())
    }
}

pub(super) fn check_memory_bytes(bytes: usize) -> Result<()> {
    let (asked, least, most) = (Size(bytes as u64), Size(MEMORY_BYTES_MIN as u64), Size(1 << 48));
    if (MEMORY_BYTES_MIN..=most.0 as usize).contains(&bytes) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("the memory budget is {asked}, and it must be from {least} to {most}")))
}

//! The readers that can be compared, and their settings. The code that runs them is in `contenders`.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The batch size of Ringscan's own session, which rivals get unless another is faster for them.
pub(crate) const BATCH_ROWS: usize = 32 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Reader {
    Ringscan(Ours),
    /// DataFusion over arrays that point into mapped files.
    Mmap(Mmap),
    /// Ringscan behind Flight SQL. It does no work itself, and measures from the end of its last run.
    Server(Ours, SocketAddr),
    /// A client of that server.
    Client(SocketAddr),
    FirstPort(PortStep),
    /// DataFusion's own Arrow reader.
    DataFusion,
    /// Run by `peers.py`, which knows each peer by its name.
    Peer {
        python: PathBuf,
        name: String,
    },
    /// The disk's limit: reads with nothing else.
    BareRing(RingOptions),
    /// The same reads, by `fio`.
    Fio {
        depth: usize,
    },
}

/// Ringscan's settings. The default is the Rust library's own defaults.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ours {
    pub(crate) memory_bytes: Option<usize>,
    pub(crate) query_memory_bytes: Option<usize>,
    pub(crate) growth: Growth,
    pub(crate) pread: bool,
    pub(crate) in_flight_bytes: Option<usize>,
    pub(crate) index_dir: Option<PathBuf>,
    pub(crate) no_packing: bool,
    pub(crate) no_zone_maps: bool,
    pub(crate) no_filter_first: bool,
    pub(crate) no_computing: bool,
    /// Lets integers wrap round, as DataFusion alone does.
    pub(crate) no_overflow_checks: bool,
    /// Samples the reads in flight.
    pub(crate) traced: bool,
    /// Times every lock.
    pub(crate) timed_locks: bool,
}

/// When Ringscan's pool faults its memory in.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) enum Growth {
    #[default]
    LibraryDefault,
    /// The default of the Python package, `ringscan serve` and `ringscan worker`.
    ServerDefault,
    Prefaulted,
}

impl Ours {
    /// What a user of Python or of a server gets who sets nothing.
    pub(crate) fn server_default() -> Self {
        Self { growth: Growth::ServerDefault, ..Self::default() }
    }

    /// A running service: it has paid for its memory before the query comes.
    pub(crate) fn service(memory_bytes: u64) -> Self {
        Self { memory_bytes: Some(memory_bytes.max(16 << 20) as usize), growth: Growth::Prefaulted, ..Self::default() }
    }

    /// A running service whose cache has room for `bytes`.
    pub(crate) fn roomy(bytes: u64) -> Self {
        Self::service(bytes + bytes / 10 + (64 << 20))
    }
}

/// Which settings are fastest depends on the kernel and the case, so the benchmark searches for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mmap {
    pub(crate) advice: Advice,
    pub(crate) batch_rows: usize,
    pub(crate) threads_per_core: usize,
}

impl Default for Mmap {
    fn default() -> Self {
        Self { advice: Advice::HugePage, batch_rows: BATCH_ROWS, threads_per_core: 1 }
    }
}

/// What `madvise` is told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Advice {
    Normal,
    Sequential,
    HugePage,
}

/// How far the first port to io_uring has been improved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PortStep {
    /// Through the page cache, and then a copy.
    Buffered,
    /// O_DIRECT, and then a copy.
    Direct,
    /// O_DIRECT, with the arrays on the bytes as they were read.
    InPlace,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RingOptions {
    pub(crate) depth: usize,
    pub(crate) registered_buffers: bool,
    pub(crate) registered_files: bool,
    /// Without `SINGLE_ISSUER` and `DEFER_TASKRUN`.
    pub(crate) old_flags: bool,
    /// Reads go round this much memory, if it is more than those in flight need.
    pub(crate) memory_bytes: usize,
}
